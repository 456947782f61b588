"""Loading a model and running it."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite_core import plugins
from lite_core.backend.tensor import Tensor
from lite_core.compile.placement import Placed, Provider
from lite_core.context import Context, find_target
from lite_core.errors import InputError, LimitError, PluginError, ShapeError
from lite_core.graph import Model
from lite_core.graph.collector import rare_collections
from lite_core.loading import read_with_files
from lite_core.model_files import ModelFiles
from lite_core.runtime.feeds import Feeds
from lite_core.runtime.frame import Timings
from lite_core.runtime.variants import Run, Variants

_NO_MEMORY = "out of memory while copying the inputs or outputs"

Targets = str | Context | Sequence[str | Context]


def load(
    path: str | os.PathLike[str],
    *,
    target: Targets = "cpu",
    precision: str = "float32",
    threads: int | None = None,
    strict: bool = False,
) -> Predictor:
    """Read a model file, its folder, or "hf://owner/repository/path", and make it ready to run.

    `target` is a name ("cpu", "cuda:1", "auto"), a `Context`, or a list of them in order of preference.
    An op that they lack runs on `cpu`, else on `host`; with `strict` that is an error.
    """
    contexts = open_contexts(target, precision, threads)  # first: a missing target should not cost a download
    with rare_collections():
        model, files = read_with_files(path)
        model.graph.is_disposable = True
        predictor = Predictor(model, target=contexts, threads=threads, strict=strict)
    options = {"target": _listed(target), "precision": precision, "threads": threads, "strict": strict}
    predictor._source = files, options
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
    ) -> None:
        """See `load`. Without `optimize`, the graph is placed as the reader wrote it."""
        contexts = open_contexts(target, precision, threads)
        self.inputs = model.inputs
        self.outputs = model.outputs
        self.metadata = dict(model.metadata)
        self.context = contexts[0]
        """Where inputs are best put: `tensor.to(predictor.context)`."""
        if model.graph.is_released:
            raise PluginError(
                "this model was used up by an earlier load; a format's `read` must give a new one each time"
            )
        self.overridable = model.translator.overridable if model.translator else ()
        """Weights that a call may replace, by giving them as inputs under their names."""
        self._feeds = Feeds(self.inputs, self.overridable, [context.device for context in contexts])
        self._variants = Variants(model, providers_for(contexts, threads), strict=strict, optimize=optimize)
        self._source: tuple[ModelFiles, dict[str, Any]] | None = None

    @property
    def placement(self) -> tuple[Placed, ...]:
        """Each op after fusion, with its target and kernel. Where ranks vary, those of the last call."""
        return self._variants.latest.placement if self._variants.latest else ()

    def run(self, /, *inputs: Any, **named: Any) -> list[np.ndarray]:
        """The outputs as NumPy arrays, which later runs leave alone.

        Inputs are arrays, `Tensor`s or DLPack objects, in the model's order or in a dictionary by name.
        """
        try:
            return self._call(self._feeds.in_order(inputs, named), gives_arrays=True)
        except MemoryError:
            raise LimitError(_NO_MEMORY) from None

    def run_tensors(self, /, *inputs: Any, **named: Any) -> list[Tensor]:
        """As `run`, but the outputs stay on their device and keep their LoD."""
        try:
            return self._call(self._feeds.in_order(inputs, named), gives_arrays=False)
        except MemoryError:
            raise LimitError(_NO_MEMORY) from None

    def _call(self, sources: Sequence[Any], gives_arrays: bool) -> list[Any]:
        variants = self._variants
        shortcut = variants.latest and variants.latest.shortcut
        if shortcut and (key := shortcut.key_of(sources)) is not None:
            return variants.frames.call(shortcut.run, sources, key, gives_arrays)
        results, variant, sizes = self._run_checked(sources)
        if variant.shortcut:
            variant.shortcut.admit(sources, sizes)
        return [tensor.numpy(copy=False) for tensor in results] if gives_arrays else results

    def _time_ops(self, sample: Any) -> tuple[Timings, Run]:
        """For diagnostics: the seconds of each node in one call, and that call."""
        timings: Timings = []
        return timings, self._run_checked(self._feeds.in_order((sample,), {}), timings)

    def _run_checked(self, sources: Sequence[Any], timings: Timings | None = None) -> Run:
        tensors = self._feeds.tensors(sources)
        try:
            return self._variants.run(tensors, timings)
        except ShapeError as error:
            given = ", ".join(f'"{name}" of shape {list(x.shape)}' for name, x in tensors.items())
            raise ShapeError(f"the model cannot take input {given}: {error}") from None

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


def _listed(target: Targets) -> list[Any]:
    targets = list(target) if isinstance(target, list | tuple) else [target]
    if not targets:
        raise InputError("the list of targets is empty")
    return targets


def open_contexts(target: Targets, precision: str, threads: int | None) -> list[Context]:
    """The first target must have the precision; a later one that lacks it works in float32."""
    contexts: list[Context] = []
    for name in _listed(target):
        if not isinstance(name, Context):
            lacks_it = contexts and name != "auto" and precision not in find_target(str(name)).precisions
            name = Context(name, precision="float32" if lacks_it else precision, threads=threads)
        elif not contexts and precision not in ("float32", name.device.precision):
            raise InputError(f"{name} was opened for {name.device.precision}; give the precision to the Context")
        contexts.append(name)
    return contexts


def providers_for(contexts: Sequence[Context], threads: int | None = None) -> list[Provider]:
    """The contexts, then `cpu` and `host` as fallbacks."""
    targets = plugins.installed().targets
    providers: dict[str, Provider] = {}
    for context in contexts:
        providers.setdefault(
            context.target, Provider(find_target(context.target), functools.partial(getattr, context, "device"))
        )
    for name in ("cpu", "host"):
        if name in targets and name not in providers and "host" not in providers:
            providers[name] = Provider(
                targets[name], functools.partial(_fallback_device, name, threads), is_fallback=True
            )
    return list(providers.values())


def _fallback_device(name: str, threads: int | None) -> Any:
    return Context(name, threads=threads).device
