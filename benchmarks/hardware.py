"""Where an image's time goes, and how near the encoder comes to the processor's limit. Every core is kept busy."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ekphra
from ekphra.images.decode import read_pixels
from ekphra.models.config import EncoderConfig
from ekphra.runtimes.onnx import onnxruntime
from ekphra.system.parallel import map_batches

DEPTH = 12  # of both built-in transformer encoders
SIDE = 1536


def seconds(work, *arguments) -> float:
    start = time.thread_time()
    work(*arguments)
    return time.thread_time() - start


def multiplier():
    """A call that multiplies two large 8-bit matrices, which is the most that a core can do."""
    weights = numpy_helper.from_array(np.ones((SIDE, SIDE), np.int8), "w")
    x, y = map(helper.make_tensor_value_info, "xy", (TensorProto.UINT8, TensorProto.INT32), (None, None))
    graph = helper.make_graph([helper.make_node("MatMulInteger", ["x", "w"], ["y"])], "peak", [x], [y], [weights])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"x": np.ones((SIDE, SIDE), np.uint8)})


def operations(encoder: EncoderConfig) -> float:
    """In the matrix products of an image."""
    cells, width = encoder.grid**2, encoder.width
    return DEPTH * cells * (24 * width**2 + 4 * cells * width) + 6 * encoder.side**2 * width


def profile(photos: list[Path], model: str) -> None:
    """The parts take turns on each image, so that a drift in the machine's speed touches all alike."""
    captioner, multiply = ekphra.Captioner(model, device="cpu"), multiplier()
    encoder = captioner.model.config.backbone
    network = captioner.runtime.encoder(encoder)

    def run(batch: list[Path]) -> list[dict[str, float]]:
        items, pixels = [ekphra.Request(batch[0])], read_pixels(batch[0], encoder.side)
        times = {"reading": seconds(read_pixels, batch[0], encoder.side), "network": seconds(network, pixels[None])}
        times["product"] = seconds(multiply)
        for stage in captioner.stages:
            start, items = time.thread_time(), stage(items)
            times[stage.name] = time.thread_time() - start
        return [times]

    runs = list(map_batches(run, photos, 1, captioner.threads))
    times = {name: np.median([one[name] for one in runs]) for name in runs[0]}
    rate, peak = operations(encoder) / times["network"], 2 * SIDE**3 / times.pop("product")
    print(f"{model}, ms of a core:", ", ".join(f"{name} {1000 * taken:.1f}" for name, taken in times.items()))
    print(f"{model}, the encoder's network: {rate / 1e9:.0f} of a core's {peak / 1e9:.0f} GOPS, {rate / peak:.0%}")
