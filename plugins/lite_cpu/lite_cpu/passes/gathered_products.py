"""A product of which only the columns that an index picks are read, as in attention with relative positions."""

from __future__ import annotations

import math

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.sizes import Dim
from lite_cpu.sampling_params import GatheredMatmulParam

_LARGEST_MATRIX = 1 << 17  # of the right operand, in elements: a few rows at a time must find it in the L2 cache


@for_ops("take_along_axis")
def fuse(b: Rewriter, node: Node) -> Value | None:
    product, index, rank = b.producer(node.inputs[0], "matmul"), node.inputs[1], node.output.rank
    if product is None or product.param.transpose_x or node.param.axis % rank != rank - 1:
        return None
    (x, y), batch = product.inputs, product.output.shape[:-2]
    size = math.prod(y.shape[-2:])
    if not isinstance(size, int) or not 0 < size <= _LARGEST_MATRIX or index.shape[:-1] != product.output.shape[:-1]:
        return None
    # Exporters merge the axes of the batch and the heads, after they have repeated the right operand along the first.
    merging = _before(b, y, "reshape") if y.shape[:-2] == batch else y
    unmerged = batch if merging is y else merging.shape[:-2]
    heads = math.prod(unmerged[:-1]), math.prod(unmerged[-1:])
    operands = [_without_repeats(b, operand, batch, heads) for operand in (x, y, index)]
    kind = node.output.type.with_shape((*heads, *index.shape[-2:]))
    return b.reshape(b.apply_as(kind, GatheredMatmulParam(product.param.transpose_y), *operands), node.output.shape)


def _before(b: Rewriter, matrices: Value, op: str) -> Value:
    """The input of the op that made the value, if it changed only the batch axes."""
    node = b.producer(matrices, op, shared=True)
    return node.inputs[0] if node and node.inputs[0].shape[-2:] == matrices.shape[-2:] else matrices


def _without_repeats(b: Rewriter, x: Value, batch: tuple[Dim, ...], heads: tuple[Dim, Dim]) -> Value:
    """The matrices of x, which broadcast to `batch`, with two leading axes that broadcast to `heads`."""
    expanded = _before(b, x, "reshape") if x.shape[:-2] == batch else x
    source, matrix = _before(b, expanded, "expand"), x.shape[-2:]
    count, wide = math.prod(source.shape[:-2]), batch if expanded is x else expanded.shape[:-2]
    if count == 1 or source.shape[-3:-2] == (count,) == wide[-1:] == heads[1:]:
        return b.reshape(source, (1, count, *matrix))
    return b.reshape(b.expand(x, (*batch, *matrix)), (*heads, *matrix))
