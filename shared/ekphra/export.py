"""Turns the torch modules into 8-bit ONNX graphs. Run as: export encoder|text CONFIG OUT, or export heads MODEL OUT."""

import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

import ekphra.runtimes.onnx  # noqa: F401  (turns telemetry off before the import below)

# isort: split
from onnxruntime.quantization import quantize_dynamic

from ekphra.language.text_tower import TOKENS
from ekphra.models.config import DetectorConfig, EncoderConfig
from ekphra.models.model import Model
from ekphra.networks.heads import Heads
from ekphra.runtimes import Graph, usable_cores
from ekphra.schema.errors import ModelError
from ekphra.schema.features import Features
from ekphra.schema.items import Scene
from ekphra.stages.decoder import scene_arrays

Shapes = Sequence[dict[int, torch.export.Dim] | None]


class Exportable(nn.Module):
    def __init__(self, owner: nn.Module, function: Graph) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.function(*inputs)


class RowScaled(nn.Module):
    """Quantising takes one scale for a whole input, so one loud token would leave the others a few levels."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        scale = x.abs().amax(dim=-1, keepdim=True) + 1e-6
        return (x / scale) @ self.linear.weight.T * scale + self.linear.bias


def export(module: nn.Module, inputs: Sequence[Tensor], path: Path, shapes: Shapes | None = None) -> None:
    dynamic = (tuple(shapes),) if shapes else None
    program = torch.onnx.export(module.eval(), tuple(inputs), dynamic_shapes=dynamic, opset_version=23, verbose=False)
    assert program is not None
    graph = program.model_proto
    del graph.graph.value_info[:]  # the quantiser transposes weights, which the recorded shapes then contradict
    # 7-bit weights can't overflow the 16-bit sums of processors without VNNI.
    quantize_dynamic(graph, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def export_encoder(config: EncoderConfig, folder: Path) -> None:
    from ekphra.networks.encoder import load_encoder

    pixels = torch.zeros(1, config.side, config.side, 3, dtype=torch.uint8)
    export(load_encoder(config), [pixels], folder / "encoder.onnx")


def export_text(config: EncoderConfig, folder: Path) -> None:
    from ekphra.networks.encoder import SiglipText

    tower = SiglipText(config)
    for module in list(tower.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear):
                setattr(module, name, RowScaled(child))
    export(tower, [torch.zeros(1, TOKENS, dtype=torch.long)], folder / "text.onnx")


def export_heads(model: Model, folder: Path) -> None:
    heads, encoder = Heads.from_model(model).requires_grad_(False), model.config.encoder
    features = Features.round(np.ones((1 + encoder.grid**2, encoder.width), np.float32))
    read = {stage: features.reduced(model.config.grid_from(stage)).tokens() for stage in ("attributes", "decoder")}
    scene = [torch.tensor(array[None]) for array in (read["decoder"], *scene_arrays(Scene(model.id), model))]
    if student := model.config.student:
        export(heads.student, [torch.ones(1, len(features.values), student.encoder.width)], folder / "student.onnx")
    if isinstance(model.config.detector, DetectorConfig):
        export(heads.detector, [torch.tensor(features.tokens()[None])], folder / "detector.onnx")
    if model.config.attributes:
        export(heads.attributes, [torch.tensor(read["attributes"][None])], folder / "attributes.onnx")
    if model.config.reranker:
        export(heads.reranker, [scene[0][:, :1]], folder / "reranker.onnx")
    export(Exportable(heads, heads.decoder.start), scene, folder / "decoder_start.onnx")

    state = heads.decoder.start(*scene)  # its end changes with each step, in length too, along the third dimension
    memory = [part.contiguous() for part in state[: -heads.decoder.changing]]
    past = [part.new_zeros(*part.shape[:2], 6, part.shape[3]) for part in state[-heads.decoder.changing :]]
    step = [*(torch.zeros(1, 3, dtype=torch.long) for _ in range(2)), torch.ones(1, 3, 9, dtype=torch.bool)]
    free = torch.export.Dim.DYNAMIC
    shapes = [{1: free}, {1: free}, {1: free, 2: free}, *[None for _ in memory], *[{2: free} for _ in past]]
    export(Exportable(heads, heads.decoder.step), [*step, *memory, *past], folder / "decoder_step.onnx", shapes)


def main(kind: str, source: str, output: str) -> None:
    torch.set_num_threads(usable_cores())
    folder = Path(output)
    folder.mkdir()
    try:
        if kind == "heads":
            export_heads(Model.load(Path(source)), folder)
        else:
            tower = export_text if kind == "text" else export_encoder
            tower(msgspec.json.decode(source, type=EncoderConfig), folder)
    except (OSError, ModelError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    main(*sys.argv[1:])
