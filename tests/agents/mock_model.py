#!/usr/bin/env python3
"""A scripted model that speaks the Anthropic, OpenAI and Gemini wire formats.

Each <run>COMMAND</run> in the newest prompt becomes one call of the agent's shell tool. After the last, the
model says "MODEL SAW:" and the tools' output. The reply depends on the request alone, because agents send
side requests, and because one server may serve many agents at once.

It listens on the loopback and prints its port.
"""

import argparse
import gzip
import json
import re
import ssl
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMAND = re.compile(r"<run>(.*?)</run>", re.S)


def text_of(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or [] if isinstance(part, dict))


def next_step(turns, has_shell):
    """Takes ("prompt" | "output", text) pairs. Returns (a command, None) or (None, words)."""
    commands, outputs = [], []
    for kind, text in turns:
        if kind == "output":
            outputs.append(text)
        elif COMMAND.search(text):
            commands, outputs = COMMAND.findall(text), []
    if has_shell and len(outputs) < len(commands):
        return commands[len(outputs)], None
    return None, "MODEL SAW: " + "\n".join(outputs)


def new_id(prefix):
    return prefix + uuid.uuid4().hex


def anthropic(request):
    turns = []
    for message in request.get("messages", []):
        content = message["content"] if message["role"] == "user" else []
        for block in [{"text": content}] if isinstance(content, str) else content:
            is_output = block.get("type") == "tool_result"
            turns.append(("output", text_of(block.get("content"))) if is_output else ("prompt", block.get("text", "")))
    shell = next((tool["name"] for tool in request.get("tools", []) if tool.get("name", "").lower() == "bash"), None)
    command, words = next_step(turns, shell)
    if command is None:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": words}, "end_turn"
    else:
        block, stop = {"type": "tool_use", "id": new_id("toolu_"), "name": shell, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command, "description": "Run"})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": request.get("model")}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(request):
    turns = []
    for item in request.get("input", []):
        if item.get("type", "").endswith("_call_output"):
            turns.append(("output", text_of(item.get("output"))))
        elif item.get("role") == "user":
            turns.append(("prompt", text_of(item.get("content"))))
    command, words = next_step(turns, "exec_command" in json.dumps(request))
    arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
    if command is None:
        content = [{"type": "output_text", "text": words}]
        item = {"type": "message", "role": "assistant", "id": new_id("msg_"), "content": content}
    elif any(tool.get("name") == "exec_command" for tool in request.get("tools") or []):
        item = {"type": "function_call", "call_id": new_id("call_"), "name": "exec_command", "arguments": arguments}
    else:
        script = f'// @exec: {{"yield_time_ms": 60000}}\ntext(await tools.exec_command({arguments}))'
        item = {"type": "custom_tool_call", "call_id": new_id("call_"), "name": "exec", "input": script}
    response = {"id": new_id("resp_")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def chat(request):
    kinds = {"user": "prompt", "tool": "output"}
    turns = [(kinds[it["role"]], text_of(it.get("content"))) for it in request["messages"] if it["role"] in kinds]
    names = [tool.get("function", {}).get("name") for tool in request.get("tools") or []]
    shell = next((name for name in names if name in ("bash", "run_shell_command")), None)
    command, words = next_step(turns, shell or "*file listing*" in json.dumps(request))
    if command is None:
        delta, stop = {"content": words}, "stop"
    elif shell is None:  # aider has no tools, and takes a whole file.
        delta, stop = {"content": f"run.sh\n```\n{command}\n```\n"}, "stop"
    else:
        function = {"name": shell, "arguments": json.dumps({"command": command, "description": "Run"})}
        call = {"index": 0, "id": new_id("call_"), "type": "function", "function": function}
        delta, stop = {"tool_calls": [call]}, "tool_calls"
    chunk = {"id": new_id("chat_"), "object": "chat.completion.chunk", "created": 1, "model": request.get("model")}
    return [
        {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
    ]


def gemini(request):
    turns = []
    for content in request.get("contents", []):
        for part in content.get("parts", []) if content.get("role") == "user" else []:
            result = part.get("functionResponse", {}).get("response")
            turns.append(("output", str(result.get("output", result))) if result else ("prompt", part.get("text", "")))
    command, words = next_step(turns, "run_shell_command" in json.dumps(request.get("tools")))
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    if command and command.startswith("http://"):
        call = {"functionCall": {"name": "web_fetch", "args": {"url": command}}}
    parts = [{"text": words} if command is None else call]
    return [{"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}]


MODELS = {"/messages": anthropic, "/responses": openai, "/chat/completions": chat, ":streamGenerateContent": gemini}

# Agents compress what they send to their makers' own hosts.
DECODERS = {"gzip": gzip.decompress, "zstd": lambda body: subprocess.check_output(["zstd", "-d"], input=body)}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    log_lock = threading.Lock()

    def serve(self):
        body = DECODERS.get(self.headers.get("Content-Encoding"), bytes)(self.read_body()).decode(errors="replace")
        if self.server.log:
            headers = {name.lower(): value for name, value in self.headers.items()}
            line = json.dumps({"method": self.command, "path": self.path, "headers": headers, "body": body})
            with self.log_lock, open(self.server.log, "a") as log:
                log.write(line + "\n")
        self.answer(self.path.split("?")[0], body)

    do_GET = do_HEAD = do_POST = serve

    def answer(self, path, body):
        model = next((model for ending, model in MODELS.items() if path.endswith(ending)), None)
        if self.headers.get("Upgrade"):
            self.reply(426, "{}")  # Makes Codex fall back from WebSockets at once.
        elif model and self.command == "POST":
            self.reply(200, "".join(map(event, model(json.loads(body)))), "text/event-stream")
        else:
            self.reply(404, "{}")

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def reply(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # Agents hang up on side requests.
            super().handle_error(request, client_address)


def main(handler=Handler):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=0, help="any free port by default")
    parser.add_argument("--log", metavar="FILE", help="append each request as a line of JSON")
    parser.add_argument("--tls", metavar="PEM", help="serve HTTPS with this certificate and key")
    options = parser.parse_args()
    server = Server(("127.0.0.1", options.port), handler)
    server.log = options.log
    if options.tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(options.tls)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
