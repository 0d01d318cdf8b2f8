"""The default fit at ten times the rows, inputs and outputs, and on one thread against several."""

from __future__ import annotations

import multiprocessing
import os
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import Measurement, measure_call
from problems import compute_relative_rmse

import difftree as dt

Shape = tuple[int, int, int]  # The counts of rows, inputs and outputs.


def read_peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure_fit(shape: Shape, thread_count: int) -> tuple[float, str]:
    """Return the seconds, and a note with the growth of the peak memory and the test error."""
    row_count, input_count, output_count = shape
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count + 5_000, input_count))
    a, b, c = rng.normal(size=(3, input_count)) @ X.T / np.sqrt(input_count)
    y = np.c_[np.sin(2 * a), b * np.tanh(c), np.cos(a + b)] @ rng.normal(size=(3, output_count))
    fit = partial(dt.fit_surrogate, random_state=0, n_jobs=thread_count)
    before = read_peak_megabytes()
    model, seconds = measure_call(partial(fit, X[:row_count], y[:row_count]))
    growth = read_peak_megabytes() - before
    error = compute_relative_rmse(y[row_count:], model.predict(X[row_count:]))
    return seconds, f"{growth:.0f} MB; relative test error {error:.2g}"


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    shapes = [(2_000, 8, 3)]
    if large:
        shapes = [(20_000, 8, 3), (200_000, 8, 3), (2_000, 80, 3), (2_000, 8, 30)]
    core_count = len(os.sched_getaffinity(0))
    context = multiprocessing.get_context("spawn")
    # A new process for each fit, so that its peak memory is its own.
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for shape in shapes:
            size = "{:,} x {}, {} outputs".format(*shape)
            seconds, note = pool.submit(measure_fit, shape, core_count).result()
            if core_count == 1:
                yield Measurement("fit_surrogate", size, seconds, note=note)
                continue
            serial_seconds, _ = pool.submit(measure_fit, shape, 1).result()
            feature = f"fit_surrogate, {core_count} threads"
            yield Measurement(feature, size, seconds, "one thread", serial_seconds, note=note)
