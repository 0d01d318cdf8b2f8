"""Held-out errors on tables whose rows are not independent."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import difftree as dt

REGRESSORS = [
    dt.HingeRegressor(2, random_state=0),
    dt.ReluNetworkRegressor((2,), solver="gd", n_steps=20, random_state=0),
    dt.CartRegressor(),
    dt.SobolevSmoother(),
    dt.DifferentiableTreeRegressor(2, random_state=0),
    dt.DifferentiableTreeRegressor(2, hardening=True, random_state=0),
    dt.DifferentiableForestRegressor(2, depth=2, random_state=0),
]


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, level=0.9)
    return np.mean((lower <= y) & (y <= upper))


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def compute_response(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] * X[:, -1]


def make_batches(seed, batch_count=12):
    """Shuffled rows whose second input identifies a batch with a random offset of variance 1."""
    rng = np.random.default_rng(seed)
    batches = rng.permutation(np.repeat(np.arange(batch_count), 20))
    X = np.c_[rng.uniform(size=len(batches)), rng.uniform(size=batch_count)[batches]]
    X[:, 1] += 0.005 * rng.normal(size=len(batches))
    offsets = rng.normal(size=batch_count)
    return X, X[:, 0] + (offsets / offsets.std())[batches], batches


@pytest.mark.parametrize(
    ("input_count", "repeat_count", "jitter", "noise"),
    [(2, 3, 0, 0), (3, 5, 0, 0.01), (3, 4, 0.005, 0.01)],
)
def test_intervals_cover_new_points_with_replicated_rows(input_count, repeat_count, jitter, noise):
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.repeat(rng.uniform(-1, 1, (40, input_count)), repeat_count, axis=0)
        X += jitter * rng.normal(size=X.shape)
        y = compute_response(X) + noise * rng.normal(size=len(X))
        model = dt.fit_surrogate(X, y, binaries=6, random_state=seed)
        assert model.held_out_unit_ == "replicates"
        X_test = rng.uniform(X.min(axis=0), X.max(axis=0), (2000, input_count))
        y_test = compute_response(X_test) + noise * rng.normal(size=2000)
        coverages.append(compute_coverage(model, X_test, y_test))
    # A quantile of 40 errors gives a coverage with a standard deviation of 0.06 per fit.
    assert np.mean(coverages) > 0.75


@pytest.mark.parametrize(
    ("level_count", "input_count", "repeat_count"), [(3, 4, 1), (4, 3, 1), (3, 2, 6)]
)
def test_intervals_cover_points_between_factor_levels(level_count, input_count, repeat_count):
    levels = np.linspace(-1, 1, level_count)
    X = np.array(list(itertools.product(levels, repeat=input_count)) * repeat_count)
    for seed in range(2):
        rng = np.random.default_rng(seed)
        curvatures = rng.uniform(0.5, 1.5, input_count)
        X_test = rng.uniform(-1, 1, (2000, input_count))
        y, y_test = (points[:, 0] + points**2 @ curvatures for points in (X, X_test))
        for model in dt.fit_surrogate(X, y, 8, random_state=seed), dt.CartRegressor().fit(X, y):
            assert compute_coverage(model, X_test, y_test) > 0.8


def test_repeated_discrete_design_is_fitted_at_its_levels():
    rng = np.random.default_rng(0)
    X = np.repeat([[0.0], [1.0], [2.0]], 30, axis=0)
    y = (X[:, 0] - 1) ** 2
    model = dt.fit_surrogate(X, y + 0.05 * rng.normal(size=90), binaries=4, random_state=0)
    assert compute_rmse(model, X, y) < 0.05


@pytest.mark.parametrize(("row_count", "correlation"), [(400, 0.95), (700, 0.97)])
def test_intervals_cover_later_rows_of_time_series(row_count, correlation):
    coverages = []
    for seed in range(3):
        steps = np.random.default_rng(seed).normal(size=(3 * row_count, 4))
        series = lfilter([1], [1, -correlation], steps, axis=0)[row_count:]
        X, y = series[:, :3], series[:, 0] + series[:, 3]  # The last series is unmeasured.
        model = dt.fit_surrogate(X[:row_count], y[:row_count], binaries=3, random_state=seed)
        assert model.held_out_unit_ == "time blocks"
        coverages.append(compute_coverage(model, X[row_count:], y[row_count:]))
    assert np.mean(coverages) > 0.75


def test_sorting_rows_does_not_change_the_model():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    y = compute_response(X)
    expected = dt.HingeRegressor(3, random_state=0).fit(X, y)
    for order in np.argsort(X[:, 0]), np.argsort(y):
        model = dt.HingeRegressor(3, random_state=0).fit(X[order], y[order])
        assert model.held_out_unit_ == "rows"
        assert model.held_out_rmse_ == pytest.approx(expected.held_out_rmse_, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_held_out_error_with_groups_includes_batch_offsets(seed):
    X, y, batches = make_batches(seed)
    assert dt.fit_surrogate(X, y, 6, groups=batches, random_state=seed).held_out_rmse_[0] > 0.7
    assert dt.CartRegressor().fit(X, y, groups=batches).held_out_rmse_[0] > 0.7


@pytest.mark.parametrize("estimator", REGRESSORS, ids=lambda each: type(each).__name__)
def test_every_regressor_holds_out_whole_groups(estimator):
    X, y, batches = make_batches(0)
    held_out = estimator.fit(X[:, :1], y, groups=batches)._model.held_out
    assert held_out.unit == "groups"
    assert held_out.rows % 20 == 0


def test_groups_accept_any_hashable_labels():
    X, y, batches = make_batches(0)
    expected = dt.CartRegressor().fit(X, y, groups=batches).held_out_rmse_
    mixed = [b"", "a", ("a", 1), 2.5, *range(3, 11)]
    for labels in [mixed[b] for b in batches], pd.Series(batches).astype(str), batches + 0.5:
        assert_array_equal(dt.CartRegressor().fit(X, y, groups=labels).held_out_rmse_, expected)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], "groups has 2 labels, but X has 240 rows"),
        ([], "groups has 0 labels"),
        (["a"] * 240, "at least 2 groups"),
        ([[1]] * 240, "hashable"),
        ("batch", "one label per row"),
        ([1.0] * 7 + [np.nan] * 233, "missing at row 7"),
    ],
)
def test_invalid_groups_raise(groups, message):
    X, y, _ = make_batches(0)
    with pytest.raises(ValueError, match=message):
        dt.CartRegressor().fit(X, y, groups=groups)


def test_command_reads_group_column(run, tmp_path):
    X, y, batches = make_batches(0)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "lot": [f"L{b}" for b in batches], "y": y})
    table.to_csv(tmp_path / "lots.csv", index=False)
    arguments = "fit lots.csv --target y --group lot --model cart -o model.json --json"
    summary = json.loads(run(*arguments.split()).stdout)
    assert summary["inputs"] == ["a", "b"]
    assert summary["held_out_unit"] == "groups"
    assert summary["held_out_rmse"]["y"] > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_few_rows_at_an_interior_level_leave_intervals_finite(seed):
    rng = np.random.default_rng(seed)
    pressure = np.r_[np.repeat([1.0, 2.0], 100), np.full(4, 1.5)]
    X = np.c_[rng.uniform(0, 1, len(pressure)), pressure]
    y = X[:, 0] + 2 * (pressure - 1.5) ** 2 + 0.02 * rng.normal(size=len(X))
    for model in (dt.HingeRegressor(2, random_state=seed), dt.CartRegressor(depth=4)):
        assert np.isfinite(model.fit(X, y).predict_interval(X[:1], level=0.9)).all()


def test_none_is_not_a_group_label():
    X = np.arange(6.0)[:, None]
    with pytest.raises(ValueError, match="groups is missing at row 2"):
        dt.CartRegressor().fit(X, X[:, 0], groups=["a", "a", None, "b", "b", "b"])
