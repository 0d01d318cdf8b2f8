"""Match the user's Pyomo objects to a model's columns, and adjust their units and bounds."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from .. import _core
from .._column_labels import has_default_names, normalize_label
from ._columns import order_by_key, require_column_count


def _check_list_order(variables: list[Any], argument: str, names: Sequence[str]) -> None:
    """Reject a list of variables that are named after the columns, but in a different order."""
    labels = [
        normalize_label(str(v.index() if v.parent_component().is_indexed() else v.local_name))
        for v in variables
    ]
    expected = [normalize_label(name) for name in names]
    if not has_default_names(names) and labels != expected and sorted(labels) == sorted(expected):
        raise ValueError(
            f"{argument} lists {[variable.name for variable in variables]}, but the columns are "
            f"{list(names)}; reorder the list, or pass a dict by column name"
        )


def is_variable(value: Any) -> bool:
    from pyomo.core.base.var import VarData

    return isinstance(value, VarData)


def is_plain_variable(value: Any) -> bool:
    """Whether `value` is a variable that can appear in rows without units."""
    return is_variable(value) and value.get_units() is None


def is_integer_variable(value: Any) -> bool:
    """Whether `value` is an integer or binary variable to which no unit conversion applies."""
    return is_plain_variable(value) and value.is_integer()


def _is_scalar(value: Any) -> bool:
    from pyomo.core.expr.numvalue import NumericValue

    return isinstance(value, NumericValue | numbers.Real)


def match_columns(given: Any, argument: str, names: Sequence[str]) -> list[Any]:
    """One entry per column: by label if `given` has labels, else in order."""
    if given is None:
        return [None] * len(names)
    if _is_scalar(given) or isinstance(given, str):
        given = [given]
    has_keys = hasattr(given, "keys")
    columns = order_by_key(given, argument, names) if has_keys else list(given)
    require_column_count(columns, argument, names)
    if not has_keys and all(map(is_variable, columns)):
        _check_list_order(columns, argument, names)
    return columns


def require_scalars(values: Sequence[Any], argument: str, names: Sequence[str]) -> None:
    for name, value in zip(names, values, strict=True):
        if value is not None and not _is_scalar(value):
            raise TypeError(
                f"{argument}: {name!r} needs a number or a scalar Pyomo variable, Param or "
                f"expression, not a {type(value).__name__}"
            )


def match_units(units: Mapping[str, Any] | None, model: _core.Model) -> list[Any]:
    """The units of each feature and output, or None."""
    names = [*_core.get_feature_names(model), *model.output_names]
    unknown = [name for name in units or {} if name not in names]
    if unknown:
        raise ValueError(f"units has the keys {unknown}, but the numeric columns are {names}")
    return [(units or {}).get(name) for name in names]


def strip_units(value: Any, target_units: Any, description: str) -> Any:
    """`value` as a dimensionless expression: in `target_units` if given, else in its own."""
    from pyomo.core.base.units_container import UnitsError, pint_available, units

    if is_variable(value):
        own_units = value.get_units()
    else:
        own_units = units.get_units(value) if pint_available else None
    if own_units is None or str(own_units) == "dimensionless":
        return value
    if target_units is None:
        return value / own_units
    try:
        return units.convert(value, to_units=target_units) / target_units
    except UnitsError:
        raise ValueError(
            f"{description} is in {target_units}, but its argument is in {own_units}"
        ) from None


def check_overlap(variable: Any, description: str, lo: float, hi: float) -> None:
    """Raise if the variable's bounds or fixed value exclude all of [lo, hi]."""
    lower, upper = (variable.value,) * 2 if variable.fixed else variable.bounds
    slack = 1e-9 * (hi - lo) + 4 * math.ulp(max(-lo, hi))
    if (lower is not None and lower > hi + slack) or (upper is not None and upper < lo - slack):
        raise ValueError(
            f"{variable.name} is restricted to ({lower}, {upper}), which does not overlap the "
            f"range of {description}, ({lo}, {hi})"
        )


def tighten_bounds(variable: Any, lo: float, hi: float, rollback: ExitStack) -> None:
    """Intersect the variable's bounds with [lo, hi], and register the inverse in `rollback`."""
    from pyomo.core.expr.numeric_expr import NPV_MaxExpression, NPV_MinExpression
    from pyomo.core.expr.numvalue import is_constant

    sides = (
        (variable.lower, lo, variable.setlb, max, NPV_MaxExpression),
        (variable.upper, hi, variable.setub, min, NPV_MinExpression),
    )
    for old, new, set_bound, select_tighter, tighter_expression in sides:
        if math.isinf(new):
            continue
        rollback.callback(set_bound, old)
        if old is None:
            set_bound(new)
        elif is_constant(old):
            set_bound(select_tighter(old, new))
        else:  # The bound continues to depend on a mutable Param.
            set_bound(tighter_expression((old, new)))
