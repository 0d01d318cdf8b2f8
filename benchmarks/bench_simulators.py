"""suggest_runs beside Optuna's Gaussian process sampler: time per suggestion, and best values."""

from __future__ import annotations

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import Measurement, measure_call, run_command

import difftree as dt

PEER = "Optuna GPSampler"


def compute_cost(x: np.ndarray) -> float:
    """A coupled, non-quadratic bowl on the unit cube, with a minimum of 0."""
    z = x - (0.5 + 0.3 * np.sin(1.0 + np.arange(len(x))))
    return float(np.log1p(4 * np.sum(z**2 / (1 + np.arange(len(x)))) + 2 * np.mean(z) ** 2))


def make_study(names: list[str], table: pd.DataFrame, **options: Any) -> tuple[Any, dict[str, Any]]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: optuna.distributions.FloatDistribution(0, 1) for name in names}
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0, **options))
    for row in table.to_dict("records"):
        value = row.pop("y")
        study.add_trial(optuna.trial.create_trial(params=row, distributions=space, value=value))
    return study, space


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure_suggestion(input_count: int, run_count: int, with_peer: bool) -> Measurement:
    names = [f"x{j}" for j in range(input_count)]
    X = np.random.default_rng(0).random((run_count, input_count))
    table = pd.DataFrame(X, columns=names).assign(y=[compute_cost(x) for x in X])
    suggest = partial(dt.suggest_runs, dict.fromkeys(names, (0, 1)), table, minimize="y")
    seconds = min(measure_cpu_seconds(suggest) for _ in range(3))
    peer_seconds = None
    if with_peer:
        # A new study each time, because an unfinished trial would make the next one slower.
        studies = [make_study(names, table) for _ in range(3)]
        peer_seconds = min(
            measure_cpu_seconds(partial(study.ask, space)) for study, space in studies
        )
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory) / "runs.csv", index=False)
        arguments = ["suggest", path, "--minimize", "y", *(f"--input={n}=0:1" for n in names)]
        command_seconds = measure_call(partial(run_command, *arguments), repeats=3)[1]
    size, peer = f"{run_count:,} x {input_count}", PEER if with_peer else ""
    return Measurement("One suggestion", size, seconds, peer, peer_seconds, command_seconds)


def measure_search(
    feature: str, input_count: int, run_count: int, batch_size: int = 1, noise: float = 0.0
) -> Measurement:
    """Time per run of a whole search, and the true cost of the run with the best observed one."""
    names = [f"x{j}" for j in range(input_count)]
    inputs = dict.fromkeys(names, (0, 1))
    errors = noise * np.random.default_rng(0).normal(size=run_count)
    study, space = make_study(names, pd.DataFrame(), deterministic_objective=noise == 0)
    runs: list[dict[str, float]] = []

    def evaluate_row(row: dict[str, float]) -> float:
        return compute_cost(np.array([row[name] for name in names]))

    def search() -> None:
        while len(runs) < run_count:
            for row in dt.suggest_runs(inputs, runs, minimize="y", n_runs=batch_size):
                runs.append(row | {"y": evaluate_row(row) + errors[len(runs)]})

    def search_with_peer() -> None:
        for _ in range(run_count // batch_size):
            for trial in [study.ask(space) for _ in range(batch_size)]:
                study.tell(trial, evaluate_row(trial.params) + errors[trial.number])

    seconds, peer_seconds = map(measure_cpu_seconds, (search, search_with_peer))
    ours, theirs = map(evaluate_row, (min(runs, key=lambda run: run["y"]), study.best_params))
    return Measurement(
        feature,
        f"{run_count} x {input_count}",
        seconds / run_count,
        PEER,
        peer_seconds / run_count,
        note=f"per run; distance from the optimal value {ours:.2g} against {theirs:.2g}",
    )


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    if large:
        yield measure_suggestion(6, 200, with_peer=True)
        yield measure_suggestion(6, 2000, with_peer=False)
        yield measure_suggestion(20, 100, with_peer=True)
        yield measure_search("Search with noise of 0.03", 4, 48, noise=0.03)
        yield measure_search("Search in batches of 8", 4, 48, batch_size=8)
        yield measure_search("Search on 20 inputs", 20, 80)
    else:
        yield measure_suggestion(6, 30, with_peer=True)
        yield measure_search("Search", 4, 30)
