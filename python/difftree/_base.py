"""The base class of all estimators: one native model, and attributes that are views of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from . import _core
from ._arguments import Array, PathLike, as_array, as_threads, get_column_names
from ._categories import Label, encode_inputs, get_levels
from ._column_labels import select_columns
from ._constraints import get_constraint_report, warn_about_constraint_cost
from ._outliers import list_outliers, warn_about_outliers

_ESTIMATOR_BY_KIND: dict[str, type[FittedModel]] = {}


def _as_setting(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        items = [_as_setting(item) for item in value]
        is_numeric = all(isinstance(item, int | float) for item in items)
        return items if is_numeric or all(isinstance(item, str) for item in items) else None
    return value if isinstance(value, bool | int | float | str) else None


class FittedModel(BaseEstimator):
    """Base of every estimator. A fit ends by replacing the native model in one assignment, so one
    that fails or is interrupted changes nothing."""

    #: The kinds of native model that `load` opens as this class.
    _kinds: ClassVar[tuple[str, ...]] = ()
    #: scikit-learn requires that an estimator rejects reordered features after its `fit`. A model
    #: from `fit_surrogate`, `load` or an importer matches them by name.
    _enforces_column_order = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _ESTIMATOR_BY_KIND.update(dict.fromkeys(vars(cls).get("_kinds", ()), cls))

    @classmethod
    def _from_native(cls, model: _core.Model) -> Self:
        """Create an estimator for `model`, with the parameters of its fit."""
        estimator = cls()
        defaults = estimator.get_params(deep=False)
        settings: dict[str, Any] = model.settings
        for name, value in settings.items():
            if name in defaults:
                value = value.tolist() if isinstance(value, np.ndarray) else value
                as_tuple = isinstance(defaults[name], tuple) and isinstance(value, list)
                setattr(estimator, name, tuple(value) if as_tuple else value)
        estimator.native_model_ = model
        return estimator

    def _set_fitted_model(self, model: _core.Model) -> Self:
        """Record the parameters in `model`, and store it as this estimator's native model."""
        warn_about_outliers(model, stacklevel=3)
        warn_about_constraint_cost(model, stacklevel=3)
        parameters = self.get_params(deep=False).items()
        model.update_settings({name: _as_setting(value) for name, value in parameters})
        self.native_model_ = model
        self._enforces_column_order = True
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "native_model_" in vars(self)

    @property
    def _model(self) -> _core.Model:
        try:
            return self.native_model_
        except AttributeError:
            name = type(self).__name__
            raise NotFittedError(f"This {name} instance is not fitted yet; call fit.") from None

    @property
    def _threads(self) -> int:
        return as_threads(getattr(self, "n_jobs", None))

    def _select_inputs(self, X: Any) -> Any:
        """The model's inputs from a labelled X, by name."""
        model = self._model
        if hasattr(X, "columns") and model.named_inputs:
            labels, names = get_column_names(X), model.input_names
            if labels == names:
                return X
            is_in_order = [label for label in labels if label in names] == names
            if labels and not is_in_order and self._enforces_column_order:
                try:
                    validate_data(self, X, reset=False, skip_check_array=True)
                except ValueError as error:
                    raise ValueError(f"X: {error}The features of the fit are {names}.") from None
            if labels and set(labels).isdisjoint(names):
                raise ValueError(f"X has the columns {labels}, but the model's inputs are {names}")
        selected = select_columns(X, model.input_names, "X")
        is_one_row = isinstance(X, Mapping) or (
            hasattr(X, "iloc") and X.ndim == 1 and set(model.input_names) <= set(X.index)
        )
        return np.atleast_2d(selected) if is_one_row else selected

    def _as_input_matrix(self, X: Any) -> Array:
        """X as a float64 matrix with the model's columns."""
        model = self._model
        if type(X) is not np.ndarray:
            X = self._select_inputs(X)
        if model.categoricals:
            X = encode_inputs(model, X)
        rows = as_array(X, "X", ensure_2d=True, estimator=self)
        if rows.shape[1] != model.input_count:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{model.input_count} features as input"
            )
        return rows

    def _squeeze_outputs(self, values: Array) -> Array:
        """Drop the output axis if the model was fitted to a vector."""
        return values[..., 0] if self._model.vector_target else values

    @property
    def n_features_in_(self) -> int:
        return self._model.input_count

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self._model.named_inputs:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(self._model.input_names, dtype=object)

    @property
    def input_names_(self) -> list[str]:
        return self._model.input_names

    @property
    def categories_(self) -> dict[str, list[Label]]:
        """The labels of each categorical input, by the input's name."""
        names = self._model.input_names
        return {names[index]: levels for index, levels in get_levels(self._model).items()}

    @property
    def integer_inputs_(self) -> list[str]:
        """The inputs that `optimize` and the exports keep whole."""
        return [self._model.input_names[index] for index in self._model.integers]

    @property
    def output_names_(self) -> list[str]:
        return self._model.output_names

    @property
    def n_outputs_(self) -> int:
        return self._model.output_count

    @property
    def outliers_(self) -> list[dict[str, Any]]:
        """The cells, at most 1,000, whose rows the fit left out: `row` (from 0), `column`, `value`,
        `reason` and `expected`."""
        return list_outliers(self._model)

    @property
    def constraint_report_(self) -> dict[str, Any] | None:
        """The `constraints` that the fit obeys, its `rmse` and `unconstrained_rmse` on the training
        rows, and the `worst_rows` that contradict them. None if the fit had no constraints."""
        return get_constraint_report(self._model)

    @property
    def log_outputs_(self) -> list[str]:
        """The outputs that `fit_surrogate` fitted for relative error, as they span decades."""
        return [self._model.output_names[index] for index in self._model.findings.log_outputs]

    @property
    def y_was_1d_(self) -> bool:
        return self._model.vector_target

    def _get_mean_and_scale(self, scaling: _core.Scaling) -> tuple[Array, Array]:
        if self._model.standardize:
            return scaling.mean, scaling.scale
        return np.zeros_like(scaling.mean), np.ones_like(scaling.scale)

    @property
    def x_mean_(self) -> Array:
        return self._get_mean_and_scale(self._model.input_scaling)[0]

    @property
    def x_std_(self) -> Array:
        return self._get_mean_and_scale(self._model.input_scaling)[1]

    @property
    def y_mean_(self) -> Array:
        return self._get_mean_and_scale(self._model.output_scaling)[0]

    @property
    def y_std_(self) -> Array:
        return self._get_mean_and_scale(self._model.output_scaling)[1]

    @property
    def _box(self) -> _core.Box:
        if self._model.box is None:
            raise AttributeError("this imported model has no training box")
        return self._model.box

    @property
    def x_min_(self) -> Array:
        return self._box.lo

    @property
    def x_max_(self) -> Array:
        return self._box.hi

    def in_domain(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Whether each row lies in the data domain: the part of the training box where the
        training rows support the model."""
        return _core.in_domain(self._model, self._as_input_matrix(X)).view(np.bool_)

    def predict_failure(self, X: ArrayLike) -> Array:
        """The probability that a run at each row of X (n, p) fails, (n,). It is 0 unless
        `fit_surrogate` was given failed runs: rows in which every output is NaN."""
        return _core.predict_failure(self._model, self._as_input_matrix(X), self._threads)

    @property
    def n_failed_rows_(self) -> int:
        return self._model.findings.failed_row_count

    def save(self, path: PathLike) -> None:
        """Write the model file, atomically. `difftree.load`, C++ and the command line read it."""
        self._model.save(path)


def get_native_model(model: Any) -> _core.Model:
    """The native model of the `model` argument of a public function."""
    if not isinstance(model, FittedModel):
        raise TypeError(f"model must be a difftree model, not {type(model).__name__}")
    return model._model


def wrap_native_model(model: _core.Model) -> Any:
    """The estimator for a native model."""
    return _ESTIMATOR_BY_KIND[model.kind.name]._from_native(model)


def load(path: PathLike) -> Any:
    """Open a model file, as the estimator that fitted it."""
    return wrap_native_model(_core.load_model(path))
