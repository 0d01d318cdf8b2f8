"""Prediction methods of soft trees and forests: moments, densities, samples and inverse design."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from .. import _core
from .._arguments import (
    Array,
    BoundsLike,
    SeedLike,
    as_array,
    as_bounds,
    as_column,
    as_seed,
    make_control,
    set_options,
)
from .._base import FittedModel
from .._column_labels import select_columns, select_outputs
from .labels import decode_labels
from .regressor import FittedRegressor


def _as_hard(hard: Any) -> bool | None:
    if hard is None or isinstance(hard, bool | np.bool_ | numbers.Integral):
        return None if hard is None else bool(hard)
    raise ValueError(f"hard must be True, False or None, not {hard!r}")


def _as_numbers(values: Any, name: str) -> Array:
    """A number or a sequence of numbers, as a vector."""
    try:
        vector = np.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number or a sequence of numbers") from None
    if vector.ndim > 1:
        raise ValueError(f"{name} must be a number or a vector, not of shape {vector.shape}")
    return vector


def _as_number(value: Any, name: str) -> float:
    vector = _as_numbers(value, name)
    if vector.size != 1:
        raise ValueError(f"{name} must be one number, not {vector.size}")
    return float(vector[0])


def _parse_output_mapping(values: Any, name: str) -> list[tuple[int | str, Any]]:
    if not hasattr(values, "items"):
        raise ValueError(f"{name} must map outputs to values, not be a {type(values).__name__}")
    return [(as_column(output, name), value) for output, value in values.items()]


def _as_observed(observed: Mapping[Any, ArrayLike]) -> list[_core.Observation]:
    return [
        _core.Observation(output, _as_numbers(values, f"observed[{output!r}]"))
        for output, values in _parse_output_mapping(observed, "observed")
    ]


def _as_sample_count(n_samples: Any) -> int:
    if not isinstance(n_samples, numbers.Integral) or abs(int(n_samples)) >= 2**63:
        raise ValueError(f"n_samples must be a positive integer, not {n_samples!r}")
    return int(n_samples)


def convert_gap_to_dict(gap: _core.SoftHardGap) -> dict[str, Any]:
    per_output = ("rmse_soft", "rmse_hard", "rmse_gap", "r2_soft", "r2_hard")
    overall = ("nll_soft", "nll_hard", "mean_max_leaf_prob", "routing_agreement")
    return {name: getattr(gap, name) for name in per_output + overall}


class _SoftModel(FittedModel):
    def apply(self, X: ArrayLike) -> NDArray[np.int64]:
        """The leaf, from 0 to 2**depth - 1, that each row reaches under crisp routing: (n,), or
        (n, n_estimators) for a forest. A row exactly on a split goes left."""
        return _core.apply(self._model, self._as_input_matrix(X), self._threads)

    def apply_std(self, Xs: ArrayLike) -> NDArray[np.int64]:
        """`apply`, for rows that are standardised by `x_mean_` and `x_std_`."""
        return self.apply(self._as_input_matrix(Xs) * self.x_std_ + self.x_mean_)

    def _make_query(self, X: ArrayLike, hard: bool | None) -> tuple[Any, Array, bool | None, int]:
        """The arguments with which every native prediction begins."""
        return self._model, self._as_input_matrix(X), _as_hard(hard), self._threads

    @property
    def _is_forest(self) -> bool:
        return self._model.kind.name.startswith("forest")


class ProbabilisticRegressorMixin(FittedRegressor, _SoftModel):
    """The predictive distribution of a tree or forest regressor: a mixture of Gaussian leaves.

    X is (n, p) and there are m outputs. A result "like y" is (n,) after a fit to a vector, and
    (n, m) otherwise. `hard=True` sends each row to one leaf and `hard=False` blends the leaves;
    `hard=None` means True once the model is hardened.
    """

    @property
    def disagreement_scale_(self) -> float:
        """Under soft routing, the factor on the distance of a leaf's mean from its tree's mean."""
        return self._model.disagreement_scale

    def _validate_targets(self, y: ArrayLike) -> Array:
        y = select_outputs(y, self.output_names_)
        targets = as_array(y if hasattr(y, "columns") else np.atleast_1d(y), "y")
        if targets.ndim > 2:
            raise ValueError(f"y must have shape (n,) or (n, outputs), not {targets.shape}")
        return targets.reshape(len(targets), -1)

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_components: bool = False,
        hard: bool | None = None,
    ) -> Any:
        """The mean, like y.

        `return_std` gives (mean, std). `return_components` gives (mean, total, aleatoric, routing)
        and, for a forest, the spread between members as a fifth. All are standard deviations like
        y, and the squares of the parts add up to that of the total.
        """
        if not (return_std or return_components):
            return self._squeeze_outputs(_core.predict(*self._make_query(X, hard)))
        parts = _core.predict_spread(*self._make_query(X, hard), bool(return_components))
        count = (5 if self._is_forest else 4) if return_components else 2
        return tuple(self._squeeze_outputs(part) for part in parts[:count])

    def predict_full_cov(self, X: ArrayLike, hard: bool | None = None) -> tuple[Array, Array]:
        """The mean, like y, and the covariance of the outputs, (n, m, m)."""
        mean, covariance = _core.predict_full_cov(*self._make_query(X, hard))
        return self._squeeze_outputs(mean), covariance.reshape(*mean.shape, -1)

    def predict_jacobian(self, X: ArrayLike, hard: bool | None = None) -> Array:
        """The derivatives of the mean: (n, p) after a fit to a vector, else (n, m, p)."""
        jacobian = _core.predict_jacobian(*self._make_query(X, hard))
        return jacobian if self.y_was_1d_ else jacobian.reshape(len(jacobian), self.n_outputs_, -1)

    def log_density(self, X: ArrayLike, y: ArrayLike, *, hard: bool | None = None) -> Array:
        """The joint log density of each row of y, (n,), in the units of y."""
        return _core.log_density(*self._make_query(X, hard), self._validate_targets(y))

    def cdf(self, X: ArrayLike, y: ArrayLike, *, hard: bool | None = None) -> Array:
        """The probability that each output is at most its entry in y, in the shape of y."""
        probabilities = _core.cdf(*self._make_query(X, hard), self._validate_targets(y))
        return probabilities if np.ndim(y) == 2 else probabilities[:, 0]

    def predict_quantile(
        self,
        X: ArrayLike,
        q: ArrayLike,
        n_samples: int = 1000,
        random_state: SeedLike = None,
        *,
        hard: bool | None = None,
    ) -> Array:
        """Exact quantiles of each output: like y for one number `q` in [0, 1], and with a leading
        axis for a sequence. Nothing is sampled, so `n_samples` and `random_state` do not matter."""
        levels = _as_numbers(q, "q")
        model, rows, hard, threads = self._make_query(X, hard)
        quantiles = _core.predict_quantile(model, rows, hard, threads, levels)
        quantiles = self._squeeze_outputs(
            quantiles.reshape(len(levels), len(rows), model.output_count)
        )
        return quantiles[0] if np.isscalar(q) else quantiles

    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, *, hard: bool | None = None
    ) -> tuple[Array, Array]:
        """(lo, hi), each like y: the central interval that holds each output with probability
        `level`."""
        model, rows, hard, threads = self._make_query(X, hard)
        lo, hi = _core.predict_interval(model, rows, _as_number(level, "level"), hard, threads)
        return self._squeeze_outputs(lo), self._squeeze_outputs(hi)

    def sample_y(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: SeedLike = None,
        *,
        hard: bool | None = None,
    ) -> Array:
        """Draws of y, with a leading axis of `n_samples`. Rows are independent."""
        count = _as_sample_count(n_samples)
        draws = _core.sample_y(*self._make_query(X, hard), count, as_seed(random_state))
        return self._squeeze_outputs(draws.reshape(count, -1, self.n_outputs_))

    def predict_conditional(
        self, X: ArrayLike, observed: Mapping[Any, ArrayLike], *, hard: bool | None = None
    ) -> tuple[Array, Array, Array]:
        """Moments of the u other outputs, in ascending order, given those in `observed`.

        `observed` maps an output's index or name to one value, or to (n,) values. Returns the mean
        (n, u), the covariance (n, u, u) and the log density of what was observed, (n,).
        """
        mean, covariance, log_evidence = _core.predict_conditional(
            *self._make_query(X, hard), _as_observed(observed)
        )
        return mean, covariance.reshape(*mean.shape, -1), log_evidence

    def sample_y_conditional(
        self,
        X: ArrayLike,
        observed: Mapping[Any, ArrayLike],
        n_samples: int = 1,
        random_state: SeedLike = None,
        *,
        hard: bool | None = None,
    ) -> Array:
        """Draws (n_samples, n, u) of the outputs that `observed` leaves out; see
        `predict_conditional`."""
        count, observations = _as_sample_count(n_samples), _as_observed(observed)
        draws = _core.sample_y_conditional(
            *self._make_query(X, hard), observations, count, as_seed(random_state)
        )
        return draws.reshape(count, -1, self.n_outputs_ - len(observations))

    def soft_hard_gap(self, X: ArrayLike, y: ArrayLike) -> dict[str, Any]:
        """Compare soft and crisp routing on (X, y).

        `rmse_soft`, `rmse_hard`, `rmse_gap` (hard minus soft), `r2_soft` and `r2_hard` are (m,).
        `nll_soft` and `nll_hard` are mean negative log densities. `mean_max_leaf_prob` averages
        each row's largest leaf probability, and `routing_agreement` is the fraction of rows
        whose most probable leaf is the crisp one.
        """
        rows = self._as_input_matrix(X)
        return convert_gap_to_dict(
            _core.soft_hard_gap(self._model, rows, self._validate_targets(y), self._threads)
        )

    def inverse_design(
        self,
        targets: Mapping[Any, float],
        *,
        n_starts: int = 16,
        n_steps: int = 400,
        learning_rate: float = 0.05,
        bounds: BoundsLike = None,
        init_x: ArrayLike | None = None,
        random_state: SeedLike = 0,
        hard: bool | None = None,
    ) -> tuple[Array, float, Array, Array]:
        """Find the inputs at which `targets`, a map from outputs to values, are most likely.

        Takes `n_steps` Adam steps within `bounds` (the training box by default) from each of
        `n_starts` random starts, or from each row of `init_x`. Returns the best point (p,) and its
        log density, then the best point (starts, p) and log density (starts,) of every start.
        Warns if the targets are unreachable within the bounds.
        """
        model = self._model
        output_targets = [
            _core.OutputTarget(output, _as_number(value, f"targets[{output!r}]"))
            for output, value in _parse_output_mapping(targets, "targets")
        ]
        options = set_options(
            _core.InverseDesignOptions(),
            n_starts=n_starts,
            n_steps=n_steps,
            learning_rate=learning_rate,
            bounds=as_bounds(bounds, model.input_names),
            random_state=as_seed(random_state),
        )
        if init_x is not None:
            init_x = select_columns(init_x, model.input_names, "init_x")
            if hasattr(init_x, "columns"):
                init_x = self._as_input_matrix(init_x)
            set_options(options, init_x=np.atleast_2d(as_array(init_x, "init_x")))
        control = make_control(getattr(self, "n_jobs", None))
        design = _core.inverse_design(model, output_targets, options, _as_hard(hard), control)
        if design.shortfall:
            warnings.warn(design.shortfall, UserWarning, stacklevel=2)
        return design.x, design.log_density, design.all_x, design.all_log_densities


class ProbabilisticClassifierMixin(ClassifierMixin, _SoftModel):
    """The predictions of a tree or forest classifier: a mixture of categorical leaves.

    X is (n, p). `hard=True` sends each row to one leaf; otherwise the leaves are blended.
    """

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return decode_labels(self._model)

    def predict(self, X: ArrayLike, hard: bool | None = None) -> NDArray[Any]:
        """The most probable label of each row, (n,)."""
        indices = _core.predict(*self._make_query(X, hard))
        return self.classes_[indices[:, 0].astype(np.intp)]

    def predict_proba(
        self, X: ArrayLike, return_components: bool = False, hard: bool | None = None
    ) -> Any:
        """Probabilities, (n, classes), in the order of `classes_`.

        `return_components` gives (probabilities, aleatoric, epistemic) and, for a forest, the part
        between members as a fourth. They are entropies, (n,) in nats, that add up to the total.
        """
        parts = _core.predict_proba(*self._make_query(X, hard), bool(return_components))
        return parts[: 4 if self._is_forest else 3] if return_components else parts[0]

    def sample_y(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        random_state: SeedLike = None,
        *,
        hard: bool | None = None,
    ) -> NDArray[Any]:
        """Labels drawn from the predicted probabilities, (n_samples, n)."""
        count = _as_sample_count(n_samples)
        indices = _core.sample_y(*self._make_query(X, hard), count, as_seed(random_state))
        return self.classes_[indices.astype(np.intp)]
