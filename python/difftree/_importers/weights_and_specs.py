"""Models from plain weights and from jax-ldt specs."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._arguments import Array, PathLike
from .training_rows import wrap_imported_model

__all__ = ["from_spec", "from_weights"]

SpecLike: TypeAlias = Mapping[str, Any] | PathLike


def _as_layer_arrays(values: Sequence[ArrayLike], name: str, ndim: int) -> list[Array]:
    layers = []
    for k, value in enumerate(values):
        try:
            layer = np.array(value, dtype=np.float64, order="C", ndmin=1)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}[{k}] is not an array of numbers: {error}") from None
        if layer.ndim != ndim:
            shape = "(fan_in, fan_out)" if ndim == 2 else "(fan_out,)"
            raise ValueError(f"{name}[{k}] must have shape {shape}, not {layer.shape}")
        layers.append(layer)
    return layers


def from_weights(weights: Sequence[ArrayLike], biases: Sequence[ArrayLike], X: Any = None) -> Any:
    """A ReLU network whose last layer is linear.

    `weights[k]` is (fan_in, fan_out) and `biases[k]` is (fan_out,). The training rows `X` give the
    model a box and a data domain; without them, it needs `bounds`.
    """
    return wrap_imported_model(
        _core.from_weights(
            _as_layer_arrays(weights, "weights", 2), _as_layer_arrays(biases, "biases", 1)
        ),
        X,
    )


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"spec contains a {type(value).__name__}, which JSON cannot express")


def read_spec_text(spec: SpecLike) -> str:
    """The JSON text of a spec that is given as a dict, that text, or the path of a file."""
    if isinstance(spec, Mapping):
        # A NaN, which some writers use for a leaf's threshold, is read as a missing number.
        return json.dumps(spec, default=_to_json_value).replace("NaN", "null")
    if isinstance(spec, str) and spec.lstrip()[:1] in ("{", "[", ""):
        return spec
    if isinstance(spec, str | os.PathLike):
        return _core.read_spec(spec)
    raise TypeError(f"spec must be a dict, JSON text or a path, not {type(spec).__name__}")


def from_spec(spec: SpecLike, X: Any = None) -> Any:
    """The tree of a jax-ldt version 1 spec: a dict, its JSON text, or the path of a file.

    A spec from `export.to_spec` keeps its box and leaf ids. Any other has no box, and its leaves
    are numbered in the order of its nodes. The training rows `X` give it a box and a data domain.
    """
    return wrap_imported_model(_core.from_spec(read_spec_text(spec)), X)
