"""Loading a model and running it."""

from __future__ import annotations

import functools
import os
import time
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lite_core.backend.tensor import Tensor
from lite_core.collector import rare_collections
from lite_core.compile.placement import Placed
from lite_core.compile.providers import Targets, as_list, open_contexts, providers_for
from lite_core.errors import InputError, LimitError, PluginError, ShapeError
from lite_core.graph import Model
from lite_core.loading import locate, read_with_files
from lite_core.log import log
from lite_core.model_files import ModelFiles
from lite_core.pairing import paired
from lite_core.preprocessing import Preprocess, chosen_images, with_images
from lite_core.runtime.executable import Meanwhile
from lite_core.runtime.feeds import Feeds, NamedShapes, listing
from lite_core.runtime.frame import Timings
from lite_core.runtime.memory_use import MemoryUse
from lite_core.runtime.outputs import Buffer, OutputBuffers, download
from lite_core.runtime.streams import Streams
from lite_core.runtime.variants import Variant, Variants
from lite_core.runtime.warm_up import warm_up
from lite_core.session import Session
from lite_core.sizes.evaluate import Bindings

_NO_MEMORY = "out of memory while copying the inputs or outputs"


def load(
    path: str | os.PathLike[str],
    *,
    target: Targets = "cpu",
    precision: str = "float32",
    threads: int | None = None,
    strict: bool = False,
    preprocess: Preprocess | None = None,
    state: str | Mapping[str, str] | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Predictor:
    """Read a model file, its folder, or "hf://owner/repository/path", and make it ready to run.

    `target` is a name ("cpu", "cuda:1", "auto"), a `Context`, or a list of them in order of preference.
    An op that they lack runs on `cpu`, else on `host`; with `strict` that is an error.
    `preprocess` has an `Image` for each input that is to take uint8 pixels.
    `state` names the output that feeds each of some inputs in a `session`. "auto" goes by the exporters' conventions.
    `cache` is a folder in which to keep the prepared model, and from which later loads map it.
    """
    started = time.perf_counter()
    with rare_collections():
        contexts = open_contexts(target, precision, threads)  # first: a missing target should not cost a download
        location, address = locate(path)
        build = functools.partial(Predictor, target=contexts, threads=threads, strict=strict, state=state)
        if cache is None:
            model, files = read_with_files(location, address)
            images = chosen_images(preprocess, model.inputs)
            model.graph.is_disposable = True
            predictor = build(with_images(model, images))
        else:
            from lite_core.model_cache import ModelCache  # it adds to the time of every start

            store = ModelCache(cache, location, address, contexts, threads, preprocess, (strict, state))
            predictor, files, images = store.load(build)
            cache = store.folder
    options = {"target": as_list(target), "precision": precision, "threads": threads, "strict": strict}
    extras = {"preprocess": images, "state": dict(predictor.state), "cache": cache and str(cache)}
    predictor._source = files, options | {name: value for name, value in extras.items() if value}
    log.info("loaded %s on %s in %.3f s", files.address, contexts[0].target, time.perf_counter() - started)
    return predictor


class Predictor:
    """A model that is ready to run, on inputs of any size that it admits. Threads may share one."""

    def __init__(
        self,
        model: Model,
        *,
        target: Targets = "cpu",
        precision: str = "float32",
        threads: int | None = None,
        strict: bool = False,
        optimize: bool = True,
        state: str | Mapping[str, str] | None = None,
    ) -> None:
        """See `load`. Without `optimize`, the graph is placed as the reader wrote it."""
        started, contexts = time.perf_counter(), open_contexts(target, precision, threads)
        self.inputs = model.inputs
        self.outputs = model.outputs
        self.metadata = dict(model.metadata)
        self.context = contexts[0]
        """Where inputs are best put: `tensor.to(predictor.context)`."""
        if model.graph.is_consumed:
            raise PluginError(
                "this model was used up by an earlier load; a format's `read` must give a new one each time"
            )
        self.overridable = model.translator.overridable if model.translator else ()
        """Weights that a call may replace, by giving them as inputs under their names."""
        pairs = {} if state is None else paired(state, self.inputs, self.outputs)
        self.state: Mapping[str, str] = types.MappingProxyType(pairs)
        """The name of each input that a session keeps, with that of the output that feeds it."""
        devices = [context.device for context in contexts]
        self._feeds = Feeds(self.inputs, self.overridable, devices)
        self._output_positions = {port.name: i for i, port in enumerate(self.outputs)}
        providers = providers_for(contexts, threads)
        build = functools.partial(Variants, model, self._feeds, providers, strict=strict, optimize=optimize)
        self._streams: Streams | None = None
        if pairs:
            # A model that cannot be translated again is compiled twice now, and only the second time uses it up.
            is_disposable = model.graph.is_disposable
            model.graph.is_disposable = is_disposable and model.translator is not None
            self._streams = Streams(model, pairs, devices, functools.partial(build, pairs=pairs))
            model.graph.is_disposable = is_disposable
        self._variants = build(pairs={}, beside=self._streams.variants if self._streams else None)
        self._main_variants = self._streams.variants if self._streams else self._variants
        self._source: tuple[ModelFiles, dict[str, Any]] | None = None
        device, seconds = self.context.device, time.perf_counter() - started
        log.info("prepared a model on %s (%s) for %s in %.3f s", device.target, device.name, device.precision, seconds)

    @property
    def placement(self) -> tuple[Placed, ...]:
        """Each op after fusion, with its target and kernel. Where ranks vary, those of the last call."""
        return self._main_variants.latest.placement if self._main_variants.latest else ()

    @property
    def memory(self) -> MemoryUse:
        """The bytes of its weights and of its arenas. They are counted afresh each time, which takes milliseconds."""
        return self._variants.memory_use(self._main_variants)

    def warm_up(self, shapes: NamedShapes | None = None) -> None:
        """Do the first call's one-off work now. No result of a later call changes.

        `shapes` has those of some or all of the inputs, by name. Other open axes get small sizes that the model takes.
        """
        started = time.perf_counter()
        if shapes is not None:
            self._main_variants.warm_up(shapes)
        elif variant := self._main_variants.latest:
            warm_up(variant.executable.plan, self._variants.frames, {})
        log.info("warmed up a model on %s in %.3f s", self.context.target, time.perf_counter() - started)

    def session(self, state: Mapping[str, Any] | None = None) -> Session:
        """A new stream of calls with a state of its own. What `state` does not give starts empty or zero."""
        if self._streams is None:
            raise InputError('a session needs a model with state: load it with state="auto", or with a dictionary')
        session = Session(self, self._streams)
        if state is not None:
            session.state = state
        return session

    def run(self, /, *inputs: Any, **named: Any) -> list[np.ndarray]:
        """The outputs as NumPy arrays, which later runs leave alone.

        Inputs are arrays, `Tensor`s or DLPack objects, in the model's order or in a dictionary by name.
        """
        results, _, _ = self._call(inputs, named, meanwhile=download)
        try:
            return [tensor.numpy(copy=False) for tensor in results]
        except MemoryError:
            raise LimitError(_NO_MEMORY) from None

    def run_tensors(self, /, *inputs: Any, **named: Any) -> list[Tensor]:
        """As `run`, but the outputs stay on their device and keep their LoD."""
        return self._call(inputs, named)[0]

    def run_into(
        self, outputs: Mapping[str, Buffer | None] | Sequence[Buffer | None], /, *inputs: Any, **named: Any
    ) -> list[Buffer]:
        """As `run_tensors`, but outputs are written to the caller's `Tensor`s or NumPy arrays, which are returned.

        `outputs` is a dictionary by name, or a list in the model's order. Each must have the result's shape and type.
        An output that is left out, or None, gets a new `Tensor`.
        """
        positions = self._output_positions
        if isinstance(outputs, Mapping):
            if unknown := [name for name in outputs if name not in positions]:
                raise InputError(f'"{unknown[0]}" is not one of the model\'s outputs, which are {listing(positions)}')
            given = {positions[name]: buffer for name, buffer in outputs.items()}
        elif isinstance(outputs, list | tuple) and len(outputs) == len(self.outputs):
            given = dict(enumerate(outputs))
        else:
            raise InputError(
                f"outputs must be a dictionary by name, or a list with one for each of {listing(positions)}"
            )
        buffers = {i: (f'output "{self.outputs[i].name}"', x) for i, x in given.items() if x is not None}
        return list(self._call(inputs, named, buffers)[0])

    def _call(
        self,
        inputs: Sequence[Any],
        named: Mapping[str, Any],
        outputs: Mapping[int, tuple[str, Buffer]] | None = None,
        timings: Timings | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> tuple[list[Tensor], Variant, Bindings]:
        """Every kind of call comes here. Diagnostics also read the variant, the sizes, and each node's seconds."""
        try:
            tensors, shapes = self._feeds.tensors(self._feeds.in_order(inputs, named))
            buffers = OutputBuffers(outputs, tensors) if outputs else None
            try:
                call = self._variants.run(tensors, shapes, buffers.direct if buffers else {}, timings, meanwhile)
            except ShapeError as error:
                given = ", ".join(f'"{name}" of shape {list(x)}' for name, x in self._feeds.by_name(shapes).items())
                raise ShapeError(f"the model cannot take input {given}: {error}") from None
            if buffers:
                buffers.fill(call[0])
            return call
        except MemoryError:
            raise LimitError(_NO_MEMORY) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle calls `load` again, then checks the files' digests. Pickles are stored, so this form must last."""
        if self._source is None:
            raise InputError("only a predictor from lite.load can be pickled, since a pickle holds the model's path")
        files, options = self._source
        return functools.partial(load, files.address, **options), (), {"sha256": files.digests()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        assert self._source is not None
        self._source[0].require(state["sha256"])

    def __copy__(self) -> Predictor:
        """Copies share the prepared model, as threads do, and read no file."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), metadata=dict(self.metadata))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Predictor:
        return self.__copy__()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"Predictor({inputs} -> {outputs} on {self.context.target})"
