import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    """Hugging Face on loopback: it serves `files`, and refuses everything else."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}  # by "owner/repository/file"
        self.requests: list[str] = []
        self.flowing = threading.Event()  # cleared, downloads stall
        self.flowing.set()
        self.ranges: list[int] = []  # where each resumed download began
        self.damaged = False  # then downloads are not what their hash says

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def content(self, path):
        if not path.startswith("/api/models/"):
            return self.files.get(path[1:].replace("/resolve/main", ""))
        folder = path.removeprefix("/api/models/").partition("tree/")[0]
        listing = [
            {"type": "file", "path": name.removeprefix(folder), "size": len(data), "oid": "0"}
            for name, data in self.files.items()
            if name.startswith(folder)
        ]
        return json.dumps(listing).encode() if listing else None


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        content = self.server.content(self.path)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.ranges += [start] * bool(start)
        self.send_response(403 if content is None else 206 if start else 200)
        self.send_header("Content-Length", str(len(content or b"") - start))
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("X-Repo-Commit", "c" * 40)
        self.end_headers()
        return (content or b"")[start:]

    def do_GET(self):
        content = self.do_HEAD()
        content, half = content[::-1] if self.server.damaged else content, len(content) // 2
        self.wfile.write(content[:half])
        self.server.flowing.wait()
        self.wfile.write(content[half:])

    do_POST = do_CONNECT = do_HEAD

    def log_message(self, *args):
        pass
