"""Runs 8-bit graphs on the CPU: one image and one thread a run, which is both fastest and batch-independent."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from filelock import FileLock

from ekphra.models.config import SIGLIP2, EncoderConfig, GraphName, Tower
from ekphra.models.model import Model
from ekphra.runtimes import Graph
from ekphra.runtimes.templates import head_template, tower_template
from ekphra.schema.errors import ModelError
from ekphra.system.files import cache_folder, digest

if TYPE_CHECKING:
    from ekphra.runtimes.quantisation import Weights

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import; it reports to Microsoft otherwise

import onnxruntime

GRAPH = "graph.onnx"
GRAPH_FORMAT = 4  # raise it when the quantisation changes, so that cached graphs are filled again
NEWER = 5  # from this format, models get the speed-ups that change a result's last digits


class OnnxRuntime:
    device = "cpu"
    precision = "int8"
    batch_size = 1
    arrays: ModuleType = np
    steps_unseen = 1

    def encoder(self, config: EncoderConfig) -> Graph:
        return open_graph(tower_graph(config, "encoder"), fuse_norms=config != SIGLIP2)

    def text(self, config: EncoderConfig) -> Graph:
        return open_graph(tower_graph(config, "text"), fuse_norms=config != SIGLIP2)

    def head(self, model: Model, name: GraphName) -> Graph:
        return open_graph(head_graph(model, name), fuse_norms=model.format < NEWER)

    def place(self, array: np.ndarray) -> np.ndarray:
        return array

    def fetch(self, output: np.ndarray) -> np.ndarray:
        return output


def open_graph(path: Path, fuse_norms: bool = False) -> Graph:
    """A layer norm that is fused with its sum is slower. It rounds otherwise, so earlier models keep it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    slower = [] if fuse_norms else ["SkipLayerNormFusion"]
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=slower)
    except Exception as error:  # its errors share no narrower base
        raise ModelError(f"a cached graph is damaged; delete {path.parent} to rebuild it") from error
    inputs, outputs = ([node.name for node in nodes] for nodes in (session.get_inputs(), session.get_outputs()))
    return lambda *arrays: session.run(outputs, dict(zip(inputs, arrays, strict=True)))


def tower_graph(config: EncoderConfig, tower: Tower) -> Path:
    def weights() -> "Weights":
        from ekphra.models.downloads import tower_file

        path = tower_file(config, tower)

        def read(name: str, index: Any) -> np.ndarray:
            try:
                with safetensors.safe_open(path, "numpy") as file:  # each time, or all that was read would stay mapped
                    return file.get_tensor(name) if index is ... else file.get_slice(name)[index]
            except safetensors.SafetensorError as error:
                raise ModelError(f"a download is damaged; delete {path} to fetch it again") from error

        return read

    # A few tokens are very loud: everywhere in a text tower, and in SigLIP 2 after its MLPs' GELU.
    scaling = "token" if tower == "text" else "gelu" if config.name == SIGLIP2.name else "input"
    return _filled(tower_template(config, tower), config, weights, scaling=scaling)


def head_graph(model: Model, name: GraphName) -> Path:
    def weights() -> "Weights":
        tensors = safetensors.numpy.load(model.weights)
        return lambda name, index: tensors[name][index]

    return _filled(head_template(model, name), model.id, weights, tied=model.format >= NEWER)


def _filled(template: Path, owner: object, weights: Callable[[], "Weights"], **options: Any) -> Path:
    """The cached graph. Once it is there, its weights' source is no longer needed."""
    folder = cache_folder("graphs") / digest(GRAPH_FORMAT, template.read_bytes(), owner, options)
    if not folder.is_dir():
        from google.protobuf.message import DecodeError

        from ekphra.runtimes.quantisation import fill

        source = weights()
        with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.is_dir():
                (built := Path(scratch, "graph")).mkdir()
                try:
                    fill(template, source, built / GRAPH, **options)
                except DecodeError as error:
                    raise ModelError(f"{template} is damaged") from error
                built.rename(folder)
    return folder / GRAPH
