"""End-to-end tests of difftree suggest and difftree run."""

import io
import json
import os
import signal
import subprocess
import time

import pandas as pd
import pytest

import difftree as dt

PROBLEM = ["--input", "x=0:1", "--minimize", "y"]
PARABOLA = """BEGIN {
  if (ARGV[1] + 0 > 0.6) { print "diverged" > "/dev/stderr"; exit 3 }
  printf "starting\\n{\\"y\\": %.17g, \\"z\\": NaN}\\n", 1 + (ARGV[1] - 0.7)^2
}"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_suggest_agrees_with_python(run, tmp_path):
    inputs = {"T": (310, 390), "n": range(2, 9, 2), "fluid": ["R134a", "R 290, pure"]}
    arguments = ["--input", "T=310:390", "--input", "n=2..8:2"]
    arguments += ["--input", 'fluid=R134a,"R 290, pure"', "--maximize", "B", "--runs", 6]
    table = pd.read_csv(io.StringIO(run("suggest", *arguments).stdout))
    assert table.to_dict("records") == dt.suggest_runs(inputs, maximize="B", n_runs=6)

    table["B"] = (table["T"] * table["n"]).where(table.index != 2)
    table.assign(Run=range(1, 7)).to_csv(tmp_path / "runs.csv", sep=";", decimal=",", index=False)
    pending = dt.suggest_runs(inputs, table, maximize="B")
    pd.DataFrame(pending).to_csv(tmp_path / "pending.csv", index=False)
    result = run("suggest", "runs.csv", *arguments, "--pending", "pending.csv", "--json")
    expected = dt.suggest_runs(inputs, table, maximize="B", n_runs=6, pending=pending)
    assert json.loads(result.stdout)["runs"] == expected
    assert "1 of 6 runs lack outputs" in result.stderr


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("x,y\n0.1,2\n", ["--input", "z=1:2:3"], "expected NAME=LO:HI"),
        ("x,y\n0.1,2\n", ["--input", "z=310-390"], "expected NAME=LO:HI"),
        ("x,y\n0.1,2\n", ["--input", "z=0,5:1,5"], "decimal points"),
        ("x,y\n0.1,2\n", ["--input", "z=a,b"], "no column for the input 'z'"),
        ("x,z,y\n0.1,c,2\n", ["--input", "z=a,b"], "line 2: 'c' in column 'z'"),
        ("x,y\n0.1,2\n0.2,3\n0.3,4 kg\n", [], "line 4: '4 kg' in column 'y'"),
        ("x,y\n0.1,2\n", ["-o", "runs.csv"], "would overwrite"),
        ("x,y\n0.1,2\n", ["--report", "runs.csv"], "would overwrite"),
    ],
)
def test_suggest_names_invalid_input(run, tmp_path, table, arguments, message):
    (tmp_path / "runs.csv").write_text(table)
    assert message in run("suggest", "runs.csv", *PROBLEM, *arguments, code=2).stderr
    assert (tmp_path / "runs.csv").read_text() == table


def test_run_records_failures_and_its_table_can_be_fitted(run, tmp_path):
    options = ["--max-runs", 30, "--jobs", 2, "--json", "--report", "runs.html"]
    result = json.loads(
        run("run", "runs.csv", *PROBLEM, *options, "--", "awk", PARABOLA, "{x}").stdout
    )
    table = pd.read_csv(tmp_path / "runs.csv")
    assert 1.01 <= result["objective"] == table["y"].min() < 1.012 and len(table) == 30
    assert table["x"][result["best_run"] - 1] == result["x"]["x"]
    assert set(table.query("x > 0.6")["failure_reason"]) == {"exit status 3: diverged"}
    page = (tmp_path / "runs.html").read_text()
    assert "<svg" in page and "exit status 3: diverged" in page
    run("fit", "runs.csv", "--target", "y", "-o", "model.json")
    assert dt.load(tmp_path / "model.json").input_names_ == ["x"]


@pytest.mark.parametrize("log_line", ['{"level":"info"}', "{progress} finished", "end of {run}"])
@pytest.mark.parametrize("outputs", ['{"y": 2}', '{\n  "y": 2\n}'])
def test_log_lines_may_surround_the_outputs(run, tmp_path, outputs, log_line):
    command = ["sh", "-c", 'echo "$1"', "{x}", f"{log_line}\n{outputs}\n{log_line}"]
    run("run", "runs.csv", *PROBLEM, "--max-runs", 1, "--", *command)
    assert pd.read_csv(tmp_path / "runs.csv")["y"].tolist() == [2]


def test_run_continues_after_a_partial_first_result(run):
    script = """[ -e started ] && echo '{"y": 1}' || echo '{"converged": false}'; touch started"""
    result = run("run", "runs.csv", *PROBLEM, "--max-runs", 3, "--", "sh", "-c", script, "{x}")
    assert "3 (1 failed)" in result.stdout


def test_label_stays_one_argument(run, tmp_path):
    labels = ["a b; touch c", "$(touch c) {kind}", "<b>"]
    script = 'printf "%s\\n" "$1" >> labels; echo "{\\"y\\": $#}"'
    options = ["--input", "kind=" + ",".join(labels), "--minimize", "y", "--report", "runs.html"]
    result = run("run", "runs.csv", *options, "--", "sh", "-c", script, "sh", "{kind}")
    assert sorted((tmp_path / "labels").read_text().splitlines()) == sorted(labels)
    assert "exhausted" in result.stdout and not (tmp_path / "c").exists()
    assert pd.read_csv(tmp_path / "runs.csv")["y"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo no licence >&2; exit 1", "exit status 1: no licence"),
        ("echo 1.5", "not a JSON object: 1.5"),
        ("kill -9 $$", "terminated by signal 9"),
        ("sleep 600", "timeout after 0.2 s"),
    ],
)
def test_identical_failures_stop_the_run(run, tmp_path, script, reason):
    options = ["--jobs", 8, "--timeout", 0.2] if "sleep" in script else []
    result = run("run", "runs.csv", *PROBLEM, *options, "--", "sh", "-c", script, "{x}", code=1)
    assert reason in result.stderr.splitlines()[-1]
    reasons = pd.read_csv(tmp_path / "runs.csv")["failure_reason"]
    assert 8 <= len(reasons) < 16 and reasons.str.endswith(reason).all()


def test_unusable_command_records_no_run(run, tmp_path):
    assert "'./absent'" in run("run", "runs.csv", *PROBLEM, "--", "./absent", "{x}", code=2).stderr
    assert "'{x}'" in run("run", "runs.csv", *PROBLEM, "--", "true", "{X}", code=2).stderr
    assert (tmp_path / "runs.csv").read_text() == ""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_killed_run_resumes_to_the_same_table(run, difftree_program, tmp_path, signal_number):
    script = """echo >> calls; [ $(wc -l < calls) = 12 ] && echo $$ > pid && exec sleep 60
                exec awk "$0" $1"""
    arguments = [*PROBLEM, "--max-runs", "20", "--", "sh", "-c", script, PARABOLA, "{x}"]
    pid_path = tmp_path / "pid"
    with subprocess.Popen(
        [difftree_program, "run", "resumed.csv", *arguments],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: pid_path.exists() and pid_path.read_text())
        process.send_signal(signal_number)
        assert process.wait(60) == -signal_number
    if signal_number == signal.SIGKILL:
        os.kill(int(pid_path.read_text()), signal.SIGKILL)
    else:
        assert not os.path.exists(f"/proc/{int(pid_path.read_text())}")
    assert len(pd.read_csv(tmp_path / "resumed.csv")) == 11
    run("run", "resumed.csv", *arguments)
    run("run", "whole.csv", *arguments)
    assert (tmp_path / "resumed.csv").read_text() == (tmp_path / "whole.csv").read_text()
