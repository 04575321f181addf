"""An evaluation's folder. A task is finished once its line is whole in results.jsonl.

The names of the files and of their fields are the format: add fields, and never change one.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from omni_nb.core import secrets
from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json
from omni_nb.evals.configuration import MOST_DIFFERENCES, differences, fingerprint

FORMAT_VERSION = 1
CONFIG = "config.json"
_LOCK = ".lock"
_TABLES = ("steps", "calls", "results")  # in the order that they are written


def journal_name(task_id: str, repeat: int) -> str:
    """An id may hold anything, and some disks take A and a for the same name."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", task_id)[:40]
    return f"{readable}-{fingerprint(task_id)[:8]}-{repeat}"


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def is_begun(self) -> bool:
        return (self.path / CONFIG).is_file()

    def config(self) -> Json:
        if not self.is_begun:
            raise OmniError(f"{self.path} holds no evaluation. Give the folder that out= named.")
        try:
            config: Json = json.loads((self.path / CONFIG).read_bytes())
            if config["format"] > FORMAT_VERSION:
                raise OmniError(
                    f"{self.path} has format {config['format']}, and this omni_nb reads up to "
                    f"{FORMAT_VERSION}. Upgrade omni_nb to open it."
                )
            config["setup"]["tasks"]
        except (ValueError, KeyError, TypeError):
            raise OmniError(
                f"{self.path / CONFIG} is damaged, or is not an evaluation's. Restore it, or use "
                "another folder."
            ) from None
        return config

    def models(self) -> tuple[str, ...]:
        """Those that it was begun on: the agent's, and then those of the agents that it calls."""
        agent = self.config()["setup"].get("agent") if self.is_begun else None
        return tuple(x["model"] for x in (agent, *agent["members"].values())) if agent else ()

    def check_free(self) -> None:
        if self.is_begun or not self.path.exists():
            return
        if self.path.is_file() or any(not x.name.startswith(".") for x in self.path.iterdir()):
            raise OmniError(f"{self.path} has other things in it. Give out= a new or empty folder.")

    @contextmanager
    def writing(self, config: Json) -> Iterator[None]:
        """Begin or resume. The system frees the lock if this process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise OmniError(
                f"Another evaluation is writing to {self.path}. Wait for it, or use another folder."
            ) from None
        with lock:
            text = _clean(json.dumps(config, indent=1, ensure_ascii=False))
            if self.is_begun:
                self._check_same(json.loads(text))
            else:
                self.replace(CONFIG, text + "\n")
            (self.path / "journals").mkdir(exist_ok=True)
            for table in _TABLES:
                with self._table(table).open("a+b") as file:
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)  # a crash may leave half a line
            yield

    def _check_same(self, config: Json) -> None:
        if lines := differences(self.config()["setup"], config["setup"]):
            if lines[MOST_DIFFERENCES:]:
                lines[MOST_DIFFERENCES:] = [f"and {len(lines) - MOST_DIFFERENCES:,} more"]
            listed = "".join(f"\n  {line}" for line in lines)
            raise OmniError(
                f"{self.path} was begun with another configuration:{listed}\n"
                "Put that back to resume it, or use another folder."
            )

    def add(self, row: Json, steps: list[Json], calls: list[Json], journal: bytes) -> None:
        if journal:
            (self.path / row["journal"]).write_bytes(journal)
        for table, rows in zip(_TABLES, (steps, calls, [row]), strict=True):
            with self._table(table).open("ab") as file:
                file.write(json_lines(rows).encode())
        with self._table("results").open("ab") as file:
            os.fsync(file.fileno())  # it was paid for

    def attempts(self) -> list[Json]:
        """A row for each, in the tasks' order. Of one that was tried again, the later counts."""
        order = {id: place for place, id in enumerate(self.config()["setup"]["tasks"])}
        latest = {(row["task_id"], row["repeat"]): row for row in self.read("results")}
        return [latest[key] for key in sorted(latest, key=lambda k: (order.get(k[0], -1), k[1]))]

    def read(self, table: str) -> list[Json]:
        path, rows = self._table(table), list[Json]()
        *lines, _unfinished = path.read_bytes().split(b"\n") if path.exists() else [b""]
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    rows.append(json.loads(line))
                    rows[-1]["trace_id"]
            except (ValueError, KeyError, TypeError):
                raise OmniError(
                    f"Line {number} of {path} is damaged. Delete that line; if it is a task's "
                    "result, resuming runs that task again."
                ) from None
        return rows

    def replace(self, name: str, text: str) -> None:
        """Whoever reads the file sees the old one or the new one, whole."""
        draft = self.path / f".{name}.new"
        draft.write_bytes(_clean(text).encode())
        draft.replace(self.path / name)

    def _table(self, name: str) -> Path:
        return self.path / f"{name}.jsonl"


def json_lines(rows: Iterable[Json]) -> str:
    return _clean("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _clean(text: str) -> str:
    return secrets.redact(text.encode(errors="replace").decode())
