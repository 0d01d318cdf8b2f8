"""The global optimum of a crisp model."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from . import _core
from ._arguments import (
    Array,
    BoundsLike,
    Column,
    as_column,
    as_domain,
    as_model_bounds,
    make_control,
)
from ._base import get_native_model
from ._categories import ColumnsLike, decode_inputs, decode_point, get_levels

__all__ = ["ActiveConstraint", "Optimum", "optimize"]


@dataclass(frozen=True)
class ActiveConstraint:
    """A constraint that holds with equality at an optimum.

    Attributes
    ----------
    text : the constraint as written, a bound such as "T <= 390", or a description.
    kind : "constraint", "bound", "domain" or "failure".
    shadow_price : the objective's derivative with respect to the constraint's limit, with integer
        and categorical inputs fixed; NaN where that is undefined.
    """

    text: str
    kind: str
    shadow_price: float


@dataclass(frozen=True, eq=False, repr=False)
class Optimum:
    """What `optimize` found. `result["name"]` is the value of an input or output.

    Attributes
    ----------
    status : "optimal", "infeasible" or "time_limit".
    x : (p,) the best feasible point found; None if there is none. It holds labels, with dtype
        object, if an input is categorical.
    y : (m,) exactly what `predict` gives at x; None if there is no x.
    inputs, outputs : x and y by name; empty if there is no x. Integer inputs are ints.
    objective : its value at x; NaN if there is no x.
    bound : no feasible point has a better objective.
    gap : abs(bound - objective); NaN if there is no x.
    y_lower, y_upper : (m,) the 90% interval of `predict_interval` at x; None if there is no x or
        the model has no intervals.
    in_domain : whether x is in the data domain; None if there is no x or no training box.
    failure_probability : that a run at x fails; None if there is no x or no training run failed.
    active_constraints : the constraints and bounds that hold with equality at x.
    conflict : if the problem is infeasible, constraints that cannot hold together within the
        bounds, though they can if any one is removed.
    feasible_outside_domain : the problem is infeasible only because of the data domain.
    objectives : for a point of a Pareto front, the value of each objective by name.
    """

    status: str
    x: NDArray[Any] | None
    y: Array | None
    objective: float
    bound: float
    input_names: list[str]
    output_names: list[str]
    gap: float
    y_lower: Array | None
    y_upper: Array | None
    in_domain: bool | None
    feasible_outside_domain: bool
    inputs: dict[str, Any] = field(default_factory=dict)
    failure_probability: float | None = None
    active_constraints: list[ActiveConstraint] = field(default_factory=list)
    conflict: list[str] = field(default_factory=list)
    objectives: dict[str, float] = field(default_factory=dict)

    @property
    def outputs(self) -> dict[str, float]:
        """y by name; empty if there is no point."""
        return _make_named_values(self.output_names, self.y)

    def __getitem__(self, name: str) -> Any:
        if self.x is None:
            raise KeyError(f"no point was found: the status is {self.status!r}")
        return (self.objectives | self.inputs | self.outputs)[name]

    def __repr__(self) -> str:
        lines = [f"status={self.status!r}, objective={self.objective:.6g}, bound={self.bound:.6g}"]
        for label, values in (("x", self.inputs), ("y", self.outputs)):
            lines.append(f"{label}={_format_values(values)}")
        if self.y_lower is not None:
            for label, side in (("y_lower", self.y_lower), ("y_upper", self.y_upper)):
                lines.append(
                    f"{label}={_format_values(_make_named_values(self.output_names, side))}"
                )
        if self.in_domain is not None:
            lines.append(f"in_domain={self.in_domain}")
        if self.failure_probability is not None:
            lines.append(f"failure_probability={self.failure_probability:.3g}")
        if self.active_constraints:
            prices = {active.text: active.shadow_price for active in self.active_constraints}
            lines.append(f"active_constraints={_format_values(prices)}")
        if self.conflict:
            lines.append(f"conflict={self.conflict!r}")
        if self.feasible_outside_domain:
            lines.append("feasible_outside_domain=True")
        return "Optimum(" + ",\n        ".join(lines) + ")"


def _make_named_values(names: list[str], values: Array | None) -> dict[str, float]:
    return {} if values is None else dict(zip(names, values.tolist(), strict=True))


def _format_values(values: Mapping[str, Any]) -> str:
    pairs = ", ".join(
        f"{name!r}: {value:.6g}" if isinstance(value, float) else f"{name!r}: {value!r}"
        for name, value in values.items()
    )
    return f"{{{pairs}}}" if values else "None"


def _get_array_or_none(values: Array) -> Array | None:
    return values if values.size else None


def _to_valid_text(text: str, name: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        raise ValueError(f"{name}: {text!r} is not valid Unicode") from None


def _to_column(value: Any, name: str) -> Column:
    column = as_column(value, name)
    if isinstance(column, str):
        return _to_valid_text(column, name)
    if abs(column) >= 2**63:
        raise ValueError(f"{name}: index {column} is out of range")
    return column


def as_columns(values: ColumnsLike, name: str) -> list[Column]:
    """From None, one name, index or expression, or several."""
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [_to_column(values, name)]
    return [_to_column(value, name) for value in values]


def _extract_level_selections(
    model: _core.Model, bounds: BoundsLike
) -> tuple[BoundsLike, list[_core.LevelSelection]]:
    """Separates {categorical input: label or labels} from the other bounds."""
    levels = get_levels(model)
    if not levels or not isinstance(bounds, Mapping):
        return bounds, []
    numeric_bounds, selections = {}, []
    for key, bound in bounds.items():
        column = _to_column(key, "bounds")
        index = _core.find_categorical_index(model, column) if isinstance(column, str) else column
        if index not in levels:
            numeric_bounds[key] = bound
            continue
        labels = [bound] if isinstance(bound, str) or not isinstance(bound, Iterable) else bound
        selections.append(_core.LevelSelection(column, [str(label) for label in labels]))
    return numeric_bounds, selections


def convert_optimum(
    model: _core.Model,
    optimum: _core.Optimum,
    integer: Iterable[Column],
    objectives: Mapping[str, float] | None = None,
) -> Optimum:
    """The Python form of a native result."""
    x = optimum.x
    return Optimum(
        status=optimum.status,
        x=decode_point(model, x) if x.size else None,
        y=_get_array_or_none(optimum.y),
        objective=optimum.objective,
        bound=optimum.bound,
        input_names=model.input_names,
        output_names=model.output_names,
        gap=optimum.gap,
        y_lower=_get_array_or_none(optimum.y_lower),
        y_upper=_get_array_or_none(optimum.y_upper),
        in_domain=optimum.in_domain,
        feasible_outside_domain=optimum.feasible_outside_domain,
        inputs=decode_inputs(model, x, integer) if x.size else {},
        failure_probability=optimum.failure_probability,
        active_constraints=[
            ActiveConstraint(active.text, active.kind, active.shadow_price)
            for active in optimum.active_constraints
        ],
        conflict=optimum.conflict,
        objectives=dict(objectives or {}),
    )


def make_optimize_options(
    model: _core.Model,
    maximize: Column | None = None,
    minimize: Column | None = None,
    constraints: str | Iterable[str] | None = None,
    bounds: BoundsLike = None,
    domain: str = "auto",
    time_limit: float | None = None,
    confidence: float | None = None,
    integer: ColumnsLike = None,
) -> _core.OptimizeOptions:
    """The native form of the arguments that `optimize` and the exports share."""
    if constraints is None:
        constraints = []
    texts = [constraints] if isinstance(constraints, str) else constraints
    texts = list(texts) if isinstance(texts, Iterable) else [texts]
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"constraints must be strings such as 'y0 <= 1', not {text!r}")
    if time_limit is not None and not isinstance(time_limit, numbers.Real):
        raise ValueError(f"time_limit must be a number of seconds or None, not {time_limit!r}")
    if confidence is not None and not isinstance(confidence, numbers.Real):
        raise ValueError(f"confidence must be a probability or None, not {confidence!r}")
    bounds, level_selections = _extract_level_selections(model, bounds)
    return _core.OptimizeOptions(
        None if maximize is None else _to_column(maximize, "maximize"),
        None if minimize is None else _to_column(minimize, "minimize"),
        [_to_valid_text(text, "constraints") for text in texts],
        as_model_bounds(bounds, model),
        as_domain(domain),
        None if time_limit is None else float(time_limit),
        None if confidence is None else float(confidence),
        as_columns(integer, "integer"),
        level_selections,
    )


def optimize(
    model: Any,
    maximize: Column | None = None,
    minimize: Column | None = None,
    constraints: str | Iterable[str] | None = None,
    bounds: BoundsLike = None,
    time_limit: float | None = None,
    *,
    domain: str = "auto",
    confidence: float | None = None,
    integer: ColumnsLike = None,
    n_jobs: int | None = None,
) -> Optimum:
    """The global optimum of a crisp model, at a point that `predict` reproduces.

    Parameters
    ----------
    model : a hardened tree, hinge model, network, or any other crisp model.
    maximize, minimize : give one. A column's name, an output's index, or an expression such as
        "heat / power", with + - * / ^, sqrt, exp, log, abs, min and max.
    constraints : comparisons such as ["N2 <= 0.34", "price * flow <= 40", "fluid != 'R290'"].
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default. lo == hi fixes an input.
        For a categorical input, give one label or a list of the allowed labels.
    time_limit : seconds, after which the best point and the bound so far are returned.
    domain : "auto" searches the data domain, with `bounds` replacing the sides of its box; "data"
        also clips `bounds` to the training box; "box" searches the whole box.
    confidence : in [0.5, 1), the probability that, in the true system, the run does not fail and
        the constraints on outputs hold together.
    integer : inputs to keep whole, besides those that the model knows to be integer.
    n_jobs : threads; None is every core.
    """
    native = get_native_model(model)
    integer = as_columns(integer, "integer")
    options = make_optimize_options(
        native, maximize, minimize, constraints, bounds, domain, time_limit, confidence, integer
    )
    return convert_optimum(native, _core.optimize(native, options, make_control(n_jobs)), integer)
