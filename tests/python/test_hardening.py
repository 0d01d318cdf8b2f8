"""Hardening without continuity: accuracy, extrapolation, noise, attributes and errors."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import difftree as dt

GAP_KEYS = [
    *("rmse_soft", "rmse_hard", "rmse_gap", "r2_soft", "r2_hard"),
    *("nll_soft", "nll_hard", "mean_max_leaf_prob", "routing_agreement"),
]


def make_tree(depth=3, **options):
    defaults = {"leaf_type": "affine", "hardening": True, "n_epochs": 30, "n_hard_epochs": 5}
    return dt.DifferentiableTreeRegressor(depth=depth, **defaults | {"random_state": 0} | options)


def sample_uniform(n, p, seed=0, half_width=1.0):
    return np.random.default_rng(seed).uniform(-half_width, half_width, (n, p))


def compute_wave(X, noise=0.0):
    errors = np.random.default_rng(len(X)).normal(size=len(X))
    return np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + noise * errors


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2, axis=0))


def compute_step(X):
    right = X[:, 0] > 0
    return np.c_[np.where(right, 2 + X[:, 0] - X[:, 1], X[:, 1] / 2), np.where(right, 1.0, -1.0)]


@pytest.fixture(scope="module")
def step_fit():
    X = sample_uniform(600, 2, half_width=2)
    y = compute_step(X) + 0.02 * np.random.default_rng(1).normal(size=(600, 2))
    return make_tree(2, constant_outputs=[1]).fit(X, y), X, y


def test_step_function_is_recovered_with_constant_output(step_fit):
    model, X_test = step_fit[0], sample_uniform(2000, 2, 1, half_width=2)
    assert np.all(compute_rmse(model, X_test, compute_step(X_test)) < 0.15)
    assert model.n_binaries_ == 2
    assert not model.params_["leaf_A"][:, 1].any()
    assert len(np.unique(model.predict(X_test)[:, 1])) == 2


@pytest.mark.parametrize("standardize", [True, False])
def test_params_reproduce_crisp_predictions(standardize):
    X = sample_uniform(300, 2) * [1, 50] + [0, 300]
    model = make_tree(standardize=standardize).fit(X, np.abs(X[:, 0]) * 7 + X[:, 1])
    params, scaled = model.params_, (X - model.x_mean_) / model.x_std_
    node = np.zeros(len(X), dtype=int)
    for _ in range(3):
        node = 2 * node + 1 + ((params["W"][node] * scaled).sum(1) + params["b"][node] > 0)
    leaf = node - 7
    mean = params["leaf_mu"][leaf, 0] + (params["leaf_A"][leaf, 0] * scaled).sum(1)
    np.testing.assert_array_equal(leaf, model.apply(X))
    np.testing.assert_allclose(mean * model.y_std_ + model.y_mean_, model.predict(X), rtol=1e-10)
    np.testing.assert_allclose(np.exp(params["log_gamma"]), 50)


def test_hardening_report_keys_and_values(step_fit):
    model = step_fit[0]
    report = model.hardening_report_
    assert list(report) == [
        *("before", "after", "n_validation", "continuous"),
        *("max_boundary_jump", "max_gradient_jump", "smoothness"),
    ]
    assert list(report["before"]) == list(report["after"]) == GAP_KEYS
    assert (report["n_validation"], report["continuous"], report["smoothness"]) == (60, [], 0)
    assert report["after"]["mean_max_leaf_prob"] > 0.95
    np.testing.assert_allclose(report["max_boundary_jump"], [5, 2], atol=0.1)
    np.testing.assert_allclose(report["max_gradient_jump"], [np.hypot(1, 1.5), 0], atol=0.05)
    assert (model.hardened_, model.smoothness_, model.hinge_) == (True, 0, None)


def test_predicted_std_matches_true_noise():
    X, X_test = sample_uniform(3000, 1), sample_uniform(2000, 1, 1)
    spread = np.where(X[:, 0] > 0, 0.3, 0.03)
    y = 3 * np.abs(X[:, 0]) + spread * np.random.default_rng(0).normal(size=3000)
    _, std = make_tree(1).fit(X, y).predict(X_test, return_std=True)
    assert np.median(std[X_test[:, 0] > 0.1]) == pytest.approx(0.3, rel=0.2)
    assert np.median(std[X_test[:, 0] < -0.1]) == pytest.approx(0.03, rel=0.3)


def test_harden_matches_hardening_in_fit_for_any_thread_count():
    X = sample_uniform(300, 3)
    y = compute_wave(X, 0.05)
    later = make_tree(hardening=False, n_jobs=1).fit(X, y)
    assert not later.hardened_
    assert not hasattr(later, "hardening_report_")
    assert not hasattr(later, "n_binaries_")
    assert later.harden(X, y) is later
    np.testing.assert_array_equal(later.predict(X), make_tree(n_jobs=3).fit(X, y).predict(X))
    assert not hasattr(later.fit(X, y), "hardening_report_")


def test_hardened_model_supports_soft_routing_pickle_and_rehardening(step_fit):
    model, X, y = step_fit
    assert np.median(np.abs(model.predict(X, hard=False) - model.predict(X))) < 1e-6
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict(X), model.predict(X))
    assert np.all(compute_rmse(again.harden(X, y), X, y) < 0.03)


@pytest.mark.parametrize("seed", range(4))
def test_exactly_representable_functions_get_minimal_trees(seed):
    X, X_test = (
        sample_uniform(800, 3, seed, half_width=2),
        sample_uniform(2000, 3, 99, half_width=2),
    )
    for function, leaf_count in [
        (lambda X: X @ [1.0, -2.0, 0.5] + 3, 1),
        (lambda X: np.abs(X[:, 0] - X[:, 2]) + np.maximum(X[:, 1] - 0.5, 0), 4),
    ]:
        model = make_tree(4, random_state=seed).fit(X, function(X))
        assert model.n_binaries_ == leaf_count
        assert compute_rmse(model, X_test, function(X_test)) < 1e-3


def compute_hinge(X, normal=(1.0, 0.5)):
    return 3 * np.maximum(X @ normal, 0) - X[:, 1]


@pytest.mark.parametrize("normal", [(1.0, 0.0), (1.0, 0.5)])
def test_twelve_rows_recover_hinge(normal):
    errors, X_test = [], sample_uniform(2000, 2, 99, half_width=2)
    for seed in range(12):
        X = sample_uniform(12, 2, seed, half_width=2)
        # Each leaf needs a row more than its three coefficients.
        if not 4 <= np.sum(X @ normal > 0) <= 8:
            continue
        y = compute_hinge(X, normal) + 0.02 * np.random.default_rng(seed).normal(size=12)
        model = make_tree(2, random_state=seed).fit(X, y)
        errors.append(compute_rmse(model, X_test, compute_hinge(X_test, normal)))
        assert model.n_binaries_ == 2
        assert compute_rmse(model, X, y) < 0.11
    assert len(errors) >= 6
    assert np.median(errors) < 0.11


@pytest.mark.parametrize("step_plane", [(1.0, 0.5, 0.0), (0.0, 1.0, 0.3)])
@pytest.mark.parametrize("seed", range(8))
def test_tied_continuous_hinge_beside_step_output_reaches_noise_level(seed, step_plane):
    X, X_test = sample_uniform(60, 2, seed, half_width=2), sample_uniform(2000, 2, 99, half_width=2)
    y = np.c_[compute_hinge(X), X @ step_plane[:2] > step_plane[2]]
    y += 0.01 * np.random.default_rng(seed).normal(size=y.shape)
    model = make_tree(2, tied_splits=True, continuous=True, constant_outputs=[1], random_state=seed)
    assert np.all(compute_rmse(model.fit(X, y), X, y) < 0.015)
    assert np.std(model.predict(X_test)[:, 0] - compute_hinge(X_test)) < 0.015


def test_one_input_reaches_optimal_partition():
    # The best lines through x^2 are on equal intervals of length h, and miss by h^2 / sqrt(180).
    X, grid = sample_uniform(2000, 1), np.linspace(-1, 1, 4001)[:, None]
    model = make_tree().fit(X, X[:, 0] ** 2)
    assert compute_rmse(model, grid, grid[:, 0] ** 2) < 1.03 * 0.25**2 / np.sqrt(180)


def test_constant_leaves_have_lower_error_than_cart():
    X, X_test = sample_uniform(400, 3), sample_uniform(2000, 3, 1)
    y, truth = np.tanh(X.sum(1)), np.tanh(X_test.sum(1))
    cart = DecisionTreeRegressor(max_depth=3, random_state=0).fit(X, y)
    assert compute_rmse(
        make_tree(leaf_type="constant").fit(X, y), X_test, truth
    ) < 0.4 * compute_rmse(cart, X_test, truth)


@pytest.mark.parametrize("tied", [False, True])
def test_deep_tree_on_few_rows_keeps_optima_near_output_range(tied):
    X, X_test = sample_uniform(100, 6), sample_uniform(2000, 6, 1)
    y = compute_wave(X, 0.05)
    model = make_tree(5, tied_splits=tied).fit(X, y)
    linear = LinearRegression().fit(X, y)
    assert compute_rmse(model, X_test, compute_wave(X_test)) < compute_rmse(
        linear, X_test, compute_wave(X_test)
    )
    assert dt.optimize(model, maximize=0, bounds=(-1, 1)).objective < 3
    assert dt.optimize(model, minimize=0, bounds=(-1, 1)).objective > -2
    if not tied:
        assert len(np.unique(model.apply(X))) == model.n_binaries_


def test_excess_depth_adds_little_error_on_noisy_rows():
    ratios, X_test = [], sample_uniform(2000, 4, 99)
    for seed in range(8):
        X = sample_uniform(400, 4, seed)
        y = np.sign(X[:, 0]) + 0.5 * np.random.default_rng(seed).normal(size=400)
        shallow, deep = (
            compute_rmse(
                make_tree(depth, random_state=seed).fit(X, y), X_test, np.sign(X_test[:, 0])
            )
            for depth in (1, 6)
        )
        ratios.append(np.hypot(deep, 0.5) / np.hypot(shallow, 0.5))
    assert np.mean(ratios) < 1.025
    assert max(ratios) < 1.15


def test_badly_scaled_and_constant_columns():
    u, v = np.random.default_rng(0).uniform(size=(2, 200))
    X = np.c_[np.full(200, 0.1), 1e-12 * u, 1e9 + v]
    model = make_tree().fit(X, u + v)
    slopes = model.predict_jacobian(X)
    assert not slopes[:, 0].any()
    np.testing.assert_allclose(slopes[:, 1:], np.tile([1e12, 1], (200, 1)), rtol=1e-4)
    rounded = X.copy()
    rounded[:, 0] = np.float32(0.1)
    np.testing.assert_array_equal(model.predict(rounded), model.predict(X))


def test_repeated_and_constant_outputs():
    x = sample_uniform(50, 1)
    model = make_tree(5).fit(x, np.c_[x, 2 * x, np.full(50, 7.0)])
    mean, std = model.predict(x, return_std=True)
    np.testing.assert_allclose(mean, np.c_[x, 2 * x, np.full(50, 7.0)], atol=1e-6)
    assert np.all((std > 0) & (std < 1e-4))


def test_derivatives_lower_the_mean_error():
    def compute_truth(X):
        return np.exp(X.sum(1) / 2) + X[:, 0] * X[:, 1]

    errors, X_test = [], sample_uniform(2000, 4, 99)
    for seed in range(12):
        X = sample_uniform(30, 4, seed)
        dydx = np.exp(X.sum(1) / 2)[:, None] / 2 + np.c_[X[:, 1], X[:, 0], np.zeros((30, 2))]
        models = [make_tree().fit(X, compute_truth(X), slopes) for slopes in (None, dydx)]
        errors.append([compute_rmse(model, X_test, compute_truth(X_test)) for model in models])
    error_without_dydx, error_with_dydx = np.mean(errors, axis=0)
    assert error_with_dydx < 0.6 * error_without_dydx


def test_skewed_input_keeps_optima_near_output_range():
    # Most rows have a small third input, where the response is steep.
    X = sample_uniform(500, 5)
    X[:, 2] = np.random.default_rng(1).choice([1, 3, 7, 14, 28, 28, 28, 90, 365], 500)
    y = np.log(X[:, 2]) * (2 + X[:, 0]) + compute_wave(X, 0.2)
    model, margin = make_tree(5).fit(X, y), 0.3 * np.ptp(y)
    assert dt.optimize(model, maximize=0).objective < y.max() + margin
    assert dt.optimize(model, minimize=0).objective > y.min() - margin


def fit_collinear_designs(model, seed):
    """Return the RMSE, and how far the optima exceed the range of y, as a fraction of it."""
    # Twelve designs lie near a curve, so that large opposing slopes can interpolate their levels.
    random = np.random.default_rng(seed)
    size = np.linspace(1, 2, 12)
    designs = np.c_[size, 1 / size, size**2, np.sqrt(size)] + 0.005 * random.normal(size=(12, 4))
    levels = 3 * size + 0.5 * random.normal(size=12)
    design, load = random.integers(12, size=500), random.uniform(size=500)
    X, truth = np.c_[designs[design], load], levels[design] * (1 + 0.3 * load)
    y = truth + 0.05 * random.normal(size=500)
    model.fit(X, y)
    lo, hi = dt.optimize(model, minimize=0).objective, dt.optimize(model, maximize=0).objective
    return compute_rmse(model, X, truth), max(hi - y.max(), y.min() - lo) / np.ptp(y)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "options",
    [{}, {"depth": 5, "tied_splits": True}, {"depth": 5, "tied_splits": True, "continuous": True}],
)
def test_collinear_inputs_keep_optima_near_output_range(seed, options):
    error, overshoot = fit_collinear_designs(make_tree(**options), seed)
    assert error < 0.075
    assert overshoot < (0.1 if options.get("continuous") else 0.3)


def test_sample_weights_resolve_conflicting_rows():
    X = sample_uniform(600, 2)
    trusted = np.arange(600) % 2 == 0
    y = np.abs(X[:, 0]) + np.where(trusted, 0, 3 * X[:, 1])
    model = make_tree(2).fit(X, y, sample_weight=np.where(trusted, 1, 1e-4))
    assert compute_rmse(model, X, np.abs(X[:, 0])) < 0.02


@pytest.mark.parametrize("tied", [False, True])
def test_subspace_search_finds_relevant_input_among_many(tied):
    X, X_test = sample_uniform(800, 60), sample_uniform(1000, 60, 1)

    def compute_truth(X):
        return 2 * np.abs(X[:, 41]) + 0.1 * X.sum(1)

    assert (
        compute_rmse(
            make_tree(1, tied_splits=tied).fit(X, compute_truth(X)), X_test, compute_truth(X_test)
        )
        < 0.1
    )


def test_tied_splits_share_planes_and_recover_jump_and_kink():
    def compute_truth(X):
        return np.sign(X[:, 0] + X[:, 1]) * np.abs(X[:, 0] - 0.3)

    X_test = sample_uniform(4000, 2, 99)
    for seed in range(6):
        X = sample_uniform(1000, 2, seed)
        model = make_tree(2, tied_splits=True, random_state=seed).fit(X, compute_truth(X))
        np.testing.assert_array_equal(model.params_["W"][1], model.params_["W"][2])
        assert np.quantile(np.abs(model.predict(X_test) - compute_truth(X_test)), 0.99) < 1e-2
        assert model.hinge_ is None


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"leaf_type": "constant", "validation_fraction": 0, "hard_ridge": 0},
        {"tied_splits": True},
        {"continuous": True},
        {"continuous": True, "tied_splits": True, "smoothness": 1},
    ],
)
@pytest.mark.parametrize(("n", "p", "depth"), [(1, 2, 2), (3, 1, 4), (8, 50, 2), (40, 2, 0)])
def test_degenerate_shapes(options, n, p, depth):
    X = sample_uniform(n, p)
    model = pickle.loads(pickle.dumps(make_tree(depth, **options).fit(X, X[:, 0])))
    mean, std = model.predict(sample_uniform(50, p, 1), return_std=True)
    assert np.all(np.abs(mean) < 2)
    assert np.all(np.isfinite(std))
    assert model.hardening_report_["max_boundary_jump"].shape == (1,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma_hard": 0}, "gamma_hard"),
        ({"n_hard_epochs": -1}, "n_hard_epochs"),
        ({"hard_ridge": np.nan}, "hard_ridge"),
        ({"hinge_ridge": -1.0}, "hinge_ridge"),
        ({"continuity_weight": -1.0}, "continuity_weight"),
        ({"refine_splits": 1.5}, "refine_splits"),
        ({"band_bounds": (2, 1)}, "band_bounds"),
        ({"band_bounds": 1}, "band_bounds"),
        ({"continuous": 1.0}, "continuous"),
        ({"continuous": [-1]}, "affine output"),
        ({"continuous": [2]}, "affine output"),
        ({"continuous": [1], "constant_outputs": [1]}, "affine output"),
        ({"continuous": True, "leaf_type": "constant"}, "affine"),
        ({"smoothness": 2, "hardening": False}, "smoothness must be 0 or 1"),
        ({"smoothness": 1, "continuous": True, "hardening": False}, "tied_splits"),
        ({"smoothness": 1, "tied_splits": True, "hardening": False}, "continuous"),
    ],
)
def test_invalid_options_are_rejected_before_training(step_fit, options, message):
    with pytest.raises(ValueError, match=message):
        make_tree(n_epochs=10**8, **options).fit(*step_fit[1:])


def test_invalid_data_is_rejected_and_model_is_unchanged(step_fit):
    model, X, y = copy.deepcopy(step_fit)
    before = model.predict(X)
    for arguments, keywords, message in [
        ((X[:, :1], y), {}, "X has 1 features"),
        ((X, y[:, 0]), {}, "y has 1 columns"),
        ((X, y * 1e30), {}, "y has a value"),
        ((X, y, np.full((600, 2, 2), np.nan)), {}, "dydx"),
        ((X, y), {"bounds": (1, -1)}, "x0"),
        ((X, y), {"smoothness": 1, "continuous": True}, "tied_splits"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.harden(*arguments, **keywords)
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="leaf_type='affine'"):
        make_tree(1, leaf_type="constant").fit(X, y).harden(X, y, np.zeros((600, 2, 2)))


def test_columns_are_matched_by_name(step_fit):
    X, y = pd.DataFrame(step_fit[1], columns=["a", "b"]), pd.DataFrame(step_fit[2], columns=[*"uv"])
    model = make_tree(1, hardening=False).fit(X, y)
    with pytest.raises(ValueError, match="X: The feature names"):
        model.harden(X[["b", "a"]], y)
    with pytest.raises(ValueError, match="y has the columns"):
        model.harden(X, y[["v", "u"]])
    model.harden(X, y, continuous=["v"], bounds={"a": (-3, 3)})
    assert model.hardening_report_["continuous"] == [1]


def test_wide_multi_output_fit_is_exact_and_independent_of_thread_count():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (7000, 26))
    kink = np.maximum(X @ rng.normal(size=26), 0)
    y = X @ rng.normal(size=(26, 10)) + np.outer(kink, rng.uniform(1, 2, 10))
    serial, parallel = (
        dt.DifferentiableTreeRegressor(
            depth=1, leaf_type="affine", hardening=True, n_epochs=20, random_state=0, n_jobs=n_jobs
        )
        .fit(X[1000:], y[1000:])
        .predict(X[:1000])
        for n_jobs in (1, 2)
    )
    np.testing.assert_array_equal(serial, parallel)
    assert np.sqrt(np.mean((serial - y[:1000]) ** 2)) < 1e-3 * y.std()
