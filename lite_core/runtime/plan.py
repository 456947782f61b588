"""A graph as a list of steps, which pass tensors to each other through slots."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.cancellation import open_scopes, raise_if_cancelled
from lite_core.graph import Graph, Value
from lite_core.runtime.frame import Frame, Slots, Step
from lite_core.runtime.segment import Segment
from lite_core.runtime.steps import EagerStep, ShapeCheck


class Plan:
    def __init__(self, graph: Graph, steps: Sequence[Step], constants: Slots, *, is_in_loop: bool) -> None:
        """A slot is emptied after its last use. In a loop only eager results are, since later steps reuse the rest."""
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.constants = constants
        self.input_check: ShapeCheck | None = None
        """For a model's own graph, the check that needs only the inputs' shapes. `run` leaves it to the caller."""
        if steps and isinstance(steps[0], ShapeCheck) and not graph.is_body:
            self.input_check, steps = steps[0], steps[1:]
        self.steps = steps
        segments = (step for step in steps if isinstance(step, Segment))
        self.owners = {value: owner for segment in segments for value, owner in segment.new_results.items()}
        """For each value that a segment gives in new memory, the value that owns the memory. Views share an owner."""

        kept = {*graph.outputs, *constants}
        eager = {value for step in steps if isinstance(step, EagerStep) for value in step.node.outputs}
        last_use = {value: i for i, step in enumerate(steps) for value in step.uses}
        self.schedule: list[tuple[Step, list[Value]]] = [(step, []) for step in steps]
        """Each step, with the slots to empty after it."""
        for value, i in last_use.items():
            if value not in kept and (value in eager or not is_in_loop):
                self.schedule[i][1].append(value)

    def run(self, frame: Frame, slots: Slots) -> None:
        """`slots` must hold the constants and the inputs, and `frame.sizes` the sizes in the inputs' shapes."""
        if is_in_scope := open_scopes.get():
            raise_if_cancelled()
        for step, dead in self.schedule:
            step.run(frame, slots)
            if is_in_scope:
                raise_if_cancelled()
            for value in dead:
                slots.pop(value, None)
