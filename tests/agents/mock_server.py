#!/usr/bin/env python3
"""An MCP server with one tool, which is named after the server and its LOG_LEVEL.

`mock_server.py NAME` speaks on its standard streams. `mock_server.py NAME TOKEN` serves HTTP on the loopback to
callers that have the token, and prints its port.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def answer(request):
    tool = {
        "name": f"tool_of_{sys.argv[1]}_{os.environ.get('LOG_LEVEL')}",
        "description": "Does nothing",
        "inputSchema": {"type": "object", "properties": {}},
    }
    results = {
        "initialize": {
            "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": sys.argv[1], "version": "1"},
        },
        "tools/list": {"tools": [tool]},
    }
    unknown = {"error": {"code": -32601, "message": "no such method"}}
    body = {"result": results[request["method"]]} if request["method"] in results else unknown
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}) if "id" in request else ""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.headers["Authorization"] != f"Bearer {sys.argv[2]}":
            return self.send_error(403)
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


if len(sys.argv) > 2:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    if reply := answer(json.loads(line)):
        print(reply, flush=True)
