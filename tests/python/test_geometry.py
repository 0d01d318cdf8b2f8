import numpy as np
import pytest
from export_support import (
    make_leaf,
    make_random_network,
    make_random_tree,
    make_split,
    make_step_model,
    make_tree_model,
)
from geometry_support import (
    compute_jumps_with_highs,
    compute_radius_with_highs,
    list_all_leaves,
    make_constant_leaf,
    make_hinge_tree,
    make_spike_tree,
)
from numpy.testing import assert_allclose, assert_array_equal

import difftree as dt
from difftree.export import boundary_jumps, leaf_polytopes, repair_solution

FAST_OPTIONS = {"depth": 2, "leaf_type": "affine", "n_epochs": 20, "random_state": 0}


@pytest.fixture(scope="module")
def data():
    X = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    return X, np.column_stack([X[:, 1] + 2 * (X[:, 0] > 0), np.abs(X.sum(axis=1))])


@pytest.fixture(scope="module")
def hardened(data):
    return dt.DifferentiableTreeRegressor(**FAST_OPTIONS).fit(*data).harden(*data)


def test_leaf_polytopes_match_apply(hardened, data):
    X = np.random.default_rng(1).uniform(hardened.x_min_, hardened.x_max_, (1000, 2))
    leaves = leaf_polytopes(hardened, X=data[0])
    inside = np.array([polytope.contains(X) for polytope in leaves])
    assert_array_equal(inside.sum(axis=0), 1)
    assert sum(polytope.n_samples for polytope in leaves) == len(data[0])
    for polytope, rows in zip(leaves, inside, strict=True):
        assert_array_equal(hardened.apply(X[rows]), polytope.leaf)
        assert_allclose(polytope.predict(X[rows]), hardened.predict(X[rows]), atol=1e-9)
        assert polytope.G.shape == (len(polytope.path) + 4, 2) and polytope.cov.shape == (2, 2)
        assert polytope.radius == pytest.approx(
            compute_radius_with_highs(polytope.G * hardened.x_std_, polytope.h), abs=1e-8
        )


def test_polytope_rows_are_ordered_by_path_then_box():
    low, high = leaf_polytopes(make_step_model())
    assert (low.path, high.path) == ([(0, "left")], [(0, "right")])
    assert_array_equal(high.G, [[-1], [1], [-1]])
    assert_array_equal(high.h, [-0.5, 1, 0])
    assert (high.radius, high.n_samples) == (0.25, None)
    assert high.contains([0.7]).tolist() == [True] and high.predict([0.75]).tolist() == [[1.25]]


@pytest.mark.parametrize("seed", range(4))
def test_radii_and_emptiness_match_highs(seed):
    model = make_random_tree(np.random.default_rng(seed), 2 + seed, 1, 4, boxes=seed == 3)
    radii = {
        polytope.leaf: compute_radius_with_highs(polytope.G, polytope.h)
        for polytope in list_all_leaves(model)
    }
    assert_allclose(
        [polytope.radius for polytope in list_all_leaves(model)], list(radii.values()), atol=1e-8
    )
    assert [polytope.leaf for polytope in leaf_polytopes(model)] == [
        k for k, r in radii.items() if r > 1e-7
    ]


def test_pruning_options_and_their_errors():
    assert [polytope.leaf for polytope in leaf_polytopes(make_step_model(), (0.6, 0.9))] == [1]
    assert [polytope.leaf for polytope in leaf_polytopes(make_step_model(), (0.5, 0.5))] == [0]
    assert len(leaf_polytopes(make_step_model(1e-9))) == 2
    assert [
        polytope.leaf
        for polytope in leaf_polytopes(make_step_model(), X=[[0.1]], prune_unreached=True)
    ] == [0]
    with pytest.raises(ValueError, match="requires X"):
        leaf_polytopes(make_step_model(), prune_unreached=True)
    with pytest.raises(ValueError, match="every leaf was pruned"):
        leaf_polytopes(make_step_model(), tol=1)
    with pytest.raises(ValueError, match=r"x0.*lo > hi"):
        leaf_polytopes(make_step_model(), (1, 0))


def test_pruning_thin_leaf_with_data_or_extremum_warns():
    with pytest.warns(UserWarning, match=r"leaf 1 .*\(100\) above"):
        assert len(leaf_polytopes(make_spike_tree())) == 2
    thin = make_split(
        [1],
        0,
        make_constant_leaf(0),
        make_split([1], 1e-9, make_constant_leaf(0.5), make_constant_leaf(1)),
    )
    with pytest.warns(UserWarning, match="1 of the data's rows"):
        leaf_polytopes(make_tree_model(thin, -1, 1), X=[[1e-9]])


def test_geometry_functions_check_model_kind(data):
    X, y = data
    soft = dt.DifferentiableTreeRegressor(**FAST_OPTIONS).fit(X, y)
    with pytest.warns(UserWarning, match="not hardened"):
        leaves = leaf_polytopes(soft, X=X)
    assert {polytope.leaf for polytope in leaves if polytope.n_samples} == set(soft.apply(X))
    assert boundary_jumps(soft)
    smooth = dt.DifferentiableTreeRegressor(
        **FAST_OPTIONS, tied_splits=True, continuous=True, smoothness=1
    )
    with pytest.raises(ValueError, match="C1"):
        leaf_polytopes(smooth.fit(X, y).harden(X, y))
    classifier = dt.DifferentiableTreeClassifier(depth=1, n_epochs=2).fit(X, X[:, 0] > 0)
    for function in (leaf_polytopes, boundary_jumps):
        with pytest.raises(TypeError, match="regression tree"):
            function(classifier)
    assert boundary_jumps(make_random_network(np.random.default_rng(0), (2, 3, 1))) == []


@pytest.mark.parametrize(("p", "boxes"), [(1, False), (2, False), (4, False), (3, True)])
def test_jumps_match_highs_on_all_pairs_of_leaves(p, boxes):
    model = make_random_tree(np.random.default_rng(p + 20), p, 2, 4, boxes)
    expected, jumps = compute_jumps_with_highs(model), boundary_jumps(model)
    assert len(jumps) > 1
    assert sorted((jump["left"], jump["right"]) for jump in jumps) == sorted(expected)
    largest = [jump["max_jump"].max() for jump in jumps]
    assert largest == sorted(largest, reverse=True)
    leaves = {polytope.leaf: polytope for polytope in leaf_polytopes(model)}
    for jump in jumps:
        assert list(jump) == ["node", "left", "right", "point", "max_jump", "worst_point"]
        assert_allclose(jump["max_jump"], expected[jump["left"], jump["right"]], atol=1e-7)
        left, right = leaves[jump["left"]], leaves[jump["right"]]
        assert (jump["node"], "left") in left.path and (jump["node"], "right") in right.path
        points = np.vstack([jump["worst_point"], jump["point"]])
        assert left.contains(points).all() and right.contains(points).all()
        reached = np.abs(np.diag(left.predict(points) - right.predict(points)))
        assert_allclose(reached, jump["max_jump"], atol=1e-12)


def test_tied_tree_has_one_facet_for_each_edge_of_the_cube():
    rng = np.random.default_rng(0)
    model, _ = make_hinge_tree(rng.normal(size=(6, 6)), np.zeros(6), rng.normal(size=6))
    jumps = boundary_jumps(model)
    assert sorted(jump["left"] ^ jump["right"] for jump in jumps) == sorted(
        [1, 2, 4, 8, 16, 32] * 32
    )
    assert jumps[0]["max_jump"][0] < 1e-13


@pytest.mark.parametrize("multiple", [1, 3, -1, -0.7])
def test_split_that_repeats_its_parent_adds_no_facet(multiple):
    a = np.array([0.3, 0.7])
    sides = [make_constant_leaf(1, 2), make_constant_leaf(-50, 2)][:: int(np.sign(multiple))]
    model = make_tree_model(
        make_split(
            a, 0.1, make_split(multiple * a, multiple * 0.1, *sides), make_constant_leaf(4, 2)
        ),
        -1,
        1,
    )
    assert [j["max_jump"][0] for j in boundary_jumps(model) if j["node"] == 0] == [3]


@pytest.mark.parametrize("normal", [(1.0,), (1.0, 0.0), (0.6, -0.8, 0.1)])
@pytest.mark.parametrize("width", [1e-9, 1e-14])
def test_boundary_jumps_finds_both_facets_of_thin_leaf(normal, width):
    assert [jump["max_jump"][0] for jump in boundary_jumps(make_spike_tree(normal, width))] == [
        100,
        99,
    ]


def test_jumps_are_invariant_to_constant_column(hardened, data):
    X, y = np.insert(data[0], 1, 0.1, axis=1), data[1]
    padded = dt.DifferentiableTreeRegressor(**FAST_OPTIONS).fit(X, y).harden(X, y)
    expected, jumps = boundary_jumps(hardened), boundary_jumps(padded)
    assert jumps[0]["max_jump"][0] > 1 and jumps[0]["point"][1] == 0.1
    assert_allclose([j["max_jump"] for j in jumps], [j["max_jump"] for j in expected], rtol=1e-6)


def test_jumps_do_not_depend_on_units_or_threads():
    def make_model(unit, origin):
        rng = np.random.default_rng(3)

        def build_subtree(levels):
            a = rng.normal(size=3)
            if levels == 0:
                return make_leaf(a / unit, rng.normal() - a / unit @ origin)
            threshold = a @ rng.uniform(-0.5, 0.5, 3) + a / unit @ origin
            return make_split(
                a / unit, threshold, build_subtree(levels - 1), build_subtree(levels - 1)
            )

        return make_tree_model(build_subtree(7), origin - unit, origin + unit)

    def get_jump_sizes(model, **options):
        return {(j["left"], j["right"]): j["max_jump"][0] for j in boundary_jumps(model, **options)}

    plain = make_model(np.ones(3), np.zeros(3))
    assert get_jump_sizes(plain, n_jobs=1) == get_jump_sizes(plain, n_jobs=3)
    badly_scaled = make_model(np.array([1e-12, 1, 1]), np.array([0, 1e9, 0]))
    assert get_jump_sizes(badly_scaled) == pytest.approx(get_jump_sizes(plain), abs=1e-3)


def test_repair_moves_a_facet_point_just_into_either_leaf(hardened):
    for jump in boundary_jumps(hardened):
        for side in (jump["left"], jump["right"]):
            for start in (jump["point"], *jump["worst_point"]):
                x = repair_solution(hardened, start, side)
                assert hardened.apply([x])[0] == side
                assert 1e-7 < np.abs((x - start) / hardened.x_std_).max() < 1e-3


def test_repair_changes_only_required_inputs_and_reports_output_change():
    model = make_tree_model(
        make_split([1, 0, 0], 0.5, make_constant_leaf(0, 3), make_leaf([2, 1, 1], 0)), 0, 1
    )
    bounds = {"x2": 0.25}
    x, change = repair_solution(model, [0.5, 0.3, 0.25], 1, bounds=bounds, return_change=True)
    assert_allclose(x, [0.5 + 1e-6, 0.3, 0.25], rtol=0, atol=1e-12)
    assert_allclose(change, [2e-6], atol=1e-11)
    assert_allclose(repair_solution(model, [7, 0, 0.5], 1, delta=0.1)[:2], [0.9, 0.1])
    assert (
        make_step_model(1e14).predict([repair_solution(make_step_model(1e14), [5e13], 1)])[0] > 1.4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta": 1e3}, "no point"),
        ({"bounds": (0, 0.5)}, "no point"),
        ({"delta": -1}, "delta"),
        ({"leaf": -1}, "leaf"),
        ({"leaf": 2}, "leaf"),
        ({"x": [0.5, 0.5]}, "x has 2"),
        ({"x": [np.nan]}, "x"),
    ],
)
def test_repair_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        repair_solution(make_step_model(), **{"x": [0.5], "leaf": 1} | arguments)


def test_geometry_of_high_dimensional_tree_matches_highs():
    model = make_random_tree(np.random.default_rng(0), 300, 1, 2)
    leaves = leaf_polytopes(model)
    assert leaves[0].radius == pytest.approx(
        compute_radius_with_highs(leaves[0].G, leaves[0].h), abs=1e-8
    )
    assert len(boundary_jumps(model)) == len(leaves) * (len(leaves) - 1) / 2 > 1
