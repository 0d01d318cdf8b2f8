"""Convert public arguments to the native library's types."""

from __future__ import annotations

import numbers
import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from . import _core
from ._categories import (
    ColumnsLike,
    encode_training_inputs,
    find_level,
    get_levels,
    resolve_columns,
)
from ._column_labels import select_columns
from ._groups import GroupsLike, encode_groups
from ._outliers import set_kept_rows

Array: TypeAlias = NDArray[np.float64]
Column: TypeAlias = int | str
BoundsLike: TypeAlias = Sequence[ArrayLike] | Mapping[Any, Any] | None
SeedLike: TypeAlias = int | np.random.RandomState | np.random.Generator | None
PathLike: TypeAlias = str | os.PathLike[str]
Options = TypeVar("Options")


def _require_numeric_columns(table: Any, name: str) -> None:
    """Raise ValueError for the first non-numeric column of a pandas DataFrame."""
    if not (hasattr(table, "columns") and hasattr(table, "items")):
        return
    for label, column in table.items():
        if column.dtype.kind in "mM":
            raise ValueError(
                f"{name}: column {label!r} contains dates or times; convert or drop it"
            )
        try:
            column.astype(np.float64)
        except (TypeError, ValueError) as error:
            hint = "; only fit_surrogate takes categorical inputs" if name == "X" else ""
            raise ValueError(f"{name}: column {label!r} is not numeric: {error}{hint}") from None


def as_array(values: Any, name: str, *, ensure_2d: bool = False, estimator: Any = None) -> Array:
    """A float64 array, copied only if necessary. The native library checks that it is finite."""
    # scikit-learn's checks of a DataFrame cost far more than a small prediction does.
    array = values.to_numpy() if hasattr(values, "iloc") else values
    if type(array) is np.ndarray and array.dtype == np.float64 and array.size > 0:
        has_valid_shape = array.ndim == 2 or (array.ndim > 0 and not ensure_2d)
        if array.flags.aligned and has_valid_shape:
            return array
    if isinstance(
        values, np.ma.MaskedArray
    ):  # A masked entry is missing, whatever its stored value.
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = check_array(
            values,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_2d=ensure_2d,
            allow_nd=not ensure_2d,
            estimator=estimator,
            input_name=name,
        )
    except (TypeError, ValueError) as error:
        _require_numeric_columns(values, name)
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name}: {error}") from None
    return np.require(array, requirements="A")


def get_column_names(table: Any) -> list[str]:
    """The names of a DataFrame's columns or of a Series; none unless all are strings."""
    names = list(table.columns) if hasattr(table, "columns") else [getattr(table, "name", None)]
    return [str(name) for name in names] if all(isinstance(n, str) for n in names) else []


def as_dataset(
    X: Any,
    y: Any,
    dydx: Any = None,
    sample_weight: Any = None,
    *,
    groups: GroupsLike = None,
    keep_rows: ArrayLike | None = None,
    estimator: Any = None,
    input_types: tuple[ColumnsLike, ColumnsLike] | None = None,
) -> _core.Dataset:
    """Views of training data, with their column names. `input_types` holds the arguments
    `categorical` and `integer` of a fit that has them."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    input_names = get_column_names(X)
    if input_types is not None:
        X, categoricals = encode_training_inputs(X, input_names, input_types[0])
    inputs = as_array(X, "X", ensure_2d=True, estimator=estimator)
    targets = as_array(y, "y", estimator=estimator)
    if targets.ndim > 2:
        raise ValueError(f"y must have shape (n,) or (n, outputs), not {targets.shape}")
    vector_target = targets.ndim == 1
    targets = targets.reshape(len(targets), -1)
    (n, p), m = inputs.shape, targets.shape[1]
    if dydx is not None:
        dydx = as_array(dydx, "dydx")
        if dydx.shape != (n, m, p) and not (m == 1 and dydx.shape == (n, p)):
            raise ValueError(f"dydx has shape {dydx.shape}, but it must have shape {(n, m, p)}")
        dydx = dydx.reshape(n, m * p)
    if sample_weight is not None:
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(n, sample_weight)
        sample_weight = np.ascontiguousarray(as_array(sample_weight, "sample_weight"))
        if sample_weight.shape != (n,):
            raise ValueError(f"sample_weight has shape {sample_weight.shape}, expected {(n,)}")
    dataset = _core.Dataset(
        inputs,
        targets,
        dydx,
        sample_weight,
        input_names,
        get_column_names(y),
        vector_target,
    )
    if input_types is not None:
        integers = resolve_columns(input_types[1], input_names, p, "integer")
        _core.set_input_types(dataset, categoricals, integers)
    set_kept_rows(dataset, keep_rows, n)
    if groups is not None:
        _core.set_groups(dataset, encode_groups(groups, n))
    return dataset


def as_column(column: Any, name: str) -> Column:
    if isinstance(column, str):
        return str(column)
    if isinstance(column, numbers.Integral) and not isinstance(column, bool):
        return operator.index(column)
    raise ValueError(f"{name}: a column is a name or an index, not {column!r}")


def as_bounds(bounds: BoundsLike, input_names: Sequence[str] = ()) -> _core.Bounds:
    """From None, (lo, hi) with scalars, arrays or Series, or {name or index: (lo, hi) or value}.

    A Series is matched to `input_names` by label.
    """
    if bounds is None:
        return _core.Bounds([], [], [])
    if isinstance(bounds, Mapping):
        columns = []
        for column, pair in bounds.items():
            try:
                lo, hi = np.broadcast_to(np.asarray(pair, dtype=float), 2)
            except (TypeError, ValueError):
                raise ValueError(f"bounds for {column!r} must be (lo, hi), not {pair!r}") from None
            columns.append(_core.ColumnBound(as_column(column, "bounds"), lo, hi))
        return _core.Bounds([], [], columns)
    if input_names and isinstance(bounds, Sequence):
        bounds = [select_columns(side, input_names, "bounds") for side in bounds]
    try:
        lo, hi = (np.array(side, dtype=float, ndmin=1) for side in bounds)
        if lo.size and hi.size:
            return _core.Bounds(lo, hi, [])
    except (TypeError, ValueError):
        pass
    raise ValueError(f"bounds must be (lo, hi) or {{name: (lo, hi)}}, not {bounds!r}")


def _encode_level_bound(model: _core.Model, index: int, bound: Any) -> tuple[int, int]:
    """The level index, twice, of a label or of a pair of equal labels."""
    labels = [bound] if np.ndim(bound) == 0 else list(bound)
    levels = {find_level(model, index, label) for label in labels}
    if len(levels) != 1:
        raise ValueError(
            f"bounds for the categorical input {model.input_names[index]!r} must be one label, not "
            f"{bound!r}; exclude a level with a constraint that uses !="
        )
    return min(levels), max(levels)


def as_model_bounds(bounds: BoundsLike, model: _core.Model) -> _core.Bounds:
    """`as_bounds` for the inputs of `model`, where {name: label} fixes a categorical input."""
    levels = get_levels(model)
    if not levels or bounds is None:
        return as_bounds(bounds, model.input_names)
    if isinstance(bounds, Mapping):
        encoded = {}
        for key, bound in bounds.items():
            column = as_column(key, "bounds")
            index = (
                _core.find_categorical_index(model, column) if isinstance(column, str) else column
            )
            encoded[column] = bound
            if index is not None and index in levels:
                encoded[column] = _encode_level_bound(model, index, bound)
        return as_bounds(encoded)
    if isinstance(bounds, Iterable) and any(np.ndim(side) > 0 for side in bounds):
        raise ValueError(
            f"the input {model.input_names[min(levels)]!r} is categorical, so bounds must be "
            "{name: (lo, hi) or label}, or one (lo, hi) for all numeric inputs"
        )
    return as_bounds(bounds)


def as_domain(domain: str) -> _core.Domain:
    return _core.domain_from_name(str(domain))


def as_seed(random_state: SeedLike) -> int | None:
    """None stays None, which makes the native library draw a fresh seed."""
    if random_state is None:
        return None
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    raise ValueError(f"random_state must be None or an integer >= 0, not {random_state!r}")


def as_threads(n_jobs: int | None) -> int:
    """The thread count, 0 for all cores. n_jobs=-1 is all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return 0
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")
    if n_jobs < -1:
        return max(_core.usable_threads() + 1 + int(n_jobs), 1)
    return max(int(n_jobs), 0)


def _make_progress_printer() -> Callable[[str, float], None]:
    printed: set[tuple[str, int]] = set()

    def print_progress(stage: str, fraction: float) -> None:
        if stage and (stage, int(10 * fraction)) not in printed:
            printed.add((stage, int(10 * fraction)))
            print(f"difftree: {stage} {fraction:.0%}", flush=True)

    return print_progress


def make_control(n_jobs: int | None = None, verbose: bool = False) -> _core.Control:
    """Set threads, Ctrl-C and progress: printed lines if verbose, else a bar on a terminal."""
    on_terminal = getattr(sys.stderr, "isatty", bool)()
    listener = _make_progress_printer() if verbose else None
    return _core.make_control(as_threads(n_jobs), on_terminal and not verbose, listener)


def set_options(options: Options, **values: Any) -> Options:
    """Fill a native options struct, naming any argument whose value has the wrong type."""
    for name, value in values.items():
        python_value = value.item() if isinstance(value, np.generic) else value
        if (
            isinstance(python_value, int)
            and python_value in (0, 1)
            and type(getattr(options, name)) is bool
        ):
            python_value = bool(python_value)
        try:
            setattr(options, name, python_value)
        except TypeError:
            raise ValueError(f"{name} has the wrong type or is out of range: {value!r}") from None
    return options
