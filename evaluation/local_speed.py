"""Tokens a second on the local model, with each of the engine's settings in turn.

python -m evaluation.local_speed
"""

import os
import subprocess
import sys
import time

from sklearn.datasets import load_iris

import omni_nb as omni
from omni_nb import events

SETTINGS = {
    "one thread": {"OMNI_LOCAL_THREADS": "1", "OMNI_LOCAL_DRAFT": "0"},
    "all cores": {"OMNI_LOCAL_DRAFT": "0"},
    "all cores, speculating": {},
}
QUESTION = "What are the mean and the median of petal length (cm), for target 2 alone?"


def measure() -> None:
    agent = omni.Agent("local", approver=lambda call: True)
    agent.share(iris=load_iris(as_frame=True).frame)
    read = written = reused = 0
    reading = writing = began = first = 0.0
    for event in agent.stream(QUESTION):
        now = time.monotonic()
        if isinstance(event, events.ModelStarted):
            began, first = now, 0.0
        elif isinstance(event, events.TextDelta | events.ThinkingDelta):
            first = first or now
        elif isinstance(event, events.ModelFinished):
            usage = event.usage
            read, reading = read + usage.input_tokens - usage.cached_tokens, reading + first - began
            written, writing = written + usage.output_tokens, writing + now - first
            reused += usage.cached_tokens
    print(f"reads {read / reading:.1f}, writes {written / writing:.1f} tokens a second", end="; ")
    print(f"{read} read, {reused} cached, {written} written")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure()
    for name, variables in {} if sys.argv[1:] else SETTINGS.items():  # each needs a new server
        print(name, end=": ", flush=True)
        subprocess.check_call([sys.executable, __file__, "one"], env=os.environ | variables)
