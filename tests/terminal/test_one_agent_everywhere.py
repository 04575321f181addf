"""One agent, defined once: in a notebook, hands-free from a terminal, and behind the server."""

import re
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

import httpx2
import nbformat
import pytest
from nbclient import NotebookClient
from openai import OpenAI

from tests.support.provider import Provider, Say, call

COMMAND = [sys.executable, "-m", "omni_nb"]
DEFINITION = '''
import omni_nb as omni

def price(item: str) -> int:
    """The price of an item."""
    return {"tea": 7}[item]

agent = omni.Agent("compatible:m", name="clerk", instructions="Serve the shop.", assets=[price])
'''


def model(request):
    """It can know the price only from the agent's own tool."""
    assert request["messages"][0]["content"] == "Serve the shop."
    if (last := request["messages"][-1])["role"] != "tool":
        return call("price", item="tea")
    answer = f"Tea is {last['content']}."
    return call("goal_met", answer=answer) if "goal_met" in str(request["tools"]) else Say(answer)


@pytest.fixture
def serve():
    children = []

    def serve(*arguments):
        command = [*COMMAND, "serve", *arguments, "--port", "0"]
        child = subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True)
        children.append(child)
        return child, re.search(r"http://127\.0\.0\.1:\d+/v1", child.stderr.readline())[0]

    yield serve
    for child in children:
        with child:
            child.kill()


def test_one_definition_runs_in_all_three(serve, monkeypatch, omni_home):
    Path("shop.py").write_text(DEFINITION)
    with Provider([model] * 8) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        child, url = serve("shop:agent")

        cell = nbformat.v4.new_code_cell("from shop import agent\nagent.run('What is tea?')")
        NotebookClient(nbformat.v4.new_notebook(cells=[cell]), timeout=120).execute()
        assert "Tea is 7." in cell.outputs[-1].data["text/html"]

        research = [*COMMAND, "research", "--agent", "shop:agent", "--goal", "Price the tea."]
        done = subprocess.run(research, stdin=DEVNULL, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "Tea is 7.\n")

        token_file = omni_home / "serve-token"
        asking = {"model": "clerk", "messages": [{"role": "user", "content": "What is tea?"}]}
        with OpenAI(base_url=url, api_key=token_file.read_text()) as client:
            assert (
                client.chat.completions.create(**asking).choices[0].message.content == "Tea is 7."
            )
            chunks = client.chat.completions.create(**asking, stream=True)
            assert "".join(each.choices[0].delta.content or "" for each in chunks) == "Tea is 7."
    assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
    child.terminate()
    assert token_file.read_text() not in "".join(child.communicate())


def test_a_config_is_served_and_ctrl_c_ends_its_runs_and_streams(serve, shop, monkeypatch):
    monkeypatch.setenv("OMNI_SERVE_TOKEN", token := "a-token-from-the-environment")
    Path("agents.toml").write_text('[agents.a]\nfrom = "shop:agent"\n[agents.b]\nfrom = "shop.py"')
    child, url = serve("--config", "agents.toml")
    with httpx2.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=90
    ) as http:
        assert [each["id"] for each in http.get("/models").json()["data"]] == ["a", "b"]
        session = http.post("/sessions", json={"agent": "b"}).json()
        http.post(f"/sessions/{session['id']}/messages", json={"text": "Story"})
        with http.stream("GET", url.removesuffix("/v1") + session["events_url"]) as stream:
            lines = stream.iter_lines()
            assert "event: delta" in lines
            child.send_signal(signal.SIGINT)
            assert '"status": "stopped"' in list(lines)[-2]
    logged = "".join(child.communicate())
    assert child.returncode == 130 and "Traceback" not in logged
    assert "key=hidden" in logged and session["events_url"][-64:] not in logged


def test_serve_explains_what_stops_it(omni_nb, shop):
    assert "Say what to serve" in omni_nb("serve")[2]
    assert "same name" in omni_nb("serve", "shop:agent", "shop.py")[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, said = omni_nb("serve", "shop:agent", "--port", str(taken.getsockname()[1]))
    assert code == 1 and "--port" in said
