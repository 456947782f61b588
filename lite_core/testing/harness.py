"""The test harness: running one op's kernels against a baseline."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from lite_core.backend.tensor import Tensor, TensorArray
from lite_core.context import Context
from lite_core.errors import LiteError, PlacementError
from lite_core.graph import GraphBuilder, Model, Port
from lite_core.graph.nodes import as_tuple
from lite_core.ops import Param
from lite_core.registry import KernelHandle, KernelRegistry
from lite_core.testing.cases import Case, conformance_cases
from lite_core.testing.guards import guarded
from lite_core.types import Place, TensorType


@attrs.frozen
class Report:
    case: str
    kernel: str
    worst_difference: float
    """Relative to the largest expected magnitude. Infinite if the kernel failed or gave the wrong shape."""
    problem: str | None = None

    @property
    def passed(self) -> bool:
        return self.problem is None

    def __str__(self) -> str:
        return f"{self.case} by {self.kernel}: {self.problem or f'passed, within {self.worst_difference:.1e}'}"


class Arena:
    """The test harness. It runs cases at a place, in memory that is filled with NaN and has guard bytes round it."""

    def __init__(self, place: Place, *, alias: str | None = None, context: Context | None = None) -> None:
        self.place = place
        self.alias = alias
        self.context = context or Context(place.target)

    def run(self, case: Case) -> Report:
        """The report for the best kernel that takes the case."""
        for handle in self._handles(case):
            if report := self._judge(handle, case):
                return report
        raise PlacementError(f"no kernel at {self.place} takes {case}")

    def run_all(self, case: Case, kernel: str | None = None) -> list[Report]:
        """A report for each kernel that takes the case, or only for the one of this class name."""
        handles = [handle for handle in self._handles(case) if kernel in (None, handle.name)]
        return [report for handle in handles if (report := self._judge(handle, case))]

    def _handles(self, case: Case) -> list[KernelHandle]:
        place = self.place
        return KernelRegistry.default().create(case.param.op, place.target, place.precision, place.layout, self.alias)

    def _judge(self, handle: KernelHandle, case: Case) -> Report | None:
        handle.set_param(case.param)
        handle.set_context(self.context)
        try:
            with guarded(self.context):
                inputs = [(x if isinstance(x, Tensor) else Tensor.from_numpy(x)).to(self.context) for x in case.inputs]
                results = handle.launch(*inputs, out=None if case.out is None else TensorArray(case.out.slots))
        except PlacementError:
            return None
        except LiteError as error:
            return Report(str(case), handle.name, math.inf, str(error))
        if any(np.asarray(a).tobytes() != np.asarray(b).tobytes() for a, b in zip(inputs, case.inputs)):
            return Report(str(case), handle.name, math.inf, "it changed an input")
        worst, problem = compare(as_tuple(results), case.expected(), case.tolerance)
        return Report(str(case), handle.name, worst, problem)


def compare(got: Any, want: Any, tolerance: float) -> tuple[float, str | None]:
    """The worst relative difference, and what is wrong if anything is."""
    if isinstance(want, tuple | list):
        if len(got) != len(want):
            return math.inf, f"it gave {len(got)} results or slots, not {len(want)}"
        outcomes = [compare(a, b, tolerance) for a, b in zip(got, want)]
        return max(outcomes, key=lambda outcome: (outcome[1] is not None, outcome[0]), default=(0.0, None))
    if got is None or want is None:
        return (0.0, None) if got is want else (math.inf, "a slot is empty that should not be, or the reverse")
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or got.dtype.kind != want.dtype.kind:
        return math.inf, f"it gave {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    agree = (got == want) | ((got != got) & (want != want))
    if agree.all():
        return 0.0, None
    with np.errstate(all="ignore"):
        gaps = np.where(agree, 0, np.abs(got.astype(np.float64) - want))
        gaps = np.where(np.isnan(gaps), np.inf, gaps) / max(np.abs(want[np.isfinite(want)]).max(initial=0), 1e-30)
    where = np.unravel_index((gaps if want.dtype.kind == "f" else ~agree).argmax(), want.shape)
    is_close = want.dtype.kind == "f" and gaps.max() <= tolerance
    problem = None if is_close else f"at {list(map(int, where))} it gave {got[where]}, not {want[where]}"
    return float(gaps.max()), problem


def check(target: str, *, ops: Iterable[str] = (), kernel: str | None = None) -> list[Report]:
    """Run the conformance cases, or those of some `ops`, on every kernel of a target that takes them."""
    context, wanted = Context(target), set(ops)
    harness = Arena(Place(context.target), context=context)
    cases = [case for case in conformance_cases() if not wanted or case.param.op in wanted]
    return [report for case in cases for report in harness.run_all(case, kernel)]


def single_op(param: Param, *operands: TensorType | np.ndarray) -> Model:
    """A model of one op, for `Predictor`. A type is an input, and an array is a constant."""
    b = GraphBuilder()
    values = [b.input(x) if isinstance(x, TensorType) else b.constant(x) for x in operands]
    with b.source(param.op):
        results = b.apply_all(param, *values)
    inputs = [Port(f"x{i}", value) for i, value in enumerate(values) if not value.is_constant]
    return b.model(inputs, [Port(f"y{i}", value) for i, value in enumerate(results)])
