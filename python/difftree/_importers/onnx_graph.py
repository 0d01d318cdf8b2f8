"""Import a piecewise-linear network from an ONNX graph, by tracing one row through it."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._arguments import PathLike
from .._base import wrap_native_model
from .._estimators.crisp import CrispModel
from .onnx_operators import REAL_TYPES, NodeTranslator, Tensor, TracedTensor
from .onnx_trees import has_tree_operator, import_tree_graph
from .training_rows import wrap_imported_model

__all__ = ["from_onnx"]

#: Operators that are supported as the last one of a graph.
_LINKS = {"Exp": _core.OutputLink.exponential, "Sigmoid": _core.OutputLink.logistic}
_MAX_BATCH_ENTRY_COUNT = 10**7
_REFERENCE_TOLERANCE = 1e-3  # The reference evaluator computes in single precision.


def _load_model(source: Any) -> Any:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise ImportError("from_onnx needs the onnx package: pip install onnx") from None
    if isinstance(source, onnx.ModelProto):
        return source
    try:
        return onnx.load(os.fspath(source))
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{os.fspath(source)!r} is not a valid ONNX model: {error}") from None


def _get_row_shape(graph_input: Any) -> tuple[int, ...]:
    """The shape of an input that holds one row. With two or more axes, the first is the batch."""
    tensor = graph_input.type.tensor_type
    shape = [axis.dim_value for axis in tensor.shape.dim]
    if len(shape) > 1 or shape == [0]:
        shape[0] = 1
    if tensor.elem_type not in REAL_TYPES or not tensor.HasField("shape") or min([1, *shape]) < 1:
        raise ValueError(
            f"ONNX input {graph_input.name!r} must be a float or double tensor whose axes, "
            "after the first, have fixed sizes"
        )
    return tuple(shape)


def _find_required_nodes(graph: Any) -> list[Any]:
    """The nodes that an output depends on. ONNX lists nodes in topological order."""
    required, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if required.intersection(node.output):
            required.update(name for name in node.input if name)
            nodes.append(node)
    return nodes[::-1]


def _translate_nodes(
    translator: NodeTranslator, nodes: list[Any], tensors: dict[str, Tensor]
) -> None:
    unsupported = sorted({node.op_type for node in nodes if not translator.supports(node)})
    if unsupported:
        raise ValueError(
            f"cannot import the ONNX operator {', '.join(unsupported)}: only networks made of "
            "dense, convolutional and pooling layers and ReLU-like activations are supported"
        )
    for node in nodes:
        try:
            operands = [tensors[name] if name else None for name in node.input]
            tensors.update(zip(node.output, translator.translate(node, operands), strict=False))
        except (ValueError, TypeError, LookupError, RuntimeError, AttributeError) as error:
            reason = f"{error} is not defined" if isinstance(error, KeyError) else error
            label = node.name or node.output[0]
            raise ValueError(
                f"cannot import ONNX {node.op_type} node {label!r}: {reason}"
            ) from None


def _iterate_constants(graph: Any) -> Iterator[tuple[str, Any]]:
    """The name and TensorProto of each initializer and Constant node."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant":
            tensors = (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            yield from zip(node.output, tensors, strict=False)


def _require_loaded_tensors(graph: Any) -> None:
    """The onnx package would resolve an external tensor against the working directory."""
    for name, tensor in _iterate_constants(graph):
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError(
                f"the external data of ONNX tensor {name!r} is not loaded: pass the path of the "
                "model, or call onnx.load_external_data_for_model first"
            )


def _list_batch_sizes(graph: Any) -> list[int]:
    """The batch sizes that Reshape nodes may have hard-coded, in the order to try them."""
    from onnx.numpy_helper import to_array

    reshapes = [node for node in graph.node if node.op_type == "Reshape"]
    constants = dict(_iterate_constants(graph))
    shapes = [item.type.tensor_type.shape.dim for item in graph.input if item.name not in constants]
    if not reshapes or not shapes or len(shapes[0]) < 2:
        return [1]
    if shapes[0][0].dim_value > 0:
        return [shapes[0][0].dim_value]
    targets = [
        to_array(constants[name]) for n in reshapes for name in n.input[1:] if name in constants
    ]
    sizes = [int(target.flat[0]) for target in targets if target.size and target.flat[0] > 1]
    return [*sizes[:1], 1]


def _check_against_reference(
    model: Any, imported: CrispModel, shapes: dict[str, tuple[int, ...]], batch_size: int
) -> None:
    """Compare a full batch with onnx's evaluator: tracing one row assumes independent rows."""
    from onnx.helper import tensor_dtype_to_np_dtype
    from onnx.reference import ReferenceEvaluator

    if batch_size * imported.n_features_in_ > _MAX_BATCH_ENTRY_COUNT:
        raise ValueError(f"the ONNX graph's fixed batch size, {batch_size}, is too large")
    generator = np.random.default_rng(0)
    types = {item.name: item.type.tensor_type.elem_type for item in model.graph.input}
    feeds = {
        name: generator.normal(size=(batch_size, *shape[1:])).astype(
            tensor_dtype_to_np_dtype(types[name])
        )
        for name, shape in shapes.items()
    }
    actual = imported.predict(np.hstack([x.reshape(batch_size, -1) for x in feeds.values()]))
    expected = np.hstack(
        [np.reshape(y, (batch_size, -1)) for y in ReferenceEvaluator(model).run(None, feeds)]
    )
    if actual.size != expected.size or not np.allclose(
        actual.ravel(),
        expected.ravel(),
        rtol=0,
        atol=_REFERENCE_TOLERANCE * (1 + np.abs(expected).max()),
    ):
        raise ValueError(
            f"the ONNX graph has a fixed batch size of {batch_size}, and does not apply one "
            "function to each row; export it with a batch size of 1"
        )


def _import_graph(model: Any, batch_size: int) -> CrispModel:
    from onnx.helper import make_node
    from onnx.numpy_helper import to_array

    graph = model.graph
    tensors: dict[str, Tensor] = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    shapes = {item.name: _get_row_shape(item) for item in graph.input if item.name not in tensors}
    if not shapes or not graph.output:
        raise ValueError("the ONNX graph has no inputs or no outputs")
    opsets = {entry.domain.replace("ai.onnx", ""): entry.version for entry in model.opset_import}
    sizes = [math.prod(shape) for shape in shapes.values()]
    translator = NodeTranslator(min(sum(sizes), 2**62), {"": opsets.get("", 1)}, batch_size)
    first_axes = [
        item.type.tensor_type.shape.dim[:1] for item in graph.input if item.name in shapes
    ]
    translator.has_variable_batch = any(
        axis.dim_value != 1 for axes in first_axes for axis in axes
    ) and any(len(shape) > 1 for shape in shapes.values())
    builder, first = translator.builder, 0
    for (name, shape), size in zip(shapes.items(), sizes, strict=True):
        tensors[name] = TracedTensor(
            builder.select(builder.inputs(), range(first, first + size)), shape
        )
        first += size
    nodes, columns = _find_required_nodes(graph), _core.ForeignColumns([], True)
    if len(graph.output) == 1 and nodes and nodes[-1].op_type in _LINKS and not nodes[-1].domain:
        columns.link = _LINKS[nodes[-1].op_type]
        nodes[-1] = make_node("Identity", nodes[-1].input, nodes[-1].output)
    _translate_nodes(translator, nodes, tensors)

    for output in graph.output:
        if output.name not in tensors:
            raise ValueError(f"ONNX output {output.name!r} is never computed")
    outputs = [tensors[output.name] for output in graph.output]
    values = builder.concatenate([translator.broadcast(x, x.shape) for x in outputs])
    # Converters create one input per DataFrame column, named after the column.
    columns.input_names = list(shapes) if len(shapes) == first > 1 else []
    imported = wrap_native_model(builder.finish(values, columns))
    if batch_size > 1:
        _check_against_reference(model, imported, shapes, batch_size)
    return imported


def from_onnx(path: PathLike | Any, X: Any = None) -> CrispModel:
    """Import a piecewise-linear network or a tree ensemble from ONNX.

    `path` is a file or an `onnx.ModelProto`. The graph's inputs, flattened without their batch axis
    and joined in order, become the model's inputs, and likewise its outputs. The model computes in
    double precision. The training rows `X` give it a box and a data domain; without them, it needs
    `bounds`. Any other operator raises ValueError, which names it.
    """
    model = _load_model(path)
    _require_loaded_tensors(model.graph)
    if has_tree_operator(model.graph):
        return wrap_imported_model(import_tree_graph(model.graph), X)
    *speculative_sizes, last_size = _list_batch_sizes(model.graph)
    for batch_size in speculative_sizes:
        with contextlib.suppress(ValueError):
            imported = _import_graph(model, batch_size)
            break
    else:
        imported = _import_graph(model, last_size)
    return wrap_imported_model(imported._model, X)
