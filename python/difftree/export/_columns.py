"""Match a modelling layer's variables to a model's inputs, features and outputs."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from .._categories import ColumnsLike, Label, find_level, get_levels
from .._column_labels import match_labels
from .._optimize import as_columns


def find_column(names: list[str], name: Any) -> int:
    if name not in names:
        raise KeyError(f"{name!r} is not one of the columns {names}")
    return names.index(name)


class ColumnDict(dict[int, Any]):
    """Inputs or outputs, by index or by column name."""

    column_names: list[str]

    def __missing__(self, name: Any) -> Any:
        return self[find_column(self.column_names, name)]


def order_by_key(given: Any, argument: str, names: Sequence[str]) -> list[Any]:
    """The values of an indexed variable, dict or Series, in the order of the columns."""
    keys = list(given.keys())
    indices = match_labels(keys, names, argument, exact=False)
    if indices is not None:
        return [given[keys[index]] for index in indices]
    if isinstance(given, Mapping) and any(isinstance(key, str) for key in keys):
        raise ValueError(f"{argument} has the keys {keys}, but the columns are {list(names)}")
    if set(keys) == set(range(len(names))):
        keys = sorted(keys)
    return [given[key] for key in keys]


def require_column_count(columns: Sequence[Any], argument: str, names: Sequence[str]) -> None:
    if len(columns) != len(names):
        raise ValueError(f"{argument} has {len(columns)} variables, but needs {len(names)}")


def group_features(model: _core.Model, features: Sequence[Any]) -> list[Any]:
    """One entry per input: its feature, or {label: feature} for a categorical input."""
    levels, remaining = get_levels(model), iter(features)
    return [
        {label: next(remaining) for label in levels[j]} if j in levels else next(remaining)
        for j in range(model.input_count)
    ]


def expand_inputs(model: _core.Model, inputs: Sequence[Any]) -> list[Any]:
    """One entry per feature. A categorical input is a label, or {label: indicator} in which an
    omitted level is excluded. None leaves an input to the writer."""
    levels, features = get_levels(model), []
    for j, given in enumerate(inputs):
        if j not in levels or given is None:
            features += [given] * len(levels.get(j, [None]))
            continue
        if isinstance(given, Label | numbers.Number):
            given = {given: 1}
        if not hasattr(given, "keys") or None in list(given.keys()):
            raise TypeError(
                f"x: the categorical input {model.input_names[j]!r} needs a label, or one variable "
                f"per label, not a {type(given).__name__}"
            )
        by_level = {find_level(model, j, label): value for label, value in given.items()}
        features += [by_level.get(level, 0) for level in range(len(levels[j]))]
    return features


def list_integer_inputs(
    integer: ColumnsLike, inputs: Sequence[Any], is_integer_variable: Callable[[Any], bool]
) -> list[int | str]:
    """The columns in `integer`, and the indices of the `inputs` that are integer variables."""
    indices = [j for j, given in enumerate(inputs) if is_integer_variable(given)]
    return [*as_columns(integer, "integer"), *indices]


def describe_columns(model: _core.Model) -> list[str]:
    """A phrase such as "input 'feed'" for each feature, then each output."""
    inputs = [f"input {name!r}" for name in _core.get_feature_names(model)]
    return inputs + [f"output {name!r}" for name in model.output_names]


def check_constant(value: float, description: str, column: Any, is_integer: bool) -> None:
    """Raise unless a column of a formulation can take this value."""
    slack = 1e-9 * (column.hi - column.lo) + 1e-15 * max(-column.lo, column.hi)
    if not column.lo - slack <= value <= column.hi + slack:
        raise ValueError(
            f"{description} is given as {value}, outside its range ({column.lo}, {column.hi})"
        )
    if is_integer and value % 1:
        raise ValueError(f"{description} is given as {value}, but must be a whole number")
