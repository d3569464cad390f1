"""Sidecars, and shards that are written back."""

import errno
import io
import json
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from ekphra_services.outputs.saved import ACCEPTED, EDITED
from ekphra_services.saved import open_saved
from tests.support.common import encoded, photo, program
from tests.support.outputs import caption, put, said, sidecars, swap


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(pattern="*.txt"):
    return {path.name: path.read_text().strip() for path in Path().glob(pattern)}


def test_sidecars_neither_overwrite_nor_collide():
    put(".", a="ant", a_png="ape", b="bee", c="cat", c_jpg_png="cow")
    Path("b.txt").write_text("Mine")
    assert [sidecars(".") for _ in range(2)] == [["ant", "ape", "cat", "cow"], []]
    words = {"a.jpg.txt": "ant", "a.png.txt": "ape", "c.txt": "cat", "c.jpg.png.txt": "cow"}
    assert texts() == {name: said(word) for name, word in words.items()} | {"b.txt": "Mine"}
    sidecars(".", overwrite=True)
    assert texts()["b.txt"] == said("bee") and Path("sidecars.replaced").read_text() == "b.txt\tMine\n"


@pytest.mark.parametrize("on_record", [True, False])
def test_a_caption_never_moves_to_another_image(on_record):
    put(".", a="ant")
    if on_record:
        sidecars(".")
    Path("a.txt").write_text("Mine")
    time.sleep(0.02)  # a tick of the file system's clock
    put(".", a_png="ape")
    assert sidecars(".") == ["ape"]
    Path("a.jpg").unlink()
    assert sidecars(".") == []
    assert texts() == {"a.jpg.txt": "Mine", "a.png.txt": said("ape")}


def test_a_sidecar_that_could_be_either_images_becomes_neithers():
    put(".", a="ant", a_png="ape")
    Path("a.txt").write_text("Whose?")
    sidecars(".")
    Path("a.jpg").unlink()
    sidecars(".")
    assert [row.result.caption for row in open_saved(Path()).rows()] == [said("ape")] and texts()["a.txt"] == "Whose?"


def test_a_changed_image_loses_its_caption_and_no_edit_is_lost(caplog):
    put(".", a="ant", b="bee", c="cat", d="dog")
    Path("d.txt").write_text("Never Ekphra's")
    sidecars(".")
    Path("a.txt").write_text("Mine")
    time.sleep(0.02)
    swap("a.jpg", "b.jpg"), put(".", c="junk", d="duck")
    assert sidecars(".") == ["bee", "ant", "junk"]
    assert texts() == {"a.txt": said("bee"), "b.txt": said("ant"), "d.txt": "Never Ekphra's"}
    assert Path("sidecars.replaced").read_text() == "a.txt\tMine\n" and "d.txt" in caplog.text


def test_a_caption_written_after_its_image_changed_stays():
    put(".", a="ant")
    sidecars(".")
    put(".", a="ape")
    time.sleep(0.02)
    Path("a.txt").write_text("My ape")
    sidecars(".")
    assert sidecars(".") == [] and texts() == {"a.txt": "My ape"}


@pytest.mark.parametrize(("mode", "form"), [("append", "ohwx, red {}"), ("prepend", "{} ohwx, red")])
def test_a_caption_is_added_to_a_sidecar_once(mode, form):
    put(".", a="ant", b="bee")
    Path("a.tags").write_text("ohwx, red\r\n", encoding="utf-8-sig")
    assert [sidecars(".", suffix=".tags", mode=mode) for _ in range(2)] == [["ant", "bee"], []]
    assert texts("*.tags") == {"a.tags": form.format(said("ant")), "b.tags": said("bee")}
    put(".", a="ape")
    sidecars(".", suffix=".tags", mode=mode)
    Path(".ekphra-sidecars").unlink()
    sidecars(".", suffix=".tags", mode=mode)
    assert texts("*.tags") == {"a.tags": form.format(said("ape")), "b.tags": said("bee")}
    assert not Path("sidecars.replaced").exists()


def test_an_img2dataset_folder_keeps_its_own_texts():
    put(".", **{"000": "ant"})
    Path("000.txt").write_text("alt text")
    Path("000.json").write_text(json.dumps({"key": "000", "url": "", "caption": "alt text"}))
    assert [sidecars(".") for _ in range(2)] == [["ant"], []]
    assert texts() == {"000.txt": "alt text", "000.caption.txt": said("ant")}


def test_a_full_disk_stops_the_run_and_a_blocked_name_fails_alone(monkeypatch):
    put(".", a="ant", b="bee")
    Path("a.txt").mkdir()
    sidecars(".", overwrite=True)
    assert Path("a.txt").is_dir() and texts("b.txt") == {"b.txt": said("bee")}
    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda self, content: write_bytes(Path("/dev/full"), content))
    with pytest.raises(OSError, match=r"b\.txt can't be written") as full:
        sidecars(".", overwrite=True)
    assert full.value.__cause__.errno == errno.ENOSPC


def test_a_review_of_sidecars_is_marked_and_outlives_a_rerun():
    put("photos", a="ant", b="bee")
    sidecars("photos")
    saved = open_saved(Path("photos"))
    ant, bee = saved.rows()
    saved.save(ant, "Mine.", EDITED), saved.save(bee, bee.result.caption, ACCEPTED)
    assert sidecars("photos") == [] and Path("photos/a.txt").read_text() == "Mine.\n"
    found = [(row.mark, row.original, row.result.confidence) for row in open_saved(Path("photos")).rows()]
    assert found == [(EDITED, said("ant"), 0.5), (ACCEPTED, said("bee"), 0.5)]


def test_exiftool_reads_xmp_sidecars_which_keep_what_else_they_held():
    def exiftool(*arguments):
        return subprocess.check_output([program("exiftool"), "-q", *arguments])

    put(".", a="ant", b="bee", c="cat")
    exiftool("-XMP:Rating=4", "-XMP:Subject=holiday", "-XMP:Description-de=Hallo", "-o", "a.jpg.xmp")
    exiftool("-overwrite_original", "-XMP:Description-x-default=", "-XMP:Description-de=Hallo", "a.jpg.xmp")
    Path("c.xmp").write_text("not XML")
    sidecars(".", suffix=".xmp")
    put(".", a="ape")
    assert sidecars(".", suffix=".xmp") == ["ape", "cat"]
    first, second = json.loads(exiftool("-json", "a.jpg.xmp", "b.xmp"))
    assert (first["Description"], first["Subject"]) == (said("ape"), ["holiday", "ape"])
    assert (first["Rating"], first["Description-de"]) == (4, "Hallo")
    assert (second["Description"], second["Subject"]) == (said("bee"), "bee")
    assert Path("c.xmp").read_text() == "not XML"


def shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (header := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(header, io.BytesIO(content))


def members(path):
    with tarfile.open(path) as archive:
        return {one.name: archive.extractfile(one).read().decode() for one in archive}


def test_webdataset_and_datasets_load_the_shards_that_are_written_back(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1"), monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    import datasets
    import webdataset

    for number in range(2):
        pictures = {f"{number}{side}": encoded(photo().resize((side + number, side)), "JPEG") for side in (8, 9)}
        parts = {".jpg": pictures.get, ".txt": lambda key: b"alt", ".json": lambda key: b'{"width": 8}'}
        shard(f"{number}.tar", {key + suffix: make(key) for key in pictures for suffix, make in parts.items()})
    wanted = list(map(said, caption("{0..1}.tar", to="out", form="webdataset")))
    shards = ["out/0.tar", "out/1.tar"]
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))
    table = datasets.load_dataset("webdataset", data_files=shards, split="train", cache_dir=str(tmp_path / "cache"))
    for loaded in (samples, list(table)):
        assert [one["caption.txt"] for one in loaded] == wanted and len(wanted) == 4
        assert {(one["txt"], one["json"]["width"], one["jpg"].mode) for one in loaded} == {("alt", 8, "RGB")}


def test_shards_resume_take_corrections_and_give_what_a_cut_off_one_has():
    whole = {"0.jpg": b"ant", "0.txt": b"alt", "../1.jpg": b"junk", "2.jpg": b"cat" * 300}
    shard("in.tar", whole)
    Path("in.tar").write_bytes(Path("in.tar").read_bytes()[:4000])
    options = {"to": "out", "form": "webdataset", "suffix": ".txt", "mode": "append"}
    caption("in.tar", **options)
    assert members("out/in.tar") == {"0.jpg": "ant", "0.txt": f"alt {said('ant')}", "../1.jpg": "junk", "../1.txt": ""}

    shard("in.tar", whole)
    saved = open_saved(Path("out"))
    saved.save(next(saved.rows()), "Mine.", EDITED)
    assert caption("in.tar", **options) == ["cat" * 300]
    assert members("out/in.tar")["0.txt"] == "alt Mine." and "2.txt" in members("out/in.tar")
    assert not any(row.result.id.endswith("end") for row in saved.rows())
    written = Path("out/in.tar").stat()
    assert caption("in.tar", **options) == [] and Path("out/in.tar").stat().st_ino == written.st_ino
    with pytest.raises(ValueError, match="a folder of its own"):
        caption("in.tar", **options | {"to": "."})
