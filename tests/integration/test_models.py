"""The built-in models fast and classic, and other projects' detectors."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from transformers import SiglipVisionModel

from ekphra import Captioner, Request
from ekphra.images.decode import read_pixels
from ekphra.models.config import EncoderConfig
from ekphra.models.model import Model
from ekphra.networks.encoder import Siglip
from ekphra.runtimes.torch import TorchRuntime
from ekphra.schema.words import split_words
from ekphra_services import wire
from ekphra_services.client import Client
from ekphra_services.engine.engine import STAGE_NAMES
from tests.support.common import CAT, COFFEE, MOTORCYCLE, photo, run

# Its published weights are on GitHub, so a small YOLO learns where a red square is.
TRAIN_YOLO = """
import torch
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel
torch.manual_seed(0)
layers = [[-1, 1, "Conv", [16, 3, 2]]] * 5 + [[-1, 1, "Conv", [16, 3, 1]]] * 2
network = DetectionModel({"nc": 1, "backbone": layers, "head": [[[6], 1, "Detect", ["nc"]]]}, verbose=False)
network.args, network.names = get_cfg(), {0: "kite"}
for layer in network.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 0.3
optimizer = torch.optim.Adam(network.parameters(), 0.01)
for step in range(120):
    images, corners = torch.zeros(2, 3, 320, 320), torch.randint(0, 190, (2, 2))
    for image, (left, top) in zip(images, corners):
        image[0, top : top + 128, left : left + 128] = 1
    boxes = torch.cat([corners + 64, torch.full((2, 2), 128)], 1) / 320
    batch = {"img": images, "bboxes": boxes, "cls": torch.zeros(2, 1), "batch_idx": torch.arange(2)}
    network(batch)[0].sum().backward()
    optimizer.param_groups[0]["lr"] = 0.01 * min(1, (120 - step) / 40)
    optimizer.step(), optimizer.zero_grad()
del network.criterion, network.args
torch.save({"model": network.eval(), "train_args": {"imgsz": 320}}, "yolo.pt")
"""


@pytest.fixture(scope="module")
def classic():
    return Captioner("classic", device="cpu")


@pytest.fixture(scope="module")
def fast():
    return Captioner("fast", device="cpu")


def test_fast_sees_what_is_there_in_process_and_through_a_remote_encoder(fast, serve):
    encoder = serve("--model", "fast", "--stages", "encoder")
    with Client(serve("--model", "fast", f"--remote=encoder={encoder.grpc}").grpc) as client:
        for path, word, label in [(CAT, "cat", "cat"), (COFFEE, "coffee", "cup"), (MOTORCYCLE, *["motorcycle"] * 2)]:
            assert client.caption(path) == (result := fast.caption(path))
            assert word in split_words(result.caption) and label in [found.label for found in result.objects]


def test_half_precision_gives_nearly_the_same_features(fast):
    encoder = replace(fast.model.config.backbone, side=64, grid=4)  # fp16 is slow on a CPU
    pixels = read_pixels(CAT, 64)[None]
    half, full = (TorchRuntime("cpu", 1, half).encoder(encoder)(pixels)[0] for half in (True, False))
    assert half.dtype == torch.float32 and not torch.equal(half, full)
    assert torch.cosine_similarity(half, full, dim=2).min() > 0.999


def test_siglips_pooling_is_the_published_one():
    encoder, grid = Siglip(EncoderConfig()).tower, torch.randn(2, 196, 768)
    published = SiglipVisionModel.from_pretrained(EncoderConfig.name, revision=EncoderConfig.revision)
    torch.testing.assert_close(encoder.head(grid), published.head(grid), atol=1e-3, rtol=1e-3)


def test_classic_gives_one_result_in_process_and_as_four_services(classic, serve):
    stages = {name: serve("--model", "classic", "--stages", name) for name in STAGE_NAMES}
    gateway = serve("--model", "classic", *(f"--remote={name}={one.grpc}" for name, one in stages.items()))
    with Client(gateway.grpc) as client:
        assert client.caption(CAT) == (result := classic.caption(CAT))
    assert " cat" in result.caption and result.objects[0].label == "cat" and len(result.attributes) == 10


def test_classics_messages_keep_to_the_limits(classic):
    encoded = classic.stages[0]([Request(COFFEE)])
    sizes = [wire.scene_to_proto(scene).ByteSize() for (scene,) in (encoded, classic.stages[1](encoded))]
    assert sizes[0] < 160_000 and sizes[1] < 50_000


def test_a_hub_detector_gives_the_layout_model_its_boxes_across_services(serve):
    options = ["--model", "layout", "--detector", "facebook/detr-resnet-50", "--device", "cpu-fp32"]
    encoder = serve(*options, "--stages", "encoder")
    with Client(serve(*options, f"--remote=encoder={encoder.grpc}").grpc) as client:
        result = client.caption(COFFEE)
        assert client.caption(photo(COFFEE)).objects == result.objects
    cup = next(found.box for found in result.objects if found.label == "cup")
    assert (cup.left, cup.top, cup.width, cup.height) == pytest.approx((0.28, 0.04, 0.4, 0.72), abs=0.06)
    assert "cup" in result.caption and result.model != Model.load("layout").id


def test_yolo_finds_what_it_was_taught(tmp_path):
    quiet = {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "ULTRALYTICS_SAFE_LOAD": "1",
        "YOLO_CONFIG_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", TRAIN_YOLO], cwd=tmp_path, env=os.environ | quiet, check=True)
    image = photo().point(lambda _: 0).resize((800, 400))
    image.paste("red", (400, 40, 720, 200))
    image.save(tmp_path / "kite.png")
    options = ["--model", "layout", "--detector", tmp_path / "yolo.pt", "--device", "cpu-fp32", "--json"]
    result = json.loads(run("caption", tmp_path / "kite.png", *options).stdout)
    assert list(result["objects"][0]["box"].values()) == pytest.approx([0.5, 0.1, 0.4, 0.4], abs=0.08)
    assert result["objects"][0]["label"] == "kite" and "kite" in result["caption"]
