"""The stages of fit_surrogate: projection, distillation and the time limit."""

import numpy as np
import pytest

import difftree as dt


def compute_relative_error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()


def get_chosen_name(model):
    (name,) = (candidate["name"] for candidate in model.candidates_ if candidate["chosen"])
    return name


def make_ridge_table(row_count, input_count):
    """X, y, dydx of a function of two linear combinations of the inputs."""
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(2, input_count)) / np.sqrt(input_count)
    X = rng.uniform(-1, 1, (row_count, input_count))
    a, b = directions @ X.T
    return X, np.sin(2 * a) + a * b, np.c_[2 * np.cos(2 * a) + b, a] @ directions


@pytest.mark.parametrize("has_gradients", [False, True])
def test_projected_network_ignores_irrelevant_directions(has_gradients):
    X, y, dydx = make_ridge_table(3000, 26)
    model = dt.fit_surrogate(X[:1000], y[:1000], 10, dydx[:1000] if has_gradients else None, 0)
    assert any(candidate["name"] == "projected network" for candidate in model.candidates_)
    assert compute_relative_error(model, X[1000:], y[1000:]) < 0.12


def test_threads_do_not_change_a_projected_network():
    X, y, _ = make_ridge_table(1000, 8)
    first, second = (dt.fit_surrogate(X, y, 6, random_state=0, n_jobs=count) for count in (1, 3))
    assert first.candidates_ == second.candidates_
    np.testing.assert_array_equal(first.predict(X), second.predict(X))


@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_input_is_resolved_where_its_rows_are_dense(sign):
    rng = np.random.default_rng(0)
    log_age, dose = rng.uniform(0, 5, 2080), rng.uniform(-1, 1, 2080)
    X, y = np.c_[sign * np.exp(log_age), dose], log_age + np.sin(2 * dose)
    model = dt.fit_surrogate(X[:80], y[:80] + 0.1 * rng.normal(size=80), random_state=0)
    assert compute_relative_error(model, X[80:], y[80:]) < 0.05


def test_student_generalizes_to_unseen_combinations_of_levels():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(5, size=(1150, 4)), rng.normal(size=(4, 5))
    y = np.tanh(effects[np.arange(4), levels].sum(1) / 2)
    model = dt.fit_surrogate(levels[:150], y[:150], 8, random_state=0, categorical=[0, 1, 2, 3])
    assert compute_relative_error(model, levels[150:], y[150:]) < 0.1


@pytest.mark.parametrize("row_count", [100, 1500])
def test_time_limit_of_zero_returns_validated_affine_model(row_count, tmp_path):
    X, y, _ = make_ridge_table(row_count, 3)
    dt.fit_surrogate(X, y, time_limit=0, random_state=0).save(tmp_path / "model.json")
    model = dt.load(tmp_path / "model.json")
    assert model.reached_time_limit_
    assert get_chosen_name(model) == "affine"
    error = compute_relative_error(model, X, y) * y.std()
    assert model.held_out_rmse_[0] == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("time_limit", [0.02, 0.1, 0.4])
@pytest.mark.parametrize("row_count", [300, 3000])
def test_interrupted_search_reports_the_error_of_its_model(row_count, time_limit):
    X, y, _ = make_ridge_table(row_count + 2000, 6)
    model = dt.fit_surrogate(X[2000:], y[2000:], time_limit=time_limit, random_state=0)
    error = compute_relative_error(model, X[:2000], y[:2000]) * y.std()
    assert error < 3 * model.held_out_rmse_[0]


@pytest.mark.parametrize("time_limit", [1e4, np.inf])
def test_unreached_time_limit_changes_nothing(time_limit, tmp_path):
    X, y, _ = make_ridge_table(60, 2)
    dt.fit_surrogate(X, y, 4, random_state=0, time_limit=time_limit).save(tmp_path / "model.json")
    model = dt.load(tmp_path / "model.json")
    assert not model.reached_time_limit_
    expected = dt.fit_surrogate(X, y, 4, random_state=0).predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("time_limit", [-1, np.nan])
def test_invalid_time_limit_is_named(time_limit):
    X, y, _ = make_ridge_table(20, 2)
    with pytest.raises(ValueError, match="time_limit"):
        dt.fit_surrogate(X, y, time_limit=time_limit)


def test_tree_grows_beyond_its_pilot_where_it_can_win():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4000, 2))
    cells = (X * [4, 3]).astype(int) @ [3, 1]
    y = rng.normal(size=12)[cells] + np.sum(rng.normal(size=(12, 2))[cells] * X, axis=1)
    model = dt.fit_surrogate(X[:2000], y[:2000], 24, random_state=0)
    candidates = {candidate["name"]: candidate for candidate in model.candidates_}
    assert candidates["tree"]["binaries"] > 6
    assert np.median(np.abs(model.predict(X[2000:]) - y[2000:])) < 0.05
