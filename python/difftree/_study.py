"""The study that `difftree sobolev` runs. Exported by `difftree.sobolev`."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arguments import Array, PathLike, SeedLike, as_array, as_seed, make_control
from ._base import wrap_native_model


class Study:
    """The result of `study`. Printing it gives one line for each claim.

    Attributes
    ----------
    passed : bool
        Whether every mathematical claim holds.
    figures : dict
        For each block, the values in its claims, such as `figures["lipschitz"]["constant"]`.
    x, y : ndarray of shape (n,)
        The rows that have both values.
    skipped_rows : list of int
        The indices of the other rows.
    network, tree, smoother : estimator
        The three fitted models.
    network_curve : ndarray of shape (2 * pieces, 3)
        x, value and slope at both ends of each linear piece.
    tree_curve, smoother_curve : ndarray of shape (points, 2)
        x and value at both ends of each step, and at each knot.
    """

    def __init__(self, native: _core.Study) -> None:
        self._native = native
        self.passed: bool = native.passed
        self.figures: dict[str, dict[str, Any]] = {b.name: b.figures for b in native.blocks}
        self.x: Array = native.data.x
        self.y: Array = native.data.y
        self.skipped_rows: list[int] = native.skipped_rows
        self.network = wrap_native_model(native.network)
        self.tree = wrap_native_model(native.tree)
        self.smoother = wrap_native_model(native.smoother)
        self.network_curve: Array = native.network_curve
        self.tree_curve: Array = native.tree_curve
        self.smoother_curve: Array = native.smoother_curve

    def __repr__(self) -> str:
        return self._native.describe().rstrip()

    def write_tables(self, folder: PathLike) -> None:
        """Write the five CSV files of `difftree sobolev`, creating the directory if necessary."""
        self._native.write_tables(folder)


def _convert_column(values: ArrayLike, name: str) -> Array:
    array = as_array(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape (n,), not {array.shape}")
    return np.ascontiguousarray(array)


def study(
    x: ArrayLike,
    y: ArrayLike,
    dates: Iterable[Any] | None = None,
    *,
    names: tuple[str, str] = ("x", "y"),
    random_state: SeedLike = 1,
    n_jobs: int | None = None,
) -> Study:
    """Fit a network, a tree and a smoother of y (n,) on x (n,), and check how regular they are.

    A NaN marks a missing value; such rows are left out and listed. `dates` (n,) and `names` label
    the rows and the two columns. `random_state` seeds the network and the test points.
    """
    labels = [] if dates is None else [str(date) for date in dates]
    x_name, y_name = map(str, names)
    data = _core.StudyData(x_name, y_name, _convert_column(x, "x"), _convert_column(y, "y"), labels)
    seed = as_seed(random_state)
    options = _core.StudyOptions(secrets.randbits(63) if seed is None else seed)
    return Study(_core.run_study(data, options, make_control(n_jobs)))
