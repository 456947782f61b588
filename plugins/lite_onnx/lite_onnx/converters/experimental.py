"""Experimental operators that left the standard with opset 10. Older files have them, and ONNX Runtime runs them."""

from lite_core import ShapeError
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import equal
from lite_onnx.arguments import Floats, Ints
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


@converts("Affine")
def affine(b: GraphBuilder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(b.mul(x, alpha), beta)


@converts("Scale")
def scale_(b: GraphBuilder, x: Value, *, scale: float = 1.0) -> Value:
    return b.mul(x, scale)


@converts("ImageScaler")
def image_scaler(b: GraphBuilder, x: Value, *, bias: Floats = (), scale: float = 1.0) -> Value:
    b.require(x.rank == 4, "it takes images of [batch, channels, height, width], not {}", x.shape)
    if not bias:
        return b.mul(x, scale)
    b.require(equal(x.shape[1], len(bias)), "{} biases do not fit {} channels", len(bias), x.shape[1])
    return b.add(b.mul(x, scale), lowering.per_channel(b, b.constant(bias, x.dtype), x))


@converts("ScaledTanh")
def scaled_tanh(b: GraphBuilder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.mul(b.unary("tanh", b.mul(x, beta)), alpha)


@converts("ParametricSoftplus")
def parametric_softplus(b: GraphBuilder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.mul(b.unary("softplus", b.mul(x, beta)), alpha)


@converts("Crop")
def crop(b: GraphBuilder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale` is the result's height and width, in place of the borders below and on the right."""
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise ShapeError(f"border {list(border)} and scale {list(scale)} do not crop images of {list(x.shape)}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return b.narrow(b.narrow(x, 2, top, height), 3, left, width)


@converts("DynamicSlice")
def dynamic_slice(b: GraphBuilder, x: Value, starts: Value, ends: Value, axes: Value | None, *, op: Operation) -> Value:
    return op.convert("Slice", x, starts, ends, axes)
