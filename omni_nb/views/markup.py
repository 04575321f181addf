"""Markdown and code as HTML with inline styles. Nothing in the text can become markup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import token
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.style import Style
from pygments.util import ClassNotFound

LONGEST_STYLED = 200_000  # characters; longer text is shown plain, as parsing it would stall runs

MONO = "font-family:Menlo,Consolas,monospace;font-size:12px"
BLOCK = (
    f"{MONO};margin:4px 0;padding:6px 9px;border-radius:5px;white-space:pre-wrap;"
    "background-color:rgba(128,128,128,0.1);overflow:auto;max-height:360px"
)
CELL = "padding:3px 10px;border:0;border-bottom:1px solid rgba(128,128,128,0.25);text-align:left"
TABLE = "border-collapse:collapse;margin:6px 0;font-size:12px;table-layout:auto"
_HEADING = "font-size:15px;font-weight:600;margin:10px 0 4px"
_STYLES = {
    "p": "margin:6px 0",
    "ul": "margin:6px 0",
    "ol": "margin:6px 0",
    "blockquote": "margin:6px 0;padding:0 10px;border-left:3px solid rgba(128,128,128,0.35)",
    "table": TABLE,
    "th": CELL,
    "td": CELL,
    **{f"h{level}": _HEADING for level in range(1, 7)},
}


class _MidTones(Style):
    """Saved output cannot know the theme, so these read on both white and near-black."""

    styles = {  # noqa: RUF012
        token.Keyword: "#9a63e0",
        token.Operator.Word: "#9a63e0",
        token.Name.Builtin: "#3584e4",
        token.Name.Function: "#3584e4",
        token.Name.Tag: "#3584e4",
        token.String: "#26995c",
        token.Number: "#c7761a",
        token.Comment: "italic #858585",
        token.Generic.Inserted: "#26995c",
        token.Generic.Deleted: "#e0524d",
        token.Generic.Subheading: "#3584e4",
    }


_formatter = HtmlFormatter(style=_MidTones, noclasses=True, nowrap=True)


def code(text: str, language: str = "") -> Markup:
    body: str = escape(text)
    if language and len(text) <= LONGEST_STYLED:
        try:
            lexer = get_lexer_by_name(language, stripnl=False)
            body = pygments.highlight(text, lexer, _formatter).removesuffix("\n")
        except ClassNotFound:
            pass
    return Markup(f'<div style="{BLOCK}">{body}</div>')


def _fence(_: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    return code(tokens[index].content.rstrip("\n"), tokens[index].info.strip().split(" ")[0])


def _image_as_text(_: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    return escape(f"![{tokens[index].content}]({tokens[index].attrGet('src')})")


def _add_styles(state: Any) -> None:
    for each in state.tokens:
        if each.nesting == 1 and each.tag in _STYLES:
            each.attrSet("style", f"{_STYLES[each.tag]};{each.attrGet('style') or ''}")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


# Reference definitions are off because they vanish from the output, and text must not.
_parser = _Parser("js-default", {"breaks": True}).disable("reference")
_parser.core.ruler.push("styles", _add_styles)
_parser.add_render_rule("fence", _fence)
_parser.add_render_rule("code_block", _fence)
_parser.add_render_rule("image", _image_as_text)


def markdown(text: str) -> Markup:
    return Markup(_parser.render(text)) if len(text) <= LONGEST_STYLED else code(text)
