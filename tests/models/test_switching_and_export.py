"""One conversation, in every provider's format."""

from itertools import pairwise

import anthropic
import openai
import pytest

import omni_nb as omni
from tests.support.provider import Raw, Say, call

MODELS = {
    "openai:m": "",
    "anthropic:claude-opus-5-5": "",
    "gemini:m": "gemini",
    "deepseek:m": "deepseek",
}
THOUGHT_CALL = Say("Adding.", [("add", {"a": 1}), ("add", {"a": 2})], "Hm.")


def test_a_conversation_goes_from_each_provider_to_each_other(serve, provide):
    providers = {name: provide(dialect=dialect) for name, dialect in MODELS.items()}
    models = {name: omni.connect(name, base_url=x.url) for name, x in providers.items()}
    route = [list(MODELS)[int(at)] for at in "0123021310320"]
    assert len(set(pairwise(route))) == 12
    agent, _ = serve("compatible")
    for turn, name in enumerate(route):
        providers[name].replies += [THOUGHT_CALL, f"Answer {turn}."]
        agent = agent.fork(model=models[name])
        assert agent.run("Add.").text == f"Answer {turn}."
        assert providers[name].bodies[-1].count(b"Answer ") == turn
    assert [provider.refusals for provider in providers.values()] == [[]] * 4


def test_anthropic_is_given_ids_that_it_takes(serve, provide):
    function = {"name": "add", "arguments": "{}"}
    calls = [{"id": id, "function": function} for id in ("functions.add:0", "functions:add.0")]
    agent, _ = serve("compatible", Raw({"choices": [{"message": {"tool_calls": calls}}]}), "0")
    agent.run("Add.")
    model = omni.connect("anthropic:m", base_url=provide("Yes.").url)
    assert agent.fork(model=model).run("Sure?").text == "Yes."


def test_an_export_is_what_the_providers_own_sdk_takes(serve, provide):
    options = {"instructions": "Be brief.", "approver": "defer"}
    options["assets"] = [omni.tool(lambda a=0: a, name="add", unsafe=True)]
    agent, _ = serve("openai", "Hello.", THOUGHT_CALL, agent=options)
    agent.run("Hi.")
    assert agent.run("Add.").status == "waiting"
    provider = provide("A.", "B.", "C.")
    with openai.OpenAI(base_url=provider.url, api_key="k") as client:
        chat = client.chat.completions.create(model="m", **agent.context.export())
        response = client.responses.create(model="m", **agent.context.export("openai"))
    with anthropic.Anthropic(base_url=provider.url.removesuffix("/v1"), api_key="k") as client:
        message = client.messages.create(
            model="m", max_tokens=9, **agent.context.export("anthropic")
        )
    texts = chat.choices[0].message.content, response.output_text, message.content[0].text
    assert texts == ("A.", "B.", "C.")
    for body in provider.bodies:
        assert all(part in body for part in (b"Be brief.", b"Hello.", b"Adding.", b"Not run."))


def test_only_the_model_that_thought_gets_its_thinking_in_an_export(serve):
    agent, _ = serve("anthropic:claude-opus-5-5", THOUGHT_CALL, call("add"), "0")
    agent.run("Add.")
    assert "signed1" in str(agent.context.export(agent.model))
    assert "signed1" in str(agent.context.export("anthropic:claude-opus-5-5"))
    assert "signed1" not in str(agent.context.export("anthropic"))
    with pytest.raises(omni.OmniError, match="one of: openai, anthropic"):
        agent.context.export("claude")
