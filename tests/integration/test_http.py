import base64
import http.client
import socket
from contextlib import ExitStack, closing

import pytest
import urllib3

from ekphra import Request
from ekphra.images.decode import jpeg_url
from ekphra_services.client import Client
from ekphra_services.web.server import CLOSE_EVERY
from scripts.processes import wait_for
from tests.support.common import CAT, COFFEE, encoded, photo

SMALL = encoded(photo(), "JPEG")
INVALID = "invalid_request"
ENDLESS_WORDS = """
import logging, threading, ekphra.language.tagging as tagging
tagging.TextTower = lambda *given: logging.warning("encoding a word") or threading.Event().wait()
"""


def post(server, query="", path="caption", **options):
    return urllib3.request("POST", f"{server.http}/v1/{path}?{query}", retries=False, **options)


@pytest.mark.parametrize("kind", ["image/png", "application/x-www-form-urlencoded", "application/json", None])
def test_the_body_is_the_image_whatever_its_type(server, captioner, kind):
    reply = post(server, body=SMALL, headers={"content-type": kind} if kind else {})
    assert reply.json() == captioner.caption(SMALL).to_dict()


def test_a_multipart_upload_takes_its_name_options_and_metadata(server, captioner):
    reply = post(server, "n_best=2", fields={"anything": ("café.jpg", SMALL), "metadata": '{"shop": "7"}'})
    assert reply.json() == captioner.caption(Request(SMALL, id="café.jpg", metadata={"shop": "7"}), n_best=2).to_dict()


def test_a_forms_options_are_applied(server):
    assert post(server, fields={"image": ("a.jpg", SMALL), "prefix": "Alt:"}).json()["caption"].startswith("Alt: ")


def test_json_gives_what_an_upload_does(server, captioner):
    body = {"image": base64.encodebytes(SMALL).decode(), "id": 7, "metadata": {"price": 9.5}, "decoding": {"beam": 1}}
    expected = captioner.caption(Request(SMALL, id="7", metadata={"price": "9.5"}), beam=1, ban="sofa")
    assert post(server, json=body | {"ban": "sofa"}).json() == expected.to_dict()


def test_a_batch_keeps_its_order_and_fails_per_image(server, captioner):
    files = [("image", (name, content)) for name, content in (("a.jpg", SMALL), ("b.txt", b"junk"), ("c.jpg", SMALL))]
    expected = captioner.caption_many([Request(content, id=name) for _, (name, content) in files], prefix="Alt:")
    assert post(server, "prefix=Alt:", "captions", fields=files).json() == {
        "results": [result.to_dict() for result in expected]
    }
    images = [{"uri": str(COFFEE), "prefix": "B:"}, {"image": jpeg_url(SMALL)}, {"id": "x", "image": "http://a/b"}, 7]
    results = post(server, path="captions", json={"images": [*images, {"beam": 0}], "prefix": "A:"}).json()["results"]
    assert [one["id"] for one in results] == ["0", "1", "x", "3", "4"]
    assert [one.get("caption", "")[:2] or one["error"]["code"] for one in results] == ["B:", "A:", *[INVALID] * 3]


def test_stalled_uploads_keep_no_call_out(server):
    host, port = server.http.removeprefix("http://").split(":")
    with ExitStack() as stack:
        for size in [2**26] * 4 + [1000] * 80:
            head = f"POST /v1/caption HTTP/1.1\r\nhost: {host}\r\ncontent-length: {size}\r\n\r\n."
            stack.enter_context(socket.create_connection((host, int(port)))).sendall(head.encode())
        assert post(server, body=SMALL).status == 200


def test_an_allowed_uri_is_fetched(server):
    assert "coffee" in post(server, f"uri={COFFEE}").json()["caption"]


@pytest.mark.parametrize(
    ("query", "options", "status", "code"),
    [
        ("", {}, 400, "empty"),
        ("", {"body": b"junk"}, 415, "unsupported_format"),
        ("", {"body": SMALL[:3000]}, 400, "corrupt_image"),
        ("beam=0", {"body": SMALL}, 400, "invalid_request"),
        ("beam=many", {"body": SMALL}, 400, "invalid_request"),
        ("max_words=60", {"body": SMALL}, 400, "invalid_request"),
        ("", {"fields": {"image": ("a.jpg", SMALL), "max_words": "60"}}, 400, "invalid_request"),
        (f"uri={CAT}", {"body": SMALL}, 400, "invalid_request"),
        ("", {"json": {"uri": str(CAT), "max_words": 60}}, 400, "invalid_request"),
        ("", {"body": b'{"image": '}, 400, "invalid_request"),
        ("", {"body": b"[" * 50_000}, 400, "invalid_request"),
        ("", {"json": [{}] * 257, "path": "captions"}, 400, "invalid_request"),
        ("id=a", {"json": [{}], "path": "captions"}, 400, "invalid_request"),
        ("metadata=[1]", {"body": SMALL}, 400, "invalid_request"),
        ("", {"fields": {"id": "no file"}}, 400, "invalid_request"),
        ("", {"fields": {"a": ("a.jpg", SMALL), "b": ("b.jpg", SMALL)}}, 400, "invalid_request"),
        (
            "",
            {"body": b"--x\r\nnonsense", "headers": {"content-type": "multipart/form-data; boundary=y"}},
            400,
            "invalid_request",
        ),
        ("", {"body": b"", "headers": {"content-length": str(2**30), "connection": "close"}}, 413, "too_large"),
        (f"uri={CAT.parent}/../__init__.py", {}, 403, "forbidden"),
        ("", {"body": SMALL, "headers": {"origin": "https://elsewhere.example"}}, 403, "forbidden"),
        ("", {"body": SMALL, "headers": {"host": "rebound.example:8080"}}, 403, "forbidden"),
    ],
)
def test_a_bad_request_gets_its_status_and_an_error_result(server, query, options, status, code):
    reply = post(server, query, **options)
    assert (reply.status, reply.json()["error"]["code"]) == (status, code)


def test_probes_metrics_and_the_schema(server):
    post(server, body=SMALL)
    assert [urllib3.request("GET", server.http + path).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert server.metric("ekphra_results_total", transport="http", outcome="ok") >= 1
    schema = urllib3.request("GET", f"{server.http}/openapi.json").json()
    assert "multipart/form-data" in schema["paths"]["/v1/caption"]["post"]["requestBody"]["content"]
    assert "objects" in schema["components"]["schemas"]["Result"]["properties"]


def test_a_lasting_connection_is_closed_in_time(server):
    connection, closes = http.client.HTTPConnection(server.http.removeprefix("http://")), []
    for _ in range(CLOSE_EVERY):
        connection.request("GET", "/healthz")
        with connection.getresponse() as reply:
            closes.append(reply.read() and reply.will_close)
    assert closes.count(True) == 1


def test_excess_gets_429_and_abandoned_work_is_dropped(serve):
    server = serve("--threads", 1, "--max-queue", 20)
    host, port = server.http.removeprefix("http://").split(":")
    callers = [socket.create_connection((host, int(port))) for _ in range(60)]
    for caller in callers:
        caller.sendall(
            f"POST /v1/caption HTTP/1.1\r\nhost: {host}\r\ncontent-length: {len(SMALL)}\r\n\r\n".encode() + SMALL
        )
    assert b" 429 " in callers[-1].recv(100)
    for caller in callers:
        caller.close()
    wait_for(lambda: server.metric("ekphra_queue_items") == 0)
    assert post(server, body=SMALL).status == 200
    assert server.metric("ekphra_stage_items_total", stage="encoder") < 20


def test_defaults_hold_on_both_transports_and_new_words_hold_up_no_plain_call(serve):
    server = serve("--threads", 1, "--prefix", "Alt:", prelude=ENDLESS_WORDS)
    with Client(server.grpc) as client, ExitStack() as callers:
        for word in ("kayak", "canoe"):
            caller = callers.enter_context(closing(http.client.HTTPConnection(server.http.removeprefix("http://"))))
            caller.request("POST", f"/v1/caption?words={word}", SMALL)
        wait_for(lambda: "encoding a word" in server.log())
        usual, own = (post(server, query, body=SMALL, timeout=60).json()["caption"] for query in ("", "prefix="))
        assert usual == f"Alt: {own}"
        assert (client.caption(SMALL).caption, client.caption(SMALL, prefix="").caption) == (usual, own)
