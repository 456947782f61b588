"""Keeping tensors as unsigned bytes, from the layer that quantises them to the one that reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value, numerics
from lite_core.graph.matching import for_ops
from lite_core.sizes import same
from lite_core.toolkit.images import upsampling_factors
from lite_core.toolkit.views import VIEW_OPS
from lite_cpu.integer_forms import is_per_tensor
from lite_cpu.integer_params import IntegerLayerParam

QUANTISED_LAYERS = ("quantised_conv2d", "quantised_fc")
_MOST_OPS_BACK = 8


class Quantised(NamedTuple):
    """The operands of a `dequantise`."""

    integers: Value
    scale: Value
    zero_point: Value


def quantised_source(b: Rewriter, x: Value) -> Quantised | None:
    """What x is dequantised from, if that is unsigned bytes with one scale."""
    node = b.producer(x, "dequantise", shared=True)
    if node is None or node.inputs[0].dtype != np.uint8 or not is_per_tensor(node):
        return None
    return Quantised(node.inputs[0], *scale_and_zero_point(b, node))


def scale_and_zero_point(b: Rewriter, node: Node) -> list[Value]:
    """Those of a per-tensor `quantise` or `dequantise`, as scalars. A change of layout may have given them axes."""
    scalars = []
    for value in node.inputs[1:]:
        while view := b.producer(value, "reshape", "transpose", shared=True):
            value = view.inputs[0]
        scalars.append(b.reshape(value, ()))
    return scalars


def gives_unsigned_bytes(quantise: Node) -> bool:
    return quantise.output.dtype == np.uint8 and is_per_tensor(quantise)


@for_ops("dequantise", "quantised_attention")
class MakeUnsigned:
    """Add 128 to signed bytes and to their zero point. Where they are quantised, that costs nothing."""

    def __init__(self) -> None:
        self._made: dict[Value, Value] = {}

    def __call__(self, b: Rewriter, node: Node) -> Value | None:
        if node.op == "quantised_attention":
            inputs = [self._unsigned(b, x) if x.dtype == np.int8 else x for x in node.inputs]
            return b.apply(node.param, *inputs) if inputs != node.inputs else None
        q, scale, zero_point = node.inputs
        if q.dtype != np.int8 or not is_per_tensor(node):
            return None
        return b.apply(node.param, self._unsigned(b, q), scale, self._unsigned(b, zero_point))

    def _unsigned(self, b: Rewriter, q: Value, ops_back: int = _MOST_OPS_BACK) -> Value:
        if q in self._made:
            return self._made[q]
        node = b.producer(q, "quantise", "concat", *VIEW_OPS, shared=True) if ops_back else None
        if node is None:
            made = b.cast(b.clip(b.add(b.cast(q, np.float32), 128), 0, 255), np.uint8)
        elif node.op == "quantise":
            param = attrs.evolve(node.param, limits=[limit + 128 for limit in node.param.limits])
            made = b.apply(param, *node.inputs[:2], self._unsigned(b, node.inputs[2], 0))
        else:
            made = b.apply(node.param, *(self._unsigned(b, value, ops_back - 1) for value in node.inputs))
        self._made[q] = made
        return made


def _keeps_order(scale: Value) -> bool:
    return scale.scalar is not None and scale.scalar > 0 and numerics.is_in_range(scale.scalar, np.float32)


def _is_max_pool(node: Node, *, may_be_empty: bool = False) -> bool:
    """Of channels-last images. A window without pixels gives the byte 0, which stands for -inf only if quantised."""
    param = node.param
    if not isinstance(param, ops.PoolParam | ops.AdaptivePoolParam) or param.kind != "max" or not param.channels_last:
        return False
    if isinstance(param, ops.AdaptivePoolParam) or may_be_empty:
        return True
    after = (pad + extra for pad, extra in zip(param.pads_after, param.overhang))
    pads = zip((*param.pads_before, *after), param.window * 2)
    return param.dilations == (1, 1) and all(isinstance(pad, int) and pad < size for pad, size in pads)


def _on_bytes(b: Rewriter, node: Node, *inputs: Value) -> Value:
    """An op that only picks elements, applied to bytes."""
    return b.apply(IntegerLayerParam.of(node.param) if _is_max_pool(node, may_be_empty=True) else node.param, *inputs)


@for_ops(*VIEW_OPS, "pad", "resize", "pool2d", "adaptive_pool2d")
def dequantise_last(b: Rewriter, node: Node) -> Value | None:
    """An op that only picks elements can pick them from the bytes."""
    if (source := quantised_source(b, node.inputs[0])) is None:
        return None
    q, scale, zero_point = source
    if node.op in VIEW_OPS or (_is_max_pool(node) and _keeps_order(scale)):
        q = _on_bytes(b, node, q)
    elif node.op == "pad" and node.param.value == 0 and zero_point.is_constant:
        q = b.apply(attrs.evolve(node.param, value=zero_point.scalar), q)
    elif node.op == "resize" and (factors := upsampling_factors(node)):
        batch, rows, columns, channels = q.shape
        pixels = b.reshape(q, (batch, rows, 1, columns, 1, channels))
        q = b.reshape(b.expand(pixels, (batch, rows, factors[0], columns, factors[1], channels)), node.output.shape)
    else:
        return None
    return b.apply(ops.DequantiseParam(), q, scale, zero_point)


@for_ops("quantisation_range")
def range_first(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """The order of the elements does not matter to it, so it needs no transpose."""
    transpose = b.producer(node.inputs[0], "transpose", shared=True)
    return b.apply_all(node.param, transpose.inputs[0]) if transpose else None


@for_ops("quantise")
def quantise_first(b: Rewriter, node: Node) -> Value | None:
    """Quantise before the ops that only pick elements, if that brings it to a layer on integers."""
    if not gives_unsigned_bytes(node):
        return None
    parameters = scale_and_zero_point(b, node)

    def picking_op(x: Value) -> Node | None:
        made = b.producer(x, "reshape", "transpose", "concat", "pool2d", "adaptive_pool2d")
        is_pool = made and _is_max_pool(made, may_be_empty=node.param.range_of(node.output.dtype)[0] == 0)
        picks = made and ("pool" not in made.op or (is_pool and _keeps_order(parameters[0])))
        return made if picks and _follows_integers(x, _MOST_OPS_BACK) else None

    def quantised(x: Value, ops_back: int) -> Value:
        if ops_back and (made := picking_op(x)):
            return _on_bytes(b, made, *(quantised(value, ops_back - 1) for value in made.inputs))
        return b.apply(node.param, x, *parameters)

    return quantised(node.inputs[0], _MOST_OPS_BACK) if picking_op(node.inputs[0]) else None


def _follows_integers(x: Value, ops_back: int) -> bool:
    """Whether the ops that make x from their first operands lead back to quantised values, and meet no float layer."""
    while (node := x.producer) is not None and node.inputs and ops_back:
        if node.op in ("dequantise", *QUANTISED_LAYERS):
            return True
        if not (node.param.is_elementwise or node.op in (*VIEW_OPS, "concat", "pool2d", "adaptive_pool2d")):
            break
        x, ops_back = node.inputs[0], ops_back - 1
    return False


def has_same_shape(x: Value, y: Value) -> bool:
    return x.rank == y.rank and all(map(same, x.shape, y.shape))
