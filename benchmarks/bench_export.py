"""Embedding: building and solving Pyomo models beside GDP hull and OMLT, and writing files."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Measurement, measure_call, run_command
from problems import BY_NAME, Array

import difftree as dt

#: Adds one unit to a Pyomo model under a name, and returns its inputs and outputs.
Embed = Callable[[Any, str], tuple[Any, Any]]


def embed_with_difftree(model: Any, m: Any, name: str, **options: Any) -> tuple[Any, Any]:
    block = dt.export.to_pyomo(model, m, name=name, **options)
    return block.x, block.y


def embed_with_gdp_hull(model: Any, m: Any, name: str) -> tuple[Any, Any]:
    """The disjunction that a Pyomo user would write from the leaves."""
    import pyomo.environ as pyo
    from pyomo.gdp import Disjunction

    m.add_component(name, unit := pyo.Block())
    unit.x = pyo.Var(range(3), bounds=lambda _, j: (model.x_min_[j], model.x_max_[j]))
    unit.y = pyo.Var(range(3), bounds=(-1, 4))

    def dot_with_inputs(row: Array) -> Any:
        return sum(float(entry) * unit.x[j] for j, entry in enumerate(row))

    unit.choose = Disjunction(
        expr=[
            [dot_with_inputs(leaf.G[i]) <= leaf.h[i] for i in range(len(leaf.path))]
            + [unit.y[k] == dot_with_inputs(leaf.coef[k]) + leaf.intercept[k] for k in range(3)]
            for leaf in dt.export.leaf_polytopes(model)
        ]
    )
    pyo.TransformationFactory("gdp.hull").apply_to(unit)
    return unit.x, unit.y


def embed_with_omlt(
    weights: list[Array], biases: list[Array], m: Any, name: str
) -> tuple[Any, Any]:
    from omlt import OmltBlock
    from omlt.neuralnet import NetworkDefinition, ReluBigMFormulation
    from omlt.neuralnet.layer import DenseLayer, InputLayer

    inputs = len(weights[0])
    network = NetworkDefinition(scaled_input_bounds=dict.fromkeys(range(inputs), (-1.0, 1.0)))
    previous = InputLayer([inputs])
    network.add_layer(previous)
    for W, b in zip(weights, biases, strict=True):
        activation = "linear" if W is weights[-1] else "relu"
        layer = DenseLayer([W.shape[0]], [W.shape[1]], W, b, activation=activation)
        network.add_layer(layer)
        network.add_edge(previous, layer)
        previous = layer
    m.add_component(name, unit := OmltBlock())
    unit.build_formulation(ReluBigMFormulation(network))
    return unit.inputs, unit.outputs


def build_plant(embed: Embed, copies: int, output: int, budgets: list[float]) -> Any:
    """Units that share a budget on their first inputs, and maximise a weighted output."""
    import pyomo.environ as pyo

    m = pyo.ConcreteModel()
    units = [embed(m, f"unit{k}") for k in range(copies)]
    m.budget = pyo.ConstraintList()
    for j, budget in enumerate(budgets):
        m.budget.add(sum(x[j] for x, _ in units) <= budget * copies)
    total = sum((1 + 0.1 * k) * y[output] for k, (_, y) in enumerate(units))
    m.total = pyo.Objective(expr=total, sense=pyo.maximize)
    return m


def solve(m: Any) -> float:
    import highspy
    import pyomo.environ as pyo

    highspy.Highs.resetGlobalScheduler(True)  # Required to change the thread count.
    pyo.SolverFactory("appsi_highs").solve(m, options={"threads": 1})
    return pyo.value(m.total)


def compare_embeddings(
    feature: str, size: str, peer: str, embeddings: tuple[Embed, Embed], *plant: Any
) -> Iterator[Measurement]:
    for embed in embeddings:  # Imports are not part of the time.
        build_plant(embed, 1, *plant[1:])
    (own_model, own_build_seconds), (peer_model, peer_build_seconds) = (
        measure_call(partial(build_plant, embed, *plant)) for embed in embeddings
    )
    (actual, own_solve_seconds), (expected, peer_solve_seconds) = (
        measure_call(partial(solve, m)) for m in (own_model, peer_model)
    )
    np.testing.assert_allclose(actual, expected, rtol=3e-4)
    yield Measurement(f"{feature}: build", size, own_build_seconds, peer, peer_build_seconds)
    total = f"{feature}: build and solve"
    yield Measurement(
        total,
        size,
        own_build_seconds + own_solve_seconds,
        peer,
        peer_build_seconds + peer_solve_seconds,
        note="HiGHS",
    )


def measure_file_writers(model: Any, size: str) -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        saved = Path(directory) / "model.json"
        model.save(saved)

        def write_with_pyomo(path: Path) -> None:
            build_plant(partial(embed_with_gdp_hull, model), 1, 1, []).write(str(path))

        writers = {
            "to_lp": ("lp", partial(dt.export.to_lp, maximize=1)),
            "to_mps": ("mps", partial(dt.export.to_mps, minimize=1)),
            "to_json": ("json", dt.export.to_json),
            "to_c": ("h", dt.export.to_c),
        }
        for feature, (suffix, write) in writers.items():
            path = Path(directory) / f"exported.{suffix}"
            _, seconds = measure_call(partial(write, model, path), 3)
            _, native = measure_call(partial(run_command, "export", saved, "-o", path), 3)
            peer = (
                measure_call(partial(write_with_pyomo, path))[1]
                if suffix in ("lp", "mps")
                else None
            )
            name = "Pyomo's writer on GDP hull" if peer else ""
            yield Measurement(feature, size, seconds, name, peer, native)


def measure_warm_start(period_count: int) -> Iterator[Measurement]:
    """A schedule with stock and ramp limits. HiGHS gets ten times the time of `warm_start`."""
    import pyomo.environ as pyo
    from pyomo.contrib.appsi.solvers import Highs

    model = dt.fit_surrogate(*BY_NAME["reactor3"].sample(600, 0), random_state=0)

    def build_schedule() -> Any:
        m, stock = pyo.ConcreteModel(), 1.0
        units = [dt.export.to_pyomo(model, m, name=f"period{t}") for t in range(period_count)]
        m.rows, cost = pyo.ConstraintList(), 0.0
        for t, unit in enumerate(units):
            stock += unit.y[1] - 0.9 - 0.4 * float(np.sin(t / 4))
            m.rows.add((0, stock, 3))
            if t > 0:
                m.rows.add((-5, unit.x[0] - units[t - 1].x[0], 5))
            price = 0.006 + 0.004 * float(np.cos(t / 4))
            cost += price * (unit.x[0] - 300) + 0.05 * unit.x[1] + 0.5 * unit.x[2]
        m.cost = pyo.Objective(expr=cost)
        return m

    cost, seconds = measure_call(partial(dt.export.warm_start, build_schedule()))
    solver = Highs()
    solver.config.time_limit, solver.config.load_solution = 10 * seconds, False
    results, peer_seconds = measure_call(partial(solver.solve, build_schedule()))
    peer_cost = results.best_feasible_objective or np.inf
    yield Measurement(
        "Schedule by warm_start",
        f"{period_count} copies of {model.n_binaries_} binaries",
        seconds,
        "HiGHS, stopped at 10 times our time",
        peer_seconds,
        note=f"cost {cost:.4g}; HiGHS {peer_cost:.4g}",
    )


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    depth, copies, widths = (5, 10, (5, 20, 20, 1)) if large else (3, 3, (2, 16, 16, 1))
    tree = dt.DifferentiableTreeRegressor(depth, leaf_type="affine", hardening=True, random_state=0)
    tree.fit(*BY_NAME["reactor3"].sample(4000, 0))
    leaves = f"{tree.n_binaries_} leaves"
    embeddings = partial(embed_with_difftree, tree), partial(embed_with_gdp_hull, tree)
    size = f"{copies} units of {leaves}"
    yield from compare_embeddings(
        "Plant", size, "Pyomo GDP hull", embeddings, copies, 1, [345, 1.5, 1.6]
    )

    rng = np.random.default_rng(0)
    weights = [rng.normal(size=s) * np.sqrt(2 / s[0]) for s in itertools.pairwise(widths)]
    biases = [0.1 * rng.normal(size=width) for width in widths[1:]]
    network = dt.from_weights(weights, biases)
    embeddings = (
        partial(embed_with_difftree, network, bounds=(-1, 1)),
        partial(embed_with_omlt, weights, biases),
    )
    size = "-".join(map(str, widths))
    yield from compare_embeddings("Network in Pyomo", size, "OMLT big-M", embeddings, 1, 0, [])
    yield from measure_file_writers(tree, leaves)
    if large:
        yield from measure_warm_start(24)
