"""A run of nodes on one device: recorded once per set of guards, bound per shape, replayed per call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lite_core.backend import Commands, Kernel, Program, View
from lite_core.backend.device import Device
from lite_core.backend.memory import Memory
from lite_core.backend.tensor import Tensor, moved_to
from lite_core.backend.weights import weight_tensor
from lite_core.errors import LimitError
from lite_core.graph import Value
from lite_core.runtime.arena_planner import Block, plan_arena
from lite_core.runtime.blame import blamed
from lite_core.runtime.frame import Frame, Key, ShapeCache, Slots
from lite_core.runtime.lock import ForkSafeLock
from lite_core.sizes import Dim, symbol
from lite_core.sizes.evaluate import Bindings, compile_sizes, sizes_in, symbols_of, tracing

_MOST_RECORDINGS = 16


class _Recording(NamedTuple):
    program: Program
    evaluate: Callable[..., list[int] | None]
    """Gives the program's sizes, the bytes of the arena and each new memory, the results' shapes, the reads' bytes."""


class _Binding(NamedTuple):
    program: Program
    bound: Any
    arena_bytes: int
    footprint: int
    new_bytes: list[int]
    shapes: list[tuple[int, ...]]


def _uploaded(constant: Value, device: Device) -> View:
    return View.of_weight(constant, lambda: weight_tensor(constant, device).memory)


class Segment:
    def __init__(self, kernels: Sequence[Kernel], device: Device) -> None:
        self._kernels = kernels
        self.device = device
        nodes = [kernel.node for kernel in kernels]
        inside = set(nodes)
        operands = dict.fromkeys(value for node in nodes for value in node.inputs)
        self._constants = {v: _uploaded(v, device) for v in operands if v.is_constant}
        self._owner: dict[Value, Value] = {}  # for a view, the value whose bytes it shares
        for kernel in kernels:
            if kernel.is_view(kernel.node):
                self._owner[kernel.node.output] = self._owner_of(kernel.node.inputs[0])
        self.results = [value for node in nodes for value in node.outputs if not inside.issuperset(value.users)]
        shared_out = dict.fromkeys(map(self._owner_of, self.results))
        self.reads = [v for v in operands if v.producer not in inside and (not v.is_constant or v in shared_out)]
        self._allocated = [value for value in shared_out if value.producer in inside]
        self._regions = {value: region for region, value in enumerate([*self.reads, *self._allocated], 1)}
        described = (*(node.param for node in nodes), *(v.type for n in nodes for v in (*n.inputs, *n.outputs)))
        self._bindings: ShapeCache[_Binding] = ShapeCache(symbols_of(sizes_in(described)))
        self._recordings: list[_Recording] = []
        self._recording_lock = ForkSafeLock()

    def run(self, frame: Frame, slots: Slots) -> None:
        for value in self.reads:
            slots[value] = moved_to(slots[value], self.device)
        memories, shapes = self.launch(frame, self.key_of(frame.sizes), [slots[value].memory for value in self.reads])
        for value, shape in zip(self.results, shapes):
            slots[value] = Tensor(shape, value.dtype, self.device, memories[self.region_of(value)])

    def key_of(self, sizes: Bindings) -> Key:
        return self._bindings.key_of(sizes)

    def region_of(self, value: Value) -> int:
        """Its place among the memories of a launch: after the arena come `reads`, and then what is new."""
        return self._regions[self._owner_of(value)]

    def launch(self, frame: Frame, key: Key, given: list[Memory]) -> tuple[list[Memory], list[tuple[int, ...]]]:
        """Run on the memories of `reads`. Returns every region's memory, and the shapes of `results`."""
        program, bound, arena_bytes, footprint, new_bytes, shapes = self._bindings.get(key, self._bind)
        arena = frame.arenas.reserve(self.device, arena_bytes, footprint)
        memories = [arena, *given, *map(self.device.allocate, new_bytes)]
        if frame.timings is None:
            program.replay(bound, memories)
        else:
            frame.timings += program.profile(bound, memories)
        return memories, shapes

    def _owner_of(self, value: Value) -> Value:
        return self._owner.get(value, value)

    def _bind(self, key: Key) -> _Binding:
        with self._recording_lock:  # so that kernels need not expect two threads
            recording, numbers = self._recording_for(key)
        count = len(recording.program.sizes)
        try:
            bound = recording.program.bind(numbers[:count])
        except OverflowError:
            raise LimitError("arithmetic on sizes gives a number that does not fit in 64 bits") from None
        rest = iter(numbers[count:])
        arena_bytes, new_bytes = next(rest), [next(rest) for _ in self._allocated]
        shapes = [tuple([next(rest) for _ in value.shape]) for value in self.results]
        footprint = arena_bytes + sum(new_bytes) + sum(rest)
        return _Binding(recording.program, bound, arena_bytes, footprint, new_bytes, shapes)

    def _recording_for(self, key: Key) -> tuple[_Recording, list[int]]:
        for recording in self._recordings:
            if (numbers := recording.evaluate(*key)) is not None:
                return recording, numbers
        if len(self._recordings) >= _MOST_RECORDINGS:
            self._bindings.clear()  # they would keep the dropped program alive
        recording = self._record(key)
        self._recordings = [recording, *self._recordings[: _MOST_RECORDINGS - 1]]
        numbers = recording.evaluate(*key)
        assert numbers is not None
        return recording, numbers

    def _record(self, key: Key) -> _Recording:
        example = dict(zip(self._bindings.symbols, key))
        commands = self.device.commands()
        blocks: dict[Value, Block] = {}
        scratch: list[Block] = []
        moments: list[int] = []  # for each step; nodes that overlap have the same
        with tracing(example) as guards:
            for step, kernel in enumerate(self._kernels):
                node = commands.node = kernel.node
                moments.append(moments[-1] if moments else 0)
                if node.output in self._owner:
                    continue
                views = [self._view(value, step, blocks) for value in (*node.inputs, *node.outputs)]
                if any(value.type.size != 0 for value in node.outputs):
                    try:
                        kernel.record(commands, *views)
                    except Exception as error:
                        raise blamed(error, node) from error
                    moments[-1] += node not in commands.overlapping
                scratch += [Block(offset, nbytes, step, step) for offset, nbytes in commands.scratch_requests]
                commands.scratch_requests = []
            program = commands.finish()
        for block in (*blocks.values(), *scratch):
            block.first, block.last = moments[block.first], moments[block.last]
        offsets, arena_bytes = plan_arena([*blocks.values(), *scratch], example, self.device.alignment)
        wanted: list[Dim] = [*program.sizes, arena_bytes, *(value.type.nbytes for value in self._allocated)]
        wanted += [size for value in self.results for size in value.shape]
        wanted += [value.type.nbytes for value in self.reads]
        return _Recording(program, compile_sizes(self._bindings.symbols, wanted, guards, offsets))

    def _view(self, value: Value, step: int, blocks: dict[Value, Block]) -> View:
        owner = self._owner_of(value)
        if owner.is_constant:
            return self._constants[owner] if owner is value else self._constants[owner].part(value.shape)
        if owner in self._regions:
            return View(value.type, self._regions[owner])
        if owner not in blocks:
            blocks[owner] = Block(symbol("offset"), owner.type.nbytes, step, step)
        blocks[owner].last = step
        return View(value.type, Commands.ARENA, blocks[owner].offset)
