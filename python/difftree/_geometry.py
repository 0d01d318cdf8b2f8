"""A tree's leaves as polytopes, and the boundaries between them. Part of `difftree.export`."""

from __future__ import annotations

import numbers
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arguments import Array, BoundsLike, as_array, as_model_bounds, make_control
from ._base import get_native_model
from ._column_labels import select_columns

__all__: list[str] = []


#: The default of a LeafPolytope's arrays, which `leaf_polytopes` always fills.
_UNSET: Any = None


@dataclass
class LeafPolytope:
    """One leaf's region and model, in the user's units, for p inputs and m outputs.

    Attributes
    ----------
    leaf : the id that `model.apply` returns.
    path : (node, "left" or "right") for each split from the root.
    G, h : the closed set G x <= h; one row per split, then x <= hi, then -x <= -lo.
    coef, intercept : (m, p) and (m,); the leaf's mean is coef @ x + intercept.
    cov : (m, m) calibrated noise; zeros if the model has none.
    radius : of the largest ball inside, in standardised inputs, capped at 1.
    n_samples : the rows of the X given to `leaf_polytopes` that route here.
    """

    leaf: int
    path: list[tuple[int, str]] = field(default_factory=list)
    G: Array = _UNSET
    h: Array = _UNSET
    coef: Array = _UNSET
    intercept: Array = _UNSET
    cov: Array = _UNSET
    radius: float = 0.0
    n_samples: int | None = None

    def contains(self, X: ArrayLike, tol: float = 1e-9) -> NDArray[np.bool_]:
        """(n,): whether each row of X, or the single row X, satisfies G x <= h + tol."""
        return np.all(np.atleast_2d(as_array(X, "X")) @ self.G.T <= self.h + tol, axis=1)

    def predict(self, X: ArrayLike) -> Array:
        """(n, m): the leaf's mean at the rows of X, wherever they lie."""
        return np.atleast_2d(as_array(X, "X")) @ self.coef.T + self.intercept


def leaf_polytopes(
    model: Any,
    bounds: BoundsLike = None,
    *,
    prune_empty: bool = True,
    X: ArrayLike | None = None,
    prune_unreached: bool = False,
    tol: float = 1e-7,
) -> list[LeafPolytope]:
    """The leaves of a regression tree, by ascending id.

    Parameters
    ----------
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default.
    prune_empty : drop the leaves whose radius is at most `tol`. Warns if one of them contains data
        or an output's extreme value.
    X : (n, p) rows to count in each leaf.
    prune_unreached : also drop the leaves that no row of X reaches.
    tol : in standardised input units.
    """
    native = get_native_model(model)
    rows = None if X is None else model._as_input_matrix(X)
    leaves, messages = _core.leaf_polytopes(
        native,
        as_model_bounds(bounds, native),
        bool(prune_empty),
        rows,
        bool(prune_unreached),
        float(tol),
        make_control(),
    )
    for message in messages:
        warnings.warn(message, UserWarning, stacklevel=2)
    return [LeafPolytope(**fields) for fields in leaves]


def boundary_jumps(
    model: Any, bounds: BoundsLike = None, *, tol: float = 1e-7, n_jobs: int | None = None
) -> list[dict[str, Any]]:
    """The largest jump of each output across every facet that two leaves share in the box.

    Parameters
    ----------
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default.
    tol : facets of at most this radius, in standardised input units, are left out.
    n_jobs : threads; None is every core.

    Returns
    -------
    One dict per facet, the largest jump first: `node` (the split), `left` and `right` (the leaves),
    `point` (p,) (the facet's centre), `max_jump` (m,) and `worst_point` (m, p).
    """
    native = get_native_model(model)
    *columns, worst_points = _core.boundary_jumps(
        native, as_model_bounds(bounds, native), float(tol), make_control(n_jobs)
    )
    worst_points = worst_points.reshape(len(worst_points), native.output_count, native.input_count)
    keys = ("node", "left", "right", "point", "max_jump", "worst_point")
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, worst_points, strict=True)]


def repair_solution(
    model: Any,
    x: ArrayLike,
    leaf: int,
    *,
    delta: float = 1e-6,
    bounds: BoundsLike = None,
    return_change: bool = False,
) -> Any:
    """Move a solver's point into the leaf that the solver chose, so that `predict` uses that leaf.

    Parameters
    ----------
    x : (p,) in the user's units.
    leaf : its id, as from `leaf_from_pyomo` or `leaf_from_binaries`.
    delta : how far inside the leaf and the box, in standardised input units. Choose it above the
        solver's feasibility tolerance.
    bounds : (lo, hi) or {name: (lo, hi)}; the training box by default.
    return_change : also return (m,), the change in the leaf's outputs.

    Returns
    -------
    (p,): the nearest such point, in the standardised max-norm. If `x` is in the data domain, so is
    the result, provided that the leaf has such a point.
    """
    native = get_native_model(model)
    if not isinstance(leaf, numbers.Integral) or not 0 <= int(leaf) < 2**63:
        raise ValueError(f"leaf must be the id of a leaf, not {leaf!r}")
    _core.require_numeric_inputs(native, "repair_solution")
    x = select_columns(x, native.input_names, "x")
    point = as_array(np.atleast_1d(x), "x").ravel()
    repaired, change = _core.repair_solution(
        native, point, int(leaf), as_model_bounds(bounds, native), float(delta)
    )
    return (repaired, change) if return_change else repaired
