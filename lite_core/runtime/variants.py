"""The plans of one model: one for each form of inputs and each set of ranks that calls have shown."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from lite_core.backend.tensor import Tensor
from lite_core.backend.weights import WeightStore
from lite_core.collector import rare_collections
from lite_core.compile.cost import ModelCost
from lite_core.compile.growing.state import StateLayout, move_state_last
from lite_core.compile.placement import Placed, Placer
from lite_core.compile.providers import Provider
from lite_core.errors import LimitError, ModelError, ShapeError, UnsupportedError
from lite_core.graph import Graph, Model, Value
from lite_core.graph.model import Answer, Form, SourceUnavailable
from lite_core.graph.rewrite import working_copy
from lite_core.log import log
from lite_core.runtime.executable import Executable, Meanwhile
from lite_core.runtime.feeds import Feeds, NamedShapes, Shapes
from lite_core.runtime.frame import Frames, Timings, keep_recent
from lite_core.runtime.lock import ForkSafeLock
from lite_core.runtime.memory_use import MemoryUse, bytes_held_by
from lite_core.runtime.outputs import Buffers
from lite_core.runtime.steps import GuardError
from lite_core.runtime.warm_up import warm_up
from lite_core.sizes.evaluate import Bindings, sizes_in

_MOST_VARIANTS = 16
_MOST_TRIED = 256  # in one call
_MOST_VISITS = 8  # more than one, since a random op may lead a call back to a variant that has failed


def _simplified(
    model: Model, placer: Placer, pairs: Mapping[str, str], *, optimize: bool, trusts_names: bool
) -> tuple[Graph, list[Value], StateLayout, ModelCost]:
    """The values are the model's inputs, in its order, though the graph may take a buffer in place of some."""
    from lite_core.compile import passes  # a load from the model cache needs none

    graph = working_copy(model.graph)
    declared_inputs = list(graph.inputs)
    appends_in_place = functools.cache(lambda dtype: optimize and placer.appends_in_place(dtype))
    state = StateLayout()
    if pairs:
        state = move_state_last(model, graph, pairs, appends_in_place, trusts_names=trusts_names)
    passes.simplify(
        graph,
        placer.keeps_float16,
        appends_in_place,
        optimize=optimize,
        has_kernel=placer.has_kernel,
        reads_wait=placer.reads_wait,
    )
    return graph, declared_inputs, state, ModelCost(graph)


class Variant:
    """One graph of a model, ready to run."""

    def __init__(
        self,
        model: Model,
        form: Form,
        placer: Placer,
        frames: Frames,
        weights: WeightStore,
        pairs: Mapping[str, str],
        trusts_names: bool,
        *,
        optimize: bool,
    ) -> None:
        """With `pairs`, it is a session's variant, whose graph takes and gives the state last.

        With `trusts_names`, caches whose axes have the same names are taken to have one shape, and share a buffer.
        """
        self.form, self.trusts_names = form, trusts_names
        self.decisions = model.decisions
        self.answers = tuple(decision.answer for decision in model.decisions)
        self.input_names = frozenset(port.name for port in model.inputs)
        self.stream_bindings: dict[Shapes, Bindings] = {}
        self._placer = placer
        simplify = functools.partial(_simplified, model, placer, pairs, optimize=optimize, trusts_names=trusts_names)
        try:
            graph, self.declared_inputs, self.state, self.cost = model.derived("session" if pairs else "run", simplify)
            self.executable = Executable(graph, placer, frames, weights, self.state.tensors)
        except MemoryError:
            raise LimitError("out of memory while preparing the model") from None
        counts = [1 + port.lod_level for port in model.outputs if port.name not in pairs.values()]
        self._positions = list(itertools.accumulate([*counts, *[1] * self.state.tensors], initial=0))

    @functools.cached_property
    def placement(self) -> tuple[Placed, ...]:
        return tuple(self._placer.describe(self.executable.graph))

    def run(
        self,
        inputs: Sequence[Tensor],
        sizes: Bindings,
        buffers: Buffers,
        timings: Timings | None,
        meanwhile: Meanwhile | None = None,
    ) -> list[Tensor]:
        """The model's outputs. Among the graph's outputs, each of those is followed by its LoD offsets."""
        buffers = buffers and {self._positions[i]: buffer for i, buffer in buffers.items()}
        results = self.executable.run(inputs, sizes, buffers, timings, meanwhile)
        if len(results) < len(self._positions):  # no output has a LoD
            return results
        for start, end in itertools.pairwise(self._positions):
            results[start].lod = [offsets.numpy().tolist() for offsets in results[start + 1 : end]]
        return [results[start] for start in self._positions[:-1]]


class Variants:
    def __init__(
        self,
        model: Model,
        feeds: Feeds,
        providers: Sequence[Provider],
        *,
        strict: bool,
        optimize: bool,
        pairs: Mapping[str, str],
        beside: Variants | None = None,
    ) -> None:
        """With `pairs` they are for sessions. Those `beside` others share their weights, and wait for a call."""
        self._pairs = pairs
        self._translator, self.feeds = model.translator, feeds
        self._providers, self._strict, self._optimize = providers, strict, optimize
        self.frames: Frames = beside.frames if beside else Frames()
        file_weights = model.translator.weights if model.translator else {}
        self._weights: WeightStore = beside._weights if beside else WeightStore(file_weights)
        self._recent: list[Variant] = []
        self._bindings: dict[Shapes, tuple[Variant, Bindings]] = {}  # for the shapes that have passed their checks
        self._refused: dict[tuple[Form, tuple[Answer, ...]], Callable[[], Exception]] = {}
        self._building = ForkSafeLock()
        self.latest: Variant | None = None
        """The variant of the last call. It is None until then if an input has no rank."""
        if self._translator is None or not (model.waits_for_call or beside):
            self._use(self._prepare(model, self._translator.usual_form if self._translator else ()))

    def bind(self, shapes: Shapes) -> tuple[Variant, Bindings]:
        """Check the inputs' shapes. Returns the variant to try first, and the values of its inputs' open sizes."""
        named, variant = self.feeds.by_name(shapes), self.latest
        if self._translator and (variant is None or self._translator.has_other_forms or not variant.trusts_names):
            variant = self._variant(self._translator.form_of(named), (), named)
        assert variant is not None
        if self._translator and not variant.state.can_hold(named):
            variant = self._variant(variant.form, (), named, trusts_names=False)
        return variant, self.feeds.sizes(shapes, variant.declared_inputs)

    def run(
        self,
        inputs: Sequence[Tensor],
        shapes: Shapes,
        buffers: Buffers,
        timings: Timings | None,
        meanwhile: Meanwhile | None = None,
    ) -> tuple[list[Tensor], Variant, Bindings]:
        """The outputs, the variant that gave them, and all the sizes of the call.

        Where a guard fails, the call starts again on the variant for the size that it found.
        """
        known = self._bindings.get(shapes)
        variant, sizes = known or self.bind(shapes)
        if variant is not self.latest:
            self._use(variant)
        visits: Counter[tuple[Answer, ...]] | None = None
        while True:
            try:
                if not known:
                    variant.executable.check(sizes)
                    keep_recent(self._bindings, shapes, (variant, sizes))
                sizes = sizes.copy()
                return variant.run(inputs, sizes, buffers, timings, meanwhile), variant, sizes
            except GuardError as failure:
                variant, known = self.next_to_try(variant, failure, visits := visits or Counter()), None
                sizes = self.feeds.sizes(shapes, variant.declared_inputs)
            if timings:
                timings.clear()

    def next_to_try(self, variant: Variant, failure: GuardError, visits: Counter[tuple[Answer, ...]]) -> Variant:
        """The variant on which a call starts again. `visits` counts those that have failed it."""
        if self._translator is None:
            raise failure
        visits[variant.answers] += 1
        if visits[variant.answers] > _MOST_VISITS or len(visits) > _MOST_TRIED:
            raise UnsupportedError(f"no one plan serves every step of this call: {failure}") from None
        return self._after(variant, failure)

    def _after(self, variant: Variant, failure: GuardError) -> Variant:
        decision, earlier = variant.decisions[failure.decision], variant.answers[: failure.decision]
        answering = functools.partial(self._variant, variant.form, cause=failure, trusts_names=variant.trusts_names)
        if decision.is_late and (failure.has_held or len(decision.answer) > 1):
            # The size has taken both values. A variant that branches on it serves both without starting again.
            with contextlib.suppress(ModelError, ShapeError):
                return answering((*earlier, (*decision.answer, failure.value)))
        return answering((*earlier, (failure.value,)))

    def _variant(self, form: Form, answers: tuple[Answer, ...], cause: object, trusts_names: bool = True) -> Variant:
        if variant := self._find(form, answers, trusts_names):
            return self._use(variant)
        return self._building.call(self._build, form, answers, cause, trusts_names)

    def warm_up(self, named: NamedShapes) -> None:
        """Only shapes that are given can lead to a new variant."""
        shapes, are_given = self.feeds.made_up(named)
        variant = self.bind(shapes)[0]
        while True:
            inputs = variant.declared_inputs
            sizes = self.feeds.sizes(shapes, inputs)
            given = {n: sizes[n] for x in itertools.compress(inputs, are_given) for n in sizes_in(x.shape)}
            try:
                return warm_up(variant.executable.plan, self.frames, given)
            except GuardError as failure:
                variant = self._after(variant, failure)

    def memory_use(self, beside: Variants) -> MemoryUse:
        held = [(variant.executable.plan, variant.executable.graph) for variant in {*self._recent, *beside._recent}]
        arenas = [memory for frame in self.frames.all for memory in list(frame.arenas.memories.values())]
        return MemoryUse(bytes_held_by([held, self._translator]), sum(x.nbytes for x in arenas if x is not None))

    def _find(self, form: Form, answers: tuple[Answer, ...], trusts_names: bool) -> Variant | None:
        wanted = form, answers, trusts_names
        return next((v for v in self._recent if (v.form, v.answers[: len(answers)], v.trusts_names) == wanted), None)

    def _use(self, variant: Variant) -> Variant:
        self._recent = [variant, *(other for other in self._recent if other is not variant)][:_MOST_VARIANTS]
        self.latest = variant
        return variant

    @rare_collections()
    def _build(self, form: Form, answers: tuple[Answer, ...], cause: object, trusts_names: bool) -> Variant:
        if variant := self._find(form, answers, trusts_names):  # another thread has just built it
            return self._use(variant)
        started = time.perf_counter()
        model = self._translate(form, answers)
        model.graph.is_disposable = True
        variant = self.frames.lock.call(self._prepare, model, form, trusts_names)  # devices may take one call at a time
        log.info("built a new variant in %.3f s, for %s", time.perf_counter() - started, cause)
        self._bindings = {}  # the new variant may serve them better, and may push out the one that they hold
        return self._use(variant)

    def _translate(self, form: Form, answers: tuple[Answer, ...]) -> Model:
        """A refusal is remembered, so that calls which repeat it fail at once."""
        assert self._translator is not None
        if (refusal := self._refused.get((form, answers))) is None:
            try:
                return self._translator.model(form, answers)
            except SourceUnavailable:
                raise
            except (ModelError, ShapeError) as error:
                kind = UnsupportedError if isinstance(error, UnsupportedError) else ShapeError
                refusal = keep_recent(self._refused, (form, answers), functools.partial(kind, str(error)))
        raise refusal()

    @rare_collections()
    def _prepare(self, model: Model, form: Form, trusts_names: bool = True) -> Variant:
        placer = Placer(self._providers, strict=self._strict)
        variant = Variant(
            model, form, placer, self.frames, self._weights, self._pairs, trusts_names, optimize=self._optimize
        )
        if log.isEnabledFor(logging.INFO):
            _log_fallbacks(variant.placement, self._providers[0].name)
        return variant


def _log_fallbacks(placement: Sequence[Placed], wanted: str) -> None:
    groups = defaultdict(list)
    for placed in placement:
        if placed.target != wanted and placed.op != "io_copy":
            groups[placed.op, placed.target, placed.refusals].append(placed)
    for (op, target, refusals), (first, *others) in groups.items():
        origins = ", ".join(map(str, first.origins)) + f" and {len(others)} more" * bool(others)
        log.info("%s (%s) runs on %s, not on %s. %s", op, origins, target, wanted, "; ".join(refusals))
