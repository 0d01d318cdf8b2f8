import itertools
import json

import numpy as np
import pandas as pd
import pytest
from export_support import (
    make_leaf,
    make_random_tree,
    make_split,
    make_step_model,
    make_tree_model,
    replace_fields,
)
from geometry_support import (
    make_constant_leaf,
    make_hinge_tree,
    make_lattice_tree,
    make_spike_tree,
    maximize_with_highs,
)
from numpy.testing import assert_allclose, assert_array_equal

import difftree as dt


def optimize_and_verify(model, **problem):
    """The optimum, once `predict` is seen to reproduce it."""
    result = dt.optimize(model, **problem)
    assert result.status == "optimal"
    assert_array_equal(model.predict([result.x]).ravel(), result.y)
    gap = (result.bound - result.objective) * (1 if "maximize" in problem else -1)
    assert 0 <= gap <= 1e-6 * max(1, abs(result.objective))
    return result


def format_expression(coefficients, p):
    names = [f"x{j}" for j in range(p)] + [f"y{k}" for k in range(len(coefficients) - p)]
    return " + ".join(f"{float(c)!r}*{name}" for c, name in zip(coefficients, names, strict=True))


@pytest.mark.parametrize("scale", [1, 1e-6, 1e6])
def test_step_maximum_lies_on_open_side_of_split(scale):
    result = optimize_and_verify(make_step_model(scale), maximize=0)
    assert 0.5 < result.x[0] / scale < 0.5 + 1e-7
    assert result.objective == result.y[0] and result.bound == pytest.approx(1.5, abs=1e-12)
    assert make_step_model(scale).predict([[float(f"{result.x[0]:.12g}")]])[0] > 1.4


@pytest.mark.parametrize(
    ("bounds", "minimum", "maximum"),
    [
        ((0.6, 0.9), 1.1, 1.4),
        ((-10, 10), -10, 1.5),
        ((0.5, 0.5), 0.5, 0.5),
        ((0, 0.5), 0, 0.5),
        ((0.5, 0.9), 0.5, 1.5),
    ],
)
def test_step_extrema_respect_bounds(bounds, minimum, maximum):
    assert optimize_and_verify(
        make_step_model(), minimize=0, bounds=bounds
    ).objective == pytest.approx(minimum)
    assert optimize_and_verify(
        make_step_model(), maximize=0, bounds=bounds
    ).objective == pytest.approx(maximum)


@pytest.mark.parametrize("constraint", ["y0 == 0.75", "x0 >= 2", "y0 >= 1.6", "x0 - x0 >= 1"])
def test_infeasible_problem_returns_infeasible_status(constraint):
    result = dt.optimize(make_step_model(), maximize=0, constraints=[constraint])
    assert (result.status, result.x, result.y, result.bound) == ("infeasible", None, None, -np.inf)
    assert np.isnan(result.objective) and "infeasible" in repr(result)


@pytest.mark.parametrize(
    ("constraints", "x"),
    [
        (["y0 == 0.25"], 0.25),
        (["y0 == 0.5"], 0.5),
        (["x0 == 0.5"], 0.5),
        (["y0 <= 1"], 1.0),
        (["y0 <= 1.25", "y0 >= 1.25"], 0.75),
        (["0.1 <= x0 <= 0.3"], 0.3),
        (["y0 - x0 == 0"], 1.0),
    ],
)
def test_constraints_without_interior_are_satisfied_exactly(constraints, x):
    assert optimize_and_verify(make_step_model(), maximize=0, constraints=constraints).x[0] == x


@pytest.mark.parametrize("normal", [(1.0,), (0.0, -3.0), (0.6, -0.8, 0.1)])
@pytest.mark.parametrize(("width", "at"), [(1e-9, 0), (1e-15, 0.3)])
def test_optimize_finds_thin_leaf(normal, width, at):
    assert optimize_and_verify(make_spike_tree(normal, width, at), maximize=0).objective == 100


@pytest.mark.parametrize("normal", [(1.0,), (0.6, -0.8)])
def test_optimize_ignores_zero_width_leaf(normal):
    assert optimize_and_verify(make_spike_tree(normal, 0.0, 0.3), maximize=0).objective == 1


def test_optimize_ignores_empty_leaf_at_intersection_of_splits():
    low = make_constant_leaf(0, 2)
    corner = make_split(
        [1, -1],
        0,
        low,
        make_split([-3, 0.5], 0, low, make_split([1, 2], 0, low, make_constant_leaf(9, 2))),
    )
    assert optimize_and_verify(make_tree_model(corner, -1, 1), maximize="y0 + x0").y[0] == 0


@pytest.mark.parametrize("seed", range(30))
def test_optimum_dominates_grid_for_degenerate_splits(seed):
    model = make_lattice_tree(np.random.default_rng(seed), 2 + seed % 2)
    axes = [
        np.unique(np.linspace(*ends, 9)) for ends in zip(model.x_min_, model.x_max_, strict=True)
    ]
    y = model.predict(list(itertools.product(*axes)))
    for constraints, allowed in [
        ([], y),
        (["y1 <= 0"], y[y[:, 1] <= 0]),
        (["y1 == 1"], y[y[:, 1] == 1]),
    ]:
        if len(allowed):
            result = optimize_and_verify(model, maximize=0, constraints=constraints)
            assert result.objective >= allowed[:, 0].max() - 1e-6
            assert constraints != ["y1 <= 0"] or result.y[1] <= 0


def test_optimize_reaches_maximum_of_steep_thin_leaf():
    a = np.array([0.6, 0.8])
    ramp = make_split(
        a,
        0,
        make_constant_leaf(0, 2),
        make_split(a, 1e-9, make_leaf(1e9 * a, 0), make_constant_leaf(0, 2)),
    )
    result = dt.optimize(make_tree_model(ramp, -1, 1), maximize=0)
    assert 1 - 1e-5 < result.objective <= result.bound < 1 + 1e-4


def test_constant_objective_returns_leaf_centre():
    model = make_tree_model(
        make_split([1], 0.5, make_constant_leaf(0), make_constant_leaf(1)), 0, 1
    )
    assert optimize_and_verify(model, maximize=0).x[0] == 0.75


@pytest.mark.parametrize("seed", range(24))
def test_random_problems_match_highs_on_every_leaf(seed):
    rng = np.random.default_rng(seed)
    p = 1 + seed % 5
    model = make_random_tree(rng, p, 2, 4, boxes=seed % 4 == 0)
    lo, hi = rng.uniform(-1.5, -0.2, p), rng.uniform(0.2, 1.5, p)
    hi[0] = lo[0] if seed % 6 == 1 and p > 1 else hi[0]
    objective, *forms = rng.normal(size=(3, p + 2))
    limits, relations = rng.normal(size=2), ["<=", "==" if seed % 3 == 0 else "<="]
    texts = [
        f"{format_expression(f, p)} {r} {b}"
        for f, r, b in zip(forms, relations, limits, strict=True)
    ]
    if relations[1] == "==":
        forms, limits = [*forms, -forms[1]], np.append(limits, -limits[1])
    forms = np.array(forms)

    values = []
    for polytope in dt.export.leaf_polytopes(model, (lo, hi)):
        G = np.vstack([polytope.G, forms[:, :p] + forms[:, p:] @ polytope.coef])
        h = np.concatenate([polytope.h, limits - forms[:, p:] @ polytope.intercept])
        best = maximize_with_highs(objective[:p] + objective[p:] @ polytope.coef, G, h)
        values += [] if best is None else [best + objective[p:] @ polytope.intercept]
    problem = {"constraints": texts, "bounds": (lo, hi)}
    if not values:
        assert dt.optimize(model, maximize=0, **problem).status == "infeasible"
        return
    result = optimize_and_verify(model, maximize=format_expression(objective, p), **problem)
    assert result.objective == pytest.approx(max(values), abs=1e-6)
    assert np.all((lo <= result.x) & (result.x <= hi))
    violations = forms @ np.concatenate([result.x, result.y]) - limits
    assert violations[0] <= 0 and violations.max() < 1e-10
    mirrored = optimize_and_verify(model, minimize=format_expression(-objective, p), **problem)
    assert_array_equal(mirrored.x, result.x)


def test_equivalent_tree_and_network_have_equal_optima():
    rng = np.random.default_rng(1)
    tree, network = make_hinge_tree(rng.normal(size=(6, 3)), rng.normal(size=6), rng.normal(size=6))
    problem = {
        "maximize": "y0 - x1",
        "constraints": ["x0 + x2 == 0.2", "x1 >= 0"],
        "bounds": (-1, 1),
    }
    assert optimize_and_verify(tree, **problem).objective == pytest.approx(
        optimize_and_verify(network, **problem).objective
    )


def test_optimize_handles_badly_scaled_and_constant_columns():
    u, v = np.random.default_rng(0).uniform(size=(2, 300))
    X = pd.DataFrame({"still": 0.1, "tiny": 1e-12 * u, "far": 1e9 + v})
    y = pd.Series(v - np.abs(u + v - 1), name="gain")
    model = dt.DifferentiableTreeRegressor(depth=1, leaf_type="affine", random_state=0)
    model.fit(X, y).harden(X, y)
    result = dt.optimize(
        model, maximize="gain", constraints="gain + far <= 1e9 + 1.2", domain="box"
    )
    assert result["gain"] == pytest.approx(0.6, abs=1e-2) and result["still"] == 0.1
    assert result["gain"] + result["far"] <= 1e9 + 1.2
    assert result.objective == model.predict([result.x])[0] == pytest.approx(result.bound, abs=1e-4)


def test_default_optimum_is_in_data_domain():
    rng = np.random.default_rng(0)
    uniform = rng.uniform(size=(500, 2))
    band = uniform[:, :1] + rng.uniform(-0.05, 0.05, (500, 2))

    def fit_model(X):
        model = dt.DifferentiableTreeRegressor(depth=1, leaf_type="affine", n_epochs=5)
        return model.fit(X, X @ [1, -1]).harden(X, X @ [1, -1])

    model = fit_model(band)
    inside = optimize_and_verify(model, maximize=0)
    assert inside.objective < 0.15 and model.in_domain([inside.x])[0]
    assert optimize_and_verify(model, maximize=0, domain="box").objective > 0.9
    assert optimize_and_verify(model, maximize=0, bounds=(0, 1)).objective < 0.15
    assert optimize_and_verify(model, maximize=0, bounds=(0, 1), domain="data").objective < 0.15
    model = fit_model(uniform)
    assert_array_equal(optimize_and_verify(model, maximize=0).x, [model.x_max_[0], model.x_min_[1]])


def test_tree_bound_is_valid_at_time_limit():
    model = make_random_tree(np.random.default_rng(5), 3, 1, 5)
    timed_out = dt.optimize(model, maximize=0, time_limit=0)
    assert timed_out.status == "time_limit"
    assert (
        optimize_and_verify(model, maximize=0, time_limit=60).objective <= timed_out.bound < np.inf
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": (0, np.inf)}, "x0"),
        ({"bounds": (np.nan, 1)}, "x0"),
        ({"bounds": (1, 0)}, "x0"),
        ({"bounds": (2, 3), "domain": "data"}, "x0"),
        ({"bounds": {"z": (0, 1)}}, "'z'"),
        ({"maximize": -1}, "maximize"),
        ({"maximize": 1.5}, "maximize"),
        ({"maximize": None}, "maximize or minimize"),
        ({"minimize": 0}, "not both"),
        ({"constraints": [1]}, "constraints"),
        ({"constraints": ["y0 <= \ud800"]}, "constraints"),
        ({"constraints": ["y0 <= z"]}, "position 7: there is no column 'z'"),
        ({"maximize": "1e300*y0", "bounds": (0, 1e300)}, "overflows"),
        ({"time_limit": -1}, "time_limit"),
        ({"domain": "all"}, "domain"),
    ],
)
def test_invalid_argument_error_names_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        dt.optimize(make_step_model(), **{"maximize": 0} | arguments)


def test_soft_model_error_suggests_harden():
    X = np.linspace(0, 1, 30)[:, None]
    with pytest.raises(TypeError, match="harden"):
        dt.optimize(dt.DifferentiableTreeRegressor(depth=1, n_epochs=2).fit(X, X[:, 0]), maximize=0)


@pytest.fixture
def saved_model(tmp_path):
    names = {"input_names": ["2 flow [kg/s]"], "output_names": ["yield"]}
    return replace_fields(make_step_model(), tmp_path / "step.json", **names)


def test_command_matches_python_result(run, saved_model):
    arguments = ["optimize", "step.json", "--maximize", "yield - 2 flow [kg/s]"]
    arguments += ["--subject-to", "yield <= 1.25", "--subject-to", "yield >= 0"]
    result = dt.optimize(saved_model, arguments[3], constraints=arguments[5::2])
    assert json.loads(run(*arguments, "--json").stdout) == {
        "status": "optimal",
        "objective": result.objective,
        "bound": result.bound,
        "x": result.inputs,
        "y": result.outputs,
        "y_lower": None,
        "y_upper": None,
        "gap": result.gap,
        "in_domain": True,
        "feasible_outside_domain": False,
        "active_constraints": [
            {"kind": "constraint", "text": "yield <= 1.25", "shadow_price": pytest.approx(2)}
        ],
        "conflict": [],
        "failure_probability": None,
    }
    assert_allclose(result.x, 0.75)
    assert "2 flow [kg/s]  0.75\n" in run(*arguments).stdout


def test_command_routes_point_on_split_left(run, saved_model):
    arguments = [
        "optimize",
        "step.json",
        "--maximize",
        "0",
        "--bound",
        "2 flow [kg/s]=0.5",
        "--json",
    ]
    assert json.loads(run(*arguments).stdout)["y"] == {"yield": 0.5}


def test_command_exit_code_matches_status(run, saved_model):
    arguments = ["optimize", "step.json", "--minimize", "-yield"]
    answer = json.loads(run(*arguments, "--subject-to", "yield == 0.75", "--json", code=3).stdout)
    assert (answer["status"], answer["x"], answer["bound"]) == ("infeasible", None, "inf")
    assert "time_limit" in run(*arguments, "--time-limit", 0, code=4).stdout
    assert "position 7" in run(*arguments, "--subject-to", "yield < 1", code=2).stderr
    assert "--maximize" in run(*arguments[:2], code=2).stderr
    assert "outside the data domain" in run(*arguments, "--bound", "-3:-1").stderr
