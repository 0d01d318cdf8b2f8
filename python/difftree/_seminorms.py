"""Seminorms and weak derivatives. Exported by `difftree.sobolev`."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields
from typing import Any

from . import _core
from ._arguments import Array, BoundsLike, SeedLike, as_model_bounds, as_seed, make_control
from ._base import get_native_model

__all__: list[str] = []


@dataclass(frozen=True, eq=False)
class WeakDerivative:
    """The derivative along one input: affine on each of k + 1 pieces, with a point mass at each
    jump. A model fitted to a vector has no output axis.

    Attributes
    ----------
    breakpoints : (k,) ascending; where some output's slope, curvature or value changes abruptly.
    slopes : (k + 1, m) the derivative in the middle of each piece.
    jumps : (k, m) the value just right of each breakpoint, minus that just left.
    curvatures : (k + 1, m) the derivative's rate of change; 0 unless the model is C1.
    edges : (k + 2,) the breakpoints between the two ends of the interval.
    input : the name of the input that varies.
    """

    breakpoints: Array
    slopes: Array
    jumps: Array
    curvatures: Array
    edges: Array
    input: str


@dataclass(frozen=True, eq=False)
class Seminorms:
    """Arrays are (m,), in the user's units, with gradients in the 2-norm.

    Attributes
    ----------
    h1 : the root of the integral of |gradient|^2; infinite for an output that jumps.
    total_variation : the integral of |gradient|, plus that of |jump| over each facet.
    max_slope : the largest |gradient| between jumps.
    max_jump : the largest jump; always exact.
    exact : if False, `h1` and `total_variation` are estimates.
    h1_error, total_variation_error : their standard errors; 0 if exact.
    max_slope_exact : if False, `max_slope` is the sample maximum; `certify` bounds it from above.
    """

    h1: Array
    total_variation: Array
    max_slope: Array
    max_jump: Array
    exact: bool
    h1_error: Array
    total_variation_error: Array
    max_slope_exact: bool


def weak_derivative(model: Any, bounds: BoundsLike = None) -> WeakDerivative:
    """Compute the exact breakpoints, slopes and jumps of a crisp model along one input.

    Parameters
    ----------
    model : a crisp tree, network, or C0 or C1 hinge model.
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default. For a model with several
        inputs, fix all but one with lo == hi.
    """
    native = get_native_model(model)
    result = _core.weak_derivative(native, as_model_bounds(bounds, native), make_control())
    edges = result.edges
    slopes, jumps, curvatures = map(
        model._squeeze_outputs, (result.slopes, result.jumps, result.curvatures)
    )
    name = native.input_names[result.input]
    return WeakDerivative(edges[1:-1], slopes, jumps, curvatures, edges, name)


def seminorms(
    model: Any,
    bounds: BoundsLike = None,
    *,
    samples: int = 65_536,
    random_state: SeedLike = 0,
    n_jobs: int | None = None,
) -> Seminorms:
    """Compute the H1 seminorm, total variation and maximum slope of each output over a box.

    Exact for piecewise-affine models with up to three free inputs, for C1 models with one, and for
    axis-aligned trees of constants with any number. Otherwise an estimate, marked as such.

    Parameters
    ----------
    model : any regression model.
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default. An input with lo == hi is
        left out of gradients and integrals.
    samples, random_state : how many points an estimate uses, and their seed.
    n_jobs : threads; None is every core.
    """
    native = get_native_model(model)
    if not isinstance(samples, numbers.Integral) or abs(int(samples)) >= 2**63:
        raise ValueError(f"samples must be a positive integer, not {samples!r}")
    result = _core.seminorms(
        native,
        as_model_bounds(bounds, native),
        int(samples),
        as_seed(random_state),
        make_control(n_jobs),
    )
    return Seminorms(**{field.name: getattr(result, field.name) for field in fields(Seminorms)})
