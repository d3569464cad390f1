"""Filling a template gives what ONNX Runtime's own quantiser does."""

import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from ekphra.runtimes import quantisation
from ekphra.runtimes.onnx import open_graph
from ekphra.runtimes.templates import WEIGHT

W = WEIGHT + "w"
PRODUCTS = {
    "plain": [helper.make_node("MatMul", ["x", W], ["y"])],
    "gemm": [helper.make_node("Gemm", ["x", W], ["y"], transB=1)],
    "transposed": [helper.make_node("Transpose", [W], ["t"]), helper.make_node("MatMul", ["x", "t"], ["y"])],
}


def model_of(nodes, inputs, constants=()):
    kinds = {name: helper.np_dtype_to_tensor_dtype(one.dtype) for name, one in inputs.items()}
    given = [helper.make_tensor_value_info(name, kinds[name], one.shape) for name, one in inputs.items()]
    graph = helper.make_graph(
        nodes, "g", given, [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)


def filled(nodes, x, weight, **options):
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model_of(nodes, {"x": x, W: weight}), template := Path(scratch, "template.onnx"))
        quantisation.fill(template, lambda name, index: weight[index], graph := Path(scratch, "graph.onnx"), **options)
        return open_graph(graph)(x)[0]


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@settings(max_examples=12)
@given(st.sampled_from(sorted(PRODUCTS)), st.integers(1, 90), st.integers(1, 90), st.integers(0, 99))
def test_a_product_equals_that_of_onnx_runtimes_quantiser(form, inputs, outputs, seed):
    from onnxruntime.quantization import quantize_dynamic

    x, weight = normal(seed, 3, inputs), normal(seed + 1, inputs, outputs)
    weight[:, -1] *= seed % 2  # an output whose weights are all zero has no scale
    with tempfile.TemporaryDirectory() as scratch:
        whole = model_of(PRODUCTS["plain"], {"x": x}, [numpy_helper.from_array(weight, W)])
        quantize_dynamic(whole, path := Path(scratch, "graph.onnx"), per_channel=True, reduce_range=True)
        expected = open_graph(path)(x)[0]
    np.testing.assert_array_equal(filled(PRODUCTS[form], x, weight if form == "plain" else weight.T), expected)


@pytest.mark.parametrize("scaling", ["token", "gelu"])
def test_with_a_scale_a_token_a_loud_one_leaves_the_others_precise(scaling):
    x, weight = normal(0, 2, 64) * np.float32([[1], [2000]]), normal(1, 64, 64)
    nodes = [helper.make_node("Gelu", ["x"], ["g"]), helper.make_node("MatMul", ["g", W], ["y"])]
    exact = x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2 @ weight
    shared, own = (abs(filled(nodes, x, weight, scaling=one) - exact) for one in ("input", scaling))
    assert own[0].max() < 0.5 < shared[0].mean() and own[1].max() < 0.5 * 2000


def test_an_embedding_that_also_gives_the_logits_is_quantised_only_if_asked():
    nodes, ids, table = [helper.make_node("Gather", [W, "x"], ["rows"])], np.arange(3), normal(0, 20, 8)
    nodes += [helper.make_node("Gemm", ["rows", W], ["y"], transB=1)]
    exact, rounded = (abs(filled(nodes, ids, table, tied=tied) - table[ids] @ table.T).max() for tied in (False, True))
    assert exact < 1e-5 < rounded < 0.2


def test_a_large_embedding_is_kept_in_8_bits_and_read_in_parts(monkeypatch):
    monkeypatch.setattr(quantisation, "LARGE_TABLE", 100)
    monkeypatch.setattr(quantisation, "ROWS", 7)
    ids, table = np.array([0, 7, 19]), normal(0, 20, 8)
    assert 0 < abs(filled([helper.make_node("Gather", [W, "x"], ["y"])], ids, table) - table[ids]).max() < 0.02
