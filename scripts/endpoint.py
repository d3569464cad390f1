"""A stand-in for an OpenAI-compatible endpoint on loopback, for tests and benchmarks."""

import base64
import io
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from PIL import Image


class Reply(NamedTuple):
    body: object
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()


def says(content: object, finish_reason: str = "stop", **message: object) -> Reply:
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return Reply({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


def fails(status: int, message: str = "", retry_after: str = "", **error: object) -> Reply:
    return Reply({"error": {"message": message, **error}}, status, (("retry-after", retry_after),) * bool(retry_after))


def prompt_of(request: dict) -> str:
    return request["messages"][-1]["content"][1]["text"]


def picture_of(request: dict) -> Image.Image:
    url = request["messages"][-1]["content"][0]["image_url"]["url"]
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


class StandIn(ThreadingHTTPServer):
    """It works on `slots` requests at once, for `seconds` each. Others wait, or with `refuses` get 429."""

    request_queue_size = 1024

    def __init__(self, slots: int = 1024, seconds: float = 0, refuses: bool = False, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply: Reply | Callable[[dict], Reply] = says("A test picture.")
        self.asked: list[dict] | None = []  # set it to None for a long run
        self.keys: set[str | None] = set()
        self.in_flight = self.most_in_flight = self.turned_away = 0
        self._slots, self._seconds, self._refuses = threading.Semaphore(slots), seconds, refuses
        self._counting = threading.Lock()

    def __enter__(self) -> "StandIn":
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments: object) -> None:
        """A client that has gone is no news."""

    def answer(self, request: dict) -> Reply:
        if self.asked is not None:
            self.asked.append(request)
        self._count(1)
        try:
            if not self._slots.acquire(blocking=not self._refuses):
                self.turned_away += 1
                return fails(429, "too many requests")
            time.sleep(self._seconds)
            self._slots.release()
            return self.reply(request) if callable(self.reply) else self.reply
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._counting:
            self.in_flight += change
            self.most_in_flight = max(self.most_in_flight, self.in_flight)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: StandIn

    def do_GET(self) -> None:
        self._send(Reply({"data": [{"id": "big"}]}) if self.path == "/v1/models" else fails(404))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.keys.add(self.headers["authorization"])
        self._send(self.server.answer(request) if self.path.startswith("/v1/chat/completions") else fails(404))

    def _send(self, reply: Reply) -> None:
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in (("content-length", str(len(body))), *reply.headers):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass
