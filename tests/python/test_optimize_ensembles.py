"""Optima of tree ensembles against the enumeration of their cells."""

import itertools
import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.optimize import linprog
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingClassifier

import difftree as dt

BOUNDS = (np.zeros(3), np.ones(3))


def sample_rows(seed, row_count=150):
    """Rows on a coarse grid, so that the cells of a model are few enough to enumerate."""
    generator = np.random.default_rng(seed)
    X = generator.integers(0, 9, (row_count, 3)) / 8
    y = np.sin(X @ generator.normal(0, 3, (3, 2))) + generator.normal(0, 0.3, (row_count, 2))
    return X, y + 3


def fit_lightgbm(X, y, **options):
    options = {"num_leaves": 6, "min_data_in_leaf": 4, "min_data_per_group": 2} | options
    return lightgbm.train({"verbose": -1, "num_threads": 1} | options, lightgbm.Dataset(X, y), 25)


def enumerate_cells(model):
    """The lower and upper corners of every cell in the unit box, each (cells, inputs)."""
    trees = json.loads(model.native_model_.__getstate__())["tree_ensemble"]["trees"]
    splits = {split for t in trees for split in zip(t["features"], t["thresholds"], strict=True)}
    axes = []
    for j in range(model.n_features_in_):
        thresholds = sorted(value for feature, value in splits if feature == j and 0 <= value < 1)
        axes.append(list(zip([0, *np.nextafter(thresholds, 2)], [*thresholds, 1], strict=True)))
    cells = np.array(list(itertools.product(*axes)))
    return cells[..., 0], cells[..., 1]


def check_optimum(best, expected, tolerance=1e-7):
    assert best.status == "optimal"
    assert best.objective == pytest.approx(expected, abs=tolerance)
    assert best.bound == pytest.approx(expected, abs=1e-5 * max(abs(expected), 1))


@pytest.mark.parametrize("seed", range(6))
def test_optimum_under_input_constraints_matches_enumeration(seed):
    X, y = sample_rows(seed)
    booster = fit_lightgbm(X, y[:, 0], objective=["regression", "poisson"][seed % 2])
    model = dt.from_lightgbm(booster)
    lo, hi = enumerate_cells(model)
    values = booster.predict(lo)
    for constraints, is_feasible in (
        ([], np.full(len(lo), True)),
        (["x0 + 2*x1 - x2 <= 0.21"], lo[:, 0] + 2 * lo[:, 1] - hi[:, 2] <= 0.21),
        (["x0 + x1 + x2 == 1.01"], (lo.sum(1) <= 1.01) & (hi.sum(1) >= 1.01)),
        (["x0^2 + x1 * x2 <= 0.3"], lo[:, 0] ** 2 + lo[:, 1] * lo[:, 2] <= 0.3),
    ):
        for sense, select in (("maximize", np.max), ("minimize", np.min)):
            best = dt.optimize(model, **{sense: 0}, constraints=constraints, bounds=BOUNDS)
            check_optimum(best, select(values[is_feasible]))
            assert booster.predict([best.x])[0] == pytest.approx(best.objective, rel=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_optimum_of_several_outputs_matches_enumeration(seed):
    X, y = sample_rows(seed)
    estimator = xgboost.XGBRegressor(n_estimators=12, max_depth=3, n_jobs=1).fit(X, y)
    model = dt.from_xgboost(estimator)
    lo, hi = enumerate_cells(model)
    a, b = model.predict(lo).T
    limit = np.median(b) + 1e-6
    for objective, constraints, values in (
        ("y0 - 2*y1 + 0.3*x0", [], a - 2 * b + 0.3 * hi[:, 0]),
        ("y0", [f"y1 <= {limit}"], a[b <= limit]),
        ("y1", [f"y1 <= {limit}"], b[b <= limit]),
        (
            "-x0 - x1 - x2",
            [f"{limit} <= y1 <= {limit + 0.2}"],
            -lo.sum(1)[abs(b - limit - 0.1) <= 0.1],
        ),
        ("y0 / y1", [], a / b),
        ("y0 * y1 / (1 + x2)", ["y0 <= 3"], (a * b / (1 + lo[:, 2]))[a <= 3]),
        ("-abs(y0 - y1 - 0.1)", [], -abs(a - b - 0.1)),
    ):
        best = dt.optimize(model, maximize=objective, constraints=constraints, bounds=BOUNDS)
        check_optimum(best, values.max(), 1e-5 if "/" in objective else 1e-7)
    infeasible = dt.optimize(
        model, maximize=0, constraints=[f"y1 >= {b.max() + 1e-6}"], bounds=BOUNDS
    )
    assert infeasible.status == "infeasible"


@pytest.mark.parametrize("seed", range(4))
def test_optimum_of_linear_leaves_is_the_best_corner(seed):
    X, y = sample_rows(seed)
    booster = fit_lightgbm(X, y[:, 0], linear_tree=True)
    model = dt.from_lightgbm(booster)
    lo, hi = enumerate_cells(model)
    corners = np.vstack([np.where(mask, lo, hi) for mask in itertools.product([0, 1], repeat=3)])
    values = booster.predict(corners)
    for objective, expected in (("y0", values), ("x1 - y0", corners[:, 1] - values)):
        best = dt.optimize(model, maximize=objective, bounds=BOUNDS)
        check_optimum(best, expected.max())
        assert booster.predict([best.x])[0] == pytest.approx(best.y[0], rel=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_optimum_over_levels_and_integers_matches_enumeration(seed):
    X, y = sample_rows(seed, 400)
    labels = np.array(list("ahcfedgbi"))

    def make_table(codes):
        metal, fluid = (pd.Categorical(labels[codes[:, j]], labels) for j in (0, 2))
        return pd.DataFrame({"metal": metal, "n": codes[:, 1], "fluid": fluid})

    booster = fit_lightgbm(make_table((8 * X).astype(int)), y[:, 0], cat_smooth=1, cat_l2=0)
    table = make_table(np.array(list(itertools.product(range(9), repeat=3))))
    values, model = booster.predict(table), dt.from_lightgbm(booster)
    for objective, constraints, expected in (
        ("y0", [], values),
        (
            "y0 - 0.05*n",
            ["metal != 'a'", "n >= 1.5"],
            (values - 0.05 * table.n)[(table.metal != "a") & (table.n > 1)],
        ),
        ("n", ["fluid == 'c'", "y0 >= 3"], table.n[(table.fluid == "c") & (values >= 3)]),
    ):
        best = dt.optimize(model, maximize=objective, constraints=constraints, integer=["n"])
        check_optimum(best, expected.max())
        assert model.predict(best.inputs)[0] == best.y[0]


def test_best_category_is_reported_by_label():
    table = pd.DataFrame({"metal": pd.Categorical(["Pt", "Ni", "Pd", "Cu"] * 50)})
    estimator = lightgbm.LGBMRegressor(n_estimators=200, verbose=-1, n_jobs=1)
    model = dt.from_lightgbm(estimator.fit(table, [9, 1, 9, 1] * 50))
    best = dt.optimize(model, maximize=0)
    assert best.objective == pytest.approx(9) and best.inputs["metal"] in ("Pt", "Pd")
    subset = pd.DataFrame({"metal": pd.Categorical(["Cu", "Pd"])})
    assert model.predict(subset) == pytest.approx([1, 9])


@pytest.mark.parametrize("seed", range(2))
def test_optimum_in_the_data_domain_is_the_best_cell_that_meets_it(seed):
    generator = np.random.default_rng(seed)
    centers = np.array([[0.15, 0.2, 0.2], [0.8, 0.85, 0.3], [0.3, 0.8, 0.85]])
    X = np.clip(np.repeat(centers, 100, axis=0) + generator.normal(0, 0.06, (300, 3)), 0, 1)
    forest = ExtraTreesRegressor(4, max_depth=4, random_state=seed).fit(
        X, (X - np.repeat(centers, 100, axis=0)).sum(1)
    )
    model = dt.from_sklearn(forest, X=X)
    domain = model.native_model_.domain
    assert len(domain.regions) > 1
    lo, hi = enumerate_cells(model)
    lo, hi = np.maximum(lo, X.min(0)), np.minimum(hi, X.max(0))
    best = dt.optimize(model, maximize=0)
    assert best.in_domain and forest.predict([best.x])[0] == pytest.approx(best.y[0])
    is_better = (forest.predict(lo) > best.objective + 1e-9) & (lo <= hi).all(1)
    assert is_better.any()
    for cell_lo, cell_hi in zip(lo[is_better], hi[is_better], strict=True):
        for region in domain.regions:
            if (np.minimum(region.G * cell_lo, region.G * cell_hi).sum(1) > region.h).any():
                continue
            G = np.vstack([domain.G.reshape(-1, 3), region.G])
            h = np.r_[domain.h, region.h]
            assert linprog(np.zeros(3), G, h, bounds=np.c_[cell_lo, cell_hi]).status == 2


def test_probability_of_a_classifier_can_be_constrained():
    X, y = sample_rows(0)
    classifier = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(X, y[:, 0] > 3)
    model = dt.from_sklearn(classifier)
    lo, _ = enumerate_cells(model)
    best = dt.optimize(model, minimize="x0 + x1 + x2", constraints=["y0 >= 0.8"], bounds=BOUNDS)
    check_optimum(best, lo.sum(1)[classifier.predict_proba(lo)[:, 1] >= 0.8].min())
    assert classifier.predict_proba([best.x])[0, 1] >= 0.8


def test_optimum_survives_rounding_to_six_digits():
    X, y = sample_rows(0)
    booster = fit_lightgbm(X + 1, y[:, 0])
    best = dt.optimize(dt.from_lightgbm(booster), maximize=0, constraints=["x0 + x1 <= 3.01"])
    assert booster.predict([best.x.round(5)])[0] == best.objective


def test_result_is_independent_of_threads_and_time_limit_keeps_a_valid_bound():
    generator = np.random.default_rng(0)
    X = generator.uniform(size=(600, 6))
    model = dt.from_lightgbm(fit_lightgbm(X, generator.normal(size=600), num_leaves=20))
    one, four = (dt.optimize(model, maximize=0, n_jobs=count) for count in (1, 4))
    assert one.status == "optimal" and np.array_equal(one.x, four.x)
    stopped = dt.optimize(model, maximize=0, time_limit=0)
    assert stopped.status == "time_limit" and stopped.bound >= one.objective
