"""Tables and lists that name images or hold them."""

import csv
import datetime
import io
import json
import pickle
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra.datasets.delimited import read_delimited
from ekphra.datasets.listing import read_place
from ekphra.datasets.text import HEAD
from ekphra_services.inputs.listing import list_entries
from tests.support.data_sets import ids, read, write_files

HEADER, ROWS = ["sku", "Bild", "Größe"], [["007", "a.jpg", "groß, 1,5 m"], ["8", "sub/é.jpg", 'a "b"\nc']]
WANTED = [("007", b"A", {"Größe": ROWS[0][2]}), ("8", b"E", {"Größe": ROWS[1][2]})]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"shop/a.jpg": b"A", "shop/sub/é.jpg": b"E"}))


def delimited(rows, separator=","):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    return buffer.getvalue()


def saved(name, text, encoding="utf-8"):
    Path("shop", name).write_bytes(text.encode(encoding))
    return f"shop/{name}"


def images(*paths, **choices):
    return [image for _, image, _ in read(*paths, **choices)]


TEXTS = {
    "a.csv": delimited([HEADER, *ROWS]),
    "a.tsv": delimited([HEADER, *ROWS], "\t"),
    "excel.txt": delimited([HEADER, *ROWS], "\t"),
    "hint.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";"),
    "title.csv": delimited([["Photos, 2026"], [], ["", *HEADER, ""], [""] * 4, *(["", *row] for row in ROWS)], ";"),
    "fenced.csv": f"```csv\n{delimited([HEADER, *ROWS])}```\n",
    "joined.csv": delimited([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "a.jsonl": "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True)), ensure_ascii=False) for row in ROWS),
    "a.json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", TEXTS)
def test_every_form_gives_the_same_rows(name, encoding):
    path = saved(name, TEXTS[name], encoding)
    assert read(path, id_column="SKU") == read(path, id_column="sku", image_column="Bild") == WANTED
    assert ids(path) == ["a.jpg", "sub/é.jpg"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("filler", ["-", "é"])
def test_a_long_file_keeps_its_accents(encoding, filler):
    path = saved("a.csv", "image,note\n" + f"a.jpg,{filler * 999}\n" * (HEAD // 999) + "a.jpg,café", encoding)
    assert read(path)[-1][2] == {"note": "café"}


@given(
    st.lists(st.text('ab ,;|\t"\n#é', min_size=1).map(lambda text: f"x{text}y"), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_spreadsheet_saves_comes_back(notes, separator):
    text = delimited([("image", "note"), *((f"{n}.jpg", note) for n, note in enumerate(notes))], separator)
    assert [row.cells["note"] for row in read_delimited(io.StringIO(text, newline=""))] == notes


def test_one_column_may_have_separators_in_its_names_or_after_them():
    for text in ("url\nhttp://a/w_1,h_2\n", 'url,\n"http://a/w_1,h_2",\n', "url;\nhttp://a/w_1,h_2;\n"):
        assert ids(saved("a.csv", text)) == ["http://a/w_1,h_2"]


@pytest.mark.parametrize("form", ["%s,\n", "[%s]", "// a note\n[\n%s\n]"])
def test_json_may_be_as_loose_as_python_writes_it(form):
    record = json.dumps({"image": "a.jpg", "price": float("nan"), "note": "\ud83d"})
    assert read(saved("a.json", form % record)) == [("a.jpg", b"A", {"note": "?"})]


def test_a_workbook_is_read_from_the_sheet_that_names_images():
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet("Photos")
    for row in (["Our shop"], [], ["sku", "Bild", "added"], [7, "a.jpg", datetime.datetime(2026, 1, 2)]):
        sheet.append(row)
    book.save("shop/a.xlsx")
    assert read("shop/a.xlsx", id_column="sku") == [("7", b"A", {"added": "2026-01-02T00:00:00"})]
    assert next(list_entries(["shop/a.xlsx"])).columns["sku"] == 7


def test_a_list_has_a_name_a_line_from_its_own_folder_or_the_current_one(tmp_path):
    Path("shop/b, c.jpg").write_bytes(b"B")
    lines = ["# chosen", "b, c.jpg", "", "shop/a.jpg ", '"sub\\e\u0301.jpg"', (tmp_path / "shop/a.jpg").as_uri(), "\0"]
    assert images(saved("list.txt", "\r\n".join(lines))) == [b"B", b"A", b"E", b"A", "not_found"]


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.csv", 'image,x\na.jpg,1\na.jpg,"2\na.jpg,3\n', "invalid_request"),
        ("a.csv", "image,x\na.jpg,1\na.jpg,2,5\na.jpg,3\n", "invalid_request"),
        ("a.csv", 'image,x\na.jpg,1\na.jpg,"2\na.jpg,3"\n', "invalid_request"),
        ("a.csv", "image,x\na.jpg,1\n,2\na.jpg,3\n", "empty"),
        ("a.csv", "image,x\na.jpg,1\nabsent.jpg,2\na.jpg,3\n", "not_found"),
        ("a.jsonl", '{"image": "a.jpg"}\n{"image": \n{"image": "a.jpg", "x": NaN}', "invalid_request"),
        ("a.jsonl", '{"image": "a.jpg"}\n{"image": null}\n{"Image": "a.jpg"}', "empty"),
    ],
)
def test_a_damaged_row_fails_alone(name, text, code):
    assert images(saved(name, text)) == [b"A", code, b"A"]


@pytest.mark.parametrize(
    ("choices", "cause"),
    [({}, "front, back: choose with --image-column"), ({"image_column": "side"}, "no column 'side', but front, back")],
)
def test_an_unclear_column_is_refused_with_the_choices(choices, cause):
    with pytest.raises(ValueError, match=cause):
        ids(saved("a.csv", "front,back\na.jpg,b.jpg"), **choices)


def test_rows_that_name_one_image_keep_their_places_when_sorted():
    def places(text):
        return {one.id: one.place for one in list_entries([saved("a.csv", text)], id_column="sku")}

    assert len(set(places("sku,image\n1,a.jpg\n2,a.jpg").values())) == 2
    assert places("sku,image\n1,a.jpg\n2,a.jpg") == places("sku,image\n2,a.jpg\n1,a.jpg")
    assert len({one.place for one in list_entries([saved("a.txt", "a.jpg\na.jpg\n./a.jpg")])}) == 3


@pytest.mark.parametrize("struct", [False, True])
def test_parquet_holds_its_images_and_keeps_its_types(struct):
    held = [None if n == 5 else b"%d" % n for n in range(50)]
    cells = [one and {"bytes": one, "path": None} for one in held] if struct else held
    table = pa.table({"n": pa.array(range(50), pa.int8()), "at": pa.array([1] * 50, pa.timestamp("ns")), "x": cells})
    Path("set").mkdir(), pq.write_table(table, "set/a.parquet", row_group_size=20)
    pq.write_table(pa.table({"url": ["a.jpg"]}), "set/about.parquet")
    assert images("set") == [one or "empty" for one in held]
    last = pickle.loads(pickle.dumps(list(list_entries(["set"]))[-1]))
    assert (last.id, last.load(), last.columns["n"]) == ("set/a.parquet/49", b"49", 49)
    assert last.schema == table.schema.remove(2) and last.metadata == {"n": "49", "at": "1970-01-01T00:00:00"}


def test_each_of_parquets_image_columns_has_places_of_its_own():
    pq.write_table(pa.table({"front": [b"F"], "back": [b"B"]}), "a.parquet")
    places = [next(list_entries(["a.parquet"], image_column=name)).place for name in ("front", "back")]
    assert list(map(read_place, places)) == [b"F", b"B"]


def test_parquet_may_name_its_images():
    structs = [{"bytes": None, "path": "a.jpg"}, {"bytes": b"held", "path": "b.jpg"}]
    pq.write_table(pa.table({"image": structs, "md5": [b"1", b"2"]}), "shop/a.parquet")
    pq.write_table(pa.table({"Bild": ["a.jpg"], "md5": [b"1"]}), "shop/b.parquet")
    assert read("shop/a.parquet") == [("shop/a.parquet/0/a.jpg", b"A", {}), ("shop/a.parquet/1/b.jpg", b"held", {})]
    assert images("shop/b.parquet", image_column="Bild") == [b"A"]


@pytest.mark.parametrize(("column", "code"), [(0, "invalid_request"), (1, "corrupt_image")])
def test_a_damaged_row_group_fails_alone(column, code):
    pq.write_table(pa.table({"n": range(6), "image": [b"."] * 6}), "a.parquet", row_group_size=2, use_dictionary=False)
    with Path("a.parquet").open("r+b") as file:
        file.seek(pq.read_metadata("a.parquet").row_group(1).column(column).data_page_offset)
        file.write(b"\xff" * 8)
    assert images("a.parquet") == [b".", b".", code, code, b".", b"."]
