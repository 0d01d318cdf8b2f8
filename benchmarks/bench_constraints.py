"""Constrained fits beside the same fits without constraints, and the proofs of their models."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Measurement, measure_call, run_command
from numpy.typing import NDArray
from problems import compute_relative_rmse

import difftree as dt


def compute_response(X: NDArray[np.float64]) -> NDArray[np.float64]:
    """A positive, convex function that increases in every input."""
    input_count = X.shape[1]
    weights = np.random.default_rng(0).uniform(size=(input_count, 3)) ** 3
    scores = (X - 0.5) @ (4 * weights / np.linalg.norm(weights, axis=0))
    response: NDArray[np.float64] = np.log1p(np.exp(scores).sum(axis=1))
    return response


def make_fitter(estimator: Any, **options: Any) -> Callable[..., Any]:
    return lambda X, y, constraints: estimator(constraints=constraints, **options).fit(X, y)


FITTERS: dict[str, Callable[..., Any]] = {
    "fit_surrogate": partial(dt.fit_surrogate, random_state=0),
    "HingeRegressor": make_fitter(dt.HingeRegressor, random_state=0),
    "ReluNetworkRegressor": make_fitter(dt.ReluNetworkRegressor, random_state=0),
    "hardened tree": make_fitter(
        dt.DifferentiableTreeRegressor, hardening=True, leaf_type="affine", random_state=0
    ),
    "SobolevSmoother": make_fitter(dt.SobolevSmoother),
}


def measure_fit_command(table: NDArray[np.float64], constraints: list[str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        table_path, model_path = Path(directory, "rows.csv"), Path(directory, "model.json")
        header = ",".join([*(f"x{j}" for j in range(table.shape[1] - 1)), "y0"])
        np.savetxt(table_path, table, delimiter=",", header=header, comments="")
        options = [f"--require={text}" for text in constraints]
        command = partial(run_command, "fit", table_path, "--target=y0", "-o", model_path, *options)
        return measure_call(command)[1]


def measure_fits(name: str, row_count: int, input_count: int) -> Iterator[Measurement]:
    rng = np.random.default_rng(input_count)
    X, X_test = (rng.uniform(size=(count, input_count)) for count in (row_count, 20_000))
    y, y_test = compute_response(X) + 0.01 * rng.normal(size=row_count), compute_response(X_test)
    fit = partial(FITTERS[name], X, y)
    repeats = 5 if name == "SobolevSmoother" else 1
    free, free_seconds = measure_call(partial(fit, constraints=[]), repeats)
    size = f"{row_count:,} x {input_count}"
    monotone = [f"dy0/dx{j} >= 0" for j in range(input_count)]
    for label, constraints in {
        "monotone in every input and positive": [*monotone, "y0 >= 0"],
        "convex": ["convex(y0)"],
    }.items():
        model, seconds = measure_call(partial(fit, constraints=constraints), repeats)
        result, proof_seconds = measure_call(partial(dt.verify_constraints, model))
        assert result.status == "holds"
        error, free_error = (
            compute_relative_rmse(y_test, each.predict(X_test)) for each in (model, free)
        )
        has_command = name == "fit_surrogate" and input_count <= 3
        yield Measurement(
            f"{name}, {label}",
            size,
            seconds,
            "the unconstrained fit",
            free_seconds,
            measure_fit_command(np.column_stack([X, y]), constraints) if has_command else None,
            f"relative test error {error:.2g} against {free_error:.2g}",
        )
        if name == "fit_surrogate":
            yield Measurement(f"verify_constraints, {label}", size, proof_seconds)


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    for name in FITTERS:
        if name == "SobolevSmoother":
            yield from measure_fits(name, 50_000 if large else 1_000, 1)
            continue
        for row_count, input_count in ((1_000, 20), (50_000, 8)) if large else ((1_000, 3),):
            yield from measure_fits(name, row_count, input_count)
