"""The operators that ONNX Runtime's quantisers and optimiser leave in a model, in the domain com.microsoft."""

import math
from typing import Any, Literal

import numpy as np

from lite_core import UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_onnx.converters import converts
from lite_onnx.converters.common import constant_of
from lite_onnx.converters.quantised import centred, dequantize, dynamic_quantize, integer_product, quantize, rounded
from lite_onnx.operation import Floats, Operation


def _names(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def _plus(b: GraphBuilder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else b.add(x, bias)


@converts(*_names("Gelu", "BiasGelu", "FastGelu"))
def gelu(b: GraphBuilder, x: Value, bias: Value | None, *, op: Operation) -> Value:
    return b.unary("gelu_tanh" if op.type.endswith("FastGelu") else "gelu", _plus(b, x, bias))


@converts(*_names("QuickGelu"))
def quick_gelu(b: GraphBuilder, x: Value, *, op: Operation, alpha: float = 1.702) -> Any:
    return op.convert("Swish", x, alpha=alpha)


@converts(*_names("SkipLayerNormalization"))
def skip_layer_norm(
    b: GraphBuilder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    total = b.add(_plus(b, x, bias), skip)
    return lowering.layer_norm(b, total, -1, scale, shift, epsilon), None, None, total


@converts(*_names("SkipSimplifiedLayerNormalization"))
def skip_rms_norm(
    b: GraphBuilder, x: Value, skip: Value, scale: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    total = b.add(_plus(b, x, bias), skip)
    return lowering.layer_norm(b, total, -1, scale, None, epsilon, rms=True), None, None, total


@converts(*_names("FusedMatMul"))
def fused_matmul(
    b: GraphBuilder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Value:
    return b.mul(b.matmul(x, y, transpose_x=transA, transpose_y=transB), alpha)


_ACTIVATION_SETTINGS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Elu": ("alpha",)}
Activation = Literal["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Clip", "LeakyRelu", "HardSigmoid", "Elu"]


def _activated(b: GraphBuilder, op: Operation, x: Value, activation: str, settings: Floats) -> Any:
    if activation == "Clip":
        return b.clip(x, *settings)
    return op.convert(activation, x, **dict(zip(_ACTIVATION_SETTINGS.get(activation, ()), settings)))


@converts(*_names("FusedConv"))
def fused_conv(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    op: Operation,
    activation: Activation | None = None,
    activation_params: Floats = (),
    **others: Any,
) -> Any:
    y = _plus(b, op.convert("Conv", x, weight, bias, **others), residual)
    return _activated(b, op, y, activation, activation_params) if activation else y


@converts(*_names("FusedGemm"))
def fused_gemm(
    b: GraphBuilder,
    *inputs: Value,
    op: Operation,
    activation: Activation,
    activation_alpha: float = 0.0,
    activation_beta: float = 0.0,
    **others: Any,
) -> Any:
    return _activated(b, op, op.convert("Gemm", *inputs, **others), activation, (activation_alpha, activation_beta))


def _unpacked(packed: np.ndarray, bits: int, columns: int) -> np.ndarray:
    """[columns, codes] from bytes that hold the lowest bits first."""
    codes = packed.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return (codes & (1 << bits) - 1).reshape(columns, -1)


@converts(*_names("MatMulNBits"))
def matmul_n_bits(
    b: GraphBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
) -> Value:
    if groups is not None:
        raise UnsupportedError("g_idx is not supported")
    blocks = -(-K // block_size)
    codes = _unpacked(constant_of(packed, "weight"), bits, N).reshape(N, blocks, block_size).astype(np.float32)
    if zeros is None:
        codes -= 1 << bits - 1
    else:
        given = constant_of(zeros, "zero point")
        codes -= (_unpacked(given, bits, N) if given.dtype == np.uint8 else given.reshape(N, blocks))[:, :blocks, None]
    weight = (codes * constant_of(scales, "scale").reshape(N, blocks, 1)).reshape(N, -1)[:, :K]
    return _plus(b, b.linear(x, b.constant(weight, x.dtype), transposed=True), bias)


@converts(*_names("MatMulIntegerToFloat"))
def matmul_integer_to_float(
    b: GraphBuilder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None,
    y_zero: Value | None,
    bias: Value | None,
) -> Value:
    total = b.mul(integer_product(b, x, y, x_zero, y_zero), b.cast(b.mul(x_scale, y_scale), np.float32))
    return _plus(b, b.cast(total, x_scale.dtype), bias)


@converts(*_names("DynamicQuantizeMatMul"))
def dynamic_quantize_matmul(
    b: GraphBuilder, x: Value, y: Value, y_scale: Value, y_zero: Value | None, bias: Value | None
) -> Value:
    codes, x_scale, x_zero = dynamic_quantize(b, x)
    return matmul_integer_to_float(b, codes, y, x_scale, y_scale, x_zero, y_zero, bias)


@converts(*_names("DynamicQuantizeLSTM"))
def dynamic_quantize_lstm(b: GraphBuilder, x: Value, *inputs: Value | None, op: Operation, **others: Any) -> Any:
    """Only the weights are taken as quantised. ONNX Runtime also rounds the input and each state to eight bits."""
    weight, recurrence, *optional, weight_scale, weight_zero, recurrence_scale, recurrence_zero = inputs

    def real(codes: Any, *parameters: Any) -> Value:
        scale, zero = (b.reshape(value, (codes.shape[0], 1, -1)) for value in parameters)
        return b.transpose(b.mul(centred(b, codes, zero), scale), (0, 2, 1))

    weights = real(weight, weight_scale, weight_zero), real(recurrence, recurrence_scale, recurrence_zero)
    return op.convert("LSTM", x, *weights, *optional, **others)


@converts(*_names("QGemm"))
def qlinear_gemm(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    bias: Value | None,
    scale: Value | None,
    zero: Value | None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    x, weight = (b.transpose(value, (1, 0)) if flag else value for value, flag in ((x, transA), (weight, transB)))
    total = _plus(b, integer_product(b, x, weight, x_zero, weight_zero), bias and centred(b, bias, None))
    y = b.mul(total, b.mul(b.mul(x_scale, weight_scale), alpha))
    return y if scale is None else rounded(b, b.div(y, scale), zero, zero.dtype if zero else x.dtype)


# The rest are a plain operator between a dequantisation and a quantisation. Each operand is (x, scale, zero).


def _plainly(b: GraphBuilder, op: Operation, operands: Any, scale: Value, zero: Value | None, attributes: Any) -> Value:
    reals = [dequantize(b, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    y = op.convert(op.type.removeprefix("com.microsoft.QLinear"), *reals, **attributes)
    return quantize(b, y, scale, zero, output_dtype=operands[0].dtype)


@converts(*_names("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"))
def qlinear_unary(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    op: Operation,
    channels_last: Literal[0] = 0,
    **others: Any,
) -> Value:
    return _plainly(b, op, (x, x_scale, x_zero), scale, zero, others)


@converts(*_names("QLinearAdd", "QLinearMul"))
def qlinear_binary(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    op: Operation,
) -> Value:
    return _plainly(b, op, (x, x_scale, x_zero, y, y_scale, y_zero), scale, zero, {})


@converts(*_names("QLinearSoftmax"))
def qlinear_softmax(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int | None = None,
) -> Value:
    real, is_old = dequantize(b, x, x_scale, x_zero), opset < 13
    axis = ops.resolve_axis((1 if is_old else -1) if axis is None else axis, x.rank)
    rows = b.reshape(real, (*x.shape[:axis], math.prod(x.shape[axis:]))) if is_old else real
    return quantize(b, b.reshape(b.apply(ops.SoftmaxParam(axis), rows), x.shape), scale, zero)


@converts(*_names("QLinearWhere"))
def qlinear_where(b: GraphBuilder, condition: Value, *operands: Value) -> Value:
    return quantize(b, b.where(condition, dequantize(b, *operands[:3]), dequantize(b, *operands[3:6])), *operands[6:])


@converts(*_names("QLinearConcat"))
def qlinear_concat(b: GraphBuilder, scale: Value, zero: Value, *operands: Value, op: Operation, axis: int) -> Value:
    return _plainly(b, op, operands, scale, zero, {"axis": axis})
