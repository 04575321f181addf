import os

import pytest

SETTINGS = ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "OPENAI_REASONING_EFFORT")

# No test may reach a real provider, whatever is set in the shell that runs it.
for name in (*SETTINGS, "API_KEY", "BASE_URL", "MODEL"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def omni_home(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNI_HOME", str(tmp_path / "omni"))
    return tmp_path / "omni"
