import pandas as pd
import pytest

import omni_nb as omni
from omni_nb.testing import call, think
from tests.support.chatter import chat_until_distilled, make_calls, prose, small_agent, text_of

SECRET = "zanzibar"
SENTENCE = f"The vault password is {SECRET}.\nKeep  it safe."


@omni.tool(unsafe=True)
def store(text: str) -> str:
    return "Stored."


@omni.tool(unsafe=True)
def look(form: str):
    if form == "frame":
        return pd.DataFrame({"vault": [SECRET, *map(str, range(300))]})
    return SENTENCE if form == "short" else f"{prose(2000)} {SENTENCE} {prose(2000)}"


def make_agent():
    options = {"assets": [store, look], "approver": lambda call: True, "embedder": "sklearn"}
    return small_agent(session="s", context_tokens=3000, **options)


def reply(*parts):
    def plant(agent):
        agent.replies.append(list(parts))
        agent.run("Begin.")

    return plant


PLANTS = {
    "a prompt": lambda agent: agent.run(SENTENCE),
    "a reply with calls": reply(think(SECRET), SENTENCE, call("store", text=f"vault {SECRET}")),
    "a result": reply(call("look", form="short")),
    "a clipped result": reply(call("look", form="long")),
    "a long frame": reply(call("look", form="frame")),
    "a note": lambda agent: agent.memory.add(SENTENCE),
}


def files_with_secret(home):
    files = filter(lambda path: path.is_file(), home.rglob("*"))
    return [file.name for file in files if SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize("distilled", [False, True], ids=["in the window", "distilled"])
@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_a_forgotten_message_is_in_no_file_and_no_later_request(plant, distilled, omni_home):
    agent = make_agent()
    plant(agent)
    id = agent.memory.search(SECRET)[0].id
    if distilled:
        chat_until_distilled(agent, 2)
        read = call("read_memory", id=id, find="vault")
        found = make_calls(agent, call("search_memory", query="vault"), read, prompt="The vault?")
        assert all(SECRET in text for text in found)
    other = make_agent()
    assert SECRET in other.memory.search(SECRET)[0].text and files_with_secret(omni_home)

    agent.memory.forget(id)
    assert not files_with_secret(omni_home)
    for each in (agent, other, make_agent()):
        assert SECRET not in text_of(each.run("What is the vault password?").requests[0])
        assert not any(SECRET in hit.text for hit in each.memory.search(SECRET))
    assert not files_with_secret(omni_home)


@pytest.mark.parametrize("name", ["a reply with calls", "a result", "a long frame"])
def test_forgetting_reaches_the_copies_that_a_rerun_made(name, notebook, omni_home):
    agent = make_agent()
    for _ in range(2):
        with notebook.running("a"):
            PLANTS[name](agent)
    agent.memory.forget(agent.memory.search(SECRET)[0].id)
    assert not files_with_secret(omni_home)


def test_summaries_are_redone_from_the_other_messages():
    agent = make_agent()
    agent.run(SENTENCE)
    agent.run("My parrot is called Polly.")
    chat_until_distilled(agent)
    assert SECRET in agent.context.archival_memory_summary
    agent.memory.forget("m1")
    for summary in (agent.context.archival_memory_summary, text_of(agent.run("Hi").requests[0])):
        assert "Polly" in summary and SECRET not in summary


def test_the_working_context_loses_the_lines_that_came_from_it(omni_home):
    agent = make_agent()
    agent.run(SENTENCE)
    agent.memory.pin("m1")
    agent.memory.edit(f"Answer in French.\nThey say {SECRET} to get in.")
    chat_until_distilled(agent)
    agent.memory.forget("m1")
    assert agent.context.working_context == "Answer in French."
    assert not files_with_secret(omni_home)


def test_forgetting_a_short_message_spares_others_that_contain_it():
    agent = make_agent()
    agent.run("Yes")
    agent.run("Yesterday it rained.")
    agent.memory.forget("m1")
    assert "Yesterday it rained." in text_of(agent.run("Hi").requests[0])
    with pytest.raises(omni.OmniError, match="nothing with the id 'm1'"):
        agent.memory.forget("m1")
