"""Reading counts as late as possible, and all that are ready at once.

The graph is sorted into rounds, each of which ends by reading its counts. A node that depends on a count of its own
round runs on padded tensors if it can. Otherwise it waits for the next round, where its operands are cut to size.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from lite_core import ops
from lite_core.compile.passes.counts.bounds import Counts, Unbounded
from lite_core.compile.passes.counts.padding import Padder
from lite_core.compile.passes.counts.reads import read_together
from lite_core.graph import Graph, Node, Rewriter, Value
from lite_core.graph.rewrite import prune
from lite_core.graph.uses import detach, set_input
from lite_core.ops.sizes import ReadCountParam
from lite_core.sizes import Dim, Size
from lite_core.sizes.evaluate import evaluate, sizes_in, symbols_of

_MOST_PADDED = 1 << 17  # a processor passes over so many elements in the time that a step of the plan takes
_TYPICAL_OPEN_SIZE = 1024
_WIDEST_OPEN_ROW = 8


def guarded_symbols(graph: Graph) -> set[Size]:
    """Later nodes may rely on the checks of these without naming them."""
    return symbols_of(sizes_in(tuple(check for check in graph.checks.values() if check.is_explicit)))


def _leading_to_counts(graph: Graph) -> set[Value]:
    """The values that some count depends on. To make one of them padded may spare a round."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.param, ReadCountParam) or not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


class _Rounds:
    def __init__(self, graph: Graph) -> None:
        self.b = Rewriter(graph)
        self._guarded = guarded_symbols(graph)
        self._leading_to_counts = _leading_to_counts(graph)
        self._padders: dict[int, Padder] = defaultdict(lambda: Padder(self.b, Counts()))
        self._nodes: dict[int, list[Node]] = defaultdict(list)
        self._reads: dict[int, list[Node]] = defaultdict(list)
        self._round: dict[Value | Size, int] = {}
        self._padded: dict[Value, Value] = {}
        self._cut: dict[Value, Value] = {}
        self._rewired: list[tuple[Node, int, Value]] = []
        self._first = self._last_impure = 0  # the earliest rounds that any node, and a random one, may join

    def add(self, node: Node) -> None:
        symbols = node.symbols()
        needs: list[Value | Size] = [*node.inputs, *symbols]
        turn = max([self._first, *(self._round.get(needed, 0) for needed in needs)])
        turn = turn if node.param.is_pure else max(turn, self._last_impure)
        counts, self.b.origins = self._padders[turn].counts, node.origins
        if isinstance(node.param, ReadCountParam):
            self._add_read(node, turn)
        elif not counts.is_late(*symbols):
            self._keep(node, turn)
        elif not self._carry(node, turn):
            self._keep(node, turn + 1)

    def _add_read(self, node: Node, turn: int) -> None:
        [tensor] = self.operands(node, turn)
        self._reads[turn].append(node)
        self._build_in(turn)
        [count] = node.defines
        self._padders[turn].counts.add(count, node.param.bound, self.b.reshape(tensor, ()))
        self._round[count] = turn
        node.param = ops.ReadSizesParam()  # its bound would keep other counts alive
        if not self._guarded.isdisjoint(node.defines):
            self._first = turn + 1

    def _keep(self, node: Node, turn: int) -> None:
        self.operands(node, turn)
        self._nodes[turn].append(node)
        self._round.update(dict.fromkeys((*node.outputs, *node.defines), turn))
        self._last_impure = self._last_impure if node.param.is_pure else turn
        if not self._guarded.isdisjoint(node.defines):
            self._first = turn

    def _carry(self, node: Node, turn: int) -> bool:
        padder, results = self._padders[turn], None
        if node.param.is_control or node.defines or not node.param.is_pure:
            return False
        with contextlib.suppress(Unbounded):
            if all(self._is_affordable(node, padder.counts.shape(value.shape)) for value in node.outputs):
                operands = [self._operand(value, turn) for value in node.inputs]
                self._build_in(turn)
                results = padder.apply(node, operands)
        if results is not None:
            self._padded.update(zip(node.outputs, results))
            self._round.update(dict.fromkeys(node.outputs, turn))
        return results is not None

    def _is_affordable(self, node: Node, padded: Sequence[Dim]) -> bool:
        most = [size.high if isinstance(size, Size) else size for size in padded]
        if math.inf in most and not self._leading_to_counts.isdisjoint(node.outputs):
            # An open bound may be huge, so the work for each of its rows must be near that of finding them.
            if math.prod(n for n in most if n < math.inf) > _WIDEST_OPEN_ROW or most.count(math.inf) > 1:
                return False
            typical = dict.fromkeys(symbols_of(padded), _TYPICAL_OPEN_SIZE)
            most = [n if n < math.inf else evaluate(size, typical) for n, size in zip(most, padded)]
        return math.inf not in most and math.prod(most) <= _MOST_PADDED

    def operands(self, node: Node, turn: int) -> list[Value]:
        """What a node that stays will read in the end. Until then, rules can still follow the graph as it was."""
        operands = [self._operand(value, turn) for value in node.inputs]
        self._rewired += [(node, i, new) for i, new in enumerate(operands) if new is not node.inputs[i]]
        return operands

    def _operand(self, value: Value, turn: int) -> Value:
        if (padded := self._padded.get(value)) is None:
            return value
        if self._round[value] == turn or padded.shape == value.shape:
            return padded
        if value not in self._cut:
            self._build_in(self._round[value] + 1)
            self._cut[value] = self.b.apply(ops.SliceParam([0] * value.rank, [1] * value.rank, value.shape), padded)
        return self._cut[value]

    def _build_in(self, turn: int) -> None:
        self.b.graph.nodes = self._nodes[turn]

    def finish(self, everything: Sequence[Node]) -> None:
        graph, turns = self.b.graph, range(max(self._padders) + 3)
        self.b.origins = ()
        self.operands(graph.result, turns[-1])
        for node, position, value in self._rewired:
            set_input(node, position, value)
        graph.nodes = [node for turn in turns for node in (*self._nodes[turn], *self._reads[turn])]
        for node in set(everything).difference(graph.nodes):
            detach(node)
        prune(graph)
        reads = {node for own in self._reads.values() for node in own}
        nodes, graph.nodes = graph.nodes, []
        for are_reads, group in itertools.groupby(nodes, reads.__contains__):
            if are_reads:
                read_together(self.b, list(group))
            else:
                graph.nodes += group
        # A backend may merge a cut with the op that follows it. The count must still be read for that op's checks.
        counts = {size for read in reads for size in read.defines}
        for condition, check in graph.checks.items():
            if not counts.isdisjoint(symbols_of([condition])):
                graph.checks[condition] = check._replace(is_explicit=True)


def defer_counts(graph: Graph) -> None:
    nodes, rounds = graph.nodes, _Rounds(graph)
    for node in nodes:
        rounds.add(node)
    rounds.finish(nodes)
