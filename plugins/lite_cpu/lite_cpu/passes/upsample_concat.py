"""Fusing the channel scales, nearest upsampling and concat that lead up to an image."""

from __future__ import annotations

import numpy as np

from lite_core.graph import Node, Rewriter, Value, numerics
from lite_core.graph.matching import for_ops, operand_orders
from lite_core.sizes import same
from lite_core.toolkit.images import upsampling_factors
from lite_cpu.params import NO_UPSAMPLING, ConcatInput, Factors, FusedConcatParam, UpsampleConcatParam

LAYER_OPS = ("conv2d", "fused_conv2d", "pool2d", "adaptive_pool2d")
_LEAST_CHANNELS = 16


@for_ops("elementwise_add")
def fold_residual_into_scale(b: Rewriter, node: Node) -> Value | None:
    """x + x * scale is x * (scale + 1), which for a channel scale leaves only one op on the whole image."""
    for x, scaled in operand_orders(node) if node.output.dtype.kind == "f" else ():
        product = b.producer(scaled, "elementwise_mul")
        for factor, scale in operand_orders(product) if product else ():
            matches = factor is x and scale.rank == 4 and scale.shape[1:3] == (1, 1) != x.shape[1:3]
            if matches and numerics.is_inexact(x) and b.sensitivity.may_round(node.output, node.output):
                return b.mul(x, b.add(scale, 1))
    return None


@for_ops("concat", "resize", "elementwise_mul")
def fuse(b: Rewriter, node: Node) -> Value | None:
    """It pays if it absorbs an op before a concat, or if the next layer can then read it depth first.

    A plain concat of whole vectors gains too: threads share it as one job, where copies are a job for each input.
    """
    if not _is_image(node.output) or (node.op == "concat" and node.param.axis % 4 != 3):
        return None
    parts = [_as_concat_input(b, value) for value in (node.inputs if node.op == "concat" else [node.output])]
    absorbs, feeds_layer = any(source != ConcatInput() for source, _ in parts), _feeds_one_layer(b, node.output)
    if not ((absorbs or feeds_layer or _has_wide_parts(node)) if node.op == "concat" else (absorbs and feeds_layer)):
        return None
    param = UpsampleConcatParam(tuple(source for source, _ in parts), node.output.shape)
    return b.apply(param, *(value for _, values in parts for value in values))


@for_ops("elementwise_chain")
def take_epilogue(b: Rewriter, node: Node) -> Value | None:
    """Such as the batch norm and the activation that lie between a concat and the next convolution."""
    image, *operands = node.inputs
    concat = b.producer(image, "assemble")
    if concat is None or len(concat.inputs) < 2 or image in operands or not _is_image(node.output):
        return None
    if not all(map(same, node.output.shape, image.shape)):
        return None
    return b.apply(FusedConcatParam.of(concat.param, node.param.chain), *concat.inputs, *operands)


def before_upsampling(b: Rewriter, value: Value) -> tuple[Value, Factors]:
    """The smaller image and its factors, if `value` only repeats its pixels and has one reader. Otherwise `value`."""
    if (resize := b.producer(value, "resize")) and (factors := upsampling_factors(resize)):
        return resize.inputs[0], factors
    return value, NO_UPSAMPLING


def _is_image(value: Value) -> bool:
    return value.dtype == np.float32 and value.rank == 4


def _has_wide_parts(concat: Node) -> bool:
    """Threads share rows, so it must have more than one."""
    are_wide = all(isinstance(value.shape[3], int) and value.shape[3] >= _LEAST_CHANNELS for value in concat.inputs)
    return are_wide and not same(concat.output.shape[1], 1)


def _feeds_one_layer(b: Rewriter, value: Value) -> bool:
    [user, *others] = value.users
    return not others and b.owns(user) and user.op in LAYER_OPS and user.inputs[0] is value


def _as_concat_input(b: Rewriter, value: Value) -> tuple[ConcatInput, list[Value]]:
    value, factors = before_upsampling(b, value)
    product = b.producer(value, "elementwise_mul")
    for x, scale in operand_orders(product) if product else ():
        if _is_image(x) and scale.rank == 4 and all(map(same, scale.shape, (x.shape[0], 1, 1, x.shape[3]))):
            return ConcatInput(factors, is_scaled=True), [x, scale]
    return ConcatInput(factors), [value]
