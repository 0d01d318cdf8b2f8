"""verify_constraints against dense sampling, and its counterexamples against `predict`."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

import difftree as dt


def draw_network(rng, widths, input_count=2):
    sizes = [input_count, *widths, 1]
    weights = [rng.normal(size=shape) for shape in pairwise(sizes)]
    return weights, [rng.normal(size=size) / 2 for size in sizes[1:]]


@pytest.mark.parametrize("seed", range(10))
def test_network_limits_are_decided_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    model = dt.from_weights(*draw_network(rng, [5, 4]))
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 201)] * 2, indexing="ij"), -1)
    values = model.predict(grid.reshape(-1, 2)).reshape(201, 201)
    for term, sampled in ("y0", values.max()), ("dy0/dx0", np.diff(values, axis=0).max() * 100):
        result = dt.verify_constraints(model, f"{term} <= {sampled - 1e-3}", (-1, 1))
        assert result.status == "violated"
        maximum = sampled - 1e-3 + result.violation
        assert maximum >= sampled - 1e-9
        predicted = model.predict(result.points)
        if term == "y0":
            assert predicted[0] == pytest.approx(maximum)
        else:
            assert np.diff(predicted)[0] > (sampled - 1e-3) * np.diff(result.points[:, 0])[0]
        assert (
            dt.verify_constraints(model, f"{term} <= {maximum + 1e-9}", (-1, 1)).status == "holds"
        )


def test_narrow_dip_is_found():
    model = dt.from_weights([[[1.0, 1, 1]], [[1.0], [-2], [2]]], [[0, -0.5, -0.5 - 1e-7], [0]])
    result = dt.verify_constraints(model, "dy0/dx0 >= 0", (0, 1))
    assert 0.5 <= result.counterexample[0] <= 0.5 + 1e-7
    assert result.violation == pytest.approx(1)
    assert np.diff(model.predict(result.points))[0] < 0
    assert dt.verify_constraints(model, "dy0/dx0 >= 0", (0, 0.4)).status == "holds"
    start, middle, end = model.predict(dt.verify_constraints(model, "convex(y0)", (0, 1)).points)
    assert middle > (start + end) / 2


@pytest.mark.parametrize(("weight", "status"), [(-0.5, "holds"), (-1.5, "violated")])
def test_coincident_kinks_are_summed(weight, status):
    weights = [[[1.0, -1.0], [2.0, -2.0]], [[1.0], [weight]]]
    model = dt.from_weights(weights, [[0.25, -0.25], [0]])
    assert dt.verify_constraints(model, "convex(y0)", (-1, 1)).status == status


def test_jump_of_a_tree_counts_as_a_slope():
    X = np.linspace(0, 1, 20)[:, None]
    model = dt.from_sklearn(DecisionTreeRegressor(max_depth=1).fit(X, X[:, 0] > 0.5))
    assert dt.verify_constraints(model, ["dy0/dx0 >= 0", "0 <= y0 <= 1"], (0, 1)).status == "holds"
    result = dt.verify_constraints(model, "dy0/dx0 <= 100", (0, 1))
    assert result.violation == np.inf
    assert np.diff(model.predict(result.points))[0] > 100 * np.diff(result.points[:, 0])[0]
    assert dt.verify_constraints(model, "concave(y0)", (0, 1)).violation == pytest.approx(0.5)


def test_monotone_boosting_is_proven_and_free_boosting_refuted():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 3))
    y = X[:, 0] + np.sin(5 * X[:, 1]) + 0.3 * rng.normal(size=300)
    for signs, status in ([1, 0, 0], "holds"), (None, "violated"):
        source = HistGradientBoostingRegressor(max_iter=15, monotonic_cst=signs).fit(X, y)
        result = dt.verify_constraints(dt.from_sklearn(source), "dy0/dx0 >= 0", (0, 1))
        assert result.status == status
    assert np.diff(source.predict(result.points))[0] < 0


def test_timeout_is_not_a_proof():
    weights, biases = draw_network(np.random.default_rng(0), [30, 30], 10)
    model = dt.from_weights(weights, biases)
    result = dt.verify_constraints(model, "dy0/dx0 <= 100", (-1, 1), time_limit=0)
    assert (result.status, result.constraint) == ("time_limit", "dy0/dx0 <= 100")
    assert result.counterexample is None
