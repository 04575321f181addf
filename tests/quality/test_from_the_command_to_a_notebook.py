"""The whole path, on the real local model: the command, a kill, resuming, and the analysis."""

import os
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from evaluation import floor, suite

CHECKOUT = Path(__file__).parents[2]
TASKS = 6


def command(table, agent, out):
    return [
        *(sys.executable, "-m", "omni_nb", "eval", table, f"--limit={TASKS}", f"--out={out}"),
        *(f"--agent=evaluation.suite:{agent}", "--extract=evaluation.suite:stated_answer"),
        *("--prompt={}", "--concurrency=1"),
    ]


def finished(out):
    file = out / "results.jsonl"
    return file.read_text().split("\n")[:-1] if file.exists() else []


def test_a_killed_run_resumes_and_a_notebook_compares_it_and_opens_a_failure(tmp_path):
    table, tools, none = suite.write(tmp_path / "tasks"), tmp_path / "tools", tmp_path / "none"
    options = {"cwd": CHECKOUT, "env": os.environ | {"OPENAI_MODEL": floor.MODEL}}

    with subprocess.Popen(command(table, "make_agent", tools), **options) as child:
        while len(finished(tools)) < TASKS // 2 and child.poll() is None:
            time.sleep(0.01)
        child.kill()
    kept = finished(tools)
    assert TASKS // 2 <= len(kept) < TASKS

    subprocess.check_call(command(table, "make_agent", tools), **options)
    assert finished(tools)[: len(kept)] == kept
    assert len(finished(tools)) == TASKS

    subprocess.check_call(command(table, "without_tools", none), **options)
    cells = [
        "from omni_nb import evals\nnone, tools = evals.load('none'), evals.load('tools')",
        "assert tools.accuracy > none.accuracy\nevals.compare(none, tools)",
        "none.open(none.failures()['task_id'].iloc[0]).trace",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(book, resources={"metadata": {"path": tmp_path}}).execute()
    comparison, trace = (cell.outputs[0].data["text/html"] for cell in book.cells[1:])
    assert "tools gained" in comparison
    assert "SmolLM2-135M" in trace
