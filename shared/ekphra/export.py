"""Exports the torch networks as templates, which are ONNX graphs without weights.

`python -m ekphra.export` remakes the shipped ones, for whatever models are built in.
"""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast, get_args

import msgspec
import numpy as np
import onnx
import onnx_ir
import safetensors
import torch
from torch import Tensor, nn

from ekphra.language.text_tower import TOKENS
from ekphra.models.config import DINO, RESNET, SIGLIP2, SMALL_SIGLIP2, EncoderConfig, GraphName, Tower
from ekphra.models.downloads import tower_file, tower_prefix
from ekphra.models.model import BUILT_IN, CONFIG, Model, open_model
from ekphra.models.tensors import read_header
from ekphra.networks.encoder import SiglipText, load_encoder
from ekphra.networks.heads import Heads
from ekphra.runtimes import Graph, templates
from ekphra.runtimes.rewrites import rewrite
from ekphra.schema.errors import ModelError
from ekphra.schema.features import Features
from ekphra.schema.items import Scene
from ekphra.stages.decoder import scene_arrays
from ekphra.system.files import replacing

Shapes = Sequence[dict[int, torch.export.Dim] | None]  # the dimensions of each input that may vary

SHIPPED_TOWERS: list[tuple[EncoderConfig, Tower]] = [
    *((encoder, "encoder") for encoder in (SIGLIP2, SMALL_SIGLIP2, EncoderConfig(), DINO, RESNET)),
    *((encoder, "text") for encoder in (SIGLIP2, EncoderConfig())),
]


def example_inputs(heads: Heads, model: Model, graph: GraphName) -> tuple[list[Tensor], Shapes | None]:
    """Inputs like those that the stages give this graph."""
    config = model.config
    encoder = config.backbone if graph == "student" else config.encoder
    features = Features.round(np.ones((1 + encoder.grid**2, encoder.width), np.float32))
    if graph in ("student", "detector", "attributes", "reranker"):
        grid = {"attributes": config.grid_from("attributes"), "reranker": 0}.get(graph, encoder.grid)
        return [torch.tensor(features.reduced(grid).tokens()[None])], None
    arrays = features.reduced(config.grid_from("decoder")).tokens(), *scene_arrays(Scene(model.id), model)
    scene = [torch.tensor(array[None]) for array in arrays]
    if graph == "decoder_start":
        return scene, None

    state = heads.decoder.start(*scene)  # its end changes with each step, in length too, along the third dimension
    memory = [part.contiguous() for part in state[: -heads.decoder.changing]]
    past = [part.new_zeros(*part.shape[:2], 6, part.shape[3]) for part in state[-heads.decoder.changing :]]
    step = [*(torch.zeros(1, 3, dtype=torch.long) for _ in range(2)), torch.ones(1, 3, 9, dtype=torch.bool)]
    free = torch.export.Dim.DYNAMIC
    shapes = [{1: free}, {1: free}, {1: free, 2: free}, *[None for _ in memory], *[{2: free} for _ in past]]
    return [*step, *memory, *past], shapes


def tower_network(config: EncoderConfig, tower: Tower) -> tuple[nn.Module, Tensor]:
    """With an input."""
    if tower == "text":
        return SiglipText(config).eval(), torch.zeros(1, TOKENS, dtype=torch.long)
    return load_encoder(config).eval(), torch.zeros(1, config.side, config.side, 3, dtype=torch.uint8)


class Exportable(nn.Module):
    def __init__(self, owner: nn.Module, function: Graph) -> None:
        super().__init__()
        self.owner, self.function = owner, partial(function)  # a module would give its tensors a second name

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.function(*inputs)


def export(
    module: nn.Module, inputs: Sequence[Tensor], stored: Mapping[str, str], path: Path, shapes: Shapes | None = None
) -> None:
    """`stored` gives, for each of the module's tensors that a weights file holds, its name there."""
    dynamic = (tuple(shapes),) if shapes else None
    program = torch.onnx.export(
        module.eval(), tuple(inputs), dynamic_shapes=dynamic, opset_version=23, optimize=False, verbose=False
    )
    assert program is not None
    graph, weights = program.model.graph, dict[str, onnx_ir.Value]()
    for name in [name for name in stored if name in graph.initializers]:  # before the optimiser can use their values
        value = graph.initializers.pop(name)
        if (first := weights.setdefault(stored[name], value)) is value:
            value.const_value, value.name = None, templates.WEIGHT + stored[name]
            graph.inputs.append(value)
        else:
            value.replace_all_uses_with(first)
    program.optimize()
    rewrite(program.model)
    with replacing(path) as unfinished:
        unfinished.write_bytes(_bare(program.model_proto).SerializeToString())


def _bare(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without unread weights, or the notes of the export, which are large and name this machine's files."""
    graph, read = model.graph, {name for node in model.graph.node for name in node.input}
    for unread in [one for one in graph.input if one.name.startswith(templates.WEIGHT) and one.name not in read]:
        graph.input.remove(unread)
    del graph.value_info[:]
    model.ClearField("producer_version")
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    for node in graph.node:
        node.ClearField("name")
    return model


def export_heads(model: Model, graphs: Sequence[GraphName], folder: Path) -> None:
    heads = Heads.from_model(model).requires_grad_(False)
    stored = {f"owner.{name}": name for name in read_header(model.weights)}
    for graph in graphs:
        inputs, shapes = example_inputs(heads, model, graph)
        path = folder / templates.head_template_name(model, graph)
        export(Exportable(heads, heads.graph(graph)), inputs, stored, path, shapes)


def export_tower(config: EncoderConfig, tower: Tower, folder: Path) -> None:
    """Libraries rename tensors as they load them, so each is found in the file by its content."""
    network, example = tower_network(config, tower)
    with safetensors.safe_open(tower_file(config, tower), "pt") as file:
        names = [name for name in file.offset_keys() if name.startswith(tower_prefix(config, tower))]
        known = {_content(file.get_tensor(name)): name for name in names}
    stored = {name: found for name, tensor in network.state_dict().items() if (found := known.get(_content(tensor)))}
    export(network, [example], stored, folder / templates.tower_template_name(config, tower))


def _content(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, hashlib.sha256(tensor.float().contiguous().numpy().data).digest()


def built_in_models() -> list[Model]:
    models = (open_model(config.parent.name) for config in sorted(BUILT_IN.glob(f"*/{CONFIG}")))
    return [model for model in models if isinstance(model, Model)]


def export_shipped(folder: Path) -> None:
    """Leave in the folder the templates of the built-in models and the known encoders, and no others."""
    wanted = set[str]()
    for model in built_in_models():
        names = {graph: templates.head_template_name(model, graph) for graph in templates.graph_names(model)}
        export_heads(model, [graph for graph, name in names.items() if name not in wanted], folder)
        wanted.update(names.values())
    for config, tower in SHIPPED_TOWERS:
        export_tower(config, tower, folder)
        wanted.add(templates.tower_template_name(config, tower))
    for unwanted in [path for path in folder.iterdir() if path.name not in wanted]:
        unwanted.unlink()


def on_demand(folder: str, source: str, *graphs: str) -> None:
    """What the runtime runs in a child process. `source` is a model's folder, or an encoder's config."""
    try:
        if graphs[0] in get_args(Tower):
            export_tower(msgspec.json.decode(source, type=EncoderConfig), cast(Tower, graphs[0]), Path(folder))
        else:
            export_heads(Model.load(Path(source)), cast(Sequence[GraphName], graphs), Path(folder))
    except (OSError, ModelError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    export_shipped(templates.SHIPPED)
