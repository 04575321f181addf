"""A job that runs on a background thread, which exists only while there is work."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable

_running: set[Worker] = set()


class Worker:
    def __init__(self, job: Callable[[], None], failed: Callable[[Exception], None]) -> None:
        self._job = job
        self._failed = failed
        self._changed = threading.Condition()
        self._requested = 0
        self._completed = 0
        self._thread: threading.Thread | None = None
        self.stopping = False  # the job looks at this between its steps

    def wake(self) -> None:
        """Have the job run once more from its start."""
        with self._changed:
            self._requested += 1
            if self._thread is None and not self.stopping:
                self._thread = threading.Thread(target=self._run, name="omni-search", daemon=True)
                _running.add(self)
                self._thread.start()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the runs asked for so far, but not for later ones. False if time ran out."""
        with self._changed:
            last = self._requested
            return self._changed.wait_for(lambda: self._completed >= last or self.stopping, timeout)

    def stop(self, patience: float = 5.0) -> None:
        with self._changed:
            self.stopping = True
            self._changed.notify_all()
            thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join(patience)

    def _run(self) -> None:
        while True:
            with self._changed:
                target = self._requested
                if self._completed == target or self.stopping:
                    self._thread = None
                    _running.discard(self)
                    return
            try:
                self._job()
            except Exception as error:
                if not self.stopping:
                    self._failed(error)
            with self._changed:
                self._completed = target
                self._changed.notify_all()


@atexit.register
def _stop_all() -> None:
    # A daemon thread that is inside C++ code when Python shuts down can abort the process.
    workers = list(_running)
    for worker in workers:
        worker.stop(patience=0)
    for worker in workers:
        worker.stop()
