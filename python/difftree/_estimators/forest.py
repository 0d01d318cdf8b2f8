"""Equal mixtures of soft trees, trained on threads or through a joblib backend."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import joblib
from joblib.parallel import LokyBackend, SequentialBackend, ThreadingBackend, get_active_backend
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from .. import _core
from .._arguments import Column, SeedLike, as_dataset, as_seed, make_control
from .._base import FittedModel
from .._groups import GroupsLike
from .labels import Labels, encode_labels
from .probabilistic import ProbabilisticClassifierMixin, ProbabilisticRegressorMixin
from .soft_options import get_soft_params, make_soft_options

__all__ = ["DifferentiableForestClassifier", "DifferentiableForestRegressor"]

_DEFAULT = _core.ForestOptions()
_MakeDataset: TypeAlias = Callable[..., _core.Dataset]


def _get_joblib_worker_count(n_jobs: int | None) -> int | None:
    """How many of joblib's workers to use, or None if the user has chosen no backend."""
    backend, configured = get_active_backend()
    # Within its own workers, joblib selects the threading backend by default.
    nested = type(backend) is ThreadingBackend and backend.nesting_level
    if nested or type(backend) in (LokyBackend, SequentialBackend):
        return None
    return n_jobs or configured or -1


def _fit_member(
    forest: _Forest, index: int, classes: list[str], make_dataset: _MakeDataset, *data: Any
) -> _core.Model:
    dataset = make_dataset(*data, estimator=forest)
    silent_control = _core.make_control(threads=1, draw_bar=False, listener=None)
    return _core.fit_forest_member(dataset, classes, forest._make_options(), index, silent_control)


class _Forest(FittedModel):
    n_jobs: int | None
    random_state: SeedLike
    verbose: bool

    def _make_options(self) -> _core.ForestOptions:
        return make_soft_options(self, _core.ForestOptions())

    def _fit_forest(
        self, classes: list[str], make_dataset: _MakeDataset, *data: Any
    ) -> _core.Model:
        """A native dataset cannot be pickled, so each worker builds one from `data`."""
        dataset = make_dataset(*data, estimator=self)
        control = make_control(self.n_jobs, self.verbose)
        workers = _get_joblib_worker_count(self.n_jobs)
        if workers is None:
            if classes:
                return _core.fit_forest_classifier(dataset, classes, self._make_options(), control)
            return _core.fit_forest(dataset, self._make_options(), control)
        seed = as_seed(self.random_state)
        seeded = clone(self).set_params(random_state=secrets.randbits(63) if seed is None else seed)
        options = seeded._make_options()
        # At least one task, so that a count below 1 gets the native library's message.
        members = joblib.Parallel(n_jobs=workers)(
            joblib.delayed(_fit_member)(seeded, index, classes, make_dataset, *data)
            for index in range(max(options.n_estimators, 1))
        )
        return _core.assemble_forest(dataset, members, options, control)

    @property
    def params_(self) -> list[dict[str, NDArray[Any]]]:
        """The parameters of each member, laid out as a single tree's are."""
        return [
            get_soft_params(self._model, member) for member in range(len(self._model.soft_trees))
        ]


class DifferentiableForestRegressor(ProbabilisticRegressorMixin, _Forest):
    """The equal mixture of `n_estimators` soft regression trees.

    Members differ in their initialisation and in their validation rows, which calibrate them.
    They train on `n_jobs` threads or, under a joblib backend such as Dask's, on its workers, with
    the same result. On small data they are shallower than `depth`, so that a leaf has
    `min_rows_per_leaf` training rows on average. The other parameters mean what they do for
    `DifferentiableTreeRegressor`.
    """

    _kinds = ("forest",)

    def __init__(
        self,
        n_estimators: int = _DEFAULT.n_estimators,
        *,
        depth: int = _DEFAULT.depth,
        min_rows_per_leaf: int = _DEFAULT.min_rows_per_leaf,
        learning_rate: float = _DEFAULT.learning_rate,
        batch_size: int = _DEFAULT.batch_size,
        n_epochs: int = _DEFAULT.n_epochs,
        min_steps_per_epoch: int = _DEFAULT.min_steps_per_epoch,
        min_improvement: float = _DEFAULT.min_improvement,
        gamma_init: float = _DEFAULT.gamma_init,
        gamma_max: float = _DEFAULT.gamma_max,
        delta_gamma: float = _DEFAULT.delta_gamma,
        sigma_init: float = _DEFAULT.sigma_init,
        warmup_fraction: float = _DEFAULT.warmup_fraction,
        validation_fraction: float = _DEFAULT.validation_fraction,
        n_calibration_steps: int = _DEFAULT.n_calibration_steps,
        calibration_lr: float = 0.02,
        standardize: bool = True,
        leaf_type: str = _DEFAULT.leaf_type,
        constant_outputs: Sequence[Column] | None = None,
        jacobian_weight: float = _DEFAULT.jacobian_weight,
        tied_splits: bool = False,
        random_state: SeedLike = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.depth = depth
        self.min_rows_per_leaf = min_rows_per_leaf
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.min_steps_per_epoch = min_steps_per_epoch
        self.min_improvement = min_improvement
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
        self.tied_splits = tied_splits
        self.random_state = random_state
        self.verbose = verbose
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
        """Fit to inputs X (n, p) and outputs y, (n,) or (n, m). Optionally, `dydx` (n, m, p) holds
        the outputs' derivatives and `sample_weight` (n,) the rows' weights."""
        return self._set_fitted_model(
            self._fit_forest(
                [],
                partial(as_dataset, groups=groups, keep_rows=keep_rows),
                X,
                y,
                dydx,
                sample_weight,
            )
        )


class DifferentiableForestClassifier(ProbabilisticClassifierMixin, _Forest):
    """The equal mixture of `n_estimators` soft classification trees.

    Members train as those of `DifferentiableForestRegressor` do, and the parameters are the same.
    """

    _kinds = ("forest_classifier",)

    def __init__(
        self,
        n_estimators: int = _DEFAULT.n_estimators,
        *,
        depth: int = _DEFAULT.depth,
        min_rows_per_leaf: int = _DEFAULT.min_rows_per_leaf,
        learning_rate: float = _DEFAULT.learning_rate,
        batch_size: int = _DEFAULT.batch_size,
        n_epochs: int = _DEFAULT.n_epochs,
        min_steps_per_epoch: int = _DEFAULT.min_steps_per_epoch,
        min_improvement: float = _DEFAULT.min_improvement,
        gamma_init: float = _DEFAULT.gamma_init,
        gamma_max: float = _DEFAULT.gamma_max,
        delta_gamma: float = _DEFAULT.delta_gamma,
        validation_fraction: float = _DEFAULT.validation_fraction,
        n_calibration_steps: int = _DEFAULT.n_calibration_steps,
        calibration_lr: float = 0.05,
        standardize: bool = True,
        tied_splits: bool = False,
        random_state: SeedLike = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.depth = depth
        self.min_rows_per_leaf = min_rows_per_leaf
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.min_steps_per_epoch = min_steps_per_epoch
        self.min_improvement = min_improvement
        self.gamma_init = gamma_init
        self.gamma_max = gamma_max
        self.delta_gamma = delta_gamma
        self.validation_fraction = validation_fraction
        self.n_calibration_steps = n_calibration_steps
        self.calibration_lr = calibration_lr
        self.standardize = standardize
        self.tied_splits = tied_splits
        self.random_state = random_state
        self.verbose = verbose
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
        model = self._fit_forest(
            labels.classes, partial(Labels.make_dataset, groups=groups), labels, X, sample_weight
        )
        return self._set_fitted_model(labels.record_dtype(model))
