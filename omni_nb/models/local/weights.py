"""The child process that turns a hub name into a GGUF file on disk.

It is a process so that Stop can end a download, and the hub's settings are not the user's.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import constants, errors

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json
from omni_nb.models.local import child, convert
from omni_nb.models.local.choice import BEST, TINY, why_not_best
from omni_nb.models.local.download import download, folder_of, on_disk

_QUANTISATIONS = ("q4_k_m", "q8_0", "q4_0")  # in order of preference
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|-\d{5}-of-\d{5}")
_HUB_ERRORS = (OSError, httpx2.HTTPError, errors.EntryNotFoundError, errors.HFValidationError)


def find(order: Json) -> Json:
    if name := order["name"]:
        return {"path": str(_fetch(name))}
    if not (why := why_not_best()):
        try:
            return {"path": str(_best())}
        except OmniError as error:
            why = str(error).removesuffix(".")
    note = f"It stands in for SmolLM3-3B: {why}."
    child.report(f"Using {TINY}. {note}", None)
    return {"path": str(_fetch(TINY)), "note": note}


def _best() -> Path:
    published, safetensors = BEST
    if not _converted(safetensors).exists():
        with suppress(_Refused):
            return _fetch(published)
    return _fetch(safetensors)


class _Refused(OmniError):
    """The hub will not give a file. A download that broke off is better resumed than replaced."""


def _fetch(name: str) -> Path:
    owner, repository, *file = name.split("/", 2)
    repository = f"{owner}/{repository}"
    try:
        # Another process may be fetching the same, and then this one finds it done.
        with FileLock(folder_of(repository) / "fetching.lock"):
            return _one_file(repository, file[0]) if file else _from_repository(repository)
    except _HUB_ERRORS as error:
        reason = str(error).strip().partition("\n")[0]
        kind = _Refused if isinstance(error, errors.HfHubHTTPError) else OmniError
        raise kind(
            f"Could not get {name} from Hugging Face ({reason}). Check the name, the connection "
            'and, for a gated model, HF_TOKEN; or give a file, as "local:path/to/model.gguf". '
            "What has arrived is kept."
        ) from None


def _one_file(repository: str, file: str) -> Path:
    return on_disk(repository, file) or download(repository, [file])[file]


def _converted(repository: str) -> Path:
    return folder_of(repository) / f"{repository.partition('/')[2]}.gguf"


def _from_repository(repository: str) -> Path:
    if (converted := _converted(repository)).exists():
        return converted
    if cached := _best_gguf(_cached_files(repository)):
        return _one_file(repository, cached)
    files = hub.list_repo_files(repository)
    if file := _best_gguf(files):
        return _one_file(repository, file)
    shards = sorted(file for file in files if re.fullmatch(r"model[-\w]*\.safetensors", file))
    if not (shards and set(convert.FILES) <= set(files)):
        raise convert.unsupported(repository)
    convert.check(_one_file(repository, "config.json"), repository)  # before gigabytes are spent
    sources = download(repository, [*convert.FILES, *shards], spare=convert.LARGEST_SHARE)
    convert.to_gguf(sources, converted, child.report)
    for path in sources.values():
        if path.parent == converted.parent:  # the hub's own cache is the user's to clear
            path.unlink()
    return converted


def _best_gguf(files: list[str]) -> str | None:
    whole = sorted(f for f in files if f.endswith(".gguf") and not _NOT_A_WHOLE_MODEL.search(f))
    preferred = [file for kind in _QUANTISATIONS for file in whole if kind in file.lower()]
    return next(iter(preferred + whole), None)


def _cached_files(repository: str) -> list[str]:
    snapshots = Path(
        constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots"
    )
    return [
        file.relative_to(folder).as_posix()
        for folder in (folder_of(repository), *snapshots.glob("*"))
        for file in folder.rglob("*.gguf")
    ]


if __name__ == "__main__":
    child.serve(find)
