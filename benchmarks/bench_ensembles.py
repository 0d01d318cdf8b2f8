"""Imported tree ensembles: prediction beside their libraries, and optima beside OMLT's MILP."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Measurement, measure_call, run_command

import difftree as dt

INPUT_COUNT = 8
BUDGET = 3.0
SOLVER_TIME_LIMIT = 20.0


def make_data(row_count: int, seed: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (row_count, INPUT_COUNT))
    y = np.sin(4 * X[:, 0] * X[:, 1]) + (X[:, 2] - X[:, 3]) ** 2 + X[:, 4:].prod(1) + X[:, 5] / 2
    return X, y + 0.1 * rng.normal(size=row_count)


def measure_prediction(row_count: int) -> Iterator[Measurement]:
    import lightgbm
    import xgboost
    from sklearn import ensemble

    X, y = make_data(2_000, 0)
    rows = make_data(row_count, 1)[0]
    for estimator in (
        lightgbm.LGBMRegressor(verbose=-1),
        xgboost.XGBRegressor(),
        ensemble.HistGradientBoostingRegressor(),
        ensemble.GradientBoostingRegressor(),
        ensemble.RandomForestRegressor(30, random_state=0),
    ):
        model = dt.from_sklearn(estimator.fit(X, y))
        predict = getattr(estimator, "booster_", estimator).predict
        actual, seconds = measure_call(partial(model.predict, rows), repeats=5)
        expected, peer_seconds = measure_call(partial(predict, rows), repeats=3)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        size = f"{row_count:,} x {INPUT_COUNT}"
        yield Measurement("predict", size, seconds, type(estimator).__name__, peer_seconds)


def make_onnx_trees(booster: Any) -> Any:
    """The booster as the TreeEnsembleRegressor that OMLT reads."""
    from onnx import TensorProto, helper

    table = booster.trees_to_dataframe()
    table["id"] = table.groupby("tree_index").cumcount()
    ids, leaves = dict(zip(table.node_index, table.id, strict=True)), table[table.threshold.isna()]
    columns = {name: index for index, name in enumerate(booster.feature_name())}
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        nodes_treeids=table.tree_index.tolist(),
        nodes_nodeids=table.id.tolist(),
        nodes_modes=np.where(table.threshold.isna(), "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=[columns.get(name, 0) for name in table.split_feature],
        nodes_values=table.threshold.fillna(0).tolist(),
        nodes_truenodeids=[ids.get(child, 0) for child in table.left_child],
        nodes_falsenodeids=[ids.get(child, 0) for child in table.right_child],
        target_treeids=leaves.tree_index.tolist(),
        target_nodeids=leaves.id.tolist(),
        target_ids=[0] * len(leaves),
        target_weights=leaves.value.tolist(),
    )
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, INPUT_COUNT])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 1])
    return helper.make_model(helper.make_graph([node], "trees", [x], [y]))


def build_our_milp(model: Any) -> Any:
    import pyomo.environ as pyo

    parent = pyo.ConcreteModel()
    block = dt.export.to_pyomo(model, parent, bounds=(0, 1))
    parent.budget = pyo.Constraint(expr=sum(block.x.values()) <= BUDGET)
    parent.objective = pyo.Objective(expr=block.y[0], sense=pyo.maximize)
    return parent


def build_omlt_milp(onnx_trees: Any) -> Any:
    import pyomo.environ as pyo
    from omlt import OmltBlock
    from omlt.gbt import GBTBigMFormulation, GradientBoostedTreeModel

    parent = pyo.ConcreteModel()
    block = parent.block = OmltBlock()
    bounds = dict.fromkeys(range(INPUT_COUNT), (0.0, 1.0))
    block.build_formulation(GBTBigMFormulation(GradientBoostedTreeModel(onnx_trees, None, bounds)))
    parent.budget = pyo.Constraint(expr=sum(block.inputs.values()) <= BUDGET)
    parent.objective = pyo.Objective(expr=block.outputs[0], sense=pyo.maximize)
    return parent


def solve_milp(parent: Any) -> Any:
    from pyomo.contrib.appsi.solvers import Highs

    solver = Highs()
    solver.config.time_limit, solver.config.load_solution = SOLVER_TIME_LIMIT, False
    return solver.solve(parent)


def measure_optimum(tree_count: int, leaf_count: int) -> Iterator[Measurement]:
    import lightgbm
    import omlt.gbt  # noqa: F401  Its import is not part of the time to build.

    estimator = lightgbm.LGBMRegressor(n_estimators=tree_count, num_leaves=leaf_count, verbose=-1)
    booster = estimator.fit(*make_data(2_000, 0)).booster_
    model, size = dt.from_lightgbm(booster), f"{tree_count} trees of {leaf_count} leaves"
    budget = f"{' + '.join(model.input_names_)} <= {BUDGET}"
    ours, seconds = measure_call(partial(build_our_milp, model), repeats=2)
    theirs, peer_seconds = measure_call(partial(build_omlt_milp, make_onnx_trees(booster)))
    yield Measurement("build the MILP", size, seconds, "OMLT", peer_seconds)

    optimize = partial(dt.optimize, model, maximize=0, constraints=[budget], bounds=(0, 1))
    best, search_seconds = measure_call(optimize, repeats=3)
    result, seconds = measure_call(partial(solve_milp, ours))
    peer_result, peer_seconds = measure_call(partial(solve_milp, theirs))
    for each in (result, peer_result):
        assert (each.best_feasible_objective or -np.inf) - 1e-4 <= best.objective
        assert best.objective <= each.best_objective_bound + 1e-4
    note = "OMLT's MILP reached the time limit" if peer_seconds > SOLVER_TIME_LIMIT else ""
    yield Measurement("solve the MILP with HiGHS", size, seconds, "OMLT", peer_seconds, note=note)
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory) / "model.json")
        arguments = ["optimize", path, "--maximize", "y0", "--subject-to", budget, "--bound", "0:1"]
        command_seconds = measure_call(partial(run_command, *arguments), repeats=3)[1]
    peer = "OMLT and HiGHS"
    yield Measurement("optimize", size, search_seconds, peer, peer_seconds, command_seconds, note)


def run_benchmarks(large: bool) -> Iterator[Measurement]:
    yield from measure_prediction(100_000 if large else 1_000)
    yield from measure_optimum(*((50, 15) if large else (20, 8)))
