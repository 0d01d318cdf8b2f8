"""certify, against derived constants, enumeration of regions and dense samples."""

import json

import numpy as np
import pytest
from relu_oracles import Network, compute_slopes, make_grid

import difftree as dt

NORMS = [1, 2, np.inf]
TRIAL_COUNT = 10
A = np.array([0.3, -0.7, 0.2, 0.1, -0.9, 0.4, 0.6])


def make_hinge_model(normals, biases, weights):
    normals = np.array(normals, dtype=float).reshape(len(biases), -1)
    return dt.from_weights([normals.T, np.array([weights], dtype=float).T], [biases, [0.0]])


def assert_lipschitz_constant(result, value, rel=1e-12):
    assert result.exact
    assert not result.timed_out
    assert (
        result.lipschitz_lower == result.lipschitz_upper == pytest.approx(value, rel=rel, abs=1e-14)
    )


@pytest.mark.parametrize(
    ("normals", "biases", "weights", "constant"),
    [
        ([1, -1], [0, 0], [1, -1], 1),  # x itself: both units are active only at 0.
        ([1, 1], [0, 0], [1, -1], 0),  # Duplicate units cancel.
        ([1], [-1], [1], 0),  # The kink is on the box's edge.
        ([1, 1], [0, -1e-9], [1, -1], 1),  # A thin ramp,
        ([1, 1], [0, -1e-300], [1, -1], 1),  # and one far thinner than any tolerance.
        ([1, 1], [-0.5, -np.nextafter(0.5, 1)], [3, -3], 3),  # No double lies inside this ramp.
        ([1, -1], [-1e-9, 0], [1, -1], 1),  # A thin flat gap.
        ([1, -1], [1e-20, 0], [1, -1], 2),  # A thin overlap, where the slopes add.
        ([A, -A], [0.1, -0.1], [1, -1], np.linalg.norm(A)),
        ([A, 2 * A], [0.1, 0.2], [2, -1], 0),
        ([A, -A], [0.1, np.nextafter(-0.1, 0)], [1, -1], 2 * np.linalg.norm(A)),
        # Three half-planes that share one point; the slope would be 6 if all were active together.
        ([[1, 1], [1, -1], [-2, 0]], [-0.25, -0.25, 0.5], [1, 1, -2], 26**0.5),
        ([[1, 1], [1, -1], [-2, 0]], [-0.25, -0.25, np.nextafter(0.5, 1)], [1, 1, -2], 6),
    ],
)
def test_certify_ignores_regions_without_interior(normals, biases, weights, constant):
    assert_lipschitz_constant(
        dt.certify(make_hinge_model(normals, biases, weights), (-1, 1)), constant
    )


def test_always_inactive_unit_has_zero_constant():
    model = dt.from_weights([[[1.0]], [[-1.0]], [[1.0]]], [[0], [0], [0]])
    assert_lipschitz_constant(dt.certify(model, (-1, 1)), 0)


def test_opposite_units_in_high_dimension_give_exact_constant():
    normal = np.random.default_rng(0).normal(size=150)
    model = make_hinge_model([normal, -normal], [0.3, -0.3], [1, -1])
    assert_lipschitz_constant(dt.certify(model, (-1, 1)), np.linalg.norm(normal))


@pytest.mark.parametrize("widths", [(1, 8, 8, 8, 1), (2, 8, 8, 2)])
def test_bias_free_network_constant_matches_sampled_directions(tmp_path, widths):
    network = Network.draw_random(np.random.default_rng(4), widths)
    for layer in network.layers:
        layer[2][:] = 0
    model = network.to_model(tmp_path)
    angles = np.linspace(0.1, 0.1 + 2 * np.pi, 20_000)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])[:, : widths[0]]
    result = dt.certify(model, (-1, 1))
    assert_lipschitz_constant(result, compute_slopes(model, circle, 2).max())
    assert compute_slopes(model, result.witness[None], 2)[0] == pytest.approx(
        result.lipschitz_lower
    )


@pytest.mark.parametrize("integers", [False, True])
@pytest.mark.parametrize("skip", [False, True])
def test_constant_matches_region_enumeration(tmp_path, skip, integers):
    rng = np.random.default_rng(2 * skip + integers)
    for trial in range(TRIAL_COUNT):
        p, m = rng.integers(1, 4, 2)
        network = Network.draw_random(
            rng, [p, *rng.integers(2, 4, 1 + trial % 3), m], skip, integers
        )
        model = network.to_model(tmp_path)
        lo, hi = -np.ones(p), np.ones(p)
        if p > 1 and trial % 4 == 3:
            lo[0] = hi[0] = np.pi / 10
        pieces = [jacobian[:, lo < hi] for jacobian in network.enumerate_jacobians(lo, hi)]
        for norm in NORMS:
            result = dt.certify(model, (lo, hi), norm)
            assert_lipschitz_constant(
                result, max(np.linalg.norm(piece, norm) for piece in pieces), rel=1e-10
            )
            assert result.lipschitz_upper <= result.spectral_bound * (1 + 1e-10)
            assert not result.max_jump.any()
            if not integers and np.all(lo < hi):
                witnessed = compute_slopes(model, result.witness[None], norm)[0]
                assert witnessed == pytest.approx(result.lipschitz_lower, rel=1e-10)


@pytest.mark.parametrize("norm", NORMS)
def test_network_without_hidden_layers_has_its_matrix_norm(norm):
    W = np.random.default_rng(0).normal(size=(4, 3))
    model = dt.from_weights([W], [np.ones(3)])
    result = dt.certify(model, (-1, 1), norm)
    assert_lipschitz_constant(result, np.linalg.norm(W.T, norm))
    assert result.spectral_bound == pytest.approx(result.lipschitz_upper)
    fixed = dt.certify(model, ([0, 0, 0, 0], [1, 0, 1, 0]), norm)
    assert_lipschitz_constant(fixed, np.linalg.norm(W.T[:, ::2], norm))
    assert_lipschitz_constant(dt.certify(model, (0.5, 0.5), norm), 0)


def test_certify_prunes_regions_with_equal_slopes():
    model = dt.from_weights([np.eye(40), np.eye(40)], [np.full(40, 0.1), np.zeros(40)])
    for norm in NORMS:
        assert_lipschitz_constant(dt.certify(model, (-1, 1), norm), 1)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("hidden", [(8,), (3, 3)])
def test_smooth_network_constant_matches_grid(tmp_path, hidden, norm):
    rng = np.random.default_rng(1)
    X = make_grid([-1, -1], [1, 1], 150)
    for trial in range(TRIAL_COUNT // 2):
        model = Network.draw_random(rng, [2, *hidden, 1 + trial % 2], True, band=0.5).to_model(
            tmp_path
        )
        result = dt.certify(model, (-1, 1), norm, time_limit=None if len(hidden) == 1 else 0.05)
        sampled = compute_slopes(model, X, norm).max()
        assert result.lipschitz_upper >= sampled * (1 - 1e-12)
        assert compute_slopes(model, result.witness[None], norm)[0] == pytest.approx(
            result.lipschitz_lower, rel=1e-8
        )
        if len(hidden) == 1:
            assert_lipschitz_constant(result, sampled, rel=0.03)


def test_certificate_is_independent_of_thread_count(tmp_path):
    model = Network.draw_random(np.random.default_rng(0), [4, 14, 12, 2]).to_model(tmp_path)
    one, three = (dt.certify(model, (-1, 1), n_jobs=n) for n in (1, 3))
    assert one.exact
    assert (one.lipschitz_upper, list(one.witness)) == (three.lipschitz_upper, list(three.witness))


@pytest.mark.parametrize("norm", NORMS)
def test_bounds_contain_constant_at_time_limit(tmp_path, norm):
    model = Network.draw_random(np.random.default_rng(2), [5, 14, 14, 2]).to_model(tmp_path)
    constant = dt.certify(model, (-1, 1), norm).lipschitz_upper
    for seconds in (0, 0.001, 0.004):
        result = dt.certify(model, (-1, 1), norm, seconds)
        assert 0 < result.lipschitz_lower <= constant * (1 + 1e-10)
        assert (
            constant * (1 - 1e-10) <= result.lipschitz_upper <= result.spectral_bound * (1 + 1e-10)
        )
        assert result.timed_out != result.exact


@pytest.mark.parametrize("widths", [(8, 60, 60, 3), (4, *[24] * 25, 1)])
def test_large_networks_get_a_bound_well_below_the_spectral_one(tmp_path, widths):
    rng = np.random.default_rng(0)
    model = Network.draw_random(rng, widths).to_model(tmp_path)
    result = dt.certify(model, (-1, 1), time_limit=0.6)
    sampled = compute_slopes(model, rng.uniform(-1, 1, (2000, widths[0])), 2).max()
    assert result.timed_out
    assert (
        0
        < result.lipschitz_lower
        == pytest.approx(compute_slopes(model, result.witness[None], 2)[0])
    )
    assert sampled <= result.lipschitz_upper < 0.8 * result.spectral_bound
    assert "time limit" in str(result)


def make_step_tree(thresholds, values):
    """A tree on one input whose leaves change exactly at the thresholds."""
    sides = np.array([[t, np.nextafter(t, 2)] for t in thresholds]).ravel()
    x = np.concatenate([[-1], sides, [1]])
    return dt.CartRegressor(depth=3, min_samples_leaf=1).fit(x[:, None], np.repeat(values, 2))


def test_certify_reports_jumps_of_thin_leaf():
    model = make_step_tree([0, 1e-9], [0.0, 100.0, 1.0])
    result = dt.certify(model)
    assert result.lipschitz_lower == result.lipschitz_upper == np.inf
    assert (result.exact, result.slope_between_jumps, result.spectral_bound) == (True, 0, None)
    assert result.max_jump == pytest.approx([100])
    assert result.witness == result.jump_at[0] == pytest.approx([0], abs=1e-12)
    assert "'y0' jumps by 100 at 'x0' = " in str(result)
    assert dt.optimize(model, maximize=0).y == pytest.approx([100])
    assert_lipschitz_constant(dt.certify(model, (0.5, 1)), 0)


def test_max_jump_is_invariant_to_constant_column():
    X = np.random.default_rng(0).uniform(-1, 1, (100, 2))
    y = np.sin(3 * X[:, 0]) + X[:, 1]
    without = dt.certify(dt.CartRegressor(depth=3).fit(X, y))
    padded = dt.certify(dt.CartRegressor(depth=3).fit(np.insert(X, 1, 0.1, axis=1), y))
    assert padded.max_jump[0] == without.max_jump[0] > 0.1


def test_continuous_tree_constant_equals_max_leaf_slope():
    x = np.linspace(0, 3, 80)[:, None]
    curve = dt.SobolevSmoother(weight=1e-3, n_knots=12).fit(x, np.sin(2 * x[:, 0]))
    knots = np.linspace(0, 3, 12)
    steepest = np.abs(np.diff(curve.predict(knots[:, None])) / np.diff(knots)).max()
    assert_lipschitz_constant(dt.certify(curve), steepest, rel=1e-9)


@pytest.fixture(scope="module")
def surface():
    X = make_grid([0, 300], [1, 340], 14)
    u, v = 2 * X[:, 0] - 1, (X[:, 1] - 320) / 20
    return X, np.column_stack([np.sin(2 * u) + v**2, 5 * np.cos(u + v)])


@pytest.mark.parametrize("forest", [False, True])
def test_soft_model_bounds_contain_sampled_slope(surface, forest):
    options = {
        "depth": 3,
        "leaf_type": "constant" if forest else "affine",
        "n_epochs": 30,
        "random_state": 0,
    }
    if forest:
        model = dt.DifferentiableForestRegressor(n_estimators=3, **options).fit(*surface)
    else:
        model = dt.DifferentiableTreeRegressor(**options).fit(*surface)
    for norm in NORMS:
        result = dt.certify(model, norm=norm)
        sampled = compute_slopes(model, make_grid([0, 300], [1, 340], 100), norm).max()
        assert compute_slopes(model, result.witness[None], norm)[0] == pytest.approx(
            result.lipschitz_lower
        )
        assert sampled <= result.lipschitz_upper <= 1.05 * result.lipschitz_lower
        assert not result.timed_out


@pytest.mark.parametrize("smoothness", [0, 1])
def test_hardened_model_jumps_only_in_discontinuous_outputs(surface, smoothness):
    model = dt.DifferentiableTreeRegressor(
        depth=3, n_epochs=30, leaf_type="affine", tied_splits=True, random_state=0
    ).fit(*surface)
    X = make_grid([0, 300], [1, 340], 200)
    for continuous in (True, [0]):
        model.harden(*surface, continuous=continuous, smoothness=smoothness)
        result = dt.certify(model)
        assert result.max_jump[0] == 0
        assert (result.max_jump[1] > 0) == np.isinf(result.lipschitz_upper) == (continuous == [0])
        sampled = compute_slopes(model, X, 2).max()
        assert sampled * (1 - 1e-9) <= result.slope_between_jumps <= 1.03 * sampled


def test_invalid_argument_error_names_argument():
    model = make_hinge_model([1], [0], [1])
    for options, message in [
        ({"norm": 3}, "norm"),
        ({"time_limit": -1}, "time_limit"),
        ({"time_limit": "soon"}, "time_limit"),
        ({"input_error": 0}, "input_error"),
        ({"bounds": None}, "bounds are required"),
        ({"bounds": (1, 0)}, "x0"),
    ]:
        with pytest.raises(ValueError, match=message):
            dt.certify(model, **{"bounds": (-1, 1)} | options)
    with pytest.raises(ValueError, match="overflow"):
        dt.certify(make_hinge_model([1e300, 1e300], [0, 1], [1, -1]), (-1e100, 1e100))
    classifier = dt.DifferentiableTreeClassifier(depth=1, n_epochs=2).fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(TypeError, match="regressor"):
        dt.certify(classifier)


def test_certify_command_output_and_exit_codes(run, tmp_path):
    make_hinge_model([[3, 4]], [0], [2]).save(tmp_path / "ramp.json")
    text = run("certify", "ramp.json", "--bound=-1:1", "--norm", "inf", "--input-error", 0.5).stdout
    assert "off by at most 0.5 each, 'y0' moves by at most 7." in text
    result = json.loads(run("certify", "ramp.json", "--bound=-1:1", "--json").stdout)
    assert (result["lipschitz_upper"], result["exact"], result["max_jump"]) == (10, True, {"y0": 0})
    assert "bounds are required" in run("certify", "ramp.json", code=2).stderr

    make_step_tree([0.25], [0.0, 2.0]).save(tmp_path / "step.json")
    result = json.loads(run("certify", "step.json", "--json").stdout)
    assert (result["lipschitz_lower"], result["max_jump"]) == ("inf", {"y0": 2})
    assert result["jump_at"]["y0"]["x0"] == pytest.approx(0.25)

    Network.draw_random(np.random.default_rng(0), [6, 40, 40, 1]).to_model(tmp_path)
    run("certify", "network.json", "--bound=-1:1", "--time-limit", 0, code=4)
