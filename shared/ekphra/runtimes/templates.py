"""Finds templates: ONNX graphs whose weights are inputs, so that one serves every model of an architecture.

They are looked for among the shipped ones, then in the model's folder, and are otherwise exported, which needs torch.
"""

import logging
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from ekphra.models.config import DetectorConfig, EncoderConfig, GraphName, Tower
from ekphra.models.model import BUILT_IN, GRAPHS, Model
from ekphra.models.tensors import read_header
from ekphra.schema.errors import ModelError
from ekphra.system.extras import MissingExtraError, has_extra, how_to_install
from ekphra.system.files import cache_folder, digest, replacing

FORMAT = 1  # raise it when the same config gives a graph other inputs or outputs: folders' templates then lapse
SHIPPED = BUILT_IN / GRAPHS
WEIGHT = "weight/"  # before a tensor's name, it names the input that takes the tensor

# Fields of a config that no graph depends on.
SETTINGS = {"name", "revision", "threshold", "same_object", "low_confidence", "likelihood", "calibration", "unasked"}
SETTINGS |= {"weight", "least", "verbatim", "repeats"}
# Networks that depend on no other, and on which no other depends.
SEPARATE = ("student", "detector", "reranker")
# The lists of the vocabulary whose lengths a network depends on.
LISTS = {"detector": ["labels"], "attributes": ["attributes"], "decoder": ["words", "labels"], "reranker": ["phrases"]}

log = logging.getLogger(__name__)


def tower_template(config: EncoderConfig, tower: Tower) -> Path:
    name = tower_template_name(config, tower)
    return _find(name) or _export(config, name, [tower])


def head_template(model: Model, graph: GraphName) -> Path:
    if found := _find(name := head_template_name(model, graph), model.folder):
        return found
    missing = [one for one in graph_names(model) if not _find(head_template_name(model, one), model.folder)]
    return _export(model, name, missing)  # together, as starting an export costs more than a small graph does


def write_templates(model: Model, folder: Path) -> None:
    """Put the model's templates in its folder, so that it runs without torch."""
    (folder / GRAPHS).mkdir(exist_ok=True)
    for template in (head_template(model, graph) for graph in graph_names(model)):
        with replacing(folder / GRAPHS / template.name) as partial:
            shutil.copyfile(template, partial)


def graph_names(model: Model) -> list[GraphName]:
    config = model.config
    present: dict[GraphName, object] = {
        "student": config.student,
        "detector": isinstance(config.detector, DetectorConfig),
        "attributes": config.attributes,
        "decoder_start": True,
        "decoder_step": True,
        "reranker": config.reranker,
    }
    return [graph for graph, network in present.items() if network]


def tower_template_name(config: EncoderConfig, tower: Tower) -> str:
    return f"{tower}-{digest(FORMAT, config.name, config.revision, config.side)}.onnx"


def head_template_name(model: Model, graph: GraphName) -> str:
    """It is equal for models whose networks differ only in their weights' values."""
    network, config = graph.partition("_")[0], _architecture(model.config)
    others = config.keys() - {"encoder", network} if network in SEPARATE else SEPARATE
    parts = sorted((part, value) for part, value in config.items() if part not in others)
    tensors = read_header(model.weights).items()
    shapes = sorted((name, tensor["shape"]) for name, tensor in tensors if name.startswith(f"{network}."))
    lengths = [len(getattr(model.vocabulary, name)) for name in LISTS.get(network, [])]
    return f"{graph}-{digest(FORMAT, parts, shapes, lengths)}.onnx"


def _architecture(config: Any) -> Any:
    """Fields at their defaults are left out, so that a new field leaves earlier folders' templates valid."""
    if not is_dataclass(config):
        return config
    own = {one.name: (getattr(config, one.name), one.default) for one in fields(config) if one.name not in SETTINGS}
    return {
        name: _architecture(value)
        for name, (value, default) in sorted(own.items())
        if _architecture(value) != _architecture(default)
    }


def _find(name: str, model_folder: Path | None = None) -> Path | None:
    folders = [SHIPPED, *([model_folder / GRAPHS] if model_folder else []), _exported()]
    return next((folder / name for folder in folders if (folder / name).exists()), None)


def _exported() -> Path:
    """The cache of templates that were exported from the networks' code as it now is."""
    return cache_folder() / "templates" / _code_digest()


@cache
def _code_digest() -> str:
    package = Path(__file__).parent.parent
    sources = [package / "export.py", package / "runtimes/rewrites.py", *sorted(package.glob("networks/*.py"))]
    return digest([source.read_bytes() for source in sources])


def _export(source: EncoderConfig | Model, name: str, graphs: Sequence[str]) -> Path:
    """A child process exports them, so that this one never holds torch."""
    title, folder = source.id if isinstance(source, Model) else source.name, _exported()
    if not has_extra("gpu"):
        raise MissingExtraError(f"{title} has no graphs for the CPU, and making them needs {how_to_install('train')}")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{name}.lock"), tempfile.TemporaryDirectory(dir=folder) as scratch:
        if (folder / name).exists():
            return folder / name
        log.info("Exporting the graphs of %s. This happens once.", title)
        if isinstance(source, Model):
            source.save(Path(scratch))
        given = scratch if isinstance(source, Model) else msgspec.json.encode(source).decode()
        script = "import sys, ekphra.export; ekphra.export.on_demand(*sys.argv[1:])"
        command = [sys.executable, "-P", "-c", script, str(folder), given, *graphs]
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if child.returncode:
        log.debug(child.stderr)
        reason = child.stderr.strip().rpartition("\n")[2] if child.returncode > 0 else "killed; is memory short?"
        raise ModelError(f"{title} couldn't be exported: {reason}")
    return folder / name
