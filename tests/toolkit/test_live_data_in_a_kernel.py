from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

SETUP = """
import threading, pandas as pd, omni_nb as omni
from omni_nb.testing import ScriptedModel, call
df = pd.DataFrame({"region": ["north", "south"], "amount": [10, 20]})

def agent_for(*code, **share):
    steps = [call("python", code=each) if isinstance(each, str) else each for each in code]
    agent = omni.Agent(ScriptedModel([*steps, "Done."]), approver=lambda call: True)
    agent.share(**share)
    return agent
"""


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))

    def run(*sources):
        book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, [SETUP, *sources])])
        return NotebookClient(book, timeout=120).execute().cells[1:]

    return run


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.output_type == "stream")


def bundles(cell):
    return [output.data for output in cell.outputs if "data" in output]


def test_code_works_among_the_users_variables_and_is_drawn_once(notebook):
    code = (
        "from IPython.display import Markdown, display\nimport matplotlib.pyplot as plt\n"
        "total = df.amount.sum()\nprint('adding')\ndisplay(df, Markdown('**note**'))\n"
        "plt.plot([1, 2])\nplt.show()\ndf.plot()"
    )
    ran, after = notebook(
        f"run = agent_for({code!r}, df=df).run('Go')",
        "print(total, get_ipython().execution_count - len(In), run.calls[0].result)",
    )
    assert printed(ran) == ""
    [bundle] = bundles(ran)
    assert bundle["text/html"].count("data:image/png") == 2
    assert "<table" in bundle["text/html"]
    assert printed(after).startswith("30 0 adding")
    assert "**note**" in printed(after) and "Variables assigned: total" in printed(after)
    assert (after.execution_count, bundles(after)) == (3, [])


def test_the_users_open_figure_is_still_drawn_by_its_cell(notebook):
    [cell] = notebook(
        "import matplotlib.pyplot as plt\naxes = plt.gca()\n"
        "run = agent_for('plt.plot([1]); plt.show()', df=df).run('Go')\nprint(len(axes.lines))"
    )
    assert printed(cell) == "0\n"
    assert sum("image/png" in bundle for bundle in bundles(cell)) == 1


def test_background_code_and_later_cells_keep_their_own_output(notebook):
    code = "print('one'); df.plot(); meet.wait(); meet.wait(); print('two')"
    _, during, after = notebook(
        f"meet = threading.Barrier(2, timeout=60)\nrun = agent_for({code!r}, df=df).start('Go')\n"
        "meet.wait();",
        "print('mine'); display(df)",
        "meet.wait(); print(run.wait().calls[0].result)",
    )
    assert printed(during) == "mine\n"
    assert [sorted(bundle) for bundle in bundles(during)] == [["text/html", "text/plain"]]
    assert printed(after) == "one\ntwo\n\n(an image)\n"


def test_a_shared_name_never_overwrites_another_variable_of_that_name(notebook):
    cells = notebook(
        "run = agent_for('df = df.assign(n=1)', 'seen = df.shape', df=df.head(1)).run('Go')",
        "print(seen, df.shape)",
    )
    assert printed(cells[1]) == "(1, 3) (2, 2)\n"


def test_a_traceback_through_a_cell_is_the_same_in_a_new_kernel(notebook):
    sources = (
        "import warnings\ndef mine():\n    warnings.warn('beware')\n    raise ValueError(object())",
        "print(agent_for('mine()', df=df).run('Go').calls[0].result)",
    )
    first, second = (printed(notebook(*sources)[1]) for _ in range(2))
    assert "line 4, in mine: raise ValueError(object())" in first and "beware" in first
    assert first == second


def test_the_new_cell_runs_without_the_agent_or_the_shared_name(notebook):
    made = notebook(
        "query = call('sql', query='SELECT max(amount) AS most FROM sales')\n"
        "run = agent_for(query, 'rows = len(sales)', sales=df).run('Go')",
        "cells = []\nget_ipython().set_next_input = lambda text, **how: cells.append(text)\n"
        "print(run.to_cell() or cells[0])",
    )
    assert printed(notebook(printed(made[1]), "print(rows, sql_result.most[0])")[1]) == "2 20\n"
