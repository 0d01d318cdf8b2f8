"""Active constraints, shadow prices and conflicts."""

import json

import numpy as np
import pytest
from export_support import make_step_model
from optimize_support import MODEL_KINDS, make_random_model

import difftree as dt


@pytest.fixture(scope="module")
def identity():
    return dt.from_weights([np.eye(2)], [np.zeros(2)])


def get_prices(result):
    return {active.text: active.shadow_price for active in result.active_constraints}


def test_prices_of_linear_program(identity):
    constraints = ["y0 + 2*y1 <= 4", "-1 <= y0 - y1 <= 9"]
    result = dt.optimize(identity, "3*y0 + 2*y1", None, constraints, (0, 3))
    assert get_prices(result) == pytest.approx({"y0 + 2*y1 <= 4": 1, "x0 <= 3": 2})
    assert [active.kind for active in result.active_constraints] == ["constraint", "bound"]
    result = dt.optimize(identity, None, "3*y0 - y1", constraints, {"x0": (1, 1), "x1": (0, 9)})
    assert get_prices(result) == pytest.approx({"y0 + 2*y1 <= 4": -0.5, "x0 == 1": 3.5})


def test_price_refers_to_limit_on_either_side(identity):
    for text in ("1 <= y0 <= 2", "y0 >= 1", "2 >= y0 >= 1"):
        result = dt.optimize(identity, None, "5*y0 + y1^2", text, (-3, 3))
        assert get_prices(result) == pytest.approx({text: 5})


def test_integer_bound_has_no_price(identity):
    result = dt.optimize(identity, "y0 + y1", bounds=(0, 2.5), integer="x0")
    assert get_prices(result) == pytest.approx({"x0 <= 2": np.nan, "x1 <= 2.5": 1}, nan_ok=True)


@pytest.mark.parametrize("kind", MODEL_KINDS)
@pytest.mark.parametrize("objective", ["y0", "y0 * (3 + x0) - abs(x1)"])
@pytest.mark.parametrize("seed", range(4))
def test_price_equals_finite_difference(kind, objective, seed, tmp_path):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng, kind, 3, tmp_path)

    def solve(limit):
        return dt.optimize(model, objective, None, f"y1 + x2 == {limit!r}", (-1, 1))

    point = rng.uniform(-1, 1, 3)
    limit = float(model.predict([point])[0, 1] + point[2])
    result, step = solve(limit), 1e-4
    slopes = [(solve(limit + s).objective - result.objective) / s for s in (-step, step)]
    price = result.active_constraints[0].shadow_price
    assert min(slopes) - 0.02 <= price <= max(slopes) + 0.02


def test_conflict_is_minimal(identity):
    constraints = ["y0 >= 0", "y0 + y1 >= 3", "y1 <= 5", "y0 <= 1", "y0*y1 <= 9", "y1 <= 1"]
    result = dt.optimize(identity, 0, None, constraints, (-9, 9))
    assert result.conflict == ["y0 + y1 >= 3", "y0 <= 1", "y1 <= 1"]
    assert "conflict=['y0 + y1 >= 3'" in repr(result)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_random_conflict_is_infeasible_and_minimal(kind, tmp_path):
    rng = np.random.default_rng(0)
    model = make_random_model(rng, kind, 2, tmp_path)
    centre = model.predict([[0, 0]])[0]
    constraints = [
        f"{a:.2f}*(y0 - {centre[0]:.2f}) + {b:.2f}*(y1 - {centre[1]:.2f}) + {c:.2f}*x0 >= 0.1"
        for a, b, c in rng.normal(size=(30, 3))
    ]
    conflict = dt.optimize(model, 0, None, constraints, (-1, 1)).conflict
    assert dt.optimize(model, 0, None, conflict, (-1, 1)).status == "infeasible"
    for removed in conflict:
        others = [text for text in conflict if text != removed]
        assert dt.optimize(model, 0, None, others, (-1, 1)).status == "optimal"


def test_domain_is_reported_as_active_and_as_conflict():
    X = np.random.default_rng(0).uniform(0, 1, (600, 2))
    X = X[X.sum(axis=1) <= 1]
    model = dt.CartRegressor(2).fit(X, X[:, 0])
    assert "the data domain" in get_prices(dt.optimize(model, "x0 + x1"))
    result = dt.optimize(model, 0, None, ["x0 <= 2", "x0 + x1 >= 1.8"])
    assert result.conflict == ["x0 + x1 >= 1.8", "the data domain"]
    assert result.feasible_outside_domain


def test_command_explains_result(identity, run, tmp_path):
    identity.save(tmp_path / "m.json")
    arguments = ["optimize", "m.json", "--maximize", "y0 * y1", "--bound", "0:1", "--subject-to"]
    text = run(*arguments, "3*y0 <= 1").stdout
    assert "x0  0.333333\n" in text and "3*y0 <= 1  shadow price 0.3333\n" in text
    result = json.loads(run(*arguments, "3*y0 <= 1", "--json").stdout)
    assert result["x"]["x0"] == pytest.approx(1 / 3, abs=1e-11)
    assert result["active_constraints"][0]["shadow_price"] == pytest.approx(1 / 3)
    assert "conflicting constraints\n  y0 >= 2\n" in run(*arguments, "y0 >= 2", code=3).stdout


def test_printed_input_stays_on_its_side_of_split(run, tmp_path):
    model = make_step_model()
    model.save(tmp_path / "m.json")
    text = run("optimize", "m.json", "--maximize", "y0").stdout
    printed = float(text.split("inputs\n")[1].split()[1])
    assert model.predict([[printed]])[0] == pytest.approx(1.5)
