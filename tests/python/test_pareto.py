import json

import numpy as np
import pandas as pd
import pytest
from optimize_support import MODEL_KINDS, make_categorical_model, make_grid, make_random_model

import difftree as dt


@pytest.fixture(scope="module")
def identity():
    return dt.from_weights([np.eye(3)], [np.zeros(3)])


def get_objectives(front):
    return np.array([list(point.objectives.values()) for point in front])


def is_dominated(values, others, tolerance):
    """For objectives to maximise."""
    return (others > values + tolerance).all(axis=1).any()


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_no_sample_dominates_front(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng, kind, 2, tmp_path)
    front = dt.find_pareto_front(model, "y0", "y1", "x0 + x1 <= 1", 8, bounds=(-1, 1))
    X = rng.uniform(-1, 1, (20_000, 2))
    samples = model.predict(X[X.sum(axis=1) <= 1]) * [1, -1]
    values = get_objectives(front) * [1, -1]
    assert front.status == "optimal" and 1 <= len(front) <= 8
    assert not any(is_dominated(row, samples, 1e-5) for row in values)
    assert (np.diff(values, axis=0) * [1, -1] > 0).all()
    assert (values.max(axis=0) >= samples.max(axis=0) - 1e-5).all()
    assert all((model.predict([point.x])[0] == point.y).all() for point in front)


@pytest.mark.parametrize(("sense", "relation"), [("maximize", "<="), ("minimize", ">=")])
def test_convex_and_concave_arcs_are_evenly_covered(identity, sense, relation):
    front = dt.find_pareto_front(
        identity,
        **{sense: ["y0", "1000 * y1"]},
        constraints=f"y0^2 + y1^2 {relation} 1",
        bounds=(0, 1),
        n_points=11,
    )
    points = get_objectives(front) / [1, 1000]
    assert len(front) == 11 and np.linalg.norm(points, axis=1) == pytest.approx(1, abs=1e-5)
    spacing = np.linalg.norm(np.diff(points, axis=0), axis=1)
    assert spacing.max() < 1.5 * spacing.min()
    slope = {active.text[:9]: active.shadow_price for active in front[5].active_constraints}
    assert slope["1000 * y1"] == pytest.approx(-1e-3, rel=0.01)


@pytest.mark.parametrize("objectives", [["y0", "y1"], ["y0", "y1", "x0 - x1"]])
@pytest.mark.parametrize("kind", ["tree", "network"])
@pytest.mark.parametrize("seed", range(3))
def test_integer_front_is_complete(objectives, kind, seed, tmp_path):
    model = make_random_model(np.random.default_rng(seed), kind, 3, tmp_path)
    X = make_grid(*[range(-2, 3)] * 3)
    values = np.column_stack([model.predict(X), X[:, 0] - X[:, 1]])[:, : len(objectives)]
    values = np.unique(values.round(9), axis=0)
    expected = [row for row in values if (values >= row).all(axis=1).sum() == 1]
    front = dt.find_pareto_front(model, objectives, n_points=60, bounds=(-2, 2), integer=range(3))
    assert np.unique(get_objectives(front).round(9), axis=0) == pytest.approx(np.array(expected))


def test_three_objectives_cover_simplex(identity):
    front = dt.find_pareto_front(identity, [0, 1, 2], None, "y0 + y1 + y2 <= 1", 15, bounds=(0, 1))
    points = get_objectives(front)
    assert len(front) == 15 and points.sum(axis=1) == pytest.approx(1)
    probes = np.random.default_rng(0).dirichlet([1, 1, 1], 500)
    assert np.linalg.norm(probes[:, None] - points, axis=2).min(axis=1).max() < 0.3


def test_objectives_that_agree_give_one_point(identity):
    front = dt.find_pareto_front(identity, ["y0", "y0 + y1"], bounds=(0, 1))
    assert get_objectives(front) == pytest.approx(np.array([[1, 2]]))


def test_infeasible_and_timed_out_fronts_have_status(identity):
    front = dt.find_pareto_front(identity, [0, 1], None, ["y0 <= 1", "y2 >= 2"], bounds=(0, 1))
    assert (front, front.status, front.conflict) == ([], "infeasible", ["y2 >= 2"])
    front = dt.find_pareto_front(
        identity, [0, 1], None, "y0^2 + y1^2 <= 1", bounds=(0, 1), time_limit=0
    )
    assert front.status == "time_limit"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"maximize": "y0"}, "between 2 and 6 objectives in all, not 1"),
        ({"maximize": [0, 1], "n_points": 1}, "number of points must be between 2"),
        ({"maximize": [0, 1], "n_points": 10**6}, "and 1000"),
        ({"maximize": [0, 1], "n_points": 2.5}, "n_points must be"),
        ({"maximize": "y0", "minimize": "cost"}, "minimize 'cost'.* no column 'cost'"),
    ],
)
def test_invalid_argument_is_named(identity, arguments, message):
    with pytest.raises(ValueError, match=message):
        dt.find_pareto_front(identity, bounds=(0, 1), **arguments)


def test_command_writes_front(run, tmp_path):
    features = dt.from_weights([[[1, 1], [0, 0], [1, 1.5]]], [[0, 0]])
    model = make_categorical_model(features, tmp_path / "m.json", 1, ["a,b", "c"])
    arguments = ["pareto", "m.json", "--maximize", "y0", "--minimize", "2*y1", "--points", 7]
    run(*arguments, "-o", "front.csv")
    table = pd.read_csv(tmp_path / "front.csv")
    assert list(table) == ["x0", "fluid", "y0", "y1", "2*y1"] and len(table) == 7
    assert set(table["fluid"]) == {"a,b", "c"}
    expected = table[["y0", "y1"]].to_numpy()
    assert model.predict(table[["x0", "fluid"]]) == pytest.approx(expected, abs=1e-14)
    points = json.loads(run(*arguments, "--json").stdout)["points"]
    assert [point["objectives"]["2*y1"] for point in points] == pytest.approx(table["2*y1"])
    assert len(run(*arguments).stdout.splitlines()) == 8
    assert "y0 >= 9" in run(*arguments, "--subject-to", "y0 >= 9", "-o", "no.csv", code=3).stdout
    assert not (tmp_path / "no.csv").exists()
