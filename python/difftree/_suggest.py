"""The next runs of a simulator, from the table of its earlier ones."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arguments import Array, SeedLike, as_seed, make_control
from ._categories import Label
from ._groups import is_missing

__all__ = ["suggest_runs"]

Row: TypeAlias = dict[str, Any]
InputsLike: TypeAlias = Mapping[str, tuple[float, float] | range | list[Any]]

_FAILURE_REASON_COLUMN = "failure_reason"


def _make_input(name: Any, values: Any) -> _core.SimulatorInput:
    if not isinstance(name, str):
        raise ValueError(f"inputs: a name must be a string, not {name!r}")
    if isinstance(values, range) and values:
        lo, hi = sorted((values[0], values[-1]))
        return _core.SimulatorInput(name, float(lo), float(hi), abs(values.step), [])
    if isinstance(values, tuple) and len(values) == 2 and all(map(_is_real_number, values)):
        return _core.SimulatorInput(name, float(values[0]), float(values[1]), 0, [])
    is_text_tuple = isinstance(values, tuple) and not any(map(_is_real_number, values))
    if isinstance(values, list) or is_text_tuple:
        levels = [value.item() if isinstance(value, np.generic) else value for value in values]
        if levels and all(isinstance(level, Label) and level == level for level in levels):
            return _core.SimulatorInput(name, 0.0, 0.0, 0, levels)
    raise ValueError(
        f"inputs[{name!r}] must be a tuple (lo, hi), a non-empty range, or a non-empty list of "
        f"labels (str, bool, int or float), not {values!r:.200}"
    )


def _is_real_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _as_rows(table: Any, argument: str) -> list[Mapping[str, Any]]:
    if table is None:
        return []
    if hasattr(table, "columns"):
        if len(set(table.columns)) < len(table.columns):
            raise ValueError(f"{argument} has repeated column names: {list(table.columns)!r:.500}")
        columns = {name: table[name].to_list() for name in table.columns}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    rows = list(table) if isinstance(table, Iterable) else [table]
    if isinstance(table, str | Mapping) or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError(f"{argument} must be a DataFrame or a list of dicts, not {table!r:.200}")
    return rows


def as_count(value: Any, name: str) -> int:
    """A positive integer argument."""
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) < 2**63:
        raise ValueError(f"{name} must be an integer >= 1, not {value!r}")
    return int(value)


def convert_output(value: Any) -> float | None:
    """An output as a float, NaN if it is missing, and None if it is not a number."""
    if isinstance(value, float):
        return value
    if isinstance(value, str | bytes | complex) or getattr(value, "size", 1) != 1:
        return None
    if is_missing(value):
        return math.nan
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, OverflowError):
        return None


def _convert_output_column(name: str, cells: list[Any]) -> list[float] | None:
    """None for a column of text."""
    values = [convert_output(cell) for cell in cells]
    if None not in values:
        return values  # type: ignore[return-value]
    if sum(value is not None and value == value for value in values) > values.count(None):
        row = values.index(None)
        raise ValueError(
            f"runs, row {row}: output {name!r} must be a number, or NaN for a failed run, not "
            f"{cells[row]!r:.200}"
        )
    return None


class SimulatorProblem:
    """A native problem, with the conversion between rows of labels and native arrays."""

    def __init__(
        self,
        inputs: InputsLike,
        minimize: str | None,
        maximize: str | None,
        constraints: str | Iterable[str] | None,
    ) -> None:
        if not isinstance(inputs, Mapping):
            raise ValueError(f"inputs must be a dict such as {{'T': (310, 390)}}, not {inputs!r}")
        for name, objective in (("minimize", minimize), ("maximize", maximize)):
            if objective is not None and not isinstance(objective, str):
                raise ValueError(f"{name} must be a name or an expression, not {objective!r}")
        is_single = isinstance(constraints, str) or not isinstance(constraints, Iterable | None)
        texts: list[Any] = [constraints] if is_single else list(constraints or ())
        for text in texts:
            if not isinstance(text, str):
                raise ValueError(f"constraints must be strings such as 'y <= 1', not {text!r}")
        native_inputs = [_make_input(name, values) for name, values in inputs.items()]
        self.native = _core.SimulatorProblem(native_inputs, maximize, minimize, texts)
        self._expressions = " ".join([minimize or "", maximize or "", *texts])
        self._inputs = dict(inputs)
        self._levels = {
            name: list(inputs[name])
            for name, native in zip(inputs, native_inputs, strict=True)
            if native.levels
        }

    def _encode_cell(self, name: str, value: Any) -> float:
        if name not in self._levels:
            return float(value)
        levels = self._levels[name]
        # A table that was read from a file may hold the label "1" as a number, or the reverse.
        return levels.index(value) if value in levels else list(map(str, levels)).index(str(value))

    def encode_inputs(self, table: Any, argument: str) -> Array:
        """The inputs of a DataFrame or a list of dicts, (n, p)."""
        rows = _as_rows(table, argument)
        X = np.empty((len(rows), len(self._inputs)))
        for i, row in enumerate(rows):
            for j, name in enumerate(self._inputs):
                if name not in row:
                    raise ValueError(f"{argument}, row {i}: the input {name!r} is missing")
                try:
                    X[i, j] = self._encode_cell(name, row[name])
                except (TypeError, ValueError):
                    expected = (
                        f"one of {self._levels[name]}" if name in self._levels else "a number"
                    )
                    raise ValueError(
                        f"{argument}, row {i}: input {name!r} must be {expected:.500}, not "
                        f"{row[name]!r:.200}"
                    ) from None
        return X

    def _is_row_identifier(self, name: str, values: list[float]) -> bool:
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._expressions, re.IGNORECASE):
            return False
        return bool(_core.is_named_row_identifier(name, np.array(values, dtype=float)))

    def encode_runs(self, table: Any) -> _core.RunTable:
        """Every other numeric column is an output, except row identifiers such as `run`."""
        rows = _as_rows(table, "runs")
        is_run_log = any(_FAILURE_REASON_COLUMN in row for row in rows)
        columns = {}
        for name in dict.fromkeys(name for row in rows for name in row):
            if name not in self._inputs and name != _FAILURE_REASON_COLUMN:
                values = _convert_output_column(name, [row.get(name) for row in rows])
                if values and (is_run_log or not self._is_row_identifier(str(name), values)):
                    columns[str(name)] = values
        y = np.array(list(columns.values()), dtype=float).reshape(len(columns), len(rows)).T
        return _core.RunTable(list(columns), self.encode_inputs(rows, "runs"), y)

    def decode_inputs(self, x: Array) -> Row:
        """One native row (p,) by name: labels, ints for integer inputs, and floats."""
        row: Row = dict(zip(self._inputs, x.tolist(), strict=True))
        for name, value in row.items():
            if name in self._levels:
                row[name] = self._levels[name][int(value)]
            elif isinstance(self._inputs[name], range) and value.is_integer():
                row[name] = int(value)
        return row

    def decode_runs(self, table: _core.RunTable) -> list[Row]:
        """A dict of inputs and outputs for each run."""
        names = table.output_names
        return [
            self.decode_inputs(x) | dict(zip(names, y.tolist(), strict=True))
            for x, y in zip(table.X, table.y, strict=True)
        ]


def suggest_runs(
    inputs: InputsLike,
    runs: Any = None,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    constraints: str | Iterable[str] | None = (),
    n_runs: int = 1,
    pending: Any = None,
    random_state: SeedLike = None,
) -> list[Row]:
    """The inputs of the next runs of a simulator or an experiment, as dicts.

    The result depends only on the arguments. No suggestion repeats a finished or pending run, so
    there are fewer than `n_runs` if the inputs have no other feasible values.

    Parameters
    ----------
    inputs : by name, (lo, hi) for a real input, a range for an integer one, or a list of labels.
    runs : a DataFrame or a list of dicts of inputs and outputs, in the order in which they were
        made. NaN outputs mark a failure. Without runs, the result is a space-filling design.
    minimize, maximize : an expression in inputs and outputs, such as "heat / power". With neither,
        the runs are those that improve a surrogate of every output most.
    constraints : such as ["a + b == 1", "purity >= 0.99"]. Every suggestion satisfies those that
        refer to inputs alone.
    n_runs : the number of runs to suggest, for making them at the same time.
    pending : the inputs of runs that have started and not finished, in the form of `runs`.
    random_state : a seed; None is the same as 0.
    """
    problem = SimulatorProblem(inputs, minimize, maximize, constraints)
    X = _core.suggest_runs(
        problem.native,
        problem.encode_runs(runs),
        as_count(n_runs, "n_runs"),
        problem.encode_inputs(pending, "pending"),
        as_seed(random_state) or 0,
        make_control(),
    )
    return [problem.decode_inputs(x) for x in X]
