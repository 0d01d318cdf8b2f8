"""Plots of a model with matplotlib. Each function draws on `ax`, or on a new figure, and
returns the Axes. The numbers come from the same code as those of `difftree report`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._arguments import Array, BoundsLike, Column, as_array, as_column, as_model_bounds
from ._base import get_native_model
from ._column_labels import select_outputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._simulator import SimulatorResult

__all__ = ["calibration", "convergence", "parity", "partition", "slope"]

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#8a8f98"


def _prepare_axes(ax: Axes | None, *, xlabel: str, ylabel: str, title: str) -> Axes:
    if ax is None:
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError("difftree.plot needs matplotlib: pip install matplotlib") from error
        ax = plt.subplots(layout="constrained")[1]
    # A dollar sign in a column name must not start mathtext.
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    ax.set_title(title, parse_math=False, fontsize="medium", wrap=True)
    return ax


def _resolve_output(names: list[str], output: Column) -> int:
    return _core.resolve_column(names, as_column(output, "output"), "output")


def _as_observations(model: Any, y: Any) -> Array:
    native = get_native_model(model)
    if native.classes:
        index = {label: float(k) for k, label in enumerate(model.classes_)}
        try:
            return np.array([[index[label]] for label in np.ravel(y)])
        except KeyError as error:
            raise ValueError(f"y contains {error.args[0]!r}, which is not a class") from None
    values = as_array(select_outputs(y, native.output_names), "y")
    return values.reshape(len(values), -1)


def parity(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    output: Column = 0,
    *,
    residuals: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Predicted against observed values of one output; with `residuals`, the errors against the
    predictions."""
    native = get_native_model(model)
    k, observed = _resolve_output(native.output_names, output), _as_observations(model, y)
    result = _core.parity(native, model._as_input_matrix(X), observed, model._threads)
    name, predicted = native.output_names[k], result.predicted[:, k]
    title = f"RMSE {result.rmse[k]:.3g}"
    if residuals:
        ax = _prepare_axes(
            ax, xlabel=f"predicted {name}", ylabel="observed - predicted", title=title
        )
        points = predicted, result.residuals[:, k]
        ax.axhline(0, color=_GREY, linestyle="--")
    else:
        ax = _prepare_axes(ax, xlabel=f"observed {name}", ylabel=f"predicted {name}", title=title)
        points = observed[:, k], predicted
        ax.axline((predicted[0], predicted[0]), slope=1, color=_GREY, linestyle="--")
    ax.plot(*points, ".", color=_BLUE, alpha=0.6, markeredgewidth=0)
    return ax


def calibration(
    model: Any, X: ArrayLike, y: ArrayLike, output: Column = 0, *, ax: Axes | None = None
) -> Axes:
    """The fraction of rows inside each prediction interval, against its level. For a classifier,
    the accuracy against the probability of the predicted class. Use held-out rows."""
    native = get_native_model(model)
    k = _resolve_output(native.output_names, output)
    result = _core.calibration(
        native, model._as_input_matrix(X), _as_observations(model, y), model._threads
    )
    ax = _prepare_axes(
        ax,
        xlabel="probability of the chosen class" if native.classes else "level of the interval",
        ylabel="accuracy" if native.classes else "fraction of rows inside",
        title=f"Calibration of {native.output_names[k]}",
    )
    ax.plot([0, 1], [0, 1], "--", color=_GREY, label="ideal")
    ax.plot(result.claimed, result.observed[:, k], "o-", color=_BLUE, label="observed")
    ax.legend(frameon=False)
    return ax


def partition(
    model: Any,
    inputs: Sequence[Column] = (),
    output: Column = 0,
    *,
    bounds: BoundsLike = None,
    ax: Axes | None = None,
) -> Axes:
    """The model's pieces over two inputs, on a map of one output or one class's probability.

    `inputs` defaults to the two most influential. The others are fixed at their training means, or
    where `bounds` fixes them, as in `bounds={"feed": 2.0}`.
    """
    native = get_native_model(model)
    names = native.classes or native.output_names
    k = _resolve_output(names, output)
    columns = [inputs] if isinstance(inputs, str) else inputs
    result = _core.slice(
        native, [as_column(j, "inputs") for j in columns], as_model_bounds(bounds, native)
    )
    (horizontal, vertical), lo, hi = result.inputs, result.box.lo, result.box.hi
    ax = _prepare_axes(
        ax,
        xlabel=native.input_names[horizontal],
        ylabel=native.input_names[vertical],
        title=_core.describe_held_inputs(native, result.box),
    )
    from matplotlib.collections import PolyCollection

    extent = lo[horizontal], hi[horizontal], lo[vertical], hi[vertical]
    image = ax.imshow(
        result.fields[k], origin="lower", extent=extent, aspect="auto", cmap="viridis"
    )
    edges = PolyCollection(result.cells, facecolors="none", edgecolors="white", linewidths=0.4)
    ax.add_collection(edges, autolim=False)
    label = f"probability of {names[k]}" if native.classes else names[k]
    ax.figure.colorbar(image, ax=ax).set_label(label, parse_math=False)
    return ax


def slope(
    model: Any,
    input: Column | None = None,
    output: Column = 0,
    *,
    bounds: BoundsLike = None,
    ax: Axes | None = None,
) -> Axes:
    """The derivative of one output along one input, with a dashed line at each jump.

    `input` defaults to the most influential; the others are fixed as in `partition`.
    """
    native = get_native_model(model)
    k = _resolve_output(native.output_names, output)
    inputs = [] if input is None else [as_column(input, "input")]
    result = _core.profile(native, inputs, as_model_bounds(bounds, native))
    name = native.input_names[result.input]
    ax = _prepare_axes(
        ax,
        xlabel=name,
        ylabel=f"d {native.output_names[k]} / d {name}",
        title=_core.describe_held_inputs(native, result.box),
    )
    ax.plot(result.x, result.slopes[:, k], color=_BLUE, label="slope")
    jumps = result.jumps_at[result.jump_sizes[:, k] != 0]
    if len(jumps):
        style: dict[str, Any] = {"colors": _ORANGE, "linestyles": "--", "linewidths": 1}
        ax.vlines(jumps, 0, 1, transform=ax.get_xaxis_transform(), label="jump", **style)
        ax.legend()
    return ax


def convergence(result: SimulatorResult, *, ax: Axes | None = None) -> Axes:
    """The objective of each run of `optimize_simulator`, and the best feasible one so far."""
    if result.objective_name is None:
        raise ValueError("result has no objective: give minimize or maximize to optimize_simulator")
    ax = _prepare_axes(ax, xlabel="run", ylabel=result.objective_name, title="Convergence")
    numbers, statuses = np.arange(1, len(result.runs) + 1), np.array(result.run_statuses)
    for status, colour in (("infeasible", _GREY), ("feasible", _BLUE)):
        if (rows := statuses == status).any():
            ax.scatter(numbers[rows], result.objectives[rows], s=14, color=colour, label=status)
    if (failed := numbers[statuses == "failed"]).size:
        heights, transform = np.full(len(failed), 0.02), ax.get_xaxis_transform()
        ax.plot(failed, heights, "x", color=_ORANGE, transform=transform, label="failed")
    ax.step(numbers, result.best_objectives, where="post", color="black", label="best so far")
    ax.legend()
    return ax
