"""The first notebook, as a new user meets it: Run All, and a card for each piece of code."""

import shutil

from playwright.sync_api import expect

from tests.support.lab import CHECKOUT, Notebook


def open_quickstart(lab):
    shutil.copytree(CHECKOUT / "notebooks/recordings", lab.root / "recordings", dirs_exist_ok=True)
    saved = (CHECKOUT / "notebooks/01_quickstart.ipynb").read_text("utf-8")
    (lab.root / "quickstart.ipynb").write_text(saved.replace('"python3"', '"ipykernel7"'), "utf-8")
    return Notebook(lab, "quickstart.ipynb")


def run_all_approving(book):
    book.start_all()
    for code in ("groupby", "corr", "scatter"):
        expect(book.card).to_contain_text(code)
        book.card.locator("[data-act=approve]").click()
    book.finish()
    return book.value("[[x.status, x.model, x.unsupported] for x in agent.history][-3:]")


def test_three_questions_are_answered_by_approved_code_also_after_a_restart(lab):
    book, answered = open_quickstart(lab), [["done", "local:SmolLM3-3B", []]] * 3
    assert run_all_approving(book) == answered
    book.restart()
    assert run_all_approving(book) == answered
    assert "13.74" in str(book.cells()) and "image/png" in str(book.cells())
    book.close()
