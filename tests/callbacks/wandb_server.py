"""A stand-in for a W&B server on this machine, which answers just what the real client needs to upload."""

import gzip
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.uploads.append(self._body())
        self.server.is_quick.wait()
        self._send({})

    def do_POST(self):
        request = json.loads(self._body())
        if not self.path.endswith("graphql"):
            return self._send({})
        operation = re.search(r"(?:query|mutation)\s*(\w*)", request["query"])[1]
        self.server.operations.append(operation)
        self._send({"data": self._answer(operation, request.get("variables") or {})})

    def _answer(self, operation, given):
        upload = {"uploadUrl": f"{self.server.url}/upload", "uploadHeaders": []}
        project = {"name": "routecert", "entity": {"name": "team"}}
        artifact = {
            "id": given.get("input", {}).get("clientID", "a"),
            "state": "PENDING",
            "artifactSequence": {},
        }
        files = [{"name": name, **upload} for name in given.get("files") or []]
        entries = [
            {"node": {**upload, "name": f["name"], "artifact": {"id": "a"}}}
            for f in given.get("input", {}).get("artifactFiles", [])
        ]
        manifest = {"artifactManifest": {"id": "m", "file": upload}}
        return {
            "Viewer": {"viewer": {"id": "u", "entity": "team", "username": "user"}},
            "UpsertBucket": {
                "upsertBucket": {"bucket": {"id": "r", "name": given.get("name"), "project": project}}
            },
            "CreateRunFiles": {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}},
            "CreateArtifact": {"createArtifact": {"artifact": artifact}},
            "CreateArtifactManifest": {"createArtifactManifest": manifest},
            "UpdateArtifactManifest": {"updateArtifactManifest": manifest},
            "CreateArtifactFiles": {"createArtifactFiles": {"files": {"edges": entries}}},
        }.get(operation, {})

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _send(self, answer):
        content = json.dumps(answer).encode()
        self.send_response(403 if self.server.refuses else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def wandb_server():
    """Uploads hang while `is_quick` is cleared. Every request is forbidden while `refuses` is set."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.uploads, server.operations = f"http://127.0.0.1:{server.server_port}", [], []
        server.is_quick, server.refuses = threading.Event(), False
        server.is_quick.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_quick.set()
            server.shutdown()
