"""Import boosted trees and forests from LightGBM, XGBoost and scikit-learn."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._arguments import get_column_names
from .._estimators.crisp import CrispModel
from .sklearn_ensembles import is_sklearn_ensemble, read_sklearn_ensemble
from .training_rows import wrap_imported_model

__all__ = ["from_lightgbm", "from_xgboost"]


def _is_library_instance(model: Any, library: str, class_name: str) -> bool:
    """isinstance, without importing a library that the caller has not imported."""
    return library in sys.modules and isinstance(model, getattr(sys.modules[library], class_name))


def _read_lightgbm_object(model: Any) -> _core.ForeignEnsemble | None:
    if _is_library_instance(model, "lightgbm", "LGBMModel"):
        model = model.booster_
    if not _is_library_instance(model, "lightgbm", "Booster"):
        return None
    return _core.read_lightgbm(model.model_to_string())


def _read_xgboost_object(model: Any) -> _core.ForeignEnsemble | None:
    is_estimator = _is_library_instance(model, "xgboost", "XGBModel")
    if is_estimator:
        check_is_fitted(model)
        if model.missing is not None and not np.isnan(model.missing):
            raise ValueError(
                f"cannot import an XGBoost model with missing={model.missing!r}: it routes that "
                "value apart from the values around it"
            )
        model = model.get_booster()
    if not _is_library_instance(model, "xgboost", "Booster"):
        return None
    return _core.read_xgboost(bytes(model.save_raw("ubj")), stops_at_best_iteration=is_estimator)


def is_tree_ensemble(estimator: Any) -> bool:
    """Whether `read_ensemble` takes this scikit-learn estimator."""
    return (
        is_sklearn_ensemble(estimator)
        or _is_library_instance(estimator, "lightgbm", "LGBMModel")
        or _is_library_instance(estimator, "xgboost", "XGBModel")
    )


def read_ensemble(estimator: Any) -> _core.ForeignEnsemble:
    return (
        _read_lightgbm_object(estimator)
        or _read_xgboost_object(estimator)
        or read_sklearn_ensemble(estimator)
    )


def _complete_columns(ensemble: _core.ForeignEnsemble, X: Any) -> None:
    """Take from the training rows the names, labels and codes that the model does not record."""
    if hasattr(X, "iloc") and X.shape[1:] == (ensemble.column_count,):
        names = get_column_names(X) or []
        # LightGBM replaces the spaces in a name.
        if ensemble.column_names in ([], [name.replace(" ", "_") for name in names]):
            ensemble.column_names = names
    if hasattr(X, "iloc"):
        if set(ensemble.column_names) <= set(X.columns) and ensemble.column_names:
            X = X[ensemble.column_names]
        indices = [j for j, dtype in enumerate(X.dtypes) if dtype.name == "category"]
        if not ensemble.unassigned_labels and not any(c.labels for c in ensemble.coded_columns):
            coded_indices = {column.index for column in ensemble.coded_columns}
            indices = [j for j in indices if j in coded_indices]
            ensemble.unassigned_labels = [X.iloc[:, j].cat.categories.tolist() for j in indices]
        if ensemble.unassigned_labels:
            ensemble.assign_labels(indices)
    for column in ensemble.coded_columns:
        if not column.labels and np.shape(X)[1:] == (ensemble.column_count,):
            codes = np.asarray(X)[:, column.index]
            ensemble.add_known_codes(column.index, np.ascontiguousarray(codes, dtype=float))


def import_ensemble(ensemble: _core.ForeignEnsemble, X: Any) -> CrispModel:
    """The model of an ensemble whose columns are the user's inputs."""
    if X is not None:
        _complete_columns(ensemble, X)
    model = _core.import_tree_ensemble(ensemble, _core.Preprocessing([], [], [], []))
    return wrap_imported_model(model, X)


def _read_source(source: Any, read_object: Any, library: str) -> _core.ForeignEnsemble:
    if isinstance(source, str | os.PathLike):
        return _core.read_ensemble_file(source)
    ensemble = read_object(source)
    if ensemble is None:
        raise TypeError(
            f"model_or_path must be a path, or a Booster or estimator of {library}, not "
            f"{type(source).__name__}; from_sklearn takes a Pipeline"
        )
    return ensemble


def from_lightgbm(model_or_path: Any, X: Any = None) -> CrispModel:
    """Import a LightGBM `Booster`, a fitted `LGBMRegressor` or binary `LGBMClassifier`, or the file
    that `save_model` wrote.

    The result predicts what the booster does; for a classifier, the probability of the second
    class. Its box is the one that LightGBM recorded. The training rows `X` give it a data domain.
    """
    return import_ensemble(_read_source(model_or_path, _read_lightgbm_object, "LightGBM"), X)


def from_xgboost(model_or_path: Any, X: Any = None) -> CrispModel:
    """Import an XGBoost `Booster`, a fitted `XGBRegressor` or binary `XGBClassifier`, or the JSON
    or UBJSON file that `save_model` wrote.

    The result predicts what the source does; for a classifier, the probability of the second
    class. The training rows `X` give it a box and a data domain; without them, it needs `bounds`.
    """
    return import_ensemble(_read_source(model_or_path, _read_xgboost_object, "XGBoost"), X)
