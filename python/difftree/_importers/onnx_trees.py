"""Import an ONNX graph that consists of one tree ensemble operator and simple steps around it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .sklearn_ensembles import append_tree

_TREE_OPERATORS = ("TreeEnsemble", "TreeEnsembleRegressor", "TreeEnsembleClassifier")
_FLOAT, _DOUBLE = 1, 11  # In TensorProto.
#: TreeEnsemble gives these attributes as indices, and the older operators as names.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LINKS = {"Exp": _core.OutputLink.exponential, "Sigmoid": _core.OutputLink.logistic}

#: The index of an input, and the steps that turn it into a column of the tree operator.
_Column = tuple[int, list[_core.ColumnStep]]


@dataclass
class _Nodes:
    """The nodes of all trees. Each tree lists its indices into these arrays, the root first."""

    trees: list[list[int]]
    modes: list[str]
    children: Any  # (2, nodes): where the test holds, and where it does not.
    columns: Any
    thresholds: Any
    leaf_weights: dict[int, list[tuple[int, float]]]  # Outputs, each with its weight.


def has_tree_operator(graph: Any) -> bool:
    return any(node.op_type in _TREE_OPERATORS for node in graph.node)


def _read_attributes(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value
    from onnx.numpy_helper import to_array

    attributes = {}
    for attribute in node.attribute:
        value = to_array(attribute.t) if attribute.HasField("t") else get_attribute_value(attribute)
        name = attribute.name.removesuffix("_as_tensor")
        attributes[name] = value.decode() if isinstance(value, bytes) else value
    return attributes


def _get_option(attributes: dict[str, Any], key: str, names: tuple[str, ...], default: str) -> str:
    value = attributes.get(key, default)
    return value if isinstance(value, str) else names[value]


def _read_listed_nodes(attributes: dict[str, Any], prefix: str) -> _Nodes:
    """For the older operators, whose nodes are identified by a tree id and a node id."""
    tree_ids = attributes["nodes_treeids"]
    indices = {
        key: i for i, key in enumerate(zip(tree_ids, attributes["nodes_nodeids"], strict=True))
    }
    modes = [mode.decode() for mode in attributes["nodes_modes"]]
    children = [
        [
            -1 if mode == "LEAF" else indices[tree, child]
            for tree, mode, child in zip(tree_ids, modes, attributes[key], strict=True)
        ]
        for key in ("nodes_truenodeids", "nodes_falsenodeids")
    ]
    trees, leaf_weights = defaultdict(list), defaultdict(list)
    for index, tree in enumerate(tree_ids):
        trees[tree].append(index)
    keys = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    for tree, node, output, weight in zip(*(attributes[key] for key in keys), strict=True):
        leaf_weights[indices[tree, node]].append((output, weight))
    columns, thresholds = attributes["nodes_featureids"], attributes["nodes_values"]
    return _Nodes(list(trees.values()), modes, children, columns, thresholds, leaf_weights)


def _read_indexed_nodes(attributes: dict[str, Any]) -> _Nodes:
    """For TreeEnsemble, whose splits and leaves have separate indices. A leaf may be shared, so
    each branch to one gets a node of its own."""
    modes = [_MODES[mode] for mode in attributes["nodes_modes"]]
    children = [list(attributes[f"nodes_{side}nodeids"]) for side in ("true", "false")]
    split_count, leaf_weights = len(modes), {}
    for nodes, side in zip(children, ("true", "false"), strict=True):
        for split in np.flatnonzero(attributes[f"nodes_{side}leafs"]):
            leaf, nodes[split] = nodes[split], len(modes)
            output, weight = attributes["leaf_targetids"][leaf], attributes["leaf_weights"][leaf]
            leaf_weights[len(modes)] = [(output, weight)]
            modes.append("LEAF")
    trees = [[root] for root in attributes["tree_roots"]]
    for tree in trees:
        for node in tree:  # It grows during the loop.
            if len(tree) > len(modes):
                raise ValueError("its nodes do not form a tree")
            tree += [nodes[node] for nodes in children if node < split_count]
    columns, thresholds = attributes["nodes_featureids"], attributes["nodes_splits"]
    return _Nodes(trees, modes, children, columns, thresholds, leaf_weights)


def _append_onnx_tree(
    ensemble: _core.ForeignEnsemble, nodes: _Nodes, tree: list[int], outputs: dict[int, int]
) -> None:
    """`outputs` maps the operator's outputs to the model's, and omits those that are not used."""
    local_indices = {node: index for index, node in enumerate(tree)}
    children = np.full((2, len(tree)), -1)
    columns, thresholds = np.zeros((2, len(tree)))
    values = np.zeros((len(tree), max(outputs.values()) + 1))
    for index, node in enumerate(tree):
        mode = nodes.modes[node]
        if mode == "LEAF":
            for output, weight in nodes.leaf_weights.get(node, ()):
                if output in outputs:
                    values[index, outputs[output]] += weight
            continue
        if mode not in _MODES[:4]:
            raise ValueError(
                f"the split mode {mode} is not supported; import a model with categorical splits "
                "from the library that trained it"
            )
        order = -1 if mode in ("BRANCH_GTE", "BRANCH_GT") else 1
        children[::order, index] = [local_indices[side[node]] for side in nodes.children]
        threshold, is_strict = float(nodes.thresholds[node]), mode in ("BRANCH_LT", "BRANCH_GTE")
        thresholds[index] = np.nextafter(threshold, -np.inf) if is_strict else threshold
        columns[index] = nodes.columns[node]
    used = np.flatnonzero(values.any(axis=0))
    if used.size:
        values = values[:, used[0] : used[-1] + 1]
        left, right = children
        append_tree(ensemble, (left, right), columns, thresholds, values, None, used[0])


def _trace_columns(graph: Any, name: str) -> tuple[list[_Column], list[str], int, Any]:
    """The columns of a tensor, the names and the count of the inputs, and how they are rounded."""
    producers = {output: node for node in graph.node for output in node.output}
    constants = {tensor.name for tensor in graph.initializer}
    inputs, input_count, types = {}, 0, set()
    for item in (item for item in graph.input if item.name not in constants):
        tensor = item.type.tensor_type
        shape = [axis.dim_value for axis in tensor.shape.dim]
        if tensor.elem_type not in (_FLOAT, _DOUBLE) or len(shape) != 2 or shape[1] < 1:
            raise ValueError(f"input {item.name!r} must be a float or double matrix of fixed width")
        inputs[item.name] = range(input_count, input_count + shape[1])
        input_count += shape[1]
        types.add(tensor.elem_type)
    if len(types) != 1 or input_count > _core.max_hidden_units:
        raise ValueError("the inputs must have one element type, and a supported width")

    def trace_tensor(name: str) -> list[_Column]:
        if name in inputs:
            return [(index, []) for index in inputs[name]]
        node = producers[name]
        attributes = _read_attributes(node)
        if node.op_type == "Concat" and attributes["axis"] in (1, -1):
            return [column for part in node.input for column in trace_tensor(part)]
        columns = trace_tensor(node.input[0])
        if node.op_type == "Cast" and attributes["to"] in (_FLOAT, _DOUBLE):
            types.update({attributes["to"]} - {_DOUBLE})
        elif node.op_type == "Scaler" and _FLOAT in types:
            for kind, key, default in (("subtract", "offset", 0.0), ("multiply", "scale", 1.0)):
                constants = np.broadcast_to(attributes.get(key, default), len(columns))
                for (_, steps), constant in zip(columns, constants, strict=True):
                    steps.append(_core.ColumnStep(_core.StepKind[kind], [constant]))
        elif node.op_type != "Identity":
            raise ValueError(f"the operator {node.op_type} before it is not supported")
        return columns

    columns = trace_tensor(name)
    rounding = _core.Float32Rounding["after_every_step" if _FLOAT in types else "never"]
    return columns, list(inputs) if len(inputs) == input_count > 1 else [], input_count, rounding


def _trace_link(graph: Any, name: str, link: _core.OutputLink) -> _core.OutputLink:
    """The link after the operators between the tensor `name` and the graph's output."""
    from onnx.numpy_helper import to_array

    constants = {tensor.name: tensor for tensor in graph.initializer}
    while name not in [output.name for output in graph.output]:
        consumers = [node for node in graph.node if name in node.input]
        if len(consumers) != 1:
            raise ValueError(f"its result {name!r} must lead to exactly one output of the graph")
        node = consumers[0]
        operands = [to_array(constants[each]) for each in node.input if each in constants]
        is_identity = (
            node.op_type in ("Identity", "Reshape", "ZipMap")
            or (node.op_type == "Cast" and _read_attributes(node)["to"] in (_FLOAT, _DOUBLE))
            or (node.op_type == "Mul" and len(operands) == 1 and (operands[0] == 1).all())
        )
        if node.op_type in _LINKS and link == _core.OutputLink.identity:
            link = _LINKS[node.op_type]
        elif not is_identity:
            raise ValueError(f"the operator {node.op_type} after it is not supported")
        name = node.output[0]
    return link


def _select_class_scores(attributes: dict[str, Any], transform: str) -> tuple[dict[int, int], Any]:
    """The class id whose score gives the probability of the second class, and its base score."""
    labels = attributes.get("classlabels_int64s") or attributes["classlabels_strings"]
    if len(labels) != 2:
        raise ValueError(f"only a binary classifier can be imported, not {len(labels)} classes")
    class_ids, base_scores = set(attributes["class_ids"]), list(attributes.get("base_values", []))
    if len(class_ids) == 1 and len(base_scores) < 2:
        return {class_ids.pop(): 0}, base_scores or [0.0]
    if transform != "NONE" or any(base_scores):
        raise ValueError("scores for both classes need post_transform NONE and no base_values")
    return {1: 0}, [0.0]


def _import_tree_node(graph: Any, node: Any) -> _core.Model:
    attributes = _read_attributes(node)
    aggregate = _get_option(attributes, "aggregate_function", _AGGREGATES, "SUM")
    transform = _get_option(attributes, "post_transform", _TRANSFORMS, "NONE")
    if aggregate not in ("SUM", "AVERAGE"):
        raise ValueError(f"the aggregate_function {aggregate} is not supported")
    if transform not in ("NONE", "LOGISTIC"):
        raise ValueError(f"the post_transform {transform} is not supported")
    is_classifier = node.op_type == "TreeEnsembleClassifier"
    if is_classifier:
        outputs, base_scores = _select_class_scores(attributes, transform)
    else:
        outputs = {k: k for k in range(min(attributes["n_targets"], _core.max_hidden_units))}
        base_scores = attributes.get("base_values", np.zeros(len(outputs)))
    if node.op_type == "TreeEnsemble":
        nodes = _read_indexed_nodes(attributes)
    else:
        nodes = _read_listed_nodes(attributes, "class" if is_classifier else "target")
    if len(graph.output) > len(node.output):
        raise ValueError("the graph has outputs besides those of this operator")
    link = _core.OutputLink["logistic" if transform == "LOGISTIC" else "identity"]
    columns, names, input_count, rounding = _trace_columns(graph, node.input[0])
    ensemble = _core.ForeignEnsemble(
        len(columns),
        rounding,
        np.asarray(base_scores, dtype=float),
        1 / len(nodes.trees) if aggregate == "AVERAGE" else 1.0,
        _trace_link(graph, node.output[-1], link),
    )
    for tree in nodes.trees:
        _append_onnx_tree(ensemble, nodes, tree, outputs)
    sources = [_core.SourceColumn(index, [], steps) for index, steps in columns]
    return _core.import_tree_ensemble(
        ensemble, _core.Preprocessing(names, [], sources, [], input_count)
    )


def import_tree_graph(graph: Any) -> _core.Model:
    node, *others = (node for node in graph.node if node.op_type in _TREE_OPERATORS)
    if others:
        raise ValueError("cannot import an ONNX graph with several tree ensemble operators")
    try:
        return _import_tree_node(graph, node)
    except (ValueError, LookupError, TypeError) as error:
        reason = f"{error} is not defined" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot import the ONNX operator {node.op_type}: {reason}") from None
