"""One agent holds every kind of asset among 1,000 tools, and the servers are the real ones."""

import subprocess

import pytest

import omni_nb as omni
from evaluation.suite import catalogue
from omni_nb.testing import ScriptedModel, call
from tests.support.a2a_server import a2a_server
from tests.support.history import assert_valid
from tests.support.mcp_servers import filesystem_command, git_command

SKILL = """---
name: units
description: Convert a length from feet to metres.
---
Run scripts/metres.py with the number of feet.
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / "plan.txt").write_text("Sow in March.")
    (scripts := folder / "skills/units/scripts").mkdir(parents=True)
    (scripts / "metres.py").write_text("import sys; print(int(sys.argv[1]) * 0.3048)")
    (scripts.parent / "SKILL.md").write_text(SKILL)
    return folder


@pytest.fixture(scope="module")
def registry(folder):
    servers = [
        omni.MCP(git_command(folder), name="git"),
        omni.MCP(filesystem_command(folder), name="files"),
    ]
    poet = omni.Agent(
        ScriptedModel({"": "Roses are red."}), name="poet", description="Writes a poem."
    )
    factor = omni.Command("factor", description="Split a number into its prime factors.")
    with a2a_server() as travel, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNI_HOME", str(folder / ".omni"))
        others = [*omni.load_skills(folder / "skills"), factor, poet, omni.RemoteAgent(travel.url)]
        yield omni.Registry([*catalogue.tools(), *servers, *others])
    for server in servers:
        server.close()


def needs(folder):
    """For each kind: what to search for, the calls, and a part of the last one's result."""
    return {
        "function": (
            "how damp a greenhouse is",
            [call("greenhouse_humidity", number=14)],
            str(catalogue.reading("greenhouse", "humidity", 14)),
        ),
        "git": ("status of the working tree", [call("git_status", repo_path=str(folder))], "plan"),
        "filesystem": (
            "write text to a new file",
            [call("write_file", path=str(folder / "new.txt"), content="Hi.")],
            "new.txt",
        ),
        "skill": (
            "feet to metres",
            [call("units"), call("units_run", script="scripts/metres.py", args=["10"])],
            "3.048",
        ),
        "command": ("prime factors", [call("factor", args=["91"])], "7 13"),
        "sub-agent": ("compose a poem", [call("poet", task="On roses.")], "Roses are red."),
        "a2a": ("reserve a train seat", [call("travel", message="hello")], "Hello to you."),
    }


UNSAFE = {"filesystem": "write_file", "skill": "units_run", "command": "factor", "a2a": "travel"}


@pytest.mark.parametrize(
    "kind", ["function", "git", "filesystem", "skill", "command", "sub-agent", "a2a"]
)
def test_it_is_found_gated_called_and_traced(registry, folder, kind):
    query, calls, expected = needs(folder)[kind]
    names, checked, asked = [each.name for each in calls], [], []

    def approve(call):
        asked.append(call.name)
        return True

    model = ScriptedModel([call("search_assets", query=query), *calls, "Done."])
    policy = lambda call: checked.append(call.name)  # noqa: E731
    run = omni.Agent(model, assets=registry, approver=approve, policies=[policy]).run("The mill.")

    before, after = ([x["function"]["name"] for x in body["tools"]] for body in run.requests[:2])
    assert len(registry) > 1000 and len(after) < 20
    assert names[0] not in before and names[0] in after
    assert checked == ["search_assets", *names]
    assert asked == ([UNSAFE[kind]] if kind in UNSAFE else [])
    assert [each.status for each in run.calls] == ["ok"] * (len(calls) + 1), run
    assert expected in run.calls[-1].result
    assert {f"execute_tool {name}" for name in names} <= set(run.trace.to_frame()["name"])
    assert_valid(run.requests[-1])


def test_the_local_model_answers_from_a_tool_that_it_found(registry):
    run = omni.Agent("local:tiny", assets=registry).run("What is the oil level of winch 6?")
    assert [(x.name, x.arguments) for x in run.calls] == [("winch_oil_level", {"number": 6})]
    assert str(catalogue.reading("winch", "oil level", 6)) in run.text
