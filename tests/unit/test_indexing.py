"""Keeping a store true to its images, and bringing it to another encoder."""

import json
import os
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ekphra import Result
from ekphra.schema.features import Features
from ekphra_services.outputs.saved import EDITED
from ekphra_services.saved import open_saved
from ekphra_services.store import reencode as reencoding
from ekphra_services.store.reencode import Source, reencode
from ekphra_services.store.store import Store
from ekphra_services.store.writer import Entry, open_writer
from tests.support.outputs import ENCODER, Interrupted, Namer, index, old_files, put, said, swap, vector

NEWER = replace(ENCODER, name="test/newer", width=24)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("photos", a="ant", b="bee", c="cat")


def stored(folder="store"):
    found = [(row.result.id, row.result.caption) for row in open_saved(Path(folder)).rows()]
    assert len(found) == len(dict(found))
    return {name.removeprefix("photos/").removesuffix(".jpg"): text for name, text in found}


def edit(name, text, folder="store"):
    saved = open_saved(Path(folder))
    saved.save(next(row for row in saved.rows() if row.result.id == name), text, EDITED)


def writing(backbone=None):
    return open_writer(Path("store"), ENCODER, None, "cpu", backbone)


def entry(name, word, stamp, **more):
    return Entry(Result(name, said(word), pooled=Features.round(vector(word)[None]).pack()), stamp, **more)


def test_a_store_follows_swaps_and_damage_whatever_the_spelling(tmp_path):
    index("photos")
    edit("photos/a.jpg", "Mine.")
    os.utime("photos/a.jpg")
    assert index("./photos", tmp_path / "photos") == [] and stored()["a"] == "Mine."
    swap("photos/a.jpg", "photos/b.jpg"), put("photos", c="junk")
    index("photos")
    assert stored() == {"a": said("bee"), "b": said("ant")} and "Mine." in Path("store/captions.replaced").read_text()
    (hit,) = Store("store").nearest(vector("bee"), 1)
    assert (hit.result.id, hit.thumbnail) == ("photos/a.jpg", b"smallbee")


@pytest.mark.parametrize("nas", ["nas", "photos/nas"])
@pytest.mark.parametrize("state", ["empty", "missing", "unreadable"])
def test_pruning_is_refused_when_a_disk_may_only_be_away(nas, state):
    put(f"{nas}/album", d="dog")
    paths = {"photos", nas.split("/")[0]}
    index(*paths)
    shutil.rmtree(nas), Path("photos/a.jpg").unlink()
    {"empty": Path(nas).mkdir, "missing": lambda: None, "unreadable": lambda: Path(nas).symlink_to("nas")}[state]()
    if nas != "nas" and state == "missing":  # a folder that has been removed from one that is there
        index(*paths, prune=True)
        assert stored().keys() == {"b", "c"}
    else:
        with pytest.raises(ValueError, match="nothing was pruned"):
            index(*paths, prune=True)
        assert len(stored()) == 4


def test_a_tombstone_outlasts_an_earlier_result_that_comes_late():
    with writing() as writer:
        writer.write([entry("a", "ant", 1, key="k"), entry("b", "bee", 9), entry("c", "cat", 1)])
        writer.forget({"k": 5, "b": 5, "c": 5, "it's": 5})
    with writing() as writer:
        writer.write([entry("a", "ape", 4, key="k"), entry("c", "cow", 6), entry("it's", "dog", 5)])
    assert stored() == {"b": said("bee"), "c": said("cow")}


def test_a_replayed_result_keeps_a_persons_caption():
    with writing() as writer:
        writer.write([entry("a", "ant", 1), entry("b", "bee", 1)])
    edit("a", "Mine."), edit("b", "Also mine.")
    with writing() as writer:
        writer.write([entry("a", "ant", 9), entry("b", "bat", 9)])
    assert stored() == {"a": "Mine.", "b": said("bat")} and "Also mine." in Path("store/captions.replaced").read_text()


def test_single_writes_do_not_copy_the_store():
    def size():
        return sum(path.stat().st_size for path in Path("store").rglob("*"))

    random = np.random.default_rng(0)
    with writing() as writer:
        writer.write(entry(str(number), "ant", 1, thumbnail=random.bytes(4000)) for number in range(2000))
        before = size()
        for number in range(40):
            writer.write([entry(f"new{number}", "bee", 1)])
    assert size() < 1.2 * before and Store("store").count() == 2040


def test_a_full_disk_is_an_os_error_and_leaves_the_store_whole():
    index("photos")
    put("photos", d="dog")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(OSError, match="too large"):
            index("photos")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(stored()) == 3 and index("photos") == ["dog"]


def test_a_students_vectors_are_not_mixed_with_its_teachers():
    with writing(ENCODER):
        pass
    with pytest.raises(ValueError, match="ekphra reencode --store store"), writing(NEWER):
        pass


def test_reencoding_resumes_keeps_edits_and_leaves_the_store_whole_until_it_is_done(monkeypatch):
    monkeypatch.setattr(reencoding, "BATCH", 1)
    put("photos", d="dog", e="eel")
    index("photos")
    edit("photos/b.jpg", "Mine."), edit("photos/e.jpg", "Outdated.")
    Path("photos/c.jpg").rename("away"), put("photos", e="emu")
    reader, newer = Store("store"), Namer(NEWER, "newer@0123456789ab")
    with pytest.raises(ValueError, match="ekphra reencode"):
        index("photos", encoder=NEWER)

    def stop(count):
        if len(newer.seen) == 2:
            raise Interrupted

    with pytest.raises(Interrupted):
        reencode(Path("store"), newer, None, "cpu", on_progress=stop)
    assert reader.nearest(vector("dog"), 1)[0].result.id == "photos/d.jpg"
    edit("photos/a.jpg", "Meanwhile.")

    tally = reencode(Path("store"), newer, None, "cpu")
    assert tally[Source.DONE] and sum(tally.values()) == 5 and newer.seen.count("smallcat") == 1
    assert stored() == {"a": "Meanwhile.", "b": "Mine.", "c": said("cat"), "d": said("dog"), "e": said("emu")}
    (hit,) = reader.nearest(vector("dog", NEWER.width), 1)
    assert (hit.result.id, hit.result.model) == ("photos/d.jpg", newer.model.id)
    assert len(list(Path("store").glob("*.lance"))) == 1 and "Outdated." in Path("store/captions.replaced").read_text()
    Path("away").rename("photos/c.jpg")
    assert index("photos", encoder=NEWER) == ["cat"]


def test_entries_with_no_picture_stop_a_reencoding_unless_they_are_allowed():
    with writing() as writer:
        writer.write([entry("from kafka", "ant", 1)])
    with pytest.raises(ValueError, match="--allow-missing"):
        reencode(Path("store"), Namer(NEWER), None, "cpu")
    assert Store("store").manifest.encoder == ENCODER
    reencode(Path("store"), Namer(NEWER), None, "cpu", allow_missing=True)
    assert Store("store").manifest.encoder == NEWER and stored() == {"from kafka": said("ant")}


def test_the_first_releases_store_is_searched_resumed_and_reencoded(tmp_path):
    shutil.rmtree("photos")
    old_files(tmp_path)
    store, before = Store("old.store"), stored("old.store")
    encoder, rows = store.manifest.encoder, store.table.to_arrow()
    assert store.nearest(np.array(rows["vector"][2].as_py()), 1)[0].result.id == rows["id"][2].as_py()
    assert json.loads(Path("old.store/store.json").read_text())["format"] == 1

    store.table.update(values={"stamp": Path("old.txt").stat().st_ctime_ns})  # as if it had been made from these copies
    with pytest.raises(ValueError, match="the model default"), open_writer(store.folder, encoder, None, "cpu", NEWER):
        pass
    assert index("./photos", to="old.store", encoder=encoder, prune=True) == ["junk"] and stored("old.store") == before
    edit("photos/cat.jpg", "Mine.", "old.store")
    assert reencode(Path("old.store"), Namer(NEWER), None, "cpu")[Source.IMAGE] == 3
    assert stored("old.store")["cat"] == "Mine." and store.manifest.encoder == NEWER
