"""The public names, as a snapshot and as the API reference. Run this module to rewrite both."""

import dataclasses
import inspect
from functools import cached_property
from importlib import import_module
from pathlib import Path

import docstring_parser

import omni_nb as omni
from omni_nb.testing import ScriptedModel

SNAPSHOT = Path(__file__).parents[1] / "project/public_names.txt"
REFERENCE = Path(__file__).parents[2] / "docs/api.md"
MODULES = ["omni_nb", *(f"omni_nb.{name}" for name in omni._MODULES)]
# Not exported, but handed to users by the names that are.
RETURNED = {
    "Repeat": "core.calls",
    "Chunk": "core.model",
    "Context": "panels.context",
    "Memory": "panels.memory",
    "Hit": "context.quotes",
    "Match": "registry.search",
    "History": "panels.history",
    "Approvals": "panels.approvals",
    "Approval": "panels.approvals",
    "Trace": "trace.spans",
    "Findings": "goals",
    "Tracer": "trace.tracer",
}
NOT_MADE_BY_USERS = {*RETURNED, "Run", "Results"}
PROTOCOLS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")


def sections():
    for module in map(import_module, MODULES):
        yield module.__name__, {name: getattr(module, name) for name in sorted(module.__all__)}
    yield "", {n: getattr(import_module(f"omni_nb.{home}"), n) for n, home in RETURNED.items()}


class Text(str):
    __repr__ = str.__str__


def signature(function):
    """As it is written in the source, so that it is the same on every version of Python."""
    whole = inspect.signature(function)

    def written(annotation):
        return Text(annotation) if isinstance(annotation, str) else annotation

    def default(value):
        return Text(value.__name__) if inspect.isfunction(value) else value

    parameters = [
        each.replace(annotation=written(each.annotation), default=default(each.default))
        for each in whole.parameters.values()
    ]
    return whole.replace(parameters=parameters, return_annotation=written(whole.return_annotation))


def members(kind):
    """Each member's name, what follows it in a declaration, and the function behind it if any."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("omni_nb")]
    found = {key: value for base in ours for key, value in vars(base).items()}
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            found.pop(field.name, None)
            if not field.name.startswith("_"):
                default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
                yield field.name, f": {field.type}{default}", None
    elif "__init__" in found and kind.__name__ not in NOT_MADE_BY_USERS:
        yield "__init__", str(signature(found["__init__"])), found["__init__"]
    if kind is omni.Agent:
        found |= vars(omni.Agent(ScriptedModel([])))
    for key, member in sorted(found.items()):
        if key.startswith("_") and key not in PROTOCOLS:
            continue
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            yield key, f": {signature(getter).return_annotation}", getter
        elif inspect.isroutine(member):
            yield key, str(signature(getattr(kind, key))), getattr(kind, key)
        else:
            yield key, "", None


def declared(name, rest, function):
    return f"{'async ' * inspect.iscoroutinefunction(function)}{name}{rest}"


def snapshot():
    lines = []
    for module, things in sections():
        for name, thing in things.items():
            path = f"{module}.{name}".lstrip(".")
            if inspect.isclass(thing):
                lines.append(f"class {path}")
                lines += [declared(f"{path}.{key}", *rest) for key, *rest in members(thing)]
            else:
                lines.append(declared(path, signature(thing), thing))
    return "\n".join(lines) + "\n"


def explained(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    if text.startswith(f"{thing.__name__}("):  # a dataclass writes its own
        return []
    parsed = docstring_parser.parse(text, docstring_parser.Style.GOOGLE)
    arguments = (f"- `{x.arg_name}`: {' '.join(x.description.split())}" for x in parsed.params)
    return [parsed.short_description, parsed.long_description, "\n".join(arguments)]


def entry(name, thing):
    yield f"### {name}"
    if not inspect.isclass(thing):
        yield from [f"`{declared(name, signature(thing), thing)}`", *explained(thing)]
        return
    own = list(members(thing))
    inherited = {key for key, *_ in members(omni.events.Event)}
    if issubclass(thing, omni.events.Event) and thing is not omni.events.Event:
        own = [each for each in own if each[0] not in inherited]
    rests = {key: rest.replace("(self, ", "(").replace("(self)", "()") for key, rest, _ in own}
    if "__init__" in rests:
        yield f"`{name}{rests['__init__'].removesuffix(' -> None')}`"
    yield from explained(thing)
    yield ", ".join(f"`{key}{rests[key]}`" for key, _, function in own if not function)
    for key, _, function in own:
        if function and key != "__init__":
            yield f"#### `{name}.{key}`"
            yield from [f"`{declared(key, rests[key], function)}`", *explained(function)]


def reference():
    parts = ["# API reference", "`make reference` generates this page from the source."]
    for module, things in sections():
        parts.append(f"## {module or 'What those return'}")
        for name, thing in things.items():
            parts += entry(name, thing)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot(), "utf-8")
    REFERENCE.write_text(reference(), "utf-8")
