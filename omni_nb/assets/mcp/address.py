"""How to reach a server. Equal addresses are one server."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from omni_nb.core import secrets
from omni_nb.core.errors import OmniError
from omni_nb.core.headers import checked_headers
from omni_nb.core.urls import host_and_port, is_address

Pairs = tuple[tuple[str, str], ...]

_SECRET_PART = re.compile(r"://[^/:@\s]*:([^/@\s]+)@|\b(?:Bearer|Basic) ([\w.~+/=-]+)")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=([^&\s]+)")
_LAUNCHER = re.compile(r"python[\d.]*|py|node|npx|bunx?|deno|pipx|pnpm|uvx?|cmd|/c|run|dlx|-.*")
_UNTELLING = {"", "index", "main", "__main__", "cli", "server", "dist", "build", "src", "bin"}


@dataclass(frozen=True, repr=False)  # a repr would show keys
class Address:
    command: tuple[str, ...] = ()
    env: Pairs = ()
    cwd: str = ""
    url: str = ""
    headers: Pairs = ()

    def remember_secrets(self) -> None:
        texts = [self.url, *self.command, *(value for _, value in self.env + self.headers)]
        flags = [x for x in zip(self.command, self.command[1:], strict=False) if x[0][:1] == "-"]
        assigned = [pair for text in texts for pair in _ASSIGNMENT.findall(text)]
        for name, value in (*self.env, *self.headers, *flags, *assigned):
            secrets.remember_if_secret(name, value)
        for password, token in _SECRET_PART.findall("\n".join(texts)):
            secrets.remember(password or token)
            secrets.remember(unquote(password))

    def default_name(self) -> str:
        """The host, or the program that a launcher such as `npx -y` is asked to run."""
        if self.url:
            return host_and_port(self.url)
        for word in self.command:
            path = Path(word)
            if not (_LAUNCHER.fullmatch(word) or _LAUNCHER.fullmatch(path.stem)):
                names = (re.split(r"[@=]|\.[a-z]{2,3}$", x)[0] for x in reversed(path.parts))
                name = next((name for name in names if name not in _UNTELLING), path.stem)
                if re.fullmatch(r"[\w.-]{1,64}", name):
                    return name
                break
        return Path(self.command[0]).stem


def checked_address(command: Any, url: Any, env: Any, cwd: Any, headers: Any) -> Address:
    """No message here repeats a value, which could be a key."""
    if (command is None) == (url is None):
        raise OmniError(
            'An MCP server takes either a command, such as ["mcp-server-git"], or a url.'
        )
    if url is not None:
        if env or cwd:
            raise OmniError("env and cwd go with a command. Send a url its keys in headers.")
        sent = checked_headers(dict(_pairs(headers, "headers")))
        return Address(url=_url(url), headers=tuple(sent.items()))
    if headers:
        raise OmniError("headers go with a url. Give a command its keys in env.")
    if not isinstance(cwd, str | os.PathLike | None):
        raise OmniError("cwd takes the path of a folder.")
    folder = Path(cwd or ".").expanduser().resolve()
    return Address(_command(command), _pairs(env, "env"), str(folder))


def _command(command: Any) -> tuple[str, ...]:
    listed = isinstance(command, Sequence) and not isinstance(command, str | bytes)
    if not (listed and command and command[0] and all(map(_is_word, command))):
        raise OmniError(
            'command takes a list of the program and each argument, such as ["uvx", '
            '"mcp-server-git"]. No shell reads it. For an address, use url=.'
        )
    return tuple(map(_text, command))


def _url(url: Any) -> str:
    if isinstance(url, str) and is_address(url := url.strip()):
        return url
    raise OmniError('url takes an http or https address, such as "http://localhost:8000/mcp".')


def _pairs(given: Any, option: str) -> Pairs:
    given = given or {}
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise OmniError(f"{option} takes a dict from names to values.")
    for name, value in given.items():
        if not _is_word(value):
            raise OmniError(f"{name} in {option} needs text, not {type(value).__name__}.")
    return tuple(sorted((name, _text(value)) for name, value in given.items()))


def _is_word(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | int | float)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
