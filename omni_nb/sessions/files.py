"""Sessions as files: finding, closing and deleting them."""

from __future__ import annotations

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from omni_nb.core import events as e
from omni_nb.core.errors import OmniError
from omni_nb.journal.store import Journal, home
from omni_nb.memory.forgetting import erase
from omni_nb.memory.store import Shelf, _Source, hit_of
from omni_nb.runs.runner import Launcher
from omni_nb.search.documents import passages


def every_session() -> list[Path]:
    return sorted((home() / "sessions").glob("*.sqlite"))


def close(agent: Launcher) -> None:
    """Let go of a session's files now. Garbage collection would, but at no set time."""
    shelf = agent._conversation.shelf
    if shelf.is_indexed:
        shelf.index.close()
    with shelf.journal._lock:
        shelf.journal._db.close()


def delete(path: Path) -> None:
    """Remove a session, its index, and the cached vectors of its text.

    The journal goes last, so that a deletion that was cut short can be done again.
    """
    journal = Journal(path)  # it refuses a file that is not a session
    with closing(journal._db), _alone(journal):
        documents = _Source(journal, path.stem).after(0)
        _uncache((x.id, x.text[a:z].strip()) for x in documents for a, z in passages(x.text))
        for folder in (path.with_suffix(".index"), path.with_suffix(".locks")):
            if folder.is_symlink():
                folder.unlink()
            elif folder.exists():
                shutil.rmtree(folder)
    for ending in ("-wal", "-shm", ""):
        Path(f"{path}{ending}").unlink(missing_ok=True)


@contextmanager
def _alone(journal: Journal) -> Iterator[None]:
    """A program that has the session open would lose its next turns, and write the index again."""
    try:
        for statement in ("PRAGMA busy_timeout = 500", "PRAGMA locking_mode = EXCLUSIVE"):
            journal._db.execute(statement)
        journal._db.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        raise OmniError(
            f"Nothing was deleted: another program has {journal.path} open. Stop that kernel, "
            "chat or server first."
        ) from None
    yield


def _uncache(uses: Iterator[tuple[int, str]]) -> None:
    """By content. By id, it would take the vectors of other sessions too."""
    from omni_nb.search.cache import EmbeddingCache, _content

    if not (path := home() / "embeddings.sqlite").exists():
        return
    contents = [(document, _content(text)) for document, text in uses]
    try:
        with EmbeddingCache(path)._connect() as cache:
            cache.executemany("DELETE FROM vectors WHERE content = ?", [x[1:] for x in contents])
            cache.executemany("DELETE FROM uses WHERE document = ? AND content = ?", contents)
    except sqlite3.Error as error:
        if path.exists():  # a damaged one has been removed
            raise OmniError(
                f"Nothing was deleted: {path} cannot be changed ({error}). Delete that file, "
                "which is only a cache, and try again."
            ) from None


def archived(session: str) -> Iterator[tuple[Shelf, list[e.Remembered]]]:
    """Each archive in $OMNI_HOME that has messages of this session, with those messages."""
    condition = "kind = 'Remembered' AND json_extract(data, '$.source') = ?"
    for path in sorted((home() / "archives").glob("*.sqlite")):
        shelf = Shelf(Journal(path), path.stem, None)
        found = shelf.journal.select(condition, session)
        if notes := [x for x in found if isinstance(x, e.Remembered) and hit_of(x)]:
            yield shelf, notes


def unarchive(session: str) -> None:
    for shelf, notes in archived(session):
        for note in notes:
            erase(shelf, note)
