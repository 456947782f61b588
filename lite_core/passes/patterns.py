"""Recognising the ops that exporters spell out, so that every format reaches the same kernels."""

from __future__ import annotations

import math
from typing import Any

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import constant_operand, is_near, operand_orders, uniform
from lite_core.sizes import broadcast_shapes

_ADD, _SUB, _MUL, _DIV = (f"elementwise_{name}" for name in ("add", "sub", "mul", "div"))


def _with_scalar(b: Rewriter, value: Value, op: str) -> tuple[Value, Any]:
    """(x, c) if the value is `x op c` for one number c, else (value, None)."""
    node = b.producer(value, op)
    found = node and constant_operand(node)
    if found and found[0].shape == value.shape and (number := uniform(found[1])) is not None:
        return found[0], number
    return value, None


def _factors(b: Rewriter, node: Node, stop: Value | None = None) -> tuple[float, list[Value]]:
    """A tree of products, and of divisions by numbers, as a number and the other factors."""
    coefficient, factors = 1.0, []
    divisor = uniform(node.inputs[1]) if node.op == _DIV else 1
    if not divisor:
        return 1.0, [node.output]
    for operand in node.inputs[: 1 if node.op == _DIV else 2]:
        inner = None if operand is stop or len(factors) > 4 else b.producer(operand, _MUL, _DIV)
        if operand.scalar is not None:
            coefficient *= operand.scalar
        elif inner is not None and len(operand.users) == 1 and _depth(inner) < 8:
            inner_coefficient, inner_factors = _factors(b, inner, stop)
            coefficient, factors = coefficient * inner_coefficient, factors + inner_factors
        else:
            factors.append(operand)
    return coefficient / divisor, factors


def _depth(node: Node | None, most: int = 8) -> int:
    if node is None or node.op not in (_MUL, _DIV) or most == 0:
        return 0
    return 1 + max(_depth(value.producer, most - 1) for value in node.inputs)


def _product(b: Rewriter, value: Value, stop: Value | None = None) -> tuple[float, list[Value]]:
    node = None if value is stop else b.producer(value, _MUL, _DIV)
    return (1.0, [value]) if node is None else _factors(b, node, stop)


def _is_multiple(b: Rewriter, value: Value, x: Value, coefficient: float, power: int = 1) -> bool:
    found, factors = _product(b, value, stop=x)
    return factors == [x] * power and is_near(found, coefficient)


def _gate(b: Rewriter, x: Value, gate: Value) -> tuple[str, float] | None:
    """(op, k) if x * gate is k * op(x)."""
    if (node := b.producer(gate, "sigmoid")) and node.inputs[0] is x:
        return "silu", 1
    if (node := b.producer(gate, "tanh")) and (inner := b.producer(node.inputs[0], "softplus")):
        return ("mish", 1) if inner.inputs[0] is x else None
    if node := b.producer(gate, "clip"):
        moved, shift = _with_scalar(b, node.inputs[0], _ADD)
        top = node.param.high
        is_hard = node.param.low == 0 and is_near(shift, top / 2) and _is_multiple(b, moved, x, top / 6)
        return ("hard_swish", top) if is_hard else None
    curve, one = _with_scalar(b, gate, _ADD)
    if one == 1 and (node := b.producer(curve, "erf")):
        return ("gelu", 2) if _is_multiple(b, node.inputs[0], x, math.sqrt(0.5)) else None
    if one == 1 and (node := b.producer(curve, "tanh")):
        slope, [cubic, *others] = _product(b, node.inputs[0])
        total = b.producer(cubic, _ADD) if not others and is_near(slope, math.sqrt(2 / math.pi)) else None
        if total and any(a is x and _is_multiple(b, c, x, 0.044715, 3) for a, c in operand_orders(total)):
            return "gelu_tanh", 2
    return None


def _gated_activation(b: Rewriter, node: Node) -> Value | None:
    """SiLU, Mish, hard swish and both GELUs are x times a gate of x. A number that is left over follows."""
    if node.op not in (_MUL, _DIV) or node.output.dtype.kind != "f":
        return None
    coefficient, factors = _factors(b, node)
    if len(factors) == 1 and is_near(coefficient, 1) and factors[0].type == node.output.type:
        return factors[0] if factors[0] is not node.output else None
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if x.type == node.output.type and (found := _gate(b, x, gate)):
            y, left_over = b.unary(found[0], x), coefficient * found[1]
            return y if is_near(left_over, 1) else b.mul(y, left_over)
    return None


def _mean_of(b: Rewriter, value: Value, *, shared: bool = False) -> Value | None:
    node = b.producer(value, "reduce_mean", shared=shared)
    is_last_axis = node and node.param.keep_dims and [axis % value.rank for axis in node.param.axes] == [value.rank - 1]
    return node.inputs[0] if node and is_last_axis else None


def _normalised(b: Rewriter, node: Node) -> tuple[Value, Value] | None:
    """(x, v) if the node is x / sqrt(v)."""
    if node.op == _DIV and (root := b.producer(node.inputs[1], "sqrt")):
        return node.inputs[0], root.inputs[0]
    for x, factor in operand_orders(node) if node.op == _MUL else ():
        if root := b.producer(factor, "rsqrt"):
            return x, root.inputs[0]
        inverse = b.producer(factor, _DIV)
        if inverse and inverse.inputs[0].scalar == 1 and (root := b.producer(inverse.inputs[1], "sqrt")):
            return x, root.inputs[0]
    return None


def _norm(b: Rewriter, node: Node) -> Value | None:
    if (found := _normalised(b, node)) is None:
        return None
    x, (variance, epsilon) = found[0], _with_scalar(b, found[1], _ADD)
    squares = _mean_of(b, variance)
    if epsilon is None or squares is None or not _is_multiple(b, squares, x, 1, power=2):
        return None
    centring = b.producer(x, _SUB, shared=True)
    if centring and _mean_of(b, centring.inputs[1], shared=True) is centring.inputs[0]:
        return b.apply(ops.LayerNormParam(epsilon), centring.inputs[0])
    return b.apply(ops.LayerNormParam(epsilon, op="rms_norm"), x)


def _norm_weights(b: Rewriter, node: Node) -> Value | None:
    """Give a bare norm the constant scale or bias that follows it. Folding takes it from there."""
    found = constant_operand(node) if node.op in (_MUL, _ADD) else None
    norm = found and b.producer(found[0], *ops.LayerNormParam.ops)
    if not found or not norm or len(norm.inputs) > 1 or norm.output.type != node.output.type:
        return None
    x, weight = norm.inputs[0], found[1]
    if weight.shape[-1:] != x.shape[-1:] or weight.type.size != x.shape[-1]:
        return None
    weight = b.reshape(weight, [-1])
    return b.apply(norm.param, x, *([weight] if node.op == _MUL else [b.full(weight.shape, 1, x.dtype), weight]))


def _unscaled(b: Rewriter, value: Value) -> tuple[Value, float]:
    x, factor = _with_scalar(b, value, _MUL)
    return x, 1.0 if factor is None else factor


def _scores(b: Rewriter, value: Value, depth: int = 0) -> tuple[Node, float, list[Any]] | None:
    """The product under a softmax, its scale, and a function for each mask that makes it additive."""
    value, scale = _unscaled(b, value)
    node = b.producer(value, "matmul", _ADD, "where")
    if node is None or node.op == "matmul":
        return node and (node, scale, [])
    if scale != 1 or depth > 3:
        return None
    if node.op == _ADD:
        options = [(inner, lambda mask=mask: mask) for inner, mask in operand_orders(node)]
    else:
        # A fill this low swallows any score, so adding it is the same as choosing it.
        condition, *sides = node.inputs
        fills = [side.scalar if side.scalar is not None and side.scalar <= -1e30 else None for side in sides]
        amounts = [b.constant(fill or 0, value.dtype) for fill in fills]
        options = [(s, lambda: b.where(condition, *amounts)) for s, other in zip(sides, fills[::-1]) if other]  # type: ignore[misc]
    for inner, mask in options:
        if found := _scores(b, inner, depth + 1):
            return found[0], found[1], [*found[2], mask]
    return None


def attention(b: Rewriter, node: Node) -> Value | None:
    if node.op != "matmul" or node.param != ops.MatmulParam() or node.output.rank not in (3, 4):
        return None
    softmax, v = b.producer(node.inputs[0], "softmax"), node.inputs[1]
    if softmax is None or softmax.param.axis % softmax.output.rank != softmax.output.rank - 1:
        return None
    found = _scores(b, softmax.inputs[0])
    if found is None or found[0].param.transpose_x:
        return None
    product, scale, masks = found
    (q, q_scale), (k, k_scale) = (_unscaled(b, operand) for operand in product.inputs)
    if not q.rank == k.rank == v.rank == softmax.output.rank:
        return None
    if not product.param.transpose_y:
        k = _swap_last_axes(b, k)
    batch = node.output.shape[:-2]
    if any(isinstance(want, int) and have != want for x in (q, k, v) for have, want in zip(x.shape, batch)):
        return None  # shared keys or queries: the product broadcasts, and attention does not
    if any(size == 1 for size, wide in zip(product.output.shape[-2:], softmax.output.shape[-2:]) if wide != 1):
        return None
    # Open batch axes of q, k and v may be different sizes that only broadcast.
    operands = [b.expand(x, (*batch, *x.shape[-2:])) if _may_broadcast(x, q, k, v) else x for x in (q, k, v)]
    if masks:
        mask, *others = (make() for make in masks)
        for other in others:
            mask = b.add(mask, other)
        operands.append(b.reshape(mask, broadcast_shapes(mask.shape, [1] * q.rank)))
    if q.rank == 3:
        operands = [b.unsqueeze(operand, [1]) for operand in operands]
    y = b.apply(ops.AttentionParam(scale * q_scale * k_scale), *operands)
    return b.squeeze(y, [1]) if q.rank == 3 else y


def _may_broadcast(x: Value, *operands: Value) -> bool:
    return any(other.shape[:-2] != x.shape[:-2] for other in operands)


def _swap_last_axes(b: Rewriter, x: Value) -> Value:
    perm = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    inner = b.producer(x, "transpose", shared=True)
    return b.transpose(inner.inputs[0], [inner.param.perm[axis] for axis in perm]) if inner else b.transpose(x, perm)


RULES = (_gated_activation, _norm, _norm_weights)
