"""SmolLM3-3B on a real table. It is a large download, and each answer takes about a minute."""

from dataclasses import dataclass

import pytest
from sklearn.datasets import load_iris

import omni_nb as omni

pytestmark = pytest.mark.slow


@dataclass
class Mean:
    mean: float


@pytest.fixture(autouse=True)
def the_whole_computer(monkeypatch):
    monkeypatch.delenv("MEM_LIMIT")
    monkeypatch.delenv("OMNI_LOCAL_THREADS")
    monkeypatch.setattr("omni_nb.models.local.engines._found", {})


def test_it_computes_a_typed_answer_and_a_second_agent_finds_the_prefix_cached():
    iris = load_iris(as_frame=True).frame
    for column in ("petal length (cm)", "sepal width (cm)"):
        agent = omni.Agent("local", approver=lambda call: True)
        agent.share(iris=iris)
        run = agent.run(f"What is the mean of {column}?", output=Mean)
        assert run.value.mean == pytest.approx(iris[column].mean(), abs=0.01)
        assert ("SmolLM3" in run.model, run.unsupported) == (True, [])
    first = run._record.steps[0].finished.usage
    assert first.cached_tokens > first.input_tokens / 2


def test_the_users_own_tool_is_called():
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        return a * b

    run = omni.Agent("local", assets=[multiply]).run("Multiply 1234 by 5678.")
    assert [call.value for call in run.calls] == [7006652]
    assert "7006652" in run.text.replace(",", "")
