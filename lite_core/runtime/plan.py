"""A placed graph as a list of steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lite_core._limits import limits
from lite_core.backend import EagerKernel, Kernel
from lite_core.backend.device import HOST, Device
from lite_core.backend.tensor import Tensor
from lite_core.backend.weights import weight_tensor
from lite_core.errors import LimitError
from lite_core.graph import Graph, Node, Value
from lite_core.runtime.blame import blamed
from lite_core.runtime.frame import Frame, Slots, Step
from lite_core.runtime.segment import Segment
from lite_core.runtime.steps import EagerStep, Gate, ReadSizes, bind_shapes
from lite_core.sizes import Size
from lite_core.sizes.evaluate import sizes_in, symbols_of
from lite_core.types import TensorType

DeviceOf = Callable[[Node], Device]


class Plan:
    def __init__(self, graph: Graph, device_of: DeviceOf) -> None:
        self._graph = graph
        self._constants: Slots = {}
        self.kept_memories: set[int] = set()
        """The `id` of each memory that outlives a call, here or in a nested plan, and so must not be handed out."""
        steps = self._schedule(device_of)
        self._keep_constants(graph.outputs, HOST)
        self.kept_memories.update(id(tensor.memory) for tensor in self._constants.values())
        last_reader = {value: i for i, step in enumerate(steps) for value in step.reads}
        spent: list[list[Value]] = [[] for _ in steps]
        for value, i in last_reader.items():
            if value not in graph.outputs:
                spent[i].append(value)
        self._steps = list(zip(steps, spent))

    @property
    def only_segment(self) -> Segment | None:
        """The segment that does all the work, if one does."""
        working = [step for step, _ in self._steps if not isinstance(step, Gate)]
        return working[0] if len(working) == 1 and isinstance(working[0], Segment) else None

    def run(self, frame: Frame, inputs: Sequence[Any]) -> list[Any]:
        """The sizes in the inputs' shapes must be in `frame.sizes` already."""
        slots = self._constants.copy()
        slots.update(zip(self._graph.inputs, inputs))
        for step, spent in self._steps:
            step.run(frame, slots)
            for value in spent:
                del slots[value]
        return [slots[value] for value in self._graph.outputs]

    def _schedule(self, device_of: DeviceOf) -> list[Step]:
        """Make segments as long as possible: a step that reads nothing from the open one runs before it."""
        gates = _Gates(self._graph)
        steps: list[Step] = gates.after(None)
        segment: dict[Node, Kernel] = {}

        def close_segment() -> None:
            if segment:
                device = device_of(next(iter(segment)))
                steps.append(Segment(list(segment.values()), device))
                self._keep_constants(steps[-1].reads, device)
                segment.clear()

        for node in self._graph.nodes:
            if node.kernel is not None and not issubclass(node.kernel, EagerKernel):
                if segment and next(iter(segment)).target != node.target:
                    close_segment()
                segment[node] = _prepared(node, device_of(node))
                continue
            if any(value.producer in segment for value in node.inputs):
                close_segment()
            steps.append(self._python_step(node, device_of))
            steps += gates.after(node)
        close_segment()
        return steps

    def _python_step(self, node: Node, device_of: DeviceOf) -> Step:
        if node.kernel is not None:
            kernel = _prepared(node, device_of(node))
            self._keep_constants(node.inputs, HOST if kernel.moves_inputs else kernel.device)
            return EagerStep(kernel)
        self._keep_constants(node.inputs, HOST)
        if not node.bodies:
            return ReadSizes(node)
        bodies = [Plan(body, device_of) for body in node.bodies]
        self.kept_memories.update(*(body.kept_memories for body in bodies))
        return _Branch(node, bodies) if node.op == "if" else _Loop(node, bodies[0])

    def _keep_constants(self, values: Sequence[Value], device: Device) -> None:
        for value in values:
            if value.is_constant and value not in self._constants:
                self._constants[value] = weight_tensor(value, device)


class _Gates:
    """Puts each check at the first point where its sizes are known."""

    def __init__(self, graph: Graph) -> None:
        self._checks = list(graph.checks.values())
        kinds = dict.fromkeys(value.type for node in graph.nodes for value in node.outputs)
        self._types = [kind for kind in kinds if isinstance(kind, TensorType) and not kind.is_static]
        self._unknown: set[Size] = {size for node in graph.nodes for size in node.defines}

    def after(self, node: Node | None) -> list[Step]:
        if node is not None:
            if not node.defines:
                return []
            self._unknown.difference_update(node.defines)
        checks, self._checks = self._ready_checks()
        types: list[TensorType] = []
        pending, self._types = self._types, []
        for kind in pending:
            (types if self._is_known(kind) else self._types).append(kind)
        return [Gate(checks, types)] if checks or types else []

    def _ready_checks(self) -> tuple[list[Any], list[Any]]:
        """Checks that follow a guard rest on its decision, so they wait for it."""
        ready, waiting = [], []
        is_behind_guard = False
        for entry in self._checks:
            if is_behind_guard or not self._is_known(entry[0]):
                waiting.append(entry)
                is_behind_guard |= entry[0].decision is not None
            else:
                ready.append(entry)
        return ready, waiting

    def _is_known(self, record: Any) -> bool:
        return not self._unknown or self._unknown.isdisjoint(symbols_of(sizes_in(record)))


def _prepared(node: Node, device: Device) -> Any:
    assert node.kernel is not None
    try:
        return node.kernel(node, device)
    except Exception as error:
        raise blamed(error, node) from error


def _holds(condition: Any) -> bool:
    return bool(condition.numpy(copy=False).item())


def _deliver(node: Node, results: Sequence[Any], frame: Frame, slots: Slots) -> None:
    bind_shapes(node.outputs, results, node.defines, frame.sizes)
    slots.update(zip(node.outputs, results))


class _Branch:
    def __init__(self, node: Node, bodies: Sequence[Plan]) -> None:
        self.reads = node.inputs
        self._node = node
        split = 1 + len(node.bodies[0].inputs)
        self._sides = {True: (bodies[0], node.inputs[1:split]), False: (bodies[1], node.inputs[split:])}

    def run(self, frame: Frame, slots: Slots) -> None:
        body, inputs = self._sides[_holds(slots[self.reads[0]])]
        _deliver(self._node, body.run(frame, [slots[value] for value in inputs]), frame, slots)


class _Loop:
    def __init__(self, node: Node, body: Plan) -> None:
        self.reads = node.inputs
        self._node = node
        self._body = body

    def run(self, frame: Frame, slots: Slots) -> None:
        [graph] = self._node.bodies
        condition, *rest = (slots[value] for value in self.reads)
        carried, captured = rest[: len(self._node.outputs)], rest[len(self._node.outputs) :]

        @functools.cache
        def longest_axis() -> int:
            """A loop over an input is as finite as that is."""
            shapes = (x.shape if isinstance(x, Tensor) else [len(x)] for x in (*frame.inputs, *rest))
            return max((size for shape in shapes for size in shape), default=0)

        steps = 0
        while _holds(condition):
            if steps >= limits.loop_steps and steps >= limits.loop_steps + longest_axis():
                raise LimitError(f"{self._node.label}: still looping after {steps:,} steps (limits.loop_steps)")
            steps += 1
            bind_shapes(graph.inputs, carried, graph.defines, frame.sizes)
            condition, *carried = self._body.run(frame, [*carried, *captured])
        _deliver(self._node, carried, frame, slots)
