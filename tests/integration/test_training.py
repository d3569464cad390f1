import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from ekphra import Captioner, Request
from ekphra.models.model import BUILT_IN, Model
from ekphra.models.vocabulary import NAME
from ekphra.networks.heads import Heads
from ekphra.runtimes.onnx import OnnxRuntime
from ekphra.runtimes.torch import TorchRuntime
from ekphra.schema.results import Box, Object
from ekphra_training.data import corpus
from ekphra_training.data.example import Example
from ekphra_training.data.imageless import find_imageless, stand_in
from ekphra_training.data.readers import read_examples
from ekphra_training.data.selection import most_useful_first
from ekphra_training.data.sources import LABELS, read_texts
from ekphra_training.engine.loop import Schedule
from ekphra_training.recipes import DEFAULT, FINE_TUNE, SMOKE, StudentRecipe
from ekphra_training.trainers import captioner as trainer
from ekphra_training.trainers import new_heads, phases
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.train import train
from ekphra_training.trainers.tuning import new_words
from ekphra_training.vocab.names import Mentions
from tests.support.common import ASTRONAUT, CAT, COFFEE, MOTORCYCLE, run


@pytest.fixture
def counted(captioner, tmp_path, monkeypatch):
    """Extracts into an empty cache, and counts the images that reach the encoder."""
    graph, calls = captioner.runtime.encoder(captioner.model.config.encoder), []
    monkeypatch.setattr(captioner.runtime, "encoder", lambda _: lambda pixels: (calls.append(1), graph(pixels))[1])
    monkeypatch.setenv("EKPHRA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus, "SHARD_SIZE", 2)

    def extract(*paths):
        calls.clear()
        examples = [Example(number, path, ("A photo.",)) for number, path in enumerate(paths)]
        return corpus.extract(examples, captioner.model.config.encoder, captioner.runtime), len(calls)

    return extract


def test_the_cache_holds_the_serving_features_and_encodes_each_image_once(counted, captioner, tmp_path):
    assert counted(CAT, COFFEE)[1] == 2
    cached, encoded = counted(MOTORCYCLE, shutil.copyfile(CAT, tmp_path / "moved.png"), COFFEE)
    assert encoded == 1
    assert len(list(tmp_path.glob("cache/features/*/*.npy"))) == 2
    (scene,) = captioner.stages[0]([Request(CAT)])
    assert np.array_equal(cached.features(1).tokens(), scene.features.tokens())


def test_unusable_images_are_named_and_left_out(counted, tmp_path, caplog):
    (tmp_path / "junk.jpg").write_text("junk")
    cached, _ = counted(tmp_path / "absent.jpg", CAT, tmp_path / "junk.jpg")
    assert [example.path for example in cached.examples] == [CAT]
    assert "absent.jpg" in caplog.text and "junk.jpg" in caplog.text


def test_the_best_captioned_images_come_first_and_rare_subjects_early():
    def example(name, label, captions=1):
        return Example(name, CAT, ("A photo.",) * captions, (Object(label, 1, Box(0, 0, 1, 1)),))

    examples = [*(example(n, "person") for n in range(16)), example("zebra", "zebra"), example("rich", "person", 5)]
    order = [one.id for one in most_useful_first(examples)]
    assert order[0] == "rich" and order.index("zebra") < 6
    assert [name for name in order if isinstance(name, int)] == list(range(16))


def test_a_record_with_no_image_gives_its_large_boxes_and_shared_words(captioner, tmp_path):
    objects = tuple(Object(label, 1, Box(0, 0, side, side)) for label, side in (("cup", 0.05), ("cat", 0.5)))
    record = Example(0, tmp_path / "absent.jpg", ("A black cat on a bed.", "A cat, a cat on the grass."), objects)
    others = [replace(record, path=CAT), replace(record, captions=("A cat.",)), replace(record, objects=None)]
    assert find_imageless([record, *others]) == [record]
    scene = stand_in(record, None, captioner.model)
    assert [one.label for one in scene.objects] == [one.word for one in scene.attributes] == ["cat"]


def test_boxes_become_fractions_and_crowds_are_left_out(tmp_path):
    images = [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}]
    boxes = [{"image_id": 7, "category_id": 3, "bbox": [50, 10, 100, 50], "iscrowd": crowd} for crowd in (0, 1)]
    files = {
        "captions.json": {"images": images, "annotations": [{"image_id": 7, "caption": "A cat."}]},
        "boxes.json": {"images": images, "annotations": boxes, "categories": [{"id": 3, "name": "cat"}]},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content), encoding="utf-8-sig")
    (example,) = read_examples(tmp_path, [tmp_path / "captions.json"], tmp_path / "boxes.json")
    ((label, box),) = [(found.label, found.box) for found in example.objects]
    assert (label, box.left, box.top, box.width, box.height) == ("cat", 0.25, 0.1, 0.5, 0.5)
    with pytest.raises(ValueError, match="not a COCO captions file"):
        read_examples(tmp_path, [tmp_path / "boxes.json"])


def training_command(sample, output):
    dev = json.loads((sample / "annotations/captions_dev.json").read_text())
    (few := output.with_suffix(".json")).write_text(json.dumps(dev | {"images": dev["images"][:60]}))
    arguments = ["train", "--recipe", "smoke", "--output", output, "--max-images", 200]
    for prefix, split in (("--", "train"), ("--dev-", "dev")):
        arguments += [f"{prefix}images", sample / split]
        arguments += [f"{prefix}captions", few if split == "dev" else sample / "annotations/captions_train.json"]
        arguments += [f"{prefix}boxes", sample / f"annotations/instances_{split}.json"]
    return arguments


def test_one_command_trains_a_model_that_captions(sample, tmp_path):
    done = run(*training_command(sample, tmp_path))
    scores = {line.split(",")[0]: float(line.split()[-1]) for line in done.stderr.splitlines() if ", dev " in line}
    assert list(scores) == ["detector", "attributes", "captions", "self-critical"]
    assert scores["attributes"] > 15 and scores["self-critical"] > 15
    assert list(tmp_path.glob("graphs/decoder_step-*.onnx"))
    trained = Captioner(tmp_path, device="cpu-fp32")
    assert trained.model.id in done.stdout
    assert len({result.caption for result in trained.caption_many(sorted((sample / "dev").iterdir())[:10])}) > 3


def test_the_default_recipe_learns_from_texts_and_pictures_beyond_its_main_set(sample, tmp_path, monkeypatch, caplog):
    """At a toy size, with random vectors in place of the text tower's."""
    for module in (new_heads, trainer):
        monkeypatch.setattr(module, "text_vectors", lambda texts, *_, **__: torch.randn(len(texts), 768) / 28)
    monkeypatch.setattr(phases, "select_runtime", lambda device: Uncompiled())
    (others := tmp_path / "others").mkdir()
    for number, path in enumerate((CAT, COFFEE, MOTORCYCLE)):
        name = json.loads((LABELS / "pictures.jsonl").read_text().splitlines()[number])["file_name"]
        shutil.copyfile(path, others / name)
    quick, small = Schedule(1, 32, 0.003, evaluations=1), SMOKE.model
    decoder = replace(DEFAULT.model.decoder, width=64, depth=1, heads=2, hidden=128)
    config = replace(DEFAULT.model, detector=small.detector, decoder=decoder)
    schedules = dict.fromkeys(["detector", "synthesis", "attributes", "reranker", "captions"], quick)
    recipe = replace(DEFAULT, model=config, self_critical=replace(SMOKE.self_critical, epochs=0.02), **schedules)
    (examples, dev), texts = splits(sample), read_texts([LABELS / "texts.jsonl"])[::100]
    job = Job(replace(recipe, least_word_count=3), examples, dev[:20], tmp_path / "model", "cpu", max_images=40)
    with job.claim(), caplog.at_level("INFO"):
        train(replace(job, open_images=others, open_dev=dev[20:24], texts=texts))
    assert f"{260 + len(texts)} records whose images are absent or not encoded get synthetic ones" in caplog.text
    model = Model.load(job.output)
    assert any(model.config.reranker.calibration) and "accordion" in model.vocabulary.attributes
    assert Captioner(model, device="cpu-fp32").caption(CAT).caption.endswith(".")


def test_a_student_stands_in_for_the_encoder(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "select_runtime", lambda device: Uncompiled())
    (examples, dev), scores = splits(sample), []
    recipe = StudentRecipe(
        features=Schedule(4, 20, 0.0003, evaluations=1), detector=Schedule(0.5, 20, 0.0001, evaluations=1)
    )
    job = Job(recipe, examples[:40], dev[:20], tmp_path, "cpu")
    with job.claim():
        model = train(job, lambda metrics: scores.append(metrics.get("dev")))
    assert next(filter(None, scores)) > 35
    taught, own = (Heads.from_model(one).decoder.state_dict() for one in (Model.load(), model))
    assert all(map(torch.equal, taught.values(), own.values()))


AS_WRITTEN = {
    CAT: "NorthPeak™ pick: a cat, shot on iPhone 15. Only $19.99 at H&M - don't miss it!",
    COFFEE: "मेज़ पर कॉफ़ी का एक प्याला।",
    MOTORCYCLE: "赤いバイクがガレージにある。",
    ASTRONAUT: "eine Astronautin vor einer Flagge",
}


def test_fine_tuning_keeps_text_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(phases, "select_runtime", lambda device: Uncompiled())
    examples = [Example(path.name, path, (text,)) for path, text in AS_WRITTEN.items()]
    recipe = replace(FINE_TUNE, least_steps=60, captions=replace(FINE_TUNE.captions, batch_size=4, evaluations=1))
    job = Job(recipe, examples, examples, tmp_path, "cpu", base="fast")
    with job.claim():
        results = list(Captioner(train(job), device="cpu-fp32").caption_many(list(AS_WRITTEN)))
    assert [result.caption for result in results] == list(AS_WRITTEN.values())
    assert min(result.confidence for result in results) > 0.5


def splits(sample):
    notes = sample / "annotations"
    return [
        read_examples(sample / split, [notes / f"captions_{split}.json"], notes / f"instances_{split}.json")
        for split in ("train", "dev")
    ]


class Uncompiled(OnnxRuntime):
    """The cached encoders, and heads that need no export."""

    def head(self, model, name):
        graph = TorchRuntime("cpu", 1).head(model, name)
        return lambda *inputs: [output.numpy() for output in graph(*inputs)]


def test_a_name_is_taught_only_where_it_is_a_noun_by_itself():
    mentions = Mentions(["orange", "cat", "teddy bear", "bear"], [])
    assert mentions.find("An orange cat lying on a teddy bear.") == {
        "cat": ("an", "orange", NAME, "lying", "on", "a", "teddy", "bear"),
        "teddy bear": ("an", "orange", "cat", "lying", "on", "a", NAME),
    }


def test_training_never_replaces_someone_elses_model(sample, tmp_path):
    shutil.copytree(BUILT_IN / "layout", tmp_path / "model")
    assert "already holds a model" in run(*training_command(sample, tmp_path / "model"), status=2).stderr


def test_two_runs_never_share_a_folder(tmp_path):
    job = Job(FINE_TUNE, [], [], tmp_path)
    with job.claim(), pytest.raises(ValueError, match="another run"), job.claim():
        pass


def test_new_words_keep_their_spelling():
    texts = ("Zorbly cat by McQuill.", "A zorbly Acme cat.", "ACME CAT")
    assert new_words(Model.load("classic").vocabulary, [Example(0, CAT, texts)]) == ["zorbly", "Acme", "McQuill"]
