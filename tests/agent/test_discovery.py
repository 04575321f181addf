import pytest

import omni_nb as omni
from omni_nb import policies
from omni_nb.registry.selection import MOST_FOUND
from omni_nb.testing import ScriptedModel, call
from tests.support.history import said

THINGS = [
    "anchor",
    "badger",
    "cactus",
    "dolphin",
    "eagle",
    "ferret",
    "glacier",
    "harbour",
    "igloo",
    "jasmine",
    "kettle",
    "lantern",
    "magnet",
    "nutmeg",
    "orchid",
    "pebble",
    "quartz",
    "raven",
    "saddle",
    "tulip",
]


def counter(thing, **options):
    return omni.Tool(f"count_{thing}", f"Count each {thing}.", {}, lambda: len(thing), **options)


def agent_with(script, things=THINGS, assets=(), **options):
    assets = [*map(counter, things), *assets]
    return omni.Agent(ScriptedModel(script), assets=assets, embedder="none", **options)


def shown(body):
    return [tool["function"]["name"] for tool in body.get("tools", [])]


@pytest.mark.parametrize(
    ("count", "discovery", "is_searched"),
    [(9, "auto", False), (10, "auto", True), (20, "static", False), (2, "search", True)],
)
def test_assets_are_searched_from_ten_on(count, discovery, is_searched):
    [body] = agent_with(["Hi."], THINGS[:count], discovery=discovery).run("badger").requests
    every = [f"count_{thing}" for thing in THINGS[:count]]
    assert shown(body) == (["search_assets", "count_badger"] if is_searched else every)


def test_core_assets_are_always_shown():
    [body] = agent_with(["Hi."], assets=[counter("yak", core=True)]).run("tulip").requests
    assert shown(body) == ["count_yak", "search_assets", "count_tulip"]


def test_what_the_model_finds_joins_this_conversation_only():
    agent = agent_with([call("search_assets", query="raven"), call("count_raven"), "5", "Hi."])
    run = agent.run("Go on.")
    assert ["count_raven" in shown(body) for body in run.requests] == [False, True, True]
    assert run.calls[1].value == 5
    other = omni.Agent(ScriptedModel(["Hi."]), assets=agent.registry)
    assert "count_raven" not in shown(other.run("Go on.").requests[0])
    agent.reset()
    assert "count_raven" not in shown(agent.run("Go on.").requests[0])


def test_the_least_recently_used_leave_first_and_the_rest_keep_their_order():
    agent = agent_with({"use": [call("count_anchor"), "Used."], "": "Seen."})
    for thing in THINGS[:MOST_FOUND]:
        before = shown(agent.run(thing).requests[-1])
    assert shown(agent.run("use it").requests[-1]) == before
    after = shown(agent.run(THINGS[MOST_FOUND]).requests[-1])
    before.remove("count_badger")
    assert after == [*before, f"count_{THINGS[MOST_FOUND]}"]


def test_found_assets_outlast_distillation_and_a_restart():
    options = {"session": "s", "context_tokens": 1500, "distiller": "extractive"}
    agent = agent_with(lambda body: "Noted. " * 100, **options)
    for prompt in ["quartz", *["Go on."] * 12]:
        agent.run(prompt)
    assert agent.context.archival_memory_summary
    assert "count_quartz" in shown(agent_with(["Hi."], **options).run("Go on.").requests[0])


def test_a_policy_hides_assets_from_search_but_not_search_itself():
    rule = policies.allow_tools(*(f"count_{thing}" for thing in THINGS[:12]))
    run = agent_with([call("search_assets", query="tulip eagle"), "Hi."], policies=[rule]).run("Go")
    assert run.calls[0].value == ["count_eagle"]


def test_a_frozen_replay_finds_what_was_found():
    script = [call("search_assets", query="raven"), call("count_raven"), "5"]
    first = agent_with(script, session="s").run("kettle", key="k")
    again = agent_with([], session="s", replay="frozen").run("kettle", key="k")
    assert again.requests == first.requests


def test_a_toolbox_is_one_entry_until_it_is_opened():
    box = omni.Toolbox("zoo", "Animals.", assets=map(counter, THINGS), instructions="Do not feed.")
    script = [call("count_eagle"), call("zoo"), call("count_eagle"), "5"]
    run = omni.Agent(ScriptedModel(script), assets=[box]).run("Count.")
    assert "Call zoo first" in run.calls[0].result
    assert shown(run.requests[1]) == ["zoo"]
    assert set(shown(run.requests[2])[1:]) == {f"count_{thing}" for thing in THINGS}
    assert said(run.requests[2], "tool")[-1].startswith("Do not feed.")
    assert run.calls[2].value == 5


def test_an_unsafe_tool_in_a_toolbox_meets_the_gate(mail, sent):
    box = omni.Toolbox("post", "Letters.", assets=[mail])
    run = omni.Agent(ScriptedModel([call("post"), call("mail", to="a")]), assets=[box]).run("Go.")
    assert (run.status, sent) == ("waiting", [])


def test_bad_options_are_named():
    with pytest.raises(omni.OmniError, match='"static"'):
        agent_with([], discovery="all")
    with pytest.raises(omni.OmniError, match="a list of assets"):
        omni.Toolbox("box", "Things.", assets=counter("yak"))
