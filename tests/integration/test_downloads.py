"""Downloads of part of a safetensors file, from a hub on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from ekphra import ModelError
from ekphra.models import downloads
from ekphra.models.config import EncoderConfig

ENCODER = EncoderConfig("someone/siglip", "1" * 40)
VALUES = np.random.default_rng(0).normal(size=(4, 50_000))
# The file is ordered by type and then by name, so neither tower's tensors are all side by side.
IMAGE = {"vision_model.a": VALUES[0].astype(np.float32), "vision_model.b": VALUES[1].astype(np.float16)}
TEXT = {"text_model.a": VALUES[2].astype(np.float32), "text_model.b": VALUES[3].astype(np.float16)}
NEEDED, HEADERS = sum(one.nbytes for one in IMAGE.values()), 1000


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It sends at most `most` bytes in a reply, and `budget` in all."""
    content = safetensors.numpy.save(IMAGE | TEXT)
    hub = SimpleNamespace(content=content, sent=0, most=len(content), budget=10**9, ranges=True, status=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = hub.content[first : last + 1] if hub.ranges else hub.content
            self.send_response(hub.status or (206 if hub.ranges else 200))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            body = body[: min(hub.most, hub.budget - hub.sent)]
            hub.sent += len(body)
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(downloads, "hf_hub_url", lambda *_, revision: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(downloads, "PAUSES", (0,))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_TOKEN", "for-tests")
        monkeypatch.setenv("EKPHRA_CACHE", str(tmp_path / "cache"))
        yield hub
        server.shutdown()


def downloaded(tower="encoder"):
    return safetensors.numpy.load_file(downloads.tower_file(ENCODER, tower))


def test_only_the_towers_tensors_are_downloaded_and_only_once(hub):
    for _ in range(2):
        np.testing.assert_equal(downloaded(), IMAGE)
    assert hub.sent < NEEDED + HEADERS
    np.testing.assert_equal(downloaded("text"), TEXT)


def test_broken_connections_cost_no_bytes(hub):
    hub.most = 30_001
    np.testing.assert_equal(downloaded(), IMAGE)
    assert hub.sent < NEEDED + HEADERS


@pytest.mark.parametrize("budget", [5, 100_001, 250_000])
def test_a_later_run_goes_on_from_where_a_failed_one_stopped(hub, budget):
    hub.budget = budget
    with pytest.raises(ModelError, match="someone/siglip can't be downloaded"):
        downloaded()
    hub.budget = 10**9
    np.testing.assert_equal(downloaded(), IMAGE)
    assert hub.sent < NEEDED + 2 * HEADERS


def test_a_mirror_that_ignores_ranges_gives_the_same_file(hub):
    hub.ranges = False
    np.testing.assert_equal(downloaded(), IMAGE)


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"status": 404}, "404"), ({"status": 503}, "503"), ({"content": b"<html>Sign in</html>"}, "isn't a safetensors")],
)
def test_a_refusal_or_a_portals_page_is_named(hub, fault, message):
    vars(hub).update(fault)
    with pytest.raises(ModelError, match=message):
        downloaded()


def test_a_whole_file_in_the_hubs_cache_is_used(hub, tmp_path):
    (snapshot := tmp_path / "hub/models--someone--siglip/snapshots" / ENCODER.revision).mkdir(parents=True)
    (snapshot / downloads.FILE).write_bytes(hub.content)
    assert downloads.tower_file(ENCODER, "text") == snapshot / downloads.FILE and not hub.sent
