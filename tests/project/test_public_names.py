"""The public surface is a promise. After adding to it, run `make reference` and read the diff."""

import os
import subprocess
import sys

import pytest

import omni_nb as omni
from tests.support import surface


def test_public_names_and_signatures_match_the_snapshot():
    assert surface.snapshot() == surface.SNAPSHOT.read_text("utf-8"), __doc__


def test_the_api_reference_is_current():
    assert surface.reference() == surface.REFERENCE.read_text("utf-8"), __doc__


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="Agnet"):
        _ = omni.Agnet


def test_importing_loads_nothing_else_and_changes_nothing(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / ".env").write_text("OPENAI_API_KEY=from-the-file\n")
    script = """
import importlib, os, sys, threading
modules, environment = set(sys.modules), dict(os.environ)
import omni_nb
assert set(sys.modules) - modules == {"omni_nb"}, set(sys.modules) - modules
assert dict(os.environ) == environment
assert threading.active_count() == 1
"""
    environment = os.environ | {"HOME": str(home), "OMNI_HOME": str(home / "omni")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=home, env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert [path.name for path in home.iterdir()] == [".env"]
