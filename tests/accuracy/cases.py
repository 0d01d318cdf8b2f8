"""The model kinds of the accuracy benchmark, and the metrics of one fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from problems import Array, Problem, compute_relative_rmse

import difftree as dt

Metrics = dict[str, float]

INTERVAL_LEVEL = 0.9
TEST_ROW_COUNT = 20_000


@dataclass(frozen=True)
class ModelKind:
    fit: Callable[[Array, Array, int], Any]  # Takes X, y and the seed.
    seed_count: int
    row_count: int = 0
    rows_per_input: int = 0  # Added to row_count.
    noise: float = 0.0  # Standard deviation, as a fraction of each output's.
    max_binaries: int | None = None
    peer_budgets: tuple[str, ...] = ()  # Keys of peers.json, which was measured on seed 0.


def fit_surrogate(X: Array, y: Array, seed: int) -> Any:
    return dt.fit_surrogate(X, y, binaries=32, random_state=seed, n_jobs=1)


def fit_tree(X: Array, y: Array, seed: int, **options: Any) -> Any:
    tree = dt.DifferentiableTreeRegressor(leaf_type="affine", random_state=seed, **options)
    return tree.set_params(n_jobs=1).fit(X, y)


def fit_forest(X: Array, y: Array, seed: int) -> Any:
    return dt.DifferentiableForestRegressor(random_state=seed, n_jobs=1).fit(X, y)


def fit_classifier(X: Array, y: Array, seed: int) -> Any:
    return dt.DifferentiableTreeClassifier(random_state=seed, n_jobs=1).fit(X, y)


def make_hardened_kind(max_binaries: int, peer_budgets: str, **options: Any) -> ModelKind:
    return ModelKind(
        partial(fit_tree, hardening=True, **options),
        seed_count=2,
        row_count=4000,
        max_binaries=max_binaries,
        peer_budgets=tuple(peer_budgets.split()),
    )


TIED_OPTIONS = {"depth": 8, "tied_splits": True, "continuous": True}
KINDS = {
    "surrogate_large": ModelKind(
        fit_surrogate, 2, row_count=4000, max_binaries=32, peer_budgets=("leaves32", "relu32")
    ),
    "surrogate_small": ModelKind(fit_surrogate, 3, 20, rows_per_input=20, max_binaries=32),
    "surrogate_noisy": ModelKind(fit_surrogate, 3, row_count=600, noise=0.1, max_binaries=32),
    "tree_8": make_hardened_kind(8, "leaves8", depth=3),
    "tree_32": make_hardened_kind(32, "leaves32", depth=5),
    "tied_c0": make_hardened_kind(8, "tied8_c0 relu8", **TIED_OPTIONS),
    "tied_c1": make_hardened_kind(8, "tied8_c1", smoothness=1, **TIED_OPTIONS),
    "soft_tree": ModelKind(fit_tree, 6, row_count=1000, noise=0.1),
    "forest": ModelKind(fit_forest, 2, row_count=500, noise=0.1),
    "classifier": ModelKind(fit_classifier, 6, row_count=1000, noise=0.2),
}


def compute_class_metrics(model: Any, X: Array, labels: Array) -> Metrics:
    """The root of the Brier score, and the log loss."""
    probabilities = model.predict_proba(X)
    is_true_class = labels[:, None] == model.classes_
    return {
        "rmse": float(np.sqrt(np.mean(np.sum((probabilities - is_true_class) ** 2, axis=1)))),
        "nll": float(-np.mean(np.log(probabilities[is_true_class]))),
    }


def measure_case(kind_name: str, problem: Problem, seed: int) -> Metrics:
    """Fit one model. RMSE is against the noise-free function; NLL and coverage include noise."""
    kind = KINDS[kind_name]
    X, y = problem.sample(kind.row_count + kind.rows_per_input * len(problem.box), seed)
    X_test, y_true = problem.sample(TEST_ROW_COUNT, 1000 + seed)
    rng, scale = np.random.default_rng(2000 + seed), y_true.std(axis=0)
    y = y + kind.noise * scale * rng.normal(size=y.shape)
    y_test = y_true + kind.noise * scale * rng.normal(size=y_true.shape)

    if kind_name == "classifier":  # Three equally frequent classes of the first output.
        y, y_test = y.reshape(len(y), -1)[:, 0], y_test.reshape(len(y_test), -1)[:, 0]
        thresholds = np.quantile(y_test, [1 / 3, 2 / 3])
        model = kind.fit(X, np.digitize(y, thresholds), seed)
        return compute_class_metrics(model, X_test, np.digitize(y_test, thresholds))

    model = kind.fit(X, y, seed)
    metrics = {"rmse": compute_relative_rmse(y_true, model.predict(X_test))}
    if kind.max_binaries is None:
        nll = -model.log_density(X_test, y_test).mean() - np.log(scale).sum()
        metrics["nll"] = float(nll / scale.size)
    elif model.n_binaries_ > kind.max_binaries:
        raise AssertionError(f"{kind_name} has {model.n_binaries_} > {kind.max_binaries} binaries")
    if kind.max_binaries is None or kind.fit is fit_surrogate:
        lower, upper = model.predict_interval(X_test[:4000], level=INTERVAL_LEVEL)
        metrics["coverage"] = float(np.mean((lower <= y_test[:4000]) & (y_test[:4000] <= upper)))
    return metrics
