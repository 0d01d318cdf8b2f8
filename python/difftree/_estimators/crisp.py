"""The base of every piecewise-affine estimator, and the class of bare crisp trees."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from .._arguments import Array
from .regressor import FittedRegressor

__all__ = ["CrispModel"]


class CrispModel(FittedRegressor):
    """A tree with affine leaves, a ReLU network or a tree ensemble, fitted or imported.

    Attributes
    ----------
    n_binaries_ : int
        Leaves of a tree; hinges or ReLU units of a network; distinct thresholds of an ensemble.
    held_out_rmse_ : ndarray of shape (outputs,)
        Error on rows that the fit set aside, in the units of y.
    held_out_unit_ : str
        What was held out: "rows", "replicates", "time blocks", "factor levels" or "groups".
    candidate_failures_ : list of str
        One message for each candidate of `fit_surrogate` that could not be fitted.
    candidates_ : list of dict
        What `fit_surrogate` compared: name, binaries, error and chosen. Empty for other fits.
    reached_time_limit_ : bool
        Whether `time_limit` ended the search of `fit_surrogate`.
    """

    _kinds: ClassVar[tuple[str, ...]] = ("affine_tree", "tree_ensemble")

    def predict(self, X: ArrayLike) -> Array:
        """The prediction at X (n, p): (n,) for a vector target, else (n, outputs)."""
        return self._squeeze_outputs(
            _core.predict(self._model, self._as_input_matrix(X), None, self._threads)
        )

    def predict_jacobian(self, X: ArrayLike) -> Array:
        """The derivatives at X (n, p): (n, p) for a vector target, else (n, outputs, p)."""
        model, rows = self._model, self._as_input_matrix(X)
        jacobian = _core.predict_jacobian(model, rows, None, self._threads)
        outputs = () if model.vector_target else (model.output_count,)
        return jacobian.reshape(len(rows), *outputs, model.input_count)

    def apply(self, X: ArrayLike) -> NDArray[np.int64]:
        """The leaf that each row of X (n, p) reaches: (n,), or (n, trees) for a tree ensemble.
        A network raises TypeError."""
        return _core.apply(self._model, self._as_input_matrix(X), self._threads)

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[Array, Array]:
        """Conformal bounds (lo, hi), each shaped like the prediction.

        For each output they hold about `level` of fresh rows drawn like the training rows. Their
        width comes from held-out errors; except for CART and the smoother, it grows with the
        distance from the training rows.
        """
        lo, hi = _core.predict_interval(
            self._model, self._as_input_matrix(X), level, None, self._threads
        )
        return self._squeeze_outputs(lo), self._squeeze_outputs(hi)

    @property
    def n_binaries_(self) -> int:
        return _core.count_binaries(self._model)

    @property
    def held_out_rmse_(self) -> Array:
        held_out = self._model.held_out
        if held_out is None:
            raise AttributeError("held_out_rmse_ exists only after a fit that set rows aside")
        return held_out.rmse

    @property
    def held_out_unit_(self) -> str:
        held_out = self._model.held_out
        if held_out is None:
            raise AttributeError("held_out_unit_ exists only after a fit with held-out rows")
        return held_out.unit

    @property
    def candidate_failures_(self) -> list[str]:
        return self._model.candidate_failures

    @property
    def reached_time_limit_(self) -> bool:
        return self._model.findings.reached_time_limit

    @property
    def candidates_(self) -> list[dict[str, Any]]:
        fields = ("name", "binaries", "error", "chosen")
        return [{key: getattr(each, key) for key in fields} for each in self._model.candidates]
