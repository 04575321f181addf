"""A full disk and a read-only folder. Damaged and newer files are in test_sessions_on_disk.py."""

import ctypes
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel

PRELUDE = """
import os, resource, signal, sys
import omni_nb as omni
from omni_nb.testing import ScriptedModel, call

@omni.tool(unsafe=True)
def mail(to: str) -> str:
    print("mailed", to)
    return "sent " * 500

def reply(body):
    done = body["messages"][-1]["role"] == "tool"
    return "word " * 300 if done else call("mail", to=os.urandom(8).hex())

def make():
    options = dict(approver=lambda call: True, context_tokens=10**6)
    return omni.Agent(ScriptedModel(reply), assets=[mail], session="s", **options)
"""
# The system refuses to let any file grow past the limit, as it does when the disk is full.
FILL = """
agent = make()
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
try:
    while True:
        print("finished", agent.run("Go.").trace.id)
except omni.OmniError as error:
    print("refused", error)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print("afterwards", agent.run("There is room again.").status)
from tests.support.history import assert_valid
for body in agent.model.requests: assert_valid(body)
"""


def as_an_ordinary_user():
    """Root may write anywhere, unless it gives that right up."""
    drop_from_bounding_set, override_permissions = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


def python(code, *arguments):
    command = [sys.executable, "-B", "-c", PRELUDE + code, *map(str, arguments)]
    done = subprocess.run(
        command, input="", capture_output=True, text=True, preexec_fn=as_an_ordinary_user
    )
    assert done.returncode == 0, done.stderr
    lines = [line.split(" ", 1) for line in done.stdout.splitlines()]
    return lambda kind: [rest for first, rest in lines if first == kind]


SHORT = range(300_000, 360_000, 20_600)
LONG = [pytest.param(size, marks=pytest.mark.slow) for size in range(100_000, 300_000, 4120)]


@pytest.mark.parametrize("room", [*SHORT, *LONG])
def test_a_full_disk_is_named_and_loses_nothing(omni_home, room):
    printed = python(FILL, room)
    [error] = printed("refused")
    assert "s.sqlite" in error and "disk has room" in error
    assert printed("afterwards") == ["done"]

    history = omni.Agent(ScriptedModel([]), session="s").history
    assert set(printed("finished")) <= {run.trace.id for run in history if run.status == "done"}
    begun = [
        each.arguments["to"] for run in history for each in run.calls if each.status != "skipped"
    ]
    assert sorted(printed("mailed")) == sorted(begun)
    with closing(sqlite3.connect(omni_home / "sessions" / "s.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("exists", [True, False])
def test_a_read_only_folder_is_named_and_left_as_it_was(omni_home, exists):
    (folder := omni_home / "sessions").mkdir(parents=True)
    if exists:
        python("make().run('Go.')")
    paths = [folder, *folder.rglob("*")]
    before = {path: path.is_file() and path.read_bytes() for path in paths}
    for path in paths:
        path.chmod(0o555)
    try:
        printed = python(
            "try: make().run('Go.')\nexcept omni.OmniError as error: print('refused', error)"
        )
    finally:
        for path in paths:
            path.chmod(0o755)
    [error] = printed("refused")
    assert "s.sqlite" in error and "folder is writable" in error
    assert printed("mailed") == []
    assert {x: x.is_file() and x.read_bytes() for x in [folder, *folder.rglob("*")]} == before
