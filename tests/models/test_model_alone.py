"""A Model with no agent, and in another process."""

import asyncio
import pickle
import threading

import pytest

import omni_nb as omni
from omni_nb.core import secrets
from omni_nb.testing import ScriptedModel
from tests.support.history import PATIENCE
from tests.support.provider import Raw, Say, chunk, error

KEY = "sk-alone-0123456789abcdef"
ADD = omni.Tool("add", "Add.", {"type": "object"}, lambda a: a)
FULL = Say("Adding.", [("add", {"a": 1})], "Hm.", usage=(10, 5, 0, 0))


@pytest.fixture
def connect(provide):
    def connect(prefix, *replies, **options):
        provider = provide(*replies)
        return omni.connect(f"{prefix}:m", base_url=provider.url, **options), provider

    return connect


def test_a_reply_and_the_conversation_that_follows_it(connect, prefix):
    model, provider = connect(prefix, FULL, "It is 1.", reasoning="low")
    reply = model.reply("Add.", instructions="Be brief.", tools=[ADD])
    (call,) = reply.calls
    assert (str(reply), reply.thinking, reply.usage.total_tokens) == ("Adding.", "Hm.", 15)
    assert (call.name, call.arguments) == ("add", '{"a": 1}')
    result = {"role": "tool", "tool_call_id": call.id, "content": "1"}
    answer = model.areply(["Add.", reply, result], instructions="Be brief.", tools=[ADD])
    assert asyncio.run(answer).text == "It is 1."
    assert b"Hm." in provider.bodies[1]


def test_a_stream_has_typed_chunks_in_sync_and_async_code(connect, prefix, stream):
    model, _ = connect(prefix, FULL, FULL, reasoning="low", stream=stream)

    async def gather():
        return [each async for each in model.astream("Add.", tools=[ADD])]

    for chunks in (list(model.stream("Add.", tools=[ADD])), asyncio.run(gather())):
        kinds = ["thinking", "text", *["text"] * stream, "call", "stop", "usage"]
        assert [each.kind for each in chunks] == kinds
        assert "".join(each.text for each in chunks) == "Hm.Adding."
        call, stop, usage = chunks[-3:]
        assert (call.call.name, stop.stop, usage.usage.input_tokens) == ("add", "end", 10)


def test_a_failure_is_retried_and_then_raised_or_is_the_last_chunk(connect, prefix):
    busy, wrong = error(503, "Busy.", {"Retry-After": "0"}), error(400, "Wrong.")
    model, _ = connect(prefix, busy, "Hi.", busy, wrong, busy, busy, busy, "Never.")
    assert model.reply("Go.").text == "Hi."
    with pytest.raises(omni.OmniError, match="Wrong"):
        model.reply("Go.")
    (last,) = model.stream("Go.")
    assert (last.kind, "Busy." in str(last.error)) == ("error", True)


def test_text_that_was_handed_out_is_never_repeated_by_a_retry(connect):
    model, _ = connect("compatible", Raw(events=[chunk(content="Half")]), "Whole.")
    assert [(each.kind, each.text) for each in model.stream("Go.")] == [
        ("text", "Half"),
        ("error", ""),
    ]


def test_leaving_a_stream_stops_the_request():
    stopped = threading.Event()

    class Endless(ScriptedModel):
        async def send(self, request, body, deltas):
            deltas.text("One")
            try:
                await asyncio.Future()
            finally:
                stopped.set()

    chunks = Endless([]).stream("Go.")
    assert next(chunks).text == "One"
    chunks.close()
    assert stopped.wait(PATIENCE)


def test_a_key_in_a_reply_is_hidden(connect):
    model, _ = connect("compatible", *[f"It is {KEY} s"] * 2, api_key=KEY)
    streamed = "".join(each.text for each in model.stream("Go."))
    assert streamed == model.reply("Go.").text == "It is [key hidden] s"


@pytest.mark.parametrize(
    ("prompt", "tools", "said"),
    [(" ", [], "empty"), ([], [], "empty"), (7, [], "not a message"), ("Go.", [len], "omni.tool")],
)
def test_bad_arguments_are_refused(prompt, tools, said):
    with pytest.raises(omni.OmniError, match=said):
        ScriptedModel([]).stream(prompt, tools=tools)


def test_a_used_model_survives_pickling_and_its_key_stays_hidden(provide, prefix, monkeypatch):
    provider = provide("One.", "Two.", key=KEY)
    model = omni.connect(f"{prefix}:m", base_url=provider.url, api_key=KEY)
    model.reply("Go.")
    monkeypatch.setattr(secrets, "_known", frozenset())  # as in a new process
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.reply("Go.").text, repr(copy)) == ("Two.", f"<Model {prefix}:m>")
    assert secrets.redact(KEY) == secrets.MASK
