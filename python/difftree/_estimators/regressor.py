"""The base class of regressors, which have several outputs and match y's columns by label."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from .._arguments import as_array
from .._base import FittedModel
from .._column_labels import select_outputs


class FittedRegressor(RegressorMixin, FittedModel):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions at X (n, p), averaged over the outputs. Each output is scored on
        the rows where it is not NaN."""
        y = as_array(select_outputs(y, self.output_names_), "y")
        if not np.isnan(y).any():
            return float(super().score(X, y, sample_weight))
        predicted = self.predict(X)
        predicted, y = predicted.reshape(len(predicted), -1), y.reshape(len(y), -1)
        if y.shape != predicted.shape:
            raise ValueError(f"y has shape {y.shape}, but the predictions have {predicted.shape}")
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        scores = [
            r2_score(y[rows, k], predicted[rows, k], sample_weight=weights[rows])
            for k, rows in enumerate(~np.isnan(y.T))
        ]
        return float(np.mean(scores))
