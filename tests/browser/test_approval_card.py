import pytest
from playwright.sync_api import expect

from tests.support.lab import KERNELS, Notebook

on_both_kernels = pytest.mark.parametrize("kernel", KERNELS)

ONE_BILL = "agent = make({'pay': [call('pay', amount=5), 'Finished.']})"
TWO_BILLS = "agent = make({'pay': [[call('pay', amount=5), call('pay', amount=6)], 'Finished.']})"
RUN = "run = agent.run('pay')"

KEEP_A_COPY = "card => { window.stale = card.cloneNode(true) }"
APPROVE_THE_COPY = """card => {
    card.after(stale);
    stale.querySelector("[data-act=approve]").click();
    stale.remove();
}"""


def edit(book, name, text):
    field = book.card.get_by_label(name)
    if not field.is_visible():
        book.card.get_by_text("Edit", exact=True).click()
    field.fill(text)


@on_both_kernels
@pytest.mark.parametrize(
    "way",
    [
        RUN,
        "await agent.arun('pay')",
        "for event in agent.stream('pay'): pass",
        "async for event in agent.astream('pay'): pass",
        "agent.start('pay').wait()",
        "%%agent\npay",
    ],
)
def test_clicks_arrive_while_run_all_is_blocked(notebook, way):
    book = notebook(
        f"%reload_ext omni_nb\n{TWO_BILLS}", way, "done.append('a')", "done.append('b')"
    )
    book.start_all()
    for amount in "56":
        expect(book.card.locator(".omni-proposal")).to_contain_text(amount)
        book.press("Approve")
    book.finish()
    assert book.value("done") == [5, 6, "a", "b"]
    assert book.value("[row.by for row in agent.approvals]") == ["person", "person"]
    expect(book.page.locator(".omni-widget")).to_have_count(0)


@on_both_kernels
def test_a_started_run_asks_while_the_kernel_is_idle(notebook):
    book = notebook(ONE_BILL, "agent.start('pay')")
    book.run_all()
    book.press("Approve")
    expect(book.output(1).locator(".omni-head")).to_contain_text("done")
    assert book.value("done") == [5]


def test_the_card_highlights_code_and_says_why_it_asks(notebook):
    book = notebook(
        "agent = make([call('python', code='import os'), 'No.']); agent.share(x=1)", RUN
    )
    book.start_all()
    expect(book.card).to_contain_text("This tool can run code.")
    expect(book.card.locator("span", has_text="import")).to_have_css("color", "rgb(154, 99, 224)")
    book.press("Deny")
    book.finish()


def test_a_file_change_is_a_diff_and_a_denial_tells_the_model_why(notebook, lab):
    (lab.root / "menu.txt").write_text("tea\nmilk\n")
    setup = """
@omni.tool(unsafe=True)
def write(path: str, content: str):
    "Write a file."
    done.append(path)
agent = make([call("write", path="menu.txt", content="tea\\nrum\\n"), "Sorry."], write)"""
    book = notebook(setup, RUN)
    book.start_all()
    expect(book.card).to_contain_text(" tea\n-milk\n+rum")
    book.card.get_by_label("Reason for denying").fill("No rum.")
    book.press("Deny")
    book.finish()
    assert book.value("done") == []
    assert "No rum." in book.value("agent.model.requests[-1]['messages'][-1]['content']")


def test_the_toolkits_write_is_compared_with_the_file_in_its_own_folder(notebook, lab):
    (lab.root / "bar").mkdir()
    (lab.root / "bar/list.txt").write_text("tea\nmilk\n")
    (lab.root / "list.txt").write_text("another file\n")
    setup = """
script = ScriptedModel([call("write_file", path="list.txt", content="tea\\nrum\\n"), "Done."])
agent = omni.Agent(script, assets=omni.toolkit.files("bar"))"""
    book = notebook(setup, RUN)
    book.start_all()
    expect(book.card).to_be_visible()
    assert " tea\n-milk\n+rum" in book.card.text_content()
    book.press("Approve")
    book.finish()
    assert (lab.root / "bar/list.txt").read_text() == "tea\nrum\n"


@on_both_kernels
def test_a_bad_edit_asks_again_and_keeps_what_was_typed(notebook):
    book = notebook(ONE_BILL, RUN)
    book.start_all()
    for text, problem in [("{", "not valid JSON"), ('"many"', "integer")]:
        edit(book, "amount", text)
        book.press("Approve")
        expect(book.card.get_by_role("alert").last).to_contain_text(problem)
        expect(book.card.get_by_label("amount")).to_have_value(text)
    edit(book, "amount", "7")
    book.press("Approve with edits")
    book.finish()
    assert book.value("done") == [7]
    assert book.value("[row.decision for row in agent.approvals]") == ["edited"]


def test_allowing_a_tool_lasts_until_the_kernel_restarts(restartable):
    book = restartable(TWO_BILLS, RUN)
    book.start_all()
    book.press("Allow until restart")
    book.finish()
    assert book.value("[row.by for row in agent.approvals]") == ["person", "allowance"]
    book.restart()
    book.start_all()
    for amount in "56":
        expect(book.card.locator(".omni-proposal")).to_contain_text(amount)
        book.press("Deny")
    book.finish()
    assert book.value("done") == []


@on_both_kernels
def test_a_repeat_says_when_it_ran_and_offers_the_recorded_result(notebook):
    book = notebook(ONE_BILL, RUN)
    for button, paid in [("Approve", [5]), ("Use the recorded", [5]), ("Run again", [5, 5])]:
        book.start_all()
        if button != "Approve":
            expect(book.card).to_contain_text("This call already ran at 20")
            expect(book.card).to_contain_text("Paid 5.")
        book.press(button)
        book.finish()
        assert book.value("done") == paid


def test_one_click_reuses_every_recorded_result(notebook):
    book = notebook(TWO_BILLS, RUN)
    for button in ("Allow until restart", "Use recorded results for all"):
        book.start_all()
        book.press(button)
        book.finish()
    assert book.value("done") == [5, 6]


def test_the_card_works_by_keyboard_alone(notebook):
    book = notebook(TWO_BILLS, RUN)
    keys = book.page.keyboard

    def tab_to(*controls):
        for control in controls:
            keys.press("Tab")
            expect(control).to_be_focused()

    card = book.page.get_by_role("group", name="Approval for pay")
    fold, approve = card.locator("summary"), card.get_by_role("button", name="Approve")
    book.start_all()
    expect(card).to_be_focused()
    expect(card.get_by_role("alert")).to_contain_text("Run pay?")
    keys.press("Enter")  # a stray key decides nothing
    tab_to(fold)
    keys.press("Enter")
    tab_to(card.get_by_role("textbox", name="amount"))
    keys.press("ControlOrMeta+a")
    keys.type("8")
    tab_to(approve)
    keys.press("Enter")

    expect(card.locator(".omni-proposal")).to_contain_text("6")
    expect(card).to_be_focused()
    allow = card.get_by_role("button", name="Allow until restart")
    tab_to(fold, approve, allow, card.get_by_role("textbox", name="Reason for denying"))
    keys.type("add a bad xxx")  # each letter is also one of JupyterLab's shortcuts
    keys.press("Enter")
    book.finish()
    assert book.value("done") == [8]
    assert book.value("agent.approvals[-1].reason") == "add a bad xxx"
    assert len(book.cells()) == 2


@on_both_kernels
def test_a_double_click_does_not_approve_the_next_card(notebook):
    book = notebook(TWO_BILLS, RUN)
    book.start_all()
    book.press("Approve")
    expect(book.card.locator(".omni-proposal")).to_contain_text("6")
    book.card.get_by_role("button", name="Approve").hover()
    book.page.mouse.down(click_count=2)
    book.page.mouse.up(click_count=2)
    book.press("Deny")
    book.finish()
    assert book.value("done") == [5]


@on_both_kernels
def test_a_stale_card_decides_nothing(notebook):
    book = notebook(TWO_BILLS, RUN)
    book.start_all()
    book.card.evaluate(KEEP_A_COPY)
    book.press("Approve")
    expect(book.card.locator(".omni-proposal")).to_contain_text("6")
    book.card.evaluate(APPROVE_THE_COPY)
    book.press("Deny")
    book.finish()
    assert book.value("done") == [5]


def test_two_tabs_that_both_approve_run_the_call_once(notebook, lab):
    book = notebook(TWO_BILLS, "run = agent.start('pay')")
    book.run_all()
    expect(book.card).to_be_visible()
    book.save()
    other = Notebook(lab, book.name)
    # The second tab is slow: it still shows the first card after that has been decided.
    other.card.evaluate(KEEP_A_COPY)
    book.press("Approve")
    expect(other.card.locator(".omni-proposal")).to_contain_text("6")
    other.card.evaluate(APPROVE_THE_COPY)
    other.press("Deny")
    expect(book.output(1).locator(".omni-head")).to_contain_text("done")
    other.page.close()
    assert book.value("done") == [5]


@on_both_kernels
def test_a_card_that_run_all_has_scrolled_past_comes_into_view(notebook):
    book = notebook(ONE_BILL, RUN, *["# filler\n" * 30] * 12)
    book.start_all()
    expect(book.card).to_be_in_viewport()
    book.page.wait_for_timeout(3500)  # JupyterLab's own scroll can come after the card
    expect(book.card).to_be_in_viewport(timeout=500)
    book.press("Approve")
    book.finish()
    assert book.value("done") == [5]


def test_a_decision_from_code_takes_the_card_away(notebook):
    book = notebook(
        "agent = make([call('pay', amount=5), call('hold'), 'Finished.'])",
        "run = agent.start('pay')",
        "agent.approve(run.pending[0].id)",
    )
    book.run(0, 1)
    expect(book.card).to_be_visible()
    book.run(2)
    expect(book.output(1)).to_contain_text("Paid 5.")
    expect(book.card).to_have_count(0)
    book.value("run.cancel()")


def test_with_no_answer_in_time_the_run_waits_and_says_how_to_go_on(notebook):
    book = notebook(
        "agent = make([call('pay', amount=5)], policies=[omni.policies.timeouts(approval=0.3)])",
        RUN,
    )
    book.run_all()
    expect(book.output(1)).to_contain_text(book.value("f'agent.approve(\"{run.pending[0].id}\")'"))
    assert book.value("[run.status, done]") == ["waiting", []]


@on_both_kernels
@pytest.mark.parametrize("way", [RUN, "await agent.arun('pay')"])
def test_where_widgets_cannot_answer_it_asks_with_input(notebook, way):
    deaf = """
from unittest.mock import patch
omni_nb.notebook.live.GREETING_SECONDS = 0.3
with patch("omni_nb.notebook.panel.Panel._receive"):
    """
    book = notebook(ONE_BILL, deaf + way, "done.append('next')")
    book.start_all()
    expect(book.output(1).locator(".jp-Stdin-prompt")).to_contain_text("Run pay?")
    expect(book.card).to_have_count(0)
    book.answer_prompt('e {"amount": 9}')
    book.finish()
    assert book.value("done") == [9, "next"]
