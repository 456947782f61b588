"""Matrix products."""

import math

from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.einsum import einsum
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.common import affine
from lite_paddle.converters.quantisation import layer_weight, stored_weight
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


@converts("matmul matmul_v2 bmm mv", pir="matmul bmm mv(X Y)")
def matmul(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    y = layer_weight(b, x, op.input("Y Vec"))
    op.choice("head_number", [1], 1)
    transpose_x, transpose_y = op.flag("transpose_X trans_x transpose_x"), op.flag("transpose_Y trans_y transpose_y")
    if y.is_constant and y.rank == 2 and not transpose_x:
        product = b.linear(x, b.transpose(y, (1, 0)) if transpose_y else y)
    else:
        product = b.matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    return affine(b, product, op.number("alpha", 1))


def _flattened_product(b: GraphBuilder, x: Value, y: Value, x_axis: int, y_axis: int) -> Value:
    """The axes of x from `x_axis` on, against those of y before `y_axis`."""
    rows = b.reshape(x, (*x.shape[:x_axis], math.prod(x.shape[x_axis:])))
    weight = b.reshape(layer_weight(b, x, y), (math.prod(y.shape[:y_axis]), math.prod(y.shape[y_axis:])))
    return b.reshape(b.linear(rows, weight), x.shape[:x_axis] + y.shape[y_axis:])


@converts("mul", pir="matmul_with_flatten(X Y)")
def mul(b: GraphBuilder, op: Operation) -> Value:
    axes = op.integer("x_num_col_dims", 1), op.integer("y_num_col_dims", 1)
    return _flattened_product(b, op.input(), stored_weight(b, op, "Y", -1), *axes)


@converts("fc", pir="fc(Input W Bias)")
def fully_connected(b: GraphBuilder, op: Operation) -> Value:
    y = _flattened_product(b, op.input("Input"), op.input("W"), op.integer("in_num_col_dims", 1), 1)
    y = b.add(y, b.reshape(op.input("Bias"), [-1])) if op.has("Bias") else y
    return b.unary("relu", y) if op.choice("activation_type", ("", "relu"), "") else y


@converts(pir="linear_v2(Input W Bias)")
def linear(b: GraphBuilder, op: Operation) -> Value:
    weight = b.transpose(op.input("W"), (1, 0)) if op.flag("transpose_weight") else op.input("W")
    return b.add(b.linear(op.input("Input"), weight), op.input("Bias"))


@converts("addmm", pir="addmm baddbmm(Input X Y)")
def add_product(b: GraphBuilder, op: Operation) -> Value:
    product = affine(b, b.linear(op.input(), op.input("Y")), op.number("Alpha alpha", 1))
    beta = op.number("Beta beta", 1)
    return b.add(product, affine(b, op.input("Input"), beta)) if beta else product


@converts("dot", pir="dot(X Y)")
def dot(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.reduce("sum", b.mul(x, op.input("Y")), [-1], keep_dims=op.predates(2, 5))


@converts("bilinear_tensor_product", pir="bilinear(X Y Weight Bias)")
def bilinear(b: GraphBuilder, op: Operation) -> Value:
    halfway = _flattened_product(b, op.input(), b.transpose(op.input("Weight"), (1, 0, 2)), 1, 1)
    y = b.reduce("sum", b.mul(halfway, b.unsqueeze(op.input("Y"), [1])), [2])
    return b.add(y, op.input("Bias")) if op.has("Bias") else y


@converts("kron", pir="kron(X Y)")
def kronecker(b: GraphBuilder, op: Operation) -> Value:
    x, y = op.input(), op.input("Y")
    rank = max(x.rank, y.rank)
    pairs = list(zip(*((1,) * (rank - value.rank) + value.shape for value in (x, y))))
    outer = b.reshape(x, [size for a, _ in pairs for size in (a, 1)])
    inner = b.reshape(y, [size for _, c in pairs for size in (1, c)])
    return b.reshape(b.mul(outer, inner), [a * c for a, c in pairs])


@converts("inverse", pir="inverse(Input)")
def inverse(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(paddle_ops.numeric.InverseParam(), op.input("Input"))


@converts("einsum", pir="einsum(Operands)")
def einstein_sum(b: GraphBuilder, op: Operation) -> Value:
    return einsum(b, op.attribute("equation"), op.inputs("Operands"))
