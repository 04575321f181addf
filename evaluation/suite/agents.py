"""One agent for every task, and the same model with nothing."""

import re
from functools import cache

import omni_nb as omni
from evaluation.suite import catalogue, site
from evaluation.suite.notes import notes
from omni_nb import evals, toolkit

_catalogue = cache(catalogue.tools)


def make_agent(task: evals.Task, model: str | omni.Model | None = None) -> omni.Agent:
    assert task.folder
    own = [toolkit.calculator(), toolkit.reader(task.folder)]
    for each in own:
        each.core = True
    found = [
        toolkit.web_search(searxng=site.address()),
        toolkit.page_reader(allow=site.address().removeprefix("http://")),
        toolkit.image_questions(task.folder, model),
    ]
    agent = omni.Agent(model, assets=[*own, *found, *_catalogue()], max_steps=12)
    for note in notes():
        agent.memory.add(note)
    return agent


def without_tools(model: str | omni.Model | None = None) -> omni.Agent:
    return omni.Agent(model)


def stated_answer(reply: str) -> str:
    """A small model cannot keep to a FINAL ANSWER line, so without one its last number counts."""
    numbers = re.findall(r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?", reply)
    if "FINAL ANSWER" in reply.upper() or not numbers:
        return evals.extract_answer(reply)
    return str(numbers[-1]).rstrip(",")
