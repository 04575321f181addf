"""What is sent and read back, in Responses, Chat Completions and Anthropic's Messages."""

import base64
import json

import pytest

import omni_nb as omni
from omni_nb.events import ModelStarted, TextDelta, ThinkingDelta
from omni_nb.journal.replay import digest
from tests.support.provider import Raw, Say, call

PNG = b"\x89PNG\r\n\x1a\n pixels"
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def plot() -> bytes:
    """Draw."""
    return PNG


def test_parallel_calls_run_and_the_history_stays_valid_for_the_next_turn(serve, prefix, stream):
    both = Say("Adding.", [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})], "Two sums.")
    agent, provider = serve(prefix, both, "3 和 7", "Welcome.", stream=stream)
    run = agent.run("Add.")
    assert (run.status, run.text) == ("done", "3 和 7")
    assert [made.result for made in run.calls] == ["3", "7"]
    assert agent.run("Thanks.").text == "Welcome."
    path = {"openai": "responses", "compatible": "chat/completions", "anthropic": "messages"}
    assert provider.paths == [f"/v1/{path[prefix]}"] * 3
    assert [request["stream"] for request in provider.requests] == [stream] * 3


def test_the_requests_of_a_run_are_the_bytes_that_the_server_received(serve, prefix, stream):
    events = []
    replies = Say("é", [("add", {"a": 1})], "Hm."), 'A "quote"\n'
    options = {"instructions": "Be 简洁.", "hooks": [events.append]}
    agent, provider = serve(prefix, *replies, stream=stream, agent=options)
    run = agent.run("Add \\ 🙂")
    written = [json.dumps(r, ensure_ascii=False, separators=(",", ":")) for r in run.requests]
    assert [text.encode() for text in written] == provider.bodies
    digests = [event.digest for event in events if isinstance(event, ModelStarted)]
    assert digests == [digest(run.model.encode(), body) for body in provider.bodies]
    assert provider.headers[0]["content-type"] == "application/json"


def test_text_and_thinking_arrive_as_deltas(serve, prefix, stream):
    agent, _ = serve(prefix, Say("One two.", thinking="Hmm."), stream=stream, reasoning="low")
    events = list(agent.stream("Go."))
    texts = [event.text for event in events if isinstance(event, TextDelta)]
    assert texts == (["One ", "two."] if stream else ["One two."])
    assert [event.text for event in events if isinstance(event, ThinkingDelta)] == ["Hmm."]


def test_usage_is_summed_over_steps(serve, prefix, stream):
    first = Say(calls=[("add", {})], usage=(100, 20, 0, 5))
    agent, _ = serve(prefix, first, Say("0", usage=(130, 7, 96, 2)), stream=stream)
    usage = agent.run("Add.").usage
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens
    assert counts == (230, 27, 96, 7)


def test_responses_options_have_their_names_and_nothing_is_stored(serve):
    options = {"reasoning": "high", "temperature": 0.2, "max_tokens": 99}
    agent, provider = serve("openai", "Hi.", agent={"instructions": "Be brief."}, **options)
    agent.run("Hello.")
    (request,) = provider.requests
    assert request.pop("tools")[0].keys() == {"type", "strict", "name", "description", "parameters"}
    assert request == {
        "model": "m",
        "stream": True,
        "store": False,
        "instructions": "Be brief.",
        "reasoning": {"effort": "high", "summary": "auto"},
        "max_output_tokens": 99,
        "input": [{"role": "user", "content": "Hello."}],
    }


def test_chat_options_have_their_names(serve):
    options = {"reasoning": "none", "temperature": 0, "max_tokens": 99, "extra_body": {"seed": 1}}
    agent, provider = serve("compatible", "Hi.", agent={"assets": []}, **options)
    agent.run("Hello.")
    assert provider.requests[0] == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": "none",
        "temperature": 0,
        "max_tokens": 99,
        "seed": 1,
        "messages": [{"role": "user", "content": "Hello."}],
    }


@pytest.mark.parametrize("name", ["gpt-5.4", "gpt-6-sol", "o3"])
def test_openai_reasoning_models_get_max_completion_tokens_over_chat(serve, name):
    agent, provider = serve(f"compatible:{name}", "Hi.", dialect="openai", max_tokens=99)
    agent.run("Hello.")
    assert provider.requests[0]["max_completion_tokens"] == 99


def test_extra_body_replaces_and_removes_our_options(serve):
    extra = {"stream_options": None, "max_completion_tokens": 5}
    agent, provider = serve("compatible", "Hi.", extra_body=extra)
    assert agent.run("Hello.").text == "Hi."
    assert "stream_options" not in provider.requests[0]
    assert provider.requests[0]["max_completion_tokens"] == 5


def test_the_last_step_keeps_its_tools_but_may_not_call_them(serve, prefix):
    agent, provider = serve(prefix, call("add"), "0", agent={"max_steps": 2})
    agent.run("Add.")
    first, last = provider.requests
    assert "tool_choice" not in first
    none = {"type": "none"} if prefix == "anthropic" else "none"
    assert (last["tool_choice"], last["tools"]) == (none, first["tools"])


def test_responses_items_come_back_in_order_with_ids_phase_and_empty_summary(serve, stream):
    agent, provider = serve("openai", Say("Adding.", [("add", {})], "Hm."), "0", stream=stream)
    agent.run("Add.")
    _, reasoning, message, made, result = provider.requests[1]["input"]
    assert (reasoning["summary"], reasoning["encrypted_content"]) == ([], "sealed1")
    assert (message["id"], message["phase"]) == ("msg_1", "commentary")
    assert made["id"] == "fc_call_1_0"
    assert result == {"type": "function_call_output", "call_id": "call_1_0", "output": "0"}


def test_reasoning_survives_a_restart(serve):
    reply = Say("One.", thinking="Hm.")
    agent, provider = serve("openai", reply, "Two.", agent={"session": "kept"})
    agent.run("First.")
    omni.Agent(omni.connect("openai:m", base_url=provider.url), session="kept").run("Second.")
    assert provider.requests[1]["input"][1]["encrypted_content"] == "sealed1"


def test_reasoning_with_nothing_after_it_is_not_sent_back(serve, stream):
    agent, provider = serve("openai", Say(thinking="Hm", stop="length"), "Yes.", stream=stream)
    assert agent.run("Think.").status == "limit"
    assert agent.run("Well?").text == "Yes."
    assert b"sealed" not in provider.bodies[1]


def test_another_model_gets_the_history_without_the_first_ones_reasoning(serve, provide, prefix):
    agent, _ = serve("openai", Say("Adding.", [("add", {"a": 1})], "Hm."), "It is 1.")
    agent.run("Add.")
    other = provide("Yes.")
    agent.fork(model=omni.connect(f"{prefix}:other", base_url=other.url)).run("Sure?")
    assert b"Adding." in other.bodies[0]
    assert b"call_1_0" in other.bodies[0]
    assert b"sealed" not in other.bodies[0]


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1]", "null", "add 1", '{"a": NaN}'])
def test_broken_arguments_get_an_error_and_go_back_as_an_empty_object(serve, prefix, arguments):
    agent, provider = serve(prefix, Say(calls=[("add", arguments)]), "Sorry.")
    run = agent.run("Add.")
    assert (run.text, run.calls[0].status) == ("Sorry.", "error")
    assert (b'"input":{}' if prefix == "anthropic" else b'"arguments":"{}"') in provider.bodies[1]


def test_empty_arguments_mean_none(serve, prefix, stream):
    agent, _ = serve(prefix, Say(calls=[("add", "")]), "0", stream=stream)
    assert agent.run("Add.").calls[0].result == "0"


@pytest.mark.parametrize("name", ["multi_tool_use.parallel", "", "x" * 70])
def test_a_made_up_tool_name_does_not_spoil_the_history(serve, prefix, name):
    agent, _ = serve(prefix, call(name), "Sorry.")
    run = agent.run("Add.")
    assert (run.text, run.calls[0].status) == ("Sorry.", "error")


def test_tool_names_that_providers_refuse_are_mapped(serve, prefix):
    names = ["git.log", "git/log", "n" * 128]
    tools = [omni.Tool(n, "Log.", {"type": "object"}, lambda n=n: n) for n in names]

    def call_all(request):
        return Say(calls=[(tool.get("function", tool)["name"], {}) for tool in request["tools"]])

    agent, _ = serve(prefix, call_all, "Done.", agent={"assets": tools})
    assert [made.result for made in agent.run("Log.").calls] == names


def test_a_denied_call_has_a_result(serve, prefix):
    options = {"assets": [omni.tool(unsafe=True)(plot)], "approver": lambda call: False}
    agent, _ = serve(prefix, call("plot"), "I may not.", agent=options)
    run = agent.run("Draw.")
    assert (run.text, run.calls[0].status) == ("I may not.", "denied")


def test_calls_left_waiting_or_stopped_have_results_in_the_next_turn(serve, prefix):
    options = {"assets": [omni.tool(unsafe=True)(plot)], "approver": "defer"}
    reply = Say(calls=[("plot", {})] * 2, thinking="Hm.")
    agent, _ = serve(prefix, reply, "Fine.", agent=options)
    assert agent.run("Draw.").status == "waiting"
    assert agent.run("Never mind.").text == "Fine."


def test_calls_of_a_reply_that_was_cut_off_never_run(serve, prefix, stream):
    ran = []
    tool = omni.Tool("act", "Act.", {"type": "object"}, lambda: ran.append(1))
    cut = Say(calls=[("act", {})], stop="length")
    agent, _ = serve(prefix, cut, "Sorry.", stream=stream, agent={"assets": [tool]})
    assert agent.run("Act.").text == "Sorry."
    assert ran == []


def test_a_filtered_reply_is_an_error(serve, prefix, stream):
    agent, _ = serve(prefix, Say("Some", stop="content_filter"), stream=stream)
    with pytest.raises(omni.OmniError, match="content filter"):
        agent.run("Go.")


@pytest.mark.parametrize("prefix", ["openai", "compatible"])
def test_a_refusal_is_the_answer(serve, prefix):
    chat = {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    agent, _ = serve(prefix, Raw(chat if prefix == "compatible" else {"output": [item]}))
    assert agent.run("Go.").text == "No."


def test_responses_results_hold_their_images(serve):
    agent, provider = serve("openai", call("plot"), "A line.", agent={"assets": [plot]})
    agent.run("Draw.")
    output = provider.requests[1]["input"][-1]["output"]
    assert output[1] == {"type": "input_image", "image_url": PNG_URL}


def test_chat_images_follow_all_the_results_and_keep_their_place(serve):
    replies = Say(calls=[("plot", {})] * 2), "Lines.", "Yes."
    agent, provider = serve("compatible", *replies, agent={"assets": [plot]})
    agent.run("Draw.")
    agent.run("Sure?")
    messages = provider.requests[1]["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert [part["image_url"]["url"] for part in messages[-1]["content"][1::2]] == [PNG_URL] * 2
    assert provider.requests[2]["messages"][:5] == messages


def test_a_model_without_vision_is_told_that_an_image_was_left_out(serve, prefix):
    agent, provider = serve(prefix, call("plot"), "Blind.", vision=False, agent={"assets": [plot]})
    agent.run("Draw.")
    assert b"cannot see images" in provider.bodies[1]
    assert b"base64" not in provider.bodies[1]
