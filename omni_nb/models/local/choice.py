"""What this computer can run: which model "local" means, and on how many threads."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import psutil

from omni_nb.core.errors import OmniError

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One model twice: as a published GGUF, and as the safetensors that we can convert.
BEST = ("ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf", "HuggingFaceTB/SmolLM3-3B")
MEMORY_FOR_BEST = 6e9  # bytes: its server holds 4 GB, and the notebook needs the rest

# All that "local" has ever meant, by the name that its runs carry.
DEFAULTS = {
    "local:SmolLM3-Q4_K_M": BEST[0],
    "local:SmolLM3-3B": BEST[1],
    "local:SmolLM2-135M-Instruct": TINY,
    "local:Qwen3-0.6B-Q8_0": "Qwen/Qwen3-0.6B-GGUF/Qwen3-0.6B-Q8_0.gguf",
}

_CGROUP = Path("/sys/fs/cgroup")


def why_not_best() -> str:
    """Empty if SmolLM3-3B fits. It goes by all the memory, so that the choice does not flicker."""
    if (have := memory()) >= MEMORY_FOR_BEST:
        return ""
    return f"it needs {MEMORY_FOR_BEST / 1e9:.0f} GB of memory, and there is {have / 1e9:.1f} GB"


def memory() -> int:
    """In bytes. A container sees its host's memory, and is killed at a limit of its own."""
    limits = [*_limit("memory.max"), *_limit("memory/memory.limit_in_bytes")]
    if (hub := os.environ.get("MEM_LIMIT", "")).isdecimal():  # JupyterHub's, and so Binder's
        limits.append(int(hub))
    return min([psutil.virtual_memory().total, *limits])


def threads() -> int:
    """One for each physical core that we may use. They spin as they wait, so more is far slower."""
    cores = [psutil.cpu_count(logical=False) or 1]
    if hasattr(os, "sched_getaffinity"):
        cores.append(len(os.sched_getaffinity(0)))
    quota = _limit("cpu.max") or [*_limit("cpu/cpu.cfs_quota_us"), *_limit("cpu/cpu.cfs_period_us")]
    if len(quota) == 2:
        cores.append(max(quota[0] // quota[1], 1))
    return setting("OMNI_LOCAL_THREADS", min(cores), least=1)


def setting(variable: str, default: int, *, least: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal() or int(text) < least:
        raise OmniError(f"{variable} is {text!r}. Set it to a whole number of {least} or more.")
    return int(text)


def is_smollm3(weights: Path) -> bool:
    return "smollm3" in weights.name.lower()


def _limit(file: str) -> list[int]:
    with suppress(OSError):
        return [int(word) for word in (_CGROUP / file).read_text().split() if word.isdecimal()]
    return []
