"""`optimize` and `repair_solution` within a data domain that is a union of polytopes."""

import json

import numpy as np
import pytest
from export_support import (
    make_leaf,
    make_random_network,
    make_random_tree,
    make_split,
    make_tree_model,
    replace_fields,
)
from numpy.testing import assert_array_equal

import difftree as dt

INPUT_COUNT = 3


def make_region(rng, thickness):
    """A rotated box as (G, h), whose first side has the half-width `thickness`."""
    axes = np.linalg.qr(rng.normal(size=(INPUT_COUNT, INPUT_COUNT)))[0] / 2
    center = axes @ rng.uniform(-0.7, 0.7, INPUT_COUNT)
    half_widths = np.append(thickness, rng.uniform(0.05, 0.2, INPUT_COUNT - 1))
    return np.vstack([axes, -axes]), np.concatenate([center + half_widths, half_widths - center])


def set_domain(model, path, cuts=([], []), regions=()):
    def encode(G, h):
        matrix = {"rows": len(h), "cols": model.n_features_in_, "values": np.ravel(G).tolist()}
        return {"G": matrix, "h": np.asarray(h).tolist()}

    box = {"lo": [-1] * model.n_features_in_, "hi": [1] * model.n_features_in_}
    domain = encode(*cuts) | {"regions": [encode(*region) for region in regions]}
    return replace_fields(model, path, box=box, domain=domain)


def compute_violation(X, cuts, regions):
    """(n,): the largest violation of the cuts and of the nearest region."""
    cut_violation, *region_violations = (np.max(X @ G.T - h, axis=1) for G, h in [cuts, *regions])
    return np.maximum(cut_violation, np.min(region_violations, axis=0))


def format_constraints(G, h):
    return [
        " + ".join(f"{float(a)!r}*x{j}" for j, a in enumerate(row)) + f" <= {float(limit)!r}"
        for row, limit in zip(G, h, strict=True)
    ]


def make_model(kind, rng):
    if kind == "network":
        return make_random_network(rng, [INPUT_COUNT, 8, 6, 2])
    if kind == "hybrid":
        X = rng.uniform(-1, 1, (150, INPUT_COUNT))
        y = np.column_stack([np.abs(X @ [1, -1, 0.5]), np.sign(X @ [1, -1, 0.5]) + X[:, 1]])
        model = dt.DifferentiableTreeRegressor(
            2, leaf_type="affine", tied_splits=True, n_epochs=5, random_state=0
        )
        return model.fit(X, y).harden(X, y, continuous=[0])
    return make_random_tree(rng, INPUT_COUNT, 2, 5, boxes=kind == "axis_aligned_tree")


@pytest.mark.parametrize("kind", ["oblique_tree", "axis_aligned_tree", "network", "hybrid"])
@pytest.mark.parametrize("thickness", [0.1, 1e-7, 0.0])
@pytest.mark.parametrize("seed", range(3))
def test_optimum_over_union_equals_best_optimum_over_regions(tmp_path, kind, thickness, seed):
    rng = np.random.default_rng(seed)
    regions = [make_region(rng, thickness) for _ in range(6)]
    cuts = (np.array([[0.2, 0.1, -0.2]]), np.array([0.1]))
    model = set_domain(make_model(kind, rng), tmp_path / "model.json", cuts, regions)
    limit = float(np.median(model.predict(rng.uniform(-1, 1, (50, INPUT_COUNT)))[:, 1]))
    constraints = [f"y1 <= {limit!r}"] if seed else []
    objectives = [
        dt.optimize(
            model,
            "y0 + 0.3*y1",
            constraints=constraints + format_constraints(*cuts) + format_constraints(*region),
            domain="box",
        ).objective
        for region in regions
    ]
    optimum = dt.optimize(model, "y0 + 0.3*y1", constraints=constraints)
    assert optimum.status == "optimal"
    assert optimum.objective == pytest.approx(np.nanmax(objectives), abs=1e-6)
    assert optimum.in_domain and compute_violation(optimum.x[None], cuts, regions)[0] < 1e-11
    assert_array_equal(model.predict([optimum.x])[0], optimum.y)
    assert optimum.gap == optimum.bound - optimum.objective < 1e-6
    samples = rng.uniform(-1, 1, (5000, INPUT_COUNT))
    y = model.predict(samples)
    is_feasible = compute_violation(samples, cuts, regions) <= 0
    is_feasible &= (y[:, 1] <= limit) | (not constraints)
    assert np.all(y[is_feasible] @ [1, 0.3] <= optimum.bound)


@pytest.fixture(params=["tree", "network"])
def two_intervals(request, tmp_path):
    """y = x0 + x1 with x0 in [-1, -0.5] or [0.5, 0.8], and x1 in [-1, 1]."""
    if request.param == "tree":
        model = make_tree_model(
            make_split([1, 1], 0, make_leaf([1, 1], 0), make_leaf([1, 1], 0)), -1, 1
        )
    else:
        model = dt.from_weights([[[1, -1], [1, -1]], [[1], [-1]]], [[0, 0], [0]])
    G = [[0.5, 0], [-0.5, 0], [0, 0.5]]
    regions = [(G, [-0.25, 0.5, 0.5]), (G, [0.4, -0.25, 0.5])]
    return set_domain(model, tmp_path / "model.json", regions=regions)


@pytest.mark.parametrize(
    ("arguments", "expected", "in_domain"),
    [
        ({}, 1.8, True),
        ({"bounds": {"x0": (-1, 0)}}, 0.5, True),
        ({"bounds": {"x1": (0, 3)}}, 3.8, False),
        ({"bounds": {"x1": (0, 3)}, "domain": "data"}, 1.8, True),
        ({"bounds": {"x0": (-1, 0)}, "domain": "box"}, 1.0, False),
    ],
)
def test_bounds_replace_box_sides_and_keep_domain(two_intervals, arguments, expected, in_domain):
    optimum = dt.optimize(two_intervals, maximize=0, **arguments)
    assert optimum.objective == pytest.approx(expected)
    assert optimum.in_domain is in_domain


@pytest.mark.parametrize(
    ("constraint", "is_domain_conflict"),
    [("x0 == 0", True), ("y0 >= 1.9", True), ("y0 >= 3", False)],
)
def test_infeasibility_caused_by_domain_is_reported(
    run, two_intervals, constraint, is_domain_conflict
):
    optimum = dt.optimize(two_intervals, maximize=0, constraints=constraint)
    assert (optimum.status, optimum.in_domain) == ("infeasible", None)
    assert optimum.feasible_outside_domain is is_domain_conflict
    result = run("optimize", "model.json", "--maximize", "0", "--subject-to", constraint, code=3)
    assert ("only outside the data domain" in result.stderr) is is_domain_conflict


@pytest.mark.parametrize("seed", range(5))
def test_repair_solution_keeps_point_in_flat_domain(tmp_path, seed):
    normal = np.random.default_rng(seed).normal(size=2)
    tree = make_tree_model(make_split(normal, 0, make_leaf([1, 1], 0), make_leaf([1, 1], 1)), -1, 1)
    diagonal = ([[0.25, -0.25], [-0.25, 0.25]], [0, 0])
    model = set_domain(tree, tmp_path / "model.json", regions=[diagonal])
    right_leaf = model.apply([normal])[0]
    x = dt.export.repair_solution(model, [0, 0], right_leaf, delta=1e-3)
    assert model.apply([x])[0] == right_leaf and model.in_domain([x])[0]


@pytest.mark.parametrize(
    "bounds",
    [[(2, 5), (320, 380)], [(1, 6), (300, 400)], [(3, 3), (290, 410)], [(0, 7), (350, 350)]],
)
def test_bounds_given_as_one_pair_per_input_are_rejected(bounds):
    model = make_tree_model(make_leaf([1, 1], 0), [1, 300], [6, 400])
    with pytest.raises(ValueError, match=r"lower bounds, upper bounds.*pair per input"):
        dt.optimize(model, maximize=0, bounds=bounds)
    lo, hi = np.transpose(bounds)
    assert_array_equal(dt.optimize(model, maximize=0, bounds=(lo, hi)).x, hi)


@pytest.mark.parametrize(
    "bounds",
    [([0, 0.2], [0.5, 1]), ([-1, 0], [2, 3]), ([-0.02, 0.5], [1.02, 1]), ([-1, -1], [0, 1])],
)
def test_bounds_are_accepted_when_training_box_does_not_contradict_layout(bounds):
    model = make_tree_model(make_leaf([1, 1], 0), 0, 1)
    assert_array_equal(dt.optimize(model, maximize=0, bounds=bounds).x, bounds[1])


def test_optimum_has_prediction_intervals(run, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(120, 2))
    y = -np.abs(X[:, 0] - 0.5) + 0.02 * rng.normal(size=120)
    model = dt.fit_surrogate(X, y, binaries=2, random_state=0)
    optimum = dt.optimize(model, maximize=0)
    lower, upper = model.predict_interval([optimum.x], 0.9)
    assert (optimum.y_lower[0], optimum.y_upper[0]) == (lower[0], upper[0])
    model.save(tmp_path / "model.json")
    arguments = ["optimize", "model.json", "--maximize", "0"]
    assert f"90% interval {lower[0]:.6g} to {upper[0]:.6g}" in run(*arguments).stdout
    result = json.loads(run(*arguments, "--json").stdout)
    assert list(result["y_upper"].values()) == [upper[0]] and result["in_domain"] is True


def test_imported_model_without_box_has_no_intervals_or_domain():
    model = make_random_network(np.random.default_rng(0), [2, 3, 1])
    optimum = dt.optimize(model, maximize=0, bounds=(-1, 1))
    assert optimum.y_lower is optimum.y_upper is optimum.in_domain is None
