"""Write a native formulation as a Pyomo block. Pyomo is imported only when a block is created."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from contextlib import ExitStack
from typing import Any, TypeAlias

from .. import _core
from ._columns import ColumnDict, check_constant, describe_columns, group_features
from ._pyomo_variables import (
    check_overlap,
    is_plain_variable,
    is_variable,
    strip_units,
    tighten_bounds,
)

#: (coefficient, variable index) pairs.
Terms: TypeAlias = list[tuple[float, int]]
Row: TypeAlias = tuple[Terms, float, float]

#: The largest accepted distance of a solved binary from 0 or 1. Solvers allow 1e-5 or less.
_INTEGRALITY_TOLERANCE = 1e-3


def import_pyomo() -> Any:
    try:
        import pyomo.environ
    except ImportError as error:
        raise ImportError("to_pyomo needs Pyomo: pip install 'difftree-cpp[pyomo]'") from error
    return pyomo.environ


def check_parent(parent: Any, name: str) -> None:
    from pyomo.core.base.block import BlockData

    if not isinstance(parent, BlockData) or not parent.is_constructed():
        raise TypeError("m must be a ConcreteModel, or one Block or Disjunct of such a model")
    if hasattr(parent, name):
        raise RuntimeError(f"m already has an attribute named {name!r}; pass another name")


def is_inside_disjunct(block: Any) -> bool:
    from pyomo.gdp import Disjunct

    while block is not None and block.ctype is not Disjunct:
        block = block.parent_block()
    return block is not None


class BlockWriter:
    """Fills a block that is not yet part of the user's model."""

    def __init__(self, formulation: _core.Formulation, model: _core.Model, local: bool) -> None:
        from pyomo.core.expr.numeric_expr import LinearExpression, MonomialTermExpression

        self._pyo = import_pyomo()
        self._linear, self._monomial = LinearExpression, MonomialTermExpression
        self._formulation, self._model, self._local = formulation, model, local
        self._form, self._columns = formulation.form, formulation.columns
        self._bounds: list[tuple[float, float]] = []
        self._indices: dict[str, dict[int, int]] = defaultdict(dict)  # By role, then label.
        self._domains: list[Any] = []
        domains = {"binary": self._pyo.Binary, "integer": self._pyo.Integers}
        for index, (role, label, lo, hi, kind) in enumerate(formulation.list_variables()):
            self._indices[role][label] = index
            self._bounds.append((lo, hi))
            self._domains.append(domains.get(kind, self._pyo.Reals))
        self._variables: list[Any] = [None] * len(self._bounds)
        self._descriptions = describe_columns(model)
        self._linked_arguments: dict[
            int, Any
        ] = {}  # By column; those that have a row of their own.
        self.block = self._pyo.Block(concrete=True)

    def write(self, arguments: list[Any], units: list[Any], smoothing: float) -> None:
        """`arguments` and `units` have the user's entry, or None, for each feature and output."""
        is_smooth = self._form == _core.Form.smooth
        for role in list(self._indices):
            if role not in ("x", "y", "leaf", "z", "on") and not (
                is_smooth and role == "failure_z"
            ):
                self._add_variables(role)
        self._add_columns(arguments, units)
        if self._form in (_core.Form.pwl, _core.Form.smooth):
            self.block.T = self._pyo.Set(initialize=list(self._indices["z"]), dimen=1)
        if self._form == _core.Form.pwl:
            self._add_variables("z", self.block.T)
            self._add_variables("on", self.block.T)
        elif self._form == _core.Form.epigraph:
            for role in "z", "on":
                if self._indices.get(role):
                    self._add_variables(role)
        elif self._form == _core.Form.smooth:
            self._add_smooth_units(smoothing)
        elif "tree_leaf" not in self._indices:
            self._add_leaves(as_disjuncts=self._form == _core.Form.disjunction)
        self._add_rows()
        self._add_domain_products()

    def attach(self, parent: Any, name: str, transformation: str | None) -> None:
        """Bound the inputs and outputs and add the block. An exception rolls back every change."""
        descriptions = self._descriptions
        with ExitStack() as rollback:
            for index, column in enumerate(self._columns):
                if not (self._local or column.is_substituted):
                    check_overlap(self._variables[index], descriptions[index], column.lo, column.hi)
                    tighten_bounds(self._variables[index], *self._bounds[index], rollback)
            parent.add_component(name, self.block)
            rollback.callback(parent.del_component, name)
            if transformation:
                self._pyo.TransformationFactory(transformation).apply_to(self.block)
            rollback.pop_all()

    def list_normalized_columns(self) -> list[Any]:
        """Each feature and output, then any failure log-odds, as a fraction of its range."""
        columns = []
        for column in self._formulation.list_all_columns():
            width = column.hi - column.lo or 1.0
            variable = self._variables[column.scaled]
            columns.append(column.unit / width * variable + (column.origin - column.lo) / width)
        return columns

    def list_features(self) -> list[tuple[Any, Any]]:
        """The variable of each feature, and the argument that a row links to it, if any."""
        return [(self._variables[j], self._linked_arguments.get(j)) for j in self._indices["x"]]

    def list_integer_features(self) -> list[int]:
        return [j for j in self._indices["x"] if self._domains[j] is not self._pyo.Reals]

    def _is_used_directly(self, index: int, argument: Any) -> bool:
        if not is_plain_variable(argument):
            return False
        if index >= len(self._indices["x"]):
            return self._formulation.link == _core.OutputLink.identity
        return self._domains[index] is self._pyo.Reals or argument.is_integer()

    def _create_columns(self, role: str, arguments: list[Any]) -> None:
        from ._pyomo_components import ScaledColumn

        created = {}
        for j, index in self._indices[role].items():
            column = self._columns[index]
            if self._is_used_directly(index, arguments[index]):
                self._variables[index] = arguments[index]
            elif column.is_substituted:
                scaled = self._variables[column.scaled]
                self._variables[index] = ScaledColumn(scaled, column.origin, column.unit)
                self.block.add_component(f"{role}_expression_{j}", self._variables[index])
            else:
                created[j] = index
        if not created:
            return
        variables = self._pyo.Var(list(created))
        self.block.add_component(f"{role}_vars", variables)
        for j, index in created.items():
            self._variables[index] = variables[j]
            variables[j].domain = self._domains[index]
            if self._local:  # A GDP transformation requires bounds.
                variables[j].bounds = self._columns[index].lo, self._columns[index].hi

    def _connect_argument(self, index: int, own: Any, argument: Any, units: Any) -> Any:
        """Equate the block's `own` column with the argument. Returns the entry of x or y."""
        column, description = self._columns[index], self._descriptions[index]
        is_score = own is not self._variables[index]
        if argument is None and units is not None:
            argument = self._pyo.Var(units=units)
            self.block.add_component(f"column_with_units_{index}", argument)
        if argument is None or argument is own:
            return own
        if isinstance(argument, numbers.Real) and not is_score:
            is_integer = self._domains[index] is not self._pyo.Reals
            check_constant(float(argument), description, column, is_integer)
            own.fix(min(max(float(argument), column.lo), column.hi))
            return own
        is_rescaled = (column.is_substituted or column.is_below_tolerance()) and not is_score
        magnitude = strip_units(argument, units, description)
        residual = own - magnitude
        row = self._pyo.Constraint(expr=residual / (column.unit if is_rescaled else 1) == 0)
        self.block.add_component(f"argument_{index}", row)
        self._linked_arguments[index] = magnitude
        return argument if is_variable(argument) else own

    def _add_columns(self, arguments: list[Any], units: list[Any]) -> None:
        from ._pyomo_components import CategoricalColumn, LinkedColumn

        self._create_columns("x", arguments)
        self._create_columns("y", arguments)
        p, link = len(self._indices["x"]), self._formulation.link
        columns = self._variables[: len(self._columns)]
        if link != _core.OutputLink.identity:
            self._add_container("score", columns[p:], self._model.output_names)
            for k, score in enumerate(columns[p:]):
                columns[p + k] = LinkedColumn(link.name, score)
                self.block.add_component(f"y_link_{k}", columns[p + k])
        columns = list(map(self._connect_argument, range(len(columns)), columns, arguments, units))
        inputs = [
            CategoricalColumn(entry) if isinstance(entry, dict) else entry
            for entry in group_features(self._model, columns[:p])
        ]
        self._add_container("x", inputs, self._model.input_names)
        self._add_container("y", columns[p:], self._model.output_names)

    def _add_container(self, name: str, columns: list[Any], column_names: list[str]) -> None:
        from ._pyomo_components import ColumnVariables

        if all(map(is_variable, columns)):
            container = self._pyo.Reference(columns, ctype=ColumnVariables)
        else:
            container = ColumnDict(enumerate(columns))
        container.column_names = column_names
        setattr(self.block, name, container)

    def _register_variable(self, variable: Any, index: int) -> None:
        lo, hi = variable.bounds = self._bounds[index]
        if lo == hi:
            variable.fix(lo)
        self._variables[index] = variable

    def _add_variables(self, role: str, index_set: Any = None) -> None:
        indices = self._indices[role]
        domain = self._domains[next(iter(indices.values()))] if indices else self._pyo.Reals
        variables = self._pyo.Var(
            sorted(indices) if index_set is None else index_set, domain=domain
        )
        self.block.add_component(role, variables)
        for label, index in indices.items():
            self._register_variable(variables[label], index)

    def _add_leaves(self, as_disjuncts: bool) -> None:
        from pyomo.gdp import Disjunct, Disjunction

        ids = sorted(self._indices["leaf"])
        self.block.leaf = (Disjunct if as_disjuncts else self._pyo.Block)(ids)
        for leaf, index in self._indices["leaf"].items():
            leaf_block = self.block.leaf[leaf]
            if as_disjuncts:
                self._variables[index] = leaf_block.binary_indicator_var
                if self._bounds[index] == (0, 0):
                    leaf_block.deactivate()
            else:
                leaf_block.binary_indicator_var = self._pyo.Var()
                self._register_variable(leaf_block.binary_indicator_var, index)
        if as_disjuncts:
            self.block.choose = Disjunction(expr=[self.block.leaf[leaf] for leaf in ids])

    def _add_smooth_units(self, smoothing: float) -> None:
        select = self._pyo.Expr_if
        self.block.z = self._pyo.Expression(self.block.T)
        if self._indices["failure_z"]:
            self.block.failure_z = self._pyo.Expression(list(self._indices["failure_z"]))
        for role in ("z", "failure_z"):
            for label, index in self._indices[role].items():
                self.block.component(role)[label] = 0.0
                self._variables[index] = self.block.component(role)[label]
        if smoothing:
            self._initialize_inputs()
            self.block.hinge_parts = self._pyo.VarList(domain=self._pyo.NonNegativeReals)
            self.block.hinge = self._pyo.ConstraintList()
            for index in self._indices["scaled_y"].values():
                self._variables[index].bounds = None, None  # Smoothing can extend their range.
        for index, terms, constant, band, width in self._formulation.list_smooth_units():
            h = self._build_sum(terms) + constant
            if smoothing and not band:
                value = width * self._add_smoothed_hinge(h / width, smoothing) if width else h
            else:
                parabola = (
                    select(IF=h <= -band, THEN=0, ELSE=(h + band) ** 2 / (4 * band)) if band else 0
                )
                value = select(IF=h >= band, THEN=h, ELSE=parabola)
            self._variables[index].set_value(value)

    def _initialize_inputs(self) -> None:
        """Start each input and its scaled copy at the argument's value, or mid-range."""
        for j, (variable, argument) in enumerate(self.list_features()):
            column = self._columns[j]
            value = self._pyo.value(variable if argument is None else argument, exception=False)
            if value is None or not column.lo <= value <= column.hi:
                value = (column.lo + column.hi) / 2
            scaled = (value - column.origin) / column.unit
            for target, start in ((variable, value), (self._variables[column.scaled], scaled)):
                if is_variable(target) and not target.fixed:
                    target.set_value(start, skip_validation=True)

    def _add_smoothed_hinge(self, h: Any, smoothing: float) -> Any:
        """A variable that equals (h + sqrt(h^2 + 4 smoothing^2)) / 2. IPOPT converges on this
        complementarity form, whereas it cycles on the explicit formula or on a narrow band."""
        positive, negative = self.block.hinge_parts.add(), self.block.hinge_parts.add()
        self.block.hinge.add(positive - negative == h)
        self.block.hinge.add(positive * negative == smoothing**2)
        start = self._pyo.value(h)
        magnitude = math.hypot(start, 2 * smoothing)
        positive.value, negative.value = (magnitude + start) / 2, (magnitude - start) / 2
        return positive

    def _build_sum(self, terms: Terms) -> Any:
        variables, monomial = self._variables, self._monomial
        if self._form == _core.Form.smooth:
            return sum(factor * variables[index] for factor, index in terms)
        return self._linear([monomial((factor, variables[index])) for factor, index in terms])

    def _build_relation(self, row: Row) -> tuple[Any, ...]:
        terms, lo, hi = row
        if not terms:  # A constraint of the problem on constants, as a row that solvers can read.
            is_satisfied = lo <= 0 <= hi
            if self.block.component("constant_one") is None:
                self.block.constant_one = self._pyo.Var(bounds=(1, 1))
            return (None, self.block.constant_one, 1 if is_satisfied else 0)
        body = self._build_sum(terms)
        if lo == hi:
            return body, hi
        return (lo, body, None) if math.isinf(hi) else (None, body, hi)

    def _add_rows(self) -> None:
        from ._pyomo_components import ClearanceConstraint

        groups: dict[tuple[int, str], list[Row]] = defaultdict(list)
        if self._form == _core.Form.pwl:
            groups[-1, "hinge"] = []
        elif self._form == _core.Form.disjunction:
            groups.update({(leaf, "region"): [] for leaf in self._indices["leaf"]})
        clearance_count = 0
        for purpose, leaf, terms, lo, hi, input_index in self._formulation.list_rows():
            if purpose != "clearance":
                groups[leaf, purpose].append((terms, lo, hi))
                continue
            relation = self._build_relation((terms, lo, hi))
            clearance = ClearanceConstraint(
                self._variables[input_index], self._linked_arguments.get(input_index), expr=relation
            )
            self.block.add_component(f"clearance_{clearance_count}", clearance)
            clearance_count += 1
        for (leaf, purpose), rows in groups.items():
            relations = dict(enumerate(map(self._build_relation, rows)))
            if purpose == "choose" and len(rows) == 1:
                constraint = self._pyo.Constraint(expr=relations[0])
            else:
                constraint = self._pyo.Constraint(range(len(rows)), rule=relations)
            (self.block if leaf < 0 else self.block.leaf[leaf]).add_component(purpose, constraint)

    def _add_domain_products(self) -> None:
        pairs = self._formulation.domain_products
        if pairs:
            total = sum(self._variables[first] * self._variables[second] for first, second in pairs)
            self.block.domain_union = self._pyo.Constraint(expr=total <= 0)


def get_selected_leaf(block: Any) -> int:
    """The id of the one leaf whose indicator is 1."""
    values = {leaf: part.binary_indicator_var.value for leaf, part in block.leaf.items()}
    if None in values.values():
        raise ValueError("the block has no solution yet: solve the model first")
    nonzero = {leaf: value for leaf, value in values.items() if abs(value) > _INTEGRALITY_TOLERANCE}
    if len(nonzero) != 1 or abs(sum(nonzero.values()) - 1) > _INTEGRALITY_TOLERANCE:
        raise ValueError(
            f"the solution selects no single leaf: the nonzero indicators are {nonzero}. "
            "A solver that ignores integrality, such as IPOPT, leaves them fractional"
        )
    return int(next(iter(nonzero)))


def get_solved_inputs(block: Any) -> list[Any]:
    values = [variable.value for variable in block.x.values()]
    if None in values:
        raise ValueError("the block has no solution yet: solve the model first")
    return values
