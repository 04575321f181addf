"""The tool that queries shared frames. It needs no approval, so it can read nothing else."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from typing import Any

from omni_nb.assets.function import Tool
from omni_nb.core.asset import CallContext
from omni_nb.core.errors import ToolError
from omni_nb.core.messages import Json
from omni_nb.core.threads import in_thread
from omni_nb.toolkit.data import tables
from omni_nb.toolkit.data.objects import Namespace, Objects, mentions, undefined_note
from omni_nb.views.text import brief, clipped

ROWS = 1_000_000
MEMORY = "2GB"
SECONDS = 60

_SETTINGS: Json = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": MEMORY,
    # With more, the order of groups and the last digits of sums vary, and replay compares them.
    "threads": 1,
}
_LOCK = """
    SET enable_progress_bar = false;
    SET disabled_filesystems = 'LocalFileSystem';
    SET lock_configuration = true;
"""
# The settings keep out files and the network, but some table functions, such as enable_logging,
# change settings from within a SELECT, and others report on this machine.
_TABLE_FUNCTIONS = {
    *("generate_series", "range", "repeat", "unnest", "json_each", "json_tree"),
    *("pragma_table_info", "pragma_show"),
}
# The settings hold paths of this machine, and any proxy's address.
_SETTING_READERS = {"current_setting", "pg_settings"}
_RESULT = "answers.result"  # in a schema of its own, which SHOW TABLES leaves out


class SqlTool(Tool):
    def __init__(self, objects: Objects) -> None:
        super().__init__(
            "sql",
            "Run one DuckDB SELECT over the shared DataFrames, which are tables of the same names. "
            f"It cannot read files or change anything. A result may have {ROWS:,} rows at most.",
            {
                "properties": {"query": {"type": "string"}},
                "required": ["query"],
                "additionalProperties": False,
            },
            lambda query: _Query(query, objects.frames()).run(),
            core=True,
            timeout=SECONDS,
        )
        self._objects = objects

    async def call(self, arguments: Json, context: CallContext) -> Any:
        query = _Query(arguments["query"], self._objects.frames())
        try:
            return await in_thread(query.run)
        except asyncio.CancelledError:
            query.interrupt()
            raise

    def as_code(self, arguments: Json) -> str:
        lines = ["import duckdb", "", "with duckdb.connect() as _db:"]
        for name, frame in _used(arguments["query"], self._objects.frames()).items():
            variable = self._objects.variables[name]
            lines += [] if variable else [f"    {undefined_note(name)}"]
            table = tables.as_table_code(frame, variable or name)
            lines.append(f'    _db.register("{name}", {table})')
        lines.append(f"    sql_result = _db.sql({_literal(arguments['query'])}).df()")
        return "\n".join([*lines, "sql_result"])


class _Query:
    """Each query has a database of its own, so nothing that it does can outlast it."""

    def __init__(self, text: str, frames: Namespace) -> None:
        self._text, self._frames = text, frames
        self._database: Any = None

    def run(self) -> Any:
        import duckdb

        try:
            with duckdb.connect(":memory:", config=_SETTINGS) as self._database:
                return self._select()
        except duckdb.OutOfMemoryException:
            raise ToolError(
                f"The query needs more than its limit of {MEMORY}. Filter or aggregate sooner."
            ) from None
        except duckdb.PermissionException:
            raise self._error("Files and the network cannot be read from SQL.") from None
        except duckdb.Error as error:
            raise self._error(clipped(str(error), 1500)) from None
        finally:
            self._database = None

    def interrupt(self) -> None:
        """Until it has ended, since DuckDB forgets an interrupt that comes between statements."""
        if database := self._database:
            with suppress(Exception):  # it has just closed
                database.interrupt()
                asyncio.get_running_loop().call_later(0.05, self.interrupt)

    def _select(self) -> Any:
        database = self._database
        database.execute(_LOCK)
        statement = self._checked()
        for name, frame in _used(self._text, self._frames).items():
            if len(frame.columns) or tables.index_levels(frame):  # DuckDB refuses one with none
                database.register(name, tables.as_table(frame))
        database.execute("CREATE SCHEMA answers")
        # Into a table first, because the memory limit covers a table but not a fetched result.
        database.sql(statement).limit(ROWS + 1).create(_RESULT)
        result = database.table(_RESULT)
        if len(result) > ROWS:
            raise ToolError(
                f"The result has more than the limit of {ROWS:,} rows. Aggregate, filter or LIMIT."
            )
        return result.df()

    def _checked(self) -> str:
        statements = self._database.extract_statements(self._text)
        if [each.type.name for each in statements] != ["SELECT"]:
            pivots = mentions(self._text.lower(), "pivot")
            hint = " PIVOT needs its values listed: ON column IN (...)." if pivots else ""
            raise self._error(f"Send exactly one SELECT, DESCRIBE or SUMMARIZE statement.{hint}")
        text: str = statements[0].query
        tree = self._database.execute("SELECT json_serialize_sql(?)", [text]).fetchone()[0]
        json.loads(tree, object_hook=self._check_node)
        return text

    def _check_node(self, node: Json) -> Json:
        if node.get("error") is True:
            raise self._error(f"This cannot be run: {node.get('error_message')}")
        if node.get("type") == "TABLE_FUNCTION":
            name = node["function"].get("function_name", "")
            if name.lower() not in _TABLE_FUNCTIONS:
                raise self._error(f"{name}() is not allowed. Only the shared tables can be read.")
        named = str(node.get("function_name") or node.get("table_name"))
        if named.lower() in _SETTING_READERS:
            raise self._error(f"{named} is not allowed. Only the shared tables can be read.")
        return node

    def _error(self, problem: str) -> ToolError:
        listed = (
            f"{name}({brief(', '.join(map(tables.quoted, tables.column_names(frame))), 1500)})"
            for name, frame in self._frames.items()
        )
        return ToolError("\n".join([problem, "The tables are:", *listed]))


def _used(query: str, frames: Namespace) -> Namespace:
    """The frames that a query names, or all of them for one such as SHOW TABLES."""
    # SQL ignores case, so of `df` and `DF` the one spelled as in the query must come last.
    names = sorted(frames, key=lambda name: mentions(query, name))
    return {name: frames[name] for name in names if mentions(query.lower(), name.lower())} or frames


def _literal(text: str) -> str:
    """A Python string that reads as the SQL does, where that is safe."""
    plain = text.replace("\n", "").isprintable() and "\\" not in text and '"""' not in text
    return f'"""{text}"""' if plain and not text.endswith('"') else repr(text)
