import functools

import numpy as np
import pyomo.environ as pyo
import pytest
from discrete_support import KINDS, make_model
from export_support import make_random_network, make_random_tree, make_step_model, solve

import difftree as dt
from difftree import export


def build_plan(model, copy_count=3, column=0, **options):
    """Maximise the weighted outputs, with one shared resource and a ramp limit."""
    m = pyo.ConcreteModel()
    blocks = [export.to_pyomo(model, m, name=f"unit{k}", **options) for k in range(copy_count)]
    lo, hi = blocks[0].x[column].bounds
    loads = [(block.x[column] - lo) / (hi - lo) for block in blocks]
    m.resource = pyo.Constraint(expr=sum(loads) == 0.4 * copy_count)
    m.ramps = pyo.Constraint(range(1, copy_count), rule=lambda _, k: loads[k] - loads[k - 1] <= 0.3)
    total = sum((1 + k / 10) * block.y[0] for k, block in enumerate(blocks))
    m.objective = pyo.Objective(expr=total, sense=pyo.maximize)
    return m, blocks


def assert_feasible(m, model, blocks):
    for row in m.component_data_objects(pyo.Constraint, active=True):
        assert min(row.lslack(), row.uslack()) >= -1e-5, row.name
    for block in blocks:
        point = [column.value for column in block.x.values()]
        assert np.ravel(model.predict([point]))[0] == pytest.approx(block.y[0].value, abs=1e-4)


def assert_near_global_optimum(m, objective, tolerance):
    """Within `tolerance` of the objective's range."""
    total = m.objective.expr
    best, worst = solve(m, total), solve(m, total, pyo.minimize)
    assert -1e-5 <= best - objective <= tolerance * (best - worst)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["network", "tree"])
def test_point_is_feasible_and_near_the_optimum(kind, seed):
    rng = np.random.default_rng(seed)
    model = (
        make_random_network(rng, [2, 5, 3, 1])
        if kind == "network"
        else make_random_tree(rng, 2, 1, 3)
    )
    m, blocks = build_plan(model, bounds=(-1, 1))
    row_count = len(list(m.component_data_objects(pyo.Constraint, active=True)))
    objective = export.warm_start(m)
    assert len(list(m.component_data_objects(pyo.Constraint, active=True))) == row_count
    assert_feasible(m, model, blocks)
    assert_near_global_optimum(m, objective, 0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_categories_and_integers_are_searched(kind):
    model = make_model(kind)
    m, blocks = build_plan(model, integer=["stages"], domain="box")
    objective = export.warm_start(m)
    assert_feasible(m, model, blocks)
    assert_near_global_optimum(m, objective, 0.1)


@functools.cache
def fit_model_on_ring():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 300), rng.uniform(0.8, 1, 300)
    X = np.c_[radii * np.cos(angles), radii * np.sin(angles)]
    return dt.HingeRegressor(4, random_state=0).fit(X, -abs(X[:, 1]) + rng.normal(0, 0.02, 300))


@pytest.mark.parametrize("solver", ["appsi_highs", "cbc", "glpk"])
def test_point_is_in_a_domain_of_several_regions(solver):
    model = fit_model_on_ring()
    m, blocks = build_plan(model)
    m = m.clone()
    blocks = [m.component(block.local_name) for block in blocks]
    export.warm_start(m, solver)
    assert_feasible(m, model, blocks)
    assert model.in_domain([[x.value for x in block.x.values()] for block in blocks]).all()


def test_equality_on_a_step_output_and_a_fixed_input_on_its_split():
    m, model = pyo.ConcreteModel(), make_step_model()
    blocks = [export.to_pyomo(model, m, name=f"unit{k}", method="bigm") for k in range(3)]
    blocks[0].x[0].fix(0.5)
    m.total = pyo.Constraint(expr=sum(block.y[0] for block in blocks) == 1.7)
    assert export.warm_start(m) is None
    assert_feasible(m, model, blocks)


def test_infeasible_model_is_left_unchanged():
    m = pyo.ConcreteModel()
    block = export.to_pyomo(make_step_model(), m)
    m.inside_jump = pyo.Constraint(expr=block.y[0] == 0.75)
    block.x[0].value = 0.1
    names = [row.name for row in m.component_data_objects(pyo.Constraint, active=True)]
    with pytest.raises(RuntimeError, match="infeasible"):
        export.warm_start(m)
    assert block.x[0].value == 0.1 and block.y[0].value is None
    assert [row.name for row in m.component_data_objects(pyo.Constraint, active=True)] == names
    with pytest.raises(ValueError, match="no active mixed-integer block"):
        export.warm_start(pyo.ConcreteModel())
