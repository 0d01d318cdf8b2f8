"""The `groups` argument of the fits."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

GroupsLike: TypeAlias = Iterable[Hashable] | None


def is_missing(label: Hashable) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True


def encode_groups(groups: Iterable[Hashable], row_count: int) -> NDArray[np.int64]:
    """One integer per row, equal where the labels are equal."""
    if isinstance(groups, str | bytes) or not isinstance(groups, Iterable):
        raise ValueError(f"groups must have one label per row, got {groups!r}")
    shape = getattr(groups, "shape", (row_count,))
    if len(shape) != 1:
        raise ValueError(f"groups must have one label per row, got shape {shape}")
    codes: dict[Hashable, int] = {}
    try:
        encoded = np.fromiter((codes.setdefault(label, len(codes)) for label in groups), np.int64)
    except TypeError as error:
        raise ValueError(f"groups must hold hashable labels: {error}") from None
    if len(encoded) != row_count:
        raise ValueError(f"groups has {len(encoded)} labels, but X has {row_count} rows")
    for label, code in codes.items():
        if is_missing(label):
            raise ValueError(f"groups is missing at row {np.argmax(encoded == code)}: {label!r}")
    return encoded
