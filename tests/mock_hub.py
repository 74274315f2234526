"""As much of the Hub's HTTP interface as a download uses, on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}  # by model and revision: the commit and its files
        self.requests, self.downloads = [], []
        self.refusal = self.file_refusal = None  # a status, and the Hub's name for it
        self.after_listing = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, model, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[model, branch] = self.revisions[model, commit] = commit, files
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        is_api = path.startswith("/api/models/")
        owner, name, kind, revision, *rest = [*path.removeprefix("/api/models").split("/")[1:], "", "", ""]
        model, file = f"{owner}/{name}", unquote("/".join(filter(None, rest)))
        if refusal := hub.refusal or (not is_api and hub.file_refusal):
            return self.answer(refusal[0], b"{}", {"X-Error-Code": refusal[1]})
        if (model, "main") not in hub.revisions:
            return self.answer(401, b"{}", {"X-Error-Code": "RepoNotFound"})
        if not (found := hub.revisions.get((model, unquote(revision) or "main"))):
            return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        commit, files = found
        tags = {
            name: hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest() for name, data in files.items()
        }
        if not is_api:
            hub.downloads += [file] * (self.command == "GET")
            return self.answer(200, files[file], {"X-Repo-Commit": commit, "ETag": f'"{tags[file]}"'})
        if kind == "tree":
            body = [{"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files]
        else:
            siblings = [{"rfilename": name, "size": len(files[name]), "blobId": tags[name]} for name in files]
            body = {"id": model, "sha": commit, "siblings": siblings}
            hub.after_listing()
        return self.answer(200, json.dumps(body).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
