"""Approvals in a script, on a real pseudo-terminal."""

import sys
from pathlib import Path

import pytest

pexpect = pytest.importorskip("pexpect")

SCRIPT = """
import pathlib, sys, time
import omni_nb as omni
from omni_nb.testing import ScriptedModel, call

@omni.tool(unsafe=True)
def drop(name: str) -> str:
    return f"dropped {name}"

def propose(request):
    print("thinking", flush=True)
    while pathlib.Path("hold").exists():
        time.sleep(0.01)
    return call("drop", name="a")

model = ScriptedModel([propose, call("drop", name="b"), "Done."])
limit = omni.policies.timeouts(approval=float(sys.argv[1]))
agent = omni.Agent(model, assets=[drop], policies=[limit])
try:
    agent.run("Tidy up.")
except KeyboardInterrupt:
    pass
run = agent.history[-1]
print("ended", run.status, [c.value or c.result for c in run.calls])
"""
QUESTION = "[a]lways: "


@pytest.fixture
def start():
    children = []

    def start(seconds=600):
        arguments = ["-c", SCRIPT, str(seconds)]
        children.append(pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=60))
        return children[-1]

    yield start
    for child in children:
        child.close(force=True)


def answer(child, *lines):
    for line in lines:
        child.expect_exact(QUESTION)
        child.sendline(line)


def ending(child):
    child.expect_exact("ended ")
    return child.read().strip()


def test_a_person_sees_the_call_then_approves_one_and_denies_the_next(start):
    child = start()
    answer(child, "y")
    assert "Run drop?" in child.before and "name: a" in child.before
    answer(child, "", "n it is in use")
    assert ending(child) == "done ['dropped a', 'Denied, and not run. it is in use']"


def test_an_edit_of_the_wrong_type_is_asked_about_again(start):
    child = start()
    answer(child, 'e {"name": [1]}', 'e {"name": "c"}', "y")
    assert ending(child) == "done ['dropped c', 'dropped b']"


def test_always_covers_later_calls(start):
    child = start()
    answer(child, "a")
    assert ending(child) == "done ['dropped a', 'dropped b']"


def test_what_was_typed_before_the_question_is_not_an_answer(start):
    Path("hold").touch()
    child = start()
    child.expect_exact("thinking")
    child.sendline("a")
    child.expect_exact("a\r\n")  # the echo, so the terminal has it
    Path("hold").unlink()
    answer(child, "n", "n")
    assert "dropped" not in ending(child)


@pytest.mark.parametrize(("key", "status"), [("d", "waiting"), ("c", "stopped")])
def test_a_control_key_runs_nothing(start, key, status):
    child = start()
    child.expect_exact(QUESTION)
    child.sendcontrol(key)
    end = ending(child)
    assert end.startswith(status) and "dropped" not in end


def test_with_no_answer_in_time_the_run_waits(start):
    assert ending(start(seconds=0.3)) == "waiting ['']"
