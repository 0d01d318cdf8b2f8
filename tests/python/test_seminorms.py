import numpy as np
import pytest
from export_support import (
    make_leaf,
    make_random_network,
    make_split,
    make_step_model,
    make_tree_model,
)
from geometry_support import make_constant_leaf, make_hinge_tree, make_lattice_tree, make_spike_tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull, HalfspaceIntersection

import difftree as dt
from difftree._seminorms import seminorms, weak_derivative


def compute_grid_seminorms(model, lo, hi):
    """Return h1, total variation and the maximum slope, from finite differences on a fine grid."""
    x = np.linspace(lo, hi, 200_001)
    steps = np.abs(np.diff(model.predict(x[:, None]).reshape(len(x), -1), axis=0))
    dx = x[1] - x[0]
    return np.sqrt((steps**2).sum(axis=0) / dx), steps.sum(axis=0), steps.max(axis=0) / dx


def get_seminorm_values(result):
    return result.h1, result.total_variation, result.max_slope


def make_sine_data(n=300):
    X = np.random.default_rng(0).uniform(-2, 2, (n, 1))
    return X, np.sin(2 * X[:, 0])


def test_step_function_matches_closed_form():
    derivative = weak_derivative(make_step_model())
    assert_array_equal(derivative.edges, [0, 0.5, 1])
    assert derivative.breakpoints.tolist() == [0.5] and derivative.jumps.tolist() == [1]
    assert derivative.slopes.tolist() == [1, -1] and derivative.input == "x0"
    result = seminorms(make_step_model())
    assert_array_equal([*get_seminorm_values(result), result.max_jump], [[np.inf], [2], [1], [1]])
    assert result.exact and result.max_slope_exact
    assert_allclose(
        get_seminorm_values(seminorms(make_step_model(), (0.5, 0.75))), [[0.5], [0.25], [1]]
    )
    assert_array_equal(get_seminorm_values(seminorms(make_step_model(), (0.5, 0.5))), 0)


@pytest.mark.parametrize("seed", range(3))
def test_univariate_network_matches_finite_differences(seed):
    model = make_random_network(np.random.default_rng(seed), (1, 8, 8, 2))
    assert_allclose(
        get_seminorm_values(seminorms(model, (-3, 3))),
        compute_grid_seminorms(model, -3, 3),
        rtol=1e-4,
    )
    derivative = weak_derivative(model, (-3, 3))
    rises = np.diff(model.predict(derivative.edges[:, None]), axis=0)
    assert_allclose(derivative.slopes * np.diff(derivative.edges)[:, None], rises, atol=1e-11)
    assert np.all(np.abs(np.diff(derivative.slopes, axis=0)).max(axis=1) > 0)
    assert not derivative.jumps.any() and not derivative.curvatures.any()


def test_units_that_cancel_leave_no_breakpoint():
    model = dt.from_weights([[[1, 3]], [[3], [-1]]], [[-0.1, -0.3], [0]])
    assert weak_derivative(model, (-1, 1)).breakpoints.size == 0
    model = dt.from_weights([[[1, 3], [0.7, 2.1]], [[3], [-1]]], [[-0.1, -0.3], [0]])
    assert seminorms(model, (-1, 1)).max_slope[0] < 1e-14


def test_univariate_c1_model_matches_finite_differences():
    model = dt.HingeRegressor(n_hinges=4, smoothness=1, random_state=0).fit(*make_sine_data())
    result, derivative = seminorms(model, (-2, 2)), weak_derivative(model, (-2, 2))
    assert result.exact
    assert_allclose(get_seminorm_values(result), compute_grid_seminorms(model, -2, 2), rtol=1e-4)
    ends = derivative.slopes + derivative.curvatures * np.diff(derivative.edges) / 2
    assert_allclose(ends, model.predict_jacobian(derivative.edges[1:, None])[:, 0], atol=1e-9)


def test_h1_is_infinite_only_for_discontinuous_output():
    X, y = make_sine_data()
    y = np.column_stack([y, X[:, 0] > 0.3])
    model = dt.DifferentiableTreeRegressor(
        depth=2, leaf_type="affine", tied_splits=True, continuous=[0], n_epochs=20, random_state=0
    )
    result = seminorms(model.fit(X, y).harden(X, y), (-2, 2))
    h1, total_variation, _ = compute_grid_seminorms(model, -2, 2)
    assert_allclose(result.h1, [h1[0], np.inf], rtol=1e-4)
    assert_allclose(result.total_variation, total_variation, rtol=1e-4)


def test_soft_model_estimate_matches_finite_differences():
    model = dt.DifferentiableTreeRegressor(depth=2, n_epochs=20, random_state=0).fit(
        *make_sine_data()
    )
    result = seminorms(model, (-2, 2))
    assert not result.exact and not result.max_slope_exact and 0 < result.h1_error[0] < 1e-2
    assert_allclose(get_seminorm_values(result), compute_grid_seminorms(model, -2, 2), rtol=2e-3)
    with pytest.raises(TypeError, match="harden"):
        weak_derivative(model)


def test_weak_derivative_with_fixed_inputs_matches_predictions():
    model = make_model_with_unused_input("tree", np.random.default_rng(0))
    derivative = weak_derivative(model, {"x0": 0.2, "x2": -0.1, "x3": 0})
    assert derivative.input == "x1" and derivative.breakpoints.size > 1
    right, left = (
        model.predict([[0.2, at + shift, -0.1, 0] for at in derivative.breakpoints])
        for shift in (1e-10, -1e-10)
    )
    assert_allclose(derivative.jumps, right - left, atol=1e-8)
    with pytest.raises(ValueError, match="exactly one input"):
        weak_derivative(model)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_continuous_tree_matches_equivalent_network(p):
    rng = np.random.default_rng(p)
    unit, origin = np.array([1e-6, 1, 1e3])[:p], np.array([0, 1e4, 0])[:p]
    normals = rng.normal(size=(6, p)) / unit
    thresholds = normals @ origin + rng.uniform(-0.5, 0.5, 6)
    bounds = origin - unit, origin + unit
    tree, network = make_hinge_tree(normals, thresholds, rng.normal(size=6), *bounds)
    assert seminorms(tree).max_jump[0] == 0
    assert_allclose(
        get_seminorm_values(seminorms(tree)),
        get_seminorm_values(seminorms(network, bounds)),
        rtol=1e-9,
    )


@pytest.mark.parametrize("p", [2, 3])
def test_volumes_match_qhull(p):
    rng = np.random.default_rng(p)
    tree, _ = make_hinge_tree(
        rng.normal(size=(5, p)), rng.uniform(-0.5, 0.5, 5), rng.normal(size=5)
    )
    energy = variation = 0.0
    for one in dt.export.leaf_polytopes(tree):
        inside = dt.export.repair_solution(tree, np.zeros(p), one.leaf, delta=one.radius / 2)
        corners = HalfspaceIntersection(np.column_stack([one.G, -one.h]), inside).intersections
        slope, volume = np.linalg.norm(one.coef), ConvexHull(corners).volume
        energy, variation = energy + slope**2 * volume, variation + slope * volume
    assert_allclose(
        get_seminorm_values(seminorms(tree))[:2], [[np.sqrt(energy)], [variation]], rtol=1e-10
    )


def test_total_variation_integrates_jump_over_facet():
    # The diagonal of a 3 x 4 rectangle is 5 long, and along it the jump runs from -1 to 2.
    rectangle = make_tree_model(
        make_split([4, -3], 0, make_constant_leaf(1, 2), make_leaf([1, 0], 0)), 0, [3, 4]
    )
    result = seminorms(rectangle)
    assert_allclose([result.total_variation, result.max_jump], [[6 + 5 * 2.5 / 3], [2]])
    hexagon = make_tree_model(
        make_split([1, 1, 1], 0, make_constant_leaf(0, 3), make_constant_leaf(2, 3)), -1, 1
    )
    assert_allclose(seminorms(hexagon).total_variation, 2 * 3 * np.sqrt(3))
    assert_allclose(seminorms(make_spike_tree()).total_variation, 199)
    assert_allclose(
        seminorms(make_spike_tree((1.0, 1.0))).total_variation, 199 * np.sqrt(8), rtol=1e-8
    )


def test_axis_aligned_tree_is_exact_with_many_inputs():
    axes = np.eye(6)
    inner = make_split(axes[4], 0.5, make_constant_leaf(1, 6), make_constant_leaf(4, 6))
    result = seminorms(
        make_tree_model(make_split(axes[0], 0, make_constant_leaf(0, 6), inner), -1, 1)
    )
    assert result.exact
    assert_allclose(result.total_variation, 16 * (1.5 * 1 + 0.5 * 4 + 1 * 3))


def make_model_with_unused_input(kind, rng):
    """Return a model of four inputs and two outputs that ignores the last input."""
    input_mask = np.array([1, 1, 1, 0])
    if kind == "network":
        weights = [rng.normal(size=shape) for shape in [(4, 8), (8, 6), (6, 2)]]
        weights[0] *= input_mask[:, None]
        return dt.from_weights(weights, [rng.normal(size=w.shape[1]) for w in weights])

    def make_subtree(levels):
        if levels == 0:
            return make_leaf(rng.normal(size=(2, 4)) * input_mask, rng.normal(size=2))
        a = np.eye(4)[rng.integers(3)] if rng.random() < 0.4 else rng.normal(size=4) * input_mask
        return make_split(
            a, a @ rng.uniform(-0.5, 0.5, 4), make_subtree(levels - 1), make_subtree(levels - 1)
        )

    return make_tree_model(make_subtree(6), -1, 1)


@pytest.mark.parametrize("kind", ["tree", "network"])
@pytest.mark.parametrize("seed", range(3))
def test_estimates_match_exact_values_within_standard_errors(kind, seed):
    model = make_model_with_unused_input(kind, np.random.default_rng(seed))
    lo, hi = [-1, -0.5, -2, 0], [1, 1, 0.5]
    exact, estimate = (seminorms(model, (lo, [*hi, width])) for width in (0, 1))
    assert exact.exact and not estimate.exact and estimate.max_slope_exact == (kind == "tree")
    error = estimate.total_variation_error
    assert np.all(np.abs(estimate.total_variation - exact.total_variation) < 4 * error)
    assert np.all(error < 0.01 * exact.total_variation)
    assert_allclose(estimate.h1, exact.h1, atol=4 * estimate.h1_error.max())
    assert_allclose(estimate.max_jump, exact.max_jump)
    assert np.all(estimate.max_slope <= exact.max_slope * (1 + 1e-12))


@pytest.mark.parametrize("seed", [4, 71, 106, 147])
def test_leaves_without_an_interior_add_no_variation(seed):
    model = make_lattice_tree(np.random.default_rng(seed), 2 + seed % 2)
    estimate = seminorms(model, (model.x_min_, 1), samples=8000)
    difference = np.abs(seminorms(model).total_variation - estimate.total_variation)
    assert np.all(difference < 4.5 * estimate.total_variation_error)


def test_seeded_estimate_is_independent_of_thread_count():
    model = make_model_with_unused_input("tree", np.random.default_rng(0))
    one, three, other = (
        seminorms(model, samples=2000, random_state=seed, n_jobs=n_jobs).total_variation
        for seed, n_jobs in [(1, 1), (1, 3), (2, 1)]
    )
    assert_array_equal(one, three)
    assert np.all(one != other)


def test_invalid_argument_error_names_argument():
    with pytest.raises(ValueError, match="samples"):
        seminorms(make_step_model(), samples=0)
    with pytest.raises(ValueError, match="bounds are required"):
        seminorms(make_random_network(np.random.default_rng(0), (1, 2, 1)))
