"""How memory's costs grow: builds three sessions, and times them. Run by `evaluation.memory`.

Each stage is a fresh process, with the session that it works on as its OMNI_HOME.
"""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import omni_nb as omni
from omni_nb.testing import ScriptedModel

Figures = dict[str, float]

WINDOW = 4000
EARLY, LATE, MESSAGES = 100, 10_000, 100_000
TIMED_STEPS, SEARCHES, REPEATS = 100, 300, 3

_SYLLABLES = ["".join(pair) for pair in product("bdfgklmnprtvz", "aiou")]
_WORDS = ["".join(parts) for parts in product(_SYLLABLES, _SYLLABLES, _SYLLABLES[::4])]
_ZIPF = list(accumulate(1 / (rank + 10) for rank in range(len(_WORDS))))


class RandomEmbedder:
    """Vectors as wide as the default model's. Like real ones, they vary in fewer directions."""

    name = "random:32x12"

    def embed(self, texts: Sequence[str]) -> Any:
        import numpy as np

        noise = b"".join(hashlib.shake_128(text.encode()).digest(32) for text in texts)
        return np.tile(np.frombuffer(noise, np.int8).reshape(len(texts), 32), 12)


def sentence(seed: object, words: int = 16) -> str:
    """Made-up words, as unevenly frequent as those that a stop list leaves."""
    return " ".join(random.Random(str(seed)).choices(_WORDS, cum_weights=_ZIPF, k=words)) + "."


def open_agent(*, embedding: bool = True) -> omni.Agent:
    def notes(body: Any) -> str:
        summary = sentence(len(str(body)), 60)
        return (
            "<working_context>The user asks in a made-up language.</working_context>"
            f"<summary>{summary}</summary>"
        )

    def reply(body: Any) -> str:
        model.requests.clear()
        return sentence(body["messages"][-1], 30)

    model = ScriptedModel(reply)
    return omni.Agent(
        model,
        session="benchmark",
        context_tokens=WINDOW,
        distiller=ScriptedModel(notes),
        embedder=RandomEmbedder() if embedding else "none",
    )


def talk(first: int, last: int) -> Figures:
    """Real turns, made quickly: the prompts recall nothing, and embedding is left to the end."""
    agent = open_agent(embedding=False)
    for turn in range(first, last):
        agent.run(f"{turn}?")
    open_agent().memory.search("wait for the index")
    return {}


def add_notes(count: int) -> Figures:
    agent = open_agent(embedding=False)
    for note in range(count):
        agent.memory.add(sentence(f"note {note}", 20))
    agent.memory.search("wait for the keywords")
    open_agent().memory.search("wait for the index")
    return {}


def steps() -> Figures:
    agent = open_agent()
    agent.memory.search("load the index")
    for turn in range(5):
        agent.run(sentence(f"warm {turn}"))
    began = time.process_time()
    for turn in range(TIMED_STEPS):
        agent.run(sentence(f"timed {turn}"))
    agent.memory.search("finish the background work, which counts")
    return {"step": (time.process_time() - began) / TIMED_STEPS}


def reopen() -> Figures:
    imported = time.process_time()  # Python's start, and `omni.Agent` with its imports
    run = (agent := open_agent()).run(sentence(os.getpid()))
    reopened = time.process_time()
    assert run.status == "done"
    agent.memory.search("finish loading, so that the drawing is timed alone")
    draw = _seconds(agent.memory._repr_html_)
    return {"reopen": reopened - imported, "cold": reopened, "draw": draw}


def search() -> Figures:
    memory = open_agent().memory
    memory.search("load the index")
    queries = [sentence(f"query {number}", 8) for number in range(SEARCHES)]
    times = sorted(_seconds(memory.search, query) for query in queries)
    return {"search": times[len(times) * 95 // 100]}


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def _stage(home: Path, function: Callable[..., Figures], *arguments: int) -> Figures:
    command = [sys.executable, "-m", __spec__.name, function.__name__, *map(str, arguments)]
    # An installed package has its bytecode, so compiling must not be counted.
    settings = {"OMNI_HOME": str(home), "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.check_output(command, env=os.environ | settings)
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def build(folder: Path) -> None:
    """Each session continues a copy of the one before. Those that are there are kept."""
    draft, previous = folder / "draft", None
    stages: dict[str, tuple[Any, ...]] = {
        "early": (talk, 0, EARLY),
        "late": (talk, EARLY, LATE),
        "full": (add_notes, MESSAGES - 2 * LATE),
    }
    for name, stage in stages.items():
        if not (folder / name).exists():
            print(f"Building the {name} session…", file=sys.stderr)
            shutil.rmtree(draft, ignore_errors=True)
            if previous:
                shutil.copytree(previous, draft)
            _stage(draft, *stage)
            draft.rename(folder / name)
        previous = folder / name


def measure(folder: Path) -> Figures:
    """Medians, in seconds. The stages work on copies, so the sessions can be used again."""
    build(folder)
    with _copy(folder / "full") as home:
        trials = [_stage(home, search), *(_stage(home, reopen) for _ in range(REPEATS))]
    for _ in range(REPEATS):  # in turns, so that a busy spell slows both
        for name in ("early", "late"):
            with _copy(folder / name) as home:
                trials.append({name: _stage(home, steps)["step"]})
    names = {name for trial in trials for name in trial}
    return {name: median(trial[name] for trial in trials if name in trial) for name in names}


@contextmanager
def _copy(home: Path) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(shutil.copytree(home, Path(folder, "home")))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
