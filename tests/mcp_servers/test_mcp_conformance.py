"""The official client scenarios that need neither OAuth nor elicitation."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.mcp_servers.mcp_support import HERE
from tests.support.mcp_servers import conformance_command


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["initialize", "tools_call", "sse-retry"])
def test_conformance(scenario, tmp_path):
    client = shlex.join([sys.executable, str(HERE / "conformance_client.py")])
    options = ["--command", client, "--scenario", scenario, "--timeout", "120000"]
    done = subprocess.run(
        [*conformance_command(), "client", *options], cwd=tmp_path, capture_output=True, text=True
    )
    report = done.stdout + done.stderr
    assert done.returncode == 0, report
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", report), report
