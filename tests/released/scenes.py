"""What a user does, in public names only. make.py plays these with a release; the tests, today."""

from dataclasses import dataclass

import pandas as pd

import omni_nb as omni
from omni_nb import evals
from omni_nb.testing import ScriptedModel, call

ANALYSIS = {
    "most": [
        call("sql", query="SELECT region, avg(amount) FROM sales GROUP BY 1 ORDER BY 2"),
        "S.",
    ],
    "spread": [call("python", code="sales['amount'].std()"), "Thirteen.", '{"value": 13.65}'],
    "guess": "About 25.",  # with no code, which that release let stand
}
TASKS = [{"id": name, "question": f"Sum of {name}?", "answer": "64"} for name in "abc"]


@dataclass
class Spread:
    value: float


def sales():
    return pd.DataFrame({"region": ["north", "south", "north"], "amount": [10, 37, 17]})


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def analyst(model=None, frame=None, **options):
    usual = {"instructions": "Be brief.", "assets": [add], "approver": lambda call: True}
    agent = omni.Agent(model or ScriptedModel(ANALYSIS), **usual | options)
    agent.share(sales=sales() if frame is None else frame, rates={"north": 0.2})
    return agent


def analyse(agent):
    return [
        agent.run("Which region sells most?", key="most"),
        agent.run("What is the spread?", output=Spread, key="spread"),
        agent.run("And your guess for May?", key="guess"),
    ]


def delegate(**options):
    helper = analyst(name="helper")
    model = ScriptedModel({"Ask": [call("helper", task="Who sells most?"), "The helper says S."]})
    return omni.Agent(model, assets=[helper], session="team", **options).run("Ask.", key="ask")


def long_talk(**options):
    """Notes, an approval, distillations and an archive, with shared data in a small window."""
    script = {"Remark": "Noted.", "spread": ANALYSIS["spread"]}
    settings = {"context_tokens": 1500, "distiller": "extractive", "embedder": "none"}
    agent = analyst(ScriptedModel(script), session="talk", archive="shelf", **settings, **options)
    agent.memory.add("The shop opened in 1998.")
    runs = [agent.run("What is the spread?", key="spread")]
    for number in range(8):
        remark = f"Remark {number}: " + f"aisle {number} holds boxes of tea and jam. " * 20
        runs.append(agent.run(remark, key=f"remark {number}"))
    return agent, runs


def add_locally(**options):
    agent = omni.Agent("local", assets=[add], session="local", **options)
    return agent.run("What is 20 plus 22?", key="sum")


def label(model, rows):
    agent = omni.Agent(model, assets=[omni.toolkit.calculator()], session="map")
    agent.share(rates={"north": 0.2})
    return agent.map(rows, prompt="Label {}")


def summing():
    return ScriptedModel({"Sum": [call("sql", query="SELECT 64"), "FINAL ANSWER: 64"]})


def evaluate(out, make_agent, **options):
    return evals.run(make_agent, TASKS, out=out, concurrency=1, **options)


def tiny_agent():
    return omni.Agent(omni.connect("local", max_tokens=4))
