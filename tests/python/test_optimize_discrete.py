"""Integer and categorical inputs, against enumeration."""

import json

import numpy as np
import pandas as pd
import pytest
from export_support import make_leaf, make_split, make_tree_model, replace_fields
from optimize_support import (
    MODEL_KINDS,
    draw_expression,
    evaluate_text,
    make_categorical_model,
    make_grid,
    make_random_model,
)

import difftree as dt

FLUIDS = ["R134a", "R290", "CO2", "it's"]


@pytest.fixture
def fluid_model(tmp_path):
    """y0 = x0 + (1, 4, 3, 2) by fluid, and y1 = x0."""
    weights = np.array([[1, 1], [1, 0], [4, 0], [3, 0], [2, 0]])
    model = dt.from_weights([weights], [np.zeros(2)])
    return make_categorical_model(model, tmp_path / "fluids.json", 1, FLUIDS)


def make_integer_split_tree(rng, p, depth):
    """Its splits pass through integer points, each of which belongs to the left side only."""

    def grow_subtree(levels):
        if levels == 0:
            return make_leaf(rng.normal(size=(2, p)), 3 * rng.normal(size=2))
        children = grow_subtree(levels - 1), grow_subtree(levels - 1)
        return make_split(rng.integers(-1, 2, p), rng.integers(-2, 3), *children)

    return make_tree_model(grow_subtree(depth), -3, 3)


@pytest.mark.parametrize("kind", [*MODEL_KINDS, "integer splits"])
@pytest.mark.parametrize("seed", range(10))
def test_integer_optimum_equals_enumeration(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    is_lattice = kind == "integer splits"
    model = (
        make_integer_split_tree(rng, 3, 5)
        if is_lattice
        else make_random_model(rng, kind, 3, tmp_path)
    )
    X = make_grid(*[range(-3, 4)] * 3)
    Y = model.predict(X)
    objective = draw_expression(rng, 3, 2) if seed % 2 else "y0 - 0.1*x1"
    constraints = [f"y1 <= {float(np.median(Y[:, 1])) + 1e-6!r}", "x0 + x1 + x2 <= 2"]
    constraints += ["x0 != x1"] * (seed % 3 == 0)
    result = dt.optimize(model, objective, None, constraints, (-3.5, 3.5), integer=range(3))
    is_feasible = np.all([evaluate_text(text, X, Y) for text in constraints], axis=0)
    expected = evaluate_text(objective, X, Y)[is_feasible].max()
    assert result.objective == pytest.approx(expected, rel=2e-6, abs=1e-9)
    assert expected - 1e-9 <= result.bound <= expected + 1e-4 * max(1, abs(expected))
    assert is_feasible[(result.x == X).all(axis=1)].item()


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("level_count", [2, 5, 30])
def test_categorical_optimum_equals_best_level(kind, level_count, tmp_path):
    rng = np.random.default_rng(level_count)
    features = make_random_model(rng, kind, 2 + level_count, tmp_path)
    labels = [f"level {i}" for i in range(level_count)]
    model = make_categorical_model(features, tmp_path / "m", 2, labels)
    for objective in ("y0 + y1", "y0 * y1"):
        expected = []
        for indicators in np.eye(level_count):
            bounds = np.append([-1, -1], indicators), np.append([1, 1], indicators)
            expected.append(dt.optimize(features, objective, None, "x0 <= x1", bounds).objective)
        result = dt.optimize(model, objective, None, "x0 <= x1")
        assert [result.objective, result.bound] == pytest.approx([max(expected)] * 2, abs=1e-4)
        assert expected[labels.index(result["fluid"])] == pytest.approx(max(expected), abs=1e-4)
        assert (model.predict([result.x])[0] == result.y).all()


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ({}, "R290"),
        ({"constraints": "fluid != 'R290'"}, "CO2"),
        ({"constraints": "fluid == R134a"}, "R134a"),
        ({"constraints": "fluid == 'it''s'"}, "it's"),
        ({"constraints": "(fluid == 'R290') + (fluid == 'CO2') <= 0"}, "it's"),
        ({"maximize": "y0 - 1.5 * (fluid == 'R290')"}, "CO2"),
        ({"bounds": {"fluid": "R134a"}}, "R134a"),
        ({"bounds": {"fluid": ["R134a", "it's"], "x0": (0, 1)}}, "it's"),
        ({"bounds": (0, 0.5)}, "R290"),
    ],
)
def test_levels_are_selected_by_label(fluid_model, problem, expected):
    result = dt.optimize(fluid_model, **{"maximize": "y0"} | problem)
    assert result.inputs["fluid"] == expected and repr(expected) in repr(result)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"constraints": "fluid == 'R32'"}, "no level 'R32'; its levels are 'R134a'"),
        ({"bounds": {"fluid": ["R290", "R32"]}}, "no level 'R32'"),
        ({"bounds": {"fluid": []}}, "list no level"),
        ({"constraints": "fluid <= 2"}, "'fluid' is categorical; compare it with a label"),
        ({"integer": "x9"}, "integer: there is no column 'x9'"),
        ({"integer": "x0", "bounds": {"x0": (0.2, 0.8)}}, "'x0', .* contain no integer"),
    ],
)
def test_invalid_level_or_integer_is_named(fluid_model, problem, message):
    with pytest.raises(ValueError, match=message):
        dt.optimize(fluid_model, maximize="y0", **problem)


def test_contradictory_levels_are_the_conflict(fluid_model):
    constraints = ["fluid == 'CO2'", "y1 <= 0.5", "fluid == 'R290'"]
    result = dt.optimize(fluid_model, maximize="y0", constraints=constraints)
    assert result.conflict == ["fluid == 'CO2'", "fluid == 'R290'"]


def test_fitted_table_gives_label_and_integer():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "catalyst": rng.choice([10, 20, 30], 200),
            "stages": rng.integers(1, 6, 200),
            "flow": rng.uniform(0, 1, 200),
        }
    )
    y = 3.0 * (X["catalyst"] == 20) - abs(X["stages"] - 2.7) + X["flow"]
    model = dt.fit_surrogate(X, y, binaries=4, categorical=["catalyst"], random_state=0)
    inputs = dt.optimize(model, maximize=0).inputs
    assert (inputs["catalyst"], inputs["stages"]) == (20, 3) and type(inputs["stages"]) is int
    assert dt.optimize(model, maximize=0, constraints="stages != 3")["stages"] == 2
    assert dt.optimize(model, maximize=0, constraints="catalyst == 30")["catalyst"] == 30


def test_command_prints_labels_and_integers(fluid_model, run, tmp_path):
    replace_fields(fluid_model, tmp_path / "m.json", integers=[0])
    arguments = ["optimize", "m.json", "--maximize", "y0", "--subject-to", "2*y1 <= 1"]
    assert json.loads(run(*arguments, "--json").stdout)["x"] == {"x0": 0, "fluid": "R290"}
    assert "fluid  CO2" in run(*arguments, "--bound", "fluid=CO2").stdout
