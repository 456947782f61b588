"""Gathers and scatters by element or by coordinates.

Each of them sees its tensor as rows, and each pick of its index names one row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.backend import Kernel, View
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, same, static
from lite_core.toolkit.gpu.operands import always_divides
from lite_core.toolkit.gpu.portable.launches import THREADS, PortableEngines, PortableLaunch, as_unsigned, groups_for
from lite_core.toolkit.gpu.portable.sorting import record_sort
from lite_core.toolkit.gpu.takes import StridedTakeParam
from lite_core.toolkit.strided import Strided, dense_strides
from lite_core.types import Place

_ALONG_AXIS = ("take_along_axis", "put_along_axis")
_REDUCTIONS = ("add", "mul", "max", "min")  # numbered as in combining.h
_LONGEST_UNSORTED = 2048  # picks of a scatter that one group goes through
_LONGEST_SPAN = 8
_HELD = 4  # how many loads of a thread overlap
_ON_BOOLEANS = {"add": "max", "mul": "min"}


def _strided(shape: Sequence[Dim], strides: Sequence[Dim]) -> Strided:
    return Strided(0, tuple((run,) for run in zip(shape, strides)), ())


@attrs.frozen(eq=False)
class _Picks:
    """The arguments of picks.h."""

    index: View
    index_view: Strided
    """Where each pick's first coordinate is."""
    row_view: Strided
    """The row that each pick would name if its coordinates were zero."""
    sizes: Sequence[Dim]
    """The length of each axis that the index has a coordinate for."""
    steps: Sequence[Dim]
    """The stride of each such axis, in rows."""
    row: Dim
    """The elements of a row."""

    @classmethod
    def of(cls, node: Node, x: View, index: View) -> _Picks:
        if isinstance(param := node.param, StridedTakeParam):
            view, axis = param.x, param.axis
            axes = (*view.axes[:axis], ((param.index.shape[axis], 0),), *view.axes[axis + 1 :])
            step = view.axes[axis][0][1] if view.axes[axis] else 0
            return cls(index, param.index, attrs.evolve(view, axes=axes), [view.shape[axis]], [step], 1)
        if node.op in _ALONG_AXIS:
            axis, strides = param.axis % len(x.shape), list(dense_strides(x.shape))
            step, strides[axis] = strides[axis], 0
            return cls(index, Strided.dense(index.shape), _strided(index.shape, strides), [x.shape[axis]], [step], 1)
        batch, shape, depth = int(getattr(param, "batch_dims", 0)), index.shape[:-1], static(index.shape[-1])
        steps, row = dense_strides(x.shape[: batch + depth]), math.prod(x.shape[batch + depth :])
        rows = _strided(shape, [*steps[:batch], *[0] * len(shape)])
        return cls(index, _strided([math.prod(shape)], [depth]), rows, x.shape[batch:][:depth], steps[batch:], row)

    @property
    def count(self) -> Dim:
        return math.prod(self.index_view.shape)

    def record(self, commands: PortableEngines, launch: PortableLaunch) -> None:
        """Record a kernel that includes picks.h."""
        numbers = {**launch.numbers, "sizes": self.sizes, "steps": self.steps}
        divisors, macros = dict(launch.divisors), {**launch.macros, "DEPTH": len(self.sizes)}
        for name, view in (("index", self.index_view), ("row", self.row_view)):
            shape, strides = zip(*(view.runs or [(1, 0)]))
            numbers |= {f"{name}_start": view.offset, f"{name}_strides": strides}
            divisors[f"{name}_shape"], macros[f"{name.upper()}_RANK"] = shape, len(shape)
        reads, fault = {**launch.reads, "index": self.index}, commands.fault("an index is out of range")
        commands.launch_portable(
            attrs.evolve(launch, reads=reads, numbers=numbers, divisors=divisors, macros=macros, fault=fault)
        )

    def record_rows(self, commands: PortableEngines, rows: View, *, claims: bool) -> None:
        launch = PortableLaunch("find_rows", groups_for(self.count), {}, {"rows": rows}, {"count": self.count})
        self.record(commands, attrs.evolve(launch, macros={"CLAIMS": claims}))

    def in_words(self, *views: View) -> tuple[Dim, list[View]]:
        """The length of a row, and the views, in the widest words that rows consist of."""
        nbytes = self.row * views[0].dtype.itemsize
        width = next(width for width in (8, 4, 2, 1) if always_divides(width, nbytes))
        return nbytes // width, [as_unsigned(view, width) for view in views]


def _for_each_word(name: str, reads: dict[str, View], out: View, row: Dim) -> PortableLaunch:
    groups = groups_for(ceil_div(out.size, _HELD))
    return PortableLaunch(name, groups, reads, {"out": out}, {"count": out.size}, {"row": row}, {"HELD": _HELD})


class Take(Kernel, op=("take_along_axis", "strided_take", "gather_nd"), place=Place("any")):
    """Copies the rows that an index names, and reports an index that is out of range."""

    def record(self, commands: PortableEngines, x: View, index: View, out: View) -> None:
        picks = _Picks.of(self.node, x, index)
        row, (x, out) = picks.in_words(x, out)
        picks.record(commands, _for_each_word("take", {"x": x}, out, row))


class Scatter(Kernel, op=("put_along_axis", "scatter_nd"), place=Place("any")):
    """Each row takes the last update that names it."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None if node.param.reduction == "none" else "takes no reduction"

    def prepare(self) -> None:
        self._nobody = View.of_constant(np.full(1, -1, np.int32), self.device)

    def record(self, commands: PortableEngines, x: View, index: View, updates: View, out: View) -> None:
        picks = _Picks.of(self.node, x, index)
        winners = commands.scratch([x.size // picks.row], np.int32)
        commands.strided_copy(winners.shape, self._nobody, [0], winners)
        picks.record_rows(commands, winners, claims=True)
        row, (x, updates, out) = picks.in_words(x, updates, out)
        commands.launch_portable(_for_each_word("scatter", {"x": x, "updates": updates, "winners": winners}, out, row))


class ScatterReduce(Kernel, op=Scatter.ops, place=Place("any"), alias="reduce", priority=-1):
    """Applies each row's updates in order, so sums are the same on every call."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if node.param.reduction == "none":
            return "takes a reduction"
        dtype = node.output.dtype
        return "takes float32, integers or bool" if dtype.kind == "f" and dtype != np.float32 else None

    def record(self, commands: PortableEngines, x: View, index: View, updates: View, out: View) -> None:
        picks, reduction = _Picks.of(self.node, x, index), self.param.reduction
        lines: Sequence[Dim] = (1, picks.count, 1)  # only the picks of one line can name the same row
        if self.node.op in _ALONG_AXIS:
            axis = self.param.axis % len(x.shape)
            lines = (math.prod(index.shape[:axis]), index.shape[axis], math.prod(index.shape[axis + 1 :]))
        commands.strided_copy([x.size], x, [1], out)
        if x.dtype == np.bool_:
            reduction = _ON_BOOLEANS.get(reduction, reduction)
        elif x.dtype.kind == "i" and reduction in ("add", "mul"):  # overflow is defined only without a sign
            updates, out = as_unsigned(updates), as_unsigned(out)
        macros = {"REDUCTION": _REDUCTIONS.index(reduction)}
        if same(picks.row, 1) and same(less(_LONGEST_UNSORTED, length := lines[1] * lines[2]), 0):
            share = maximum(length, 1) * maximum(THREADS // maximum(length, 1), 1)
            numbers = {"count": picks.count, "share": share, "jobs": (jobs := ceil_div(picks.count, share))}
            launch = PortableLaunch("scatter_slices", jobs, {"updates": updates}, {"out": out}, numbers)
            picks.record(commands, attrs.evolve(launch, macros=macros | {"MOST_THREADS": THREADS}))
        else:
            self._record_sorted(commands, picks, lines, updates, out, macros)

    @staticmethod
    def _record_sorted(
        commands: PortableEngines, picks: _Picks, lines: Sequence[Dim], updates: View, out: View, macros: dict[str, int]
    ) -> None:
        outer, n, inner = lines
        rows, sorted_rows, order = (commands.scratch(lines, dtype) for dtype in (np.int32, np.int32, np.int64))
        picks.record_rows(commands, rows, claims=False)
        record_sort(commands, rows, n, order, values=sorted_rows, largest=False, below=out.size // picks.row)
        width = next(size for size in (4, 2, 1) if size * out.dtype.itemsize <= 16 and always_divides(size, picks.row))
        span = minimum(updates.size // width // (2 * THREADS * commands.units) + 1, _LONGEST_SPAN)
        count = outer * ceil_div(n, span) * inner * (picks.row // width)
        commands.launch_portable(
            PortableLaunch(
                "scatter_reduce",
                groups_for(count),
                {"rows": sorted_rows, "ranking": order, "updates": updates},
                {"out": out},
                {"count": count, "n": n, "span": span},
                {"row": picks.row // width, "inner": inner, "spans": ceil_div(n, span)},
                macros | {"WIDTH": width, "HELD": _HELD},
            )
        )
