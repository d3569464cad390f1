"""Where an image's time goes, and how near the encoder comes to the processor's limit. Every core is kept busy."""

import time
from collections import Counter
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ekphra
from ekphra.config import EncoderConfig
from ekphra.images import read_pixels
from ekphra.parallel import map_batches
from ekphra.runtimes import usable_cores
from ekphra.runtimes.onnx import onnxruntime

DEPTH = 12  # of both built-in transformer encoders


def seconds_each(work, items) -> np.ndarray:
    def run(batch):
        start = time.thread_time()
        work(*batch)
        return [time.thread_time() - start]

    return np.array(list(map_batches(run, items, 1, usable_cores())))


def peak() -> float:
    """A core's 8-bit operations a second, on the best of several sizes of matrix product."""

    def rate(rows: int, side: int) -> float:
        weights = numpy_helper.from_array(np.ones((side, side), np.int8), "w")
        x, y = map(helper.make_tensor_value_info, "xy", (TensorProto.UINT8, TensorProto.INT32), (None, None))
        graph = helper.make_graph([helper.make_node("MatMulInteger", ["x", "w"], ["y"])], "peak", [x], [y], [weights])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
        session, inputs = onnxruntime.InferenceSession(model.SerializeToString(), options), np.ones((rows, side), "u1")
        return 2 * rows * side**2 / np.median(seconds_each(lambda _: session.run(None, {"x": inputs}), range(40)))

    return max(rate(rows, side) for rows in (192, 1536) for side in (768, 1536))


def operations(encoder: EncoderConfig) -> float:
    """In the matrix products of an image."""
    cells, width = encoder.grid**2, encoder.width
    return DEPTH * cells * (24 * width**2 + 4 * cells * width) + 6 * encoder.side**2 * width


def profile(photos: list[Path], model: str) -> None:
    captioner, times = ekphra.Captioner(model, device="cpu"), Counter()
    encoder = captioner.model.config.backbone
    graph, pixels = captioner.runtime.encoder(encoder), [read_pixels(path, encoder.side)[None] for path in photos]
    times["reading"] = seconds_each(lambda path: read_pixels(path, encoder.side), photos).mean()
    times["network"] = seconds_each(graph, pixels).mean()
    items = list(map(ekphra.Request, photos))
    for stage in captioner.stages:
        inputs, items = items, []
        times[stage.name] = seconds_each(lambda one, run=stage, made=items: made.extend(run([one])), inputs).mean()
    print(f"{model}, ms of a core:", ", ".join(f"{name} {1000 * seconds:.1f}" for name, seconds in times.items()))
    rate, most = operations(encoder) / times["network"], peak()
    print(f"{model}, the encoder's network: {rate / 1e9:.0f} of a core's {most / 1e9:.0f} GOPS, {rate / most:.0%}")
