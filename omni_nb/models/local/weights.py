"""The child process that turns a hub name into a GGUF file on disk.

It is a process so that Stop can end a download, and the hub's settings are not the user's.
"""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any, Self

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import constants, errors

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json
from omni_nb.models.local import child, convert

DEFAULT = "Qwen/Qwen3-0.6B-GGUF"
DEFAULT_FILE = "Qwen3-0.6B-Q8_0.gguf"
FALLBACK = "HuggingFaceTB/SmolLM2-135M-Instruct"

_QUANTISATIONS = ("q4_k_m", "q8_0", "q4_0")  # in order of preference
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|-\d{5}-of-\d{5}")
_HUB_ERRORS = (OSError, httpx2.HTTPError, errors.EntryNotFoundError, errors.HFValidationError)


def find(order: Json) -> Json:
    if name := order["name"]:
        return {"path": str(_fetch(name))}
    default = f"{DEFAULT}/{DEFAULT_FILE}"
    # The refusal is remembered, so that later sessions neither wait nor change model unasked.
    refused = _cache(DEFAULT) / "unavailable"
    if _downloaded(DEFAULT, DEFAULT_FILE) or not refused.exists():
        try:
            return {"path": str(_fetch(default))}
        except OmniError:
            child.report(f"{DEFAULT} is not available; using {FALLBACK}", None)
    path = _fetch(FALLBACK)
    refused.touch()
    note = (
        f'It stands in for Qwen3-0.6B, which could not be downloaded ("local:{DEFAULT}" retries).'
    )
    return {"path": str(path), "note": note}


def _fetch(name: str) -> Path:
    owner, repository, *file = name.split("/", 2)
    repository = f"{owner}/{repository}"
    try:
        return _download(repository, file[0]) if file else _from_repository(repository)
    except _HUB_ERRORS as error:
        reason = str(error).strip().partition("\n")[0]
        raise OmniError(
            f"Could not get {name} from Hugging Face ({reason}). Check the name, the connection "
            'and, for a gated model, HF_TOKEN; or give a file, as "local:path/to/model.gguf".'
        ) from None


def _from_repository(repository: str) -> Path:
    converted = _cache(repository) / f"{repository.partition('/')[2]}.gguf"
    if converted.exists():
        return converted
    if cached := _best_gguf(_cached_files(repository)):
        return _download(repository, cached)
    files = hub.list_repo_files(repository)
    if file := _best_gguf(files):
        return _download(repository, file)
    if not set(convert.FILES) <= set(files):
        raise convert.unsupported(repository)
    config = _download(repository, "config.json")
    convert.check(config, repository)  # before gigabytes are spent on it
    for file in convert.FILES:
        _download(repository, file)
    child.report(f"Converting {converted.stem}", None)
    with FileLock(converted.with_suffix(".lock")):
        if not converted.exists():  # another process may have held the lock to do the same
            convert.to_gguf(config.parent, converted, child.report)
    return converted


def _best_gguf(files: list[str]) -> str | None:
    whole = sorted(f for f in files if f.endswith(".gguf") and not _NOT_A_WHOLE_MODEL.search(f))
    preferred = [file for kind in _QUANTISATIONS for file in whole if kind in file.lower()]
    return next(iter(preferred + whole), None)


def _cache(repository: str) -> Path:
    return hub.cached_assets_path("omni_nb", *repository.split("/"))


def _cached_files(repository: str) -> list[str]:
    snapshots = Path(
        constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots"
    )
    return [
        file.relative_to(snapshot).as_posix()
        for snapshot in snapshots.glob("*")
        for file in snapshot.rglob("*.gguf")
    ]


def _downloaded(repository: str, file: str) -> Path | None:
    path = hub.try_to_load_from_cache(repository, file)
    return Path(path) if isinstance(path, str) else None


def _download(repository: str, file: str) -> Path:
    bar: Any = partial(_Bar, f"{repository}/{file}")
    # Left to itself, the hub would ask the network whether a cached file is still the newest.
    return _downloaded(repository, file) or Path(
        hub.hf_hub_download(repository, file, tqdm_class=bar)
    )


class _Bar:
    """As much of tqdm as the hub uses. It reports each new per cent."""

    def __init__(self, name: str, total: int | None = None, initial: int = 0, **_: Any) -> None:
        self.name, self.total, self.n, self.percent = name, total, initial, -1
        self.update(0)

    def update(self, count: int | None = 1) -> None:
        self.n += count or 0
        if self.total and (percent := int(100 * self.n / self.total)) != self.percent:
            self.percent = percent
            size = f" ({self.total / 1e6:,.0f} MB)" if self.total > 1e6 else ""
            child.report(f"Downloading {self.name}{size}", min(percent, 100) / 100)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return lambda *_, **__: None  # the rest of tqdm is about drawing


if __name__ == "__main__":
    child.serve(find)
