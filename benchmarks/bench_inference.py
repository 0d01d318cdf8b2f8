"""Prediction and the predictive distribution, beside scikit-learn, NumPy and SciPy."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Measurement, measure_call
from scipy import optimize, special

import difftree as dt

INPUTS = 10


def make_data(rows: int, seed: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, INPUTS))
    return X, np.sin(X[:, 0] + X[:, 1]) + 0.5 * np.abs(X[:, 2]) + 0.1 * rng.normal(size=rows)


class ArrayTree:
    """The baseline: a fitted soft tree with one output, evaluated by whole-array NumPy."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.tree = model.native_model_.soft_trees[0]
        scale = model.y_std_ * model.native_model_.noise_scales * np.exp(self.tree.log_alpha / 2)
        self.stds = scale * self.tree.leaf_cholesky[:, 0]

    def evaluate_mixture(self, X: Any) -> tuple[Any, Any]:
        model, tree = self.model, self.tree
        Z = (X - model.x_mean_) / model.x_std_
        preactivations, weights = Z @ tree.W.T + tree.b, np.ones((len(X), 1))
        for level, gamma in enumerate(np.exp(tree.log_gamma)):
            right = weights * special.expit(
                gamma * preactivations[:, 2**level - 1 : 2 ** (level + 1) - 1]
            )
            weights = np.stack([weights - right, right], axis=-1).reshape(len(X), -1)
        means = model.y_mean_ + model.y_std_ * (tree.leaf_mean.T + Z @ tree.leaf_slope.T)
        centre = np.einsum("nl,nl->n", weights, means)[:, None]
        return weights, centre + model.disagreement_scale_ * (means - centre)

    def compute_mean(self, X: Any) -> Any:
        return np.einsum("nl,nl->n", *self.evaluate_mixture(X))

    def compute_std(self, X: Any) -> Any:
        weights, means = self.evaluate_mixture(X)
        offsets = means - np.einsum("nl,nl->n", weights, means)[:, None]
        return np.sqrt(np.einsum("nl,nl->n", weights, offsets**2 + self.stds**2))

    def compute_log_density(self, X: Any, y: Any) -> Any:
        weights, means = self.evaluate_mixture(X)
        exponents = -0.5 * ((np.reshape(y, (-1, 1)) - means) / self.stds) ** 2
        return special.logsumexp(exponents, axis=1, b=weights / self.stds / np.sqrt(2 * np.pi))

    def compute_quantiles(self, X: Any, levels: list[float]) -> Any:
        weights, means = self.evaluate_mixture(X)
        lo, hi = np.full((2, len(levels), len(X)), [[[-20.0]], [[20.0]]])
        for _ in range(36):
            middle = (lo + hi) / 2
            mass = (weights * special.ndtr((middle[..., None] - means) / self.stds)).sum(axis=-1)
            below = mass < np.reshape(levels, (-1, 1))
            lo, hi = np.where(below, middle, lo), np.where(below, hi, middle)
        return lo

    def draw_samples(self, X: Any, count: int) -> Any:
        rng = np.random.default_rng(0)
        weights, means = self.evaluate_mixture(X)
        leaves = (weights.cumsum(axis=1)[:, :-1] < rng.random((count, len(X), 1))).sum(axis=-1)
        return means[np.arange(len(X)), leaves] + self.stds[leaves] * rng.normal(size=leaves.shape)

    def maximize_log_density(self, target: float) -> float:
        lo, hi = self.model.x_min_, self.model.x_max_
        return -min(
            optimize.minimize(
                lambda x: -self.compute_log_density(x[None], target)[0],
                start,
                bounds=np.c_[lo, hi],
                options={"maxiter": 30},
            ).fun
            for start in np.random.default_rng(0).uniform(lo, hi, (16, INPUTS))
        )


def compare(
    feature: str,
    rows: int,
    ours: Callable[[], Any],
    peer: str,
    theirs: Callable[[], Any],
    tolerance: float = 1e-6,
) -> Measurement:
    (answer, seconds), (expected, peer_seconds) = measure_call(ours, 5), measure_call(theirs, 2)
    np.testing.assert_allclose(answer, expected, atol=tolerance)
    return Measurement(feature, f"{rows:,} x {INPUTS}", seconds, peer, peer_seconds)


def measure_distribution(large: bool) -> Iterator[Measurement]:
    model = dt.DifferentiableTreeRegressor(leaf_type="affine", random_state=0)
    arrays = ArrayTree(model.fit(*make_data(2000, 0)))
    X, y = make_data(200_000 if large else 1000, 1)
    X = np.clip(X, model.x_min_, model.x_max_)
    n, subset, levels = len(X), X[:5000], [0.05, 0.5, 0.95]
    for feature, rows, ours, theirs in (
        ("mean", n, lambda: model.predict(X), lambda: arrays.compute_mean(X)),
        ("std", n, lambda: model.predict(X, return_std=True)[1], lambda: arrays.compute_std(X)),
        (
            "log density",
            n,
            lambda: model.log_density(X, y),
            lambda: arrays.compute_log_density(X, y),
        ),
        (
            "three quantiles",
            len(subset),
            lambda: model.predict_quantile(subset, levels),
            lambda: arrays.compute_quantiles(subset, levels),
        ),
    ):
        yield compare(f"soft tree: {feature}", rows, ours, "NumPy and SciPy", theirs)
    yield compare(
        "soft tree: 100 draws a row",
        len(subset),
        lambda: model.sample_y(subset, 100, random_state=0).mean(),
        "NumPy",
        lambda: arrays.draw_samples(subset, 100).mean(),
        tolerance=0.01,
    )
    if large and len(os.sched_getaffinity(0)) > 1:
        two, one = (
            measure_call(partial(predict_on_threads, model, X, n_jobs), 7)[1] for n_jobs in (2, 1)
        )
        yield Measurement(
            "soft tree: mean, two threads", f"{n:,} x {INPUTS}", two, "one thread", one
        )
    if large:
        return
    design, seconds = measure_call(lambda: model.inverse_design({0: 1.0}), 5)
    best, peer_seconds = measure_call(lambda: arrays.maximize_log_density(1.0))
    note = f"log density {design[1]:.3f} against {best:.3f}"
    peer = "SciPy L-BFGS-B"
    yield Measurement("inverse design", "16 starts", seconds, peer, peer_seconds, note=note)


def predict_on_threads(model: Any, X: Any, n_jobs: int) -> Any:
    return model.set_params(n_jobs=n_jobs).predict(X)


def measure_imported_models(large: bool) -> Iterator[Measurement]:
    from sklearn.neural_network import MLPRegressor
    from sklearn.tree import DecisionTreeRegressor

    with warnings.catch_warnings(action="ignore"):  # The network need not converge to be timed.
        network = MLPRegressor(hidden_layer_sizes=(32, 32), max_iter=5, random_state=0)
        network.fit(*make_data(2000, 0))
    tree = DecisionTreeRegressor(max_depth=5, random_state=0).fit(*make_data(2000, 0))
    X = make_data(500_000 if large else 1, 1)[0]
    for feature, peer in (("crisp tree, depth 5", tree), ("network, 32 + 32 units", network)):
        ours = partial(dt.from_sklearn(peer).predict, X)
        yield compare(f"{feature}: predict", len(X), ours, "scikit-learn", partial(peer.predict, X))


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    yield from measure_distribution(large)
    yield from measure_imported_models(large)
