"""Rewrites a reader's graph so that the products with its weights use 8-bit integers, which suit a CPU.

Each token and each row of a weight gets its own scale. That alone is not enough, since a few of a token's
values are far larger than the rest, and leave those only a few levels. So the token and the weight are first
turned by the same rotation, which spreads the large values out and leaves the product as it is.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

_BLOCK = 64  # A rotation mixes at most this many neighbouring values.
# The levels on each side of zero. With more for the tokens, sums would overflow on CPUs that lack VNNI.
_TOKEN_LEVELS = 63
_WEIGHT_LEVELS = 127
_ZERO = 64  # Tokens are unsigned.


def use_eight_bits(path: Path) -> None:
    """Rewrites the graph in this file, whose other weights stay in the file beside it."""
    model = onnx.load(path, load_external_data=False)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    writer = _Writer()
    for node in model.graph.node:
        is_layer = node.op_type == "Gemm" and node.input[1] in weights
        # The head has only a row for each label, so it costs nothing to keep exact.
        if is_layer and min(weights[node.input[1]].dims) > 3:
            weight = weights.pop(node.input[1])
            matrix = onnx.numpy_helper.to_array(weight, str(path.parent))
            writer.add_layer(node, matrix if _transposes(node) else matrix.T)
            model.graph.initializer.remove(weight)
        else:
            writer.nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(writer.nodes)
    model.graph.initializer.extend(writer.constants)
    path.write_bytes(model.SerializeToString())


def _transposes(layer: Any) -> bool:
    """Whether a linear layer transposes its weight. The exporter may have done that already."""
    return any(setting.name == "transB" and setting.i for setting in layer.attribute)


def _rotation(width: int) -> NDArray[np.float32]:
    """Returns a Hadamard matrix that divides this width. It is symmetric, and is its own inverse."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(width, _BLOCK):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / math.sqrt(2)
    return matrix.astype(np.float32)


class _Writer:
    """Collects the nodes of the new graph, and the constants that they need."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._step = self._constant(np.array(1 / _TOKEN_LEVELS, np.float32))
        self._zero = self._constant(np.array(_ZERO, np.uint8))
        self._rounded: dict[str, tuple[str, str]] = {}  # Queries, keys and values share their input.

    def add_layer(self, layer: Any, weight: NDArray[np.float32]) -> None:
        """Adds the nodes that replace a linear layer. Its weight is [output, input], as in torch."""
        tokens, _, *bias = layer.input  # The exporter leaves out a bias of zeros.
        rotation = _rotation(weight.shape[1])
        turned = (weight.reshape(-1, len(rotation)) @ rotation).reshape(weight.shape)
        steps = np.maximum(np.abs(turned).max(axis=1), 1e-12) / _WEIGHT_LEVELS
        integers = np.round(turned.T / steps).astype(np.int8)
        if tokens not in self._rounded:
            self._rounded[tokens] = self._round(tokens, weight.shape[1])
        rounded, scales = self._rounded[tokens]
        operands = (rounded, self._constant(integers), self._step, self._constant(steps))
        product = self._node("MatMulIntegerToFloat", *operands, self._zero, domain="com.microsoft")
        scaled = self._node("Mul", product, scales)
        self.nodes.append(onnx.helper.make_node("Add" if bias else "Identity", [scaled, *bias], layer.output))

    def _round(self, tokens: str, width: int) -> tuple[str, str]:
        """Adds the nodes that turn tokens and round them. Returns the integers and each token's scale."""
        rotation = _rotation(width)
        blocks = self._node("Reshape", tokens, self._constant(np.array([-1, len(rotation)])))
        turned_blocks = self._node("MatMul", blocks, self._constant(rotation))
        turned = self._node("Reshape", turned_blocks, self._constant(np.array([-1, width])))
        largest = self._node("ReduceMax", self._node("Abs", turned), self._constant(np.array([1])))
        scales = self._node("Max", largest, self._constant(np.array(1e-12, np.float32)))
        rounded = self._node("QuantizeLinear", self._node("Div", turned, scales), self._step, self._zero)
        return rounded, scales

    def _node(self, operator: str, *inputs: str, domain: str | None = None) -> str:
        output = f"int8_value_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [output], domain=domain))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"int8_constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(value, name))
        return name
