"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lite_core import ShapeError, UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, ceil_div, maximum, minimum
from lite_core.toolkit import formulas, patches
from lite_core.toolkit.formulas import flat
from lite_onnx.arguments import Ints
from lite_onnx.converters.common import fixed, precise
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation

AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _one_each(values: Ints, axes: int, role: str, default: int = 1) -> list[int]:
    if values and len(values) != axes:
        raise ShapeError(f"its {role} {list(values)} must have {axes} values")
    return list(values or [default] * axes)


def _halves(totals: Sequence[Dim], auto_pad: str) -> tuple[list[Dim], list[Dim]]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def _geometry(
    space: Sequence[Dim], window: Sequence[Any], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> dict[str, Any]:
    """The strides, dilations and padding, as the core's lowerings take them."""
    axes = len(space)
    if len(window) != axes:
        raise ShapeError(f"a window of {list(window)} does not fit an image of {list(space)}")
    strides, dilations = _one_each(strides, axes, "strides"), _one_each(dilations, axes, "dilations")
    if auto_pad.startswith("SAME"):
        before, after = _halves(list(map(lowering.same_padding, space, window, strides, dilations)), auto_pad)
    else:
        both = _one_each(() if auto_pad == "VALID" else pads, 2 * axes, "pads", 0)
        before, after = list(both[:axes]), list(both[axes:])
    return {"strides": strides, "dilations": dilations, "pads_before": before, "pads_after": after}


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
    sliding = _geometry(x.shape[2:], _window_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return lowering.conv(b, x, weight, bias, groups=group, **sliding)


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
    sliding = _geometry(space, window, strides, dilations, () if auto_pad == "VALID" else pads)
    extra = _one_each(output_padding, len(space), "output_padding", 0)
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(space, window, sliding["strides"], sliding["dilations"], extra))
        spread = [(n - 1) * s + (k - 1) * d + 1 + more for n, k, s, d, more in axes]
        wanted = output_shape[-len(space) :] or [n * s for n, _, s, _, _ in axes]
        surplus = [have - want for have, want in zip(spread, wanted, strict=True)]
        before = _halves([maximum(amount, 0) for amount in surplus], auto_pad)[0]
        sliding |= {"pads_before": before, "pads_after": [total - cut for total, cut in zip(surplus, before)]}
    sliding["pads_after"] = [cut - more for cut, more in zip(sliding["pads_after"], extra)]
    return lowering.conv(b, x, weight, bias, groups=group, transposed=True, **sliding)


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
    sliding = _geometry(x.shape[2:], _window_of(weight, kernel_shape), strides, dilations, pads)
    param = ops.DeformConvParam(groups=group, offset_groups=offset_group, **sliding)
    y = b.apply(param, x, weight, offset, *([] if mask is None else [mask]))
    return y if bias is None else b.add(y, lowering.per_channel(b, bias, y))


def _pooling(x: Value, window: Ints, ceil_mode: bool, *attributes: Any) -> dict[str, Any]:
    sliding = _geometry(x.shape[2:], window, *attributes)
    overhang: list[Dim] = [0] * len(window)
    for axis, size in enumerate(x.shape[2:]):
        stride, before, after = (sliding[name][axis] for name in ("strides", "pads_before", "pads_after"))
        reach = (window[axis] - 1) * sliding["dilations"][axis] + 1
        if not ceil_mode:
            overhang[axis] = lowering.truncating_overhang(size, before + after - reach, stride)
            continue
        # A window may not start in the padding that follows the image.
        last = minimum(ceil_div(size + before + after - reach, stride), (size + before - 1) // stride)
        needed = last * stride + reach - size - before
        overhang[axis] = maximum(needed - after, 0)
        if isinstance(after, int) and after >= reach:
            sliding["pads_after"][axis] = minimum(after, maximum(needed, 0))
    return sliding | {"overhang": overhang}


@converts("MaxPool")
def max_pool(
    b: GraphBuilder,
    x: Value,
    *,
    op: Operation,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
) -> tuple[Value, ...]:
    sliding = _pooling(x, kernel_shape, ceil_mode, strides, dilations, pads, auto_pad)
    real = x if x.dtype.kind == "f" else b.cast(x, np.float32)
    y = b.cast(lowering.pool(b, real, "max", kernel_shape, **sliding), x.dtype)
    if not op.wants(1):
        return (y,)
    space = x.shape[2:]
    index = patches.max_pool_indices(b, real, kernel_shape, **sliding)
    if storage_order:
        by_columns = b.transpose(b.reshape(b.arange(math.prod(space)), space[::-1]), reversed(range(len(space))))
        index = b.gather(b.reshape(by_columns, [math.prod(space)]), index)
    planes = b.reshape(b.arange(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(space)))
    return y, b.add(index, b.mul(planes, math.prod(space)))


@converts("AveragePool")
def average_pool(
    b: GraphBuilder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = _pooling(x, kernel_shape, ceil_mode, strides, dilations, pads, auto_pad)
    is_dilated = max(sliding["dilations"]) > 1
    if ceil_mode and count_include_pad and is_dilated and any(extra != 0 for extra in sliding["overhang"]):
        raise UnsupportedError(
            "dilations with ceil_mode and count_include_pad are not supported: "
            "ONNX's own tests and ONNX Runtime disagree on the divisor"
        )
    return lowering.pool(b, x, "avg", kernel_shape, exclusive=not count_include_pad, **sliding)


def whole_window_average(
    b: GraphBuilder, x: Value, window: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Value:
    """An average that counts every tap, even of a window that is larger than the padded image."""
    sliding = _pooling(x, window, False, strides, dilations, pads, auto_pad)
    sliding["pads_after"] = [pad + more for pad, more in zip(sliding["pads_after"], sliding.pop("overhang"))]
    return lowering.pool(b, x, "avg", window, exclusive=False, **sliding)


@converts("LpPool")
def lp_pool(
    b: GraphBuilder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = _pooling(x, kernel_shape, ceil_mode, strides, dilations, pads, auto_pad)
    return formulas.power_pool(b, b.unary("abs", x), p, kernel_shape, **sliding)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: GraphBuilder, x: Value, *, op: Operation) -> Value:
    return lowering.adaptive_pool(b, x, "max" if op.type == "GlobalMaxPool" else "avg", [1] * (x.rank - 2))


@converts("GlobalLpPool")
def global_lp_pool(b: GraphBuilder, x: Value, *, p: int = 2) -> Value:
    return b.cast(formulas.vector_norm(b, precise(b, x), p, range(2, x.rank)), x.dtype)


@converts("MaxUnpool")
def max_unpool(
    b: GraphBuilder,
    x: Value,
    index: Value,
    shape: Value | None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sliding = _geometry(x.shape[2:], kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], kernel_shape, sliding["strides"], sliding["pads_before"], sliding["pads_after"])
    sizes = b.dims(shape) if shape else (*x.shape[:2], *((n - 1) * s + k - a - z for n, k, s, a, z in axes))
    return b.reshape(
        b.apply(ops.PutAlongAxisParam(), b.full([math.prod(sizes)], 0, x.dtype), flat(b, index), flat(b, x)), sizes
    )


@converts("Col2Im")
def col2im(
    b: GraphBuilder, x: Value, image: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    space, window = b.dims(image), b.dims(block)
    return patches.col2im(b, x, space, window, **_geometry(space, window, strides, dilations, pads))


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
    history, groups = (window - 1) * dilation, fixed(channels, "number of channels")
    joined = b.concat([past or b.full((batch, channels, history), 0, x.dtype), x], 2)
    y = x if length == 0 else lowering.conv(b, joined, weight, bias, dilations=[dilation], groups=groups)
    return y if activation == "none" else b.unary("silu", y), b.narrow(joined, 2, length, history)
