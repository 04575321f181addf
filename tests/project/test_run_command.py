import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import omni_nb as omni
from tests.support.provider import Provider, Raw, Say, chunk, error

COMMAND = [sys.executable, "-m", "omni_nb"]


def omni_nb(*arguments, stdin=b""):
    done = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_MODEL", "m")
        yield provider


def test_the_answer_goes_to_stdout_and_the_model_to_stderr(provider):
    provider.replies = ["It is 3."]
    assert omni_nb("run", "1 + 2?") == (0, "It is 3.\n", "[compatible:m]\n")
    assert provider.requests[0]["messages"][-1]["content"] == "1 + 2?"


def test_text_arrives_before_the_reply_ends_and_ctrl_c_stops_it(provider):
    provider.replies = [Raw(events=[chunk(content="Once upon")], then="stall"), "Again."]
    command = [*COMMAND, "run", "A story", "--session", "s"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=PIPE, stderr=PIPE) as child:
        assert child.stdout.read(9) == b"Once upon"
        child.send_signal(signal.SIGINT)
        assert child.communicate() == (b"\n", b"[compatible:m]\nStopped.\n")
    assert child.returncode == 130
    assert omni_nb("run", "Go on", "--session", "s")[:2] == (0, "Again.\n")


def test_a_session_continues_and_a_dash_reads_stdin(provider):
    provider.replies = ["Hello, Zoë.", "Zoë."]
    omni_nb("run", "-", "--session", "s", stdin="I am Zoë.".encode())
    omni_nb("run", "Who am I?", "--session", "s", "--model", "compatible:other")
    said = [message["content"] for message in provider.requests[1]["messages"]]
    assert said[-3:] == ["I am Zoë.", "Hello, Zoë.", "Who am I?"]
    assert provider.requests[1]["model"] == "other"


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_dotenv_is_read_and_the_environment_wins(start, end, monkeypatch):
    monkeypatch.setenv("OPENAI_MODEL", "from-the-shell")
    with Provider(["Hi."], key="sk-from-the-file") as provider:
        lines = [f"OPENAI_BASE_URL={provider.url}", "OPENAI_API_KEY=sk-from-the-file"]
        Path(".env").write_bytes((start + end.join([*lines, "OPENAI_MODEL=m", ""])).encode())
        assert omni_nb("run", "Hi") == (0, "Hi.\n", "[compatible:from-the-shell]\n")


def test_a_dotenv_in_utf_16_is_explained(provider):
    Path(".env").write_text("OPENAI_MODEL=m", "utf-16")
    status, _, said = omni_nb("run", "Hi")
    assert (status, said) == (1, "omni-nb: .env is not UTF-8 text. Save it again as UTF-8.\n")


def test_a_refused_key_names_its_variable_and_is_not_shown(provider, monkeypatch):
    provider.key = "sk-the-right-key"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-wrong-key")
    status, answer, said = omni_nb("run", "Hi")
    assert (status, answer) == (1, "")
    assert "OPENAI_API_KEY" in said and "local" in said
    assert "sk-the-wrong-key" not in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_status", "advice"),
    [
        (["run", "Hi", "--model", "gpt"], b"", 1, "PROVIDER:NAME"),
        (["run", "-"], b"", 1, "prompt"),
        (["run", "-"], b"\xff\xfe\x00", 1, "not UTF-8"),
        (["run", "two", "words"], b"", 2, "in quotes"),
        (["lab", "--port", "9999"], b"", 2, "--port=9999"),
        ([], b"", 2, "usage"),
    ],
)
def test_a_mistake_gets_advice(provider, arguments, stdin, expected_status, advice):
    status, answer, said = omni_nb(*arguments, stdin=stdin)
    assert (status, answer, provider.requests) == (expected_status, "", [])
    assert advice in said and "Traceback" not in said


def test_a_failure_in_mid_answer_starts_on_its_own_line(provider):
    provider.replies = [Raw(events=[chunk(content="Half")], then="drop"), error(400, "No more")]
    status, answer, said = omni_nb("run", "Hi")
    assert (status, answer) == (1, "Half\n")
    assert "Trying again" in said and "No more" in said


def test_an_answer_that_is_cut_off_is_a_failure(provider):
    provider.replies = [Say("Once upon", stop="length")]
    status, answer, said = omni_nb("run", "A story")
    assert (status, answer) == (1, "Once upon\n")
    assert "max_tokens" in said


def test_a_model_cannot_control_the_terminal_or_break_its_encoding(provider, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    provider.replies = ["\x1b[2JZoë"]
    status, answer, _ = omni_nb("run", "Hi")
    assert status == 0
    assert "\x1b" not in answer and answer.endswith("Zo\\xeb\n")


def test_a_reader_that_leaves_early_causes_no_noise(provider):
    provider.replies = ["A long answer."]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "run", "Hi"], input=b"", stdout=writer, stderr=PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"[compatible:m]\n")


def test_it_states_its_version():
    assert omni_nb("--version") == (0, f"omni-nb {omni.__version__}\n", "")
