"""optimize and certify on networks with many units and few inputs, where they bisect boxes."""

import numpy as np
import pytest
from relu_oracles import Network, compute_slopes, make_grid

import difftree as dt


@pytest.mark.parametrize("skip", [False, True])
def test_optimum_of_deep_network_bounds_a_grid(tmp_path, skip):
    model = Network.draw_random(np.random.default_rng(1), [3, 40, 40, 40, 2], skip)
    model = model.to_model(tmp_path)
    y = model.predict(make_grid([-1] * 3, [1] * 3, 40))
    limit = float(np.median(y[:, 1]))
    for constraints, rows in (([], y), ([f"y1 <= {limit!r}"], y[y[:, 1] <= limit])):
        best = dt.optimize(model, maximize=0, constraints=constraints, bounds=(-1, 1))
        assert best.status == "optimal"
        assert rows[:, 0].max() - 1e-12 <= best.objective <= best.bound <= best.objective + 1e-8
    assert best.y[1] <= limit + 1e-10


def make_model_pair(widths, seed):
    """(model, bounds) twice; the second has too many inputs, all but a few unused, for boxes."""
    layers = Network.draw_random(np.random.default_rng(seed), widths).layers
    weights, biases = [W.T for _, W, _, _ in layers], [bias for _, _, bias, _ in layers]
    padded_weights = [np.pad(weights[0], ((0, 17), (0, 0))), *weights[1:]]
    hi = np.pad(np.ones(widths[0]), (0, 17))
    return (
        (dt.from_weights(weights, biases), (-1, 1)),
        (dt.from_weights(padded_weights, biases), (-hi, hi)),
    )


@pytest.mark.parametrize("widths", [(1, 30, 30, 2), (3, 16, 16, 16, 2), (6, 50, 2), (10, 44, 2)])
@pytest.mark.parametrize("constraint", [None, "y1 <= {}", "y1 + x0 == {}"])
def test_optimum_matches_search_without_boxes(widths, constraint):
    pair = make_model_pair(widths, seed=7)
    limit = float(pair[0][0].predict(np.zeros((1, widths[0])))[0, 1])
    constraints = [constraint.format(limit)] if constraint else []
    result, expected = (
        dt.optimize(model, maximize=0, constraints=constraints, bounds=bounds)
        for model, bounds in pair
    )
    assert result.status == expected.status == "optimal"
    assert [result.objective, result.bound] == pytest.approx([expected.objective] * 2, abs=1e-7)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
@pytest.mark.parametrize("widths", [(1, 50, 50, 1), (2, 24, 24, 24, 3), (3, 35, 35, 2)])
def test_constant_matches_search_without_boxes(widths, norm):
    result, expected = (
        dt.certify(model, bounds, norm) for model, bounds in make_model_pair(widths, seed=8)
    )
    assert result.exact
    assert expected.exact
    assert result.lipschitz_upper == pytest.approx(expected.lipschitz_upper, rel=1e-9)


@pytest.mark.parametrize("skip", [False, True])
def test_constrained_optimum_matches_highs(tmp_path, skip):
    network = Network.draw_random(np.random.default_rng(9), [3, 12, 12, 2], skip)
    model = network.to_model(tmp_path)
    limit = float(model.predict(np.zeros((1, 3)))[0, 1])
    forms = np.eye(5)
    expected = network.maximize([-1] * 3, [1] * 3, forms[3], [(forms[4], -np.inf, limit)])
    best = dt.optimize(model, maximize=0, constraints=[f"y1 <= {limit!r}"], bounds=(-1, 1))
    assert [best.objective, best.bound] == pytest.approx([expected] * 2, abs=1e-6)


def test_unreachable_output_is_proven_infeasible(tmp_path):
    model = Network.draw_random(np.random.default_rng(2), [3, 30, 30, 30, 2]).to_model(tmp_path)
    maximum = dt.optimize(model, maximize=1, bounds=(-1, 1)).objective
    for offset, status in ((1e-6, "infeasible"), (-1e-6, "optimal")):
        constraints = [f"y1 >= {maximum + offset!r}"]
        result = dt.optimize(model, minimize="x0", constraints=constraints, bounds=(-1, 1))
        assert result.status == status


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_constant_of_deep_network_bounds_a_grid_and_is_attained(tmp_path, norm):
    model = Network.draw_random(np.random.default_rng(3), [2, 40, 40, 40, 5]).to_model(tmp_path)
    result = dt.certify(model, (-1, 1), norm)
    assert result.exact
    sampled = compute_slopes(model, make_grid([-1] * 2, [1] * 2, 150), norm).max()
    assert sampled <= result.lipschitz_upper * (1 + 1e-10)
    assert compute_slopes(model, result.witness[None], norm)[0] == pytest.approx(
        result.lipschitz_upper
    )


@pytest.mark.parametrize(("input_scale", "output_scale"), [(1e-40, 1e40), (1e40, 1e-40)])
def test_results_are_invariant_to_units_beyond_single_precision(
    tmp_path, input_scale, output_scale
):
    layers = Network.draw_random(np.random.default_rng(4), [2, 30, 30, 30, 1]).layers
    weights, biases = [W.T for _, W, _, _ in layers], [bias for _, _, bias, _ in layers]
    model = dt.from_weights(weights, biases)
    scaled = dt.from_weights(
        [weights[0] / input_scale, *weights[1:-1], weights[-1] * output_scale],
        [*biases[:-1], biases[-1] * output_scale],
    )
    bounds = (-input_scale, input_scale)
    assert dt.optimize(scaled, maximize=0, bounds=bounds).bound / output_scale == pytest.approx(
        dt.optimize(model, maximize=0, bounds=(-1, 1)).bound
    )
    constant = dt.certify(scaled, bounds).lipschitz_upper * input_scale / output_scale
    assert constant == pytest.approx(dt.certify(model, (-1, 1)).lipschitz_upper)


@pytest.mark.parametrize(("objective", "expected"), [("y0", 0), ("x0", 1)])
def test_search_finishes_on_a_plateau(objective, expected):
    layers = Network.draw_random(np.random.default_rng(6), [6, 50, 50, 50, 4]).layers
    # The output is -sum(relu(h + shift)), whose maximum 0 is attained on a large set.
    model = dt.from_weights(
        [*(W.T for _, W, _, _ in layers), -np.ones((4, 1))],
        [*(bias for _, _, bias, _ in layers[:-1]), np.full(4, -1.5), np.zeros(1)],
    )
    best = dt.optimize(model, maximize=objective, constraints=["y0 >= -0.1"], bounds=(-1, 1))
    assert (best.status, best.objective) == ("optimal", pytest.approx(expected, abs=1e-9))


def test_search_finishes_when_many_kinks_coincide():
    # The second layer is 15 copies of relu(h) - relu(-h), with h = x0 + x1 + x2. The first layer's
    # copies of the inputs are always active, and make the network large enough for boxes.
    signs = np.tile([1.0, -1.0], 15)
    model = dt.from_weights(
        [np.tile(np.eye(3), 16), np.outer(np.full(48, 1 / 16), signs), signs[:, None]],
        [np.full(48, 2.0), -6 * signs, np.zeros(1)],
    )
    result = dt.certify(model, (-1, 1))
    assert result.exact
    assert result.lipschitz_upper == pytest.approx(15 * np.sqrt(3))


def test_optimum_is_independent_of_thread_count(tmp_path):
    model = Network.draw_random(np.random.default_rng(5), [4, 40, 40, 40, 1]).to_model(tmp_path)
    one, three = (dt.optimize(model, maximize=0, bounds=(-1, 1), n_jobs=n) for n in (1, 3))
    assert (one.bound, list(one.x)) == (three.bound, list(three.x))
