"""The partitioner against brute force, and the segments that it gives."""

import functools
import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core import ops, sizes
from lite_core.compile.partition import partition
from lite_core.graph import Graph, Node, Value
from lite_core.runtime.segment import Segment
from tests.graphs import floats, model_of


def random_graph(rng, kinds):
    """A graph of up to 8 nodes, a few of which define a size, with each node's kind and the edges between them."""
    graph, kind_of, edges = Graph(), {}, []
    for _ in range(rng.randint(1, 8)):
        sources = [node for node in graph.nodes if rng.random() < 0.3]
        node = Node(ops.ConcatParam(axis=0), [source.output for source in sources])
        node.outputs = (Value(floats(1), graph, node),)
        node.defines = (sizes.symbol("found"),) if rng.random() < 0.1 else ()
        graph.nodes.append(node)
        kind_of[node] = rng.choice(kinds)
        edges += [(source, node) for source in sources]
    return graph, kind_of, edges


def can_run(parts, edges):
    """Whether some order of the parts runs each node after its sources, and a size is defined in an earlier part."""
    part_of = {node: i for i, part in enumerate(parts) for node in part}
    if any(a.defines and part_of[a] == part_of[b] for a, b in edges):
        return False
    left, between = set(range(len(parts))), {(part_of[a], part_of[b]) for a, b in edges if part_of[a] != part_of[b]}
    while ready := left - {b for a, b in between if a in left}:
        left -= ready
    return not left


def set_partitions(items):
    if not items:
        yield []
    for rest in set_partitions(items[1:]) if items else ():
        yield [[items[0]], *rest]
        yield from ([*rest[:i], [items[0], *part], *rest[i + 1 :]] for i, part in enumerate(rest))


@pytest.mark.parametrize("kinds", [["a", None], ["a", "b", None], ["a", "b"]])
def test_parts_are_convex_and_maximal_and_as_few_as_brute_force_finds(kinds):
    rng = random.Random(17)
    for _ in range(150):
        graph, kind_of, edges = random_graph(rng, kinds)
        for hoists in (False, True):
            parts = partition(graph, kind_of.get, hoists=hoists)
            order = [node for part in parts for node in part]
            assert sorted(map(id, order)) == sorted(map(id, graph.nodes))
            assert all(order.index(a) < order.index(b) for a, b in edges) and can_run(parts, edges)
            assert all(len(part) == 1 or {kind_of[node] for node in part} in ({"a"}, {"b"}) for part in parts)
        for a, b in itertools.combinations(parts, 2):
            if kind_of[a[0]] is not None and kind_of[a[0]] == kind_of[b[0]]:
                assert not can_run([a + b, *(part for part in parts if part not in (a, b))], edges)
        if "b" not in kinds:
            alone = [[node] for node in graph.nodes if kind_of[node] is None]
            choices = set_partitions([node for node in graph.nodes if kind_of[node]])
            assert len(parts) == min(len(each + alone) for each in choices if can_run(each + alone, edges))


def segments_of(predictor):
    return sum(isinstance(step, Segment) for step in predictor._variants.latest.executable.plan.steps)


class TopKOnHostParam(ops.TopKParam):
    ops = ("top_k_on_host",)


def on_host(b, x, count):
    return b.apply_all(TopKOnHostParam(count), x)[0]


def test_branches_that_alternate_between_targets_share_their_segments(rng):
    def branch(b, x, op):
        for _ in range(3):
            x = b.unary(op, on_host(b, b.unary("abs", x), 8))
        return x

    predictor = lite.Predictor(model_of(lambda b, x: (branch(b, x, "sin"), branch(b, x, "cos")), x=floats("n", 8)))
    x = rng.normal(size=(5, 8)).astype(np.float32)
    for result, function in zip(predictor.run(x), (np.sin, np.cos)):
        assert_allclose(result, functools.reduce(lambda y, _: function(-np.sort(-abs(y))), range(3), x), atol=1e-6)
    assert segments_of(predictor) == 4  # in the model's order there are 7


def test_segments_are_not_joined_if_all_their_large_results_would_be_alive_at_once():
    def branches(b, x):
        return tuple(on_host(b, b.mul(x, i + 2.0), 1) for i in range(8))

    assert segments_of(lite.Predictor(model_of(branches, x=floats("n", 4096)))) == 8


def test_a_node_that_could_run_first_stays_beside_its_reader():
    def layers(b, x, y):
        for i in range(4):
            x = b.add(on_host(b, b.unary("abs", x), 8), b.mul(y, i + 2.0))
        return x

    graph = model_of(layers, x=floats("n", 8), y=floats("n", 8)).graph
    parts = partition(graph, lambda node: None if node.op == "top_k_on_host" else "cpu")
    assert [node for part in parts for node in part] == graph.nodes


def test_nothing_overtakes_a_requirement_on_a_size_that_depends_on_data():
    def guarded(b, x, index):
        found = b.apply(ops.NonzeroParam(), y := b.unary("abs", x))
        b.require(sizes.less(0, found.shape[0] * found.shape[1]), "nothing was found")
        return found, b.apply(ops.GatherParam(), y, index)

    predictor = lite.Predictor(model_of(guarded, x=floats(3), index=lite.TensorType(np.int64, (1,))))
    with pytest.raises(lite.ShapeError, match="nothing was found"):
        predictor.run(np.zeros(3, np.float32), np.int64([7]))
