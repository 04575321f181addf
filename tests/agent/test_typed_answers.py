import threading
from dataclasses import dataclass
from datetime import date

import pandas as pd
import pytest
from pydantic import BaseModel, Field

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call
from tests.support.history import PATIENCE, said


class City(BaseModel):
    name: str
    people: int = Field(gt=0)


@dataclass
class Visit:
    city: City
    day: date


OSLO, AS_JSON = City(name="Oslo", people=7), '{"name": "Oslo", "people": 7}'
SCHEMA = {"type": "object", "properties": {"people": {"type": "integer"}}, "required": ["people"]}


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (City, AS_JSON, OSLO),
        (City, f"Here it is:\n```json\n{AS_JSON}\n```", OSLO),
        (City, f"It is {AS_JSON}, I think.", OSLO),
        (Visit, f'{{"city": {AS_JSON}, "day": "2026-01-02"}}', Visit(OSLO, date(2026, 1, 2))),
        (list[City], f'{{"value": [{AS_JSON}]}}', [OSLO]),
        (list[City], f"[{AS_JSON}]", [OSLO]),
        (dict, '{"value": 1}', {"value": 1}),
        (SCHEMA, AS_JSON, {"name": "Oslo", "people": 7}),
        ({"type": "array", "items": {"type": "integer"}}, '{"value": [1]}', [1]),
        (bool, '{"value": false}', False),
    ],
)
def test_the_answer_has_the_type_asked_for(output, reply, value):
    run = omni.ask("Which?", model=ScriptedModel([reply]), output=output)
    assert (run.value, run.prompt, run.text) == (value, "Which?", reply)


@pytest.mark.parametrize("output", [City, SCHEMA])
def test_the_model_is_told_what_to_repair_and_can_use_tools(output):
    script = ["Oslo.", call("census"), '{"name": "Oslo", "people": "many"}', AS_JSON]
    agent = omni.Agent(ScriptedModel(script), assets=[omni.tool(lambda: 7, name="census")])
    run = agent.run("Which?", output=output)
    _, first, second = said(run.requests[-1], "user")
    assert "not JSON" in first
    assert "$.people" in second
    assert dict(run.value)["people"] == 7


@pytest.mark.parametrize(("max_steps", "requests"), [(25, 3), (1, 1)])
def test_repairs_are_bounded_and_the_next_turn_is_plain(max_steps, requests):
    agent = omni.Agent(ScriptedModel(lambda body: "Oslo."), max_steps=max_steps)
    with pytest.raises(omni.OmniError, match="did not fit output=") as failure:
        agent.run("Which?", output=City)
    run = failure.value.run
    assert (len(run.requests), run.text, run.value) == (requests, "Oslo.", None)
    plain = agent.run("Thanks.")
    assert plain.value == "Oslo."
    assert "response_format" not in plain.requests[0]


def test_a_typed_turn_can_be_resumed_here_or_in_another_process(mail):
    def make():
        script = {"": [call("mail", to="a"), AS_JSON]}
        return omni.Agent(ScriptedModel(script), assets=[mail], session="s")

    for again, value in [(lambda agent: agent, OSLO), (lambda agent: make(), dict(OSLO))]:
        agent = make()
        id = agent.run("Which?", output=City).pending[0].id
        agent = again(agent)
        agent.approve(id)
        assert agent.resume().value == value


@pytest.mark.parametrize("output", ["City", [City], threading.Thread, {"type": "text"}])
def test_an_output_that_is_no_type_is_refused_before_any_request(output):
    model = ScriptedModel([])
    with pytest.raises(omni.OmniError, match="output="):
        omni.Agent(model).run("Which?", output=output)
    assert model.requests == []


def census(body):
    name = said(body, "user")[0].split("\n")[0].removeprefix("Size of ")
    if name == "Atlantis":
        return RuntimeError("sunk")
    return f'{{"name": "{name}", "people": {len(name)}}}'


def test_map_gives_a_row_for_each_input_and_leaves_the_history_alone():
    agent = omni.Agent(ScriptedModel(census))
    cities = pd.Series(["Oslo", "Atlantis", None, "Bergen"], index=list("abca"))
    frame = agent.map(cities, output=City, prompt="Size of {}")
    assert list(frame.index) == list("abca")
    assert list(frame.status) == ["done", "failed", "failed", "done"]
    assert frame.people.dropna().tolist() == [4, 6]
    assert frame.value.iloc[0] == City(name="Oslo", people=4)
    assert "sunk" in frame.error.iloc[1]
    assert frame.cost.isna().all()
    assert len(agent.history) == 0
    assert agent.map([], output=City).empty


def test_map_resumes_after_a_restart_unless_the_agent_has_changed():
    def mapped(inputs, resume=True, **options):
        model = ScriptedModel(census)
        omni.Agent(model, session="s", **options).map(inputs, output=City, resume=resume)
        return len(model.requests)

    assert mapped(["Oslo", "Atlantis"]) == 2
    assert mapped(["Bergen", "Oslo", "Atlantis"]) == 2
    assert mapped(["Oslo"], resume=False) == 1
    assert mapped(["Oslo"], instructions="Be exact.") == 1


def test_map_runs_as_many_at_once_as_it_may_and_no_more():
    together, running, most = threading.Barrier(3, timeout=PATIENCE), [], []

    def reply(body):
        running.append(1)
        together.wait()
        most.append(len(running))
        together.wait()
        running.pop()
        return "ok"

    frame = omni.Agent(ScriptedModel(reply)).map(range(9), concurrency=3)
    assert (max(most), list(frame.value)) == (3, ["ok"] * 9)


def test_map_gives_up_on_a_dead_model_and_runs_nothing_unsafe(mail, sent):
    dead = ScriptedModel(lambda body: RuntimeError("no key"))
    frame = omni.Agent(dead).map(range(100))
    assert len(dead.requests) < 20
    assert frame.error.str.contains("no key").all()

    frame = omni.Agent(ScriptedModel([call("mail", to="a")]), assets=[mail]).map(["x"])
    assert ("approver=" in frame.error[0], sent) == (True, [])


def test_stop_keeps_what_map_has_finished(spawn):
    child = spawn(
        """
        def reply(body):
            if body["messages"][-1]["content"] == "b":
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(5)
            return "ok"
        omni.Agent(ScriptedModel(reply), session="s").map(["a", "b"], concurrency=1)
        """
    )
    assert child.wait(PATIENCE) != 0
    frame = omni.Agent(ScriptedModel(["new"]), session="s").map(["a", "b"])
    assert (list(frame.value), list(frame.reused)) == (["ok", "new"], [True, False])
