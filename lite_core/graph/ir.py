"""Values, nodes and graphs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

import attrs
import numpy as np

from lite_core.ops import Param, SizesParam
from lite_core.sizes import Dim, Size
from lite_core.sizes.checks import Check
from lite_core.sizes.evaluate import sizes_in, symbols_of

T = TypeVar("T")


@attrs.frozen
class Origin:
    """An operator in the model's own words."""

    op: str
    name: str = ""

    def __str__(self) -> str:
        return f'{self.op} "{self.name}"' if self.name else self.op


class Value:
    """One result of a node, an input of a graph, or a constant."""

    __slots__ = ("__weakref__", "constant", "graph", "is_constant", "producer", "type", "users")

    def __init__(self, type: Any, graph: Graph | None, producer: Node | None = None, constant: Any = None) -> None:
        self.type = type  # a TensorType, an ArrayType or a UnionType
        self.graph = graph  # None for a constant, which every graph may use
        self.producer = producer
        self.constant = constant
        self.is_constant = constant is not None
        self.users: list[Node] = []  # once per use; not kept for constants

    def prepared(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` derives from this constant. A predictor's weight store shares it among all the model's graphs.

        `key` must name all else that it depends on, the device included.
        """
        return make()

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def scalar(self) -> Any:
        """The value of a constant with one element, else None."""
        return self.constant.item() if self.is_constant and self.type.size == 1 else None

    @property
    def sizes(self) -> np.ndarray | None:
        """The elements as an object array of sizes, where they are known without running anything."""
        if self.is_constant:
            is_small = self.dtype.kind in "biu" and self.type.size <= 1024
            return self.constant.astype(np.int64).astype(object) if is_small else None
        if self.producer is not None and isinstance(param := self.producer.param, SizesParam):
            return np.array(param.values, object).reshape(param.shape)
        return None

    def __repr__(self) -> str:
        return f"{'constant ' * self.is_constant}{self.type}"


class NodeKernel(Protocol):
    """What a graph knows of a `backend.Kernel`."""

    plugin_name: ClassVar[str]

    def __init__(self, node: Node, device: Any) -> None: ...
    @classmethod
    def is_view(cls, node: Node) -> bool: ...


class Node:
    """One application of an op."""

    __slots__ = (
        "claimed",
        "defines",
        "guest",
        "inputs",
        "is_laid_out",
        "kernel",
        "op",
        "origins",
        "outputs",
        "param",
        "target",
    )

    def __init__(self, param: Any, inputs: Iterable[Value], origins: tuple[Origin, ...] = ()) -> None:
        self.param = param
        self.op: str = param.op
        self.inputs = list(inputs)
        self.outputs: tuple[Value, ...] = ()
        self.origins = origins
        """The model's operators that this node stands for. Fusion joins them."""
        self.defines: tuple[Size, ...] = ()
        """Sizes that are known once this node has run."""
        self.target: str | None = None
        self.kernel: type[NodeKernel] | None = None
        self.guest: str | None = None
        """The plugin whose kernel has it, if that is not the target's own."""
        self.claimed = False
        """Whether the running pass must leave it alone, because it is another plugin's."""
        self.is_laid_out = False
        """Whether its images are known to be in the layout that its kernel expects."""
        for value in self.inputs:
            if not value.is_constant:
                value.users.append(self)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def label(self) -> str:
        """For messages: the model's own name for the node."""
        return str(self.origins[0]) if self.origins else self.op

    def symbols(self) -> set[Size]:
        """The open sizes that the node depends on or defines."""
        found = symbols_of(sizes_in((self.param, *(value.type for value in (*self.inputs, *self.outputs)))))
        for body in self.bodies:
            found |= body.free_symbols()
        return found

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return getattr(self.param, "bodies", ())

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.inputs))}) -> {', '.join(map(repr, self.outputs))}"


class _ResultParam(Param):
    ops = ("result",)


class Graph:
    """Nodes in an order in which they can run."""

    def __init__(self, *, is_body: bool = False) -> None:
        self.is_body = is_body
        """Whether it is a branch or a loop's body: it may never run, and its results are read by other ops."""
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.result = Node(_ResultParam(), ())
        """Stands for the caller as a user of the outputs."""
        self.is_disposable = False
        """Whether nobody else holds the graph, so that it can be compiled in place."""
        self.is_consumed = False
        """Whether that has happened, so that it is no longer the graph that its reader made."""
        self.is_placed = False
        """Whether each node has its final kernel."""
        self.defines: set[Size] = set()
        """Sizes that are read from the shapes of the inputs."""
        self.checks: dict[Dim, Check] = {}
        """What must hold of the open sizes, by condition. Kept here so that no rewrite can lose it."""
        self.offer: Callable[[Node, str | None], None] | None = None
        """While a target's passes run: offers a new node to other plugins' kernels, or to those of the named one."""

    @property
    def outputs(self) -> list[Value]:
        return self.result.inputs

    @property
    def always_fails(self) -> bool:
        return 0 in self.checks

    def own_symbols(self) -> set[Size]:
        return self.defines.union(*(node.defines for node in self.nodes))

    def free_symbols(self) -> set[Size]:
        """Sizes that must come from an enclosing graph."""
        used = symbols_of(sizes_in(tuple(self.checks.values())))
        return used.union(*(node.symbols() for node in (*self.nodes, self.result))) - self.own_symbols()

    def walk(self) -> Iterator[Graph]:
        """This graph and those nested in it."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.walk()

    def release(self) -> None:
        """Let go of the weights and nodes now. They form cycles, so they would wait for the collector."""
        for graph in list(self.walk()):
            for node in (*graph.nodes, graph.result):
                node.inputs, node.outputs = [], ()
            graph.inputs, graph.nodes = [], []

    def __str__(self) -> str:
        names = {value: f"%{i}" for i, value in enumerate([*self.inputs, *(v for n in self.nodes for v in n.outputs)])}

        def listed(values: Sequence[Value], typed: bool = False) -> str:
            return ", ".join(f"{names[v]}: {v}" if typed else names.get(v, repr(v)) for v in values)

        lines = [f"  {listed(node.outputs, True)} = {node.op}({listed(node.inputs)})" for node in self.nodes]
        return "\n".join([f"graph({listed(self.inputs, True)})", *lines, f"  return {listed(self.outputs)}"])
