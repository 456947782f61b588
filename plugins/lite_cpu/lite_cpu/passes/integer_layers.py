"""Joining each quantised layer with the `dequantise` before it, and with the ops that quantise its result."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from lite_core import Param, TensorType, ops
from lite_core.graph import Graph, Node, Rewriter, Value, numerics, rewrite
from lite_core.graph.matching import constant_operand, for_ops, operand_orders
from lite_core.sizes import same
from lite_core.toolkit.chain import ELEMENTWISE_OPS
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.pipeline import fuse_chains
from lite_cpu.integer_forms import refuses_integers
from lite_cpu.integer_params import ChannelAffineParam, FusedIntegerParam, IntegerLayerParam, Lookup, Requantise
from lite_cpu.passes.byte_tensors import (
    QUANTISED_LAYERS,
    MakeUnsigned,
    Quantised,
    dequantise_last,
    gives_unsigned_bytes,
    has_same_shape,
    quantise_first,
    quantised_source,
    range_first,
    scale_and_zero_point,
)
from lite_cpu.passes.tables import MakeTables

_MOST_STEPS = 4


def fuse_byte_results(graph: Graph) -> None:
    """Make the layers that give bytes. Run it on a channels-last graph, before chains are fused."""
    if not any(node.op in ("quantise", "dequantise", "quantised_attention") for node in graph.nodes):
        return
    rewrite(graph, MakeUnsigned(), target="cpu")
    rewrite(graph, dequantise_last, quantise_first, range_first, target="cpu")
    rewrite(graph, MakeTables(), target="cpu")
    rewrite(graph, _average_bytes, _requantise, _append_table, target="cpu")
    rewrite(graph, _expand_stranded_layer, _dequantise_in_floats, target="cpu")


def fuse_float_results(graph: Graph) -> None:
    """Make the other layers on integers, once they have their epilogues. Each remaining `quantise` is of floats."""
    rewrite(graph, _with_float_result, target="cpu")
    if rewrite(graph, _dequantise_in_floats, _quantise_floats, target="cpu"):
        fuse_chains(graph, "cpu")


def _integer_input(b: Rewriter, layer: Node) -> Quantised | None:
    return None if refuses_integers(layer) else quantised_source(b, layer.inputs[0])


def _layer_on(b: Rewriter, x: Quantised, layer: Param, weights: Sequence[Value], result: TensorType) -> Value:
    return b.apply_as(result, IntegerLayerParam.of(layer, len(weights)), x.integers, *weights, x.scale, x.zero_point)


def _followed_by(b: Rewriter, x: Value, step: Lookup | Requantise, *operands: Value) -> Value:
    """Append the step to the layer that makes x, if nothing else reads that. Otherwise it is a layer of its own."""
    result, layer = TensorType(np.uint8, x.shape), _open_layer(b, x)
    if layer is None:
        return b.apply_as(result, IntegerLayerParam.of(None).followed_by(step), x, *operands)
    return b.apply_as(result, layer.param.followed_by(step), *layer.inputs, *operands)


def _open_layer(b: Rewriter, x: Value) -> Node | None:
    layer = b.producer(x, *IntegerLayerParam.ops)
    return layer if layer and len(x.users) <= 1 and len(layer.param.steps) < _MOST_STEPS else None


@for_ops("pool2d", "adaptive_pool2d", "reduce_mean")
def _average_bytes(b: Rewriter, node: Node) -> Value | None:
    if (x := quantised_source(b, node.inputs[0])) is None or x.integers.rank != 4:
        return None
    if node.op != "reduce_mean":
        is_average = node.param.kind == "avg" and node.param.channels_last
        return _layer_on(b, x, node.param, (), node.output.type) if is_average else None
    if node.param.axes != (1, 2):
        return None
    pool, (batch, _, _, channels) = ops.AdaptivePoolParam("avg", (1, 1), channels_last=True), x.integers.shape
    return b.reshape(_layer_on(b, x, pool, (), TensorType(np.float32, (batch, 1, 1, channels))), node.output.shape)


@for_ops("integer_elementwise")
def _append_table(b: Rewriter, node: Node) -> Value | None:
    is_table = node.param.layer is None and len(node.inputs) == 1
    return _followed_by(b, node.inputs[0], node.param.steps[0]) if is_table and _open_layer(b, node.inputs[0]) else None


@for_ops("quantise")
def _requantise(b: Rewriter, node: Node) -> Value | None:
    """Match quantise(activation(y + residual)), where y comes from integers and the other two are optional."""
    if not gives_unsigned_bytes(node) or not _is_ordinary(node.inputs[1]):
        return None
    x, output, step = node.inputs[0], scale_and_zero_point(b, node), Requantise(node.param)
    if b.producer(x, "integer_pool2d") and _open_layer(b, x):
        return _followed_by(b, x, step, *output)
    if activation := b.producer(x, "relu", "clip", "hard_swish"):
        x, step = activation.inputs[0], attrs.evolve(step, activation=activation.param)
    if not (sums := _residual_sums(b, x)):
        return (y := _real_values(b, x)) and _followed_by(b, y, step, *output)
    step = attrs.evolve(step, has_residual=True)
    for term, residual in sums:
        if (source := quantised_source(b, term)) and not (activation and activation.op == "hard_swish"):
            if len(term.users) > 1 and _open_layer(b, source.integers):  # the layer's own bytes are needed too
                param = IntegerLayerParam.of(None).followed_by(attrs.evolve(step, dequantises=True))
                return b.apply(param, *source, *residual, *output)
            return _followed_by(
                b, source.integers, attrs.evolve(step, dequantises=True), *source[1:], *residual, *output
            )
        if y := _real_values(b, term):
            return _followed_by(b, y, step, *residual, *output)
    return None


def _is_ordinary(scale: Value) -> bool:
    """Kernels multiply scales together, and by their reciprocals."""
    return scale.scalar is None or (scale.scalar != 0 and numerics.is_in_range(scale.scalar, np.float32))


def _residual_sums(b: Rewriter, x: Value) -> list[tuple[Value, Quantised]]:
    """The ways in which x is a term plus dequantised bytes. First is the term that ends the longest run of layers."""
    add = b.producer(x, "elementwise_add")
    if add is None or not has_same_shape(*add.inputs):
        return []

    def run_length(term: Value) -> int:
        length, value = 0, term
        while length < 3 and len(value.users) == 1 and value.producer is not None and value.producer.inputs:
            length, value = length + 1, value.producer.inputs[0]
        return length

    sums = [(term, residual) for term, other in operand_orders(add) if (residual := quantised_source(b, other))]
    if not all(_is_ordinary(residual.scale) for _, residual in sums):
        return []
    return sorted(sums, key=lambda pair: -run_length(pair[0]))


def _real_values(b: Rewriter, x: Value) -> Value | None:
    """x as the result of a layer on integers, with any constant scales and shifts of its channels folded in."""
    result, channels = x.type, (1, *x.shape)[-1]
    if not isinstance(channels, int):
        return None
    x, factors, shifts = _before_affine(b, x, channels)
    if (layer := b.producer(x, *QUANTISED_LAYERS)) and (source := _integer_input(b, layer)):
        _, weight, scale, zero_point, *bias = layer.inputs
        if (factors != 1).any() or shifts.any():
            scale = b.mul(scale, b.constant(factors.reshape(scale.shape)))
            bias = [b.add(b.mul(bias[0], b.constant(factors)), b.constant(shifts)) if bias else b.constant(shifts)]
        return _layer_on(b, source, layer.param, [weight, scale, zero_point, *bias], result)
    if source := quantised_source(b, x):
        return _layer_on(b, source, ChannelAffineParam(), [b.constant(factors), b.constant(shifts)], result)
    product = b.producer(x, "elementwise_mul") if x.rank == 4 else None
    for image, gate in operand_orders(product) if product else ():
        is_gate = gate.rank == 4 and all(map(same, gate.shape, (x.shape[0], 1, 1, channels)))
        if is_gate and has_same_shape(image, x) and (source := quantised_source(b, image)):
            scaled = b.mul(gate, b.constant(factors)) if (factors != 1).any() else gate
            return _layer_on(b, source, ChannelAffineParam(), [scaled, b.constant(shifts)], result)
    return None


def _before_affine(b: Rewriter, y: Value, channels: int) -> tuple[Value, np.ndarray, np.ndarray]:
    """x, factors and shifts such that y is x * factors + shifts."""
    factors, shifts = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    while (node := b.producer(y, "elementwise_mul", "elementwise_add")) and (found := constant_operand(node)):
        x, constant = found[0], found[1].constant
        is_vector = constant.size == 1 or (constant.size == channels and constant.shape[-1] == channels)
        if not is_vector or not has_same_shape(x, y):
            break
        with np.errstate(all="ignore"):
            term = factors * constant.ravel()
        if not numerics.is_in_range(term, np.float32):
            break
        y, factors, shifts = (x, term, shifts) if node.op == "elementwise_mul" else (x, factors, shifts + term)
    return y, factors, shifts


@for_ops("quantised_conv2d")
def _expand_stranded_layer(b: Rewriter, node: Node) -> Value | None:
    """Placement saw a `dequantise` before it, which another plugin's kernel may have taken since."""
    return None if _integer_input(b, node) else node.param.expand(b, *node.inputs)


@for_ops("dequantise")
def _dequantise_in_floats(b: Rewriter, node: Node) -> Value | None:
    """As arithmetic, it can join a chain. One that a layer on integers reads is left until that has absorbed it."""
    layers = (user for user in node.output.users if user.op in QUANTISED_LAYERS and b.owns(user))
    return None if any(_integer_input(b, layer) for layer in layers) else node.param.expand(b, *node.inputs)


@for_ops(*QUANTISED_LAYERS, *(f"fused_{op}" for op in QUANTISED_LAYERS))
def _with_float_result(b: Rewriter, node: Node) -> Value | None:
    if (x := _integer_input(b, node)) is None:
        return None
    layer, own, epilogue = layer_of(node)
    param = FusedIntegerParam.of(IntegerLayerParam.of(layer, len(own) - 1), epilogue)
    return b.apply_as(node.output.type, param, x.integers, *own[1:], x.scale, x.zero_point, *node.inputs[len(own) :])


@for_ops("quantise")
def _quantise_floats(b: Rewriter, node: Node) -> Value:
    """It joins the chain before it, which saves a pass over memory. After a layer, it can run depth first with that."""
    if not gives_unsigned_bytes(node) or b.producer(node.inputs[0], *ELEMENTWISE_OPS):
        return node.param.expand(b, *node.inputs)
    x, output = node.inputs[0], scale_and_zero_point(b, node)
    return b.apply(IntegerLayerParam.of(None).followed_by(Requantise(node.param)), x, *output)
