"""Doing a first call's one-off work without a call.

Each segment is recorded and run by itself, on zeros. Nothing follows its results and no eager kernel runs, so made-up
data cannot reach a loop's condition, a guard or a random generator. Both sides of every branch are covered.
A GPU compiles kernels for each recording, so there a segment is also run on shapes that need another.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from lite_core._limits import limits
from lite_core.backend.tensor import wrap
from lite_core.blame import blaming
from lite_core.errors import InputError, LimitError
from lite_core.runtime.control import Branch, Loop
from lite_core.runtime.frame import Frames, Slots
from lite_core.runtime.plan import Plan
from lite_core.runtime.segment import Segment
from lite_core.runtime.steps import ShapeCheck
from lite_core.sizes import Dim, Size, equal, less
from lite_core.sizes.evaluate import Bindings, compile_sizes, evaluate, sizes_in, substitute, symbols_of
from lite_core.types import TensorType

_FIRST_GUESSES = (64, 16, 4, 2)
_FEW_ELEMENTS, _MOST_ELEMENTS = 1 << 22, 1 << 26
_MOST_OTHER_RECORDINGS = 32
# 1 comes late, since it passes checks by broadcasting, which real inputs seldom do.
_CANDIDATES = (*range(16, 1025, 16), *(n for n in range(2, 1024) if n % 16), 1, *(1 << n for n in range(11, 17)), 0)


class _Example:
    """Values for open sizes. Those that are not `given` are made up, and change until every condition holds."""

    def __init__(self, sizes: Bindings, given: Collection[Size], conditions: Iterable[Size] = ()) -> None:
        self.sizes, self.given, self.conditions = dict(sizes), given, list(conditions)
        self.checks: list[Dim] = []
        """The conditions that every call must meet. The others only make the example a usual one."""

    def copy(self) -> _Example:
        copied = _Example(self.sizes, self.given, self.conditions)
        copied.checks = list(self.checks)
        return copied

    def admit(self, conditions: Sequence[Dim], types: Sequence[TensorType], others: Iterable[Size] = ()) -> bool:
        """Make the conditions hold and the tensors small, or return False. `others` also get a value."""
        counts = [kind.size for kind in types if not symbols_of(kind.shape).issubset(self.given)]
        axes = dict.fromkeys(sizes_in(tuple(types)))
        new = symbols_of([*conditions, *axes, *others]) - self.sizes.keys()
        for guess in _FIRST_GUESSES if new else ():
            self.sizes.update(dict.fromkeys(new, guess))
            known = dict(self.sizes)
            if all(evaluate(count, known) <= _FEW_ELEMENTS for count in counts):
                break
        within_limits = [less(kind.size, limits.most_elements(kind.dtype.itemsize) + 1) for kind in types]
        checks = [*conditions, *(less(count, _MOST_ELEMENTS) for count in counts), *within_limits]
        if not self._require(checks):
            return False
        self.checks += checks
        # Where it can be, nothing is empty and no open axis broadcasts. A usual call would otherwise record again.
        self._require(counts)
        self._require(equal(n, part) for n in axes if n.kind == "broadcast" for part in n.args)
        return True

    def others(self, segment: Segment) -> Iterator[Bindings]:
        """Sizes at which none of the segment's results is empty, and then the same with each one or two of them 1.

        An empty result has no kernel, and an axis of 1 may broadcast, which takes other kernels.
        """
        other = _Example(self.sizes, (), [check for check in self.checks if isinstance(check, Size)])
        passes = compile_sizes(list(self.sizes), [], dict.fromkeys(other.conditions, True))
        if passes(*(doubled := {size: max(value, 2) for size, value in self.sizes.items()}).values()) is not None:
            other.sizes = doubled
        counts = (value.type.size for kernel in segment.kernels for value in kernel.node.outputs)
        for wish in dict.fromkeys([*(less(1, size) for size in segment.symbols), *counts]):
            other._require([wish])
        for ones in (ones for count in range(3) for ones in itertools.combinations(segment.symbols, count)):
            if passes(*(sizes := other.sizes | dict.fromkeys(ones, 1)).values()) is not None:
                yield sizes
            elif len(ones) == 1 and (tied := _Example(self.sizes | {ones[0]: 1}, ones))._require(self.checks):
                yield tied.sizes  # as for a decoder's step, whose mask is as long as its cache and its one token

    def _require(self, conditions: Iterable[Dim]) -> bool:
        known = dict(self.sizes)
        for condition in conditions:
            if not evaluate(condition, known):
                if not (isinstance(condition, Size) and self._search(condition)):
                    return False
                known = dict(self.sizes)
            self.conditions += [condition] if isinstance(condition, Size) else []
        return True

    def _search(self, condition: Size) -> bool:
        """Try other values for the condition's sizes, together and one at a time, that keep the earlier ones true."""
        free = sorted(symbols_of([condition]).difference(self.given), key=lambda size: size.serial)
        groups = [[size for size in free if self.sizes[size] > 1], *([size] for size in free)] if free else []
        passes = compile_sizes(list(self.sizes), [], dict.fromkeys([condition, *self.conditions], True))
        for value, group in itertools.product([*{*self.sizes.values()} - {0, 1}, *_CANDIDATES], groups):
            if passes(*(trial := self.sizes | dict.fromkeys(group, value)).values()) is not None:
                self.sizes = trial
                return True
        return False


def warm_up(plan: Plan, frames: Frames, given: Bindings) -> None:
    """Open sizes that are not `given` are made up. If the given ones are wrong, it raises what a call would."""
    batches = [x.shape[0] for x in plan.inputs if x.rank > 1 and isinstance(x.shape[0], Size)]
    example, check = _Example(dict.fromkeys(batches, 1) | given, given), plan.input_check
    # Sizes that are all made up may exceed a limit through no fault of the caller's.
    with contextlib.nullcontext() if given else contextlib.suppress(LimitError):
        if check is None or example.admit(check.conditions, check.types):
            segments = list(_segments(plan, example))
            for segment, constants, own in segments:
                _warm_up_segment(segment, constants, frames, own)
            for device in {segment.device for segment, _, _ in segments}:
                with blaming(device.plugin_name, "finish_compiling"):
                    device.finish_compiling()
        elif given:
            check.check(example.sizes)


def _segments(plan: Plan, example: _Example) -> Iterator[tuple[Segment, Slots, _Example]]:
    """Each with its constants and sizes. If no sizes pass a check, the segments after it are left out."""
    for step in plan.steps:
        if isinstance(step, Branch | Loop):
            for body in step.bodies:
                yield from _segments(body, example.copy())
        elif isinstance(step, ShapeCheck) and not example.admit(step.conditions, step.types):
            return
        elif isinstance(step, Segment) and example.admit([], [x.type for x in step.reads], step.symbols):
            yield step, plan.constants, example.copy()


def _warm_up_segment(segment: Segment, constants: Slots, frames: Frames, example: _Example) -> None:
    def run(sizes: Bindings) -> None:
        frames.lock.call(_run_on_zeros, segment, constants, frames, sizes)

    run(example.sizes)
    if segment.device.in_host_memory:
        return
    unrecorded = (sizes for sizes in example.others(segment) if not segment.is_recorded_for(sizes))
    with contextlib.suppress(LimitError):  # no caller asked for these sizes
        for sizes in itertools.islice(unrecorded, _MOST_OTHER_RECORDINGS):
            run(sizes)
    if not segment.is_recorded_for(example.sizes):  # the others have pushed it out
        run(example.sizes)


def _run_on_zeros(segment: Segment, constants: Slots, frames: Frames, sizes: Bindings) -> None:
    frame = frames.take()
    frame.sizes, frame.timings, known = sizes, None, dict(sizes)
    try:
        slots = {x: constants.get(x) or wrap(np.zeros(substitute(x.shape, known), x.dtype)) for x in segment.reads}
        with contextlib.suppress(InputError):  # zeros may lead to an index that is out of range
            try:
                segment.run(frame, slots)
            finally:
                frame.settle()
            for value in segment.results:
                slots[value].numpy(copy=False)  # a GPU sets up its buffers for downloads
    except MemoryError:
        raise LimitError("out of memory while warming up") from None
    finally:
        frames.give_back(frame)
