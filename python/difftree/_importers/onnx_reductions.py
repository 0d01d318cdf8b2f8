"""The ONNX operators that combine groups of entries: reductions, pooling and convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core

_Values = _core.NetworkBuilder.Values
#: The index of an entry in the padding of a window.
PADDING = -1
_MAX_WINDOW_ENTRY_COUNT = 10**7


def reduce_groups(
    builder: _core.NetworkBuilder, values: _Values, groups: NDArray[np.int64], kind: str
) -> _Values:
    """The "Sum", "Mean", "Max" or "Min" of the entries in each row of `groups`, without padding."""
    members = [[index for index in group if index != PADDING] for group in groups.tolist()]
    if not all(members):
        raise ValueError("a window or a reduced axis has no entries")
    if kind in ("Max", "Min"):
        return _reduce_extremes(builder, values, members, 1.0 if kind == "Max" else -1.0)
    sums = []
    for group in members:
        weights = np.full((len(group), 1), 1 / len(group) if kind == "Mean" else 1.0)
        sums.append(builder.multiply(builder.select(values, group), weights))
    return builder.concatenate(sums)


def _reduce_extremes(
    builder: _core.NetworkBuilder, values: _Values, groups: list[list[int]], sign: float
) -> _Values:
    """Each hidden layer halves every group, by b + sign * relu(sign * (a - b))."""
    while any(len(group) > 1 for group in groups):
        pairs: list[tuple[int, int]] = []
        for index, group in enumerate(groups):
            first = len(values) + len(pairs)
            pairs += zip(group[::2], group[1::2], strict=False)
            groups[index] = [*range(first, first + len(group) // 2), *group[len(group) // 2 * 2 :]]
        a, b = (builder.select(values, side) for side in zip(*pairs, strict=True))
        excess = builder.relu(builder.add(a, b, -1.0) if sign > 0 else builder.add(b, a, -1.0))
        values = builder.concatenate([values, builder.add(b, excess, sign)])
    return builder.select(values, [group[0] for group in groups])


def _compute_axis_windows(
    attributes: dict[str, Any], axis: int, size: int, kernel: Sequence[int]
) -> NDArray[np.int64]:
    """(positions, kernel size): the coordinates of each window along one spatial axis."""
    rank = len(kernel)
    stride = attributes.get("strides", [1] * rank)[axis]
    dilation = attributes.get("dilations", [1] * rank)[axis]
    if min(stride, dilation, kernel[axis]) < 1:
        raise ValueError("strides, dilations and kernel sizes must be positive")
    extent = dilation * (kernel[axis] - 1) + 1
    mode = attributes.get("auto_pad", b"NOTSET")
    before, after = (
        attributes.get("pads", [0] * 2 * rank)[axis::rank] if mode == b"NOTSET" else (0, 0)
    )
    if mode in (b"SAME_UPPER", b"SAME_LOWER"):
        total = max(0, (math.ceil(size / stride) - 1) * stride + extent - size)
        before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        after = total - before
    count = (size + before + after - extent) // stride + 1
    is_truncated = (size + before + after - extent) % stride != 0
    if attributes.get("ceil_mode", 0) and is_truncated and count * stride < size + before:
        count += 1
    if not 0 < count * kernel[axis] <= _MAX_WINDOW_ENTRY_COUNT:
        raise ValueError(f"axis {axis + 2} has {count} windows of {kernel[axis]} entries")
    return np.add.outer(stride * np.arange(count) - before, dilation * np.arange(kernel[axis]))


def list_windows(
    attributes: dict[str, Any], shape: tuple[int, ...], kernel: Sequence[int]
) -> NDArray[np.int64]:
    """For a tensor (1, channels, ...), the indices (channels, positions..., window entries)."""
    if len(shape) != len(kernel) + 2 or shape[0] != 1:
        raise ValueError(f"a kernel of shape {tuple(kernel)} cannot slide over the shape {shape}")
    rank = len(kernel)
    axes = [_compute_axis_windows(attributes, i, shape[2 + i], kernel) for i in range(rank)]
    if shape[1] * math.prod(axis.size for axis in axes) > _MAX_WINDOW_ENTRY_COUNT:
        raise ValueError("the windows have too many entries")
    indices, is_inside = np.arange(shape[1]).reshape(-1, *[1] * 2 * rank), np.array(True)
    for i, axis in enumerate(axes):
        layout = [1] * 2 * rank
        layout[i], layout[rank + i] = axis.shape
        coordinates = axis.reshape(layout)
        indices = indices * shape[2 + i] + coordinates
        is_inside = is_inside & (coordinates >= 0) & (coordinates < shape[2 + i])
    return np.where(is_inside, indices, PADDING).reshape(*indices.shape[: rank + 1], -1)


def fill_padding(
    builder: _core.NetworkBuilder, values: _Values, windows: NDArray[np.int64]
) -> tuple[_Values, NDArray[np.int64]]:
    """The same windows, with the padding as an entry that is 0."""
    padded = builder.concatenate([values, builder.constants(np.zeros(1))])
    return padded, np.where(windows == PADDING, len(values), windows)


def convolve(
    builder: _core.NetworkBuilder,
    values: _Values,
    windows: NDArray[np.int64],
    weights: NDArray[np.float64],
    group_count: int,
) -> _Values:
    """The entries of the result (filters, positions...), for weights (filters, channels, ...)."""
    if len(windows) != group_count * weights.shape[1] or len(weights) % group_count:
        raise ValueError(f"weights of shape {weights.shape} do not match {len(windows)} channels")
    values, windows = fill_padding(builder, values, windows)
    patches = windows.reshape(group_count, weights.shape[1], -1, windows.shape[-1]).swapaxes(1, 2)
    filters = weights.reshape(group_count, len(weights) // group_count, -1)
    parts = [
        builder.multiply(builder.select(values, patch.ravel().tolist()), filters[group].T)
        for group in range(group_count)
        for patch in patches[group]
    ]
    indices = np.arange(len(parts) * filters.shape[1]).reshape(group_count, -1, filters.shape[1])
    return builder.select(builder.concatenate(parts), indices.swapaxes(1, 2).ravel().tolist())
