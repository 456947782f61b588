"""Putting each `quantise` and `dequantise` next to its layer, so that what moves between layers is integers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value, numerics
from lite_core.graph.matching import constant_operand, for_ops, operand_orders

QUANTISED_LAYERS = ("quantised_conv2d", "quantised_fc")
_QUANTISERS = ("quantise", "quantisation_range")
_REORDERING = ("reshape", "transpose")
_MOVEMENT = (*_REORDERING, "slice", "expand", "gather")
_MOST_OPS_BACK = 8


def _behind(b: Rewriter, x: Value, kinds: tuple[str, ...], *, shared: bool = False) -> tuple[Value, list[Node]]:
    """The value that ops of these kinds made x from, and those ops in order."""
    moves: list[Node] = []
    while len(moves) < _MOST_OPS_BACK and (move := b.producer(x, *kinds, shared=shared)):
        moves.insert(0, move)
        x = move.inputs[0]
    return x, moves


def _moved(b: Rewriter, x: Value, moves: list[Node]) -> Value:
    for move in moves:
        x = b.apply(move.param, x, *move.inputs[1:])
    return x


def _is_per_tensor(node: Node) -> bool:
    return node.inputs[0].shape == node.output.shape and all(value.type.size == 1 for value in node.inputs[1:])


def as_quantised(b: Rewriter, x: Value) -> tuple[Value, Value, Value] | None:
    """x as integers, a scale and a zero point, if it holds the elements of a per-tensor `dequantise`."""
    source, moves = _behind(b, x, _MOVEMENT)
    node = b.producer(source, "dequantise", shared=True)
    if node is None or not _is_per_tensor(node):
        return None
    q, scale, zero_point = node.inputs
    return _moved(b, q, moves), b.reshape(scale, ()), b.reshape(zero_point, ())


def round_trip_in_floats(b: Rewriter, node: Node) -> Value | None:
    """A `dequantise` and the `quantise` before it with no integers between, for a target that cannot cast."""
    q, scale, zero_point = node.inputs
    source, moves = _behind(b, q, (*_MOVEMENT, "pool2d"), shared=True)
    quantise = b.producer(source, "quantise", shared=True)
    if quantise is None or any(move.op == "pool2d" and move.param.kind != "max" for move in moves):
        return None
    whole = _moved(b, quantise.param.build_in_floats(b, *quantise.inputs), moves)
    return b.mul(b.sub(whole, b.cast(zero_point, np.float32)), scale)


def before_dynamic_quantisation(b: Rewriter, y: Value) -> Value | None:
    """x, if y is x quantised by its own range and dequantised, and nothing else reads x or what came between."""
    dequantise = b.producer(y, "dequantise")
    quantise = dequantise and b.producer(dequantise.inputs[0], "quantise")
    if not dequantise or not quantise or quantise.param != ops.QuantiseParam():
        return None
    x, *parameters = quantise.inputs
    found = b.producer(parameters[0], "quantisation_range", shared=True)
    if not found or found.inputs != [x] or not list(found.outputs) == parameters == dequantise.inputs[1:]:
        return None
    users = {user for value in (x, *parameters) for user in value.users}
    return x if users == {found, quantise, dequantise} else None


def before_static_quantisation(b: Rewriter, y: Value) -> tuple[Value, ops.FakeQuantisation] | None:
    """x and what is done to it, if y is x quantised to bytes and dequantised. It may be reshaped on the way."""
    dequantise = b.producer(_behind(b, y, ("reshape",))[0], "dequantise")
    quantise = dequantise and b.producer(_behind(b, dequantise.inputs[0], ("reshape",))[0], "quantise")
    if not dequantise or not quantise or quantise.param != ops.QuantiseParam() or quantise.output.dtype.itemsize > 1:
        return None
    (divisor, zero_point), (scale, same) = ([x.scalar for x in node.inputs[1:]] for node in (quantise, dequantise))
    if None in (divisor, zero_point, scale) or zero_point != same or min(divisor, scale) <= 0:
        return None
    low, high = (limit - zero_point for limit in quantise.param.range_of(quantise.output.dtype))
    is_ordinary = numerics.is_in_range([divisor, scale], np.float32, throughout=True)
    x = _behind(b, quantise.inputs[0], ("reshape",))[0]
    return (x, ops.FakeQuantisation(divisor, low, high, scale)) if is_ordinary else None


@for_ops("quantise")
def _drop_round_trip(b: Rewriter, node: Node) -> Value | None:
    """To quantise what was dequantised with the same parameters gives the same integers."""
    scale, zero_point = (value.scalar for value in node.inputs[1:])
    if node.param.limits or node.param.multiplies or not scale or zero_point is None:
        return None
    found = as_quantised(b, node.inputs[0])
    if found is None or (found[0].type, found[1].scalar, found[2].scalar) != (node.output.type, scale, zero_point):
        return None
    return found[0] if numerics.is_in_range(scale, np.float32) else None


@for_ops(*QUANTISED_LAYERS)
def _dequantise_last(b: Rewriter, node: Node) -> Value | None:
    found = b.producer(node.inputs[0], *_MOVEMENT) and as_quantised(b, node.inputs[0])
    return b.apply(node.param, b.apply(ops.DequantiseParam(), *found), *node.inputs[1:]) if found else None


@for_ops("elementwise_mul", *_QUANTISERS)
def quantise_first(b: Rewriter, node: Node) -> Value | tuple[Value, ...] | None:
    """Quantise a quantised layer's result before it is reordered, and with it move a factor that comes between."""
    x, *others = (constant_operand(node) or node.inputs) if node.op == "elementwise_mul" else node.inputs
    read = node.output if node.op == "elementwise_mul" else x
    is_scalar = all(value.type.size == 1 and value.rank <= x.rank for value in others)
    if not is_scalar or not all(user.op in _QUANTISERS for user in read.users):
        return None
    source, moves = _behind(b, x, _REORDERING, shared=node.op in _QUANTISERS)
    scaling = b.producer(source, "elementwise_mul", shared=True)
    layer = scaling.inputs[0] if scaling else source
    if not moves or not b.producer(layer, *QUANTISED_LAYERS, "quantised_attention", shared=True):
        return None
    results = b.apply_all(node.param, source, *(b.reshape(value, ()) for value in others))
    return results if node.op == "quantisation_range" else _moved(b, results[0], moves)


def _factors(b: Rewriter, x: Value, ops_back: int = 3) -> Iterator[Value]:
    if ops_back and (node := b.producer(x, "elementwise_mul", shared=True)):
        for operand in node.inputs:
            yield from _factors(b, operand, ops_back - 1)
    else:
        yield x


@for_ops("elementwise_mul")
def _scale_before_product(b: Rewriter, node: Node) -> Value | None:
    """Dynamic quantisation multiplies a product's sums by its operands' scales. Those belong in their `dequantise`."""
    for sums, multiplier in operand_orders(node):
        product = b.producer(sums, "matmul", *QUANTISED_LAYERS)
        has_bias = product is not None and len(product.inputs) > 4
        if product is None or has_bias or sums.type != node.output.type:
            continue
        factors, operands = list(_factors(b, multiplier)), list(product.inputs)
        for position, operand in enumerate(operands[:2]):
            if (scale := _dynamic_scale(b, operand)) in factors and operand.producer:
                factors.remove(scale)
                q, _, zero_point = operand.producer.inputs
                operands[position] = b.apply(ops.DequantiseParam(), q, scale, zero_point)
        if operands != product.inputs and b.sensitivity.may_round(sums, node.output):
            y = b.apply(product.param, *operands)
            for factor in factors:
                y = b.mul(y, factor)
            return y
    return None


def _dynamic_scale(b: Rewriter, x: Value) -> Value | None:
    """If x is dynamically quantised integers less their zero point, the scale that they still lack."""
    node = b.producer(x, "dequantise", shared=True)
    found = node and node.inputs[1].scalar == 1 and b.producer(node.inputs[2], "quantisation_range", shared=True)
    return found.outputs[0] if found else None


RULES = (_drop_round_trip, _dequantise_last, _scale_before_product)
