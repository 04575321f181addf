import zlib

import numpy as np

import omni_nb as omni
from omni_nb.core.asset import Source
from omni_nb.testing import ScriptedModel, call

CATALOGUE = {
    "get_weather": "Current temperature and rain for a city.",
    "convertCurrency": "Exchange an amount of money at today's rate.",
    "s3_upload": "Put a file in a bucket.",
    "uberchord": "Diagrams for guitarists.",
    "send_email": "Write to somebody's inbox.",
    "book_flight": "Reserve a seat on a plane.",
    "translate": "Put text into another language.",
    "查询股票": "查询股票的最新价格",
}


def make(name, description="", value=None, parameters=None, source="", **options):
    made = omni.Tool(name, description, parameters or {}, lambda **_: value or name, **options)
    made.source = source
    return made


def catalogue():
    return [make(name, description) for name, description in CATALOGUE.items()]


def numbered(count):
    return [make(f"gauge_{n}", f"Read the gauge at station{n}.") for n in range(count)]


def found(registry, query, k=5):
    return [hit.name for hit in registry.search(query, k)]


def called(registry):
    return registry.to_frame()["called"].tolist()


def result_of(registry, name, **arguments):
    model = ScriptedModel([call(name, arguments), "Done."])
    return omni.Agent(model, assets=registry, discovery="static").run("Go.").calls[0].result


class Words:
    """An embedder with a random vector for each word. It keeps what it was asked to embed."""

    name = "words"

    def __init__(self):
        self.texts, self.before = [], lambda: None

    def embed(self, texts):
        self.before()
        self.texts += texts
        return [sum(map(self._vector, text.lower().split())) for text in texts]

    def _vector(self, word):
        word = {"brolly": "rain"}.get(word, word.strip(":."))
        return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(128)


class Server(Source):
    def __init__(self, name, *tools):
        self.name = name
        self.offer(*tools)

    def offer(self, *tools):
        self.tools = [make(tool, f"{tool} things.", f"{self.name} ran {tool}") for tool in tools]

    async def assets(self, notice):
        return self.tools
