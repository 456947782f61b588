"""Choosing a target and a kernel for each node, and letting each backend rewrite its share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from lite_core import ops, plugins
from lite_core.backend import CompositeKernel, Kernel
from lite_core.backend.device import Device, Target
from lite_core.backend.kernel import refusal
from lite_core.errors import PlacementError
from lite_core.graph import Graph, Node, Origin, Rewriter, Value, rewrite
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

    def __str__(self) -> str:
        return f"{self.op} on {self.target} by {self.kernel} ({self.plugin}): {', '.join(map(str, self.origins))}"


class Provider:
    """A target that nodes may go to. Its device is opened only if one does."""

    def __init__(self, target: Target, open_device: Callable[[], Device], *, is_fallback: bool = False) -> None:
        self.target = target
        self.name = target.name
        self.is_fallback = is_fallback
        self.preferred: type[Kernel] | None = None
        self._candidates: dict[str, list[type[Kernel]]] = {}
        self._open_device = open_device
        self._installed = plugins.installed()

    @functools.cached_property
    def device(self) -> Device:
        return self._open_device()

    @functools.cached_property
    def plugin_of(self) -> dict[type[Kernel], str]:
        return self._installed.kernels(self.target)

    def passes(self) -> list[Any]:
        return self._installed.passes(self.target)

    def is_own(self, kernel: type[Kernel]) -> bool:
        return self.plugin_of[kernel] == self._installed.owners["target", self.name]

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


class Placer:
    """`providers` are in order of preference and end with `host`. With `strict`, fallbacks take no real work."""

    def __init__(self, providers: Sequence[Provider], *, strict: bool) -> None:
        self.providers = {provider.name: provider for provider in providers}
        self._strict = strict
        self._shape_arithmetic: set[Node] = set()  # shape arithmetic, which is no placement

    def device_of(self, node: Node) -> Device:
        return self.providers[node.target or "host"].device

    def keeps_float16(self, node: Node) -> bool:
        """Whether a float16 node stays so: the user asked for that precision, or a stranger's kernel for that type."""
        provider = next(iter(self.providers.values()))
        kernel = provider.pick(node)
        if provider.device.precision == "float16":
            return kernel is not None or bool(node.bodies)
        return kernel is not None and kernel.place.precision == "float16" and not provider.is_own(kernel)

    def place(self, model_graph: Graph) -> None:
        unplaced = [node for graph in model_graph.walk() for node in self._assign(graph)]
        if unplaced:
            raise PlacementError(self._explain(unplaced))
        for graph in list(model_graph.walk()):
            for provider in self.providers.values():
                if any(node.target == provider.name for node in graph.nodes):
                    self._run_passes(graph, provider)
            if unplaced := self._assign(graph):
                raise PlacementError(self._explain(unplaced))
            self._insert_copies(graph)

    def describe(self, model_graph: Graph) -> dict[Node, Placed]:
        placed = {}
        for node in (node for graph in model_graph.walk() for node in graph.nodes):
            is_bookkeeping = node.param.is_control or node in self._shape_arithmetic
            if node.target is None or (is_bookkeeping and node.target == "host"):
                continue
            if node.kernel is not None and issubclass(node.kernel, Kernel):
                plugin, refusals = self.providers[node.target].plugin_of[node.kernel], tuple(self._refusals(node))
                placed[node] = Placed(node.op, node.target, node.kernel.__name__, plugin, node.origins, refusals)
        return placed

    def _allowed(self, node: Node) -> list[Provider]:
        if node.param.is_control or node in self._shape_arithmetic:
            return [
                provider for provider in self.providers.values() if not provider.is_fallback or provider.name == "host"
            ]
        return [provider for provider in self.providers.values() if not (provider.is_fallback and self._strict)]

    def _assign(self, graph: Graph) -> list[Node]:
        """Give a kernel to each node that lacks one. Returns those that nothing takes."""
        for_sizes = self._find_shape_arithmetic(graph)
        while rewrite(graph, self._expand):
            pass
        unplaced = []
        for node in graph.nodes:
            if node.target is None and node.op not in _WITHOUT_KERNEL:
                for provider in [self.providers["host"]] if node in for_sizes else self._allowed(node):
                    if (kernel := provider.pick(node)) is not None:
                        node.target, node.kernel, node.claimed = provider.name, kernel, not provider.is_own(kernel)
                        break
                else:
                    unplaced.append(node)
        return unplaced

    def _expand(self, builder: Rewriter, node: Node) -> Any:
        """Spell out an op where the best provider has a composite kernel for it, or has only its parts."""
        for provider in self._allowed(node):
            kernel = provider.pick(node)
            if kernel is None and (widened := self._in_float32(builder, node, provider)) is not None:
                return widened
            if kernel is not None:
                return kernel.expand(builder, node) if issubclass(kernel, CompositeKernel) else None
            start = len(builder.graph.nodes)
            if (expansion := node.param.expand(builder, *node.inputs)) is not None:
                parts = builder.graph.nodes[start:]
                if all(
                    provider.pick(p) or p.param.is_control or type(p.param).expand is not ops.Param.expand
                    for p in parts
                ):
                    return expansion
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
        """Note the small computations on sizes alone. Returns those that end in sizes, which belong on the host."""
        for node in graph.nodes:
            sources = [value.producer for value in node.inputs if not value.is_constant]
            is_of_sizes = node.op == "sizes" or (sources and self._shape_arithmetic.issuperset(sources))
            if is_of_sizes and all(_is_small(value.type) for value in node.outputs):
                self._shape_arithmetic.add(node)
        for_sizes: set[Node] = set()
        for node in reversed(graph.nodes):
            users = [user for value in node.outputs for user in value.users] if node in self._shape_arithmetic else []
            if any(user.op == "read_sizes" or user in for_sizes for user in users):
                for_sizes.add(node)
        return for_sizes

    def _run_passes(self, graph: Graph, provider: Provider) -> None:
        for backend_pass in provider.passes():
            backend_pass(graph, provider.device)
        for node in graph.nodes:
            if node.target == provider.name and node.kernel is None:
                # A stranger's kernel does not expect the forms that the backend's passes make.
                node.kernel = provider.pick(node, own_only=True)
                if node.kernel is None or issubclass(node.kernel, CompositeKernel):
                    node.target = node.kernel = None

    def _insert_copies(self, graph: Graph) -> None:
        """Copy a value once to each memory that needs it. Inputs, whose place varies, move when a call arrives."""
        if all(self._memory_of(node) is None for node in graph.nodes):
            return
        copies: dict[tuple[Value, str | None], Value] = {}
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            for i, value in enumerate(node.inputs):
                if not _has_fixed_place(node) or not _has_fixed_place(value.producer):
                    continue
                source, destination = self._memory_of(value.producer), self._memory_of(node)
                if source != destination:
                    moved = value if source is None else self._copied(graph, value, source, None, copies)
                    moved = (
                        moved if destination is None else self._copied(graph, moved, destination, destination, copies)
                    )
                    value.users.remove(node)
                    moved.users.append(node)
                    node.inputs[i] = moved
            graph.nodes.append(node)

    def _memory_of(self, node: Any) -> str | None:
        return None if self.device_of(node).in_host_memory else node.target

    def _copied(self, graph: Graph, value: Value, target: str, destination: str | None, copies: dict) -> Value:
        if (value, destination) not in copies:
            alias = "device_to_host" if destination is None else "host_to_device"
            kernel = next(
                (k for k in self.providers[target].plugin_of if k.ops == ("io_copy",) and k.alias == alias), None
            )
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


def _has_fixed_place(node: Node | None) -> bool:
    return node is not None and node.kernel is not None and not getattr(node.kernel, "moves_inputs", False)
