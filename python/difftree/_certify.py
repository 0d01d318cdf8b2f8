"""Lipschitz constants with a proof."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _core
from ._arguments import Array, BoundsLike, as_model_bounds, make_control
from ._base import get_native_model
from ._categories import decode_point

__all__ = ["Certificate", "certify"]


@dataclass(frozen=True, eq=False)
class Certificate:
    """Bounds on the least L with |f(a) - f(b)| <= L |a - b| in a box, for p inputs and m outputs.

    Attributes
    ----------
    lipschitz_lower : the slope at `witness`; infinite if the model jumps.
    lipschitz_upper : no slope in the box is larger.
    exact : the search finished, and the two bounds are equal.
    timed_out : the search stopped at the time limit. Both bounds still hold.
    witness : (p,) where the slope is `lipschitz_lower`, or where the largest jump is. Like
        `jump_at`, it holds the label of a categorical input.
    max_jump : (m,) each output's largest jump; 0 where it is continuous.
    jump_at : (m, p) where those jumps are; NaN for a continuous output.
    slope_between_jumps : no slope away from the jumps is larger.
    spectral_bound : for a network, the product of its layers' matrix norms; otherwise None.
    statement : the result as text, with the model's column names. `print` shows it.
    """

    lipschitz_lower: float
    lipschitz_upper: float
    exact: bool
    timed_out: bool
    witness: Array
    max_jump: Array
    jump_at: Array = field(repr=False)
    slope_between_jumps: float
    spectral_bound: float | None
    statement: str = field(repr=False)

    def __str__(self) -> str:
        return self.statement


def _to_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be a number, not {value!r}")
    return float(value)


def certify(
    model: Any,
    bounds: BoundsLike = None,
    norm: float | str = 2,
    time_limit: float | None = 60,
    *,
    input_error: float = 1.0,
    n_jobs: int | None = None,
) -> Certificate:
    """The Lipschitz constant of a regressor's `predict`, in the user's units.

    With categorical inputs it is the largest constant, along the numeric ones, at any levels.

    Parameters
    ----------
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default. lo == hi fixes an input.
    norm : 1, 2 or inf, on inputs and outputs alike.
    time_limit : seconds, or None for no limit. Both bounds hold when it is reached.
    input_error : the input error for which `statement` gives the largest output change.
    n_jobs : threads; every core by default. A search that finishes does not depend on it.
    """
    native = get_native_model(model)
    if not 0 < _to_number(input_error, "input_error") < float("inf"):
        raise ValueError(f"input_error must be positive and finite, not {input_error!r}")
    certificate = _core.certify(
        native,
        as_model_bounds(bounds, native),
        str(norm).removesuffix(".0"),
        None if time_limit is None else _to_number(time_limit, "time_limit"),
        make_control(n_jobs),
    )
    return Certificate(
        certificate.lipschitz_lower,
        certificate.lipschitz_upper,
        certificate.exact,
        certificate.timed_out,
        decode_point(native, certificate.witness),
        certificate.max_jump,
        np.array([decode_point(native, point) for point in certificate.jump_at]),
        certificate.slope_between_jumps,
        certificate.spectral_bound,
        _core.describe_certificate(native, certificate, float(input_error)).rstrip(),
    )
