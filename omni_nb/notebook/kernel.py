"""Lets clicks on our widgets through while a cell is busy. All private ipykernel calls are here.

A kernel reads no message until the running cell ends. This takes out the custom messages that are
for our own widgets, and leaves all others queued in order. If the kernel's insides are not as
expected it does nothing, no greeting arrives from the browser, and approvals use `input()`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

POLLIN = 1


class ClickFilter:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        # By comm id. They may be called on the thread that routes all shell traffic: be quick.
        self.receivers: dict[str, Callable[[Any], None]] = {}
        with suppress(AttributeError):
            self._tap_router()

    def _tap_router(self) -> None:
        """ipykernel 7 routes shell messages on a thread of their own."""
        kernel = self._kernel
        route, router = kernel.shell_channel_thread_main, kernel.shell_channel_thread.io_loop

        async def on_receive(frames: Any) -> None:
            if not self._take(frames):
                await route(frames)

        router.add_callback(kernel.shell_stream.on_recv, on_receive, copy=False)

    def pump(self) -> None:
        """ipykernel 6 has no such thread, so the waiting cell looks through the queue."""
        with suppress(AttributeError, LookupError):
            waiting = self._kernel.msg_queue._queue
            self._kernel.shell_stream.flush(POLLIN)
            for item in list(waiting):
                if item[2] and self._take(item[2][0]):
                    waiting.remove(item)

    def _take(self, frames: Any) -> bool:
        session = self._kernel.session
        try:
            _, parts = session.feed_identities(frames, copy=False)
            # Only peek: a message that is deserialised twice fails as a replayed signature.
            if session.unpack(parts[1].bytes)["msg_type"] != "comm_msg":
                return False
            content = session.unpack(parts[4].bytes)
            receiver = self.receivers.get(content["comm_id"])
            if receiver is None or content["data"].get("method") != "custom":
                return False
            signed = session.deserialize(parts, copy=False)
        except Exception:  # not ours to judge; the kernel will report it
            return False
        receiver(signed["content"]["data"].get("content"))
        return True
