"""Hardening into continuous and C1 models."""

import numpy as np
import pytest

import difftree as dt


def make_tree(depth=3, **options):
    defaults = {"leaf_type": "affine", "hardening": True, "continuous": True, "n_epochs": 30}
    return dt.DifferentiableTreeRegressor(depth=depth, random_state=0, **defaults | options)


def sample_function(function, n, p, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (n, p))
    y = function(*X.T)
    return X, y + noise * random.normal(size=y.shape)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def compute_sine(x):
    return np.sin(2 * x)


def compute_bump(a, b):
    return np.exp(-(a**2) - b**2)


def compute_kinks(a, b, c):
    return np.abs(a) + b + np.maximum(c, 0)


def measure_max_jump(model, half_width=1.9):
    """Return each output's largest jump, by bisecting random segments to a change of leaf."""
    random = np.random.default_rng(0)
    a, b = random.uniform(-half_width, half_width, (2, 500, model.n_features_in_))
    for _ in range(60):
        middle = (a + b) / 2
        same = (model.apply(middle) == model.apply(a))[:, None]
        a, b = np.where(same, middle, a), np.where(same, b, middle)
    return np.abs(model.predict(a) - model.predict(b)).max(axis=0)


def test_untied_continuity_on_one_input_keeps_every_knot():
    X, y = sample_function(compute_sine, 300, 1, 0.03)
    model = make_tree().fit(X, y)
    assert model.hardening_report_["continuous"] == [0]
    assert model.hardening_report_["max_boundary_jump"] < 1e-8
    assert measure_max_jump(model) < 1e-8
    assert model.hinge_ is None
    assert compute_rmse(model, X, y) < 0.6 * compute_rmse(
        make_tree(tied_splits=True).fit(X, y), X, y
    )


def test_exact_continuity_is_least_squares_on_its_knots():
    X, y = sample_function(compute_sine, 300, 1, 0.03)
    model = make_tree().fit(X, y)
    W, b = model.params_["W"][:, 0], model.params_["b"]
    knots = model.x_mean_ - model.x_std_ * b[W != 0] / W[W != 0]
    design = np.c_[np.ones(300), X, np.maximum(X - knots, 0)]
    expected = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)


def test_continuity_weight_trades_jumps_for_error():
    X, y = sample_function(lambda x: compute_sine(x) + (x > 0.3), 300, 1, 0.03)
    fits = [make_tree(continuity_weight=weight).fit(X, y) for weight in (1e-3, 30.0, 1e8)]
    jumps = [fit.hardening_report_["max_boundary_jump"][0] for fit in fits]
    assert jumps[0] > 0.9 > jumps[1] > 1e-3 > jumps[2]
    assert compute_rmse(fits[0], X, y) < compute_rmse(fits[1], X, y) < compute_rmse(fits[2], X, y)
    assert dt.certify(fits[1]).max_jump[0] == pytest.approx(jumps[1])


@pytest.mark.parametrize(("p", "depth"), [(2, 2), (2, 4), (5, 3)])
def test_untied_continuous_error_is_within_one_percent_of_tied_error(p, depth):
    ratios = []
    for seed in range(3):
        X, y = sample_function(lambda a, b, *_: np.sin(1.5 * a) + b**2 / 4, 300, p, 0.05, seed)
        untied, tied = (make_tree(depth, tied_splits=tied).fit(X, y) for tied in (False, True))
        assert measure_max_jump(untied) < 1e-8
        assert untied.hardening_report_["max_boundary_jump"] < 1e-8
        ratios.append(compute_rmse(untied, X, y) / compute_rmse(tied, X, y))
    # The two hinge fits start from different soft trees, and can end in different local minima.
    assert np.median(ratios) < 1.01


def test_bounds_extend_region_of_continuity():
    # The two kinks meet outside the training box, so free splits can hold both.
    X, y = sample_function(lambda a, b: np.abs(a - 0.2 * b - 1) + np.abs(a + 0.2 * b + 1), 500, 2)
    model = make_tree(2).fit(X, y)
    assert compute_rmse(model, X, y) < 1e-3
    assert measure_max_jump(model.harden(X, y, bounds=(-20, 20)), half_width=20) < 1e-8


@pytest.mark.parametrize("tied", [False, True])
def test_only_the_listed_outputs_are_continuous(tied):
    X, y = sample_function(lambda a, b: np.c_[np.abs(a), np.sign(b)], 600, 2, 0.01)
    model = make_tree(2, continuous=[0], tied_splits=tied).fit(X, y)
    smooth, stepped = measure_max_jump(model)
    assert smooth < 1e-8
    assert stepped > 1.9
    assert compute_rmse(model, X, y) < 0.03


@pytest.mark.parametrize("with_slopes", [False, True])
def test_tied_continuity_holds_everywhere(with_slopes):
    X, y = sample_function(compute_kinks, 500, 3, 0.02)
    dydx = np.c_[np.sign(X[:, 0]), np.ones(500), X[:, 2] > 0] if with_slopes else None
    model = make_tree(tied_splits=True).fit(X, y, dydx)
    assert compute_rmse(model, *sample_function(compute_kinks, 2000, 3, seed=1)) < 0.02
    assert model.hardening_report_["max_boundary_jump"] < 1e-8
    assert measure_max_jump(model, half_width=30) < 1e-8
    assert model.n_binaries_ <= 3


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("smoothness", [0, 1])
def test_hinge_form_reproduces_predictions(smoothness, standardize):
    X, y = sample_function(lambda a, b: np.c_[a * b, 40 * compute_bump(a, b), a], 300, 2)
    X = np.c_[X[:, 0] * 9 + 100, np.full(300, 3.0), X[:, 1]]
    options = {"continuous": [1, 0], "smoothness": smoothness, "standardize": standardize}
    model = make_tree(tied_splits=True, **options).fit(X, y)
    hinge, scaled = model.hinge_, (X - model.x_mean_) / model.x_std_
    assert list(hinge) == ["outputs", "W", "b", "eps", "coef"]
    assert hinge["outputs"].tolist() == [0, 1]
    assert (hinge["eps"] is None) == (smoothness == 0)
    np.testing.assert_array_equal(hinge["W"], model.params_["W"][[0, 1, 3]])
    h = (scaled @ hinge["W"].T + hinge["b"])[:, :, None]
    units = np.maximum(h, 0)
    if smoothness:
        eps = hinge["eps"]
        units = np.where(np.abs(h) < eps, (h + eps) ** 2 / (4 * eps), units)
    mean = hinge["coef"][0] + scaled @ hinge["coef"][1:4] + (units * hinge["coef"][4:]).sum(1)
    expected = mean * model.y_std_[:2] + model.y_mean_[:2]
    np.testing.assert_allclose(model.predict(X)[:, :2], expected, atol=1e-8)


def test_refine_splits_zero_keeps_the_trained_hyperplanes():
    X, y = sample_function(compute_bump, 300, 2)
    model = make_tree(tied_splits=True, hardening=False, refine_splits=0, n_hard_epochs=0).fit(X, y)
    leaves = model.apply(X)
    np.testing.assert_array_equal(model.harden(X, y).apply(X), leaves)


def test_hinge_ridge_shrinks_slope_changes():
    X, y = sample_function(compute_sine, 300, 1, 0.03)
    default, small, large = (
        make_tree(tied_splits=True, hinge_ridge=ridge).fit(X, y) for ridge in (None, 1e-6, 1e5)
    )
    np.testing.assert_array_equal(default.predict(X), small.predict(X))
    assert np.ptp(large.predict_jacobian(X)) < 0.1 * np.ptp(small.predict_jacobian(X))


def test_c1_gradient_is_continuous_and_rehardening_resets_smoothness():
    X, y = sample_function(compute_sine, 300, 1, 0.03)
    grid = np.arange(-2, 2, 0.001)[:, None]
    model = make_tree(tied_splits=True, hardening=False).fit(X, y).harden(X, y, smoothness=1)
    report, smooth_error = (
        model.hardening_report_,
        compute_rmse(model, grid, compute_sine(grid[:, 0])),
    )
    assert np.abs(np.diff(model.predict_jacobian(grid)[:, 0])).max() < 0.05
    assert (model.smoothness_, report["smoothness"], report["max_gradient_jump"]) == (1, 1, 0)
    assert report["max_boundary_jump"] < 1e-8
    model.harden(X, y, smoothness=0)
    assert (model.smoothness_, model.hinge_["eps"]) == (0, None)
    assert "band_halfwidth" not in model.hardening_report_
    assert model.hardening_report_["max_gradient_jump"] > 0.5
    assert smooth_error < 0.5 * compute_rmse(model, grid, compute_sine(grid[:, 0]))


def test_c1_gradients_match_finite_differences_and_bands_respect_bounds():
    X, y = sample_function(lambda a, b: np.c_[compute_bump(a, b), np.abs(a)], 300, 2, 0.01)
    model = make_tree(tied_splits=True, smoothness=1, band_bounds=(0.2, 0.5)).fit(X, y)
    steps = 1e-6 * np.eye(2)
    slopes = [(model.predict(X + step) - model.predict(X - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(model.predict_jacobian(X), np.stack(slopes, 2), atol=1e-5)
    widths, hinge = model.hardening_report_["band_halfwidth"], model.hinge_
    assert widths.shape == (3, 2)
    assert np.all((widths > 0.2 - 1e-12) & (widths < 0.5 + 1e-12))
    np.testing.assert_allclose(widths, hinge["eps"] / np.linalg.norm(hinge["W"], axis=1)[:, None])

    scaled, leaf = (X - model.x_mean_) / model.x_std_, model.apply(X)
    outside = np.all(np.abs(scaled @ hinge["W"].T + hinge["b"]) > hinge["eps"].max(1), axis=1)
    params = model.params_
    mean = params["leaf_mu"][leaf] + np.einsum("nkp,np->nk", params["leaf_A"][leaf], scaled)
    assert outside.sum() > 20
    expected = mean * model.y_std_ + model.y_mean_
    np.testing.assert_allclose(model.predict(X)[outside], expected[outside], atol=1e-10)
