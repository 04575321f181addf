"""A session written by an earlier version must open. Never regenerate the stored ones."""

import sqlite3
from contextlib import closing
from pathlib import Path

import omni_nb as omni
from omni_nb.testing import ScriptedModel


def test_a_session_in_format_1_opens_and_resumes(omni_home):
    file = omni_home / "sessions/old.sqlite"
    file.parent.mkdir(parents=True)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(Path(__file__).with_name("session_v1.sql").read_text("utf-8"))

    @omni.tool(unsafe=True)
    def drop(name: str) -> str:
        return f"Dropped {name}."

    model = ScriptedModel(["It is gone."])
    agent = omni.Agent(model, assets=[drop], session="old")
    first, second = agent.history
    assert (first.prompt, first.text, first.calls[0].result) == ("1 + 2?", "It is 3.", "3")
    assert (second.status, second.pending[0].arguments) == ("waiting", {"name": "scratch"})

    agent.approve(second.pending[0].id)
    assert agent.resume().text == "It is gone."
    said = [message["content"] for message in model.requests[0]["messages"]]
    assert "It is 3." in said and said[-1] == "Dropped scratch."
