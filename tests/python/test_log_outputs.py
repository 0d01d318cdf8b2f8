"""fit_surrogate has a small relative error on outputs that span decades."""

import numpy as np
import pytest

import difftree as dt


def compute_six_decades(X):
    return 10 ** (-3 + 4 * X[:, 0] + 2 * X[:, 1] * X[:, 2])


def compute_reaction_rate(X):
    return 1e13 * np.exp(-12000 / (290 + 160 * X[:, 0])) * (0.5 + X[:, 1])


def sample_inputs(row_count, input_count, seed):
    return np.random.default_rng(seed).uniform(0, 1, (row_count, input_count))


@pytest.mark.parametrize(
    ("function", "row_count", "input_count", "seed"),
    [(compute_six_decades, 600, 3, 0), (compute_six_decades, 150, 4, 1),
     (compute_reaction_rate, 200, 2, 2)],
)  # fmt: skip
def test_limit_and_minimum_hold_in_relative_terms(function, row_count, input_count, seed):
    X = sample_inputs(row_count, input_count, seed)
    model = dt.fit_surrogate(X, function(X), random_state=seed)
    assert model.log_outputs_ == ["y0"]
    assert model.n_binaries_ <= 32
    best = dt.optimize(model, maximize="x0", constraints=["y0 <= 0.01"])
    assert function(best.x[None])[0] == pytest.approx(0.01, rel=0.3)
    assert model.predict([best.x])[0] == pytest.approx(0.01, rel=1e-4)
    true_minimum = function(np.zeros((1, input_count)))[0]
    assert 0.5 < dt.optimize(model, minimize=0).objective / true_minimum < 2


@pytest.mark.parametrize(("seed", "sign"), [(0, 1), (1, -1)])
def test_intervals_are_relative_for_one_noisy_output_of_two(seed, sign):
    rng = np.random.default_rng(seed)

    def observe(X):
        noisy = sign * compute_six_decades(X) * rng.lognormal(0, 0.1, len(X))
        return np.c_[X[:, 0] - X[:, 1] ** 2 + 0.01 * rng.normal(size=len(X)), noisy]

    X, X_test = sample_inputs(800, 3, seed + 10), sample_inputs(4000, 3, seed + 20)
    y, y_test = observe(X), observe(X_test)
    model = dt.fit_surrogate(X, y, random_state=seed)
    assert model.log_outputs_ == ["y1"]
    np.testing.assert_allclose(model.y_std_, y.std(axis=0))
    predictions, truth = model.predict(X_test), sign * compute_six_decades(X_test)
    assert np.quantile(np.abs(predictions[:, 1] / truth - 1), 0.9) < 0.2
    rmse = np.sqrt(np.mean((predictions - y_test) ** 2, axis=0))
    assert rmse[0] < 0.03
    assert np.all(np.abs(np.log(model.held_out_rmse_ / rmse)) < np.log(3))
    lower, upper = model.predict_interval(X_test, level=0.9)
    for rows in np.array_split(np.argsort(np.abs(truth)), 3):
        is_covered = (lower[rows] <= y_test[rows]) & (y_test[rows] <= upper[rows])
        assert np.all(is_covered.mean(axis=0) > 0.78)
        assert np.median((upper - lower)[rows, 1] / np.abs(truth[rows])) < 0.7


def test_additive_noise_limits_relative_error_only_below_its_level():
    rng = np.random.default_rng(0)
    X, X_test = sample_inputs(500, 3, 1), sample_inputs(2000, 3, 2)
    y, truth = compute_six_decades(X) + 0.005 * rng.normal(size=500), compute_six_decades(X_test)
    assert y.min() < 0
    model = dt.fit_surrogate(X, y, random_state=0)
    assert model.outliers_ == []
    assert np.quantile(np.abs(model.predict(X_test) - truth) / (truth + 0.02), 0.9) < 0.2
    lower, upper = model.predict_interval(X_test, level=0.9)
    y_test = truth + 0.005 * rng.normal(size=len(truth))
    for rows in np.array_split(np.argsort(truth), 3):
        assert np.mean(((lower <= y_test) & (y_test <= upper))[rows]) > 0.75


def test_gradients_are_transformed_with_their_output():
    X, X_test = sample_inputs(30, 3, 0), sample_inputs(2000, 3, 1)
    y = compute_six_decades(X)
    dydx = np.log(10) * y[:, None] * np.c_[np.full(30, 4), 2 * X[:, 2], 2 * X[:, 1]]
    model = dt.fit_surrogate(X, y, dydx=dydx, random_state=0)
    assert np.median(np.abs(model.predict(X_test) / compute_six_decades(X_test) - 1)) < 0.1


def test_milp_export_reproduces_the_limit():
    import pyomo.environ as pyo

    X = sample_inputs(200, 2, 0)
    model = dt.fit_surrogate(X, compute_reaction_rate(X), binaries=20, random_state=0)
    program = pyo.ConcreteModel()
    block = dt.export.to_pyomo(model, program)
    program.limit = pyo.Constraint(expr=block.y[0] >= 0.001)
    program.objective = pyo.Objective(expr=block.x[0])
    pyo.SolverFactory("appsi_highs").solve(program)
    x = np.array([[block.x[0].value, block.x[1].value]])
    assert model.predict(x)[0] == pytest.approx(0.001, rel=1e-2)
    assert compute_reaction_rate(x)[0] == pytest.approx(0.001, rel=0.3)
