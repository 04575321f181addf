from __future__ import annotations

import asyncio
import datetime
import enum
import functools
import itertools
import sys
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call
from tests.support.history import PATIENCE, said

if TYPE_CHECKING:
    from decimal import Decimal


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int


class City(BaseModel):
    name: str


def use(tool, arguments=None):
    tool = tool if isinstance(tool, omni.Tool) else omni.tool(tool)
    run = omni.ask("go", model=ScriptedModel([call(tool.name, arguments), "ok"]), assets=[tool])
    assert run.status == "done"
    return run


def returning(value):
    return use(omni.tool(lambda: value, name="get"))


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where.",
        "Parameters\n----------\ncity : str\n    Where.",
        ":param city: Where.",
    ],
)
def test_descriptions_come_from_any_usual_docstring(section):
    def weather(city: str, days: int = 1) -> Decimal: ...

    weather.__doc__ = f"Forecast.\n\n{section}\n".replace("\n", "\n    ")
    [offered] = use(weather, {"city": "Oslo"}).requests[0]["tools"]
    assert offered["function"]["description"] == "Forecast."
    assert offered["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where."},
            "days": {"type": "integer", "default": 1},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


def test_annotated_and_field_describe_constrain_and_give_defaults():
    @omni.tool
    def f(
        a: Annotated[int, Field(gt=0, description="A.")],
        b: Annotated[str, "B."],
        c: int = Field(7, description="C."),
    ):
        return a, b, c

    assert [each["description"] for each in f.parameters["properties"].values()] == [
        "A.",
        "B.",
        "C.",
    ]
    assert use(f, {"a": 1, "b": ""}).calls[0].value == (1, "", 7)
    assert "greater than 0" in use(f, {"a": 0, "b": ""}).calls[0].result


def test_arguments_arrive_as_the_hinted_types():
    def f(a: Colour, /, b: Point, c: list[City], *, json: datetime.date, _d: Literal[1] | None):
        return a, b, c, json, _d

    given = {"a": "red", "b": {"x": 1}, "c": [{"name": "Oslo"}], "json": "2020-01-02", "_d": None}
    wanted = (Colour.RED, Point(1), [City(name="Oslo")], datetime.date(2020, 1, 2), None)
    assert use(f, given).calls[0].value == wanted


def increment(n: int):
    return n + 1


class Till:
    def plain(self, n: int):
        return n + 1

    @omni.tool
    def decorated(self, n: int):
        return n + 1

    async def __call__(self, n: int):
        return n + 1


def plus(step, n: int, **more):
    return n + step


@pytest.mark.parametrize(
    "function",
    [
        Till().plain,
        Till().decorated,
        Till(),
        functools.partial(plus, 1),
        functools.partial(plus, step=1),
        functools.cache(increment),
    ],
)
def test_methods_partials_and_callable_objects_are_tools(function):
    run = use(function, {"n": 1})
    assert run.calls[0].value == 2
    assert list(run.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == ["n"]


def test_the_model_cannot_replace_what_a_partial_bound():
    assert use(functools.partial(plus, step=1), {"n": 1, "step": 9}).calls[0].status == "error"


def test_a_parameter_that_json_cannot_hold_is_refused_with_advice():
    def f(frame: pd.DataFrame): ...

    with pytest.raises(omni.OmniError, match=r"functools\.partial"):
        omni.tool(f)


@pytest.mark.parametrize("options", [{"timeout": "5"}, {"timeout": 0}, {"capabilities": ["disk"]}])
def test_a_bad_tool_option_is_refused(options):
    with pytest.raises(omni.OmniError):
        omni.tool(plus, **options)


def test_a_schema_given_outright_is_enforced():
    tool = omni.Tool("f", "", {"properties": {"n": {"type": "integer"}}}, lambda n: n * 2)
    assert use(tool, {"n": 2}).calls[0].value == 4
    assert "$.n: 'x' is not of type" in use(tool, {"n": "x"}).calls[0].result


@pytest.mark.parametrize(
    ("bad", "advice"),
    [
        (call("mail", '{"to": '), "not valid JSON"),
        (call("mail", "[1]"), "one JSON object"),
        (call("mail", '{"to":' + "[" * 100 + "]" * 100 + "}"), "nest"),
        (call("mail", '{"to": "\\ud800"}'), "Error"),
        (call("mail", to=1), "to: Input should be a valid string"),
        (call("mail"), "to: Field required"),
        (call("mail", to="a", cc="b"), "cc: Extra"),
        (call("male", to="a"), "Use one of: mail"),
    ],
)
def test_a_bad_call_goes_back_to_the_model_and_nobody_is_asked(mail, bad, advice):
    run = omni.ask("go", model=ScriptedModel([bad, "ok"]), assets=[mail], session="s")
    assert (run.status, run.calls[0].status) == ("done", "error")
    assert advice in said(run.requests[1], "tool")[0]


@pytest.mark.parametrize(
    "error", [KeyError, SystemExit, StopIteration, TimeoutError, asyncio.CancelledError]
)
@pytest.mark.parametrize("is_async", [False, True])
def test_whatever_a_tool_raises_is_a_result(error, is_async):
    def fail():
        raise error

    async def fail_later():
        raise error

    assert use(fail_later if is_async else fail).calls[0].status == "error"


def circle():
    return (loop := []).append(loop) or loop


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("héllo", "héllo"),
        ("", "(empty)"),
        ("\ud800", "?"),
        (None, "null"),
        (1.5, "1.5"),
        ({"a": [True]}, '{"a":[true]}'),
        (Point(1), '{"x":1}'),
        (City(name="a"), '{"name":"a"}'),
        (Colour.RED, '"red"'),
        (datetime.date(2020, 1, 2), '"2020-01-02"'),
        ({3}, "[3]"),
        (np.arange(2), "[0,1]"),
        ({"n": np.int64(2)}, '{"n":2}'),
        ({np.int64(1): 2}, '{"1":2}'),
        (circle(), "[[...]]"),
        (pd.DataFrame({"a": [1]}), "A table of 1 rows and 1 columns:\na\n1"),
        (pd.Series({"x": 1}, name="n"), "A table of 1 rows and 1 columns:\n,n\nx,1"),
    ],
    ids=itertools.count(),
)
def test_the_model_gets_text_and_the_user_gets_the_value(value, text):
    run = returning(value)
    assert said(run.requests[1], "tool") == [text]
    assert run.calls[0].value is value


def test_generators_are_collected():
    def count():
        yield 1

    async def count_later():
        yield 1

    assert use(count).calls[0].value == use(count_later).calls[0].value == [1]


def test_a_long_frame_is_cut_for_the_model_only():
    [made] = returning(pd.DataFrame({"n": range(10_000)})).calls
    assert len(made.value) == 10_000
    assert made.result.endswith("9999") and "\n5000\n" not in made.result


def test_figures_and_images_are_sent_as_images():
    from matplotlib.figure import Figure
    from PIL import Image

    run = returning(["two", Figure((1, 1)), Image.new("L", (2, 2))])
    parts = run.requests[1]["messages"][-1]["content"]
    assert [part["image_url"]["url"][:14] for part in parts[1:]] == ["data:image/png"] * 2


def test_safe_calls_run_side_by_side_and_are_answered_in_order():
    everyone = threading.Barrier(3, timeout=PATIENCE)

    def meet(n: int) -> int:
        everyone.wait()
        return n

    model = ScriptedModel([[call("meet", n=n) for n in range(3)], "ok"])
    assert said(omni.ask("go", model=model, assets=[meet]).requests[1], "tool") == ["0", "1", "2"]


def test_unsafe_calls_run_in_order_on_the_callers_thread_each_after_its_decision():
    log = []

    @omni.tool(unsafe=True)
    def write(n: int) -> None:
        log.append((n, threading.current_thread()))

    def read() -> int:
        return len(log)

    model = ScriptedModel([[call("write", n=1), call("read"), call("write", n=2)], "ok"])
    run = omni.ask("go", model=model, assets=[write, read], approver=lambda c: not log.append("?"))
    here = threading.current_thread()
    assert (log, run.calls[1].value) == (["?", (1, here), "?", (2, here)], 2)


def test_an_async_tool_runs_on_the_loop_of_an_awaiting_caller():
    async def where():
        return id(asyncio.get_running_loop())

    async def main():
        run = await omni.Agent(ScriptedModel([call("where"), "ok"]), assets=[where]).arun("go")
        assert run.calls[0].value == await where()

    asyncio.run(main())


def test_a_tool_that_runs_out_of_time_is_ended():
    ended = threading.Event()

    @omni.tool(timeout=0.2)
    def spin():
        try:
            while not sys.is_finalizing():
                ended.wait(0.01)
        finally:
            ended.set()

    assert "timed out after 0.2 s" in use(spin).calls[0].result
    assert ended.wait(PATIENCE)
