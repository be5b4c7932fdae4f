"""An OpenAI-compatible server on loopback, which can play the faults of real providers.

with OpenAIServer(lambda body, index: "Answer: 4", n="ignored") as server:
    Voter(OpenAIBackend("any", base_url=server.url)).ask("2 + 2?")
    assert server.billed.requests == len(server.requests)
"""

import json
import random
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from votive import Usage


@dataclass
class Response:
    """A whole HTTP response. The body is JSON unless it is a string; status 0 drops the line."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def error(status, message, *, param=None, code=None, headers=None):
    """An error in OpenAI's form."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
    return Response(status, body, headers or {})


def tool_call(name, arguments, id="call_1"):
    """An assistant message that calls one tool."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
    return {"content": None, "tool_calls": [call]}


class OpenAIServer:
    """Serves chat completions, streamed or not, at `url` while its `with` block lasts.

    `reply` is `reply(body, index)`, where `index` counts all choices served so far; or one reply;
    or a list to cycle through. A reply is a string or an assistant-message dict, in which the keys
    `finish_reason` and `logprobs` go to the choice. The options may be changed while it runs:

    - `n`: "honoured", "ignored" or "refused"; with `max_n`, more than that is capped or refused.
    - `refuse`: names of parameters that get a 400, or a mapping from each to its Response.
    - `fault(body, number)`: a Response to send in place of the reply to that request, or None.
    - `failure_rate`: the share of requests, seeded, that get a 500 or a 429.
    - `delay`: the seconds that a request takes, or `delay(body, number)`.
    - `api_key`: any other key gets a 401 that quotes it. `usage=False` leaves the usage out.

    It records `requests` (the JSON bodies), their `headers`, `paths` and `times`, the Usage that it
    `billed` (a word is a token), `most_in_flight`, `connections` and `open_connections`.
    """

    def __init__(
        self,
        reply="Answer: 4",
        *,
        n="honoured",
        max_n=None,
        refuse=(),
        fault=None,
        failure_rate=0.0,
        delay=0.0,
        api_key=None,
        usage=True,
    ):
        self.reply, self.n, self.max_n, self.refuse, self.fault = reply, n, max_n, refuse, fault
        self.failure_rate, self.delay = failure_rate, delay
        self.api_key, self.usage = api_key, usage
        self.requests, self.headers, self.paths, self.times = [], [], [], []
        self.billed = Usage()
        self.in_flight = self.most_in_flight = self.connections = 0
        self._choices = 0
        self._sockets = set()
        self._attempts = Counter()
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def open_connections(self):
        return len(self._sockets)

    def respond(self, path, headers, body):
        with self._lock:
            number = len(self.requests)
            self.requests.append(body)
            self.headers.append(headers)
            self.paths.append(path)
            self.times.append(time.monotonic())
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if (response := self._objection(path, headers, body, number)) is not None:
                self._bill(Usage(failed_requests=1))
                return response
            if delay := self.delay(body, number) if callable(self.delay) else self.delay:
                self._closing.wait(delay)
            return self._completion(body)
        finally:
            with self._lock:
                self.in_flight -= 1

    def fetch(self, path):
        return error(404, f"Unknown path {path}.")

    def _objection(self, path, headers, body, number):
        if not path.partition("?")[0].endswith("/chat/completions"):
            return error(404, f"Unknown path {path}.")
        key = headers.get("api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.api_key not in (None, key):
            return error(401, f"Incorrect API key provided: {key}.", code="invalid_api_key")
        if self.fault and (response := self.fault(body, number)) is not None:
            return response
        if (luck := self._luck(body) if self.failure_rate else 1) < self.failure_rate / 2:
            return error(500, "The server had an error while processing your request.")
        if luck < self.failure_rate:
            return error(429, "Rate limit reached.", headers={"Retry-After": "0"})
        if self.n == "refused" and self.max_n and body.get("n", 1) > self.max_n:
            return error(400, f"Invalid 'n': expected a value <= {self.max_n}.", param="n")
        whole = ["n"] if self.n == "refused" and not self.max_n else []
        for name in (*whole, *self.refuse):
            if name in body:
                if isinstance(self.refuse, dict) and name in self.refuse:
                    return self.refuse[name]
                message = f"Unsupported parameter: '{name}' is not supported with this model."
                return error(400, message, param=name, code="unsupported_parameter")
        return None

    def _luck(self, body):
        """Seeded by the request and its attempt, so that the order of arrival does not matter."""
        request = json.dumps(body, sort_keys=True)
        with self._lock:
            self._attempts[request] += 1
            return random.Random(f"{request} {self._attempts[request]}").random()

    def _completion(self, body):
        count = 1 if self.n == "ignored" else min(body.get("n") or 1, self.max_n or 10**6)
        with self._lock:
            first, self._choices = self._choices, self._choices + count
        choices = [self._choice(body, first + i) | {"index": i} for i in range(count)]
        prompt = sum(_words(message.get("content")) for message in body["messages"])
        output = sum(_words(choice["message"]["content"]) or 1 for choice in choices)
        self._bill(Usage(requests=1, input_tokens=prompt, output_tokens=output))
        head = {"id": f"chatcmpl-{first}", "created": 1, "model": body.get("model")}
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        tail = {"usage": {**usage, "total_tokens": prompt + output}} if self.usage else {}
        if not body.get("stream"):
            return Response(200, {**head, "object": "chat.completion", "choices": choices, **tail})
        chunks = [{"choices": [piece]} for choice in choices for piece in _pieces(choice)]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], **tail})
        events = [json.dumps({**head, "object": "chat.completion.chunk", **c}) for c in chunks]
        text = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        return Response(200, text, {"Content-Type": "text/event-stream"})

    def _choice(self, body, index):
        reply = self.reply(body, index) if callable(self.reply) else self.reply
        if isinstance(reply, list):
            reply = reply[index % len(reply)]
        given = reply if isinstance(reply, dict) else {"content": reply}
        message = {"role": "assistant", "content": None, **given}
        finish = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        logprobs = message.pop("logprobs", None)
        return {"message": message, "finish_reason": finish, "logprobs": logprobs}

    def _bill(self, usage):
        with self._lock:
            self.billed += usage


def _words(content):
    if isinstance(content, list):
        return sum(_words(part.get("text")) for part in content if isinstance(part, dict))
    return len(content.split()) if isinstance(content, str) else 0


def _pieces(choice):
    message = dict(choice["message"])
    text, calls = message.pop("content") or "", message.pop("tool_calls", None) or []
    deltas = [{**message, "content": text[: len(text) // 2]}, {"content": text[len(text) // 2 :]}]
    deltas += [{"tool_calls": [{"index": i, **call}]} for i, call in enumerate(calls)]
    for delta in deltas:
        yield {"index": choice["index"], "delta": delta, "finish_reason": None}
    yield {"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        owner = self.server.owner
        with owner._lock:
            owner.connections += 1
            owner._sockets.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            owner._sockets.discard(self.connection)

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._send(self.server.owner.respond(self.path, headers, json.loads(data or "{}")))

    def do_GET(self):
        self._send(self.server.owner.fetch(self.path))

    def _send(self, response):
        if not response.status:
            self.close_connection = True
            return
        is_text = isinstance(response.body, str)
        data = (response.body if is_text else json.dumps(response.body)).encode()
        self.send_response(response.status)
        kind = {"Content-Type": "text/html" if is_text else "application/json"}
        for name, value in {**kind, "Content-Length": len(data), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
