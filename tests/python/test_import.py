import copy
import itertools
import json

import numpy as np
import pytest

import difftree as dt

# Goes left iff x0 - x1 <= 0.25. The right leaf, listed first, also uses that lifted column.
FOREIGN = {
    "version": 1,
    "kind": "hyperplane_tree",
    "n_features_in": 2,
    "n_features_transformed": 3,
    "n_targets": 1,
    "transform_matrix": [[1, 0, 1], [0, 1, -1]],
    "categorical_features": [],
    "linear_features": [0, 1],
    "tree": {
        "node_count": 3,
        "is_leaf": [False, True, True],
        "feature": [2, -1, -1],
        "threshold": [0.25, None, None],
        "left": [2, -1, -1],
        "right": [1, -1, -1],
        "leaf_params": [[[0], [0], [0], [0]], [[1], [0], [2], [3]], [[-1], [4], [0], [0]]],
    },
}


def test_from_spec_supports_lifted_columns_in_leaves(tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    lifted = X[:, 0] - X[:, 1]
    expected = np.where(lifted <= 0.25, 4 * X[:, 0] - 1, 1 + 2 * X[:, 1] + 3 * lifted)
    path = tmp_path / "spec.json"
    path.write_text(json.dumps(FOREIGN))
    for spec in (FOREIGN, json.dumps(FOREIGN), path, str(path)):
        np.testing.assert_allclose(dt.from_spec(spec).predict(X), expected, atol=1e-14)


def test_from_spec_defaults_to_identity_transform():
    spec = copy.deepcopy(FOREIGN) | {"transform_matrix": None, "n_features_in": 3}
    spec["tree"]["threshold"] = np.array([0.25, np.nan, np.nan])
    assert dt.from_spec(spec).predict([[1, 1, 0.25], [1, 1, 1]]).tolist() == [3, 6]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", 2, "only version 1"),
        ("n_targets", 2, "leaf_params"),
        ("n_features_in", 10**12, "n_features_in"),
        ("transform_matrix", [[1, 0], [0, 1]], "transform_matrix"),
        ("tree", None, "'tree' is missing"),
        ("tree", [], "'node_count' is missing"),
        ("node_count", 4, "is_leaf"),
        ("left", [0, -1, -1], "node 0 twice"),
        ("left", [3, -1, -1], "'left' contains 3"),
        ("is_leaf", [True, True, True], "never reach node 1"),
        ("feature", [1.5, -1, -1], "not an integer"),
        ("threshold", [None, None, None], "threshold"),
        ("difftree", {"leaf_index": [-1, 3, 3]}, "3 twice"),
        ("difftree", {"bounds": [[0, 1], [1, 0]]}, "lo > hi"),
        ("difftree", {"leaf_cov": [None, [[1]], None]}, "covariances"),
    ],
)
def test_from_spec_rejects_invalid_fields(key, value, message):
    spec = copy.deepcopy(FOREIGN)
    (spec["tree"] if key in spec["tree"] else spec)[key] = value
    with pytest.raises(ValueError, match=message):
        dt.from_spec(spec)


def test_from_spec_rejects_truncated_text_and_model_file(tmp_path):
    with pytest.raises(ValueError, match="cut off"):
        dt.from_spec(json.dumps(FOREIGN)[:100])
    dt.from_spec(FOREIGN).save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="model file"):
        dt.from_spec(tmp_path / "model.json")


@pytest.mark.parametrize("widths", [(3, 2), (3, 5, 1), (2, 4, 6, 3)])
def test_from_weights_matches_numpy_forward_pass(widths):
    rng = np.random.default_rng(1)
    weights = [rng.normal(size=shape) for shape in itertools.pairwise(widths)]
    biases = [rng.normal(size=width) for width in widths[1:]]
    X = values = rng.normal(size=(50, widths[0]))
    for W, b in zip(weights[:-1], biases, strict=False):
        values = np.maximum(values @ W + b, 0)
    expected = np.squeeze(values @ weights[-1] + biases[-1])
    np.testing.assert_allclose(dt.from_weights(weights, biases).predict(X), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("weights", "biases", "message"),
    [
        ([], [], "at least one layer"),
        ([[[1.0]]], [], "biases has 0"),
        ([[1.0]], [[0]], r"weights\[0\] must have shape"),
        ([[[1, 2]], [[1, 2]]], [[0, 0], [0, 0]], r"weights\[1\] has shape"),
        ([[[1, 2]]], [[0]], r"biases\[0\] has 1"),
        ([[[np.nan]]], [[0]], r"weights\[0\]"),
    ],
)
def test_from_weights_rejects_invalid_arrays(weights, biases, message):
    with pytest.raises(ValueError, match=message):
        dt.from_weights(weights, biases)
