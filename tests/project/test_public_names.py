"""The public surface is a promise. After adding to it, rewrite the snapshot and read the diff:

UPDATE_SNAPSHOT=1 .venv/bin/pytest tests/project/test_public_names.py
"""

import dataclasses
import inspect
import os
import subprocess
import sys
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel

SNAPSHOT = Path(__file__).with_name("public_names.txt")
MODULES = ["omni_nb", *(f"omni_nb.{name}" for name in omni._MODULES)]
# Not exported, but handed to users by the names that are.
RETURNED = {
    "Call": "omni_nb.core.calls",
    "Repeat": "omni_nb.core.calls",
    "Usage": "omni_nb.core.messages",
    "Context": "omni_nb.context.view",
    "Memory": "omni_nb.runs.memory",
    "History": "omni_nb.runs.history",
    "Approvals": "omni_nb.runs.approvals",
    "Approval": "omni_nb.runs.approvals",
    "Trace": "omni_nb.trace.spans",
}
PROTOCOLS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")


class Text(str):
    __repr__ = str.__str__


def signature(function):
    """As it is written in the source, so that it is the same on every version of Python."""
    whole = inspect.signature(function)

    def written(annotation):
        return Text(annotation) if isinstance(annotation, str) else annotation

    parameters = [p.replace(annotation=written(p.annotation)) for p in whole.parameters.values()]
    return whole.replace(parameters=parameters, return_annotation=written(whole.return_annotation))


def describe(name, thing, *, constructor=True):
    if not inspect.isclass(thing):
        yield f"{'async ' * inspect.iscoroutinefunction(thing)}{name}{signature(thing)}"
        return
    ours = [base for base in reversed(thing.__mro__) if base.__module__.startswith("omni_nb")]
    members = {key: value for base in ours for key, value in vars(base).items()}
    yield f"class {name}"
    if dataclasses.is_dataclass(thing):
        for field in dataclasses.fields(thing):
            members.pop(field.name, None)
            if not field.name.startswith("_"):
                default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
                yield f"{name}.{field.name}: {field.type}{default}"
    elif constructor and "__init__" in members:
        yield from describe(f"{name}.__init__", members["__init__"])
    for key, member in sorted(members.items()):
        if key.startswith("_") and key not in PROTOCOLS:
            continue
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            yield f"{name}.{key}: {signature(getter).return_annotation}"
        elif inspect.isroutine(member):
            yield from describe(f"{name}.{key}", getattr(thing, key))
        else:
            yield f"{name}.{key}"


def public_surface():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            # Only an agent makes a Run.
            yield from describe(f"{module.__name__}.{name}", thing, constructor=name != "Run")
    for name in sorted(vars(omni.Agent(ScriptedModel([])))):
        if not name.startswith("_"):
            yield f"omni_nb.Agent.{name}"
    for name, module in RETURNED.items():
        yield from describe(name, getattr(import_module(module), name), constructor=False)


def test_public_names_and_signatures_match_the_snapshot():
    surface = "\n".join(public_surface()) + "\n"
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT.write_text(surface, "utf-8")
    assert surface.splitlines() == SNAPSHOT.read_text("utf-8").splitlines(), __doc__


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
