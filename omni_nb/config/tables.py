"""What agents.toml may say."""

from __future__ import annotations

import difflib
import tomllib
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json

FORMAT_VERSION = 1

Preset = Literal["assistant", "analyst", "researcher"]
PRESETS: tuple[str, ...] = get_args(Preset)


class Table(BaseModel):
    """One `[agents.NAME]`. Where a value is Json, it holds the arguments of the Python function."""

    model_config = ConfigDict(extra="forbid", strict=True)

    # What it starts from: one of these, or a plain Agent.
    code: str | None = Field(None, alias="from")
    preset: Preset | None = None
    team: Literal["sequence", "parallel", "handoff", "router"] | None = None

    model: str | Json | None = None
    description: str | None = None
    instructions: str | None = None
    context_tokens: int | None = None
    max_steps: int | None = None
    distiller: str | None = None
    embedder: str | None = None
    archive: str | None = None
    memory_tools: bool | None = None
    discovery: str | None = None
    approver: str | None = None
    policies: Json = {}
    hooks: list[str] = []

    tools: list[str] = []
    toolkit: Json = {}
    mcp: list[str | Json] = []
    skills: list[str] = []
    commands: list[str | Json] = []
    remote: list[str | Json] = []
    agents: list[str] = []

    folder: str | None = None  # the researcher's
    members: list[str] = []
    share_outputs: bool | None = None
    reducer: str | None = None
    routes: dict[str, list[str]] = {}  # from a member to its keywords
    default: str | None = None

    @property
    def others(self) -> list[str]:
        """The agents of the same file that it is made of."""
        named = [*self.agents, *self.members, *self.routes, self.reducer, self.default]
        return [name for name in named if name is not None]

    def misfit(self) -> str:
        """A key that does not go with the others, if there is one."""
        if sum(bool(start) for start in (self.code, self.preset, self.team)) > 1:
            return "Give only one of from, preset and team."
        needs = {
            "folder": ('preset = "researcher"', self.preset == "researcher"),
            "members": ("a team that is not a router", self.team not in (None, "router")),
            "share_outputs": ("a team", self.team),
            "reducer": ('team = "parallel"', self.team == "parallel"),
            "routes": ('team = "router"', self.team == "router"),
            "default": ('team = "router"', self.team == "router"),
            "model": ("an agent that is not a team", not self.team),
        }
        for key, (need, is_met) in needs.items():
            if key in self.model_fields_set and not is_met:
                return f"{key} is only for {need}."
        return "A router needs a default." if self.team == "router" and not self.default else ""


def read_tables(path: Path) -> dict[str, Table]:
    document = _parse(path)
    if (version := document.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise OmniError(f"{path} has version {version!r}, and this omni_nb reads {FORMAT_VERSION}.")
    agents = document.pop("agents", None)
    if document or not (isinstance(agents, dict) and agents):
        found = f"{next(iter(document))!r} is outside any agent" if document else "it has no agents"
        raise OmniError(f"{path}: {found}. Begin each with a line such as [agents.helper].")
    tables = {name: _table(f"{path}, [agents.{name}]", keys) for name, keys in agents.items()}
    checked: set[str] = set()
    for name in tables:
        _check_references(path, tables, [name], checked)
    return tables


def _parse(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise OmniError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OmniError(f"{path} is not valid TOML: {error}.") from None
    except OSError as error:
        raise OmniError(f"{path} cannot be read ({error.strerror}). Check --config.") from None


def _table(where: str, keys: Any) -> Table:
    if not isinstance(keys, dict):
        raise OmniError(f"{where} must be a table. Put that on a line, with its keys below it.")
    try:
        table = Table.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        if first["type"] != "extra_forbidden":
            raise OmniError(f"{where}: {key}: {first['msg']}.") from None
        known = [field.alias or name for name, field in Table.model_fields.items()]
        nearest = difflib.get_close_matches(key, known, n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(known)}."
        raise OmniError(f"{where}: {key} is not a key. {advice}") from None
    if misfit := table.misfit():
        raise OmniError(f"{where}: {misfit}")
    return table


def _check_references(
    path: Path, tables: dict[str, Table], way: list[str], checked: set[str]
) -> None:
    for other in tables[way[-1]].others:
        if other not in tables:
            raise OmniError(f"{path}, [agents.{way[-1]}]: there is no [agents.{other}]. Add it.")
        if other in way:
            circle = " → ".join([*way[way.index(other) :], other])
            raise OmniError(f"{path}: an agent cannot be made of itself ({circle}).")
        if other not in checked:
            _check_references(path, tables, [*way, other], checked)
    checked.add(way[-1])
