"""How much each output depends on each input."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._arguments import Array, BoundsLike, SeedLike, as_model_bounds, as_seed, make_control
from ._base import get_native_model


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Each array has shape (outputs, inputs), and is 0 for an input that the bounds fix.

    A slope is in units of the output per unit of the input, and excludes jumps. For an integer
    input it is the change over a step of 1, and for a categorical input the difference between two
    distinct levels.

    Attributes
    ----------
    max_slope : the largest magnitude in the sample, a lower bound.
    mean_squared_slope : the mean of the squared slope over the box.
    total_sobol_index : the fraction of the output's variance that involves the input.
    input_names, output_names : the labels of the columns and of the rows.
    statement : one table for each output, with the inputs ranked. `print` shows it.
    """

    max_slope: Array
    mean_squared_slope: Array
    total_sobol_index: Array
    input_names: list[str]
    output_names: list[str]
    statement: str = field(repr=False)

    def __str__(self) -> str:
        return self.statement


def sensitivity(
    model: Any,
    bounds: BoundsLike = None,
    *,
    n_samples: int = 16_384,
    random_state: SeedLike = 0,
    n_jobs: int | None = None,
) -> Sensitivity:
    """Slopes and total Sobol indices of a regressor, for independent inputs uniform over a box.

    Parameters
    ----------
    bounds : (lo, hi) or {name: (lo, hi), value or label}; the training box by default.
    n_samples : the number of quasi-random points.
    random_state : seeds those points.
    n_jobs : threads; every core by default. The result does not depend on it.
    """
    native = get_native_model(model)
    if not isinstance(n_samples, numbers.Integral) or not 16 <= n_samples <= 10**9:
        raise ValueError(f"n_samples must be an integer in [16, 1e9], not {n_samples!r}")
    result = _core.compute_sensitivity(
        native,
        as_model_bounds(bounds, native),
        int(n_samples),
        as_seed(random_state),
        make_control(n_jobs),
    )
    return Sensitivity(
        result.max_slope,
        result.mean_squared_slope,
        result.total_sobol_index,
        native.input_names,
        native.output_names,
        _core.describe_sensitivity(native, result).rstrip(),
    )
