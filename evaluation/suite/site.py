"""The seed bank's web site, with a search in SearXNG's format, on loopback."""

import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

PAGES = {
    "/history": (
        "History of the seed bank",
        "The seed bank was founded in 1948, in a disused brewery. It moved to its present site "
        "after the flood of 1977. The <a href='/stations'>field stations</a> came later.",
    ),
    "/stations": (
        "Field stations",
        "The seed bank has three field stations: <a href='/stations/fen'>Fen</a>, "
        "<a href='/stations/moor'>Moor</a> and <a href='/stations/shore'>Shore</a>.",
    ),
    "/stations/fen": (
        "Fen station",
        "Fen station opened in 1984. It covers 36 hectares and grows rice and cress. Its seed is "
        "dried in dryer 12.",
    ),
    "/stations/moor": (
        "Moor station",
        "Moor station opened in 1991. It covers 118 hectares and grows oats and rye. Its seed is "
        "dried in dryer 4.",
    ),
    "/stations/shore": (
        "Shore station",
        "Shore station opened in 2006. It covers 57 hectares and grows barley and beet. Its seed "
        "is dried in dryer 27.",
    ),
    "/prices": (
        "Prices of seed packets",
        "A packet of cereal seed costs 7 euros, and a packet of any other seed costs 11 euros. "
        "See also the <a href='/delivery'>terms of delivery</a>.",
    ),
    "/delivery": (
        "Terms of delivery",
        "Delivery costs 19 euros for each order. It is free for an order of 500 euros or more.",
    ),
}


def search(query: str, address: str) -> list[dict[str, str]]:
    """Like a real engine, it gives only the beginning of a page."""

    def shared(path: str) -> int:
        words = set(re.findall(r"\w{4,}", " ".join(PAGES[path]).lower()))
        return len(words & set(re.findall(r"\w{4,}", query.lower())))

    best = sorted(filter(shared, PAGES), key=shared, reverse=True)[:3]
    return [
        {
            "title": PAGES[path][0],
            "url": address + path,
            "content": re.sub("<.*?>", "", PAGES[path][1]).partition(". ")[0],
        }
        for path in best
    ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        asked = urlsplit(self.path)
        if asked.path == "/search":
            results = search(parse_qs(asked.query).get("q", [""])[0], address())
            self._send("application/json", json.dumps({"results": results}))
        elif asked.path in PAGES:
            title, text = PAGES[asked.path]
            body = f"<article><h1>{title}</h1><p>{text}</p></article>"
            self._send("text/html", f"<html><title>{title}</title><body>{body}</body></html>")
        else:
            self.send_error(404)

    def _send(self, kind: str, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@cache
def address() -> str:
    """Start the site. It ends with this process."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
