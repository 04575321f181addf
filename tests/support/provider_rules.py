"""Rules that the provider applies in more than one protocol."""

import re

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
STRICT = {"type", "enum", "const", "description", "format", "anyOf", "items", "$ref", "$defs"}
STRICT |= {"properties", "required", "additionalProperties"}


class Refused(Exception):
    pass


def demand(condition, reason):
    if not condition:
        raise Refused(reason)


def pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def check_names(names):
    demand(all(map(TOOL_NAME.fullmatch, names)), "Invalid tool name")
    demand(len(set(names)) == len(names), "Duplicate tool name")


def check_strict(schema, *, all_required):
    demand(schema.keys() <= STRICT, f"Invalid schema: {schema.keys() - STRICT} is not permitted")
    demand(schema.keys() & {"type", "anyOf", "$ref"}, "Invalid schema: it has no type")
    fields = schema.get("properties", {})
    if schema.get("type") == "object":
        demand(schema.get("additionalProperties") is False, "Invalid schema: an open object")
        demand(not all_required or schema["required"] == list(fields), "Invalid schema: optional")
    items = [schema["items"]] if schema.get("type") == "array" else []
    for part in (
        *fields.values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
        *items,
    ):
        check_strict(part, all_required=all_required)
