"""The cost of sharing a frame of 10 million rows: python -m evaluation.live_data"""

import statistics
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import pandas as pd

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call

ROWS = 10_000_000
REPEATS = 5
QUERY = "SELECT region, sum(amount) FROM df GROUP BY region"


def make_frame() -> pd.DataFrame:
    random = np.random.default_rng(0)
    regions = np.array(["north", "south", "east", "west"], dtype=object)
    columns = {
        "region": regions[random.integers(0, 4, ROWS)],
        "shop": pd.Categorical.from_codes(random.integers(0, 3, ROWS), ["a", "b", "c"]),
        "units": random.integers(0, 100, ROWS),
        "amount": random.random(ROWS),
    }
    return pd.DataFrame(columns, index=pd.date_range("2024", periods=ROWS, freq="s", name="time"))


def take_turn(frame: pd.DataFrame, script: list[object]) -> None:
    agent = omni.Agent(ScriptedModel(script))
    agent.share(df=frame)
    run = agent.run("Go")
    assert f"{ROWS:,} rows" in run.requests[0]["messages"][0]["content"]
    assert all(each.status == "ok" for each in run.calls)


def measure(label: str, work: Callable[[], None]) -> None:
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()  # it sees Python's and NumPy's memory, and not DuckDB's own
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{label}: median {statistics.median(seconds) * 1000:.0f} ms, "
        f"slowest {max(seconds) * 1000:.0f} ms, peak extra memory {peak / 1e6:.2f} MB"
    )


if __name__ == "__main__":
    frame = make_frame()
    print(f"{ROWS:,} rows, {frame.memory_usage().sum() / 1e6:.0f} MB, pandas {pd.__version__}")
    measure("Share and take a turn", lambda: take_turn(frame, ["Done."]))
    measure("The same with a query", lambda: take_turn(frame, [call("sql", query=QUERY), "Done."]))
