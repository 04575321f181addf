import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from search_support import Chat, Scatter, ids

from omni_nb.core.errors import OmniError
from omni_nb.search.documents import IndexNotice
from omni_nb.search.embedders import LocalEmbedder, unit_vectors
from omni_nb.search.endpoints import EndpointEmbedder, embedder


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Authorization"]
        self.server.requests.append((self.path, key, body["model"]))
        data = [{"index": i, "embedding": [len(text), 1]} for i, text in enumerate(body["input"])]
        refused = key == "Bearer wrong-key"
        self.send_response(401 if refused else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": key} if refused else {"data": data[::-1]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("prefix", "key"), [("openai", "openai-key"), ("ollama", "none"), ("compatible", "openai-key")]
)
def test_each_endpoint_gets_only_its_own_key(server, monkeypatch, prefix, key):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
    assert embedder(f"{prefix}:tiny:v2").embed(["a", "bbb"]) == [[1, 1], [3, 1]]
    assert server.requests == [("/v1/embeddings", f"Bearer {key}", "tiny:v2")]


def test_a_given_address_does_not_get_the_environments_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    EndpointEmbedder("tiny", base_url=server.url).embed(["a"])
    assert server.requests[0][1] == "Bearer none"


def test_a_refusal_does_not_quote_the_key(server):
    with pytest.raises(OmniError, match="401") as caught:
        EndpointEmbedder("tiny", base_url=server.url, api_key="wrong-key").embed(["a"])
    assert "wrong-key" not in str(caught.value)


def test_specs():
    own = Scatter()
    assert embedder(own) is own
    assert embedder("none") is None
    with pytest.raises(OmniError, match="ollama:MODEL"):
        embedder("word2vec")


def test_a_wrong_shape_is_named():
    model = Scatter()
    model.embed = lambda texts: [0.5, 0.5]
    with pytest.raises(OmniError, match="one row"):
        unit_vectors(model, ["a", "b"])


def test_the_sklearn_embedder_forgives_a_typing_error(open_index):
    chat = Chat("the printer jams", "lunch is at noon", "kubernetes restarted", "it may rain")
    index = open_index(chat, embedder=embedder("sklearn"))
    assert ids(index.search("kubernetis", 1, wait=True)) == [chat.ids[2]]


def test_the_local_model_needs_no_hub_once_downloaded(monkeypatch):
    LocalEmbedder().embed(["fetch"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    dog, puppy, tax = unit_vectors(LocalEmbedder(), ["a dog", "a puppy", "tax law \ud800"])
    assert dog @ puppy > dog @ tax + 0.3


def test_a_refused_download_leaves_keywords(open_index, monkeypatch, tmp_path):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    chat, events = Chat("blue heron"), []
    index = open_index(chat, embedder=embedder("local"), report=events.append)
    assert ids(index.search("heron", wait=True)) == chat.ids
    (notice,) = (event for event in events if isinstance(event, IndexNotice))
    assert 'embedder="sklearn"' in notice.text
