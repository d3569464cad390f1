"""The page of `ekphra serve`, in Chromium."""

import csv
import json
import signal

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.common import CAT, COFFEE, encoded, photo
from tests.support.pages import check_accessible, downloaded, open_page

SMALL = encoded(photo(), "JPEG")


def upload(page, files):
    chosen = [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    page.locator("#files").set_input_files(chosen)


@pytest.fixture
def page(browser, server):
    with open_page(browser, server.http) as opened:
        expect(opened.locator("#drop")).to_be_visible()
        yield opened


def test_a_file_chosen_by_keyboard_gets_its_caption_and_can_be_enlarged(page, captioner):
    page.on("filechooser", lambda chooser: chooser.set_files(CAT))
    page.get_by_role("link", name="Layout").press("Tab")
    page.keyboard.press("Enter")
    result = captioner.caption(CAT)
    expect(page.locator(".card .caption")).to_have_text(result.caption)
    expect(page.locator(".standing")).to_contain_text(f"{result.confidence:.0%}")
    page.get_by_role("button", name="Enlarge").press("Enter")
    expect(page.locator("#viewer .box")).to_have_count(len(result.objects))
    picture, box = page.locator("#viewer img").bounding_box(), page.locator("#viewer .box").first.bounding_box()
    assert (box["x"] - picture["x"]) / picture["width"] == pytest.approx(result.objects[0].box.left, abs=0.01)
    assert box["height"] / picture["height"] == pytest.approx(result.objects[0].box.height, abs=0.01)
    page.get_by_role("checkbox", name=result.objects[0].label).uncheck()
    expect(page.locator("#viewer .box").first).to_be_hidden()
    check_accessible(page)


def test_every_format_is_shown_upright_and_in_its_own_shape(page, tmp_path):
    turned, sideways = Image.Exif(), photo().transpose(Image.Transpose.ROTATE_90)
    turned[0x0112] = 6
    pillow_heif.from_pillow(photo()).save(tmp_path / "a.heic")
    files = {"a.heic": (tmp_path / "a.heic").read_bytes(), "b.tif": encoded(photo(), "TIFF")}
    files |= {"c.webp": encoded(sideways, "WEBP", exif=turned), "d.jpg": encoded(photo().resize((3000, 300)), "JPEG")}
    upload(page, files)
    expect(page.locator(".card img")).to_have_count(4)
    page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
    shown = [image.bounding_box() for image in page.locator(".card img").all()]
    assert [one["width"] / one["height"] for one in shown] == pytest.approx([1.5, 1.5, 1.5, 10], rel=0.02)


def test_a_batch_is_summed_up_taken_away_reworded_and_kept_over_a_reload(page):
    upload(page, {"=1+1.jpg": SMALL, "<img src=x>.jpg": b"junk"})
    status, captions = page.locator("#caption-view .status"), page.locator(".card .caption")
    expect(status).to_have_text("1 image captioned, 1 failed")
    expect(page.locator("#failures")).to_contain_text("<img src=x>.jpg: not a")
    page.get_by_text("Wording").click()
    page.get_by_label("Start with").fill("Alt:")
    page.get_by_role("button", name="Caption again").click()
    expect(captions).to_contain_text("Alt: ")
    expect(status).to_have_text("1 image captioned, 1 failed")
    check_accessible(page)
    page.reload()
    expect(page.locator(".card img")).to_have_count(1)

    caption = captions.text_content()
    rows = {row["id"]: row for row in csv.DictReader(downloaded(page, "CSV").splitlines())}
    assert (rows["'=1+1.jpg"]["caption"], rows["<img src=x>.jpg"]["error"][:5]) == (caption, "not a")
    lines = {one["id"]: one for one in map(json.loads, downloaded(page, "JSON Lines").splitlines())}
    assert lines["=1+1.jpg"]["caption"] == caption and "preview" not in lines["=1+1.jpg"]
    page.get_by_role("button", name="Copy the caption").click()
    assert page.evaluate("navigator.clipboard.readText()") == caption
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".card")).to_have_count(0)
    page.reload()
    upload(page, {"b.jpg": SMALL})
    expect(page.locator(".card .name")).to_have_text(["b.jpg"])


def test_a_dropped_folder_and_a_paste_are_captioned(page, tmp_path):
    (tmp_path / "trip/day").mkdir(parents=True)
    for name in ("trip/day/cat.jpg", "trip/._cat.jpg", "trip/notes.txt"):
        (tmp_path / name).write_bytes(SMALL)
    devtools, data = page.context.new_cdp_session(page), {"items": [], "files": [str(tmp_path / "trip")]}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send(
            "Input.dispatchDragEvent", {"type": kind, "x": 9, "y": 9, "data": data | {"dragOperationsMask": 1}}
        )
    expect(page.locator(".card .name")).to_have_text(["trip/day/cat.jpg"])
    page.evaluate(f"""() => {{
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array({list(SMALL)})], "pasted.jpg"));
        document.dispatchEvent(new ClipboardEvent("paste", {{ clipboardData }}));
    }}""")
    expect(page.locator("#caption-view .status")).to_have_text("2 images captioned")


def test_a_wrong_token_and_a_frozen_server_are_named_and_recovered_from(browser, serve):
    server = serve("--token", "secret")
    with open_page(browser, server.http) as page:
        expect(page.locator("#drop")).to_be_visible()
        upload(page, {"a.jpg": SMALL})
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.locator("#sign-in")).to_contain_text("didn't accept")
        page.keyboard.insert_text(" secret\u200b")
        page.keyboard.press("Enter")
        expect(page.locator("#caption-view .status")).to_have_text("1 image captioned")

        page.clock.install()
        server.process.send_signal(signal.SIGSTOP)
        with page.expect_request("**/v1/caption*"):
            upload(page, {"b.jpg": SMALL})
        with page.expect_request("**/healthz"):
            page.clock.run_for(9000)
        page.clock.run_for(9000)
        expect(page.locator("#failures")).to_contain_text("isn't answering")
        server.process.send_signal(signal.SIGCONT)
        page.get_by_role("button", name="Retry the failed").click()
        expect(page.locator("#caption-view .status")).to_have_text("2 images captioned")


def test_a_busy_server_is_tried_again(page):
    page.route("**/v1/caption*", lambda route: route.fulfill(status=429, json={}), times=1)
    upload(page, {"a.jpg": COFFEE.read_bytes()})
    expect(page.locator("#notice")).to_contain_text("busy")
    expect(page.locator("#caption-view .status")).to_have_text("1 image captioned")


def test_a_layout_is_drawn_and_any_box_changed_by_keyboard(page):
    page.route("**/v1/labels", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Layout").click()
    page.get_by_role("button", name="Try again").click()
    for label, corners in (("horse", (100, 130, 460, 370)), ("person", (230, 40, 340, 260))):
        page.locator("#label").select_option(label, timeout=120_000)
        start, end = ({"x": x, "y": y} for x, y in (corners[:2], corners[2:]))
        page.drag_and_drop("#canvas", "#canvas", source_position=start, target_position=end)
    caption = page.locator("#layout-view .caption")
    expect(caption).to_contain_text("horse")
    page.locator("#boxes select").first.select_option("elephant")
    expect(caption).to_contain_text("elephant")
    page.get_by_role("button", name="Add a box").press("Enter")
    page.get_by_label("width").last.fill("500")
    page.keyboard.press("Tab")
    expect(page.get_by_label("width").last).to_have_value("70")
    check_accessible(page)
    page.get_by_role("button", name="Remove").first.press("Enter")
    expect(page.locator("#canvas .box")).to_have_text(["person", "person"])
