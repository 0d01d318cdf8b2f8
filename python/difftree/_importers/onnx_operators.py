"""Translate single ONNX nodes into calls of a native NetworkBuilder."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arguments import Array
from .onnx_reductions import convolve, fill_padding, list_windows, reduce_groups

#: Operators that only rearrange entries: of every operand for Concat, else of the first.
_LAYOUT_OPERATORS = {
    *("Concat", "Flatten", "Gather", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
#: Operators that are evaluated when all their operands are constants.
_FOLDABLE_OPERATORS = _LAYOUT_OPERATORS | {
    "Add",
    "Cast",
    "Constant",
    "Div",
    "MatMul",
    "Mul",
    "Neg",
    "Sqrt",
    "Sub",
    *("Max", "Mean", "Min", "Sum"),
}
REAL_TYPES = (1, 11)  # FLOAT and DOUBLE in TensorProto.


@dataclass(frozen=True)
class TracedTensor:
    """A tensor that depends on the input, with its entries in row-major order."""

    values: _core.NetworkBuilder.Values
    shape: tuple[int, ...]


Tensor: TypeAlias = TracedTensor | NDArray[Any]
_Attributes: TypeAlias = dict[str, Any]


def _require_constant(tensor: Tensor) -> Array:
    if isinstance(tensor, TracedTensor):
        raise ValueError("an operand that must be constant depends on the input")
    return np.asarray(tensor, dtype=float)


def _spread_channels(constants: Tensor, shape: tuple[int, ...]) -> Array:
    """One constant per channel, broadcast to a shape (rows, channels, ...)."""
    return np.broadcast_to(_require_constant(constants).reshape(-1, *[1] * (len(shape) - 2)), shape)


def _make_indices(shape: tuple[int, ...], first: int = 0) -> NDArray[np.int64]:
    return np.arange(first, first + math.prod(shape), dtype=np.int64).reshape(shape)


def _change_unit_axes(node: Any, x: NDArray[Any], axes: Any = None) -> NDArray[Any]:
    """Squeeze or Unsqueeze. The reference evaluator requires sorted axes, unlike the standard."""
    axes = next((attribute.ints for attribute in node.attribute if attribute.name == "axes"), axes)
    axes = () if axes is None else tuple(np.ravel(axes).tolist())
    return np.squeeze(x, axes or None) if node.op_type == "Squeeze" else np.expand_dims(x, axes)


class NodeTranslator:
    """Translates nodes into calls of a native NetworkBuilder."""

    def __init__(self, inputs: int, opsets: dict[str, int], batch_size: int) -> None:
        self.builder = _core.NetworkBuilder(inputs)
        self.opsets = opsets
        self.batch_size = batch_size
        self.has_variable_batch = False
        self.operators: dict[str, Callable[..., Tensor]] = {
            "Abs": lambda _, x: self.relu(x, -1.0),
            "Add": lambda _, a, b: self.add(a, b, 1.0),
            "BatchNormalization": self.normalize_batch,
            "Cast": self.cast,
            "Clip": self.clip,
            "Div": lambda _, a, b: self.apply_step(a, "divide", b),
            "Dropout": self.dropout,
            "Gemm": self.gemm,
            "LeakyRelu": lambda attributes, x: self.relu(x, attributes.get("alpha", 0.01)),
            "MatMul": lambda _, a, b: self.matmul(a, b),
            "Mul": lambda _, a, b: self.multiply(a, b),
            "Neg": lambda _, x: self.apply_step(x, "multiply", np.array(-1.0)),
            "Relu": lambda _, x: self.relu(x, 0.0),
            "Scaler": self.apply_scaler,
            "Shape": self.get_shape,
            "Sub": lambda _, a, b: self.add(a, b, -1.0),
            "AveragePool": functools.partial(self.pool, "Mean"),
            "Conv": self.convolve,
            "GlobalAveragePool": functools.partial(self.pool_globally, "Mean"),
            "GlobalMaxPool": functools.partial(self.pool_globally, "Max"),
            "MaxPool": functools.partial(self.pool, "Max"),
            "PRelu": self.prelu,
        }
        for kind in ("Max", "Mean", "Min", "Sum"):
            self.operators[kind] = functools.partial(self.reduce_operands, kind)
            self.operators[f"Reduce{kind}"] = functools.partial(self.reduce_axes, kind)

    def supports(self, node: Any) -> bool:
        domains = ("ai.onnx.ml",) if node.op_type == "Scaler" else ("", "ai.onnx")
        return node.domain in domains and (
            node.op_type in self.operators or node.op_type in _FOLDABLE_OPERATORS
        )

    def translate(self, node: Any, operands: list[Any]) -> list[Tensor]:
        from onnx.helper import get_attribute_value

        if node.op_type in _FOLDABLE_OPERATORS and not any(
            isinstance(x, TracedTensor) for x in operands
        ):
            return self.evaluate(node, operands)
        if node.op_type in _LAYOUT_OPERATORS:
            return self.rearrange(node, operands)
        if node.op_type not in self.operators:
            raise ValueError("this operator is not piecewise linear")
        attributes = {
            attribute.name: get_attribute_value(attribute) for attribute in node.attribute
        }
        if "axis" in attributes:
            raise ValueError("broadcasting along an axis, as before opset 7, is not supported")
        return [self.operators[node.op_type](attributes, *operands)]

    def evaluate(self, node: Any, operands: list[Any]) -> list[Any]:
        """Evaluate one node on arrays with the onnx package's reference implementation."""
        from onnx import helper
        from onnx.reference import ReferenceEvaluator

        if node.op_type in ("Squeeze", "Unsqueeze"):
            return [_change_unit_axes(node, *operands)]
        feeds = {f"in{i}": x for i, x in enumerate(operands) if x is not None}
        inputs = [f"in{i}" if x is not None else "" for i, x in enumerate(operands)]
        outputs = [f"out{i}" for i in range(len(node.output))]
        single_node = helper.make_node(node.op_type, inputs, outputs)
        single_node.attribute.extend(node.attribute)
        make_untyped = helper.make_empty_tensor_value_info
        graph = helper.make_graph(
            [single_node], "node", [*map(make_untyped, feeds)], [*map(make_untyped, outputs)]
        )
        return list(ReferenceEvaluator(graph, opsets=self.opsets).run(None, feeds))

    def rearrange(self, node: Any, operands: list[Any]) -> list[Tensor]:
        """Apply a layout operator to the entries' indices, then gather by the result."""
        count = len(operands) if node.op_type == "Concat" else 1
        if any(isinstance(x, TracedTensor) for x in operands[count:]):
            raise ValueError("a shape or an index depends on the input")
        if node.op_type == "Reshape" and len(operands) == 2:
            operands = [operands[0], self.reduce_batch_axis(operands[1], operands[0].shape)]
        parts, indices, total = [], [], 0
        for tensor in operands[:count]:
            parts.append(self.broadcast(tensor, tensor.shape))
            indices.append(_make_indices(tensor.shape, total))
            total += len(parts[-1])
        entries = self.builder.concatenate(parts)
        return [
            TracedTensor(
                self.builder.select(entries, rearranged.ravel().tolist()), rearranged.shape
            )
            for rearranged in self.evaluate(node, indices + operands[count:])
        ]

    def reduce_batch_axis(self, target: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """The target of a Reshape of one row of this `shape`, where it hard-codes a batch size."""
        axes = np.flatnonzero((target > 0) & (target % self.batch_size == 0))
        is_for_one_row = target.min(initial=1) > 0 and target.prod() == math.prod(shape)
        if is_for_one_row or not axes.size or (target[: axes[0]] != 1).any():
            return target
        reduced = target.copy()
        reduced[axes[0]] //= self.batch_size
        return reduced

    def broadcast(self, tensor: Tensor, shape: tuple[int, ...]) -> _core.NetworkBuilder.Values:
        if math.prod(shape) > _core.max_hidden_units:
            raise ValueError(f"a tensor of shape {shape} has too many entries")
        if not isinstance(tensor, TracedTensor):
            return self.builder.constants(
                np.broadcast_to(_require_constant(tensor), shape).flatten()
            )
        indices = np.broadcast_to(_make_indices(tensor.shape), shape)
        return self.builder.select(tensor.values, indices.ravel().tolist())

    def apply_step(self, x: Tensor, kind: str, constants: Tensor) -> TracedTensor:
        shape = np.broadcast_shapes(x.shape, constants.shape)
        values = self.broadcast(x, shape)
        numbers = np.broadcast_to(_require_constant(constants), shape).flatten()
        step = _core.ColumnStep(_core.StepKind[kind], numbers)
        return TracedTensor(self.builder.apply(values, step), shape)

    def add(self, a: Tensor, b: Tensor, factor: float) -> TracedTensor:
        shape = np.broadcast_shapes(a.shape, b.shape)
        values = self.builder.add(self.broadcast(a, shape), self.broadcast(b, shape), factor)
        return TracedTensor(values, shape)

    def multiply(self, a: Tensor, b: Tensor) -> TracedTensor:
        x, factors = (a, b) if isinstance(a, TracedTensor) else (b, a)
        return self.apply_step(x, "multiply", factors)

    def relu(self, x: Tensor, negative_slope: float) -> TracedTensor:
        return TracedTensor(self.builder.relu(self.broadcast(x, x.shape), negative_slope), x.shape)

    def prelu(self, _: _Attributes, x: Tensor, slopes: Tensor) -> TracedTensor:
        positive = self.relu(x, 0.0)
        negative = self.apply_step(self.add(x, positive, -1.0), "multiply", slopes)
        return self.add(positive, negative, 1.0)

    def reduce_operands(self, kind: str, _: _Attributes, *operands: Tensor) -> TracedTensor:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        values = self.builder.concatenate([self.broadcast(x, shape) for x in operands])
        groups = _make_indices((len(operands), math.prod(shape))).T
        return TracedTensor(reduce_groups(self.builder, values, groups, kind), shape)

    def reduce_axes(
        self, kind: str, attributes: _Attributes, x: Tensor, axes: Any = None
    ) -> Tensor:
        axes = attributes.get("axes", [] if axes is None else _require_constant(axes))
        if not len(axes) and attributes.get("noop_with_empty_axes", 0):
            return x
        axes = tuple(map(int, axes)) or tuple(range(len(x.shape)))
        if self.has_variable_batch and x.shape[:1] == (1,) and {0, -len(x.shape)} & set(axes):
            raise ValueError("a reduction over the batch axis makes the rows depend on each other")
        indices = _make_indices(x.shape)
        shape = indices.sum(axes, keepdims=bool(attributes.get("keepdims", 1))).shape
        groups = np.moveaxis(indices, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
        return TracedTensor(
            reduce_groups(self.builder, self.broadcast(x, x.shape), groups, kind), shape
        )

    def pool(self, kind: str, attributes: _Attributes, x: Tensor) -> TracedTensor:
        windows = list_windows(attributes, x.shape, attributes["kernel_shape"])
        values = self.broadcast(x, x.shape)
        if attributes.get("count_include_pad", 0):
            if attributes.get("ceil_mode", 0):
                raise ValueError("count_include_pad with ceil_mode is not supported")
            values, windows = fill_padding(self.builder, values, windows)
        pooled = reduce_groups(self.builder, values, windows.reshape(-1, windows.shape[-1]), kind)
        return TracedTensor(pooled, (1, *windows.shape[:-1]))

    def pool_globally(self, kind: str, _: _Attributes, x: Tensor) -> TracedTensor:
        return self.pool(kind, {"kernel_shape": x.shape[2:]}, x)

    def convolve(
        self, attributes: _Attributes, x: Tensor, weights: Tensor, bias: Tensor | None = None
    ) -> TracedTensor:
        filters = _require_constant(weights)
        windows = list_windows(attributes, x.shape, filters.shape[2:])
        values = self.broadcast(x, x.shape)
        values = convolve(self.builder, values, windows, filters, attributes.get("group", 1))
        result = TracedTensor(values, (1, len(filters), *windows.shape[1:-1]))
        if bias is None:
            return result
        return self.apply_step(result, "add", _spread_channels(bias, result.shape))

    def matmul(self, a: Tensor, b: Tensor) -> TracedTensor:
        on_left = isinstance(a, TracedTensor)
        x, weights = (a, _require_constant(b)) if on_left else (b, _require_constant(a).T)
        axis = -1 if on_left or len(x.shape) == 1 else -2
        if weights.ndim not in (1, 2) or not x.shape or math.prod(x.shape) != x.shape[axis]:
            raise ValueError(f"only a vector times a matrix is supported, not {a.shape} {b.shape}")
        shape = list(x.shape)
        shape[axis : axis + 1 or None] = weights.shape[1:]
        matrix = weights.reshape(len(weights), -1)
        return TracedTensor(self.builder.multiply(self.broadcast(x, x.shape), matrix), tuple(shape))

    def gemm(
        self, attributes: _Attributes, a: Tensor, b: Tensor, c: Tensor | None = None
    ) -> Tensor:
        def transpose_if(x: Tensor, flag: str) -> Tensor:
            if not attributes.get(flag, 0):
                return x
            # The order of a vector's entries stays the same, and matmul rejects any other shape.
            return TracedTensor(x.values, x.shape[::-1]) if isinstance(x, TracedTensor) else x.T

        product = self.matmul(transpose_if(a, "transA"), transpose_if(b, "transB"))
        product = self.apply_step(product, "multiply", np.array(attributes.get("alpha", 1.0)))
        return product if c is None else self.add(product, c, attributes.get("beta", 1.0))

    def apply_scaler(self, attributes: _Attributes, x: Tensor) -> Tensor:
        centred = self.apply_step(x, "subtract", np.array(attributes.get("offset", 0.0)))
        return self.apply_step(centred, "multiply", np.array(attributes.get("scale", 1.0)))

    def normalize_batch(self, attributes: _Attributes, x: Tensor, *statistics: Tensor) -> Tensor:
        if attributes.get("training_mode", 0) or len(x.shape) < 2:
            raise ValueError("only inference on a tensor (rows, channels, ...) is supported")
        scale, bias, mean, variance = (_spread_channels(each, x.shape) for each in statistics)
        values = self.broadcast(x, x.shape)
        mean, variance = mean.flatten(), variance.flatten()
        values = self.builder.normalize(values, mean, variance, attributes.get("epsilon", 1e-5))
        return self.apply_step(
            self.apply_step(TracedTensor(values, x.shape), "multiply", scale), "add", bias
        )

    def clip(self, attributes: _Attributes, x: Tensor, lo: Any = None, hi: Any = None) -> Tensor:
        for kind, limit in (
            ("at_least", attributes.get("min", lo)),
            ("at_most", attributes.get("max", hi)),
        ):
            # Exporters write the largest float for a side that has no limit.
            if limit is not None and not abs(_require_constant(limit)) >= np.finfo(np.float32).max:
                x = self.apply_step(x, kind, _require_constant(limit))
        return x

    def cast(self, attributes: _Attributes, x: Tensor) -> Tensor:
        if attributes["to"] not in REAL_TYPES:
            raise ValueError("only a cast to float or double is supported")
        return x

    def dropout(self, _: _Attributes, x: Tensor, ratio: Any = None, training: Any = None) -> Tensor:
        if training is not None and _require_constant(training):
            raise ValueError("dropout in training mode is random")
        return x

    def get_shape(self, attributes: _Attributes, x: Tensor) -> Tensor:
        return np.array(x.shape[attributes.get("start", 0) : attributes.get("end")], dtype=np.int64)
