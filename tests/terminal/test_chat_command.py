import io
import json
import sys
from pathlib import Path

import pytest

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.usefixtures("shop")

QUESTION = "[a]lways: "


@pytest.fixture
def terminal(monkeypatch):
    """Starts the command on a real pseudo-terminal."""
    monkeypatch.setenv("TERM", "dumb")
    children = []

    def start(*arguments):
        arguments = ["-m", "omni_nb", *arguments, "--agent", "shop:agent"]
        children.append(pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=90))
        return children[-1]

    yield start
    for child in children:
        child.close(force=True)


def say(child, line, reply):
    child.expect_exact("\n> ")
    child.sendline(line)
    child.expect_exact(reply)


def status(child):
    child.expect(pexpect.EOF)
    assert "Traceback" not in child.before
    return child.wait()


def test_a_chat_survives_ctrl_c_a_failure_and_a_denial(terminal):
    child = terminal("chat")
    say(child, "Story", "Once upon")
    child.sendcontrol("c")
    child.expect_exact("Stopped.")
    say(child, "Fail", "down")
    say(child, "Pay", QUESTION)
    child.sendcontrol("c")
    child.expect_exact("Stopped.")
    say(child, "Pay", QUESTION)
    child.sendline("n too dear")
    child.expect_exact("Result: Denied, and not run. too dear")
    assert not Path("paid").exists()
    say(child, "Pay", QUESTION)
    child.sendline("y")
    child.expect_exact("Result: Paid 7.")
    say(child, "/history", "0 'Story' [stopped]")
    say(child, "/reset", "afresh")
    child.expect_exact("\n> ")
    child.send("half typed")
    child.expect_exact("half typed")
    child.sendcontrol("c")
    say(child, '"""Echo', "… ")
    child.sendline('  two"""')
    child.expect_exact("\nEcho\r\n  two\r\n> ")
    child.sendcontrol("d")
    assert (status(child), Path("paid").read_text()) == (0, "7\n")


def test_a_run_that_waited_with_nobody_there_is_approved_in_a_chat(terminal, omni_nb):
    code, _, said = omni_nb("run", "Pay", "--agent", "shop:agent", "--session", "s")
    assert code == 1 and "waiting for approval: pay(amount=7)" in said and "omni-nb chat" in said
    child = terminal("chat", "--session", "s")
    child.expect_exact("unfinished")
    say(child, "/resume", QUESTION)
    child.sendcontrol("d")
    say(child, "/resume", QUESTION)
    child.sendline('e {"amount": 3}')
    say(child, "/resume", "No turn is waiting.")
    say(child, "/what", "Ctrl-C")
    say(child, "/exit", "")
    assert (status(child), Path("paid").read_text()) == (0, "3\n")


def test_run_asks_at_the_prompt(terminal):
    child = terminal("run", "Pay")
    child.expect_exact(QUESTION)
    child.sendline("y")
    assert (status(child), Path("paid").read_text()) == (0, "7\n")


def test_research_never_asks_even_at_a_terminal(terminal):
    child = terminal("research", "--goal", "Pay", "--turns", "1")
    assert status(child) == 1
    assert "nobody is here" in child.before and not Path("paid").exists()


@pytest.fixture
def piped(monkeypatch, omni_nb):
    def chat(lines, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
        return omni_nb("chat", "--agent", "shop:agent", *options)

    return chat


def test_piped_lines_are_turns(piped):
    code, out, _ = piped("\ufeffEcho é\r\n\r\nPrice\r\n", "--json")
    turns = [json.loads(line) for line in out.splitlines()]
    assert (code, [turn["text"] for turn in turns]) == (0, ["Echo é", "Result: 7"])
    assert turns[1]["calls"][0]["arguments"] == {"item": "tea"}


def test_piped_input_stops_at_a_failure_and_never_approves(piped):
    assert piped("Fail\nEcho\n")[:2] == (1, "")
    assert piped("Pay\ny\n")[0] == 1 and not Path("paid").exists()
