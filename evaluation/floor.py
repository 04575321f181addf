"""The quality floor: a real model must answer with a tool, a discovered tool and a recalled fact.

python -m evaluation.floor            # the required tasks; it exits with 1 below the floor
python -m evaluation.floor --whole    # also every other task, and all of them with no tools
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

import omni_nb as omni
from evaluation import suite
from evaluation.suite.tasks import REQUIRED
from omni_nb import evals

MODEL = "local:tiny"  # the floor is this model's
FLOOR, FLOOR_OF_A_KIND = 14, 4
LONGEST_REPLY = 64  # tokens; a small model that does not know rambles on


def attempt(make: Callable[..., omni.Agent], folder: Path, *, whole: bool = False) -> pd.DataFrame:
    tasks = evals.load_tasks(suite.write(folder / "tasks"))
    results = evals.run(
        partial(make, model=omni.connect(MODEL, max_tokens=LONGEST_REPLY)),
        [task for task in tasks if whole or task.level == 1],
        out=folder / make.__name__,
        prompt="{}",
        extract=suite.stated_answer,
        concurrency=1,  # so that no reply depends on what else was in the server's batch
    )
    rows = results.to_frame()
    return rows.assign(kind=rows["task_id"].str.partition("-")[0])


def shortfalls(rows: pd.DataFrame) -> list[str]:
    right = rows[rows["level"] == 1].groupby("kind")["correct"].sum()
    scores = [(kind, right[kind], FLOOR_OF_A_KIND) for kind in REQUIRED]
    return [
        f"{kind}: {score} right, and the floor is {floor}"
        for kind, score, floor in [*scores, ("in all", right.sum(), FLOOR)]
        if score < floor
    ]


def _line(name: str, rows: pd.DataFrame) -> str:
    groups = [group for _, group in rows.groupby("kind", sort=False)] + [rows]
    return f"| {name} | {' | '.join(f'{x.correct.sum()} of {len(x)}' for x in groups)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--whole", action="store_true")
    whole = parser.parse_args().whole
    with tempfile.TemporaryDirectory() as folder:
        rows = attempt(suite.make_agent, Path(folder), whole=whole)
        print(f"| | {' | '.join(rows['kind'].unique())} | all |")
        print(_line("The agent", rows))
        if whole:
            print(_line("No tools", attempt(suite.without_tools, Path(folder), whole=True)))
    if problems := shortfalls(rows):
        sys.exit(f"Below the floor. {'; '.join(problems)}.")


if __name__ == "__main__":
    main()
