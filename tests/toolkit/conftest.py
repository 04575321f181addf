import pandas as pd
import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call


@pytest.fixture
def sales():
    return pd.DataFrame({"region": ["north", "south", "north"], "amount": [10, 20, 30]})


@pytest.fixture
def agent_that_calls():
    """An agent whose model calls one tool with each text in turn. Every call is approved."""

    def make(tool, *texts, share=None, **options):
        calls = [call(tool, {"query" if tool == "sql" else "code": text}) for text in texts]
        options = {"approver": lambda call: True} | options
        agent = omni.Agent(ScriptedModel({"Go": [*calls, "Done."]}), **options)
        agent.share(**share or {})
        return agent

    return make
