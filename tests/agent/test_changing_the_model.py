"""`agent.model = other` holds for all that the agent does from then on."""

import pytest

import omni_nb as omni
from omni_nb import Deltas, Message, Reply, Request, Usage
from omni_nb.testing import ScriptedModel, call


def saying(text):
    return ScriptedModel(lambda body: text, name=text)


def test_runs_forks_maps_and_delegations_all_use_the_new_model():
    agent = omni.Agent(old := saying("old"), name="helper")
    boss = omni.Agent(ScriptedModel([call("helper", task="Hi"), "Done."]), assets=[agent])
    assert agent.map(["a"])["value"].tolist() == [agent.run("Hi").text] == ["old"]

    agent.model, asked = saying("new"), len(old.requests)
    run = agent.run("Hi again")
    assert (run.text, run.model, agent.fork().run("Hi").text) == ("new", "new", "new")
    assert agent.map(["a"])["value"].tolist() == ["new"]
    assert boss.run("Ask").calls[0].result == "new"
    assert len(old.requests) == asked and "on new" in repr(agent)


def test_the_budget_and_the_summaries_follow_it():
    agent = omni.Agent(old := saying("old"), embedder="none")
    agent.model = new = saying("new")
    new.context_tokens = 1000
    for number in range(6):
        agent.run(f"Aisle {number} holds tea and jam. " * 30)
    assert agent.context.budget == 1000 and len(new.requests) > 6 and old.requests == []


def test_a_name_is_connected_and_a_wrong_one_changes_nothing():
    agent = omni.Agent(saying("old"))
    with pytest.raises(omni.OmniError, match="does not name a model"):
        agent.model = "nobody"
    assert agent.run("Hi").text == "old"
    agent.model = "ollama:small"
    assert agent.model.name == "ollama:small"


def test_a_model_can_be_written_from_public_names():
    class Echo(omni.Model):
        name = "echo"

        def encode(self, request: Request) -> bytes:
            return b"{}"

        async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
            return deltas.of_whole(Reply(Message("assistant", request.messages[-1].text), Usage()))

    seen = []
    assert omni.Agent(Echo(), hooks=[seen.append]).run("Hello").text == "Hello"
    assert {type(event).__name__ for event in seen} <= set(omni.events.__all__)
