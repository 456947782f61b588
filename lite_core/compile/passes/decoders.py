"""The forms in which exporters write a decoder's attention: repeated heads, and rotary embeddings."""

from __future__ import annotations

import math

import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops, operand_orders


@for_ops("attention")
def share_repeated_heads(b: Rewriter, node: Node) -> Value | None:
    """Heads that read the same keys and values become more queries of one head, so that neither is copied."""
    q, *repeated = node.inputs[:3]
    k, v = (_before_repeating(b, x) for x in repeated)
    if k is None or v is None or k.shape[1] != v.shape[1]:
        return None
    (batch, heads, queries, depth), shared = q.shape, k.shape[1]
    if not isinstance(heads, int) or not isinstance(shared, int):
        return None
    rows = heads // shared * queries
    masks = []
    for mask in node.inputs[3:]:
        images, own_heads, own_queries, keys = mask.shape
        if (own_heads, own_queries) != (1, 1):
            outer = 1 if own_heads == 1 else shared
            mask = mask if own_heads == 1 else b.expand(mask, (images, heads, own_queries, keys))
            grouped = b.reshape(mask, (images, outer, 1 if own_heads == 1 else heads // shared, own_queries, keys))
            mask = b.reshape(
                b.expand(grouped, (images, outer, heads // shared, queries, keys)), (images, outer, rows, keys)
            )
        masks.append(mask)
    y = b.apply(node.param, b.reshape(q, (batch, shared, rows, depth)), k, v, *masks)
    return b.reshape(y, node.output.shape)


def _before_repeating(b: Rewriter, x: Value) -> Value | None:
    """[batch, heads, length, depth], of which `x` has each head several times in a row."""
    if cast := b.producer(x, "cast", shared=True):
        source = _before_repeating(b, cast.inputs[0])
        return source and b.cast(source, x.dtype)
    reshape = b.producer(x, "reshape", shared=True)
    expand = b.producer(reshape.inputs[0] if reshape else x, "expand", shared=True)
    if expand is None or expand.inputs[0].rank != expand.output.rank:
        return None
    source, wide = expand.inputs[0], expand.output.shape
    if len(wide) not in (4, 5) or source.shape != (*wide[:-3], 1, *wide[-2:]):
        return None
    # The reshape keeps the number of elements, so if three of the axes are the same then the fourth is too.
    same = [a == b for a, b in zip((wide[0], math.prod(wide[1:-2]), *wide[-2:]), x.shape)]
    if not (same[1] and same[3] and (same[0] or same[2])):
        return None
    return b.reshape(source, (wide[0], wide[1] if len(wide) == 5 else 1, *wide[-2:]))


@for_ops("elementwise_mul")
def swap_halves(b: Rewriter, node: Node) -> Value | None:
    """concat(-x[h:], x[:h]) * sin is x with its halves swapped, times sin with a sign. All layers share the latter."""
    for rotated, sin in operand_orders(node):
        concat = b.producer(rotated, "concat")
        if concat is None or len(concat.inputs) != 2 or concat.param.axis % rotated.rank != rotated.rank - 1:
            continue
        negative = b.producer(concat.inputs[0], "negative")
        high, low = negative and b.producer(negative.inputs[0], "slice"), b.producer(concat.inputs[1], "slice")
        if not high or not low or (x := low.inputs[0]) is not high.inputs[0] or x.type != rotated.type:
            continue
        *outer, depth = x.shape
        if not isinstance(depth, int) or x.dtype.kind != "f" or sin.shape[-1:] != (depth,):
            continue
        zeros, ones, half = [0] * len(outer), [1] * x.rank, depth // 2
        if [low.param, high.param] != [ops.SliceParam((*zeros, i), ones, (*outer, half)) for i in (0, half)]:
            continue
        swapped = b.narrow(b.reshape(x, (*outer, 2, half)), -2, 1, 2, -1)
        return b.mul(b.reshape(swapped, x.shape), b.mul(sin, _signs(b, half, x.dtype)))
    return None


def _signs(b: Rewriter, half: int, dtype: np.dtype) -> Value:
    """One constant for all layers, so that their products with it are seen to be the same."""
    return b.once(("signs", half, dtype), lambda: b.constant(np.repeat([-1, 1], half), dtype))
