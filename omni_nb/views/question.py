"""An approval as it is put to a person: what the card shows, and the same as a text prompt."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable
from pathlib import Path

from omni_nb.core import secrets
from omni_nb.core.calls import Decision
from omni_nb.core.events import ApprovalRequested
from omni_nb.core.host import Answer
from omni_nb.core.messages import Json
from omni_nb.views.text import argument_text, moment, visible

LARGEST_COMPARED = 300_000  # bytes

_PATH = ("path", "file_path", "filepath", "filename", "file")
_CONTENT = ("content", "contents", "text", "data")
_REPLACEMENTS = (("old", "new"), ("old_text", "new_text"), ("old_string", "new_string"))


def offered(request: ApprovalRequested) -> Json:
    """The arguments to put to a person. What they edited last time is offered again."""
    return request.repeat.arguments if request.repeat else request.arguments


def approval(request: ApprovalRequested, arguments: Json) -> Decision:
    return Decision(True, arguments=None if arguments == request.arguments else arguments)


def history(request: ApprovalRequested) -> str:
    """What a person needs to know about a repeat."""
    if not (repeat := request.repeat):
        return ""
    edits = ", with the edits shown here" if repeat.arguments != request.arguments else ""
    began = f"{moment(repeat.time)}{edits}"
    if repeat.outcome in ("unknown", "interrupted"):
        return f"This call started at {began} and never finished. It may have taken effect."
    gone = "" if repeat.reusable else " Its result cannot be reused, so it has to run again."
    return f"This call already ran at {began}.{gone}"


def change(request: ApprovalRequested) -> str:
    """The diff to show. A tool that is confined to a folder knows best which file is meant."""
    arguments = offered(request)
    diff = request._diff  # noqa: SLF001 - hooks are given this event, and have no use for it
    own = diff(arguments) if diff else None
    return file_diff(arguments) if own is None else secrets.redact(own)


def file_diff(arguments: Json) -> str:
    """What a call would change, if its arguments look like those of a file write."""
    texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
    path = next((texts[name] for name in _PATH if name in texts), None)
    pairs = [(texts[old], texts[new]) for old, new in _REPLACEMENTS if {old, new} <= texts.keys()]
    content = next((texts[name] for name in _CONTENT if name in texts), None)
    if path is None or not (pairs or content is not None):
        return ""
    before, after = pairs[0] if pairs else (_current_text(path), content or "")
    if before is None or len(after) > LARGEST_COMPARED:
        return ""
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), path, path, lineterm="")
    return secrets.redact("\n".join(lines))


def _current_text(path: str) -> str | None:
    try:
        file = Path(path).expanduser()
        if not file.exists():
            return ""
        small = file.is_file() and file.stat().st_size <= LARGEST_COMPARED
        return file.read_text("utf-8-sig", errors="replace") if small else None
    except (OSError, ValueError, RuntimeError):
        return None


def ask_in_text(
    request: ApprovalRequested, problem: str, read: Callable[[str], str]
) -> Answer | None:
    """Ask with `read`, which works like `input`. None if the input has ended."""
    arguments = offered(request)
    shown = [f"  {name}: {argument_text(value)}" for name, value in arguments.items()]
    lines = [f"Run {request.name}? {request.why}", history(request), *shown, change(request)]
    reusable = bool(request.repeat and request.repeat.reusable)
    reuse = ", [r]ecorded result" if reusable else ""
    choices = f"[y]es, [n]o and a reason, [e]dit and JSON arguments, [a]lways{reuse}: "
    prompt = visible("\n".join(filter(None, [*lines, problem, choices])))
    while True:
        try:
            word, _, rest = read(prompt).strip().partition(" ")
        except EOFError:
            return None
        word = word.lower().rstrip(",.:")
        if word in ("y", "yes", "a", "always") and not rest:
            return Answer(approval(request, arguments), standing=word[0] == "a")
        if word in ("n", "no"):
            return Answer(Decision(False, rest))
        if word in ("r", "recorded") and reusable:
            return Answer(Decision(True, reuse=True))
        if word in ("e", "edit") and (edits := _json_object(rest)):
            return Answer(approval(request, arguments | edits))
        prompt = f'For example: y, or n too risky, or e {{"name": "value"}}\n{choices}'


def _json_object(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
