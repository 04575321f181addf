"""Token estimates that need no tokeniser. The window corrects them with the provider's counts."""

from __future__ import annotations

import json
import re

MESSAGE_TOKENS = 4  # the role and the separators around a message
IMAGE_TOKENS = 1100  # providers scale images down; a full-size one costs about this much

# Byte-pair vocabularies hold a short word or three digits in a token, and about one Chinese
# character or two punctuation marks.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,7}|[A-Z]{1,3}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|\s{2,}|\n|\S")
_SAMPLE, _SAMPLES = 2_000, 50

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def estimate(text: str) -> int:
    if len(text) <= _SAMPLE * _SAMPLES:
        return len(_PIECE.findall(text))
    stride = len(text) // _SAMPLES
    sample = "".join(text[at : at + _SAMPLE] for at in range(0, stride * _SAMPLES, stride))
    return estimate(sample) * len(text) // len(sample)
