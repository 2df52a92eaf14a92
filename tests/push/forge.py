"""A forge for the tests: git's smart HTTP, Git LFS, and as much of GitHub's API as `gh pr` needs.

It runs in the directory that holds the repositories, and writes each request to `log` there. If a file `old` is
there, it has only the first version of git's protocol.
"""

import base64
import json
import os
import ssl
import subprocess
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOKEN = sys.argv[1]
PULL = {"id": "PR_1", "number": 1, "url": "https://forge.test/acme/app/pull/1", "state": "OPEN", "title": "Work"}
REPOSITORY = {"id": "R_1", "name": "app", "owner": {"login": "acme"}, "defaultBranchRef": {"name": "main"}}


class Forge(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self) -> Iterator[bytes]:
        if self.headers["Transfer-Encoding"] != "chunked":
            yield self.rfile.read(int(self.headers["Content-Length"] or 0))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def reply(self, status: int, body: Any = b"", kind: str = "application/json", **headers: str) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": str(len(data)), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def serve(self) -> None:
        path, _, query = self.path.partition("?")
        login = self.headers["Authorization"] or ""
        is_git = "/git-" in path or path.endswith("/info/refs")
        is_known = login in (f"token {TOKEN}", "Basic " + base64.b64encode(f"ada:{TOKEN}".encode()).decode())
        body = b"" if is_git and is_known else b"".join(self.body())
        with open("log", "a") as log:
            print(self.command, self.headers["Host"] + path, is_known, body if "graphql" in path else "", file=log)
        if path.startswith("/store/"):
            self.store(Path("lfs", path.removeprefix("/store/")), body)
        elif not is_known:
            self.reply(401, WWW_Authenticate='Basic realm="forge"')
        elif path.startswith("/acme/moved"):
            self.reply(301, Location=self.path.replace("moved", "app"))
        elif is_git:
            self.git(path, query)
        elif path.endswith("/info/lfs/objects/batch"):
            self.batch(json.loads(body))
        elif path.endswith("/graphql"):
            self.reply(200, {"data": graphql(json.loads(body))})
        else:
            self.reply(200, {"installed_version": "3.20.0"})

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def git(self, path: str, query: str) -> None:
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if Path("old").exists() else self.headers["Git-Protocol"] or "",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        git = subprocess.Popen(["git", "http-backend"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert git.stdin
        git.stdin.writelines(self.body())
        head, _, output = git.communicate()[0].partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(fields.get("Status", "200")[:3]), output, fields.get("Content-Type", "text/plain"))

    def batch(self, request: dict[str, Any]) -> None:
        for item in request["objects"]:
            if Path("lfs", item["oid"]).exists() == (request["operation"] == "download"):
                action = {"href": f"https://store.test/store/{item['oid']}", "header": {"X-Pass": "real-key-of-store"}}
                item["actions"] = {request["operation"]: action}
        self.reply(200, {"objects": request["objects"]}, "application/vnd.git-lfs+json")

    def store(self, file: Path, body: bytes) -> None:
        if self.headers["Authorization"] or self.headers["X-Pass"] != "real-key-of-store":
            return self.reply(403)
        if self.command == "PUT" and len(body) == int(self.headers["Content-Length"]):
            file.write_bytes(body)
        self.reply(200, file.read_bytes() if self.command == "GET" else b"")

    def log_message(self, *_: Any) -> None:
        pass


def graphql(call: dict[str, Any]) -> dict[str, Any]:
    query = call["query"]
    if "subject: node" in query:
        nodes = {"R_1": {"id": "R_1"}, "R_2": {"id": "R_2"}, "PR_1": {"repository": {"id": "R_1"}}}
        own = {"app": "R_1", "other": "R_2"}[call["variables"]["name"]]
        return {"own": {"id": own}, "subject": nodes.get(call["variables"]["id"], {"repository": {"id": "R_2"}})}
    if "createPullRequest" in query:
        return {"createPullRequest": {"pullRequest": {"id": PULL["id"], "url": PULL["url"]}}}
    if "addComment" in query:
        return {"addComment": {"commentEdge": {"node": {"url": f"{PULL['url']}#comment"}}}}
    if "mutation" in query or "__type" in query:
        return {}
    if "pullRequests(" in query:
        return {"repository": {"pullRequests": {"nodes": []}, "defaultBranchRef": {"name": "main"}}}
    if "pullRequest(" in query:
        return {"repository": {"pullRequest": {**PULL, "mergeStateStatus": "CLEAN", "headRefName": "topic"}}}
    if "viewer {" in query or "viewer{" in query:
        return {"viewer": {"login": "ada"}, "repo_000": {**REPOSITORY, "viewerPermission": "WRITE"}}
    return {"repository": {**REPOSITORY, "viewerPermission": "WRITE"}}


server = ThreadingHTTPServer(("203.0.113.7", 443), Forge)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("server.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(flush=True)
server.serve_forever()
