"""A stateless Chat Completions server on loopback, for measuring its clients.

The prompt is the script: "steps=N tokens=T" asks for N calls of `add`, then an answer of T tokens.
Progress is the number of distinct, correct results in the request, so a run ends only if the client
ran the tool each time and sent every result back.

Prints its address, then appends each request's number of tools to the file named by its argument.
"""

import json
import re
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SCRIPT = re.compile(r"steps=(\d+) tokens=(\d+)")
RESULT = re.compile(r"(?<!\d)9\d{6}(?!\d)")  # add(7_000_000 + step, 2_000_000)
TOKEN = "tok "
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "mock"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}


def next_message(history: str) -> Json:
    steps, tokens = map(int, SCRIPT.findall(history)[0])
    done = len(set(RESULT.findall(history)))
    if done >= steps:
        return {"role": "assistant", "content": TOKEN * tokens}
    function = {"name": "add", "arguments": json.dumps({"a": 7_000_000 + done, "b": 2_000_000})}
    call = {"index": 0, "id": f"call_{done}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def events(message: Json, finish: str) -> Iterator[str]:
    def chunk(delta: Json, reason: str | None = None, **more: Json) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return json.dumps({**HEAD, "object": "chat.completion.chunk", "choices": [choice], **more})

    yield chunk(message | {"content": ""})
    for _ in range((message["content"] or "").count(TOKEN)):
        yield chunk({"content": TOKEN})
    yield chunk({}, finish, usage=USAGE)
    yield "[DONE]"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keep-alive
    disable_nagle_algorithm = True
    wbufsize = -1  # headers and body leave in one write

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with Path(sys.argv[1]).open("a") as log:
            print(len(request.get("tools") or []), file=log)
        message = next_message(json.dumps(request["messages"]))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        self.send_response(200)
        if request.get("stream"):
            self.send_stream(events(message, finish))
        else:
            choice = {"index": 0, "message": message, "finish_reason": finish}
            self.send_json(HEAD | {"object": "chat.completion", "choices": [choice]})

    def send_json(self, reply: Json) -> None:
        body = json.dumps(reply | {"usage": USAGE}).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_stream(self, events: Iterator[str]) -> None:
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            line = f"data: {event}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
