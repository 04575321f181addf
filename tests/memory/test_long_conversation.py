"""A thousand turns in a small window. The model is a script, so recall alone finds the facts."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import omni_nb as omni
from evaluation.planted import FACTS, WINDOW, Chat, conversation
from omni_nb.core.tokens import estimate
from omni_nb.search.embedders import LocalEmbedder


def size(request):
    """Counted from the body, apart from the window's own bookkeeping."""
    texts = [message["content"] for message in request["messages"]]
    return sum(map(estimate, texts)) + estimate(str(request.get("tools", "")))


def talk_and_ask():
    chat = Chat(session="long")
    for prompt, reply in conversation(1000):
        chat.say(prompt, reply)
    missed = chat.missed()
    memory = chat.agent.memory
    messages = memory.to_frame().drop_duplicates("text").set_index("text")
    places = {
        fact.question: [list(memory.track(messages.id[text])["where"]) for text in fact.statements]
        for fact in FACTS
    }
    chat.change_the_subject()
    return {"missed": missed, "places": places, "sizes": list(map(size, chat.model.requests))}


def ask_again():
    chat = Chat(session="long")
    window = "\n".join(chat.agent.context.to_frame().text)
    missed = chat.missed()
    return {"missed": missed, "window": window, "sizes": list(map(size, chat.model.requests))}


@pytest.fixture(scope="module")
def sittings(tmp_path_factory):
    """What was seen before a restart and after it. Only the files pass from one to the other."""
    try:
        LocalEmbedder().embed(["This downloads the model if need be."])
    except omni.OmniError as error:
        pytest.skip(str(error))
    spawn = multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNI_HOME", str(tmp_path_factory.mktemp("omni")))
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            return [pool.submit(sitting).result() for sitting in (talk_and_ask, ask_again)]


def test_no_request_is_over_budget(sittings):
    sizes = [size for sitting in sittings for size in sitting["sizes"]]
    assert len(sizes) > 1000
    assert WINDOW / 2 < max(sizes) <= WINDOW


def test_eighteen_of_twenty_facts_are_sent_with_their_corrections(sittings):
    assert (len(FACTS), sum(bool(fact.correction) for fact in FACTS)) == (20, 5)
    assert len(sittings[0]["missed"]) <= 2, sittings[0]["missed"]


def test_they_are_sent_after_a_restart_too(sittings):
    assert not [fact for fact in FACTS if fact.text in sittings[1]["window"]]
    assert len(sittings[1]["missed"]) <= 2, sittings[1]["missed"]


def test_the_inspector_follows_each_fact_out_of_the_window_and_back(sittings):
    for question, statements in sittings[0]["places"].items():
        for places in statements:
            assert places[0] == "message_queue" and "archive" in places, question
            assert "recalled" in places or question in sittings[0]["missed"], question
