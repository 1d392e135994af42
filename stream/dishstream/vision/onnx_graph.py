"""Builds ONNX graphs node by node, for exact control over which tensors are quantised."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dishstream.photos.decode import INPUT_SIZE
from dishstream.vision.arrays import Array

INPUT_NAME = "pixels"
_GPTQ_DAMPING = 0.05
_GPTQ_GROUP_SIZE = 576
_CONTRIB_OPS = {"FastGelu", "MatMulIntegerToFloat", "MultiHeadAttention", "QLinearAdd", "QLinearAveragePool"}


class GraphBuilder:
    """Builds a graph whose input is uint8 RGB of shape (photo_count, INPUT_SIZE, INPUT_SIZE, 3).

    The `add_` methods return the name of their output tensor. A string operand is such a name, and any other
    operand becomes a constant. `max_weight` is the largest magnitude of a quantised weight.
    """

    def __init__(self, max_weight: int) -> None:
        self._max_weight = max_weight
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        output = f"{op_type}_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        domain = "com.microsoft" if op_type in _CONTRIB_OPS else None
        self._nodes.append(helper.make_node(op_type, names, [output], domain=domain, **attributes))
        return output

    def quantize_weights(self, weights: Array, inputs: Array | None = None) -> tuple[Array, Array]:
        """Return int8 weights and the scale of each output channel, which is the first axis.

        If calibration `inputs` of shape (row_count, input_dim) are given, weights are rounded with GPTQ.
        """
        rows = weights.reshape(len(weights), -1)
        scales = np.maximum(np.abs(rows).max(axis=1), 1e-12) / self._max_weight
        scaled = rows / scales[:, None]
        rounded = np.rint(scaled) if inputs is None else _round_with_gptq(scaled, inputs, self._max_weight)
        return rounded.astype(np.int8).reshape(weights.shape), scales

    def add_linear(self, x: str, layer: Any) -> str:
        """Add a PyTorch linear layer, in float."""
        return self.add_node("Add", self.add_node("MatMul", x, layer.weight.numpy().T), layer.bias.numpy())

    def add_single_query_attention(
        self, query: Any, tokens: str, key: Array, value: Array, value_bias: Array, head_count: int
    ) -> str:
        """Add attention with one query per photo, in float. `key` and `value` are projection weights.

        Multiplying the query by the key weights, and projecting the values after they are mixed, avoids both
        per-token projections.
        """
        dim = len(key)
        head_queries = self.add_node(
            "Transpose", self.add_node("Reshape", query, [-1, head_count, dim // head_count]), perm=[1, 0, 2]
        )
        projected_queries = self.add_node(
            "MatMul", head_queries, key.reshape(head_count, -1, dim) / (dim // head_count) ** 0.5
        )
        scores = self.add_node(
            "MatMul", tokens, self.add_node("Transpose", projected_queries, perm=[1, 2, 0])
        )
        attention_weights = self.add_node(
            "Softmax", self.add_node("Transpose", scores, perm=[0, 2, 1]), axis=2
        )
        mixed = self.add_node("Transpose", self.add_node("MatMul", attention_weights, tokens), perm=[1, 0, 2])
        values = self.add_node("MatMul", mixed, value.reshape(head_count, -1, dim).transpose(0, 2, 1))
        return self.add_node(
            "Add", self.add_node("Flatten", self.add_node("Transpose", values, perm=[1, 0, 2])), value_bias
        )

    def add_normalized_input(self, mean: Array, std: Array) -> str:
        """Add the normalised input, of shape (photo_count, 3, INPUT_SIZE, INPUT_SIZE)."""
        x = self.add_node(
            "Cast", self.add_node("Transpose", INPUT_NAME, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT
        )
        return self.add_node("Div", self.add_node("Sub", x, mean), std)

    def serialize(self, output: str) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "tower",
            [
                helper.make_tensor_value_info(
                    INPUT_NAME, TensorProto.UINT8, ["photos", INPUT_SIZE, INPUT_SIZE, 3]
                )
            ],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
        return model

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self._constants)}"
        self._constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == np.float64 else array, name)
        )
        return name


def _round_with_gptq(weights: Array, inputs: Array, max_weight: int) -> Array:
    """Round with GPTQ (Frantar et al., 2022), within groups of adjacent inputs to bound the cost.

    Each weight's rounding error is compensated by the weights that follow it in the group.
    """
    columns = weights.T.astype(np.float64, order="C")
    inputs = inputs - inputs.mean(axis=0)
    for start in range(0, len(columns), _GPTQ_GROUP_SIZE):
        group, group_inputs = (
            columns[start : start + _GPTQ_GROUP_SIZE],
            inputs[:, start : start + _GPTQ_GROUP_SIZE],
        )
        covariance = (group_inputs.T @ group_inputs).astype(np.float64)
        covariance += np.eye(len(group)) * (_GPTQ_DAMPING * covariance.diagonal().mean() + 1e-6)
        cholesky_factor = np.linalg.cholesky(np.linalg.inv(covariance))
        errors = np.empty_like(group)
        for index, column in enumerate(group):
            compensated = column - cholesky_factor[index, :index] @ errors[:index]
            column[:] = np.rint(compensated).clip(-max_weight, max_weight)
            errors[index] = (compensated - column) / cholesky_factor[index, index]
    return columns.T
