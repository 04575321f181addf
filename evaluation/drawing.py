"""What drawing a run in JupyterLab adds to the CPU time of the same run in a script.

    python -m evaluation.drawing

The runs are those of the overhead benchmark. The browser's own work is not counted.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from evaluation.overhead import mock_server
from tests.support.lab import CHECKOUT, Lab, Notebook

TARGET = 0.2

SETUP = """
import gc, itertools, json, pathlib, statistics
import omni_nb as omni
from evaluation.overhead import Trial

trial, numbers = Trial("omni_nb", {url!r}, pathlib.Path({folder!r})), itertools.count()
tools = [trial.tool(name) for name in ("add", "b", "c", "d", "e")]

def seconds(steps, tokens, runs):
    model = omni.connect("compatible:mock", base_url=trial.url, stream=tokens > 1)
    agent = omni.Agent(model, assets=tools, max_steps=1000, context_tokens=10_000_000)

    def ask(prompt):
        agent.reset()
        return agent.run(f"{{prompt}} {{next(numbers)}}").text  # a new prompt is never replayed

    trial.seconds(ask, 2, tokens, 5)
    gc.collect()
    return statistics.median(trial.seconds(ask, steps, tokens, 5) for _ in range(runs))
"""
RUNS = {
    "20 steps": "seconds(20, 1, runs=9)",
    "200 steps": "seconds(200, 1, runs=3)",
    "5,000 streamed tokens": "seconds(0, 5000, runs=5)",
}


def in_a_script(setup: str, expression: str) -> float:
    command = [sys.executable, "-c", f"{setup}\nprint({expression})"]
    return float(subprocess.check_output(command, cwd=CHECKOUT, stdin=subprocess.DEVNULL))


def in_a_cell(book: Notebook, expression: str) -> float:
    book.load(f"spent = {expression}")
    book.run(0)
    book.output(0).locator(".omni-run").first.wait_for()
    return float(book.value("spent"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-r", "--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder, mock_server(Path(folder)) as url:
        setup = SETUP.format(url=url, folder=folder)
        with Lab(folder) as lab:
            book = lab.open(setup)
            book.run(0)
            print("| Run | In a script, ms | Drawn, ms | Added |\n| --- | ---: | ---: | ---: |")
            for name, expression in RUNS.items():
                pairs = [
                    (in_a_script(setup, expression), in_a_cell(book, expression))
                    for _ in range(repeats)
                ]
                plain, drawn = map(statistics.median, zip(*pairs, strict=True))
                added = drawn / plain - 1
                verdict = f"{added:.0%}{'' if added < TARGET else ' (misses)'}"
                print(f"| {name} | {plain * 1e3:.0f} | {drawn * 1e3:.0f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
