"""Branches and loops."""

from collections.abc import Callable, Sequence

import numpy as np

from lite_core import ModelError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim, equal
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import flipped
from lite_onnx.arguments import Ints, Item, Subgraph, as_value
from lite_onnx.converters.common import scalar
from lite_onnx.converters.registry import converts

_Step = Callable[..., Sequence[Item]]


@converts("If")
def branch(b: GraphBuilder, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    condition = b.condition(condition)
    if condition.scalar is not None:  # a sequence then stays a list
        return tuple(then_branch() if condition.scalar else else_branch())
    return b.branch(
        condition,
        lambda: [as_value(b, item) for item in then_branch()],
        lambda: [as_value(b, item) for item in else_branch()],
    )


def _repeat(
    b: GraphBuilder,
    trip_count: Value | None,
    keep_going: Value,
    initial: Sequence[Item],
    scan_outputs: int,
    step: _Step,
) -> tuple[Value, ...]:
    """The final state, then the scan outputs: the steps' other results, stacked on a new first axis.

    `step(index, *state)` gives whether to go on, the next state, and `scan_outputs` more values.
    """

    def body(index: Value, *state: Value) -> list[Value]:
        condition, *results = (as_value(b, item) for item in step(index, *state))
        return [scalar(b, b.condition(condition)), *results]

    if scan_outputs < 0:
        raise ModelError("its body gives fewer values than it carries")
    start, condition = [as_value(b, item) for item in initial], scalar(b, b.condition(keep_going))
    return b.counted_loop(trip_count, start, body, condition=condition, scan_outputs=scan_outputs)


@converts("Loop")
def loop(
    b: GraphBuilder, trip_count: Value | None, keep_going: Value | None, *initial: Item, body: Subgraph
) -> tuple[Value, ...]:
    true = b.constant(True)
    scan_outputs = body.output_count - 1 - len(initial)
    trip_count = trip_count and scalar(b, b.ranked(trip_count))
    return _repeat(
        b, trip_count, keep_going or true, initial, scan_outputs, lambda index, *state: body(index, true, *state)
    )


def counted_loop(b: GraphBuilder, count: Dim, initial: Sequence[Value], scan_outputs: int, step: _Step) -> list[Value]:
    """As `_repeat`, for a `step` that gives no condition."""
    true = b.constant(True)
    results = _repeat(b, b.operand(count, np.int64), true, initial, scan_outputs, lambda *given: [true, *step(*given)])
    return [*results[: len(initial)], *(b.reshape(x, (count, *x.shape[1:])) for x in results[len(initial) :])]


@converts("Scan")
def scan(
    b: GraphBuilder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Value, ...]:
    if not 0 < num_scan_inputs <= len(inputs):
        raise ModelError(f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    initial, scanned = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    axes = [resolve_axis(a, x.rank) for x, a in zip(scanned, scan_input_axes or [0] * len(scanned), strict=True)]
    count = scanned[0].shape[axes[0]]
    for x, axis in zip(scanned, axes):
        b.require(equal(x.shape[axis], count), "it scans axes of {} and {} together", count, x.shape[axis])
    for i, backwards in enumerate(scan_input_directions):
        scanned[i] = flipped(b, scanned[i], axes[i]) if backwards else scanned[i]

    def step(index: Value, *state: Value) -> list[Item]:
        return body(*state, *(b.gather(x, index, axis) for x, axis in zip(scanned, axes)))

    results = counted_loop(b, count, initial, body.output_count - len(initial), step)
    for i, backwards in enumerate(scan_output_directions, len(initial)):
        results[i] = flipped(b, results[i], 0) if backwards else results[i]
    for i, axis in enumerate(scan_output_axes, len(initial)):
        results[i] = formulas.move_axis(b, results[i], 0, axis)
    return tuple(results)
