"""Convert between the labels of categorical inputs and the native library's level indices."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._groups import is_missing

Label: TypeAlias = bool | int | float | str
ColumnsLike: TypeAlias = int | str | Iterable[int | str] | None


def get_levels(model: _core.Model) -> dict[int, list[Label]]:
    """The labels of each categorical input, by the input's index."""
    return {categorical.index: categorical.levels for categorical in model.categoricals}


def _find_input_index(model: _core.Model, column: int | str) -> int:
    names = model.input_names
    if not isinstance(column, str):
        return column % len(names)
    if column in names:
        return names.index(column)
    return [name.strip().lower() for name in names].index(column.strip().lower())


def decode_inputs(
    model: _core.Model, x: ArrayLike, integer: Iterable[int | str] = ()
) -> dict[str, Any]:
    """A native point (p,) by input name: labels, ints for integer inputs, and floats. `integer`
    lists further integer inputs, which the native call has validated."""
    values = np.asarray(x, dtype=float).tolist()
    for index in {*model.integers, *(_find_input_index(model, column) for column in integer)}:
        if values[index].is_integer():
            values[index] = int(values[index])
    for index, levels in get_levels(model).items():
        if np.isfinite(values[index]):
            values[index] = levels[int(values[index])]
    return dict(zip(model.input_names, values, strict=True))


def decode_point(model: _core.Model, x: ArrayLike) -> NDArray[Any]:
    """A native point (p,) as `predict` takes it; the dtype is object if an input is categorical."""
    if not model.categoricals:
        return np.asarray(x, dtype=float)
    return np.array(list(decode_inputs(model, x).values()), dtype=object)


def find_level(model: _core.Model, index: int, label: Any) -> int:
    """The level index of `label`. Raises ValueError, naming it, if the input has no such level."""
    return _core.find_level(model, index, str(label))


def resolve_columns(
    columns: ColumnsLike, names: Sequence[str], column_count: int, argument: str
) -> list[int] | None:
    """The ascending indices of columns that are given by name or index; None stays None."""
    if columns is None:
        return None
    names = list(names) or [f"x{j}" for j in range(column_count)]
    indices = set()
    is_single = isinstance(columns, str) or not isinstance(columns, Iterable)
    for column in [columns] if is_single else list(columns):  # type: ignore[arg-type]
        is_index = isinstance(column, numbers.Integral) and not isinstance(column, bool)
        if is_index and -column_count <= int(column) < column_count:  # type: ignore[arg-type]
            indices.add(int(column) % column_count)  # type: ignore[arg-type]
        elif isinstance(column, str) and column in names:
            indices.add(names.index(column))
        else:
            raise ValueError(f"{argument}: X has no column {column!r}; it has {names!r:.500}")
    return sorted(indices)


def _split_columns(X: Any) -> list[Any] | None:
    """The columns of a two-dimensional table, each in its own type; None for anything else."""
    if hasattr(X, "columns"):
        return [column for _, column in X.items()] if hasattr(X, "items") else list(X.columns)
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)
    return list(X.T) if isinstance(X, np.ndarray) and X.ndim == 2 else None


def _factorize_column(column: Any, name: str) -> tuple[NDArray[np.intp], list[Any]]:
    """The distinct values of a column as Python objects, and the index of each row's value."""
    try:
        if hasattr(column, "factorize"):
            codes, distinct = column.factorize(use_na_sentinel=False)
        elif (column := np.asarray(column)).dtype != object:
            distinct, codes = np.unique(column, return_inverse=True)
        else:
            distinct = {}
            codes = np.array([distinct.setdefault(cell, len(distinct)) for cell in column], np.intp)
    except TypeError as error:
        raise TypeError(
            f"X: column {name!r}: each argument must be a string or a number: {error}"
        ) from None
    return codes, [value.item() if isinstance(value, np.generic) else value for value in distinct]


def _require_labels(codes: NDArray[np.intp], values: Sequence[Any], name: str) -> None:
    for code, value in enumerate(values):
        if is_missing(value):
            row = np.argmax(codes == code)
            raise ValueError(f"X: the categorical input {name!r} is missing at row {row}")


def _convert_numeric_column(column: Any, name: str) -> NDArray[np.float64]:
    if getattr(column.dtype, "kind", "") in ("m", "M"):
        raise ValueError(f"X: column {name!r} contains dates or times; convert or drop it")
    try:
        return np.ma.filled(np.asanyarray(column, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X: column {name!r} is not numeric: {error}") from None


def encode_inputs(model: _core.Model, X: Any) -> Any:
    """X with level indices in place of labels. X of the wrong shape is an error."""
    columns, names, levels = _split_columns(X), model.input_names, get_levels(model)
    if columns is None or len(columns) != len(names):
        raise ValueError(f"X must be a two-dimensional table with the columns {names!r:.500}")
    encoded = np.empty((len(columns[0]), len(columns)), order="F")
    for j, (column, name) in enumerate(zip(columns, names, strict=True)):
        if j not in levels:
            encoded[:, j] = _convert_numeric_column(column, name)
            continue
        codes, labels = _factorize_column(column, name)
        _require_labels(codes, labels, name)
        index_by_label = {label: index for index, label in enumerate(levels[j])}
        for code, label in enumerate(labels):
            if label not in index_by_label:
                try:
                    index_by_label[label] = find_level(model, j, label)
                except ValueError as error:
                    raise ValueError(f"X, row {np.argmax(codes == code)}: {error}") from None
        encoded[:, j] = np.array([index_by_label[label] for label in labels])[codes]
    return encoded


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, bool)


def _infer_categorical(column: Any, name: str) -> bool:
    """Whether a column holds text, booleans or a categorical dtype."""
    if str(column.dtype).lower().startswith(("category", "categorical", "enum", "bool")):
        return True
    if getattr(column.dtype, "kind", "O") not in "OUST":
        return False
    codes, values = _factorize_column(column, name)
    labels = [value for value in values if not is_missing(value) and not _is_number(value)]
    if not labels:
        return False
    number_count = sum(not is_missing(value) for value in values) - len(labels)
    if number_count > len(labels):
        raise ValueError(
            f"X: column {name!r} holds numbers, but {labels[0]!r} at row "
            f"{np.argmax(codes == values.index(labels[0]))}; correct that cell, or list the column "
            "in categorical"
        )
    if len(values) == len(codes) > 2:
        raise ValueError(
            f"X: column {name!r} has a different label in every row; drop it, or list it in "
            "categorical"
        )
    return True


def _encode_training_column(column: Any, name: str) -> tuple[NDArray[np.intp], list[Label]]:
    """The level index of each row, and the labels in ascending order, numbers first."""
    codes, labels = _factorize_column(column, name)
    _require_labels(codes, labels, name)
    for label in labels:
        if not isinstance(label, Label) or (isinstance(label, int) and abs(label) >= 2**63):
            raise ValueError(
                f"X: the categorical input {name!r} has the label {label!r}; a label must be a "
                "str, a bool, a float or a 64-bit int"
            )
    order = sorted(range(len(labels)), key=lambda k: (isinstance(labels[k], str), labels[k]))
    return np.argsort(order)[codes], [labels[code] for code in order]


def encode_training_inputs(
    X: Any, names: Sequence[str], categorical: ColumnsLike
) -> tuple[Any, list[_core.CategoricalInput]]:
    """X with level indices in place of labels, and its categorical inputs, which are inferred if
    `categorical` is None. X without any is returned unchanged."""
    columns = _split_columns(X)
    if not columns:
        return X, []
    names = list(names) or [f"x{j}" for j in range(len(columns))]
    indices = resolve_columns(categorical, names, len(columns), "categorical")
    if indices is None:
        indices = [j for j, column in enumerate(columns) if _infer_categorical(column, names[j])]
    if not indices:
        return X, []
    encoded, categoricals = np.empty((len(columns[0]), len(columns)), order="F"), []
    for j, column in enumerate(columns):
        if j in indices:
            encoded[:, j], levels = _encode_training_column(column, names[j])
            categoricals.append(_core.CategoricalInput(j, levels))
        else:
            encoded[:, j] = _convert_numeric_column(column, names[j])
    return encoded, categoricals
