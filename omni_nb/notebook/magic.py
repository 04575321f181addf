"""The `%%agent` cell magic."""

from __future__ import annotations

import re
from typing import Any

from omni_nb.agent import Agent
from omni_nb.core.errors import OmniError
from omni_nb.runs.run import Run

# {name} shares a variable, and {{name}} is the plain text "{name}".
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d]\w*\})\}|\{([^\W\d]\w*)\}")
_USAGE = re.compile(r"(?:(?P<name>\w+)(?:\s+|$))?(?:--cells[ =]\s*(?P<cells>\d+))?")


def register(shell: Any) -> None:
    def agent(line: str, cell: str) -> Run:
        """%%agent [NAME] [--cells N]: send the cell's text to an agent. {df} shares a variable."""
        if not (options := _USAGE.fullmatch(line.strip())):
            raise OmniError("Write %%agent [NAME] [--cells N], and the prompt on the next line.")
        prompt, shared = _read(cell.strip(), shell.user_ns)
        chosen = _agent(options["name"], shell.user_ns)
        chosen.share(**shared)
        return chosen.run(prompt, cells=int(options["cells"] or 0))

    shell.register_magic_function(agent, "cell", "agent")


def _read(text: str, variables: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    shared = {}

    def substitute(found: re.Match[str]) -> str:
        literal, name = found.groups()
        if literal:
            return literal
        if name not in variables:
            raise OmniError(
                f"There is no variable named {name} to share. Define it, or write {{{{{name}}}}} "
                "for the braces themselves."
            )
        shared[name] = variables[name]
        return f"`{name}`"

    return _PLACEHOLDER.sub(substitute, text), shared


def _agent(name: str | None, variables: dict[str, Any]) -> Agent:
    if name is None and "agent" not in variables:
        variables["agent"] = Agent()
    agent = variables.get(name or "agent")
    if not isinstance(agent, Agent):
        wanted = name or "agent"
        raise OmniError(f"{wanted} is not an Agent. Make one with {wanted} = omni.Agent(...).")
    return agent
