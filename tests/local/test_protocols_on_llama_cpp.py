"""The three protocols, through their real SDKs, against llama.cpp's real server."""

import pickle
from dataclasses import dataclass
from typing import Literal

import pytest

import omni_nb as omni
from omni_nb.core.errors import ContextOverflow
from omni_nb.events import TextDelta

SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUESTION = "What is the capital of France?"

each_protocol = pytest.mark.parametrize("prefix", ["compatible", "openai", "anthropic"])


@dataclass
class Place:
    city: Literal["Paris", "Oslo", "Rome"]


@dataclass
class Sum:
    result: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def connect(monkeypatch):
    """Reach the local model's server as a user would reach any other."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def connect(prefix, weights=SMALL, **options):
        (local := omni.connect(weights, max_tokens=1)).reply("Hi")
        access = {"base_url": f"{local._engine.url}/v1", "api_key": local._engine.key}
        return omni.connect(
            f"{prefix}:m", **access | {"temperature": 0, "max_tokens": 12} | options
        )

    return connect


@each_protocol
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_text_usage_and_a_second_turn(connect, prefix, stream):
    events = []
    agent = omni.Agent(
        connect(prefix, stream=stream), instructions="Be brief.", hooks=[events.append]
    )
    first = agent.run(QUESTION)
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert "Paris" in first.text
    assert ("".join(pieces), len(pieces) > 1) == (first.text, stream)
    assert 12 >= first.usage.output_tokens > 0
    second = agent.run("And of Italy?")
    assert "Rome" in second.text
    assert second.usage.input_tokens > first.usage.total_tokens > 20
    assert second.usage.input_tokens > second.usage.cached_tokens > 0


@each_protocol
def test_overflow(connect, prefix):
    with pytest.raises(ContextOverflow) as caught:
        connect(prefix).reply("1234567890" * 500)
    assert caught.value.limit == 4096


def test_a_conversation_changes_protocol(connect):
    agent = omni.Agent(connect("anthropic"))
    agent.run(QUESTION)
    agent = agent.fork(model=connect("openai"))
    assert "Rome" in agent.run("And of Italy?").text
    assert "Madrid" in agent.fork(model=connect("compatible")).run("And of Spain?").text


def test_chat_completions_enforces_a_typed_answer(connect):
    run = omni.ask(QUESTION, model=connect("compatible", max_tokens=32), output=Place)
    assert (run.value, len(run.requests)) == (Place("Paris"), 1)


def test_a_tool_and_a_typed_answer_on_the_constrained_path():
    run = omni.ask("What is 1234 plus 4321?", model=SMALL, assets=[add], output=Sum)
    assert [call.value for call in run.calls] == [5555]
    assert run.value == Sum(5555)


def test_a_used_local_model_survives_pickling():
    (model := omni.connect(SMALL, max_tokens=12)).reply("Hi")
    assert model._engine.key.encode() not in pickle.dumps(model)
    assert "Paris" in pickle.loads(pickle.dumps(model)).reply(QUESTION).text


@pytest.mark.slow
@each_protocol
def test_native_tool_calls(connect, prefix):
    model = connect(prefix, LARGE, max_tokens=64, extra_body={"parallel_tool_calls": False})
    run = omni.ask("What is 1234 plus 4321?", model=model, assets=[add], max_steps=2)
    assert [call.value for call in run.calls] == [5555]
    assert "5555" in run.text.replace(",", "")


@pytest.mark.slow
def test_native_tool_calls_with_a_typed_answer():
    run = omni.ask("What is 1234 plus 4321?", model=LARGE, assets=[add], output=Sum, max_steps=4)
    assert ({call.value for call in run.calls}, run.value) == ({5555}, Sum(5555))
