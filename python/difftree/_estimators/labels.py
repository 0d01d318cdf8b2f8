"""Class labels of any type, to and from the text that a model file holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from .. import _core
from .._arguments import as_dataset, get_column_names


@dataclass(frozen=True)
class Labels:
    """A column of labels. It reads as a named array of indices into the sorted classes."""

    indices: NDArray[np.float64]
    classes: list[str]
    label_dtype: str
    name: str | None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float64]:
        return np.array(self.indices, dtype=dtype)

    def make_dataset(
        self, X: Any, sample_weight: Any, estimator: Any, groups: Any = None
    ) -> _core.Dataset:
        return as_dataset(X, self, sample_weight=sample_weight, groups=groups, estimator=estimator)

    def record_dtype(self, model: _core.Model) -> _core.Model:
        """Record the labels' type in `model`, for `decode_labels`."""
        model.set_label_dtype(self.label_dtype)
        return model


def _validate_labels(y: Any) -> NDArray[Any]:
    """A vector of strings, or of one of NumPy's own scalar types."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    labels = column_or_1d(y, warn=True)
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        if all(isinstance(item, str) for item in items):
            return labels.astype(object)
        labels = np.array(items)
        if labels.dtype.kind in "OU" or labels.ndim > 1:
            raise ValueError(
                "y: Unknown label type. Labels must be all strings, all whole numbers, all "
                "booleans or all dates, and none may be missing"
            )
    if labels.dtype.kind in "fmM" and not np.isfinite(labels).all():
        raise ValueError(f"y contains NaN or infinity at row {np.isfinite(labels).argmin()}")
    if labels.dtype.kind == "f":
        check_classification_targets(labels)
    return labels


def encode_labels(y: Any) -> Labels:
    classes, indices = np.unique(_validate_labels(y), return_inverse=True)
    kind = classes.dtype.kind
    if kind == "S":
        texts = [label.decode("latin-1") for label in classes]
    else:
        texts = [str(label) for label in (classes.astype(np.int64) if kind == "m" else classes)]
    name = next(iter(get_column_names(y)), None)
    return Labels(indices.astype(np.float64), texts, classes.dtype.str, name)


def decode_labels(model: _core.Model) -> NDArray[Any]:
    """The classes in the type that they were given in. Those of a model that was not fitted from
    Python are integers if they all read as such, and strings if not."""
    texts = model.classes
    if not model.label_dtype:
        try:
            numbers = np.array(texts).astype(np.int64)
        except (ValueError, OverflowError):
            return np.array(texts)
        return numbers if list(map(str, numbers)) == texts else np.array(texts)
    dtype = np.dtype(model.label_dtype)
    if dtype.kind == "b":
        return np.array(texts) == "True"
    if dtype.kind == "S":
        return np.array([text.encode("latin-1") for text in texts])
    if dtype.kind == "m":
        return np.array(texts).astype(np.int64).astype(dtype)
    if dtype.kind == "O":
        return np.array(texts, dtype=object)
    return np.array(texts) if dtype.kind == "U" else np.array(texts).astype(dtype)
