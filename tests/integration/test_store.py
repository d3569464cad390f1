"""Indexing images, and finding them by a description."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import grpc
import numpy as np
import pytest
import urllib3
from PIL import Image
from playwright.sync_api import expect

from ekphra import ImageError, Result
from ekphra.models.config import RESNET, SIGLIP2, EmbeddingConfig
from ekphra.models.vocabulary import SPECIAL_WORDS, Vocabulary
from ekphra.networks.embedding import JointEmbedding
from ekphra.schema.features import Features
from ekphra_services.client import Client
from ekphra_services.store import writer
from ekphra_services.store.store import Store
from ekphra_services.store.writer import Busy, Entry, open_writer
from scripts.processes import wait_for
from tests.support.common import ASTRONAUT, CAT, COFFEE, MOTORCYCLE, command, photo, program, run
from tests.support.pages import check_accessible, open_page
from tests.support.streams import IMAGES

ODD_NAME = "it's <b>a\" OR 1=1.png"


def writing(folder, embedding=None, encoder=None):
    return open_writer(folder, encoder or SIGLIP2, embedding, "cpu")


def entries(vectors, stamp=1, caption="A thing."):
    pooled = (Features.round(one[None]).pack() for one in vectors.astype(np.float32))
    return [Entry(Result(str(number), caption, pooled=one), stamp) for number, one in enumerate(pooled)]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory, captioner):
    folder = tmp_path_factory.mktemp("indexed")
    (photos := folder / "photos").mkdir()
    for path in (CAT, MOTORCYCLE, ASTRONAUT):
        shutil.copy(path, photos)
    shutil.copy(COFFEE, photos / ODD_NAME)
    (photos / "junk.jpg").write_text("junk")
    Image.new("RGB", (9, 9)).save(photos / "blank.png")
    assert (
        "5 captioned, 1 failed"
        in run("index", "photos", "--store", "store", "--device", "cpu", status=1, cwd=folder).stderr
    )
    Store(folder / "store", "cpu").search("the first search downloads and exports")
    return folder


def test_the_second_look_favours_the_image_that_the_words_suit(indexed, captioner):
    space = Store(indexed / "store", "cpu").space
    seen = [(one, Features.unpack(one.pooled)) for one in captioner.caption_many([CAT, COFFEE, MOTORCYCLE])]
    texts = ["a cat", "a cup of zorbly coffee on a table", "a red motorcycle " * 30]
    assert [space.amend(text, seen).argmax() for text in texts] == [0, 1, 2]


def test_a_description_finds_its_image_and_nothing_is_contacted(indexed, captioner):
    arguments = command("search", "something hot to drink", "--store", indexed / "store", "--json", "--device", "cpu")
    trace = [program("strace"), "-f", "-qq", "-e", "connect", "-o", indexed / "trace"]
    hits = list(map(json.loads, subprocess.check_output([*trace, *arguments]).splitlines()))
    scores = [hit.pop("score") for hit in hits]
    assert len(hits) == 5 and scores == sorted(scores, reverse=True)
    assert hits[0] == captioner.caption(COFFEE).to_dict() | {"id": f"photos/{ODD_NAME}"}
    assert "AF_INET" not in (indexed / "trace").read_text()


@pytest.mark.parametrize(("text", "name"), [("eine Katze", "chelsea"), ("una moto roja", "motorcycle")])
def test_a_description_may_be_in_another_language(indexed, text, name):
    assert name in Store(indexed / "store", "cpu").search(text)[0].result.id


def test_a_picture_finds_its_like(indexed):
    store, small = Store(indexed / "store", "cpu"), photo(MOTORCYCLE).resize((200, 150))
    assert [store.search(query, 1)[0].result.id for query in (small, CAT.read_bytes())] == [
        f"photos/{path.name}" for path in (MOTORCYCLE, CAT)
    ]
    with pytest.raises(ImageError, match="not a JPEG"):
        store.search(b"junk")


def test_indexing_again_does_only_what_changed(indexed, tmp_path):
    shutil.copytree(indexed / "store", tmp_path / "store")
    photos, arguments = indexed / "photos", ["index", "photos", "--store", tmp_path / "store", "--device", "cpu"]
    (photos / "junk.jpg").unlink(), (photos / ODD_NAME).unlink()
    shutil.copyfile(COFFEE, photos / "blank.png")
    assert "3 already done, 1 captioned\n1 removed" in run(*arguments, "--prune", cwd=indexed).stderr
    hits = Store(tmp_path / "store", "cpu").search("coffee")
    assert (len(hits), hits[0].result.id) == (4, "photos/blank.png")


def test_a_server_searches_by_grpc_http_and_its_page(indexed, serve, server, browser):
    searching, expected = serve("--store", indexed / "store"), Store(indexed / "store", "cpu").search("a pet", 2)
    with Client(searching.grpc) as client, Client(server.grpc) as storeless:
        assert client.search("a pet", 2) == expected and expected[0].result.id == "photos/chelsea.png"
        for text, count in ((" ", 1), ("a" * 1001, 1), ("a pet", 101)):
            with pytest.raises(ImageError, match="a search takes"):
                client.search(text, count)
        alike = Store(indexed / "store", "cpu").search(CAT, 2)
        assert client.search(CAT, 2) == alike and alike[0].result.id == "photos/chelsea.png"
        with pytest.raises(grpc.RpcError, match="without --store"):
            storeless.search("a pet")
    reply = urllib3.request("GET", f"{searching.http}/v1/search?text=a+pet&count=2")
    assert reply.json() == {"hits": [hit.to_dict() for hit in expected]}
    reply = urllib3.request("POST", f"{searching.http}/v1/search?count=2", body=CAT.read_bytes())
    assert reply.json() == {"hits": [hit.to_dict() for hit in alike]}

    page = open_page(browser, f"{searching.http}/#search")
    best, query = page.locator("#hits .name").first, page.get_by_label("Describe what to find")
    query.fill("a cup of coffee")
    query.press("Enter")
    expect(best).to_have_text(f"photos/{ODD_NAME}")
    expect(best).to_be_in_viewport()
    expect(page.locator("#hits")).not_to_contain_text("Confidence")
    check_accessible(page)
    page.locator("#example").set_input_files(CAT)
    expect(best).to_have_text("photos/chelsea.png")
    page.get_by_role("button", name="More like this: photos/astronaut.png").click()
    expect(best).to_have_text("photos/astronaut.png")
    query.fill("🙂")
    query.press("Enter")
    expect(page.locator("#search-view .status")).to_contain_text("at least one word")
    expect(best).to_be_hidden()


def test_duplicates_and_late_arrivals_change_nothing(tmp_path):
    vectors = np.eye(3, 768)
    with writing(tmp_path) as own:
        own.write([*entries(vectors, 2, "New."), *entries(vectors, 1, "Old.")])
        before = own.store.table.to_arrow()
        own.write(entries(vectors, 2, "New.")), own.write(entries(vectors, 1, "Old."))
        assert own.store.table.to_arrow() == before
        assert [(hit.result.caption, hit.score) for hit in own.store.nearest(vectors[1], 1)] == [("New.", 1)]


def test_the_index_is_built_and_rebuilt_as_the_store_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INDEXED_FROM", 300)
    vectors = np.random.default_rng(0).normal(size=(1300, 768))
    with writing(tmp_path) as own:
        for count, name in ((400, "vectors_300"), (1300, "vectors_1200")):
            own.write(entries(vectors[:count])), own.tidy()
            assert {index.name for index in own.store.table.list_indices()} == {"ids", name}
            assert (own.store.count(), own.store.nearest(vectors[count - 1], 3)[0].result.id) == (count, str(count - 1))


def test_a_store_is_refused_to_a_second_writer_another_encoder_or_an_older_release(tmp_path):
    with writing(tmp_path), pytest.raises(Busy), writing(tmp_path):
        pass
    with (
        pytest.raises(ValueError, match="ekphra reencode"),
        writing(tmp_path, encoder=RESNET),
    ):
        pass
    (tmp_path / "store.json").write_text('{"format": 9}')
    with pytest.raises(ValueError, match="format 9"):
        Store(tmp_path)
    (tmp_path / "store.json").rename(tmp_path / "notes.txt")
    with pytest.raises(ValueError, match="other files"), writing(tmp_path):
        pass
    assert "isn't a store" in run("search", "a cat", "--store", tmp_path / "absent", status=2).stderr
    assert not (tmp_path / "absent").exists()


def test_a_joint_embedding_takes_the_text_towers_place(tmp_path, captioner):
    cat, motorcycle = captioner.caption_many([CAT, MOTORCYCLE])
    with writing(tmp_path / "store", "ds-sje") as own:
        own.write([Entry(cat, 1), Entry(motorcycle, 1)])
    store = Store(tmp_path / "store", "cpu")
    assert [store.search(text)[0].result for text in ("a cat", "a parked motorcycle")] == [cat, motorcycle]
    with pytest.raises(ImageError, match="knows no word"):
        store.search("zorbly")
    config = replace(EmbeddingConfig("birds"), width=8, size=8)
    JointEmbedding(config, Vocabulary(SPECIAL_WORDS, (), ())).to_model().save(tmp_path / "birds")
    with pytest.raises(ValueError, match="features of timm/resnet50"), writing(tmp_path / "other", tmp_path / "birds"):
        pass


WRITE_FOR_EVER = """
import itertools, pathlib, sys, numpy as np
from test_store import entries, writer, writing
writer.WRITES_A_TIDYING = 3
with writing(pathlib.Path(sys.argv[1])) as own:
    for stamp in itertools.count(int(sys.argv[2])):
        own.write(entries(np.eye(200, 768), stamp, str(stamp)))
        print(stamp, flush=True)
"""


def test_a_kill_leaves_the_store_whole(tmp_path, request):
    stamp = 0
    for writes in (2, 6):  # the next write, and then the next tidying, is under way
        arguments = [sys.executable, "-c", WRITE_FOR_EVER, tmp_path, str(stamp + 2)]
        paths = f"{request.path.parent}:{request.config.rootpath}"
        with subprocess.Popen(["env", f"PYTHONPATH={paths}", *arguments], stdout=subprocess.PIPE) as process:
            stamp = [int(process.stdout.readline()) for _ in range(writes)][-1]
            process.kill()
        stamps = Store(tmp_path).table.to_arrow()["stamp"].to_pylist()
        assert len(stamps) == 200 and len(set(stamps)) == 1 and stamps[0] >= stamp


def test_a_consumer_keeps_the_store_current_through_a_kill(stream, tmp_path):
    stream.send([("junk", b"junk"), ("pet", IMAGES[0]), ("drink", IMAGES[1]), ("pet", IMAGES[0])])
    stream.send([("foreign", b"{")], stream.route.results)
    server = stream.serve("--store", tmp_path)
    with Client(server.grpc) as client:
        wait_for(lambda: len(client.search("a cat")) == 2)
        assert [hit.result.id for hit in client.search("a cat")] == ["pet", "drink"]
    assert "another process" in run("index", CAT, "--store", tmp_path, status=2).stderr
    server.kill()

    stream.send([("pet", IMAGES[1]), ("new", IMAGES[0])])
    stream.serve()
    with subprocess.Popen(command("index", "--store", tmp_path, *stream.options)) as indexer:
        try:
            store = Store(tmp_path, "cpu")
            wait_for(lambda: ["cat" in hit.result.caption for hit in store.search("a cat")] == [True, False, False])
        finally:
            indexer.kill()
    assert store.search("a cat")[0].result.id == "new"
