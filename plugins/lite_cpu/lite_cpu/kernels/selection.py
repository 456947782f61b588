"""Kernels that rank and select: top-k, nonzero and non-maximum suppression."""

from __future__ import annotations

import math

from lite_core.backend import View
from lite_core.sizes import equal, same
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.commands import CpuCommands
from lite_cpu.kernels.base import ANY_TYPE, FLOAT32, CpuKernel


class TopK(CpuKernel, op="top_k", place=ANY_TYPE):
    """Filters each row by a bound that tightens as it goes, and sorts what is left by its digits."""

    def record(self, commands: CpuCommands, x: View, values: View, positions: View) -> None:
        axis, k, largest = self.param.axis % len(x.shape), self.param.k, self.param.largest
        outer, count, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
        if same(k, 1) and (largest or x.dtype.kind != "f"):  # to arg_min, NaN is the least value
            commands.reduce("arg_max" if largest else "arg_min", x.part((outer, count, inner)), positions)
            commands.gather_places(x, positions, values, (outer, inner), (count * inner, 1), [(count, inner)], 1)
            return
        sizes = {"outer": outer, "count": count, "inner": inner, "k": k}
        kind = enum_value("type", x.dtype)
        commands.add("top_k", x=x, values=values, positions=positions, type=kind, largest=largest, **sizes)


class Nonzero(CpuKernel, op="bounded_nonzero", place=ANY_TYPE):
    """Skips eight false elements at a time."""

    def record(self, commands: CpuCommands, x: View, positions: View, counts: View) -> None:
        sizes = {"rows": counts.size, "count": x.shape[-1], "bound": self.param.bound}
        commands.add("nonzero", x=x, positions=positions, counts=counts, **sizes)


class _Suppression(CpuKernel):
    def candidates(self, boxes: View, scores: View) -> Record:
        return {
            "boxes": boxes,
            "scores": scores,
            **dict(zip(("images", "classes", "count"), scores.shape)),
            "shares_boxes": equal(boxes.shape[1], 1),
            "most": self.param.candidates,
            "least_score": self.param.least_score,
            "offset": self.param.offset,
        }


class GreedyNms(_Suppression, op="greedy_nms", place=FLOAT32):
    """Compares each candidate with a vector of kept boxes at a time. Threads take a class each."""

    def record(
        self, commands: CpuCommands, boxes: View, scores: View, threshold: View, positions: View, counts: View
    ) -> None:
        commands.add(
            "greedy_nms",
            candidates=self.candidates(boxes, scores),
            threshold=threshold,
            positions=positions,
            counts=counts,
            bound=self.param.bound,
            lines_collide=self.param.lines_collide,
            decay=self.param.decay,
        )


class MatrixNms(_Suppression, op="matrix_nms", place=FLOAT32):
    """Takes one row of the matrix of overlaps at a time, so memory is linear in the boxes."""

    def record(self, commands: CpuCommands, boxes: View, scores: View, out: View) -> None:
        candidates, sigma = self.candidates(boxes, scores), self.param.sigma
        commands.add("matrix_nms", candidates=candidates, out=out, is_gaussian=sigma is not None, sigma=sigma)


KERNELS = (TopK, Nonzero, GreedyNms, MatrixNms)
