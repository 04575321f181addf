import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2


@contextmanager
def lab(*arguments):
    """Yield a client for the server, found as `jupyter server list` would find it."""
    command = [sys.executable, "-m", "omni_nb", "lab", *arguments, "--no-browser", "--port=0"]
    with subprocess.Popen([*command, "--ip=127.0.0.1"], stdin=subprocess.DEVNULL) as child:
        try:
            details = Path(f".settings/JUPYTER_RUNTIME_DIR/jpserver-{child.pid}.json")
            while not (details.exists() and details.read_text().endswith("}")):
                assert child.poll() is None, "JupyterLab ended"
                time.sleep(0.1)
            server = json.loads(details.read_text())
            headers = {"Authorization": f"token {server['token']}"}
            retrying = httpx2.HTTPTransport(retries=8)  # the file is written before it listens
            with httpx2.Client(
                base_url=server["url"], headers=headers, transport=retrying, timeout=60
            ) as client:
                yield client
        finally:
            child.terminate()


def test_it_opens_the_quickstart_and_keeps_a_users_edits(checkout):
    edited = Path("my notes/02_approvals.ipynb")
    edited.parent.mkdir()
    edited.write_text("my own work")
    with lab("my notes") as client:
        page = client.get("/", follow_redirects=True)
        notebook = client.get("/api/contents/01_quickstart.ipynb").json()
        stranger = httpx2.get(client.base_url.join("/api/contents"))
    assert page.url.path == "/lab/tree/01_quickstart.ipynb"
    assert notebook["content"]["cells"][0]["source"].startswith("# Quickstart")
    assert stranger.status_code == 403
    assert edited.read_text() == "my own work"
    shipped = {path.name for path in checkout.glob("notebooks/[0-9]*.ipynb")}
    assert {path.name for path in edited.parent.glob("*.ipynb")} == shipped

    settings = json.loads(re.search(r'id="jupyter-config-data"[^>]*>([^<]*)', page.text)[1])
    assert settings["news"] == {"disabled": True}
    assert settings["extensionManager"]["can_install"] is False


def test_a_folder_that_is_a_file_is_an_error():
    Path("taken").touch()
    command = [sys.executable, "-m", "omni_nb", "lab", "taken"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "taken" in done.stderr and "Traceback" not in done.stderr
