import http.client
import socket

import pytest
import urllib3
from playwright.sync_api import expect

from ekphra import Request
from ekphra_services.web.server import CLOSE_EVERY
from scripts.processes import wait_for
from tests.support.common import CAT, COFFEE, encoded, photo

SMALL = encoded(photo(), "JPEG")


def post(server, query="", **options):
    return urllib3.request("POST", f"{server.http}/v1/caption?{query}", retries=False, **options)


@pytest.mark.parametrize("kind", ["image/png", "application/x-www-form-urlencoded", "application/json", None])
def test_the_body_is_the_image_whatever_its_type(server, captioner, kind):
    reply = post(server, body=SMALL, headers={"content-type": kind} if kind else {})
    assert reply.json() == captioner.caption(SMALL).to_dict()


def test_a_multipart_upload_takes_its_name_options_and_metadata(server, captioner):
    reply = post(server, "n_best=2", fields={"anything": ("café.jpg", SMALL), "metadata": '{"shop": "7"}'})
    assert reply.json() == captioner.caption(Request(SMALL, id="café.jpg", metadata={"shop": "7"}), n_best=2).to_dict()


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


def test_the_page_captions_a_file_chosen_by_keyboard(browser, server, captioner):
    page, requested, problems = browser.new_page(), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("filechooser", lambda chooser: chooser.set_files(CAT))
    page.goto(server.http)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    result = captioner.caption(CAT)
    expect(page.locator(".card .caption")).to_have_text(result.caption)
    expect(page.locator(".attributes li")).to_have_text([attribute.word for attribute in result.attributes])
    expect(page.locator(".confidence span")).to_contain_text(f"{result.confidence:.0%}")
    picture, box = page.locator("img").bounding_box(), page.locator(".box").first.bounding_box()
    assert (box["x"] - picture["x"]) / picture["width"] == pytest.approx(result.objects[0].box.left, abs=0.01)
    assert box["height"] / picture["height"] == pytest.approx(result.objects[0].box.height, abs=0.01)
    assert all(url.removeprefix("blob:").startswith(server.http) for url in requested)
    assert problems == []


@pytest.mark.parametrize(
    "event", ["new DragEvent('drop', {dataTransfer: data})", "new ClipboardEvent('paste', {clipboardData: data})"]
)
def test_the_page_takes_drops_and_pastes_and_shows_names_as_text(browser, server, event):
    page, name = browser.new_page(), "<img src=x>.jpg"
    page.goto(server.http)
    page.evaluate(f"""() => {{
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array({list(SMALL)})], "cat.jpg"));
        data.items.add(new File(["junk"], "{name}"));
        document.dispatchEvent({event});
    }}""")
    expect(page.locator(".card .caption")).to_contain_text(["cat", "not a JPEG"])
    expect(page.locator(".name")).to_have_text(["cat.jpg", name])


def test_the_page_asks_for_the_token(browser, serve):
    page = browser.new_page()
    page.goto(serve("--token", "secret").http)
    page.locator("#files").set_input_files(CAT)
    expect(page.locator("#token")).to_be_focused()
    page.keyboard.type("secret\n")
    expect(page.locator(".card .caption")).to_contain_text("cat")


def test_drawing_boxes_on_the_page_gives_a_caption(browser, server):
    page = browser.new_page(viewport={"width": 900, "height": 1000})
    page.goto(server.http)
    page.locator("summary").click()
    for label, corners in (("horse", (100, 130, 460, 390)), ("person", (230, 40, 340, 260))):
        page.locator("#sketch select").select_option(label, timeout=120_000)
        start, end = ({"x": x, "y": y} for x, y in (corners[:2], corners[2:]))
        page.drag_and_drop("#canvas", "#canvas", source_position=start, target_position=end)
    expect(page.locator("#canvas .box")).to_have_text(["horse", "person"])
    expect(page.locator("#sketch .caption")).to_contain_text("riding")
    page.locator("#undo").click()
    expect(page.locator("#sketch .caption")).not_to_contain_text("riding")
