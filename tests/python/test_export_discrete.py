"""Categorical and integer inputs, links, nonlinear terms and confidence in the exports."""

import ctypes
import functools
import subprocess

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from discrete_support import FLUIDS, KINDS, enumerate_grid, make_model, make_table
from export_support import FILE_SOLVERS, WRITERS, make_leaf, make_split, make_tree_model, solve

import difftree as dt
from difftree import export

pytestmark = pytest.mark.filterwarnings("ignore:the objective in the file")
BOX = {"domain": "box", "integer": ["stages"]}


def solve_program(model, path, solver="highs", **problem):
    """The solver's optimum in the units of the objective, and its point as `predict` takes it."""
    names = WRITERS[path.suffix](model, path, **problem)
    objective, values = FILE_SOLVERS[solver](path)
    if objective is None:
        return None, None
    return objective / names.objective_factor + names.objective_offset, names.decode_inputs(values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("suffix", "solver"), [(".lp", "highs"), (".mps", "cbc"), (".lp", "scip"), (".mps", "glpk")]
)
def test_file_optimum_has_labels_and_matches_enumeration(kind, suffix, solver, tmp_path):
    model, grid = make_model(kind), enumerate_grid(kind)
    objective, point = solve_program(
        model,
        tmp_path / f"m{suffix}",
        solver,
        maximize="y0",
        constraints=["fluid != 'R290'"],
        **BOX,
    )
    assert point["fluid"] in ("R134a", "free: end") and type(point["stages"]) is int
    assert objective == pytest.approx(grid.query("fluid != 'R290'")["y0"].max(), abs=3e-3)
    if solver != "glpk":  # Its report has six digits.
        assert model.predict(point)[0] == pytest.approx(objective, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, "auto") for kind in KINDS), ("tree", "bigm"), ("tree", "hull")]
)
def test_pyomo_block_reads_and_fixes_labels(kind, method):
    model, grid, m = make_model(kind), enumerate_grid(kind), pyo.ConcreteModel()
    block = export.to_pyomo(model, m, method=method, **BOX)
    assert solve(m, block.y[0]) == pytest.approx(grid["y0"].max(), abs=3e-3)
    block.x["fluid"].fix("R134a")
    objective = solve(m, block.y[0], pyo.minimize)
    point = [column.value for column in block.x.values()]
    assert point[1] == "R134a" and point[3] in (2, 5, 7)
    assert objective == pytest.approx(grid.query("fluid == 'R134a'")["y0"].min(), abs=3e-3)
    assert model.predict([point])[0] == pytest.approx(objective, abs=1e-5)


def test_pyomo_block_takes_labels_indicators_and_real_variables():
    model, grid, m = make_model("network"), enumerate_grid("network"), pyo.ConcreteModel()
    m.fluid, m.stages = pyo.Var(["R134a", "free: end"], domain=pyo.Binary), pyo.Var()
    x = {"T": 350, "fluid": m.fluid, "stages": m.stages, "catalyst": 7}
    block = export.to_pyomo(model, m, x, domain="box")
    rows = grid.query("T == 350 and fluid != 'R290' and catalyst == 7")
    assert solve(m, block.y[0] - 0.01 * m.stages) == pytest.approx(
        (rows["y0"] - 0.01 * rows["stages"]).max()
    )
    assert m.stages.domain is pyo.Reals and m.fluid[block.x["fluid"].value].value == 1
    for change, message in [({"catalyst": 3}, "'3'"), ({"stages": 1.5}, "whole number")]:
        with pytest.raises(ValueError, match=message):
            export.to_pyomo(model, m, x | change, name="other")


def test_integer_on_a_split_is_feasible(tmp_path):
    model = make_tree_model(make_split([1], 2, make_leaf([1], 0), make_leaf([-1], 0)), 0, 4)
    options = {"path": tmp_path / "m.lp", "integer": [0]}
    assert solve_program(model, maximize=0, **options) == (pytest.approx(2), {"x0": 2})
    assert solve_program(model, maximize=0, constraints=["x0 >= 2.1"], **options)[1] == {"x0": 3}


@pytest.mark.parametrize(
    ("objective", "constraint"),
    [
        ("y0 - abs(T - 333) / 10", "T >= 300"),
        ("y0 + abs(T - 353) / 25", "max(y0, stages) <= 2.5"),
        ("min(y0, T / 150)", "abs(T - 360) >= 25"),
        ("y0 - stages * T / 300", "stages^2 >= 3"),
        ("y0 / stages + sqrt(stages)", "(T - 350)^2 >= 400"),
        ("y0", "y0 / T <= 0.008"),
        ("y0 - T / 20", "exp(y0) >= 15"),
        ("y0 + T / 20", "log(T - 200) <= 5"),
        ("y0", "1 / (200 - T) <= -0.008"),
        ("y0", "(T - 350)^3 <= -8000"),
    ],
)
def test_piecewise_linear_and_invertible_terms_are_exact(objective, constraint, tmp_path):
    grid = enumerate_grid("network")
    functions = {
        "max": np.maximum,
        "min": np.minimum,
        "exp": np.exp,
        "log": np.log,
        "sqrt": np.sqrt,
    }

    def evaluate(text):
        return eval(text.replace("^", "**"), functions | dict(grid.items()))

    expected = evaluate(objective)[evaluate(constraint)].max()
    actual, _ = solve_program(
        make_model("network"),
        tmp_path / "m.lp",
        maximize=objective,
        constraints=[constraint],
        **BOX,
    )
    assert expected - 1e-6 <= actual <= expected + 0.02


def test_monotone_objective_keeps_its_optimal_point(tmp_path):
    model, path = make_model("network"), tmp_path / "m.lp"
    with pytest.warns(UserWarning, match="same optimal points"):
        assert export.to_lp(model, path, minimize="-2 * exp(y0)").is_objective_transformed
    _, point = solve_program(model, path, minimize="-2 * exp(y0)", **BOX)
    assert model.predict(point)[0] == pytest.approx(enumerate_grid("network")["y0"].max(), abs=3e-3)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"maximize": "y0 / T"}, "'y0 / T' has no exact"),
        ({"constraints": ["T * y0 <= 3"]}, r"'T \* y0' has no exact"),
        ({"constraints": ["T / y0 <= 3"]}, "'T / y0' has no exact"),
        ({"maximize": "T / (stages - 2)"}, "undefined where its operand is 0"),
        ({"bounds": {"stages": (1.2, 1.8)}}, "contain no integer"),
    ],
)
def test_problem_without_exact_form_is_refused(problem, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export.to_lp(make_model("network"), tmp_path / "m.lp", domain="box", **problem)
    assert not list(tmp_path.iterdir())


def test_probability_is_constrained_through_its_score(tmp_path):
    model, grid = make_model("classifier"), enumerate_grid("classifier")
    limit = float(grid.query("T == 330")["y0"].max() + grid.query("T == 380")["y0"].max()) / 2
    sign = np.sign(grid.query("T == 330")["y0"].max() - limit)
    expected = (sign * grid[grid["y0"] >= limit]["T"]).max()
    actual, point = solve_program(
        model, tmp_path / "m.lp", maximize=f"{sign} * T", constraints=[f"y0 >= {limit}"], **BOX
    )
    assert actual == pytest.approx(expected, abs=0.1)
    assert model.predict(point)[0] == pytest.approx(limit)

    m = pyo.ConcreteModel()
    block, m.limit = export.to_pyomo(model, m, **BOX), pyo.Param(initialize=0.5, mutable=True)
    m.likely = pyo.Constraint(expr=block.y[0] >= m.limit)
    m.limit = limit
    assert solve(m, float(sign) * block.x["T"]) == pytest.approx(actual)
    assert block.y[0].value == pytest.approx(limit)


@functools.cache
def fit_model_with_failures():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 1, (200, 2)), columns=["a", "b"])
    y = pd.DataFrame({"gain": X["a"] + 2 * X["b"], "load": abs(X["a"] - 0.3) + X["b"]})
    y += rng.normal(0, 0.03, y.shape)
    y[X["a"] + X["b"] > 1.4] = np.nan
    return dt.fit_surrogate(X, y, 4, random_state=0)


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("constraints", [["load <= 0.8"], []])
def test_file_has_the_optimum_of_optimize(confidence, constraints, tmp_path):
    model = fit_model_with_failures()
    problem = {"maximize": "gain", "constraints": constraints, "confidence": confidence}
    objective, point = solve_program(model, tmp_path / "m.lp", **problem)
    assert objective == pytest.approx(dt.optimize(model, **problem).objective, abs=1e-3)
    assert point["a"] + point["b"] < 1.5


def test_confidence_backs_a_block_off_its_constraint():
    model, m = fit_model_with_failures(), pyo.ConcreteModel()
    block = export.to_pyomo(model, m, constraints=["load <= 0.8"], confidence=0.9)
    solve(m, block.y["gain"])
    _, upper = model.predict_interval([[column.value for column in block.x.values()]], 0.8)
    assert 0.65 < block.y["load"].value < upper[0, 1] <= 0.8


def load_header(model, directory):
    export.to_c(model, directory / "m.h")
    (directory / "m.c").write_text(
        '#include "m.h"\n'
        "void evaluate(const double *x, double *y, double *J) { m_evaluate(x, y, J); }\n"
        "int in_domain(const double *x) { return m_in_domain(x); }\n"
        + "int find_level(int j, const char *s) { return m_find_level(j, s); }\n"
        * bool(model.categories_)
    )
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "m.c", "-o", "m.so", "-lm"], cwd=directory, check=True)
    return ctypes.CDLL(str(directory / "m.so"))


@pytest.mark.parametrize("kind", [*KINDS, "classifier"])
def test_c_header_takes_level_indices(kind, tmp_path):
    model, (X, _) = make_model(kind), make_table(30, seed=1)
    library = load_header(model, tmp_path)
    y, jacobian = (ctypes.c_double * 1)(), (ctypes.c_double * 4)()
    expected = zip(model.predict(X), model.predict_jacobian(X), model.in_domain(X), strict=True)
    for (T, fluid, stages, catalyst), (value, slopes, is_inside) in zip(
        X.values, expected, strict=True
    ):
        levels = library.find_level(1, fluid.encode()), library.find_level(3, b"%d" % catalyst)
        x = (ctypes.c_double * 4)(T, levels[0], stages, levels[1])
        library.evaluate(x, y, jacobian)
        np.testing.assert_allclose([*y, *jacobian], [value, *slopes], rtol=1e-9, atol=1e-12)
        assert library.in_domain(x) == is_inside
    x[1] = library.find_level(1, b"R29")
    library.evaluate(x, y, None)
    assert np.isnan(y[0]) and not library.in_domain(x)


def test_c_domain_leaves_out_failed_runs(tmp_path):
    model, X = fit_model_with_failures(), np.random.default_rng(1).uniform(0, 1, (200, 2))
    library = load_header(model, tmp_path)
    actual = [library.in_domain((ctypes.c_double * 2)(*x)) for x in X]
    assert actual == model.in_domain(X).tolist() and 0 < sum(actual) < len(X)


def test_spec_restores_labels():
    model, (X, _) = make_model("tree"), make_table(50, seed=2)
    spec = export.to_spec(model)
    assert dt.from_spec(spec).categories_ == {"fluid": FLUIDS, "catalyst": [2, 5, 7]}
    np.testing.assert_array_equal(export.predict_spec(spec, X), model.predict(X))
    spec["difftree"]["inputs"][1]["levels"].append("extra")
    with pytest.raises(ValueError, match="describes 9 features"):
        dt.from_spec(spec)
