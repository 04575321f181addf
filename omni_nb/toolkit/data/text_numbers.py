"""Numbers that a column stores as text, and the code that reads them without losing any."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

TRIED, LONGEST = 2000, 40  # distinct texts, and characters of each

_PLAIN = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*"
_GROUPED = r"\s*[-+]?[$€£¥]?\s*[-+]?(?:\d{1,3}(?:[, ]\d{3})+|\d*)(?:\.\d+)?(?<=\d)\s*[%$€£¥]?\s*"
_DECIMAL_COMMA = r"\s*[-+]?(?:\d{1,3}(?:[. ]\d{3})+|\d+)(?:,\d+)?\s*[%€]?\s*"
_LEADING = r"-?\d+(?:\.\d+)? ?(?:[\[(±].*|[A-Za-z°/]{1,6})?"  # "12 kg" or "5 (3-8)", and not a date
_UNIT = re.compile(r"[A-Za-z°/%$€£¥]")
_DIGITS_ALONE = r".str.replace(r'[^\d{}-]', '', regex=True)"
# Each way of writing a number, and what must follow the column's name for pandas to read it.
_CLEANING = {
    _PLAIN: "",
    _GROUPED: _DIGITS_ALONE.format("."),
    _DECIMAL_COMMA: _DIGITS_ALONE.format(",") + ".str.replace(',', '.')",
    _LEADING: r".str.extract(r'^(-?[\d.]+)')[0]",
}


@dataclass(frozen=True)
class TextNumbers:
    example: str
    cleaning: str  # empty if pd.to_numeric can read them as they are
    others: list[str]  # a few texts that are not numbers, such as "-" or "n/a"
    units: list[str]  # if there are several, as in "800K" and "1.2M", no one line can read them

    def conversion(self, column: str) -> str:
        if self.units:
            return (
                f"take each number of {column} apart from its unit ({', '.join(self.units)}), and "
                "bring all to one unit"
            )
        return f"pd.to_numeric({column}{self.cleaning}, errors='coerce')"


def numbers_in(column: Any) -> TextNumbers | None:
    """None unless at least half of a column's distinct texts are numbers, written in one way."""
    if column.dtype.kind != "O":
        return None
    texts = [x[:LONGEST] for x in column.dropna().drop_duplicates().iloc[:TRIED] if type(x) is str]
    fitting = {way: [x for x in texts if re.fullmatch(way, x)] for way in _CLEANING}
    way = max(fitting, key=lambda each: len(fitting[each]))  # of equals, the plainest
    if not (numbers := fitting[way]) or 2 * len(numbers) < len(texts):
        return None
    others = [x for x in texts if not re.fullmatch(way, x)]
    example = next((x for x in numbers if not re.fullmatch(_PLAIN, x)), numbers[0])
    # Taking the digits out of "2019-20" or "<5" would make a number that nobody wrote.
    only = f".where(lambda x: x.str.fullmatch(r'{way}', na=False))"
    is_mixed = _CLEANING[way] and any(re.search(r"\d", x) for x in others)
    cleaning = (only if is_mixed else "") + _CLEANING[way]
    return TextNumbers(example, cleaning, others[:3], _several_units(numbers) if cleaning else [])


def _several_units(numbers: list[str]) -> list[str]:
    units = {"".join(_UNIT.findall(re.split(r"[\[(±]", x)[0])) for x in numbers}
    if not any(unit.isalpha() for unit in units):  # "$5" beside "7" is one unit, and "5K" is not
        units.discard("")
    return sorted(unit or "none" for unit in units)[:8] if len(units) > 1 else []
