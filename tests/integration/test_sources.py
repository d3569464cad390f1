import asyncio
import json
import os
import time
from contextlib import aclosing

import pytest

from ekphra import ImageError
from ekphra_services.engine.failures import Schedule
from ekphra_services.inputs import fetcher, prefetch
from ekphra_services.inputs.fetcher import ByteBudget, Fetcher, Lane
from ekphra_services.inputs.sources import Sources
from scripts.image_host import ImageHost
from tests.support.common import CAT, run


class Fetching(Fetcher):
    aclose = Fetcher.close

    async def outcome(self, uri, *options):
        try:
            async with self.fetch(uri, *options) as data:
                return data
        except ImageError as error:
            assert "signature" not in error.message
            return error.code


def fetching(work, sources=None):
    async def main():
        async with aclosing(Fetching(sources or Sources(None))) as one:
            return await work(one)

    return asyncio.run(main())


def outcome(sources, uri):
    return fetching(lambda one: one.outcome(uri), sources)


@pytest.fixture
def site():
    with ImageHost(b"cat") as running:
        yield running


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *[(path, b"cat") for path in ("open/cat", "open/moved")],
        *[(f"open/{name}", "not_found") for name in ("404", "410", "loop")],
        *[(f"open/{name}", "unavailable") for name in ("429", "500", "503", "cut")],
        *[(path, "forbidden") for path in ("open/403", "open/leak", "open/file", "opener/cat", "open/../private/cat")],
        *[(f"open/{step}/private/cat", "invalid_request") for step in ("..%2f.", "%252e%252e", "..;x", "..%5c.")],
        *[("open/huge", "too_large"), ("open/endless", "too_large"), ("open/bad-gzip", "corrupt_image")],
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


def test_a_public_bucket_needs_no_credentials(site, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": site.url, "EC2_METADATA_DISABLED": "true"}
    settings |= dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], str(tmp_path / "none"))
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert [outcome(Sources(None), f"s3://open/{key}") for key in ("cat", "403")] == [b"cat", "unavailable"]
    assert fetching(lambda one: one.outcome("s3://open/drip", Lane("quick", 0.3))) == "unavailable"


def test_caption_takes_an_s3_prefix_and_resumes(s3, captioner, tmp_path):
    arguments = ["caption", "s3://photos/shop", "-o", tmp_path / "out.jsonl", "--device", "cpu"]
    run(*arguments, env=os.environ | s3.env)
    coffee, cat = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (coffee["id"], cat["caption"]) == ("s3://photos/shop/a/coffee.png", captioner.caption(CAT).caption)
    assert "2 already done" in run(*arguments, env=os.environ | s3.env).stderr


def test_proxies_are_used_unless_the_host_is_exempt(site, monkeypatch):
    with ImageHost(b"proxied") as proxy:
        for name, value in {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "localhost"}.items():
            monkeypatch.setenv(name, value)
        assert outcome(Sources(None), f"{site.url}/a%2Fb?c=%7E") == b"proxied"
        assert outcome(Sources(None), site.url.replace("http", "https")) == "unavailable"
        assert outcome(Sources(None), site.url.replace("127.0.0.1", "localhost")) == b"cat"
        assert proxy.seen == [f"{site.url}/a%2Fb?c=%7E", site.url.removeprefix("http://")]


def test_a_dripping_host_has_a_deadline_and_only_its_share_of_the_slots(site):
    async def work(one):
        lane = Lane("quick", 1)
        drips = [asyncio.create_task(one.outcome(f"{slow.url}/drip", lane)) for _ in range(2 * fetcher.SLOTS)]
        assert await one.outcome(site.url, lane) == b"cat"
        assert sum(drip.done() for drip in drips) < fetcher.SLOTS
        assert await drips[0] == "unavailable"
        return [drip.cancel() for drip in drips]

    with ImageHost(b"") as slow:
        fetching(work)


def test_a_host_that_keeps_asking_for_a_pause_gets_one(site):
    async def work(one):
        assert [await one.outcome(f"{site.url}/{name}") for name in ("pause", "cat")] == ["unavailable", b"cat"]
        for number in range(200):
            with pytest.raises(ImageError) as caught:
                async with one.fetch(f"{site.url}/{number}/pause"):
                    pass
            assert 0 < caught.value.retry_after <= 60

    fetching(work)
    assert len(site.seen) == 2 + fetcher.THROTTLED_AFTER


def test_fetched_bytes_are_bounded_and_every_download_finishes():
    size, held = 2**20, []

    async def work(one):
        async def hold():
            async with one.fetch(site.url, fetcher.CALLS, budget) as data:
                held.append(data)
                await asyncio.sleep(0.01)
                most = len(held)
                held.pop()
            return most

        budget = ByteBudget(2 * size)
        return await asyncio.gather(*(hold() for _ in range(24)))

    with ImageHost(bytes(size)) as site:
        assert max(fetching(work)) <= 3


def test_named_uris_come_in_order_but_failing_ones_are_retried_and_overtaken(site, monkeypatch):
    monkeypatch.setattr(prefetch, "OVERTAKE_SECONDS", 1)
    names, start = ["503", "a", None, "404", "pause", "flaky", "b"], time.monotonic()
    fetched = prefetch.fetch_all(names, lambda name: name and f"{site.url}/{name}", Schedule(0.05, 0.5, limit=3))
    outcomes = {name: getattr(data, "code", data) for name, data in fetched}
    assert list(outcomes)[-1] == "503" and time.monotonic() - start >= 3
    assert outcomes == {None: None, "503": "unavailable", "pause": "unavailable", "404": "not_found"} | dict.fromkeys(
        ["a", "b", "flaky"], b"cat"
    )
    assert [site.seen.count(f"/{name}") for name in ("404", "pause", "flaky")] == [1, 1, 2]
