"""Subjects beyond COCO, confidence, and the caller's wishes about words."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import urllib3
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from ekphra import Decoding, Describer, ImageError, Request
from ekphra.images.content import is_on_white
from ekphra.images.decode import read_pixels
from ekphra.language.english import NEUTRAL, agreeing, gender_neutral, plural
from ekphra.schema.words import split_words
from ekphra_services.client import Client
from tests.support.common import ASTRONAUT, CAT, COFFEE, MOTORCYCLE, PHOTOS, encoded, photo, run

CAMERA, ROCKET = PHOTOS / "camera.png", PHOTOS / "rocket.jpg"
WISHES = {"words": ["tabby", "Brown Bear"], "ban": ["table"], "prefix": "Alt:", "gender_neutral": True}


def cut_out(path, box):
    """An oval of a photo, as a catalogue would show it."""
    part, page = photo(path).crop(box), Image.new("RGB", (600, 600), "white")
    ImageDraw.Draw(mask := Image.new("L", part.size)).ellipse((0, 0, *part.size), 255)
    page.paste(part, (100, 100), mask)
    return page


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("rocket.jpg", "rocket|shuttle"),
        ("astronaut.png", "astronaut|space"),
        ("coins.png", "coins"),
        ("page.png", "text"),
    ],
)
def test_things_outside_coco_get_their_own_name(captioner, name, pattern):
    result = captioner.caption(PHOTOS / name)
    assert re.search(pattern, result.caption) and any(re.search(pattern, one.word) for one in result.attributes)
    assert not {found.label for found in result.objects if found.score > 0.3} - {"person"}


def test_maps_are_maps_and_are_left_for_a_model_that_reads(captioner, shared):
    entries = map(json.loads, (shared / "data/wild.jsonl").read_text().splitlines())
    maps = [shared / "data/wild" / one["file"] for one in entries if re.match("(A |Annotated )?[Mm]ap of", one["alt"])]
    results = list(captioner.caption_many(maps))
    assert len(results) == 3 and all(re.search("map|diagram", one.caption) and "vague" in one.flags for one in results)


def test_a_product_on_white_gets_no_scene(captioner):
    caption = captioner.caption(cut_out(COFFEE, (70, 10, 490, 395))).caption
    assert re.search("coffee|espresso", caption) and not re.search("table|kitchen|desk", caption)


def test_a_white_frame_is_no_white_ground():
    framed = Image.new("RGB", (800, 600), "white")
    framed.paste(photo(MOTORCYCLE), (30, 50))
    assert not is_on_white(read_pixels(framed, 224))


def test_noise_is_never_a_confident_scene(captioner):
    result = captioner.caption(Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)))
    assert "low_confidence" in result.flags or re.search("noise|pattern", result.caption)


def test_added_words_are_used_only_where_they_fit(captioner):
    words = ["Yamaha motorbike", "espresso", "didgeridoo"]
    assert re.search(r"\b[Aa]n espresso\b", captioner.caption(COFFEE, words=words).caption)
    assert "Yamaha motorbike" in captioner.caption(MOTORCYCLE, words=words).caption
    assert captioner.caption(CAT, words=words).caption == captioner.caption(CAT).caption


def test_a_model_that_cant_take_words_says_so():
    with pytest.raises(ImageError, match="can't be given words"):
        Describer(device="cpu-fp32").describe([{"label": "dog", "box": [0, 0, 1, 1]}], words=["husky"])


@pytest.mark.parametrize(
    ("path", "ban"), [(CAT, "Cat"), (COFFEE, "cup of coffee"), (PHOTOS / "page.png", "text"), (ROCKET, "rocket")]
)
def test_banned_words_appear_nowhere(captioner, path, ban):
    result = captioner.caption(path, ban=ban, n_best=4)
    said = " ".join([*(one.caption for one in result.candidates), *(one.word for one in result.attributes)])
    assert not re.search(rf"\b{ban}s?\b", said, re.IGNORECASE)


def test_a_prefix_is_continued_or_leads_in(captioner):
    plain = captioner.caption(CAT).caption
    assert captioner.caption(CAT, prefix="=Alt text:").caption == f"=Alt text: {plain}"
    assert captioner.caption(CAT, prefix="sks style,").caption == f"sks style, {plain[0].lower()}{plain[1:]}"
    assert re.match(r"A photo of an? (\w+ )*cat", captioner.caption(CAT, prefix="A photo of").caption)
    assert re.match(r"My Zorbly's [a-z]", captioner.caption(CAT, prefix="My Zorbly's").caption)


@pytest.mark.parametrize("path", [ASTRONAUT, CAMERA])
def test_neutral_wording_has_no_gendered_word(captioner, path):
    result = captioner.caption(path, gender_neutral=True, n_best=8)
    said = " ".join([*(one.caption for one in result.candidates), *(one.word for one in result.attributes)])
    assert "person" in said and not NEUTRAL.keys() & split_words(said)


@pytest.mark.parametrize(
    ("gendered", "neutral"),
    [
        ("a man and a woman next to her", "two people next to them"),
        ("an old man holding his son", "an old person holding their child"),
        ("a female tennis player and a male standing", "a tennis player and a person standing"),
        ("a bride and groom in a cowboy hat", "a married couple in a western hat"),
        ("a group of men and women at a mansion", "a group of people at a mansion"),
        ("a young boy and girl", "two young children"),
        ("A tall man and a short woman. He is waving.", "A tall person and a short person. They are waving."),
        ("Female athlete on a track", "Athlete on a track"),
        ("a woman with a bowl of vitamin a and an LED", "a person with a bowl of vitamin a and an LED"),
    ],
)
def test_rewording_keeps_the_facts(gendered, neutral):
    assert gender_neutral(gendered) == neutral


def test_articles_and_plurals():
    assert agreeing("a owl on an unicycle") == "an owl on a unicycle"
    assert list(map(plural, ["knife", "puppy", "bus", "tall person"])) == ["knives", "puppies", "buses", "tall people"]


@given(st.lists(st.text(max_size=12), max_size=4), st.text(max_size=30))
def test_options_are_refused_or_settle_at_once(terms, prefix):
    try:
        options = Decoding(words=terms, ban=terms, prefix=prefix)
    except ValueError as error:
        assert re.match("words|prefix", str(error))
    else:
        assert Decoding(**vars(options)) == options and str(options).isprintable()


def test_wishes_give_one_result_on_every_interface(captioner, server):
    expected = captioner.caption(Request(CAT, id=str(CAT)), **WISHES)
    assert expected.caption.startswith("Alt: A") and expected.to_dict()["decoding"]["words"] == WISHES["words"]
    with Client(server.grpc) as client:
        assert client.caption(CAT, **WISHES) == expected
    query = f"id={CAT}&words=tabby&words=Brown+Bear&ban=table&prefix=Alt:&gender_neutral=true"
    assert (
        urllib3.request("POST", f"{server.http}/v1/caption?{query}", body=CAT.read_bytes()).json() == expected.to_dict()
    )
    flags = ["--words", "tabby, Brown Bear", "--ban", "table", "--prefix", "Alt:", "--gender-neutral"]
    assert json.loads(run("caption", CAT, "--json", "--device", "cpu", *flags).stdout) == expected.to_dict()


def test_a_white_ground_reaches_a_decoder_in_another_process(captioner, server, serve):
    image = encoded(cut_out(COFFEE, (70, 10, 490, 395)))
    with Client(serve(f"--remote=decoder={server.grpc}").grpc) as client:
        assert client.caption(image) == captioner.caption(image)


@pytest.mark.parametrize("suffix", ["txt", "parquet"])
def test_an_output_resumes_only_with_its_own_wishes(tmp_path, suffix):
    arguments = ["caption", CAT, "--device", "cpu", "--output", tmp_path / f"out.{suffix}"]
    run(*arguments, "--ban", "cat")
    assert "1 already done" in run(*arguments, "--ban", "cat").stderr
    assert "its captions were made" in run(*arguments, status=2).stderr


def test_parquet_of_the_first_release_resumes(tmp_path, captioner):
    run(*(arguments := ["caption", CAT, "--device", "cpu", "--beam", 2, "--output", tmp_path / "out.parquet"]))
    table = pq.read_table(arguments[-1])
    index = table.schema.get_field_index("decoding")
    first = table.schema.set(index, pa.field("decoding", pa.struct(list(table.schema.field(index).type)[:5])))
    pq.write_table(pa.Table.from_pylist(table.to_pylist(), first), arguments[-1])
    assert "1 already done, 1 captioned" in run(*arguments, COFFEE).stderr
