import json
import sys
from pathlib import Path

import pytest

from omni_nb import cli, config
from omni_nb.config.importing import import_named
from tests.project.conftest import checkout, ctrl_c_works, like_a_user  # noqa: F401

SHOP = '''
import pathlib
import omni_nb as omni
from omni_nb.testing import ScriptedModel, call

def price(item: str) -> int:
    """The price of an item."""
    return 7

@omni.tool(unsafe=True)
def pay(amount: int) -> str:
    """Pay a bill."""
    with pathlib.Path("paid").open("a") as file:
        print(amount, file=file)
    return f"Paid {amount}."

def result(body):
    return "Result: " + body["messages"][-1]["content"]

def heard(body):
    return " | ".join(x["content"] for x in body["messages"] if x["role"] == "user")

script = {
    "Price": [call("price", item="tea"), result],
    "Pay": [call("pay", amount=7), result],
    "Story": "Once upon a time" + " and on" * 100_000,
    "Fail": RuntimeError("down"),
    "Echo": heard,
}
agent = omni.Agent(ScriptedModel(script, delay=0.002), name="clerk", assets=[price, pay])
'''


@pytest.fixture
def shop(like_a_user):  # noqa: F811
    """shop.py, with an agent that has a safe tool and an unsafe one."""
    Path("shop.py").write_text(SHOP)


@pytest.fixture(autouse=True)
def nothing_stays_imported(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]
    for cached in (config._resolved, config._builder, import_named):
        cached.cache_clear()


@pytest.fixture
def omni_nb(capsys):
    """The command, in this process. Gives its status, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = cli.main(list(arguments))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    run.json = lambda *arguments: [*map(json.loads, run(*arguments, "--json")[1].splitlines())]
    return run
