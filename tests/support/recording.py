"""Record the notebooks that replay a real model: `make recordings`.

Each runs live, with all of its code approved. Its journal becomes the recording, and its outputs
are saved under the cells as they are written.
"""

import copy
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
LIVE = {"replay=recording": 'replay="auto"', "lambda call: call.replayed": "lambda call: True"}
SAVE = """
from omni_nb.agent import _kernel_journal
journal = _kernel_journal()
journal.rows("UPDATE events SET data = json_remove(data, '$.user')")  # whoever made the recording
recording.unlink(missing_ok=True)
journal.save_as(recording)
"""


def recorded_notebooks():
    return [
        x for x in sorted(NOTEBOOKS.glob("[0-9]*.ipynb")) if "replay=recording" in x.read_text()
    ]


def record(path):
    written = nbformat.read(path, 4)
    live = copy.deepcopy(written)
    for cell in live.cells:
        for replaying, asking in LIVE.items():
            cell.source = cell.source.replace(replaying, asking)
    live.cells.append(nbformat.v4.new_code_cell(SAVE))
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(live, resources={"metadata": {"path": NOTEBOOKS}}, **options).execute()
    for cell, run in zip(written.cells, live.cells, strict=False):
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = run.outputs, run.execution_count
    nbformat.write(written, path)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or recorded_notebooks()):
        record(path)
