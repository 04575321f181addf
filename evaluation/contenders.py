"""The same agent in each framework.

A contender imports its framework, builds an agent, and returns a function from a prompt to the
answer. Each run has a fresh history. When streaming, the answer is joined from the deltas.
"""

# The peers are not installed where mypy runs.
# mypy: disable-error-code="import-not-found"

import json
import os
from collections.abc import Callable, Coroutine, Sequence
from functools import cache, partial
from typing import Any

Tools = Sequence[Callable[..., int]]
Ask = Callable[[str], str]

MODEL, KEY, MAX_STEPS = "mock", "unused", 1000


def omni_nb(url: str, tools: Tools, stream: bool, *, on_disk: bool = False) -> Ask:
    import omni_nb as omni
    from omni_nb.events import TextDelta

    agent = omni.Agent(
        omni.connect(f"compatible:{MODEL}", base_url=url, stream=stream),
        assets=tools,
        discovery="static",
        max_steps=MAX_STEPS,
        context_tokens=10_000_000,
        session=os.urandom(8).hex() if on_disk else None,
    )

    def ask(prompt: str) -> str:
        agent.reset()
        if not stream:
            return agent.run(prompt).text
        return "".join(event.text for event in agent.stream(prompt) if isinstance(event, TextDelta))

    return ask


def bare_loop(url: str, tools: Tools, stream: bool) -> Ask:
    """The SDK's fastest public path, with no validation, journal, threads or events."""
    from openai import OpenAI, Stream

    client = OpenAI(base_url=url, api_key=KEY)
    post: Callable[..., Any] = partial(
        client.post, "/chat/completions", cast_to=object, stream_cls=Stream[object]
    )
    by_name = {tool.__name__: tool for tool in tools}
    base = {"model": MODEL, "tools": [_schema(name) for name in by_name], "stream": stream}

    def ask(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        while True:
            reply = post(body={**base, "messages": messages}, stream=stream)
            if stream:
                return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in reply)
            messages.append(message := reply["choices"][0]["message"])
            if not message.get("tool_calls"):
                return str(message["content"])
            for call in message["tool_calls"]:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                result = str(by_name[name](**json.loads(arguments)))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return ask


def agno(url: str, tools: Tools, stream: bool) -> Ask:
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat(id=MODEL, base_url=url, api_key=KEY)
    agent = Agent(model=model, tools=tools, telemetry=False)

    def ask(prompt: str) -> str:
        if not stream:
            return str(agent.run(prompt).content)
        return "".join(event.content or "" for event in agent.run(prompt, stream=True))

    return ask


def openai_agents(url: str, tools: Tools, stream: bool) -> Ask:
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key=KEY))
    agent = agents.Agent(name="bench", model=model, tools=[*map(agents.function_tool, tools)])

    async def ask(prompt: str) -> str:
        if not stream:
            return str((await agents.Runner.run(agent, prompt, max_turns=MAX_STEPS)).final_output)
        events = agents.Runner.run_streamed(agent, prompt).stream_events()
        raw = (event.data async for event in events if event.type == "raw_response_event")
        return "".join([d.delta async for d in raw if d.type == "response.output_text.delta"])

    return _blocking(ask)


def pydantic_ai(url: str, tools: Tools, stream: bool) -> Ask:
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key=KEY)
    agent = Agent(OpenAIChatModel(MODEL, provider=provider), tools=tools)
    limits = UsageLimits(request_limit=MAX_STEPS)

    async def ask(prompt: str) -> str:
        if not stream:
            return str((await agent.run(prompt, usage_limits=limits)).output)
        async with agent.run_stream(prompt) as result:
            texts = result.stream_text(delta=True, debounce_by=None)
            return "".join([text async for text in texts])

    return _blocking(ask)


CONTENDERS: dict[str, Callable[[str, Tools, bool], Ask]] = {
    "omni_nb": omni_nb,
    "omni_nb-on-disk": partial(omni_nb, on_disk=True),
    "bare-loop": bare_loop,
    "agno": agno,
    "openai-agents": openai_agents,
    "pydantic-ai": pydantic_ai,
}


def _schema(name: str) -> dict[str, Any]:
    properties = {
        "a": {"type": "integer", "description": "First number."},
        "b": {"type": "integer", "description": "Second number."},
    }
    parameters = {"type": "object", "properties": properties, "required": ["a", "b"]}
    function = {"name": name, "description": "Add two integers.", "parameters": parameters}
    return {"type": "function", "function": function}


@cache
def _loop() -> Any:
    """One for the process, because a collected client closes its connections on their own loop."""
    import asyncio

    return asyncio.new_event_loop()


def _blocking(ask: Callable[[str], Coroutine[Any, Any, str]]) -> Ask:
    return lambda prompt: _loop().run_until_complete(ask(prompt))
