import csv
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra import Decoding, ErrorCode, Result
from ekphra.schema.results import Attribute, Box, Failure, Object
from ekphra_services.outputs import open_output
from ekphra_services.outputs.formats import Settings
from ekphra_services.outputs.sidecars import Sidecars

SETTINGS = Settings("test@0", Decoding())
FORMS = ["jsonl", "csv", "text", "parquet"]
NAMES = st.text(st.sampled_from("ab é猫\n\r\t\"',=+@\u2028"), min_size=1, max_size=6)


def good(name):
    evidence = {"objects": (Object("cat", 0.9, Box(0, 0.1, 0.5, 0.5)),), "attributes": (Attribute("cat", 0.8),)}
    return Result(name, 'A cat, "asleep".', 0.5, model=SETTINGS.model, **evidence)


def bad(name):
    return Result(name, error=Failure(ErrorCode.EMPTY, "the file is empty"))


def write(path, form, results, settings=SETTINGS, overwrite=False, retry_failed=False):
    with open_output(path, form, settings, overwrite, retry_failed) as output:
        return [output.write(result).id for result in results if output.wants(result.id)]


@given(st.sampled_from(FORMS[:3]), st.dictionaries(NAMES, st.booleans(), min_size=1, max_size=5), st.floats(0, 1))
def test_a_file_cut_at_any_byte_resumes_to_the_same_file(form, outcomes, kept):
    results = [(good if fine else bad)(name) for name, fine in outcomes.items()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "out")
        write(path, form, results)
        whole = path.read_bytes()
        path.write_bytes(whole[: round(kept * len(whole))])
        write(path, form, results)
        assert path.read_bytes() == whole
        assert write(path, form, results) == []


@pytest.mark.parametrize("form", FORMS)
def test_failures_are_retried_alone_and_replace_their_errors(tmp_path, form):
    path, clean = tmp_path / "out", tmp_path / "clean"
    write(path, form, [good("a"), bad("b"), good("c")])
    mended = [good("a"), good("b"), good("c")]
    assert write(path, form, mended) == []
    assert write(path, form, mended, retry_failed=True) == ["b"]
    write(clean, form, [good("a"), good("c"), good("b")])
    assert path.read_bytes() == clean.read_bytes()
    assert sorted(tmp_path.iterdir()) == [clean, path]


@pytest.mark.parametrize("form", FORMS)
def test_an_image_changed_since_its_caption_is_redone(tmp_path, form):
    images = [tmp_path / "a.jpg", tmp_path / "b.jpg"]
    for image in images:
        image.touch()
    results = [good(str(image)) for image in images]
    write(tmp_path / "out", form, results)
    os.utime(images[1], ns=((tmp_path / "out").stat().st_mtime_ns + 1,) * 2)
    assert write(tmp_path / "out", form, results) == [str(images[1])]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "content", [b"my notes", b"a.jpg\tmy own caption\n", b'{"id":"a","text":"mine"}\n', b'{"id":"a"}']
)
def test_someone_elses_file_is_untouched_unless_overwriting(tmp_path, form, content):
    path = tmp_path / "out"
    path.write_bytes(content)
    with pytest.raises(ValueError, match="--overwrite"):
        write(path, form, [good("a")])
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]
    assert write(path, form, [good("a")], overwrite=True) == ["a"]
    assert content not in path.read_bytes()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("other", [replace(SETTINGS, model="test@1"), replace(SETTINGS, decoding=Decoding(beam=5))])
def test_one_file_never_mixes_models_or_options(tmp_path, form, other):
    write(tmp_path / "out", form, [good("a")])
    with pytest.raises(ValueError, match="can't be resumed"):
        write(tmp_path / "out", form, [], other)


def test_two_runs_cannot_share_a_file(tmp_path):
    with open_output(tmp_path / "out", "jsonl", SETTINGS, False, False), pytest.raises(ValueError, match="another run"):
        write(tmp_path / "out", "jsonl", [])


def test_csv_keeps_a_name_from_running_as_a_formula(tmp_path):
    write(tmp_path / "out", "csv", [good("=cmd()"), bad("b\n.jpg")])
    with (tmp_path / "out").open(newline="") as file:
        rows = [(row["id"], row["caption"], row["error_code"]) for row in csv.DictReader(file)]
    assert rows == [("'=cmd()", 'A cat, "asleep".', ""), ("b\n.jpg", "", "empty")]


def test_parquet_has_nested_columns(tmp_path):
    write(tmp_path / "out", "parquet", [good("a"), bad("b")])
    first, second = pq.read_table(tmp_path / "out").to_pylist()
    assert {name: value for name, value in first.items() if value is not None} == good("a").to_dict()
    assert (second["caption"], second["error"]["code"]) == (None, "empty")


def test_sidecars_neither_overwrite_nor_collide(tmp_path):
    images = [tmp_path / name for name in ("a.jpg", "a.png", "b.jpg", "c.jpg")]
    for image in images:
        image.touch()
    (tmp_path / "b.txt").write_text("mine")

    def texts(overwrite):
        output = Sidecars(overwrite)
        for image in reversed([image for image in images * 2 if output.wants(str(image))]):  # as when some escalate
            output.write(Result(str(image), image.name))
        return {path.name: path.read_text().strip() for path in tmp_path.glob("*.txt")}

    assert texts(False) == {"a.jpg.txt": "a.jpg", "a.png.txt": "a.png", "b.txt": "mine", "c.txt": "c.jpg"}
    assert texts(True)["b.txt"] == "b.jpg"
