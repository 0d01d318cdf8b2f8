"""Soft-tree training and calibration, on data with a known mean and noise distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal, norm

import difftree as dt
from difftree import _core
from difftree._arguments import as_dataset, make_control

Tree = dt.DifferentiableTreeRegressor
Forest = dt.DifferentiableForestRegressor


def make_wave_data(rows, inputs=2, seed=0, noise=0.05):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, inputs))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + noise * rng.normal(size=rows)


def make_affine_tree(**options):
    return Tree(**{"leaf_type": "affine", "random_state": 0, **options})


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_python_and_native_defaults_agree():
    native = _core.SoftTreeOptions()
    absent = {"calibration_lr": 0.02, "constant_outputs": []}
    shared = {name: value for name, value in Tree().get_params().items() if hasattr(native, name)}
    assert len(shared) == sum(not name.startswith("_") for name in dir(native))
    for name, value in shared.items():
        assert name in absent or getattr(native, name) == value, name
    native.n_epochs = 1
    model = _core.fit_soft_tree(as_dataset(*make_wave_data(20)), native, make_control())
    assert model.settings["calibration_lr"] == Tree().calibration_lr


@pytest.mark.parametrize(
    ("leaf_type", "tied", "bound"),
    [
        ("constant", False, 0.09),
        ("constant", True, 0.3),
        ("affine", False, 0.06),
        ("affine", True, 0.1),
    ],
)
def test_fit_meets_rmse_bound_for_each_tree_type(leaf_type, tied, bound):
    model = Tree(leaf_type=leaf_type, tied_splits=tied, random_state=0).fit(*make_wave_data(1500))
    assert compute_rmse(model, *make_wave_data(2000, seed=1)) < bound
    W = model.params_["W"]
    assert np.array_equal(W[3], W[6]) == tied


def test_fit_leaves_few_leaves_empty():
    X, y = make_wave_data(4000)
    assert len(np.unique(Tree(random_state=0).fit(X, y).apply(X))) >= 24


def test_min_steps_per_epoch_reduces_small_sample_error():
    X, y = make_wave_data(200, noise=0.0)
    test_data = make_wave_data(1000, seed=1, noise=0.0)
    error = compute_rmse(make_affine_tree().fit(X, y), *test_data)
    assert error < 0.03
    assert error < compute_rmse(make_affine_tree(min_steps_per_epoch=0).fit(X, y), *test_data)


def test_min_improvement_preserves_error_on_large_noisy_sample():
    X, y = make_wave_data(30_000, noise=0.3)
    test_data = make_wave_data(5000, seed=1, noise=0.3)
    default, full = (
        make_affine_tree(depth=3, **options).fit(X, y)
        for options in ({"min_improvement": 0.02}, {})
    )
    assert not np.array_equal(default.params_["W"], full.params_["W"])
    assert compute_rmse(default, *test_data) < 1.01 * compute_rmse(full, *test_data)


def test_min_improvement_preserves_classifier_log_loss():
    X, y = make_wave_data(35_000, noise=0.3)
    labels = np.digitize(y, [0.0, 0.7])
    losses = []
    for options in ({"min_improvement": 0.02}, {}):
        model = dt.DifferentiableTreeClassifier(depth=4, random_state=0, **options)
        probabilities = model.fit(X[5000:], labels[5000:]).predict_proba(X[:5000])
        losses.append(-np.log(probabilities[np.arange(5000), labels[:5000]]).mean())
    assert losses[0] < 1.02 * losses[1]


def test_min_improvement_does_not_affect_small_sample():
    X, y = make_wave_data(1000)
    np.testing.assert_array_equal(
        make_affine_tree().fit(X, y).predict(X),
        make_affine_tree(min_improvement=0.02).fit(X, y).predict(X),
    )


def test_fit_is_equivariant_to_target_scale():
    X, y = make_wave_data(300)
    plain, scaled = make_affine_tree().fit(X, y), make_affine_tree().fit(X, 1024 * y)
    expected = 1024 * np.array(plain.predict(X, return_std=True))
    np.testing.assert_allclose(scaled.predict(X, return_std=True), expected, rtol=1e-12)
    lowered = plain.log_density(X, y) - np.log(1024)
    np.testing.assert_allclose(scaled.log_density(X, 1024 * y), lowered, atol=1e-9)


def test_fit_handles_constant_tiny_and_offset_inputs():
    u, v = np.random.default_rng(0).uniform(size=(2, 300))
    X = np.column_stack([np.full(300, 0.1), 1e-12 * u, 1e9 + v])
    model = make_affine_tree().fit(X, u + v)
    slopes = model.predict_jacobian(X)
    assert not slopes[:, 0].any()
    np.testing.assert_allclose(np.median(slopes[:, 1:], axis=0), [1e12, 1], rtol=1e-2)
    rounded = X.copy()
    rounded[:, 0] = np.float32(0.1)
    np.testing.assert_allclose(model.predict(rounded), model.predict(X), atol=1e-12)


@pytest.mark.parametrize("leaf_type", ["constant", "affine"])
def test_fit_handles_noise_free_collinear_and_constant_outputs(leaf_type):
    x = np.linspace(0, 1, 50)
    X, y = x[:, None], np.column_stack([x, 2 * x, np.full(50, 7.0)])
    model = Tree(leaf_type=leaf_type, random_state=0).fit(X, y)
    mean, spread = model.predict(X, return_std=True)
    np.testing.assert_allclose(mean, y, atol=0.15)
    assert np.all(mean[:, 2] == pytest.approx(7, abs=1e-12))
    assert np.all(np.isfinite(spread)) and spread[:, 2].max() < 1e-3
    given, _, _ = model.predict_conditional([[0.3]], {0: 0.3})
    assert given[0, 0] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_fit_uses_half_the_leaves_for_nearly_collinear_outputs(seed):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, 2))
    modes = np.column_stack([np.tanh(2 * X[:, 0]), X[:, 0] * X[:, 1], np.exp(X[:, 1])])
    y = modes @ (rng.normal(size=(3, 12)) * [[1], [0.3], [0.1]])
    model = Tree(random_state=seed).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > 0.98
    assert len(np.unique(model.apply(X))) >= 16


@pytest.mark.parametrize("seed", range(4))
def test_fit_is_accurate_for_exactly_collinear_noisy_outputs(seed):
    (X, y), (X_test, y_test) = make_wave_data(300), make_wave_data(500, seed=1)
    model = Tree(random_state=seed).fit(X, np.column_stack([y, 1 - y, y + 3]))
    assert model.score(X_test, np.column_stack([y_test, 1 - y_test, y_test + 3])) > 0.97


@pytest.mark.parametrize("rows", [30, 100])
@pytest.mark.parametrize("make", [Tree, make_affine_tree, Forest])
def test_predict_interval_covers_for_small_sample(rows, make):
    X, y = make_wave_data(200, seed=100)
    covered = []
    for seed in range(4 if make is Forest else 20):
        lo, hi = (
            make(random_state=seed)
            .fit(*make_wave_data(rows, seed=seed))
            .predict_interval(X, level=0.95)
        )
        covered.append(np.mean((lo <= y) & (y <= hi)))
    assert np.mean(covered) >= 0.88


def test_predicted_std_matches_heteroscedastic_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 1))
    y = X[:, 0] + np.where(X[:, 0] > 0, 0.5, 0.05) * rng.normal(size=3000)
    _, spread = make_affine_tree().fit(X, y).predict([[-0.5], [0.5]], return_std=True)
    np.testing.assert_allclose(spread, [0.05, 0.5], rtol=0.25)


def test_soft_tree_preserves_bimodal_density():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 2))
    centre = 1 + 0.5 * X[:, 0]
    y = rng.choice([-1, 1], 2000) * centre + 0.1 * rng.normal(size=2000)
    true_log_density = np.log((norm.pdf(y, centre, 0.1) + norm.pdf(y, -centre, 0.1)) / 2)
    model = make_affine_tree().fit(X[:1000], y[:1000])
    assert model.log_density(X[1000:], y[1000:]).mean() > true_log_density[1000:].mean() - 0.15


@pytest.mark.parametrize("seed", range(3))
def test_calibration_preserves_modes_five_standard_deviations_apart(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2000, 2))
    y = X[:, 0] + rng.choice([-0.25, 0.25], 2000) + 0.1 * rng.normal(size=2000)
    model = make_affine_tree(random_state=seed).fit(X, y)
    lower, between, upper = model.log_density(np.zeros((3, 2)), [-0.25, 0, 0.25])
    assert between < min(lower, upper) - 1


def test_predicted_correlation_changes_sign_with_input():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 1))
    first, second = rng.normal(size=(2, 3000))
    y = np.column_stack([first, 0.8 * np.sign(X[:, 0]) * first + 0.6 * second])
    _, covariance = Tree(depth=2, random_state=0).fit(X, y).predict_full_cov([[-0.6], [0.6]])
    np.testing.assert_allclose(covariance[:, 0, 1], [-0.8, 0.8], atol=0.15)


@pytest.mark.parametrize("sigma_init", [1e-9, 0.01, 100])
def test_fit_is_insensitive_to_sigma_init(sigma_init):
    model = make_affine_tree(sigma_init=sigma_init).fit(*make_wave_data(600))
    X, y = make_wave_data(1000, seed=1)
    assert compute_rmse(model, X, y) < 0.1
    assert model.log_density(X, y).mean() > 0.8


def compute_log_density_from_params(model, X, y):
    """The log-density of two outputs, from `params_` and `disagreement_scale_`."""
    params = model.params_
    X, y = (X - model.x_mean_) / model.x_std_, (y - model.y_mean_) / model.y_std_
    path_probabilities = np.ones((len(X), 1))
    for level, log_gamma in enumerate(params["log_gamma"]):
        nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
        right = expit(np.exp(log_gamma) * (X @ params["W"][nodes].T + params["b"][nodes]))
        path_probabilities = np.stack(
            [path_probabilities * (1 - right), path_probabilities * right], axis=-1
        ).reshape(len(X), -1)
    means = params["leaf_mu"][:, None] + X @ params["leaf_A"].transpose(0, 2, 1)
    centre = np.einsum("nl,lnk->nk", path_probabilities, means)
    means = centre + model.disagreement_scale_ * (means - centre)
    densities = []
    for mean, raw in zip(means, params["leaf_chol_raw"], strict=True):
        factor = np.tril(raw, -1) + np.diag(np.logaddexp(0, np.diag(raw)) + 0.05)
        noise = multivariate_normal(cov=np.exp(params["log_alpha"]) * factor @ factor.T)
        densities.append(noise.logpdf(y - mean))
    return (
        logsumexp(np.transpose(densities), b=path_probabilities, axis=1)
        - np.log(model.y_std_).sum()
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_params_reproduce_log_density(standardize):
    U, first = make_wave_data(400, noise=0.01)
    X = [350, 2e5] + U * [40, 1e5]
    y = np.column_stack([500 + 20 * first, first + make_wave_data(400, seed=1)[1]])
    model = make_affine_tree(depth=3, constant_outputs=[1], standardize=standardize).fit(X, y)
    shapes = {name: array.shape for name, array in model.params_.items()}
    assert list(shapes.items()) == [
        ("W", (7, 2)),
        ("b", (7,)),
        ("leaf_A", (8, 2, 2)),
        ("leaf_chol_raw", (8, 2, 2)),
        ("leaf_mu", (8, 2)),
        ("log_alpha", ()),
        ("log_gamma", (3,)),
    ]
    assert model.slope_mask_.tolist() == [1, 0]
    assert not model.params_["leaf_A"][:, 1].any()
    assert np.all(model.x_std_ == 1) != standardize
    assert np.sqrt(np.mean((model.predict(X)[:, 0] - y[:, 0]) ** 2)) < 3
    np.testing.assert_allclose(
        compute_log_density_from_params(model, X, y), model.log_density(X, y), atol=1e-6
    )


def test_calibration_changes_only_the_spread():
    X, y = make_wave_data(400)
    calibrated, plain = (
        make_affine_tree(n_calibration_steps=steps).fit(X, y) for steps in (300, 0)
    )
    for name in ("W", "b", "leaf_A", "leaf_mu", "log_gamma"):
        assert np.array_equal(calibrated.params_[name], plain.params_[name])
    np.testing.assert_allclose(plain.params_["log_gamma"], np.log(5), rtol=1e-6)
    assert calibrated.disagreement_scale_ < plain.disagreement_scale_ == 1
    assert calibrated.params_["log_alpha"] != plain.params_["log_alpha"]
    held_out = calibrated.native_model_.held_out
    assert held_out.rows == 40
    assert held_out.rmse[0] == pytest.approx(
        compute_rmse(calibrated, *make_wave_data(2000, seed=1)), rel=0.4
    )


def test_full_warmup_keeps_sigma_init():
    model = make_affine_tree(sigma_init=0.7, warmup_fraction=1, validation_fraction=0).fit(
        *make_wave_data(100)
    )
    _, _, within_leaves, _ = model.predict([[0.0, 0.0]], return_components=True)
    assert within_leaves[0] == pytest.approx(0.7 * model.y_std_[0], rel=1e-5)
    assert model.native_model_.held_out is None


@pytest.mark.parametrize(
    ("rows", "jump", "max_ratio"), [(30, 0, 0.5), (300, 0, 0.25), (1000, 1, 1.25)], ids=str
)
def test_dydx_reduces_error_and_preserves_discontinuity(rows, jump, max_ratio):
    def make_step_data(n, seed):
        X, y = make_wave_data(n, seed=seed, noise=0.0)
        return X, y + jump * (X[:, 1] > 0.2)

    errors = []
    for seed in range(5):
        X, y = make_step_data(rows, seed)
        dydx = np.column_stack([3 * np.cos(3 * X[:, 0]), 2 * X[:, 1]])
        errors.append(
            [
                compute_rmse(make_affine_tree().fit(X, y, d), *make_step_data(2000, 100))
                for d in (None, dydx)
            ]
        )
    without, with_derivatives = np.mean(errors, axis=0)
    assert with_derivatives < max_ratio * without


def test_sample_weight_gives_weighted_mean_of_conflicting_rows():
    X, y = make_wave_data(400)
    both = np.vstack([X, X]), np.concatenate([y, y + 1])
    weighted = make_affine_tree().fit(*both, sample_weight=np.repeat([3.0, 1.0], 400))
    assert np.mean(weighted.predict(X) - y) == pytest.approx(0.25, abs=0.05)
    dropped = make_affine_tree().fit(*both, sample_weight=np.repeat([1e-30, 0.0], 400))
    np.testing.assert_allclose(
        dropped.predict(X), make_affine_tree().fit(X, y).predict(X), atol=1e-9
    )


@pytest.mark.parametrize("batch_size", [1, 7, 24, 10**6])
def test_fit_converges_for_any_batch_size(batch_size):
    model = make_affine_tree(depth=3, batch_size=batch_size, n_epochs=100).fit(*make_wave_data(200))
    assert compute_rmse(model, *make_wave_data(1000, seed=1)) < 0.2


@pytest.mark.parametrize("make", [Tree, make_affine_tree, Forest])
@pytest.mark.parametrize(("rows", "inputs"), [(1, 2), (2, 2), (5, 40)])
def test_fit_handles_tiny_and_wide_data(make, rows, inputs):
    X, y = make_wave_data(rows, inputs)
    mean, spread = make(random_state=0, n_epochs=20).fit(X, y).predict(X, return_std=True)
    assert np.all(np.abs(mean - y.mean()) <= 2 * np.ptp(y) + 1e-12) and np.all(spread > 0)


def test_depth_zero_matches_least_squares():
    X, y = make_wave_data(500)
    design = np.column_stack([X, np.ones(500)])
    expected = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    model = make_affine_tree(depth=0, validation_fraction=0).fit(X, y)
    mean, spread = model.predict(X, return_std=True)
    np.testing.assert_allclose(mean, expected, atol=5e-3)
    np.testing.assert_allclose(spread, np.std(y - expected), rtol=1e-2)


def test_constant_inputs_give_marginal_distribution():
    y = np.random.default_rng(0).normal(3, 2, 300)
    mean, spread = make_affine_tree().fit(np.ones((300, 2)), y).predict([[1, 1]], return_std=True)
    assert (mean[0], spread[0]) == pytest.approx((3, 2), abs=0.4)


def test_fit_is_reproducible_only_with_random_state():
    X, y = make_wave_data(100)
    seeded, unseeded = (
        [Tree(n_epochs=5, random_state=s).fit(X, y) for _ in "ab"] for s in (3, None)
    )
    assert np.array_equal(*(model.predict(X) for model in seeded))
    assert not np.array_equal(*(model.predict(X) for model in unseeded))


def test_constant_outputs_accepts_names():
    X, y = make_wave_data(100)
    table = pd.DataFrame({"yield": y, "purity": -y})
    model = make_affine_tree(constant_outputs=["purity"], n_epochs=5).fit(X, table)
    assert model.slope_mask_.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("depth", -1),
        ("depth", 13),
        ("depth", 2.5),
        ("learning_rate", 0),
        ("learning_rate", 1e30),
        ("batch_size", 0),
        ("n_epochs", -1),
        ("min_steps_per_epoch", -1),
        ("min_improvement", -0.1),
        ("gamma_init", 0),
        ("gamma_max", np.inf),
        ("delta_gamma", np.nan),
        ("sigma_init", 0),
        ("warmup_fraction", 1.5),
        ("validation_fraction", 1),
        ("n_calibration_steps", -1),
        ("calibration_lr", -1),
        ("leaf_type", "linear"),
        ("constant_outputs", [-1]),
        ("constant_outputs", [1]),
        ("constant_outputs", [0.5]),
        ("jacobian_weight", -1),
        ("random_state", -1),
    ],
)
def test_invalid_parameter_error_names_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        make_affine_tree(**{name: value}).fit(*make_wave_data(20))


def test_invalid_dydx_is_rejected():
    X, y = make_wave_data(20)
    with pytest.raises(ValueError, match="leaf_type='affine'"):
        Tree().fit(X, y, dydx=X)
    with pytest.raises(ValueError, match="shape"):
        make_affine_tree().fit(X, y, dydx=X[:, :1])
    with pytest.raises(ValueError, match="dydx"):
        make_affine_tree().fit(X, y, dydx=np.full_like(X, np.nan))


def test_model_above_parameter_limit_is_rejected():
    with pytest.raises(ValueError, match=r"depth 12 .* limit"):
        Tree(depth=12).fit(np.eye(100), np.eye(100))


def test_forest_matches_tree_likelihood_with_noise_and_irrelevant_inputs():
    X_test, y_test = make_wave_data(2000, inputs=6, seed=100, noise=0.2)
    gains = []
    for seed in range(4):
        X, y = make_wave_data(500, inputs=6, seed=seed, noise=0.2)
        forest = Forest(random_state=seed).fit(X, y)
        tree = make_affine_tree(random_state=seed).fit(X, y)
        gains.append(forest.log_density(X_test, y_test) - tree.log_density(X_test, y_test))
        assert compute_rmse(forest, X_test, y_test) < 0.26
        assert 0.85 < compute_coverage(forest, X_test, y_test) < 0.96
        assert forest.native_model_.held_out.rows == 4 * 25
    assert np.mean(gains) > -0.05


def make_bump_data(n, seed):
    X = np.random.default_rng(seed).uniform(-2, 2, (n, 2))
    return X, np.exp(-(X**2).sum(axis=1))


def compute_coverage(model, X, y, hard=None):
    lo, hi = model.predict_interval(X, level=0.9, hard=hard)
    return np.mean((lo <= y) & (y <= hi), axis=0)


def make_heteroscedastic_data(rows, seed, noise, ratio):
    """X, y and the true log-density of two outputs whose scales differ by `ratio`."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    mean = np.c_[np.sin(3 * X[:, 0]) + X[:, 1], ratio * (X[:, 0] * X[:, 1] + np.abs(X[:, 1]))]
    std = noise * (1.5 + X[:, [0, 1]]) * [1, ratio]
    y = rng.normal(mean, std)
    return X, y, norm.logpdf(y, mean, std).sum(axis=1)


@pytest.mark.parametrize(
    ("rows", "noise", "ratio"), [(4000, 0.03, 1e3), (3000, 0.04, 1e-3), (1500, 0.1, 1e3)]
)
def test_tree_is_calibrated_for_heteroscedastic_outputs_of_different_scales(rows, noise, ratio):
    X_test, y_test, true_log_density = make_heteroscedastic_data(4000, 100, noise, ratio)
    coverages, excess_nlls = [], []
    for seed in range(6):
        X, y, _ = make_heteroscedastic_data(rows, seed, noise, ratio)
        model = make_affine_tree(random_state=seed).fit(X, y)
        coverages.append(compute_coverage(model, X_test, y_test))
        excess_nlls.append(np.mean(true_log_density - model.log_density(X_test, y_test)))
    np.testing.assert_allclose(np.mean(coverages, axis=0), 0.9, atol=0.03)
    assert np.mean(excess_nlls) < 0.15


@pytest.mark.parametrize("leaf_type", ["constant", "affine"])
def test_tree_interval_is_calibrated_without_noise(leaf_type):
    X_test, y_test = make_bump_data(2000, 100)
    models = [
        Tree(leaf_type=leaf_type, random_state=seed).fit(*make_bump_data(1500, seed))
        for seed in range(6)
    ]
    assert 0.86 < np.mean([compute_coverage(model, X_test, y_test) for model in models]) < 0.96
    for model in models:
        mean, std = model.predict(X_test, return_std=True)
        assert np.median(std) < 3 * np.sqrt(np.mean((mean - y_test) ** 2))


def test_crisp_routing_is_not_narrowed_by_mixture_calibration():
    X_test, y_test = make_bump_data(2000, 100)
    models = [make_affine_tree(random_state=s).fit(*make_bump_data(1500, s)) for s in range(4)]
    assert all(model.disagreement_scale_ < 0.5 for model in models)
    assert np.mean([compute_coverage(model, X_test, y_test, hard=True) for model in models]) > 0.7


def test_forest_interval_is_calibrated_without_noise():
    forest = Forest(random_state=0).fit(*make_bump_data(600, 0))
    assert forest.disagreement_scale_ < 0.5
    assert 0.85 <= compute_coverage(forest, *make_bump_data(2000, 1)) <= 0.98


@pytest.mark.parametrize("other", [np.exp, np.zeros_like])
def test_forest_calibrates_noisy_output_beside_precise_output(other):
    X, y = make_wave_data(3000, noise=0.1)
    Y = np.c_[y, other(X[:, 1])]
    lo, hi = Forest(6, random_state=0).fit(X[:1000], Y[:1000]).predict_interval(X[1000:], 0.9)
    assert 0.86 <= np.mean((lo[:, 0] <= y[1000:]) & (y[1000:] <= hi[:, 0])) <= 0.96


def test_forest_interval_covers_gap_in_training_data():
    (X, y), (X_test, y_test) = make_bump_data(600, 0), make_bump_data(4000, 1)
    in_gap, fresh_in_gap = (np.hypot(*(rows - 0.5).T) < 0.7 for rows in (X, X_test))
    forest = Forest(random_state=0).fit(X[~in_gap], y[~in_gap])
    assert compute_coverage(forest, X_test[fresh_in_gap], y_test[fresh_in_gap]) >= 0.8


def test_forest_preserves_bimodal_density():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, 1))
    y = X[:, 0] + rng.choice([-1, 1], 1000) + 0.1 * rng.normal(size=1000)
    quartiles = Forest(random_state=0).fit(X, y).predict_quantile([[0.0]], [0.25, 0.75])
    assert quartiles.ravel() == pytest.approx([-1, 1], abs=0.1)


@pytest.mark.parametrize(("rows_per_leaf", "depth"), [(0, 8), (7, 4), (1000, 3)])
def test_min_rows_per_leaf_limits_member_depth(rows_per_leaf, depth):
    forest = Forest(2, n_epochs=1, min_rows_per_leaf=rows_per_leaf).fit(*make_wave_data(200))
    assert [len(member["log_gamma"]) for member in forest.params_] == [depth, depth]


def test_assemble_forest_matches_fit_forest():
    X, y = make_wave_data(200)
    options = _core.ForestOptions()
    options.n_estimators, options.n_epochs, options.random_state = 7, 5, 0
    data, control = as_dataset(X, y), make_control(1)
    members = [_core.fit_forest_member(data, [], options, index, control) for index in range(7)]
    assembled = _core.assemble_forest(data, members, options, control)
    for threads in (1, 3):
        whole = _core.fit_forest(data, options, make_control(threads))
        assert assembled.__getstate__() == whole.__getstate__()
    with pytest.raises(ValueError, match=r"members\[0\]"):
        _core.assemble_forest(data, members[::-1], options, control)
    with pytest.raises(ValueError, match=r"members\[0\]"):
        _core.assemble_forest(as_dataset(X, 2 * y), members, options, control)


@pytest.mark.parametrize(
    "make", [dt.DifferentiableTreeClassifier, dt.DifferentiableForestClassifier]
)
def test_singleton_class_is_not_held_out(make):
    X, labels = np.array([[1.0], [2], [3], [4], [20]]), list("aabbc")
    for seed in range(5):
        assert make(random_state=seed).fit(X, labels).predict(X).tolist() == labels
