import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

import difftree as dt


def sample_wave(n, p, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, p))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + noise * rng.normal(size=n)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("estimator", [dt.HingeRegressor(2), dt.ReluNetworkRegressor((1, 1))])
def test_passes_scikit_learn_checks(estimator):
    check_estimator(estimator.set_params(n_jobs=1))


def test_fit_surrogate_recovers_kinks_with_minimal_binaries():
    X = np.random.default_rng(0).uniform(-2, 2, (600, 3))
    y = np.abs(X[:, 0]) + X[:, 1] + np.maximum(X[:, 2], 0)
    model = dt.fit_surrogate(X, y, 12, random_state=0)
    assert model.n_binaries_ == 2
    assert compute_rmse(model, X, y) < 1e-4


def test_fit_surrogate_corner_predictions_within_target_range():
    X, y = sample_wave(100, 6, 0.05)
    model = dt.fit_surrogate(X, y, 16, random_state=0)
    assert compute_rmse(model, *sample_wave(2000, 6, 0, 1)) < 0.1
    corners = model.predict(np.array(list(itertools.product([-1.0, 1.0], repeat=6))))
    assert np.all((corners > 0) & (corners < 2))
    X_new, y_new = sample_wave(2000, 6, 0.05, 2)
    lo, hi = model.predict_interval(X_new, 0.9)
    assert np.mean((lo <= y_new) & (y_new <= hi)) > 0.85
    assert np.quantile(hi - lo, 0.95) < 0.5
    (chosen,) = (each for each in model.candidates_ if each["chosen"])
    assert chosen["binaries"] == model.n_binaries_
    assert chosen["error"] == pytest.approx(model.held_out_rmse_[0] / y.std())


def test_hinges_extrapolate_exact_fit_on_correlated_inputs():
    X = np.random.default_rng(0).normal(size=(600, 2)) @ [[1, 0.9], [0, 0.3]]
    y = np.abs(X[:, 0] - X[:, 1])
    model = dt.HingeRegressor(4, random_state=0).fit(X, y)
    assert model.predict([[2, -2]]) == pytest.approx(4, abs=1e-2)


def test_pure_noise_is_not_fitted():
    X, _ = sample_wave(600, 3, 0)
    model = dt.HingeRegressor(random_state=0).fit(X, np.random.default_rng(1).normal(size=600))
    assert np.std(model.predict(X)) < 0.2


@pytest.mark.parametrize(("rows", "binaries"), [(1, 4), (2, 4), (5, 4), (60, 0), (60, 1), (60, 3)])
def test_fit_surrogate_respects_budget_and_reloads(rows, binaries, tmp_path):
    X, y = sample_wave(rows, 2, 0)
    model = dt.fit_surrogate(X, y, binaries, random_state=0)
    assert model.n_binaries_ <= binaries
    model.save(tmp_path / "model.json")
    assert_array_equal(dt.load(tmp_path / "model.json").predict(X), model.predict(X))


def test_fit_surrogate_handles_badly_scaled_and_constant_columns():
    u, v = np.random.default_rng(0).random((2, 80))
    X = np.column_stack([np.full(80, 0.1), 1e-12 * u, 1e9 + v])
    model = dt.fit_surrogate(X, np.column_stack([u + v, np.full(80, 7)]), 4, random_state=0)
    assert_allclose(model.predict_jacobian(X[:1])[0, 0], [0, 1e12, 1], rtol=1e-5)
    assert_allclose(model.predict(X)[:, 1], 7)


@pytest.mark.parametrize("validation_fraction", [0, 0.1])
def test_gradients_halve_the_error(validation_fraction):
    X, y = sample_wave(15, 3, 0)
    dydx = np.column_stack([3 * np.cos(3 * X[:, 0]), 2 * X[:, 1], np.zeros(15)])
    model = dt.HingeRegressor(8, validation_fraction=validation_fraction, random_state=0)
    test = sample_wave(2000, 3, 0, 1)
    assert compute_rmse(model.fit(X, y, dydx), *test) < compute_rmse(model.fit(X, y), *test) / 2


def test_smooth_hinge_jacobian_matches_finite_differences():
    X, y = sample_wave(300, 2, 0)
    model = dt.HingeRegressor(5, 1, random_state=0).fit(X, np.column_stack([y, X[:, 1] ** 2]))
    differences = [(model.predict(X + h) - model.predict(X - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(model.predict_jacobian(X), np.stack(differences, axis=-1), atol=1e-5)
    line = np.linspace([-1, -1], [1, 1], 2000)
    assert np.abs(np.diff(model.predict_jacobian(line), axis=0)).max() < 0.05


def test_sample_weight_downweights_corrupted_rows():
    X, y = sample_wave(600, 2, 0)
    is_corrupted = np.arange(600) % 2 == 0
    model = dt.HingeRegressor(8, random_state=0)
    model.fit(X, y + 3 * is_corrupted, sample_weight=np.where(is_corrupted, 1e-4, 1))
    assert compute_rmse(model, X, y) < 0.06


@pytest.mark.parametrize(
    ("solver", "skip"), [("lm", True), ("lm", False), ("adam", True), ("gd", False)]
)
def test_each_solver_outperforms_linear_regression(solver, skip):
    X, y = sample_wave(500, 2, 0)
    model = dt.ReluNetworkRegressor((6, 6), skip, solver, validation_fraction=0, random_state=0)
    assert (
        compute_rmse(model.fit(X, y), X, y) < compute_rmse(LinearRegression().fit(X, y), X, y) / 4
    )


def test_gradient_descent_step_matches_mse_gradient():
    X, y = sample_wave(50, 2, 0)
    X, y = (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()
    first, second = (
        dt.ReluNetworkRegressor((), solver="gd", n_steps=steps, random_state=0).fit(X, y).predict(X)
        for steps in (1, 2)
    )
    A = np.column_stack([np.ones(50), X])
    assert_allclose(second, first - 0.1 * A @ A.T @ (first - y) * 2 / 50, atol=1e-5)


def test_default_learning_rate_is_reduced_until_convergence():
    X = np.random.default_rng(0).normal(size=(365, 1))
    y = np.sin(X[:, 0])
    model = dt.ReluNetworkRegressor((8, 8, 8), False, "gd", validation_fraction=0, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.95
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=0.1).fit(X, y)


def test_threads_do_not_change_the_result():
    X, y = sample_wave(600, 2, 0.02)
    one, three = (dt.fit_surrogate(X, y, 6, random_state=5, n_jobs=jobs) for jobs in (1, 3))
    assert_array_equal(one.predict(X), three.predict(X))


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (dt.HingeRegressor(-1), "n_hinges"),
        (dt.HingeRegressor(2, 2), "smoothness"),
        (dt.HingeRegressor(band_bounds=(2, 1)), "band_bounds"),
        (dt.ReluNetworkRegressor((4, 0)), "hidden"),
        (dt.ReluNetworkRegressor((40_000, 40_000)), "hidden"),
        (dt.ReluNetworkRegressor(solver="sgd"), "solver"),
        (dt.ReluNetworkRegressor(solver="gd", learning_rate=50), "learning_rate"),
    ],
)
def test_invalid_argument_error_names_parameter(estimator, name):
    with pytest.raises(ValueError, match=name):
        estimator.fit(*sample_wave(20, 2, 0))


def test_fit_surrogate_bounds_extrapolation_for_small_sample():
    model = dt.fit_surrogate(*sample_wave(20, 40, 0.05, seed=3), random_state=0)
    X_test, _ = sample_wave(5000, 40, 0.0, seed=1)
    assert np.abs(model.predict(X_test)).max() < 4


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: dt.fit_surrogate(X, y, binaries=6, random_state=0),
        dt.DifferentiableTreeRegressor(
            3, leaf_type="affine", hardening=True, tied_splits=True, continuous=True, random_state=0
        ).fit,
    ],
    ids=["surrogate", "tied tree"],
)
def test_fit_extrapolates_beyond_training_output_range(fit):
    # Gaussian rows avoid the corners of their box, where this function is largest.
    random = np.random.default_rng(0)
    X = random.normal(size=(2600, 6))
    truth = np.abs(X[:, 2:].sum(axis=1)) + np.abs(X[:, 0])
    model = fit(X[:600], truth[:600] + 0.2 * random.normal(size=600))
    assert np.std(model.predict(X[600:]) - truth[600:]) < 0.07


@pytest.mark.parametrize("seed", range(3))
def test_distilled_network_is_accurate_just_outside_few_rows(seed):
    X = np.random.default_rng(seed).uniform(-3, 3, (40, 1))
    model = dt.HingeRegressor(24, random_state=seed).fit(X, np.sin(2 * X[:, 0]))
    X_test = np.array([[X.min() - 0.3], [X.max() + 0.3]])
    assert compute_rmse(model, X_test, np.sin(2 * X_test[:, 0])) < 0.04
