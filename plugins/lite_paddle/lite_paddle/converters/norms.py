"""Normalisation layers."""

from lite_core import ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.toolkit import formulas, patches
from lite_core.toolkit.formulas import flat, move_axis, vector_norm
from lite_paddle.converters.common import channels_first, in_layout, is_channels_last
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


def _channel_axis(op: Operation, x: Value) -> int:
    return -1 if is_channels_last(op) or x.rank == 1 else 1


def _weights(b: GraphBuilder, op: Operation, x: Value) -> list[Value | None]:
    """The optional scale and bias. Models in float16 keep them in float32."""
    return [b.cast(op.input(name), x.dtype) if op.has(name) else None for name in ("Scale", "Bias")]


@converts("batch_norm sync_batch_norm", pir="batch_norm sync_batch_norm(X Mean Variance Scale Bias)", outputs="Y")
def batch_norm(b: GraphBuilder, op: Operation) -> Value:
    """With the stored statistics, unless the model asks for the batch's own even at inference."""
    x, mean, variance = op.input(), op.input("Mean"), op.input("Variance")
    axis = ops.resolve_axis(_channel_axis(op, x), x.rank)
    if op.flag("trainable_statistics") and not op.flag("use_global_stats"):
        mean, variance = (flat(b, moment) for moment in formulas.moments(b, x, set(range(x.rank)) - {axis}))
    scale = op.optional("Scale") or b.full(mean.shape, 1, mean.dtype)
    bias = op.optional("Bias") or b.full(mean.shape, 0, mean.dtype)
    return lowering.batch_norm(b, x, mean, variance, scale, bias, op.number("epsilon", 1e-5), axis)


@converts("affine_channel", pir="affine_channel(X Scale Bias)")
def affine_channel(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    scale, bias = (lowering.per_channel(b, op.input(name), x, _channel_axis(op, x)) for name in ("Scale", "Bias"))
    return b.add(b.mul(x, scale), bias)


@converts("layer_norm", pir="layer_norm(X Scale Bias)", outputs="Y")
def layer_norm(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    scale, bias = _weights(b, op, x)
    return lowering.layer_norm(b, x, op.integer("begin_norm_axis", 1), scale, bias, op.number("epsilon", 1e-5))


@converts("group_norm", pir="group_norm(X Scale Bias)", outputs="Y")
@converts("instance_norm", pir="instance_norm(X Scale Bias)", outputs="Y")
def group_norm(b: GraphBuilder, op: Operation) -> Value:
    x = channels_first(b, op, op.input())
    groups = op.integer("groups") if op.type == "group_norm" else x.shape[1]
    scale, bias = _weights(b, op, x)
    return in_layout(b, op, lowering.group_norm(b, x, groups, scale, bias, op.number("epsilon", 1e-5)))


@converts("lrn", pir="lrn(X)")
def local_response_norm(b: GraphBuilder, op: Operation) -> Value:
    x, count = channels_first(b, op, op.input()), op.integer("n", 5)
    settings = op.number("alpha", 1e-4), op.number("beta", 0.75), op.number("k", 2)
    return in_layout(b, op, patches.local_response_norm(b, x, count, (count - 1) // 2, *settings))


@converts("spectral_norm", pir="spectral_norm(Weight U V)")
def spectral_norm(b: GraphBuilder, op: Operation) -> Value:
    weight, u, v = op.input("Weight"), op.input("U"), op.input("V")
    matrix = b.reshape(move_axis(b, weight, op.integer("dim", 0), 0), (u.type.size, v.type.size))

    def unit(vector: Value) -> Value:
        return b.div(vector, b.add(vector_norm(b, vector, 2, [0]), op.number("eps", 1e-12)))

    for _ in range(op.choice("power_iters", range(1000), 1)):
        v = unit(b.matmul(u, matrix))
        u = unit(b.matmul(matrix, v))
    return b.div(weight, b.matmul(u, b.matmul(matrix, v)))
