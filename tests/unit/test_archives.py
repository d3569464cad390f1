"""Folders, shards and zip files, and choosing among their images."""

import gzip
import pickle
import random
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ekphra.datasets import archives, files
from ekphra.datasets.listing import read_place
from ekphra.datasets.selection import Shard
from ekphra.images.limits import MAX_BYTES
from ekphra_services.inputs.listing import list_entries
from tests.support.data_sets import ids, read, write_files, write_tar, write_zip

SAMPLES = {
    "0.jpg": b"first",
    "0.json": b'{"url": "http://a.example", "width": 3, "tags": ["a"], "exif": null}',
    "0.txt": "Ein Café\n".encode(),
    "1.json": b"{damaged",
    "1.png": b"second",
    "__MACOSX/._1.png": b"fork",
    "notes.pdf": b"other",
}
FIRST = {"url": "http://a.example", "width": "3", "tags": '["a"]', "txt": "Ein Café"}
NUMBERED = {f"{n:02}.jpg": random.Random(n).randbytes(700) for n in range(20)}
WRITERS = {
    "a.tar": write_tar,
    "a.tar.gz": lambda path, members: write_tar(path, members, "w:gz"),
    "a.zip": write_zip,
    "a": lambda path, members: write_files(Path(path), members),
}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_samples_texts_are_its_images_metadata(name):
    WRITERS[name](name, SAMPLES)
    assert read(name) == [(f"{name}/0.jpg", b"first", FIRST), (f"{name}/1.png", b"second", {"json": "{damaged"})]
    assert ids(name, id_column="url") == ["http://a.example", f"{name}/1.png"]


@pytest.mark.parametrize("name", WRITERS)
def test_entries_pickle_and_load_in_any_order(name, monkeypatch):
    monkeypatch.setattr(archives, "GZIP_BLOCK", 1000)
    monkeypatch.setattr(files, "RECENT_BYTES", 1)
    WRITERS[name](name, NUMBERED)
    entries = pickle.loads(pickle.dumps(list(list_entries([name]))))
    assert [entry.load() for entry in reversed(entries)] == list(NUMBERED.values())[::-1]
    assert read_place(entries[7].place) == NUMBERED["07.jpg"]


def test_photos_that_share_a_key_keep_their_own_texts():
    write_tar("a.tar", {"trip.1.jpg": b"1", "trip.1.txt": b"One", "trip.2.jpg": b"2", "trip.2.txt": b"Two"})
    assert [metadata for _, _, metadata in read("a.tar")] == [{"txt": "One"}, {"txt": "Two"}]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 20 * 1536), st.booleans())
def test_a_cut_off_shard_gives_what_it_has_and_an_error(length, compressed):
    kept = write_tar(Path("whole.tar"), NUMBERED).read_bytes()[:length]
    Path(name := f"{length}{compressed}.tar").write_bytes(gzip.compress(kept, 0)[:-8] if compressed else kept)
    images, whole = [image for _, image, _ in read(name)], (length + 1536 - 512 - 700) // 1536
    assert images[:whole] == list(NUMBERED.values())[:whole]
    assert set(images[whole:]) == {"corrupt_image"}


def test_a_damaged_member_fails_alone():
    for path, place in [(write_tar(Path("a.tar"), NUMBERED), 3 * 1536), (write_zip(Path("a.zip"), NUMBERED), 2500)]:
        data = bytearray(path.read_bytes())
        data[place] ^= 1
        path.write_bytes(data)
        assert [image for _, image, _ in read(path)] == [
            "corrupt_image" if name == "03.jpg" else image for name, image in NUMBERED.items()
        ]


def test_a_shard_goes_on_after_a_damaged_header_that_follows_a_long_name():
    data = bytearray(write_tar(Path("a.tar"), {f"{n}{'é' * 99}.jpg": b"%d" % n for n in range(3)}).read_bytes())
    data[2048 + 1024] ^= 1
    Path("a.tar").write_bytes(data)
    assert [image for _, image, _ in read("a.tar")] == [b"0", "corrupt_image", b"2"]


def test_whatever_else_a_shell_pattern_gives_stops_nothing():
    files = {"0.jpg": b"A", "0.json": b'{"url": "http://127.0.0.1:9/0.jpg"}', "0.txt": b"A cat.", "a.csv": b"a,b\n1,2"}
    write_files(Path(), files)
    assert [(id, image) for id, image, _ in read(*files)] == [("0.jpg", b"A"), ("a.csv", "unsupported_format")]


def test_a_folders_parents_match_no_exclusion(tmp_path):
    assert len(ids(write_files(tmp_path / "raw/photos", {"a.jpg": b"."}), exclude=["raw", "**/raw/**"])) == 1


def test_a_file_that_is_no_archive_fails_alone():
    write_files(Path(), {"a.zip": b"<html>", "b.tar": b"<html>" * 200, "c.parquet": b"", "d.xlsx": b"?", "e.jpg": b"e"})
    outcomes = [image for _, image, _ in read("a.zip", "b.tar", "c.parquet", "d.xlsx", "absent.tar", "e.jpg")]
    assert list(dict.fromkeys(outcomes)) == ["corrupt_image", "not_found", b"e"]


def test_a_member_past_the_limit_is_refused_from_its_header():
    write_zip("a.zip", {"big.jpg": bytes(MAX_BYTES + 1), "small.jpg": b"fine"})
    assert [image for _, image, _ in read("a.zip")] == ["too_large", b"fine"]
    header = tarfile.TarInfo("big.jpg")
    header.size = 2**32
    Path("a.tar").write_bytes(header.tobuf())
    assert [image for _, image, _ in read("a.tar")] == ["too_large", "corrupt_image"]


def test_a_members_name_is_never_a_path():
    Path("secret.jpg").write_bytes(b"secret")
    with tarfile.open(write_tar("a.tar", {"../up.jpg": b"up", "/root.jpg": b"root"}), "a") as archive:
        link = tarfile.TarInfo("link.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "secret.jpg"
        archive.addfile(link)
    assert [image for _, image, _ in read("a.tar")] == [b"up", b"root", "unsupported_format"]
    assert not any(entry.place.is_file for entry in list_entries(["a.tar"]))


def test_a_name_that_repeats_in_a_shard_has_two_places():
    write_tar(write_tar("a.tar", {"a.jpg": b"1"}), {"a.jpg": b"2"}, "a")
    assert len({entry.place for entry in list_entries(["a.tar"])}) == 2


def test_shards_are_named_by_braces_or_by_their_folder():
    write_files(Path(), {"set/00000_stats.json": b"{}", "photos/{a,b}.jpg": b"."})
    for path in ("set/00000.tar", "set/00001.tar", "photos/backup.tar"):
        write_tar(path, {"a.jpg": b"."})
    assert ids("set/{00000..00001}.tar") == ids("set") == ["set/00000.tar/a.jpg", "set/00001.tar/a.jpg"]
    assert ids("photos") == ids("photos/{a,b}.jpg") == ["photos/{a,b}.jpg"]


def test_an_image_is_listed_once_however_it_is_reached(tmp_path):
    write_files(tmp_path, {"a/x.jpg": b".", "a/sub/y.jpg": b"."})
    write_tar("b.tar", {"z.jpg": b"."})
    paths = ["a", "./a", "a/sub", tmp_path / "a/x.jpg", "b.tar", "./b.tar"]
    assert ids(*paths) == ["a/sub/y.jpg", "a/x.jpg", "b.tar/z.jpg"]


@pytest.mark.parametrize("name", ["a", "a.zip"])
def test_excluded_names_are_left_out(name):
    WRITERS[name](name, dict.fromkeys(["a.jpg", "b.png", "raw/c.jpg", "keep/raw/d.jpg", "keep/e.png"], b"."))
    assert ids(name, exclude=["raw/**", "*.png"]) == [f"{name}/a.jpg", f"{name}/keep/raw/d.jpg"]
    assert ids(name, exclude=[f"{name}/keep", "raw"]) == [f"{name}/a.jpg", f"{name}/b.png"]


@pytest.mark.parametrize("paths", [["a"], ["0.tar"], ["{0..3}.tar"], ["list.txt"], ["a", "0.tar", "list.txt"]])
def test_shards_divide_the_images(paths):
    write_files(Path("a"), NUMBERED)
    Path("list.txt").write_text("\n".join(f"a/{name}" for name in NUMBERED))
    for number in range(4):
        write_tar(f"{number}.tar", NUMBERED)
    parts = [ids(*paths, shard=Shard(number, 3)) for number in range(3)]
    assert all(parts) and sorted(one for part in parts for one in part) == sorted(ids(*paths))


def test_an_image_stays_in_its_shard_when_the_folder_moves_and_grows():
    before = ids(write_files(Path("a"), NUMBERED), shard=Shard(0, 2))
    after = ids(write_files(Path("b"), {"0.jpg": b".", **NUMBERED}), shard=Shard(0, 2))
    assert [one[2:] for one in before] == [one[2:] for one in after if one != "b/0.jpg"]
