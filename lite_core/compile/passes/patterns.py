"""Recognising the activations and norms that exporters decompose, so that every format reaches the same kernels."""

from __future__ import annotations

import itertools
import math

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, lowering, rewrite
from lite_core.graph.matching import constant_operand, for_ops, operand_orders, uniform
from lite_core.graph.numerics import is_in_range, is_near

_ADD, _SUB, _MUL, _DIV = (f"elementwise_{name}" for name in ("add", "sub", "mul", "div"))


def recognise(graph: Graph) -> None:
    if rewrite(graph, _gated_activation, _norm, _shifted_norm, _norm_weights):
        rewrite(graph, _norm_weights)


def with_scalar(b: Rewriter, value: Value, op: str) -> tuple[Value, float | None]:
    """(x, c) if the value is `x op c` for one number c, else (value, None)."""
    node = b.producer(value, op)
    found = node and constant_operand(node)
    if found and found[0].shape == value.shape and (number := uniform(found[1])) is not None:
        return found[0], number
    return value, None


def _factors(b: Rewriter, node: Node, stop: Value | None = None) -> tuple[float, list[Value]]:
    """Flatten a tree of products, and of divisions by scalars, into one coefficient and the other factors."""
    coefficient = 1.0
    factors: list[Value] = []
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
    return factors == [x] * power and (found == 1 if coefficient == 1 else is_near(found, coefficient))


def _gate(b: Rewriter, x: Value, gate: Value) -> tuple[str, float] | None:
    """(op, k) if x * gate is k * op(x)."""
    if (node := b.producer(gate, "sigmoid")) and node.inputs[0] is x:
        return "silu", 1
    if (node := b.producer(gate, "tanh")) and (inner := b.producer(node.inputs[0], "softplus")):
        return ("mish", 1) if inner.inputs[0] is x else None
    if node := b.producer(gate, "clip"):
        moved, shift = with_scalar(b, node.inputs[0], _ADD)
        top = node.param.high
        is_ramp = node.param.low == 0 < top < math.inf and shift == top / 2
        is_hard = is_ramp and _is_multiple(b, moved, x, top / 6)
        return ("hard_swish", top) if is_hard else None
    curve, one = with_scalar(b, gate, _ADD)
    if one == 1 and (node := b.producer(curve, "erf")):
        return ("gelu", 2) if _is_multiple(b, node.inputs[0], x, math.sqrt(0.5)) else None
    if one == 1 and (node := b.producer(curve, "tanh")):
        slope, [cubic, *others] = _product(b, node.inputs[0])
        total = b.producer(cubic, _ADD) if not others and is_near(slope, math.sqrt(2 / math.pi)) else None
        if total and any(a is x and _is_multiple(b, c, x, 0.044715, 3) for a, c in operand_orders(total)):
            return "gelu_tanh", 2
    return None


@for_ops(_MUL, _DIV)
def _gated_activation(b: Rewriter, node: Node) -> Value | None:
    """SiLU, Mish, hard swish and both GELUs are x times a gate of x. Any other constant factor follows it."""
    if node.output.dtype.kind != "f":
        return None
    coefficient, factors = _factors(b, node)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if x.type != node.output.type or not (found := _gate(b, x, gate)):
            continue
        op, left_over = found[0], coefficient * found[1]
        if op == "hard_swish" and not b.sensitivity.may_round(x, node.output):  # the others are never exact
            return None
        # Only hard swish has a factor, 1/6, that exporters must round.
        if left_over == 1 or (found[1] == 6 and is_near(left_over, 1)):
            return b.unary(op, x)
        if is_in_range(left_over, x.dtype) and not _is_undone_next(b, node.output, left_over):
            return b.mul(b.unary(op, x), left_over)
    return None


def _is_undone_next(b: Rewriter, y: Value, factor: float) -> bool:
    """Whether the next node cancels the factor, so that the whole function will be recognised at that node."""
    user = y.users[0]
    found = constant_operand(user) if len(y.users) == 1 and user.op in (_MUL, _DIV) else None
    if not found or not (number := found[1].scalar) or user.output.type != y.type:
        return False
    return is_near(factor * number if user.op == _MUL else factor / number, 1)


def _mean_of(b: Rewriter, value: Value) -> tuple[Value, list[int]] | None:
    """(x, axes) if the value is a mean of x that keeps its axes."""
    node = b.producer(value, "reduce_mean", shared=True)
    if node is None or not node.param.keep_dims:
        return None
    return node.inputs[0], sorted(axis % value.rank for axis in node.param.axes)


def _under_root(b: Rewriter, value: Value, exponent: float = 0.5) -> Value | None:
    """v if the value is the square root of v, or with an exponent of -0.5 its inverse."""
    node = b.producer(value, "sqrt" if exponent > 0 else "rsqrt", "elementwise_pow")
    is_root = node is not None and (len(node.inputs) == 1 or node.inputs[1].scalar == exponent)
    return node.inputs[0] if node and is_root else None


def _under_inverse_root(b: Rewriter, value: Value) -> Value | None:
    """v if the value is 1 / sqrt(v)."""
    node = b.producer(value, _DIV)
    if node is None:
        return _under_root(b, value, -0.5)
    return _under_root(b, node.inputs[1]) if node.inputs[0].scalar == 1 else None


def _normalised(b: Rewriter, x: Value, radicand: Value | None) -> Value | None:
    """x / sqrt(radicand) as a norm, if the radicand is the mean square of x plus an epsilon."""
    variance, epsilon = (x, None) if radicand is None else with_scalar(b, radicand, _ADD)
    if epsilon is None or (squares := _mean_of(b, variance)) is None:
        return None
    if squares[0].shape != x.shape or not _is_multiple(b, squares[0], x, 1, power=2):
        return None
    axes, centring = squares[1], b.producer(x, _SUB, shared=True)
    is_centred = centring is not None and _mean_of(b, centring.inputs[1]) == (centring.inputs[0], axes)
    source = centring.inputs[0] if centring and is_centred else x
    if axes and axes == list(range(axes[0], x.rank)):
        return lowering.layer_norm(b, source, axes[0], None, None, epsilon, rms=not is_centred)
    if x.rank == 4 and axes == [1]:  # over an image's channels, which backends keep last anyway
        y = lowering.layer_norm(b, b.transpose(source, (0, 2, 3, 1)), 3, None, None, epsilon, rms=not is_centred)
        return b.transpose(y, (0, 3, 1, 2))
    return None


@for_ops(_MUL, _DIV)
def _norm(b: Rewriter, node: Node) -> Value | None:
    if node.output.dtype.kind != "f":
        return None
    for x, other in operand_orders(node):
        radicand = _under_root(b, other) if node.op == _DIV else _under_inverse_root(b, other)
        if x.type == node.output.type and (y := _normalised(b, x, radicand)):
            return y
    return None


@for_ops(_ADD)
def _shifted_norm(b: Rewriter, node: Node) -> Value | None:
    """TensorFlow writes x * k + (bias - mean * k), where k is scale / sqrt(variance + epsilon)."""
    for first, second in operand_orders(node):
        scaling, shifting = b.producer(first, _MUL), b.producer(second, _SUB)
        scaled_mean = shifting and b.producer(shifting.inputs[1], _MUL)
        if not (scaling and shifting and scaled_mean):
            continue
        for (x, k), (mean, same) in itertools.product(operand_orders(scaling), operand_orders(scaled_mean)):
            centring = next((user for user in mean.users if user.op == _SUB and user.inputs == [x, mean]), None)
            weighting = b.producer(k, _MUL, shared=True)
            factors = weighting and constant_operand(weighting)
            if k is not same or not centring or not factors or not _mean_of(b, mean) or x.type != node.output.type:
                continue
            if y := _normalised(b, centring.output, _under_inverse_root(b, factors[0])):
                return b.add(b.mul(y, factors[1]), shifting.inputs[0])
    return None


@for_ops(_MUL, _ADD)
def _norm_weights(b: Rewriter, node: Node) -> Value | None:
    """Give a norm without weights the constant scale or bias that follows it. `affine` folds in any others."""
    found = constant_operand(node)
    norm = found and b.producer(found[0], *ops.LayerNormParam.ops)
    if not found or not norm or len(norm.inputs) > 1 or norm.output.type != node.output.type:
        return None
    x, weight = norm.inputs[0], found[1]
    if weight.shape[-1:] != x.shape[-1:] or weight.type.size != x.shape[-1]:
        return None
    weight = b.reshape(weight, [-1])
    return b.apply(norm.param, x, *([weight] if node.op == _MUL else [b.full(weight.shape, 1, x.dtype), weight]))
