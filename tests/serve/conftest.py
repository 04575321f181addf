import os
import threading

import pytest

import omni_nb as omni
from tests.support.served import Served


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", f"127.0.0.1,localhost,{os.environ.get('no_proxy', '')}")
    monkeypatch.delenv("OMNI_SERVE_TOKEN", raising=False)


@pytest.fixture
def serve():
    """Gives a function that takes the arguments of `omni.serve.app`."""
    servers = []

    def serve(agents, **options):
        servers.append(Served(agents, **options))
        return servers[-1]

    yield serve
    for server in servers:
        server.close()


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @omni.tool(unsafe=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"Paid {amount}."

    return pay


@pytest.fixture
def hold():
    """A tool that runs until `hold.release` is set."""

    def hold() -> str:
        hold.entered.set()
        try:
            while not hold.release.wait(0.01):
                pass
        finally:
            hold.left.set()
        return "Released."

    hold.entered, hold.release, hold.left = (threading.Event() for _ in range(3))
    yield hold
    hold.release.set()
