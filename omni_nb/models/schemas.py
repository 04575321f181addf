"""The part of JSON Schema that OpenAI and Anthropic can hold a reply to."""

from __future__ import annotations

from typing import Any

from omni_nb.core.messages import Json

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_UNSUPPORTED = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}
_DEEPEST = 10


class _Unsupported(Exception):
    pass


def closed(schema: Json, *, all_required: bool) -> Json | None:
    """The schema in their strict form, or None where that form would rule out a right answer.

    Limits such as `minimum` are left out. The prompt states them, and validation checks them.
    """

    def close(part: Any, within: tuple[str, ...]) -> Json:
        if not isinstance(part, dict) or part.keys() & _UNSUPPORTED or len(within) > _DEEPEST:
            raise _Unsupported
        if reference := part.get("$ref"):
            folder, _, name = reference.removeprefix("#/").partition("/")
            if reference in within or name not in schema.get(folder, ()):
                raise _Unsupported
            if reference not in shared:
                shared[reference] = name, close(schema[folder][name], (*within, reference))
            return {"$ref": f"#/$defs/{name}"}
        kept = {key: part[key] for key in ("type", "enum", "const", "description") if key in part}
        if choices := part.get("anyOf") or part.get("oneOf"):
            if "type" in part:
                raise _Unsupported
            return kept | {"anyOf": [close(each, within) for each in choices]}
        kinds = part.get("type") or ()  # one name, or a list of them
        if not kinds:
            raise _Unsupported
        if part.get("format") in _FORMATS:
            kept["format"] = part["format"]
        if "array" in kinds:
            kept["items"] = close(part.get("items"), within)
        if "object" in kinds:
            fields, required = part.get("properties"), part.get("required", [])
            if not fields or part.get("additionalProperties") or set(required) - fields.keys():
                raise _Unsupported  # a mapping, which would have to be empty
            kept["properties"] = {name: close(x, (*within, name)) for name, x in fields.items()}
            kept["required"] = list(fields) if all_required else required
            kept["additionalProperties"] = False
        return kept

    shared: dict[str, tuple[str, Json]] = {}
    try:
        strict = close(schema, ())
    except _Unsupported:
        return None
    return strict | {"$defs": dict(shared.values())} if shared else strict


def for_openai(schema: Json) -> Json:
    """A format that is enforced if it can be, and otherwise only followed."""
    strict = closed(schema, all_required=True)
    return {"name": "reply", "schema": strict or schema, "strict": strict is not None}
