from pathlib import Path

import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call
from tests.support import provider as wire
from tests.support.history import assert_valid

MET = call("goal_met", answer="Oslo")


def test_a_question_gets_the_goal_again_until_it_is_declared_met():
    model = ScriptedModel(["Which country?", "It must be Oslo.", MET, "You are welcome."])
    agent = omni.Agent(model, policies=[omni.policies.allow_tools("nothing")])
    found = omni.research(agent, "Find the {capital}.", turns=5)
    assert (found.status, found.text, len(found.runs)) == ("done", "Oslo", 3)
    reminder = model.requests[1]["messages"][-1]["content"]
    assert "Nobody is here" in reminder and "Find the {capital}." in reminder
    assert found.usage.total_tokens == sum(run.usage.total_tokens for run in agent.history) > 0
    agent.run("Thanks.")
    assert "tools" not in model.requests[-1]
    assert_valid(model.requests[-1])


def test_a_spent_budget_gives_no_answer():
    model = ScriptedModel([call("goal_met", answer=" "), call("goal_met"), "Oslo?", "Oslo?"])
    found = omni.research(omni.Agent(model), "Find it.", turns=2)
    assert (found.status, found.text) == ("limit", "")
    assert "2 turns" in found.reason


@pytest.mark.parametrize(
    ("approver", "expected"), [("ask", []), ("defer", []), (lambda call: True, [1])]
)
def test_only_the_users_own_approver_can_approve(approver, expected):
    done = []
    wipe = omni.Tool("wipe", "Wipe.", {}, lambda: done.append(1), unsafe=True)
    helper = omni.Agent(ScriptedModel([call("wipe"), "Tried."]), name="helper", assets=[wipe])
    script = ["May I wipe?", call("helper", task="Wipe"), MET]
    agent = omni.Agent(ScriptedModel(script), assets=[helper], approver=approver)
    assert (omni.research(agent, "Tidy.").status, done) == ("done", expected)


def test_a_teams_member_can_declare_it():
    first = omni.Agent(ScriptedModel([call("transfer_to_b")]), name="a")
    second = omni.Agent(ScriptedModel([MET, "Declared."]), name="b")
    assert omni.research(omni.teams.handoff([first, second]), "Find it.").text == "Oslo"


def test_a_goal_that_is_met_inside_a_tool_is_not_the_outer_one():
    def look_up() -> str:
        return omni.research(omni.Agent(ScriptedModel([MET])), "Find the capital.").text

    agent = omni.Agent(ScriptedModel([call("look_up"), "More to do."]), assets=[look_up])
    found = omni.research(agent, "Plan a trip.", turns=1)
    assert (found.status, found.runs[0].calls[0].result) == ("limit", "Oslo")


def test_mistakes_are_explained():
    agent = omni.Agent(ScriptedModel([]))
    for arguments, turns in (((agent, " "), 1), (("goal", agent), 1), ((agent, "goal"), 0)):
        with pytest.raises(omni.OmniError, match=r"goal is empty|Agent first|turns="):
            omni.research(*arguments, turns=turns)


def test_the_command_gives_the_answer_alone_or_the_reason(omni_nb):
    met = wire.call("goal_met", answer="Oslo")
    replies = ["Which?", wire.call("calculator", expression="1+1"), met, met, "Hm.", "Hm."]
    with wire.Provider([*replies, wire.error(400, "No more")]) as provider:
        Path("agents.toml").write_text("[agents.a]")
        model = ["--model", "compatible:m", "--base-url", provider.url]
        research = ["research", "--goal", "Find it.", *model]
        code, out, said = omni_nb(*research)
        assert (code, out) == (0, "Oslo\n") and "Which?" in said and "-> 2" in said
        assert "web_search" in str(provider.requests[0]["tools"])
        [found] = omni_nb.json(*research, "--config", "agents.toml")
        assert (found["status"], found["text"], len(found["turns"])) == ("done", "Oslo", 1)
        code, out, said = omni_nb(*research, "--turns", "2")
        assert (code, out) == (1, "") and "not declared met in 2 turns" in said
        code, out, said = omni_nb(*research)
        assert (code, out) == (1, "") and "No more" in said
    assert omni_nb(*research, "--turns", "0")[0] == 2
