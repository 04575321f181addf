"""Code as the action: a model that is poor at tool calls writes a Python block instead.

The block becomes an ordinary call, so the gate, the journal and the loop know no difference. Where
code is what is needed, the reply is begun for the model, which then cannot guess an answer.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from omni_nb.core.messages import (
    IMAGE,
    PYTHON,
    VARIABLES,
    Json,
    Message,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
)
from omni_nb.core.model import Deltas
from omni_nb.core.output import without_request
from omni_nb.core.tokens import to_json
from omni_nb.models.in_text import Until
from omni_nb.models.local.keywords import fitting_tool
from omni_nb.models.wire import replayable_arguments

Send = Callable[[Request, bytes, Deltas], Awaitable[Reply]]

FENCE = "```python\n"
IMPORTS = "import numpy as np\nimport pandas as pd\n"  # read twice as fast as they are written
WITH_PYTHON = (
    "You solve tasks by writing short Python in a ```python block, which is then run. Define no "
    "functions, and write no comments. Print each result with its name."
)
WITH_FUNCTIONS = (
    "To use a function, reply with the call alone in a ```python block, and you will be given its "
    "result. Answer in plain words when you have the result, or if no function fits."
)
MEND = "Fix that, and send the whole code again."
IN_WORDS = "Now answer my question briefly, in words, from this output."
AS_JSON = "Now give the answer as JSON, with the values from the output."

_BLOCK = re.compile(r"^```(?:python|py)[ \t]*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_TYPES |= {"array": "list", "object": "dict"}


def adapt(request: Request, *, can_begin: bool, vision: bool) -> Request:
    """The request with code in place of calls. Earlier messages keep their words, for the cache."""
    if not (request.tools or any(message.calls for message in request.messages)):
        return request
    has_python = any(tool.name == PYTHON for tool in request.tools)
    # Code can do all that SQL can, and a small model that is given both mixes them up.
    hidden = (PYTHON, "sql") if has_python and request.has_data else (PYTHON,)
    functions = [tool for tool in request.tools if tool.name not in hidden]
    rules = WITH_PYTHON if has_python else WITH_FUNCTIONS * bool(functions)
    listed = "\n".join(["You can call these functions:", *map(_stub, functions)])
    system = "\n\n".join(filter(None, [rules, listed * bool(functions), request.system]))
    messages = _as_chat(request.messages, has_python and request.has_data, vision)
    results = _newest_results(request.messages)
    plain = Request(system, messages, written_calls=request.tools)

    if _needs_code(request, functions, results):
        begun = FENCE + IMPORTS * (has_python and request.has_data)
        return _ask_for_code(plain, begun * can_begin, sum(x.is_error for x in results))
    has_result = bool(results) and not results[-1].is_error
    if request.must_answer or request.is_repair or (request.schema and results):
        closing = (AS_JSON if request.schema else IN_WORDS) * has_result
        return Request(system, _ending_in(messages, closing), schema=request.schema)
    messages = _ending_in(messages, IN_WORDS * (has_result and request.has_data))
    return replace(plain, messages=messages, options={"stop": ["\n```\n"]})


def _newest_results(messages: Sequence[Message]) -> list[Message]:
    asked = max(at for at, message in enumerate(messages) if message.role == "user")
    return [message for message in messages[asked:] if message.role == "tool"]


def _needs_code(request: Request, functions: list[ToolSpec], results: list[Message]) -> bool:
    if request.must_answer or request.is_repair or not request.tools:
        return False
    if not results:
        question = without_request(request.messages[-1].text)[0]
        return request.has_data or fitting_tool(question, functions) is not None
    # A denial is an error too, but not one that other code would mend.
    failed = results[-1].is_error and not results[-1].text.startswith("Denied")
    return failed and (request.has_data or len(results) == 1)


def _ask_for_code(request: Request, begun: str, failures: int) -> Request:
    options: Json = {"stop": ["\n```\n"]}
    if failures > 1:  # left to its likeliest words, it makes the same mistake for ever
        options |= {"temperature": 0.7, "seed": failures}
    messages = _ending_in(request.messages, MEND * bool(failures))
    if begun:
        messages += (Message("assistant", begun),)
    return replace(request, messages=messages, options=options)


def _ending_in(messages: tuple[Message, ...], words: str) -> tuple[Message, ...]:
    last = messages[-1]
    return (*messages[:-1], replace(last, text=f"{last.text}\n\n{words}")) if words else messages


def _stub(tool: ToolSpec) -> str:
    properties, required = (
        tool.parameters.get("properties", {}),
        tool.parameters.get("required", ()),
    )
    parameters = (
        f"{name}: {_type(schema)}" + ("" if name in required else " = ...")
        for name, schema in properties.items()
    )
    notes = (f"{name}: {about}" for name, x in properties.items() if (about := _about(x)))
    examples = (f"{x.prompt} -> {_written(tool.name, x.arguments)}" for x in tool.examples[:1])
    text = "\n    ".join([" ".join(tool.description.split()), *notes, *examples])
    return f'def {tool.identifier}({", ".join(parameters)}):\n    """{text}"""'


def _about(schema: Any) -> str:
    return str(schema.get("description", "")) if isinstance(schema, dict) else ""


def _type(schema: Any) -> str:
    match schema:
        case {"enum": list(choices)}:
            return " | ".join(map(repr, choices))
        case {"anyOf": list(choices)}:
            return " | ".join(map(_type, choices))
        case {"type": "array", "items": dict(items)} if items:
            return f"list[{_type(items)}]"
        case {"properties": dict(fields)}:
            return "{" + ", ".join(f"{name!r}: {_type(x)}" for name, x in fields.items()) + "}"
        case {"type": str(kind)}:
            return _TYPES.get(kind, "None")
    return "object"


def _as_chat(messages: Sequence[Message], computes: bool, vision: bool) -> tuple[Message, ...]:
    chat: list[Message] = []
    for message in messages:
        if message.role == "tool":
            message = _output(message, vision)
        elif message.calls:
            code = "\n".join(map(_code, message.calls))
            message = Message("assistant", f"{message.text}\n{FENCE}{code}\n```".lstrip())
        elif message.role == "user" and computes:
            message = _asking_to_print(message)
        if chat and chat[-1].role == message.role:  # templates want the roles to alternate
            last = chat.pop()
            text, images = f"{last.text}\n\n{message.text}", last.images + message.images
            message = replace(message, text=text, images=images)
        chat.append(message)
    return tuple(chat)


def _output(result: Message, vision: bool) -> Message:
    printed, _, names = result.text.rpartition(f"\n\n{VARIABLES}")
    text = printed if printed and "\n" not in names and "=" not in names else result.text
    text = text.replace(IMAGE, "(The chart has been shown to me.)")
    return Message("user", f"Output:\n{text}", result.images if vision else ())


def _asking_to_print(question: Message) -> Message:
    """Asked for JSON, a small model puts its guess at the answer inside the code."""
    text, schema = without_request(question.text)
    if schema is None or "$defs" in schema:
        return question
    fields = (
        name + (f" ({about})" if (about := _about(x) or _choices(x)) else "")
        for name, x in schema.get("properties", {}).items()
    )
    return replace(question, text=f"{text}\n\nCompute and print: {', '.join(fields) or 'it'}.")


def _choices(schema: Any) -> str:
    return _type(schema) if isinstance(schema, dict) and "enum" in schema else ""


def _code(call: ToolCall) -> str:
    arguments = json.loads(replayable_arguments(call))
    is_code = call.name == PYTHON and "code" in arguments
    return str(arguments["code"]) if is_code else _written(call.name, arguments)


def _written(name: str, arguments: Json) -> str:
    given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"{name.replace('-', '_')}({given})"


async def send(post: Send, request: Request, body: bytes, deltas: Deltas) -> Reply:
    """Send an adapted request, and make a call of any code in the reply.

    The code streams as thinking: it takes a while, and it is not the answer.
    """
    if not request.written_calls:
        return await post(request, body, deltas)
    begun = request.begun
    words = Until(("```py",), deltas.text, is_reached=bool(begun))

    def sort(piece: str) -> None:
        was_code = words.is_reached
        words.feed(piece)
        if words.is_reached:
            deltas.thinking(piece if was_code else words.held)

    reply = await post(request, body, replace(deltas, text=sort))
    # Servers go on from what was begun, or send that back first, or begin a reply of their own.
    block = _BLOCK.search(reply.text) or _BLOCK.search(begun + reply.text)
    if block is None or reply.calls:
        if words.held:
            deltas.text(words.held)
        return reply
    text = "" if begun else reply.text[: block.start()].strip()
    calls = _calls(block[1].rstrip().removesuffix("```").rstrip(), request.written_calls)
    return replace(reply, message=replace(reply.message, text=text, calls=calls))


def _calls(code: str, tools: Sequence[ToolSpec]) -> tuple[ToolCall, ...]:
    """A block that only calls tools is those calls, so that safe ones need no approval."""
    named = {tool.identifier: tool for tool in tools if tool.name != PYTHON}
    has_python = len(named) < len(tools)
    with suppress(SyntaxError, ValueError, TypeError, RecursionError):
        lines = [x for x in ast.parse(code).body if not isinstance(x, ast.Import | ast.ImportFrom)]
        calls = [(line, _direct(line, named)) for line in lines]
        made = tuple(call for _, call in calls if call)
        if made and not has_python:  # the rest cannot be run, and may follow from the results
            return made
        if made and all(_is_bare(line) for line, _ in calls) and len(made) == len(lines):
            return made
    return (ToolCall("", PYTHON, to_json({"code": code})),)


def _is_bare(line: ast.stmt) -> bool:
    """A result that is assigned must become a variable, which takes the Python tool."""
    return isinstance(line, ast.Expr)


def _direct(line: ast.stmt, tools: dict[str, ToolSpec]) -> ToolCall | None:
    """The call in `f(1)`, `x = f(1)` or `print(f(1))`, if its arguments are written out."""
    node = line.value if isinstance(line, ast.Expr | ast.Assign) else None
    match node:
        case ast.Call(func=ast.Name(id="print"), args=[ast.Call() as inner]):
            node = inner
    match node:
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name in tools:
            names = list(tools[name].parameters.get("properties", ()))
            with suppress(ValueError):
                given = dict(zip(names[: len(args)], args, strict=True))
                given |= {str(each.arg): each.value for each in keywords}
                arguments = {key: ast.literal_eval(value) for key, value in given.items()}
                return ToolCall("", tools[name].name, to_json(arguments))
    return None
