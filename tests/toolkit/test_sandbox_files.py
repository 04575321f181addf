"""The Compose file is checked, and no container is run."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import omni_nb as omni

SANDBOX = Path(__file__).parents[2] / "evaluation/sandbox"
SERVICES = yaml.safe_load((SANDBOX / "compose.yaml").read_text())["services"]


def test_ports_are_on_loopback_and_the_code_has_no_folder_of_the_host():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
    assert "volumes" not in SERVICES["jupyter"]
    assert [name for name in SERVICES if "code" in SERVICES[name]["networks"]] == ["jupyter"]


def test_the_mcp_file_and_the_dockerfile_match_the_services():
    assert [server.name for server in omni.load_mcp(SANDBOX / "mcp.json")] == ["search", "browser"]
    for name, entry in json.loads((SANDBOX / "mcp.json").read_text())["mcpServers"].items():
        assert entry["url"] == f"http://{SERVICES[name]['ports'][0].rpartition(':')[0]}/mcp"
    stages = re.findall(r"^FROM \S+ AS (\w+)", (SANDBOX / "Dockerfile").read_text(), re.MULTILINE)
    assert stages == [each["build"]["target"] for each in SERVICES.values() if "build" in each]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on the PATH")
def test_compose_accepts_the_file_but_only_with_a_token():
    def config(token):
        env = os.environ | {"SANDBOX_TOKEN": token, "SEARXNG_SECRET": "s"}
        command = ["docker-compose", "config"]
        return subprocess.run(command, cwd=SANDBOX, env=env, capture_output=True, text=True)

    accepted, refused = config("abc"), config("")
    assert accepted.returncode == 0, accepted.stderr
    services = yaml.safe_load(accepted.stdout)["services"]
    assert services["jupyter"]["environment"] == {"JUPYTER_TOKEN": "abc"}
    assert refused.returncode and "Set SANDBOX_TOKEN" in refused.stderr
