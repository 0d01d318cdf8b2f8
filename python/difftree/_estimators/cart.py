"""The classic regression tree."""

from __future__ import annotations

from typing import ClassVar, Self

from numpy.typing import ArrayLike

from .. import _core
from .._arguments import as_dataset, make_control, set_options
from .._groups import GroupsLike
from .crisp import CrispModel

__all__ = ["CartRegressor"]


class CartRegressor(CrispModel):
    """An axis-aligned tree with constant leaves, grown greedily on all rows.

    It makes the splits of scikit-learn's `DecisionTreeRegressor`, but on double-precision inputs,
    and ties go to the first input. With several outputs it adds their squared errors as they are.

    Parameters
    ----------
    depth : int or None
        The most splits on the way to a leaf. None grows until no leaf can be split.
    min_samples_leaf : int
        The fewest rows in a leaf, whatever their weights.
    n_jobs : int or None
        Threads; None uses every core. The tree does not depend on it.
    """

    _kinds: ClassVar[tuple[str, ...]] = ("cart",)

    def __init__(
        self, depth: int | None = 2, min_samples_leaf: int = 5, n_jobs: int | None = None
    ) -> None:
        self.depth = depth
        self.min_samples_leaf = min_samples_leaf
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: GroupsLike = None,
        keep_rows: ArrayLike | None = None,
    ) -> Self:
        """Fit X (n, p) to y (n,) or (n, outputs), with optional weights (n,)."""
        options = set_options(
            _core.CartOptions(), depth=self.depth, min_samples_leaf=self.min_samples_leaf
        )
        data = as_dataset(
            X, y, sample_weight=sample_weight, estimator=self, groups=groups, keep_rows=keep_rows
        )
        return self._set_fitted_model(_core.fit_cart(data, options, make_control(self.n_jobs)))
