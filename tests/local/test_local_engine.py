"""The real engine, with SmolLM2. Wording varies between runs, so only calls and values count."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from typing import Literal

import psutil
import pytest

import omni_nb as omni
from omni_nb.core.errors import OmniError
from omni_nb.core.events import Notice, TextDelta

SMALL = "local:tiny"
LARGE = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and process groups")


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def servers(parent=None):
    found = []
    for process in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if "omni_nb.models.local.server" in process.cmdline():
                found.append(process)
    return found


def started():
    model = omni.connect(SMALL, max_tokens=8)
    omni.Agent(model).run("Hello")
    return model


@pytest.mark.parametrize("name", [SMALL, pytest.param(LARGE, marks=pytest.mark.slow)])
def test_it_calls_a_tool_and_states_the_result(name):
    run = omni.Agent(name, assets=[add]).run("What is 1234 plus 4321?")
    assert [(call.name, call.value) for call in run.calls] == [("add", 5555)]
    assert "5555" in run.text.replace(",", "")
    assert run.usage.input_tokens > run.usage.output_tokens > 0
    assert ("tools" in run.requests[0]) == (name == LARGE)


def test_examples_and_a_follow_up():
    example = {"prompt": "Price of large tea?", "arguments": {"drink": "tea", "size": "large"}}

    @omni.tool(examples=[example])
    def price(drink: Literal["tea", "coffee"], size: Literal["small", "large"]) -> float:
        return {"small": 2.35, "large": 3.85}[size]

    agent = omni.Agent(SMALL, assets=[price])
    assert "2.35" in agent.run("What is the price of a small coffee?").text
    run = agent.run("And a large one?")
    assert run.calls[0].arguments == {"drink": "coffee", "size": "large"}


def test_a_tool_without_arguments():
    def count_visitors() -> int:
        return 8127

    assert "8127" in omni.Agent(SMALL, assets=[count_visitors]).run("How many visitors?").text


def test_a_failing_tool_is_tried_twice_at_most():
    def weather(city: str) -> str:
        raise ConnectionError("the service is down")

    run = omni.Agent(SMALL, assets=[weather]).run("What is the weather in Oslo?")
    assert [call.status for call in run.calls] == ["error", "error"]
    assert run.status == "done"


def test_it_abstains_when_no_tool_fits():
    agent = omni.Agent(omni.connect(SMALL, max_tokens=24), assets=[add])
    run = agent.run("What is the capital of France?")
    assert not run.calls
    assert "Paris" in run.text


def test_the_answer_streams_and_the_call_does_not():
    events = omni.Agent(SMALL, assets=[add]).stream("What is 20 plus 22?")
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(pieces) > 1
    assert "42" in "".join(pieces)
    assert "{" not in "".join(pieces)


def test_the_model_describes_itself():
    model = started()
    assert model.name == "local:SmolLM2-135M-Instruct"
    assert model.context_tokens == 4096 - 8
    assert "small model" in model.note
    assert "OPENAI_API_KEY" in model.note


def test_the_servers_overflow_is_understood_and_less_is_sent():
    # This model spends a token on each digit, so our estimate lets the request through.
    events = []
    model = omni.connect(SMALL, max_tokens=1)
    run = omni.Agent(model, hooks=[events.append]).run("1234567890" * 500)
    assert any("too long" in event.text for event in events if isinstance(event, Notice))
    assert "characters left out" in run.requests[-1]["messages"][-1]["content"]
    assert 0 < run.usage.input_tokens < 4096


def test_the_server_is_private():
    engine = started()._engine
    server = psutil.Process(engine.process.pid)
    assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
    assert engine.key not in str([server.cmdline(), server.environ()])
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"{engine.url}/v1/chat/completions", body)


def test_two_agents_share_a_server():
    first = started()._engine.process.pid
    running = servers()
    by_path = omni.connect(f"local:{started()._weights.path}", max_tokens=1)
    omni.Agent(by_path).run("Hello")
    assert by_path._engine.process.pid == first
    assert servers() == running


def test_a_dead_server_is_replaced_within_a_turn_and_sees_no_keys(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "not-for-the-server")
    model = omni.connect(SMALL)

    def add(a: int, b: int) -> int:
        model._engine.process.kill()
        return a + b

    assert "42" in omni.Agent(model, assets=[add]).run("What is 20 plus 22?").text
    assert "SOME_API_KEY" not in psutil.Process(model._engine.process.pid).environ()


@contextmanager
def parent_process(then, **variables):
    """Another Python that has run the model once, with its server."""
    started()  # so the weights are cached
    script = f"""if True:
        import os, signal, sys, omni_nb as omni
        agent = omni.Agent(model := omni.connect({SMALL!r}, max_tokens=1))
        agent.run("Hello")
        {then}
        print("ready", flush=True)
        input()
    """
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables,
        start_new_session=True,
    ) as parent:
        try:
            assert b"ready\n" in iter(parent.stdout.readline, b"")
            (server,) = servers(parent.pid)
            yield parent, server
        finally:
            parent.kill()


def test_a_cached_model_uses_neither_proxy_nor_hub(hub):
    names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "HF_ENDPOINT")
    with parent_process("", **dict.fromkeys(names, hub.url), NO_PROXY="", no_proxy=""):
        assert hub.requests == []


@posix
@pytest.mark.timeout(120)
def test_the_server_survives_stop_but_not_its_parent():
    stop = "signal.signal(signal.SIGINT, lambda *_: None); os.killpg(0, signal.SIGINT)"
    same_server = "first = model._engine; agent.run('Again'); assert model._engine is first"
    # The fork holds the server's stdin open, until the test closes the fork's own.
    fork = "os.fork() or (os.read(0, 1), os._exit(0))"
    with parent_process(f"{stop}; {same_server}; {fork}") as (parent, server):
        parent.send_signal(signal.SIGKILL)
        with suppress(psutil.NoSuchProcess):
            while server.status() != psutil.STATUS_ZOMBIE:  # pytest-timeout bounds this
                with suppress(psutil.TimeoutExpired):
                    server.wait(0.1)


@pytest.mark.parametrize("name", ["missing.gguf", "models/missing.gguf", "/no/such/file", "qwen"])
def test_a_bad_name_says_what_to_write(name):
    with pytest.raises(OmniError, match="neither a file nor a hub name"):
        omni.Agent(f"local:{name}").run("Hello")


def test_a_failed_start_shows_the_log(tmp_path):
    (file := tmp_path / "broken.gguf").write_text("not a model")
    with pytest.raises(OmniError, match=r"(?s)could not start.*log ends.*failed to load"):
        omni.Agent(f"local:{file}").run("Hello")
