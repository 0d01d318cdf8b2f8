"""The `X` argument of the importers: the rows that give a model its box and data domain."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._base import wrap_native_model
from .._categories import encode_inputs


def wrap_imported_model(model: _core.Model, X: Any) -> Any:
    """The estimator for an imported model, with the box and data domain of X unless it is None."""
    estimator = wrap_native_model(model)
    if X is None:
        return estimator
    rows = estimator._select_inputs(X) if hasattr(X, "columns") else X
    if hasattr(rows, "dropna") and rows.shape[1:] == (model.input_count,):
        rows = rows.dropna(subset=[rows.columns[each.index] for each in model.categoricals])
    rows = rows.toarray() if hasattr(rows, "toarray") else rows
    return wrap_native_model(
        _core.attach_training_rows(model, np.asarray(encode_inputs(model, rows)))
    )
