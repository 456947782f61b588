"""The part of the Hugging Face hub's HTTP interface that downloads use, on the loopback address."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

_ROUTE = re.compile(
    r"/(?P<api>api/)?(?:models/|datasets/)?(?P<name>[^/]+/[^/]+)"
    r"(?:/(?P<verb>revision|tree|resolve)/(?P<revision>[^/]+)(?:/(?P<file>.+))?)?"
)


class MockHub(ThreadingHTTPServer):
    """`owner/models` is open, and `owner/gated` shows the same files' names but not their contents.

    A repository in `named` has only the commit that is given there.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.downloaded = {}, {}, []
        self.outage, self.named = None, {}

    def push(self, folder, ref="main"):
        commit = f"{len(self.commits):040x}"
        files = (file for file in folder.rglob("*") if file.is_file())
        self.commits[commit] = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        self.refs[ref] = commit
        return commit


@contextmanager
def serving(cache, monkeypatch):
    """A hub that `huggingface_hub` takes for the real one."""
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        settings = {"ENDPOINT": hub.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": cache}
        for name, value in {**settings, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}.items():
            monkeypatch.setattr(constants, name, value)
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, route = self.server, _ROUTE.fullmatch(urlsplit(self.path).path)
        if hub.outage:
            return self.reply(hub.outage)
        if not route or route["name"] not in ("owner/models", "owner/gated", *hub.named):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        revision = hub.named.get(route["name"]) or unquote(route["revision"] or "main")
        if (files := hub.commits.get(commit := hub.refs.get(revision, revision))) is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if route["verb"] == "tree":
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": digests[name]} for name in files]
            return self.reply(200, body=json.dumps(tree).encode())
        if route["api"]:
            info = {"id": route["name"], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, body=json.dumps(info).encode())
        if route["name"] == "owner/gated":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if (name := unquote(route["file"])) not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        hub.downloaded += [name] * (self.command == "HEAD")  # equal contents share one GET
        return self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{digests[name]}"'}, files[name])

    do_HEAD = do_GET

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
