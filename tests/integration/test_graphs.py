"""Templates, and the 8-bit graphs that are filled from them."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch

from ekphra import Describer, ModelError, export
from ekphra.images.decode import read_pixels
from ekphra.language.text_tower import TextTower
from ekphra.models.config import SIGLIP2
from ekphra.models.model import Model
from ekphra.networks.heads import Heads
from ekphra.runtimes import templates
from ekphra.runtimes.onnx import OnnxRuntime, head_graph, tower_graph
from ekphra.runtimes.torch import TorchRuntime
from ekphra.system.extras import MissingExtraError
from tests.support.common import CAT

LAYOUT = [{"label": "dog", "box": [0.1, 0.2, 0.5, 0.6]}]


def cosines(first, second):
    return torch.cosine_similarity(torch.as_tensor(first), torch.as_tensor(second), dim=-1)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_the_shipped_templates_are_what_the_networks_export(tmp_path):
    export.export_shipped(tmp_path)
    made, shipped = ({one.name: one.read_bytes() for one in place.iterdir()} for place in (tmp_path, templates.SHIPPED))
    assert not {name for name, _ in made.items() ^ shipped.items()}, "run python -m ekphra.export"
    assert max(map(len, made.values())) < 200_000  # so none holds a weight


@pytest.mark.parametrize("model", export.built_in_models(), ids=lambda model: model.config.name)
def test_each_graph_of_a_built_in_model_agrees_with_its_network(model):
    heads = Heads.from_model(model).requires_grad_(False)
    for name in templates.graph_names(model):
        inputs, _ = export.example_inputs(heads, model, name)
        ours = OnnxRuntime().head(model, name)(*(one.numpy() for one in inputs))
        assert cosines(ours[0].flatten(), heads.graph(name)(*inputs)[0].flatten()) > 0.95, name


def test_siglip_2_keeps_its_features_in_8_bits():
    runtimes, pixels = (OnnxRuntime(), TorchRuntime("cpu", 1)), read_pixels(CAT, SIGLIP2.side)[None]
    (image,) = cosines(*(runtime.encoder(SIGLIP2)(pixels)[0] for runtime in runtimes))
    assert image[0] > 0.98 and image[1:].mean() > 0.97
    rounded, exact = (TextTower(SIGLIP2, runtime) for runtime in runtimes)
    assert cosines(rounded(["A Photo of a Cat"])[0], exact(["a photo of a cat"])[0]) > 0.99
    assert tower_graph(SIGLIP2, "text").with_name("weights.bin").stat().st_size < 300e6


def test_no_product_can_overflow_with_or_without_vnni():
    """Without VNNI, two products of a byte and a weight are added in 16 bits. With it, the sums are exact."""
    model = Model.load()
    paths = [head_graph(model, name) for name in templates.graph_names(model)]
    for path in [*paths, tower_graph(model.config.backbone, "encoder")]:
        graph = onnx.load(path).graph
        stored = {one.name: one for one in graph.initializer}
        weights = [
            onnx.numpy_helper.to_array(stored[one.input[1]]) for one in graph.node if one.op_type == "MatMulInteger"
        ]
        assert 2 * 255 * max(int(np.abs(one.astype(np.int16)).max()) for one in weights) < 2**15, path


def test_a_model_of_a_shipped_architecture_needs_no_torch_and_gets_its_own_weights(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    model = Model.load("layout")
    tensors, word = safetensors.numpy.load(model.weights), model.vocabulary.word_ids["zebra"]
    tensors["decoder.members.0.bias"][word] += 50
    decoder = replace(model.config.decoder, low_confidence=0.9)
    weights = safetensors.numpy.save(tensors, {"encoder": "@"})
    Model(replace(model.config, name="mine", decoder=decoder), model.vocabulary, weights).save(tmp_path)
    assert "zebra" in Describer(tmp_path, device="cpu").describe(LAYOUT).caption.lower()


def test_another_architecture_names_the_extra_until_its_folder_has_graphs(tmp_path, monkeypatch):
    model, folder = Model.load("layout"), tmp_path / "mine"
    replace(model, config=replace(model.config, decoder=replace(model.config.decoder, objects=7))).save(folder)
    monkeypatch.setenv("EKPHRA_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as light, pytest.raises(MissingExtraError, match=r"no graphs.*'\.\[train\]'"):
        light.setitem(sys.modules, "torch", None)
        Describer(folder, device="cpu")

    templates.write_templates(Model.load(folder), folder)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "dog" in Describer(folder, device="cpu").describe(LAYOUT).caption

    next(folder.glob("graphs/*")).write_bytes(b"half a file")
    with pytest.raises(ModelError, match="is damaged"):
        Describer(folder, device="cpu")


def test_a_damaged_download_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("EKPHRA_CACHE", str(tmp_path))
    (path := tmp_path / "model.safetensors").write_bytes(b"half a file")
    monkeypatch.setattr("ekphra.models.downloads.tower_file", lambda *_: path)
    with pytest.raises(ModelError, match=r"delete .*model\.safetensors"):
        OnnxRuntime().encoder(SIGLIP2)


def test_a_vocabulary_that_does_not_fit_the_weights_finds_no_template():
    model = Model.load("layout")
    shorter = replace(model, vocabulary=replace(model.vocabulary, words=model.vocabulary.words[:-1]))
    assert not (templates.SHIPPED / templates.head_template_name(shorter, "decoder_step")).exists()
