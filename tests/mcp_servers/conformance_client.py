"""What the conformance suite runs: an agent that calls each tool of the server at a URL."""

import sys

import omni_nb as omni
from omni_nb.testing import ScriptedModel, call

ARGUMENTS = {"add_numbers": {"a": 5, "b": 3}}


def call_everything(body):
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    return [call(name, ARGUMENTS.get(name)) for name in names] or "It has no tools."


server = omni.MCP(url=sys.argv[1])
model = ScriptedModel([call_everything, "Done."])
run = omni.Agent(model, assets=[server], approver=lambda call: True, embedder="none").run("Go.")
server.close()
print(run.calls)
sys.exit(any(each.status != "ok" for each in run.calls))
