"""What is particular to Anthropic. The server refuses thinking that is changed or out of place."""

import json

import pytest

import omni_nb as omni
from omni_nb.agent import in_new_journal
from omni_nb.core.errors import ContextOverflow
from tests.support.provider import Raw, Say, call, error

CLAUDE, OLDER = "anthropic:claude-sonnet-5-5", "anthropic:claude-haiku-4-5"
THOUGHT_CALL = Say("Adding.", [("add", {"a": 1})], "Hm.")
OTHER_ADD = omni.Tool("add", "Add.", {"type": "object"}, lambda a: a)


def kinds(request):
    return [[block["type"] for block in message["content"]] for message in request["messages"]]


def signatures(request):
    blocks = (block for message in request["messages"] for block in message["content"])
    return [block["signature"] for block in blocks if "signature" in block]


def test_the_options_have_their_names_and_the_sdk_sends_them(serve):
    agent, provider = serve(
        CLAUDE, "Hi.", reasoning="high", api_key="k", agent={"instructions": "Be brief."}
    )
    agent.run("Hello.")
    (request,), cache = provider.requests, {"type": "ephemeral"}
    assert request.pop("tools")[0].keys() == {"name", "description", "input_schema"}
    assert request == {
        "model": "claude-sonnet-5-5",
        "stream": True,
        "max_tokens": 32_000,
        "cache_control": cache,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": cache}],
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high"},
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."}]}],
    }
    assert provider.headers[0]["user-agent"].startswith("AsyncAnthropic/")
    assert provider.headers[0]["authorization"] == "Bearer k"


def test_temperature_is_refused_before_any_request(serve):
    with pytest.raises(omni.OmniError, match="no longer takes temperature="):
        serve(CLAUDE, temperature=0)


def test_thinking_goes_back_whole_also_when_it_is_empty_or_redacted(serve, stream):
    agent, provider = serve(CLAUDE, THOUGHT_CALL, Say("1", thinking="So."), "Yes.", stream=stream)
    agent.run("Add.")
    agent.run("Sure?")
    assert kinds(provider.requests[1])[1] == ["thinking", "redacted_thinking", "text", "tool_use"]
    assert signatures(provider.requests[2]) == ["signed1", "signed2"]
    assert provider.refusals == []


def test_thinking_survives_a_restart(serve):
    agent, provider = serve(CLAUDE, THOUGHT_CALL, "1", "Yes.", agent={"session": "kept"})
    agent.run("Add.")
    again = omni.connect(CLAUDE, base_url=provider.url)
    in_new_journal(agent, "kept", model=again).run("Sure?")
    assert signatures(provider.requests[2]) == ["signed1"]


@pytest.mark.parametrize("change", [{"instructions": "Be brief."}, {"assets": [OTHER_ADD]}])
def test_a_new_epoch_drops_the_old_thinking_and_keeps_its_own(serve, change):
    agent, provider = serve(CLAUDE, THOUGHT_CALL, "1", THOUGHT_CALL, "1")
    agent.run("Add.")
    agent.fork(**change).run("Again.")
    assert list(map(signatures, provider.requests)) == [[], ["signed1"], [], ["signed3"]]
    assert provider.refusals == []


def test_thinking_is_never_refused_while_a_conversation_is_distilled(serve):
    replies = [THOUGHT_CALL, Say("word " * 150, thinking="So.")] * 12
    options = {"context_tokens": 1500, "distiller": "extractive", "embedder": "none"}
    agent, provider = serve(CLAUDE, *replies, agent=options)
    for turn in range(12):
        assert agent.run(f"Add, take {turn}.").status == "done"
    assert agent.context.archival_memory_summary
    assert provider.refusals == []
    assert max(len(signatures(request)) for request in provider.requests) > 2


def test_an_older_model_gets_a_budget_and_all_its_thinking(serve):
    agent, provider = serve(OLDER, THOUGHT_CALL, "1", "Yes.", reasoning="max", max_tokens=4000)
    agent.run("Add.")
    agent.fork(instructions="Be brief.").run("Sure?")
    assert provider.requests[0]["thinking"] == {"type": "enabled", "budget_tokens": 3000}
    assert signatures(provider.requests[2]) == ["signed1"]


def test_thinking_that_the_server_refuses_after_all_is_dropped_for_good(serve):
    stale = error(400, "The `thinking` block is bound to a different conversation")
    agent, provider = serve(CLAUDE, THOUGHT_CALL, stale, THOUGHT_CALL, "1", "Yes.")
    assert agent.run("Add.").text == "1"
    agent.run("Sure?")
    sent = [[], ["signed1"], [], ["signed3"], ["signed3"]]
    assert (list(map(signatures, provider.requests)), provider.refusals) == (sent, [])


def test_each_request_reads_the_one_before_from_the_cache(serve):
    agent, _ = serve(CLAUDE, THOUGHT_CALL, "1", "Yes.", "Hi.", agent={"instructions": "Be brief."})
    first, second = agent.run("Add.").usage, agent.run("Sure?").usage
    assert second.cached_tokens == first.cache_write_tokens > 0
    assert second.input_tokens == second.cached_tokens + second.cache_write_tokens
    agent.reset()
    assert 0 < agent.run("Other.").usage.cached_tokens < first.cached_tokens


def test_caching_can_be_switched_off(serve):
    options = {"extra_body": {"cache_control": None}, "agent": {"instructions": "Be brief."}}
    agent, provider = serve(CLAUDE, "Hi.", **options)
    agent.run("Hello.")
    assert b"cache_control" not in provider.bodies[0]


def searching(serve, model, *replies):
    topics = ["weather", "stocks", "trains", "recipes"]
    tools = [omni.Tool(x, f"Look up {x}.", {"type": "object"}, lambda: "fine") for x in topics]
    options = {"assets": tools, "discovery": "search", "embedder": "none"}
    search = Say(calls=[("search_assets", {"query": x}) for x in topics[:2]], thinking="Hm.")
    return serve(model, search, call("weather"), *replies, agent=options)


def test_a_tool_that_is_found_loads_late_and_costs_neither_cache_nor_thinking(serve):
    agent, provider = searching(serve, CLAUDE, "Fine.")
    run = agent.run("Umbrella?")
    first, second, third = provider.requests
    assert run.calls[-1].result == "fine"
    assert [x for x in second["tools"] if not x.get("defer_loading")] == first["tools"]
    assert kinds(second)[-1] == ["tool_result", "tool_result", "text", "text"]
    loaded = second["messages"][-1]["content"][0]["content"]
    assert loaded[0] == {"type": "tool_reference", "tool_name": "weather"}
    assert signatures(third) == ["signed1"]
    # Nothing was written to the cache twice.
    assert run.usage.cache_write_tokens == run._record.steps[-1].finished.usage.input_tokens
    assert provider.refusals == []


def test_a_late_tool_that_is_gone_is_no_longer_referred_to(serve):
    agent, provider = searching(serve, CLAUDE, "Fine.", "No.")
    agent.run("Umbrella?")
    agent.fork(assets=[]).run("Sure?")
    assert b"tool_reference" not in provider.bodies[-1]
    assert provider.refusals == []


def test_another_server_of_this_protocol_gets_found_tools_in_the_plain_way(serve):
    agent, provider = searching(serve, "anthropic:qwen3", "Fine.")
    assert agent.run("Umbrella?").calls[-1].result == "fine"
    assert b"defer_loading" not in provider.bodies[-1]


def test_a_result_holds_its_images_and_says_when_it_failed(serve):
    tools = [omni.tool(lambda: b"\x89PNG\r\n", name="plot"), omni.tool(lambda: 1 / 0, name="fail")]
    reply = Say(" \n", [("plot", {}), ("fail", {})])
    agent, provider = serve(CLAUDE, reply, "Seen.", agent={"assets": tools})
    agent.run("Draw.")
    drawn, failed = provider.requests[1]["messages"][-1]["content"]
    assert drawn["content"][0]["source"]["media_type"] == "image/png"
    assert ("is_error" in drawn, failed["is_error"]) == (False, True)


@pytest.mark.parametrize(("reason", "status"), [("stop_sequence", "done"), ("max_tokens", "limit")])
def test_a_reply_ends_as_its_stop_reason_says(serve, stream, reason, status):
    agent, _ = serve(CLAUDE, Say("Some", stop=reason), stream=stream)
    run = agent.run("Go.")
    assert (run.status, run.text) == (status, "Some")


def test_a_paused_reply_is_carried_on_and_is_one_reply(serve, stream):
    paused = Say("One, ", thinking="Hm.", stop="pause_turn", usage=(10, 1, 0, 0))
    agent, provider = serve(CLAUDE, paused, Say("two.", usage=(12, 2, 0, 0)), "Yes.", stream=stream)
    run = agent.run("Count.")
    assert (run.text, run.usage.total_tokens) == ("One, two.", 25)
    assert provider.requests[1]["messages"][-1]["role"] == "assistant"
    agent.run("Sure?")
    assert (signatures(provider.requests[2]), provider.refusals) == (["signed1"], [])


def test_pauses_are_bounded(serve):
    agent, provider = serve(CLAUDE, *[Say("And ", stop="pause_turn")] * 20)
    with pytest.raises(omni.OmniError, match="kept pausing"):
        agent.run("Count.")
    assert len(provider.requests) == 6


@pytest.mark.parametrize(
    ("reason", "kind", "said"),
    [
        ("schema_enforcement_failed", omni.OmniError, "Simplify output="),
        ("model_context_window_exceeded", ContextOverflow, "context_tokens="),
        ("refusal", omni.OmniError, "content filter"),
        ("something_new", omni.OmniError, "something_new"),
    ],
)
def test_the_calls_of_a_reply_that_cannot_be_used_never_run(serve, stream, reason, kind, said):
    agent, _ = serve(CLAUDE, Say(calls=[("add", {})], stop=reason), stream=stream, retries=0)
    with pytest.raises(kind, match=said) as caught:
        agent.run("Go.")
    assert caught.value.run.calls == []


def test_an_overload_is_retried_before_or_inside_a_stream(serve):
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    before = Raw(overload, 529, {"Retry-After": "0"})
    agent, _ = serve(CLAUDE, before, Raw(events=[overload]), "Hi.")
    assert agent.run("Go.").text == "Hi."


def test_a_message_is_encoded_once(serve, monkeypatch):
    agent, _ = serve(
        CLAUDE, *[Say(calls=[("add", {"a": n})], thinking="Hm.") for n in range(5)], "0"
    )
    written, write = [], agent.model.write
    monkeypatch.setattr(agent.model, "write", lambda x: written.append(x) or write(x))
    run = agent.run("Add.")
    assert len(written) == len(run.requests[-1]["messages"]) == 11


def test_a_schema_that_it_refuses_at_the_top_is_still_checked_here(serve):
    schema = {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    tool = omni.Tool("either", "Take a or b.", schema, lambda **given: json.dumps(given))
    agent, _ = serve(CLAUDE, call("either"), call("either", a=1), "Done.", agent={"assets": [tool]})
    assert [made.status for made in agent.run("Go.").calls] == ["error", "ok"]
