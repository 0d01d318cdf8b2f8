"""The Pyomo component subclasses that a block uses. Importing this module imports Pyomo."""

from __future__ import annotations

import math
from typing import Any

from pyomo.core.base.constraint import ScalarConstraint
from pyomo.core.base.expression import ScalarExpression
from pyomo.core.base.var import IndexedVar, Var
from pyomo.core.expr import Expr_if, exp, log
from pyomo.core.expr.numvalue import is_constant, is_potentially_variable

from ._columns import find_column


class ColumnVariables(IndexedVar):
    """A Reference to a block's inputs or outputs, by index or by column name."""

    column_names: list[str]

    def __init__(self, index: Any, ctype: Any) -> None:
        super().__init__(index, ctype=Var)  # Reference passes this subclass as `ctype`.

    def __getitem__(self, index: Any) -> Any:
        is_name = isinstance(index, str)
        return super().__getitem__(find_column(self.column_names, index) if is_name else index)


class CategoricalColumn(dict[Any, Any]):
    """A categorical input as {label: binary variable}, whose value is the selected label."""

    @property
    def value(self) -> Any:
        values = [indicator.value for indicator in self.values()]
        return None if None in values else list(self)[values.index(max(values))]

    @property
    def fixed(self) -> bool:
        return all(indicator.fixed for indicator in self.values())

    def fix(self, label: Any) -> None:
        if label not in self:
            raise ValueError(f"{label!r} is not one of the labels {list(self)}")
        for level, indicator in self.items():
            indicator.fix(int(level == label))

    def unfix(self) -> None:
        for indicator in self.values():
            indicator.unfix()


def apply_link(link: str, score: Any) -> Any:
    if link == "logistic":
        return 1 / (1 + exp(-score))
    return exp(score) if link == "exponential" else score * abs(score)


def _invert_link(link: str, limit: Any) -> Any:
    """The score at which the output equals `limit`, which is a number or depends on Params."""
    if link == "signed_square":
        return Expr_if(IF=limit >= 0, THEN=abs(limit) ** 0.5, ELSE=-(abs(limit) ** 0.5))
    if is_constant(limit) and limit <= 0:
        return -math.inf
    if link == "exponential":
        return log(limit)
    return math.inf if is_constant(limit) and limit >= 1 else log(limit / (1 - limit))


class LinkedColumn(ScalarExpression):
    """An output that is an increasing function of a score. Comparing it with a constant or a Param
    gives the equivalent linear constraint on the score."""

    def __init__(self, link: str, score: Any) -> None:
        super().__init__(expr=apply_link(link, score))
        self._link, self._scores = link, (score,)

    @property
    def value(self) -> float | None:
        return self(exception=False)

    def __le__(self, other: Any) -> Any:
        if is_potentially_variable(other):
            return super().__le__(other)
        return self._scores[0] <= _invert_link(self._link, other)

    def __ge__(self, other: Any) -> Any:
        if is_potentially_variable(other):
            return super().__ge__(other)
        return self._scores[0] >= _invert_link(self._link, other)


class ScaledColumn(ScalarExpression):
    """origin + unit * variable: a column whose range is too extreme for a solver's variable.

    It has the part of a variable's interface that reads and fixes the value.
    """

    def __init__(self, variable: Any, origin: float, unit: float) -> None:
        super().__init__(expr=origin + unit * variable)
        self._variable, self._origin, self._unit = variable, origin, unit

    def _to_user_units(self, scaled: float | None) -> float | None:
        return None if scaled is None else self._origin + self._unit * scaled

    @property
    def value(self) -> float | None:
        return self._to_user_units(self._variable.value)

    @value.setter
    def value(self, value: float | None) -> None:
        scaled = None if value is None else (value - self._origin) / self._unit
        self._variable.set_value(scaled, skip_validation=True)

    @property
    def bounds(self) -> tuple[float | None, ...]:
        return tuple(map(self._to_user_units, self._variable.bounds))

    @property
    def fixed(self) -> bool:
        return self._variable.fixed

    def fix(self, value: float | None = None) -> None:
        if value is not None:
            self.value = value
        self._variable.fix()

    def unfix(self) -> None:
        self._variable.unfix()


class ClearanceConstraint(ScalarConstraint):
    """The gap on the closed side of the splits along one input. It is inactive while that input
    is fixed: a solver cannot move a fixed value across a split, and it may lie exactly on one."""

    def __init__(self, column: Any, argument: Any, **options: Any) -> None:
        self._columns = (
            column,
            argument,
        )  # In a tuple, so that Pyomo does not treat it as a child.
        super().__init__(**options)

    @property
    def active(self) -> bool:
        column, argument = self._columns
        lo, hi = column.bounds
        is_fixed = column.fixed or (argument is not None and argument.is_fixed())
        return super().active and not (is_fixed or (lo is not None and lo == hi))
