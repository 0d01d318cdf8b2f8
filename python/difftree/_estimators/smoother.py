"""Curves of one input under a Sobolev penalty."""

from __future__ import annotations

from typing import ClassVar, Self

from numpy.typing import ArrayLike

from .. import _core
from .._arguments import Array, BoundsLike, as_bounds, as_dataset, make_control, set_options
from .._constraints import ConstraintsLike, as_constraints
from .._groups import GroupsLike
from .crisp import CrispModel

__all__ = ["SobolevSmoother"]


class SobolevSmoother(CrispModel):
    """The piecewise linear f that minimises sum (y - f(x))^2 + weight * penalty(f), for one input.

    Parameters
    ----------
    penalty : {"h1", "h2", "tv"}
        The integral of f'^2, of f''^2, or of |f'|. "h2" suits smooth curves and "tv" keeps steps.
        Beyond the outer knots f is constant, or straight under "h2".
    weight : float or "auto"
        Positive, in the units of the data. "auto" chooses it by ten-fold cross-validation, and the
        curve then does not depend on the units.
    n_knots : int
        Equally spaced knots, from 2 to 1,000,000.
    bounds : (lo, hi) or None
        Where the outer knots lie. It must hold every row; by default it is their range.
    n_jobs : int or None
        Threads; None uses every core. The curve does not depend on it.
    constraints : sequence of str
        Hold between the outer knots, such as "dy0/dx0 >= 0", "y0 >= 0" or "convex(y0)".

    Attributes
    ----------
    weight_ : float, or ndarray of shape (outputs,)
        The weight that was used.
    """

    _kinds: ClassVar[tuple[str, ...]] = ("smoother",)

    def __init__(
        self,
        penalty: str = "h1",
        weight: float | str = "auto",
        n_knots: int = 200,
        bounds: BoundsLike = None,
        n_jobs: int | None = None,
        *,
        constraints: ConstraintsLike = (),
    ) -> None:
        self.penalty = penalty
        self.weight = weight
        self.n_knots = n_knots
        self.bounds = bounds
        self.n_jobs = n_jobs
        self.constraints = constraints

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: GroupsLike = None,
        keep_rows: ArrayLike | None = None,
    ) -> Self:
        """Fit X (n, 1) to y (n,) or (n, outputs), with optional weights (n,)."""
        automatic = isinstance(self.weight, str) and self.weight == "auto"
        if self.weight is None or (isinstance(self.weight, str) and not automatic):
            raise ValueError(f"weight must be 'auto' or a positive number, not {self.weight!r}")
        options = set_options(
            _core.SmootherOptions(),
            penalty=str(self.penalty),
            weight=None if automatic else self.weight,
            n_knots=self.n_knots,
            constraints=as_constraints(self.constraints),
            bounds=as_bounds(self.bounds),
        )
        data = as_dataset(
            X, y, sample_weight=sample_weight, estimator=self, groups=groups, keep_rows=keep_rows
        )
        model = _core.fit_smoother(data, options, make_control(self.n_jobs))
        bounds = model.settings["bounds"]  # As (lo, hi): a model file cannot hold a mapping.
        self._set_fitted_model(model)
        model.update_settings({"bounds": bounds})
        return self

    @property
    def weight_(self) -> float | Array:
        weights = self._model.findings.weight
        return float(weights[0]) if self._model.vector_target else weights
