"""Imported ONNX tree ensembles against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

import difftree as dt

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
THRESHOLDS = np.float32([-0.7, -0.1, 0.1, 0.3, 0.9])
TREE_COUNT = 6


def make_tree_node(operator, output_count=1, source="x", **options):
    """Complete trees of depth 2: nodes 0 to 2 are splits, and 3 to 6 are leaves."""
    generator = np.random.default_rng(0)
    modes, features = generator.integers(4, size=(2, TREE_COUNT, 7)) % [[[4]], [[2]]]
    thresholds = generator.choice(THRESHOLDS, (TREE_COUNT, 7))
    weights = generator.normal(size=4 * TREE_COUNT)
    targets = np.repeat(np.arange(TREE_COUNT) % output_count, 4).tolist()
    if operator == "TreeEnsemble":
        first_nodes = np.arange(TREE_COUNT)[:, None] * [3, 4, 4]
        attributes = {
            "tree_roots": first_nodes[:, 0].tolist(),
            "nodes_modes": numpy_helper.from_array(modes[:, :3].ravel().astype(np.uint8)),
            "nodes_featureids": features[:, :3].ravel().tolist(),
            "nodes_splits": numpy_helper.from_array(thresholds[:, :3].ravel()),
            "nodes_truenodeids": np.add(first_nodes, [1, 0, 2]).ravel().tolist(),
            "nodes_falsenodeids": np.add(first_nodes, [2, 1, 3]).ravel().tolist(),
            "nodes_trueleafs": [0, 1, 1] * TREE_COUNT,
            "nodes_falseleafs": [0, 1, 1] * TREE_COUNT,
            "leaf_targetids": targets,
            "leaf_weights": numpy_helper.from_array(weights.astype(np.float32)),
        }
    else:
        prefix = "class" if operator == "TreeEnsembleClassifier" else "target"
        attributes = {
            "nodes_treeids": np.repeat(np.arange(TREE_COUNT), 7).tolist(),
            "nodes_nodeids": list(range(7)) * TREE_COUNT,
            "nodes_modes": [
                MODES[m] if i < 3 else "LEAF" for row in modes for i, m in enumerate(row)
            ],
            "nodes_featureids": features.ravel().tolist(),
            "nodes_values": thresholds.ravel().tolist(),
            "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * TREE_COUNT,
            "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * TREE_COUNT,
            f"{prefix}_treeids": np.repeat(np.arange(TREE_COUNT), 4).tolist(),
            f"{prefix}_nodeids": [3, 4, 5, 6] * TREE_COUNT,
            f"{prefix}_ids": targets,
            f"{prefix}_weights": weights.tolist(),
        }
    if operator == "TreeEnsembleClassifier":
        outputs, attributes["classlabels_int64s"] = ["label", "y"], [0, 1]
    else:
        outputs, attributes["n_targets"] = ["y"], output_count
    return helper.make_node(
        operator, [source], outputs, domain="ai.onnx.ml", **attributes | options
    )


def make_model(nodes, element_type=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "trees",
        [helper.make_tensor_value_info("x", element_type, [None, 2])],
        [helper.make_tensor_value_info(nodes[-1].output[-1], TensorProto.FLOAT, None)],
    )
    version = 5 if any(node.op_type == "TreeEnsemble" for node in nodes) else 3
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


SCALER = helper.make_node(
    "Scaler", ["x"], ["z"], domain="ai.onnx.ml", offset=[0.2, 0.2], scale=[3.0, 3.0]
)
MODELS = {
    "sum": make_model([make_tree_node("TreeEnsembleRegressor", 2, base_values=[1.0, 2.0])]),
    "average": make_model([make_tree_node("TreeEnsembleRegressor", aggregate_function="AVERAGE")]),
    "double": make_model([make_tree_node("TreeEnsembleRegressor")], TensorProto.DOUBLE),
    "scaled_exponential": make_model(
        [
            SCALER,
            make_tree_node("TreeEnsembleRegressor", source="z"),
            helper.make_node("Exp", ["y"], ["e"]),
        ]
    ),
    "logistic": make_model(
        [make_tree_node("TreeEnsembleClassifier", post_transform="LOGISTIC", base_values=[0.4])]
    ),
    "fractions": make_model(
        [make_tree_node("TreeEnsembleClassifier", class_weights=np.linspace(0, 0.16, 24).tolist())]
    ),
    "opset_5": make_model([make_tree_node("TreeEnsemble", 2)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_prediction_matches_onnxruntime_at_and_beside_every_threshold(name):
    centers = np.r_[THRESHOLDS, THRESHOLDS / 3 + 0.2].astype(float)
    values = (
        centers[:, None] + np.spacing(np.float32(centers))[:, None] * np.arange(-2, 2.1, 0.25)
    ).ravel()
    values = np.r_[values, np.nextafter(centers, 9), np.nextafter(centers, -9)]
    X = np.stack(np.meshgrid(values, values), axis=-1).reshape(-1, 2)
    session = onnxruntime.InferenceSession(MODELS[name].SerializeToString())
    (expected,) = session.run(None, {"x": X.astype(float if name == "double" else np.float32)})
    expected = expected[:, 1] if name in ("logistic", "fractions") else expected.squeeze()
    model = dt.from_onnx(MODELS[name], X=X[::50])
    assert_allclose(model.predict(X), expected, rtol=1e-5, atol=1e-6)
    assert model.x_min_[0] == X[::50, 0].min()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([make_tree_node("TreeEnsembleRegressor", aggregate_function="MAX")], "MAX"),
        ([make_tree_node("TreeEnsembleRegressor", post_transform="PROBIT")], "PROBIT"),
        ([make_tree_node("TreeEnsembleClassifier", classlabels_int64s=[0, 1, 2])], "3 classes"),
        ([make_tree_node("TreeEnsembleRegressor", nodes_modes=["BRANCH_EQ"] * 42)], "BRANCH_EQ"),
        ([make_tree_node("TreeEnsemble", nodes_trueleafs=[0] * 18)], "do not form a tree"),
        ([make_tree_node("TreeEnsemble"), helper.make_node("Tanh", ["y"], ["t"])], "Tanh"),
        (
            [helper.make_node("Abs", ["x"], ["z"]), make_tree_node("TreeEnsemble", source="z")],
            "Abs",
        ),
    ],
)
def test_unsupported_graph_is_refused_by_name(nodes, message):
    with pytest.raises(ValueError, match=message):
        dt.from_onnx(make_model(nodes))
