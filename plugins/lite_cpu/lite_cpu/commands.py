"""What kernels record into: the toolkit's engines, and any other command of native/records.h."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
import numpy.typing as npt

from lite_core import PluginError, TensorType
from lite_core.backend import Device, View, packed_weight
from lite_core.graph import Node, Value
from lite_core.sizes import Dim, maximum, round_up, static
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.engines import Dims, Engines
from lite_core.toolkit.native import Argument, Scalar, typed_arguments
from lite_core.toolkit.strided import collapse, dense_strides
from lite_cpu.chains import compile_chain
from lite_cpu.command_buffer import CommandBuffer, Record, enum_value
from lite_cpu.functions import Function
from lite_cpu.processor import Processor
from lite_cpu.program import CpuProgram, run_once


def _along_middle(x: View, out: View) -> Record:
    return {"x": x, "out": out, **dict(zip(("outer", "count", "inner"), x.shape, strict=True))}


def indexed_axis(index: View, size: Dim, wraps: bool) -> Record:
    return {"index": index, "size": size, "count": index.size, "index_bytes": index.dtype.itemsize, "wraps": wraps}


def places_in(x: View, index: View, shape: Dims, strides: Dims, coordinates: Sequence[Dims], run: Dim) -> Record:
    """A run of `x` for each position of `shape`. It is found by `strides`, and by the index's row of `coordinates`.

    Those are each a size and a stride.
    """
    axes = list(zip(*collapse(shape, strides, dense_strides((*shape, len(coordinates))))))
    types = {"type": enum_value("type", x.dtype), "index_bytes": index.dtype.itemsize}
    return {"index": index, "run": run, "axes": axes, "coordinates": coordinates, **types}


class CpuCommands(Engines):
    can_skip = True

    def __init__(self, device: Device, processor: Processor) -> None:
        super().__init__()
        self.device = device
        self.processor = processor
        self.buffer = CommandBuffer()
        self.nodes: list[Node] = []
        self.wanted_extremes: View | None = None
        """Where to note the extremes of the current node's result. See native/kernels/extremes.h."""

    def take_extremes(self) -> View | None:
        """`wanted_extremes`, for a command that will note them."""
        extremes, self.wanted_extremes = self.wanted_extremes, None
        return extremes

    def add(self, command: str, **fields: object) -> None:
        self.buffer.append(command, fields, self.condition)
        self.nodes.append(self.node)

    def finish(self) -> CpuProgram:
        return CpuProgram(self.processor, self.buffer, self.nodes, self.faults)

    def call(
        self, function: Function, *arguments: Argument, count: Dim = 1, grain: Dim = 1, scratch_bytes: Dim = 0
    ) -> None:
        """Record a plugin's function. The threads share [0, count) in chunks, which are cut at multiples of `grain`."""
        if not isinstance(function, Function):
            raise PluginError(f"commands.call takes what device.function returns, not {function!r}")
        if not all(isinstance(size, Dim) for size in (count, grain, scratch_bytes)):
            raise PluginError(f"the count, grain and scratch_bytes of {function.name} must be integers or sizes")
        typed = typed_arguments(function.name, arguments, np.float64)
        scalars = [argument for argument in typed if isinstance(argument, Scalar)]
        self.buffer.kept.append(function)
        self.add(
            "plugin_call",
            function=function.address,
            count=count,
            grain=maximum(grain, 1),
            scratch_bytes=maximum(scratch_bytes, 0),
            buffers=[(argument,) for argument in typed if isinstance(argument, View)],
            integers=[(scalar.bits,) for scalar in scalars if scalar.dtype.kind != "f"],
            reals=[(scalar.value,) for scalar in scalars if scalar.dtype.kind == "f"],
        )

    def copy(self, shape: Dims, source: View, source_strides: Dims, out: View, out_strides: Dims) -> None:
        axes = list(zip(shape, source_strides, out_strides, strict=True))
        self.add("copy", x=source, out=out, element_bytes=source.dtype.itemsize, axes=axes)

    def chain(self, chain: Chain, shape: Dims, inputs: Sequence[View], strides: Sequence[Dims], out: View) -> None:
        operands = [(view, shape, own) for view, own in zip(inputs, strides)]
        self.add("elementwise", chain=compile_chain(chain, operands, out), count=out.size)

    def reduce(self, op: str, x: View, out: View) -> None:
        kind = enum_value("reduce", op.removeprefix("reduce_"))
        self.add("reduce", op=kind, type=enum_value("type", x.dtype), **_along_middle(x, out))

    def scan(self, x: View, out: View) -> None:
        self.reduce("cumsum", x, out)

    def softmax(self, op: str, x: View, out: View) -> None:
        self.add("softmax", gives_logarithm=op == "log_softmax", **_along_middle(x, out))

    def gather(self, x: View, index: View, out: View, wraps: bool, fault: int) -> None:
        outer, count, run = x.shape
        axes = {"rows": {"size": 1, "count": 1}, "columns": indexed_axis(index, count, wraps)}
        self.add("gather_slices", x=x, out=out, outer=outer, run_bytes=run * x.dtype.itemsize, **axes)

    def gather_places(
        self, x: View, index: View, out: View, shape: Dims, strides: Dims, coordinates: Sequence[Dims], run: Dim
    ) -> None:
        self.add("gather", x=x, out=out, places=places_in(x, index, shape, strides, coordinates, run))

    def iota(self, out: View) -> None:
        self.add("write_range", out=out, count=out.size)

    def store_sizes(self, values: Dims, out: View) -> None:
        self.add("write_integers", out=out, type=enum_value("type", out.dtype), values=[(value,) for value in values])

    def constant(self, array: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> View:
        return View.of_constant(np.asarray(array, dtype), self.device)

    def zeros(self, shape: Sequence[Dim]) -> View:
        out = self.scratch(shape)
        self.strided_copy([out.size], self.constant(0), [0], out)
        return out

    def transposed(self, x: View, perm: Sequence[int]) -> View:
        strides = dense_strides(x.shape)
        out = self.scratch([x.shape[axis] for axis in perm], x.dtype)
        self.strided_copy(out.shape, x, [strides[axis] for axis in perm], out)
        return out

    def packed(self, x: View, count: Dim, depth: Dim, columns: Dim, *, transposed: bool) -> View:
        """Matrices x[count, depth, columns], or x[count, columns, depth] if `transposed`, as the GEMM's panels."""
        out = self.scratch((count, depth, round_up(columns, self.processor.lanes)))
        strides = {"depth_stride": 1 if transposed else columns, "column_stride": depth if transposed else 1}
        self.add("pack", x=x, out=out, count=count, depth=depth, columns=columns, **strides)
        return out


class LoadTimeCommands(CpuCommands):
    """Commands on constants, which run as they are added. So the same code packs weights at load and at run time."""

    def __init__(self, device: Device, processor: Processor, node: Node) -> None:
        super().__init__(device, processor)
        self.node = node

    def scratch(self, shape: Iterable[Dim], dtype: npt.DTypeLike = np.float32) -> View:
        kind = TensorType(dtype, shape)
        return View.of_memory(self.device.allocate(static(kind.nbytes)), kind)

    def zeros(self, shape: Sequence[Dim]) -> View:
        out = self.scratch(shape)
        np.copyto(out.memory, 0)
        return out

    def borrow(self, array: np.ndarray) -> View:
        """A view of the array, without the copy that an upload makes."""
        return View.of_memory(np.require(array, requirements=("C", "A")), TensorType(array.dtype, array.shape))

    def pack_weight(self, weight: Value, layout: Hashable, pack: Callable[[np.ndarray], View]) -> View:
        """A float32 constant as `pack` lays it out with these commands. See `backend.packed_weight`."""

        def arrange(array: np.ndarray) -> np.ndarray:
            packed = pack(array.view(np.float32))
            return packed.memory.view(np.float32).reshape(packed.shape)

        return packed_weight(weight, self.device, layout, arrange)

    def add(self, command: str, **fields: object) -> None:
        buffer = CommandBuffer()
        buffer.append(command, fields)
        run_once(self.processor, buffer, self.node)
