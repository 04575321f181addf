import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import omni_nb as omni
from omni_nb.core.host import Host
from omni_nb.testing import ScriptedModel
from tests.support.history import Notebook, assert_valid

PRELUDE = """
import asyncio, os, signal, sys, time
import omni_nb as omni
from omni_nb.testing import ScriptedModel, call
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.fixture(autouse=True)
def every_request_is_valid(monkeypatch):
    models, make = [], ScriptedModel.__init__

    def remember(self, *args, **options):
        make(self, *args, **options)
        models.append(self)

    monkeypatch.setattr(ScriptedModel, "__init__", remember)
    monkeypatch.setattr("omni_nb.agent._host", Host)  # nobody is there, even under `pytest -s`
    monkeypatch.setattr("omni_nb.gate.approval._allowed", set())
    yield
    for model in models:
        for body in model.requests:
            assert_valid(body)


@pytest.fixture
def notebook(monkeypatch):
    def restart():
        monkeypatch.setattr("omni_nb.runs.runner._PROCESS", os.urandom(16).hex())
        omni_nb.agent._kernel_journal.cache_clear()
        host.run_another_cell()

    import omni_nb.agent

    host = Notebook()
    host.restart = restart
    monkeypatch.setattr("omni_nb.agent._host", lambda: host)
    restart()
    return host


@pytest.fixture
def sent():
    return []


@pytest.fixture
def mail(sent):
    @omni.tool(unsafe=True)
    def mail(to: str) -> str:
        sent.append(to)
        return f"mail {len(sent)} went to {to}"

    return mail


@pytest.fixture
def spawn(tmp_path):
    """Start Python on some code, with this test's sessions and folder."""
    children = []

    def spawn(code, *arguments):
        command = [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(code), *arguments]
        env = os.environ | {"PYTHONPATH": str(Path(omni.__file__).parent.parent)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children.append(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
        return children[-1]

    yield spawn
    for child in children:
        with child:
            child.kill()


def pytest_make_parametrize_id(val):
    if getattr(val, "__name__", "") == "<lambda>":
        return f"line {val.__code__.co_firstlineno}"
    return None
