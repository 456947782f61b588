"""A pass that does the same linear algebra with less work. Run it on a channels-last graph, before fusion."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lite_core.graph import Graph, Node, Rewriter, Value, numerics, rewrite
from lite_core.graph.matching import operand_orders
from lite_core.graph.numerics import Sensitivity
from lite_core.graph.rewrite import Rule
from lite_core.sizes import same


def simplify_layers(graph: Graph, target: str) -> None:
    """Merge linear convolutions, and move them to where the image is smaller."""
    rules = _average_before_mixing, _mix_before_enlarging, _merge_convolutions, _gate_once
    rewrite(graph, *_where_rounding_may_change(graph, *rules), target=target)


def merge_convolutions(graph: Graph, target: str, growth: float) -> None:
    """For a target where one layer fewer is worth up to `growth` times the weights."""
    rule = functools.partial(_merge_convolutions, growth=growth)
    rewrite(graph, *_where_rounding_may_change(graph, rule), target=target)


def _where_rounding_may_change(graph: Graph, *rules: Rule) -> list[Rule]:
    """None of these rules is an exact identity."""
    sensitivity = Sensitivity(graph)

    def guarded(rule: Rule, b: Rewriter, node: Node) -> Any:
        is_candidate = node.op in ("conv2d", "reduce_mean", "elementwise_add")
        return rule(b, node) if is_candidate and sensitivity.may_round(node.output, node.output) else None

    return [functools.partial(guarded, rule) for rule in rules]


def _is_dense(node: Node | None) -> bool:
    """Whether the node is a channels-last convolution with one group and constant weights."""
    if node is None or node.op != "conv2d" or not node.param.channels_last or node.param.groups != 1:
        return False
    return node.output.dtype != np.float16 and all(value.is_constant for value in node.inputs[1:])


def _is_padded(node: Node) -> bool:
    return not all(same(pad, 0) for pad in (*node.param.pads_before, *node.param.pads_after))


def _only_mixes(node: Any) -> bool:
    """Whether each output pixel is an affine function of the same input pixel."""
    return _is_dense(node) and (*node.inputs[1].shape[2:], *node.param.strides) == (1, 1, 1, 1) and not _is_padded(node)


def _bias(node: Node) -> np.ndarray:
    weight, *bias = (value.constant for value in node.inputs[1:])
    return bias[0] if bias else np.zeros(len(weight), weight.dtype)


def _average_before_mixing(b: Rewriter, node: Node) -> Value | None:
    """Average the narrower side of a 1x1 convolution. The wide result then has one reader fewer."""
    if node.op != "reduce_mean" or (node.param.axes, node.param.keep_dims) != ((1, 2), True):
        return None
    layer: Any = b.producer(node.inputs[0], shared=True)
    if not _only_mixes(layer) or layer.inputs[1].shape[1] > layer.inputs[1].shape[0]:
        return None
    if not numerics.is_inexact(layer.output):
        return None  # the layer may take off, exactly, an offset that a mean would round
    return b.apply(layer.param, b.apply(node.param, layer.inputs[0]), *layer.inputs[1:])


def _mix_before_enlarging(b: Rewriter, node: Node) -> Value | None:
    """A resize takes weighted means of pixels, so a 1x1 convolution can go first, on fewer of them."""
    resize = b.producer(node.inputs[0], "resize") if _only_mixes(node) else None
    if resize is None or node.output.shape[3] > resize.output.shape[3] or not numerics.is_inexact(node.output):
        return None
    ratios = [new // old for old, new in zip(resize.inputs[0].shape[1:3], resize.output.shape[1:3])]
    if not all(isinstance(ratio, int) and ratio >= 2 for ratio in ratios):
        return None
    return b.apply(resize.param, b.apply(node.param, resize.inputs[0], *node.inputs[1:]))


def _merge_convolutions(b: Rewriter, node: Node, growth: float = 1) -> Value | None:
    """Two convolutions with nothing between them are one, if either is 1x1. A narrow waist is cheaper as it is."""
    inner: Any = b.producer(node.inputs[0]) if _is_dense(node) else None
    if not _is_dense(inner) or not numerics.is_inexact(inner.output) or not numerics.is_small_shift(_bias(inner)):
        return None
    first, second = inner.inputs[1].constant, node.inputs[1].constant
    if _only_mixes(node):
        param, size = inner.param, len(second) * first[0].size
    elif _only_mixes(inner) and not (_is_padded(node) and _bias(inner).any()):  # padding must not become that bias
        param, size = node.param, second[:, 0].size * first.shape[1]
    else:
        return None
    if size >= growth * (first.size + second.size):
        return None
    if not all(numerics.is_in_range(weight, weight.dtype) for weight in (first, second)):
        return None
    if _only_mixes(node):
        weight = np.tensordot(second[:, :, 0, 0], first, 1)
    else:
        weight = np.tensordot(second, first[:, :, 0, 0], (1, 0)).transpose(0, 3, 1, 2)
    if not numerics.is_in_range(weight, weight.dtype):
        return None
    bias = _bias(node) + second.sum((2, 3)) @ _bias(inner)
    return b.apply(param, inner.inputs[0], b.constant(weight), b.constant(bias))


def _gate_once(b: Rewriter, node: Node) -> Value | None:
    """x + x * gate is x * (gate + 1), which for a small gate leaves one op on x."""
    for x, scaled in operand_orders(node) if node.op == "elementwise_add" and node.output.dtype.kind == "f" else ():
        product = b.producer(scaled, "elementwise_mul")
        for factor, gate in operand_orders(product) if product else ():
            if factor is x and gate.rank == 4 and gate.shape[1:3] == (1, 1) != x.shape[1:3] and numerics.is_inexact(x):
                return b.mul(x, b.add(gate, 1))
    return None
