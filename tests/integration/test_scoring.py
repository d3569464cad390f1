import gzip
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider as StandardCider

from ekphra.language.phrases import Phrases
from ekphra.models.vocabulary import Vocabulary
from ekphra.schema.results import Box, Object
from ekphra_training.data.example import Example
from ekphra_training.metrics.average_precision import average_precision
from ekphra_training.metrics.chair import chair, named_objects
from ekphra_training.metrics.cider import Cider
from ekphra_training.metrics.confidence import score_confidence
from ekphra_training.metrics.scoring import tokenize
from tests.support.common import CAT, COFFEE, MOTORCYCLE, PHOTOS, run

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="the standard scorers need Java")

CAPTION = st.lists(st.sampled_from(["a", "cat", "dog", "on", "mat", "red"]), min_size=1, max_size=9)


def write_captions(path, references):
    images = [{"id": name, "file_name": str(name)} for name in references]
    annotations = [{"image_id": name, "caption": text} for name, texts in references.items() for text in texts]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return path


@given(st.lists(st.tuples(CAPTION, st.lists(CAPTION, min_size=1, max_size=3)), min_size=2, max_size=5))
def test_the_training_reward_equals_the_standard_cider(images):
    references = {n: [" ".join(words) for words in known] for n, (_, known) in enumerate(images)}
    _, expected = StandardCider().compute_score(references, {n: [" ".join(one[0])] for n, one in enumerate(images)})
    cider = Cider([known for _, known in images])
    assert [cider.score([words], known)[0] for words, known in images] == pytest.approx(list(expected))


def test_average_precision_counts_large_objects_apart():
    large, small = Object("cat", 1, Box(0, 0, 0.5, 0.5)), Object("cup", 1, Box(0.8, 0.8, 0.1, 0.1))
    found = [large, replace(small, box=Box(0.6, 0.6, 0.1, 0.1))]
    scores = average_precision([found], [Example(0, Path(), (), (large, small))])
    assert scores == pytest.approx({"AP50": 50, "AP50-large": 100})


def test_chair_knows_synonyms_plurals_and_compounds():
    example = Example(0, Path(), ("A sofa in a room.",), (Object("person", 1, Box(0, 0, 1, 1)),))
    true = ["Two women on a couch.", "Children by the train tracks.", "An empty room."]
    assert chair([*true, "A man with a hot dog and knives."], [example] * 4) == {"CHAIRs": 25, "CHAIRi": 100 * 2 / 6}
    assert named_objects(["a", "baby", "elephant", "and", "a", "teddy", "bear"]) == {"elephant", "teddy bear"}


def test_calibration_error_is_the_gap_between_confidence_and_outcome():
    ciders = np.array([0, 0, 0, 1, 0, 2, 2, 2])
    scores = score_confidence(np.repeat([0.25, 0.95], 4), ciders)
    assert list(scores.values()) == pytest.approx([10, 200, 0])


def test_the_rerankers_score_is_cider_when_it_predicts_the_references():
    texts = ["a cat sits on a red mat by the old door", "a dog runs in the park with one big ball", "two birds fly"]
    references = [[text.split()] for text in texts for _ in range(2)]
    cider = Cider(references)
    phrases = Phrases(Vocabulary((), (), (), phrases=tuple(cider.weights.items())))
    phrase_weights = np.zeros(len(cider.weights), np.float32)
    columns, values = phrases.vector(references[2][0])
    phrase_weights[columns] = values
    for caption in (texts[1].split(), texts[1].split()[:-1]):
        assert phrases.score(caption, phrase_weights) == pytest.approx(
            cider.score([caption], references[2])[0], rel=0.02
        )


@needs_java
def test_line_breaks_in_a_caption_shift_no_other():
    captions = [["A cat\rsits.", ""], ["Two\u2028dogs ||| run!"], ["Last"]]
    assert tokenize(captions) == {0: ["a cat sits", ""], 1: ["two dogs run"], 2: ["last"]}


@needs_java
@pytest.mark.parametrize(("peer", "cider"), [("nic", 89.5), ("up-down", 115.5), ("ofa", 146.9)])
def test_peers_get_their_known_scores(shared, tmp_path, peer, cider):
    with gzip.open(shared / "data/coco.jsonl.gz") as file:
        references = {one["id"]: one["captions"] for one in map(json.loads, file) if one["split"] == "test"}
    captions = write_captions(tmp_path / "captions.json", references)
    done = run("eval", "--captions", captions, "--results", shared / f"data/peers/{peer}.json", "--json")
    scores = json.loads(done.stdout)
    assert (scores["images"], scores["CIDEr"]) == (1010, cider)
    assert 20 < scores["METEOR"] < 40 and 20 < scores["BLEU-4"] < 50 and 45 < scores["ROUGE-L"] < 70


@needs_java
def test_a_model_is_scored_on_images(captioner, tmp_path):
    own = {path.name: [captioner.caption(path).caption] for path in (CAT, COFFEE, MOTORCYCLE)}
    captions, saved = write_captions(tmp_path / "captions.json", own), tmp_path / "saved.json"
    done = run("eval", "--captions", captions, "--images", PHOTOS, "--device", "cpu", "--save", saved, "--json")
    assert json.loads(done.stdout)["BLEU-4"] == 100
    assert {one["image_id"]: [one["caption"]] for one in json.loads(saved.read_text())} == own
