"""Matrix products."""

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.einsum import einsum
from lite_onnx.converters.common import upcast
from lite_onnx.converters.registry import converts
from lite_onnx.ops import DeterminantParam


@converts("MatMul")
def matmul(b: GraphBuilder, x: Value, y: Value) -> Value:
    return b.linear(x, y)


@converts("Gemm")
def gemm(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    b.require(weight.rank == 2, "its second operand must be a matrix, not {}", weight.shape)
    dtype = x.dtype
    if transA and x.rank > 1:
        x = b.transpose(x, (*range(x.rank - 2), -1, -2))
    if dtype == np.float16 and abs(alpha) < 1:  # the product may overflow float16 before alpha scales it down
        x, weight = upcast(b, x), upcast(b, weight)
    y = b.linear(x, weight, transposed=transB != 0)
    if dtype.kind != "f" and (alpha % 1 or beta % 1):
        y = b.cast(y, np.float64)
    y = y if alpha == 1 else b.mul(y, alpha)
    if bias is not None and beta != 0:
        bias = b.cast(bias, y.dtype)
        y = b.reshape(b.add(y, bias if beta == 1 else b.mul(bias, beta)), y.shape)
    return b.cast(y, dtype)


@converts("GroupedMatMul")
def grouped_matmul(
    b: GraphBuilder, x: Value, weights: Value, groups: Value, bias: Value | None, *, transB: int = 0
) -> Value:
    y = b.squeeze(
        b.matmul(b.unsqueeze(x, [1, 2]), b.gather(weights, groups, wraps=False), transpose_y=transB != 0), [2]
    )
    return y if bias is None else b.add(y, b.gather(bias, groups, wraps=False))


@converts("Einsum")
def einsum_(b: GraphBuilder, *operands: Value, equation: str) -> Value:
    return einsum(b, equation, operands)


@converts("Det")
def determinant(b: GraphBuilder, x: Value) -> Value:
    return b.apply(DeterminantParam(), x)
