"""The test harness: running one op's kernels against a baseline."""

from __future__ import annotations

import math

import attrs
import numpy as np

from lite_core.backend.tensor import Tensor, TensorArray
from lite_core.context import Context
from lite_core.errors import LiteError, PlacementError
from lite_core.graph.nodes import as_tuple
from lite_core.registry import KernelHandle, KernelRegistry
from lite_core.testing.cases import Case
from lite_core.testing.comparison import compare
from lite_core.testing.guards import guarded
from lite_core.types import Place


@attrs.frozen
class Report:
    case: str
    kernel: str
    worst_difference: float
    """Relative to the largest expected magnitude. Infinite if the kernel failed or gave the wrong shape."""
    problem: str | None = None
    plugin: str = ""
    """The plugin that gave the kernel, or the pass or device that `kernel` names instead."""

    @property
    def passed(self) -> bool:
        return self.problem is None

    def __str__(self) -> str:
        outcome = self.problem or f"passed, within {self.worst_difference:.1e}"
        return f'{self.case} by {self.kernel} of plugin "{self.plugin}": {outcome}'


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
            return Report(str(case), handle.name, math.inf, str(error), handle.plugin)
        if any(np.asarray(a).tobytes() != np.asarray(b).tobytes() for a, b in zip(inputs, case.inputs)):
            return Report(str(case), handle.name, math.inf, "it changed an input", handle.plugin)
        worst, problem = compare(as_tuple(results), case.expected(), case.tolerance)
        return Report(str(case), handle.name, worst, problem, handle.plugin)
