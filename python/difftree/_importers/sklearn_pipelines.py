"""Trace the columns of a table through the transformers of a scikit-learn pipeline."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import _core
from .._categories import Label
from .._groups import is_missing

#: Names of `_core.StepKind`, each with its constants, in the order that they are applied.
Steps: TypeAlias = list[tuple[str, Any]]


@dataclass(frozen=True)
class TracedColumn:
    """A function of one input: its value or a value per label, followed by `steps`."""

    input: int
    level_values: dict[Label, float] | None = None
    steps: Steps = field(default_factory=list)


def to_native_steps(steps: Steps) -> list[_core.ColumnStep]:
    return [
        _core.ColumnStep(_core.StepKind[name], np.array(values, dtype=float, ndmin=1))
        for name, values in steps
    ]


def flatten_pipeline(estimator: Any) -> list[Any]:
    """The estimators of a Pipeline, however nested, in order."""
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        return [part for _, step in estimator.steps for part in flatten_pipeline(step)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]


def list_scaler_steps(scaler: Any) -> Steps:
    """The operations of `scaler.transform`."""
    from sklearn import preprocessing

    kind = type(scaler)  # A subclass may transform in any way, so the type must match exactly.
    if kind is preprocessing.FunctionTransformer and scaler.func is scaler.inverse_func is None:
        return []
    clips = getattr(scaler, "clip", False)
    if kind is preprocessing.StandardScaler:
        steps = [("subtract", "mean_", scaler.with_mean), ("divide", "scale_", scaler.with_std)]
    elif kind is preprocessing.RobustScaler:
        steps = [
            ("subtract", "center_", scaler.with_centering),
            ("divide", "scale_", scaler.with_scaling),
        ]
    elif kind is preprocessing.MinMaxScaler:
        steps = [("multiply", "scale_", True), ("add", "min_", True)]
    elif kind is preprocessing.MaxAbsScaler:
        steps = [("divide", "scale_", True)]
    else:
        raise TypeError(
            f"estimator: cannot import the step {kind.__name__}; the supported steps are "
            "StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler and, on the inputs, "
            "ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder and SimpleImputer"
        )
    check_is_fitted(scaler)
    lo, hi = getattr(scaler, "feature_range", (-1.0, 1.0))
    limits = [("at_least", lo), ("at_most", hi)] if clips else []
    return [(name, getattr(scaler, field)) for name, field, used in steps if used] + limits


def _append_steps(columns: list[TracedColumn], steps: Steps) -> list[TracedColumn]:
    steps = [(name, np.broadcast_to(values, len(columns))) for name, values in steps]
    return [
        replace(column, steps=column.steps + [(name, values[j]) for name, values in steps])
        for j, column in enumerate(columns)
    ]


def _trace_encoder(encoder: Any, columns: list[TracedColumn]) -> list[TracedColumn]:
    """Read each level's columns from the encoder's own `transform`, which accounts for dropped and
    infrequent categories."""
    if any(column.steps or column.level_values for column in columns):
        raise TypeError(
            f"estimator: cannot import a {type(encoder).__name__} of columns that an earlier step "
            "has transformed"
        )
    levels = [[x for x in values.tolist() if not is_missing(x)] for values in encoder.categories_]
    if not all(levels):
        raise ValueError("estimator: an encoded column has only missing values")
    owners = np.repeat(np.arange(len(levels)), [len(labels) for labels in levels])
    probe = np.array([[labels[0] for labels in levels]] * len(owners), dtype=object)
    for j, labels in enumerate(levels):
        probe[owners == j, j] = labels
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        encoded = encoder.transform(probe)
    encoded = np.asarray(encoded.toarray() if hasattr(encoded, "toarray") else encoded, dtype=float)
    traced = []
    for values in encoded.T:
        j = owners[np.argmax(values != values[0])]
        level_values = dict(zip(levels[j], values[owners == j].tolist(), strict=True))
        traced.append(TracedColumn(columns[j].input, level_values))
    return traced


def _trace_column_transformer(step: Any, columns: list[TracedColumn]) -> list[TracedColumn]:
    traced = []
    for name, transformer, _ in step.transformers_:
        selected = [columns[j] for j in step._transformer_to_input_indices[name]]
        if not selected or (isinstance(transformer, str) and transformer == "drop"):
            continue
        selected = trace_transformers(flatten_pipeline(transformer), selected)
        weight = (step.transformer_weights or {}).get(name)
        traced += selected if weight is None else _append_steps(selected, [("multiply", weight)])
    return traced


def _check_imputer(imputer: Any) -> None:
    """An imputer leaves complete rows unchanged, unless it adds or removes columns."""
    keeps_columns = len(imputer.get_feature_names_out()) == imputer.n_features_in_
    if not is_missing(imputer.missing_values) or imputer.add_indicator or not keeps_columns:
        raise ValueError(
            "estimator: a SimpleImputer must replace NaN, and neither add nor remove columns"
        )


def trace_transformers(transformers: list[Any], columns: list[TracedColumn]) -> list[TracedColumn]:
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

    for step in transformers:
        kind = type(step)
        if kind in (ColumnTransformer, SimpleImputer, OneHotEncoder, OrdinalEncoder, TargetEncoder):
            check_is_fitted(step)
        if kind is ColumnTransformer:
            columns = _trace_column_transformer(step, columns)
        elif kind is SimpleImputer:
            _check_imputer(step)
        elif kind in (OneHotEncoder, OrdinalEncoder, TargetEncoder):
            columns = _trace_encoder(step, columns)
        else:
            columns = _append_steps(columns, list_scaler_steps(step))
    return columns


def has_sparse_output(transformers: list[Any]) -> bool:
    """Whether these steps turn a dense table into a sparse matrix."""
    flags = [
        getattr(step, "sparse_output_", getattr(step, "sparse_output", None))
        for step in transformers
    ]
    return next((bool(flag) for flag in reversed(flags) if flag is not None), False)


@dataclass(frozen=True)
class TracedTable:
    """The inputs of a pipeline, and the columns that its final estimator receives."""

    names: list[str]
    input_count: int
    levels: dict[int, list[Label]]
    #: For a column of a categorical input, `level_values` has the labels of `levels` in order.
    columns: list[TracedColumn]

    def list_categoricals(self) -> list[_core.CategoricalInput]:
        return [_core.CategoricalInput(j, self.levels[j]) for j in sorted(self.levels)]

    def make_preprocessing(self, output_steps: Steps) -> _core.Preprocessing:
        columns = [
            _core.SourceColumn(
                column.input,
                np.array(list((column.level_values or {}).values()), dtype=float),
                to_native_steps(column.steps),
            )
            for column in self.columns
        ]
        return _core.Preprocessing(
            self.names,
            self.list_categoricals(),
            columns,
            to_native_steps(output_steps),
            self.input_count,
        )


def trace_table(transformers: list[Any], names: list[str], input_count: int) -> TracedTable:
    """Named inputs that no column depends on are left out."""
    columns = trace_transformers(transformers, [TracedColumn(j) for j in range(input_count)])
    used = sorted({column.input for column in columns}) if names else list(range(input_count))
    new_indices = {j: index for index, j in enumerate(used)}
    levels: dict[int, list[Label]] = {}
    for column in columns:
        if column.level_values:
            known = levels.get(column.input, column.level_values)
            levels[column.input] = [label for label in known if label in column.level_values]
    for index, column in enumerate(columns):
        values = None
        if column.input in levels:
            encoded = column.level_values
            values = {x: encoded[x] if encoded else float(x) for x in levels[column.input]}
        columns[index] = TracedColumn(new_indices[column.input], values, column.steps)
    return TracedTable(
        [names[j] for j in used] if names else [],
        len(used),
        {new_indices[j]: labels for j, labels in levels.items()},
        columns,
    )
