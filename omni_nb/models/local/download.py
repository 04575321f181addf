"""Downloads from Hugging Face that state their size, check the disk, and resume.

The hub's own function begins again after Stop, which is too much to lose of six gigabytes.
"""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub as hub
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from omni_nb.core.errors import OmniError
from omni_nb.models.local import child


def folder_of(repository: str) -> Path:
    return hub.cached_assets_path("omni_nb", *repository.split("/"))


def on_disk(repository: str, file: str) -> Path | None:
    """Our copy, or the one in the hub's cache. It asks no server whether there is a newer one."""
    theirs = hub.try_to_load_from_cache(repository, file)
    ours = folder_of(repository) / file
    return ours if ours.is_file() else Path(theirs) if isinstance(theirs, str) else None


def download(repository: str, files: Sequence[str], spare: float = 0) -> dict[str, Path]:
    """Where each file is. `spare` is the share of their size that must stay free afterwards."""
    found = {file: path for file in files if (path := on_disk(repository, file))}
    wanted = {file: _Download.of(repository, file) for file in files if file not in found}
    size, done = sum(x.size for x in wanted.values()), sum(x.done for x in wanted.values())
    whole = size + sum(path.stat().st_size for path in found.values())
    _check_disk(repository, size - done + whole * spare)
    meter = _Meter(f"Downloading {repository} ({_size(size)})", size, done)
    return found | {file: each.finish(meter) for file, each in wanted.items()}


def _check_disk(repository: str, needed: float) -> None:
    if (free := shutil.disk_usage(folder := folder_of(repository)).free) < needed:
        raise OmniError(
            f"{repository} needs {_size(needed)} on the disk of {folder}, which has {_size(free)} "
            "free. Make room, or set HF_HOME to a folder on another disk."
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"


@dataclass(frozen=True)
class _Download:
    url: str
    target: Path
    size: int
    etag: str  # of a large file, its SHA-256

    @classmethod
    def of(cls, repository: str, file: str) -> _Download:
        if ".." in Path(file).parts or Path(file).anchor:
            raise OmniError(f"{file!r} is not the name of a file in {repository}. Check it.")
        about = hub.get_hf_file_metadata(url := hub.hf_hub_url(repository, file))
        return cls(url, folder_of(repository) / file, about.size or 0, about.etag or "")

    @property
    def partial(self) -> Path:
        """Named for the version, so that the rest of a newer file is not added to an older."""
        version = re.sub(r"\W", "", self.etag)[:16]
        return self.target.with_name(f"{self.target.name}.{version}.partial")

    @property
    def done(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def finish(self, meter: Any) -> Path:
        meter.update(0)
        self.target.parent.mkdir(parents=True, exist_ok=True)
        with self.partial.open("ab") as file:
            http_get(
                self.url,
                file,
                resume_size=self.done,
                headers=build_hf_headers(),
                expected_size=self.size or None,
                tqdm_class=meter,
            )
        if re.fullmatch("[0-9a-f]{64}", self.etag) and self._digest() != self.etag:
            self.partial.unlink()
            raise OmniError(f"{self.target.name} was damaged on its way here. Try again.")
        return self.partial.replace(self.target)

    def _digest(self) -> str:
        with self.partial.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


class _Meter:
    """As much of tqdm as the hub uses. It is one bar for all the files, and tells each per cent."""

    def __init__(self, text: str, total: int, done: int) -> None:
        self.text, self.total, self.n, self.percent = text, total, done, -1

    def update(self, count: int | None = 1) -> None:
        self.n += count or 0
        if (percent := min(100 * self.n // max(self.total, 1), 100)) != self.percent:
            self.percent = percent
            child.report(self.text, percent / 100)

    def __call__(self, *_: object, **__: object) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return lambda *_, **__: None  # the rest of tqdm is about drawing
