"""The manual's examples run, and its links lead somewhere."""

import os
import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient

from tests.support.provider import Provider

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted([*CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/*.md")])
NOT_RUN = "<!-- not run:"  # on the line before a block, with the reason


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def examples(page, *, runnable):
    parsed = tokens(page)
    return [
        token.content
        for before, token in pairwise(parsed)
        if token.info == "python" and before.content.startswith(NOT_RUN) != runnable
    ]


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@named([page for page in PAGES if examples(page, runnable=True)])
def test_a_pages_examples_run_in_order_in_a_new_kernel(page, monkeypatch):
    cells = [nbformat.v4.new_code_cell(code) for code in examples(page, runnable=True)]
    # An example that names no model gets this one. It shows that the code runs, and no more.
    with Provider(["Noted."] * 100) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_MODEL", "compatible:stand-in")
        NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=200).execute()


@named([page for page in PAGES if examples(page, runnable=False)])
def test_examples_that_need_a_key_or_a_server_use_names_that_exist(page):
    import omni_nb as omni

    for code in examples(page, runnable=False):
        compile(code, page.name, "exec", flags=0x2000)  # with `await` allowed, as in a cell
        for module, name in re.findall(r"\b(omni|evals|toolkit|teams|policies)\.(\w+)", code):
            assert hasattr(omni if module == "omni" else getattr(omni, module), name), name


def anchors(page):
    parsed = tokens(page)
    titles = (b.content for a, b in pairwise(parsed) if a.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@named(PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    for address in (child.attrs.get("href") or child.attrs.get("src") for child in inline):
        if address and "://" not in address:
            file, _, anchor = address.partition("#")
            target = Path(os.path.normpath(page.parent / file)) if file else page
            assert target.exists(), address
            assert not anchor or anchor in anchors(target), address


def test_the_readme_lists_every_page():
    readme = (CHECKOUT / "README.md").read_text("utf-8")
    assert [page.name for page in CHECKOUT.glob("docs/*.md") if page.name not in readme] == []
