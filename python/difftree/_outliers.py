"""The report of the rows that a regressor left out."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from . import _core

_MAX_LISTED_CELL_COUNT = 5


class OutlierWarning(UserWarning):
    """A fit left out rows that hold a sentinel or a gross outlier; see `outliers_`."""


def set_kept_rows(dataset: _core.Dataset, keep_rows: Any, row_count: int) -> None:
    """Apply the `keep_rows` argument of a fit: a bool, a boolean mask, or row indices."""
    if keep_rows is None:
        return
    rows = np.asarray(keep_rows)
    if rows.dtype == bool and rows.ndim == 0:
        dataset.exclude_outliers = not rows
    elif rows.dtype == bool and rows.shape == (row_count,):
        dataset.keep_rows = np.flatnonzero(rows).tolist()
    elif rows.size == 0 or (rows.dtype.kind in "iu" and rows.ndim <= 1 and rows.min() >= 0):
        dataset.keep_rows = rows.ravel().tolist()
    else:
        raise ValueError(
            f"keep_rows must be True, a boolean mask of length {row_count} or non-negative row "
            f"indices, got {keep_rows!r}"
        )


def list_outliers(model: _core.Model) -> list[dict[str, Any]]:
    keys = ("row", "column", "value", "reason", "expected")
    return [{key: getattr(cell, key) for key in keys} for cell in model.findings.outliers]


def warn_about_outliers(model: _core.Model, stacklevel: int) -> None:
    """Issue an OutlierWarning if the fit left out any row. `stacklevel` is the caller's."""
    row_count, cells = model.findings.outlier_row_count, model.findings.outliers
    if row_count == 0:
        return
    lines = [f"row {cell.row}: {_core.describe_outlier(cell)}" for cell in cells]
    if len(lines) > _MAX_LISTED_CELL_COUNT:
        lines[_MAX_LISTED_CELL_COUNT:] = ["and more, which outliers_ lists"]
    message = (
        f"The fit left out {row_count} {'row' if row_count == 1 else 'rows'}, counted from 0: "
        f"{'; '.join(lines)}. If a value is real, pass its row in keep_rows."
    )
    warnings.warn(message, OutlierWarning, stacklevel=stacklevel + 1)
