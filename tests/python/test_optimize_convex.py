"""`optimize` on convex networks, compared with HiGHS and with the search that branches on units."""

import highspy
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import difftree as dt


def draw_convex_layers(rng, input_count, width):
    """Two hidden layers of a convex network, whose weights are non-negative after the first."""
    weights = [rng.normal(size=(input_count, width)), rng.uniform(size=(width, width)) / width]
    biases = [rng.normal(size=width), -rng.uniform(0, 2, width)]
    return [*weights, rng.uniform(size=(width, 1))], [*biases, np.zeros(1)]


def solve_milp(model, path, **problem):
    dt.export.to_lp(model, path, **problem)
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("mip_rel_gap", 1e-8)
    solver.readModel(str(path))
    solver.run()
    return solver.getObjectiveValue()


@pytest.mark.parametrize(("input_count", "width"), [(2, 60), (20, 100)])
def test_minimum_of_a_wide_convex_network_equals_its_lp(input_count, width):
    rng = np.random.default_rng(input_count)
    weights, biases = draw_convex_layers(rng, input_count, width)
    rows = np.block(
        [
            [weights[0].T, -np.eye(width), np.zeros((width, width))],
            [np.zeros((width, input_count)), weights[1].T, -np.eye(width)],
        ]
    )
    costs = np.concatenate([[-0.5], np.zeros(input_count + width - 1), weights[2][:, 0]])
    bounds = [(-3, 3)] * input_count + [(0, None)] * (2 * width)
    expected = linprog(costs, rows, -np.concatenate(biases[:2]), bounds=bounds).fun
    optimum = dt.optimize(dt.from_weights(weights, biases), minimize="y0 - 0.5*x0", bounds=(-3, 3))
    assert optimum.status == "optimal"
    assert optimum.objective == pytest.approx(expected, abs=1e-7)


@pytest.fixture(scope="module")
def mixed_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.uniform(-1, 1, 300), "b": rng.uniform(-1, 1, 300)})
    X["count"] = rng.integers(0, 6, 300)
    X["fluid"] = rng.choice(["air", "oil", "water"], 300)
    X = X[(X.a < 0) | (X.b < 0)]
    shift = X.fluid.map({"air": 0.3, "oil": 0.0, "water": 0.1})
    cost = (X.a - 0.5) ** 2 + (X.b - 0.4) ** 2 + 0.1 * (X["count"] - 2.4) ** 2 + shift
    y = pd.DataFrame({"cost": cost, "wave": np.sin(3 * X.a)})
    return dt.fit_surrogate(
        X, y, 14, constraints=["convex(cost)"], integer=["count"], random_state=0
    )


@pytest.mark.parametrize("domain", ["data", "box"])
@pytest.mark.parametrize(
    "problem",
    [
        {"minimize": "cost"},
        {"maximize": "a - b", "constraints": ["cost <= 0.9"]},
        {"minimize": "cost", "constraints": ["wave <= -0.3", "fluid != 'oil'"]},
        {"minimize": "wave + b", "constraints": ["cost <= 1.2"]},
        {"minimize": "cost", "constraints": ["cost >= 0.8"]},
        {"maximize": "cost"},
    ],
)
def test_mixed_problem_has_the_optimum_of_the_milp(mixed_model, problem, domain, tmp_path):
    optimum = dt.optimize(mixed_model, domain=domain, **problem)
    assert optimum.status == "optimal"
    expected = solve_milp(mixed_model, tmp_path / "model.lp", domain=domain, **problem)
    assert optimum.objective == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("smoothness", [0, 1])
def test_convex_search_agrees_with_the_general_search(smoothness):
    X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    model = dt.HingeRegressor(
        n_hinges=8, smoothness=smoothness, constraints=["convex(y0)"], random_state=0
    ).fit(X, np.sum((X - 0.2) ** 2, axis=1))
    # The lower bound is inactive, but makes the problem non-convex in form.
    convex, general = (
        dt.optimize(model, minimize=0, constraints=["x0 + x1 >= 0.8", *extra])
        for extra in ([], ["y0 >= -100"])
    )
    assert convex.status == general.status == "optimal"
    assert convex.objective == pytest.approx(general.objective, abs=1e-5)
