"""Embeddings on disk, by model and content. Several processes can share the file."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from omni_nb.core.errors import OmniError
from omni_nb.search.vectors import Vectors

# No write-ahead log and zeroed free pages, so that a deleted vector is in no file.
_SETUP = """
PRAGMA secure_delete = ON;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS vectors (
    content BLOB, model TEXT, vector BLOB, PRIMARY KEY (content, model)
);
CREATE TABLE IF NOT EXISTS uses (
    document INTEGER, content BLOB, PRIMARY KEY (document, content)
) WITHOUT ROWID;
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class EmbeddingCache:
    """A cache that cannot be read or written just misses. Only `forget` has to succeed."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, model: str, texts: Iterable[str]) -> dict[str, Vectors]:
        found = {}
        query = "SELECT vector FROM vectors WHERE content = ? AND model = ?"
        with suppress(sqlite3.Error, OSError), self._connect() as database:
            for text in texts:
                if row := database.execute(query, (_content(text), model)).fetchone():
                    found[text] = np.frombuffer(row[0], np.float32)
        return found

    def put(
        self,
        model: str,
        vectors: Mapping[str, Vectors],
        uses: Iterable[tuple[int, str]] = (),
        still_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """`uses` pairs document ids with texts, so that `forget` works once the text is gone."""
        with suppress(sqlite3.Error, OSError), self._connect() as database:
            # Asked with the write lock held, so a `forget` elsewhere is either seen or comes after.
            database.execute("BEGIN IMMEDIATE")
            if still_wanted():
                database.executemany(
                    "INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)",
                    [(_content(text), model, vector.tobytes()) for text, vector in vectors.items()],
                )
                database.executemany(
                    "INSERT OR IGNORE INTO uses VALUES (?, ?)",
                    [(document, _content(text)) for document, text in uses],
                )

    def forget(self, documents: Iterable[int]) -> None:
        """Delete every model's vectors for these ids. Another index that has them loses a hit."""
        ids = [(document,) for document in documents]
        try:
            with self._connect() as database:
                used = "SELECT content FROM uses WHERE document = ?"
                database.executemany(f"DELETE FROM vectors WHERE content IN ({used})", ids)
                database.executemany("DELETE FROM uses WHERE document = ?", ids)
        except (sqlite3.Error, OSError) as error:
            if self._path.exists():
                raise OmniError(
                    f"Forgotten text may still have vectors in {self._path} ({error}). "
                    "Delete that file; it is only a cache."
                ) from error

    def forget_texts(self, uses: Iterable[tuple[int, str]]) -> None:
        """Delete by content. By id, it would take the vectors of other sessions too."""
        contents = [(document, _content(text)) for document, text in uses]
        try:
            with self._connect() as cache:
                cache.executemany(
                    "DELETE FROM vectors WHERE content = ?", [x[1:] for x in contents]
                )
                cache.executemany("DELETE FROM uses WHERE document = ? AND content = ?", contents)
        except sqlite3.Error as error:
            if self._path.exists():  # a damaged one has been removed
                raise OmniError(
                    f"Nothing was deleted: {self._path} cannot be changed ({error}). Delete that "
                    "file, which is only a cache, and try again."
                ) from None

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, timeout=10)) as database, database:
                database.executescript(_SETUP)
                yield database
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
                self._path.unlink(missing_ok=True)
            raise


def _content(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
