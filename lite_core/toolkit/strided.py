"""Strided views of dense tensors. Only functions that say so leave guards on open sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.graph import Node
from lite_core.ops import Param, ReshapeParam, SliceParam
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import Dim, equal, same, select, static

__all__ = ["Strided", "broadcast_strides", "collapse", "dense_strides"]

Run = tuple[Dim, Dim]
"""The length and the stride, in elements, of an axis or of one factor of an axis."""
_Axes = list[tuple[Run, ...]]


def dense_strides(shape: Sequence[Dim]) -> tuple[Dim, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Sequence[Dim], wide: Sequence[Dim]) -> tuple[Dim, ...]:
    """Strides that read a dense `shape` as `wide`. It leaves a guard on each open axis that may broadcast."""
    padded = (1,) * (len(wide) - len(shape)) + tuple(shape)
    actual = [1 if same(size, 1) or size != full else full for size, full in zip(padded, wide)]
    return tuple(0 if same(size, 1) else stride for size, stride in zip(actual, dense_strides(actual)))


def collapse(shape: Sequence[Dim], *strides: Sequence[Dim]) -> tuple[tuple[Dim, ...], ...]:
    """Merge contiguous axes of the shape and of each set of strides, and drop those of size 1 unless none is left."""
    axes: list[list[Dim]] = []
    for size, *steps in zip(shape, *strides):
        if same(size, 1):
            continue
        if axes and all(same(outer, inner * size) for outer, inner in zip(axes[-1][1:], steps)):
            size = axes.pop()[0] * size
        axes.append([size, *steps])
    return tuple(zip(*(axes or [[1] * (1 + len(strides))])))


def _merged(runs: Sequence[Run]) -> tuple[Run, ...]:
    sizes, strides = collapse([size for size, _ in runs], [stride for _, stride in runs])
    return tuple(run for run in zip(sizes, strides) if not same(run[0], 1))


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    return None if same(b, 0) or not same(a // b * b, a) else a // b


@attrs.frozen
class Strided:
    """Which elements of a dense tensor a chain of reshapes, transposes, slices and expands reads.

    An axis may be split into several runs, outermost first, so even a channel shuffle is one view.
    """

    offset: Dim
    axes: tuple[tuple[Run, ...], ...]
    source: tuple[Dim, ...] = attrs.field(eq=False)
    """The shape of the dense tensor."""
    steps: tuple[Param, ...] = attrs.field(default=(), eq=False)
    """The ops that lead from it to the view."""

    @classmethod
    def dense(cls, shape: Sequence[Dim]) -> Strided:
        return cls(0, tuple(_merged([run]) for run in zip(shape, dense_strides(shape))), tuple(shape))

    @property
    def shape(self) -> tuple[Dim, ...]:
        return tuple(math.prod(size for size, _ in axis) for axis in self.axes)

    @property
    def runs(self) -> tuple[Run, ...]:
        """All the runs, in the order in which the view's elements come."""
        return _merged([run for axis in self.axes for run in axis])

    @property
    def strides(self) -> tuple[Dim, ...] | None:
        """One stride per axis, if that is enough."""
        is_plain = all(len(axis) <= 1 for axis in self.axes)
        return tuple(axis[0][1] if axis else 0 for axis in self.axes) if is_plain else None

    def after(self, node: Node) -> Strided | None:
        """The view after a reshape, transpose, slice or expand, if it is still one."""
        offset, axes = self.offset, None
        if node.op == "transpose":
            axes = [self.axes[axis] for axis in node.param.perm]
        elif node.op == "slice":
            offset, axes = self._sliced(node.param, node.inputs[0].shape)
        else:
            axes = self._reshaped(node.output.shape) if node.op == "reshape" else self._expanded(node.output.shape)
        return None if axes is None else Strided(offset, tuple(axes), self.source, (*self.steps, node.param))

    def build(self, b: Builder[V], x: V) -> V:
        """The view of a value, by the ops that it stands for."""
        x = b.reshape(x, self.source)
        for step in self.steps:
            x = b.reshape(x, step.shape) if isinstance(step, ReshapeParam) else b.apply(step, x)
        return x

    def take(self, x: np.ndarray) -> np.ndarray:
        """The view of an array, once its sizes are numbers."""
        positions = np.array(self.offset)
        for size, stride in np.array(self.runs, np.int64):
            positions = positions[..., None] + np.arange(size) * stride
        return x.reshape(-1)[positions].reshape(list(map(static, self.shape)))

    def _sliced(self, param: SliceParam, shape: Sequence[Dim]) -> tuple[Dim, _Axes | None]:
        offset, axes = self.offset, []
        for axis, size, start, step, count in zip(self.axes, shape, param.starts, param.steps, param.shape):
            if not (same(start, 0) and same(step, 1) and same(count, size)):
                if len(axis) > 1:
                    return offset, None
                stride = axis[0][1] if axis else 0
                offset, axis = offset + start * stride, _merged([(count, stride * step)])
            axes.append(axis)
        return offset, axes

    def _expanded(self, shape: Sequence[Dim]) -> _Axes | None:
        axes = []
        for axis, size in zip(((),) * (len(shape) - len(self.axes)) + self.axes, shape):
            have = math.prod(length for length, _ in axis)
            if not same(have, size):
                if len(axis) > 1:
                    return None
                axis = ((size, select(equal(have, 1), 0, axis[0][1]) if axis else 0),)
            axes.append(axis)
        return axes

    def _reshaped(self, shape: Sequence[Dim]) -> _Axes | None:
        runs = list(self.runs)
        if len(runs) == 1:
            steps = (stride * runs[0][1] for stride in dense_strides(shape))
            return [_merged([run]) for run in zip(shape, steps)]
        axes = []
        for wanted in shape:
            axis = []
            while not same(wanted, 1):
                if not runs:
                    return None
                size, stride = runs.pop(0)
                if (rest := _exact_quotient(wanted, size)) is not None:
                    axis.append((size, stride))
                    wanted = rest
                elif (rest := _exact_quotient(size, wanted)) is not None:
                    axis.append((wanted, stride * rest))
                    runs.insert(0, (rest, stride))
                    wanted = 1
                else:
                    return None
            axes.append(tuple(axis))
        return None if runs else axes
