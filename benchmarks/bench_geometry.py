"""The geometry of trees beside HiGHS, and exact seminorms beside a grid of gradients."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import Measurement, measure_call, run_command
from problems import BY_NAME, Array

import difftree as dt


def fit_tree(name: str, depth: int) -> Any:
    model = dt.DifferentiableTreeRegressor(
        depth, leaf_type="affine", hardening=True, n_epochs=5, random_state=0
    )
    return model.fit(*BY_NAME[name].sample(4000, 0))


def format_size(model: Any) -> str:
    return f"{model.n_binaries_} leaves, {model.n_features_in_} inputs"


class Highs:
    """One solver object, reused for many small LPs over free variables."""

    def __init__(self) -> None:
        import highspy

        self.solver = highspy.Highs()
        self.optimal = highspy.HighsModelStatus.kOptimal
        self.solver.setOptionValue("output_flag", False)
        self.solver.setOptionValue("presolve", "off")

    def load(self, A: Array, lo: Array, hi: Array) -> None:
        rows, columns = A.shape
        self.solver.clearModel()
        self.solver.addVars(columns, np.full(columns, -np.inf), np.full(columns, np.inf))
        starts, indices = np.arange(rows) * columns, np.tile(np.arange(columns), rows)
        self.solver.addRows(rows, lo, hi, A.size, starts, indices, A.ravel())

    def maximize(self, c: Array) -> float:
        self.solver.changeColsCost(len(c), np.arange(len(c)), -c)
        self.solver.run()
        solved = self.solver.getModelStatus() == self.optimal
        return -float(self.solver.getObjectiveValue()) if solved else -np.inf


def maximize_with_highs(leaves: list[Any], total: float) -> float:
    """One LP per leaf, which for a single tree is faster than any MILP."""
    highs, best = Highs(), -np.inf
    for leaf in leaves:
        A, hi = np.vstack([leaf.G, np.ones(leaf.G.shape[1])]), np.append(leaf.h, total)
        highs.load(A, np.full(len(hi), -np.inf), hi)
        best = max(best, highs.maximize(leaf.coef[0]) + leaf.intercept[0])
    return best


def find_largest_jump_with_highs(leaves: list[Any]) -> float:
    """One LP per pair of leaves, and two per output for adjacent pairs."""
    highs, largest = Highs(), 0.0
    for a, b in itertools.combinations(leaves, 2):
        path_length = len(b.path)
        hi = np.concatenate([a.h, b.h[:path_length]])
        highs.load(np.vstack([a.G, b.G[:path_length]]), np.full(len(hi), -np.inf), hi)
        for slope, offset in zip(a.coef - b.coef, a.intercept - b.intercept, strict=True):
            if (top := highs.maximize(slope)) == -np.inf:
                break
            largest = max(largest, top + offset, highs.maximize(-slope) - offset)
    return largest


def measure_optimize(model: Any) -> Measurement:
    total = float(np.sum(0.55 * model.x_min_ + 0.45 * model.x_max_))
    budget = f"{' + '.join(model.input_names_)} <= {total!r}"
    result, seconds = measure_call(
        lambda: dt.optimize(model, 0, constraints=budget, domain="box"), 5
    )
    leaves = dt.export.leaf_polytopes(model)
    expected, peer_seconds = measure_call(lambda: maximize_with_highs(leaves, total), 2)
    np.testing.assert_allclose(result.objective, expected, rtol=1e-6)
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory) / "model.json")
        arguments = ["optimize", path, "--maximize", 0, "--subject-to", budget, "--domain", "box"]
        _, command_seconds = measure_call(lambda: run_command(*arguments), 3)
    peer = "HiGHS, one LP per leaf"
    return Measurement(
        "optimize, tree", format_size(model), seconds, peer, peer_seconds, command_seconds
    )


def measure_boundary_jumps(model: Any) -> Measurement:
    result, seconds = measure_call(lambda: dt.export.boundary_jumps(model), 3)
    leaves = dt.export.leaf_polytopes(model)
    expected, peer_seconds = measure_call(lambda: find_largest_jump_with_highs(leaves))
    np.testing.assert_allclose(result[0]["max_jump"].max(), expected, rtol=1e-5)
    peer, note = "HiGHS, every pair of leaves", f"{len(result):,} facets"
    return Measurement("boundary_jumps", format_size(model), seconds, peer, peer_seconds, note=note)


def measure_seminorms(widths: tuple[int, ...], side: int) -> Measurement:
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in itertools.pairwise(widths)]
    model = dt.from_weights(weights, [0.3 * rng.normal(size=width) for width in widths[1:]])
    result, seconds = measure_call(lambda: dt.sobolev.seminorms(model, (0, 1)), 3)

    def integrate_on_grid() -> float:
        ticks = (np.arange(side) + 0.5) / side
        X = np.stack(np.meshgrid(*[ticks] * widths[0]), axis=-1).reshape(-1, widths[0])
        return float(np.sqrt(np.sum(model.predict_jacobian(X) ** 2) / len(X)))

    expected, peer_seconds = measure_call(integrate_on_grid)
    np.testing.assert_allclose(result.h1[0], expected, rtol=1e-2)
    size = "network " + "-".join(map(str, widths))
    peer = f"our own gradients on a grid of {side}^{widths[0]}"
    note = f"exact; the grid is off by {abs(expected / result.h1[0] - 1):.0e}"
    return Measurement("seminorms", size, seconds, peer, peer_seconds, note=note)


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    for name in ("peaks2", "friedman5"):
        model = fit_tree(name, 7 if large else 4)
        yield measure_optimize(model)
        yield measure_boundary_jumps(model)
    yield (
        measure_seminorms((3, 64, 64, 1), 100) if large else measure_seminorms((2, 16, 16, 1), 500)
    )
