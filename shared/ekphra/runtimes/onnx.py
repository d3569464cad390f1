"""Runs 8-bit graphs on the CPU: one image and one thread a run, which is both fastest and batch-independent."""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import msgspec
import numpy as np
from filelock import FileLock

from ekphra.models.config import EncoderConfig, GraphName
from ekphra.models.model import Model
from ekphra.runtimes import Graph
from ekphra.schema.errors import ModelError
from ekphra.system.files import cache_folder, digest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import; it reports to Microsoft otherwise

import onnxruntime

GRAPH_FORMAT = 3  # raise it when a network or the export changes, so that cached graphs are rebuilt

log = logging.getLogger(__name__)


class OnnxRuntime:
    device = "cpu"
    precision = "int8"
    batch_size = 1
    arrays: ModuleType = np
    steps_unseen = 1

    def encoder(self, config: EncoderConfig) -> Graph:
        return _open(_exported(config, "encoder") / "encoder.onnx")

    def text(self, config: EncoderConfig) -> Graph:
        return _open(_exported(config, "text") / "text.onnx")

    def head(self, model: Model, name: GraphName) -> Graph:
        return _open(_exported(model, "heads") / f"{name}.onnx")

    def place(self, array: np.ndarray) -> np.ndarray:
        return array

    def fetch(self, output: np.ndarray) -> np.ndarray:
        return output


def _open(path: Path) -> Graph:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise ModelError(f"a cached graph is damaged; delete {path.parent} to rebuild it") from error
    inputs, outputs = ([node.name for node in nodes] for nodes in (session.get_inputs(), session.get_outputs()))
    return lambda *arrays: session.run(outputs, dict(zip(inputs, arrays, strict=True)))


def _exported(source: EncoderConfig | Model, part: str) -> Path:
    """The folder of cached graphs. A child process builds it, so this one never holds torch."""
    name, identity = (source.id, source.id) if isinstance(source, Model) else (source.name, source)
    folder = cache_folder("graphs") / digest(GRAPH_FORMAT, identity, part)
    if folder.is_dir():
        return folder
    with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.is_dir():
            return folder
        log.info("Preparing %s for the CPU. This happens once.", name)
        if isinstance(source, Model):
            source.save(Path(scratch))
        given = scratch if isinstance(source, Model) else msgspec.json.encode(source).decode()
        built = Path(scratch, "graphs")
        command = [sys.executable, "-P", "-m", "ekphra.export", part, given, str(built)]
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if child.returncode:
            log.debug(child.stderr)
            reason = child.stderr.strip().rpartition("\n")[2] if child.returncode > 0 else "killed; is memory short?"
            raise ModelError(f"{name} couldn't be prepared: {reason}")
        built.rename(folder)
    return folder
