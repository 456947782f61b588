"""Which quantised ops can run on integers. Placement and the passes both ask."""

from __future__ import annotations

import math

import numpy as np

from lite_core import ops
from lite_core.graph import Node
from lite_core.sizes import same, static
from lite_core.toolkit.fusion import layer_of

_LARGEST_DIFFERENCE = 255  # of a byte and its zero point


def is_per_tensor(node: Node) -> bool:
    """Whether a `quantise` or `dequantise` is of bytes, with one scale and one zero point."""
    x, *parameters = node.inputs
    has_one_scale = all(same(value.type.size, 1) and value.rank <= x.rank for value in parameters)
    return has_one_scale and parameters[1].dtype.itemsize == 1


def refuses_integers(node: Node) -> str | None:
    """Why a quantised convolution or product cannot be summed in int32, or None if it can."""
    param, (x, weight, scale, zero_point, *_), _ = layer_of(node)
    if x.producer is None or x.producer.op != "dequantise" or not is_per_tensor(x.producer):
        return "its input is not bytes with one scale and one zero point"
    if not (weight.is_constant and zero_point.is_constant and weight.type.size):
        return "takes constant weights that are not empty"
    if isinstance(param, ops.QuantisedFcParam):
        packing, is_padded = param.format, weight.shape[1] != x.shape[-1]
        if (
            packing.bits != 8
            or packing.codebook
            or scale.shape[1] != 1
            or zero_point.dtype != weight.dtype
            or is_padded
        ):
            return "takes weights of 8 bits, with one scale and one whole zero point for each output"
    if math.prod(map(static, weight.shape[1:])) * _LARGEST_DIFFERENCE**2 < 2**31:
        return None
    zero_points = np.broadcast_to(zero_point.constant.reshape(-1), len(weight.constant)).astype(np.int16)
    largest = max(np.abs(row.astype(np.int16) - zero).sum() for row, zero in zip(weight.constant, zero_points))
    return "a sum could overflow int32" if largest * _LARGEST_DIFFERENCE >= 2**31 else None
