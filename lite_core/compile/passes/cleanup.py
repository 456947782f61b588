"""Removing work that changes nothing, and putting ops in canonical form."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value, numerics
from lite_core.graph.matching import constant_operand, for_ops, uniform
from lite_core.graph.uses import is_used
from lite_core.signals import raise_if_from_signal

# Adding a positive zero is no identity: it turns -0 into 0, and so the sign of 1 / x.
_IDENTITIES = {"elementwise_add": -0.0, "elementwise_sub": 0.0, "elementwise_mul": 1.0, "elementwise_div": 1.0}


@for_ops(*ops.ElementwiseParam.ops)
def align_operands(b: Rewriter, node: Node) -> Value | None:
    """Write Paddle's `axis` as plain broadcasting."""
    if not isinstance(node.param, ops.ElementwiseParam) or node.param.axis == -1:
        return None
    x, y = node.inputs
    return b.binary(node.op, *map(b.reshape, node.inputs, node.param.aligned(x.shape, y.shape)))


def _fold_constants(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """The builder has folded what it could, but an earlier rule may have made more inputs constant."""
    if not node.inputs or not all(value.is_constant for value in node.inputs) or node.defines or node.bodies:
        return None
    results = b.apply_all(node.param, *node.inputs)
    return results if results[0].is_constant else None


@for_ops("reshape", "expand", "cast", "concat", *_IDENTITIES)
def _drop_identity(b: Rewriter, node: Node) -> Value | None:
    if node.op in ("reshape", "expand", "cast") and node.inputs[0].type == node.output.type:
        return node.inputs[0]
    if node.op in _IDENTITIES and (found := constant_operand(node)):
        (x, constant), identity = found, _IDENTITIES[node.op]
        if uniform(constant) != identity or x.type != node.output.type:
            return None
        return x if x.dtype.kind != "f" or (np.signbit(constant.constant) == np.signbit(identity)).all() else None
    if node.op == "concat":
        parts = [part for part in node.inputs if part.shape[node.param.axis] != 0]
        return b.concat(parts, node.param.axis) if 0 < len(parts) < len(node.inputs) else None
    return None


@for_ops("clip", "elementwise_pow", "elementwise_div")
def _canonical_arithmetic(b: Rewriter, node: Node) -> Value | None:
    if node.op == "clip" and (node.param.low, node.param.high) == (0, np.inf):
        return b.unary("relu", node.inputs[0])
    if node.op == "elementwise_pow" and node.output.type == node.inputs[0].type and node.output.dtype.kind == "f":
        x, exponent = node.inputs[0], uniform(node.inputs[1])
        if exponent in (2, 3):
            return b.mul(x, x) if exponent == 2 else b.mul(b.mul(x, x), x)
        return x if exponent == 1 else None
    if node.op == "elementwise_div" and node.output.dtype.kind == "f" and (found := constant_operand(node)):
        x, divisor = found[0], found[1].constant
        return b.mul(x, 1 / divisor) if numerics.has_exact_reciprocal(divisor) else None
    return None


@for_ops("elementwise_pow")
def square_root(b: Rewriter, node: Node) -> Value | None:
    """A root is far quicker than a power. The extra ops give the power's results for -0 and for -inf."""
    if node.output.type != node.inputs[0].type or uniform(node.inputs[1]) != 0.5:
        return None
    x = node.inputs[0]
    return b.unary("abs", b.unary("sqrt", b.where(b.binary("equal", x, -np.inf), np.inf, x)))


@for_ops("reshape", "transpose")
def merge_movement(b: Rewriter, node: Node) -> Value | None:
    """Successive reshapes or transposes are one, and a transpose that moves only axes of size 1 is a reshape."""
    if node.op == "reshape" and (inner := b.producer(node.inputs[0], "reshape", shared=True)):
        return b.reshape(inner.inputs[0], node.output.shape)
    if node.op != "transpose":
        return None
    x, perm = node.inputs[0], list(node.param.perm)
    if inner := b.producer(x, "transpose", shared=True):
        x, perm = inner.inputs[0], [inner.param.perm[axis] for axis in perm]
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return b.reshape(x, node.output.shape)
    return b.transpose(x, perm) if inner else None


@for_ops("reshape")
def _transposed_matrices(b: Rewriter, node: Node) -> Value | None:
    """To swap the last two axes, PyTorch flattens the batch axes, transposes, and restores them. One op does that."""
    swap = b.producer(node.inputs[0], "transpose")
    inner = swap and swap.param.perm == (0, 2, 1) and b.producer(swap.inputs[0], "reshape", shared=True)
    if not inner:
        return None
    x, rank = inner.inputs[0], node.output.rank
    is_same = x.shape[-2:] == inner.output.shape[1:] and node.output.shape == (*x.shape[:-2], *x.shape[:-3:-1])
    return b.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if is_same else None


@for_ops("matmul")
def _canonical_product(b: Rewriter, node: Node) -> Value | None:
    """A constant matrix makes a product an `fc`, and transposed operands become flags."""
    operands, flags = list(node.inputs), [node.param.transpose_x, node.param.transpose_y]
    x, y = operands
    if y.is_constant and y.dtype.kind == "f" and all(size == 1 for size in y.shape[:-2]) and y.rank <= x.rank:
        rows = b.transpose(x, [*range(x.rank - 2), -1, -2]) if flags[0] else x
        return b.linear(rows, b.reshape(y, y.shape[-2:]), transposed=flags[1])
    for i, operand in enumerate(operands):
        inner, last = b.producer(operand, "transpose"), operand.rank - 1
        if inner and inner.param.perm == (*range(last - 1), last, last - 1):
            operands[i], flags[i] = inner.inputs[0], not flags[i]
    return None if operands == node.inputs else b.apply(ops.MatmulParam(*flags), *operands)


@for_ops("conv2d", "quantised_conv2d")
def _pad_in_convolution(b: Rewriter, node: Node) -> Value | None:
    pad = b.producer(node.inputs[0], "pad")
    if pad is None or pad.param.value != 0 or (*pad.param.before[:2], *pad.param.after[:2]) != (0, 0, 0, 0):
        return None
    if not all(isinstance(amount, int) for amount in (*pad.param.before, *pad.param.after)):
        return None
    before = [own + extra for own, extra in zip(node.param.pads_before, pad.param.before[2:])]
    after = [own + extra for own, extra in zip(node.param.pads_after, pad.param.after[2:])]
    return b.apply(attrs.evolve(node.param, pads_before=before, pads_after=after), pad.inputs[0], *node.inputs[1:])


class CommonSubexpressions:
    """Common subexpression elimination: a rule that replaces a node by an earlier one with the same op and inputs."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, Node] = {}

    def __call__(self, b: Rewriter, node: Node) -> Sequence[Value] | None:
        if not node.param.is_pure or node.defines:
            return None
        operands = [
            (value.type, value.constant.tobytes()) if value.is_constant and value.type.size == 1 else value
            for value in node.inputs
        ]
        first = self._seen.setdefault((node.op, *operands), node)  # few nodes share these, so few Params are hashed
        try:
            if first is not node:
                for twin in (first, node):  # by fields too, since a plugin's own equality may leave some out
                    fields = attrs.astuple(twin.param, recurse=False)
                    first = self._seen.setdefault((twin.param, fields, *operands), twin)
        except (TypeError, ValueError) as error:  # a plugin's Param may hold an array
            raise_if_from_signal(error)
            return None
        return first.outputs if first is not node and is_used(first) else None


RULES = (
    _fold_constants,
    _drop_identity,
    _canonical_arithmetic,
    _transposed_matrices,
    merge_movement,
    _canonical_product,
    _pad_in_convolution,
)
