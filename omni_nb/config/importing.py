"""From "module:name" or "file.py:name" to the object."""

from __future__ import annotations

import inspect
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from omni_nb.agent import Agent
from omni_nb.core.errors import OmniError


def import_agent(reference: str, folder: Path) -> Agent:
    """The Agent with that name, or a new one from the function with that name."""
    found = import_named(f"{reference}:agent" if reference.endswith(".py") else reference, folder)
    agent = found() if _needs_no_arguments(found) else found
    if not isinstance(agent, Agent):
        raise OmniError(
            f"{reference} gives a {type(agent).__name__}. Name an Agent, or a function that "
            "takes no arguments and returns one."
        )
    return agent


def _needs_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


@cache
def import_named(reference: str, folder: Path) -> Any:
    source, _, name = reference.rpartition(":")
    if not (source and name.isidentifier()) or (source[0] == "." and not source.endswith(".py")):
        raise OmniError(f"{reference!r} names no object. Write MODULE:NAME or FILE.py:NAME.")
    module = _file(folder / source) if source.endswith(".py") else _module(source, folder)
    if not hasattr(module, name):
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        advice = f"Its agents are: {', '.join(agents)}." if agents else "Define it there."
        raise OmniError(f"{source} has no {name!r}. {advice}")
    return getattr(module, name)


def _file(path: Path) -> ModuleType:
    if not path.is_file():
        raise OmniError(f"There is no file {path}. Check the path.")
    module = _module(path.stem, path.parent)
    if not path.samefile(getattr(module, "__file__", None) or path.parent):
        raise OmniError(f"Another module is called {path.stem} already. Rename {path}.")
    return module


def _module(name: str, folder: Path) -> ModuleType:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):  # what it prints is not part of an answer
            return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module's own mistake, which its traceback explains
        raise OmniError(f"There is no module {name!r}, in {folder} or installed.") from None
