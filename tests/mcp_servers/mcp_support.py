import socket
import subprocess
import sys
from pathlib import Path

import omni_nb as omni
from omni_nb.testing import ScriptedModel
from tests.support.waiting import until

HERE = Path(__file__).parent
PLAIN = [sys.executable, "-S", str(HERE / "plain_server.py")]
SDK = [sys.executable, str(HERE / "sdk_server.py")]
KEY = "sesame-0123456789"


class Trial:
    """A scripted turn, a step for each reply, with all that it showed the model and the user."""

    def __init__(self, servers, *replies, **options):
        self.model, self.events = ScriptedModel([*replies, "Done."]), []
        self.agent = omni.Agent(
            self.model,
            assets=servers if isinstance(servers, list) else [servers],
            hooks=[self.events.append],
            **{"discovery": "static", "embedder": "none", "approver": "defer"} | options,
        )

    def run(self):
        self.outcome = self.agent.run("Go.")
        self.calls = self.outcome.calls
        self.results = [call.result for call in self.calls]
        return self

    def stop_at_progress(self):
        run = self.agent.start("Go.")
        until(lambda: self.progress, seconds=60)
        run.cancel()
        until(lambda: run.status == "stopped", seconds=60)

    def offered(self, step=0):
        return [tool["function"]["name"] for tool in self.model.requests[step].get("tools", [])]

    @property
    def notices(self):
        texts = [x.text for x in self.events if isinstance(x, omni.events.Notice)]
        return [text for text in texts if not text.startswith("Waiting for")]  # on a busy machine

    @property
    def progress(self):
        return [(x.text, x.fraction) for x in self.events if isinstance(x, omni.events.Progress)]


def run(servers, *replies, **options):
    return Trial(servers, *replies, **options).run()


class Web:
    """sdk_server.py on a loopback port that stays ours when it is restarted."""

    def __init__(self):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._start()

    def _start(self):
        descriptor = self._socket.fileno()
        self._process = subprocess.Popen([*SDK, str(descriptor)], pass_fds=[descriptor])

    def restart(self):
        self._process.kill()
        self._process.wait()
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._socket.close()
