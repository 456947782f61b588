"""Recording kernel launches: their variants, their arguments, and which of them may run concurrently."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs
import numpy as np

from lite_core import LimitError, PluginError, TensorType
from lite_core.backend import Commands, View
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div, less, maximum, same, select
from lite_core.toolkit import native
from lite_core.toolkit.gpu import always_divides, constant_factor, producer_behind_views
from lite_cuda.arguments import Argument, is_compiled_in, lay_out
from lite_cuda.device import CudaDevice, Function, Memory, PluginNode, TensorMap
from lite_cuda.graph_cache import KernelChoice, grid_for_any_count
from lite_cuda.program import CudaProgram, Launch, Row
from lite_cuda.source import Constant, Source, declare_constants

_MOST_CONCURRENT = 8
_MOST_BATCHED = 128
_FEW_BLOCKS = 32
_LARGEST_LAUNCH = (2**31 - 1, 65535, 65535, 1024, 1024, 64)


@attrs.frozen(eq=False)
class Variant:
    """One way to compile and launch a kernel. The first of a launch's variants whose `when` is not zero runs."""

    blocks: Dim
    threads: int = 256
    constants: Mapping[str, Constant] = attrs.Factory(dict)
    shared_bytes: int = 0
    when: Dim = 1
    resident_blocks: int = 1
    """The second argument of `__launch_bounds__`: how many blocks must fit on one multiprocessor."""
    kernel: str = ""
    """The name of a kernel to run instead of the launch's own, with the same arguments."""
    tensor_maps: tuple[TensorMap, ...] = ()
    """The kernel's second parameter, if it has one."""
    shared_constants: Collection[str] | None = None
    """If given, the kernel gets no other constant of the launch's, nor any argument that is compiled in."""
    effort: int = 0
    """See `Source`."""


def per_item(count: Dim, threads: int = 256) -> Variant:
    """A variant with one thread for each of `count` items."""
    return Variant(ceil_div(count, threads), threads)


def exceeds(size: Dim, threshold: float) -> Dim:
    """A variant's `when`: whether `size` is above the threshold, which is rounded down to a power of two.

    The rounding makes a network's layers change variants at the same few input sizes, so that it needs few graphs.
    """
    return is_above(size, 1 << max(int(threshold).bit_length() - 1, 0))


def is_above(size: Dim, limit: int) -> Dim:
    """Whether an amount of work, which is not zero, is above the limit.

    That is certain if it is always a multiple of a larger number. The variants for less work are then not compiled.
    """
    return 1 if constant_factor(size) > limit else less(limit, size)


def widest_vector(sizes: Iterable[Dim], most: int) -> int:
    """The largest power of two, up to `most`, that always divides these sizes."""
    for size in sizes:
        while most > 1 and not always_divides(most, size):
            most //= 2
    return most


def vector_width(*views: View) -> int:
    """Elements in a vector: enough for 16 bytes of the views' smallest type, but at most 32 bytes of the largest."""
    sizes = [view.dtype.itemsize for view in views]
    return min(16 // min(sizes), 32 // max(sizes))


class LaunchRecorder(Commands):
    can_skip = True

    def __init__(self, device: CudaDevice) -> None:
        super().__init__()
        self.device = device
        self._launches: list[Launch] = []
        self._launched: set[Node] = set()
        self._running: list[Node] = []  # the nodes whose latest launches may still be running concurrently
        self._is_prepared: Dim = 0  # whether the next launch must wait for one that has `only_if`
        self.went_backwards = False
        """Whether the previous launch was a GEMM that went through its rows from last to first."""
        self._flag: tuple[Memory, np.ndarray] | None = None
        self._counters: dict[int, View] = {}

    def launch(
        self,
        name: str,
        variants: Sequence[Variant],
        constants: Mapping[str, Constant],
        arguments: Mapping[str, Argument],
        code: str = "",
        *,
        is_independent: bool = False,
        only_if: Dim | None = None,
        may_batch: bool = False,
        is_shortcut: bool = False,
    ) -> None:
        """Record the kernel in cuda/`name`.cu.

        `is_independent` says that it does not depend on the earlier launches of the same node. A launch with
        `only_if` is left out for the shapes for which that is 0 and not 1. It waits for all earlier launches, and the
        next one waits for it. Its node must have another launch without `only_if`.

        `may_batch` says that the kernel reads `batched_arguments`. Independent launches of it in a row become one.

        `is_shortcut` says that it reads and writes more than its node does. It then runs beside no other launch.
        """
        if only_if is not None and same(only_if, 0):
            return
        struct, slots = lay_out(arguments)
        row, choices = Row(self.node, slots, self.condition), []
        for variant in _reachable(variants):
            if (shared := variant.shared_constants) is None:
                generated = _declare(constants, variant) + struct
            else:
                late = {name: value for name, value in arguments.items() if not is_compiled_in(value)}
                generated = _declare({name: constants[name] for name in shared}, variant) + lay_out(late)[0]
            source = Source(
                variant.kernel or name, generated + code, variant.threads, variant.shared_bytes, variant.effort
            )
            blocks, work = variant.blocks, variants[-1].blocks
            if not same(self.condition, 1):
                blocks = work = grid_for_any_count(blocks, variant.threads, self.device.chip.multiprocessors)
            choices.append(KernelChoice(source, variant.when, blocks, work, variant.tensor_maps))
        choices[-1] = attrs.evolve(choices[-1], when=1)
        if only_if is not None:
            choices = [attrs.evolve(choice, when=select(choice.when, only_if, 0)) for choice in choices]
        launch = Launch(choices, [row], is_concurrent=0)
        if only_if is not None:
            self._is_prepared = maximum(self._is_prepared, only_if)
        elif is_shortcut:
            self._is_prepared, self._running, self.went_backwards = 0, [], False
        else:
            batched = self._batched_with_last(choices, row) if may_batch else None
            if self._may_run_concurrently(is_independent, _MOST_BATCHED if batched else _MOST_CONCURRENT):
                if batched:
                    self._launches.pop()
                launch = batched or attrs.evolve(launch, is_concurrent=1 - self._is_prepared)
            self._is_prepared, self.went_backwards = 0, bool(arguments.get("goes_backwards"))
        self._launches.append(launch)

    def call(
        self,
        function: Function,
        *arguments: native.Argument,
        grid: Dim | Sequence[Dim],
        block: Dim | Sequence[Dim],
        shared_bytes: Dim = 0,
    ) -> None:
        """Record a plugin's kernel, with `grid` blocks of `block` threads. It overlaps no other launch."""
        if not isinstance(function, Function):
            raise PluginError(f"commands.call takes what device.function returns, not {function!r}")
        typed = native.typed_arguments(function.name, arguments)
        _check_parameters(function, typed)
        if shape := native.launch_shape(function, grid, block, shared_bytes):
            if any(size > most for size, most in zip(shape[:6], _LARGEST_LAUNCH)):
                raise LimitError(f"{function.name} has the grid and block {shape[:6]}, beyond CUDA's {_LARGEST_LAUNCH}")
            slots = [*shape, *(argument if isinstance(argument, View) else argument.bits for argument in typed)]
            node = PluginNode(function, select(self.condition, 1, 0))
            self._launches.append(Launch(node, [Row(self.node, slots, 1)], is_concurrent=0))
            self._launched.add(self.node)
            self._running, self.went_backwards = [], False

    @property
    def fault_flag(self) -> View:
        """The int32 where a kernel writes a code from `fault`."""
        self._flag = self._flag or self.device.fault_flag()
        return View.of_memory(self._flag[0], TensorType("int32", (1,)))

    def counters(self, count: int) -> View:
        """Zeros of 64 bits for a launch that runs beside no other, and that leaves them zero."""
        if count not in self._counters:
            self._counters[count] = View.of_constant(np.zeros(count, np.int64), self.device)
        return self._counters[count]

    def finish(self) -> CudaProgram:
        return CudaProgram(self.device, self._launches, self.faults, self._flag[1] if self._flag else None)

    def _batched_with_last(self, choices: Sequence[KernelChoice], row: Row) -> Launch | None:
        """The last launch with one more row in its grid, if it has the same kernel and about as many blocks."""
        last = self._launches[-1] if self._launches and same(self._is_prepared, 0) else None
        if last is None or isinstance(last.choices, PluginNode) or not len(last.choices) == len(choices) == 1:
            return None
        [theirs], [ours] = last.choices, choices
        are_few = all(isinstance(one.blocks, int) and one.blocks <= _FEW_BLOCKS for one in (theirs, ours))
        if (
            theirs.source != ours.source
            or theirs.rows == _MOST_BATCHED
            or not (are_few or same(theirs.blocks, ours.blocks))
        ):
            return None
        choice = attrs.evolve(theirs, blocks=maximum(theirs.blocks, ours.blocks), rows=theirs.rows + 1)
        return attrs.evolve(last, choices=[choice], rows=(*last.rows, row))

    def _may_run_concurrently(self, is_independent: bool, most: int) -> bool:
        """Whether the next launch is independent of the launches that may still be running. It then joins them."""
        node = self.node
        if node in self._launched:
            is_concurrent = is_independent and bool(self._running)
        else:
            sources = map(producer_behind_views, node.inputs)
            is_concurrent = 0 < len(self._running) < most and not any(source in self._running for source in sources)
            if is_concurrent:
                self.overlapping.add(node)
        self._running = list(dict.fromkeys([*self._running, node])) if is_concurrent else [node]
        self._launched.add(node)
        return is_concurrent


def _declare(constants: Mapping[str, Constant], variant: Variant) -> str:
    bounds = {"THREADS": variant.threads, "RESIDENT_BLOCKS": variant.resident_blocks}
    return declare_constants({**constants, **bounds, **variant.constants})


def _check_parameters(function: Function, arguments: Sequence[View | native.Scalar]) -> None:
    given = tuple(8 if isinstance(argument, View) else argument.dtype.itemsize for argument in arguments)
    if function.parameter_bytes not in (None, given):
        raise PluginError(
            f"{function.name} has parameters of {function.parameter_bytes} bytes, but was given arguments of {given}. "
            'An integer is a long long and a float is a float. Otherwise pass Scalar(value, "int32") or the like.'
        )


def _reachable(variants: Sequence[Variant]) -> list[Variant]:
    kept: list[Variant] = []
    for variant in variants[:-1]:
        if not any(same(variant.when, when) for when in (0, *(earlier.when for earlier in kept))):
            kept.append(variant)
            if isinstance(variant.when, int):
                return kept
    return [*kept, variants[-1]]
