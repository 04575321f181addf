"""How long 10,000 results take to load.

python -m evaluation.results_loading
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import omni_nb as omni
from omni_nb import evals
from omni_nb.testing import ScriptedModel, call

TASKS, COPIES, STEPS = 20, 500, 5
TARGET = 2  # seconds


def look_up(page: int) -> str:
    """Read a page."""
    return f"Page {page}. " + "Some words of a page. " * 50


def write(folder: Path) -> None:
    """A real run of a few tasks, whose lines are then copied as repeats."""
    script = [*(call("look_up", page=n) for n in range(STEPS - 1)), "FINAL ANSWER: 1"]
    tasks = [{"question": f"Task {n}. " + "A word. " * 40, "answer": n % 2} for n in range(TASKS)]
    evals.run(lambda: omni.Agent(ScriptedModel(script), assets=[look_up]), tasks, out=folder)
    for table in ("results", "steps", "calls"):
        path = folder / f"{table}.jsonl"
        rows = list(map(json.loads, path.read_text().splitlines()))
        copies = (
            row | {"repeat": copy, "trace_id": f"{row['trace_id']}{copy}"}
            for copy in range(1, COPIES + 1)
            for row in rows
        )
        path.write_text("".join(f"{json.dumps(row)}\n" for row in copies))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        print(f"| Table | Rows | Seconds, against {TARGET} |\n| --- | ---: | ---: |")
        for table in ("to_frame", "steps", "calls"):
            times = []
            for _ in range(5):
                began = time.perf_counter()
                frame = getattr(evals.load(folder), table)()
                times.append(time.perf_counter() - began)
            print(f"| `{table}()` | {len(frame):,} | {statistics.median(times):.2f} |")


if __name__ == "__main__":
    main()
