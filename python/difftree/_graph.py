"""Sobolev penalties on graphs. Exported by `difftree.sobolev`."""

from __future__ import annotations

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from . import _core
from ._arguments import Array, as_array, make_control, set_options


def _convert_graph(edges: ArrayLike, weights: ArrayLike | None) -> _core.Graph:
    try:
        ends = np.asarray(edges)
    except ValueError as error:
        raise ValueError(f"edges: {error}") from None
    if ends.shape in ((0,), (0, 2)):
        ends = np.empty((0, 2), dtype=np.int64)
    if ends.ndim != 2 or ends.shape[1] != 2 or ends.dtype.kind not in "iu":
        raise ValueError(
            f"edges must be integers of shape (edges, 2), not {ends.dtype} of shape {ends.shape}"
        )
    if weights is not None:
        if np.shape(weights) != (len(ends),):
            raise ValueError(f"weights has shape {np.shape(weights)}, expected {(len(ends),)}")
        weights = np.ascontiguousarray(as_array(weights, "weights")) if len(ends) else None
    return _core.Graph(np.require(ends, np.int64, ["C", "A"]), weights)


def _convert_values(values: ArrayLike) -> Array:
    array = as_array(values, "values")
    if array.ndim > 2:
        raise ValueError(f"values must have shape (nodes,) or (nodes, d), not {array.shape}")
    return array


def _convert_penalty(penalty: str) -> _core.Penalty:
    if penalty not in ("h1", "tv"):
        raise ValueError(f"penalty must be 'h1' or 'tv' on a graph, not {penalty!r}")
    return _core.penalty_from_name(penalty)


def graph_energy(
    edges: ArrayLike, values: ArrayLike, weights: ArrayLike | None = None, penalty: str = "h1"
) -> float:
    """Sum weight * |values[i] - values[j]|^2 over the edges (i, j); unsquared for "tv".

    Parameters
    ----------
    edges : integers of shape (edges, 2)
        Nodes are numbered from 0. List each edge once; a repeat counts again.
    values : array of shape (nodes,) or (nodes, d)
        The difference of two vectors is measured by its Euclidean length.
    weights : array of shape (edges,), optional
        Not negative; 1 by default.
    penalty : {"h1", "tv"}
    """
    array = _convert_values(values)
    return _core.graph_energy(
        _convert_graph(edges, weights), array.reshape(len(array), -1), _convert_penalty(penalty)
    )


def smooth_graph(
    edges: ArrayLike,
    values: ArrayLike,
    weight: float,
    weights: ArrayLike | None = None,
    penalty: str = "h1",
    *,
    tolerance: float = 1e-6,
    max_iterations: int = 100_000,
    n_jobs: int | None = None,
) -> Array:
    """Return the x, shaped like `values`, that minimises |x - values|^2 + weight * energy(x).

    `edges`, `values`, `weights` and `penalty` are as in `graph_energy`. The result is exact up to
    round-off, except for "tv" on vectors, which stops when its objective is proven to be within the
    fraction `tolerance` of the minimum. It warns if `max_iterations` is reached.
    """
    array = _convert_values(values)
    options = set_options(
        _core.GraphSmoothingOptions(),
        weight=weight,
        penalty=_convert_penalty(penalty),
        tolerance=tolerance,
        max_iterations=max_iterations,
    )
    result = _core.smooth_graph(
        _convert_graph(edges, weights), array.reshape(len(array), -1), options, make_control(n_jobs)
    )
    if not result.converged:
        message = f"smooth_graph did not reach its tolerance in max_iterations={max_iterations}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result.values.reshape(array.shape)
