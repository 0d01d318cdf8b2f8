"""Default optima and intervals on tables that cover little of their box, against true functions."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import difftree as dt


def fit_small_surrogate(X, y, binaries=8):
    return dt.fit_surrogate(X, y, binaries=binaries, random_state=0)


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, level=0.9)
    return np.mean((lower <= y) & (y <= upper))


def evaluate_response(X):
    return np.sin(4 * X[:, 0] * X[:, 1]) + 3 * (X[:, 2] - 0.4) ** 2 + X[:, 0] * X[:, 3] ** 2


def sample_collinear(rng, row_count):
    factors = rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, 4))
    return 0.5 + 0.12 * factors + 0.02 * rng.normal(size=(row_count, 4))


def sample_clusters(rng, row_count):
    centers = rng.uniform(size=(4, 4))
    return centers[rng.integers(4, size=row_count)] + 0.04 * rng.normal(size=(row_count, 4))


def sample_curve(rng, row_count):
    angles = rng.uniform(size=(row_count, 1)) * rng.uniform(2, 7, 4) + rng.uniform(0, 6, 4)
    return 0.5 + 0.45 * np.sin(angles) + 0.03 * rng.normal(size=(row_count, 4))


def sample_one_factor_at_a_time(rng, row_count):
    X = np.tile(rng.uniform(0.3, 0.7, 4), (row_count, 1))
    X[np.arange(row_count), rng.integers(4, size=row_count)] = rng.uniform(size=row_count)
    return X


SPARSE_DESIGNS = [sample_collinear, sample_clusters, sample_curve, sample_one_factor_at_a_time]


def fit_hardened_tree(X, y):
    tree = dt.DifferentiableTreeRegressor(3, leaf_type="affine", hardening=True, random_state=0)
    return tree.fit(X, y)


@pytest.mark.parametrize("fit", [fit_small_surrogate, fit_hardened_tree])
def test_interval_covers_optimum_of_noise_free_uniform_design(fit):
    functions = [
        lambda X: np.exp(-(X**2).sum(1)),
        lambda X: np.sin(2 * X[:, 0]) * np.cos(X[:, 1]),
        lambda X: np.exp(X[:, 0] / 2) * (2 + X[:, 1]),
        lambda X: (X[:, 1] - X[:, 0] ** 2) ** 2 + X[:, 0],
    ]
    coverages = []
    for seed, function in enumerate(functions):
        X = np.random.default_rng(seed).uniform(-1.5, 1.5, (120, 2))
        model = fit(X, function(X))
        for sense in ("minimize", "maximize"):
            x = dt.optimize(model, **{sense: 0}).x[None]
            coverages.append(compute_coverage(model, x, function(x)))
    assert np.mean(coverages) >= 0.75


@pytest.mark.parametrize(
    ("fit", "min_mean_gain"), [(fit_small_surrogate, 0.05), (fit_hardened_tree, 0.04)]
)
def test_optimum_on_sparse_design_holds_in_true_system(fit, min_mean_gain):
    overestimates, gains, coverages = [], [], []
    for sample, seed in itertools.product(SPARSE_DESIGNS, range(2)):
        rng = np.random.default_rng(seed)
        X = sample(rng, 200)
        truth = evaluate_response(X)
        y = truth + 0.05 * truth.std() * rng.normal(size=len(X))
        model = fit(X, y)
        assert model.in_domain(X).all()
        for sense, sign in (("maximize", 1), ("minimize", -1)):
            optimum = dt.optimize(model, **{sense: 0})
            (true_value,) = evaluate_response(optimum.x[None])
            overestimates.append(sign * (optimum.objective - true_value) / y.std())
            gains.append(sign * (true_value - truth[np.argmax(sign * y)]) / y.std())
            coverages.append(compute_coverage(model, optimum.x[None], true_value))
    assert max(overestimates) < 0.4
    assert np.mean(gains) > min_mean_gain
    assert np.mean(coverages) >= 0.75


@pytest.mark.parametrize(
    "fit",
    [fit_small_surrogate, dt.CartRegressor().fit, fit_hardened_tree],
    ids=["surrogate", "cart", "hardened tree"],
)
@pytest.mark.parametrize(("component_count", "row_count"), [(3, 8), (5, 60), (8, 7), (10, 1500)])
def test_optimum_of_mixture_sums_to_one(fit, component_count, row_count):
    X = np.random.default_rng(row_count).dirichlet(np.ones(component_count), row_count).round(3)
    model = fit(X, X @ np.linspace(10, 20, component_count))
    total = " + ".join(f"x{j}" for j in range(component_count))
    for sense, bounds in itertools.product(("minimize", "maximize"), (None, {"x0": (0, 2)})):
        optimum = dt.optimize(model, **{sense: total}, bounds=bounds)
        assert optimum.objective == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(("input_count", "level_count"), [(3, 7), (4, 11), (6, 9)])
def test_one_factor_at_a_time_optimum_stays_in_output_range(input_count, level_count):
    X = np.full((input_count * level_count, input_count), 0.5)
    for j in range(input_count):
        X[j * level_count : (j + 1) * level_count, j] = np.linspace(0, 1, level_count)
    model = fit_small_surrogate(X, 100 / (1 + np.exp(-4 * (X - 0.5).sum(1))), binaries=16)
    assert 85 < dt.optimize(model, maximize=0).objective < 105
    assert -5 < dt.optimize(model, minimize=0).objective < 15


@pytest.mark.parametrize(("seed", "input_count"), [(0, 1), (1, 1), (2, 3)])
@pytest.mark.parametrize("has_peak", [False, True])
def test_domain_excludes_gap_between_regimes(seed, input_count, has_peak):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 2, (120, input_count))
    X[60:, 0] += 8
    truth = 10 - 2 * np.abs(X[:, 0] - 5) if has_peak else X[:, 0]
    model = fit_small_surrogate(X, truth + 0.05 * rng.normal(size=120), binaries=4)
    probes = np.ones((5, input_count))
    probes[:, 0] = [1, 4, 5, 6, 9]
    assert_array_equal(model.in_domain(probes), [True, False, False, False, True])
    assert dt.optimize(model, maximize=0).objective < truth.max() + 1


@pytest.mark.parametrize(("row_count", "input_count"), [(40, 2), (300, 4), (150, 7)])
def test_uniform_design_keeps_its_box(row_count, input_count):
    X = np.random.default_rng(row_count).uniform(size=(row_count, input_count))
    model = fit_small_surrogate(X, X.sum(1) + 0.3 * X[:, 0] * X[:, 1], binaries=4)
    assert dt.optimize(model, maximize=0).x == pytest.approx(X.max(0))


@pytest.mark.parametrize("seed", range(3))
def test_uniform_design_of_many_inputs_keeps_its_corners(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (200, 14))
    a, b = (X @ rng.normal(size=(14, 2))).T
    model = fit_small_surrogate(X, a * b + a**2, binaries=6)
    assert model.in_domain(rng.choice([-0.9, 0.9], (50, 14))).all()


@pytest.mark.parametrize("seed", range(3))
def test_interval_widens_away_from_rows_and_survives_reload(seed, tmp_path):
    rng = np.random.default_rng(seed)
    X = sample_clusters(rng, 1200)
    y = evaluate_response(X) + 0.02 * rng.normal(size=len(X))
    model = fit_small_surrogate(X[:200], y[:200])
    assert np.mean(model.in_domain(X[200:])) > 0.75
    assert 0.83 < compute_coverage(model, X[200:], y[200:]) < 0.98
    probes = rng.uniform(X.min(0), X.max(0), (500, 4))
    outside = probes[~model.in_domain(probes)]
    widths = [np.median(np.diff(model.predict_interval(rows), axis=0)) for rows in (X, outside)]
    assert widths[1] > 2 * widths[0]

    model.save(tmp_path / "model.json")
    loaded = dt.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict_interval(probes), model.predict_interval(probes))
    assert_array_equal(loaded.in_domain(probes), model.in_domain(probes))
    error_scale = json.loads((tmp_path / "model.json").read_text())["held_out"]["error_scale"]
    centers = np.reshape(error_scale["centers"]["values"], (-1, 4))
    assert np.abs(centers[:, None] - X[:200]).max(axis=2).min() > 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_interval_is_relative_if_noise_is_relative(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(2400, 2))
    y = (1 + 15 * X[:, 0] + 4 * X[:, 1]) * (1 + 0.05 * rng.normal(size=len(X)))
    model = fit_small_surrogate(X[:400], y[:400], binaries=0)
    for rows in (X[:, 0] < 0.25, X[:, 0] > 0.75):
        assert 0.8 < compute_coverage(model, X[rows], y[rows]) < 0.98


@pytest.mark.parametrize("noise", [0, 0.01])
def test_interval_covers_new_settings_after_replicated_runs(noise):
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.r_[np.repeat(rng.uniform(size=(40, 4)), 4, axis=0), rng.uniform(size=(1000, 4))]
        y = evaluate_response(X) + noise * rng.normal(size=len(X))
        coverages.append(compute_coverage(fit_small_surrogate(X[:160], y[:160]), X[160:], y[160:]))
    assert np.mean(coverages) > 0.8


@pytest.mark.parametrize(("level_count", "input_count"), [(3, 3), (3, 4), (4, 3)])
def test_interval_covers_between_factorial_levels(level_count, input_count):
    def evaluate_quadratic(X):
        return X[:, 0] + X[:, 0] * X[:, 1] + (X**2).sum(1)

    X = np.array(list(itertools.product(np.linspace(-1, 1, level_count), repeat=input_count)))
    model = fit_small_surrogate(X, evaluate_quadratic(X))
    probes = np.random.default_rng(0).uniform(-1, 1, (1000, input_count))
    assert model.in_domain(probes).all()
    assert compute_coverage(model, probes, evaluate_quadratic(probes)) > 0.8


def test_interval_covers_later_rows_of_drifting_log():
    coverages = []
    for seed in range(4):
        steps = np.random.default_rng(seed).normal(size=(2000, 3))
        series = lfilter([0.25], [1, -0.97], steps, axis=0)[400:]
        X, y = series[:, :2], series[:, 0] + series[:, 2]
        model = fit_small_surrogate(X[:600], y[:600], binaries=4)
        later_rows = 600 + np.flatnonzero(model.in_domain(X[600:]))
        coverages.append(compute_coverage(model, X[later_rows], y[later_rows]))
    assert np.mean(coverages) > 0.75


def test_thread_count_does_not_change_domain_or_intervals():
    rng = np.random.default_rng(0)
    X = sample_curve(rng, 150)
    probes = X + 0.05 * rng.normal(size=X.shape)
    first, second = (
        dt.fit_surrogate(X, evaluate_response(X), 4, random_state=0, n_jobs=jobs) for jobs in (1, 3)
    )
    assert_array_equal(first.in_domain(probes), second.in_domain(probes))
    assert_array_equal(first.predict_interval(probes), second.predict_interval(probes))


def test_cheapest_point_on_sparse_design_nearly_meets_its_limit():
    def compute_response(X):
        return 2 * X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3] * X[:, 4]

    shortfalls = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.uniform(size=(8, 5))[rng.integers(8, size=240)] + 0.05 * rng.normal(size=(240, 5))
        y = compute_response(X)
        model = fit_small_surrogate(X, y + 0.05 * y.std() * rng.normal(size=240))
        for limit in np.quantile(y, [0.5, 0.7, 0.9]):
            cost = " + ".join(f"{price:.3f} * x{j}" for j, price in enumerate(rng.random(5)))
            optimum = dt.optimize(model, minimize=cost, constraints=[f"y0 >= {limit}"])
            shortfalls.append((limit - compute_response(optimum.x[None])[0]) / y.std())
    assert max(shortfalls) < 0.3
