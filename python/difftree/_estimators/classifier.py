"""The soft tree with categorical leaves."""

from __future__ import annotations

from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._arguments import SeedLike, make_control
from .._groups import GroupsLike
from .labels import encode_labels
from .probabilistic import ProbabilisticClassifierMixin
from .soft_options import get_soft_params, make_soft_options

__all__ = ["DifferentiableTreeClassifier"]

_DEFAULT = _core.SoftTreeOptions()


class DifferentiableTreeClassifier(ProbabilisticClassifierMixin):
    """A soft oblique decision tree whose leaves hold class probabilities.

    The scale of the logits is calibrated on `validation_fraction` of the rows. The other
    parameters mean what they do for `DifferentiableTreeRegressor`.

    Attributes
    ----------
    classes_ : (classes,) array
        The labels, sorted, in the type that they were given in.
    params_ : dict
        `W` (splits, p), `b` (splits,), `leaf_logits` (leaves, classes) and `log_gamma` (depth,).
    """

    _kinds = ("classifier",)

    def __init__(
        self,
        depth: int = 5,
        learning_rate: float = 0.01,
        batch_size: int = 256,
        n_epochs: int = 200,
        gamma_init: float = 1.0,
        gamma_max: float = 5.0,
        delta_gamma: float = 0.1,
        validation_fraction: float = 0.1,
        n_calibration_steps: int = 300,
        calibration_lr: float = 0.05,
        standardize: bool = True,
        random_state: SeedLike = None,
        verbose: bool = False,
        *,
        tied_splits: bool = False,
        min_steps_per_epoch: int = _DEFAULT.min_steps_per_epoch,
        min_improvement: float = _DEFAULT.min_improvement,
        n_jobs: int | None = None,
    ) -> None:
        self.depth = depth
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.gamma_init = gamma_init
        self.gamma_max = gamma_max
        self.delta_gamma = delta_gamma
        self.validation_fraction = validation_fraction
        self.n_calibration_steps = n_calibration_steps
        self.calibration_lr = calibration_lr
        self.standardize = standardize
        self.random_state = random_state
        self.verbose = verbose
        self.tied_splits = tied_splits
        self.min_steps_per_epoch = min_steps_per_epoch
        self.min_improvement = min_improvement
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: GroupsLike = None,
    ) -> Self:
        """Fit to inputs X (n, p) and labels y (n,), with optional weights (n,)."""
        labels = encode_labels(y)
        data = labels.make_dataset(X, sample_weight, self, groups)
        control = make_control(self.n_jobs, self.verbose)
        model = _core.fit_classifier(data, labels.classes, make_soft_options(self), control)
        return self._set_fitted_model(labels.record_dtype(model))

    @property
    def params_(self) -> dict[str, NDArray[Any]]:
        return get_soft_params(self._model)
