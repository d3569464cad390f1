"""A captioner in other libraries' pipelines."""

import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import datasets
import numpy as np
import pyarrow as pa
import pytest

from ekphra import Captioner, ImageError, Request
from tests.support.common import CAT, COFFEE, photo


@pytest.fixture(scope="module")
def fast():
    return Captioner("fast", device="cpu", threads=1)


def test_every_kind_of_image_gives_the_same_caption(fast):
    pixels, data = np.asarray(photo()), CAT.read_bytes()
    (written := io.BytesIO()).write(data)
    images = [
        pixels,
        pixels.transpose(2, 0, 1) / 255,
        np.frombuffer(data, np.uint8),
        Request(written, id="own"),
        {"bytes": data, "path": "elsewhere.png"},
        {"bytes": None, "path": str(CAT)},
        pa.scalar(data),
    ]
    results = list(fast.caption_many(images))
    assert {(one.caption, one.confidence) for one in results} == {((cat := fast.caption(CAT)).caption, cat.confidence)}
    assert [one.id for one in results] == ["0", "1", "2", "own", "4", str(CAT), "6"]


def test_one_array_or_file_is_one_image_and_a_stack_is_many(fast):
    blank = np.zeros((9, 9, 3), np.uint8)
    with CAT.open("rb") as file:
        assert [len(list(fast.caption_many(one))) for one in (blank, file, np.stack([blank] * 2))] == [1, 1, 2]


def test_what_holds_no_image_is_that_items_error(fast):
    (closed := io.BytesIO()).close()
    batch = [None, {"bytes": None, "path": None}, float("nan"), np.zeros((9, 9, 7)), closed, np.zeros((9, 9))]
    codes = [one.error and one.error.code for one in fast.caption_many(batch)]
    assert codes == ["empty", "empty", "empty", "unsupported_format", "unreadable", None]
    with pytest.raises(ImageError, match="no image"):
        fast.caption(None)


def test_a_pickle_is_small_and_a_process_loads_it_once(fast):
    assert len(data := pickle.dumps(fast)) < 1000
    assert pickle.loads(data) is pickle.loads(data)


def test_it_works_in_a_process_pool(fast):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(fast.caption, [CAT, COFFEE])) == [fast.caption(CAT), fast.caption(COFFEE)]
        assert pool.submit(fast.caption, b"").exception().code == "empty"


def test_it_works_in_datasets_map(fast):
    photos = datasets.Dataset.from_dict({"image": [str(CAT), None, str(COFFEE)]}).cast_column("image", datasets.Image())

    def add(batch):
        return {"caption": [result.caption for result in fast.caption_many(batch["image"])]}

    captions = photos.map(add, batched=True, num_proc=2)["caption"]
    assert list(captions) == [fast.caption(CAT).caption, "", fast.caption(COFFEE).caption]
