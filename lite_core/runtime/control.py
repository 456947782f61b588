"""The steps for `if` and `while`, which run nested plans."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lite_core._limits import limits
from lite_core.backend.tensor import Tensor, TensorArray, wrap
from lite_core.errors import InputError, LimitError
from lite_core.graph import Node, Value
from lite_core.runtime.frame import Frame, Slots
from lite_core.runtime.plan import Plan
from lite_core.runtime.steps import axes_with, read_axes
from lite_core.sizes.evaluate import substitute


def _holds(condition: Tensor) -> bool:
    return bool(condition.memory[0] if condition.device.in_host_memory else condition.numpy().item())


class Branch:
    """The side that is taken runs in the enclosing graph's slots, so it can write to the caller's outputs."""

    def __init__(self, node: Node, then: Plan, otherwise: Plan) -> None:
        ports = [value for side in (then, otherwise) for value in (*side.inputs, *side.outputs)]
        self.uses = [*node.inputs, *(value for value in ports if not value.is_constant)]
        self._condition, *captured = node.inputs
        self._sides = {
            taken: (side, list(zip(side.inputs, operands)), list(zip(node.outputs, side.outputs)))
            for taken, side, operands in ((True, then, captured), (False, otherwise, captured[len(then.inputs) :]))
        }
        self._new_axes = axes_with(node.outputs, node.defines)

    def run(self, frame: Frame, slots: Slots) -> None:
        side, inputs, outputs = self._sides[_holds(slots[self._condition])]
        slots.update(side.constants)
        for inner, outer in inputs:
            slots[inner] = slots[outer]
        side.run(frame, slots)
        for outer, inner in outputs:
            slots[outer] = slots[inner]
        read_axes(self._new_axes, slots, frame.sizes)


class _ScanOutput:
    """What every step of a loop gives for one value, in a host buffer whose capacity grows geometrically."""

    def __init__(self, value: Value, label: str) -> None:
        self.value, self._label = value, label
        self.buffer = bytearray()
        self.row_shape: tuple[int, ...] | None = None

    def append(self, row: Tensor, count: int) -> None:
        """Add the row that makes `count` in all."""
        if row.shape != self.row_shape:
            if self.row_shape is not None:
                shapes = f"{list(self.row_shape)} and {list(row.shape)}"
                raise InputError(f"{self._label}: its steps give shapes {shapes}, which cannot be joined")
            self.row_shape, self.most_rows = (
                row.shape,
                limits.most_elements(row.dtype.itemsize) // (math.prod(row.shape) or 1),
            )
        if count > self.most_rows:
            limits.check_elements(count * math.prod(row.shape), (count, *row.shape))
            limits.check_memory(count * row.nbytes)
        self.buffer.extend(row.numpy(copy=False).data)


class _Workspace:
    """The slots in which a loop runs every second step, so that a step writes over the results of the last but one."""

    def __init__(self, shared: Slots) -> None:
        self.slots = shared.copy()
        self.counter = np.zeros((), np.int64)
        self.index = wrap(self.counter)
        self.replay: Callable[[], None] | None = None
        """The body's one launch with all its memories, once those are the same on every further step."""


class Loop:
    def __init__(self, node: Node, body: Plan) -> None:
        self.uses = node.inputs
        self._node, self._body = node, body
        count = len(node.outputs) - node.param.scan_outputs
        self._index, self._carried_in, self._captured = (
            body.inputs[0],
            body.inputs[1 : 1 + count],
            body.inputs[1 + count :],
        )
        self._going, self._carried_out, self._scanned = (
            body.outputs[0],
            body.outputs[1 : 1 + count],
            body.outputs[1 + count :],
        )
        self._passed_on = [value for value in self._carried_out if not (value in body.owners or value.is_constant)]
        self._varying_axes = axes_with(self._carried_in, node.bodies[0].defines)
        self._new_axes = axes_with(node.outputs, node.defines)
        segment = body.only_segment
        self._segment = segment if segment and segment.device.in_host_memory and not self._passed_on else None

    def run(self, frame: Frame, slots: Slots) -> None:
        going, trips, *operands = (slots[value] for value in self.uses)
        carried = operands[: len(self._carried_in)]
        shared = self._body.constants | dict(zip(self._captured, operands[len(carried) :]))
        scans = [_ScanOutput(value, self._node.label) for value in self._scanned]
        this, other = _Workspace(shared), _Workspace(shared)
        step, stop, most_steps = 0, trips.numpy(copy=False).item(), limits.loop_steps
        while step < stop and _holds(going):
            if step >= most_steps:
                most_steps = self._most_steps(step, [*frame.inputs, *operands])
            this, other = other, this
            if this.replay and other.replay and (end := _replay_end(scans, min(stop, most_steps))) > step:
                first, step = step, self._replay_steps(this, other, scans, range(step, end))
                this, other = (this, other) if (step - first) % 2 else (other, this)
            else:
                self._run_step(frame, this, step, carried)
                step += 1
                for scan in scans:
                    scan.append(this.slots[scan.value], step)
                if self._passed_on and self._keeps_any_of(carried, this.slots):
                    other = _Workspace(shared)  # the next step must not write over a value that is still carried
            going, carried = this.slots[self._going], [this.slots[value] for value in self._carried_out]
        outputs = self._node.outputs
        slots.update(zip(outputs, carried))
        for value, scan in zip(outputs[len(carried) :], scans):
            slots[value] = self._stacked(frame, value, scan, step)
        read_axes(self._new_axes, slots, frame.sizes)

    def _run_step(
        self, frame: Frame, workspace: _Workspace, step: int, carried: Sequence[Tensor | TensorArray]
    ) -> None:
        slots = workspace.slots
        workspace.counter[()] = step
        slots[self._index] = workspace.index
        slots.update(zip(self._carried_in, carried))
        read_axes(self._varying_axes, slots, frame.sizes)
        self._body.run(frame, slots)
        # The first step reads the loop's operands. Later ones read the other workspace, whose memories stay the same.
        if self._segment and step and frame.timings is None and self._keeps_shapes(slots):
            workspace.replay = self._segment.launcher(frame, slots)

    def _keeps_shapes(self, slots: Slots) -> bool:
        return all(slots[old].shape == slots[new].shape for old, new in zip(self._carried_in, self._carried_out))

    def _keeps_any_of(self, carried: Sequence[Tensor | TensorArray], slots: Slots) -> bool:
        for value in self._passed_on:
            if isinstance(result := slots[value], Tensor):
                for earlier in carried:
                    if isinstance(earlier, Tensor) and earlier.memory is result.memory:
                        return True
        return False

    def _replay_steps(self, first: _Workspace, second: _Workspace, scans: Sequence[_ScanOutput], steps: range) -> int:
        """Run steps that differ in nothing but their data. Returns the number of the next one."""

        def prepared(workspace: _Workspace) -> tuple[memoryview, list[Any], memoryview]:
            def data(value: Value) -> memoryview:
                return workspace.slots[value].numpy(copy=False).reshape(-1).data

            appends = [functools.partial(scan.buffer.extend, data(scan.value)) for scan in scans]
            return data(self._index), [workspace.replay, *appends], data(self._going)

        for step, (counter, calls, going) in zip(steps, itertools.cycle([prepared(first), prepared(second)])):
            counter[0] = step
            for call in calls:
                call()
            if not going[0]:
                return step + 1
        return steps.stop

    def _most_steps(self, step: int, operands: Sequence[Tensor | TensorArray]) -> int:
        """A loop over an axis of its input ends when that does, so the longest axis is added to the limit."""
        shapes = (x.shape if isinstance(x, Tensor) else [len(x)] for x in operands)
        most = limits.loop_steps + max((size for shape in shapes for size in shape), default=0)
        if step >= most:
            raise LimitError(f"{self._node.label}: still looping after {step:,} steps (limits.loop_steps)")
        return most

    def _stacked(self, frame: Frame, value: Value, scan: _ScanOutput, steps: int) -> Tensor:
        if scan.row_shape is not None:
            return wrap(np.ndarray((steps, *scan.row_shape), value.dtype, scan.buffer))
        return wrap(np.empty(substitute(value.shape, frame.sizes | dict.fromkeys(self._node.defines, 0)), value.dtype))


def _replay_end(scans: Sequence[_ScanOutput], stop: int) -> int:
    return min([stop, *(scan.most_rows for scan in scans)])
