"""optimize_simulator: the table of runs, failures, interruption and executors."""

import math
import os
import runpy
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import difftree as dt

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
UNIT_INTERVAL = {"x": (0, 1)}


def simulate_with_failures(x):
    if x > 0.6:
        raise ArithmeticError(f"diverged, at {x}")
    return {"y": 1 + (x - 0.7) ** 2}


def optimize_interval(simulate=simulate_with_failures, **options):
    return dt.optimize_simulator(simulate, UNIT_INTERVAL, **({"minimize": "y"} | options))


@pytest.mark.parametrize("seed", range(4))
def test_interrupted_loop_resumes_to_the_same_history(tmp_path, seed):
    calls = []

    def simulate(x):
        calls.append(x)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return simulate_with_failures(x)

    options = {"max_runs": 30, "random_state": seed}
    with pytest.raises(KeyboardInterrupt) as caught:
        optimize_interval(simulate, runs_path=tmp_path / "resumed.csv", **options)
    assert len(caught.value.runs) == len(pd.read_csv(tmp_path / "resumed.csv")) == 11
    result = optimize_interval(simulate, runs_path=tmp_path / "resumed.csv", **options)
    optimize_interval(runs_path=tmp_path / "whole.csv", **options)

    assert (tmp_path / "resumed.csv").read_text() == (tmp_path / "whole.csv").read_text()
    assert len(calls) == 31 and len(set(calls)) == 30
    assert result.status == "max_runs" and 1.01 <= result.objective < 1.011
    assert result.outputs == simulate_with_failures(**result.inputs)
    failed = [i for i, run in enumerate(result.runs) if run["x"] > 0.6]
    assert list(result.failure_reasons) == failed
    assert all(math.isnan(result.runs[i]["y"]) for i in failed)
    assert result.failure_reasons[failed[0]].startswith("ArithmeticError: diverged, at 0.")


def test_each_feasible_integer_point_runs_once():
    result = dt.optimize_simulator(
        lambda i, j: {"y": (i - 1) ** 2 + (j + 3) ** 2},
        {"i": range(-2, 3), "j": range(-2, 3)},
        minimize="y",
        constraints=["i^2 + j^2 <= 4"],
        max_runs=20,
    )
    assert (result.status, result.inputs, result.objective) == ("exhausted", {"i": 0, "j": -2}, 2)
    assert len({(run["i"], run["j"]) for run in result.runs}) == len(result.runs) == 13


def test_status_is_infeasible_without_a_feasible_run():
    result = optimize_interval(constraints="y <= 0", max_runs=10)
    assert (result.status, result.inputs, len(result.runs)) == ("infeasible", {}, 10)
    assert math.isnan(result.objective)
    assert optimize_interval(lambda x: None, max_runs=12).run_statuses == ["failed"] * 12


def test_equality_on_an_output_is_met_within_its_tolerance():
    result = dt.optimize_simulator(
        lambda a, b: {"area": a * b, "length": a + 2 * b},
        {"a": (1, 5), "b": (1, 5)},
        minimize="length",
        constraints="area == 8",
        max_runs=25,
    )
    assert result["area"] == pytest.approx(8, rel=1e-4)
    assert result.objective == pytest.approx(8, rel=1e-3)


def test_identical_first_errors_stop_the_loop():
    with pytest.raises(RuntimeError, match=r"first 8 runs all failed.*KeyError") as caught:
        optimize_interval(lambda x: {}[x])
    assert isinstance(caught.value.__cause__, KeyError) and len(caught.value.runs) == 8


@pytest.mark.parametrize(("max_runs", "expected_count"), [(3, 3), (20, 8)])
def test_misspelled_objective_keeps_the_finished_runs(tmp_path, max_runs, expected_count):
    path = tmp_path / "runs.csv"
    with pytest.raises(ValueError, match="no column 'z'"):
        optimize_interval(lambda x: {"y": x}, minimize="z", max_runs=max_runs, runs_path=path)
    assert len(pd.read_csv(path)) == expected_count


def test_early_partial_results_are_failed_runs(tmp_path):
    calls = []

    def simulate(x):
        calls.append(x)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return {"converged": False} if len(calls) < 5 else {"converged": True, "y": x}

    with pytest.raises(KeyboardInterrupt):
        optimize_interval(simulate, max_runs=10, runs_path=tmp_path / "runs.csv")
    result = optimize_interval(simulate, max_runs=10, runs_path=tmp_path / "runs.csv")
    assert result.run_statuses == ["failed"] * 3 + ["feasible"] * 7


@pytest.mark.parametrize("error_type", [ValueError, TypeError])
def test_error_records_the_runs_in_progress(tmp_path, error_type):
    path, calls = tmp_path / "runs.csv", []

    def simulate(x):
        calls.append(x)
        time.sleep(0.02)
        return "text" if error_type is TypeError and len(calls) == 1 else {"cost": x}

    with ThreadPoolExecutor(1) as executor, pytest.raises(error_type) as caught:
        optimize_interval(simulate, batch_size=6, executor=executor, runs_path=path)
    expected = calls[1:] if error_type is TypeError else calls
    assert len(calls) >= 6 and [run["x"] for run in caught.value.runs] == expected
    assert len(pd.read_csv(path)) == len(expected)


def test_interruption_does_not_wait_for_the_runs_in_progress():
    calls, released = [], threading.Event()

    def simulate(x):
        calls.append(x)
        if x == calls[0]:
            raise KeyboardInterrupt
        return {"y": released.wait(20)}

    with ThreadPoolExecutor(3) as executor:
        with pytest.raises(KeyboardInterrupt) as caught:
            optimize_interval(simulate, batch_size=3, executor=executor)
        released.set()
    assert caught.value.runs == []


def test_broken_executor_names_the_pending_inputs():
    calls = []

    def simulate(x):
        calls.append(x)
        raise BrokenExecutor("A worker was terminated.")

    with ThreadPoolExecutor(2) as executor, pytest.raises(BrokenExecutor) as caught:
        optimize_interval(simulate, batch_size=2, executor=executor)
    assert len(calls) == 2 and all(repr({"x": x}) in str(caught.value) for x in calls)


def test_result_that_is_not_a_dict_is_an_error():
    with pytest.raises(TypeError, match="must return a dict"):
        optimize_interval(lambda x: x)


def test_labels_and_late_outputs_survive_the_file(tmp_path):
    labels = ["=1+1", "a,b", '"q"', "#3", "NA", 7, True]
    calls = []

    def simulate(**row):
        calls.append(row)
        extra = {"late": 2.0} if len(calls) > 4 else {}
        return None if len(calls) == 1 else {"-y, z": row["x"], "note": "text"} | row | extra

    inputs = {"-kind": labels} | UNIT_INTERVAL
    options = {"minimize": "-y, z", "max_runs": 9, "runs_path": tmp_path / "runs.csv"}
    first, reloaded = (dt.optimize_simulator(simulate, inputs, **options) for _ in range(2))
    assert len(calls) == 9 and list(first.runs[0]) == ["-kind", "x", "-y, z", "late"]
    pd.testing.assert_frame_equal(pd.DataFrame(first.runs), pd.DataFrame(reloaded.runs))


def test_spreadsheet_file_keeps_its_dialect_and_notes(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_bytes(b"\xef\xbb\xbf# May\r\ny;Operator;X\r\n1,25;Ann;0,2\r\n;Bo;0,9")
    result = optimize_interval(max_runs=6, runs_path=path)
    table = pd.read_csv(path, sep=";", decimal=",", skiprows=1)
    assert table["Operator"].dropna().tolist() == ["Ann", "Bo"] and "# May" in path.read_text()
    np.testing.assert_allclose(table[["X", "y"]], pd.DataFrame(result.runs))


def test_partly_written_last_row_is_run_again(tmp_path):
    path = tmp_path / "runs.csv"
    optimize_interval(lambda x: {"y": math.exp(x)}, max_runs=5, runs_path=path)
    expected = path.read_text()
    path.write_text(expected[: expected.rindex("\n", 0, -1) + 3])
    optimize_interval(lambda x: {"y": math.exp(x)}, max_runs=5, runs_path=path)
    assert path.read_text() == expected


def test_last_row_without_a_line_break_is_never_lost(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("x,y,failure_reason\n0.1,3,\n0.25,0.5")
    assert optimize_interval(max_runs=4, runs_path=path).inputs == {"x": 0.25}
    assert pd.read_csv(path)["y"][1] == 0.5

    text = "x,y,z,failure_reason\n0.1,3,4,\n0.25,0.5"
    path.write_text(text)
    with pytest.raises(ValueError, match="line 3: there are 2 of 4 cells"):
        optimize_interval(runs_path=path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("constraint", "row", "expected"),
    [
        ("a + b + c == 1", "0.333333,0.333333,0.333333", "feasible"),
        ("a + b + c == 1", "0.33,0.33,0.33", "feasible"),
        ("a + b + c == 1", "0.3331,0.3331,0.3331", "infeasible"),
        ("a + b + c == 1", "0.3,0.3,0.3", "infeasible"),
        ("a + b + c <= 2", "0.666667,0.666667,0.666667", "feasible"),
        ("a + b + c <= 1", "0.5,0.3,0.201", "infeasible"),
    ],
)
def test_recorded_inputs_may_be_rounded(tmp_path, constraint, row, expected):
    path = tmp_path / "runs.csv"
    path.write_text(f"a,b,c,y\n{row},1\n")
    options = {"minimize": "y", "constraints": constraint, "max_runs": 1, "runs_path": path}
    result = dt.optimize_simulator(dict, dict.fromkeys("abc", (0, 1)), **options)
    assert result.run_statuses == [expected]


def test_file_of_another_problem_is_refused_and_unchanged(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("a,y\n1,2\n")
    with pytest.raises(ValueError, match="no column for the input 'x'"):
        optimize_interval(runs_path=path)
    assert path.read_text() == "a,y\n1,2\n"


def test_second_loop_on_one_file_is_refused(tmp_path):
    def simulate(x):
        with pytest.raises(OSError, match="another optimization"):
            optimize_interval(runs_path=tmp_path / "runs.csv")
        return {"y": x}

    assert not optimize_interval(
        simulate, max_runs=3, runs_path=tmp_path / "runs.csv"
    ).failure_reasons


def test_slow_run_does_not_block_other_workers():
    started, others_started = [], threading.Event()

    def simulate(x):
        started.append(x)
        if len(started) == 12:
            others_started.set()
        if x == started[0]:
            assert others_started.wait(60)
        return {"y": (x - 0.3) ** 2}

    with ThreadPoolExecutor(3) as executor:
        result = optimize_interval(simulate, max_runs=12, batch_size=3, executor=executor)
    assert not result.failure_reasons and len(set(started)) == 12


def test_dask_cluster_survives_a_killed_worker(tmp_path):
    from dask.distributed import Client, LocalCluster

    marker = str(tmp_path / "killed")

    def simulate(key, b):
        if Path(marker).with_name("runs.csv").read_text().count("\n") > 6:
            try:
                os.mkdir(marker)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return {"y": 1 + (key - 0.3) ** 2 + (b - 0.6) ** 2}

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        result = dt.optimize_simulator(
            simulate,
            {"key": (0, 1), "b": (0, 1)},
            minimize="y",
            max_runs=25,
            batch_size=2,
            executor=client.get_executor(),
            runs_path=tmp_path / "runs.csv",
        )
    assert os.path.isdir(marker) and not result.failure_reasons
    assert len(pd.read_csv(tmp_path / "runs.csv").drop_duplicates()) == 25
    assert result.objective < 1.001


def test_runs_are_plotted_and_fitted():
    matplotlib.use("Agg")
    result = optimize_interval(constraints="y >= 1.02", max_runs=25)
    table = pd.DataFrame(result.runs)
    best_line = dt.plot.convergence(result).lines[-1]
    expected = table["y"].where(table["y"] >= 1.02).cummin().ffill()
    np.testing.assert_array_equal(best_line.get_ydata(), expected)
    model = dt.fit_surrogate(table[["x"]], table["y"], random_state=0)
    assert model.predict(pd.DataFrame([result.inputs])) == pytest.approx(result.objective, abs=0.01)


def test_rankine_example_matches_slsqp_on_each_fluid(monkeypatch):
    monkeypatch.setattr("sys.argv", ["rankine_cycle.py"])
    example = runpy.run_path(str(EXAMPLES / "rankine_cycle.py"), run_name="__main__")
    powers = []
    for fluid in example["INPUTS"]["fluid"]:

        def simulate(x, fluid=fluid):
            return example["simulate_cycle"](fluid, *x)

        def compute_slacks(x):
            outputs = simulate(x)
            return [413 - x[0] - x[1], outputs["pinch"] - 8, 20 - outputs["pressure"]]

        solution = minimize(
            lambda x: -simulate(x)["power"] / 100,
            [360, 5, 5],
            method="SLSQP",
            bounds=[(340, 400), (1, 30), (3, 20)],
            constraints={"type": "ineq", "fun": compute_slacks},
        )
        powers.append(-100 * solution.fun)
    best = example["best"]
    assert best["pinch"] >= 8 and best["pressure"] <= 20
    assert best.objective == pytest.approx(max(powers), rel=0.02)
