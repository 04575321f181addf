"""The user's tools as functions, for a model that calls them from within its code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pydantic_core

from omni_nb.core.messages import Json, ToolSpec
from omni_nb.turn.state import Turn


def tools_for_code(turn: Turn) -> dict[str, Callable[..., Any]]:
    call, registry = turn.settings.call_tool, turn.settings.available.registry
    if not (call and turn.writes_code):
        return {}
    shown = (x for x in turn.window.epoch.tools if x.name in registry and x.name != "python")
    return {tool.identifier: _function(tool, call) for tool in shown}


def _function(tool: ToolSpec, call: Callable[[str, Json], Any]) -> Callable[..., Any]:
    names = list(tool.parameters.get("properties", ()))

    def function(*args: Any, **named: Any) -> Any:
        if len(args) > len(names):
            raise TypeError(f"{tool.identifier}() takes only: {', '.join(names) or 'nothing'}")
        given = dict(zip(names, args, strict=False)) | named
        return call(tool.name, pydantic_core.to_jsonable_python(given, fallback=_plain))

    return function


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as NumPy's and pandas' values have
        raise TypeError(
            f"A tool takes numbers, text, lists and dicts, not a {type(value).__name__}"
        )
    return value.tolist()
