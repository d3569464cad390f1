"""Results files and folders of parts: resuming, and keeping what a person wrote."""

import csv
import datetime
import decimal
import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ekphra import Decoding
from ekphra.vlm.escalation import Escalation
from ekphra_services.outputs import parquet
from ekphra_services.outputs.base import Busy
from ekphra_services.outputs.choose import open_output
from ekphra_services.outputs.results import Results
from ekphra_services.outputs.saved import ACCEPTED, EDITED, Conflict
from ekphra_services.outputs.settings import Settings
from ekphra_services.saved import open_saved
from tests.support.outputs import (
    SETTINGS,
    Interrupted,
    caption,
    fill,
    old_files,
    put,
    replace_keeping_times,
    rows,
    said,
    swap,
)

TEXTS = ["out.jsonl", "out.csv", "out.txt"]
FILES = [*TEXTS, "out.parquet"]
every_format = pytest.mark.parametrize("to", [*FILES, "out/"])
NAMES = st.text(st.sampled_from("ab é猫\n\t\"',=+@\u2028"), min_size=1, max_size=6)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put("photos", a="ant", b="bee", c="cat")


def expected(**words):
    return {f"photos/{name}.jpg": said(word) if word else "" for name, word in words.items()}


def each_once(to):
    found = rows(to)
    assert len(found) == len(dict(found))
    return dict(found)


def type_over(to, word, text):
    """As in an editor, which knows nothing of quoting."""
    written = {"out.jsonl": json.dumps(said(word))[1:-1], "out.csv": '"' + said(word).replace('"', '""') + '"'}
    content, old = Path(to).read_bytes(), written.get(to, said(word)).encode()
    assert old in content
    Path(to).write_bytes(content.replace(old, text.encode()))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(TEXTS), st.dictionaries(NAMES, st.booleans(), min_size=1, max_size=4), st.floats(0, 1))
def test_a_file_cut_at_any_byte_resumes_to_the_same_file(to, images, kept):
    folder = Path(tempfile.mkdtemp(dir="."))
    for number, (name, fine) in enumerate(images.items()):
        (folder / f"{name}.jpg").write_text(f"{'cat' if fine else 'junk'}{number}")
    caption(folder, to=(path := folder / to))
    whole = path.read_bytes()
    path.write_bytes(whole[: round(kept * len(whole))])
    caption(folder, to=path)
    assert path.read_bytes().rstrip() == whole.rstrip()
    assert caption(folder, to=path) == []


@every_format
def test_failures_are_retried_alone_and_replace_their_errors(to):
    put("photos", b="junk")
    caption("photos", to=to)
    assert caption("photos", to=to) == []
    assert caption("photos", to=to, retry_failed=True) == ["junk"]
    assert each_once(to) == expected(a="ant", b="", c="cat")


@every_format
def test_changed_images_are_all_redone_through_an_interruption(to):
    caption("photos", to=to)
    put("photos", a="ape", b="bat", c="cow")
    with pytest.raises(Interrupted):
        caption("photos", to=to, stop_after=1)
    assert caption("photos", to=to) == ["bat", "cow"]
    assert each_once(to) == expected(a="ape", b="bat", c="cow")


@every_format
def test_an_image_is_known_by_its_bytes_and_not_by_its_times(to):
    caption("photos", to=to)
    swap("photos/a.jpg", "photos/b.jpg")
    replace_keeping_times("photos/c.jpg", "cow")
    put("other", d="dog")
    assert caption("other", to=to) == ["dog"]
    assert caption("photos", to=to) == ["bee", "ant", "cow"]
    os.utime("photos/a.jpg"), Path("photos/b.jpg").chmod(0o600)
    assert caption("photos", to=to) == []
    assert each_once(to) == expected(a="bee", b="ant", c="cow") | {"other/d.jpg": said("dog")}


@every_format
def test_a_folder_is_the_same_however_it_is_spelled_and_wherever_it_is_moved(to, tmp_path, monkeypatch):
    caption("photos", to=to)
    Path("link").symlink_to("photos")
    assert [caption(*paths, to=to) for paths in (["./photos"], [tmp_path / "photos"], ["link", "photos"])] == [[]] * 3
    shutil.copytree(tmp_path, copy := tmp_path.with_name(f"{tmp_path.name}-copy"), copy_function=shutil.copyfile)
    monkeypatch.chdir(copy)
    put("photos", c="cow")
    assert caption("photos", to=to) == ["cow"]
    assert each_once(to) == expected(a="ant", b="bee", c="cow")


def test_the_same_name_from_another_folder_is_another_image(tmp_path, monkeypatch):
    caption("photos", to="out.jsonl")
    put("elsewhere/photos", a="ape")
    monkeypatch.chdir("elsewhere")
    assert [caption("photos", to="../out.jsonl") for _ in range(2)] == [["ape"], []]
    other = {str(tmp_path / "elsewhere/photos/a.jpg"): said("ape")}
    assert each_once("../out.jsonl") == expected(a="ant", b="bee", c="cat") | other


def test_a_quotation_mark_typed_into_a_csv_loses_nothing():
    caption("photos", to="out.csv")
    type_over("out.csv", "ant", 'A 12" pizza.')
    put("photos", d="dog")
    assert caption("photos", to="out.csv") == ["dog"]
    assert each_once("out.csv") == expected(b="bee", c="cat", d="dog") | {"photos/a.jpg": 'A 12" pizza.'}


@pytest.mark.parametrize("typed", ['"A pizza', "A pizza, hot."])
def test_a_row_that_cannot_be_read_is_named_and_the_file_untouched(typed):
    caption("photos", to="out.csv")
    type_over("out.csv", "bee", typed)
    before = Path("out.csv").read_bytes()
    with pytest.raises(ValueError, match="line 3 can't be read"):
        caption("photos", to="out.csv")
    assert Path("out.csv").read_bytes() == before


SAVES = {
    "no final newline": lambda text: text.rstrip().encode(),
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "LF": lambda text: text.encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
}


@pytest.mark.parametrize("to", TEXTS)
@pytest.mark.parametrize("save", SAVES)
def test_an_edit_outlives_the_way_that_an_editor_saves(to, save):
    caption("photos", to=to)
    type_over(to, "cat", "My own café")
    Path(to).write_bytes(SAVES[save](Path(to).read_text()))
    put("photos", a="ape", d="dog")
    assert [caption("photos", to=to) for _ in range(2)] == [["ape", "dog"], []]
    found = {row.result.id: row.result.caption for row in open_saved(Path(to)).rows()}
    assert found == expected(a="ape", b="bee", d="dog") | {"photos/c.jpg": "My own café"}
    assert not Path(f"{to}.replaced").exists()


def test_a_spreadsheets_separator_order_and_new_column_are_kept():
    caption("photos", to="out.csv")
    with Path("out.csv").open(newline="") as file:
        table = [row | {"confidence": "0,5", "checked": "yes"} for row in csv.DictReader(file)]
    with Path("out.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, sorted(table[0]), delimiter=";")
        writer.writeheader(), writer.writerows(reversed(table))
    put("photos", a="ape")
    assert caption("photos", to="out.csv") == ["ape"]
    with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
        found = [(row["caption"], row["checked"]) for row in csv.DictReader(file, delimiter=";")]
    assert found == [(said("cat"), "yes"), (said("bee"), "yes"), (said("ape"), "")]
    assert "yes" in Path("out.csv.replaced").read_text()


def test_ids_that_repeat_or_that_a_spreadsheet_has_mangled_keep_their_images():
    Path("shop.csv").write_text("sku,image\n007,photos/a.jpg\n007,photos/b.jpg\n008,photos/c.jpg\n")
    inputs = {"id_column": "sku"}
    caption("shop.csv", to="out.csv", inputs=inputs)
    type_over("out.csv", "ant", "Mine")
    header, *lines = Path("out.csv").read_text().splitlines(keepends=True)
    Path("out.csv").write_text("".join([header, *(line.lstrip("0") for line in reversed(lines))]))
    put("photos", b="bat")
    assert caption("shop.csv", to="out.csv", inputs=inputs) == ["bat"]
    assert rows("out.csv") == [("8", said("cat")), ("7", "Mine"), ("007", said("bat"))]


def test_a_caption_typed_beside_an_error_is_not_retried():
    put("photos", b="junk")
    caption("photos", to="out.csv")
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b"photos/b.jpg,", b"photos/b.jpg,Mine"))
    assert caption("photos", to="out.csv", retry_failed=True) == []
    assert dict(rows("out.csv"))["photos/b.jpg"] == "Mine"


@every_format
def test_a_review_is_marked_outlives_a_rerun_and_is_set_aside_when_its_image_changes(to):
    caption("photos", to=to)
    saved, other_tab = open_saved(Path(to)), open_saved(Path(to))
    ant, bee, cat = saved.rows()
    version = saved.version()
    mine = saved.save(ant, "Mine,\nand long.", EDITED)
    saved.save(bee, "Also mine.", EDITED)
    saved.save(saved.save(cat, "Undone.", EDITED), cat.result.caption, None)
    assert (mine.mark, mine.original, saved.picture(ant.key)) == (EDITED, said("ant"), b"ant")
    assert saved.version() == version != other_tab.version() and saved.row(cat.key) == cat
    with pytest.raises(Conflict) as conflict:
        other_tab.save(ant, said("ant"), ACCEPTED)
    assert conflict.value.current == mine

    put("photos", b="bat")
    assert caption("photos", to=to) == ["bat"]
    assert saved.row(ant.key) == mine and saved.row(bee.key).result.caption == said("bat")
    replaced = Path("out/_replaced" if to == "out/" else f"{to}.replaced")
    assert "Also mine." in replaced.read_text() and "Mine," not in replaced.read_text()
    caption("photos", to=to, overwrite=True)
    assert "Mine," in replaced.read_text() and each_once(to) == expected(a="ant", b="bat", c="cat")


@every_format
def test_nothing_is_overwritten_until_there_is_a_caption(to):
    caption("photos", to=to)
    with pytest.raises(ValueError, match="left as it was"):
        caption("photoss", to=to, overwrite=True)
    assert caption("photos", to=to) == []
    put("other", a="junk", b="bat")
    caption("other", to=to, overwrite=True)
    assert rows(to) == [("other/a.jpg", ""), ("other/b.jpg", said("bat"))]


@pytest.mark.parametrize("to", FILES)
@pytest.mark.parametrize(
    "content", [b"my notes", b"a.jpg\tmy own caption\n", b'{"id":"a","text":"mine"}\n', b'{"id":"a"}', b"id,caption\n"]
)
def test_someone_elses_file_is_untouched_unless_overwriting(to, content):
    Path(to).write_bytes(content)
    with pytest.raises(ValueError, match="--overwrite"):
        caption("photos", to=to)
    assert Path(to).read_bytes() == content
    caption("photos", to=to, overwrite=True)
    assert each_once(to) == expected(a="ant", b="bee", c="cat")


LARGER = "http://127.0.0.1:9/v1#large"  # which is never asked


@pytest.mark.parametrize("to", FILES)
@pytest.mark.parametrize("ledger", [True, False])
@pytest.mark.parametrize(
    "change", [{"model": "test@1"}, {"decoding": Decoding(beam=5)}, {"escalation": Escalation(LARGER, always=True)}]
)
def test_one_file_never_mixes_models_or_options(to, ledger, change):
    caption("photos", to=to)
    if not ledger:
        Path(f".{to}.ekphra").unlink()
    with pytest.raises(ValueError, match="can't be resumed"):
        caption("photos", to=to, settings=replace(SETTINGS, **change))


def test_the_lock_goes_with_the_output(monkeypatch):
    caption("photos", to="out.jsonl")
    saved = open_saved(Path("out.jsonl"))
    with open_output(Path("out.jsonl"), None, SETTINGS):
        monkeypatch.setenv("EKPHRA_CACHE", "/dev/null/cache")
        with pytest.raises(Busy, match="another run"):
            caption("photos", to="out.jsonl")
        with pytest.raises(Busy):
            saved.save(next(saved.rows()), "Mine.", EDITED)


@pytest.mark.parametrize("to", ["old.jsonl", "old.csv", "old.txt", "old.parquet", "killed.parquet"])
def test_what_the_first_release_wrote_resumes(to, tmp_path):
    shutil.rmtree("photos")
    old_files(tmp_path)
    shutil.copy("old.jsonl", "killed.parquet.partial.jsonl")
    old = Settings(json.loads(Path("old.jsonl").read_text().splitlines()[0])["model"], Decoding())
    before = dict(rows("old.jsonl"))
    os.utime("photos/cat.jpg", ns=(Path("killed.parquet.partial.jsonl").stat().st_mtime_ns + 10**9,) * 2)
    put("other", d="dog")
    assert caption("other", to=to, settings=old) == ["dog"]
    (redone,) = caption("./photos", to=to, settings=old)
    assert caption("photos", to=to, settings=old) == []
    assert before.pop("photos/cat.jpg") in Path(f"{to}.replaced").read_text()  # it can't be told from an edit
    assert each_once(to) == before | {"other/d.jpg": said("dog"), "./photos/cat.jpg": said(redone)}


def test_csv_keeps_text_from_running_as_a_formula_and_has_the_users_columns():
    put(".", **{"=cmd()": "ant"})
    caption("=cmd().jpg", to="out.csv")
    Path("shop.csv").write_text("image,caption,price\nphotos/b.jpg,@home,-5\n")
    caption("shop.csv", to="out.csv"), caption("shop.csv", to="own.csv")
    with Path("out.csv").open(newline="") as mixed, Path("own.csv").open(newline="") as own:
        found = [(row["id"], row["metadata"]) for row in csv.DictReader(mixed)]
        (row,) = csv.DictReader(own)
    assert found == [("'=cmd().jpg", ""), ("photos/b.jpg", '{"caption":"@home","price":"-5"}')]
    assert (row["caption"], row["input_caption"], row["price"]) == (said("bee"), "'@home", "-5")
    assert caption("=cmd().jpg", "shop.csv", to="out.csv") == []


@pytest.mark.parametrize("to", ["out.parquet", "out/"])
def test_parquet_is_written_in_parts_with_the_users_columns_in_their_own_types(to, monkeypatch):
    monkeypatch.setattr(parquet, "PART_ROWS", 2), monkeypatch.setattr(parquet, "SAVE_SECONDS", -1)
    theirs = {
        "id": pa.array(range(5), pa.int16()),
        "price": pa.array([None, None, *map(decimal.Decimal, ["1.50", "2.00", "3.25"])], pa.decimal128(5, 2)),
        "seen": pa.array([datetime.datetime(2020, 1, 2)] * 5, pa.timestamp("ms", "UTC")),
        "sizes": pa.array([[1.5]] * 5, pa.list_(pa.float32())),
    }
    pq.write_table(pa.table(theirs | {"image": [b"ant", b"junk", b"cat", b"dog", b"eel"]}), "in.parquet")
    with monkeypatch.context() as killed, pytest.raises(Interrupted):
        killed.setattr(Results, "close", lambda self: None)
        caption("in.parquet", to=to, stop_after=3)
    assert len(parts := list(Path().glob("out*/part-*.parquet"))) == 2 and sum(map(len, map(rows, parts))) == 3

    assert caption("in.parquet", to=to) == ["dog", "eel"]
    table = pq.read_table(to)
    assert table["caption"].to_pylist() == [said("ant"), None, *map(said, ["cat", "dog", "eel"])]
    assert table["objects"][0][0]["box"]["top"].as_py() == 0.1 and table["error"][1]["code"].as_py() == "corrupt_image"
    for name, column in theirs.items():
        assert table["input_id" if name == "id" else name].combine_chunks() == column
    assert not Path("out.parquet.parts").exists()


@pytest.mark.parametrize("to", ["out.parquet", "out/"])
def test_columns_whose_types_differ_from_row_to_row_are_reconciled(to, monkeypatch):
    monkeypatch.setattr(parquet, "PART_ROWS", 1), monkeypatch.setattr(parquet, "SAVE_SECONDS", -1)
    columns = [{"size": 1, "note": 1, "extra": {}}, {"size": 2.5, "note": "two"}, {"late": True, "note": [3]}]
    lines = [json.dumps({"image": f"photos/{name}.jpg"} | one) for name, one in zip("abc", columns, strict=True)]
    Path("in.jsonl").write_text("\n".join(lines))
    caption("in.jsonl", to=to)
    found = pq.read_table(to, columns=["size", "note", "late"]).to_pydict()
    assert found == {"size": [1, 2.5, None], "note": ["1", "two", "[3]"], "late": [None, None, True]}


def test_parts_that_a_kill_left_beside_their_joined_file_are_not_joined_twice(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parquet.ParquetTable, "_remove_parts", lambda self: None)
        caption("photos", to="out.parquet")
    put("photos", d="dog")
    assert caption("photos", to="out.parquet") == ["dog"]
    assert each_once("out.parquet") == expected(a="ant", b="bee", c="cat", d="dog")


def test_the_newer_of_two_rows_stands_though_a_person_has_sorted_them(monkeypatch):
    caption("photos", to="out.jsonl")
    put("photos", a="ape")
    with monkeypatch.context() as killed:
        killed.setattr(Results, "close", lambda self: None)
        caption("photos", to="out.jsonl")
    type_over("out.jsonl", "ape", "Mine")
    Path("out.jsonl").write_text("".join(reversed(Path("out.jsonl").read_text().splitlines(keepends=True))))
    assert caption("photos", to="out.jsonl") == []
    assert each_once("out.jsonl") == expected(b="bee", c="cat") | {"photos/a.jpg": "Mine"}


def test_notes_totals_and_spoilt_cells_stay_and_stop_nothing():
    caption("photos", to="out.csv")
    text = (
        Path("out.csv").read_text().replace("0.5,,test", "n/a,,test", 1).replace('""score"":0.8', '""score"":""high""')
    )
    Path("out.csv").write_text(f"My captions\n{text}  \nTotal,,1.5\n")
    before = Path("out.csv").read_bytes()
    assert caption("photos", to="out.csv") == [] and Path("out.csv").read_bytes() == before
    found = [(row.result.caption, row.result.confidence) for row in open_saved(Path("out.csv")).rows()]
    assert found == [(said("ant"), 0), (said("bee"), 0.5), (said("cat"), 0.5)]


def test_an_old_copy_saved_over_the_output_brings_back_no_stale_caption():
    caption("photos", to="out.csv")
    still_open_in_a_spreadsheet = Path("out.csv").read_bytes()
    put("photos", a="ape")
    caption("photos", to="out.csv")
    Path("out.csv").write_bytes(still_open_in_a_spreadsheet)
    assert caption("photos", to="out.csv") == ["ape"]
    assert each_once("out.csv") == expected(a="ape", b="bee", c="cat")


def test_a_file_that_a_person_saves_during_a_run_keeps_all_its_rows():
    caption("photos", to="out.csv")
    put("photos", c="cow")
    with pytest.raises(ValueError, match="another program"), open_output(Path("out.csv"), None, SETTINGS) as output:
        fill(output, "photos")
        type_over("out.csv", "ant", "Mine")
    assert caption("photos", to="out.csv") == []
    assert each_once("out.csv") == expected(b="bee", c="cow") | {"photos/a.jpg": "Mine"}
