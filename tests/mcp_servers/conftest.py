import pytest

import omni_nb as omni
from omni_nb.core.host import Host
from tests.mcp_servers.mcp_support import PLAIN


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setattr("omni_nb.agent._host", Host)
    monkeypatch.setattr("omni_nb.core.secrets._known", frozenset())


@pytest.fixture
def mcp():
    """`omni.MCP`, with each server closed after the test."""
    made = []

    def mcp(*args, **options):
        made.append(omni.MCP(*args, **options))
        return made[-1]

    yield mcp
    for server in made:
        server.close()


@pytest.fixture
def plain(mcp):
    return lambda **options: mcp(PLAIN, **{"name": "plain"} | options)
