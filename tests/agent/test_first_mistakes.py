"""What a newcomer gets wrong is named, and costs them nothing."""

import pandas as pd
import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call


@pytest.fixture
def saved():
    return []


@pytest.fixture
def make(saved):
    @omni.tool(unsafe=True)
    def save(path: str) -> None:
        saved.append(path)

    model = ScriptedModel({"Save": [call("save", path="a.txt"), "Saved."], "Never": ["Fine."]})
    return lambda **options: omni.Agent(model, assets=[save], **options)


def test_an_approval_cannot_be_reversed_but_a_new_turn_drops_the_call(make, saved):
    agent = make(approver="defer")
    [pending] = agent.run("Save it.").pending
    agent.approve(pending.id)
    agent.approve(pending.id)
    with pytest.raises(omni.OmniError, match=r"already approved.*new turn"):
        agent.deny(pending.id)

    assert agent.run("Never mind.").text == "Fine."
    assert saved == []


def test_a_typo_in_an_edit_does_not_spend_the_decision(make, saved):
    agent = make(approver="defer")
    [pending] = agent.run("Save it.").pending
    with pytest.raises(omni.OmniError, match=r"(?s)still pending.*path"):
        agent.approve(pending.id, arguments={"pth": "b.txt"})
    with pytest.raises(omni.OmniError, match="the call's id"):
        agent.approve(pending)
    agent.approve(pending.id, arguments={"path": "b.txt"})

    assert agent.resume().status == "done"
    assert saved == ["b.txt"]


@pytest.mark.parametrize(("approver", "is_told"), [("ask", True), ("defer", False)])
def test_a_script_is_told_that_nobody_could_be_asked(make, caplog, approver, is_told):
    assert make(approver=approver).run("Save it.").status == "waiting"
    assert ("save needs approval" in caplog.text) is is_told


@pytest.mark.parametrize(("name", "is_told"), [("sav", True), ("save", False), ("later", False)])
def test_a_misspelt_unsafe_name_is_pointed_out(make, caplog, name, is_told):
    make(policies=[omni.policies.unsafe(name)])
    assert ("Did you mean 'save'?" in caplog.text) is is_told


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda make: make().share(pd.DataFrame()), r"share\(df=df\)"),
        (lambda make: make().registry.add(pd.DataFrame()), "agent.share"),
        (lambda make: make(policies=[omni.policies.retries]), r"retries\(\.\.\.\)"),
        (lambda make: make().run("Never", output={"name": "string"}), "not a JSON Schema"),
    ],
)
def test_the_error_names_the_next_step(make, mistake, advice):
    with pytest.raises(omni.OmniError, match=advice):
        mistake(make)


def test_map_starts_afresh_when_shared_data_changes_outside_its_sample():
    sales = pd.DataFrame({"units": [1] * 500, "shop": ["north", "south"] * 250})
    agent = omni.Agent(ScriptedModel({"Total": ["Some."]}))
    agent.share(sales=sales)
    reused = [agent.map(["Total?"])["reused"].item() for _ in range(2)]
    sales.loc[100, "units"] = 1000
    reused.append(agent.map(["Total?"])["reused"].item())

    assert reused == [False, True, False]
