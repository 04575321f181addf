"""Our own suite on the real local model. Breaking any of three skills fails here."""

import re

import pytest

from evaluation import floor, suite
from evaluation.suite import site
from omni_nb import evals, toolkit
from omni_nb.assets.function import Tool
from omni_nb.memory.recall import Recall
from omni_nb.registry.registry import Registry


@pytest.mark.timeout(600)
def test_the_small_model_is_above_the_floor(tmp_path):
    rows = floor.attempt(suite.make_agent, tmp_path)
    assert len(rows) == 18
    assert floor.shortfalls(rows) == [], rows[["task_id", "truth", "reply", "error"]].to_string()


@pytest.mark.slow
def test_with_no_tools_it_is_far_below(tmp_path):
    assert floor.attempt(suite.without_tools, tmp_path)["correct"].sum() <= floor.FLOOR // 4


async def loses_its_result(*arguments):
    return None


def finds_nothing(*arguments, **options):
    return []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "broken", "kinds"),
    [
        (Tool, "call", loses_its_result, {"tool", "discovery"}),
        (Registry, "_search", finds_nothing, {"discovery"}),
        (Recall, "search", finds_nothing, {"recall"}),
    ],
    ids=["tool calling", "discovery", "recall"],
)
def test_the_floor_is_missed_when_a_skill_is_broken(
    tmp_path, monkeypatch, owner, name, broken, kinds
):
    monkeypatch.setattr(owner, name, broken)
    problems = floor.shortfalls(floor.attempt(suite.make_agent, tmp_path))
    assert {problem.partition(":")[0] for problem in problems} == {*kinds, "in all"}


def test_the_suite_has_three_levels_and_no_question_gives_its_answer_away(tmp_path):
    tasks = evals.load_tasks(suite.write(tmp_path))
    assert len(tasks) >= 30 and {task.level for task in tasks} == {1, 2, 3}
    for task in tasks:
        assert task.truth not in re.findall(r"\w+", task.question), task.id
        assert evals.score(task.truth, task.truth)


def test_what_the_harder_tasks_need_can_be_read_with_the_toolkit(tmp_path):
    suite.write(tmp_path)
    read = toolkit.reader(tmp_path)
    assert "164 parcels" in read("review.pptx")
    assert all(station in read("lots.xlsx") for station in ("Fen", "Moor", "Shore"))
    assert "L131" in read("audit.zip/register.csv")
    assert "L131" not in read("audit.zip/found.json")

    found = toolkit.web_search(searxng=site.address())("Moor station hectares")
    assert "118" not in found  # the page itself must be read
    reader = toolkit.page_reader(allow=site.address().removeprefix("http://"))
    assert "118 hectares" in reader(re.search(r"http\S+/moor", found)[0])
    assert "/stations/shore" in reader(f"{site.address()}/stations")
