import pytest
from playwright.sync_api import expect

from tests.support.lab import KERNELS

STATES = {
    "streaming": ("'word ' * 10_000", ".omni-text", "word word"),
    "in a tool": ("call('hold')", ".omni-call", "running"),
    "at the gate": ("call('pay', amount=5)", ".omni-card", "Run pay?"),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("way", ["agent.run", "await agent.arun"])
@pytest.mark.parametrize("state", STATES)
def test_stop_halts_run_all_keeps_finished_work_and_leaves_a_valid_history(notebook, way, state):
    reply, selector, sign = STATES[state]
    setup = f"""
def look() -> str:
    "Look."
    return "Found it."
agent = make({{"go": [call("look"), {reply}], "next": "Carried on."}}, look, delay=0.05)"""
    book = notebook(setup, f"{way}('go')", "agent.run('next')")
    book.start_all()
    expect(book.output(1).locator(selector, has_text=sign)).to_be_visible()
    book.stop()
    book.wait()
    expect(book.output(1).locator(".omni-head")).to_contain_text("stopped")
    expect(book.output(1)).to_contain_text("Stopped. What had finished is kept.")
    expect(book.page.locator(".omni-widget")).to_have_count(0)
    assert book.value("[run.status for run in agent.history]") == ["stopped"]

    book.start(2)
    book.wait()
    expect(book.output(2)).to_contain_text("Carried on.")
    book.value("assert_valid(agent.model.requests[-1])")
    assert book.value("said(agent, 'tool')")[0] == "Found it."
    assert book.value("done") == []
