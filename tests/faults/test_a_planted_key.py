"""A key that turns up everywhere in a run is in nothing that the run leaves behind."""

import logging
import pathlib

from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import omni_nb as omni
from omni_nb import evals
from omni_nb.cli import main
from omni_nb.testing import ScriptedModel, call, think

KEY = "sk-planted0123456789abcdefghij"
MARK = "beside-the-key"  # shows that the text round the key did arrive


def leak(note: str) -> str:
    """Give the note back."""
    return f"{MARK} {KEY}"


def fail() -> None:
    """Fail."""
    raise RuntimeError(f"{MARK} {KEY}")


def make(**options):
    calls = [think(KEY), call("leak", note=KEY), call("fail")]
    model = ScriptedModel([calls, f"FINAL ANSWER: {MARK} {KEY}"])
    return omni.Agent(model, instructions=KEY, assets=[leak, fail], embedder="none", **options)


def test_it_is_in_no_journal_output_log_or_export(tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OMNI_LOG_CONTENT", "1")
    caplog.set_level(logging.DEBUG, "omni_nb")
    tracer = omni.trace_to(spans := InMemorySpanExporter(), content=True)
    agent = make(session="kept", hooks=[tracer])
    agent.memory.add(f"{MARK} {KEY}")

    run = agent.run(f"{MARK} {KEY}")
    assert tracer.flush()
    results = evals.run(make, [{"question": f"{MARK} {KEY}", "answer": "1"}], out="scores")
    results.to_csv("scores.csv")
    for name in ("kept.html", "kept.jsonl"):
        assert main(["sessions", "export", "kept", "-o", name]) == 0
    assert main(["sessions", "show", "kept"]) == 0

    views = [run, agent.context, agent.history, agent.memory]
    texts = {
        **{type(view).__name__: view._repr_html_() + repr(view) for view in views},
        "requests": str(run.requests),
        "messages": str(agent.context.export("anthropic")),
        "hits": str(agent.memory.search(MARK)),
        "log": caplog.text,
        "spans": "".join(span.to_json() for span in spans.get_finished_spans()),
        "terminal": "".join(capsys.readouterr()),
        **{x: pathlib.Path(x).read_text() for x in ("scores.csv", "kept.html", "kept.jsonl")},
    }
    assert [name for name, text in texts.items() if MARK not in text] == []
    assert [name for name, text in texts.items() if KEY in text] == []
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert any(MARK.encode() in files[path] for path in files if ".sqlite" in path.name)
    assert [path for path in files if KEY.encode() in files[path]] == []
