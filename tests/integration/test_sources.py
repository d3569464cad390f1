import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ekphra import ImageError
from ekphra_services.inputs.sources import Sources
from tests.support.common import CAT, run


@pytest.fixture(scope="module")
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append(self.path)
            name = self.path.partition("?")[0].rpartition("/")[2]
            moves = {"moved": "/open/cat", "leak": "/private/cat", "loop": "/open/loop", "file": CAT.as_uri()}
            self.send_response(302 if name in moves else int(name) if name.isdigit() else 200)
            self.send_header("location", moves.get(name, ""))
            self.send_header("content-length", {"huge": 2**30, "cut": 100}.get(name, 3))
            self.end_headers()
            self.wfile.write(b"cat")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def outcome(sources, uri):
    try:
        return sources.fetch(uri)
    except ImageError as error:
        assert "signature" not in error.message
        return error.code


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *[(path, b"cat") for path in ("open/cat", "open/moved")],
        *[(f"open/{name}", "not_found") for name in ("404", "410", "loop")],
        *[(f"open/{name}", "unavailable") for name in ("429", "500", "503", "cut")],
        *[(path, "forbidden") for path in ("open/403", "open/leak", "open/file", "opener/cat", "open/../private/cat")],
        *[(f"open/{step}/private/cat", "invalid_request") for step in ("..%2f.", "%252e%252e", "..;x", "..%5c.")],
        ("open/huge", "too_large"),
    ],
)
def test_http_sources_stay_under_their_prefix(site, path, expected):
    assert outcome(Sources([f"{site.url}/open/", str(CAT.parent)]), f"{site.url}/{path}?signature=1") == expected
    assert all(seen.startswith("/open/") and "private" not in seen for seen in site.seen)


@pytest.mark.parametrize(
    "uri",
    [
        "s3://photos-private/a.jpg",
        "s3://photos/../other/a.jpg",
        "https://shop.example.evil.example/a.jpg",
        "https://shop.example@evil.example/a.jpg",
        "https://evil.example\\@shop.example/a.jpg",
        "https://shop.example:444/a.jpg",
        "http://shop.example/a.jpg",
        "ftp://shop.example/a.jpg",
        "https://[broken/a.jpg",
        "a\0.jpg",
        "",
    ],
)
def test_lookalike_uris_fail_the_check(uri):
    sources = Sources(["s3://photos", "https://shop.example"])
    assert sources.check("s3://photos/a.jpg") and sources.check("https://SHOP.example:443/a.jpg")
    with pytest.raises(ImageError):
        sources.check(uri)


def test_paths_cannot_leave_their_folder(tmp_path):
    (folder := tmp_path / "open").mkdir()
    (folder / "a b.jpg").write_bytes(b"cat")
    (tmp_path / "secret").write_bytes(b"secret")
    (folder / "link.jpg").symlink_to(tmp_path / "secret")
    os.mkfifo(folder / "pipe.jpg")
    sources = Sources([str(folder)])
    uris = [
        (folder / "a b.jpg").as_uri(),
        *(f"{folder}/{name}" for name in ("link.jpg", "../secret", "pipe.jpg", "x" * 999)),
    ]
    assert [outcome(sources, uri) for uri in uris] == [b"cat", "forbidden", "forbidden", "not_found", "not_found"]
    assert outcome(Sources(), str(folder / "a b.jpg")) == "forbidden"


def test_s3_tells_a_missing_object_from_our_own_fault(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    sources = Sources(["s3://photos"])
    uris = ["s3://photos/shop/cat 1.png", "s3://photos/absent.jpg", "s3://photos"]
    assert [outcome(sources, uri) for uri in uris] == [CAT.read_bytes(), "not_found", "invalid_request"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
    assert outcome(Sources(["s3://photos"]), uris[0]) == "unavailable"


def test_caption_takes_an_s3_prefix_and_resumes(s3, captioner, tmp_path):
    arguments = ["caption", "s3://photos/shop", "-o", tmp_path / "out.jsonl", "--device", "cpu"]
    run(*arguments, env=os.environ | s3.env)
    coffee, cat = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (coffee["id"], cat["caption"]) == ("s3://photos/shop/a/coffee.png", captioner.caption(CAT).caption)
    assert "2 already done" in run(*arguments, env=os.environ | s3.env).stderr
