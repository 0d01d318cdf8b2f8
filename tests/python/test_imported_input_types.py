"""Integer, boolean and categorical columns of imported ensembles, in Python and the command."""

import io

import lightgbm
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import xgboost
from export_support import solve
from numpy.testing import assert_allclose

import difftree as dt

GENERATOR = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "k": GENERATOR.integers(1, 5, 200),
        "b": GENERATOR.random(200) < 0.5,
        "u": GENERATOR.random(200),
    }
)
Y = X.k + X.b + X.u
BOUNDS = {"k": (1, 4), "b": (0, 1), "u": (0, 1)}


def fit_xgboost(table=X, target=Y):
    options = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
    return xgboost.XGBRegressor(**options).fit(table, target)


@pytest.fixture(scope="module")
def model():
    """Without training rows, so that every input is continuous."""
    return dt.from_xgboost(fit_xgboost())


def find_maximum(model, k):
    return dt.optimize(model, maximize="y0", bounds=BOUNDS | {"k": (k, k)}).objective


@pytest.mark.parametrize("is_equality", [False, True])
def test_integer_variable_reaches_a_training_value(model, is_equality):
    m = pyo.ConcreteModel()
    m.k = pyo.Var(domain=pyo.Integers)
    block = dt.export.to_pyomo(model, m, [m.k, None, None], bounds=BOUNDS)
    m.limit = pyo.Constraint(expr=m.k == 3 if is_equality else m.k <= 3)
    objective = solve(m, block.y[0])
    assert objective == pytest.approx(find_maximum(model, 3))
    assert_allclose(model.predict({name: pyo.value(block.x[name]) for name in X}), objective)


def test_integer_variable_at_a_threshold_of_zero():
    import gurobipy

    # A continuous input has a gap on both sides of 0.
    model = dt.from_xgboost(fit_xgboost(X.assign(k=X.k - 3)))
    bounds, expected = BOUNDS | {"k": (-2, 1)}, pytest.approx(find_maximum(model, 0))
    m = pyo.ConcreteModel()
    m.k = pyo.Var(domain=pyo.Integers)
    block = dt.export.to_pyomo(model, m, [m.k, None, None], bounds=bounds)
    m.limit = pyo.Constraint(expr=m.k <= 0)
    assert solve(m, block.y[0]) == expected
    with gurobipy.Model() as program:
        k = program.addVar(-2, 0, vtype="I")
        block = dt.export.to_gurobi(model, program, [k, None, None], bounds=bounds)
        program.setObjective(block.y[0], gurobipy.GRB.MAXIMIZE)
        program.optimize()
        assert program.ObjVal == expected


@pytest.mark.parametrize("seed", range(10))
def test_predict_reproduces_solutions_at_round_training_values(seed):
    generator = np.random.default_rng(seed)
    rows = generator.integers(1, 40, (200, 3)) / [10, 1, 100] + [0, 300, 0]
    source = fit_xgboost(rows, rows @ [1, 0.1, 10] + generator.normal(size=200))
    m = pyo.ConcreteModel()
    block = dt.export.to_pyomo(dt.from_xgboost(source, X=rows), m, domain="box")
    # The cost moves each input to the lower end of its bin.
    solve(m, block.y[0] - 0.7 * (block.x[0] + 0.1 * block.x[1] + 10 * block.x[2]))
    point = [[pyo.value(block.x[j]) for j in range(3)]]
    assert_allclose(source.predict(np.array(point)), pyo.value(block.y[0]), rtol=1e-5)


def test_training_rows_give_integer_inputs():
    imported = dt.from_xgboost(fit_xgboost(), X=X.assign(k=X.k.mask(X.index == 0)))
    inputs = dt.optimize(imported, maximize="y0", constraints="k <= 3.75").inputs
    assert [type(value) for value in inputs.values()] == [int, int, float]
    assert (inputs["k"], inputs["b"]) == (3, 1)


def test_integer_argument_gives_ints(model):
    options = {"maximize": "y0", "bounds": BOUNDS, "integer": ["K", 1]}
    front = dt.find_pareto_front(model, minimize="u", n_points=2, **options)
    for optimum in (dt.optimize(model, **options), *front):
        assert [type(value) for value in optimum.inputs.values()] == [int, int, float]


@pytest.mark.parametrize("labels", [["Ni", "Pé"], ["éa", "ñb"]])
def test_non_ascii_xgboost_labels_are_refused(labels):
    source = fit_xgboost(X.assign(metal=pd.Categorical(labels * 100)))
    with pytest.raises(ValueError, match=r"metal.*non-ASCII"):
        dt.from_xgboost(source)


def test_command_reads_spaced_names_and_booleans(run, tmp_path):
    table = X.assign(**{"my cat": pd.Categorical(["007", "1.10", "1.1", "12"] * 50)})
    source = lightgbm.LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5)
    source.fit(table, Y + table["my cat"].cat.codes).booster_.save_model(tmp_path / "source.txt")
    table.to_csv(tmp_path / "rows.csv", index=False)
    run("import", "source.txt", "--data", "rows.csv", "-o", "model.json")
    assert_allclose(dt.load(tmp_path / "model.json").predict(table), source.predict(table))
    predictions = pd.read_csv(io.StringIO(run("predict", "model.json", "rows.csv").stdout))
    assert_allclose(predictions["y0"], source.predict(table))
