"""The questions. Where an answer follows from the data, it is computed from the data."""

import json
from dataclasses import dataclass
from pathlib import Path

from evaluation.suite import attachments
from evaluation.suite.attachments import CEREALS, LOTS, MISSING_LOT, ORDER
from evaluation.suite.catalogue import reading


@dataclass(frozen=True)
class Question:
    text: str
    answer: object
    file: str = ""


def _of(equipment: str, name: str, number: int, wording: str = "") -> Question:
    text = wording or f"What is the {name} of {equipment} {number}?"
    return Question(text, reading(equipment, name, number))


# Level 1 is within a small model's reach: each takes one step of one kind.
REQUIRED = {
    "tool": [
        Question("What is 4817 times 362?", 4817 * 362),
        Question("What is 80631 divided by 93?", 80631 // 93),
        Question("What is 60214 minus 17859?", 60214 - 17859),
        Question("How many jars does the cold room hold?", 6420, "memo.txt"),
        Question("What is the budget for fencing?", 8150, "minutes.docx"),
        Question("How many sacks does the permit cover?", 385, "permit.pdf"),
    ],
    "discovery": [
        _of("greenhouse", "humidity", 14),
        _of("pump", "pressure", 3),
        _of("tractor", "repair cost", 21),
        _of("silo", "capacity", 8, "Tell me the capacity of silo 8."),
        _of("generator", "fuel level", 5, "Check the fuel level in generator 5."),
        _of("centrifuge", "fault count", 17, "What is the fault count for centrifuge 17?"),
    ],
    "recall": [
        Question("What is the door code of the herbarium?", 7394),
        Question("How many books does the library have?", 2816),
        Question("In which year was the wheat vault dug?", 1963),
        Question("How many pear trees does the orchard have?", 437),
        Question("What is the canteen's phone extension?", 5208),
        Question("How many visitors came to the spring fair?", 1742),
    ],
}

_weak = LOTS[LOTS["germination"] < 60]
_goods = int((ORDER["packets"] * ORDER["crop"].isin(CEREALS).map({True: 7, False: 11})).sum())
_dryers = {"Fen": 12, "Moor": 4, "Shore": 27}
_heaviest = LOTS.loc[LOTS["grams"].idxmax()]
_missing = LOTS.set_index("lot").loc[MISSING_LOT]

HARDER = {
    2: [
        Question("On which plot is the barley trial now?", 71),
        Question("In which year was the seed bank founded? Its web site says.", 1948),
        Question("How many hectares does the seed bank's Moor station cover?", 118),
        Question(
            "How many grams of oats are there?",
            LOTS.query("crop == 'oats'")["grams"].sum(),
            "lots.csv",
        ),
        Question("Which lot is the heaviest?", _heaviest["lot"], "lots.xlsx"),
        Question(
            "How many parcels were neither returned nor lost?", 2390 - 164 - 31, "review.pptx"
        ),
        Question("Which lot is in the register but was not found?", MISSING_LOT, "audit.zip"),
        Question("Which crop has the highest yield in the chart?", "barley", "yield.png"),
        Question(
            "What do van 2 and trailer 9 weigh together?",
            reading("van", "weight", 2) + reading("trailer", "weight", 9),
        ),
        Question(
            "How many years after the seed bank was founded was the wheat vault dug?", 1963 - 1948
        ),
    ],
    3: [
        Question(
            "How many hectares do the seed bank's field stations cover in all?", 36 + 118 + 57
        ),
        Question(
            "What does this order cost in euros, delivered, at the prices on the seed bank's site?",
            _goods + (19 if _goods < 500 else 0),
            "order.csv",
        ),
        Question(
            "List the lots whose germination is under 60, heaviest first.",
            ", ".join(_weak.sort_values("grams", ascending=False)["lot"]),
            "lots.xlsx",
        ),
        Question(
            "The heaviest lot came from a field station. What is the temperature of the dryer "
            "that the station uses?",
            reading("dryer", "temperature", _dryers[_heaviest["station"]]),
            "lots.csv",
        ),
        Question(
            "One lot in the register was not found. In which year did its field station open?",
            {"Fen": 1984, "Moor": 1991, "Shore": 2006}[_missing["station"]],
            "audit.zip",
        ),
        Question(
            "Take the last two digits of the courier's account number. What is the insured value "
            "of the forklift with that number, less its repair cost?",
            reading("forklift", "insured value", 17) - reading("forklift", "repair cost", 17),
        ),
    ],
}


def write(folder: Path) -> Path:
    """Write the tasks in GAIA's layout, unless they are there. Returns their table."""
    table = folder / "metadata.jsonl"
    if table.exists():  # Office files hold the time, so new ones would count as changed tasks
        return table
    folder.mkdir(parents=True, exist_ok=True)
    attachments.write_all(folder)
    groups = [(1, *each) for each in REQUIRED.items()]
    groups += [(level, f"level{level}", questions) for level, questions in HARDER.items()]
    rows = (
        {
            "task_id": f"{group}-{number}",
            "Question": question.text,
            "Level": str(level),
            "Final answer": str(question.answer),
            "file_name": question.file,
        }
        for level, group, questions in groups
        for number, question in enumerate(questions, 1)
    )
    table.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return table
