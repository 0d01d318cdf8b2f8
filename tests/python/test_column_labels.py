"""Arguments that carry labels are matched to a model's columns by label."""

import itertools

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from export_support import solve
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

import difftree as dt
from difftree import export

INPUTS = ["Steam", "Air", "Fuel"]
POINT = {"Steam": 1.0, "Air": 2.0, "Fuel": 3.0}
ORDERS = list(itertools.permutations(INPUTS))


@pytest.fixture(scope="module")
def table():
    table = pd.DataFrame(np.random.default_rng(0).uniform(0, [4, 5, 6], (80, 3)), columns=INPUTS)
    return table.assign(duty=table @ [100, 10, 1], loss=table["Air"], note="text")


@pytest.fixture(scope="module")
def model(table):
    return dt.fit_surrogate(table[INPUTS], table[["duty", "loss"]], binaries=2, random_state=0)


@pytest.mark.parametrize("order", ORDERS)
def test_pyomo_variables_are_matched_by_label(model, order):
    for labels in (order, [name.lower() for name in order], [*order, "water"]):
        m = pyo.ConcreteModel()
        m.x, m.y = pyo.Var(labels), pyo.Var(["LOSS", "Duty"])
        block = export.to_pyomo(model, m, m.x, m.y)
        for label, name in zip(labels, order, strict=False):
            m.x[label].fix(POINT[name])
            assert block.x[name] is block.x[INPUTS.index(name)] is m.x[label]
        assert solve(m, m.y["Duty"]) == pytest.approx(123, abs=0.1)
        assert block.y["loss"].value == pytest.approx(2, abs=0.01)


def test_pyomo_labels_that_match_partly_or_ambiguously_are_rejected(model):
    m = pyo.ConcreteModel()
    m.partial, m.twice = (
        pyo.Var(["air", "fuel", "vapour"]),
        pyo.Var(["air", "AIR", "fuel", "steam"]),
    )
    m.air, m.fuel, m.steam = pyo.Var(), pyo.Var(), pyo.Var()
    for x, message in [
        (m.partial, r"lack the columns \['Steam'\]"),
        (m.twice, "one to one"),
        ([m.air, m.fuel, m.steam], "reorder the list"),
    ]:
        with pytest.raises(ValueError, match=message):
            export.to_pyomo(model, m, x)
    block = export.to_pyomo(model, m, {2: m.fuel, 0: m.steam, 1: m.air})
    assert [variable.name for variable in block.x.values()] == ["steam", "air", "fuel"]
    with pytest.raises(KeyError, match="Water"):
        block.x["Water"]


@pytest.mark.parametrize("order", ORDERS)
def test_predict_selects_columns_by_name(model, table, order):
    expected, shuffled = model.predict(table[INPUTS].to_numpy()), table[["note", *order, "loss"]]
    for X in (
        shuffled,
        shuffled[list(order)],
        shuffled.to_dict("list"),
        shuffled.to_dict("records"),
    ):
        np.testing.assert_array_equal(model.predict(X), expected)
    for row in (shuffled.iloc[0], shuffled.iloc[0].to_dict()):
        np.testing.assert_allclose(model.predict(row), expected[:1])
    assert model.in_domain(shuffled).all()
    assert model.score(shuffled, table[["loss", "duty"]]) > 0.999


def test_predict_accepts_inputs_of_optimum(model):
    best = dt.optimize(model, maximize="duty")
    np.testing.assert_array_equal(model.predict(best.inputs), [best.y])


def test_missing_or_repeated_column_is_named(model, table):
    for X in (
        table.drop(columns="Air"),
        table.rename(columns={"Air": "air"}),
        {"Steam": 1, "Fuel": 1},
    ):
        with pytest.raises(ValueError, match=r"X has .* lack the columns \['Air'\]"):
            model.predict(X)
    with pytest.raises(ValueError, match="one to one"):
        model.predict(table[[*INPUTS, "Air"]])
    with pytest.raises(ValueError, match="the model's inputs are"):
        model.predict(table[INPUTS].set_axis(list("abc"), axis=1))


@pytest.mark.parametrize("order", ORDERS)
def test_series_bounds_are_matched_by_label(model, order):
    hi = pd.Series(POINT)[list(order)]
    assert dt.optimize(model, maximize="duty", bounds=(hi / 2, hi)).inputs == pytest.approx(POINT)
    block = export.to_pyomo(model, bounds=(hi / 2, hi))
    assert {name: block.x[name].ub for name in INPUTS} == POINT


def test_model_without_names_takes_labelled_columns_in_order():
    model = dt.from_weights([[[100], [10], [1]]], [[0]])
    assert model.predict(pd.DataFrame([[1, 2, 3]], columns=["x1", "x2", "x3"])) == [123]
    assert model.predict(pd.DataFrame([[3, 2, 1]], columns=["x2", "x1", "x0"])) == [123]


def test_estimator_follows_scikit_learn_contract_after_fit(table):
    check_dataframe_column_names_consistency("CartRegressor", dt.CartRegressor())
    estimator = dt.CartRegressor().fit(table[INPUTS], table["duty"])
    np.testing.assert_array_equal(estimator.predict(table), estimator.predict(table[INPUTS]))
