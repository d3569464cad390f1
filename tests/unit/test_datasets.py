"""Captions, in each form that users keep them."""

import csv
import io
import json
import pickle
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ekphra.datasets.listing import Inputs
from ekphra_training.data.readers import read_examples, with_model_captions
from ekphra_training.recipes import FINE_TUNE
from ekphra_training.trainers.job import Job
from tests.support.data_sets import write_tar, write_zip

WANTED = {"cat.jpg": ("A cat, asleep.", 'The café\'s "boss"'), "dogs/rex.png": ("Rex; a dog.",)}
PAIRS = [(name, text) for name, texts in WANTED.items() for text in texts]


def table(rows, separator=","):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    return buffer.getvalue()


FILES = {
    "coco": json.dumps(
        {
            "images": [{"id": n, "file_name": name} for n, name in enumerate(WANTED)],
            "annotations": [{"image_id": list(WANTED).index(name), "caption": text} for name, text in PAIRS],
        }
    ),
    "karpathy": json.dumps(
        {
            "images": [
                {
                    "filepath": str(Path(name).parent),
                    "filename": Path(name).name,
                    "sentences": [{"raw": one} for one in texts],
                }
                for name, texts in WANTED.items()
            ]
        }
    ),
    "map": json.dumps(WANTED, indent=2),
    "list": json.dumps([{"Image": name, "Captions": texts} for name, texts in WANTED.items()]),
    "lines": "\n\n".join(json.dumps({"file_name": name, "text": text}) for name, text in PAIRS),
    "tokens": "".join(f"{name}#{n}\t{text}\r\n" for n, (name, text) in enumerate(PAIRS)),
    "csv": table([("image", "caption"), *PAIRS]),
    "tsv with no header": table(PAIRS, "\t"),
    "unquoted": "image,caption\n" + "".join(f"{name},{text}\n" for name, text in PAIRS),
    "semicolons under a title": table(
        [["Our photos, 2026"], [], ["", "Caption ", "No.", "FILE NAME"], [""] * 4]
        + [["", text, 1, name] for name, text in PAIRS],
        ";",
    ),
    "a column each": table([("photo", "Caption 1", "Caption 2"), *((name, *texts) for name, texts in WANTED.items())]),
    "loose names": table(
        [("image", "caption"), ("CAT.JPG", PAIRS[0][1]), ("C:\\photos\\cat", PAIRS[1][1]), ("rex.png", PAIRS[2][1])]
    ),
}


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setenv("EKPHRA_CACHE", str(tmp_path / "cache"))
    for name in WANTED:
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "photos"


def read(images, text=None, encoding="utf-8"):
    if text is not None:
        (images.parent / "captions").write_bytes(text.encode(encoding))
    examples = read_examples(images, [] if text is None else [images.parent / "captions"])
    return {one.path.relative_to(images).as_posix(): one.captions for one in examples}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_captions(images, form, encoding, caplog):
    assert read(images, FILES[form], encoding) == WANTED
    assert caplog.text == ""


def test_text_files_beside_the_images(images, caplog):
    (images / "CAT.TXT").write_text("\n\n".join(WANTED["cat.jpg"]), "utf-8-sig")
    (images / "dogs/rex.png.txt").write_text("Rex; a dog.\n")
    (images / "bare.jpg").touch()
    assert read(images) == WANTED
    assert "Left out 1 captions that are empty or absent: bare.jpg" in caplog.text


def test_every_empty_caption_is_counted_and_named(images, caplog):
    assert read(images, FILES["csv"] + "".join(f"{n}.jpg, \n" for n in range(30)) + ",A stray.\n") == WANTED
    assert "Left out 30 captions" in caplog.text and "1 rows that name no image: line 35" in caplog.text
    assert Path(caplog.text.split()[-1]).read_text().split() == [f"{n}.jpg" for n in range(30)]


def test_a_name_never_finds_another_folders_image(images):
    assert read(images, "image,caption\ncats/rex.png,Not the dog.") == {"cats/rex.png": ("Not the dog.",)}
    (images / "pups").mkdir(), (images / "pups/rex.png").touch()
    with pytest.raises(ValueError, match=r"rex\.png could be"):
        read(images, "image,caption\nrex.png,Which?")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cat.jpg,A cat.,indoors\n", "header row"),
        ("image,Notiz,Titel\ncat.jpg,a,b", "image, Notiz, Titel with --caption-column"),
        ('[{"a": 1, "caption": "A cat."}]', "no column names images"),
        ('{"images": [], "annotations": [{"image_id": 1, "caption": "A cat."}]}', "found no captions"),
        ("image,caption\n", "found no captions"),
    ],
)
def test_an_ambiguous_or_empty_file_is_refused_with_the_cause(images, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(images, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,caption,tag\nx.jpg,A cat, asleep.,pets\ncat.jpg,A cat.", "line 2 (it has more cells"),
        ('image,caption\nx.jpg,"A dog.\ncat.jpg,A cat.\n', "stray quote"),
        ('{"image": "cat.jpg", "caption": "A cat."}\n{"image": ', "line 2 (it isn't JSON"),
    ],
)
def test_a_damaged_row_is_left_out_with_the_cause(images, text, cause, caplog):
    assert read(images, text) == {"cat.jpg": ("A cat.",)}
    assert cause in caplog.text


@pytest.mark.parametrize(
    "caption",
    [
        "NorthPeak™:  only $1,999,\u2028at H&M - don't miss it!",
        "एक बिल्ली सो रही है।",
        "猫が\u3000寝ている。",
        "ﬁ ½ e\u0301",
    ],
)
def test_a_caption_arrives_as_it_was_written(images, caption):
    (images / "cat.txt").write_text(caption + "\r\n", "utf-8")
    texts = [None, f"image,caption\ncat.jpg,{caption}", json.dumps({"cat.jpg": caption}), f"cat.jpg#0\t{caption}"]
    assert [read(images, text) for text in texts] == [{"cat.jpg": (caption,)}] * 4


@pytest.mark.parametrize("folder", ["dot-caption", "prompt-column"])
def test_an_image_generators_training_folder(shared, folder):
    examples = read_examples(shared / "ordinary-files" / folder, [])
    assert [(one.path.name, one.captions) for one in examples] == [
        (f"{n}.jpg", ("A yellow train at a platform.",)) for n in range(4)
    ]


def test_a_shops_export_finds_its_downloaded_images_or_keeps_their_urls(images):
    book, url = openpyxl.Workbook(), "http://127.0.0.1:9/files/cat.jpg?v=1"
    book.active.append(["Handle", "Description", "Image Src", "Image Alt Text", "Variant Image"])
    book.active.append(["cat", "Buy it now.", url, "A cat.", url])
    book.save(export := images / "shop.xlsx")
    (local,), (remote,) = read_examples(images, [export]), read_examples(None, [export])
    assert (local.path, local.captions, local.load) == (images / "cat.jpg", ("A cat.",), None)
    assert remote.id == url and remote.load
    (chosen,) = read_examples(images, [export], inputs=Inputs((), id_column="handle"), caption_column="description")
    assert (chosen.id, chosen.captions) == ("cat", ("Buy it now.",))


def test_images_may_be_members_or_cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tar("0.tar", {"a.jpg": b"A", "a.json": b'{"caption": "Old."}', "a.txt": b"First."})
    write_tar("1.tar", {"b.jpg": b"B", "b.json": b'{"caption": "Second."}'})
    write_zip("photos.zip", {"all/a.jpg": b"A", "all/b.jpg": b"B"})
    Path("own.csv").write_text("image,caption\nA.JPG,First.\nb,Second.")
    pq.write_table(pa.table({"image": [b"A", b"B"], "text": [["First."], ["Second."]]}), "a.parquet")
    for given in [("{0..1}.tar", []), (".", []), ("photos.zip", ["own.csv"]), ("a.parquet", []), (None, ["a.parquet"])]:
        examples = pickle.loads(pickle.dumps(read_examples(*given)))
        assert [(one.read(), *one.captions) for one in examples][:2] == [(b"A", "First."), (b"B", "Second.")]
    assert [one.read() for one in read_examples("{0..1}.tar", [], inputs=Inputs((), exclude=["a.*"]))] == [b"B"]


def test_a_karpathy_files_test_images_are_never_trained_on(images):
    splits = ["train", "restval", "val", "test"]
    content = {"images": [{"filename": f"{one}.jpg", "split": one, "sentences": [{"raw": "A cat."}]} for one in splits]}
    (images / "k.json").write_text(json.dumps(content))
    job = Job(FINE_TUNE, read_examples(images, [images / "k.json"]), [], images).divided()
    assert [[one.split for one in part] for part in (job.examples, job.dev)] == [splits[:2], ["val"]]


def test_a_models_captions_are_no_references(images):
    (images / "own.csv").write_text(FILES["csv"], "utf-8")
    (images / "more.jsonl").write_text('{"id": "cat.jpg", "caption": "A kitten.", "confidence": 0.5}')
    cat, rex = with_model_captions(*(read_examples(images, [images / name]) for name in ("own.csv", "more.jsonl")))
    assert (cat.captions[-1], cat.references, rex.references) == ("A kitten.", *WANTED.values())
