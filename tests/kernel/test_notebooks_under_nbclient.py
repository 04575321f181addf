"""A scheduled notebook: each execution has a new kernel, no cell ids, and nobody watching."""

import json
import os
import re

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

from tests.support.lab import KERNELS, kernel_environment

SETUP = """
import json, omni_nb as omni, pandas as pd
from omni_nb.testing import ScriptedModel, call
%load_ext omni_nb
# IPython keeps a cell with a magic and the word "paste" out of `In`, so its numbers drift.

def make(session=None, **options):
    model = ScriptedModel(lambda body: "Re: " + body["messages"][-1]["content"][-20:])
    return omni.Agent(model, session=session, **options)

def report(agent):
    said = [message.text for message in agent.context.message_queue if message.role == "user"]
    counts = {"turns": len(agent.history), "asked": len(agent.model.requests)}
    print(json.dumps({"said": said, **counts}))

same, loop, order, deleted, pasted = map(make, ["same", "loop", "order", "deleted", "pasted"])
"""
SAME = {"one": "same.run('one')", "two": "same.run('two');", "same": "report(same)"}
BUILT = {"built": "built = make('built'); built.run('only'); report(built)"}
LOOP = {"loop": "for n in range(times): loop.run(f'n={n}')\nreport(loop)"}
FIRST = {
    **SAME,
    **BUILT,
    "times": "times = 3",
    **LOOP,
    **{f"order {name}": f"order.run('{name}')" for name in "ab"},
    **{f"deleted {name}": f"deleted.run('{name}')" for name in "abc"},
    "original": "pasted.run('p')",
}
SECOND = {
    **SAME,
    **BUILT,
    "times": "times = 1",
    **LOOP,
    **{f"order {name}": f"order.run('{name}')" for name in "ba"},
    "order": "report(order)",
    **{f"deleted {name}": f"deleted.run('{name}')" for name in "ac"},
    "deleted": "report(deleted)",
    "original": "pasted.run('p')",
    "copy": "pasted.run('p')",
    "pasted": "report(pasted)",
    "context": "same.context",
    "kept": "kept = make().run('kept')",
    "shown again": "kept",
    "gate": """
done = []
gated = omni.Agent(
    ScriptedModel([call("wipe"), "Wiped."]),
    assets=[omni.Tool("wipe", "Wipe.", {}, lambda: done.append(1), unsafe=True)],
)
waiting = gated.run("wipe")
print(waiting.status, done)""",
    "resume": "gated.approve(waiting.pending[0].id); print(gated.resume().status, done)",
    "start": "slow = omni.Agent(ScriptedModel(['a b c the end'], delay=0.1)).start('go')",
    "wait": "slow.wait();",
    "arun": "await make().arun('async')",
    "prints": "print('a private', 'note')",
    "fails": "1 / 0",
    "unasked": "plain = make(); plain.run('why?'); report(plain)",
    "asked": "told = make(); told.run('why?', cells=3); report(told)",
    "frame": "agent, df = make(), pd.DataFrame({'height': [1]})",
    "magic": "%%agent\nDescribe {df} as {{json}}",
    "magic sent": "print(json.dumps(agent.model.requests[0]['messages']))",
    "magic typo": "%%agent\nDescribe {dff}",
    "magic name": "%%agent df\nHello",
    "magic usage": "%%agent --cell\nHello",
    "cell count": "agent.run('why?', cells=-1)",
}


def execute(folder, kernel, name, sources):
    book = nbformat.v4.new_notebook(
        cells=[*map(nbformat.v4.new_code_cell, [SETUP, *sources.values()])]
    )
    own = {"OMNI_HOME": str(folder), "IPYTHONDIR": str(folder), "JPY_SESSION_NAME": name}
    client = NotebookClient(book, timeout=120, allow_errors=True)
    client.execute(env=os.environ | own | kernel_environment(kernel))
    assert not book.cells[0].outputs
    return book


@pytest.fixture(scope="module", params=KERNELS)
def book(request, tmp_path_factory):
    """The second execution of a notebook that was edited and renamed after its first."""
    folder = tmp_path_factory.mktemp("scheduled")
    execute(folder, request.param, "draft.ipynb", FIRST)
    return execute(folder, request.param, "final.ipynb", SECOND)


@pytest.fixture
def cells(book):
    return dict(zip(SECOND, book.cells[1:], strict=True))


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.output_type == "stream")


def reported(cell):
    return json.loads(printed(cell))


def drawn(cell):
    return [output.data for output in cell.outputs if "data" in output]


def test_a_second_run_all_replaces_the_turns_and_asks_anew(cells):
    assert reported(cells["same"]) == {"said": ["one", "two"], "turns": 4, "asked": 2}
    assert "2 earlier turns set aside" in drawn(cells["one"])[0]["text/html"]


def test_an_agent_built_in_the_cell_replaces_that_cells_turn(cells):
    assert reported(cells["built"]) == {"said": ["only"], "turns": 2, "asked": 1}


def test_a_loop_that_gets_shorter_leaves_no_turn_behind(cells):
    assert reported(cells["loop"])["said"] == ["n=0"]
    assert len(drawn(cells["loop"])) == 1


def test_a_cell_moved_down_still_sets_aside_what_followed_its_turn(cells):
    assert reported(cells["order"])["said"] == ["a"]


def test_a_deleted_cells_turn_is_set_aside(cells):
    assert reported(cells["deleted"])["said"] == ["a", "c"]


def test_a_pasted_cell_is_another_turn(cells):
    assert reported(cells["pasted"])["said"] == ["p", "p"]


def test_the_context_names_the_cell_of_each_turn(cells):
    html = drawn(cells["context"])[0]["text/html"]
    named = re.findall(r"cell \[(\d+)\]", html)
    assert named == [str(cells[name].execution_count) for name in ("one", "two")]


@pytest.mark.parametrize("name", ["one", "two", "kept", "shown again", "arun", "magic"])
def test_a_run_is_drawn_once_as_html_and_text(cells, name):
    [bundle] = drawn(cells[name])
    assert set(bundle) == {"text/html", "text/plain"}
    assert "Re: " in bundle["text/plain"]


def test_with_nobody_there_an_unsafe_call_waits(cells):
    assert printed(cells["gate"]) == "waiting []\n"
    assert printed(cells["resume"]) == "done [1]\n"


def test_a_started_run_is_drawn_in_its_own_cell(cells):
    assert "the end" in drawn(cells["start"])[0]["text/html"]
    assert not cells["wait"].outputs


def test_cells_are_sent_only_when_asked_for(cells):
    assert reported(cells["unasked"])["said"] == ["why?"]
    [sent] = reported(cells["asked"])["said"]
    assert sent.count("<cell>") == 3
    assert "a private note" in sent
    assert "----> 1 1 / 0" in sent
    assert "ZeroDivisionError: division by zero" in sent
    assert "\x1b" not in sent


def test_the_magic_shares_the_variables_in_braces(cells):
    system, user = reported(cells["magic sent"])
    assert "height" in system["content"]
    assert user["content"] == "Describe `df` as {json}"


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("magic typo", "no variable named dff"),
        ("magic name", "df is not an Agent"),
        ("magic usage", "%%agent [NAME] [--cells N]"),
        ("cell count", "how many cells"),
    ],
)
def test_a_mistake_names_the_next_step(cells, name, advice):
    [error] = cells[name].outputs
    assert advice in error.evalue


def test_nbconvert_shows_the_runs_with_no_widget(book):
    page, _ = HTMLExporter().from_notebook_node(book)
    assert "Re: one" in page
    assert "Context window" in page
    assert "application/vnd.jupyter.widget" not in page
