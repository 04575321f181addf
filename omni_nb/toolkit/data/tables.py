"""A DataFrame as a SQL table: the names and types of its columns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

_INTEGERS = {"8": "TINYINT", "16": "SMALLINT", "32": "INTEGER", "64": "BIGINT"}
_HELD = {
    "boolean": "BOOLEAN",
    "bytes": "BLOB",
    "date": "DATE",
    "datetime": "TIMESTAMP",
    "decimal": "DECIMAL",
    "floating": "DOUBLE",
    "integer": "BIGINT",
    "string": "VARCHAR",
    "time": "TIME",
}


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def index_levels(frame: Any) -> list[int]:
    """The levels of the index that count as columns: all but row numbers and repeats."""
    index = frame.index
    if index.names == [None] and index.dtype.kind in "iu":
        return []
    return [at for at, name in enumerate(index.names) if name is None or name not in frame.columns]


def column_names(frame: Any) -> list[str]:
    """Names for those levels and then for the columns, as text, and distinct in any case."""
    levels = [frame.index.names[at] for at in index_levels(frame)]
    labels = ["index" if name is None else name for name in levels]
    # The columns choose first, so that an index never takes the name of one.
    names = _distinct(map(_as_text, [*frame.columns, *labels]))
    return names[frame.shape[1] :] + names[: frame.shape[1]]


def _as_text(label: Any) -> str:
    parts = label if isinstance(label, tuple) else [label]
    return "_".join(filter(None, map(str, parts))) or "unnamed"


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, str] = {}
    for name in names:
        free, number = name, 0
        while free.lower() in taken:
            free = f"{name}_{(number := number + 1)}"
        taken[free.lower()] = free
    return list(taken.values())


def needs_text(dtype: Any) -> bool:
    """Whether DuckDB can read such a column only once it has been turned into text."""
    if dtype.name == "category":
        return needs_text(dtype.categories.dtype)
    return str(dtype).startswith(("period", "interval", "complex", "Sparse"))


def sql_type(sample: Any) -> str:
    """The type of a column, from a few of its values."""
    from pandas.api.types import infer_dtype

    dtype = sample.dtype
    if needs_text(dtype):
        return "VARCHAR"
    if dtype.name == "category":
        return sql_type(dtype.categories[:5])
    if found := re.match(r"(u?)int(\d+)", dtype.name.lower()):
        return found[1].upper() + _INTEGERS[found[2]]
    if dtype.kind == "M":
        return "TIMESTAMPTZ" if getattr(dtype, "tz", None) else "TIMESTAMP"
    known = {"f": "DOUBLE", "b": "BOOLEAN", "m": "INTERVAL"}
    return known.get(dtype.kind) or _HELD.get(infer_dtype(sample), "ANY")


def as_table(frame: Any) -> Any:
    """What to give DuckDB. It shares the frame's data, and leaves the frame as it is."""
    import pandas as pd

    # Column by column, because reset_index would copy the index.
    levels = [frame.index.get_level_values(at) for at in index_levels(frame)]
    plain = frame.copy(deep=False)
    plain.index = pd.RangeIndex(len(frame))
    columns = [pd.Series(level, copy=False) for level in levels]
    columns += [column for _, column in plain.items()]
    readable = [each.astype("string") if needs_text(each.dtype) else each for each in columns]
    table = pd.DataFrame(dict(zip(column_names(frame), readable, strict=True)), copy=False)
    kinds = {getattr(dtype, "storage", dtype.name) for dtype in table.dtypes}
    if "pyarrow" in kinds and "object" not in kinds:  # Arrow refuses a column of mixed objects
        import pyarrow

        # From pandas, DuckDB would make a Python object of each text that Arrow holds.
        return pyarrow.Table.from_pandas(table, preserve_index=False)
    return table


def as_table_code(frame: Any, variable: str) -> str:
    """An expression that does what `as_table` does, with only the steps this frame needs."""
    code, names, levels = variable, column_names(frame), index_levels(frame)
    labels = [*(frame.index.names[at] for at in levels), *frame.columns]
    if levels:
        code += f".reset_index({'' if len(levels) == frame.index.nlevels else levels})"
    if labels != names:
        code += f".set_axis({names!r}, axis=1)"
    dtypes = [*(frame.index[:0].get_level_values(at).dtype for at in levels), *frame.dtypes]
    texts = {name: "string" for name, dtype in zip(names, dtypes, strict=True) if needs_text(dtype)}
    return f"{code}.astype({texts!r})" if texts else code
