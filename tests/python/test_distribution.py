"""The predictive distribution, against a mixture that SciPy evaluates from the parameters."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from sklearn.datasets import make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from difftree import DifferentiableForestRegressor, DifferentiableTreeRegressor

ROUTINGS = pytest.mark.parametrize("hard", [False, True])


def make_wave_data(n, seed, p=2):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, p))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + 0.05 * rng.normal(size=n)


def make_correlated_data(n, seed):
    """Three outputs with different scales, whose noise is correlated."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    signal = np.c_[np.sin(2 * X[:, 0]), X[:, 0] * X[:, 1], np.abs(X[:, 1])]
    noise = rng.normal(size=(n, 3)) @ [[0.1, 0.08, 0], [0, 0.05, 0.03], [0, 0, 0.1]]
    return X * [1, 50] + [0, 300], (signal + noise) * [1, 100, 0.01] + [0, 500, 0]


def compute_components(model, x, hard):
    """Weights (members, L), means (members, L, m) and covariances (members, L, m, m) at x."""
    z = (x - model.x_mean_) / model.x_std_
    box_distance = (np.clip(x, model.x_min_, model.x_max_) - x) / model.x_std_
    weights, means, covariances = [], [], []
    for tree in model.native_model_.soft_trees:
        leaves, m = tree.leaf_mean.shape
        path_probabilities = np.ones(1)
        for level, gamma in enumerate(np.exp(tree.log_gamma)):
            nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
            logits = gamma * np.outer(tree.W[nodes] @ z + tree.b[nodes], [-1, 1])
            path_probabilities = (
                path_probabilities[:, None] * (logits > 0 if hard else special.expit(logits))
            ).ravel()
        factors = tree.leaf_cholesky.reshape(leaves, m, m)
        factors = factors if hard else factors * model.native_model_.noise_scales
        noise = np.exp(tree.log_alpha) * factors @ factors.transpose(0, 2, 1)
        scaled_means = tree.leaf_mean + (tree.leaf_slope @ z).reshape(leaves, m)
        if not hard:
            centre, factor = (
                path_probabilities @ scaled_means,
                model.disagreement_scale_,
            )
            scaled_means = centre + factor * (scaled_means - centre)
        weights.append(path_probabilities)
        means.append(model.y_mean_ + model.y_std_ * scaled_means)
        scales = np.outer(model.y_std_, model.y_std_)
        covariances.append((noise + box_distance @ box_distance * np.eye(m)) * scales)
    return np.array(weights) / len(weights), np.array(means), np.array(covariances)


def compute_flat_components(model, x, hard):
    return [np.concatenate(part) for part in compute_components(model, x, hard)]


def compute_mixture_moments(weights, means, covariances):
    mean = weights @ means
    offsets = means - mean
    return mean, np.tensordot(weights, covariances, 1) + (offsets.T * weights) @ offsets


def compute_joint_densities(y, means, covariances):
    # Standardised, because SciPy calls a covariance singular if its outputs' units differ widely.
    unit = np.sqrt(np.diag(covariances[0]))
    pairs = zip(means / unit, covariances / np.outer(unit, unit), strict=True)
    return (
        np.array([stats.multivariate_normal.pdf(y / unit, *pair) for pair in pairs]) / unit.prod()
    )


@pytest.fixture(scope="module", params=["tree", "forest"])
def model(request):
    options = dict(depth=3, n_epochs=60, leaf_type="affine", random_state=0)
    X, y = make_correlated_data(700, 0)
    y = pd.DataFrame(y, columns=["a", "b", "c"])
    if request.param == "tree":
        return DifferentiableTreeRegressor(**options).fit(X, y)
    forest = DifferentiableForestRegressor(3, **options).fit(X, y)
    assert forest.disagreement_scale_ < 1
    return forest


@pytest.fixture(scope="module")
def rows():
    X, y = make_correlated_data(6, 1)
    X[0] = 1.2, 360  # Outside the training box.
    return X, y


@pytest.fixture(scope="module")
def wave_tree():
    return DifferentiableTreeRegressor(leaf_type="affine", random_state=0).fit(
        *make_wave_data(500, 0)
    )


@ROUTINGS
def test_moments_and_variance_components_match_reference(model, rows, hard):
    X, _ = rows
    mean, total, aleatoric, routing, *between = model.predict(X, return_components=True, hard=hard)
    full_mean, covariance = model.predict_full_cov(X, hard=hard)
    assert_array_equal(mean, model.predict(X, hard=hard))
    assert_array_equal(mean, full_mean)
    assert_array_equal(total, model.predict(X, return_std=True, hard=hard)[1])
    assert_array_equal(covariance, covariance.transpose(0, 2, 1))
    assert len(between) == isinstance(model, DifferentiableForestRegressor)
    assert_allclose(total**2, sum(part**2 for part in (aleatoric, routing, *between)), rtol=1e-12)
    assert (routing[0] > 0).all() and (routing[1:] == 0).all() == hard
    for i, x in enumerate(X):
        expected_mean, expected = compute_mixture_moments(*compute_flat_components(model, x, hard))
        assert_allclose(mean[i], expected_mean, rtol=1e-10)
        assert_allclose(covariance[i], expected, rtol=1e-8)
        assert_allclose(total[i] ** 2, np.diag(expected), rtol=1e-8)
        weights, means, noise = compute_components(model, x, hard)
        if i > 0:
            assert_allclose(aleatoric[i] ** 2, np.einsum("tl,tlkk->k", weights, noise), rtol=1e-10)
        if between:
            member_means = len(weights) * np.einsum("tl,tlk->tk", weights, means)
            assert_allclose(between[0][i], member_means.std(axis=0), rtol=1e-8)


@ROUTINGS
def test_density_cdf_and_quantiles_match_reference(model, rows, hard):
    X, y = rows
    levels = np.array([1e-9, 0.05, 0.5, 0.9])
    quantiles = model.predict_quantile(X, levels, hard=hard)
    log_density, cdf = model.log_density(X, y, hard=hard), model.cdf(X, y, hard=hard)
    assert quantiles.shape == (4, 6, 3)
    for i, x in enumerate(X):
        weights, means, covariances = compute_flat_components(model, x, hard)
        leaves = stats.norm(means, np.sqrt(np.einsum("lkk->lk", covariances)))
        density = weights @ compute_joint_densities(y[i], means, covariances)
        assert log_density[i] == pytest.approx(np.log(density), abs=1e-8)
        assert_allclose(cdf[i], weights @ leaves.cdf(y[i]), rtol=1e-9)
        for level, quantile in zip(levels, quantiles[:, i], strict=True):
            assert_allclose(weights @ leaves.cdf(quantile), level, rtol=1e-9)
    interval = model.predict_interval(X, 0.8, hard=hard)
    assert_allclose(interval, model.predict_quantile(X, [0.1, 0.9], hard=hard), rtol=1e-9)


@ROUTINGS
def test_predict_conditional_matches_reference(model, rows, hard):
    X, y = rows
    mean, covariance, log_evidence = model.predict_conditional(X, {"b": y[:, 1]}, hard=hard)
    assert (mean.shape, covariance.shape, log_evidence.shape) == ((6, 2), (6, 2, 2), (6,))
    for i, x in enumerate(X):
        weights, means, noise = compute_flat_components(model, x, hard)
        weights = weights * stats.norm.pdf(y[i, 1], means[:, 1], np.sqrt(noise[:, 1, 1]))
        gains = noise[:, ::2, 1] / noise[:, 1:2, 1]
        expected_mean, expected = compute_mixture_moments(
            weights / weights.sum(),
            means[:, ::2] + gains * (y[i, 1] - means[:, 1:2]),
            noise[:, ::2, ::2] - gains[:, :, None] * noise[:, 1:2, ::2],
        )
        assert log_evidence[i] == pytest.approx(np.log(weights.sum()), abs=1e-8)
        assert_allclose(mean[i], expected_mean, rtol=1e-8)
        assert_allclose(covariance[i], expected, rtol=1e-7)


def test_conditioning_reduces_variance_of_correlated_output(model):
    X, y = make_correlated_data(300, 2)
    mean, std = model.predict(X, return_std=True)
    given_mean, given_covariance, _ = model.predict_conditional(X, {2: y[:, 2], 0: y[:, 0]})
    assert np.all(np.mean((mean - y) ** 2, axis=0) < 0.2 * y.var(axis=0))
    assert given_covariance.shape == (300, 1, 1)
    assert given_covariance.mean() < 0.8 * np.mean(std[:, 1] ** 2)
    assert np.abs(given_mean[:, 0] - y[:, 1]).mean() < 0.9 * np.abs(mean - y)[:, 1].mean()


@ROUTINGS
def test_samples_match_predicted_moments(model, rows, hard):
    X, count = rows[0][:2], 300_000  # Rare, distant components carry much of the variance.
    draws = model.sample_y(X, count, random_state=0, hard=hard)
    given = model.sample_y_conditional(X, {1: 510.0}, count, random_state=0, hard=hard)
    assert draws.shape == (count, 2, 3) and given.shape == (count, 2, 2)
    for sample, (means, covariances, *_) in (
        (draws, model.predict_full_cov(X, hard=hard)),
        (given, model.predict_conditional(X, {1: 510.0}, hard=hard)),
    ):
        for i, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            whitened = np.linalg.solve(np.linalg.cholesky(covariance), (sample[:, i] - mean).T)
            assert_allclose(whitened.mean(axis=1), 0, atol=0.01)
            assert_allclose(np.cov(whitened), np.eye(len(mean)), atol=0.15)
    ranks = model.cdf(np.repeat(X[1:], 5000, axis=0), draws[:5000, 1], hard=hard)
    assert stats.kstest(ranks[:, 0], "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(draws[:, 0, 0], draws[:, 1, 0])[0, 1]) < 0.01


def test_sample_y_is_reproducible_only_with_seed(model, rows):
    X, _ = rows
    assert_array_equal(model.sample_y(X, 3, 5), model.sample_y(X, 3, 5))
    assert not np.array_equal(model.sample_y(X, 3), model.sample_y(X, 3))


@ROUTINGS
def test_jacobian_matches_central_differences(model, rows, hard):
    X, _ = rows
    jacobian = model.predict_jacobian(X, hard=hard)
    for j, step in enumerate(1e-6 * np.diag(model.x_std_)):
        change = model.predict(X + step, hard=hard) - model.predict(X - step, hard=hard)
        assert_allclose(jacobian[:, :, j], change / (2 * step[j]), rtol=1e-4, atol=1e-9)


def test_soft_hard_gap_and_score_match_reference(model):
    X, y = make_correlated_data(50, 3)
    gap = model.soft_hard_gap(X, y)
    assert " ".join(gap) == (
        "rmse_soft rmse_hard rmse_gap r2_soft r2_hard nll_soft nll_hard mean_max_leaf_prob "
        "routing_agreement"
    )
    for name, hard in (("soft", False), ("hard", True)):
        mean = model.predict(X, hard=hard)
        assert_allclose(gap[f"rmse_{name}"], np.sqrt(np.mean((mean - y) ** 2, axis=0)))
        assert_allclose(gap[f"r2_{name}"], r2_score(y, mean, multioutput="raw_values"))
        assert gap[f"nll_{name}"] == pytest.approx(-model.log_density(X, y, hard=hard).mean())
    assert_allclose(gap["rmse_gap"], gap["rmse_hard"] - gap["rmse_soft"])
    assert model.score(X, y) == pytest.approx(gap["r2_soft"].mean())
    soft, crisp = (np.array([compute_components(model, x, h)[0] for x in X]) for h in (False, True))
    assert_array_equal(model.apply(X).reshape(50, -1), crisp.argmax(axis=2))
    assert gap["mean_max_leaf_prob"] == pytest.approx(soft.max(axis=2).sum(axis=1).mean())
    assert gap["routing_agreement"] == pytest.approx(np.mean(soft.argmax(2) == crisp.argmax(2)))


@pytest.mark.parametrize("tail", [(), (1,)])
def test_result_shapes_match_target_shape(tail):
    X, y = make_friedman1(500, 10, noise=1, random_state=0)
    y = y.reshape(-1, *tail)
    model = DifferentiableTreeRegressor(depth=4, n_epochs=80, batch_size=128, random_state=0)
    model.fit(X[:400], y[:400])
    assert np.mean((model.predict(X[400:]) - y[400:]) ** 2) < y.var() / 2
    X, y, like_y = X[-20:], y[-20:], (20, *tail)
    parts = model.predict(X, return_std=True, return_components=True)
    assert [part.shape for part in parts] == [like_y] * 4 and (parts[1] > 0).all()
    assert [part.shape for part in model.predict_full_cov(X)] == [like_y, (20, 1, 1)]
    assert [side.shape for side in model.predict_interval(X)] == [like_y] * 2
    assert model.predict_jacobian(X).shape == (*like_y, 10)
    assert model.sample_y(X, 50).shape == (50, *like_y)
    assert model.predict_quantile(X, 0.5).shape == model.cdf(X, y).shape == like_y
    assert model.predict_quantile(X, np.array(0.5)).shape == (1, *like_y)
    assert model.log_density(X, y).shape == model.apply(X).shape == (20,)
    assert_array_equal(model.apply_std((X - model.x_mean_) / model.x_std_), model.apply(X))
    quantiles = model.predict_quantile(X, [0, 0.1, 0.5, 0.9, 1])
    assert (np.diff(quantiles, axis=0) > 0).all() and np.isinf(quantiles[[0, -1]]).all()
    assert (model.cdf(X, quantiles[0]) == 0).all() and (model.cdf(X, quantiles[-1]) == 1).all()


def test_hardened_model_uses_crisp_routing_by_default():
    X, y = make_correlated_data(400, 0)
    model = DifferentiableTreeRegressor(
        depth=3,
        n_epochs=30,
        leaf_type="affine",
        hardening=True,
        tied_splits=True,
        continuous=[0],
        smoothness=1,
        random_state=0,
    ).fit(X, y)
    mean, total, aleatoric, routing = model.predict(X, return_components=True)
    assert_array_equal(mean, model.predict(X, hard=True))
    assert not np.allclose(mean, model.predict(X, hard=False))
    assert (routing == 0).all() and (total == aleatoric).all()
    assert model.score(X, y) == pytest.approx(r2_score(y, mean))
    assert_allclose(model.cdf(X, y), stats.norm.cdf(y, mean, total), rtol=1e-9)
    assert_allclose(model.predict_quantile(X, 0.9), stats.norm.ppf(0.9, mean, total), rtol=1e-9)
    evidence = model.predict_conditional(X, {0: y[:, 0]})[2]
    assert_allclose(evidence, stats.norm.logpdf(y, mean, total)[:, 0], atol=1e-9)
    draws = model.sample_y(X[:5], 2000, random_state=0)
    assert (np.abs(draws.mean(axis=0) - mean[:5]) < 0.1 * total[:5]).all()
    assert model.predict([model.inverse_design({0: 0.5})[0]])[0, 0] == pytest.approx(0.5, abs=0.01)


def test_distribution_is_equivariant_to_target_scale():
    X, y = make_correlated_data(300, 0)
    small, large = (
        DifferentiableTreeRegressor(depth=3, n_epochs=40, random_state=0).fit(X, factor * y)
        for factor in (1, 1024)
    )
    assert_allclose(large.predict(X, True), 1024 * np.array(small.predict(X, True)), rtol=1e-12)
    change = large.log_density(X, 1024 * y) - small.log_density(X, y)
    assert_allclose(change, -3 * np.log(1024), rtol=1e-10)
    grid = 1024 * np.linspace(0, 1000, 2001)
    evidence = large.predict_conditional(np.repeat(X[:1], len(grid), axis=0), {1: grid})[2]
    assert integrate.trapezoid(np.exp(evidence), grid) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("leaf_type", ["constant", "affine"])
def test_distribution_is_finite_for_collinear_and_constant_outputs(leaf_type):
    x = np.linspace(0, 1, 50)[:, None]
    model = DifferentiableTreeRegressor(leaf_type=leaf_type, random_state=0)
    model.fit(x, np.c_[x, 2 * x, np.full(50, 7.0)])
    X = np.linspace(-0.1, 1.1, 25)[:, None]
    mean, std = model.predict(X, return_std=True)
    assert np.isfinite(model.predict_full_cov(X)[1]).all()
    assert np.isfinite(model.log_density(X, mean)).all()
    assert_allclose(mean[:, 2], 7, atol=1e-6)
    assert std[:, 2].max() < 0.01
    assert model.predict_conditional([[0.3]], {0: 0.3})[0][0] == pytest.approx([0.6, 7], abs=0.03)


@pytest.mark.parametrize("n", [30, 100])
@pytest.mark.parametrize("leaf_type", ["constant", "affine"])
def test_predict_interval_covers_for_small_sample(n, leaf_type):
    X, y = make_wave_data(500, 99)
    covered = []
    for seed in range(8):
        model = DifferentiableTreeRegressor(leaf_type=leaf_type, random_state=seed)
        lo, hi = model.fit(*make_wave_data(n, seed)).predict_interval(X, level=0.95)
        covered.append(np.mean((lo <= y) & (y <= hi)))
    assert np.mean(covered) >= 0.88


@ROUTINGS
def test_std_increases_with_distance_from_training_box(wave_tree, hard):
    far = [[2, 2], [10, 10], [1000, 1000]]
    std = wave_tree.predict(far, return_std=True, hard=hard)[1]
    assert (np.diff(std) > 0).all() and std[-1] > 1000 * wave_tree.y_std_[0]
    assert not wave_tree.in_domain(far).any()


def test_std_ignores_float32_rounding_of_constant_input():
    X, y = make_wave_data(100, 0)
    model = DifferentiableTreeRegressor(depth=2, n_epochs=20, random_state=0)
    model.fit(np.c_[X, np.full(100, 0.1)], y)
    std = model.predict([[0, 0, 0.1], [0, 0, np.float32(0.1)], [0, 0, 10]], return_std=True)[1]
    assert std[0] == std[1] < std[2] / 10


def test_inverse_design_reaches_a_target(model):
    target = model.predict([[0.4, 320]])[0]
    with warnings.catch_warnings(action="error"):
        x, best, all_x, all_values = model.inverse_design(dict(enumerate(target)), n_starts=20)
    assert all_x.shape == (20, 2) and best == all_values.max()
    assert_array_equal(x, all_x[all_values.argmax()])
    assert_allclose(all_values, model.log_density(all_x, np.tile(target, (20, 1))), atol=1e-9)
    assert best >= model.log_density([[0.4, 320]], [target])[0]
    x = model.inverse_design({"a": 0.5}, bounds={1: (310, 310)}, init_x=[0, 0])[0]
    assert x[1] == 310 and model.predict([x])[0, 0] == pytest.approx(0.5, abs=0.05)


def test_inverse_design_warns_of_an_unreachable_target(wave_tree):
    with pytest.warns(UserWarning, match="out of reach"):
        x, _, all_x, _ = wave_tree.inverse_design({0: 5})
    assert (wave_tree.x_min_ <= all_x).all() and (all_x <= wave_tree.x_max_).all()
    assert x.shape == (2,)
    start = [[0.5, 0.9]]
    factor = wave_tree.inverse_design({0: 1.8}, init_x=start, learning_rate=50, n_steps=3)[1]
    assert factor >= wave_tree.log_density(start, [1.8])[0]


def test_concurrent_predictions_are_identical(wave_tree):
    X = make_wave_data(30_000, 1)[0]
    expected = wave_tree.predict(X, return_std=True)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: wave_tree.predict(X, return_std=True), range(4)):
            assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: m.predict(X * [1, np.nan]), "X contains NaN at row 0, column 'x1'"),
        (lambda m, X: m.predict(X, hard="no"), "hard must be"),
        (lambda m, X: m.predict_quantile(X, 1.5), "q must"),
        (lambda m, X: m.predict_quantile(X, np.nan), "q must"),
        (lambda m, X: m.predict_interval(X, 90), "level must"),
        (lambda m, X: m.log_density(X, X), "y has shape"),
        (lambda m, X: m.cdf(X, np.full((6, 3), np.nan)), "y contains NaN"),
        (lambda m, X: m.sample_y(X, 0), "n_samples"),
        (lambda m, X: m.sample_y(X, 2**62), "n_samples"),
        (lambda m, X: m.predict_conditional(X, {}), "observed is empty"),
        (lambda m, X: m.predict_conditional(X, {-1: 0}), "observed"),
        (lambda m, X: m.predict_conditional(X, {3: 0}), "observed"),
        (lambda m, X: m.predict_conditional(X, {0: 0, "a": 1}), "twice"),
        (lambda m, X: m.predict_conditional(X, {0: [1, 2]}), "length 2"),
        (lambda m, X: m.predict_conditional(X, {0: np.nan}), "observed.*NaN"),
        (lambda m, X: m.sample_y_conditional(X, {0: 0, 1: 0, 2: 0}), "every output"),
        (lambda m, X: m.inverse_design({-1: 0}), "targets"),
        (lambda m, X: m.inverse_design({0: np.inf}), "targets"),
        (lambda m, X: m.inverse_design({0: 0}, n_starts=0), "n_starts"),
        (lambda m, X: m.inverse_design({0: 0}, init_x=[1, 2, 3]), "init_x"),
        (lambda m, X: m.inverse_design({0: 0}, bounds=(1, 0)), "x0"),
    ],
)
def test_invalid_argument_error_names_argument(model, rows, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, rows[0])


def test_targets_are_matched_by_column_name(model, rows):
    X, y = rows
    reordered = pd.DataFrame(y, columns=list("abc"))[list("bac")]
    assert_array_equal(model.log_density(X, reordered), model.log_density(X, y))
    assert_array_equal(model.cdf(X, reordered), model.cdf(X, y))


def test_single_output_conditioning_and_unfitted_quantile_raise(wave_tree):
    with pytest.raises(ValueError, match="several outputs"):
        wave_tree.predict_conditional([[0, 0]], {0: 1})
    with pytest.raises(NotFittedError):
        DifferentiableTreeRegressor().predict_quantile([[0, 0]], 0.5)
