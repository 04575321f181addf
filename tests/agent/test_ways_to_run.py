import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import omni_nb as omni
from omni_nb import events, policies
from omni_nb.testing import ScriptedModel, call, think
from tests.support.history import PATIENCE, said


def add(a: int, b: int) -> int:
    return a + b


def adder(**options):
    script = {"sum": [[think("Hm."), call("add", a=1, b=2)], "It is 3."]}
    return omni.Agent(ScriptedModel(script), assets=[add], **options)


async def blocking_in_a_loop(agent):
    agent.run("sum")


async def astreamed(agent):
    return [event async for event in agent.astream("sum")]


def in_a_thread(agent):
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.run, "sum").result()


WAYS = {
    "run": lambda agent: agent.run("sum"),
    "arun": lambda agent: asyncio.run(agent.arun("sum")),
    "stream": lambda agent: list(agent.stream("sum")),
    "astream": lambda agent: asyncio.run(astreamed(agent)),
    "start": lambda agent: agent.start("sum").wait(),
    "running loop": lambda agent: asyncio.run(blocking_in_a_loop(agent)),
    "thread": in_a_thread,
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_takes_the_same_turn(way):
    WAYS[way](agent := adder())
    [run] = agent.history
    assert (run.status, run.text, run.calls[0].value) == ("done", "It is 3.", 3)
    assert run.requests == agent.model.requests
    assert [span.kind for span in run.trace.spans] == ["agent", "model", "tool", "model"]


def test_a_stream_yields_typed_events_in_order_under_one_trace():
    seen = list(adder().stream("sum"))
    kinds = [type(event).__name__ for event in seen if type(event).__name__ in events.__all__]
    assert " ".join(kinds) == (
        "TurnStarted EpochStarted ModelStarted ThinkingDelta ModelFinished ToolStarted "
        "ToolFinished ModelStarted TextDelta TextDelta TextDelta ModelFinished TurnFinished"
    )
    assert len({(event.session, event.trace, event.agent) for event in seen}) == 1


def test_ask_neither_sees_nor_joins_a_sessions_history():
    omni.Agent(ScriptedModel(["a"]), session="s").run("first")
    run = omni.ask("aside", model=ScriptedModel(["b"]), session="s")
    assert said(run.requests[0], "user") == ["aside"]
    later = omni.Agent(ScriptedModel(["c"]), session="s").run("second")
    assert said(later.requests[0], "user") == ["first", "second"]


def endless():
    return omni.Agent(ScriptedModel({"long": "word " * 5000, "next": "ok"}, delay=0.005))


def test_leaving_a_stream_stops_the_turn_and_keeps_what_was_read():
    agent = endless()
    for event in agent.stream("long"):
        if isinstance(event, events.TextDelta):
            break
    assert agent.history[0].status == "stopped"
    assert said(agent.run("next").requests[0], "assistant")[0].startswith("word ")


def test_the_next_turn_can_follow_a_break_from_astream_at_once():
    async def main(agent):
        async for event in agent.astream("long"):
            if isinstance(event, events.TextDelta):
                break
        return await agent.arun("next")

    assert asyncio.run(main(endless())).text == "ok"


def test_a_message_sent_during_a_tool_reaches_the_next_step():
    def look() -> str:
        agent.send("in euros")
        return "seen"

    agent = omni.Agent(ScriptedModel([call("look"), "ok"]), assets=[look])
    messages = agent.start("go").wait().requests[1]["messages"]
    assert [message["content"] for message in messages[-2:]] == ["seen", "in euros"]


def test_a_message_sent_during_the_answer_gets_an_answer_too():
    agent = omni.Agent(ScriptedModel([lambda body: agent.send("more") or "one", "two"]))
    assert agent.run("go").text == "two"


@pytest.mark.parametrize(
    "second",
    [lambda a: a.run("next"), lambda a: a.start("next"), omni.Agent.resume, omni.Agent.reset],
    ids=["run", "start", "resume", "reset"],
)
def test_a_busy_agent_refuses_more_and_its_run_can_still_be_cancelled(second):
    agent = endless()
    run = agent.start("long")
    with pytest.raises(omni.OmniError, match="middle of a turn"):
        second(agent)
    assert run.wait(0.01).status == "running"
    run.cancel()
    assert run.wait().status == "stopped"


def nesting_tool(kind, agent):
    def deeper(prompt: str) -> str:
        return agent().run(prompt).text

    async def blocking(prompt: str) -> str:
        return agent().run(prompt).text

    async def awaiting(prompt: str) -> str:
        return (await agent().arun(prompt)).text

    function = {"blocking": blocking, "awaiting": awaiting}.get(kind, deeper)
    return omni.tool(function, name="deeper", unsafe=kind == "unsafe")


@pytest.mark.parametrize("kind", ["sync", "unsafe", "blocking", "awaiting"])
@pytest.mark.parametrize("way", ["run", "arun", "start"])
def test_an_agent_can_run_itself_two_deep_and_only_the_outer_run_is_a_turn(way, kind):
    def echo(body):
        return said(body, "tool")[-1]

    script = {
        "sum": [call("deeper", prompt="one"), echo],
        "one": [call("deeper", prompt="two"), echo],
        "two": "bottom",
    }
    tool = nesting_tool(kind, lambda: agent)
    agent = omni.Agent(ScriptedModel(script), assets=[tool], approver=lambda call: True)
    WAYS[way](agent)
    [run] = agent.history
    assert run.text == "bottom"
    assert [span.depth for span in run.trace.spans if span.kind == "agent"] == [0, 2, 4]


@pytest.mark.parametrize(
    "outer",
    [
        {"approver": lambda call: False},
        {"approver": "defer"},
        {"approver": lambda call: True, "policies": [policies.allow_tools("delegate")]},
    ],
)
def test_calls_inside_a_tool_meet_the_outer_gate(mail, sent, outer):
    def delegate() -> str:
        model = ScriptedModel([call("mail", to="ann"), "gave up"])
        return omni.ask("go", model=model, assets=[mail]).calls[0].status

    model = ScriptedModel([call("delegate"), "ok"])
    run = omni.ask("go", model=model, assets=[delegate], **outer)
    assert (run.calls[0].value, sent) == ("denied", [])


def test_a_tool_that_outlives_stop_cannot_begin_a_turn():
    inside, stopped, over = threading.Event(), threading.Event(), threading.Event()

    async def stubborn() -> None:
        inside.set()
        stopped.wait(PATIENCE)
        try:
            agent.run("late")
        finally:
            over.set()

    agent = omni.Agent(ScriptedModel({"go": [call("stubborn")], "late": "x"}), assets=[stubborn])
    run = agent.start("go")
    assert inside.wait(PATIENCE)
    run.cancel()
    stopped.set()
    assert over.wait(PATIENCE)
    assert [run.prompt for run in agent.history] == ["go"]


def test_a_model_failure_carries_the_run_and_its_prompt_is_not_doubled_on_retry():
    script = [call("add", a=1, b=2), OSError("down"), OSError("down"), "ok"]
    agent = omni.Agent(ScriptedModel(script), assets=[add])
    with pytest.raises(omni.OmniError, match="down") as caught:
        agent.run("one")
    assert (caught.value.run.status, caught.value.run.calls[0].value) == ("failed", 3)
    with pytest.raises(omni.OmniError):
        agent.run("two")
    assert said(agent.run("two").requests[0], "user") == ["one", "two"]


def test_the_last_step_keeps_its_schemas_but_may_not_call_them():
    model = ScriptedModel(lambda body: call("add", a=len(body["messages"]), b=0))
    run = omni.ask("go", model=model, assets=[add], max_steps=3)
    assert (run.status, [each.status for each in run.calls]) == ("limit", ["ok", "ok", "skipped"])
    assert [body.get("tool_choice") for body in run.requests] == [None, None, "none"]
    assert run.requests[-1]["tools"] == run.requests[0]["tools"]


@pytest.mark.parametrize("deferred", [False, True])
def test_a_repeating_model_is_told_so_and_then_made_to_answer(deferred):
    model = ScriptedModel(lambda body: "3" if "tool_choice" in body else call("add", a=1, b=2))
    agent = omni.Agent(model, assets=[omni.tool(add, unsafe=deferred)])
    run = agent.run("go")
    while run.pending:
        agent.approve(run.pending[0].id)
        run = agent.resume()
    told = ["repeated this call" in text for text in said(run.requests[-1], "tool")]
    assert (run.status, run.text, told) == ("done", "3", [False, False, True, True])


def test_a_call_that_gives_a_new_image_each_time_is_not_repetition():
    frames = (b"\x89PNG\r\n" + bytes([number]) for number in range(9))
    look = omni.tool(lambda: next(frames), name="look")
    run = omni.ask("go", model=ScriptedModel([call("look")] * 6 + ["ok"]), assets=[look])
    assert (run.text, run.reason) == ("ok", "")


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 0},
        {"context_tokens": "9"},
        {"approver": True},
        {"replay": "on"},
        {"hooks": [1]},
        {"policies": ["x"]},
        {"policies": [astreamed]},
        {"assets": [3]},
        {"assets": add},
        {"session": "../x"},
        {"instructions": None},
    ],
)
def test_a_bad_option_is_refused_when_the_agent_is_made(options):
    with pytest.raises(omni.OmniError):
        omni.Agent(ScriptedModel([]), **options)


@pytest.mark.parametrize("prompt", ["", " ", None, ["a"]])
def test_a_prompt_must_be_some_text(prompt):
    with pytest.raises(omni.OmniError, match="prompt"):
        adder().run(prompt)
