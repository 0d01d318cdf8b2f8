"""optimize on hinge models and networks, against HiGHS, grids and SciPy."""

import numpy as np
import pytest
from relu_oracles import Network, make_grid
from scipy.optimize import minimize

import difftree as dt

TRIAL_COUNT = 18


def format_expression(form, inputs):
    names = [f"x{j}" for j in range(inputs)] + [f"y{k}" for k in range(len(form) - inputs)]
    return " ".join(f"{c:+.17g}*{name}" for c, name in zip(form, names, strict=True))


@pytest.mark.parametrize("integers", [False, True])
@pytest.mark.parametrize("skip", [False, True])
def test_constrained_optimum_matches_highs(tmp_path, skip, integers):
    rng = np.random.default_rng(2 * skip + integers)
    statuses = set()
    for trial in range(TRIAL_COUNT):
        p = rng.integers(1, 5)
        network = Network.draw_random(rng, [p, *rng.integers(2, 5, trial % 4), 2], skip, integers)
        model = network.to_model(tmp_path)
        lo, hi = -np.ones(p), np.ones(p)
        if trial % 5 == 4:
            lo[0] = hi[0] = 0.5
        objective, capped, pinned = rng.integers(-2, 3, (3, p + 2)) + np.eye(3, p + 2, p)
        cap, level = rng.integers(-3, 4, 2) / 2
        rows = [(capped, -np.inf, cap), (pinned, level, level)][: trial % 3]
        texts = [
            f"{format_expression(capped, p)} <= {cap}",
            f"{format_expression(pinned, p)} == {level}",
        ]
        result = dt.optimize(
            model,
            maximize=format_expression(objective, p),
            constraints=texts[: len(rows)],
            bounds=(lo, hi),
        )
        expected = network.maximize(lo, hi, objective, rows)
        statuses.add(result.status)
        if np.isinf(expected):
            assert result.status == "infeasible"
            continue
        assert result.status == "optimal"
        assert result.objective == pytest.approx(expected, abs=1e-6)
        assert 0 <= result.bound - result.objective < 1e-8
        assert np.array_equal(model.predict([result.x])[0], result.y)
        assert np.all((lo <= result.x) & (result.x <= hi))
        for form, low, high in rows:
            assert low - 1e-9 <= form @ np.append(result.x, result.y) <= high + 1e-9
    assert statuses == {"optimal", "infeasible"}


def test_gap_closes_when_lp_violates_phase_of_stable_unit(tmp_path):
    network = Network.draw_random(np.random.default_rng(806), [3, 4, 4, 2], skip=True)
    cap = -0.9690556356544779
    result = dt.optimize(
        network.to_model(tmp_path),
        maximize="y0",
        constraints=[f"y1 <= {cap}", "-0.3 <= x0 - x1 <= 0.3"],
        bounds=(-1, 1),
    )
    unit = np.eye(5)
    rows = [(unit[4], -np.inf, cap), (unit[0] - unit[1], -0.3, 0.3)]
    expected = network.maximize(-np.ones(3), np.ones(3), unit[3], rows)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, abs=1e-6)
    assert 0 <= result.bound - result.objective < 1e-8


def test_active_inequality_holds_exactly(tmp_path):
    rng = np.random.default_rng(5)
    for band in [0, 0, 0, 0.3, 0.3]:
        model = Network.draw_random(rng, [3, 12, 2], band=band).to_model(tmp_path)
        cap = float(np.median(model.predict(rng.uniform(-1, 1, (50, 3)))[:, 1]))
        result = dt.optimize(
            model, maximize="y1 + 0.01*y0", constraints=[f"y1 <= {cap}"], bounds=(-1, 1)
        )
        assert cap - 1e-6 < result.y[1] <= cap


@pytest.mark.parametrize("hidden", [(10,), (5, 4)])
def test_smooth_network_optimum_matches_grid_and_slsqp(tmp_path, hidden):
    rng = np.random.default_rng(1)
    X = make_grid([-1, -1], [1, 1], 60)
    for trial in range(TRIAL_COUNT // 3):
        model = Network.draw_random(rng, [2, *hidden, 2], skip=True, band=0.6).to_model(tmp_path)
        Y = model.predict(X)
        level = float(np.median(Y[:, 1]))
        kind = ["", "<=", "=="][trial % 3]
        rows = [f"y1 {kind} {level}"] if kind else []
        result = dt.optimize(model, minimize="y0", constraints=rows, bounds=(-1, 1))
        violation = {"": 0, "<=": np.maximum(Y[:, 1] - level, 0), "==": np.abs(Y[:, 1] - level)}[
            kind
        ]
        scipy_constraint = {
            "type": "eq" if kind == "==" else "ineq",
            "fun": lambda x, m=model, c=level: c - m.predict([x])[0, 1],
        }
        local = minimize(
            lambda x, m=model: m.predict([x])[0, 0],
            X[np.argmin(Y[:, 0] + 20 * violation)],
            method="SLSQP",
            bounds=[(-1, 1)] * 2,
            constraints=[scipy_constraint] if kind else [],
            tol=1e-11,
        )
        assert result.status == "optimal"
        assert result.objective - 1e-4 < result.bound <= result.objective
        if local.success:
            assert result.objective <= local.fun + 1e-7
        if kind:
            assert result.y[1] <= level + 1e-10
            assert kind == "<=" or result.y[1] >= level - 1e-10


def test_optimum_is_invariant_to_input_and_output_scaling():
    rng = np.random.default_rng(3)
    W, b, v = rng.normal(size=(2, 9)), rng.normal(size=9), rng.normal(size=(9, 1))
    plain = dt.optimize(dt.from_weights([W, v], [b, [0]]), maximize=0, bounds=(-1, 1))
    unit, origin = np.array([1e-9, 1e4]), np.array([0, 1e8])
    scaled = dt.from_weights([W / unit[:, None], v * 1e-12], [b - origin / unit @ W, [0]])
    result = dt.optimize(scaled, maximize=0, bounds=(origin - unit, origin + unit))
    assert result.objective == pytest.approx(1e-12 * plain.objective, rel=1e-8)
    assert result.bound == pytest.approx(result.objective, rel=1e-7)


def test_optimize_finds_narrow_spike():
    model = dt.from_weights(
        [np.ones((1, 3)), [[1e8], [-2e8], [1e8]]], [-0.3 + np.array([1e-8, 0, -1e-8]), [0]]
    )
    result = dt.optimize(model, maximize=0, bounds=(-1, 1))
    assert result.objective == pytest.approx(1, abs=1e-6)
    assert result.x[0] == pytest.approx(0.3)


def test_optimum_is_independent_of_thread_count(tmp_path):
    model = Network.draw_random(np.random.default_rng(0), [3, 100, 1]).to_model(tmp_path)
    one, three = (dt.optimize(model, maximize=0, bounds=(-1, 1), n_jobs=n) for n in (1, 3))
    assert (one.status, one.bound, list(one.x)) == ("optimal", three.bound, list(three.x))
    assert one.objective >= model.predict(make_grid([-1] * 3, [1] * 3, 25)).max() - 1e-12


@pytest.mark.parametrize("seconds", [0, 0.1])
def test_network_bound_is_valid_at_time_limit(tmp_path, seconds):
    rng = np.random.default_rng(0)
    model = Network.draw_random(rng, [12, 80, 80, 80, 1]).to_model(tmp_path)
    result = dt.optimize(model, maximize=0, bounds=(-1, 1), time_limit=seconds)
    assert result.status == "time_limit"
    assert model.predict(rng.uniform(-1, 1, (2000, 12))).max() < result.bound < np.inf
    assert result.objective == model.predict([result.x])[0]


def test_network_optimum_is_in_data_domain():
    rng = np.random.default_rng(0)
    along = rng.uniform(-1, 1, 400)
    X = np.column_stack([along, along + rng.uniform(-0.1, 0.1, 400)])
    model = dt.HingeRegressor(4, random_state=0).fit(X, X[:, 0] - X[:, 1] - np.abs(along))
    result = dt.optimize(model, maximize=0)
    assert model.in_domain([result.x])[0]
    assert model.predict(X).max() <= result.objective < 0.3
    assert dt.optimize(model, maximize=0, domain="box").objective > 0.5


@pytest.mark.parametrize("smoothness", [0, 1])
def test_hybrid_model_optimum_dominates_grid(smoothness):
    X = make_grid([-1, -1], [1, 1], 16)
    Y = np.column_stack([np.sin(2 * X[:, 0]) + X[:, 1] ** 2, np.cos(2 * X.sum(axis=1))])
    model = dt.DifferentiableTreeRegressor(
        depth=3, n_epochs=30, leaf_type="affine", tied_splits=True, random_state=0
    ).fit(X, Y)
    model.harden(X, Y, continuous=[0], smoothness=smoothness)
    dense = model.predict(make_grid([-1, -1], [1, 1], 200))
    for objective, values in [("y0", dense[:, 0]), ("y0 - 2*y1", dense[:, 0] - 2 * dense[:, 1])]:
        result = dt.optimize(model, minimize=objective, constraints=["y1 <= 0.2"])
        sampled = values[dense[:, 1] <= 0.2].min()
        assert sampled - 0.1 < result.objective <= sampled + 1e-9
        assert result.y[1] <= 0.2
        assert 0 <= result.objective - result.bound < 1e-5


@pytest.mark.parametrize("seed", range(4))
def test_optimum_on_a_cut_is_in_the_domain(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (200, 1)) + rng.uniform(-0.1, 0.1, (200, 2))
    model = dt.HingeRegressor(n_hinges=2, random_state=0).fit(X, np.abs(X[:, 0]) + 3 * X @ [1, -1])
    best = dt.optimize(model, maximize=0)
    assert abs(best.x[0] - best.x[1]) < 0.25
    assert model.in_domain([best.x])[0]
