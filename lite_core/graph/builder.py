"""The methods with which readers and passes add ops to a graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ops
from lite_core.errors import ModelError, ShapeError
from lite_core.graph.control import ControlBuilder
from lite_core.graph.float16 import RoundedConstant
from lite_core.graph.ir import Value
from lite_core.graph.model import Model, Port, Signature
from lite_core.graph.nodes import shared_param
from lite_core.graph.quantised import QuantisedConstant
from lite_core.graph.type_merging import members_of
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim, Size, ceil_div, less, maximum, minimum, same, select
from lite_core.types import ArrayType, UnionType, ValueType, as_dims

Operand = Value | Size | float | np.ndarray
"""Anything but a `Value` takes the element type of the operand beside it."""

_FAR = 2**31 - 1  # exporters write this, or more, for "to the end"
_LONG_ROW = 4096


class GraphBuilder(ControlBuilder):
    """Each method adds the ops that it needs, and none where the result is its argument."""

    def model(
        self, inputs: Sequence[Port], outputs: Sequence[Port], metadata: Mapping[str, str] | None = None
    ) -> Model:
        """Finish the graph. `inputs` must cover every value that `input` made."""
        for port in (*inputs, *outputs):
            if ArrayType in map(type, members_of(port.value.type)):
                raise ModelError(f'"{port.name}" is a tensor array; a model\'s inputs and outputs must be tensors')
        require_distinct_names([port.name for port in inputs])
        self.graph.inputs = [value for port in inputs for value in (port.value, *port.lod)]
        self.set_outputs([value for port in outputs for value in (port.value, *port.lod)])
        return Model(self.graph, tuple(map(_signature, inputs)), tuple(map(_signature, outputs)), dict(metadata or {}))

    def operand(self, value: Operand, dtype: DTypeLike) -> Value:
        if isinstance(value, Size):
            return self.cast(self.sizes([value], shape=()), dtype)
        return value if isinstance(value, Value) else self.constant(value, dtype)

    def unary(self, op: str, x: Value) -> Value:
        return self.apply(shared_param(ops.UnaryParam, op=op), x)

    def binary(self, op: str, x: Operand, y: Operand) -> Value:
        return self.apply(shared_param(ops.ElementwiseParam, op=op), *self._pair(x, y))

    def add(self, x: Operand, y: Operand) -> Value:
        return self.binary("elementwise_add", x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.binary("elementwise_sub", x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self.binary("elementwise_mul", x, y)

    def div(self, x: Operand, y: Operand) -> Value:
        return self.binary("elementwise_div", x, y)

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self.apply(shared_param(ops.WhereParam), condition, *self._pair(x, y))

    def clip(self, x: Value, low: Operand | None, high: Operand | None) -> Value:
        bounds = [b.scalar if isinstance(b, Value) and b.scalar is not None else b for b in (low, high)]
        numbers = [unbounded if bound is None else bound for bound, unbounded in zip(bounds, (-np.inf, np.inf))]
        if x.dtype.kind == "f" and isinstance(numbers[0], int | float) and isinstance(numbers[1], int | float):
            return self.apply(ops.ClipParam(numbers[0], numbers[1]), x)
        for op, bound in zip(("elementwise_max", "elementwise_min"), bounds):
            x = x if bound is None else self.binary(op, x, bound)
        return x

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.apply(shared_param(ops.CastParam, dtype), x)

    def reduce(self, kind: str, x: Value, axes: Iterable[int], *, keep_dims: bool = False) -> Value:
        """`kind` is sum, mean, max, min or prod."""
        axes = sorted({resolve_axis(axis, x.rank) for axis in axes})
        return self.apply(ops.ReduceParam(axes, keep_dims, op=f"reduce_{kind}"), x) if axes else x

    def matmul(self, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
        """As `numpy.matmul`, vectors included."""
        if y.rank == 1:
            return self.squeeze(self.matmul(x, self.unsqueeze(y, [1]), transpose_x=transpose_x), [-1])
        if x.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(x, [0]), y, transpose_y=transpose_y), [-2])
        return self.apply(shared_param(ops.MatmulParam, transpose_x, transpose_y), x, y)

    def linear(self, x: Value, weight: Value, *, transposed: bool = False) -> Value:
        """x[..., k] @ weight[k, n], as the op that backends pack for where the weight is constant."""
        if weight.is_constant and weight.rank == 2 and weight.dtype.kind == "f":
            return self.apply(shared_param(ops.FcParam), x, self.transpose(weight, (1, 0)) if transposed else weight)
        return self.matmul(x, weight, transpose_y=transposed)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """One size may be a literal -1, for what is left."""
        sizes = list(as_dims(shape))
        if -1 in sizes:
            others = math.prod(size for size in sizes if size != -1)
            if sizes.count(-1) > 1 or others == 0:
                raise ShapeError(f"cannot reshape {list(x.shape)} to {sizes}")
            sizes[sizes.index(-1)] = x.type.size // others
        if tuple(sizes) == x.shape:
            return x
        fixed = [size for size in sizes if type(size) is int and size > 0] if x.is_constant else []
        if x.is_constant and len(fixed) == len(sizes) and math.prod(fixed) == x.type.size:
            if isinstance(x, QuantisedConstant) and (reshaped := x.quantised.reshaped(fixed)):
                return QuantisedConstant(reshaped, x.dtype)
            if not isinstance(x, RoundedConstant):  # every bias is reshaped, and the general constant folding is slower
                return self.constant(np.asarray(x.constant, order="C").reshape(fixed))
        return self.apply(shared_param(ops.ReshapeParam, tuple(sizes)), x)

    def unsqueeze(self, x: Value, axes: Iterable[int]) -> Value:
        """`axes` are positions in the result."""
        axes = list(axes)
        shape = list(x.shape)
        for axis in sorted(resolve_axis(axis, x.rank + len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return self.reshape(x, shape)

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        dropped = {resolve_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        perm = [resolve_axis(axis, x.rank) for axis in perm]
        if perm == (unchanged := list(range(x.rank))):
            return x
        if x.is_constant and sorted(perm) == unchanged:
            if isinstance(x, QuantisedConstant):
                return QuantisedConstant(x.quantised.transposed(perm), x.dtype)
            array = x.unrounded if isinstance(x, RoundedConstant) else x.constant
            return self.constant(array.transpose(perm), x.dtype)  # a view: weights are large, and get packed anyway
        return self.apply(shared_param(ops.TransposeParam, tuple(perm)), x)

    def expand(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = as_dims(shape)
        return x if shape == x.shape else self.apply(shared_param(ops.ExpandParam, shape), x)

    def full(self, shape: Iterable[Dim], value: Operand, dtype: DTypeLike) -> Value:
        return self.expand(self.reshape(self.cast(self.operand(value, dtype), dtype), ()), shape)

    def unread(self, kind: ValueType) -> Value:
        """A placeholder of this type, for a branch that leaves a variable unset where nothing will read it."""
        first = members_of(kind)[0]
        if isinstance(first, ArrayType):
            return self.apply(ops.CreateArrayParam(first.dtype))
        return self.full([size if isinstance(size, int) else 0 for size in first.shape], 0, first.dtype)

    def tile(self, x: Value, repeats: Sequence[Dim]) -> Value:
        if len(repeats) != x.rank:
            raise ShapeError(f"repeats {list(repeats)} do not fit shape {list(x.shape)}")
        for axis, count in enumerate(repeats):
            if count != 1:
                outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
                copies = self.expand(self.unsqueeze(x, [axis]), (*outer, count, size, *inner))
                x = self.reshape(copies, (*outer, count * size, *inner))
        return x

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise ShapeError("there is nothing to join")
        if len(parts) == 1:
            return parts[0]
        return self.apply(shared_param(ops.ConcatParam, resolve_axis(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, [axis]) for part in parts], axis)

    def narrow(self, x: Value, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Value:
        """Exactly `count` positions of an axis, which must exist."""
        axis = resolve_axis(axis, x.rank)
        if (start, count, step) == (0, x.shape[axis], 1):
            return x
        starts: list[Dim] = [0] * x.rank
        steps: list[Dim] = [1] * x.rank
        shape = list(x.shape)
        starts[axis], steps[axis], shape[axis] = start, step, count
        return self.apply(shared_param(ops.SliceParam, tuple(starts), tuple(steps), tuple(shape)), x)

    def slice(self, x: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim = 1) -> Value:
        """As Python's `start:stop:step` on one axis."""
        size = x.shape[resolve_axis(axis, x.rank)]
        self.require(less(step, 0) + less(0, step), "a slice's step cannot be zero")
        backwards = less(step, 0)
        first, last = -backwards, size - backwards

        def clamped(bound: Dim | None, missing: Dim) -> Dim:
            if bound is None:
                return missing
            if isinstance(bound, int) and abs(bound) >= _FAR:
                return last if bound > 0 else first
            return select(less(bound, 0), maximum(bound + size, first), minimum(bound, last))

        start, stop = clamped(start, select(backwards, last, first)), clamped(stop, select(backwards, first, last))
        count = maximum(select(backwards, ceil_div(start - stop, -step), ceil_div(stop - start, step)), 0)
        return self.narrow(x, axis, start, count, step)

    def split(self, x: Value, axis: int, counts: Sequence[Dim]) -> list[Value]:
        size = x.shape[resolve_axis(axis, x.rank)]
        self.require(1 - less(sum(counts), size), "parts of {} do not cover an axis of {}", tuple(counts), size)
        return [self.narrow(x, axis, *part) for part in zip(itertools.accumulate(counts, initial=0), counts)]

    def gather(self, x: Value, index: Value, axis: int = 0, *, wraps: bool = True) -> Value:
        return self.apply(shared_param(ops.GatherParam, resolve_axis(axis, x.rank), wraps), x, index)

    def arange(self, count: Dim) -> Value:
        return self.apply(ops.RangeParam(count))

    def pad(
        self, x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: str = "constant", value: float = 0
    ) -> Value:
        """`mode` is constant, edge, reflect or wrap, as in NumPy."""
        if not len(before) == len(after) == x.rank:
            raise ShapeError(f"padding {list(before)} and {list(after)} does not fit shape {list(x.shape)}")
        padded = [axis for axis in range(x.rank) if (before[axis], after[axis]) != (0, 0)]
        if mode == "constant":
            return self.apply(ops.PadParam(before, after, value), x) if padded else x
        for axis in padded:
            size = x.shape[axis]
            is_one_row = all(isinstance(n, Size) or n == 1 for n in (*x.shape[:axis], *x.shape[axis + 1 :]))
            if is_one_row and len(padded) == 1 and not same(less(size, _LONG_ROW), 1):
                # An index for every element would be larger than the row itself.
                head = self._padding(x, axis, -before[axis], before[axis], mode)
                x = self.concat([head, x, self._padding(x, axis, size, after[axis], mode)], axis)
            else:
                x = self._padding(x, axis, -before[axis], before[axis] + size + after[axis], mode)
        return x

    def _padding(self, x: Value, axis: int, start: Dim, count: Dim, mode: str) -> Value:
        """`count` positions of an axis that `mode` continues at both ends."""
        size, index = x.shape[axis], self.add(self.arange(count), start)
        if mode == "edge":
            index = self.clip(index, 0, size - 1)
        elif mode == "wrap":
            index = self.binary("elementwise_mod", index, size)
        elif mode == "reflect":
            within_period = self.binary("elementwise_mod", index, maximum(2 * size - 2, 1))
            index = self.sub(size - 1, self.unary("abs", self.sub(within_period, size - 1)))
        else:
            raise ShapeError(f"{mode!r} is not a way to pad")
        return self.gather(x, index, axis)

    def _pair(self, x: Operand, y: Operand) -> tuple[Value, Value]:
        if isinstance(x, Value):
            return x, y if isinstance(y, Value) else self.operand(y, x.dtype)
        assert isinstance(y, Value), "one operand must be a Value"
        return self.operand(x, y.dtype), y


def require_distinct_names(inputs: Sequence[str]) -> None:
    if len(set(inputs)) != len(inputs):
        raise ModelError(f"two inputs share a name: {inputs}")


def signature_shape(shape: Iterable[Dim | None]) -> tuple[int | str, ...]:
    return tuple(s if isinstance(s, int) else s.name if s is not None and s.kind == "symbol" else "?" for s in shape)


def _signature(port: Port) -> Signature:
    kind = port.value.type
    kind = kind.likeliest_first()[0] if isinstance(kind, UnionType) else kind
    return Signature(port.name, kind.dtype, signature_shape(kind.shape or ()), len(port.lod))
