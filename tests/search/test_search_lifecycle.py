import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from search_support import Chat, Scatter, ids

from omni_nb.core.errors import OmniError
from omni_nb.search.documents import IndexNotice, IndexProgress
from omni_nb.search.embedders import unit_vectors
from omni_nb.search.tokens import digest

SECRET = "the password is xylophone"


@pytest.fixture
def chat():
    chat = Chat("blue heron")
    chat.secret = chat.say(SECRET, speaker="Zebedee")
    chat.pad(600)
    return chat


@pytest.fixture
def on_disk(open_index, chat, tmp_path):
    def make(model=None):
        return open_index(chat, tmp_path / "index", model or Scatter(), tmp_path / "vectors.db")

    return make


def traces_of_secret(folder):
    traces = {
        "term": np.int64(digest("xylophon")).tobytes(),
        "vector": unit_vectors(Scatter(), [SECRET])[0].tobytes()[:16],
        "speaker": "Zebedee".encode("utf-32-le"),
    }
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return {name for name, trace in traces.items() if trace in content}


def start_python(script, *arguments):
    here = Path(__file__).parent
    preamble = f"""
import sys
sys.path[:0] = {[str(here), str(here.parents[1])]!r}
from pathlib import Path
from search_support import Chat, Scatter
from omni_nb.search.endpoints import embedder
from omni_nb.memory.index.messages import MessageIndex
chat = Chat("blue heron")
chat.pad(2000)
"""
    command = [sys.executable, "-c", preamble + script, *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def assert_ends_cleanly(*processes):
    for process in processes:
        assert (process.communicate()[1], process.returncode) == ("", 0)


def test_search_does_not_wait_for_a_stuck_embedder(open_index):
    chat, model, events = Chat("blue heron"), Scatter(), []
    model.proceed.clear()
    index = open_index(chat, embedder=model, report=events.append)
    index.refresh()
    model.entered.wait()
    new = chat.say("red kite")
    assert ids(index.search("kite", 1)) == [new]
    model.proceed.set()
    assert index.search("red kite", 1, wait=True)[0].similarity == pytest.approx(1, abs=0.01)
    assert [event.stage for event in events] == ["started", "progress", "finished"] * 2
    assert (events[-1].model, events[-1].done, events[-1].total) == ("scatter", 1, 1)


def test_an_outage_is_reported_once_and_made_up_for(open_index):
    chat, model, events = Chat("blue heron"), Scatter(), []
    model.down = True
    index = open_index(chat, embedder=model, report=events.append)
    for _ in range(3):
        assert index.search("heron", wait=True)[0].vector_rank is None
    model.down = False
    assert index.search("heron", wait=True)[0].vector_rank == 1
    assert sum(isinstance(event, IndexNotice) for event in events) == 1
    stages = [event.stage for event in events if isinstance(event, IndexProgress)]
    assert stages.count("started") == stages.count("finished")


def test_reopening_reads_and_embeds_nothing_again(on_disk, chat):
    first = on_disk()
    before = first.search("blue heron", wait=True)
    first.close()
    chat.read, model = 0, Scatter()
    assert on_disk(model).search("blue heron") == before
    assert (chat.read, model.seen) == (0, ["blue heron"])


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_damaged_files_are_rebuilt_from_source_and_cache(on_disk, tmp_path, damage):
    first = on_disk()
    before = first.search("blue heron", wait=True)
    first.close()
    files = list(tmp_path.glob("index/*.npz"))
    assert len(files) == 2
    for path in files:
        data, middle = path.read_bytes(), path.stat().st_size // 2
        flipped = data[:middle] + b"\x7f" * 400 + data[middle + 400 :]
        path.write_bytes({"cut": data[:middle], "flip": flipped, "empty": b""}[damage])
    model = Scatter()
    assert on_disk(model).search("blue heron", wait=True) == before
    assert model.seen == ["blue heron"]


def test_a_damaged_cache_is_replaced(on_disk, tmp_path):
    (tmp_path / "vectors.db").write_bytes(b"not a database" * 100)
    assert on_disk().search("blue heron", wait=True)[0].vector_rank == 1
    assert (tmp_path / "vectors.db").read_bytes().startswith(b"SQLite")


def test_the_files_of_another_source_are_not_believed(on_disk, open_index, tmp_path):
    on_disk().search("heron", wait=True)
    assert open_index(Chat("red kite"), tmp_path / "index").search("heron") == []


@pytest.mark.parametrize("reopened", [False, True])
def test_forgetting_leaves_no_trace_and_keeps_the_rest(on_disk, chat, tmp_path, reopened):
    index = on_disk()
    index.search("heron", wait=True)
    if reopened:
        index.close()
        index = on_disk()
    assert traces_of_secret(tmp_path) == {"term", "vector", "speaker"}
    chat.drop(chat.secret)
    index.forget([chat.secret])
    assert traces_of_secret(tmp_path) == set()
    for searched in (index, on_disk()):
        assert chat.secret not in ids(searched.search(SECRET, 200, wait=True))
        best = searched.search("blue heron", wait=True)[0]
        assert (best.id, best.keyword_rank, best.vector_rank) == (chat.ids[0], 1, 1)


def test_another_holder_does_not_write_the_forgotten_back(on_disk, chat, tmp_path):
    slow = Scatter()
    slow.proceed.clear()
    other = on_disk(slow)
    other.refresh()
    slow.entered.wait()
    chat.drop(chat.secret)
    on_disk().forget([chat.secret])
    slow.proceed.set()
    assert chat.secret not in ids(other.search(SECRET, wait=True))
    other.close()
    assert SECRET in slow.seen
    assert traces_of_secret(tmp_path) == set()


def test_closing_ends_the_threads(on_disk):
    before = set(threading.enumerate())
    index = on_disk()
    index.refresh()
    index.close()
    assert set(threading.enumerate()) <= before
    with pytest.raises(OmniError, match="closed"):
        index.search("heron")


def test_processes_share_a_folder_and_reopen_it_without_duckdb(tmp_path):
    script = """
folder = Path(sys.argv[1])
index = MessageIndex(chat, folder, Scatter(), folder / "vectors.db")
best = index.search("blue heron", wait=sys.argv[2] == "build")[0]
assert (best.id, best.keyword_rank, best.vector_rank) == (chat.ids[0], 1, 1)
index.close()
assert sys.argv[2] == "build" or "duckdb" not in sys.modules
"""
    assert_ends_cleanly(*[start_python(script, tmp_path, "build") for _ in range(2)])
    assert_ends_cleanly(start_python(script, tmp_path, "reopen"))


def test_a_process_exits_cleanly_in_the_middle_of_embedding():
    script = """
import threading
busy = threading.Event()
report = lambda event: getattr(event, "stage", "") != "started" and busy.set()
MessageIndex(chat, embedder=embedder("local"), report=report).refresh()
busy.wait()
"""
    assert_ends_cleanly(start_python(script))
