"""The models are small enough for the licence that the gurobipy package includes."""

import gurobipy
import numpy as np
import pytest
from discrete_support import KINDS, enumerate_grid, make_model
from export_support import make_random_network, make_random_tree, make_step_model

import difftree as dt
from difftree import export


@pytest.fixture
def g():
    parameters = {"OutputFlag": 0, "Threads": 1, "MIPGap": 1e-9}
    with gurobipy.Env(params=parameters) as environment, gurobipy.Model(env=environment) as model:
        yield model


def maximize(g, objective):
    g.setObjective(objective, gurobipy.GRB.MAXIMIZE)
    g.optimize()
    assert g.Status == gurobipy.GRB.OPTIMAL
    return g.ObjVal


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["network", "tree"])
def test_optimum_matches_optimize_and_predict(g, kind, seed):
    rng = np.random.default_rng(seed)
    model = (
        make_random_network(rng, [3, 6, 4, 2])
        if kind == "network"
        else make_random_tree(rng, 3, 2, 3)
    )
    x, y = g.addMVar(3, lb=-np.inf), g.addVars(2, lb=-np.inf)
    export.to_gurobi(model, g, x, y, (-1, 1))
    g.addConstr(x.sum() <= 0.5)
    best = dt.optimize(
        model, maximize="y0 - y1", constraints=["x0 + x1 + x2 <= 0.5"], bounds=(-1, 1)
    )
    assert maximize(g, y[0] - y[1]) == pytest.approx(best.objective, abs=5e-3)
    np.testing.assert_allclose(model.predict([x.X])[0], [y[0].X, y[1].X], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_solution_has_labels(g, kind):
    model, x = make_model(kind), {"T": None, "fluid": None, "stages": None, "catalyst": 7}
    block = export.to_gurobi(model, g, x, integer=["stages"], domain="box")
    g.addConstr(block.x["fluid"]["R290"] == 0)
    expected = enumerate_grid(kind).query("catalyst == 7 and fluid != 'R290'")["y0"].max()
    assert maximize(g, block.y["y0"]) == pytest.approx(expected, abs=3e-3)
    assert model.predict(block.get_inputs())[0] == pytest.approx(g.ObjVal, abs=1e-5)


def test_probability_is_a_variable(g):
    model, grid = make_model("classifier"), enumerate_grid("classifier")
    block = export.to_gurobi(model, g, integer=["stages"], domain="box")
    expected = (grid["y0"] - grid["T"] / 1000).max()
    assert maximize(g, block.y[0] - block.x["T"] / 1000) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_constant_on_a_split_uses_the_leaf_of_predict(g, scale):
    block = export.to_gurobi(make_step_model(scale), g, scale / 2)
    assert maximize(g, block.y[0]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": [2.0]}, ValueError, "outside its range"),
        ({"x": ["text"]}, TypeError, "'x0'"),
        ({"y": [None, None]}, ValueError, "y has 2"),
        ({"formulation": "smooth"}, ValueError, "formulation"),
    ],
)
def test_error_leaves_model_unchanged(g, options, error, message):
    with pytest.raises(error, match=message):
        export.to_gurobi(make_step_model(), g, **options)
    g.update()
    assert g.NumVars == g.NumConstrs == 0
