"""The child process that runs llama.cpp's HTTP server on loopback."""

from __future__ import annotations

import json
import os
import urllib.request
from pathlib import Path

import xllamacpp  # type: ignore[import-untyped]

from omni_nb.core.messages import Json
from omni_nb.models.local import child

_running: list[object] = []  # a server stops when it is collected


def start(order: Json) -> Json:
    settings = xllamacpp.CommonParams()
    settings.model.path, settings.n_ctx = order["path"], order["context"]
    settings.hostnames, settings.port, settings.api_keys = ["127.0.0.1"], 0, [order["key"]]
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = _threads()
    settings.verbosity = 1  # errors only, so the log neither grows nor holds a prompt
    # The defaults suit a shared server: 8 GiB of cache, and open to any web page.
    settings.cache_ram_mib = 128
    settings.ui = settings.endpoint_slots = settings.cors_credentials = False
    settings.cors_origins, settings.cors_origins_explicit = "http://127.0.0.1", True
    # This model was trained to call tools, but the template in its GGUF files leaves them out.
    if "smollm2-1.7b-instruct" in Path(order["path"]).name.lower():
        settings.chat_template = Path(__file__).with_name("smollm2.jinja").read_text("utf-8")

    try:
        _running.append(server := xllamacpp.Server(settings))
    except RuntimeError:
        raise SystemExit(1) from None  # a traceback would push llama.cpp's reason out of view
    properties = _properties(server.listening_address, order["key"])
    return {
        "url": server.listening_address,
        "context": properties["default_generation_settings"]["n_ctx"],
        "native_calls": properties["chat_template_caps"]["supports_tools"],
    }


def _threads() -> int:
    """About one for each physical core. They spin while they wait, so too many is far slower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(8, (cores or 1) // 2))


def _properties(url: str, key: str) -> Json:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"{url}/props", headers={"Authorization": f"Bearer {key}"})
    with direct.open(request, timeout=60) as response:
        return dict(json.load(response))


if __name__ == "__main__":
    child.serve(start)
