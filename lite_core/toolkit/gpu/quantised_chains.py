"""Rules for the elementwise ops that `quantise` and `dequantise` expand to."""

from __future__ import annotations

import numpy as np

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.toolkit.chain import ELEMENTWISE_OPS, ChainParam, chain_of


@for_ops("cast")
def skip_integer_round_trip(b: Rewriter, node: Node) -> Value | None:
    """Whole floats within an integer type's range need no casts to it and back, which are slow on a GPU."""
    narrowing = b.producer(node.inputs[0], "cast")
    clip = narrowing and b.producer(narrowing.inputs[0], "clip")
    if not clip or not clip.output.dtype == node.output.dtype == np.float32 or node.inputs[0].dtype.kind not in "iu":
        return None
    limits, bounds = np.iinfo(node.inputs[0].dtype), (clip.param.low, clip.param.high)
    if not all(limits.min <= bound <= limits.max and bound.is_integer() for bound in bounds):
        return None
    if not _is_shifted_whole(b, clip.inputs[0]):
        return None
    return b.where(b.binary("equal", clip.output, clip.output), clip.output, 0)  # as the casts do to NaN


def _is_shifted_whole(b: Rewriter, x: Value) -> bool:
    """Whether x is a rounded value plus a zero point. Such a sum is never -0, which the casts would make 0."""
    if (addition := b.producer(x, "elementwise_add", shared=True)) is None:
        return False
    rounded, zero_point = addition.inputs
    if zero_point.is_constant:
        offsets = zero_point.constant
        is_whole = bool((offsets == np.rint(offsets)).all() and not np.signbit(offsets[offsets == 0]).any())
    else:
        widening = b.producer(zero_point, "cast", shared=True)
        is_whole = widening is not None and widening.inputs[0].dtype.kind in "iu"
    return is_whole and b.producer(rounded, "round", shared=True) is not None


@for_ops(*ELEMENTWISE_OPS)
def absorb_scalar_casts(b: Rewriter, node: Node) -> Value | None:
    """To cast a scalar again for each element, as a computed zero point is, costs less than a launch."""
    scalars = (value for value in dict.fromkeys(node.inputs) if value.rank == 0 < node.output.rank)
    if not (casts := [cast for value in scalars if (cast := b.producer(value, "cast", shared=True))]):
        return None
    chain, inputs = chain_of([*casts, node])
    return b.apply(ChainParam(chain), *inputs) if any(x.rank == node.output.rank for x in inputs) else None
