import json
import threading

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import omni_nb as omni
from omni_nb import teams
from omni_nb.testing import ScriptedModel, call
from tests.support.chatter import chat_until_distilled, small_agent
from tests.support.waiting import until

CLIENT, ERROR = 3, 2  # as OTLP numbers a span's kind and its status


def lookup(city: str) -> str:
    if city == "Atlantis":
        raise KeyError(f"no {city}")
    return f"Rain in {city}"


def weather(*hooks, city="Lyon", **options):
    model = ScriptedModel([call("lookup", city=city), "Take a coat."], name="gemini:flash:v2")
    return omni.Agent(model, assets=[lookup], hooks=hooks, instructions="Be terse.", **options)


def boss_of(helper, *hooks, name="boss", **options):
    model = ScriptedModel({"": [call(helper.name, task="Do it."), "Done."]})
    return omni.Agent(model, name=name, assets=[helper], hooks=hooks, **options)


def test_spans_follow_the_conventions_and_match_the_runs_own(collector, tracer):
    run = weather(tracer, name="guide", session="trip").run("Should I pack?")
    assert tracer.flush()
    collector.assert_one_tree()
    own = {(run.trace.id, span.id, span.parent) for span in run.trace.spans}
    assert {(span.trace, span.id, span.parent) for span in collector.spans} == own
    first, tool, second, agent = collector.spans
    assert [first.name, tool.name, agent.name] == [
        "chat flash:v2",
        "execute_tool lookup",
        "invoke_agent guide",
    ]
    assert first.raw.kind == CLIENT
    assert first.attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "gcp.gemini"),
        ("gen_ai.request.model", "flash:v2"),
        ("gen_ai.conversation.id", "trip"),
    }
    assert second.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    assert tool.attributes["gen_ai.tool.name"] == "lookup"
    assert tool.attributes["gen_ai.tool.call.id"] == run.requests[1]["messages"][-1]["tool_call_id"]
    tokens = [span.attributes["gen_ai.usage.input_tokens"] for span in (first, second, agent)]
    assert tokens[0] + tokens[1] == tokens[2] == run.usage.input_tokens
    path, headers = collector.requests[0]
    assert (path, headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
    assert collector.resource["service.name"] == "omni-nb"


class Ones:
    name = "ones"

    def __init__(self):
        self.may_work = threading.Event()

    def embed(self, texts):
        self.may_work.wait(60)
        return [[1.0, len(text)] for text in texts]


def test_models_tools_embeddings_distillation_and_sub_agents_share_a_trace(collector, tracer):
    embedder, seen = Ones(), []

    def note() -> str:
        embedder.may_work.set()
        until(lambda: any(type(event).__name__ == "Embedded" for event in seen))
        return "Noted."

    def read(page: int) -> str:
        return f"Page {page} " + "word " * 350

    assets, hooks = [note, read, weather(name="helper")], [tracer, seen.append]
    agent = small_agent(embedder=embedder, distiller=None, assets=assets, hooks=hooks)
    agent.memory.add("Tea at five.")
    agent.replies += [call("note"), *(call("read", page=n) for n in range(6))]
    agent.replies += [call("helper", task="Weather?")]
    run = agent.run("When is tea?")
    assert tracer.flush() and {done.status for done in run.calls} == {"ok"}
    collector.assert_one_tree()
    assert collector.spans[0].trace == run.trace.id
    assert {span.name for span in collector.spans} >= {
        *("chat scripted", "execute_tool read", "embeddings ones", "distil scripted"),
        *("invoke_agent helper", "execute_tool lookup"),
    }
    assert collector.named("distil scripted")[0].attributes["gen_ai.usage.output_tokens"] > 0
    [helper], [delegation] = map(collector.named, ["invoke_agent helper", "execute_tool helper"])
    assert helper.parent == delegation.id


def test_a_team_is_one_trace(collector, tracer):
    members = [weather(name="north"), weather(name="south")]
    teams.parallel(members, hooks=[tracer]).run("Rain?")
    assert tracer.flush()
    collector.assert_one_tree()
    assert len(collector.named("execute_tool lookup")) == 2


def test_a_hook_on_every_level_sends_each_span_once(collector, tracer):
    run = boss_of(boss_of(weather(tracer), tracer, name="middle"), tracer).run("Go.")
    assert tracer.flush()
    collector.assert_one_tree()
    assert len(collector.spans) == len(run.trace.spans) and not tracer._stretches


def test_nothing_that_was_said_is_sent_by_default(collector, tracer):
    weather(tracer, city="Atlantis").run("Should I pack?")
    chat_until_distilled(small_agent(hooks=[tracer]))
    with pytest.raises(omni.OmniError):
        omni.Agent(ScriptedModel([ValueError("quoted prompt")]), hooks=[tracer]).run("Go.")
    assert tracer.flush()
    for said in (b"pack", b"Atlantis", b"coat", b"terse", b"river", b"quoted"):
        assert said not in collector.bytes
    failed = [span for span in collector.spans if span.raw.status.code == ERROR]
    assert [x.attributes["error.type"] for x in failed] == [
        "tool_error",
        "model_error",
        "agent_error",
    ]


def test_content_is_sent_when_asked_for_but_no_key(collector, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-never-in-a-span-0123")
    tracer = omni.trace_to(collector.url, content=True)
    weather(tracer, city="Atlantis").run(f"Pack {key} \ud83d?" + " long" * 4000)
    assert tracer.flush()
    first, tool, second, agent = collector.spans

    def parts(span, which):
        return [x for each in json.loads(span.attributes[which]) for x in each["parts"]]

    [asked] = parts(first, "gen_ai.input.messages")
    assert asked["content"].startswith("Pack [key hidden]") and len(asked["content"]) < 10_100
    assert parts(first, "gen_ai.output.messages")[0]["arguments"] == {"city": "Atlantis"}
    assert "Be terse." in first.attributes["gen_ai.system_instructions"]
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"city": "Atlantis"}
    assert "no Atlantis" in tool.attributes["gen_ai.tool.call.result"] == tool.raw.status.message
    assert [x["type"] for x in parts(second, "gen_ai.input.messages")] == ["tool_call_response"]
    assert parts(agent, "gen_ai.output.messages") == [{"type": "text", "content": "Take a coat."}]
    assert key.encode() not in collector.bytes


@pytest.mark.parametrize("ending", ["resumed", "resumed elsewhere", "abandoned"])
def test_a_run_that_waits_is_sent_at_once_and_stays_one_tree(collector, tracer, mail, ending):
    def boss(hook):
        clerk = omni.Agent(ScriptedModel({"": [call("mail", to="a"), "Sent."]}), assets=[mail])
        return boss_of(clerk, hook, session="post")

    run = (agent := boss(tracer)).run("Go.")
    assert tracer.flush() and not tracer._stretches
    collector.assert_one_tree()
    assert collector.named("invoke_agent boss")[0].attributes["omni_nb.status"] == "waiting"
    if ending == "abandoned":
        agent.reset()
    else:
        if ending == "resumed elsewhere":
            agent = boss(tracer := omni.trace_to(collector.url, service="elsewhere"))
        agent.approve(run.pending[0].id)
        agent.resume()
    assert tracer.flush() and not tracer._stretches
    collector.assert_one_tree()
    before, after = collector.named("invoke_agent boss")
    assert after.parent == before.id and len(collector.named("execute_tool mail")) == 1
    assert after.attributes["omni_nb.status"] == ("stopped" if ending == "abandoned" else "done")
    decisions = [span.attributes["omni_nb.status"] for span in collector.named("approve mail")]
    assert decisions == ["waiting"] + ["approved"] * (ending != "abandoned")


def test_a_replayed_reply_is_marked_and_counts_no_tokens(collector, tracer, notebook):
    for _ in range(2):
        notebook.restart()
        with notebook.running("ask"):
            weather(tracer, session="s").run("Rain?")
    assert tracer.flush()
    live, _, replayed, _ = (span.attributes for span in collector.named("chat flash:v2"))
    assert "gen_ai.usage.input_tokens" in live and "omni_nb.reused" not in live
    assert "gen_ai.usage.input_tokens" not in replayed and replayed["omni_nb.reused"]


def test_any_span_exporter_can_be_the_destination():
    tracer = omni.trace_to(exporter := InMemorySpanExporter(), service="shop")
    weather(tracer).run("Rain?")
    assert tracer.flush()
    spans = exporter.get_finished_spans()
    assert len(spans) == 4 and spans[0].resource.attributes["service.name"] == "shop"
