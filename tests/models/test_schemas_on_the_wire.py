"""How each provider is asked to enforce `output=`."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from omni_nb.core.output import Output, sent
from omni_nb.models.schemas import closed
from tests.support.provider import call
from tests.support.provider_rules import check_strict


class City(BaseModel):
    name: str
    people: int = Field(gt=0)
    size: Literal["small", "large"] | None = None


@dataclass
class Trip:
    start: City
    end: City
    day: date


class Tree(BaseModel):
    children: list["Tree"]


OSLO = '{"name": "Oslo", "people": 7, "size": null}'


def enforced(request):
    return (
        request.get("text", {}).get("format")
        or request.get("output_config", {}).get("format")
        or request.get("response_format", {}).get("json_schema")
        or request.get("response_format")
    )


@pytest.mark.parametrize(
    "model", ["openai", "anthropic", "compatible:gpt-5", "openrouter:openai/m"]
)
def test_the_schema_is_enforced_beside_tools_and_its_limits_are_checked_here(serve, model, stream):
    replies = call("add", a=7), OSLO.replace("7", "0"), OSLO, "Welcome."
    agent, provider = serve(model, *replies, stream=stream)
    assert agent.run("Which?", output=City).value == City(name="Oslo", people=7)
    agent.run("Thanks.")
    *typed, plain = provider.requests
    assert all(x["tools"] and enforced(x)["schema"]["additionalProperties"] is False for x in typed)
    assert enforced(plain) is None


@pytest.mark.parametrize("preset", ["compatible", "gemini", "deepseek", "qwen", "ollama"])
def test_where_a_schema_would_stop_calls_it_holds_the_repair(serve, preset):
    dialect = "vllm" if preset == "compatible" else preset
    agent, provider = serve(preset, call("add", a=7), "Oslo.", OSLO, dialect=dialect)
    assert agent.run("Which?", output=City).value.people == 7
    sent_with = [("tools" in x, bool(enforced(x))) for x in provider.requests]
    assert sent_with == [(True, False), (True, False), (False, True)]


def test_with_no_tools_the_first_request_is_held(serve, prefix):
    agent, provider = serve(prefix, f'{{"value": [{OSLO}]}}', agent={"assets": []})
    assert agent.run("Which?", output=list[City]).value[0].name == "Oslo"
    assert "value" in enforced(provider.requests[0])["schema"]["properties"]


@pytest.mark.parametrize(("output", "reply"), [(dict, '{"a": 1}'), (Tree, '{"children": []}')])
def test_a_schema_with_no_strict_form_is_still_answered(serve, prefix, output, reply):
    agent, provider = serve(prefix, reply, agent={"assets": []})
    assert dict(agent.run("Which?", output=output).value)
    assert not (enforced(provider.requests[0]) or {}).get("strict")


@pytest.mark.parametrize("all_required", [True, False])
def test_the_strict_form_takes_a_right_answer_and_no_wrong_one(all_required):
    strict = closed(sent(Output.of(list[Trip]).wanted), all_required=all_required)
    check_strict(strict, all_required=all_required)
    city = {"name": "Oslo", "people": 7, "size": None}
    trip = {"start": city, "end": city, "day": "2026-01-02"}
    is_valid = Draft202012Validator(strict).is_valid
    assert is_valid({"value": [trip]})
    assert not is_valid({"value": [trip | {"end": city | {"size": "huge"}}]})
    assert is_valid({"value": [trip | {"end": {"name": "A", "people": 1}}]}) != all_required


@pytest.mark.parametrize(
    "output",
    [dict[str, int], list[Any], tuple[int, str], Tree, {"$ref": "#"}, {"type": "object"}],
    ids=str,
)
def test_there_is_no_strict_form_where_it_would_rule_out_an_answer(output):
    assert closed(sent(Output.of(output).wanted), all_required=True) is None
