"""The steps that run in Python between segments: shape checks, eager kernels, and reading sizes."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import Any

from lite_core._limits import is_surely_admitted, limits
from lite_core.backend import EagerKernel
from lite_core.backend.tensor import Tensor, moved_to
from lite_core.errors import PluginError, ShapeError
from lite_core.graph import Node, Value
from lite_core.graph.nodes import as_tuple
from lite_core.runtime.blame import blamed
from lite_core.runtime.frame import Frame, Key, ShapeCache, Slots
from lite_core.sizes import Size
from lite_core.sizes.checks import Check, describe
from lite_core.sizes.evaluate import Bindings, compile_sizes, evaluate, sizes_in, substitute, symbols_of
from lite_core.types import TensorType


class GuardError(ShapeError):
    """A size on which the graph was built has another value in this call."""

    def __init__(self, message: str, decision: int, value: int, *, has_held: bool) -> None:
        super().__init__(message)
        self.decision = decision
        self.value = value
        self.has_held = has_held


class Gate:
    """Refuses sizes that some op cannot take, before anything runs on them."""

    def __init__(self, checks: Sequence[tuple[Check, str]], types: Iterable[TensorType]) -> None:
        self.reads: list[Value] = []
        self._checks = checks
        self._types = list({kind.nbytes: kind for kind in types}.values())
        wanted = [*(check.condition for check, _ in checks), *(kind.size for kind in self._types)]
        self._passed: ShapeCache[bool] = ShapeCache(symbols_of(wanted))
        self._evaluate = compile_sizes(self._passed.symbols, wanted)

    def run(self, frame: Frame, slots: Slots) -> None:
        self._passed.get(self._passed.key_of(frame.sizes), lambda key: self._judge(key, frame.sizes))

    def _judge(self, key: Key, sizes: Bindings) -> bool:
        numbers = self._evaluate(*key)
        assert numbers is not None
        holds, counts = numbers[: len(self._checks)], numbers[len(self._checks) :]
        if not all(holds):
            check, label = self._checks[holds.index(0)]
            problem = describe(check.template, substitute(check.values, dict(sizes)))
            message = f"{label}: {problem}" if label else problem
            if check.decision is None:
                raise ShapeError(message)
            value = evaluate(check.values[0], dict(sizes))
            raise GuardError(message, check.decision, value, has_held=len(self._passed) > 0)
        if not is_surely_admitted(max(counts, default=0)):
            for kind, count in zip(self._types, counts):
                limits.check_elements(count, substitute(kind.shape, dict(sizes)))
                limits.check_memory(count * kind.dtype.itemsize)
        return True


def bind_shapes(values: Sequence[Value], given: Sequence[Any], unknown: Iterable[Size], sizes: Bindings) -> None:
    """Give the `unknown` sizes the values that they have in these tensors' shapes."""
    if unknown := set(unknown):
        for value, tensor in zip(values, given):
            if isinstance(value.type, TensorType) and isinstance(tensor, Tensor):
                sizes.update(pair for pair in zip(value.shape, tensor.shape) if pair[0] in unknown)  # type: ignore[misc]


class EagerStep:
    def __init__(self, kernel: EagerKernel) -> None:
        self._kernel = kernel
        self._node = node = kernel.node
        self.reads = node.inputs
        self._params: ShapeCache[Any] = ShapeCache(symbols_of(sizes_in(node.param)))

    def run(self, frame: Frame, slots: Slots) -> None:
        kernel, node = self._kernel, self._node
        if not kernel.moves_inputs:
            slots.update({value: moved_to(slots[value], kernel.device) for value in node.inputs})
        param = self._params.get(self._params.key_of(frame.sizes), self._bound_param)
        started = time.perf_counter()
        try:
            results = as_tuple(kernel.run(param, *(slots[value] for value in node.inputs)))
        except Exception as error:
            raise blamed(error, node) from error
        if frame.timings is not None:
            kernel.device.synchronize()
            frame.timings.append((node, time.perf_counter() - started))
        bind_shapes(node.outputs, results, node.defines, frame.sizes)
        self._verify(results, dict(frame.sizes))
        slots.update(zip(node.outputs, results))

    def _bound_param(self, key: Key) -> Any:
        return substitute(self._node.param, dict(zip(self._params.symbols, key))) if key else self._node.param

    def _verify(self, results: Sequence[Any], sizes: Bindings) -> None:
        """Native kernels downstream trust the inferred types, so a wrong result must stop here."""
        blame = f"{self._node.label}: kernel {type(self._kernel).__name__} gave"
        if len(results) != len(self._node.outputs):
            raise PluginError(f"{blame} {len(results)} results, not {len(self._node.outputs)}")
        for value, result in zip(self._node.outputs, results):
            if isinstance(value.type, TensorType):
                shape = tuple([evaluate(size, sizes) for size in value.shape]) if isinstance(result, Tensor) else None
                if shape is None or (result.dtype, result.shape) != (value.dtype, shape):
                    raise PluginError(f"{blame} {result!r}, not a tensor of {value.dtype}{list(shape or value.shape)}")


class ReadSizes:
    def __init__(self, node: Node) -> None:
        self.reads = node.inputs
        self._symbols = node.defines

    def run(self, frame: Frame, slots: Slots) -> None:
        frame.sizes.update(zip(self._symbols, map(int, slots[self.reads[0]].numpy(copy=False).flat)))
