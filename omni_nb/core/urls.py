"""Addresses of servers, as users give them."""

from __future__ import annotations

from urllib.parse import urlsplit


def is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def host_and_port(url: str) -> str:
    """Without the name, password, path or query, any of which may be a key."""
    return urlsplit(url).netloc.rpartition("@")[2]
