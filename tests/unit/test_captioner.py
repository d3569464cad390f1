import io
import itertools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from ekphra import Captioner, Decoding, ErrorCode, ImageError, ModelError, Request, Result
from ekphra.models.model import BUILT_IN, Model
from ekphra.networks.heads import Heads
from ekphra.runtimes.torch import TorchRuntime
from ekphra.schema.words import split_words
from ekphra.stages import STAGES
from ekphra.stages.decoder import scene_arrays
from ekphra_training.data.readers import read_examples
from ekphra_training.metrics.cider import Cider
from tests.support.common import CAT, COFFEE, MOTORCYCLE, encoded, photo


def anonymous(result):
    return replace(result, id="")


def scene_of(captioner, image):
    items = [Request(image)]
    for stage in captioner.stages[:-1]:
        items = stage(items)
    return items[0]


@pytest.mark.parametrize(
    ("path", "word", "label"),
    [(CAT, "cat", "cat"), (MOTORCYCLE, "motorcycle", "motorcycle")],
)
def test_a_photo_gets_its_caption_and_evidence(captioner, path, word, label):
    result = captioner.caption(path)
    assert word in split_words(result.caption)
    assert result.caption[0].isupper() and result.caption.endswith(".")
    assert label in [found.label for found in result.objects]
    assert word in [attribute.word for attribute in result.attributes]
    assert 0 < result.confidence <= 1
    assert list(result.to_dict()) == ["id", "caption", "confidence", "flags", "model", "objects", "attributes"]
    assert Result.from_json(result.to_json()) == result


def test_captions_of_unseen_photos_match_their_references(captioner, sample):
    examples = read_examples(sample / "dev", [sample / "annotations/captions_dev.json"])[:100]
    references = [[split_words(text) for text in example.captions] for example in examples]
    cider, results = Cider(references), captioner.caption_many(example.path for example in examples)
    scores = [cider.score([split_words(one.caption)], known) for one, known in zip(results, references, strict=True)]
    assert np.mean(scores) > 1.1


def test_boxes_are_in_upright_coordinates(captioner):
    upright = Image.new("RGB", (900, 600), "white")
    upright.paste(photo(MOTORCYCLE).resize((440, 300)), (450, 290))
    exif = Image.Exif()
    exif[0x0112] = 6
    found = captioner.caption(encoded(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)).objects[0]
    assert found.label == "motorcycle"
    assert 0.45 < found.box.left < 0.7 and 0.4 < found.box.top < 0.7
    assert found.box.left + found.box.width <= 1 and found.box.top + found.box.height <= 1


def test_paths_bytes_and_pil_images_give_one_result(captioner):
    sources = [CAT, str(CAT), CAT.read_bytes(), bytearray(CAT.read_bytes()), photo()]
    results = [*map(captioner.caption, sources), *captioner.caption_many(sources)]
    assert all(anonymous(result) == anonymous(results[0]) for result in results)
    assert [result.id for result in results[5:]] == [str(CAT), str(CAT), "2", "3", "4"]


def test_bad_images_spoil_nothing_else_in_a_batch(captioner):
    cut = encoded(photo(), "JPEG")[:3000]
    results = list(captioner.caption_many([CAT, cut, Image.open(io.BytesIO(cut)), "absent.jpg", COFFEE]))
    assert [results[0], results[-1]] == [captioner.caption(CAT), captioner.caption(COFFEE)]
    assert [result.error.code for result in results[1:4]] == ["corrupt_image", "corrupt_image", "not_found"]
    assert list(results[1].to_dict()) == ["id", "error"]
    with pytest.raises(ImageError, match="truncated"):
        captioner.caption(cut)


def test_frames_that_share_one_pil_image_are_each_captioned(captioner):
    frames = [photo(path).resize((300, 200)) for path in (CAT, COFFEE, MOTORCYCLE)]
    with Image.open(io.BytesIO(encoded(frames[0], "TIFF", save_all=True, append_images=frames[1:]))) as pages:
        results = list(captioner.caption_many(ImageSequence.Iterator(pages)))
    assert [result.caption for result in results] == [captioner.caption(frame).caption for frame in frames]


def test_an_endless_iterable_is_captioned_lazily(captioner):
    assert len(list(itertools.islice(captioner.caption_many(itertools.repeat(CAT)), 2))) == 2


def test_a_request_keeps_its_id_and_metadata(captioner):
    requests = [Request(image, id="sku-1", metadata={"shop": "é"}) for image in (CAT, b"", Image.new("L", (2, 2)))]
    assert [(one.id, one.metadata) for one in captioner.caption_many(requests)] == [("sku-1", {"shop": "é"})] * 3


@pytest.mark.parametrize("colour", ["black", "white"])
def test_a_blank_image_is_flagged_and_nothing_is_invented(captioner, colour):
    result = captioner.caption(Image.new("RGB", (640, 480), colour))
    assert (result.caption, result.flags, result.objects, result.attributes) == ("A blank image.", ("blank",), (), ())


def test_n_best_captions_differ_and_start_with_the_caption(captioner):
    result = captioner.caption(COFFEE, n_best=5)
    assert len({candidate.caption for candidate in result.candidates}) == 5
    assert result.candidates[0].caption == result.caption


def test_sampling_is_fixed_by_its_seed(captioner):
    scene, decoder = scene_of(captioner, COFFEE), captioner.stages[-1]
    draws = [replace(scene, decoding=Decoding(sample=True, temperature=1.3, seed=seed)) for seed in range(6)]
    captions = [result.caption for result in decoder(draws)]
    assert len(set(captions)) > 2
    assert captions[4] == captioner.caption(COFFEE, sample=True, temperature=1.3, seed=4).caption


@pytest.mark.parametrize("options", [{"beam": 0}, {"n_best": 1000}, {"sample": True, "temperature": 0}, {"seed": 1}])
def test_bad_options_are_refused_before_any_work(captioner, options):
    with pytest.raises(ValueError, match=next(reversed(options))):
        captioner.caption_many([], **options)


@pytest.mark.parametrize("evidence", ["objects", "attributes"])
def test_the_decoder_uses_the_evidence(captioner, evidence):
    cat, motorcycle = scene_of(captioner, CAT), scene_of(captioner, MOTORCYCLE)
    true, misled = captioner.stages[-1]([cat, replace(cat, **{evidence: getattr(motorcycle, evidence)})])
    assert (misled.caption, misled.confidence) != (true.caption, true.confidence)


def test_features_of_another_model_are_refused(captioner):
    (result,) = captioner.stages[-1]([replace(scene_of(captioner, CAT), model="other@0")])
    assert result.error.code == ErrorCode.MODEL_MISMATCH


def test_torch_batches_agree_with_single_images_and_with_the_cpu_graphs(captioner):
    stages = [stage(captioner.model, TorchRuntime("cpu", batch_size=2)) for stage in STAGES]

    def run(items):
        for stage in stages:
            items = stage(items)
        return items

    cat, broken, motorcycle, coffee = run([Request(image) for image in (CAT, b"junk", MOTORCYCLE, COFFEE)])
    assert run([Request(COFFEE), Request(CAT)]) == [coffee, cat]
    assert broken.error
    assert "motorcycle" in motorcycle.caption
    assert cat.objects[0].label == captioner.caption(CAT).objects[0].label


def test_the_networks_keep_every_tensor_on_their_device(captioner):
    heads = Heads.from_model(captioner.model).to("meta")
    seen = scene_of(captioner, CAT)
    arrays = seen.features.tokens(), *scene_arrays(seen, captioner.model)
    scene = [torch.tensor(array[None]).to("meta") for array in arrays]
    word = torch.zeros(1, 1, dtype=torch.long, device="meta")
    outputs = [
        *heads.detector(torch.zeros(1, 197, 768, device="meta")),
        *heads.attributes(scene[0]),
        *heads.decoder.step(word, word, word[None].bool(), *heads.decoder.start(*scene)),
    ]
    assert {output.device.type for output in outputs} == {"meta"}


def test_an_unusable_device_is_named():
    with pytest.raises(ValueError, match="cuda:99"):
        Captioner(device="cuda:99")


@pytest.mark.skipif(sys.platform != "linux", reason="CPU affinity is Linux's")
@pytest.mark.usefixtures("captioner")
def test_the_cpu_path_keeps_to_its_cores_and_never_loads_torch():
    script = f"""
import os, sys, ekphra
os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
captioner = ekphra.Captioner(device="cpu")
captioner.caption({str(CAT)!r})
print(captioner.threads, "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(BUILT_IN / "default", tmp_path / "model")


def test_a_model_folder_has_the_identity_of_its_content(copy, captioner):
    assert Model.load(copy).id == captioner.model.id
    assert sum(path.stat().st_size for path in copy.iterdir()) < 40e6


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99}, "format 99"), ({"encoder": {"name": "facebook/dinov2-small"}}, "trained on google/siglip")],
)
def test_a_model_of_another_format_or_encoder_is_refused(copy, change, message):
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | change))
    with pytest.raises(ModelError, match=message):
        Model.load(copy)


def test_a_damaged_or_unknown_model_is_refused(copy):
    (copy / "weights.safetensors").write_bytes(b"version https://git-lfs")
    with pytest.raises(ModelError, match="not a whole"):
        Model.load(copy)
    with pytest.raises(ModelError, match=r"built-in model \(classic, default, ds-sje, fast, layout\)"):
        Model.load("defualt")
