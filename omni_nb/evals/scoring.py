"""GAIA's scoring rules, and taking the answer out of a reply."""

from __future__ import annotations

import math
import re
import string

_MARKER = re.compile(r"final[ _]answer[*_\s]*[:：]", re.IGNORECASE)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def score(answer: object, truth: object) -> bool:
    """Whether GAIA's leaderboard would accept the answer. Its quirks are kept on purpose.

    The truth chooses the rule: a number, a list if it has a comma or semicolon, or else text.
    """
    answer, truth = str(answer), str(truth)
    if _is_number(truth):
        return _number(answer) == float(truth)
    if "," in truth or ";" in truth:
        answers, truths = re.split("[,;]", answer), re.split("[,;]", truth)
        return len(answers) == len(truths) and all(map(_same_element, answers, truths))
    answer, truth = (_squeezed(each).translate(_NO_PUNCTUATION) for each in (answer, truth))
    return answer == truth


def extract_answer(reply: str) -> str:
    """The line after the last "FINAL ANSWER:", without Markdown round it. Else the whole reply."""
    *before, answer = _MARKER.split(reply)
    if before:
        answer = next(filter(None, (line.strip("*` \t") for line in answer.splitlines())), "")
    # The full stop that ends the sentence would make a decimal unreadable.
    return re.sub(r"(?<=\d)\**\.$", "", answer.strip())


def _same_element(answer: str, truth: str) -> bool:
    if _is_number(truth):
        return _number(answer) == float(truth)
    return _squeezed(answer) == _squeezed(truth)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _number(answer: str) -> float:
    bare = re.sub("[$%,]", "", answer)
    return float(bare) if _is_number(bare) else math.inf


def _squeezed(text: str) -> str:
    return re.sub(r"\s", "", text).lower()
