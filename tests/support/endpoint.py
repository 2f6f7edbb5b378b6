"""A scripted HTTP server on loopback, standing in for a remote model or a download site."""

import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = object()


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}


class Endpoint(ThreadingHTTPServer):
    """Plays `script`, then asks `answer`. A reply is text, a body, a status, (status, body) or HANG."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests, self.keys, self.models = [], [], [], []
        self.answer = lambda request: "Which value does the record give?"
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/v1/models" and self.headers["X-Stainless-Lang"]:  # from OpenAI's client
            self.send(200, {"data": self.server.models})
        else:
            self.respond(self.path)

    def do_POST(self):
        self.respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def respond(self, request):
        server = self.server
        server.requests.append(request)
        server.keys.append(self.headers["Authorization"])
        server.headers = self.headers
        reply = server.script.pop(0) if server.script else server.answer(request)
        if reply is HANG:
            server.closing.wait()
            return
        if isinstance(reply, int):
            reply = reply, {"error": {"message": "scripted failure"}}
        status, body = reply if isinstance(reply, tuple) else (200, reply)
        self.send(status, completion(body) if isinstance(body, str) else body)

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        if isinstance(body, Iterator):
            with suppress(ConnectionError):
                self.wfile.writelines(body)
        else:
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass
