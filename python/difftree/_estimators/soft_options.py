"""Conversion of the soft estimators' parameters to native options, and of trees to `params_`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arguments import Column, as_column, as_seed, set_options


def _parse_constant_outputs(outputs: Any) -> list[Column]:
    if outputs is None:
        return []
    if isinstance(outputs, str) or not isinstance(outputs, Iterable):
        outputs = [outputs]
    return [as_column(output, "constant_outputs") for output in outputs]


def make_soft_options(estimator: Any, options: Any = None) -> Any:
    """Fill native options, by default a tree's, from those parameters that `estimator` has."""
    options = _core.SoftTreeOptions() if options is None else options
    parameters = estimator.get_params(deep=False)
    values = {name: value for name, value in parameters.items() if hasattr(options, name)}
    values["random_state"] = as_seed(values.get("random_state"))
    values["constant_outputs"] = _parse_constant_outputs(values.get("constant_outputs"))
    return set_options(options, **values)


def get_soft_params(model: _core.Model, member: int = 0) -> dict[str, NDArray[Any]]:
    """A copy of one soft tree's parameters, with the keys and shapes of `params_`."""
    parameters = _core.soft_parameters(model, member)
    tree = parameters.tree
    splits = {"W": tree.W.reshape(-1, model.input_count), "b": tree.b}
    if model.classes:
        arrays = {**splits, "leaf_logits": tree.leaf_logits, "log_gamma": tree.log_gamma}
        return {name: array.astype(np.float32) for name, array in arrays.items()}
    leaves, outputs = tree.leaf_mean.shape
    return {
        **splits,
        "leaf_A": tree.leaf_slope.reshape(leaves, outputs, -1),
        "leaf_chol_raw": parameters.leaf_cholesky_raw.reshape(leaves, outputs, outputs),
        "leaf_mu": tree.leaf_mean,
        "log_alpha": np.array(tree.log_alpha),
        "log_gamma": tree.log_gamma,
    }
