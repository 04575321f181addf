"""How often a local model calls the right tool, with the right arguments, and states the result.

    python evaluation/small_model.py [MODEL] [--verbose]

The tools, examples and tasks are model-written.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import omni_nb as omni


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def weather(city: str) -> str:
    """The current temperature in a city."""
    return f"{sum(city.lower().encode()) % 25 + 10} degrees"


def stock(product: str) -> int:
    """How many units of a product are left in the warehouse."""
    return sum(product.lower().encode())


def convert(amount: float, currency: Literal["euros", "pounds", "yen"]) -> int:
    """Convert dollars to another currency."""
    return round(amount * {"euros": 0.9, "pounds": 0.8, "yen": 150}[currency])


def order_status(order: int) -> str:
    """Where an order is."""
    return ("shipped", "delayed", "delivered")[order % 3]


Tool = Callable[..., Any]

# A prompt, its arguments, and the answer with a place for the result.
EXAMPLES: dict[Tool, list[tuple[str, dict[str, Any], str]]] = {
    add: [
        ("What is 12 plus 30?", {"a": 12, "b": 30}, "The sum is {}."),
        ("Add 907 and 55.", {"a": 907, "b": 55}, "The sum is {}."),
        ("Find the total of 4 and 218.", {"a": 4, "b": 218}, "The sum is {}."),
    ],
    weather: [
        ("What is the weather in Rome?", {"city": "Rome"}, "It is {} in Rome."),
        ("How warm is Cape Town today?", {"city": "Cape Town"}, "It is {} in Cape Town."),
        ("Lima temperature, please.", {"city": "Lima"}, "It is {} in Lima."),
    ],
    stock: [
        ("How many chairs are in stock?", {"product": "chairs"}, "There are {} chairs."),
        ("Do we have any desk lamps left?", {"product": "desk lamps"}, "There are {} desk lamps."),
        ("Check the stock of pens.", {"product": "pens"}, "There are {} pens."),
    ],
    convert: [
        ("Convert 20 dollars to yen.", {"amount": 20, "currency": "yen"}, "That is {} yen."),
        ("What is $310 in euros?", {"amount": 310, "currency": "euros"}, "That is {} euros."),
        ("Change 75 dollars to pounds.", {"amount": 75, "currency": "pounds"}, "It is {} pounds."),
    ],
    order_status: [
        ("Where is order 300?", {"order": 300}, "Order 300 is {}."),
        ("Has order 5521 arrived?", {"order": 5521}, "Order 5521 is {}."),
        ("Track my parcel, number 86.", {"order": 86}, "Order 86 is {}."),
    ],
}

TASKS: list[tuple[str, Tool, dict[str, Any]]] = [
    ("What is 1234 plus 4321?", add, {"a": 1234, "b": 4321}),
    ("Please add 78 to 964.", add, {"a": 78, "b": 964}),
    ("I need the sum of 15 and 2087.", add, {"a": 15, "b": 2087}),
    ("I had 640 stamps and got 37 more. What is the total?", add, {"a": 640, "b": 37}),
    ("What's the weather like in Oslo?", weather, {"city": "Oslo"}),
    ("Tell me the temperature in Buenos Aires.", weather, {"city": "Buenos Aires"}),
    ("I fly to Nairobi tonight. How is the weather there?", weather, {"city": "Nairobi"}),
    ("Is it warm in Madrid today?", weather, {"city": "Madrid"}),
    ("How many keyboards are in stock?", stock, {"product": "keyboards"}),
    ("Look up the stock of coffee mugs.", stock, {"product": "coffee mugs"}),
    ("Are there any umbrellas left in the warehouse?", stock, {"product": "umbrellas"}),
    ("How many units of paint do we have?", stock, {"product": "paint"}),
    ("Convert 250 dollars to euros.", convert, {"amount": 250, "currency": "euros"}),
    ("How much is 40 dollars in yen?", convert, {"amount": 40, "currency": "yen"}),
    ("I want pounds for my 900 dollars.", convert, {"amount": 900, "currency": "pounds"}),
    ("$65 in euros?", convert, {"amount": 65, "currency": "euros"}),
    ("What is the status of order 7714?", order_status, {"order": 7714}),
    ("Where has my order 129 got to?", order_status, {"order": 129}),
    ("Has order 40052 been sent yet?", order_status, {"order": 40052}),
    ("Can you track parcel 618?", order_status, {"order": 618}),
]

NO_TOOL = [
    "Hello, who are you?",
    "What is the capital of France?",
    "Name a city in Japan.",
    "Who first walked on the Moon, in 1969?",
    "Give me a word that rhymes with cat.",
    "How many legs does a spider have?",
    "Put these in alphabetical order: pear, apple.",
    "Thanks, that is all.",
]


def with_examples(function: Tool) -> Any:
    examples = [
        {
            "prompt": prompt,
            "arguments": arguments,
            "result": str(function(**arguments)),
            "answer": answer.format(function(**arguments)),
        }
        for prompt, arguments, answer in EXAMPLES[function]
    ]
    return omni.tool(examples=examples)(function)


def passed(run: Any, tool: Tool, arguments: dict[str, Any]) -> bool:
    """Arguments are judged by their result, so the order of two addends does not matter."""
    expected = tool(**arguments)
    if [(call.name, call.value) for call in run.calls] != [(tool.__name__, expected)]:
        return False
    same_values = sorted(map(_plain, run.calls[0].arguments.values())) == sorted(
        map(_plain, arguments.values())
    )
    return same_values and str(expected).split()[0] in run.text.replace(",", "")


def _plain(value: object) -> str:
    return str(value).lower().removesuffix(".0")


def measure(label: str, model: Any, tools: list[Any], verbose: bool) -> None:
    def succeeds(prompt: str, judge: Callable[[Any], bool]) -> bool:
        run = omni.Agent(model, assets=tools, max_steps=4).run(prompt)
        if not (good := judge(run)) and verbose:
            print(f"  {prompt} {[(c.name, c.arguments, c.result) for c in run.calls]} {run.text!r}")
        return good

    solved = sum(
        succeeds(prompt, partial(passed, tool=tool, arguments=arguments))
        for prompt, tool, arguments in TASKS
    )
    abstained = sum(succeeds(prompt, lambda run: not run.calls) for prompt in NO_TOOL)
    print(
        f"{label}: {solved} of {len(TASKS)} tasks passed; "
        f"no call in {abstained} of {len(NO_TOOL)} that need none"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="local:tiny")
    parser.add_argument("--verbose", action="store_true", help="print each failure")
    options = parser.parse_args()
    model = omni.connect(options.model, max_tokens=64)
    measure("Without examples", model, list(EXAMPLES), options.verbose)
    measure("With examples", model, [with_examples(tool) for tool in EXAMPLES], options.verbose)


if __name__ == "__main__":
    main()
