"""Finding a decoder's step of attention among a segment's nodes, for a backend that does it in one launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from lite_core.backend import Kernel, KernelsInOrder, View
from lite_core.graph import Node, Value
from lite_core.ops import SliceParam
from lite_core.sizes import Dim, same
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.gpu.operands import always_divides, constant_factor
from lite_core.toolkit.strided import Strided, collapse, dense_strides
from lite_core.toolkit.views import StridedAttentionParam
from lite_core.toolkit.views import view_of as read_by

_MOST_QUERIES = 16
_COPIES = ("transpose", "slice", "strided_copy")


class Rows(NamedTuple):
    """A dense tensor of `shape`, each of whose elements is the chain of one element of each operand, or a copy."""

    chain: Chain | None
    shape: Sequence[Dim]
    operands: Sequence[tuple[Value, Dim, Sequence[Dim]]]
    """Each with its offset and its strides."""


class AttentionStep(NamedTuple):
    """Attention for one position, with the nodes round it that only move or rotate that position's rows."""

    attention: Node
    param: StridedAttentionParam
    queries: int
    """For each head of keys: as many as share it."""
    query: Rows
    """What the first view reads, from its offset on."""
    new_key: Rows | None
    """The last key of each head, as [batch, heads, depth], if it is still to be written to the cache."""
    new_value: Rows | None
    is_settled: bool
    """Whether all the other keys and values were written before the segment began."""
    output: Value
    """It has the same elements in the same order as attention's own result."""
    nodes: Sequence[Node]

    @staticmethod
    def suits(node: Node, *, vector: int, largest_depth: int) -> bool:
        """Whether this attention is a step at the shapes that give it the fewest queries.

        Keys and values have a fixed depth, and are aligned for loads of `vector` elements.
        """
        views = StridedAttentionParam.of(node).views
        queries, keys, depths = views[0].shape[2], views[1].shape[2], [view.shape[3] for view in views]
        starts = (size for view in views[1:] for size in (view.offset, *(view.strides or ())[:3]))
        return (
            all(isinstance(n, int) and 0 < n <= largest_depth for n in depths)
            and always_divides(vector, *depths, *starts)
            and not same(queries, keys)
            and constant_factor(queries) <= _MOST_QUERIES
        )

    @classmethod
    def of(cls, kernel: Kernel, kernels: KernelsInOrder, *, vector: int, largest_depth: int) -> AttentionStep | None:
        """For `Kernel.find_shortcut`. It leaves guards, but none for self-attention without a cache."""
        node, param = kernel.node, StridedAttentionParam.of(kernel.node)
        if not cls.suits(node, vector=vector, largest_depth=largest_depth):
            return None
        (batch, heads, queries, _), keys = param.views[0].shape, param.views[1].shape[2]
        if queries != (few := constant_factor(queries)) or batch * heads * keys == 0:
            return None
        finder = _Finder(kernel, kernels)
        query = finder.rows(node.inputs[0], node) if same(param.views[0].offset, 0) else None
        query = query or Rows(None, [1], [(node.inputs[0], param.views[0].offset, [1])])
        new_key, new_value = (finder.new_row(i, param.views) for i in (1, 2))
        is_settled = all(finder.is_settled(node.inputs[i], param.views[i]) for i in (1, 2))
        return cls(node, param, few, query, new_key, new_value, is_settled, finder.output(), finder.nodes)

    def caches(self, view_of: Callable[[Value], View]) -> list[View]:
        """Where the keys and the values start."""
        pairs = zip(self.attention.inputs[1:3], self.param.views[1:])
        return [view_of(value).part(view.shape, view.offset) for value, view in pairs]

    def out(self, view_of: Callable[[Value], View]) -> View:
        return view_of(self.output).part(self.attention.output.shape)


class _Finder:
    def __init__(self, kernel: Kernel, kernels: KernelsInOrder) -> None:
        self._attention, self._kernels, self._plugin = kernel.node, kernels, kernel.plugin_name
        self.nodes = [kernel.node]

    def _is_ours(self, node: Node, *ops: str) -> bool:
        return node in self._kernels and node.op in ops and self._kernels[node].plugin_name == self._plugin

    def rows(self, value: Value, reader: Node) -> Rows | None:
        """How the value is made, if by a copy or a strided chain that nothing else needs."""
        while value.users == [reader] and (maker := value.producer) and self._is_ours(maker, "reshape"):
            value, reader = maker.inputs[0], maker
        maker = value.producer
        if maker is None or value.users != [reader] or not self._is_ours(maker, "strided_chain", *_COPIES):
            return None
        if any(x.dtype.kind in "biu" or x.dtype.itemsize > 4 for x in maker.inputs):
            return None
        self.nodes.insert(0, maker)
        if maker.op in _COPIES:
            view = read_by(maker)
            shape, steps = zip(*(view.runs or [(1, 1)]))
            return Rows(None, shape, [(maker.inputs[0], view.offset, steps)])
        views = maker.param.views
        shape, *strides = collapse(value.shape, *(_broadcast(view, value.shape) for view in views))
        return Rows(maker.param.chain, shape, list(zip(maker.inputs, (view.offset for view in views), strides)))

    def new_row(self, operand: int, views: Sequence[Strided]) -> Rows | None:
        """What a `write_slice` puts in an operand's last row, if that write can wait until attention runs."""
        buffer, view = self._attention.inputs[operand], views[operand]
        write = buffer.producer
        if write is None or not self._is_ours(write, "write_slice") or not write.param.in_place:
            return None
        part, strides = write.inputs[1], dense_strides(buffer.shape)
        (batch, heads, keys, depth), (*outer, key_stride, _) = view.shape, view.strides or ()
        start = sum(first * stride for first, stride in zip(write.param.starts, strides))
        if part.rank < 4 or part.shape[-2] != 1 or start != view.offset + (keys - 1) * key_stride:
            return None
        written = [(n, step) for i, (n, step) in enumerate(zip(part.shape, strides)) if i != part.rank - 2]
        last_row = collapse((batch, heads, depth), (*outer, 1))
        if not _are_equal(collapse(*zip(*written)), last_row) or self._is_read_early(write):
            return None
        others = (pair for i, pair in enumerate(zip_longest(self._attention.inputs, views)) if i != operand)
        if any(_may_read(write, *pair) for pair in others):
            return None
        self.nodes.insert(0, write)
        return self.rows(part, write) or Rows(None, [1], [(part, 0, [1])])

    def is_settled(self, value: Value, view: Strided) -> bool:
        while (maker := value.producer) and self._kernels.position(maker) is not None:
            is_write = maker.op == "write_slice" and maker.param.in_place
            if not is_write or (maker not in self.nodes and _may_read(maker, value, view)):
                return False
            value = maker.inputs[0]
        return True

    def _is_read_early(self, write: Node) -> bool:
        """Whether anything but attention may touch the new row before attention's launch has run."""
        pending, end = [write.output], self._kernels.position(self._last()) or 0
        for buffer in pending:
            for node in buffer.users:
                if node is not self._attention and (turn := self._kernels.position(node)) is not None and turn < end:
                    if (
                        node.op != "write_slice"
                        or node.inputs[1] is buffer
                        or not _differ(_members(node), _members(write))
                    ):
                        return True
                    pending.append(node.output)
        return False

    def _last(self) -> Node:
        """The transpose that joins the heads, if it moves nothing, and otherwise attention itself."""
        node = self._attention
        while len(node.output.users) == 1 and self._is_ours(node.output.users[0], "reshape", "transpose"):
            [node] = node.output.users
            if node.op == "transpose":
                return node if node.param.perm == (0, 2, 1, 3) and node.output.shape[1] == 1 else self._attention
        return self._attention

    def output(self) -> Value:
        if (last := self._last()) is not self._attention:
            self.nodes.append(last)
        return last.output


def _broadcast(view: Strided, shape: Sequence[Dim]) -> list[Dim]:
    return [0 if same(n, 1) or n != full else step for n, full, step in zip(view.shape, shape, view.strides or ())]


def _are_equal(ours: Sequence[Sequence[Dim]], theirs: Sequence[Sequence[Dim]]) -> bool:
    return all(len(a) == len(b) and all(x == y for x, y in zip(a, b)) for a, b in zip(ours, theirs))


def _may_read(write: Node, value: Value, view: Strided | None) -> bool:
    """Whether a view of the value may be of the same member of the same buffer, as where keys are also the values."""
    if value.rank != write.output.rank or not all(map(same, value.shape, write.output.shape)):
        return False
    first = view.steps[0] if view and view.steps else None
    if not isinstance(first, SliceParam):
        return True
    return not _differ((first.starts[0], first.shape[0]), _members(write))


def _members(write: Node) -> tuple[Dim, Dim]:
    return write.param.starts[0], write.inputs[1].shape[0]


def _differ(*spans: tuple[Dim, Dim]) -> bool:
    """Whether each start and count along a buffer's first axis is one member, and no two are the same."""
    return len({start for start, count in spans if isinstance(start, int) and same(count, 1)}) == len(spans)
