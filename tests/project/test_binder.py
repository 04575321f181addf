"""binder/ as repo2docker would use it, in a clean environment in place of a container."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
import pytest

MEMORY = 2 * 1000**3
# The way to the package index and the model hub. Nothing else of this environment is passed on.
NETWORK = ("PIP_", "UV_", "HF_HUB_", "HF_ENDPOINT", "SSL_", "REQUESTS_CA", "CURL_CA")


@pytest.fixture
def image(checkout, tmp_path):
    """Start a command as Binder would, after its build steps."""
    home, venv = tmp_path / "home", tmp_path / "venv"
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=checkout, text=True)
    for name in filter(None, listed.split("\0")):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(checkout / name, home / name)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(NETWORK) or name.lower().endswith("_proxy")
    } | {"HOME": str(home), "PATH": f"{venv}/bin:/usr/bin:/bin"}
    subprocess.check_call([sys.executable, "-m", "venv", venv])
    for step in (["pip", "install", "-qr", "binder/requirements.txt"], ["binder/postBuild"]):
        subprocess.check_call(step, cwd=home, env=environment, stdin=subprocess.DEVNULL)

    def start(*command):
        offline = environment | {"HF_HUB_OFFLINE": "1"}  # so a model that was not fetched fails
        return psutil.Popen(["binder/start", *command], cwd=home, env=offline)

    start.home = home
    return start


def memory_of(*parents):
    total = 0
    for process in (each for parent in parents for each in [parent, *parent.children(True)]):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def first_page(home):
    for _ in range(300):
        with suppress(OSError, StopIteration, ValueError):
            server = json.loads(next(home.rglob("jpserver-*.json")).read_text())
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.add_handler(urllib.request.HTTPCookieProcessor())
            return direct.open(f"{server['url']}?token={server['token']}").url
        time.sleep(0.2)
    raise AssertionError("JupyterLab did not start.")


@pytest.mark.slow
def test_the_image_opens_the_quickstart_and_runs_every_notebook_in_2_gb(image):
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    lab, peaks = image("jupyter", "lab", *options), {}
    try:
        assert "/lab/tree/notebooks/01_quickstart.ipynb" in first_page(image.home)
        for notebook in sorted(image.home.glob("notebooks/*.ipynb")):
            run = image("jupyter", "execute", "--inplace", notebook)
            while run.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peaks[notebook.name] = max(peaks.get(notebook.name, 0), memory_of(lab, run))
                time.sleep(0.1)
            assert run.returncode == 0, notebook.name
    finally:
        lab.terminate()
        lab.wait(30)
    print(*(f"{name}: {peak / 1e6:,.0f} MB" for name, peak in peaks.items()), sep="\n")
    assert max(peaks.values()) < MEMORY, peaks
    [quickstart, typed] = (next(image.home.glob(f"notebooks/0{n}*")).read_text() for n in "17")
    assert "Recorded from local:SmolLM3-3B" in quickstart and "SmolLM2-135M" in typed
