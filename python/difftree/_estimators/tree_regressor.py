"""The soft oblique regression tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arguments import Array, Column, SeedLike, as_dataset, make_control
from .._constraints import ConstraintsLike
from .._groups import GroupsLike
from .hardening import HardeningMixin
from .probabilistic import ProbabilisticRegressorMixin
from .soft_options import get_soft_params, make_soft_options

__all__ = ["DifferentiableTreeRegressor"]


class DifferentiableTreeRegressor(HardeningMixin, ProbabilisticRegressorMixin):
    """A complete oblique tree with sigmoid gates and Gaussian leaves.

    Its prediction at x is a mixture of the leaves' Gaussians, each weighted by the probability
    that x reaches it. All outputs share the splits, and each leaf has a full covariance.
    Hardening turns it into a piecewise-affine function that can be optimised and exported.

    Parameters
    ----------
    depth : int
        The tree has 2**depth leaves; from 0 to 12.
    learning_rate : float
        Adam's initial step size. It decreases to zero by the last epoch.
    batch_size : int
        The maximum number of rows in one step.
    n_epochs : int
        Passes over the training rows; see `min_steps_per_epoch` and `min_improvement`.
    gamma_init, gamma_max, delta_gamma : float
        The gates' steepness in epoch e is min(gamma_init + e * delta_gamma, gamma_max).
    sigma_init : float
        The leaves' initial standard deviation, in standardised units.
    warmup_fraction : float
        The fraction of the epochs in which the covariances stay at `sigma_init`.
    validation_fraction : float
        The fraction of the rows that is held out to calibrate the predictive distribution. With 0
        there is no calibration.
    n_calibration_steps : int
        The maximum number of calibration steps; calibration stops when it converges.
    calibration_lr : float
        The length of its first step.
    standardize : bool
        Whether `params_` and `hinge_` are in standardised units or in yours. Training always
        standardises, so predictions do not depend on it.
    leaf_type : {"constant", "affine"}
        Whether a leaf's mean is a constant or an affine function of x.
    constant_outputs : sequence of int or str, optional
        Outputs whose leaves stay constant although `leaf_type` is "affine".
    jacobian_weight : float
        The weight of the term that matches `dydx`, in standardised units.
    hardening : bool
        Whether `fit` ends with `harden`, on the same training and validation rows.
    gamma_hard : float
        The steepness that hardening reaches.
    n_hard_epochs : int
        The epochs over which it does so.
    hard_ridge : float
        The ridge of hardening's least-squares fit of the leaves.
    continuous : bool or sequence of int or str
        Outputs that hardening makes continuous across the splits; True is every affine one.
    continuity_weight : float, optional
        For untied splits, penalise jumps with this weight in place of forbidding them.
    tied_splits : bool
        All the splits of a level share one hyperplane. A continuous tree of this kind is a sum of
        `depth` hinges.
    refine_splits : int
        The maximum number of iterations in which a tied, continuous fit moves its hyperplanes.
    smoothness : {0, 1}
        1 rounds off each hinge so that the gradient is continuous too. It needs `tied_splits` and
        `continuous`.
    band_bounds : (float, float)
        The minimum and maximum half-width of that rounding, in standardised input units.
    hinge_ridge : float, optional
        The ridge on the hinges' weights: by default `hard_ridge`, or 1e-2 with `smoothness=1`.
    random_state : int, optional
        A seed fixes the result. None draws a fresh one.
    constraints : sequence of str
        Hold throughout the training box once hardened, such as "dB/dT >= 0" or "convex(cost)".
    verbose : bool
        Print the progress of each stage.
    min_steps_per_epoch : int
        Small data is passed over several times in an epoch, so that it has at least this many
        steps. 0 makes every epoch one pass.
    min_improvement : float
        If positive, an epoch on large data starts as a fraction of a pass, and doubles while that
        lowers the training error by this fraction. That is faster, but can miss a narrow peak.
    n_jobs : int, optional
        Threads for hardening and prediction. None is every core.

    Attributes
    ----------
    params_ : dict of arrays
        For p inputs, m outputs and L leaves: `W` (L - 1, p), `b` (L - 1,), `leaf_A` (L, m, p),
        `leaf_chol_raw` (L, m, m), `leaf_mu` (L, m), `log_alpha` () and `log_gamma` (depth,).
    slope_mask_ : (m,) array
        1 for an affine output and 0 for a constant one.
    x_mean_, x_std_, y_mean_, y_std_ : arrays
        The units of `params_`: a standardised value is (value - mean) / std.
    x_min_, x_max_ : (p,) arrays
        The training box.
    """

    _kinds = ("soft_tree",)

    def __init__(
        self,
        depth: int = 5,
        learning_rate: float = 0.01,
        batch_size: int = 256,
        n_epochs: int = 200,
        gamma_init: float = 1.0,
        gamma_max: float = 5.0,
        delta_gamma: float = 0.1,
        sigma_init: float = 1.0,
        warmup_fraction: float = 0.25,
        validation_fraction: float = 0.1,
        n_calibration_steps: int = 300,
        calibration_lr: float = 0.02,
        standardize: bool = True,
        leaf_type: str = "constant",
        constant_outputs: Sequence[Column] | None = None,
        jacobian_weight: float = 1.0,
        hardening: bool = False,
        gamma_hard: float = 50.0,
        n_hard_epochs: int = 50,
        hard_ridge: float = 1e-6,
        continuous: bool | Sequence[Column] = False,
        continuity_weight: float | None = None,
        tied_splits: bool = False,
        refine_splits: int = 50,
        smoothness: int = 0,
        band_bounds: tuple[float, float] = (0.05, 3.0),
        hinge_ridge: float | None = None,
        random_state: SeedLike = None,
        verbose: bool = False,
        min_steps_per_epoch: int = 10,
        n_jobs: int | None = None,
        constraints: ConstraintsLike = (),
        min_improvement: float = 0.0,
    ) -> None:
        self.depth = depth
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.gamma_init = gamma_init
        self.gamma_max = gamma_max
        self.delta_gamma = delta_gamma
        self.sigma_init = sigma_init
        self.warmup_fraction = warmup_fraction
        self.validation_fraction = validation_fraction
        self.n_calibration_steps = n_calibration_steps
        self.calibration_lr = calibration_lr
        self.standardize = standardize
        self.leaf_type = leaf_type
        self.constant_outputs = constant_outputs
        self.jacobian_weight = jacobian_weight
        self.hardening = hardening
        self.gamma_hard = gamma_hard
        self.n_hard_epochs = n_hard_epochs
        self.hard_ridge = hard_ridge
        self.continuous = continuous
        self.continuity_weight = continuity_weight
        self.tied_splits = tied_splits
        self.refine_splits = refine_splits
        self.smoothness = smoothness
        self.band_bounds = band_bounds
        self.hinge_ridge = hinge_ridge
        self.random_state = random_state
        self.verbose = verbose
        self.min_steps_per_epoch = min_steps_per_epoch
        self.min_improvement = min_improvement
        self.n_jobs = n_jobs
        self.constraints = constraints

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
        """Train and calibrate the tree, and harden it if `hardening` is set.

        Parameters
        ----------
        X : (n, p) array
        y : (n,) or (n, m) array
        dydx : (n, m, p) array, or (n, p) for one output, optional
            The derivatives of y at each row, for the predicted mean to match. It needs
            `leaf_type="affine"`.
        sample_weight : (n,) array, optional
            The rows' relative weights. A row of weight 0 is left out.
        groups : (n,) hashable labels, optional
            Rows with equal labels are held out together.
        keep_rows : True, row indices or a boolean mask, optional
            Rows that are not left out even if they hold a sentinel or an outlier; see `outliers_`.
        """
        options = make_soft_options(self)
        dataset = as_dataset(
            X, y, dydx, sample_weight, estimator=self, groups=groups, keep_rows=keep_rows
        )
        control = make_control(self.n_jobs, self.verbose)
        return self._set_fitted_model(self._fit_tree(dataset, options, control))

    @property
    def params_(self) -> dict[str, NDArray[Any]]:
        return get_soft_params(self._model)

    @property
    def slope_mask_(self) -> Array:
        return np.array(self._model.affine_outputs, dtype=np.float64)
