import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel
from tests.agent.conftest import every_request_is_valid, spawn  # noqa: F401


@pytest.fixture
def use():
    """Have an agent make some calls, one a step, with each of them approved."""

    def use(assets, *calls, **options):
        assets = assets if isinstance(assets, list) else [assets]
        options = {"approver": lambda call: True, "embedder": "none"} | options
        return omni.Agent(ScriptedModel([*calls, "Done."]), assets=assets, **options).run("Go.")

    return use
