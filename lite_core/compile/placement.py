"""Choosing a target and a kernel for each node, and letting each backend rewrite its share."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import attrs

from lite_core import ops, plugins
from lite_core.backend import CompositeKernel, Kernel
from lite_core.backend.device import Device, Target
from lite_core.backend.kernel import expansion, refusal
from lite_core.context import Context
from lite_core.errors import PlacementError
from lite_core.graph import Graph, Node, Origin, Rewriter, Value, rewrite
from lite_core.graph.rewrite import Replacement
from lite_core.graph.uses import set_input
from lite_core.hookspecs import Pass
from lite_core.types import TensorType

_LARGEST_SHAPE_ARITHMETIC = 64
_WITHOUT_KERNEL = ("if", "while", "read_sizes")


@attrs.frozen
class Placed:
    """Where one op runs."""

    op: str
    target: str
    kernel: str
    plugin: str
    origins: tuple[Origin, ...]
    """The model's own operators that it stands for."""
    refusals: tuple[str, ...]
    """Why each kernel that was tried first did not take it."""
    precision: str = ""
    """What it really computes in, which may be more exact than the predictor's precision."""

    def __str__(self) -> str:
        origins = ", ".join(map(str, self.origins))
        return f"{self.op} on {self.target} by {self.kernel} ({self.plugin}) in {self.precision}: {origins}"


class Provider:
    """A target with its kernels and passes, like ONNX Runtime's execution provider.

    One that is given no device is a fallback. It opens its own, with `threads`, on first use.
    """

    def __init__(self, target: Target, device: Device | None = None, *, threads: int | None = None) -> None:
        self.target = target
        self.name = target.name
        self.is_fallback = device is None
        self.preferred: type[Kernel] | None = None
        self._candidates: dict[str, list[type[Kernel]]] = {}
        self._device, self._threads = device, threads
        self._installed = plugins.installed()

    @functools.cached_property
    def device(self) -> Device:
        return self._device or Context(self.name, threads=self._threads).device

    @functools.cached_property
    def plugin_of(self) -> dict[type[Kernel], str]:
        return self._installed.kernels(self.target)

    def passes(self) -> list[Pass]:
        return self._installed.passes(self.target)

    def is_own(self, kernel: type[Kernel]) -> bool:
        return self.plugin_of[kernel] == self._installed.owners["target", self.name].name

    def candidates(self, node: Node) -> list[type[Kernel]]:
        if node.op not in self._candidates:
            kernels = [kernel for kernel in self.plugin_of if node.op in kernel.ops or "*" in kernel.ops]
            self._candidates[node.op] = sorted(kernels, key=lambda kernel: kernel is not self.preferred)
        return self._candidates[node.op]

    def pick(self, node: Node, *, own_only: bool = False) -> type[Kernel] | None:
        for kernel in self.candidates(node):
            if (not own_only or self.is_own(kernel)) and refusal(kernel, node) is None:
                return kernel
        return None


_Copies = dict[tuple[Value, str | None], Value]


class Placer:
    """`providers` are in order of preference and end with `host`. With `strict`, only shape ops may fall back."""

    def __init__(self, providers: Sequence[Provider], *, strict: bool) -> None:
        self.providers = {provider.name: provider for provider in providers}
        self._shape_arithmetic: set[Node] = set()
        self._for_bookkeeping = [p for p in providers if not p.is_fallback or p.name == "host"]
        self._for_other_ops = [p for p in providers if not (p.is_fallback and strict)]

    def device_of(self, node: Node) -> Device:
        return self.providers[node.target or "host"].device

    def keeps_float16(self, node: Node) -> bool:
        """Whether a float16 node stays so, for the user's precision or for a third party's float16 kernel."""
        provider = next(iter(self.providers.values()))
        kernel = provider.pick(node)
        if provider.device.precision == "float16":
            return kernel is not None or bool(node.bodies)
        return kernel is not None and kernel.place.precision == "float16" and not provider.is_own(kernel)

    def place(self, model_graph: Graph) -> None:
        unplaced = [node for graph in model_graph.walk() for node in self.assign(graph)]
        if unplaced:
            raise PlacementError(self._explain(unplaced))
        for graph in list(model_graph.walk()):
            for provider in self.providers.values():
                if any(node.target == provider.name for node in graph.nodes):
                    self._run_passes(graph, provider)
            if unplaced := self.assign(graph):
                raise PlacementError(self._explain(unplaced))
            self._insert_copies(graph)

    def describe(self, model_graph: Graph) -> Iterator[Placed]:
        for node in (node for graph in model_graph.walk() for node in graph.nodes):
            if node.target is None or (node.target == "host" and self._is_bookkeeping(node)):
                continue
            if node.kernel is not None and issubclass(node.kernel, Kernel):
                plugin, refusals = self.providers[node.target].plugin_of[node.kernel], tuple(self._refusals(node))
                precision = node.kernel.precision_of(node, self.device_of(node))
                yield Placed(node.op, node.target, node.kernel.__name__, plugin, node.origins, refusals, precision)

    def _is_bookkeeping(self, node: Node) -> bool:
        return node.param.is_control or node in self._shape_arithmetic

    def _allowed(self, node: Node) -> list[Provider]:
        return self._for_bookkeeping if self._is_bookkeeping(node) else self._for_other_ops

    def assign(self, graph: Graph) -> list[Node]:
        """Give a kernel to each node that lacks one. Returns those that nothing takes."""
        for_sizes = self._find_shape_arithmetic(graph)
        while rewrite(graph, self._expand):
            pass
        unplaced = []
        for node in graph.nodes:
            if node.target is None and node.op not in _WITHOUT_KERNEL:
                for provider in [self.providers["host"]] if node in for_sizes else self._allowed(node):
                    if kernel := provider.pick(node):
                        node.target, node.kernel, node.claimed = provider.name, kernel, not provider.is_own(kernel)
                        break
                else:
                    unplaced.append(node)
        return unplaced

    def _expand(self, builder: Rewriter, node: Node) -> Replacement:
        """Decompose an op where the best provider has a composite kernel for it, or has only its parts."""
        for provider in self._allowed(node):
            if kernel := provider.pick(node):
                return expansion(kernel, builder, node) if issubclass(kernel, CompositeKernel) else None
            if (in_float32 := self._in_float32(builder, node, provider)) is not None:
                return in_float32
            start = len(builder.graph.nodes)
            parts = node.param.expand(builder, *node.inputs)
            if parts is not None and all(_may_run(part, provider) for part in builder.graph.nodes[start:]):
                return parts
        return None

    def _in_float32(self, builder: Rewriter, node: Node, provider: Provider) -> list[Value] | None:
        """A float16 op between casts, if the provider has it for float32."""
        if node.param.is_control or node.defines or not provider.candidates(node):
            return None
        if not any(value.dtype == "float16" for value in node.inputs):
            return None
        start = len(builder.graph.nodes)
        operands = (builder.cast(x, "float32") if x.dtype == "float16" else x for x in node.inputs)
        results = builder.apply_all(node.param, *operands)
        narrowed = [builder.cast(result, value.dtype) for result, value in zip(results, node.outputs)]
        return narrowed if all(map(provider.pick, builder.graph.nodes[start:])) else None

    def _find_shape_arithmetic(self, graph: Graph) -> set[Node]:
        """Record the small nodes that depend on shapes alone. Returns those that give sizes, which must run on host."""
        found = self._shape_arithmetic
        if not (found or any(node.op == "sizes" for node in graph.nodes)):
            return set()
        for node in graph.nodes:
            sources = [value.producer for value in node.inputs if not value.is_constant]
            is_of_sizes = node.op == "sizes" or (sources and found.issuperset(sources))
            if is_of_sizes and all(_is_small(value.type) for value in node.outputs):
                found.add(node)
        for_sizes: set[Node] = set()
        for node in filter(found.__contains__, reversed(graph.nodes)):
            if any(user.op == "read_sizes" or user in for_sizes for value in node.outputs for user in value.users):
                for_sizes.add(node)
        return for_sizes

    def _run_passes(self, graph: Graph, provider: Provider) -> None:
        for backend_pass in provider.passes():
            backend_pass(graph, provider.device)
        for node in graph.nodes:
            if node.target == provider.name and node.kernel is None:
                # A third-party kernel does not expect the forms that the backend's passes make.
                node.kernel = provider.pick(node, own_only=True)
                if node.kernel is None or issubclass(node.kernel, CompositeKernel):
                    node.target = node.kernel = None

    def _insert_copies(self, graph: Graph) -> None:
        """Copy a value once to each memory that needs it. Inputs may be anywhere, so each call moves those."""
        if all(self._memory_of(target) is None for target in {node.target for node in graph.nodes}):
            return
        copies: _Copies = {}
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            for position, value in enumerate(node.inputs if _has_fixed_place(node) else ()):
                if value.producer is None or not _has_fixed_place(value.producer):
                    continue
                source, destination = self._memory_of(value.producer.target), self._memory_of(node.target)
                if source != destination:
                    moved = value if source is None else self._copied(graph, value, source, None, copies)
                    if destination is not None:
                        moved = self._copied(graph, moved, destination, destination, copies)
                    set_input(node, position, moved)
            graph.nodes.append(node)

    def _memory_of(self, target: str | None) -> str | None:
        """None for the host's."""
        return None if self.providers[target or "host"].device.in_host_memory else target

    def _copied(self, graph: Graph, value: Value, target: str, destination: str | None, copies: _Copies) -> Value:
        if (value, destination) not in copies:
            alias = "device_to_host" if destination is None else "host_to_device"
            kernels = self.providers[target].plugin_of
            kernel = next((k for k in kernels if k.ops == ("io_copy",) and k.alias == alias), None)
            if kernel is None:
                return value  # the step that reads it moves it
            node = Node(ops.IoCopyParam(), [value], value.producer.origins if value.producer else ())
            node.outputs, node.target, node.kernel = (Value(value.type, graph, node),), target, kernel
            graph.nodes.append(node)
            copies[value, destination] = node.output
        return copies[value, destination]

    def _refusals(self, node: Node) -> Iterator[str]:
        for provider in self._allowed(node) if node.op != "io_copy" else ():
            if not (candidates := provider.candidates(node)):
                yield f"{provider.name}: no kernel for {node.op}"
            for kernel in candidates:
                if kernel is node.kernel:
                    return
                if reason := refusal(kernel, node):
                    yield f"{provider.name} {kernel.__name__}: {reason}"

    def _explain(self, nodes: Sequence[Node]) -> str:
        wanted = " or ".join(provider.name for provider in self.providers.values() if not provider.is_fallback)
        lines = []
        for node in {(node.op, tuple(self._refusals(node))): node for node in reversed(nodes)}.values():
            operands = ", ".join(str(value.type) for value in node.inputs)
            lines += [f"no kernel for {node.label} ({operands}) on target {wanted}"]
            lines += [f"  {reason}" for reason in self._refusals(node)]
        return "\n".join([*lines, "Drop strict=True to run what the target lacks on cpu or in NumPy (slow)."])


def _is_small(kind: object) -> bool:
    return isinstance(kind, TensorType) and kind.is_static and kind.size <= _LARGEST_SHAPE_ARITHMETIC


def _may_run(part: Node, provider: Provider) -> bool:
    """Whether the provider takes a part of an expansion, or the part can be expanded in its turn."""
    return bool(provider.pick(part)) or part.param.is_control or type(part.param).expand is not ops.Param.expand


def _has_fixed_place(node: Node) -> bool:
    return node.kernel is not None and not getattr(node.kernel, "moves_inputs", False)
