"""The small LP, optimize and certify on ReLU networks, beside HiGHS and SCIP on one thread."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from harness import Measurement, measure_call, run_command

import difftree as dt
from difftree import _core

Network = tuple[list[Any], list[Any]]  # weights (fan_in, fan_out) and biases, layer by layer


def make_random_network(widths: Sequence[int]) -> Network:
    rng = np.random.default_rng(1)
    weights = [rng.normal(0, np.sqrt(2 / a), (a, b)) for a, b in pairwise(widths)]
    return weights, [rng.normal(0, 0.1, width) for width in widths[1:]]


def create_highs() -> Any:
    import highspy

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    solver.setOptionValue("mip_rel_gap", 1e-7)
    return solver


def multiply_terms(matrix: Any, terms: list[Any]) -> list[Any]:
    return [sum(float(c) * term for c, term in zip(row, terms, strict=True)) for row in matrix]


def propagate_interval(matrix: Any, lo: Any, hi: Any) -> tuple[Any, Any]:
    centre, radius = matrix @ (lo + hi) / 2, np.abs(matrix) @ (hi - lo) / 2
    return centre - radius, centre + radius


def build_big_m(network: Network) -> tuple[Any, Any, list[list[Any]]]:
    """The network on [-1, 1]^p with interval bounds: the solver, the output and the binaries."""
    weights, biases = network
    solver, binaries = create_highs(), []
    hi = np.ones(len(weights[0]))
    lo, values = -hi, [solver.addVariable(-1, 1) for _ in hi]
    for W, bias in zip(weights[:-1], biases[:-1], strict=True):
        lo, hi = (side + bias for side in propagate_interval(W.T, lo, hi))
        preactivations = multiply_terms(W.T, values)
        values = [solver.addVariable(0, max(upper, 0)) for upper in hi]
        binaries.append([solver.addBinary() for _ in hi])
        for j, (unit, on) in enumerate(zip(values, binaries[-1], strict=True)):
            preactivation = preactivations[j] + bias[j]
            solver.addConstrs(
                unit >= preactivation, unit <= preactivation - lo[j] * (1 - on), unit <= hi[j] * on
            )
        lo, hi = np.maximum(lo, 0), np.maximum(hi, 0)
    return solver, multiply_terms(weights[-1].T, values)[0] + biases[-1][0], binaries


def maximize_with_highs(network: Network) -> float:
    solver, output, _ = build_big_m(network)
    solver.maximize(output)
    return float(solver.getObjectiveValue())


def compute_lipschitz_with_highs(network: Network) -> float:
    """The largest 1-norm of the gradient, with the backward pass as more big-M rows."""
    solver, _, binaries = build_big_m(network)
    lo = hi = network[0][-1][:, 0]
    adjoints = [solver.addVariable(value, value) for value in lo]
    for W, layer in zip(network[0][-2::-1], binaries[::-1], strict=True):
        lo, hi = np.minimum(lo, 0), np.maximum(hi, 0)
        products = [solver.addVariable(a, b) for a, b in zip(lo, hi, strict=True)]
        for product, adjoint, on, a, b in zip(products, adjoints, layer, lo, hi, strict=True):
            solver.addConstrs(product <= b * on, product >= a * on)
            solver.addConstrs(product <= adjoint - a * (1 - on), product >= adjoint - b * (1 - on))
        adjoints, (lo, hi) = multiply_terms(W, products), propagate_interval(W, lo, hi)
    sizes = [solver.addVariable(0, upper) for upper in np.maximum(-lo, hi)]
    for size, entry, upper in zip(sizes, adjoints, np.maximum(-lo, hi), strict=True):
        up = solver.addBinary()
        solver.addConstrs(size <= entry + 2 * upper * (1 - up), size <= 2 * upper * up - entry)
    solver.maximize(sum(sizes))
    return float(solver.getObjectiveValue())


def measure_linear_programs(variables: int, rows: int, count: int) -> Measurement:
    rng = np.random.default_rng(0)
    A, C = rng.normal(size=(rows, variables)), rng.normal(size=(count, variables))
    side, lo, hi = np.ones(variables), np.full(rows, -np.inf), rng.uniform(0.5, 2, rows)

    def solve_with_difftree() -> Any:
        program = _core.LinearProgram(-side, side)
        program.add_rows(A, lo, hi)
        return program.maximize_each(C)[1]

    def solve_with_highs() -> list[float]:
        solver, columns, values = create_highs(), np.arange(variables, dtype=np.int32), []
        solver.setOptionValue("simplex_strategy", 4)  # primal, which suits a new objective
        solver.addVars(variables, -side, side)
        for row, limit in zip(A, hi, strict=True):
            solver.addRow(-np.inf, limit, variables, columns, row)
        for costs in -C:
            solver.changeColsCost(variables, columns, costs)
            solver.run()
            values.append(-solver.getObjectiveValue())
        return values

    (values, seconds), (expected, peer_seconds) = (
        measure_call(solve_with_difftree, 3),
        measure_call(solve_with_highs),
    )
    np.testing.assert_allclose(values, expected, atol=1e-5)
    size = f"{count:,} objectives, {variables} variables, {rows} rows"
    return Measurement("linear programs", size, seconds, "HiGHS, warm", peer_seconds)


def time_command(model: Any, name: str, *options: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "network.json"
        model.save(path)
        return measure_call(
            lambda: run_command(name, path, "--bound=-1:1", "--threads=1", *options), 3
        )[1]


def measure_optimize(widths: Sequence[int]) -> Measurement:
    network = make_random_network(widths)
    model = dt.from_weights(*network)
    result, seconds = measure_call(
        partial(dt.optimize, model, maximize=0, bounds=(-1, 1), n_jobs=1), 3
    )
    expected, peer_seconds = measure_call(partial(maximize_with_highs, network))
    np.testing.assert_allclose([result.objective, result.bound], expected, atol=1e-5)
    command_seconds = time_command(model, "optimize", "--maximize=y0")
    size = "-".join(map(str, widths))
    return Measurement(
        "optimize a network", size, seconds, "HiGHS, big-M", peer_seconds, command_seconds
    )


def maximize_product_with_scip(network: Network) -> float:
    """y0 * y1 on [-1, 1]^p with x0 integer, by big-M rows with interval bounds."""
    import pyscipopt

    weights, biases = network
    solver = pyscipopt.Model()
    solver.hideOutput()
    solver.setParam("limits/gap", 1e-6)
    hi = np.ones(len(weights[0]))
    lo, values = -hi, [solver.addVar(vtype="C" if j else "I", lb=-1, ub=1) for j in range(len(hi))]
    for layer, (W, bias) in enumerate(zip(weights, biases, strict=True), start=1):
        lo, hi = (side + bias for side in propagate_interval(W.T, lo, hi))
        preactivations = [
            term + b for term, b in zip(multiply_terms(W.T, values), bias, strict=True)
        ]
        if layer == len(weights):
            values = [solver.addVar(lb=a, ub=b) for a, b in zip(lo, hi, strict=True)]
            solver.addConss([y == form for y, form in zip(values, preactivations, strict=True)])
            break
        values = [solver.addVar(lb=0, ub=max(upper, 0)) for upper in hi]
        for unit, form, a, b in zip(values, preactivations, lo, hi, strict=True):
            on = solver.addVar(vtype="B")
            solver.addConss([unit >= form, unit <= form - a * (1 - on), unit <= b * on])
        lo, hi = np.maximum(lo, 0), np.maximum(hi, 0)
    product = solver.addVar(lb=None)
    solver.addCons(product <= values[0] * values[1])
    solver.setObjective(product, "maximize")
    solver.optimize()
    return float(solver.getObjVal())


def measure_nonlinear_optimize(widths: Sequence[int]) -> Measurement:
    network = make_random_network(widths)
    model = dt.from_weights(*network)
    result, seconds = measure_call(
        partial(dt.optimize, model, "y0 * y1", bounds=(-1, 1), integer="x0", n_jobs=1), 3
    )
    expected, peer_seconds = measure_call(partial(maximize_product_with_scip, network))
    np.testing.assert_allclose([result.objective, result.bound], expected, atol=1e-4)
    command_seconds = time_command(model, "optimize", "--maximize=y0 * y1", "--integer=x0")
    size = "-".join(map(str, widths))
    return Measurement(
        "optimize a product", size, seconds, "SCIP, big-M", peer_seconds, command_seconds
    )


def measure_certify(widths: Sequence[int]) -> Measurement:
    network = make_random_network(widths)
    model = dt.from_weights(*network)
    result, seconds = measure_call(partial(dt.certify, model, (-1, 1), np.inf, n_jobs=1), 3)
    expected, peer_seconds = measure_call(partial(compute_lipschitz_with_highs, network))
    np.testing.assert_allclose(
        [result.lipschitz_lower, result.lipschitz_upper], expected, atol=1e-5
    )
    command_seconds = time_command(model, "certify", "--norm=inf")
    size = "-".join(map(str, widths))
    return Measurement(
        "certify, max-norm", size, seconds, "HiGHS, big-M", peer_seconds, command_seconds
    )


def measure_lipschitz_gap(widths: Sequence[int], time_limit: float) -> Measurement:
    model = dt.from_weights(*make_random_network(widths))
    result, seconds = measure_call(partial(dt.certify, model, (-1, 1), time_limit=time_limit))
    note = (
        f"{'exact' if result.exact else 'at the time limit'}: {result.lipschitz_lower:.4g} to "
        f"{result.lipschitz_upper:.4g}; the spectral bound is {result.spectral_bound:.4g}"
    )
    return Measurement("certify, 2-norm", "-".join(map(str, widths)), seconds, note=note)


def measure_deep_optimize(widths: Sequence[int], time_limit: float) -> Measurement:
    """A network too large for a big-M formulation to serve as the peer."""
    model = dt.from_weights(*make_random_network(widths))
    best, seconds = measure_call(
        partial(dt.optimize, model, maximize=0, bounds=(-1, 1), time_limit=time_limit)
    )
    note = f"{best.status}: {best.objective:.4g}, with the bound {best.bound:.4g}"
    return Measurement("optimize, deep network", "-".join(map(str, widths)), seconds, note=note)


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    if large:
        yield measure_linear_programs(40, 120, 500)
        yield measure_optimize((5, 20, 20, 1))
        yield measure_deep_optimize((5, 50, 50, 50, 50, 50, 50, 1), 10)
        yield measure_nonlinear_optimize((4, 12, 12, 2))
        yield measure_certify((4, 14, 14, 1))
        yield measure_lipschitz_gap((10, 15, 10, 3), 10)
        yield measure_lipschitz_gap((5, 50, 50, 50, 50, 50, 50, 5), 10)
    else:
        yield measure_linear_programs(5, 30, 2000)
        yield measure_optimize((8, 32, 1))
        yield measure_nonlinear_optimize((5, 14, 2))
        yield measure_certify((3, 12, 12, 1))
        yield measure_lipschitz_gap((4, 10, 10, 10, 1), 10)
