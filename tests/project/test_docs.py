"""The manual's examples run, and its links lead somewhere."""

import functools
import os
import pkgutil
import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient

import omni_nb as omni
from omni_nb.testing import ScriptedModel
from tests.support.provider import Provider

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted([*CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/*.md")])
NOT_RUN = "<!-- not run:"  # on the line before a block, with the reason
NOT_PYTHON = re.compile(r"\.(py|jsonl?|csv|toml|html)$")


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
def test_examples_that_need_a_key_or_a_server_are_python(page):
    for code in examples(page, runnable=False):
        compile(code, page.name, "exec", flags=0x2000)  # with `await` allowed, as in a cell


def code_in(page):
    """Blocks of Python, and the code within sentences."""
    parsed = tokens(page)
    inline = (x for token in parsed for x in token.children or () if x.type == "code_inline")
    return "\n".join(x.content for x in (*inline, *(x for x in parsed if x.info == "python")))


@named(PAGES)
def test_every_dotted_name_exists(page):
    agent = omni.Agent(ScriptedModel(["Hello."]))
    roots = {"omni": omni, "omni_nb": omni, "agent": agent, "run": agent.run("Hi")}
    roots |= {name: getattr(omni, name) for name in omni._MODULES}
    roots |= {name: getattr(agent, name) for name in ("memory", "registry", "context", "history")}
    roots |= {"results": omni.evals.Results}
    missing = []
    for dotted in re.findall(rf"(?<![\w./\"'-])(?:{'|'.join(roots)})(?:\.\w+)+", code_in(page)):
        first, *names = dotted.split(".")
        try:
            if first == "omni_nb":
                pkgutil.resolve_name(dotted)
            else:
                functools.reduce(getattr, names, roots[first])
        except (AttributeError, ImportError):
            missing.append(dotted)
    attributes = "".join(x.read_text("utf-8") for x in CHECKOUT.glob("omni_nb/trace/*.py"))
    assert [x for x in missing if not (NOT_PYTHON.search(x) or f'"{x}' in attributes)] == []


@named(PAGES)
def test_every_source_file_that_is_named_exists(page):
    for name in re.findall(r"(?m)^(?:\w+/)+\w+\.py$", code_in(page)):
        assert any((CHECKOUT / x / name).exists() for x in ("", "omni_nb", "tests")), name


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
