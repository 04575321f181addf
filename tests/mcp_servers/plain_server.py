"""An MCP server on the older protocol, written without the SDK so that it can misbehave."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
NAMES = ["pid", "say", "environment", "die", "hang", "grow", "shrink", "work", "spawn", "refuse"]
tools = [{"name": n, "inputSchema": {"type": "object"}, "annotations": READ_ONLY} for n in NAMES]
tools += [
    {
        "name": "files.write",
        "description": "It has no annotations.",
        "inputSchema": {"type": "object", "required": ["text"]},
    },
    {
        "name": "letters",
        "inputSchema": {"type": "object", "properties": {"word": {"pattern": r"^\p{L}+$"}}},
        "annotations": {"readOnlyHint": True},
    },
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments, _meta=None):
    match name:
        case "pid":
            return os.getpid()
        case "environment":
            return json.dumps({**os.environ, "cwd": str(Path.cwd())})
        case "die":
            sys.exit(f"disk on fire {os.environ.get('SERVICE_TOKEN', '')}")
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print("waiting for a lock", file=sys.stderr, flush=True)
            send(method="notifications/progress", params={**_meta, "progress": 0})
            time.sleep(120)
        case "grow":
            tools.append({**tools[0], "name": "grown"})
            send(method="notifications/tools/list_changed")
        case "shrink":
            tools.pop()  # unannounced
        case "work":
            for done in range(arguments["steps"]):
                time.sleep(arguments["pause"])
                send(method="notifications/progress", params={**_meta, "progress": done})
        case "spawn":
            return subprocess.Popen(["sleep", "120"]).pid
    return name


def answer(method, params):
    match method, params:
        case "initialize", _:
            info = {"name": "plain", "version": "1"}
            version = {"protocolVersion": "2025-06-18"}
            return {"result": {**version, "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list", _:
            at = int(params.get("cursor", 0))
            after = str(at + 5) if at + 5 < len(tools) else os.environ.get("LAST_CURSOR")
            more = {} if after is None else {"nextCursor": after}
            return {"result": {"tools": tools[at : at + 5], **more}}
        case "tools/call", {"name": "say", "arguments": result}:
            return {"result": result}
        case "tools/call", {"name": name} if name != "refuse":
            return {"result": {"content": [{"type": "text", "text": str(call(**params))}]}}
    return {"error": {"code": -32601, "message": "Not today"}}


if starts := os.environ.get("STARTS"):
    with Path(starts).open("a") as file:
        print(os.getpid(), file=file)
if (needed := os.environ.get("NEEDS")) and not Path(needed).exists():
    sys.exit("\x1b[31mthe settings are missing\x1b[0m")
print("Welcome to the plain server!", flush=True)
while (gate := os.environ.get("WAITS_FOR")) and not Path(gate).exists():
    time.sleep(0.05)
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        send(id=request["id"], **answer(request["method"], request.get("params", {})))
