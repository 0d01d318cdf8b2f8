"""Exports, certificates, seminorms and the import command for tree ensembles."""

import ctypes
import itertools
import subprocess

import lightgbm
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import xgboost
from export_support import FILE_SOLVERS, get_values, solve, solve_file
from numpy.testing import assert_allclose, assert_array_equal
from test_optimize_ensembles import BOUNDS, enumerate_cells, fit_lightgbm, sample_rows

import difftree as dt

X, Y = sample_rows(0)


def fit_small_booster(table=X, **options):
    options = {"verbose": -1, "num_leaves": 5, "min_data_per_group": 2, "num_threads": 1} | options
    return lightgbm.train(options, lightgbm.Dataset(table, Y[:, 0]), 6)


def make_labelled_table():
    labels = np.array(list("ahcfedgbi"))[(8 * X[:, 1]).astype(int)]
    return pd.DataFrame({"a": X[:, 0], "metal": pd.Categorical(labels), "b": X[:, 2]})


@pytest.mark.parametrize("solver", FILE_SOLVERS)
@pytest.mark.parametrize("has_linear_leaves", [False, True])
def test_milp_optimum_matches_optimize_and_the_source_predict(tmp_path, solver, has_linear_leaves):
    booster = fit_small_booster(linear_tree=has_linear_leaves)
    model = dt.from_lightgbm(booster)
    for problem in (
        {"maximize": "y0", "constraints": ["x0 + x1 + x2 <= 0.9"]},
        {"minimize": "y0 + 0.1*x0 - 0.1*x1 - 0.1*x2"},
    ):
        objective, x, y = solve_file(model, tmp_path / "model.lp", solver, **problem)
        assert objective == pytest.approx(dt.optimize(model, **problem).objective, abs=1e-4)
        assert booster.predict([x]) == pytest.approx(y, abs=1e-4)


def test_pyomo_block_reproduces_several_outputs_at_fixed_inputs():
    estimator = xgboost.XGBRegressor(n_estimators=5, max_depth=3, n_jobs=1).fit(X, Y)
    model, parent = dt.from_xgboost(estimator, X=X), pyo.ConcreteModel()
    block = dt.export.to_pyomo(model, parent, domain="box")
    # XGBoost splits within 1e-7 of the training values.
    for point in [*X[:10], *X[:3] * 0.9 + 0.01]:
        for j, value in enumerate(point):
            block.x[j].fix(value)
        solve(parent, block.y[0] - block.y[1])
        assert_allclose(get_values(block.y), estimator.predict(point[None])[0], atol=1e-5)


def test_milp_with_levels_and_a_link_matches_optimize(tmp_path):
    model = dt.from_lightgbm(fit_small_booster(make_labelled_table(), objective="poisson"))
    problem = {
        "maximize": "a + b",
        "constraints": [
            f"y0 >= {np.quantile(model.predict(make_labelled_table()), 0.8) - 1e-4}",
            "metal != 'a'",
        ],
    }
    dt.export.to_lp(model, tmp_path / "model.lp", **problem)
    objective, _ = FILE_SOLVERS["highs"](tmp_path / "model.lp")
    assert objective == pytest.approx(dt.optimize(model, **problem).objective, abs=1e-4)


def test_c_header_equals_predict_at_the_thresholds(tmp_path):
    model = dt.from_lightgbm(fit_small_booster(make_labelled_table(), linear_tree=True))
    dt.export.to_c(model, tmp_path / "trees.h")
    (tmp_path / "main.c").write_text(
        '#include "trees.h"\n'
        "void evaluate(const double *x, double *y) {\n"
        "  trees_predict(x, y);\n  trees_jacobian(x, y + 1);\n}\n"
    )
    options = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *options, "main.c", "-o", "trees.so"], cwd=tmp_path, check=True)
    evaluate = ctypes.CDLL(str(tmp_path / "trees.so")).evaluate
    rows = np.vstack(enumerate_cells(model))
    rows[:, 1] = np.arange(len(rows)) % 9
    results = np.empty((len(rows), 4))
    for row, result in zip(rows, results, strict=True):
        evaluate(row.ctypes, result.ctypes)
    table = pd.DataFrame(rows, columns=model.input_names_)
    table["metal"] = np.array(list("abcdefghi"))[rows[:, 1].astype(int)]
    assert_array_equal(results, np.c_[model.predict(table), model.predict_jacobian(table)])


@pytest.mark.parametrize(
    "options",
    [{}, {"linear_tree": True}, {"objective": "poisson"}, {"objective": "cross_entropy"}],
)
def test_largest_jump_matches_enumeration(options):
    booster = fit_lightgbm(X, Y[:, 0] / 5, **options)
    model = dt.from_lightgbm(booster)
    lo, hi = enumerate_cells(model)
    corners = np.vstack([np.where(mask, lo, hi) for mask in itertools.product([0, 1], repeat=3)])

    def compute_jumps(points):
        steps = [np.clip(np.nextafter(points, points + axis), 0, 1) for axis in np.eye(3)]
        return np.abs([booster.predict(step) - booster.predict(points) for step in steps])

    certificate = dt.certify(model, bounds=BOUNDS)
    assert certificate.exact and certificate.lipschitz_lower == np.inf
    assert certificate.max_jump[0] == pytest.approx(compute_jumps(corners).max(), rel=1e-5)
    assert compute_jumps(certificate.jump_at).max() == pytest.approx(certificate.max_jump[0])
    slopes = np.linalg.norm(model.predict_jacobian(lo), axis=1)
    assert slopes.max() <= certificate.slope_between_jumps <= 2 * slopes.max()


def test_jump_is_searched_over_the_levels_and_absent_within_one_cell():
    model = dt.from_lightgbm(fit_small_booster(make_labelled_table()))
    jumps = [dt.certify(model, bounds={"metal": label}).max_jump[0] for label in "abcdefghi"]
    assert dt.certify(model).max_jump[0] == pytest.approx(max(jumps))
    assert dt.certify(model, bounds={"a": (0.5, 0.51), "b": (0.5, 0.51)}).lipschitz_upper == 0


def test_certificate_of_a_logistic_model_includes_its_link():
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression().fit(X, X[:, 0] + X[:, 1] > 1)
    certificate = dt.certify(dt.from_sklearn(estimator, X=X))
    assert certificate.lipschitz_upper == pytest.approx(np.linalg.norm(estimator.coef_) / 4)
    assert certificate.lipschitz_lower == pytest.approx(certificate.lipschitz_upper, rel=1e-2)


def test_total_variation_along_one_input_is_the_sum_of_the_jumps():
    booster = fit_small_booster()
    line = np.c_[np.linspace(0, 1, 9), np.full((9, 2), 0.5)]
    result = dt.sobolev.seminorms(dt.from_lightgbm(booster), bounds=(line[0], line[-1]))
    assert result.total_variation == pytest.approx(np.abs(np.diff(booster.predict(line))).sum())


def test_import_command_writes_a_model_that_predicts_like_the_source(tmp_path):
    def run_command(*arguments):
        return subprocess.run(
            ["difftree", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    table = make_labelled_table()
    table.assign(cost=Y[:, 0]).iloc[:, ::-1].to_csv(tmp_path / "rows.csv", index=False)
    estimator = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1)
    estimator.fit(table, Y[:, 0]).save_model(tmp_path / "source.json")
    booster = fit_small_booster(table)
    booster.save_model(tmp_path / "source.txt")
    for name, source in (("source.json", estimator), ("source.txt", booster)):
        result = run_command(
            "import", name, "-o", "model.json", "--data", "rows.csv", "--target", "cost"
        )
        assert result.returncode == 0, result.stderr
        model = dt.load(tmp_path / "model.json")
        assert_allclose(model.predict(table), source.predict(table), rtol=1e-6)
        assert model.in_domain(table).all()
        for arguments in (["optimize", "--maximize", "cost"], ["certify"], ["info"]):
            result = run_command(arguments[0], "model.json", *arguments[1:])
            assert result.returncode == 0, result.stderr
    result = run_command("import", "rows.csv", "-o", "other.json")
    assert result.returncode == 2 and "neither a LightGBM" in result.stderr
