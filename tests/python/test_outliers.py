"""Sentinels and gross outliers are left out and named; real features of a table are kept."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import difftree as dt

pytestmark = pytest.mark.filterwarnings("ignore::difftree.OutlierWarning")

INPUT_NAMES, OUTPUT_NAMES = ["temperature", "residence", "feed"], ["A", "B", "C"]


def simulate_reactor(temperature, residence, feed):
    k1 = 2.0 * np.exp(-6000 * (1 / temperature - 1 / 350))
    k2 = 0.3 * np.exp(-8000 * (1 / temperature - 1 / 350))
    a = 2 * feed / (1 + np.sqrt(1 + 4 * k1 * residence * feed))
    b = (feed - a) / (1 + k2 * residence)
    return np.column_stack([a, b, feed - a - b])


def make_reactor_table(row_count, seed):
    X = np.random.default_rng(seed).uniform([310, 0.2, 0.5], [390, 6, 3], (row_count, 3))
    return pd.DataFrame(np.c_[X, simulate_reactor(*X.T)], columns=INPUT_NAMES + OUTPUT_NAMES)


def compute_response(X):
    return 3 + np.sin(3 * X[:, 0]) + X[:, -1] ** 2


def find_outlier_cells(X, y, **options):
    model = dt.CartRegressor(depth=0).fit(X, y, **options)
    return [(cell["row"], cell["column"]) for cell in model.outliers_]


@pytest.mark.parametrize("column", ["temperature", "feed", "B", "C"])
@pytest.mark.parametrize("value", [-999, 9999, -999.25, -9999.9, 1e30, -3.4e38, 1e300, 65535])
def test_sentinel_cells_are_named(column, value):
    for seed, (row_count, bad_count) in enumerate([(12, 1), (60, 3), (600, 1), (600, 120)]):
        table = make_reactor_table(row_count, seed)
        rows = np.sort(np.random.default_rng(seed).choice(row_count, bad_count, replace=False))
        table.loc[rows, column] = value
        expected = [(row, column) for row in rows]
        assert find_outlier_cells(table[INPUT_NAMES], table[OUTPUT_NAMES]) == expected


@pytest.mark.parametrize(("row_count", "input_count"), [(150, 2), (600, 3), (600, 8), (20000, 4)])
@pytest.mark.parametrize("noise", [0.0, 0.03])
@pytest.mark.parametrize("factor", [10, 0.1])
def test_slipped_decimal_points_are_named(row_count, input_count, noise, factor):
    exact_count = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 1, (row_count, input_count))
        y = compute_response(X) + noise * rng.normal(size=row_count)
        X[:, 1] += 4
        X[7, 1] *= factor
        y[[20, 90]] *= factor
        exact_count += find_outlier_cells(X, y) == [(7, "x1"), (20, "y0"), (90, "y0")]
    assert exact_count >= 7  # Two wrong rows can be nearest neighbours by chance.


def test_slipped_decimal_point_in_factorial_design_is_named():
    X = np.stack(np.meshgrid([300.0, 350, 400], [1, 2, 3], [5, 6, 7]), -1).reshape(-1, 3)
    y = X[:, 0] / 100 + X[:, 1] * X[:, 2]
    for row, column in [(4, 0), (13, 1), (20, 2)]:
        corrupted = X.copy()
        corrupted[row, column] *= 10
        assert find_outlier_cells(corrupted, y) == [(row, f"x{column}")]


def add_narrow_peak(X, rng):
    distances = ((X - X[0]) ** 2).sum(axis=1)
    return X, compute_response(X) + 5 * np.exp(-1.5 * distances / np.sort(distances)[6])


def add_noise(draw):
    return lambda X, rng: (X, compute_response(X) + draw(rng, len(X)))


def add_input(draw, effect):
    def make_table(X, rng):
        values = draw(rng, len(X))
        return np.c_[X, values], compute_response(X) + effect(values)

    return make_table


VALID_TABLES = {
    "normal_noise": add_noise(lambda rng, n: 0.1 * rng.normal(size=n)),
    "student_t_noise": add_noise(lambda rng, n: 0.1 * rng.standard_t(3, n)),
    "lognormal_noise": add_noise(lambda rng, n: rng.lognormal(size=n)),
    "narrow_peak": add_narrow_peak,
    "step": lambda X, rng: (X, compute_response(X) + 5 * (X.mean(axis=1) > 0.6)),
    "thin_slab": lambda X, rng: (X, compute_response(X) + 5 * (X[:, 0] >= np.sort(X[:, 0])[-3])),
    "pole": lambda X, rng: (X, 1 / X[:, 0] + X[:, -1]),
    "decades": lambda X, rng: (X, 10 ** (4 * X[:, 0] + 2 * X[:, -1])),
    "counts": lambda X, rng: (X, rng.poisson(0.3 + X[:, 0])),
    "lognormal_input": add_input(lambda rng, n: rng.lognormal(0, 2, n), np.log),
    "log_spaced_levels": add_input(
        lambda rng, n: 10.0 ** rng.choice(5, n, p=[0.4, 0.3, 0.2, 0.09, 0.01]), np.log
    ),
    "rare_level": add_input(lambda rng, n: np.r_[[50] * 3, rng.integers(1, 4, n - 3)], np.sin),
    "single_far_run": add_input(lambda rng, n: np.r_[20, rng.uniform(1, 3, n - 1)], np.sqrt),
    "percentages": add_input(lambda rng, n: rng.choice([90, 95, 99, 99.9], n), np.sqrt),
}


@pytest.mark.parametrize("kind", VALID_TABLES)
def test_valid_tables_keep_their_rows(kind):
    shapes = [(60, 1), (60, 3), (300, 2), (300, 5), (1000, 3), (1000, 8)]
    flagged_count = 0
    for seed, shape in enumerate(shapes * 10):
        rng = np.random.default_rng(seed)
        flagged_count += bool(find_outlier_cells(*VALID_TABLES[kind](rng.random(shape), rng)))
    # The tests are statistical, and these tables have a true value in an extreme tail.
    is_extreme = kind in ("student_t_noise", "lognormal_noise", "narrow_peak", "pole")
    assert flagged_count <= (4 if is_extreme else 1 if kind == "single_far_run" else 0)


REGRESSORS = {
    "surrogate": lambda X, y, **options: dt.fit_surrogate(X, y, 3, random_state=0, **options),
    "hinges": dt.HingeRegressor(2, random_state=0).fit,
    "network": dt.ReluNetworkRegressor((2,), random_state=0).fit,
    "soft_tree": dt.DifferentiableTreeRegressor(2, random_state=0).fit,
    "hardened_tree": dt.DifferentiableTreeRegressor(
        2, leaf_type="affine", hardening=True, random_state=0
    ).fit,
    "forest": dt.DifferentiableForestRegressor(3, random_state=0).fit,
    "cart": dt.CartRegressor().fit,
    "smoother": dt.SobolevSmoother().fit,
}


@pytest.mark.parametrize("kind", REGRESSORS)
def test_regressor_equals_fit_without_the_bad_rows(kind):
    rng, fit = np.random.default_rng(0), REGRESSORS[kind]
    X = rng.uniform(0, 1, (200, 1))
    y = compute_response(X) + 0.02 * rng.normal(size=200)
    grid, bad_rows = np.linspace(0, 1, 50)[:, None], [3, 50, 120]
    expected = fit(np.delete(X, bad_rows, axis=0), np.delete(y, bad_rows)).predict(grid)
    X[3], y[50], y[120] = -999, 1e300, 10 * y[120]
    with pytest.warns(dt.OutlierWarning, match=r"3 rows.*row 3: 'x0' = -999.*row 120") as record:
        model = fit(X, y)
    assert [warning.filename for warning in record] == [__file__]
    assert [cell["reason"] for cell in model.outliers_] == ["sentinel", "sentinel", "residual"]
    assert model.outliers_[2]["expected"] == pytest.approx(y[120] / 10, abs=0.1)
    assert model.x_min_[0] >= 0
    assert model.y_std_[0] < 1
    np.testing.assert_allclose(model.predict(grid), expected, atol=1e-9)
    assert pickle.loads(pickle.dumps(model)).outliers_ == model.outliers_
    y[50] = 3.5
    assert fit(X, y, keep_rows=True).x_min_[0] == -999


@pytest.mark.parametrize(
    ("seed", "row_count", "column", "scale", "offset"),
    [(0, 600, "B", 10, 2), (1, 300, "temperature", 0, -999)],
)
def test_optimum_ignores_a_bad_cell(seed, row_count, column, scale, offset):
    table = make_reactor_table(row_count, seed)
    table.loc[100, column] = scale * table.loc[100, column] + offset
    model = dt.fit_surrogate(table[INPUT_NAMES], table[OUTPUT_NAMES], 16, random_state=seed)
    assert [(cell["row"], cell["column"]) for cell in model.outliers_] == [(100, column)]
    best = dt.optimize(model, maximize="B", constraints=["C <= 0.3"])
    assert simulate_reactor(*best.x)[0, 1] > 1.65


def test_keep_rows_takes_indices_or_a_mask():
    table = make_reactor_table(100, 0)
    table.loc[[5, 9], "feed"] = -999
    X, y = table[INPUT_NAMES], table["B"]
    for keep_rows in ([5], 5, np.arange(100) == 5):
        assert find_outlier_cells(X, y, keep_rows=keep_rows) == [(9, "feed")]
    assert find_outlier_cells(X, y, sample_weight=np.arange(100) != 5) == [(9, "feed")]
    for keep_rows in ([100], [-1], [1.5], "all", [True, False]):
        with pytest.raises(ValueError, match="keep_rows"):
            find_outlier_cells(X, y, keep_rows=keep_rows)


def test_table_of_mostly_sentinels_is_refused():
    table = make_reactor_table(100, 0)
    table.loc[10:70, "C"] = -999
    with pytest.raises(ValueError, match=r"61 of 100 rows.*-999 in column 'C' at row 10"):
        dt.fit_surrogate(table[INPUT_NAMES], table[OUTPUT_NAMES])


def test_sentinel_gradient_is_named():
    X = np.random.default_rng(0).uniform(0, 1, (40, 2))
    dydx = 2 * X
    dydx[6, 1] = -9999
    model = dt.fit_surrogate(X, (X**2).sum(axis=1), 0, dydx=dydx)
    assert [(cell["row"], cell["column"]) for cell in model.outliers_] == [(6, "dy0/dx1")]


def test_command_names_the_line_and_keeps_lines(run, tmp_path):
    table = make_reactor_table(100, 0)
    table.loc[[5, 9], "feed"] = -999
    (tmp_path / "runs.csv").write_text("# A comment line\n" + table.to_csv(index=False))

    def run_fit(*options, code=0):
        arguments = ["fit", "runs.csv", "--target", "A,B,C", "--model", "cart", "-o", "model.json"]
        return run(*arguments, *options, code=code)

    summary = run_fit().stdout
    assert "to 98 rows" in summary
    assert "line 8: 'feed' = -999" in summary
    outliers = json.loads(run_fit("--json", "--keep-lines", "8").stdout)["outliers"]
    assert [(cell["line"], cell["column"], cell["value"]) for cell in outliers] == [
        (12, "feed", -999)
    ]
    assert "to 100 rows" in run_fit("--keep-lines", "all").stdout
    for lines in ("2", "500", "eight"):
        assert "--keep-lines" in run_fit("--keep-lines", lines, code=2).stderr


@pytest.mark.parametrize("seed", range(3))
def test_penalty_value_in_a_large_output_is_named(seed):
    X = np.random.default_rng(seed).uniform(0, 1, (200, 2))
    has_failed = X[:, 0] > 0.8
    y = np.where(has_failed, 1e6, 1000 * compute_response(X))
    assert find_outlier_cells(X, y) == [(row, "y0") for row in np.flatnonzero(has_failed)]


@pytest.mark.parametrize("seed", range(3))
def test_isolated_value_does_not_hide_sentinels(seed):
    table = make_reactor_table(300, seed)
    table.loc[[5, 50, 90], "temperature"] = 999
    table.loc[200, "temperature"] *= 10
    cells = find_outlier_cells(table[INPUT_NAMES], table["B"])
    assert cells == [(row, "temperature") for row in (5, 50, 90, 200)]


@pytest.mark.parametrize(("component_count", "row_count"), [(3, 30), (4, 72), (8, 300), (5, 3000)])
def test_row_that_violates_an_equality_is_named(component_count, row_count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        fractions = (100 * rng.dirichlet(np.full(component_count, 3), row_count)).round(1)
        X = np.c_[fractions, rng.uniform(300, 400, row_count)]
        y = fractions @ np.linspace(1, 2, component_count) + rng.normal(size=row_count)
        assert find_outlier_cells(X, y) == []
        X[7, X[7, :-1].argmax()] -= 10
        model = dt.CartRegressor().fit(X, y)
        assert [(cell["row"], cell["reason"]) for cell in model.outliers_] == [(7, "equality")]
        total = " + ".join(f"x{j}" for j in range(component_count))
        assert dt.optimize(model, minimize=total).objective > 99.5
