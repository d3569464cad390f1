"""What runs the networks: ONNX Runtime in 8 bits on a CPU, and torch everywhere else."""

import contextlib
import ctypes
import functools
import logging
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Protocol

import joblib
import numpy as np

from ekphra.models.config import EncoderConfig, GraphName
from ekphra.models.model import Model
from ekphra.schema.device import Device
from ekphra.schema.features import Array
from ekphra.system.extras import has_extra, how_to_install, require_extra
from ekphra.system.files import cache_folder

GPU_BATCH = 16

Graph = Callable[..., Sequence[Array]]  # it also takes NumPy arrays

log = logging.getLogger(__name__)


class Runtime(Protocol):
    device: str  # as torch names it
    precision: str
    batch_size: int  # every call has exactly this many rows, so that no result depends on its batch
    arrays: ModuleType  # NumPy or torch
    steps_unseen: int  # that a search takes before it looks whether it has ended, which waits for the device

    def encoder(self, config: EncoderConfig) -> Graph: ...
    def text(self, config: EncoderConfig) -> Graph: ...
    def head(self, model: Model, name: GraphName) -> Graph: ...
    def place(self, array: np.ndarray) -> Array: ...
    def fetch(self, output: Array) -> np.ndarray: ...


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU limit."""
    return joblib.cpu_count()


def default_threads(runtime: Runtime) -> int:
    """A core each on a CPU. On a GPU they only read images and feed it, and each holds a batch."""
    return usable_cores() if runtime.batch_size == 1 else min(usable_cores(), 16)


def select_runtime(device: str = "auto") -> Runtime:
    """The 8-bit graphs on a CPU, unless full precision is asked for, and otherwise torch."""
    device = resolve(device)
    if device.kind == "cpu" and not device.full_precision:
        from ekphra.runtimes.onnx import OnnxRuntime

        return OnnxRuntime()

    require_extra("gpu", f"The device {device}")

    from ekphra.runtimes.torch import TorchRuntime

    half = device.kind == "cuda" and not device.full_precision
    return TorchRuntime(device.name, 1 if device.kind == "cpu" else GPU_BATCH, half)


def resolve(device: str) -> Device:
    """The device that auto stands for on this machine. Any other stays as it is."""
    device = Device(device)
    return device.moved(best_device()) if device.kind == "auto" else device


def best_device() -> str:
    driver = has_nvidia_driver()
    if not (driver or sys.platform == "darwin"):
        return "cpu"  # with no seconds spent on importing torch
    if not has_extra("gpu"):
        if driver:
            _tell_of_unused_gpu()
        return "cpu"

    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


@functools.cache
def _tell_of_unused_gpu() -> None:
    """Once a machine, or where the cache is read-only, once a process."""
    with contextlib.suppress(OSError):
        if (told := cache_folder() / "told-of-unused-gpu").exists():
            return
        told.touch()
    log.warning("Running on the CPU. This machine has an NVIDIA GPU, which needs %s", how_to_install("gpu"))


def padded(rows: Sequence[np.ndarray], runtime: Runtime) -> np.ndarray:
    """Stack the rows, repeating the last up to the runtime's batch size."""
    if runtime.batch_size == 1:
        return rows[0][None]
    return np.stack([*rows, *[rows[-1]] * (runtime.batch_size - len(rows))])


def run_rows(graph: Graph, rows: Sequence[np.ndarray], runtime: Runtime) -> list[tuple[np.ndarray, ...]]:
    """The outputs of a one-input graph, row by row."""
    if not rows:
        return []
    return fetch_rows(graph(padded(rows, runtime)), len(rows), runtime)


def fetch_rows(outputs: Sequence[Array], count: int, runtime: Runtime) -> list[tuple[np.ndarray, ...]]:
    return list(zip(*(runtime.fetch(output)[:count] for output in outputs), strict=True))
