"""Convolutions, and Col2Im."""

from collections.abc import Sequence
from typing import Literal

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, maximum
from lite_core.toolkit import patches
from lite_onnx.arguments import Ints
from lite_onnx.converters.common import static_size
from lite_onnx.converters.registry import converts
from lite_onnx.converters.windows import AutoPad, one_per_axis, split_padding, window_geometry


def _window_of(weight: Value, kernel_shape: Ints) -> tuple[Dim, ...]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"its kernel_shape {list(kernel_shape)} is not that of its weights {list(weight.shape)}")
    return weight.shape[2:]


@converts("Conv")
def conv(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window_geometry(x.shape[2:], _window_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return lowering.conv(b, x, weight, bias, groups=group, **geometry)


@converts("ConvTranspose")
def conv_transpose(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    space, window = x.shape[2:], _window_of(weight, kernel_shape)
    geometry = window_geometry(space, window, strides, dilations, () if auto_pad == "VALID" else pads)
    extra = one_per_axis(output_padding, len(space), "output_padding", 0)
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(space, window, geometry["strides"], geometry["dilations"], extra))
        full_sizes = [(n - 1) * s + (k - 1) * d + 1 + more for n, k, s, d, more in axes]
        wanted: Sequence[Dim] = output_shape[-len(space) :] or [n * s for n, _, s, _, _ in axes]
        surplus = [have - want for have, want in zip(full_sizes, wanted, strict=True)]
        before = split_padding([maximum(amount, 0) for amount in surplus], auto_pad)[0]
        geometry["pads_before"], geometry["pads_after"] = before, [total - cut for total, cut in zip(surplus, before)]
    geometry["pads_after"] = [cut - more for cut, more in zip(geometry["pads_after"], extra)]
    return lowering.conv(b, x, weight, bias, groups=group, transposed=True, **geometry)


@converts("DeformConv")
def deform_conv(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window_geometry(x.shape[2:], _window_of(weight, kernel_shape), strides, dilations, pads)
    param = ops.DeformConvParam(groups=group, offset_groups=offset_group, **geometry)
    y = b.apply(param, x, weight, offset, *([] if mask is None else [mask]))
    return y if bias is None else b.add(y, lowering.per_channel(b, bias, y))


@converts("Col2Im")
def col2im(
    b: GraphBuilder, x: Value, image: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    space, window = b.dims(image), b.dims(block)
    return patches.col2im(b, x, space, window, **window_geometry(space, window, strides, dilations, pads))


@converts("CausalConvWithState")
def causal_conv(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    past: Value | None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    (batch, _, length), (channels, _, window) = x.shape, weight.shape
    history, groups = (window - 1) * dilation, static_size(channels, "number of channels")
    joined = b.concat([past or b.full((batch, channels, history), 0, x.dtype), x], 2)
    y = x if length == 0 else lowering.conv(b, joined, weight, bias, dilations=[dilation], groups=groups)
    return y if activation == "none" else b.unary("silu", y), b.narrow(joined, 2, length, history)
