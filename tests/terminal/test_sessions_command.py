import gc
import io
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import omni_nb as omni
from omni_nb.search.embedders import Embedder
from omni_nb.sessions import files as session_files
from omni_nb.testing import ScriptedModel, call

HOSTILE = "<script>alert(1)</script> \x1b[2J Zoë"


class Lengths(Embedder):
    name = "lengths"

    def embed(self, texts):
        return np.array([[len(text), 1] for text in texts], np.float32)


def keep(name, *prompts, **options):
    model = ScriptedModel(lambda body: "Re: " + body["messages"][-1]["content"][:60])
    agent = omni.Agent(model, session=name, **{"embedder": Lengths()} | options)
    for prompt in prompts:
        agent.run(prompt)
    return agent


def files(home):
    gc.collect()
    return {str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()}


def cached(home):
    with closing(sqlite3.connect(home / "embeddings.sqlite")) as cache:
        return [{*cache.execute(f"SELECT content FROM {table}")} for table in ("vectors", "uses")]


def test_the_list_has_the_newest_first_and_names_a_damaged_file(omni_nb, omni_home):
    assert "no sessions" in omni_nb("sessions")[2] and not omni_home.exists()
    keep("old", "First", "Second")
    keep("new one", HOSTILE)
    listed = omni_nb.json("sessions", "list")
    assert [(x["name"], x["turns"], x["prompt"]) for x in listed] == [
        ("new one", 1, HOSTILE),
        ("old", 2, "First"),
    ]
    (omni_home / "sessions/bad.sqlite").write_text("not a database" * 100)
    code, out, said = omni_nb("sessions")
    assert (code, len(out.splitlines())) == (1, 2) and "bad.sqlite" in said and "\x1b" not in out


def test_show_and_export_have_every_turn_as_text(omni_nb):
    script = [call("add", a=1), "It is 2.", HOSTILE, "Forked."]
    add = omni.Tool("add", "Add one.", {"type": "object"}, lambda a: a + 1)
    agent = omni.Agent(ScriptedModel(script), session="s", assets=[add])
    agent.run("Add")
    agent.reset()
    agent.run(HOSTILE)
    agent.fork().run("Aside")
    shown = omni_nb("sessions", "show", "s")[1]
    assert "(set aside)\n> Add\nadd(a=1) -> 2\nIt is 2." in shown and "\x1b" not in shown
    assert omni_nb("sessions", "export", "s", "-o", "s.jsonl")[0] == 0
    turns = [json.loads(line) for line in Path("s.jsonl").read_text().splitlines()]
    assert [(x["format"], x["place"], x["text"]) for x in turns] == [
        (1, "set aside", "It is 2."),
        (1, "", HOSTILE),
        (1, "fork", "Forked."),
    ]
    assert omni_nb.json("sessions", "show", "s") == turns
    omni_nb("sessions", "export", "s", "-o", "s.html")
    page = Path("s.html").read_text("utf-8")
    assert "It is 2." in page and "Zoë" in page and "<script" not in page
    assert omni_nb("sessions", "export", "s", "--format", "html")[1] == page


def test_export_replaces_no_file_unasked(omni_nb):
    keep("s", "Hi")
    Path("mine.html").write_text("my work")
    export = ["sessions", "export", "s", "-o"]
    assert "--force" in omni_nb(*export, "mine.html")[2]
    assert Path("mine.html").read_text() == "my work"
    assert "--format" in omni_nb(*export, "s.pdf")[2] and not Path("s.pdf").exists()
    assert omni_nb(*export, "mine.html", "--force")[0] == 0
    assert "Re: Hi" in Path("mine.html").read_text("utf-8")


@pytest.mark.parametrize("action", [["show"], ["export"], ["delete", "--yes"]])
def test_a_wrong_name_makes_and_removes_nothing(omni_nb, omni_home, action):
    keep("s", "Hi")
    before = files(omni_home)
    for name in ("typo", "*", "../sessions/s"):
        assert omni_nb("sessions", *action, name)[:2] == (1, "")
    assert files(omni_home) == before


def test_delete_leaves_nothing_of_the_session_and_all_of_the_others(omni_nb, omni_home):
    def indexed(name, prompt):
        agent = keep(name, prompt)
        assert agent.memory.search(prompt[:9])
        session_files.close(agent._runner)

    others = ("a.b", "a.index", "ab")
    for name in others:
        indexed(name, f"Notes of {name}")
    before = files(omni_home), cached(omni_home)
    indexed("a", "Xylophone rehearsal. " * 200)
    assert any(path.startswith("sessions/a.index/") for path in files(omni_home))
    assert cached(omni_home)[0] > before[1][0]
    assert omni_nb("sessions", "delete", "a", "--yes")[0] == 0
    assert (files(omni_home), cached(omni_home)) == before
    assert not any(b"ylophon" in (omni_home / path).read_bytes() for path in before[0])
    assert all(len(keep(name).history) == 1 for name in others)


def test_delete_refuses_a_session_that_is_open_or_a_file_that_is_not_one(omni_nb, omni_home):
    agent = keep("s", "Hi")
    assert "another program" in omni_nb("sessions", "delete", "s", "--yes")[2]
    agent.run("Still here")
    assert len(keep("s").history) == 2
    with closing(sqlite3.connect(path := omni_home / "sessions/mine.sqlite")) as mine:
        mine.execute("CREATE TABLE t (x)")
    assert "not a session" in omni_nb("sessions", "delete", "mine", "--yes")[2] and path.exists()


def test_delete_asks_first(omni_nb, omni_home, monkeypatch):
    session_files.close(keep("s", "Hi")._runner)
    assert "--yes" in omni_nb("sessions", "delete", "s")[2]
    for answer, code in (("\n", 1), ("y\n", 0)):
        assert (omni_home / "sessions/s.sqlite").exists()
        monkeypatch.setattr(sys, "stdin", typed := io.StringIO(answer))
        typed.isatty = lambda: True
        assert omni_nb("sessions", "delete", "s")[0] == code
    assert files(omni_home) == set()


def test_an_archive_keeps_its_copy_until_told_otherwise(omni_nb, omni_home):
    def holds(word):
        return any(word in (omni_home / path).read_bytes() for path in files(omni_home))

    options = {"archive": "team", "context_tokens": 1500, "distiller": "extractive"}
    for name, word in (("b", "Trombone"), ("a", "Xylophone")):  # so b recalls nothing of a
        agent = keep(name, *(f"{word} {n}. " + "And more. " * 100 for n in range(6)), **options)
        agent._runner.options.archive._store.index.close()
        session_files.close(agent._runner)
    said = omni_nb("sessions", "delete", "a", "--yes")[2]
    assert "The archive team keeps" in said and holds(b"ylophon")
    assert omni_nb("sessions", "delete", "a", "--yes", "--from-archives")[2] == "Deleted a.\n"
    assert not holds(b"ylophon") and any(session_files.archived("b"))
