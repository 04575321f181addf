"""Invented tasks and scripted agents for the tests of evaluations."""

import re
from dataclasses import replace

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call


def sums(count):
    return [
        {"task_id": f"t{n}", "question": f"What is {n} + {n}?", "answer": 2 * n, "level": n % 2 + 1}
        for n in range(1, count + 1)
    ]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def use_the_tool(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return f"That was easy.\nFINAL ANSWER: {last['content']}"
    a, b = re.search(r"(\d+) \+ (\d+)", last["content"]).groups()
    return call("add", a=int(a), b=int(b))


class Priced(ScriptedModel):
    """Each reply costs a cent."""

    async def send(self, request, body, deltas):
        reply = await super().send(request, body, deltas)
        return replace(reply, usage=replace(reply.usage, cost=0.01))


def scripted(script=use_the_tool, *, model=ScriptedModel, **options):
    return omni.Agent(model(script), **{"assets": [add], "embedder": "none"} | options)
