"""A page on another origin, with the browser's own fetch and EventSource."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect, sync_playwright

import omni_nb as omni
from tests.support.lab import CHROMIUM_FLAGS, _chromium
from tests.support.served import PATIENCE, TOKEN, Dictated

START = """async ([server, token]) => {
  const post = (path, body) => fetch(server + path, {
    method: "POST",
    headers: {Authorization: `Bearer ${token}`, "Content-Type": "application/json"},
    body: JSON.stringify(body),
  }).then((response) => response.json());
  const session = await post("/v1/sessions", {});
  const source = new EventSource(server + session.events_url);
  const add = (id) => (event) => document.getElementById(id).append(JSON.parse(event.data).text);
  source.addEventListener("delta", add("deltas"));
  source.onmessage = add("answers");
  source.onerror = () => document.getElementById("drops").append("x");
  await post(`/v1/sessions/${session.id}/messages`, {text: "Count"});
  return session.id;
}"""


def test_a_page_reads_a_turn_through_a_dropped_connection_and_a_restart(serve, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text("<p id=deltas><p id=answers><p id=drops>")
    pages = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=pages.serve_forever, args=[0.01], daemon=True).start()
    origin, model = f"http://127.0.0.1:{pages.server_port}", Dictated()
    server = serve(omni.Agent(model), origins=[origin])
    with pages, sync_playwright() as playwright:
        path = _chromium(playwright)
        page = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS).new_page()

        def shows(id, text):
            expect(page.locator(id)).to_have_text(text, timeout=PATIENCE * 1000)

        page.goto(origin)
        session = page.evaluate(START, [server.origin, TOKEN])
        model.pieces.append("one 🙂,")
        shows("#deltas", "one 🙂,")
        server.drop_connections()
        shows("#drops", "x")
        model.pieces += [" two", None]
        shows("#answers", "one 🙂, two")

        server.close()
        server = serve(omni.Agent(model), origins=[origin], port=server.port)
        model.pieces += ["; three", None]
        server.say(f"/sessions/{session}", "More")
        shows("#answers", "one 🙂, two; three")
        shows("#deltas", "one 🙂, two; three")
        pages.shutdown()
