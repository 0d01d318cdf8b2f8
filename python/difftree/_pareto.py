"""Trade-offs between several objectives of a crisp model."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

from . import _core
from ._arguments import BoundsLike, make_control
from ._base import get_native_model
from ._categories import ColumnsLike
from ._optimize import Optimum, as_columns, convert_optimum, make_optimize_options

__all__ = ["ParetoFront", "find_pareto_front"]


class ParetoFront(list[Optimum]):
    """A list of `Optimum`, ascending in the first objective.

    Attributes
    ----------
    status : "optimal", "infeasible" (the list is empty) or "time_limit" (it is incomplete).
    conflict : as in `Optimum`.
    """

    status: str
    conflict: list[str]


def find_pareto_front(
    model: Any,
    maximize: ColumnsLike = None,
    minimize: ColumnsLike = None,
    constraints: str | Iterable[str] | None = None,
    n_points: int = 20,
    *,
    bounds: BoundsLike = None,
    time_limit: float | None = None,
    domain: str = "auto",
    confidence: float | None = None,
    integer: ColumnsLike = None,
    n_jobs: int | None = None,
) -> ParetoFront:
    """Evenly spread points at which no objective can improve unless another worsens.

    Parameters
    ----------
    maximize, minimize : two to six objectives in all, each as in `optimize`.
    n_points : the size of the result, unless the front has fewer points.
    time_limit : seconds for the whole front.

    The other parameters are those of `optimize`. Each point's `objectives` holds the value of every
    objective, and its `objective` the first, where those of `maximize` come first.
    """
    if not isinstance(n_points, numbers.Integral) or not 0 <= n_points < 2**63:
        raise ValueError(f"n_points must be a positive integer, not {n_points!r}")
    native = get_native_model(model)
    integer = as_columns(integer, "integer")
    problem = make_optimize_options(
        native, None, None, constraints, bounds, domain, time_limit, confidence, integer
    )
    options = _core.ParetoOptions(
        as_columns(maximize, "maximize"), as_columns(minimize, "minimize"), problem, int(n_points)
    )
    result = _core.find_pareto_front(native, options, make_control(n_jobs))
    front = ParetoFront(
        convert_optimum(
            native, point, integer, dict(zip(result.objective_names, values, strict=True))
        )
        for point, values in zip(result.points, result.objectives.tolist(), strict=True)
    )
    front.status, front.conflict = result.status, result.conflict
    return front
