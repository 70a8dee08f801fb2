"""An OpenAI-compatible server on loopback, whose answers a test writes.

`python tests/mock_server.py SECONDS` prints its URL and gives every request a rating that late.
"""

import json
import math
import sys
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

RATING = '{"FAVOR": 3, "AGAINST": 1, "NONE": 0}'


def completion(content=RATING, finish="stop", steps=None, prompt_tokens=50):
    """An answer. Each of `steps` maps tokens to probabilities; its first token was generated."""
    logprobs = None
    if steps is not None:
        listed = [
            [{"token": token, "logprob": math.log(p) if p else -9999} for token, p in step.items()]
            for step in steps
        ]
        logprobs = {"content": [top[0] | {"top_logprobs": top} for top in listed]}
    choice = {"message": {"content": content}, "finish_reason": finish, "logprobs": logprobs}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 7}
    return {"model": "mock-1", "provider": "Acme", "choices": [choice], "usage": usage}


def error(status, message="no", **headers):
    """An answer with an HTTP error status."""
    return status, {"error": {"message": message}}, headers


def message(body):
    return body["messages"][0]["content"]


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Import it to start with no setting or key, and to list the client's pauses, not make them."""
    for name in ("BCARE_API_KEY", "BCARE_CONCURRENCY", "BCARE_TIMEOUT", "BCARE_FIELDS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("bcare.inference.backends.endpoint._sharing", defaultdict(set))
    asked = []
    clock = SimpleNamespace(**vars(time) | {"sleep": asked.append})
    monkeypatch.setattr("openai._base_client.time", clock)
    return asked


class MockServer(ThreadingHTTPServer):
    """`respond(body)` gives a body, or (status, body, headers), or None to hang up."""

    request_queue_size = 128

    def __init__(self, respond=lambda body: completion()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.bodies, self.headers, self.paths = respond, [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model = f"mock@{self.url}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def script(self, *answers):
        """Give these answers in turn, and the last one from then on."""
        queue = list(answers)
        self.respond = lambda body: queue.pop(0) if len(queue) > 1 else queue[0]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may stop listening
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        answer = self.server.respond(body) if "/v1/chat/completions" in self.path else error(404)
        if answer is None:
            self.close_connection = True
            return
        status, content, headers = answer if isinstance(answer, tuple) else (200, answer, {})
        payload = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        headers = {"content_type": "application/json", "content_length": len(payload)} | headers
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = MockServer(lambda body: time.sleep(float(sys.argv[1])) or completion())
    print(server.url, flush=True)
    server.serve_forever()
