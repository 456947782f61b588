"""A rule that makes a rotary embedding one op, with the copies that split the heads and swap their halves."""

from __future__ import annotations

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.sizes import Dim, same
from lite_core.toolkit.passes.copies import views_behind
from lite_core.toolkit.strided import Strided
from lite_core.toolkit.views import StridedChainParam

_ARITHMETIC = ("elementwise_mul", "elementwise_add", "elementwise_sub")


def swaps_halves(node: Node) -> bool:
    """Whether it is the slice that the portable passes make of `concat(-x[half:], x[:half])`."""
    return node.op == "slice" and node.param.steps[-2:] == (-1, 1) and node.output.shape[-2] == 2


@for_ops("elementwise_chain")
def fuse_rotation(b: Rewriter, node: Node) -> Value | None:
    if any(step.op not in _ARITHMETIC for step in node.param.chain.steps):
        return None
    reshapes = (b.producer(x, "reshape") for x in node.inputs)
    slices = (b.producer(reshape.inputs[0], "slice") for reshape in reshapes if reshape)
    half = next((each.output.shape[-1] for each in slices if each and swaps_halves(each)), None)
    if not isinstance(half, int) or half < 2 or any(x.shape[-1:] != (2 * half,) for x in node.inputs):
        return None
    sources, views = [], []
    for x in node.inputs:
        halves = b.reshape(x, (*[1] * (node.output.rank - x.rank), *x.shape[:-1], 2, half))
        source, view, _ = next(way for way in views_behind(b, halves, shared=True) if _has_whole_rows(way[1], half))
        sources.append(source)
        views.append(view)
    param = StridedChainParam(node.param.chain, tuple(views))
    result = node.output.type.with_shape((*node.output.shape[:-1], 2, half))
    return b.reshape(b.apply_as(result, param, *sources), node.output.shape)


def _has_whole_rows(view: Strided, length: int) -> bool:
    """Whether each row is dense and starts where one of a dense tensor would, so that vector loads stay aligned."""
    if (strides := view.strides) is None or not same(strides[-1], 1):
        return False
    starts: list[Dim] = [view.offset, *strides[:-1]]
    return all(same(start % length, 0) for start in starts)
