import io

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from discrete_support import make_model
from export_support import make_random_network, make_step_model
from idaes.core import FlowsheetBlock
from idaes.core.surrogate.surrogate_block import SurrogateBlock
from idaes.core.util.model_statistics import degrees_of_freedom
from pyomo.util.check_units import assert_units_consistent

import difftree as dt
from difftree import export


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"T": rng.uniform(300, 400, 300), "P": rng.uniform(1e5, 5e5, 300)})
    y = 1 - ((X["T"] - 360) / 60) ** 2 - ((X["P"] - 2e5) / 3e5) ** 2
    return dt.HingeRegressor(10, random_state=0).fit(X, y.to_frame("conversion"))


def make_flowsheet():
    m = pyo.ConcreteModel()
    m.fs = FlowsheetBlock(dynamic=False)
    m.fs.unit = SurrogateBlock(concrete=True)
    return m


def solve_with_ipopt(m):
    assert pyo.check_optimal_termination(pyo.SolverFactory("ipopt").solve(m))


def test_flowsheet_simulates_and_optimises(model):
    m, surrogate = make_flowsheet(), export.to_idaes(model)
    T = m.fs.T = pyo.Var(units=pyo.units.K)
    P = m.fs.P = pyo.Var(units=pyo.units.Pa)
    m.fs.conversion = pyo.Var()
    m.fs.unit.build_model(surrogate, input_vars=[T, P], output_vars=[m.fs.conversion])
    assert_units_consistent(m)
    assert not any(variable.is_binary() for variable in m.component_data_objects(pyo.Var))

    T.fix(330), P.fix(3e5)
    assert degrees_of_freedom(m) == 0
    solve_with_ipopt(m)
    table = pd.DataFrame({"P": [3e5], "T": [330]})
    expected = surrogate.evaluate_surrogate(table)["conversion"][0]
    assert m.fs.conversion.value == pytest.approx(expected, abs=1e-4)
    assert expected == model.predict([[330, 3e5]])[0, 0]

    T.unfix(), P.unfix()
    m.objective = pyo.Objective(expr=m.fs.conversion, sense=pyo.maximize)
    solve_with_ipopt(m)
    assert m.fs.conversion.value == pytest.approx(
        dt.optimize(model, maximize=0).objective, abs=0.01
    )


@pytest.mark.parametrize("seed", range(6))
def test_ipopt_converges_to_a_local_maximum_of_a_deep_network(seed):
    network, m = make_random_network(np.random.default_rng(seed), [2, 6, 5, 1]), make_flowsheet()
    m.fs.unit.build_model(export.to_idaes(network, bounds=(-1, 1)))
    m.objective = pyo.Objective(expr=m.fs.unit.outputs["y0"], sense=pyo.maximize)
    solve_with_ipopt(m)
    x = np.array([variable.value for variable in m.fs.unit.inputs.values()])
    neighbors = np.clip(x + np.random.default_rng(0).uniform(-0.01, 0.01, (100, 2)), -1, 1)
    assert network.predict([x])[0] == pytest.approx(m.objective(), abs=5e-3)
    assert network.predict(neighbors).max() <= m.objective() + 5e-3


def test_categorical_input_has_one_indicator_per_level():
    model, m = make_model("network"), make_flowsheet()
    m.fs.unit.build_model(export.to_idaes(model, smoothing=0), domain="box")
    point = {"T": 350, "fluid=R290": 1, "stages": 2, "catalyst=5": 1}
    for label, variable in m.fs.unit.inputs.items():
        variable.fix(point.get(label, 0))
    assert degrees_of_freedom(m) == 0
    solve_with_ipopt(m)
    assert m.fs.unit.outputs["y0"].value == pytest.approx(model.predict([[350, "R290", 2, 5]])[0])


def test_surrogate_is_saved_and_loaded(model):
    surrogate, stream = export.to_idaes(model, bounds={"T": (320, 380)}), io.StringIO()
    surrogate.save(stream)
    loaded = type(surrogate).load(io.StringIO(stream.getvalue()))
    assert loaded.input_bounds()["T"] == (320, 380)
    table = pd.DataFrame({"T": [340, 370], "P": [2e5, 4e5]}, index=["a", "b"])
    pd.testing.assert_frame_equal(
        loaded.evaluate_surrogate(table), surrogate.evaluate_surrogate(table)
    )


def test_tree_and_unknown_options_are_refused(model):
    with pytest.raises(ValueError, match="hinge form"):
        make_flowsheet().fs.unit.build_model(export.to_idaes(make_step_model()))
    with pytest.raises(TypeError, match="colour"):
        export.to_idaes(model, colour=1)
    with pytest.raises(ValueError, match="colour"):
        make_flowsheet().fs.unit.build_model(export.to_idaes(model), colour=1)
