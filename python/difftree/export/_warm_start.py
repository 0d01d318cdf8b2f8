"""Find a locally optimal point of a Pyomo model with many blocks, by a sequence of LPs.

Each LP replaces the rows of every block by a native LocalModel: first the convex hull of samples
in a shrinking neighbourhood, then one linear piece. docs/many-copies.md describes the method.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arguments import Array, SeedLike, as_domain, as_seed
from ._pyomo import BlockWriter, import_pyomo

#: The radius of each hull, in widths of the box, and its number of samples per feature.
_HULL_SCHEDULE = ((1.0, 25), (0.25, 12), (0.1, 10), (0.04, 8))
_MAX_SAMPLE_COUNT = 200
_MAX_ELASTIC_STEP_COUNT = 5
_MAX_WALK_STEP_COUNT = 200
#: The walk ends when these crossing probabilities, tried in turn, all fail to improve.
_CROSSING_PROBABILITIES = (1.0, 0.5, 0.2)
_MIN_RELATIVE_IMPROVEMENT = 1e-5
_MAX_GROUP_SIZE = 3
_MAX_GROUP_BINARY_COUNT = 128
_MAX_SWEEP_COUNT = 3
#: The constraints of a block that do not state its model or its domain.
_RETAINED_PREFIXES = ("argument_", "constraint", "define_term", "level", "link")


@dataclass
class BlockEmbedding:
    """What `warm_start` needs to know about a block. It survives `clone` and pickling."""

    model: _core.Model
    model_rows: list[Any]
    normalized_columns: list[Any]
    features: list[tuple[Any, Any]]
    lo: list[float]
    hi: list[float]
    integers: list[int]
    form: str
    domain: str
    segments: int | None
    margin: float | None


def describe_embedding(
    writer: BlockWriter,
    rows: _core.Formulation,
    model: _core.Model,
    domain: str,
    margin: float | None,
) -> BlockEmbedding:
    columns = rows.list_all_columns()
    constraints = writer.block.component_objects(import_pyomo().Constraint)
    return BlockEmbedding(
        model,
        [
            row
            for row in constraints
            if not row.local_name.startswith(_RETAINED_PREFIXES)
            or row.parent_block() is not writer.block
        ],
        writer.list_normalized_columns(),
        writer.list_features(),
        [column.lo for column in columns],
        [column.hi for column in columns],
        writer.list_integer_features(),
        rows.form.name,
        domain,
        rows.segments,
        margin,
    )


class _Copy:
    """One embedded model, with the current point of the search."""

    def __init__(self, block: Any) -> None:
        self.embedding: BlockEmbedding = block.embedding
        self.binary_count: int = block.n_binaries
        embedding = self.embedding
        self.builder = _core.LocalModelBuilder(
            embedding.model,
            _core.Embedding(
                _core.make_box(np.array(embedding.lo), np.array(embedding.hi)),
                embedding.integers,
                _core.Form[embedding.form],
                as_domain(embedding.domain),
                embedding.segments,
                embedding.margin,
            ),
        )
        self.model_rows = [
            row for component in embedding.model_rows for row in component.values() if row.active
        ]
        sides = np.array([self._get_feature_range(j) for j in range(len(embedding.features))])
        self.box = _core.make_box(sides[:, 0].copy(), sides[:, 1].copy())
        self.x: Array = sides.mean(axis=1)
        self.piece: _core.LocalModel | None = None

    def _get_feature_range(self, j: int) -> list[float]:
        variable, argument = self.embedding.features[j]
        lo, hi = (variable.value,) * 2 if variable.fixed else variable.bounds
        sides = [-math.inf if lo is None else lo, math.inf if hi is None else hi]
        if argument is not None and argument.is_fixed():
            sides = [import_pyomo().value(argument)] * 2
        return sorted(np.clip(sides, self.embedding.lo[j], self.embedding.hi[j]))

    def read_point(self) -> None:
        for j, (variable, _) in enumerate(self.embedding.features):
            if variable.value is not None:
                self.x[j] = variable.value

    def set_exact(self, is_exact: bool) -> None:
        for row in self.model_rows:
            row.activate() if is_exact else row.deactivate()


class _Search:
    def __init__(
        self, m: Any, copies: list[_Copy], solver: Any, deadline: float, seed: int | None
    ) -> None:
        self._pyo = pyo = import_pyomo()
        self._m, self._copies, self._solver, self._deadline = m, copies, solver, deadline
        self._generator = np.random.default_rng(seed)
        objectives = list(m.component_data_objects(pyo.Objective, active=True))
        if len(objectives) > 1:
            raise ValueError(f"m has {len(objectives)} active objectives; it may have at most one")
        self._objective = objectives[0] if objectives else None
        #: The total slack of each copy in the last elastic solution.
        self._slacks = np.zeros(len(copies))

    def _draw_seed(self) -> int:
        return int(self._generator.integers(2**63))

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    @contextmanager
    def _add_temporary_block(self) -> Iterator[Any]:
        from pyomo.common.modeling import unique_component_name

        block = self._pyo.Block(concrete=True)
        self._m.add_component(unique_component_name(self._m, "warm_start"), block)
        try:
            yield block
        finally:
            self._m.del_component(block)

    def _run_solver(self, block: Any, is_exact: bool = False) -> float | None:
        """Load a solution and return the objective as a cost, or return None."""
        pyo = self._pyo
        if self._objective is None and block.component("objective") is None:
            block.zero = pyo.Var(bounds=(0, 0))
            block.objective = pyo.Objective(expr=block.zero)
        options = {}
        if is_exact and math.isfinite(self._deadline):
            options["timelimit"] = max(1, math.ceil(self._deadline - time.monotonic()))
        results = self._solver.solve(self._m, load_solutions=False, **options)
        condition = results.solver.termination_condition
        if condition == pyo.TerminationCondition.unbounded:
            raise ValueError("the objective of m is unbounded")
        if not pyo.check_optimal_termination(results):
            return None
        self._m.solutions.load_from(results)
        if self._objective is None or not self._objective.active:
            return 0.0
        return pyo.value(self._objective) * int(self._objective.sense)

    def _add_local_model(self, block: Any, copy: _Copy, local: Any, is_elastic: bool) -> list[Any]:
        """Add the rows of a local model, and return their slack variables."""
        variables = copy.embedding.normalized_columns + [
            block.weights.add() for _ in range(local.weight_count)
        ]
        slacks = []
        for terms, lo, hi in local.list_rows():
            body = self._pyo.quicksum(factor * variables[index] for factor, index in terms)
            for sign in ((-1, 1) if lo == hi else (-1,)) if is_elastic else ():
                slacks.append(block.weights.add())
                body += sign * slacks[-1]
            if not isinstance(body, int | float):
                block.rows.add((body, hi) if lo == hi else (None, body, hi))
        return slacks

    def _solve(self, local_models: Sequence[Any], is_elastic: bool = False) -> float | None:
        """Solve with these local models, or a copy's own rows where the entry is None. An elastic
        solve minimises the violation of the local models instead of the objective."""
        pyo = self._pyo
        with self._add_temporary_block() as block, ExitStack() as restore:
            block.weights = pyo.VarList(domain=pyo.NonNegativeReals)
            block.rows = pyo.ConstraintList()
            slacks = []
            for copy, local in zip(self._copies, local_models, strict=True):
                if local is None:
                    copy.set_exact(True)
                    restore.callback(copy.set_exact, False)
                else:
                    slacks.append(self._add_local_model(block, copy, local, is_elastic))
            if is_elastic:
                block.objective = pyo.Objective(expr=pyo.quicksum(itertools.chain(*slacks)))
                if self._objective is not None:
                    self._objective.deactivate()
                    restore.callback(self._objective.activate)
            cost = self._run_solver(block, is_exact=None in local_models)
            if is_elastic and cost is None:
                raise RuntimeError("m is infeasible even without the rows of its difftree blocks")
            if is_elastic:
                self._slacks = np.array([sum(slack.value or 0 for slack in s) for s in slacks])
            return cost

    def _read_points(self) -> None:
        for copy in self._copies:
            copy.read_point()

    def _find_pieces(self, crossing_probability: float) -> list[Any]:
        return [
            copy.builder.find_piece(
                copy.box, copy.x, copy.piece, crossing_probability, self._draw_seed()
            )
            for copy in self._copies
        ]

    def _accept_pieces(self, pieces: Sequence[Any]) -> None:
        self._read_points()
        for copy, piece in zip(self._copies, pieces, strict=True):
            copy.piece = piece

    def locate_start(self) -> None:
        for radius, samples_per_feature in _HULL_SCHEDULE:
            hulls = []
            for copy in self._copies:
                count = min(samples_per_feature * len(copy.x), _MAX_SAMPLE_COUNT)
                hulls.append(
                    copy.builder.sample_hull(copy.box, copy.x, radius, count, self._draw_seed())
                )
            if self._solve(hulls) is None:
                self._solve(hulls, is_elastic=True)
            self._read_points()
            if not self._has_time():
                return

    def find_feasible_point(self) -> float:
        """Cross towards feasibility; then solve the most violated copies exactly."""
        previous_slack = math.inf
        for _ in range(_MAX_ELASTIC_STEP_COUNT):
            pieces = self._find_pieces(1.0)
            cost = self._solve(pieces)
            if cost is None:
                self._solve(pieces, is_elastic=True)
            self._accept_pieces(pieces)
            if cost is not None:
                return cost
            if self._slacks.sum() > 0.9 * previous_slack:
                break
            previous_slack = self._slacks.sum()
        order, count = np.argsort(-self._slacks), max(1, int(np.sum(self._slacks > 1e-7)))
        while self._has_time():
            for index in order[:count]:
                pieces[index] = None
            cost = self._solve(pieces)
            if cost is not None:
                self._accept_pieces(pieces)
                return cost
            if count >= len(order) and self._has_time():
                raise RuntimeError("m is infeasible")
            count *= 2
        raise RuntimeError("warm_start found no feasible point within time_limit")

    def walk_pieces(self, cost: float) -> float:
        failure_count = 0
        for _ in range(_MAX_WALK_STEP_COUNT if self._objective is not None else 0):
            if failure_count == len(_CROSSING_PROBABILITIES) or not self._has_time():
                break
            pieces = self._find_pieces(_CROSSING_PROBABILITIES[failure_count])
            new_cost = self._solve(pieces)
            failure_count += 1
            if new_cost is not None and new_cost <= cost:
                if cost - new_cost > _MIN_RELATIVE_IMPROVEMENT * abs(cost):
                    failure_count = 0
                cost = new_cost
                self._accept_pieces(pieces)
        return cost

    def reoptimize_groups(self, cost: float) -> None:
        """Solve a few consecutive trees at a time exactly, as slopes cannot lead across a jump."""
        trees = [index for index, copy in enumerate(self._copies) if copy.embedding.form != "pwl"]
        if not trees or self._objective is None:
            return
        binary_count = max(1, *(self._copies[index].binary_count for index in trees))
        size = min(_MAX_GROUP_SIZE, _MAX_GROUP_BINARY_COUNT // binary_count)
        for sweep in range(_MAX_SWEEP_COUNT if size else 0):
            initial_cost = cost
            for first in range(-(sweep % size), len(trees), size):
                if not self._has_time():
                    return
                pieces = self._find_pieces(0.0)
                for index in trees[max(first, 0) : first + size]:
                    pieces[index] = None
                new_cost = self._solve(pieces)
                if new_cost is not None and new_cost < cost:
                    cost = new_cost
                    self._accept_pieces(pieces)
            if initial_cost - cost <= _MIN_RELATIVE_IMPROVEMENT * abs(cost):
                return

    def complete_point(self) -> None:
        """Give every variable a value, by solving m with the features at or near their points."""
        for copy in self._copies:
            copy.set_exact(True)
        for tolerance in (0.0, 1e-6, 1e-3):
            with self._add_temporary_block() as block:
                block.rows = self._pyo.ConstraintList()
                for copy in self._copies:
                    embedding = copy.embedding
                    for j, value in enumerate(copy.x.tolist()):
                        value = round(value) if j in embedding.integers else value
                        width = embedding.hi[j] - embedding.lo[j]
                        if copy.box.lo[j] < copy.box.hi[j]:
                            centre = (value - embedding.lo[j]) / width
                            column = embedding.normalized_columns[j]
                            block.rows.add((centre - tolerance, column, centre + tolerance))
                if self._run_solver(block) is not None:
                    return
        raise RuntimeError("the solver rejects the point that warm_start found")


def warm_start(
    m: Any,
    solver: Any = "appsi_highs",
    *,
    time_limit: float | None = None,
    random_state: SeedLike = 0,
) -> float | None:
    """Load a feasible, locally optimal point into a Pyomo model that holds `to_pyomo` blocks.

    Returns the objective's value, or None if there is no objective. Every variable gets a value, so
    `solve(m, warmstart=True)` starts from it. Nothing else in `m` changes.

    Parameters
    ----------
    solver : a name for `SolverFactory`, or a solver object. It must handle the rest of `m`.
    time_limit : seconds after which no further improvement is tried.

    Raises RuntimeError, and restores the variables' values, if no feasible point is found.
    """
    pyo = import_pyomo()
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
    if not hasattr(m, "solutions"):
        raise TypeError(f"m must be a ConcreteModel, not {type(m).__name__}")
    copies = [
        _Copy(block)
        for block in m.block_data_objects(active=True)
        if isinstance(getattr(block, "embedding", None), BlockEmbedding)
    ]
    if not copies:
        raise ValueError("m holds no active mixed-integer block from to_pyomo outside a Disjunct")
    deadline = time.monotonic() + (time_limit or math.inf)
    solver = pyo.SolverFactory(solver) if isinstance(solver, str) else solver
    search = _Search(m, copies, solver, deadline, as_seed(random_state))
    values = [(variable, variable.value) for variable in m.component_data_objects(pyo.Var)]
    try:
        for copy in copies:
            copy.set_exact(False)
        search.locate_start()
        search.reoptimize_groups(search.walk_pieces(search.find_feasible_point()))
        search.complete_point()
    except BaseException:
        for variable, value in values:
            variable.set_value(value, skip_validation=True)
        raise
    finally:
        for copy in copies:
            copy.set_exact(True)
    objective = next(m.component_data_objects(pyo.Objective, active=True), None)
    return None if objective is None else pyo.value(objective)
