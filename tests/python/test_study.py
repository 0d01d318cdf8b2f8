import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import difftree as dt

BLOCKS = ["forecast", "weakderiv", "lipschitz", "locallinear", "spectral"]
BLOCKS += ["jump", "nonparam", "tvh1", "graph"]
RNG = np.random.default_rng(0)
LOW = RNG.uniform(-12, 18, 120).round(1)
HIGH = (12 + 12 * np.tanh(LOW / 8) + RNG.normal(0, 3, 120)).round(1)
DAYS = [str(day) for day in np.datetime64("2024-01-01") + np.arange(120)]
ARGUMENTS = ("sobolev", "days.csv", "--x", "tlmin", "--y", "tlmax", "-o", "out")


@pytest.fixture
def geosphere_table(tmp_path):
    """Write days.csv in the layout of GeoSphere's CSV export."""
    stamps = [f"{day}T00:00+00:00" for day in DAYS]
    table = pd.DataFrame({"time": stamps, "station": 1, "tlmax": HIGH, "tlmin": LOW, "sh": None})
    table.to_csv(tmp_path / "days.csv", index=False)
    return table


def read_study_table(directory, name):
    return pd.read_csv(directory / "out" / f"sobolevspace_{name}.csv")


def test_report_and_files_match_reference_models(run, geosphere_table, tmp_path):
    lines = run(*ARGUMENTS).stdout.splitlines()
    assert [line.split("]")[0][3:] for line in lines if line.startswith("[B-")] == BLOCKS
    checks = sum(line.startswith("  [ok]") for line in lines)
    assert lines[-1] == f"{checks}/{checks} checks pass"

    weather = read_study_table(tmp_path, "weather")
    assert weather.to_dict("list") == {"date": DAYS, "tmin": list(LOW), "tmax": list(HIGH)}
    assert read_study_table(tmp_path, "scatter").equals(weather[["tmin", "tmax"]])

    net, network = read_study_table(tmp_path, "net"), dt.sobolev.study(LOW, HIGH).network
    assert list(net) == ["tmin", "pred", "slope"]
    grid = np.linspace(LOW.min() - 1, LOW.max() + 1, 1001)
    np.testing.assert_allclose(np.interp(grid, net.tmin, net.pred), network.predict(grid[:, None]))
    middles = net.tmin.values.reshape(-1, 2).mean(axis=1, keepdims=True)
    np.testing.assert_allclose(net.slope[::2], network.predict_jacobian(middles)[:, 0], atol=1e-12)

    tree = read_study_table(tmp_path, "tree")
    reference = DecisionTreeRegressor(max_depth=2, min_samples_leaf=5).fit(LOW[:, None], HIGH)
    np.testing.assert_allclose(
        np.interp(LOW, tree.tmin, tree.pred), reference.predict(LOW[:, None])
    )

    spline = read_study_table(tmp_path, "spline")
    knots, step = np.linspace(grid[0], grid[-1], 200, retstep=True)
    basis = np.column_stack([np.interp(LOW, knots, row) for row in np.eye(200)])
    differences = np.diff(np.eye(200), axis=0)
    expected = np.linalg.solve(
        basis.T @ basis + 10 / step * differences.T @ differences, basis.T @ HIGH
    )
    np.testing.assert_allclose(
        spline[["tmin", "pred"]], np.column_stack([knots, expected]), atol=1e-9
    )


def test_json_lists_every_block_and_every_skipped_line(run, geosphere_table, tmp_path):
    geosphere_table.loc[[3, 4, 5], "tlmin"] = geosphere_table.loc[[5, 70], "tlmax"] = np.nan
    geosphere_table.to_csv(tmp_path / "days.csv", index=False)
    result = run(*ARGUMENTS, "--json")
    report = json.loads(result.stdout)
    assert "4 of 120 rows" in result.stderr
    assert (report["rows"], report["skipped_lines"]) == (116, [5, 6, 7, 72])
    assert "lines 5-7, 72" in report["blocks"]["forecast"]["observations"][1]
    assert list(report["blocks"]) == BLOCKS
    assert report["passed"]
    max_slope = read_study_table(tmp_path, "net").slope.abs().max()
    assert report["blocks"]["lipschitz"]["constant"] == pytest.approx(max_slope, rel=1e-14)
    assert report["blocks"]["tvh1"]["h1_energy"] == pytest.approx([20 / 3, 80 / 3, 320 / 3])
    assert report["blocks"]["graph"]["jump"] == 4
    assert all((tmp_path / name).exists() for name in report["files"])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (1e-9 * LOW, 1e12 * HIGH),
        (1e40 * LOW, -1e-40 * HIGH),
        (1e9 + LOW, 1e9 + HIGH),
        (LOW, 3 * LOW),
        (LOW > 0, HIGH),
        (np.exp(LOW), HIGH),
        (LOW, np.exp(HIGH)),
        ([1, 2], [5, 3]),
        ([0, 0, 1, 1] * 5, [0, 1, 0, 1] * 5),
    ],
)
def test_mathematical_claims_hold_on_any_data(x, y):
    study = dt.sobolev.study(x, y)
    assert study.passed, study


def test_curves_are_equivariant_under_unit_change():
    plain, scaled = dt.sobolev.study(LOW, HIGH), dt.sobolev.study(1e3 * LOW, 1e-2 * HIGH)
    np.testing.assert_allclose(scaled.tree_curve, plain.tree_curve * [1e3, 1e-2])
    np.testing.assert_allclose(scaled.smoother_curve, plain.smoother_curve * [1e3, 1e-2])
    assert "is above 1" in str(plain)
    assert "is not above 1" in str(scaled)


def test_names_and_dates_are_escaped(run, tmp_path):
    name = "<b>T</b> & co"
    pd.DataFrame({"date": '=1+1,"', name: LOW, "y": HIGH}).to_csv(tmp_path / "t.csv", index=False)
    run("sobolev", "t.csv", "--x", name, "--y", "y", "-o", "out")
    assert name in ElementTree.parse(tmp_path / "out" / "sobolevspace.svg").getroot().itertext()
    assert set(read_study_table(tmp_path, "weather").date) == {"'=1+1,\""}


@pytest.mark.parametrize(
    ("x", "expected"),
    [("sh", "0 of 120"), ("station", "must vary"), ("time", "line 2"), ("rr", "rr")],
)
def test_invalid_columns_are_rejected(run, geosphere_table, tmp_path, x, expected):
    assert (
        expected in run("sobolev", "days.csv", "--x", x, "--y", "tlmax", "-o", "out", code=2).stderr
    )
    assert not (tmp_path / "out").exists()


def test_output_does_not_overwrite_input(run, geosphere_table, tmp_path):
    table = (tmp_path / "days.csv").rename(tmp_path / "sobolevspace_weather.csv")
    before = table.read_text()
    assert "overwrite" in run("sobolev", table, *ARGUMENTS[2:-1], ".", code=2).stderr
    assert table.read_text() == before
