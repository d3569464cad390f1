import itertools
import os
from pathlib import Path

from ekphra.images.paths import find_images, path_id


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(root, **options):
    return [Path(path).relative_to(root).as_posix() for path in find_images(root, **options)]


def test_a_tree_is_walked_in_order_without_hidden_or_other_files(tmp_path):
    touch(tmp_path, "b.JPG", "a/z.HEIC", "a/._z.HEIC", ".cache/x.jpg", "c.jpg/d.png", "notes.txt")
    os.mkfifo(tmp_path / "pipe.jpg")
    skipped = []
    assert found(tmp_path, on_skip=skipped.append) == ["a/z.HEIC", "b.JPG", "c.jpg/d.png"]
    assert [Path(path).name for path in skipped] == ["notes.txt", "pipe.jpg"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "elsewhere/a.jpg", "root/b.jpg")
    root = tmp_path / "root"
    (root / "album").symlink_to(tmp_path / "elsewhere")
    (root / "again").symlink_to(root)
    (root / "gone.jpg").symlink_to("nowhere")
    (root / "self.jpg").symlink_to("self.jpg")
    assert found(root) == ["album/a.jpg", "b.jpg", "gone.jpg", "self.jpg"]


def test_folders_that_link_to_each_other_are_entered_once_under_their_own_names(tmp_path):
    touch(tmp_path, *(f"{n}/a.jpg" for n in range(5)))
    for here, there in itertools.permutations(range(5), 2):
        (tmp_path / f"{here}/to-{there}").symlink_to(tmp_path / str(there))
    assert found(tmp_path) == [f"{n}/a.jpg" for n in range(5)]
    assert len(found(tmp_path / "0")) == 5


def test_a_file_servers_own_folders_are_left_out(shared):
    assert found(shared / "ordinary-files/nas") == ["holiday.jpg"]


def test_a_named_file_is_kept_whatever_its_suffix(tmp_path):
    assert list(find_images(tmp_path / "download")) == [str(tmp_path / "download")]


def test_an_id_is_valid_unicode():
    assert path_id(os.fsdecode(b"caf\xe9/\xc3\xa9.jpg")) == "caf\\xe9/é.jpg"
