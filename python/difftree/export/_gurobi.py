"""Write a native formulation into a gurobipy model, which is imported only when one is given."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _core
from .._arguments import BoundsLike, make_control
from .._base import get_native_model
from .._categories import ColumnsLike
from .._optimize import make_optimize_options
from ._columns import (
    ColumnDict,
    check_constant,
    describe_columns,
    expand_inputs,
    group_features,
    list_integer_inputs,
    order_by_key,
    require_column_count,
)
from ._options import as_margin, as_segment_count, emit_warnings, make_leaf_options

_VARIABLE_TYPES = {"continuous": "C", "binary": "B", "integer": "I"}


@dataclass(frozen=True)
class GurobiBlock:
    """What `to_gurobi` added to a model.

    Attributes
    ----------
    x, y : the block's variables, by index or column name. A categorical input is {label: binary}.
    score : like `y`, before the model's link; the same variables if there is none.
    variables, constraints : everything that was added.
    """

    x: ColumnDict
    y: ColumnDict
    score: ColumnDict
    variables: list[Any]
    constraints: list[Any]
    n_binaries: int
    n_domain_binaries: int

    def get_inputs(self) -> dict[str, Any]:
        """The solved inputs by name, with labels and whole numbers, as `predict` takes them."""
        return dict(zip(self.x.column_names, map(_read_input, self.x.values()), strict=True))


def _read_input(column: Any) -> Any:
    if isinstance(column, dict):
        return max(column, key=lambda label: column[label].X)
    if not hasattr(column, "X"):
        return column.getValue()
    return column.X if column.VType == "C" else round(column.X)


def _match_columns(given: Any, argument: str, names: Sequence[str]) -> list[Any]:
    import gurobipy

    if given is None:
        return [None] * len(names)
    if isinstance(given, gurobipy.MVar):
        given = given.reshape(-1).tolist()
    elif isinstance(given, gurobipy.Var | gurobipy.LinExpr | numbers.Real | str):
        given = [given]
    columns = order_by_key(given, argument, names) if hasattr(given, "keys") else list(given)
    require_column_count(columns, argument, names)
    return columns


def _check_arguments(arguments: list[Any], rows: _core.Formulation, model: _core.Model) -> None:
    import gurobipy

    p = len(arguments) - model.output_count
    columns = zip(
        arguments, describe_columns(model), rows.columns, rows.list_variables(), strict=False
    )
    for index, (argument, description, column, (*_, kind)) in enumerate(columns):
        if isinstance(argument, numbers.Real):
            if index < p:
                check_constant(float(argument), description, column, kind != "continuous")
        elif not isinstance(argument, gurobipy.Var | gurobipy.LinExpr | gurobipy.MVar | None):
            raise TypeError(
                f"{description} needs a number, a gurobipy variable or a linear expression, not a "
                f"{type(argument).__name__}"
            )


def _is_fixed(argument: Any) -> bool:
    import gurobipy

    if isinstance(argument, gurobipy.Var):
        return argument.LB == argument.UB
    return isinstance(argument, numbers.Real)


def _is_integer_variable(argument: Any) -> bool:
    import gurobipy

    if isinstance(argument, gurobipy.MVar) and argument.size == 1:
        argument = argument.item()
    return isinstance(argument, gurobipy.Var) and argument.VType in ("B", "I", "N")


def _make_column_dict(columns: Sequence[Any], names: list[str]) -> ColumnDict:
    container = ColumnDict(enumerate(columns))
    container.column_names = names
    return container


class _GurobiWriter:
    def __init__(self, rows: _core.Formulation, target: Any, name: str) -> None:
        self._rows, self._target, self._name = rows, target, name
        self.variables = [
            target.addVar(lo, hi, vtype=_VARIABLE_TYPES[kind], name=f"{name}.{role}[{label}]")
            for role, label, lo, hi, kind in rows.list_variables()
        ]
        self.constraints: list[Any] = []

    def _add_row(self, body: Any, sense: str, side: float, purpose: str) -> None:
        name = f"{self._name}.{purpose}[{len(self.constraints)}]"
        self.constraints.append(self._target.addLConstr(body, sense, side, name))

    def add_rows(self, arguments: list[Any]) -> None:
        from gurobipy import LinExpr

        for purpose, _, terms, lo, hi, input_index in self._rows.list_rows():
            if purpose == "clearance" and _is_fixed(arguments[input_index]):
                continue
            body = LinExpr([(factor, self.variables[index]) for factor, index in terms])
            sense = "=" if lo == hi else ">" if math.isinf(hi) else "<"
            self._add_row(body, sense, lo if math.isinf(hi) else hi, purpose)

    def list_columns(self) -> list[Any]:
        return [
            column.origin + column.unit * self.variables[column.scaled]
            if column.is_substituted
            else self.variables[index]
            for index, column in enumerate(self._rows.columns)
        ]

    def add_link(self, score: Any, index: int) -> Any:
        from gurobipy import nlfunc

        output = self._target.addVar(-math.inf, name=f"{self._name}.linked_y[{index}]")
        self.variables.append(output)
        if self._rows.link == _core.OutputLink.signed_square:
            magnitude = self._target.addVar(name=f"{self._name}.magnitude[{index}]")
            self.variables.append(magnitude)
            self.constraints.append(self._target.addGenConstrAbs(magnitude, score))
            definition = score * magnitude
        else:
            is_logistic = self._rows.link == _core.OutputLink.logistic
            definition = nlfunc.logistic(score) if is_logistic else nlfunc.exp(score)
        self.constraints.append(self._target.addConstr(output == definition))
        return output

    def connect_arguments(self, columns: list[Any], arguments: list[Any]) -> None:
        for own, argument, column in zip(columns, arguments, self._rows.columns, strict=True):
            if argument is not None:
                argument = argument.item() if hasattr(argument, "item") else argument
                is_rescaled = column.is_substituted or column.is_below_tolerance()
                self._add_row(
                    (own - argument) / (column.unit if is_rescaled else 1), "=", 0, "argument"
                )


def to_gurobi(
    model: Any,
    gurobi_model: Any,
    x: Any = None,
    y: Any = None,
    bounds: BoundsLike = None,
    *,
    name: str = "difftree",
    domain: str = "auto",
    constraints: Sequence[str] | str = (),
    confidence: float | None = None,
    integer: ColumnsLike = None,
    formulation: str = "auto",
    K: int | None = None,
    margin: float | None = None,
) -> GurobiBlock:
    """Add variables and constraints that make `y` the model's prediction at `x`.

    `x` and `y` are lists, dicts or MVars of variables, linear expressions and numbers; a
    categorical input takes a label or {label: variable}. By default the block's own variables
    stand alone. The other arguments are those of `to_pyomo`, except that `formulation="auto"`
    prefers hinges to leaves, and there is no "smooth". An error leaves `gurobi_model` unchanged.
    """
    try:
        import gurobipy
    except ImportError as error:
        raise ImportError("to_gurobi needs gurobipy: pip install gurobipy") from error
    native = get_native_model(model)
    if not isinstance(gurobi_model, gurobipy.Model):
        raise TypeError(f"gurobi_model must be a gurobipy.Model, not {type(gurobi_model).__name__}")
    forms = {form.name: form for form in _core.Form} | {"auto": _core.Form.automatic}
    names = [key for key in forms if key not in ("automatic", "disjunction", "smooth")]
    if formulation not in names:
        raise ValueError(f"formulation must be one of {names}, not {formulation!r}")
    gurobi_model.update()  # The types and bounds of new variables cannot be read before this.
    given_inputs = _match_columns(x, "x", native.input_names)
    integer = list_integer_inputs(integer, given_inputs, _is_integer_variable)
    arguments = expand_inputs(native, given_inputs)
    p = len(arguments)
    arguments += _match_columns(y, "y", native.output_names)
    options = _core.FormulationOptions(
        forms[formulation],
        make_leaf_options(model, None, True, None, False, 1e-7),
        as_segment_count(K),
        as_margin(margin),
        local=False,
        substitute_extreme_inputs=True,
        substitute_extreme_outputs=True,
    )
    problem = make_optimize_options(
        native, None, None, constraints, bounds, domain, confidence=confidence, integer=integer
    )
    rows = _core.formulate(native, problem, options, make_control())
    _check_arguments(arguments, rows, native)
    emit_warnings(rows.warnings)

    writer = _GurobiWriter(rows, gurobi_model, name)
    writer.add_rows(arguments)
    columns = writer.list_columns()
    scores = columns[p:]
    if rows.link != _core.OutputLink.identity:
        columns[p:] = [writer.add_link(score, k) for k, score in enumerate(scores)]
    writer.connect_arguments(columns, arguments)
    gurobi_model.update()
    return GurobiBlock(
        _make_column_dict(group_features(native, columns[:p]), native.input_names),
        _make_column_dict(columns[p:], native.output_names),
        _make_column_dict(scores, native.output_names),
        writer.variables,
        writer.constraints,
        rows.count_binaries(),
        rows.count_domain_binaries(),
    )
