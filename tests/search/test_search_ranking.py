import json
from datetime import UTC, datetime

import pytest
from search_support import Chat, Scatter, ids

from omni_nb.memory.index.vectors import SLOTS
from omni_nb.search.endpoints import embedder


@pytest.mark.parametrize("spec", ["none", "local"])
def test_an_answer_is_found_through_its_question(open_index, spec):
    chat = Chat("What is the name of your dog?", "Waffles.")
    chat.pad(10)
    question, answer = open_index(chat, embedder=embedder(spec)).search("dog's name", 2, wait=True)
    assert (question.terms, question.keyword_rank, question.neighbour) == (("dog", "name"), 1, None)
    assert (answer.id, answer.terms, answer.neighbour) == (chat.ids[1], (), question.id)


def test_only_visible_messages_lift_their_neighbours(open_index):
    chat = Chat("hello")
    set_aside = chat.say("zebra crossing")
    chat.say("good morning", previous=chat.ids[0])
    chat.pad(5)
    newer = chat.say("hello")
    index = open_index(chat)

    def others(id):
        return id != set_aside

    assert index.search("zebra", allowed=others) == []
    assert index.search("zebra", visible=others) == []
    assert ids(index.search("zebra hello", 1, allowed=others)) == [newer]
    assert ids(index.search("zebra hello", 1, allowed=others, visible=lambda _: True)) == chat.ids


def test_a_fact_and_its_correction_beat_their_neighbours(open_index):
    chat = Chat()
    wanted = set()
    for text in [
        "The staging database listens on port 6543.",
        "The production cache has 4 GB of memory.",
        "Scratch that, staging moved to 7001.",
        "We sailed into the port of Bergen.",
    ]:
        for subject in ["rye bread", "black holes", "jazz chords", "night trains"]:
            chat.say(f"Tell me about {subject}.")
            chat.say(f"There is much to say about {subject}.", "assistant")
        id = chat.say(text)
        wanted |= {id} if "staging" in text else set()
    index = open_index(chat, embedder=embedder("local"))
    assert wanted <= set(ids(index.search("Which port is the staging database on?", 3, wait=True)))


def test_other_words_are_found_by_meaning(open_index):
    chat = Chat("It rained all day.", "I take sertraline every morning.", "The bus was late.")
    index = open_index(chat, embedder=embedder("local"))
    (match,) = index.search("What medication am I on?", 1, wait=True)
    assert (match.id, match.vector_rank, match.keyword_rank) == (chat.ids[1], 1, None)
    assert 0.2 < match.similarity < 1


@pytest.mark.parametrize("query", ["ORD-104321", "what became of order ORD-104321?", "104321"])
def test_an_identifier_is_located_deep_in_a_long_result(open_index, query):
    orders = [{"order": f"ORD-{100000 + n}", "state": "sent"} for n in range(6000)]
    text = json.dumps(orders, separators=(",", ":"))
    chat = Chat("what became of order ORD-104322?", "I will look at the orders")
    result = chat.say(text, "tool")
    model = Scatter()
    match = open_index(chat, embedder=model).search(query, wait=True)[0]
    assert match.id == result
    assert "ORD-104321" in text[slice(*match.span)]
    assert len(model.seen) == 2 + SLOTS + 1


def test_chinese_is_found(open_index):
    chat = Chat("今天天气很好。", "我们去吃饭吧。", "数据库的端口是六五四三。", "他在北京工作。")
    index = open_index(chat, embedder=embedder("local"))
    assert ids(index.search("数据库用哪个端口？", 1, wait=True)) == [chat.ids[2]]


@pytest.mark.parametrize("model", [None, Scatter()])
@pytest.mark.parametrize(("k", "every"), [(200, 2), (15, 100)])
def test_k_allowed_results_come_back(open_index, model, k, every):
    chat = Chat()
    allowed = set(chat.pad(1500)[::every])
    index = open_index(chat, embedder=model)
    found = index.search("filler", k, allowed=allowed.__contains__, wait=True)
    assert len(set(ids(found)) & allowed) == k
    assert [match.score for match in found] == sorted((m.score for m in found), reverse=True)


@pytest.mark.parametrize(
    ("query", "position", "boost"),
    [
        ("Where did Ada hike?", 0, "speaker"),
        ("the hike in May 2023", 1, "date"),
        ("hike 2023-05-20", 1, "date"),
    ],
)
def test_a_named_speaker_or_date_decides(open_index, query, position, boost):
    chat = Chat()
    said = [
        chat.say("We hiked the ridge.", name, datetime(2023, month, 20, tzinfo=UTC).timestamp())
        for name, month in [("Ada", 2), ("Bo", 5), ("Cy", 9)]
    ]
    match = open_index(chat).search(query)[0]
    assert (match.id, match.boosts) == (said[position], (boost,))


@pytest.mark.parametrize(
    "query", ["", "?!", "\ud800", "May 99, 0000", "9999-12-99", "a b " * 9999], ids=range(6)
)
def test_odd_queries_and_texts_find_no_empty_message(open_index, query):
    chat = Chat("", "\ud800 \x00 ' a", "")
    assert open_index(Chat(), embedder=Scatter()).search(query, wait=True) == []
    assert set(ids(open_index(chat, embedder=Scatter()).search(query, wait=True))) <= {chat.ids[1]}
