"""`ekphra review` in Chromium, and training on what it saved."""

import json
import re
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import urllib3
from playwright.sync_api import expect

from ekphra.datasets.listing import Inputs
from ekphra.schema.results import Attribute, Box, Candidate, Object, Result
from ekphra_services.examples import ExampleReader
from ekphra_services.saved import open_saved
from ekphra_services.security import Security
from ekphra_services.web.listing import Listing
from ekphra_services.web.review import PAGE_ROWS, build_review
from ekphra_services.web.server import HttpServer
from tests.support import outputs
from tests.support.common import command, encoded, photo
from tests.support.pages import check_accessible, downloaded, open_page

SMALL = encoded(photo().resize((90, 60)), "JPEG")
COUNT = PAGE_ROWS + 2


@contextmanager
def reviewing(path, port=0):
    server = HttpServer(build_review("out", Listing(open_saved(Path(path)))), "127.0.0.1", port, Security(), False, 1)
    thread = threading.Thread(target=server.run, args=([server.socket],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()


@pytest.fixture
def output():
    """Row n has the confidence n + 1 percent. The file has them the other way round, after a failure."""
    results = [Result.from_json('{"id": "<b>.jpg", "error": {"code": "empty", "message": "the file is empty"}}')]
    for n in reversed(range(COUNT)):
        Path(f"photos/{n}.jpg").write_bytes(SMALL)
        said = Candidate(f"Cat <i>{n}</i>.", (n + 1) / 100), Candidate(f"Kitten {n}.", 0.01)
        found = (Object("cat", 0.9, Box(0, 0, 0.5, 0.5)),), (Attribute("even" if n % 2 == 0 else "odd", 0.8),)
        flags = ("low_confidence",) * (n < 3)
        results.append(Result(f"photos/{n}.jpg", *vars(said[0]).values(), flags, "test@0", *found, said))
    Path("out.jsonl").write_text("".join(f"{one.to_json()}\n" for one in results))
    return Path("out.jsonl")


def field(page, number):
    return page.get_by_label(f"Caption of photos/{number}.jpg")


def marks(path):
    return {row.result.id: (row.result.caption, row.mark) for row in open_saved(Path(path)).rows() if row.mark}


def test_captions_are_accepted_corrected_picked_and_undone_by_keyboard(browser, output):
    with reviewing(output) as address, open_page(browser, address) as page:
        keys = page.keyboard
        expect(field(page, 0)).to_be_focused()
        keys.press("Enter")
        expect(field(page, 1)).to_be_focused()
        keys.press("Control+a")
        keys.type('A 12" <b>café</b>.\n')
        expect(field(page, 2)).to_be_focused()
        keys.press("Alt+ArrowDown")
        keys.press("Tab")
        keys.press("Enter")
        expect(page.locator(".status").first).to_contain_text("3 reviewed")
        saved = {"photos/0.jpg": ("Cat <i>0</i>.", "accepted"), "photos/1.jpg": ('A 12" <b>café</b>.', "edited")}
        assert marks(output) == saved | {"photos/3.jpg": ("Kitten 3.", "edited")}
        keys.press("Control+z")
        expect(page.locator(".status").first).to_contain_text("2 reviewed")
        expect(field(page, 3)).to_have_value("Cat <i>3</i>.")
        assert marks(output) == saved
        assert page.locator("#rows :is(b, i)").count() == 0
        page.wait_for_function("() => document.images[0].naturalWidth === 90")
        check_accessible(page)


def test_filters_and_pages_pass_over_no_row(browser, output):
    with reviewing(output) as address, open_page(browser, address) as page:
        names = page.locator(".row .name")
        page.get_by_label("Flag").select_option("not_reviewed")
        expect(page.locator(".status").first).to_contain_text(f"{COUNT} of {COUNT + 1} images")
        field(page, PAGE_ROWS - 1).press("Enter")  # which takes it out of the filter
        expect(field(page, PAGE_ROWS)).to_be_focused()
        page.get_by_label("Flag").select_option("low_confidence")
        page.get_by_label("Tag", exact=True).fill("Even")
        expect(names).to_have_text(["photos/0.jpg", "photos/2.jpg"])
        assert [
            json.loads(line)["id"] for line in downloaded(page, "JSON Lines").splitlines()
        ] == names.all_inner_texts()
        page.get_by_label("Text", exact=True).fill("<I>2 cat")
        expect(names).to_have_text(["photos/2.jpg"])


def test_two_tabs_and_a_restart_lose_no_edit(browser, output):
    with reviewing(output) as address:
        first, second = open_page(browser, address), open_page(browser, address)
        field(second, 0).fill("The second's.")
        field(first, 0).fill("The first's.")
        field(first, 0).blur()
        expect(first.locator(".mark")).to_have_text("edited")
        field(second, 0).press("Enter")
        expect(second.locator(".row .problem").first).to_contain_text("The first's.")
        field(second, 0).focus()
        field(second, 0).blur()
        assert marks(output) == {"photos/0.jpg": ("The first's.", "edited")}
    field(second, 0).press("Enter")
    expect(second.locator(".row .problem").first).to_contain_text("Not saved: The server isn't answering")
    with reviewing(output, int(address.rpartition(":")[2])):
        field(second, 0).press("Enter")
        expect(second.locator(".row .problem").first).to_be_hidden()
    assert marks(output) == {"photos/0.jpg": ("The second's.", "edited")}


def test_it_serves_only_the_outputs_images_and_takes_edits_only_from_its_page(output):
    with reviewing(output) as address:
        row = urllib3.request("GET", f"{address}/v1/rows").json()["rows"][0]
        edit = {"caption": "Mine.", "mark": "edited", "seen": {"caption": row["result"]["caption"], "mark": None}}

        def status(method, path, **headers):
            return urllib3.request(method, f"{address}/v1/rows/{path}", json=edit, headers=headers).status

        assert status("GET", f"{row['key']}/picture") == 200
        assert {status("GET", f"{key}/picture") for key in ("out.jsonl", "photos%2F0.jpg", "..%2Fout.jsonl")} == {404}
        assert status("GET", f"{row['key']}/picture", **{"sec-fetch-site": "same-site"}) == 403
        for headers in ({}, {"origin": "http://127.0.0.1:1"}, {"origin": "http://a.example", "host": "a.example"}):
            assert status("PUT", row["key"], **headers) == 403
        assert marks(output) == {}
        assert [status("PUT", row["key"], origin=address) for _ in range(2)] == [200, 200]


@pytest.mark.parametrize("place", ["out.csv", "zipped.jsonl", "photos", "store"])
def test_a_correction_outlives_a_rerun_and_is_what_training_gets(place):
    outputs.put("photos", a="cat", b="dog")
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write("photos/a.jpg"), archive.write("photos/b.jpg")
    source = "set.zip" if place == "zipped.jsonl" else "photos"
    run = {"photos": outputs.sidecars, "store": outputs.index}.get(place, lambda path: outputs.caption(path, to=place))
    run(source)
    with reviewing(place) as address:
        (row,) = urllib3.request("GET", f"{address}/v1/rows?tag=dog").json()["rows"]
        edit = {"caption": "Rex.", "mark": "edited", "seen": {"caption": outputs.said("dog"), "mark": None}}
        assert (
            urllib3.request("PUT", f"{address}/v1/rows/{row['key']}", json=edit, headers={"origin": address}).status
            == 200
        )
        outputs.put("photos", c="hen")
        run("photos")
        listed = urllib3.request("GET", f"{address}/v1/rows").json()
    assert listed["reviewed"] == 1 and listed["total"] > 2
    (example,) = ExampleReader(Inputs(()))(None, [place])
    assert (example.read(), example.captions) == (b"dog", ("Rex.",))


def test_the_command_says_where_it_serves_and_stops_quietly(output):
    with subprocess.Popen(command("review", output, "--port", 0), stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127.0.0.1:\d+", process.stderr.readline())[0]
            assert urllib3.request("GET", f"{address}/v1/rows").json()["total"] == COUNT + 1
        finally:
            process.terminate()
        assert (process.wait(60), process.stderr.read()) == (0, "")
