"""Calling a model whose state stays in the engine. What the sessions of one predictor share."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lite_core._limits import limits
from lite_core.backend.device import Device
from lite_core.backend.tensor import Tensor, copy_to, wrap
from lite_core.compile.growing.state import first_shapes
from lite_core.errors import InputError, LiteError
from lite_core.graph import Model
from lite_core.graph.model import Answer
from lite_core.runtime.feeds import Feeds, Shapes, bind_axes, listing
from lite_core.runtime.frame import Timings, keep_recent
from lite_core.runtime.outputs import download
from lite_core.runtime.state import HeldState
from lite_core.runtime.steps import GuardError
from lite_core.runtime.variants import Variant, Variants
from lite_core.sizes.evaluate import Bindings


def _grown_again(last: Shapes, shapes: Shapes) -> Shapes | None:
    """The shapes after one more call, if each axis grows as it did. None if they have changed in another way."""
    if len(last) != len(shapes):
        return None
    expected = list(shapes)
    for i, (old, new) in enumerate(zip(last, shapes)):
        if old != new:
            if old is None or new is None or len(old) != len(new) or any(map(operator.gt, old, new)):
                return None
            expected[i] = tuple([2 * now - before for before, now in zip(old, new)])
    return tuple(expected)


class Streams:
    def __init__(
        self, model: Model, pairs: Mapping[str, str], devices: list[Device], build: Callable[[], Variants]
    ) -> None:
        self.inputs = tuple(port for port in model.inputs if port.name not in pairs)
        self.outputs = tuple(port for port in model.outputs if port.name not in pairs.values())
        self.ports = {port.name: port for port in model.inputs if port.name in pairs}
        overridable = model.translator.overridable if model.translator else ()
        self.feeds = Feeds(self.inputs, overridable, devices)
        self._devices = devices
        self._first_shapes = model.derived("first shapes", lambda: first_shapes(model, pairs))
        self._order = [port.name for port in (*model.inputs, *overridable) for _ in range(1 + port.lod_level)]
        self.variants = build()  # last, since it may use up the model's graph

    def own_copy(self, sources: Mapping[str, object]) -> HeldState:
        """What the caller gives for some or all of the state. Where it can, it goes straight into its buffers."""
        state = HeldState.of({name: self._checked(name, source) for name, source in sources.items()})
        if (variant := self.variants.latest) and state.suits(variant.state):
            state = state.laid_out(variant.state)
        count = len(state.layout.dense)
        return HeldState(state.layout, [*(copy_to(x, x.device) for x in state.tensors[:count]), *state.tensors[count:]])

    def _checked(self, name: str, source: object) -> Tensor:
        if name not in self.ports:
            raise InputError(f'"{name}" is not one of the model\'s states, which are {listing(self.ports)}')
        if source is None:
            raise InputError(f'state "{name}" cannot be None')
        feeds = Feeds([self.ports[name]], (), self._devices)
        [tensor], shapes = feeds.tensors([source])
        feeds.by_name(shapes)
        return tensor

    def first(self, name: str, given: Mapping[str, tuple[int, ...]]) -> Tensor:
        """A state's zeros, for a first call with inputs of these shapes. An axis that they do not tell is 1."""
        if name not in self._first_shapes:
            raise InputError(f'state "{name}" declares no shape, so it must be set before the first call')
        sizes = self._first_shapes[name]
        shape = [n if isinstance(n, int) else math.prod(given.get(n[0], ())[n[1] : n[1] + 1]) for n in sizes]
        limits.check_elements(math.prod(shape), shape)
        limits.check_memory(math.prod(shape) * self.ports[name].dtype.itemsize)
        return wrap(np.zeros(shape, self.ports[name].dtype))

    def run(
        self,
        inputs: Sequence[Tensor],
        shapes: Shapes,
        state: HeldState,
        variant: Variant | None,
        last_shapes: Shapes,
        downloads: bool,
        timings: Timings | None = None,
    ) -> tuple[list[Tensor], HeldState, Variant]:
        """The outputs, the next state, and the variant that gave them. `variant` is the one that gave `state`.

        `last_shapes` are those of the stream's last call. With `downloads`, outputs may be brought to the host.
        """
        visits: Counter[tuple[Answer, ...]] | None = None
        while True:
            try:
                if variant is None or (sizes := self._sizes(variant, shapes, state)) is None:
                    state = self._completed(state, shapes)
                    variant = self.variants.bind(self._with_state(shapes, state))[0]
                    state = state.laid_out(variant.state)
                    sizes = self._sizes(variant, shapes, state)
                    assert sizes is not None
                meanwhile = functools.partial(self._meanwhile, variant, last_shapes, shapes, downloads)
                results = variant.run([*inputs, *state.tensors], sizes.copy(), {}, timings, meanwhile)
                count = len(self.outputs)
                return results[:count], HeldState(variant.state, results[count:]), variant
            except GuardError as failure:
                assert variant is not None
                variant = self.variants.next_to_try(variant, failure, visits := visits or Counter())
                self.variants.feeds.sizes(self._with_state(shapes, state), variant.declared_inputs)
                state = state.laid_out(variant.state)

    def _meanwhile(
        self, variant: Variant, last: Shapes, shapes: Shapes, downloads: bool, results: list[Tensor]
    ) -> None:
        """While a GPU runs this call, bind the shapes of the next, and then queue the download behind the work."""
        count = len(results) - variant.state.tensors
        if (expected := _grown_again(last, shapes)) is not None:
            with contextlib.suppress(LiteError):  # for the next call to raise, if it does have these shapes
                if (sizes := self._sizes(variant, expected, HeldState(variant.state, results[count:]))) is not None:
                    variant.executable.bind_ahead(sizes)
        if downloads:
            download(results, count)

    def _sizes(self, variant: Variant, shapes: Shapes, state: HeldState) -> Bindings | None:
        """The values of a variant's open sizes, once they pass its checks. None if it was built for other inputs."""
        key = (*shapes, *[tensor.shape for tensor in state.tensors])
        if (sizes := variant.stream_bindings.get(key)) is not None:
            return sizes
        given = self.feeds.by_name(shapes)
        if self.feeds.optional and variant.input_names.difference(self.ports) != given.keys():
            return None
        sizes = {}
        for value, shape in zip(variant.executable.graph.inputs, [shape for shape in key if shape is not None]):
            if len(shape) != value.rank or bind_axes(value, shape, sizes):
                return None
        variant.executable.check(sizes)
        return keep_recent(variant.stream_bindings, key, sizes)

    def _completed(self, state: HeldState, shapes: Shapes) -> HeldState:
        """With zeros for every state that has no value yet."""
        if len(state.shapes()) == len(self.ports):
            return state
        named, given = state.named(), self.feeds.by_name(shapes)
        return HeldState.of({name: named.get(name) or self.first(name, given) for name in self.ports})

    def _with_state(self, shapes: Shapes, state: HeldState) -> Shapes:
        """The shapes of the same call without a session."""
        own, others = state.shapes(), iter(shapes)
        return tuple(own[name] if name in own else next(others, None) for name in self._order)
