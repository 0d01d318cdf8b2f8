"""Convex and concave outputs as LPs, solved by HiGHS and compared with `optimize`."""

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest

import difftree as dt


def fit_curved_model(kind, sign):
    X = np.random.default_rng(0).uniform(-1, 1, (150, 1 if kind == "smoother" else 2))
    y = sign * np.sum((X - 0.3) ** 2, axis=1)
    constraints = ["convex(y0)" if sign > 0 else "concave(y0)"]
    if kind == "smoother":
        return dt.SobolevSmoother(n_knots=20, constraints=constraints).fit(X, y)
    return dt.fit_surrogate(X, y, 8, constraints=constraints, random_state=0)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", ["network", "smoother"])
def test_lp_has_the_optimum_of_the_model(kind, sign, tmp_path):
    model = fit_curved_model(kind, sign)
    sense, opposite = ("minimize", "maximize")[::sign]
    expected = dt.optimize(model, **{sense: 0}, domain="box").objective
    m = pyo.ConcreteModel()
    block = dt.export.to_pyomo(model, m, formulation="epigraph", domain="box")
    m.objective = pyo.Objective(expr=sign * block.y[0])
    pyo.SolverFactory("appsi_highs").solve(m)
    assert not any(variable.is_binary() for variable in m.component_data_objects(pyo.Var))
    assert pyo.value(block.y[0]) == pytest.approx(expected, abs=1e-6)

    for direction in sense, opposite:
        dt.export.to_lp(model, tmp_path / "model.lp", **{direction: 0}, domain="box")
        solver = highspy.Highs()
        solver.silent()
        solver.readModel(str(tmp_path / "model.lp"))
        solver.run()
        has_binaries = highspy.HighsVarType.kInteger in solver.getLp().integrality_
        assert has_binaries == (direction == opposite)
        expected = dt.optimize(model, **{direction: 0}, domain="box").objective
        assert solver.getObjectiveValue() == pytest.approx(expected, abs=1e-3)


def test_model_without_a_convex_output_is_refused():
    model = dt.from_weights([[[1.0, 1.0]], [[1.0], [-2.0]]], [[0.0, -0.5], [0.0]])
    with pytest.raises(ValueError, match="convex or concave"):
        dt.export.to_pyomo(model, pyo.ConcreteModel(), formulation="epigraph", bounds=(-1, 1))
