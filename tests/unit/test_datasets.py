"""Captions, in each form that users keep them."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra_training.data.readers import read_examples, with_model_captions
from ekphra_training.data.readers.tables import read_table
from ekphra_training.recipes import FINE_TUNE
from ekphra_training.trainers.job import Job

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
        ("image,caption,tag\ncat.jpg,A cat, asleep.,pets\n", "line 2 has more cells"),
        ('image,caption\ncat.jpg,"A cat.\ndogs/rex.png,A dog.\n', "stray quote"),
        ('{"image": "cat.jpg", "caption": "A cat."}\n{"image": ', "line 2"),
        ('[{"picture_url": "cat.jpg"}]', "need the keys image and caption"),
        ('{"images": [], "annotations": [{"image_id": 1, "caption": "A cat."}]}', "found no captions"),
        ("image,caption\n", "found no captions"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_the_cause(images, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(images, text)


@given(
    st.lists(st.text('ab ,;|\t"\n#é', min_size=1).map(lambda text: f"x{text}y"), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_spreadsheet_saves_comes_back(captions, separator):
    text = table([("image", "caption"), *((f"{n}.jpg", caption) for n, caption in enumerate(captions))], separator)
    assert [one.captions for one in read_table(text)] == [(caption,) for caption in captions]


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
