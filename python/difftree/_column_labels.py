"""Match labelled arguments, such as DataFrames, Series and dicts, to a model's columns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def normalize_label(label: str) -> str:
    """The label without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", label.casefold()) or label


def has_default_names(names: Sequence[str]) -> bool:
    return any(list(names) == [f"{axis}{j}" for j in range(len(names))] for axis in "xy")


def match_labels(
    labels: Sequence[Any], names: Sequence[str], argument: str, *, exact: bool = True
) -> list[int] | None:
    """The index in `labels` of each name, or None if the labels are unrelated to the names.

    A partial or ambiguous match raises ValueError. Unless `exact`, a label may differ from its name
    in case, spaces and punctuation.
    """
    identical: dict[str, list[int]] = {}
    similar: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        if isinstance(label, str):
            identical.setdefault(label, []).append(index)
            similar.setdefault(normalize_label(label), []).append(index)
    near_matches = [similar.get(normalize_label(name), []) for name in names]
    matches = [
        identical.get(name, [] if exact else near)
        for name, near in zip(names, near_matches, strict=True)
    ]
    missing = [name for name, match in zip(names, matches, strict=True) if not match]
    if missing and (has_default_names(names) or not any(near_matches)):
        return None
    if missing:
        raise ValueError(
            f"{argument} has the labels {list(labels)!r:.500}, which lack the columns {missing}"
        )
    indices = [index for match in matches for index in match]
    if len(indices) != len(names) or len(set(indices)) != len(names):
        raise ValueError(
            f"{argument} has the labels {list(labels)!r:.500}, which do not match the columns "
            f"{list(names)} one to one"
        )
    return indices


def select_columns(values: Any, names: Sequence[str], argument: str) -> Any:
    """The columns `names` of a DataFrame, of one row as a Series or dict, or of a dict of arrays or
    a list of dicts. Anything else, or a table whose labels are unrelated, is returned unchanged."""
    if isinstance(values, list) and values and isinstance(values[0], Mapping):
        return [select_columns(row, names, argument) for row in values]
    if isinstance(values, Mapping):
        if match_labels(list(values), names, argument) is None:
            raise ValueError(
                f"{argument} has the keys {list(values)!r:.500}, but the columns are {list(names)}"
            )
        try:
            columns = [np.asarray(values[name]) for name in names]
            if any(column.dtype.kind in "OUST" for column in columns):
                columns = [np.asarray(values[name], dtype=object) for name in names]
            return np.stack(np.broadcast_arrays(*columns), axis=-1)
        except ValueError:
            raise ValueError(f"{argument} has values of different lengths") from None
    if hasattr(values, "columns"):
        labels = list(values.columns)
    elif hasattr(values, "iloc"):
        labels = list(values.index)
    else:
        return values
    if labels == list(names) or match_labels(labels, names, argument) is None:
        return values
    return values[list(names)]


def select_outputs(y: Any, names: Sequence[str]) -> Any:
    """Like `select_columns`, except that for one output a Series is a column, not a row."""
    is_column = len(names) == 1 and not hasattr(y, "columns") and hasattr(y, "iloc")
    return y if is_column else select_columns(y, names, "y")
