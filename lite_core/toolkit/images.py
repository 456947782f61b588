"""Channels-last images, and the patterns on them that every backend fuses."""

from __future__ import annotations

from lite_core.compile.layouts import TO_LAST
from lite_core.graph import Node, Rewriter, Value
from lite_core.sizes import same
from lite_core.toolkit.fusion import layer_of

__all__ = ["TO_LAST", "planar_input", "upsampling_factors"]

_MOST_PLANES = 4


def planar_input(b: Rewriter, conv: Node) -> Value | None:
    """The NCHW image that is transposed for this convolution, if it has few enough channels to be read in place."""
    transpose, channels = b.producer(conv.inputs[0], "transpose"), conv.inputs[1].shape[1]
    param = layer_of(conv)[0]
    is_narrow = param.channels_last and param.groups == 1 and isinstance(channels, int) and channels <= _MOST_PLANES
    return transpose.inputs[0] if is_narrow and transpose and transpose.param.perm == TO_LAST else None


def upsampling_factors(resize: Node) -> tuple[int, int] | None:
    """How many times a channels-last resize repeats each row and each column, if that is all it does."""
    param = resize.param
    down, across = factors = [axis.factor for axis in param.axes]
    if param.mode != "nearest" or not param.channels_last or not (down and across):
        return None
    # Only the reciprocal of a power of two is exact in float32. Any other may pick the pixel before.
    if param.rounded_ratio and any(factor.bit_count() > 1 for factor in factors):
        return None
    sizes = zip(resize.inputs[0].shape[1:3], resize.output.shape[1:3], factors)
    return (down, across) if all(same(size * factor, out_size) for size, out_size, factor in sizes) else None
