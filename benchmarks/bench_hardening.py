"""Hardened trees, whole fits included, beside what scikit-learn offers at the same size."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Measurement, measure_call
from numpy.typing import NDArray

import difftree as dt

Array = NDArray[np.float64]

# feature: the tree's parameters
FORMS: dict[str, dict[str, Any]] = {
    "8 leaves": {"depth": 3},
    "32 leaves": {"depth": 5},
    "tied, depth 5": {"depth": 5, "tied_splits": True},
    "untied continuous, depth 3": {"depth": 3, "continuous": True},
    "tied C0, depth 8": {"depth": 8, "tied_splits": True, "continuous": True},
    "tied C1, depth 8": {"depth": 8, "tied_splits": True, "continuous": True, "smoothness": 1},
}
# (rows, inputs, outputs)
LARGE_SHAPES = [(50_000, 80, 1), (40_000, 8, 1), (4_000, 8, 30)]


def sample_friedman(row_count: int, seed: int) -> tuple[Array, Array]:
    X = np.random.default_rng(seed).uniform(size=(row_count, 5))
    a, b, c, d, e = X.T
    return X, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def measure_shape(row_count: int, input_count: int, output_count: int) -> Measurement:
    """Normal inputs, which leave the corners of their box empty; three directions matter."""
    from sklearn.tree import DecisionTreeRegressor

    rng = np.random.default_rng(row_count)
    X = rng.normal(size=(row_count + 10_000, input_count))
    a, b, c = (X @ rng.normal(size=(input_count, 3)) / np.sqrt(input_count)).T
    truth = np.column_stack([np.sin(a + b), np.abs(c)]) @ rng.uniform(0.5, 1, (2, output_count))
    y = (truth + 0.1 * rng.normal(size=truth.shape))[:row_count]
    tree = dt.DifferentiableTreeRegressor(5, leaf_type="affine", hardening=True, random_state=0)
    seconds, errors = [], []
    for model in (tree, DecisionTreeRegressor(max_depth=5, random_state=0)):
        seconds.append(measure_call(partial(model.fit, X[:row_count], y))[1])
        predictions = model.predict(X[row_count:]).reshape(-1, output_count)
        errors.append(np.sqrt(np.mean((predictions - truth[row_count:]) ** 2)) / truth.std())
    return Measurement(
        f"fit and harden: 32 leaves, normal inputs, m = {output_count}",
        f"{row_count:,} x {input_count}",
        seconds[0],
        "scikit-learn CART, constant leaves (a baseline)",
        seconds[1],
        note=f"relative test error {errors[0]:.3f}, versus {errors[1]:.3f}",
    )


def measure_forms(large: bool) -> Iterator[Measurement]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor
    from sklearn.tree import DecisionTreeRegressor

    row_count = 40_000 if large else 2_000
    (X, y), (X_test, y_test) = sample_friedman(row_count, 0), sample_friedman(10_000, 1)

    def compute_error(model: Any) -> float:
        return float(np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)) / y_test.std())

    for feature, parameters in FORMS.items():
        tree = dt.DifferentiableTreeRegressor(
            leaf_type="affine", hardening=True, random_state=0, **parameters
        )
        _, seconds = measure_call(partial(tree.fit, X, y))
        depth = parameters["depth"]
        if parameters.get("continuous"):
            name = f"scikit-learn MLP, {depth} units"
            peer = MLPRegressor(hidden_layer_sizes=(depth,), solver="lbfgs", random_state=0)
        else:
            name = "scikit-learn CART, constant leaves (a baseline)"
            peer = DecisionTreeRegressor(max_depth=depth, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            _, peer_seconds = measure_call(partial(peer.fit, X, y))
        yield Measurement(
            f"fit and harden: {feature}",
            f"{row_count:,} x 5",
            seconds,
            name,
            peer_seconds,
            note=f"relative test error {compute_error(tree):.3f}, versus {compute_error(peer):.3f}",
        )


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    yield from measure_forms(large)
    for shape in LARGE_SHAPES if large else [(2_000, 30, 1)]:
        yield measure_shape(*shape)
