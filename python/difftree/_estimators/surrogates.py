"""Hinge models, ReLU networks, and the choice of the best model within a budget of binaries."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Self

from numpy.typing import ArrayLike

from .. import _core
from .._arguments import SeedLike, as_dataset, as_seed, make_control, set_options
from .._base import wrap_native_model
from .._categories import ColumnsLike
from .._constraints import ConstraintsLike, as_constraints, warn_about_constraint_cost
from .._groups import GroupsLike
from .._outliers import warn_about_outliers
from .crisp import CrispModel

__all__ = ["HingeRegressor", "ReluNetworkRegressor", "fit_surrogate"]


class HingeRegressor(CrispModel):
    """An affine function plus hinges: y = a + s.x + sum_d c_d max(0, w_d.x + b_d).

    Parameters
    ----------
    n_hinges : int
        At most this many; fewer if more would only fit noise. The outputs share them.
    smoothness : {0, 1}
        0 is piecewise affine. 1 rounds each hinge off in a band, so the gradient is continuous.
    band_bounds : (float, float)
        Limits on a band's half-width, as a distance in standardised inputs.
    jacobian_weight : float
        Scales the weight of `dydx` beside y; 0 ignores it.
    validation_fraction : float
        The fraction of rows that is held out; with few rows, each is held out in turn. With
        0 the fit is quicker, but less accurate on few rows, and has no `predict_interval`.
    constraints : sequence of str
        Hold throughout the training box, such as "A + B == feed", "dB/dT >= 0" or "convex(cost)".
    random_state : int, Generator or None
    n_jobs : int or None
        Threads; None means every core. The result does not depend on it.
    """

    _kinds = ("hinge",)

    def __init__(
        self,
        n_hinges: int = 16,
        smoothness: int = 0,
        *,
        band_bounds: tuple[float, float] = (0.05, 3.0),
        jacobian_weight: float = 1.0,
        validation_fraction: float = 0.1,
        constraints: ConstraintsLike = (),
        random_state: SeedLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_hinges = n_hinges
        self.smoothness = smoothness
        self.band_bounds = band_bounds
        self.jacobian_weight = jacobian_weight
        self.validation_fraction = validation_fraction
        self.constraints = constraints
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        dydx: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: GroupsLike = None,
        keep_rows: ArrayLike | None = None,
    ) -> Self:
        """Fit X (n, p) to y (n,) or (n, outputs), and to gradients dydx (n, [outputs,] p)."""
        options = set_options(
            _core.HingeOptions(),
            n_hinges=self.n_hinges,
            smoothness=self.smoothness,
            band_bounds=self.band_bounds,
            jacobian_weight=self.jacobian_weight,
            validation_fraction=self.validation_fraction,
            constraints=as_constraints(self.constraints),
            random_state=as_seed(self.random_state),
        )
        data = as_dataset(
            X, y, dydx, sample_weight, estimator=self, groups=groups, keep_rows=keep_rows
        )
        return self._set_fitted_model(_core.fit_hinges(data, options, make_control(self.n_jobs)))


class ReluNetworkRegressor(CrispModel):
    """A feed-forward ReLU network; each hidden unit costs one binary.

    Parameters
    ----------
    hidden : sequence of int
        Units in each hidden layer. "lm" uses fewer if more would only fit noise.
    skip : bool
        Every layer reads the inputs and all earlier layers, which costs no binaries.
    solver : {"lm", "adam", "gd"}
        "lm" grows the network under Levenberg-Marquardt, or uses Adam past 2,500 weights. "gd" is
        plain full-batch gradient descent.
    n_steps : int or None
        Adam and "gd" only. None suits Adam's steps to the data, and gives "gd" 5,000.
    learning_rate : float or None
        Likewise; None is 0.01 for Adam and 0.1 for "gd", halved until it does not diverge.
    jacobian_weight, validation_fraction, constraints, random_state, n_jobs
        As for `HingeRegressor`. Constraints need `skip`.
    """

    _kinds = ("network",)

    def __init__(
        self,
        hidden: Sequence[int] = (16, 16),
        skip: bool = True,
        solver: str = "lm",
        *,
        n_steps: int | None = None,
        learning_rate: float | None = None,
        jacobian_weight: float = 1.0,
        validation_fraction: float = 0.1,
        constraints: ConstraintsLike = (),
        random_state: SeedLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.hidden = hidden
        self.skip = skip
        self.solver = solver
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.jacobian_weight = jacobian_weight
        self.validation_fraction = validation_fraction
        self.constraints = constraints
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        dydx: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: GroupsLike = None,
        keep_rows: ArrayLike | None = None,
    ) -> Self:
        """Fit X (n, p) to y (n,) or (n, outputs), and to gradients dydx (n, [outputs,] p)."""
        options = set_options(
            _core.NetworkOptions(),
            hidden=[self.hidden] if isinstance(self.hidden, numbers.Integral) else self.hidden,
            skip=self.skip,
            solver=str(self.solver),
            n_steps=self.n_steps,
            learning_rate=self.learning_rate,
            jacobian_weight=self.jacobian_weight,
            validation_fraction=self.validation_fraction,
            constraints=as_constraints(self.constraints),
            random_state=as_seed(self.random_state),
        )
        data = as_dataset(
            X, y, dydx, sample_weight, estimator=self, groups=groups, keep_rows=keep_rows
        )
        return self._set_fitted_model(
            _core.fit_relu_network(data, options, make_control(self.n_jobs))
        )


def fit_surrogate(
    X: ArrayLike,
    y: ArrayLike,
    binaries: int = 32,
    dydx: ArrayLike | None = None,
    random_state: SeedLike = None,
    *,
    sample_weight: ArrayLike | None = None,
    jacobian_weight: float = 1.0,
    n_jobs: int | None = None,
    categorical: ColumnsLike = None,
    integer: ColumnsLike = None,
    groups: GroupsLike = None,
    keep_rows: ArrayLike | None = None,
    time_limit: float | None = None,
    constraints: ConstraintsLike = (),
) -> CrispModel:
    """The most accurate piecewise-affine model within a budget, selected on held-out rows.

    Parameters
    ----------
    X : array or DataFrame of shape (n, p)
    y : array of shape (n,) or (n, outputs)
        NaN marks a missing output. A row with every output missing is a failed run.
    binaries : int
        The most leaves, or ReLU units, that the model may have.
    dydx : array of shape (n, p) or (n, outputs, p), optional
        The gradients of y.
    sample_weight : array of shape (n,), optional
    categorical : names or indices of columns, optional
        By default the text, category and boolean columns; [] means none.
    integer : names or indices of columns, optional
        By default the columns of at most 20 consecutive whole numbers; [] means none.
    groups : (n,) hashable labels, optional
        Rows with equal labels are held out together.
    keep_rows : True, row indices or a boolean mask, optional
        Rows that are not left out even if they hold a sentinel or an outlier; see `outliers_`.
    time_limit : float, optional
        Seconds after which the search returns its best model so far; see `reached_time_limit_`.
    constraints, random_state, jacobian_weight, n_jobs
        As for `HingeRegressor`.

    Returns
    -------
    CrispModel
        A tree, hinge model or network. Its `candidates_` lists what was compared.
    """
    options = set_options(
        _core.SurrogateOptions(),
        binaries=binaries,
        time_limit=time_limit,
        constraints=as_constraints(constraints),
        jacobian_weight=jacobian_weight,
        random_state=as_seed(random_state),
    )
    data = as_dataset(
        X,
        y,
        dydx,
        sample_weight,
        groups=groups,
        keep_rows=keep_rows,
        input_types=(categorical, integer),
    )
    native = _core.fit_surrogate(data, options, make_control(n_jobs))
    warn_about_outliers(native, stacklevel=2)
    warn_about_constraint_cost(native, stacklevel=2)
    model: CrispModel = wrap_native_model(native)
    return model
