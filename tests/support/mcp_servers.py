"""Real MCP servers for tests. Those written for Node.js are installed on first use."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

CACHE = Path(__file__).parents[2] / ".node_cache"
FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"
CONFORMANCE = "@modelcontextprotocol/conformance@0.1.16"


def git_command(repo):
    """mcp-server-git, confined to one repository. Its tools still take `repo_path`."""
    return [sys.executable, "-m", "mcp_server_git", "--repository", str(repo)]


def filesystem_command(folder):
    """The reference filesystem server, confined to one folder."""
    return ["node", _npm_program(FILESYSTEM), str(folder)]


def conformance_command():
    """The official conformance suite, which crashes on Node.js 20."""
    return [_node_22(), _npm_program(CONFORMANCE)]


def _npm_program(package):
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This needs Node.js and npm.")
    name, _, version = package.rpartition("@")
    folder = CACHE / f"{name.split('/')[-1]}-{version}"
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
    _install(folder, ["npm", "install", "--ignore-scripts", *quiet, "--prefix", folder, package])
    return str(folder / "node_modules" / name / "dist" / "index.js")


def _node_22():
    if node := shutil.which("node"):
        version = subprocess.check_output([node, "--version"], text=True)
        if int(version.removeprefix("v").split(".")[0]) >= 22:
            return node
    folder = CACHE / "node-22"
    if not shutil.which("micromamba"):
        pytest.fail("Put Node.js 22 or later on the PATH, or micromamba, which will fetch it.")
    channel = ["--override-channels", "--channel", "conda-forge"]
    _install(folder, ["micromamba", "create", "--yes", *channel, "--prefix", folder, "nodejs=22"])
    return str(folder / "bin" / "node")


def _install(folder, command):
    CACHE.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".installed").exists():
            shutil.rmtree(folder, ignore_errors=True)  # what an interrupted attempt left
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            (folder / ".installed").touch()
