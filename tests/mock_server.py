"""A folder over HTTP, on loopback, from a server that can be told to misbehave."""

import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockServer(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent = [], []  # each one's path and headers; the length of each body
        self.fault = lambda number: None  # "drop", "hang up", "short", "whole", "shifted" or a status
        self.before_reply = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # a client may leave early


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        fault = server.fault(len(server.requests) - 1)
        server.before_reply()
        path = server.root / unquote(urlsplit(self.path).path).lstrip("/")
        self.close_connection = fault in ("drop", "hang up")
        if fault == "hang up":
            return None
        if path.is_dir():
            return self.answer(200, b"<html></html>", {"Content-Type": "text/html"})
        if isinstance(fault, int) or not path.is_file():
            return self.answer(fault if isinstance(fault, int) else 404, b"", {})
        status = path.stat()
        size, tag = status.st_size, zlib.crc32(repr((status.st_ino, status.st_mtime_ns)).encode())
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if fault == "whole" or not asked:
            return self.answer(200, path.read_bytes(), {"ETag": f'"{tag}"'})
        start, end = int(asked[1]), min(int(asked[2]) + 1, size)
        if start >= size:
            return self.answer(416, b"", {"Content-Range": f"bytes */{size}"})
        end = start + (end - start + 1) // 2 if fault == "short" else end
        start = max(start - 7, 0) if fault == "shifted" else start
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(end - start)
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{size}", "ETag": f'"{tag}"'}
        return self.answer(206, body, headers, len(body) // 2 if fault == "drop" else None)

    def answer(self, status, body, headers, cut=None):
        self.server.sent.append(len(body[:cut]))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass
