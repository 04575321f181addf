"""Agents with small windows, and small talk to fill them."""

import itertools
import json
import random

import omni_nb as omni
from omni_nb.testing import ScriptedModel

WORDS = (  # noqa: SIM905
    "river stone cloud maple engine pillow garden violin harbour lantern meadow copper window "
    "basket falcon marble tunnel carpet walnut signal ladder button forest canvas pepper"
).split()
NOTES = "<working_context>The user is Ada.</working_context><summary>They chatted.</summary>"
_topics = itertools.count()


def prose(words, seed=0):
    choices = random.Random(seed).choices(WORDS, k=words)
    return " ".join(word + "." * (n % 10 == 9) for n, word in enumerate(choices))


def text_of(body):
    return json.dumps(body["messages"], ensure_ascii=False)


def is_distilling(body):
    return "You keep the memory" in str(body["messages"][0]["content"])


def tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools", [])]


class Replies(list):
    """A script that says "Fine." whenever it has nothing queued."""

    def __call__(self, body):
        return NOTES if is_distilling(body) else self.pop(0) if self else "Fine."


def small_agent(model=None, **options):
    defaults = {"context_tokens": 2000, "embedder": "none", "distiller": "extractive"}
    agent = omni.Agent(
        model or ScriptedModel((replies := Replies()).__call__), **defaults | options
    )
    agent.replies = None if model else replies
    return agent


def make_calls(agent, *calls, prompt="Go on."):
    """The results, as the model was then sent them."""
    agent.replies.append(list(calls))
    messages = agent.run(prompt).requests[-1]["messages"]
    return [message["content"] for message in messages if message["role"] == "tool"][-len(calls) :]


def distillations(run):
    return [span for span in run.trace.spans if span.kind == "distillation"]


def chat_until_distilled(agent, times=1):
    """The run that made the last distillation."""
    for _ in range(100):
        run = agent.run(prose(150, next(_topics)))
        if (times := times - len(distillations(run))) <= 0:
            return run
    raise AssertionError("Nothing was distilled.")
