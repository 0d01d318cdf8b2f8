"""Hinge models, ReLU networks and fit_surrogate, beside scikit-learn's MLP of as many units."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import Measurement, measure_call
from problems import BY_NAME, compute_relative_rmse

import difftree as dt


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    problem = BY_NAME["piston7"]
    X, y = problem.sample(20_000 if large else 400, 0)
    X_test, y_test = problem.sample(20_000, 1)
    fits: dict[str, tuple[Any, tuple[int, ...]]] = {
        "HingeRegressor, 16 hinges": (dt.HingeRegressor(16, random_state=0).fit, (16,)),
        "ReluNetworkRegressor, 16 + 16 units": (
            dt.ReluNetworkRegressor(random_state=0).fit,
            (16, 16),
        ),
        "fit_surrogate, 32 binaries": (partial(dt.fit_surrogate, random_state=0), (16, 16)),
    }
    for feature, (fit, hidden) in fits.items():
        mlp = MLPRegressor(
            hidden_layer_sizes=hidden, solver="lbfgs", max_iter=2000, tol=1e-9, random_state=0
        )
        peer = TransformedTargetRegressor(
            make_pipeline(StandardScaler(), mlp), transformer=StandardScaler()
        )
        model, seconds = measure_call(partial(fit, X, y))
        with warnings.catch_warnings(action="ignore"):
            _, peer_seconds = measure_call(partial(peer.fit, X, y))
        ours, theirs = (
            compute_relative_rmse(y_test, each.predict(X_test)) for each in (model, peer)
        )
        yield Measurement(
            feature,
            f"{len(X):,} x {X.shape[1]}",
            seconds,
            "scikit-learn MLP, L-BFGS",
            peer_seconds,
            note=f"relative test error {ours:.2g} against {theirs:.2g}",
        )
    yield measure_wide_table(20_000 if large else 2_000)
    yield from measure_mixed_table(5_000 if large else 300)


def measure_wide_table(row_count: int) -> Measurement:
    """30 inputs, of which three linear combinations matter."""
    import numpy as np
    from sklearn.neural_network import MLPRegressor

    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count + 10_000, 30))
    a, b, c = rng.normal(size=(3, 30)) @ X.T / np.sqrt(30)
    y = np.sin(2 * a) + b * np.tanh(c)
    X, X_test, y, y_test = X[:row_count], X[row_count:], y[:row_count], y[row_count:]
    peer = MLPRegressor(
        hidden_layer_sizes=(16, 16), solver="lbfgs", max_iter=2000, tol=1e-9, random_state=0
    )
    model, seconds = measure_call(partial(dt.fit_surrogate, X, y, random_state=0))
    with warnings.catch_warnings(action="ignore"):
        _, peer_seconds = measure_call(partial(peer.fit, X, y))
    ours, theirs = (compute_relative_rmse(y_test, each.predict(X_test)) for each in (model, peer))
    return Measurement(
        "fit_surrogate, 32 binaries",
        f"{row_count:,} x 30",
        seconds,
        "scikit-learn MLP, L-BFGS",
        peer_seconds,
        note=f"relative test error {ours:.2g} against {theirs:.2g}",
    )


def measure_mixed_table(row_count: int) -> Iterator[Measurement]:
    """A table with a categorical input and failed runs, and the sensitivity of its model."""
    import numpy as np
    import pandas as pd
    from scipy import stats
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((2 * row_count, 3)), columns=["a", "b", "c"])
    level = rng.integers(5, size=len(X))
    X["catalyst"] = pd.Categorical.from_codes(level, ["Cu", "Ni", "Pd", "Pt", "Ru"])
    y = (np.sin(3 * X["a"] + level) + X["b"] * X["c"]).where(X["a"] + X["b"] < 1.4).to_numpy()
    X, X_test, y, y_test = X[:row_count], X[row_count:], y[:row_count], y[row_count:]

    def fit_peer() -> Any:
        HistGradientBoostingClassifier().fit(X, np.isnan(y))
        return HistGradientBoostingRegressor().fit(X[~np.isnan(y)], y[~np.isnan(y)])

    model, seconds = measure_call(partial(dt.fit_surrogate, X, y, random_state=0))
    peer, peer_seconds = measure_call(fit_peer)
    is_known = ~np.isnan(y_test)
    ours, theirs = (
        compute_relative_rmse(y_test[is_known], each.predict(X_test[is_known]))
        for each in (model, peer)
    )
    yield Measurement(
        "fit_surrogate with labels and failed runs",
        f"{row_count:,} x 4",
        seconds,
        "scikit-learn boosting, regressor and classifier",
        peer_seconds,
        note=f"relative test error {ours:.2g} against {theirs:.2g}",
    )

    def predict_columns(x: Any) -> Any:
        return model.predict({"a": x[0], "b": x[1], "c": x[2], "catalyst": "Pd"})

    widths = model.x_max_ - model.x_min_
    marginals = [stats.uniform(model.x_min_[j], widths[j]) for j in range(3)]
    result, seconds = measure_call(partial(dt.sobolev.sensitivity, model, {"catalyst": "Pd"}), 3)
    expected, peer_seconds = measure_call(
        partial(stats.sobol_indices, func=predict_columns, n=16_384, dists=marginals), 3
    )
    np.testing.assert_allclose(result.total_sobol_index[0, :3], expected.total_order, atol=0.02)
    yield Measurement(
        "sobolev.sensitivity", "16,384 x 3", seconds, "SciPy sobol_indices", peer_seconds
    )
