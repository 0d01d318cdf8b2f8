"""The HTML report of a study with categories, integers and failed runs."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import difftree

HEAT_PUMP = Path(__file__).resolve().parents[2] / "examples/heat_pump.csv"
INPUTS = ["fluid", "stages", "displacement", "evaporator", "condenser"]
OUTPUTS = ["heat", "power", "cost"]
MARKUP_LABEL = "<b>R&290"


class ReportPage(HTMLParser):
    """`tables` maps each heading to the tables under it, as lists of rows."""

    def __init__(self, html):
        super().__init__()
        self.sections, self.tables, self.tags, self.text = [], {}, [], ""
        self.heading = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "table":
            self.tables.setdefault(self.heading, []).append([])
        if tag == "tr":
            self.tables[self.heading][-1].append([])

    def handle_data(self, data):
        self.text += data
        if not data.strip():
            return
        if self.tags[-1] == "h2":
            self.sections.append(data)
        if self.tags[-1] in ("h2", "h3"):
            self.heading = data
        if self.tags[-1] in ("td", "th"):
            self.tables[self.heading][-1][-1].append(data)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    runs = pd.read_csv(HEAT_PUMP).replace("R290", MARKUP_LABEL)
    runs.to_csv(directory / "runs.csv", index=False)
    model = difftree.fit_surrogate(runs[INPUTS], runs[OUTPUTS], binaries=6, random_state=0)
    model.save(directory / "model.json")
    return model, runs, (directory / "model.json", directory / "runs.csv")


def test_report_leads_with_optimum_and_nearest_runs(run, study):
    _, runs, paths = study
    problem = (
        "--maximize",
        "heat / power",
        "--subject-to",
        "heat >= 12",
        "--subject-to",
        "cost <= 7",
    )
    page = ReportPage(run("report", *paths, *problem, "-o", "-").stdout)
    best = json.loads(run("optimize", paths[0], *problem, "--json").stdout)
    assert page.sections[:4] == ["Optimum", "Ranking of the inputs", "Accuracy", "Where runs fail"]
    inputs, outputs = page.tables["Optimum"]
    assert inputs[1][:2] == ["fluid", best["x"]["fluid"]]
    for name, value, interval in outputs[1:]:
        expected = [best[key][name] for key in ("y", "y_lower", "y_upper")]
        assert [float(value), *map(float, interval.split(" to "))] == pytest.approx(expected, 1e-4)
    assert "cost <= 7" in [row[0] for row in page.tables["Active constraints"][0]]

    numeric = runs[INPUTS[1:]]
    offsets = (numeric - [best["x"][name] for name in numeric]) / (numeric.max() - numeric.min())
    distances = (offsets**2).sum(axis=1) + (runs["fluid"] != best["x"]["fluid"])
    expected_lines = [f"line {index + 2}" for index in distances.nsmallest(5).index]
    assert [row[0] for row in page.tables["Nearest runs"][0][2:]] == expected_lines
    assert f"at fluid = {best['x']['fluid']}, stages = {best['x']['stages']}," in page.text


def test_report_counts_failed_runs_and_escapes_labels(run, study):
    model, runs, paths = study
    page = ReportPage(run("report", *paths, "-o", "-").stdout)
    assert page.sections[0] == "Ranking of the inputs"
    assert "b" not in page.tags
    assert not re.search(r"\bnan\b", page.text)
    rates = runs["heat"].isna().groupby(runs["fluid"]).mean()
    reported = {row[0]: float(row[2][:-1]) / 100 for row in page.tables["Where runs fail"][0][1:]}
    assert reported == pytest.approx(rates.to_dict(), abs=0.006)
    rmse = np.sqrt(((runs[OUTPUTS] - model.predict(runs[INPUTS])) ** 2).mean())
    reported = {row[0]: float(row[1]) for row in page.tables["Accuracy"][0][1:]}
    assert reported == pytest.approx(rmse.to_dict(), rel=0.01)
    assert {row[0] for row in page.tables["heat"][0][1:3]} == {"fluid", "displacement"}


def test_report_shows_pareto_front_or_conflict(run, study):
    objectives = "--maximize", "heat", "--minimize", "cost", "--points", 4
    page = ReportPage(run("report", *study[2], *objectives, "-o", "-").stdout)
    header, *rows = page.tables["Pareto front"][0]
    front = pd.DataFrame(rows, columns=header)[["heat", "cost"]].astype(float)
    assert len(front) == 4
    assert (front.diff().dropna() > 0).all(axis=None)

    limits = "--subject-to", "heat >= 30", "--subject-to", "cost <= 5"
    page = ReportPage(run("report", *study[2], "--minimize", "power", *limits, "-o", "-").stdout)
    assert {"heat >= 30", "cost <= 5"} <= {row[0] for row in page.tables["Optimum"][0]}


def test_report_accuracy_omits_rows_that_fit_excluded(run, tmp_path):
    runs = pd.DataFrame(np.random.default_rng(0).uniform(size=(200, 2)), columns=["a", "b"])
    runs["y"] = runs["a"] + 2 * runs["b"]
    runs.loc[17, "y"] = -999
    runs.to_csv(tmp_path / "runs.csv", index=False)
    run("fit", "runs.csv", "--target", "y", "--binaries", 0, "-o", "model.json")
    page = ReportPage(run("report", "model.json", "runs.csv", "-o", "-").stdout)
    assert float(page.tables["Accuracy"][0][1][2]) < 1e-3
    assert "outliers are not counted: 1." in page.text


def test_plots_hold_discrete_inputs_at_real_levels(study):
    matplotlib.use("Agg")
    model, runs, _ = study
    ax = difftree.plot.partition(model, ["stages", "displacement"], bounds={"fluid": "R717"})
    assert "fluid = R717" in ax.get_title()
    assert np.unique(ax.images[0].get_array(), axis=1).shape[1] == 3
    assert "stages = 2," in difftree.plot.slope(model).get_title()
    assert "nan" not in difftree.plot.parity(model, runs[INPUTS], runs[OUTPUTS]).get_title()
    with pytest.raises(ValueError, match="'fluid' is constant, categorical"):
        difftree.plot.slope(model, "fluid")
    matplotlib.pyplot.close("all")
