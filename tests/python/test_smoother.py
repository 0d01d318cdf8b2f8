import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import lsq_linear
from sklearn.utils.estimator_checks import check_estimator

import difftree as dt

PENALTIES = ["h1", "h2", "tv"]


def make_data(n, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, n)
    return x[:, None], np.sin(3 * x) + rng.normal(0, noise, n)


def evaluate_hat_functions(x, knots):
    return np.column_stack([np.interp(x[:, 0], knots, row) for row in np.eye(len(knots))])


@given(
    seed=st.integers(0, 1000),
    order=st.sampled_from([1, 2]),
    count=st.sampled_from([2, 3, 17, 120]),
    exponent=st.integers(-5, 4),
)
def test_quadratic_penalties_match_dense_least_squares(seed, order, count, exponent):
    x, y = make_data(60, seed)
    weights = np.random.default_rng(seed).choice([0, 0.5, 3], 60)
    knots, step = np.linspace(-1, 4, count, retstep=True)
    roughness = np.diff(np.eye(count), order, axis=0) * step ** (0.5 - order)
    root = np.sqrt(weights)
    design = np.vstack(
        [root[:, None] * evaluate_hat_functions(x, knots), 10 ** (exponent / 2) * roughness]
    )
    expected = np.linalg.lstsq(design, np.r_[root * y, np.zeros(len(roughness))], rcond=None)[0]
    model = dt.SobolevSmoother(f"h{order}", 10.0**exponent, count, (-1, 4)).fit(x, y, weights)
    np.testing.assert_allclose(model.predict(knots[:, None]), expected, atol=1e-7, rtol=1e-7)


@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([3, 25, 400]),
    count=st.sampled_from([2, 30, 200]),
    exponent=st.integers(-4, 3),
)
def test_total_variation_meets_its_optimality_conditions(seed, n, count, exponent):
    x, y = make_data(n, seed)
    weight, knots = 10.0**exponent, np.linspace(x.min(), x.max(), count)
    model = dt.SobolevSmoother("tv", weight, count).fit(x, y)
    steps = np.diff(model.predict(knots[:, None]))
    # The running sums of the gradient must be a subgradient of the total variation.
    sums = np.cumsum(2 * evaluate_hat_functions(x, knots).T @ (model.predict(x) - y)) / weight
    assert abs(sums[-1]) < 1e-6
    assert np.abs(sums).max() < 1 + 1e-6
    assert np.abs(steps).sum() - sums[:-1] @ steps < 1e-6


def test_total_variation_matches_a_bounded_least_squares_solver():
    y = np.repeat([0.0, 2, 1], 15) + np.random.default_rng(0).normal(0, 0.3, 45)
    x, differences = np.arange(45.0)[:, None], np.diff(np.eye(45), axis=0)
    dual = lsq_linear(differences.T, y, bounds=(-1, 1), method="bvls", tol=1e-14)
    fitted = dt.SobolevSmoother("tv", 2.0, 45).fit(x, y).predict(x)
    np.testing.assert_allclose(fitted, y - differences.T @ dual.x, atol=1e-7)


@pytest.mark.parametrize("weight", [1e-3, 1.0])
def test_h2_on_many_knots_is_the_smoothing_spline(weight):
    x = np.linspace(0, 3, 50)
    y = np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.2, 50)
    model = dt.SobolevSmoother("h2", weight, 100_000).fit(x[:, None], y)
    spline = make_smoothing_spline(x, y, lam=weight)
    np.testing.assert_allclose(model.predict(x[:, None]), spline(x), atol=1e-6)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_large_weight_gives_null_space_fit(penalty):
    x, y = make_data(80)
    limit = np.polyval(np.polyfit(x[:, 0], y, int(penalty == "h2")), x[:, 0])
    model = dt.SobolevSmoother(penalty, 1e300).fit(x, y)
    np.testing.assert_allclose(model.predict(x), limit, atol=1e-10)


@pytest.mark.parametrize(("penalty", "factor"), [("h1", 1e3), ("h2", 1e9), ("tv", 1e-4)])
def test_automatic_weight_is_scale_invariant_on_tied_inputs(penalty, factor):
    x, y = make_data(300)
    x = x.round(1)
    model = dt.SobolevSmoother(penalty).fit(x, y)
    scaled = dt.SobolevSmoother(penalty).fit(1000 * x, 1e-4 * y + 5)
    np.testing.assert_allclose((scaled.predict(1000 * x) - 5) * 1e4, model.predict(x), atol=1e-6)
    assert scaled.weight_ == pytest.approx(factor * model.weight_)
    again = dt.SobolevSmoother(penalty, model.weight_).fit(x, y)
    np.testing.assert_allclose(again.predict(x), model.predict(x), atol=1e-7)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_automatic_weight_is_nearly_the_best_and_intervals_cover(penalty):
    x, y = make_data(600)
    X_test, y_test = make_data(4000, seed=1)

    def compute_error(model):
        return np.std(model.predict(X_test) - np.sin(3 * X_test[:, 0]))

    model = dt.SobolevSmoother(penalty).fit(x, y)
    others = [dt.SobolevSmoother(penalty, w).fit(x, y) for w in np.logspace(-6, 2, 17)]
    assert compute_error(model) < 1.25 * min(map(compute_error, others))
    lo, hi = model.predict_interval(X_test, 0.9)
    assert 0.87 < np.mean((lo <= y_test) & (y_test <= hi)) < 0.94


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(
    ("x", "y"),
    [([2.0], [5.0]), ([2.0] * 3, [4, 5, 6]), ([1, 2, 4], [5.0] * 3), ([1, 1 + 1e-14], [5.0] * 2)],
)
def test_degenerate_data_gives_the_mean(penalty, x, y):
    model = dt.SobolevSmoother(penalty).fit(np.array(x)[:, None], y)
    np.testing.assert_allclose(model.predict([[-3.0], [2.0], [9.0]]), 5)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_only_h2_extrapolates_linearly(penalty):
    x = np.linspace(0, 1, 30)[:, None]
    model = dt.SobolevSmoother(penalty, 1e-9, n_knots=10).fit(x, 2 * x[:, 0])
    expected = [-2, 6] if penalty == "h2" else [0, 2]
    np.testing.assert_allclose(model.predict([[-1.0], [3.0]]), expected, atol=1e-6)


def test_outputs_are_smoothed_independently_and_round_trip(tmp_path):
    x, y = make_data(200)
    X, Y = pd.DataFrame({"t": x[:, 0]}), np.column_stack([y, 100 * make_data(200, noise=2)[1]])
    model = dt.SobolevSmoother("h2", bounds={"t": (-1, 4)}).fit(X, Y)
    for k in range(2):
        alone = dt.SobolevSmoother("h2", bounds=(-1, 4)).fit(X, Y[:, k])
        assert model.weight_[k] == alone.weight_
        np.testing.assert_allclose(model.predict(X)[:, k], alone.predict(X))
    model.save(tmp_path / "curve.json")
    loaded = dt.load(tmp_path / "curve.json")
    np.testing.assert_array_equal(loaded.weight_, model.weight_)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.fit(X, Y).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("weight", value) for value in (0, -1.0, np.nan, "best", None)],
        *[("n_knots", 1), ("n_knots", 10**9), ("penalty", "h3"), ("bounds", (1, 2))],
    ],
)
def test_invalid_parameter_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        dt.SobolevSmoother(**{name: value}).fit(*make_data(20))


def test_passes_every_scikit_learn_check_that_uses_one_input():
    results = check_estimator(dt.SobolevSmoother(), on_fail=None)
    for result in results:
        if result["status"] == "failed":
            error = result["exception"]
            assert "takes one input" in f"{error} {error.__cause__} {error.__context__}", result
    assert sum(result["status"] == "passed" for result in results) > 15
