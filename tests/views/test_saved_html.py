from html.parser import HTMLParser

import pandas as pd
import pytest

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call, think
from omni_nb.views.markup import markdown
from omni_nb.views.question import file_diff
from omni_nb.views.text import duration, visible
from tests.support.markup import MARKUP, agent_that_says


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def run_of(steps):
    def lookup(number: int) -> str:
        """Look a record up."""
        return f"Record {number}: " + "some words " * 18

    script = [*(call("lookup", number=number) for number in range(steps - 1)), "Done."]
    agent = omni.Agent(
        ScriptedModel(script), assets=[lookup], max_steps=steps + 1, context_tokens=200_000
    )
    run = agent.run("Read every record.")
    assert (run.status, len(run.calls)) == ("done", steps - 1)
    return run


def test_saved_output_grows_linearly_and_200_steps_are_under_a_megabyte():
    small, medium, large = (len(run_of(n)._repr_html_().encode()) for n in (50, 100, 200))
    assert (large - medium) / 100 == pytest.approx((medium - small) / 50, rel=0.03)
    assert large < 1_000_000


def test_a_late_turn_does_not_save_the_whole_conversation_again():
    agent = omni.Agent(ScriptedModel(lambda body: "word " * 200), context_tokens=200_000)
    sizes = [len(agent.run(f"Question {n}")._repr_html_()) for n in range(40)]
    assert sizes[39] == pytest.approx(sizes[10], rel=0.03)


def test_markup_in_any_field_of_any_view_stays_text():
    agent = agent_that_says(MARKUP, approver=lambda call: omni.Decision(False, MARKUP))
    run = agent.run(MARKUP)
    for view in (run, run.trace, agent.context, agent.history, agent.approvals):
        html = view._repr_html_()
        page = Page(html)
        assert "<script>" in page.text
        assert not page.tags & {"script", "img", "style", "svg"}
        assert page.attributes <= {"class", "style", "title", "open", "id"}
        assert "mathjax_ignore tex2jax_ignore" in html.partition(">")[0]


def test_a_run_shows_its_thinking_calls_window_and_trace():
    def prices(item: str) -> pd.DataFrame:
        """List prices."""
        return pd.DataFrame({"euros": [417]})

    script = [[think("Let me see."), call("prices", item="tea")], call("nope"), "It is **dear**."]
    run = omni.Agent(ScriptedModel(script), assets=[prices], instructions="Be brief.").run("Tea?")
    html = run._repr_html_()
    page = Page(html)
    for words in ("Let me see.", 'item="tea"', "417", "Be brief.", "Step 3", run.trace.id, "error"):
        assert words in page.text
    assert "<strong>dear</strong>" in html
    assert "table" in page.tags
    assert "button" not in page.tags


@pytest.mark.parametrize("address", ["javascript:alert(1)", "data:text/html,x", "file:///x"])
def test_only_web_and_mail_addresses_become_links(address):
    assert "a" not in Page(markdown(f"[here]({address})")).tags
    assert "a" in Page(markdown("[here](https://example.invalid)")).tags


def test_a_file_write_is_shown_as_a_diff(tmp_path):
    file = tmp_path / "notes.txt"
    assert "+new" in file_diff({"path": str(file), "content": "new"})
    file.write_text("kept\nold\n")
    assert file_diff({"path": str(file), "content": "kept\nnew\n"}).endswith(" kept\n-old\n+new")
    assert file_diff({"path": str(tmp_path), "content": "new"}) == ""


def test_characters_that_hide_text_are_spelled_out():
    assert visible("a\u202eb\x1b[2K") == "a\\u202eb\\x1b[2K"


def test_durations_are_short():
    assert [*map(duration, (0, 0.02, 0.9999, 600))] == ["<1 ms", "20 ms", "1.0 s", "10 min"]
