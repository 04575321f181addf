import inspect
import json
from dataclasses import replace
from functools import cache

import pytest

import omni_nb as omni
from omni_nb.core.tokens import estimate
from omni_nb.testing import ScriptedModel
from tests.support.chatter import distillations, prose, small_agent
from tests.support.provider import Provider, Say, error

CHINESE = "今天上午我们在会议室讨论了新产品的发布计划。大家认为应该先解决质量问题再扩大生产。"
TEXTS = {
    "English": prose(150),
    "Chinese": CHINESE * 3,
    "code": inspect.getsource(json.decoder.py_scanstring)[:900],
    "numbers": ",".join(str(n * 7919 % 100_003) for n in range(60)),
}


@cache
def tokeniser():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    return Tokenizer.from_file(path).compile()


class Server:
    """Counts with its own tokeniser, and refuses what is over its limit."""

    def __init__(self, limit, count=estimate, words="This model's maximum context length is {}"):
        self.limit, self.count, self.words = limit, count, words
        self.counted, self.refused = [], 0

    def reply(self, body):
        texts = [message["content"] for message in body["messages"]]
        texts += [json.dumps(tool["function"], separators=",:") for tool in body.get("tools", [])]
        tokens = sum(self.count(text) + 4 for text in texts)
        if tokens > self.limit:
            self.refused += 1
            return error(400, self.words.format(self.limit), code="context_length_exceeded")
        self.counted.append(tokens)
        return Say("Fine.", usage=(tokens, 2, 0, 0))


@pytest.fixture
def connect():
    with Provider() as provider:

        def connect(server):
            provider.replies = [server.reply] * 500
            return omni.connect("compatible:m", base_url=provider.url, stream=False)

        yield connect
        assert not provider.refusals


@pytest.mark.parametrize("options", [{}, {"words": "Too long."}], ids=["stated", "unstated"])
def test_an_overflow_teaches_the_limit_also_to_the_reopened_session(connect, options):
    server = Server(1500, **options)
    model = connect(server)
    agent = small_agent(model, context_tokens=None, session="s")
    runs = [agent.run(prose(150, n)) for n in range(12)]
    assert {run.status for run in runs} == {"done"} and any(map(distillations, runs))
    assert server.refused == 1 and 1000 < agent.context.budget <= 1500

    reopened = small_agent(model, context_tokens=None, session="s")
    for n in range(12):
        reopened.run(prose(150, n))
    assert server.refused == 1 and reopened.context.budget == agent.context.budget
    assert small_agent(context_tokens=None, session="s").context.budget == 32_000  # another model


def test_a_frozen_replay_follows_the_run_through_its_overflow(connect, notebook):
    server = Server(1000)
    model, asked = connect(server), []
    for mode in ("auto", "frozen"):
        notebook.restart()
        agent = small_agent(model, context_tokens=None, session="s", replay=mode)
        for n in range(8):
            notebook.run(f"cell{n}", agent, prose(150, n))
        asked.append((len(server.counted), server.refused))
    assert asked == [(8, 1), (8, 1)]


def test_refusals_that_sending_less_does_not_cure_teach_nothing(connect):
    server = Server(0)
    agent = small_agent(connect(server))
    with pytest.raises(omni.OmniError, match="maximum context length"):
        agent.run(prose(150))
    server.limit = 2000
    assert agent.context.budget == 2000
    assert agent.run(prose(150)).status == "done"


def test_a_known_model_has_its_window_by_default():
    model = omni.connect("openai:gpt-4o", api_key="not-a-real-key")
    assert 100_000 < omni.Agent(model, embedder="none").context.budget <= 128_000


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("counter", ["real", "double"])
def test_the_budget_holds_in_the_servers_own_count(connect, text, counter):
    def count(text):
        return len(tokeniser().encode(text).ids) if counter == "real" else 2 * estimate(text)

    server = Server(10**6, count)
    agent = small_agent(connect(server), context_tokens=3000)
    runs = [agent.run(f"{n}: {text}") for n in range(22)]
    agent.run(text * 60)
    assert any(map(distillations, runs)) and 2000 < max(server.counted) <= 3000


def test_what_a_model_adds_to_a_request_fits_and_does_not_wear_the_budget_down():
    class Wordy(ScriptedModel):
        def adapt(self, request):
            return replace(request, system=f"{request.system}\n{prose(400)}")

    agent = small_agent(Wordy(lambda body: "Fine."))
    runs = [agent.run(prose(150, n)) for n in range(30)]
    assert max(run.usage.input_tokens for run in runs) <= agent.context.budget == 2000
