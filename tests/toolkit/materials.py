"""A web site on loopback, and documents, for the tools to read."""

import io
import zipfile
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import Loopback


class Site(Loopback):
    def __init__(self, tls=None):
        super().__init__(_Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.requests = {}, []

    def add(self, path, body=b"", kind="text/html", status=200, **headers):
        """A body is text, bytes, or an iterator of bytes that is sent with no length."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        body = body.encode() if isinstance(body, str) else body
        self.pages[path] = status, {"Content-Type": kind} | headers, body
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, headers, body = self.server.pages.get(self.path.partition("?")[0], (404, {}, b""))
        if isinstance(body, bytes):
            headers, body = {"Content-Length": len(body)} | headers, [body]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(OSError):
            self.end_headers()
            for piece in body:
                self.wfile.write(piece)

    do_POST = do_GET

    def log_message(self, *args):
        pass


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(document):
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def pdf(*pages):
    """Each page is its text, or its drawing commands as bytes."""
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    writer = PdfWriter()
    for content in pages:
        if isinstance(content, str):
            content = f"BT /F 12 Tf 20 100 Td ({content}) Tj ET".encode()
        page, stream = writer.add_blank_page(400, 200), StreamObject()
        stream.set_data(zlib.compress(content, 1))
        stream.update(named(Filter=NameObject("/FlateDecode")))
        page.update(named(Resources=named(Font=named(F=font)), Contents=writer._add_object(stream)))
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()
