"""The presets' addresses, keys and quirks, and providers that a user adds. All on loopback."""

import pytest

import omni_nb as omni
from omni_nb.core.errors import ContextOverflow
from omni_nb.models.providers import PROVIDERS
from omni_nb.testing import ScriptedModel
from tests.support.provider import Raw, Say, call, chunk, error

KEY = "sk-preset-0123456789"
KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "qwen": "DASHSCOPE_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}


@pytest.fixture(autouse=True)
def forget_registered_providers():
    before = dict(PROVIDERS)
    yield
    PROVIDERS.clear()
    PROVIDERS.update(before)


@pytest.mark.parametrize("preset", KEYS)
def test_a_missing_key_names_its_variable(preset, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(omni.OmniError, match=f"needs a key. Set {KEYS[preset]}"):
        omni.connect(f"{preset}:m")


@pytest.mark.parametrize("preset", KEYS)
def test_the_environments_key_goes_to_the_environments_server_alone(preset, provide, monkeypatch):
    usual, other = provide("Hi.", key=KEY), provide("Hi.")
    monkeypatch.setenv(KEYS[preset], KEY)
    monkeypatch.setenv(f"{preset.upper()}_BASE_URL", usual.url)
    assert omni.connect(f"{preset}:m").base_url in usual.url
    assert omni.ask("Go.", model=f"{preset}:m").text == "Hi."
    assert omni.connect(f"{preset}:m", base_url=other.url).reply("Go.").text == "Hi."
    assert KEY not in str(other.headers)


@pytest.mark.parametrize("preset", ["deepseek", "gemini", "qwen", "openrouter", "ollama"])
def test_a_preset_meets_its_servers_rules_over_two_turns(serve, preset, stream):
    replies = Say(calls=[("add", {"a": 1})] * 2, thinking="Hm."), "1", "Yes."
    agent, provider = serve(preset, *replies, dialect=preset, stream=stream)
    assert [made.result for made in agent.run("Add.").calls] == ["1", "1"]
    assert (agent.run("Sure?").text, provider.refusals) == ("Yes.", [])


@pytest.mark.parametrize(
    ("preset", "effort", "fields"),
    [
        ("deepseek", None, {}),
        ("deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("deepseek", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("gemini", "max", {"reasoning_effort": "high"}),
        ("qwen", "low", {"enable_thinking": True}),
        ("qwen", "none", {"enable_thinking": False}),
        ("openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("ollama", "minimal", {"reasoning_effort": "low"}),
    ],
)
def test_reasoning_is_asked_for_in_the_servers_own_way(serve, preset, effort, fields):
    agent, provider = serve(preset, "Hi.", reasoning=effort)
    agent.run("Go.")
    usual = ("model", "stream", "stream_options", "tools", "messages")
    assert {k: v for k, v in provider.requests[0].items() if k not in usual} == fields


def test_qwen_thinks_only_in_a_stream(serve):
    agent, _ = serve("qwen", "Hi.", dialect="qwen", reasoning="high", stream=False)
    assert agent.run("Go.").requests[0]["stream"] is True


def test_qwens_overflow_is_recognised(serve):
    agent, _ = serve("qwen", error(400, "Range of input length should be [1, 30720]"))
    with pytest.raises(ContextOverflow) as caught:
        agent.run("Go.")
    assert caught.value.limit == 30720


def counted(**usage):
    return Raw(events=[chunk("stop", content="Hi."), {"choices": [], "usage": usage}])


def test_geminis_thinking_and_deepseeks_cache_are_counted(serve):
    agent, _ = serve("gemini", counted(prompt_tokens=10, completion_tokens=2, total_tokens=42))
    usage = agent.run("Go.").usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (32, 30)
    agent, _ = serve("deepseek", counted(prompt_tokens=10, prompt_cache_hit_tokens=8))
    assert agent.run("Go.").usage.cached_tokens == 8


def test_geminis_refusal_of_a_key_is_known_for_one(serve):
    agent, _ = serve("gemini", Raw([{"error": {"message": "API key not valid."}}], 400))
    with pytest.raises(omni.OmniError, match="Check api_key="):
        agent.run("Go.")


def test_a_reply_that_deepseek_gave_up_on_is_no_answer(serve):
    gave_up = Raw(events=[chunk("insufficient_system_resource", content="Half")])
    agent, _ = serve("deepseek", gave_up, retries=0)
    with pytest.raises(omni.OmniError, match="broke off"):
        agent.run("Go.")


def test_openrouter_states_the_cost_and_is_asked_to_cache_for_claude(serve):
    agent, provider = serve("openrouter:anthropic/m", counted(prompt_tokens=10, cost=0.25))
    assert agent.run("Go.").usage.cost == 0.25
    assert provider.requests[0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("stated", "given", "budget"), [("", None, 3584), ("16000", None, 14_000), ("", 9000, 9000)]
)
def test_ollama_is_sent_no_more_than_it_would_cut(serve, monkeypatch, stated, given, budget):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", stated)
    agent, _ = serve("ollama:qwen3:8b", context_tokens=given)
    assert (agent.context.budget, agent.model.id) == (budget, "qwen3:8b")


def test_ollama_gets_no_tools_when_it_must_answer(serve):
    agent, provider = serve("ollama", call("add"), "0", agent={"max_steps": 2})
    agent.run("Add.")
    assert ["tools" in request for request in provider.requests] == [True, False]


def test_a_tag_named_like_a_preset_stays_with_the_environments_server(provide, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provide().url)
    monkeypatch.setenv("OPENAI_MODEL", "qwen:7b")
    assert omni.connect().name == "compatible:qwen:7b"


@pytest.mark.parametrize("like", ["compatible", "anthropic", "openai", "deepseek"])
def test_a_user_registers_a_provider(provide, monkeypatch, like):
    provider = provide(Say("Hi.", usage=(10**6, 0, 0, 0)), "Yes.", key=KEY)
    prices = {"input": 2, "output": 3}
    options = {"base_url": provider.url, "key_variable": "ACME_KEY", "prices": prices}
    omni.register_provider("acme", like, **options, stream=False)
    with pytest.raises(omni.OmniError, match="Set ACME_KEY"):
        omni.connect("acme:big")
    monkeypatch.setenv("ACME_KEY", KEY)
    run = omni.ask("Go.", model="acme:big")
    assert (run.model, run.text, run.usage.cost) == ("acme:big", "Hi.", 2)
    omni.connect("acme:big", stream=True).reply("Go.")
    assert [request["stream"] for request in provider.requests] == [False, True]


def test_a_registered_provider_does_not_take_the_list_prices_of_the_one_it_is_like(provide):
    omni.register_provider("acme", "deepseek", base_url=provide("Hi.").url)
    assert omni.ask("Go.", model="acme:deepseek-chat").usage.cost is None


def test_a_user_registers_a_function():
    omni.register_provider("echo", lambda name, **options: ScriptedModel([f"{name} {options}"]))
    assert omni.connect("echo:a:b", retries=1).reply("Go.").text == "a:b {'retries': 1}"


@pytest.mark.parametrize(
    ("arguments", "options", "advice"),
    [
        (["openai"], {}, "built in"),
        (["My:API"], {}, "lower case"),
        (["acme"], {}, "base_url="),
        (["acme", "cohere"], {}, "like= takes"),
        (["acme"], {"base_url": "http://acme.invalid", "temprature": 1}, "temprature= is not"),
        (["acme", print], {"timeout": 1}, "no options"),
    ],
)
def test_a_bad_registration_is_refused(arguments, options, advice):
    with pytest.raises(omni.OmniError, match=advice):
        omni.register_provider(*arguments, **options)
    assert "acme" not in PROVIDERS
