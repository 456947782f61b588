"""Running a plan one kernel at a time, each in memory of its own and against its own op's reference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from lite_core.backend import Kernel, View
from lite_core.backend.memory import BYTE, as_array, as_bytes
from lite_core.backend.tensor import Tensor
from lite_core.backend.weights import weight_tensor
from lite_core.errors import LiteError
from lite_core.graph import Node, Value
from lite_core.graph.nodes import run_reference
from lite_core.runtime.arena_planner import Block
from lite_core.runtime.arenas import Arenas
from lite_core.runtime.control import Branch, Loop
from lite_core.runtime.frame import Frame, Slots, Step
from lite_core.runtime.plan import Plan
from lite_core.runtime.segment import Segment
from lite_core.runtime.steps import EagerStep
from lite_core.signals import raise_if_from_signal
from lite_core.sizes.evaluate import substitute
from lite_core.testing.comparison import Tally
from lite_core.testing.guards import POISON, Guards
from lite_core.types import TensorType

Operands = Mapping[Node, Sequence[Value | np.ndarray]]
"""Each node's inputs before any kernel was prepared, with a copy of each constant."""


class KernelFailure(Exception):
    def __init__(self, kernel: Kernel, problem: str) -> None:
        super().__init__(problem)
        self.kernel = kernel


class Inspector:
    """Stands in for a plan's steps. It raises `KernelFailure` for the first kernel that goes wrong."""

    def __init__(self, guards: Guards, operands: Operands, tolerance: float) -> None:
        self.guards, self.operands = guards, operands
        self.tallies: dict[Value, Tally] = defaultdict(lambda: Tally(tolerance))
        self.has_run: dict[Kernel, None] = {}

    @contextmanager
    def inspecting(self, model_plan: Plan) -> Iterator[None]:
        def inspected(step: Step) -> Step:
            if isinstance(step, Segment):
                return _Steps([_Inspected(self, kernel, Segment([kernel], step.device)) for kernel in step.kernels])
            return _Inspected(self, step.kernel, step) if isinstance(step, EagerStep) else step

        with _replacing_steps(model_plan, inspected):
            yield


@contextmanager
def joined_up_to(model_plan: Plan, last: Kernel) -> Iterator[None]:
    """Run each kernel by itself, apart from `last` and those before it in its segment, which stay one program."""

    def split(step: Step) -> Step:
        if not isinstance(step, Segment):
            return step
        count = step.kernels.index(last) + 1 if last in step.kernels else 1
        groups = step.kernels[:count], *([kernel] for kernel in step.kernels[count:])
        return _Steps([Segment(kernels, step.device) for kernels in groups])

    with _replacing_steps(model_plan, split):
        yield


@contextmanager
def _replacing_steps(model_plan: Plan, replace: Callable[[Step], Step]) -> Iterator[None]:
    schedules = {plan: plan.schedule for plan in _nested(model_plan)}
    for plan, schedule in schedules.items():
        plan.schedule = [(replace(step), dead) for step, dead in schedule]
    try:
        yield
    finally:
        for plan, schedule in schedules.items():
            plan.schedule = schedule


def _nested(plan: Plan) -> Iterator[Plan]:
    yield plan
    for step in plan.steps:
        for body in step.bodies if isinstance(step, Branch | Loop) else ():
            yield from _nested(body)


class _Steps:
    """The parts of a segment."""

    def __init__(self, parts: Sequence[Segment | _Inspected]) -> None:
        self._parts = parts
        self.uses = [value for part in parts for value in part.uses]

    def run(self, frame: Frame, slots: Slots) -> None:
        frame.capture = None
        for part in self._parts:
            slots.update({x: weight_tensor(x, part.device) for x in part.uses if x.is_constant and x not in slots})
            part.run(frame, slots)


class _Shifted(Segment):
    """One kernel whose inputs and results lie some way into their memory, as they do in an arena."""

    def _view(self, value: Value, step: int, blocks: dict[Value, Block]) -> View:
        view = super()._view(value, step, blocks)
        return View(view.type, view.region, self.device.alignment) if view.region else view

    def problem(self, frame: Frame, arrays: Mapping[Value, np.ndarray], tallies: Mapping[Value, Tally]) -> str | None:
        """`arrays` are the inputs, and the results that the kernel gave without the shift."""
        device, lead, slots = self.device, self.device.alignment, Slots()
        for value in self.uses:
            content = np.full(lead + arrays[value].nbytes, POISON, BYTE)
            if value in self.reads:
                content[lead:] = as_bytes(arrays[value])
            slots[value] = Tensor(arrays[value].shape, value.dtype, device, device.allocate(content.nbytes))
            device.write(slots[value].memory, content)
        self.run(frame, slots)
        for y in self.allocated:
            content = device.read(slots[y].memory, (lead + arrays[y].nbytes,), BYTE)
            results = as_array(content[lead:], arrays[y].shape, y.dtype), arrays[y]
            if problem := tallies[y].problem(*map(self.kernels[0].param.canonical, results)):
                return f"it ignores a view's offset. Where that is not zero, {problem}"
            if (content[:lead] != POISON).any():
                return "it wrote before the start of a result"
        return None


class _Inspected:
    def __init__(self, inspector: Inspector, kernel: Kernel, step: Segment | EagerStep) -> None:
        self._inspector, self._kernel, self._step = inspector, kernel, step
        self._node = kernel.node
        self.uses, self.device = step.uses, kernel.device
        self._last_results: list[tuple[Tensor, bytes]] = []
        is_recorded = isinstance(step, Segment) and not kernel.is_view(kernel.node)
        self._shifted = _Shifted([kernel], kernel.device) if is_recorded else None

    def run(self, frame: Frame, slots: Slots) -> None:
        self._inspector.has_run[self._kernel] = None
        try:
            problem = self._problem(frame, slots)
        except Exception as error:
            raise_if_from_signal(error)
            raise KernelFailure(self._kernel, describe(error)) from error
        if problem is not None:
            raise KernelFailure(self._kernel, problem)

    def _problem(self, frame: Frame, slots: Slots) -> str | None:
        node, guards, operands = self._node, self._inspector.guards, self._inspector.operands[self._node]
        tensors = {x: slots[x] for x in operands if isinstance(x, Value) and isinstance(slots[x], Tensor)}
        before = {x: np.array(tensor.numpy()) for x, tensor in tensors.items()}
        earlier = len(guards.memories)
        arenas, frame.arenas = frame.arenas, Arenas()  # so that scratch memory is fresh, and ends at a guard
        try:
            self._step.run(frame, slots)
        finally:
            frame.arenas = arenas
        results = {y: slots[y] for y in node.outputs if isinstance(slots.get(y), Tensor)}
        arrays = {y: np.array(tensor.numpy()) for y, tensor in results.items()}
        if problem := guards.problem([*guards.memories[earlier:], *(x.memory for x in (tensors | results).values())]):
            return problem
        for x, array in before.items():
            if slots[x].numpy().tobytes() != array.tobytes():
                return f"it changed input {node.inputs.index(x)}"
        if any(tensor.numpy().tobytes() != content for tensor, content in self._last_results):
            return "it wrote over the result of an earlier call. Each call must give new memory"
        if isinstance(self._step, EagerStep):
            self._last_results = [(results[y], array.tobytes()) for y, array in arrays.items()]
        inputs = [before.get(x) if isinstance(x, Value) else x for x in operands]
        for y, want in zip(node.outputs, _reference(node, inputs, frame)):
            if y in arrays and (
                problem := self._inspector.tallies[y].problem(*map(node.param.canonical, (arrays[y], want)))
            ):
                return problem
        shifted, self._shifted = self._shifted, None  # once is enough
        return shifted.problem(frame, before | arrays, self._inspector.tallies) if shifted else None


def _reference(node: Node, inputs: Sequence[np.ndarray | None], frame: Frame) -> list[np.ndarray]:
    """Empty for an op that only the whole model's results can judge."""
    arrays, types = [x for x in inputs if x is not None], [y.type for y in node.outputs]
    if len(arrays) < len(inputs) or not node.param.is_pure or not all(isinstance(kind, TensorType) for kind in types):
        return []
    try:
        return run_reference(substitute(node.param, dict(frame.sizes)), arrays, types)
    except NotImplementedError:
        return []


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, LiteError) else repr(error)
