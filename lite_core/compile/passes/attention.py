"""Recognising attention: a product, its scale and masks, a softmax, and a second product."""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from lite_core import ops
from lite_core.compile.passes.patterns import with_scalar
from lite_core.compile.passes.quantisation import as_quantised, before_dynamic_quantisation, before_static_quantisation
from lite_core.graph import Node, Rewriter, Value, numerics
from lite_core.graph.matching import for_ops, operand_orders
from lite_core.sizes import Dim

_ADD, _MUL, _DIV = "elementwise_add", "elementwise_mul", "elementwise_div"
_MOST_STEPS = 6


class _Mask(NamedTuple):
    """`scores + term` or, with a condition, a `where` between the scores and `term`."""

    shape: tuple[Dim, ...]
    """The shape of the scores at this mask. Exporters merge and split the batch and head axes between steps."""
    term: Value
    condition: Value | None = None
    keeps_where_true: bool = True


class _Scores(NamedTuple):
    product: Node
    scale: float
    masks: tuple[_Mask, ...] = ()
    is_reshaped: bool = False
    of_products: ops.FakeQuantisation | None = None


@for_ops("matmul")
def recognise(b: Rewriter, node: Node) -> Value | None:
    if node.param != ops.MatmulParam() or node.output.rank not in (3, 4):
        return None
    weights, v = node.inputs
    unquantised, of_weights = before_static_quantisation(b, weights) or (before_dynamic_quantisation(b, weights), None)
    is_dynamic = unquantised is not None and of_weights is None
    merging = b.producer(weights, "reshape")  # of the batch and head axes
    plain = unquantised or (merging.inputs[0] if merging else weights)
    unguarded = _without_nan_guard(b, plain, shared=is_dynamic)
    softmax = b.producer(unguarded or plain, "softmax", shared=is_dynamic or bool(unguarded))
    if softmax is None or softmax.param.axis % softmax.output.rank != softmax.output.rank - 1:
        return None
    masked, of_scores = (unquantised and before_static_quantisation(b, softmax.inputs[0])) or (softmax.inputs[0], None)
    own = slice(-2 if merging else 0, None)
    if masked.shape[own] != weights.shape[own] or softmax.output.shape[-1] != weights.shape[-1]:
        return None
    scores = _scores(b, masked, _MOST_STEPS)
    scores = scores._replace(is_reshaped=True) if scores and merging else scores
    if scores is None or scores.product.param.transpose_x:
        return None
    if not _is_plain(scores, weights, node, may_share_heads=unquantised is None):
        return None
    (q, q_scale), (k, k_scale) = (_unscaled(b, operand) for operand in scores.product.inputs)
    scale = scores.scale * q_scale * k_scale
    if not numerics.is_in_range(scale, q.dtype) or (scores.of_products and (not unquantised or scale != scores.scale)):
        return None
    k = k if scores.product.param.transpose_y else _swap_last_axes(b, k)
    batch = node.output.shape[:-2]
    heads = (*batch, 1)[:2]
    if scores.is_reshaped:
        heads = next((mask.shape[:2] for mask in scores.masks if len(mask.shape) == 4), heads)
    # Open batch axes of q, k and v may be different sizes that only broadcast.
    q, k, v = (b.reshape(b.expand(x, (*batch, *x.shape[-2:])), (*heads, *x.shape[-2:])) for x in (q, k, v))
    masks = [_fitted(b, mask, mask.shape[:-2] if scores.is_reshaped else batch, heads) for mask in scores.masks]
    param = ops.AttentionParam(scale, nan_to_zero=unguarded is not None)
    if unquantised is None:
        return b.reshape(b.apply(param, q, k, v, *_combined(b, masks)), node.output.shape)
    operands = [operand for x in (q, k, v) for operand in as_quantised(b, x) or ()]
    if len(operands) < 9:
        return None
    quantised = ops.QuantisedAttentionParam(param, scores.of_products, of_scores, of_weights)
    return b.reshape(b.apply(quantised, *operands, *_combined(b, masks)), node.output.shape)


def _combined(b: Rewriter, masks: list[_Mask]) -> list[Value]:
    """All masks as the op's optional inputs: the additive `mask`, and `keep`, which is false where it overwrites."""
    total = keep = None
    for _, term, condition, keeps_where_true in masks:
        if condition is None:
            total = term if total is None else b.add(total, term)
            continue
        kept = condition if keeps_where_true else b.unary("logical_not", condition)
        total = b.where(kept, total or 0, term)
        keep = kept if keep is None else b.binary("logical_and", keep, kept)
    return [operand for operand in (total, keep) if operand is not None]


def _is_plain(scores: _Scores, weights: Value, node: Node, *, may_share_heads: bool) -> bool:
    """False if the ops broadcast in a way that attention cannot: by masks that add rows, or only with a copy."""
    operands, batch = (*scores.product.inputs, node.inputs[1]), node.output.shape[:-2]
    if any(x.rank != node.output.rank for x in (*operands, weights)):
        return False
    if may_share_heads and all(x.shape[:-2] == (batch[0], 1) for x in operands[1:]):
        operands = operands[:1]  # multi-query attention, whose one head `share_repeated_heads` leaves uncopied
    if any(isinstance(want, int) and have != want for x in operands for have, want in zip(x.shape, batch)):
        return False
    if scores.is_reshaped and not scores.product.output.shape[:-2] == weights.shape[:-2] == batch:
        return False
    return not any(size == 1 != wide for size, wide in zip(scores.product.output.shape[-2:], weights.shape[-2:]))


def _without_nan_guard(b: Rewriter, weights: Value, *, shared: bool) -> Value | None:
    """p if the weights are where(isnan(p), 0, p), by which PyTorch gives zeros to a query that sees no key."""
    node = b.producer(weights, "where", shared=shared)
    test = node and node.inputs[1].scalar == 0 and b.producer(node.inputs[0], "not_equal")
    if not node or not test or test.inputs != [node.inputs[2]] * 2 or set(node.inputs[2].users) != {node, test}:
        return None
    return node.inputs[2] if node.inputs[2].type == weights.type else None


def _unscaled(b: Rewriter, value: Value) -> tuple[Value, float]:
    """(x, c) if the value is x multiplied or divided by numbers that come to c."""
    scale = 1.0
    for _ in range(_MOST_STEPS):
        (scaled, factor), (divided, divisor) = (with_scalar(b, value, op) for op in (_MUL, _DIV))
        x, number = (divided, 1 / divisor) if divisor else (scaled, factor)
        if not number or not numerics.is_in_range([number, scale * number], value.dtype, throughout=True):
            break
        value, scale = x, scale * number
    return value, scale


def _quantised_product(b: Rewriter, value: Value, steps: int) -> tuple[Node, ops.FakeQuantisation] | None:
    """A product that is quantised. To scale it and quantise it again is allowed, if that gives the same integers."""
    found = before_static_quantisation(b, value) if steps else None
    if found is None or found[0].shape != value.shape:
        return None
    x, factor = _unscaled(b, found[0])
    last = attrs.evolve(found[1], divisor=found[1].divisor / factor)
    if product := b.producer(x, "matmul"):
        return (product, last) if factor > 0 else None
    if (inner := _quantised_product(b, x, steps - 1)) is None:
        return None
    product, first = inner
    drift = abs(first.scale / last.divisor - 1) * max(-first.low, first.high)
    is_same = drift < 0.25 and last.low <= first.low and first.high <= last.high
    return (product, attrs.evolve(first, scale=last.scale)) if is_same else None


def _scores(b: Rewriter, value: Value, steps: int) -> _Scores | None:
    value, scale = _unscaled(b, value)
    if quantised := _quantised_product(b, value, steps):
        return _Scores(quantised[0], scale, of_products=quantised[1])
    node = b.producer(value, "matmul", _ADD, "where", "reshape")
    if node is None or node.op == "matmul":
        return None if node is None else _Scores(node, scale)
    if scale != 1 or not steps:
        return None
    if node.op == "reshape":
        found = _scores(b, node.inputs[0], steps - 1) if node.inputs[0].shape[-2:] == value.shape[-2:] else None
        return found and found._replace(is_reshaped=True)
    for inner, mask in _maskings(node):
        # Scores that have a second use in the node, as in s + s, are no longer just scores.
        if node.inputs.count(inner) == 1 and (found := _scores(b, inner, steps - 1)):
            return found._replace(masks=(*found.masks, mask))
    return None


def _maskings(node: Node) -> list[tuple[Value, _Mask]]:
    """Each way to read the node as scores and a mask."""
    shape = node.output.shape
    if node.op == _ADD:
        return [(inner, _Mask(shape, term)) for inner, term in operand_orders(node)]
    condition, first, second = node.inputs
    return [(first, _Mask(shape, second, condition)), (second, _Mask(shape, first, condition, keeps_where_true=False))]


def _fitted(b: Rewriter, mask: _Mask, leading: tuple[Dim, ...], heads: tuple[Dim, ...]) -> _Mask:
    """The mask with its batch axes, which broadcast to `leading`, reshaped to two that broadcast to `heads`."""

    def fitted(x: Value) -> Value:
        expansion = b.producer(x, "expand", shared=True)
        x = expansion.inputs[0] if expansion else x
        x = b.unsqueeze(x, range(len(leading) + 2 - x.rank))
        matrix, count = x.shape[-2:], math.prod(x.shape[:-2])
        if leading == heads:
            return x
        if count == 1 or (*leading, 1) == heads:
            return b.reshape(x, (count, 1, *matrix))
        return b.reshape(b.expand(x, (*leading, *matrix)), (*heads, *matrix))

    return mask._replace(term=fitted(mask.term), condition=mask.condition and fitted(mask.condition))


def _swap_last_axes(b: Rewriter, x: Value) -> Value:
    perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    inner = b.producer(x, "transpose", shared=True)
    return b.transpose(inner.inputs[0], [inner.param.perm[axis] for axis in perm]) if inner else b.transpose(x, perm)
