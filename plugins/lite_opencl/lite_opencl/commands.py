"""Recording launches, and the engines behind the toolkit's standard kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lite_core import PluginError
from lite_core.backend import Device, Program, View
from lite_core.sizes import Dim, ceil_div, equal, less, maximum, minimum, same, select
from lite_core.toolkit import native
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.engines import Dims
from lite_core.toolkit.gpu import (
    PortableEngines,
    PortableLaunch,
    always_divides,
    extremes,
    record_scan,
    tiled_transpose,
)
from lite_opencl import chains
from lite_opencl.batches import Batcher
from lite_opencl.launches import Function, Launch, PluginLaunch
from lite_opencl.portable import portable_variant
from lite_opencl.templates import OPENCL, Variant, variant
from lite_opencl.tuning import LARGEST_GROUP, Tuning

_USUAL_AXES = 6
_WIDEST_MOVE = 16
_REDUCTIONS = {"reduce_sum": 0, "reduce_mean": 0, "reduce_prod": 1, "reduce_max": 2, "reduce_min": 3}
_TERMS_PER_PART = 4096
_SIZES_PER_LAUNCH = 8


class OpenCLCommands(PortableEngines):
    can_skip = True

    def __init__(self, device: Device, tuning: Tuning, build: Callable[[OpenCLCommands], Program]) -> None:
        """`build` makes the program. Since it is passed in, kernels can be listed without loading pyopencl."""
        super().__init__()
        self.device = device
        self.tuning = tuning
        self.units, self.shared_bytes = tuning.units, tuning.local_bytes
        self._build = build
        self.fault_flag = View.of_constant(np.zeros(1, np.int32), device)
        """Where a kernel writes a code from `fault` to report a bad index."""
        self.launches: list[Launch | PluginLaunch] = []
        self._batcher = Batcher()

    def launch(
        self, kernel: Variant, grid: Dims, *, group: int = LARGEST_GROUP, counts_groups: bool = False, when: Dim = 1
    ) -> Launch:
        """Record a launch. It is skipped for shapes where `when` is 0, so choosing a kernel by size needs no guard."""
        first, second, third = (*grid, 1, 1)[:3]
        return self.add(Launch(self.node, kernel, (first, second, third), counts_groups, group), when)

    def add(self, launch: Launch, when: Dim = 1) -> Launch:
        launch.condition = select(self.condition, when, 0)
        if not same(when, 0):
            self.launches.append(launch)
        return launch

    def launch_portable(self, launch: PortableLaunch) -> None:
        kernel, arguments = portable_variant(launch, self.fault_flag)
        own = self.launch(kernel, [launch.groups], group=launch.threads, counts_groups=True, when=launch.when)
        own.set(**arguments)
        self._offer_to_batch(own, launch.groups * launch.threads)

    def call(
        self,
        function: Function,
        *arguments: native.Argument,
        grid: Dim | Dims,
        block: Dim | Dims,
        shared_bytes: Dim = 0,
    ) -> None:
        """Record a plugin's kernel, with `grid` work-groups of `block` work-items.

        OpenCL cannot point into a buffer, so each view fills two parameters: its buffer, and an offset in elements.
        `shared_bytes`, if given, fills a last parameter that points to local memory.
        """
        if not isinstance(function, Function):
            raise PluginError(f"commands.call takes what device.function returns, not {function!r}")
        filled: list[View | native.Scalar] = []
        for argument in native.typed_arguments(function.name, arguments):
            filled.append(argument)
            if isinstance(argument, View):
                filled.append(native.Scalar(argument.offset // argument.dtype.itemsize, np.int64))
        has_local = not same(shared_bytes, 0)
        function.check(filled, has_local=has_local)
        if shape := native.launch_shape(function, grid, block, shared_bytes):
            group = shape[3:6]
            items = [select(self.condition, count * size, 0) for count, size in zip(shape, group)]
            local_bytes = maximum(shared_bytes, 1) if has_local else None
            self.launches.append(PluginLaunch(self.node, function, filled, items, group, local_bytes))

    def finish(self) -> Program:
        self.launches = list(self._batcher.batched(self.launches))
        return self._build(self)

    def copy(self, shape: Dims, source: View, source_strides: Dims, out: View, out_strides: Dims) -> None:
        if not self.tuning.is_cpu and (tiled := tiled_transpose(shape, source, source_strides, out, out_strides)):
            self.launch_portable(tiled)
            return
        run: Dim = 1
        elements, converts = math.prod(shape), source.dtype != out.dtype
        if same(source_strides[-1], 1) and same(out_strides[-1], 1) and not converts:
            run = _run_length(source, out, shape[-1], *source_strides[:-1], *out_strides[:-1])
            shape = (*shape[:-1], shape[-1] // run)
            source_strides, out_strides = ((*(s // run for s in row[:-1]), 1) for row in (source_strides, out_strides))
        count = math.prod(shape)
        types = {} if converts else {"x_t": "uchar", "out_t": "uchar"}
        launch = self.launch(variant("copy", AXES=max(len(shape), _USUAL_AXES), CONVERTS=converts, **types), [count])
        launch.set(x=source, out=out, count=count, width=out.dtype.itemsize * run, rank=len(shape), shape=shape[::-1])
        launch.set(x_strides=source_strides[::-1], out_strides=out_strides[::-1])
        self._offer_to_batch(launch, elements)

    def chain(self, chain: Chain, shape: Dims, inputs: Sequence[View], strides: Sequence[Dims], out: View) -> None:
        count, axes = math.prod(shape), max(len(shape), _USUAL_AXES)
        stored = [view.dtype for view in (*inputs, out)]  # may be float16 where the chain has float32
        if self.tuning.is_cpu and not chain.snippets:
            kernel, steps = chains.interpreted(chain, axes)
            launch = self.launch(kernel, [count])
            launch.set(steps=View.of_constant(steps, self.device), step_count=len(steps), inputs=len(inputs))
            launch.set(types=[*map(chains.type_code, stored[:-1])], out_type=chains.type_code(out.dtype))
        else:
            is_wide = all(dtype.kind == "f" for dtype in stored) and always_divides(4, shape[-1])
            varying = [not same(steps[-1], 0) for steps in strides] if is_wide else None
            kernel, literals = chains.generated(chain, stored, axes, varying)
            launch = self.launch(kernel, [count // 4 if is_wide else count])
            launch.set(literals=literals)
        launch.set(**{f"in{i}": view for i, view in enumerate(inputs)})
        launch.set(out=out, count=count, rank=len(shape), shape=shape[::-1])
        launch.set(strides=[step for row in strides for step in (*row[::-1], *[0] * (axes - len(row)))])
        self._offer_to_batch(launch, count)

    def reduce(self, op: str, x: View, out: View) -> None:
        (outer, n, inner), parts = x.shape, self._parts(x)
        is_cut, divisor = less(1, parts), n if op == "reduce_mean" else 1
        if op not in _REDUCTIONS:
            kernel, found = (
                variant("arg_reduce", T=OPENCL.type(x.dtype)),
                self.scratch([out.size * parts * is_cut], "i8"),
            )
            self._launch_teams(kernel, x, found, when=is_cut, parts=parts, largest=op == "arg_max")
            last = self._launch_teams(kernel, x, out, parts=1, largest=op == "arg_max", candidates=parts * is_cut)
            last.set(found=found)
            return
        kernel, code = _typed("reduce", x.dtype), _REDUCTIONS[op]
        self._launch_teams(kernel, x, out, when=1 - is_cut, op=code, parts=1, divisor=divisor)
        if not same(is_cut, 0):
            partial = self.scratch((outer * is_cut, parts, inner), np.float32 if x.dtype == np.float16 else x.dtype)
            self._launch_teams(kernel, x, partial, when=is_cut, op=code, parts=parts, divisor=1)
            self._launch_teams(kernel, partial, out, when=is_cut, op=code, parts=1, divisor=divisor)

    def scan(self, x: View, out: View) -> None:
        record_scan(self, x, out)

    def softmax(self, op: str, x: View, out: View) -> None:
        (outer, _, inner), parts = x.shape, self._parts(x)
        partials = self.scratch((outer * less(1, parts), parts, inner, 2))
        for writes_partials, when in ((True, less(1, parts)), (False, 1)):
            launch = self._launch_teams(variant("softmax"), x, out, when, parts=parts, logarithm=op == "log_softmax")
            launch.set(partials=partials, writes_partials=writes_partials)

    def gather(self, x: View, index: View, out: View, wraps: bool, fault: int) -> None:
        outer, count, inner = out.shape
        run = _run_length(x, out, inner)
        launch = self.launch(variant("gather"), [outer * count * (inner // run)])
        launch.set(x=x, index=index, out=out, fault=self.fault_flag, code=fault, wraps=wraps)
        launch.set(outer=outer, size=x.shape[1], count=count, inner=inner // run)
        launch.set(width=out.dtype.itemsize * run, long_indices=index.dtype.itemsize == 8)
        self._offer_to_batch(launch, out.size)

    def fill_with_zeros(self, out: View) -> None:
        self.copy([out.size], View.of_constant(np.zeros(1, out.dtype), self.device), [0], out, [1])

    def iota(self, out: View) -> None:
        self.launch(variant("iota"), [out.size]).set(out=out, count=out.size, width=8, is_iota=True)

    def store_sizes(self, values: Dims, out: View) -> None:
        for start in range(0, len(values), _SIZES_PER_LAUNCH):
            some = values[start : start + _SIZES_PER_LAUNCH]
            launch = self.launch(variant("iota"), [len(some)])
            launch.set(out=out.part([len(some)], start), values=some, count=len(some), width=out.dtype.itemsize)

    def _offer_to_batch(self, launch: Launch, items: Dim) -> None:
        """For a kernel that includes batch.cl, and that is correct for a larger grid than its own."""
        if self._batcher.add(self.launches, launch, items) and self.launches[-2].node is not self.node:
            self.overlapping.add(self.node)

    def _parts(self, x: View) -> Dim:
        """Into how many parts to cut the lines of x[outer, n, inner], if they would leave most of the device idle."""
        outer, n, inner = x.shape
        terms, team = (_TERMS_PER_PART, LARGEST_GROUP // 8) if same(inner, 1) else (_TERMS_PER_PART // 16, 1)
        parts = minimum(n // terms, self.tuning.items // team // maximum(outer * inner, 1))
        return select(less(3, parts), parts, 1)

    def _launch_teams(self, kernel: Variant, x: View, out: View, when: Dim = 1, **arguments: Dim) -> Launch:
        """Launch a kernel in which a team shares each line along the middle axis of x[outer, n, inner]."""
        (outer, n, inner), parts = x.shape, arguments.get("parts", 1)
        jobs = outer * parts * inner
        team = self.tuning.team(jobs, ceil_div(n, parts), adjacent=equal(inner, 1))
        launch = self.launch(kernel, [jobs * team], when=when)
        launch.set(x=x, out=out, outer=outer, n=n, inner=inner, team=team, **arguments)
        return launch


def _run_length(source: View, out: View, *counts: Dim) -> Dim:
    """How many elements each work-item can copy with one aligned access."""
    most = _WIDEST_MOVE // out.dtype.itemsize
    remainders = source.offset % _WIDEST_MOVE + out.offset % _WIDEST_MOVE + sum(count % most for count in counts)
    return select(equal(remainders, 0), most, 1)


def _typed(template: str, dtype: np.dtype) -> Variant:
    lowest, highest = map(OPENCL.literal, extremes(dtype))
    wrapping = dtype if dtype.kind == "f" else np.dtype(f"u{max(dtype.itemsize, 4)}")
    macros = {"T": OPENCL.type(dtype), "WRAPPING": OPENCL.type(wrapping), "LOWEST": lowest, "HIGHEST": highest}
    integers = {} if dtype.kind == "f" else {"x_t": "T", "out_t": "T"}
    return variant(template, IS_FLOATING=dtype.kind == "f", **macros, **integers)
