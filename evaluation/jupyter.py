"""How soon JupyterLab shows the last streamed token, and how soon Stop returns.

    python -m evaluation.jupyter

It drives a real JupyterLab in Chromium. The model is scripted, so only our own delay is timed.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator

from tests.support.lab import KERNELS, Lab, Notebook

TARGET = 1.0  # seconds

SETUP = """
import time, omni_nb as omni
from omni_nb.testing import ScriptedModel, call

def slow() -> None:
    "Take a minute."
    time.sleep(60)

@omni.tool(unsafe=True)
def risky() -> None:
    "Need approval."

def note(event):
    global last_token
    if isinstance(event, omni.events.TextDelta):
        last_token = time.time()

def agent(*script, delay=0):
    model = ScriptedModel(script, delay=delay)
    return omni.Agent(model, assets=[slow, risky], hooks=[note], replay="off")
"""
TOKENS = "' '.join(f'w{n}' for n in range(5000))"
PACES = {"all at once": 0, "1 ms apart": 0.001}
STATES = {
    "while streaming": (f"{TOKENS}, delay=0.02", ".omni-text"),
    "in a tool": ("call('slow')", ".omni-call:has-text('running')"),
    "at the gate": ("call('risky')", ".omni-card"),
}
# It notes the time at the frame after the one that draws the last token.
WATCH = """() => {
    window.seen = 0;
    const look = () => {
        const shown = document.querySelector(".omni-text")?.textContent.includes("w4999");
        requestAnimationFrame(shown ? () => window.seen = Date.now() : look);
    };
    look();
}"""


def last_token_to_screen(book: Notebook, delay: float) -> float:
    book.load(f"agent({TOKENS}, delay={delay}).run('go')")
    book.page.evaluate(WATCH)
    book.run(0)
    book.until("window.seen")
    return book.page.evaluate("window.seen") / 1000 - book.value("last_token")


def stop_to_return(book: Notebook, source: str, sign: str) -> float:
    book.load(source)
    book.start(0)
    book.output(0).locator(sign).wait_for()
    pressed = book.stop()
    book.wait()
    book.value("0")  # the kernel takes cells again
    return (book.page.evaluate("window.lastRun.ended") - pressed) / 1000


def measure(book: Notebook, repeats: int) -> Iterator[tuple[str, list[float]]]:
    for pace, delay in PACES.items():
        times = [last_token_to_screen(book, delay) for _ in range(repeats)]
        yield f"Last of 5,000 tokens on screen, sent {pace}", times
    for way, form in {"run": "agent({}).run('go')", "arun": "await agent({}).arun('go')"}.items():
        for state, (script, sign) in STATES.items():
            times = [stop_to_return(book, form.format(script), sign) for _ in range(repeats)]
            yield f"Stop in `{way}`, {state}", times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=KERNELS, default="ipykernel7")
    parser.add_argument("--repeats", type=int, default=5)
    options, worst = parser.parse_args(), 0.0
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
        book = lab.open(SETUP, kernel=options.kernel)
        book.run(0)
        print("| Delay | Median | Worst |\n| --- | --- | --- |")
        for name, times in measure(book, options.repeats):
            print(f"| {name} | {statistics.median(times):.2f} s | {max(times):.2f} s |", flush=True)
            worst = max(worst, *times)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    if worst >= TARGET:
        sys.exit(f"The worst delay, {worst:.2f} s, misses the target of {TARGET:.0f} s.")


if __name__ == "__main__":
    main()
