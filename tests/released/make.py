"""Store what a release makes of scenes.py. A folder that is committed is never made again.

git worktree add ../release COMMIT
PYTHONPATH=../release python tests/released/make.py tests/released/COMMIT
"""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import scenes

from omni_nb.testing import ScriptedModel


def play(out: Path) -> None:
    scenes.analyse(scenes.analyst(session="analysis"))
    scenes.delegate()
    scenes.add_locally()
    scenes.label(ScriptedModel(lambda body: "old"), ["a", "b"])

    agent, _ = scenes.long_talk()
    agent.run("Remark: the safe's code is periwinkle.")
    agent.memory.forget(agent.memory.search("periwinkle")[0].id)

    makers = {"shared": lambda: scenes.analyst(scenes.summing()), "local": scenes.tiny_agent}
    for name, make_agent in makers.items():
        folder = scenes.evaluate(out / "evals" / name, make_agent).path
        results = folder / "results.jsonl"  # as if it had been stopped after one task
        results.write_text(results.read_text().splitlines(keepends=True)[0])
        for unfinished in [*folder.glob("journals/[bc]-*"), folder / ".lock"]:
            unfinished.unlink(missing_ok=True)


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    out.mkdir()
    with TemporaryDirectory() as home:
        os.environ["OMNI_HOME"] = home
        play(out)
        for file in Path(home).glob("*/*.sqlite"):
            (copy := out / file.relative_to(home)).parent.mkdir(exist_ok=True)
            with closing(sqlite3.connect(file)) as database:
                database.execute("VACUUM INTO ?", [str(copy)])
