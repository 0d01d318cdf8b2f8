"""`confidence`, judged by the functions that generated the rows."""

import json

import numpy as np
import pytest
from export_support import make_random_tree, replace_fields

import difftree as dt

NOISE = 0.03
CONSTRAINTS = ["y1 <= 1", "y2 <= 1"]


def compute_outputs(X):
    a, b, c = np.transpose(X)
    return np.column_stack([3 + a + b + c, 1.6 - a * b - 0.4 * np.sin(3 * c), 0.7 + (a - c) ** 2])


def fit_model(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (200, 3))
    y = compute_outputs(X) + NOISE * rng.normal(size=(200, 3))
    return dt.HingeRegressor(10, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def model():
    return fit_model(0)


def test_true_outputs_at_optimum_satisfy_constraints():
    frequencies, is_feasible = {None: [], 0.9: []}, []
    noise = NOISE * np.random.default_rng(0).normal(size=(2000, 3))
    for seed in range(5):
        model = fit_model(seed)
        for confidence, values in frequencies.items():
            best = dt.optimize(model, None, "y0", CONSTRAINTS, confidence=confidence)
            runs = compute_outputs([best.x]) + noise
            values.append((runs[:, 1:] <= 1).all(axis=1).mean())
            if confidence:
                is_feasible.append((compute_outputs([best.x])[0, 1:] <= 1).all())
    assert sum(is_feasible) >= 4
    # Measurement noise adds to the error that the optimum selects for.
    assert np.mean(frequencies[0.9]) > max(0.65, np.mean(frequencies[None]) + 0.25)


@pytest.mark.parametrize("constraint", ["y1 <= 1", "2 - y1 >= 1", "y1^3 <= 1"])
def test_optimum_is_best_point_whose_interval_is_feasible(model, constraint):
    best = dt.optimize(model, None, "y0", constraint, confidence=0.95)
    assert best.y_upper[1] <= 1 + 1e-9 and best.active_constraints[0].text == constraint
    X = np.random.default_rng(0).uniform(0, 1, (20_000, 3))
    X = X[model.in_domain(X) & (model.predict_interval(X, 0.9)[1][:, 1] <= 1)]
    assert best.objective <= model.predict(X)[:, 0].min() + 0.03  # 1% of the range


def test_higher_confidence_costs_more(model):
    costs = [
        dt.optimize(model, None, "y0", CONSTRAINTS, confidence=confidence).objective
        for confidence in (None, 0.6, 0.9, 0.98)
    ]
    assert (np.diff(costs) > 0).all()


def test_range_narrower_than_intervals_conflicts_with_confidence(model):
    best = dt.optimize(model, None, "y0", ["y2 <= 9", "0.99 <= y1 <= 1"], confidence=0.9)
    assert best.conflict == ["0.99 <= y1 <= 1", "confidence=0.9"]


def test_domain_with_equality():
    rng = np.random.default_rng(0)
    X = rng.dirichlet([1, 1, 1], 200)
    y = np.column_stack([X @ [3, 1, 2], X[:, 0] + NOISE * rng.normal(size=200)])
    model = dt.HingeRegressor(2, random_state=0).fit(X, y)
    best = dt.optimize(model, None, "y0", "y1 >= 0.4", confidence=0.95)
    assert 0.4 <= best.y_lower[1] <= 0.41 and best.in_domain


def test_pareto_points_keep_their_margins(model):
    front = dt.find_pareto_front(model, None, ["y0", "y2"], "y1 <= 1", 4, confidence=0.95)
    assert len(front) == 4 and all(point.y_upper[1] <= 1 + 1e-9 for point in front)


@pytest.mark.parametrize("kind", ["tree", "network"])
@pytest.mark.parametrize("baseline", [-9, -1])
def test_optimum_limits_failure_probability(kind, baseline, tmp_path):
    """The log-odds of a failure is baseline + 20 max(0, x0 - 0.2)."""
    model = (
        make_random_tree(np.random.default_rng(0), 2, 1, 3)
        if kind == "tree"
        else dt.from_weights([np.eye(2), [[1], [1]]], [[0, 0], [0]])
    )

    def make_layer(first_source, weights, bias):
        matrix = {"rows": 1, "cols": len(weights), "values": weights}
        return {"first_source": first_source, "weights": matrix, "bias": [bias], "bands": []}

    network = {
        "input_count": 2,
        "hidden": [make_layer(0, [1, 0], -0.2)],
        "output": make_layer(2, [20], baseline),
    }
    model = replace_fields(model, tmp_path / "m.json", failure_log_odds=network)
    best = dt.optimize(model, "100*x0 + y0", bounds=(-1, 1), confidence=0.9)
    unavoidable = 1 / (1 + np.exp(-baseline))
    assert 1 - best.failure_probability == pytest.approx(0.9 * (1 - unavoidable))
    assert "failure" in [active.kind for active in best.active_constraints]
    assert (model.predict([best.x]) == best.y).all()
    conflict = dt.optimize(model, 0, None, "x0 >= 0.9", (-1, 1), confidence=0.9).conflict
    assert conflict == ["x0 >= 0.9", "the probability of a failed run", "confidence=0.9"]


@pytest.mark.parametrize(
    ("constraint", "confidence", "message"),
    [
        ("y1 <= 1", 90, "at least 0.5 and below 1, not 90"),
        ("y1 <= 1", float("nan"), "at least 0.5"),
        ("y1 <= 1", "high", "must be a probability"),
        ("y1 <= 1", 0.999999, "held-out rows can support; the limit is 0.9"),
        ("y1 == 1", 0.9, "'y1 == 1' is an equality on outputs"),
    ],
)
def test_invalid_confidence_is_named(model, constraint, confidence, message):
    with pytest.raises(ValueError, match=message):
        dt.optimize(model, None, "y0", constraint, confidence=confidence)


def test_imported_model_has_no_confidence():
    with pytest.raises(ValueError, match="confidence requires prediction intervals"):
        dt.optimize(dt.from_weights([[[1]]], [[0]]), 0, None, "y0 <= 1", (0, 2), confidence=0.9)


def test_command_agrees_with_python(model, run, tmp_path):
    model.save(tmp_path / "m.json")
    arguments = ["--minimize", "y0", "--subject-to", "y1 <= 1", "--confidence", 0.9, "--json"]
    expected = dt.optimize(model, None, "y0", "y1 <= 1", confidence=0.9)
    assert json.loads(run("optimize", "m.json", *arguments).stdout)["x"] == expected.inputs
