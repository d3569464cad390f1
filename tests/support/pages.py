"""Driving the page in Chromium."""

from pathlib import Path

from axe_playwright_python.sync_playwright import Axe


def open_page(browser, address):
    """With storage of its own. `page.problems` gathers script errors, and requests to anywhere else."""
    page = browser.new_page(viewport={"width": 1100, "height": 800}, permissions=["clipboard-read", "clipboard-write"])
    page.problems, origin = [], address.partition("/#")[0]
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda one: one.url.removeprefix("blob:").startswith(origin) or page.problems.append(one.url))
    page.goto(address)
    return page


def check_accessible(page):
    """In light on a desktop, and in dark on a phone."""
    for scheme, width in (("dark", 360), ("light", 1100)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.problems == []


def downloaded(page, kind):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {kind}").click()
    return Path(download.value.path()).read_text("utf-8-sig")
