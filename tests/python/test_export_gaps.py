"""`predict` reproduces a solver's solution on a tree with jumps, under default settings."""

import numpy as np
import pyomo.environ as pyo
import pytest
from export_support import (
    FILE_SOLVERS,
    PYOMO_SOLVERS,
    get_values,
    make_leaf,
    make_random_tree,
    make_split,
    make_step_model,
    make_tree_model,
    solve,
    solve_file,
)

import difftree as dt
from difftree import export

pytestmark = pytest.mark.filterwarnings("ignore:.* is negated")

METHODS = ["auto", "bigm", "hull"]


def make_grid_tree(rng, lo, width):
    """Three inputs, axis-aligned splits of either sign at round values, and affine leaves."""

    def grow_subtree(depth):
        if depth == 0:
            slopes = rng.normal(size=3) / width
            return make_leaf(slopes, rng.normal() - slopes.sum() * lo)
        sign, threshold = rng.choice([-1, 1]), lo + width * rng.integers(1, 10) / 10
        normal = sign * np.eye(3)[rng.integers(3)]
        return make_split(
            normal, sign * threshold, grow_subtree(depth - 1), grow_subtree(depth - 1)
        )

    return make_tree_model(grow_subtree(3), lo, lo + width)


def generate_problems(seed):
    """(model, a limit on the sum of its inputs) for trees of several kinds and units."""
    rng = np.random.default_rng(seed)
    yield make_random_tree(rng, 3, 1, 3), rng.uniform(-1, 3)
    for lo, width in [(-1, 2), (300, 80)]:
        yield make_grid_tree(rng, lo, width), 3 * lo + width * rng.uniform(1, 3)


@pytest.mark.filterwarnings("ignore:leaf .* was pruned")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("solver", PYOMO_SOLVERS)
def test_predict_reproduces_pyomo_solutions(solver, method):
    for seed in range(3):
        for model, limit in generate_problems([seed, METHODS.index(method)]):
            block = export.to_pyomo(model, method=method)
            block.model().limit = pyo.Constraint(expr=sum(block.x.values()) <= limit)
            solve(block.model(), block.y[0], solver=solver)
            x = [get_values(block.x)]
            assert model.apply(x)[0] == export.leaf_from_pyomo(block)
            assert model.predict(x) == pytest.approx(get_values(block.y), abs=1e-5)


@pytest.mark.filterwarnings("ignore:leaf .* was pruned")
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize("solver", FILE_SOLVERS)
def test_predict_reproduces_file_solutions(solver, suffix, tmp_path):
    for seed in range(3):
        for model, limit in generate_problems([seed, len(suffix)]):
            problem = {"minimize": 0, "constraints": [f"x0 + x1 + x2 <= {limit}"]}
            _, x, y = solve_file(model, tmp_path / f"m{suffix}", solver, **problem)
            assert model.predict([x]) == pytest.approx(y, abs=1e-4)
            assert y == pytest.approx([dt.optimize(model, **problem).objective], abs=2e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("solver", PYOMO_SOLVERS)
def test_input_fixed_on_split_is_feasible_and_uses_closed_side(solver, method):
    m = export.to_pyomo(make_step_model(), method=method).model().clone()
    x, y = m.difftree.x[0], m.difftree.y[0]
    x.fix(0.5)
    assert solve(m, y, solver=solver) == pytest.approx(0.5, abs=1e-7)
    x.unfix()
    m.limit = pyo.Constraint(expr=y <= 0.9)
    solve(m, y, solver=solver)
    assert 1e-5 < 0.5 - x.value < 1e-4


@pytest.mark.parametrize("solver", FILE_SOLVERS)
def test_file_constraint_can_fix_input_on_split(solver, tmp_path):
    problem = {"maximize": 0, "constraints": ["x0 == 0.5"]}
    assert solve_file(make_step_model(), tmp_path / "m.lp", solver, **problem)[0] == pytest.approx(
        0.5
    )


def test_split_on_upper_bound_has_gap():
    block = export.to_pyomo(make_step_model(), bounds=(0, 0.5))
    assert 1e-6 < 0.5 - solve(block.model(), block.y[0]) < 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_only_splits_with_jump_have_gap(method):
    ridge = make_split([1, 1], 0, make_leaf([1, 1], 0), make_leaf([-1, -1], 0))
    root = make_split([1, -1], 1, ridge, make_leaf([0, 0], -5))
    block = export.to_pyomo(make_tree_model(root, -1, 1), method=method)
    assert solve(block.model(), block.y[0]) == pytest.approx(0, abs=1e-9)
    block.model().limit = pyo.Constraint(expr=block.y[0] >= -4)
    assert 1e-5 < 1 - solve(block.model(), block.x[0] - block.x[1]) < 1e-3


def test_jump_on_part_of_split_has_gap():
    """The root split is continuous for x1 <= 0.9 and has a jump only beyond."""
    right = make_split([0, 1], 0.9, make_leaf([0, 0], 0), make_leaf([-1, 0], 2))
    block = export.to_pyomo(
        make_tree_model(make_split([1, 0], 0, make_leaf([0, 0], 0), right), -1, 1)
    )
    assert 1e-5 < 2 - solve(block.model(), block.y[0]) < 1e-4


def test_zero_margin_makes_leaves_closed():
    block = export.to_pyomo(make_step_model(), margin=0)
    assert solve(block.model(), block.y[0]) == pytest.approx(1.5, abs=1e-9)


def test_leaf_narrower_than_gap_is_excluded_with_warning():
    spike = make_split([1], 1e-5, make_leaf([0], 100), make_leaf([0], 1))
    model = make_tree_model(make_split([1], 0, make_leaf([0], 0), spike), -1, 1)
    with pytest.warns(UserWarning, match="leaf 1 is excluded.*'y0'"):
        block = export.to_pyomo(model)
    assert solve(block.model(), block.y[0]) == pytest.approx(1)
