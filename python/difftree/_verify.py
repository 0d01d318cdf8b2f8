"""Proofs that a model obeys constraints."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arguments import BoundsLike, as_model_bounds, make_control
from ._base import get_native_model
from ._categories import decode_point
from ._certify import _to_number
from ._constraints import ConstraintsLike, as_constraints

__all__ = ["Verification", "verify_constraints"]


@dataclass(frozen=True, eq=False)
class Verification:
    """Whether constraints hold in a box, for a model with p inputs.

    Attributes
    ----------
    status : "holds", "violated" or "time_limit".
    constraint : the constraint that is violated, or the first that is undecided; else None.
    counterexample : (p,) where it is violated, or None.
    points : the rows at which `predict` shows the violation, or None: one for a value, two for a
        slope, and for a curvature two ends with their midpoint in between.
    violation : by how much the value or the slope exceeds its limit, or the midpoint misses the
        chord. It is infinite for a jump against a slope constraint, and 0 unless one is violated.
    statement : the result as text, with the model's column names. `print` shows it.
    """

    status: str
    constraint: str | None
    counterexample: NDArray[Any] | None
    points: NDArray[Any] | None = field(repr=False)
    violation: float
    statement: str = field(repr=False)

    def __str__(self) -> str:
        return self.statement


def verify_constraints(
    model: Any,
    constraints: ConstraintsLike = None,
    bounds: BoundsLike = None,
    time_limit: float | None = 60,
    *,
    n_jobs: int | None = None,
) -> Verification:
    """Prove that a crisp model obeys constraints everywhere in a box, or find where it does not.

    Parameters
    ----------
    constraints : such as "A + B == feed", "dB/dT >= 0" or "convex(cost)"; by default, those that
        the model was fitted with.
    bounds : (lo, hi) or {name: (lo, hi)}; the training box, with every level, by default.
    time_limit : seconds, or None for no limit.
    n_jobs : threads; every core by default. A search that finishes does not depend on it.
    """
    native = get_native_model(model)
    result = _core.verify_constraints(
        native,
        as_constraints(constraints),
        as_model_bounds(bounds, native),
        None if time_limit is None else _to_number(time_limit, "time_limit"),
        make_control(n_jobs),
    )
    is_violated = result.status == "violated"
    return Verification(
        result.status,
        result.constraint or None,
        decode_point(native, result.counterexample) if is_violated else None,
        np.array([decode_point(native, x) for x in result.points]) if is_violated else None,
        result.violation,
        _core.describe_verification(native, result).rstrip(),
    )
