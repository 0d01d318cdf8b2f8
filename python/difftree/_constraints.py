"""The `constraints` argument of the fits, and their report."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

from . import _core

ConstraintsLike = str | Iterable[str] | None


class ConstraintWarning(UserWarning):
    """A fit obeys its constraints only at a large cost in error."""


def as_constraints(constraints: ConstraintsLike) -> list[str]:
    if constraints is None:
        return []
    is_collection = isinstance(constraints, Iterable) and not isinstance(constraints, str | dict)
    texts: list[Any] = list(constraints) if is_collection else [constraints]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"constraints must be strings such as 'dy0/dx0 >= 0', not {constraints!r}")
    return texts


def get_constraint_report(model: _core.Model) -> dict[str, Any] | None:
    report = _core.get_constraint_report(model)
    if report is None:
        return None
    texts = report.constraints
    return {
        "constraints": texts,
        "rmse": report.rmse,
        "unconstrained_rmse": report.unconstrained_rmse,
        "worst_rows": [
            {"row": entry.row, "constraint": texts[entry.constraint], "violation": entry.violation}
            for entry in report.worst_rows
        ],
    }


def warn_about_constraint_cost(model: _core.Model, stacklevel: int) -> None:
    if message := _core.describe_constraint_cost(model):
        warnings.warn(
            f"{message}. See constraint_report_.", ConstraintWarning, stacklevel=stacklevel + 1
        )
