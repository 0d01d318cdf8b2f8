"""Convert the arguments that several exports share."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Iterable
from typing import Any

from .. import _core
from .._arguments import BoundsLike, as_model_bounds
from .._base import get_native_model


def emit_warnings(messages: Iterable[str], stacklevel: int = 3) -> None:
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=stacklevel)


def as_segment_count(K: Any) -> int | None:
    """K, or None if it is not a positive integer. Only a C1 model requires it."""
    is_number = isinstance(K, numbers.Real) and not isinstance(K, bool)
    return int(K) if is_number and 1 <= K < 2**31 and K % 1 == 0 else None


def as_margin(margin: Any) -> float | None:
    if margin is not None and not isinstance(margin, numbers.Real):
        raise ValueError(f"margin must be a number or None, not {margin!r}")
    return None if margin is None else float(margin)


def make_leaf_options(
    model: Any, bounds: BoundsLike, prune_empty: bool, X: Any, prune_unreached: bool, tol: float
) -> _core.LeafOptions:
    rows = None if X is None else model._as_input_matrix(X)
    return _core.LeafOptions(
        as_model_bounds(bounds, get_native_model(model)),
        bool(prune_empty),
        rows,
        bool(prune_unreached),
        float(tol),
    )
