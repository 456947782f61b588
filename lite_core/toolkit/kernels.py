"""Kernels that are the same on every backend, given its `Engines`."""

from __future__ import annotations

import math
from collections.abc import Callable

import attrs
import numpy as np

from lite_core import ops
from lite_core.backend import CompositeKernel, EagerKernel, Kernel, View
from lite_core.backend.device import HOST
from lite_core.backend.tensor import Tensor, copy_to
from lite_core.graph import Node
from lite_core.host import WriteToArray
from lite_core.sizes import Dim, same
from lite_core.toolkit.chain import ELEMENTWISE_OPS, chain_of
from lite_core.toolkit.engines import Engines
from lite_core.toolkit.strided import collapse, dense_strides
from lite_core.toolkit.views import view_of
from lite_core.types import Place

__all__ = ["Softmax", "standard_kernels"]

_ANY = Place("any")
_FLOAT32 = Place("any", "float32")


def _around(view: View, first: int, last: int | None = None) -> View:
    """The view reshaped to [outer, n, inner], where n covers the axes from `first` to `last`."""
    first %= len(view.shape)
    end = (first if last is None else last) + 1
    return view.part(map(math.prod, (view.shape[:first], view.shape[first:end], view.shape[end:])))


class Elementwise(Kernel, op=ELEMENTWISE_OPS, place=_FLOAT32):
    """Elementwise ops and chains of them on float32, with broadcasting."""

    def prepare(self) -> None:
        self.chain, inputs = chain_of([self.node])
        self.positions = [self.node.inputs.index(value) for value in inputs]

    def record(self, commands: Engines, *views: View) -> None:
        commands.broadcast_chain(self.chain, [views[i] for i in self.positions], views[-1])


class AnyElementwise(Elementwise, place=_ANY, alias="any", priority=-1):
    """Elementwise ops and chains of them on the other element types."""


class StridedChain(Kernel, op="strided_chain", place=_ANY):
    """A chain that reads its inputs through strides, as a rotary embedding does."""

    def record(self, commands: Engines, *views: View) -> None:
        *inputs, out = views
        sources = [x.part(view.shape, view.offset) for x, view in zip(inputs, self.param.views)]
        strides = (
            [
                0 if same(size, 1) or size != full else stride
                for size, full, stride in zip(view.shape, out.shape, view.strides)
            ]
            for view in self.param.views
        )
        shape, *merged = collapse(out.shape, *strides)
        commands.chain(self.param.chain, shape, sources, merged, out)


class Reshape(Kernel, op="reshape", place=_ANY):
    """Shares the input's memory."""

    @classmethod
    def is_view(cls, node: Node) -> bool:
        return True


class StridedCopy(Kernel, op=("transpose", "slice", "expand", "strided_copy"), place=_ANY):
    """Copies through strides."""

    def prepare(self) -> None:
        self.view = view_of(self.node)

    def record(self, commands: Engines, x: View, out: View) -> None:
        shape, strides = zip(*(self.view.runs or [(1, 1)]))
        commands.strided_copy(shape, x.part(shape, self.view.offset), strides, out)


class Concat(Kernel, op="concat", place=_FLOAT32):
    """Copies each float32 part into its place."""

    def record(self, commands: Engines, *views: View) -> None:
        *parts, out = (_around(view, self.param.axis) for view in views)
        outer, total, inner = out.shape
        start: Dim = 0
        for part in parts:
            shape = (outer, part.shape[1] * inner)
            commands.strided_copy(shape, part, (shape[1], 1), out.part(shape, start), (total * inner, 1))
            start += shape[1]


class AnyConcat(Concat, place=_ANY, alias="any", priority=-1):
    """Copies each part into its place."""


class Pad(Kernel, op="pad", place=_ANY):
    """Fills the result, then copies the input into it."""

    def prepare(self) -> None:
        self.fill = View.of_constant(np.array([self.param.value]).astype(self.node.output.dtype), self.device)

    def record(self, commands: Engines, x: View, out: View) -> None:
        strides = dense_strides(out.shape)
        start = sum(before * stride for before, stride in zip(self.param.before, strides))
        commands.strided_copy([out.size], self.fill, [0], out)
        commands.strided_copy(x.shape, x, dense_strides(x.shape), out.part(x.shape, start), strides)


class Reserve(Kernel, op="reserve", place=_ANY):
    """Copies the rows in use to a buffer of another capacity."""

    def record(self, commands: Engines, x: View, out: View) -> None:
        (outer, room, inner), capacity = _around(x, self.param.axis).shape, out.shape[self.param.axis]
        commands.strided_copy((outer, self.param.kept * inner), x, (room * inner, 1), out, (capacity * inner, 1))


class WriteSlice(Kernel, op="write_slice", place=_ANY):
    """Copies a part into its place, and the rest too unless the op works in place."""

    def record(self, commands: Engines, x: View, part: View, out: View) -> None:
        if not self.param.in_place:
            commands.strided_copy([x.size], x, [1], out)
        strides = dense_strides(out.shape)
        start = sum(first * stride for first, stride in zip(self.param.starts, strides))
        commands.strided_copy(part.shape, part, dense_strides(part.shape), out.part(part.shape, start), strides)


class Reduce(Kernel, op=ops.ReduceParam.ops, place=_ANY):
    """Reduces each run of neighbouring axes in turn."""

    def record(self, commands: Engines, x: View, out: View) -> None:
        axes = sorted(axis % len(x.shape) for axis in self.param.axes)
        if not axes:
            commands.strided_copy([x.size], x, [1], out)
        while axes:
            first = last = axes.pop()
            while axes and axes[-1] == first - 1:
                first = axes.pop()
            rest = x.shape[:first] + x.shape[last + 1 :]
            result = commands.scratch(rest, x.dtype) if axes else out
            source = _around(x, first, last)
            if result.size != 0:
                commands.reduce(self.param.op, source, result.part(source.shape[::2]))
            x = result


class ArgReduce(Kernel, op=ops.ArgReduceParam.ops, place=_ANY):
    """Finds the position of an extreme along an axis."""

    def record(self, commands: Engines, x: View, out: View) -> None:
        x = _around(x, self.param.axis)
        commands.reduce(self.param.op, x, out.part(x.shape[::2]))


class Cumsum(Kernel, op="cumsum", place=_ANY):
    """Running sums along an axis."""

    def record(self, commands: Engines, x: View, out: View) -> None:
        commands.scan(_around(x, self.param.axis), _around(out, self.param.axis))


class Softmax(Kernel, op=ops.SoftmaxParam.ops, place=_FLOAT32):
    """Softmax or its logarithm along any axis."""

    def record(self, commands: Engines, x: View, out: View) -> None:
        commands.softmax(self.param.op, _around(x, self.param.axis), _around(out, self.param.axis))


class Gather(Kernel, op="gather", place=_ANY):
    """Copies the slices that an index names, and reports an index that is out of range."""

    def record(self, commands: Engines, x: View, index: View, out: View) -> None:
        size = self.node.inputs[0].shape[self.param.axis]
        fault = commands.fault(f"an index is out of range{f' for an axis of {size}' * isinstance(size, int)}")
        x = _around(x, self.param.axis)
        out = out.part((x.shape[0], index.size, x.shape[2]))
        commands.gather(x, index.part([index.size]), out, self.param.wraps, fault)


class Range(Kernel, op="range", place=_ANY):
    """Counts from zero."""

    def record(self, commands: Engines, out: View) -> None:
        commands.iota(out)


class Sizes(Kernel, op="sizes", place=_ANY):
    """Writes sizes into a tensor."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None if node.output.dtype in (np.bool_, np.int32, np.int64) else "takes bool, int32 or int64"

    def record(self, commands: Engines, out: View) -> None:
        commands.store_sizes(self.param.values, out)


class SearchGrnn(CompositeKernel, op="search_grnn", place=_FLOAT32):
    """One product for all the inputs, then the recurrent engine."""


class HostToDevice(EagerKernel, op="io_copy", place=_ANY, alias="host_to_device"):
    """Copies a tensor into the context's memory."""

    moves_inputs = True

    def run(self, param: ops.Param, x: Tensor) -> Tensor:
        return copy_to(x, self.device)


class DeviceToHost(EagerKernel, op="io_copy", place=_ANY, alias="device_to_host", priority=-1):
    """Copies a tensor to the host, after the last write to it."""

    moves_inputs = True

    def run(self, param: ops.Param, x: Tensor) -> Tensor:
        return copy_to(x, HOST)


_COMPUTING = (Elementwise, AnyElementwise, StridedChain, Reduce, ArgReduce, Cumsum, Softmax, SearchGrnn)
_MOVING = (Reshape, StridedCopy, Concat, AnyConcat, Pad, Gather, Range, Sizes, HostToDevice, DeviceToHost, WriteToArray)
_ON_BUFFERS = (Reserve, WriteSlice)


def standard_kernels(target: str, refuses: Callable[[Node], str | None] = lambda node: None) -> list[type[Kernel]]:
    """These kernels for a target. Those that compute, rather than only move data, reject what `refuses` does."""

    def for_target(base: type[Kernel]) -> type[Kernel]:
        members: dict[str, object] = {"__doc__": base.__doc__, "__module__": base.__module__}
        if base in _COMPUTING:
            members["refuses"] = staticmethod(refuses)
        return type(base.__name__, (base,), members, place=attrs.evolve(base.place, target=target))

    return [for_target(base) for base in (*_COMPUTING, *_MOVING, *_ON_BUFFERS)]
