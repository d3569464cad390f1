"""Fills a template with weights, and turns its products with them into 8-bit ones. It needs no calibration."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ekphra.runtimes.templates import WEIGHT

Weights = Callable[[str, Any], np.ndarray]  # a tensor's rows, by its name and an index
# What has a scale of its own: a product's whole input, each token, or each token that comes from a GELU.
# With one for the whole input, a loud token leaves the others a few levels.
Scaling = Literal["input", "token", "gelu"]

DATA = "weights.bin"  # beside the graph
PRODUCT_LEVELS = 64  # each side of zero. 7-bit weights can't overflow the 16-bit sums of processors without VNNI.
GELU_FLOOR, GELU_ZERO = 0.171, 32  # how far below zero a GELU goes, and the level that stands for zero
MICROSOFT = "com.microsoft"  # ONNX Runtime's own operators
TABLE_LEVELS = 127
LARGE_TABLE = 2**26  # values, from which an embedding is kept in 8 bits
ROWS = 8192  # that are read at once
ALIGNMENT = 4096  # of each tensor in the data file, which ONNX Runtime maps into memory


def quantise(rows: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric 8-bit values, and a scale for each row."""
    rows = rows.astype(np.float32, copy=False)
    scales = np.abs(rows).max(axis=1) / levels
    scales[scales < np.finfo(np.float32).tiny] = 1
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


def fill(template: Path, weights: Weights, path: Path, scaling: Scaling = "input", tied: bool = False) -> None:
    """Write a graph that runs by itself, a tensor at a time.

    A weight that is also an embedding stays in fp32, unless `tied`.
    """
    model = onnx.load_from_string(template.read_bytes())
    with path.with_name(DATA).open("wb") as data:
        _Filler(model.graph, weights, data, scaling, tied).run()
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    path.write_bytes(model.SerializeToString())


class _Filler:
    def __init__(self, graph: onnx.GraphProto, weights: Weights, data: BinaryIO, scaling: Scaling, tied: bool) -> None:
        self.graph, self.weights, self.data, self.scaling = graph, weights, data, scaling
        self.types = {one.name: one.type.tensor_type for one in graph.input if one.name.startswith(WEIGHT)}
        self.transposes = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
        self.gelus = {node.output[0] for node in graph.node if node.op_type == "Gelu"}
        self.exempt = set() if tied else {node.input[0] for node in graph.node if node.op_type == "Gather"}
        self.nodes: dict[str, NodeProto] = {}  # by their first output
        self.stored: set[str] = set()

    def run(self) -> None:
        graph = self.graph
        for node in graph.node:
            if not (self.replace_product(node) or self.replace_table(node)):
                self.nodes[node.output[0]] = node
        nodes, needed = list[NodeProto](), {output.name for output in graph.output}
        for node in reversed(self.nodes.values()):  # the quantised weights' transposes are left with no reader
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        for name in sorted(needed & self.types.keys()):
            self.store(name, self.read(name).astype(helper.tensor_dtype_to_np_dtype(self.types[name].elem_type)))
        inputs = [one for one in graph.input if one.name not in self.types]
        graph.CopyFrom(helper.make_graph(nodes[::-1], graph.name, inputs, graph.output, graph.initializer))

    def replace_product(self, node: NodeProto) -> bool:
        settings = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        plain = all(settings.get(name, value) == value for name, value in {"alpha": 1, "beta": 1, "transA": 0}.items())
        if node.op_type not in ("MatMul", "Gemm") or not plain:
            return False
        x, factor, *bias = node.input
        name = self.transposes.get(factor, factor)
        if len(self.shape(name)) != 2 or name in self.exempt:
            return False
        weight = self.product_weight(name, (factor != name) != bool(settings.get("transB")))
        if self.scaling == "gelu" and x in self.gelus:
            y = self.gelu_product(x, weight)
        else:
            y = self.token_product(x, weight) if self.scaling == "token" else self.product(x, weight)
        self.nodes[node.output[0]] = helper.make_node("Add" if bias else "Identity", [y, *bias], node.output)
        return True

    def product_weight(self, name: str, transposed: bool) -> str:
        """`transposed` says that the tensor has a row for each output, as torch keeps it."""
        if (weight := f"{name}/{'rows' if transposed else 'columns'}") not in self.stored:
            values, scales = quantise(self.read(name) if transposed else self.read(name).T, PRODUCT_LEVELS)
            self.store(weight, values.T)
            self.store(f"{weight}/scales", scales)
            self.store(f"{weight}/zeros", np.zeros(len(scales), np.int8))
        return weight

    def product(self, x: str, weight: str) -> str:
        """In the pattern that ONNX Runtime fuses into one kernel."""
        values, scale, zero = outputs = [f"{x}/{part}" for part in ("values", "scale", "zero")]
        self.nodes.setdefault(values, helper.make_node("DynamicQuantizeLinear", [x], outputs))
        sums = self.add("MatMulInteger", values, weight, zero, f"{weight}/zeros")
        return self.add("Mul", self.add("Cast", sums, to=TensorProto.FLOAT), self.add("Mul", scale, f"{weight}/scales"))

    def token_product(self, x: str, weight: str) -> str:
        largest = self.add("ReduceMax", self.add("Abs", x), self.constant([-1], np.int64))
        scale = self.add("Add", largest, self.constant(1e-6))
        return self.add("Mul", self.product(self.add("Div", x, scale), weight), scale)

    def gelu_product(self, x: str, weight: str) -> str:
        """GELU's floor is known, so a token's scale takes one pass over it, and rounding it one more."""
        last, zero = self.constant([-1], np.int64), self.constant(GELU_ZERO, np.uint8)
        scale = self.add("Div", self.add("ReduceMax", x, last), self.constant(255 - GELU_ZERO))
        scale = self.add("Max", scale, self.constant(GELU_FLOOR / GELU_ZERO))
        scales = self.add("Reshape", scale, last)
        values = self.add("QuantizeLinear", x, scales, self.add("Expand", zero, self.add("Shape", scales)), axis=-2)
        inputs = values, weight, self.constant(1), f"{weight}/scales", zero, f"{weight}/zeros"
        return self.add("Mul", self.add("MatMulIntegerToFloat", *inputs, domain=MICROSOFT), scale)

    def replace_table(self, node: NodeProto) -> bool:
        if node.op_type != "Gather" or np.prod(self.shape(node.input[0])) < LARGE_TABLE:
            return False
        name, ids = node.input
        values, scales = zip(*(quantise(rows, TABLE_LEVELS) for rows in self.chunks(name)), strict=True)
        rows = self.add("Gather", self.store(f"{name}/table", np.concatenate(values)), ids)
        scale = self.add("Gather", self.store(f"{name}/scales", np.concatenate(scales)[:, None]), ids)
        floats = self.add("Cast", rows, to=TensorProto.FLOAT)
        self.nodes[node.output[0]] = helper.make_node("Mul", [floats, scale], node.output)
        return True

    def shape(self, name: str) -> list[int]:
        """A weight's. Anything else has no dimensions."""
        return [side.dim_value for side in self.types[name].shape.dim] if name in self.types else []

    def read(self, name: str, index: Any = ...) -> np.ndarray:
        return self.weights(name.removeprefix(WEIGHT), index)

    def chunks(self, name: str) -> Iterator[np.ndarray]:
        count = self.shape(name)[0]
        return (self.read(name, slice(start, min(start + ROWS, count))) for start in range(0, count, ROWS))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """A node, unless there is an equal one. It gives the name of its output."""
        output = f"{operator}({', '.join(inputs)})"
        self.nodes.setdefault(output, helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: object, kind: type = np.float32) -> str:
        return self.store(f"{kind.__name__}({value})", np.array(value, kind))

    def store(self, name: str, array: np.ndarray) -> str:
        if name in self.stored:
            return name
        self.stored.add(name)
        if array.nbytes < ALIGNMENT:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        self.data.write(bytes(-self.data.tell() % ALIGNMENT))
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = self.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": DATA, "offset": self.data.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(np.ascontiguousarray(array).data)
        return name
