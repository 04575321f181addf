"""Downloads, against a hub on loopback and an empty cache."""

import asyncio
import json

import psutil
import pytest

from omni_nb.core.errors import OmniError
from omni_nb.models.local import convert, engines
from omni_nb.models.local.weights import DEFAULT, DEFAULT_FILE, FALLBACK


@pytest.fixture(autouse=True)
def empty_cache(hub, tmp_path, monkeypatch):
    for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def fetch(name, progress=lambda text, fraction: None):
    return asyncio.run(engines._fetch(name, progress))


def test_the_default_is_downloaded_with_progress(hub, capfd):
    hub.files[f"{DEFAULT}/{DEFAULT_FILE}"] = b"qwen"
    fractions = []
    weights = fetch("", lambda text, fraction: fractions.append(fraction))
    assert (weights.path.read_bytes(), weights.note) == (b"qwen", "")
    assert fractions == [0, 1]
    assert capfd.readouterr() == ("", "")


def test_a_refused_default_falls_back_until_it_is_asked_for(hub):
    hub.files[f"{FALLBACK}/smol.gguf"] = b"smol"
    weights = fetch("")
    assert weights.path.read_bytes() == b"smol"
    assert "could not be downloaded" in weights.note

    hub.requests.clear()
    assert fetch("") == weights
    assert hub.requests == []

    hub.files[f"{DEFAULT}/{DEFAULT_FILE}"] = b"qwen"
    fetch(DEFAULT)
    assert fetch("").path.read_bytes() == b"qwen"


def test_a_repository_gives_its_best_file_unless_one_is_named(hub):
    for file in ("a-F16.gguf", "b-Q4_K_M.gguf", "a-mmproj-Q4_K_M.gguf"):
        hub.files[f"some/model/{file}"] = file.encode()
    assert fetch("some/model").path.name == "b-Q4_K_M.gguf"
    assert fetch("some/model/a-F16.gguf").path.name == "a-F16.gguf"


def test_other_safetensors_are_refused_before_their_download(hub):
    for file in convert.FILES:
        hub.files[f"some/bert/{file}"] = json.dumps({"model_type": "bert"}).encode()
    with pytest.raises(OmniError, match="only SmolLM2 models can be converted"):
        fetch("some/bert")
    assert not any("safetensors" in request for request in hub.requests)


def test_an_unknown_repository_is_a_clear_error():
    with pytest.raises(OmniError, match=r"Could not get no/such .*403.*Check the name"):
        fetch("no/such")


def test_stop_ends_a_stalled_download(hub, tmp_path):
    hub.files["some/model/model.gguf"] = b"weights"
    hub.flowing.clear()
    before = set(psutil.Process().children())
    downloaders = set()

    def stop(text, fraction):
        downloaders.update(set(psutil.Process().children()) - before)
        asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        fetch("some/model/model.gguf", stop)
    gone, alive = psutil.wait_procs(downloaders, timeout=30)
    assert gone
    assert not alive
    assert not list(tmp_path.rglob("*.incomplete"))
