"""Timings of asset search, on a generated catalogue of distinct tools."""

import json
import random
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from statistics import mean, median, quantiles
from typing import Any

import omni_nb as omni
from omni_nb.testing import ScriptedModel

_VERBS = """list create delete update archive export import merge approve reject search count copy
share lock restore rename schedule cancel validate"""
_THINGS = """invoice ticket order customer shipment contract payment report meeting document
employee product review campaign budget alert backup certificate dashboard message booking survey
coupon licence vehicle patient lesson recipe sensor playlist warehouse refund supplier timesheet
subscription branch comment photo route policy lead expense incident milestone permit quote receipt
snapshot template webhook"""
_FIELDS = "owner status region priority currency label deadline language category channel"
VERBS, THINGS, FIELDS = _VERBS.split(), _THINGS.split(), _FIELDS.split()
_TEAMS = "sales legal finance support research marketing logistics security design operations"
_CITIES = "Oslo Lima Cairo Delhi Tokyo Paris Lagos Quito Seoul Perth"
SYSTEMS = [(team, city) for city in _CITIES.split() for team in _TEAMS.split()]


def tools(count: int) -> list[omni.Tool]:
    """Up to 100,000: each verb, for each thing, in each team's system."""
    made = []
    for number in range(count):
        rest, thing = divmod(number, len(THINGS))
        system, verb = divmod(rest, len(VERBS))
        made.append(_tool(VERBS[verb], THINGS[thing], *SYSTEMS[system], number))
    return made


def _tool(verb: str, thing: str, team: str, city: str, number: int) -> omni.Tool:
    fields = [FIELDS[(number * 7 + step) % len(FIELDS)] for step in range(1 + number % 3)]
    schema = {x: {"type": "string", "description": f"The {x} of the {thing}."} for x in fields}
    description = f"{verb.title()} a {thing} in the system of the {team} team in {city}."
    return omni.Tool(
        f"{team}_{city}_{verb}_{thing}".lower(), description, {"properties": schema}, dict
    )


def requests(count: int = 300) -> list[str]:
    pick = random.Random(0).choice
    return [
        f"Could you {pick(VERBS)} the {pick(THINGS)} that {pick(SYSTEMS)[0]} sent last week, "
        f"and then check the {pick(FIELDS)} of its {pick(THINGS)}?"
        for _ in range(count)
    ]


def p95(registry: omni.Registry, queries: Sequence[str]) -> float:
    registry.search("warm up")
    return quantiles([_seconds(partial(registry.search, query)) for query in queries], n=20)[-1]


class _StandIn:
    """Random vectors, which are the hardest kind for a graph to search."""

    name = "random-384"

    def embed(self, texts: Sequence[str]) -> list[Any]:
        import numpy as np

        seeds = (zlib.crc32(text.encode()) for text in texts)
        return [np.random.default_rng(seed).standard_normal(384) for seed in seeds]


def p95_with_stand_ins(count: int) -> float:
    """Each time includes a search of 100 tools with the real model, for the query's embedding."""
    both = omni.Registry(tools(count), embedder=_StandIn()), omni.Registry(tools(100))

    def search(query: str) -> None:
        for registry in both:
            registry.search(query)

    search("warm up")
    return quantiles([_seconds(partial(search, query)) for query in requests()], n=20)[-1]


def add_one(registry: omni.Registry) -> float:
    """The median of ten, each with a text that no cache has."""

    def add_and_find(name: str) -> None:
        registry.add(omni.Tool(name, f"Feed the alpaca called {name}.", {}, dict))
        if name not in [hit.name for hit in registry.search(f"give {name} its dinner")]:
            raise AssertionError(f"{name} was not found.")

    names = [f"alpaca{random.getrandbits(32)}" for _ in range(10)]
    return median(_seconds(partial(add_and_find, name)) for name in names)


def reopen(count: int) -> tuple[float, float]:
    """In a new process: to make the registry and get its first hits; and the whole process."""
    command, began = [sys.executable, "-m", __name__, str(count)], time.perf_counter()
    seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return seconds, time.perf_counter() - began


def schema_size(registry: omni.Registry) -> float:
    """The mean length of the tool schemas in a first request."""
    model = ScriptedModel(lambda body: "Done.")
    for prompt in requests(50):
        omni.ask(prompt, model=model, assets=registry)
    return mean(len(json.dumps(body["tools"])) for body in model.requests)


def fork(registry: omni.Registry) -> float:
    agent = omni.Agent(ScriptedModel([]), assets=registry)
    return median(_seconds(agent.fork) for _ in range(10))


def draw(registry: omni.Registry) -> float:
    agent = omni.Agent(ScriptedModel([]), assets=registry)
    return median(_seconds(agent.registry._repr_html_) for _ in range(10))


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


if __name__ == "__main__":
    catalogue = tools(int(sys.argv[1]))
    print(_seconds(lambda: omni.Registry(catalogue).search(requests(1)[0])))
