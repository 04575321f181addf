"""Parsing a document in a child process, with a limit on its time and memory."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from contextlib import suppress
from functools import lru_cache

from omni_nb.core import secrets
from omni_nb.core.errors import ToolError
from omni_nb.toolkit.reading import formats

SECONDS, MEMORY = 60, 1000 * formats.MB

_ACCENTED = re.compile(r".[\u0300-\u036f]{1,3}")


def to_text(data: bytes, name: str, url: str = "", charset: str = "") -> str:
    try:
        is_plain = not formats.needs_parser(data, name, charset)
        text = formats.plain_text(data, charset) if is_plain else _parsed(data, name, url, charset)
    except formats.Unreadable as reason:
        raise ToolError(f"{url or name} {reason}") from None
    # So that `find` meets an accent however it was stored. Normalising it all can take hours.
    return _ACCENTED.sub(lambda found: unicodedata.normalize("NFC", found[0]), text)


@lru_cache(maxsize=4)  # so that turning to the next part does not parse it all again
def _parsed(data: bytes, *arguments: str) -> str:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as written:
        given.write(data)
        given.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-P", formats.__file__, *arguments],
            stdin=given,
            stdout=written,
            stderr=subprocess.DEVNULL,
            env=secrets.child_environment() | {"OPENBLAS_NUM_THREADS": "1"},
        )
        try:
            _watch(child)
        finally:
            child.kill()
            child.wait()
        written.seek(0)
        text = written.read().decode(errors="replace")
    if child.returncode == formats.REFUSED:
        raise formats.Unreadable(text)
    if child.returncode:
        raise formats.Unreadable("crashed its parser, or took all the memory that there was.")
    return text


def _watch(child: subprocess.Popen[bytes]) -> None:
    """Polled, because only Linux enforces a resource limit on memory."""
    import psutil

    deadline = time.monotonic() + SECONDS
    while child.poll() is None:
        if time.monotonic() > deadline:
            raise formats.Unreadable(f"takes more than {SECONDS} s to read, which is the limit.")
        with suppress(psutil.Error):
            if psutil.Process(child.pid).memory_info().rss > MEMORY:
                limit = f"{MEMORY // formats.MB:,} MB of memory"
                raise formats.Unreadable(f"takes more than {limit} to read, which is the limit.")
        time.sleep(0.02)
