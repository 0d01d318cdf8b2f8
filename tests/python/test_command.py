"""End-to-end tests of difftree fit, predict and report."""

import io
import json
import os
import pty
import resource
import signal
import subprocess
import xml.etree.ElementTree as ET
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import difftree

REACTOR = Path(__file__).resolve().parents[2] / "examples/reactor.csv"
INPUTS = ["temperature", "residence", "feed"]
COMMANDS = ["fit", "predict", "optimize", "certify", "export", "report", "sobolev"]


def parse_csv_output(result):
    return pd.read_csv(io.StringIO(result.stdout))


class HtmlPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.attributes = [], "", set()
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data + "\n"


def test_predict_reproduces_optimum_of_fitted_model(run, tmp_path):
    summary = json.loads(run("fit", REACTOR, "--target", "A,B,C", "-o", "m.json", "--json").stdout)
    assert summary["inputs"] == INPUTS
    assert summary["binaries"] <= 32
    assert max(summary["held_out_rmse"].values()) < 0.02
    arguments = "optimize", "m.json", "--maximize", "B", "--subject-to", "C <= 0.3", "--json"
    best = json.loads(run(*arguments).stdout)
    reproduced = parse_csv_output(
        run("predict", "m.json", "-", stdin=pd.DataFrame([best["x"]]).to_csv())
    )
    assert reproduced.iloc[0].to_dict() == best["y"]
    runs = pd.read_csv(REACTOR)
    assert best["y"]["C"] <= 0.3 + 1e-9
    assert best["y"]["B"] > runs.B[runs.C <= 0.3].max()


@pytest.mark.parametrize(
    ("options", "min_r2"),
    [
        ("--binaries 6", 0.9),
        ("--model tree --binaries 8", 0.9),
        ("--model tree --depth 4 --smoothness 1", 0.9),
        ("--model hinge --binaries 6", 0.9),
        ("--model network --binaries 8", 0.9),
        ("--model soft --depth 3", 0.9),
        ("--model forest --trees 3 --depth 3", 0.9),
        ("--model cart --depth 6", 0.7),
        ("--model smoother --inputs feed", 0.1),
    ],
)
def test_predict_and_report_match_python_for_each_model_kind(run, tmp_path, options, min_r2):
    inputs = [] if "--inputs" in options else ["--inputs", ",".join(INPUTS)]
    fitted = run("fit", REACTOR, "--target", "B", *inputs, *options.split(), "-o", "m.json")
    assert "held-out rows" in fitted.stdout
    model, runs = (
        difftree.load(tmp_path / "m.json"),
        pd.read_csv(REACTOR),
    )
    X = runs[model.input_names_]
    assert model.score(X, runs.B) > min_r2
    predictions = parse_csv_output(run("predict", "m.json", REACTOR, "--interval", 0.9))
    assert np.array_equal(predictions.B, model.predict(X))
    assert np.array_equal(
        [predictions.B_lo, predictions.B_hi], model.predict_interval(X, level=0.9)
    )
    as_json = json.loads(run("predict", "m.json", REACTOR, "--json").stdout)
    assert as_json == {"columns": ["B"], "data": predictions[["B"]].values.tolist()}

    run("report", "m.json", REACTOR, "--time-limit", 1, "-o", "report.html")
    page = HtmlPage(tmp_path / "report.html")
    assert {"Parity", "Residuals", "Calibration", "Slope", "Certificate"} <= set(
        page.text.split("\n")
    )
    assert f"{np.sqrt(np.mean((predictions.B - runs.B) ** 2)):.3g}" in page.text
    assert "nan" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("labels", [("low", "high, very"), (10, 2)])
def test_classifier_preserves_labels(run, tmp_path, labels):
    runs = pd.read_csv(REACTOR)[INPUTS]
    runs["grade"] = np.where(runs.feed < 1.5, *labels)
    runs.to_csv(tmp_path / "graded.csv", index=False)
    run(
        "fit",
        "graded.csv",
        "--target",
        "grade",
        "--model",
        "classifier",
        "--depth",
        2,
        "-o",
        "m.json",
    )
    predictions = parse_csv_output(run("predict", "m.json", "graded.csv"))
    assert list(predictions) == ["grade", *(f"p_{label}" for label in sorted(labels))]
    assert np.mean(predictions.grade == runs.grade) > 0.95
    assert list(difftree.load(tmp_path / "m.json").predict(runs[INPUTS])) == list(predictions.grade)
    run("report", "m.json", "graded.csv", "-o", "report.html")
    assert f"probability of {labels[0]}" in HtmlPage(tmp_path / "report.html").text


def test_column_names_are_escaped_in_csv_and_html(run, tmp_path):
    names = ["<script>alert(1)</script>", 'a "b", & c', "=1+1"]
    runs = pd.read_csv(REACTOR)[["feed", "residence", "B"]].set_axis(names, axis=1)
    runs.to_csv(tmp_path / "odd.csv", index=False)
    run("fit", "odd.csv", "--target", names[2], "--binaries", 3, "-o", "m.json")
    assert run("predict", "m.json", "odd.csv").stdout.startswith("'=1+1\n")
    run("report", "m.json", "odd.csv", "-o", "report.html")
    page = HtmlPage(tmp_path / "report.html")
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert all(name in page.text for name in names)
    html = (tmp_path / "report.html").read_text()
    first_chart = html[html.index("<svg") : html.index("<svg xmlns", html.index("<svg") + 1)]
    assert f"observed {names[2]}" in ET.fromstring(first_chart).itertext()


def test_model_is_independent_of_thread_count(run):
    arguments = "fit", "-", "--target", "A,B,C", "--binaries", 6, "-o", "-"
    models = [run(*arguments, "--threads", n, stdin=REACTOR.read_text()).stdout for n in (1, 3)]
    assert models[0] == models[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "--target"),
        ("--target B --depth 3", "--depth does not apply"),
        ("--target B --model soft --depth -1", "--depth"),
        ("--target A,B,C --model soft --depth 40", "depth"),
        ("--target B --inputs b", "same column"),
        ("--target B --model oak", "oak"),
    ],
)
def test_invalid_arguments_leave_output_file_unchanged(run, tmp_path, options, expected):
    (tmp_path / "m.json").write_text("old")
    assert expected in run("fit", REACTOR, *options.split(), "-o", "m.json", code=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_file_errors_name_the_path(run, tmp_path):
    assert "absent.csv" in run("fit", "absent.csv", "--target", "B", "-o", "m", code=2).stderr
    assert "no/m" in run("fit", REACTOR, "--target", "A,B,C", "-o", "no/m", code=2).stderr
    (tmp_path / "data.csv").write_text(REACTOR.read_text())
    assert "overwrite" in run("fit", "data.csv", "--target", "B", "-o", "./data.csv", code=2).stderr
    assert "not valid JSON" in run("predict", "data.csv", "data.csv", code=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_includes_example(run, command):
    assert command in run("--help").stdout
    assert f"  difftree {command} " in run(command, "--help").stdout.partition("Example:")[2]


def test_progress_bar_is_drawn_on_terminal(difftree_program, tmp_path):
    master_descriptor, terminal_descriptor = pty.openpty()
    options = ["--target", "A,B,C", "--model", "soft", "--epochs", "1000000", "-o", tmp_path / "m"]
    with subprocess.Popen(
        [difftree_program, "fit", REACTOR, *options], stderr=terminal_descriptor
    ) as process:
        os.close(terminal_descriptor)
        progress_output = os.read(master_descriptor, 200)
        process.terminate()
    os.close(master_descriptor)
    assert progress_output.startswith(b"\r[")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", ["/dev/stdout", "/proc/self/fd/1"])
def test_output_to_redirected_stdout_appends(run, difftree_program, tmp_path, path):
    run("fit", REACTOR, "--target", "A,B,C", "--model", "cart", "-o", "m.json")
    (tmp_path / "log.txt").write_text("earlier\n")
    with (tmp_path / "log.txt").open("a") as log:
        arguments = [difftree_program, "predict", tmp_path / "m.json", REACTOR, "-o", path]
        subprocess.run(arguments, stdout=log, check=True)
    assert (tmp_path / "log.txt").read_text() == "earlier\n" + run(
        "predict", "m.json", REACTOR
    ).stdout


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_during_write_leaves_no_temporary_file(
    run, difftree_program, tmp_path, signal_number
):
    run("fit", "-", "--target", "y", "--model", "cart", "-o", "m.json", stdin="x,y\n1,2\n2,3\n")
    (tmp_path / "out.csv").write_text("old")
    arguments = [difftree_program, "predict", "m.json", "-", "-o", "out.csv"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        # More than a pipe buffers, so the command has started writing when this returns.
        process.stdin.write(b"x\n" + b"1.5\n" * 100_000)
        process.stdin.flush()
        process.send_signal(signal_number)
        assert process.wait() == -signal_number
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.json", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "old"


def test_group_column_is_not_an_input(run):
    runs = pd.read_csv(REACTOR).assign(batch=np.arange(600) // 50).to_csv(index=False)
    arguments = "fit", "-", "--target", "A,B,C", "--model", "cart", "-o", "m.json", "--json"
    assert json.loads(run(*arguments, "--group", "batch", stdin=runs).stdout)["inputs"] == INPUTS
    assert "no column 'lot'" in run(*arguments, "--group", "lot", stdin=runs, code=2).stderr


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(2**33)


@pytest.mark.parametrize(
    ("write", "arguments"),
    [
        (write_sparse_file, "predict big big"),
        (lambda path: path.write_text("[" * 10**7), "predict big big"),
        (lambda path: path.write_text("y,x\n1," + "2" * 10**7), "fit big --target y -o m"),
        (lambda path: path.write_text("y" + ",x" * 10**6 + "\n1\n"), "fit big --target y -o m"),
        (
            lambda path: pd.DataFrame(np.eye(3, 3000)).add_prefix("c").to_csv(path),
            "fit big --target c0 -o m",
        ),
        (
            lambda path: pd.DataFrame(np.eye(3, 300)).add_prefix("c").to_csv(path),
            "fit big --inputs c0 -o m",
        ),
    ],
    ids=["file size", "nesting", "row length", "columns", "inputs", "outputs"],
)
def test_oversized_input_is_rejected_under_memory_limit(
    difftree_program, tmp_path, write, arguments
):
    write(tmp_path / "big")
    result = subprocess.run(
        [difftree_program, *arguments.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (300 << 20,) * 2),
    )
    assert result.returncode == 2
    assert "limit" in result.stderr


def test_infinite_interval_prints_warning(run):
    run(
        "fit", "-", "--target", "y", "--model", "cart", "-o", "m.json", stdin="x,y\n1,2\n2,3\n3,5\n"
    )
    result = run("predict", "m.json", "-", "--interval", 0.999, stdin="x\n2\n")
    assert parse_csv_output(result).y_hi[0] == np.inf
    assert "too few rows for a level of 0.999" in result.stderr
