"""Pickle what a release hands to its users. Run it as make.py is run, with the same folder."""

import os
import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import scenes

import omni_nb as omni
from omni_nb.testing import ScriptedModel


def values() -> dict[str, object]:
    agent = scenes.analyst(embedder="none")
    agent.memory.add("The shop opened in 1998.")
    run = agent.run("What is the spread?")
    return {
        "hit": agent.memory.search("shop opened")[0],
        "match": agent.registry.search("add")[0],
        "approval": agent.approvals[0],
        "usage": run.usage,
        "chunk": next(ScriptedModel(["Hello"]).stream("Hi")),
        "policy": omni.policies.allow_tools("add"),
        "archive": omni.MemOS("http://127.0.0.1:1", user_id="me"),
    }


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["OMNI_HOME"]:
        Path(sys.argv[1], "values.pickle").write_bytes(pickle.dumps(values()))
