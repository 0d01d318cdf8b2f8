"""Numbers, Params, expressions and units as the inputs and outputs of a Pyomo block."""

import numpy as np
import pyomo.environ as pyo
import pytest
from export_support import make_random_network, make_step_model, solve
from pyomo.environ import units
from pyomo.util.check_units import assert_units_consistent

from difftree import export

NETWORK = make_random_network(np.random.default_rng(0), [3, 6, 1])


@pytest.mark.parametrize("solver", ["appsi_highs", "cbc"])
def test_number_param_and_expression_are_inputs(solver):
    m = pyo.ConcreteModel()
    m.p, m.v = pyo.Param(initialize=0.2, mutable=True), pyo.Var(bounds=(-5, 5))
    block = export.to_pyomo(NETWORK, m, [0.5, m.p, 2 * m.v - 1], bounds=(-1, 1))
    for value in (0.2, -0.7):
        m.p = value
        grid = np.c_[np.tile([0.5, value], (4001, 1)), np.linspace(-1, 1, 4001)]
        objective = solve(m, block.y[0], solver=solver)
        assert objective == pytest.approx(NETWORK.predict(grid).max(), abs=2e-3)
        assert NETWORK.predict([[0.5, value, 2 * m.v.value - 1]])[0] == pytest.approx(objective)


@pytest.mark.parametrize("scale", [1, 1e-9])
@pytest.mark.parametrize("is_param", [False, True])
def test_constant_on_a_split_uses_the_leaf_of_predict(scale, is_param):
    m = pyo.ConcreteModel()
    m.p = pyo.Param(initialize=scale / 2, mutable=True)
    block = export.to_pyomo(make_step_model(scale), m, m.p if is_param else scale / 2)
    assert solve(m, block.y[0]) == pytest.approx(0.5)


def test_constant_outside_the_box_is_an_error():
    m = pyo.ConcreteModel()
    with pytest.raises(ValueError, match=r"'x0' is given as 3\.0"):
        export.to_pyomo(make_step_model(), m, [3])
    assert not list(m.component_objects())


def test_output_can_be_a_target_value():
    m = pyo.ConcreteModel()
    block = export.to_pyomo(make_step_model(), m, y=[1.25])
    assert solve(m, block.x[0]) == pytest.approx(0.75)


@pytest.mark.parametrize("formulation", ["pwl", "smooth"])
def test_block_with_units_is_consistent(formulation):
    m = pyo.ConcreteModel()
    m.length, m.mass, m.power = (
        pyo.Var(units=units.cm),
        pyo.Var(units=units.kg),
        pyo.Var(units=units.W),
    )
    m.time = pyo.Param(initialize=0.3, mutable=True, units=units.s)
    m.length.fix(50), m.mass.fix(0.1)
    model_units = {"x0": units.m, "y0": units.kW}
    x = [m.length, 2 * m.mass, m.time]
    export.to_pyomo(NETWORK, m, x, m.power, (-1, 1), units=model_units, formulation=formulation)
    solve(m, m.power, solver="ipopt" if formulation == "smooth" else "appsi_highs")
    assert_units_consistent(m)
    assert m.power.value == pytest.approx(1000 * NETWORK.predict([[0.5, 0.2, 0.3]])[0])


def test_units_apply_to_created_variables_and_are_checked():
    m = pyo.ConcreteModel()
    block = export.to_pyomo(make_step_model(), m, units={"x0": units.m})
    m.limit = pyo.Constraint(expr=block.x[0] <= 0.25 * units.m)
    assert solve(m, block.y[0]) == pytest.approx(0.25)
    assert_units_consistent(m)
    m.mass = pyo.Var(units=units.kg)
    with pytest.raises(ValueError, match="'x0' is in m, but its argument is in kg"):
        export.to_pyomo(make_step_model(), m, m.mass, units={"x0": units.m}, name="second")
    with pytest.raises(ValueError, match="'length'"):
        export.to_pyomo(make_step_model(), m, units={"length": units.m}, name="second")
