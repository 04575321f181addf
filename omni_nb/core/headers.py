"""HTTP headers that a user gives, which often hold keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from omni_nb.core import secrets
from omni_nb.core.errors import OmniError

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)


def checked_headers(given: Any) -> dict[str, str]:
    """Keys among them are hidden from here on. No message repeats a value."""
    if not isinstance(given, Mapping | None):
        raise OmniError('headers= takes a dict, such as {"Authorization": "Bearer ..."}.')
    headers = {}
    for name, value in (given or {}).items():
        if not (isinstance(value, str) and _HEADER.fullmatch(f"{name}\n{value.strip()}")):
            raise OmniError(
                f"The header {str(name).partition(':')[0]!r} cannot be sent. Its name must be one "
                "word, and its value one line of ASCII text."
            )
        headers[str(name)] = value.strip()
        secrets.remember_if_secret(str(name), value)
    return headers
