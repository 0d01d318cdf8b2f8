"""Nonlinear objectives and constraints, against dense sampling, closed forms and SCIP."""

import numpy as np
import pyscipopt
import pytest
from export_support import make_leaf, make_split, make_tree_model, replace_fields
from optimize_support import MODEL_KINDS, draw_expression, evaluate_text, make_random_model

import difftree as dt


@pytest.fixture(scope="module")
def identity():
    """y0 = x0 and y1 = x1."""
    return dt.from_weights([np.eye(2)], [np.zeros(2)])


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_random_problem_is_at_least_as_good_as_dense_sample(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    p = 2 + seed % 2
    model = make_random_model(rng, kind, p, tmp_path)
    integer = [0] if seed % 3 == 0 else []
    X = rng.uniform(-2, 2, (20_000, p))
    X[:, integer] = X[:, integer].round()
    Y = model.predict(X)
    objective, limited = draw_expression(rng, p, 2), draw_expression(rng, p, 1)
    limit = float(np.quantile(evaluate_text(limited, X, Y), 0.3)) + 1e-6
    constraint = f"{limited} <= {limit!r}"
    result = dt.optimize(model, objective, None, constraint, (-2, 2), integer=integer)

    assert result.status == "optimal"
    values = evaluate_text(objective, X, Y)[evaluate_text(constraint, X, Y)]
    tolerance = 1e-4 * max(1, abs(result.objective))
    assert result.bound >= values.max() and result.objective >= values.max() - tolerance
    assert 0 <= result.gap <= tolerance
    point = result.x[None], model.predict([result.x])
    assert evaluate_text(objective, *point)[0] == pytest.approx(result.objective, abs=1e-12)
    assert evaluate_text(limited, *point)[0] <= limit + 1e-9
    assert (result.x[integer] % 1 == 0).all() and (abs(result.x) <= 2).all()


def maximize_with_scip(weights, biases, objective, constraint):
    """For one hidden layer on [-1, 1]^p, with x0 integer."""
    solver = pyscipopt.Model()
    solver.hideOutput()
    x = [solver.addVar(lb=-1, ub=1, vtype="C" if j else "I") for j in range(len(weights[0]))]
    units = []
    for w, b in zip(weights[0].T, biases[0], strict=True):
        size = abs(w).sum() + abs(b)
        unit, is_active = solver.addVar(lb=0, ub=size), solver.addVar(vtype="B")
        preactivation = pyscipopt.quicksum(w * x) + b
        solver.addCons(unit >= preactivation)
        solver.addCons(unit <= preactivation + size * (1 - is_active))
        solver.addCons(unit <= size * is_active)
        units.append(unit)
    names = {f"x{j}": variable for j, variable in enumerate(x)} | {"exp": pyscipopt.exp}
    for k, (w, b) in enumerate(zip(weights[1].T, biases[1], strict=True)):
        names[f"y{k}"] = solver.addVar(lb=-100, ub=100)
        solver.addCons(names[f"y{k}"] == pyscipopt.quicksum(w * units) + b)
    epigraph = solver.addVar(lb=None)
    solver.addCons(epigraph <= eval(objective.replace("^", "**"), names))
    solver.addCons(eval(constraint.replace("^", "**"), names))
    solver.setObjective(epigraph, "maximize")
    solver.optimize()
    return solver.getObjVal()


@pytest.mark.parametrize(
    ("seed", "objective", "constraint"),
    [
        (0, "y0 / (2 + x1 + y1^2)", "x1 + x2 <= 0.5"),
        (1, "y0 * y1 - exp(x2)", "x1^2 + x2^2 == 0.6"),
        (2, "x1 * y0 - y1^2", "x1 * x2 >= 0.2"),
    ],
)
def test_optimum_equals_that_of_scip(seed, objective, constraint):
    rng = np.random.default_rng(seed)
    weights = [rng.normal(size=(3, 6)), rng.normal(size=(6, 2)) / 2]
    biases = [rng.normal(size=6) / 2, rng.normal(size=2)]
    model = dt.from_weights(weights, biases)
    result = dt.optimize(model, objective, None, constraint, (-1, 1), integer="x0")
    expected = maximize_with_scip(weights, biases, objective, constraint)
    assert [result.objective, result.bound] == pytest.approx([expected] * 2, abs=1e-4)


@pytest.mark.parametrize(
    ("objective", "constraints", "expected"),
    [
        ("-y0^2 + y0", [], 0.25),
        ("2^y0 - 2**3**0 * y1^-1", ["y1 >= 1"], 3),
        ("y0^y1", ["y0 >= 0.5"], 4),
        ("log(y0) - y0", ["y0 >= 1e-12"], -1),
        ("sqrt(1 - y0^2 - y1^2) + y0", ["y0^2 + y1^2 <= 1"], np.sqrt(2)),
        ("y0 * y1", ["y0 + 2*y1 == 1", "y0 >= 0"], 0.125),
        ("min(y0, 1 - y0, y1) - abs(y1 - 0.75)", [], 0.5),
        ("y0 / y1", ["abs(y1) >= 0.5", "y0 <= 1"], 4),
        ("y0 / (y1 + y0)", ["y0 + y1 >= 0.5"], 4),
        ("y0 / max(y1, 0.25)", [], 8),
    ],
)
def test_optimum_equals_closed_form(identity, objective, constraints, expected):
    result = dt.optimize(identity, objective, None, constraints, (-2, 2))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, abs=1e-6)
    assert expected - 1e-12 <= result.bound <= expected + 1e-4


@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_optimum_does_not_depend_on_units(scale):
    model = dt.from_weights([np.eye(2) * scale], [[0.0, 3 * scale]])
    result = dt.optimize(model, "y0 * (1 - x0) / y1", bounds=(-1, 1))
    assert result.objective == pytest.approx(0.125, rel=1e-6) and result.gap < 1e-5


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"maximize": "1 + y0 / y1"}, "the term 'y0 / y1' is undefined .* divisor can be 0"),
        ({"maximize": "y0 / y1", "constraints": "y1 >= 0"}, "divisor can be 0"),
        ({"maximize": "log(y0 + 1)"}, r"the term 'log\(y0 \+ 1\)' .* can be 0 or negative"),
        ({"maximize": 0, "constraints": "sqrt(x1) <= 1"}, r"constraint .*'sqrt\(x1\)' .* negative"),
        ({"maximize": "y0^-2"}, "divisor can be 0"),
        ({"maximize": "exp(1000 * y0)"}, "overflows"),
        ({"maximize": "y0 + log(-1)"}, "is undefined or overflows"),
        ({"maximize": "sin(y0)"}, "there is no function 'sin'"),
        ({"maximize": "max(y0)"}, "at least two arguments"),
        ({"maximize": "y0" + "^y0" * 200}, "nested more than 100"),
        ({"maximize": "+".join(f"abs(y0 - {i})" for i in range(201))}, "at most 200 nonlinear"),
        ({"maximize": 0, "constraints": "y0 != 1"}, "only to categorical and integer"),
    ],
)
def test_invalid_term_is_named(identity, problem, message):
    with pytest.raises(ValueError, match=message):
        dt.optimize(identity, bounds=(-2, 2), **problem)


def test_divisor_may_jump_across_zero():
    root = make_split([1.0], 0.0, make_leaf([[0.0]], [-0.25]), make_leaf([[1.0]], [0.5]))
    result = dt.optimize(make_tree_model(root, -1, 1), maximize="(x0 + 0.5) / y0")
    assert result.objective == pytest.approx(2) and result.x[0] == pytest.approx(-1)


@pytest.mark.parametrize("link", ["exponential", "logistic", "signed_square"])
@pytest.mark.parametrize("objective", ["1 - 2*y0", "y0 - y1", "y0 * (2 + x0)"])
@pytest.mark.parametrize("kind", ["tree", "network"])
def test_link_is_applied_to_objective_and_constraints(link, objective, kind, tmp_path):
    rng = np.random.default_rng(1)
    model = replace_fields(make_random_model(rng, kind, 2, tmp_path), tmp_path / "m", link=link)
    X = rng.uniform(-1, 1, (20_000, 2))
    Y = model.predict(X)
    limit = float(np.median(Y[:, 1]))
    result = dt.optimize(model, objective, None, f"y1 >= {limit!r}", (-1, 1))
    best_sample = evaluate_text(objective, X, Y)[Y[:, 1] >= limit].max()
    assert result.y[1] >= limit and result.gap < 1e-4
    assert result.bound >= best_sample and result.objective >= best_sample - 1e-5


def test_limit_beyond_range_of_link_is_infeasible(identity, tmp_path):
    model = replace_fields(identity, tmp_path / "m", link="logistic")
    result = dt.optimize(model, 0, None, ["y0 <= 2", "y1 >= 1.5"], (-1, 1))
    assert (result.status, result.conflict, result.bound) == ("infeasible", ["y1 >= 1.5"], -np.inf)


def test_time_limit_keeps_valid_bound(tmp_path):
    model = make_random_model(np.random.default_rng(0), "network", 6, tmp_path)
    problem = {"maximize": "y0 * y1 + x0 * x1", "bounds": (-2, 2)}
    stopped, finished = dt.optimize(model, time_limit=0, **problem), dt.optimize(model, **problem)
    assert stopped.status == "time_limit"
    assert stopped.objective <= finished.bound and stopped.bound >= finished.objective


def test_result_does_not_depend_on_thread_count(tmp_path):
    model = make_random_model(np.random.default_rng(3), "network", 7, tmp_path)
    single, multiple = (
        dt.optimize(model, "y0 * y1 - x2^2", bounds=(-2, 2), integer=[0, 1], n_jobs=n_jobs)
        for n_jobs in (1, 3)
    )
    assert (single.x == multiple.x).all() and single.bound == multiple.bound
