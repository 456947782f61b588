"""Gathering layers into series, which C may run depth first."""

from __future__ import annotations

from typing import Any

import numpy as np

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import operand_orders
from lite_core.sizes import same
from lite_core.toolkit.fusion import layer_of
from lite_cpu.params import (
    NO_UPSAMPLING,
    TO_LAST,
    ConcatInput,
    DepthFirstLayer,
    DepthFirstParam,
    Factors,
    UpsampleConcatParam,
)

_LAYERS = ("conv2d", "fused_conv2d", "pool2d", "adaptive_pool2d")
_MOST_PLANES = 4
_LONGEST_SERIES = 64


def _is_image(value: Value) -> bool:
    return value.dtype == np.float32 and value.rank == 4


def _factors(node: Node | None) -> Factors | None:
    """The factors of a resize that only factors pixels."""
    if node is None or node.op != "resize" or node.param.mode != "nearest" or not node.param.channels_last:
        return None
    factors: Any = tuple(axis.factor for axis in node.param.axes)
    # A ratio that float32 rounds may fall short of a whole number.
    if None in factors or (node.param.rounded_ratio and any(factor & (factor - 1) for factor in factors)):
        return None
    sizes = zip(node.inputs[0].shape[1:], node.output.shape[1:], factors)
    return factors if all(same(size * factor, out_size) for size, out_size, factor in sizes) else None


def _gated(node: Node | None) -> tuple[Value, Value] | None:
    """The image and the factors, if the node scales each channel of each image."""
    for x, gate in operand_orders(node) if node is not None and node.op == "elementwise_mul" else ():
        if _is_image(x) and gate.rank == 4 and all(map(same, gate.shape, (x.shape[0], 1, 1, x.shape[3]))):
            return x, gate
    return None


def _feeds_one_layer(b: Rewriter, value: Value) -> bool:
    [user, *others] = value.users
    return not others and b.owns(user) and user.op in _LAYERS and user.inputs[0] is value


def _as_source(b: Rewriter, value: Value) -> tuple[ConcatInput, list[Value]]:
    node = b.producer(value)
    if factors := _factors(node):
        value = node.inputs[0]  # type: ignore[union-attr]
    gated = _gated(b.producer(value))
    return ConcatInput(factors or NO_UPSAMPLING, gated is not None), list(gated or [value])


def fuse_upsample_concat(b: Rewriter, node: Node) -> Value | None:
    """Make one op of the gates, enlargements and concatenation that lead up to an image."""
    if not _is_image(node.output):
        return None
    if node.op == "concat" and node.param.axis % 4 == 3:
        parts = [_as_source(b, value) for value in node.inputs]
        if not _feeds_one_layer(b, node.output) and all(source == ConcatInput() for source, _ in parts):
            return None
    elif (_factors(node) or _gated(node)) and _feeds_one_layer(b, node.output):
        parts = [_as_source(b, node.output)]
    else:
        return None
    param = UpsampleConcatParam(tuple(source for source, _ in parts), node.output.shape)
    return b.apply(param, *(value for _, values in parts for value in values))


def _as_member(b: Rewriter, node: Node) -> tuple[DepthFirstLayer, list[Value]]:
    """The layer, reading past a transpose of its image and past enlargements of its epilogue's operands."""
    param, own, _ = layer_of(node)
    inputs, factors = list(node.inputs), [NO_UPSAMPLING] * len(node.inputs)
    for i in range(len(own), len(inputs)):
        if (resize := b.producer(inputs[i], "resize")) and (found := _factors(resize)):
            inputs[i], factors[i] = resize.inputs[0], found
    transpose, channels = b.producer(inputs[0], "transpose"), inputs[0].shape[3]
    is_narrow = param.op == "conv2d" and param.groups == 1 and isinstance(channels, int) and channels <= _MOST_PLANES
    if transpose and transpose.param.perm == TO_LAST and is_narrow:
        return DepthFirstLayer(node.param, tuple(factors), is_planar=True), [transpose.inputs[0], *inputs[1:]]
    return DepthFirstLayer(node.param, tuple(factors)), inputs


def extend(b: Rewriter, node: Node) -> Value | None:
    if node.op not in _LAYERS:
        return None
    member, (x, *others) = _as_member(b, node)
    before = b.producer(x, *_LAYERS, "assemble", "layer_series") if len(x.users) == 1 and not member.is_planar else None
    if before is not None:
        is_series = before.op == "layer_series"
        members = (
            before.param.members
            if is_series
            else (DepthFirstLayer(before.param, (NO_UPSAMPLING,) * len(before.inputs)),)
        )
        if len(members) < _LONGEST_SERIES:
            return b.apply(DepthFirstParam((*members, member), node.output.shape), *before.inputs, *others)
    return None if [x, *others] == node.inputs else b.apply(DepthFirstParam((member,), node.output.shape), x, *others)
