"""A web server on loopback that gives one image, or misbehaves as the last part of the path says."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOVES = {"moved": "/open/cat", "leak": "/private/cat", "loop": "/open/loop", "file": "file:///cat.png"}
HEADERS = {
    "huge": {"content-length": 2**30},
    "cut": {"content-length": 2**24},
    "drip": {"content-length": 2**20},
    "endless": {"content-length": None},
    "bad-gzip": {"content-encoding": "gzip"},
    "pause": {"retry-after": 60},
    **{name: {"location": target} for name, target in MOVES.items()},
}


class Handler(BaseHTTPRequestHandler):
    server: "ImageHost"

    def do_GET(self) -> None:
        host, name = self.server, self.path.partition("?")[0].rpartition("/")[2]
        host.seen.append(self.path)
        failing = (name == "flaky" and host.seen.count(self.path) == 1) or (name == "down" and host.down)
        statuses = dict.fromkeys(MOVES, 302) | {"pause": 429}
        self.send_response(503 if failing else int(name) if name.isdigit() else statuses.get(name, 200))
        for header, value in ({"content-length": len(host.image)} | HEADERS.get(name, {})).items():
            if value is not None:
                self.send_header(header, value)
        with contextlib.suppress(OSError):
            self.end_headers()
            while name == "drip" and not host.closed.wait(0.2):
                self.wfile.write(b".")
            while name == "endless":
                self.wfile.write(bytes(2**20))
            self.wfile.write(host.image)

    def do_CONNECT(self) -> None:
        self.server.seen.append(self.path)
        self.send_error(502)

    def log_message(self, *arguments: object) -> None:
        pass


class ImageHost(ThreadingHTTPServer):
    """A number is that status. `flaky` fails once, and `down` fails while `down` is set."""

    request_queue_size = 512

    def __init__(self, image: bytes) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.image, self.url = image, f"http://127.0.0.1:{self.server_port}"
        self.seen, self.down, self.closed = list[str](), True, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()
