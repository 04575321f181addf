"""Stop is pressed at seeded random moments, in a real kernel that is never between runs."""

import ast
import os
import random
import time

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.lab import KERNELS, kernel_environment

SETUP = """
import asyncio, os, sys, threading, time
import psutil
import omni_nb as omni
from omni_nb.core.threads import _loops
from omni_nb.testing import ScriptedModel, call
from tests.support.history import assert_valid

mailed = []

def count(to: int) -> int:
    for _ in range(to): time.sleep(0.001)
    return to

async def nap() -> str:
    await asyncio.sleep(0.01)
    return "rested"

@omni.tool(unsafe=True)
def mail(to: str) -> str:
    mailed.append(to)
    time.sleep(0.005)
    return "sent"

def reply(body):
    assert_valid(body)
    last = body["messages"][-1]
    if last["content"] == "Still there?":
        return "Yes."
    if last["role"] == "tool":
        return "That is all of it, word by word."
    mailing = call("mail", to=os.urandom(8).hex())
    waiting = call("sleep", args=["0.02"])
    return ["Working on it.", call("count", to=9), call("nap"), call("helper", task="Count."),
            mailing, waiting]

counting = ScriptedModel({"": [call("count", to=5), "Five."]})
helper = omni.Agent(counting, name="helper", assets=[count])
agent = omni.Agent(
    ScriptedModel(reply, delay=0.001),
    assets=[count, nap, mail, helper, omni.Command("sleep")],
    approver=lambda call: True,
    session="stopped",
    context_tokens=10**6,
    replay="off",
)

def alive():
    return {
        "threads": sorted(t.name for t in threading.enumerate() if "omni" in t.name.lower()
                          and t.name not in _loops),
        "other threads": sum("omni" not in t.name.lower() for t in threading.enumerate()),
        "tasks": sum(len(asyncio.all_tasks(loop)) for loop in _loops.values()),
        "processes": [child.name() for child in psutil.Process().children(recursive=True)],
    }

assert [each.status for each in agent.run("Go.").calls] == ["ok"] * 5
"""
BUSY = [
    "while True: agent.run('Go.')",
    "while True: await agent.arun('Go.')",
    "while True: list(agent.stream('Go.'))",
    "while True: [event async for event in agent.astream('Go.')]",
]


class Kernel:
    def __init__(self, client):
        self.client = client

    def start(self, code, cell="", watched=False, **options):
        session = self.client.session
        content = {"code": code, "silent": False, "allow_stdin": watched, "stop_on_error": False}
        message = session.msg("execute_request", content | options, metadata={"cellId": cell})
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def reply(self):
        while (message := self.client.get_shell_msg(timeout=120))["msg_type"] != "execute_reply":
            pass  # a slow start leaves answers to kernel_info behind
        while self.client.iopub_channel.msg_ready():
            self.client.get_iopub_msg()
        return message["content"]

    def wait_for_print(self, request):
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if (message["msg_type"], message["parent_header"].get("msg_id")) == ("stream", request):
                return

    def value(self, expression, after=""):
        self.start(after, user_expressions={"it": f"repr({expression})"})
        content = self.reply()
        assert content["status"] == "ok", "\n".join(content["traceback"])
        found = content["user_expressions"]["it"]
        assert found["status"] == "ok", "\n".join(found["traceback"])
        return ast.literal_eval(ast.literal_eval(found["data"]["text/plain"]))


@pytest.fixture(params=KERNELS)
def kernel(request, tmp_path):
    environment = os.environ | kernel_environment(request.param)
    manager, client = start_new_kernel(env=environment, cwd=tmp_path)
    kernel = Kernel(client)
    kernel.interrupt = manager.interrupt_kernel
    yield kernel
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("interrupts", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_a_kernel_stays_usable_and_nothing_is_left_behind(kernel, interrupts):
    moments = random.Random(interrupts)
    before = kernel.value("alive()", after=SETUP)
    for number in range(interrupts):
        code = f"print('busy', flush=True)\n{BUSY[number % len(BUSY)]}"
        # Two cells, so that some runs replace earlier turns and others follow them.
        cell, watched = moments.choice("ab"), moments.random() < 0.5
        kernel.wait_for_print(kernel.start(code, cell, watched))
        time.sleep(moments.uniform(0, 0.4))
        kernel.interrupt()
        ending = kernel.reply()
        assert ending.get("ename") in ("KeyboardInterrupt", "CancelledError"), (number, ending)
        assert kernel.value("run.text", after="run = agent.run('Still there?')") == "Yes."

    deadline = time.monotonic() + 20
    while (left := kernel.value("alive()")) != before and time.monotonic() < deadline:
        time.sleep(0.2)
    assert left == before
    statuses = kernel.value("[run.status for run in agent.history]")
    assert set(statuses) == {"done", "stopped"}
    assert kernel.value("len(mailed) - len(set(mailed))") == 0
