"""Failed runs and missing outputs in fit_surrogate."""

import pickle

import numpy as np
import pandas as pd
import pytest

import difftree

FAILURE_REGIONS = {
    "half-space": lambda X: X[:, 0] + 0.5 * X[:, 1] > 0.6,
    "two sides": lambda X: (X[:, 0] > 0.6) | (X[:, 1] < -0.7),
    "corner": lambda X: (X[:, 0] > 0) & (X[:, 1] > 0),
    "outside a disc": lambda X: np.hypot(X[:, 0], X[:, 1]) > 0.8,
    "inside a disc": lambda X: np.hypot(X[:, 0], X[:, 1]) < 0.55,
}


def fit_runs(X, has_failed, y):
    return difftree.fit_surrogate(X, np.where(has_failed, np.nan, y), binaries=0, random_state=0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FAILURE_REGIONS)
def test_domain_and_probability_follow_the_failure_region(name, seed):
    rng = np.random.default_rng(seed)
    X, points = rng.uniform(-1, 1, (400, 3)), rng.uniform(-0.97, 0.97, (4000, 3))
    fitted = fit_runs(X, FAILURE_REGIONS[name](X), X.sum(axis=1))
    model = pickle.loads(pickle.dumps(fitted))
    has_failed = FAILURE_REGIONS[name](points)
    assert model.n_failed_rows_ == FAILURE_REGIONS[name](X).sum()
    assert np.mean((model.predict_failure(points) > 0.5) == has_failed) > 0.92
    is_inside = model.in_domain(points)
    assert has_failed[is_inside].mean() < 0.06
    assert is_inside[~has_failed].mean() > 0.85
    assert model.predict_failure(points[is_inside]).max() < 0.51
    np.testing.assert_allclose(model.predict(points), points.sum(axis=1), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_optimum_stops_at_the_failure_boundary(seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (300, 3))
    model = fit_runs(X, FAILURE_REGIONS["half-space"](X), X[:, 0] + 0.5 * X[:, 1])
    assert difftree.optimize(model, maximize=0).objective == pytest.approx(0.58, abs=0.07)


@pytest.mark.parametrize("row_count", [120, 400])
def test_optimum_avoids_an_enclosed_failure_region(row_count):
    """The objective peaks at the centre of a disc in which every run fails."""
    failure_radius, radii = 0.49, []
    for seed in range(20):
        X = np.random.default_rng(seed).uniform(-1, 1, (row_count, 2))
        model = fit_runs(X, np.hypot(*X.T) < failure_radius, X[:, 0])
        optima = [
            difftree.optimize(model, minimize="x0^2 + x1^2", confidence=confidence)
            for confidence in (None, 0.9)
        ]
        radii.append([np.hypot(*optimum.x) for optimum in optima])
    default_success_rate, confident_success_rate = np.mean(np.array(radii) > failure_radius, axis=0)
    assert default_success_rate >= 0.5
    assert confident_success_rate >= 0.8
    assert np.median(radii, axis=0).max() < 1.4 * failure_radius


@pytest.mark.parametrize("rate", [0.2, 0.7])
def test_random_failures_do_not_shrink_the_domain(rate):
    rng = np.random.default_rng(0)
    X, points = rng.uniform(-1, 1, (500, 3)), rng.uniform(-0.9, 0.9, (1000, 3))
    model = fit_runs(X, rng.random(500) < rate, X[:, 0])
    np.testing.assert_allclose(model.predict_failure(points), rate, atol=0.06)
    assert model.in_domain(points).mean() > 0.97


def test_probability_is_calibrated_when_outcomes_are_subsampled():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (20_000, 2))
    expected = 1 / (1 + np.exp(3 - 3 * X[:, 0]))
    model = fit_runs(X, rng.random(len(X)) < expected, X[:, 1])
    assert np.abs(model.predict_failure(X) - expected).mean() < 0.02


def test_failures_depend_on_levels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"T": rng.random(300), "fluid": rng.choice(list("abc"), 300)})
    model = fit_runs(X, X["T"] > X["fluid"].map({"a": 2, "b": 0.5, "c": -1}), X["T"])
    points = {"T": [0.95, 0.3, 0.7, 0.05], "fluid": ["a", "b", "b", "c"]}
    assert (model.predict_failure(points) > 0.5).tolist() == [False, False, True, True]
    assert model.in_domain(points).tolist() == [True, True, False, False]


def test_probability_is_zero_without_failed_runs():
    X = np.random.default_rng(0).random((20, 2))
    assert not difftree.CartRegressor().fit(X, X[:, 0]).predict_failure(X).any()


def test_rows_with_some_outputs_serve_the_others():
    rng = np.random.default_rng(0)

    def sample_rows(row_count):
        X = rng.uniform(-1, 1, (row_count, 2))
        noise = [0.01, 0.1] * rng.normal(size=X.shape)
        return X, np.c_[np.abs(X[:, 0] - 0.5), X.sum(axis=1)] + noise

    X, y = sample_rows(400)
    y[(X[:, 0] > 0.3) | (rng.random(400) < 0.6), 1] = np.nan
    model = difftree.fit_surrogate(X, y, binaries=4, random_state=0)
    assert model.n_failed_rows_ == 0
    assert model.outliers_ == []
    assert model.score(X, y) > 0.97
    X, y = sample_rows(2000)
    rmse = np.sqrt(np.mean((model.predict(X) - y) ** 2, axis=0))
    np.testing.assert_array_less(rmse, [0.02, 0.12])
    assert model.held_out_rmse_[1] == pytest.approx(0.1, rel=0.25)
    lower, upper = model.predict_interval(X)
    assert np.mean((lower <= y) & (y <= upper), axis=0).min() > 0.82


def test_gradients_may_be_missing_with_their_outputs():
    X = np.random.default_rng(0).random((40, 1))
    y, dydx = np.c_[2 * X, -X], np.tile([[2.0], [-1.0]], (40, 1, 1))
    y[:3], dydx[:3], y[3:9, 1], dydx[3:9, 1] = np.nan, np.nan, np.nan, np.nan
    model = difftree.fit_surrogate(X, y, binaries=0, dydx=dydx, random_state=0)
    np.testing.assert_allclose(model.predict(X), np.c_[2 * X, -X], atol=1e-3)


def test_invalid_outputs_are_named():
    X = np.random.default_rng(0).random((20, 2))
    with pytest.raises(ValueError, match=r"the output 'b' is missing .* in every row"):
        difftree.fit_surrogate(X, pd.DataFrame({"a": X[:, 0], "b": np.nan}))
    with pytest.raises(ValueError, match=r"y .*row 1"):
        difftree.fit_surrogate(X, np.r_[np.nan, np.inf, X[2:, 0]])
    with pytest.raises(ValueError, match="sample_weight"):
        difftree.fit_surrogate(X, np.r_[np.nan, X[1:, 0]], sample_weight=-np.ones(20))
