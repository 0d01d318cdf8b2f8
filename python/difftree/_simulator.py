"""The loop that runs a simulator at the points that `suggest_runs` chooses."""

from __future__ import annotations

import functools
import math
import os
import queue
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from dataclasses import dataclass
from typing import Any

from . import _core
from ._arguments import Array, SeedLike, as_seed, make_control
from ._suggest import InputsLike, Row, SimulatorProblem, as_count, convert_output

__all__ = ["SimulatorResult", "optimize_simulator"]


@dataclass(frozen=True, eq=False, repr=False)
class SimulatorResult:
    """What `optimize_simulator` found. `result["name"]` is an input or output of the best run.

    Attributes
    ----------
    status : "max_runs"; "exhausted" if every feasible point has been run; or "infeasible" if no
        run succeeded and satisfied the constraints.
    inputs, outputs : of the best feasible run; empty if there is none, or no objective.
    objective : its value in that run; NaN if there is none.
    runs : a dict of inputs and outputs for each run, in the order in which they finished. The
        outputs of a failed run are NaN.
    failure_reasons : by index into `runs`.
    run_statuses : "feasible", "infeasible" or "failed" for each run.
    objectives : (n,) the objective of each run.
    best_objectives : (n,) the best objective among the feasible runs up to each one.
    objective_name : the text of `minimize` or `maximize`.
    """

    status: str
    inputs: Row
    outputs: dict[str, float]
    objective: float
    runs: list[Row]
    failure_reasons: dict[int, str]
    run_statuses: list[str]
    objectives: Array
    best_objectives: Array
    objective_name: str | None

    def __getitem__(self, name: str) -> Any:
        return (self.inputs | self.outputs)[name]

    def __repr__(self) -> str:
        return (
            f"SimulatorResult(status={self.status!r}, objective={self.objective:.9g}, "
            f"{len(self.runs)} runs, {self.run_statuses.count('failed')} failed,\n"
            f"                inputs={self.inputs},\n                outputs={self.outputs})"
        )


def _to_valid_unicode(text: str) -> str:
    return text.encode(errors="replace").decode()


class _Runner:
    """The executor that the native loop calls. It keeps the table in case the loop raises."""

    def __init__(
        self, simulate: Callable[..., Any], problem: SimulatorProblem, executor: Executor | None
    ) -> None:
        self.table: _core.RunTable | None = None
        self.last_error: Exception | None = None
        self.pending_inputs: dict[int, Row] = {}
        self._simulate = simulate
        self._problem = problem
        self._executor = executor
        self._futures: dict[int, Future[Any]] = {}
        self._finished_ids: queue.SimpleQueue[int] = queue.SimpleQueue()

    def start_run(self, run_id: int, x: Array) -> None:
        # With a partial, no input's name can collide with a keyword of `submit`.
        inputs = self._problem.decode_inputs(x)
        call = functools.partial(self._simulate, **inputs)
        if self._executor is not None:
            future = self._executor.submit(call)
        else:
            future = Future()
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
        self._futures[run_id] = future
        self.pending_inputs[run_id] = inputs
        future.add_done_callback(lambda _: self._finished_ids.put(run_id))

    def wait_for_run(self, timeout: float) -> _core.FinishedRun | None:
        try:
            run_id = self._finished_ids.get(timeout=timeout)
        except queue.Empty:
            return None
        try:
            outputs = self._futures.pop(run_id).result()
        except (BrokenExecutor, CancelledError):
            raise  # The executor has stopped, which says nothing about this run's inputs.
        except Exception as error:
            outputs = error
        del self.pending_inputs[run_id]
        return self._convert_outputs(run_id, outputs)

    def _convert_outputs(self, run_id: int, outputs: Any) -> _core.FinishedRun:
        if isinstance(outputs, Exception):
            self.last_error = outputs
            reason = _to_valid_unicode(f"{type(outputs).__name__}: {outputs}")
            return _core.FinishedRun(run_id, [], reason)
        if isinstance(outputs, Mapping) or hasattr(outputs, "items"):
            values = [(str(name), convert_output(value)) for name, value in outputs.items()]
            numeric = [(name, value) for name, value in values if value is not None]
            if numeric or not values:
                return _core.FinishedRun(run_id, numeric, "")
        elif math.isnan(convert_output(outputs) or 0.0):
            return _core.FinishedRun(run_id, [], "")
        raise TypeError(
            "simulate must return a dict of numbers such as {'cost': 1.5}, or None for a failed "
            f"run, not {outputs!r:.200}"
        )

    def record_table(self, table: _core.RunTable) -> None:
        self.table = table

    def cancel_runs(self) -> None:
        for future in self._futures.values():
            future.cancel()


def optimize_simulator(
    simulate: Callable[..., Any],
    inputs: InputsLike,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    constraints: str | Iterable[str] | None = (),
    max_runs: int = 100,
    batch_size: int = 1,
    executor: Executor | None = None,
    runs_path: str | os.PathLike[str] | None = None,
    random_state: SeedLike = None,
) -> SimulatorResult:
    """Run a simulator where `suggest_runs` chooses, and return its best feasible run.

    Any exception that stops the loop, KeyboardInterrupt included, has the finished runs in its
    attribute `runs`; except for an interruption, the runs in progress are awaited and recorded
    first. If the first 8 runs all raise the same error, it raises RuntimeError.

    Parameters
    ----------
    simulate : called with the inputs as keywords; returns a dict of outputs. None, NaN or an
        Exception is a failed run.
    inputs, minimize, maximize, constraints, random_state : as for `suggest_runs`.
    max_runs : the total number of runs, including those already in `runs_path`.
    batch_size : the number of runs in progress on `executor`. A new one starts whenever one ends.
    executor : any `concurrent.futures.Executor`, such as Dask's. Without one, the runs are made
        one at a time on the calling thread.
    runs_path : a CSV file to which each run is appended, and from which a later call resumes.
    """
    if not callable(simulate):
        raise ValueError(f"simulate must be callable, not {simulate!r:.200}")
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(f"executor must be a concurrent.futures.Executor, not {executor!r:.200}")
    batch_size = as_count(batch_size, "batch_size")
    problem = SimulatorProblem(inputs, minimize, maximize, constraints)
    runner = _Runner(simulate, problem, executor)
    try:
        result = _core.optimize_simulator(
            runner,
            problem.native,
            as_count(max_runs, "max_runs"),
            1 if executor is None else batch_size,
            b"" if runs_path is None else os.fsencode(runs_path),
            as_seed(random_state) or 0,
            make_control(),
        )
    except BaseException as error:
        runner.cancel_runs()
        error.__dict__["runs"] = problem.decode_runs(runner.table) if runner.table else []
        if isinstance(error, BrokenExecutor) and runner.pending_inputs:
            pending = list(runner.pending_inputs.values())
            error.args = (f"{error} The pending runs had the inputs {pending}",)
        if type(error) is RuntimeError:
            raise error from runner.last_error
        raise
    history, runs = result.history, problem.decode_runs(result.runs)
    best = {} if history.best_index is None else runs[history.best_index]
    return SimulatorResult(
        status=result.status,
        inputs={name: value for name, value in best.items() if name in inputs},
        outputs={name: value for name, value in best.items() if name not in inputs},
        objective=float(history.objectives[history.best_index]) if best else math.nan,
        runs=runs,
        failure_reasons={i: text for i, text in enumerate(result.runs.failure_reasons) if text},
        run_statuses=[status.name for status in history.statuses],
        objectives=history.objectives,
        best_objectives=history.best_objectives,
        objective_name=minimize or maximize,
    )
