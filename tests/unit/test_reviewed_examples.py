"""Training on what a person has reviewed."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ekphra.datasets.listing import Inputs
from ekphra_services.examples import ExampleReader
from ekphra_services.saved import open_saved
from tests.support.data_sets import write_files, write_tar
from tests.support.outputs import caption, said, sidecars

PHOTOS = {"a.jpg": b"cat", "b.jpg": b"dog", "c.jpg": b"owl"}
EDIT = "=1 Kater™, „Mietz“"
REVIEWED = [(b"cat", EDIT), (b"dog", said("dog"))]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(Path("photos"), PHOTOS)


def review(path):
    cat, dog, *_ = (saved := open_saved(Path(path))).rows()
    saved.save(cat, EDIT, "edited")
    saved.save(dog, dog.result.caption, "accepted")


def read(images, *captions, **options):
    return [(one.read(), *one.captions) for one in ExampleReader(Inputs(()))(images, captions, **options)]


@pytest.mark.parametrize("source", ["photos", "a.tar"])
@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.parquet"])
def test_an_output_gives_the_rows_that_were_corrected_or_accepted(source, output, caplog):
    write_tar("a.tar", PHOTOS)
    caption(source, to=output)
    assert len(read(None, output)) == 3 and "so all are taken" in caplog.text
    review(output)
    assert read(None, output) == read(output) == REVIEWED


def test_images_that_have_moved_are_found_by_name():
    caption("photos", to="out.jsonl")
    review("out.jsonl")
    Path("elsewhere").mkdir(), Path("photos").rename("elsewhere/photos")
    assert read("elsewhere/photos", "out.jsonl") == REVIEWED
    assert len(read("elsewhere/photos", "out.jsonl", reviewed=False)) == 3


def test_sidecars_give_those_and_the_ones_that_a_person_wrote():
    write_files(Path("photos"), {"d.jpg": b"elk", "d.txt": b"Mine.\nAlso mine."})
    sidecars("photos")
    assert len(read("photos")) == 4
    review("photos")
    assert read("photos") == [*REVIEWED, (b"elk", "Mine.", "Also mine.")]


def test_a_users_own_files_are_not_taken_for_outputs():
    Path("own.jsonl").write_text('{"id": "a.jpg", "caption": "Mine."}')
    Path("set").mkdir(), pq.write_table(pa.table({"image": [b"cat"], "caption": ["Mine."]}), "set/part-00000.parquet")
    assert read("photos", "own.jsonl") == read("set") == read("set/part-00000.parquet") == [(b"cat", "Mine.")]
