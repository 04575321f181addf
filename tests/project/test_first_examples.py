"""What a new user runs first. nbval runs the quickstart itself on the local model."""

import re
import subprocess
import sys

import nbclient
import nbformat

from tests.support.provider import Provider, call


def test_the_readme_example_runs_on_the_local_model(checkout):
    example = re.search(r"```python\n(.*?)```", (checkout / "README.md").read_text(), re.S)[1]
    check = """
run = agent.history[-1]
assert run.model.startswith("local:"), run.model
assert [call.value for call in run.calls] == [7006652], repr(run)
"""
    done = subprocess.run([sys.executable, "-c", example + check], input=b"", capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"7006652" in done.stdout.replace(b",", b"")


def test_with_a_key_the_quickstart_uses_the_responses_api(checkout, monkeypatch):
    def report(request):
        return f"It is {request['input'][-1]['output']}."

    replies = [call("average", column="alcohol", cultivar=1), report]
    replies += [call("average", column="proline", cultivar=2), report]
    notebook = nbformat.read(checkout / "notebooks/01_quickstart.ipynb", 4)
    with Provider(replies, key="sk-the-users-key", dialect="openai") as provider:
        monkeypatch.setenv("OPENAI_API_KEY", provider.key)
        # Without the prefix, an address that is not OpenAI's would mean Chat Completions.
        monkeypatch.setenv("OPENAI_MODEL", "openai:gpt-5.4-mini")
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        nbclient.execute(notebook)
    assert provider.paths == ["/v1/responses"] * 4
    saved = nbformat.writes(notebook)
    assert "openai:gpt-5.4-mini" in saved and "SmolLM2" not in saved
    assert provider.key not in saved


def test_notebooks_are_saved_with_outputs_that_name_no_folder(checkout):
    paths = sorted(checkout.glob("notebooks/[0-9]*.ipynb"))
    assert paths
    for path in paths:
        cells = nbformat.read(path, 4).cells
        kinds = {output.output_type for cell in cells for output in cell.get("outputs", ())}
        assert "display_data" in kinds and "error" not in kinds, path.name
        folders = rf"{re.escape(str(checkout))}/|\W/(home|root|tmp|Users)/|site-packages"
        assert not re.search(folders, path.read_text("utf-8")), path.name
