"""A source and an embedder for the search tests."""

import threading
import zlib

import numpy as np

from omni_nb.search.documents import Document


class Chat:
    """A conversation in memory, whose ids have gaps."""

    def __init__(self, *texts):
        self.documents = {}
        self.last = None
        self.forgets = 0
        self.read = 0
        self.ids = [self.say(text) for text in texts]

    def say(self, text, speaker="user", time=None, previous=None):
        id = (self.last or 0) + 3
        self.documents[id] = Document(id, text, speaker, time, previous or self.last)
        self.last = id
        return id

    def pad(self, count):
        return [self.say(f"filler message {self.last}") for _ in range(count)]

    def drop(self, id):
        del self.documents[id]
        self.forgets += 1

    def after(self, id):
        for document in list(self.documents.values()):
            if document.id > id:
                self.read += 1
                yield document

    def get(self, ids):
        return [self.documents[id] for id in ids if id in self.documents]

    def revision(self):
        return self.forgets


class Scatter:
    """Gives each text its own random vector. It can be held up, or made to fail."""

    name = "scatter"

    def __init__(self):
        self.seen = []
        self.down = False
        self.entered = threading.Event()
        self.proceed = threading.Event()
        self.proceed.set()

    def embed(self, texts):
        self.entered.set()
        self.proceed.wait()
        if self.down:
            raise ConnectionError("no route")
        self.seen += texts
        seeds = [zlib.crc32(text.encode()) for text in texts]
        return [np.random.default_rng(seed).normal(size=32) for seed in seeds]


def ids(matches):
    return [match.id for match in matches]
