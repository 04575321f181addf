import asyncio
import json
import signal
import threading

import pytest

import omni_nb as omni
from omni_nb import events, policies
from omni_nb.testing import ScriptedModel, call
from tests.support.history import PATIENCE, Person, assert_valid, said

STOPPABLE = """
import json
def ready(): print("ready")
def quick(): return "kept"
def safe():
    ready()
    time.sleep(600)
async def awaited():
    ready()
    await asyncio.sleep(600)
unsafe, gated = (omni.tool(safe, name=name, unsafe=True) for name in ("unsafe", "gated"))
def nested(): omni.ask("go", model=ScriptedModel([call("unsafe")]), assets=[unsafe])
def speak(event):
    if getattr(event, "text", "") == "second ": ready()

for way, place in json.loads(sys.argv[1]):
    step = "first second " + "word " * 99999 if place == "streaming" else call(place)
    agent = omni.Agent(
        ScriptedModel({"go": [call("quick"), step], "next": "ok"}, delay=0.01),
        assets=[quick, safe, awaited, unsafe, gated, nested],
        approver=lambda call: call.name != "gated" or safe(),
        hooks=[speak],
    )
    try:
        if way == "arun": asyncio.run(agent.arun("go"))
        elif way == "start": agent.start("go").wait()
        else: agent.run("go")
    except KeyboardInterrupt:
        run = agent.history[0]
        following = agent.run("next").requests[0]
        print(json.dumps([run.status, [each.status for each in run.calls], following]))
"""
PLACES = {
    "streaming": ["ok"],
    "safe": ["ok", "interrupted"],
    "awaited": ["ok", "interrupted"],
    "unsafe": ["ok", "interrupted"],
    "nested": ["ok", "interrupted"],
    "gated": ["ok", "skipped"],
}


@pytest.mark.parametrize("way", ["run", "arun"])
def test_ctrl_c_stops_a_run_anywhere_and_the_next_turn_is_valid(spawn, way):
    child = spawn(STOPPABLE, json.dumps([[way, place] for place in PLACES]))
    for place, outcomes in PLACES.items():
        assert child.stdout.readline() == "ready\n"
        child.send_signal(signal.SIGINT)
        status, calls, following = json.loads(child.stdout.readline())
        assert (status, calls) == ("stopped", outcomes), place
        assert_valid(following)
        assert said(following, "tool")[0] == "kept"
    assert child.wait(PATIENCE) == 0  # tools that are still asleep do not keep Python alive


def test_cancel_keeps_the_finished_call_of_a_parallel_pair_and_skips_the_rest(mail, sent):
    finished = threading.Event()

    async def slow():
        await asyncio.Future()

    agent = omni.Agent(
        ScriptedModel([[call("slow"), call("quick"), call("mail", to="ann")], "ok"]),
        assets=[slow, omni.tool(lambda: 1, name="quick"), mail],
        approver=lambda call: True,
        hooks=[lambda event: isinstance(event, events.ToolFinished) and finished.set()],
    )
    run = agent.start("go")
    assert finished.wait(PATIENCE)
    run.cancel()
    assert [each.status for each in run.calls] == ["interrupted", "ok", "skipped"]
    assert (agent.resume().status, agent.run("next").text, sent) == ("stopped", "ok", [])


def test_cancel_at_the_gate_runs_nothing_even_if_it_is_approved_later(notebook, mail, sent):
    notebook.person = Person(lingers=True)
    agent = omni.Agent(ScriptedModel([call("mail", to="ann")]), assets=[mail])
    run = agent.start("go")
    assert notebook.person.looking.wait(PATIENCE)
    run.cancel()
    agent.approve(run.calls[0].id)
    assert (agent.resume().status, run.calls[0].status, sent) == ("stopped", "skipped", [])


def test_stop_while_a_result_is_being_written_out_does_not_lose_it():
    writing, stopping = threading.Event(), threading.Event()

    class Receipt:
        def __str__(self):
            writing.set()
            stopping.wait(PATIENCE)
            return "paid"

    def stop_from_the_engine(event):  # where `cancel` does not wait, so the order is certain
        if event.agent == "other" and isinstance(event, events.TurnStarted):
            run.cancel()

    pay = omni.tool(lambda: Receipt(), name="pay")
    run = omni.Agent(ScriptedModel([call("pay")]), assets=[pay]).start("go")
    assert writing.wait(PATIENCE)
    omni.ask("x", model=ScriptedModel(["a b c"]), name="other", hooks=[stop_from_the_engine])
    stopping.set()
    assert (run.wait().status, run.calls[0].result) == ("stopped", '"paid"')


def test_stop_between_retries_ends_them():
    noticed = threading.Event()
    agent = omni.Agent(
        ScriptedModel([call("flaky")]),
        assets=[omni.tool(lambda: 1 / 0, name="flaky")],
        policies=[policies.retries(99)],
        hooks=[lambda event: isinstance(event, events.Notice) and noticed.set()],
    )
    run = agent.start("go")
    assert noticed.wait(PATIENCE)
    run.cancel()
    assert run.status == "stopped"


def test_ctrl_c_that_lands_inside_an_async_tool_closes_the_turn():
    async def hit():
        raise KeyboardInterrupt

    agent = omni.Agent(ScriptedModel([call("hit")]), assets=[hit])
    with pytest.raises(KeyboardInterrupt):
        agent.run("go")
    assert (agent.history[0].status, agent.history[0].calls[0].status) == ("stopped", "interrupted")
