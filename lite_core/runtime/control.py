"""The steps for `if` and `while`, which run nested plans."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from lite_core._limits import limits
from lite_core.backend import Program
from lite_core.backend.tensor import Tensor, TensorArray, wrap
from lite_core.blame import blame
from lite_core.cancellation import open_scopes, raise_if_cancelled
from lite_core.errors import InputError, LimitError
from lite_core.graph import Node, Value
from lite_core.runtime.frame import Frame, Slots
from lite_core.runtime.plan import Plan
from lite_core.runtime.steps import CaptureMismatch, axes_with, capture_value, read_axes
from lite_core.sizes.evaluate import substitute, symbols_of
from lite_core.types import ArrayType

_STEPS_WORTH_A_CAPTURE = 8


def _holds(condition: Tensor) -> bool:
    return bool(condition.memory[0] if condition.device.in_host_memory else condition.numpy().item())


class Branch:
    """The side that is taken runs in the enclosing graph's slots, so it can write to the caller's outputs."""

    def __init__(self, node: Node, then: Plan, otherwise: Plan) -> None:
        ports = [value for side in (then, otherwise) for value in (*side.inputs, *side.outputs)]
        self.uses = [*node.inputs, *(value for value in ports if not value.is_constant)]
        self._condition, *captured = node.inputs
        self.bodies = then, otherwise
        self._sides = {
            taken: (side, list(zip(side.inputs, operands)), list(zip(node.outputs, side.outputs)))
            for taken, side, operands in ((True, then, captured), (False, otherwise, captured[len(then.inputs) :]))
        }
        self._new_axes = axes_with(node.outputs, node.defines)

    def run(self, frame: Frame, slots: Slots) -> None:
        side, inputs, outputs = self._sides[_holds(slots[self._condition])]
        if frame.capture is not None:
            capture_value(frame, slots[self._condition].numpy(copy=False))
        slots.update(side.constants)
        for inner, outer in inputs:
            slots[inner] = slots[outer]
        side.run(frame, slots)
        for outer, inner in outputs:
            slots[outer] = slots[inner]
        read_axes(self._new_axes, slots, frame.sizes)


class _ScanOutput:
    """The rows that a loop's steps give for one value, in a host buffer whose capacity grows geometrically."""

    def __init__(self, value: Value, label: str) -> None:
        self.value, self._label = value, label
        self.buffer = bytearray()
        self.row_shape: tuple[int, ...] | None = None
        self.most_rows = 0

    def append(self, row: Tensor, count: int) -> None:
        """Add the row that makes `count` in all."""
        if self.row_shape is None:
            self.row_shape = row.shape
            self.most_rows = limits.most_elements(row.dtype.itemsize) // (math.prod(row.shape) or 1)
        elif row.shape != self.row_shape:
            raise InputError(f"{self._label}: steps of shapes {self.row_shape} and {row.shape} cannot be joined")
        if count > self.most_rows:
            limits.check_elements(count * math.prod(row.shape), (count, *row.shape))
            limits.check_memory(count * row.nbytes)
        self.buffer.extend(row.numpy(copy=False).data)


class _LoopState:
    """The slots of every second step. With two of these, a step writes over the results of the last step but one."""

    def __init__(self, invariants: Slots) -> None:
        self.slots = invariants.copy()
        self.index = wrap(np.zeros((), np.int64))
        self.counter = _data(self.index)
        self.capture: list[Callable[[], None]] | None = None


class Loop:
    """Runs the body's plan for each step, or replays a capture of it while the steps differ only in their data.

    `allocated` are the values that segments in the body allocate memory for.
    """

    def __init__(self, node: Node, body: Plan, allocated: Sequence[Value]) -> None:
        self.uses = node.inputs
        self.bodies = [body]
        self._node, self._body = node, body
        count = len(node.outputs) - node.param.scan_outputs
        self._index, *inputs = body.inputs
        self._condition, *outputs = body.outputs
        self._carried_in, self._captured = inputs[:count], inputs[count:]
        self._carried_out, self._scanned = outputs[:count], outputs[count:]
        self._varying_axes = axes_with(self._carried_in, node.bodies[0].defines)
        self._new_axes = axes_with(node.outputs, node.defines)
        # These may share the memory of the step's inputs, as when two values swap or a branch leaves one as it is.
        tensors = [value for value in self._carried_out if not isinstance(value.type, ArrayType)]
        self._passed_on = [value for value in tensors if not (value in body.owners or value.is_constant)]
        self._reused = [self._index, *allocated]

    def run(self, frame: Frame, slots: Slots) -> None:
        condition, trips, *operands = (slots[value] for value in self.uses)
        carried = operands[: len(self._carried_in)]
        invariants = self._body.constants | dict(zip(self._captured, operands[len(carried) :]))
        scans = [_ScanOutput(value, self._node.label) for value in self._scanned]
        state, other = _LoopState(invariants), _LoopState(invariants)
        step, stop, most_steps = 0, trips.numpy(copy=False).item(), limits.loop_steps
        # Two steps from `capture_from` on are captured. The pause doubles while captures do not pay.
        capture_from, pause = 1, 1
        while step < stop and _holds(condition):
            if step >= most_steps:
                most_steps = self._most_steps(step, [*frame.inputs, *operands])
            state, other = other, state
            self._run_step(frame, state, step, carried, captures=step >= capture_from)
            step += 1
            for scan in scans:
                scan.append(state.slots[scan.value], step)
            if self._passed_on and self._would_overwrite(other, state):
                other = _LoopState(invariants)
            if step == capture_from + 2:
                steps = range(step, min(stop, most_steps, *(scan.most_rows for scan in scans)))
                replayed = self._replay(steps, other, state, scans) if self._are_a_cycle(other, state) else 0
                state, other = (other, state) if replayed % 2 else (state, other)
                step, pause = step + replayed, 1 if replayed >= _STEPS_WORTH_A_CAPTURE else 2 * pause
                capture_from = step + pause
            condition, carried = state.slots[self._condition], [state.slots[value] for value in self._carried_out]
        frame.capture = None  # an enclosing loop cannot replay this one
        slots.update(zip(self._node.outputs, carried))
        for value, scan in zip(self._node.outputs[len(carried) :], scans):
            shape = self._empty_shape(value, frame) if scan.row_shape is None else (step, *scan.row_shape)
            slots[value] = wrap(np.ndarray(shape, value.dtype, scan.buffer))
        read_axes(self._new_axes, slots, frame.sizes)

    def _run_step(
        self, frame: Frame, state: _LoopState, step: int, carried: Sequence[Tensor | TensorArray], *, captures: bool
    ) -> None:
        slots = state.slots
        state.counter[0], slots[self._index] = step, state.index
        slots.update(zip(self._carried_in, carried))
        read_axes(self._varying_axes, slots, frame.sizes)
        frame.capture = [] if captures else None
        self._body.run(frame, slots)
        state.capture = frame.capture

    def _would_overwrite(self, following: _LoopState, last: _LoopState) -> bool:
        """Whether the following step would write to memory that still holds a loop-carried value."""
        reused = {id(following.slots[value].memory) for value in self._reused if value in following.slots}
        return not reused.isdisjoint([id(getattr(last.slots[value], "memory", None)) for value in self._passed_on])

    def _are_a_cycle(self, first: _LoopState, second: _LoopState) -> bool:
        """Whether the loop goes on after two captured steps, the second of which wrote where the first read."""
        if first.capture is None or second.capture is None or not _holds(second.slots[self._condition]):
            return False
        pairs = [(first.slots[old], second.slots[new]) for old, new in zip(self._carried_in, self._carried_out)]
        return all(a is b or (_place(a) and _place(a) == _place(b)) for a, b in pairs)

    def _replay(self, steps: range, first: _LoopState, second: _LoopState, scans: Sequence[_ScanOutput]) -> int:
        """Replay the two captures by turns, and return the number of steps that were completed."""
        turns = []
        for state in (first, second):
            calls = [*(state.capture or ()), *([raise_if_cancelled] if open_scopes.get() else ())]
            calls += [functools.partial(scan.buffer.extend, _data(state.slots[scan.value])) for scan in scans]
            turns.append((state.counter, calls, _data(state.slots[self._condition])))
        for step, (counter, calls, condition) in zip(steps, itertools.cycle(turns)):
            counter[0] = step
            try:
                for call in calls:
                    call()
            except CaptureMismatch:  # the step has changed nothing that the plan needs to run it again
                return step - steps.start
            except Exception as error:
                program = getattr(call.func, "__self__", None) if isinstance(call, functools.partial) else None
                if isinstance(program, Program):
                    blame(error, program.plugin_name, "replay")
                raise
            if not condition[0]:
                return step + 1 - steps.start
        return len(steps)

    def _most_steps(self, step: int, operands: Sequence[Tensor | TensorArray]) -> int:
        """A loop over an axis of its input ends when that does, so the longest axis is added to the limit."""
        shapes = (x.shape if isinstance(x, Tensor) else [len(x)] for x in operands)
        most = limits.loop_steps + max((size for shape in shapes for size in shape), default=0)
        if step >= most:
            raise LimitError(f"{self._node.label}: still looping after {step:,} steps (limits.loop_steps)")
        return most

    def _empty_shape(self, scanned: Value, frame: Frame) -> tuple[int, ...]:
        """A scan output's shape after no steps. The sizes that only a step could tell are zero."""
        sizes, unknown = symbols_of(scanned.shape), set(self._node.defines)
        return substitute(scanned.shape, {n: 0 if n in unknown else frame.sizes[n] for n in sizes})


def _place(value: Tensor | TensorArray) -> tuple[object, ...] | None:
    return (id(value.memory), value.shape, value.dtype) if isinstance(value, Tensor) else None


def _data(tensor: Tensor) -> memoryview:
    """The elements in a row. Python reads and writes one of them faster here than in a NumPy array."""
    return tensor.numpy(copy=False).reshape(-1).data
