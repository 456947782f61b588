"""The engines behind the toolkit's standard kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, same, select
from lite_core.toolkit.chain import Chain, Literal
from lite_core.toolkit.engines import Dims
from lite_core.toolkit.gpu import PortableEngines, PortableLaunch, as_unsigned, extremes, record_scan, tiled_transpose
from lite_core.toolkit.strided import dense_strides
from lite_cuda.arguments import Arguments, Divisor
from lite_cuda.chains import Operand, chain_code
from lite_cuda.device import CudaDevice
from lite_cuda.launches import LaunchRecorder, Variant, per_item, vector_width, widest_vector
from lite_cuda.source import CUDA, Constants, Identifier, is_half

_RESIDENT_THREADS = 1024  # which leaves 64 registers to a thread of a portable kernel
_MOST_THREADS = 2048  # on one multiprocessor
_HELD = 4  # how many loads of a thread that moves data overlap


class CudaCommands(LaunchRecorder, PortableEngines):
    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device)
        self.units, self.shared_bytes = device.chip.multiprocessors, device.chip.shared_bytes

    def launch_portable(self, launch: PortableLaunch) -> None:
        buffers = {**launch.reads, **launch.writes}
        arguments: Arguments = {**buffers, **launch.numbers}
        for name, size in launch.divisors.items():
            arguments[name] = list(map(Divisor, size)) if isinstance(size, Sequence) else Divisor(size)
        if launch.fault:
            arguments |= {"flag": self.fault_flag, "fault": launch.fault}
        opened = (f"const Buffer<{'const ' * (name in launch.reads)}{name}_t> {name}(a.{name});" for name in buffers)
        macros: dict[str, object] = {"KERNEL_NAME": launch.name, "OPEN_BUFFERS": " ".join(opened)}
        macros |= {name: int(value) for name, value in launch.macros.items()}
        code = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        types: Constants = {f"{name}_t": view.dtype for name, view in buffers.items()}
        only_if = None if same(launch.when, 1) else launch.when
        variant = Variant(launch.groups, launch.threads, resident_blocks=_RESIDENT_THREADS // launch.threads)
        self.launch(launch.name, [variant], types, arguments, code, only_if=only_if, may_batch=True)

    def copy(self, shape: Dims, source: View, source_strides: Dims, out: View, out_strides: Dims) -> None:
        if tiled := tiled_transpose(shape, source, source_strides, out, out_strides):
            self.launch_portable(tiled)
            return
        if source.dtype == out.dtype:
            source, out = as_unsigned(source), as_unsigned(out)
        self._elementwise(None, shape, [source], [source_strides], out, out_strides)

    def chain(self, chain: Chain, shape: Dims, inputs: Sequence[View], strides: Sequence[Dims], out: View) -> None:
        self._elementwise(chain, shape, inputs, strides, out, dense_strides(shape))

    def reduce(self, op: str, x: View, out: View) -> None:
        (outer, length, inner), total, parts = x.shape, _total_type(x.dtype), self._parts(x)
        identity = f"DEVICE Total identity() {{ return {CUDA.literal(_identity(op, total))}; }}\n"
        constants: Constants = {"OPERATION": Identifier(op.upper()), "Total": total}
        partials = self.scratch([outer * parts * inner * less(1, parts)], total)
        positions = self.scratch([partials.size * op.startswith("arg")], np.int32)
        buffers = {"x": x, "out": out, "partials": partials, "positions": positions}
        last = outer, select(less(1, parts), parts, length), inner
        self._in_two_stages("reduce", buffers, parts, last, constants, identity)

    def softmax(self, op: str, x: View, out: View) -> None:
        (outer, length, inner), parts = x.shape, self._parts(x)
        buffers = {"x": x, "out": out, "partials": self.scratch([2 * outer * parts * inner * less(1, parts)])}
        last = outer * parts, ceil_div(length, parts), inner
        self._in_two_stages("softmax", buffers, parts, last, {"IS_LOGARITHM": op == "log_softmax"})

    def scan(self, x: View, out: View) -> None:
        record_scan(self, x, out)

    def gather(self, x: View, index: View, out: View, wraps: bool, fault: int) -> None:
        outer, picks, inner = out.shape
        vector = widest_vector([inner], vector_width(x))
        count = outer * picks * (inner // vector)
        arguments: Arguments = {
            "x": as_unsigned(x),
            "index": index,
            "out": as_unsigned(out),
            "count": count,
            "length": x.shape[1],
        }
        arguments |= {
            "inner": Divisor(inner // vector),
            "picks": Divisor(picks),
            "flag": self.fault_flag,
            "fault": fault,
        }
        variants = [self._several_each(count, 128, _HELD)]
        self.launch("gather", variants, {"VECTOR": vector, "WRAPS": wraps}, arguments, may_batch=True)

    def iota(self, out: View) -> None:
        self.launch("iota", [per_item(out.size)], {"HAS_VALUES": False}, {"out": out, "count": out.size, "values": [0]})

    def store_sizes(self, values: Dims, out: View) -> None:
        self.launch(
            "iota", [Variant(1, 32)], {"HAS_VALUES": True}, {"out": out, "count": len(values), "values": values}
        )

    def _elementwise(
        self,
        chain: Chain | None,
        shape: Dims,
        inputs: Sequence[View],
        strides: Sequence[Dims],
        out: View,
        out_strides: Dims,
    ) -> None:
        views, strides = [*inputs, out], [*strides, out_strides]
        varies = [not same(steps[-1], 0) for steps in strides]
        vector = 1
        if all(same(steps[-1], 0) or same(steps[-1], 1) for steps in strides):
            offsets = (
                size for view, steps, on in zip(views, strides, varies) if on for size in (view.start, *steps[:-1])
            )
            vector = widest_vector([shape[-1], *offsets], vector_width(*views))
        shape = [*shape[:-1], shape[-1] // vector]
        operands = [Operand(view, f"at.offset(a.strides{i})", varies[i]) for i, view in enumerate(inputs)]
        code, pointers = chain_code(chain, operands, out, takes_value=False)
        names = [*(f"strides{i}" for i in range(len(inputs))), "out_strides"]
        count = math.prod(shape)
        arguments: Arguments = {"out": out, "count": count, "shape": list(map(Divisor, shape))}
        arguments |= {name: [*steps[:-1], steps[-1] * vector] for name, steps in zip(names, strides)}
        variants = [self._several_each(count, 256, _HELD if vector == 1 else 1)]
        constants = {"RANK": len(shape), "VECTOR": vector}
        is_independent = self.node.op == "concat"  # its parts are written to different places
        self.launch(
            "elementwise",
            variants,
            constants,
            arguments | pointers,
            code,
            is_independent=is_independent,
            may_batch=True,
        )

    def _several_each(self, count: Dim, threads: int, held: int) -> Variant:
        """If the items are more than the GPU has threads, each takes up to `held`, so that their loads overlap."""
        blocks, resident = ceil_div(count, threads), _MOST_THREADS // threads * self.units
        if held == 1 or same(less(resident, blocks), 0):
            return Variant(blocks, threads, {"HELD": 1})
        return Variant(minimum(blocks, maximum(ceil_div(blocks, held), resident)), threads, {"HELD": held})

    def _parts(self, x: View) -> Dim:
        """Into how many parts to cut the lines of x[outer, length, inner], if they would leave most of the GPU idle."""
        outer, length, inner = x.shape
        shortest, enough_lines = (4096, 4 * self.units) if same(inner, 1) else (256, 128 * self.units)
        parts = minimum(length // shortest, enough_lines // maximum(outer * inner, 1))
        return select(less(3, parts), parts, 1)

    def _in_two_stages(
        self, name: str, buffers: dict[str, View], parts: Dim, last: Dims, constants: Constants, code: str = ""
    ) -> None:
        """Launch a kernel on each part of the lines of `x` if they are cut, and then on lines of the shape `last`."""
        outer, length, inner = buffers["x"].shape
        constants = {**constants, "MAY_BE_CUT": not same(parts, 1)}
        arguments: Arguments = {**buffers, "whole_length": length, "parts": Divisor(parts)}
        first = outer * parts, ceil_div(length, parts), inner
        self._along_lines(name, first, constants, arguments | {"writes_partials": 1}, code, less(1, parts))
        self._along_lines(name, last, constants, arguments | {"writes_partials": 0}, code)

    def _along_lines(
        self,
        name: str,
        shape: Dims,
        constants: Constants,
        arguments: Arguments,
        code: str = "",
        only_if: Dim | None = None,
    ) -> None:
        outer, length, inner = shape
        lines, is_contiguous = outer * inner, same(inner, 1)
        keeps_lines = name == "softmax"  # in registers, so long lines need many threads
        arguments = {**arguments, "lines": lines, "length": length, "inner": Divisor(inner)}

        def shared_by(line_threads: int, threads: int, when: Dim = 1) -> Variant:
            own = {"LINE_THREADS": line_threads, "HELD": 16 if keeps_lines else 8}
            return Variant(ceil_div(lines, threads // line_threads), threads, own, threads * 16, when)

        if is_contiguous and keeps_lines:
            variants = [shared_by(2, 128, less(length, 17)), shared_by(32, 128, less(length, 513))]
            variants += [shared_by(64, 128, less(length, 1025)), shared_by(512, 512)]
        elif is_contiguous:
            is_many = less(16 * self.units, lines)
            variants = [shared_by(2, 128, less(length, 17)), shared_by(8, 128, is_many * less(length, 129))]
            variants += [shared_by(32, 128, maximum(less(length, 513), is_many)), shared_by(512, 512)]
        else:
            is_short = maximum(less(length, 17), less(256 * self.units, lines))
            # A warp reads whole sectors only if it has many lines, so it does wherever those fill the GPU.
            is_broad = maximum(less(length, 257), less(16 * self.units, lines))
            variants = [shared_by(1, 128, is_short), shared_by(16, 512, is_broad), shared_by(64, 512)]
        self.launch(name, variants, {**constants, "IS_CONTIGUOUS": is_contiguous}, arguments, code, only_if=only_if)


def _total_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if is_half(dtype) else dtype


def _identity(op: str, dtype: np.dtype) -> Literal:
    if op.endswith(("max", "min")):
        return extremes(dtype)[op.endswith("min")]
    return Literal(int(op == "reduce_prod"), dtype)
