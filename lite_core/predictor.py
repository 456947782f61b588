"""Loading a model and running it."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite_core import passes, plugins
from lite_core.context import Context, find_target
from lite_core.errors import InputError, LimitError, PluginError, ShapeError
from lite_core.graph import Model
from lite_core.graph.rewrite import clone
from lite_core.graph.work import Work
from lite_core.loading import read_with_files
from lite_core.model_files import ModelFiles
from lite_core.runtime.executable import Executable
from lite_core.runtime.feeds import Feeds
from lite_core.runtime.frame import Timings
from lite_core.runtime.placement import Placed, Placer, Site
from lite_core.sizes.evaluate import Bindings
from lite_core.tensor import Tensor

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
    model, files = read_with_files(path)
    predictor = Predictor(model, target=contexts, threads=threads, strict=strict)
    model.graph.release()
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
        graph = clone(model.graph)
        self._placer = Placer(sites_for(contexts, threads), strict=strict)
        try:
            passes.simplify(graph, optimize=optimize)
            self._work = Work(graph)
            self._executable = Executable(graph, self._placer)
        except MemoryError:
            raise LimitError("out of memory while preparing the model") from None
        self._feeds = Feeds(model.inputs, graph.inputs, [context.device for context in contexts])
        has_lod = any(port.lod_level for port in (*model.inputs, *model.outputs))
        self._shortcut = None if has_lod else self._executable.shortcut
        self._source: tuple[ModelFiles, dict[str, Any]] | None = None

    @functools.cached_property
    def placement(self) -> tuple[Placed, ...]:
        """Each op after fusion, with its target and kernel."""
        return tuple(self._placer.describe(self._executable.graph).values())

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
        shortcut = self._shortcut
        if shortcut and (key := shortcut.key_of(sources)) is not None:
            return self._executable.in_frame(shortcut.run, sources, key, gives_arrays)
        sizes: Bindings = {}
        results = self._run_checked(sources, sizes)
        if shortcut:
            shortcut.admit(sources, sizes)
        return [tensor.numpy(copy=False) for tensor in results] if gives_arrays else results

    def _time_ops(self, sample: Any) -> tuple[Timings, Bindings]:
        """For diagnostics: the seconds of each node in one call, and that call's sizes."""
        timings: Timings = []
        sizes: Bindings = {}
        self._run_checked(self._feeds.in_order((sample,), {}), sizes, timings)
        return timings, sizes

    def _run_checked(self, sources: Sequence[Any], sizes: Bindings, timings: Timings | None = None) -> list[Tensor]:
        tensors = self._feeds.tensors(sources, sizes)
        try:
            results = self._executable.run(tensors, sizes, timings)
        except ShapeError as error:
            given = ", ".join(f'"{s.name}" of shape {list(np.shape(x))}' for s, x in zip(self.inputs, sources))
            raise ShapeError(f"the model cannot take input {given}: {error}") from None
        return results if len(results) == len(self.outputs) else self._with_lod(results)

    def _with_lod(self, results: list[Tensor]) -> list[Tensor]:
        remaining = iter(results)
        outputs = []
        for signature in self.outputs:
            outputs.append(next(remaining))
            outputs[-1].lod = [next(remaining).numpy().tolist() for _ in range(signature.lod_level)]
        return outputs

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


def sites_for(contexts: Sequence[Context], threads: int | None = None) -> list[Site]:
    """The contexts, then `cpu` and `host` as fallbacks."""
    targets = plugins.installed().targets
    sites: dict[str, Site] = {}
    for context in contexts:
        sites.setdefault(
            context.target, Site(find_target(context.target), functools.partial(getattr, context, "device"))
        )
    for name in ("cpu", "host"):
        if name in targets and name not in sites and "host" not in sites:
            sites[name] = Site(targets[name], functools.partial(_fallback_device, name, threads), is_fallback=True)
    return list(sites.values())


def _fallback_device(name: str, threads: int | None) -> Any:
    return Context(name, threads=threads).device
