"""`lite check`: every case and model, on every kernel of a target that takes it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lite_core import plugins
from lite_core.backend import Kernel
from lite_core.backend.device import Device
from lite_core.backend.tensor import TensorArray
from lite_core.blame import blaming
from lite_core.context import Context, find_target
from lite_core.errors import LiteError, PlacementError, PluginError, ShapeError
from lite_core.testing.cases import Case, conformance_cases
from lite_core.testing.harness import Arena, Report
from lite_core.testing.judging import Failure, Judge
from lite_core.testing.models import model_trials
from lite_core.testing.trials import Trial, with_fixed_axes, with_open_axes
from lite_core.types import Place


class Reports(list[Report]):
    """A report for each kernel in each case that ran, and what was left out."""

    def __init__(self) -> None:
        super().__init__()
        self.skipped: dict[str, str] = {}
        """Each case that did not run, and why."""
        self.unreached: dict[str, str] = {}
        """Each kernel that no case reached, and why."""


def check(target: str | Context, *, ops: Iterable[str] = (), kernel: str | None = None) -> Reports:
    """Check a target's kernels and passes, or only the kernels for some `ops`, or the one of this class name."""
    return _Check(target if isinstance(target, Context) else Context(target), set(ops), kernel).run()


class _Check:
    def __init__(self, context: Context, ops: set[str], name: str | None) -> None:
        self._context, self._ops, self._name = context, ops, name
        self._is_whole = not ops and name is None
        self._kernels = list(filter(self._is_wanted, plugins.installed().kernels(find_target(context.target))))
        self._reports = Reports()
        self._reached: set[type[Kernel]] = set()
        self._blocked: set[type[Kernel]] = set()
        self._refusals: dict[type[Kernel], str] = {}

    def run(self) -> Reports:
        device, reports = self._context.device, self._reports
        for mistake in plugins.installed().mistakes:
            if mistake.target == device.target and self._is_wanted(mistake.kernel):
                reports.append(
                    Report("loading", mistake.kernel.__name__, math.inf, f"it {mistake.problem}", mistake.plugin)
                )
        if problem := _memory_problem(device):
            reports.append(Report("copying memory", type(device).__name__, math.inf, problem, device.plugin_name))
            return reports  # no kernel's results could be trusted
        for case in self._cases():
            self._run_case(case)
        for trial in model_trials():
            self._run_model(trial)
        for kernel in self._kernels:
            if kernel not in self._reached:
                reports.unreached[f'{kernel.__name__} of plugin "{kernel.plugin_name}"'] = self._why_unreached(kernel)
        return reports

    def _is_wanted(self, kernel: type[Kernel]) -> bool:
        return self._name in (None, kernel.__name__) and (not self._ops or bool({"*", *self._ops} & set(kernel.ops)))

    def _cases(self) -> Iterator[Case]:
        cases = dict.fromkeys(conformance_cases())
        for kernel in self._kernels:
            with blaming(kernel.plugin_name, f"kernel {kernel.__name__}.check_cases"):
                for case in kernel.check_cases():
                    if not isinstance(case, Case):
                        raise PluginError(f"it gave {case!r}, not a testing.Case")
                    cases[case] = None
        return (case for case in cases if not self._ops or case.param.op in self._ops)

    def _run_case(self, case: Case) -> None:
        kernels = [kernel for kernel in self._kernels if {case.param.op, "*"} & set(kernel.ops)]
        if self._name is not None and not kernels:
            return
        if case.out is not None or any(isinstance(x, TensorArray) for x in case.inputs):
            return self._launch(case, kernels)
        for make, weights in ((with_fixed_axes, ()), (with_open_axes, case.constants)):
            trial_for = functools.cache(functools.partial(make, case))
            refusals = {}
            for kernel in kernels:
                trial = trial_for(frozenset((*weights, *kernel.constants)))
                if trial is not None and (reason := self._run_pinned(trial, kernel)):
                    refusals[kernel] = reason
            self._refusals = refusals | self._refusals
            if len(refusals) == len(kernels) and (trial := trial_for(frozenset(weights))):
                reasons = "; ".join(f"{kernel.__name__} refuses ({reason})" for kernel, reason in refusals.items())
                if self._name is not None or not self._run_as_parts(trial):
                    self._reports.skipped[trial.name] = reasons or "there is no kernel for the op"

    def _launch(self, case: Case, kernels: list[type[Kernel]]) -> None:
        """A model takes and gives only tensors, so a case with tensor arrays goes through the kernel's handle."""
        for kernel in kernels:
            if reports := Arena(Place(self._context.target), context=self._context).run_all(case, kernel.__name__):
                self._reports += reports
                self._reached.add(kernel)

    def _run_pinned(self, trial: Trial, kernel: type[Kernel]) -> str | None:
        """Returns the kernel's refusal, if it does not take the trial."""
        judge = Judge(trial, self._context, kernel, optimize=False)
        try:
            if reason := judge.refusal(kernel):
                return reason
            self._judge(judge, [kernel])
        except PlacementError as error:
            return str(error).splitlines()[0]
        except (PluginError, ShapeError) as error:
            self._fail(trial, Failure(kernel, str(error)))
        return None

    def _run_as_parts(self, trial: Trial) -> bool:
        """Whether the target runs the op as simpler ones."""
        try:
            return self._judge(Judge(trial, self._context, None, optimize=False, strict=True), self._kernels)
        except PlacementError:
            return False

    def _run_model(self, trial: Trial) -> None:
        pinned = next(iter(self._kernels), None) if self._name is not None else None
        if not self._judge(Judge(trial, self._context, pinned, optimize=True), self._kernels) and self._is_whole:
            self._reports.skipped[trial.name] = "there is no kernel for any of its ops"

    def _judge(self, judge: Judge, wanted: Sequence[type[Kernel]]) -> bool:
        """Whether the trial ran."""
        if failure := judge.failure(wanted):
            self._fail(judge.trial, failure)
            self._blocked.update(judge.used)
            return True
        kernels = [kernel for kernel in judge.used if kernel in wanted]
        self._reports += [
            Report(judge.trial.name, k.__name__, judge.worst_difference, None, k.plugin_name) for k in kernels
        ]
        self._reached.update(kernels)
        return bool(kernels)

    def _fail(self, trial: Trial, failure: Failure) -> None:
        """A check of some kernels does not fail for another kernel, or for another plugin's pass."""
        culprit, device = failure.culprit, self._context.device
        if isinstance(culprit, type):
            name, plugin, is_wanted = culprit.__name__, culprit.plugin_name, culprit in self._kernels
            self._reached.add(culprit)
        else:
            name, plugin = (f"pass {culprit.name}", culprit.plugin) if culprit else (device.target, device.plugin_name)
            is_wanted = any(kernel.plugin_name == plugin for kernel in self._kernels)
        if self._is_whole or is_wanted:
            problem = failure.problem.removeprefix(f'plugin "{plugin}": ')
            self._reports.append(Report(trial.name, name, math.inf, problem, plugin))
        else:
            self._reports.skipped[trial.name] = f'{name} of plugin "{plugin}" failed first'

    def _why_unreached(self, kernel: type[Kernel]) -> str:
        if kernel in self._blocked:
            return "something else failed in each case that has it"
        if kernel in self._refusals:
            return f"it refused every case. The first time: {self._refusals[kernel]}"
        return f"no case has {', '.join(kernel.ops)}, even after the target's passes. Give it `check_cases`"


def _memory_problem(device: Device) -> str | None:
    """Whether `write`, `read` and `copy` move the bytes that they should, and keep no array of the caller's."""
    content = np.arange(100, dtype=np.int32)
    try:
        with blaming(device.plugin_name, "copying memory"):
            first, second, given = device.allocate(content.nbytes + 12), device.allocate(content.nbytes), content.copy()
            device.write(first, given)
            given[:] = 0
            taken = device.read(first, content.shape, content.dtype)
            if not np.array_equal(taken, content):
                return "`read` does not give what `write` was given, once the caller has changed its array"
            device.copy(second, first, content.nbytes)
            device.write(first, given)
            if not np.array_equal(taken, content):
                return "`read` gives a view of the memory, which a later `write` changes. It must give a copy"
            if not np.array_equal(device.read(second, content.shape, content.dtype), content):
                return "`copy` does not leave the source's bytes in memory of their own"
    except LiteError as error:
        return str(error)
    return None
