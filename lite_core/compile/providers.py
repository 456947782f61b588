"""Providers, which nodes are placed on, and how the targets that a user names become them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lite_core import plugins
from lite_core.backend import Kernel, RegionKernel
from lite_core.backend.device import Device, Target
from lite_core.backend.kernel import refusal
from lite_core.compile import layouts
from lite_core.context import Context, find_target
from lite_core.errors import InputError, TargetError
from lite_core.graph import Node
from lite_core.types import TensorType

Targets = str | Context | Sequence[str | Context]


class Provider:
    """A target with its kernels and passes, like ONNX Runtime's execution provider.

    One that is given no device is a fallback. It opens its own, with `threads`, on first use.
    """

    def __init__(self, target: Target, device: Device | None = None, *, threads: int | None = None) -> None:
        self.target = target
        self.name = target.name
        self.is_fallback = device is None
        self.preferred: type[Kernel] | None = None
        """The kernel that `KernelHandle.launch` is to run."""
        self._candidates: dict[str, list[type[Kernel]]] = {}
        self._device, self._threads = device, threads
        self._installed = plugins.installed()
        self.owner = self._installed.owners["target", self.name].name
        """The plugin that provides the target. Any other that has kernels for it is a guest."""

    @functools.cached_property
    def device(self) -> Device:
        return self._device or Context(self.name, threads=self._threads).device

    @functools.cached_property
    def plugin_of(self) -> dict[type[Kernel], str]:
        return self._installed.kernels(self.target)

    def passes(self) -> list[plugins.PluginPass]:
        return self._installed.passes(self.target)

    def is_own(self, kernel: type[Kernel]) -> bool:
        return self.plugin_of[kernel] == self.owner

    def candidates(self, node: Node) -> list[type[Kernel]]:
        if node.op not in self._candidates:
            kernels = [kernel for kernel in self.plugin_of if node.op in kernel.ops or "*" in kernel.ops]
            self._candidates[node.op] = sorted(kernels, key=lambda kernel: kernel is not self.preferred)
        return self._candidates[node.op]

    def pick(self, node: Node, among: Callable[[type[Kernel]], bool] | None = None) -> type[Kernel] | None:
        for kernel in self.candidates(node):
            if (among is None or among(kernel)) and self.refusal(kernel, node) is None:
                return kernel
        return None

    def give(self, node: Node, kernel: type[Kernel]) -> None:
        node.target, node.kernel = self.name, kernel
        node.guest = None if self.is_own(kernel) else self.plugin_of[kernel]
        node.claimed = node.guest is not None

    def refusal(self, kernel: type[Kernel], node: Node) -> str | None:
        """Why the kernel cannot take the node, which it is shown in the layout that it would get."""
        if kernel.place.layout == "NHWC" and layouts.is_only_channels_first(node):
            return f"takes NHWC, but {node.op} has only NCHW"
        if issubclass(kernel, RegionKernel) and not _has_only_tensors(node):
            return "a region takes only tensors of one rank"
        change = self.layout_change(kernel, node)
        return refusal(kernel, node if change is None else layouts.preview(node, change))

    def layout_change(self, kernel: type[Kernel], node: Node) -> layouts.LayoutChange | None:
        if kernel.place.layout == "any" and self.plugin_of[kernel] == self.owner:
            return None  # by far the commonest case
        if kernel is self.preferred and not hasattr(node.param, "channels_last"):
            return None  # `launch` has no way to tell the layout, so it trusts its caller
        return layouts.change_for(kernel, node, is_guest=not self.is_own(kernel))


def _has_only_tensors(node: Node) -> bool:
    return all(isinstance(value.type, TensorType) for value in (*node.inputs, *node.outputs))


def as_list(target: Targets) -> list[str | Context]:
    targets = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    if not targets:
        raise InputError("the list of targets is empty")
    return targets


def open_contexts(target: Targets, precision: str, threads: int | None) -> list[Context]:
    """The first target must have the precision; a later one that lacks it works in float32."""
    contexts: list[Context] = []
    for name in as_list(target):
        if not isinstance(name, Context):
            name = _open_context(name, precision, threads, may_lack_it=bool(contexts) and name != "auto")
        elif not contexts and precision not in ("float32", name.device.precision):
            raise InputError(f"{name} was opened for {name.device.precision}; give the precision to the Context")
        contexts.append(name)
    return contexts


def _open_context(name: str, precision: str, threads: int | None, *, may_lack_it: bool) -> Context:
    """Only opening a target tells whether its hardware has the precision."""
    try:
        return Context(name, precision=precision, threads=threads)
    except TargetError:
        if not may_lack_it or precision == "float32":
            raise
    return Context(name, threads=threads)


def providers_for(contexts: Sequence[Context], threads: int | None = None) -> list[Provider]:
    """The contexts, then `cpu` and `host` as fallbacks."""
    targets = plugins.installed().targets
    providers: dict[str, Provider] = {}
    for context in contexts:
        providers.setdefault(context.target, Provider(find_target(context.target), context.device))
    for name in ("cpu", "host"):
        if name in targets and name not in providers and "host" not in providers:
            providers[name] = Provider(targets[name], threads=threads)
    return list(providers.values())
