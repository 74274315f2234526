"""As much of the Hub's HTTP interface as a download and hf:// use, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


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


def _tree(files, tags, folder, is_recursive):
    prefix = f"{folder}/".lstrip("/")
    names = [name for name in files if name.startswith(prefix)]
    folders = {name[:at] for name in names for at in range(len(prefix), len(name)) if name[at] == "/"}
    entries = [{"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in names]
    entries += [{"type": "directory", "path": name, "oid": "0" * 40} for name in sorted(folders)]
    return [entry for entry in entries if is_recursive or "/" not in entry["path"][len(prefix) :]]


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
            return self.send_file(files[file], {"X-Repo-Commit": commit, "ETag": f'"{tags[file]}"'})
        if kind == "tree":
            is_recursive = parse_qs(urlsplit(self.path).query.lower()).get("recursive") != ["false"]
            if not (body := _tree(files, tags, file, is_recursive)):
                return self.answer(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        else:
            siblings = [{"rfilename": name, "size": len(files[name]), "blobId": tags[name]} for name in files]
            body = {"id": model, "sha": commit, "siblings": siblings}
            hub.after_listing()
        return self.answer(200, json.dumps(body).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_GET

    def send_file(self, data, headers):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.answer(200, data, headers)
        start, end = int(asked[1]), min(int(asked[2]) + 1, len(data))
        span = {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}
        return self.answer(206, data[start:end], headers | span)

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
