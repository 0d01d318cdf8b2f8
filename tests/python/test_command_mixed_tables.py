"""fit, predict, info and certify on tables with labels, integers and failed runs."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import difftree

FIT = ["fit", "runs.csv", "--binaries", 0, "-o", "model.json", "--json"]


@pytest.fixture
def runs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "ligand": rng.choice(["none", "Na", 'P(t-Bu)3, "dry"', "2-MeTHF"], 80),
            "code": rng.integers(1, 4, 80),
            "is_dry": rng.random(80) < 0.5,
            "T": rng.uniform(300, 400, 80).round(1),
        }
    )
    y = table["ligand"].str.len() + (table["code"] == 2) + table["is_dry"] + table["T"] / 50
    return table.assign(y=y.where(table["T"] < 380))


@pytest.fixture
def fit(run, tmp_path):
    def fit_table(table, *options, code=0, **csv_options):
        table.to_csv(tmp_path / "runs.csv", index=False, **csv_options)
        return run(*FIT, "--target", "y", *options, code=code)

    return fit_table


@pytest.mark.parametrize("csv_options", [{}, {"sep": ";", "decimal": ",", "na_rep": "#N/A"}])
def test_command_and_python_fit_the_same_model(runs, fit, run, tmp_path, csv_options):
    summary = json.loads(fit(runs, **csv_options).stdout)
    expected = difftree.fit_surrogate(runs.drop(columns="y"), runs["y"], 0, random_state=0)
    assert summary["categorical"] == expected.categories_
    assert summary["integer"] == ["code"]
    assert summary["failed_rows"] == runs["y"].isna().sum()
    output = run("predict", "model.json", "runs.csv").stdout
    predictions = pd.read_csv(io.StringIO(output))
    np.testing.assert_allclose(predictions["y"], expected.predict(runs))
    np.testing.assert_allclose(predictions["failure_probability"], expected.predict_failure(runs))


def test_numeric_codes_as_labels(runs, fit, run):
    summary = json.loads(fit(runs, "--categorical", "code,ligand,is_dry").stdout)
    assert summary["categorical"]["code"] == [1, 2, 3]
    assert summary["held_out_rmse"]["y"] < 1e-2
    table = "T,code,ligand,is_dry\n350,2.0,Na,TRUE\n"
    output = run("predict", "model.json", "-", stdin=table).stdout
    assert float(output.split()[1].split(",")[0]) == pytest.approx(11, abs=1e-2)
    error = run("predict", "model.json", "-", stdin=table + "350,4,Na,true\n", code=2).stderr
    assert "line 3: the input 'code' has no level '4'" in error


def test_annotations_and_results_are_not_inputs(runs, fit):
    table = runs.assign(
        name=[f"run {i}" for i in range(80)],
        day=["2025-03-01", "2025-03-02"] * 40,
        notes=["checked", "rerun"] * 40,
        site="Graz",
        warning=["leak", "noisy"] * 10 + [""] * 60,
        status=np.where(runs["y"].isna(), "diverged", "ok"),
        power=2 * runs["y"],
    )
    result = fit(table)
    assert json.loads(result.stdout)["inputs"] == ["ligand", "code", "is_dry", "T"]
    assert "which runs failed: 'status', 'power'" in result.stderr


def test_empty_lists_turn_off_the_inference(runs, fit):
    summary = json.loads(fit(runs, "--categorical", "", "--integer", "").stdout)
    assert summary["inputs"] == ["code", "T"]
    assert not {"categorical", "integer"} & set(summary)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (("ligand", ""), [], "line 5, column 'ligand': the label is missing"),
        (("T", "hot"), [], "line 5, column 'T': 'hot' is not a number"),
        (("y", "inf"), [], "line 5, column 'y': 'inf'"),
        (("code", 1.5), ["--integer", "code"], "line 5, column 'code': 1.5 is not an integer"),
        (("code", 1), ["--categorical", "y"], "--categorical names the column 'y'"),
        (("code", 1), ["--integer", "code", "--model", "hinge"], "require --model auto"),
        (("code", 1), ["--model", "hinge"], "column 'y': the value is missing"),
    ],
)
def test_invalid_cell_or_option_is_named(runs, fit, cell, options, message):
    table = runs.astype(object)
    table.loc[3, cell[0]] = cell[1]
    assert message in fit(table, *options, code=2).stderr


def test_other_fitters_refuse_a_named_text_input(runs, fit):
    error = fit(runs.dropna(), "--inputs", "T,ligand", "--model", "hinge", code=2).stderr
    assert "the input 'ligand' is categorical" in error


def test_level_limit(fit):
    table = pd.DataFrame({"site": [f"s{i % 1001}" for i in range(3003)], "y": 1.0})
    assert "more levels than the limit of 1000" in fit(table, "--inputs", "site", code=2).stderr


def test_info_and_certify_show_labels(runs, fit, run, tmp_path):
    fit(runs)
    info = json.loads(run("info", "model.json", "--json").stdout)
    assert info["inputs"][1] == {"name": "code", "type": "integer", "min": 1, "max": 3}
    assert info["inputs"][2] == {"name": "is_dry", "type": "categorical", "levels": [False, True]}
    expected = difftree.sobolev.sensitivity(difftree.load(tmp_path / "model.json"))
    indices = [entry["total_sobol_index"] for entry in info["sensitivity"]["y"].values()]
    assert indices == expected.total_sobol_index[0].tolist()
    assert "Sensitivity of 'y'" in run("info", "model.json").stdout
    certificate = json.loads(run("certify", "model.json", "--bound", "ligand=Na", "--json").stdout)
    assert certificate["witness"]["ligand"] == "Na"


def test_text_labels_keep_their_spelling_and_take_one_bound(run, tmp_path):
    labels = ["007", "1.1", "1.10", "1E5", "7", "A"]
    rows = [f"{labels[i % 6]},{i * 37 % 61 / 61},{i % 6 + i * 37 % 61 / 61}" for i in range(60)]
    (tmp_path / "grades.csv").write_text("\n".join(["grade,T,y", *rows]))
    run(
        "fit",
        "grades.csv",
        "--target",
        "y",
        "--categorical",
        "grade",
        "--binaries",
        2,
        "-o",
        "m.json",
    )
    assert difftree.load(tmp_path / "m.json").categories_ == {"grade": labels}
    command = ["optimize", "m.json", "--maximize", "y"]
    result = run(*command, "--bound", "grade=A", "--bound", "grade=7", code=2)
    assert "--bound is repeated" in result.stderr
    assert (
        "1E5"
        in run(*command, "--subject-to", "grade != 'A'", "--subject-to", "grade != '7'").stdout
    )
