"""What a reply cost, from the user's prices or from the table that ships in genai-prices."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Usage

Price = Callable[[Usage], float | None]

_KINDS = {"input", "output", "cached", "cache_write"}


def check_prices(prices: object) -> None:
    if not (
        isinstance(prices, Mapping)
        and {"input", "output"} <= prices.keys() <= _KINDS
        and all(isinstance(each, int | float) and 0 <= each < math.inf for each in prices.values())
    ):
        raise OmniError(
            'prices= takes US dollars for a million tokens, as in {"input": 1.25, "output": 10}. '
            'You may add "cached" and "cache_write".'
        )


def at_prices(prices: Mapping[str, float], usage: Usage) -> float:
    tokens = {
        "input": usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cached": usage.cached_tokens,
        "cache_write": usage.cache_write_tokens,
        "output": usage.output_tokens,
    }
    return sum(count * prices.get(kind, prices["input"]) for kind, count in tokens.items()) / 1e6


def list_price(model: str, vendor: str, url: str) -> Price:
    """Loads the table, which takes a quarter of a second. Its updater is never started."""
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    try:
        # By vendor or address, never by name alone: the same weights are free on one's own server.
        seller, entry = get_snapshot().find_provider_model(model, None, vendor or None, url)
    except LookupError:
        return lambda usage: None

    def price(usage: Usage) -> float | None:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        try:
            # The table has entries with no prices, which come to 0.
            return float(entry.calc_price(counts, seller).total_price) or None
        except ValueError:  # counts that contradict each other
            return None

    return price
