"""Finding a model's quantised layers. Readers express quantisation as float arithmetic, so this matches that."""

from __future__ import annotations

import math
from collections.abc import Set

import attrs
import numpy as np

from lite_core.graph import Graph, Node, Rewriter, Value, numerics, rewrite
from lite_core.graph.matching import constant_operand, for_ops
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.pipeline import fuse_chains
from lite_core.toolkit.views import VIEW_OPS
from lite_cpu.params import Quantisation, QuantisedConvParam, QuantisedFcParam

_MOST_OPS_BACK = 10
_LARGEST_SHIFT = 1 << 16
_ROUNDINGS = ("round", "floor", "ceil", "sign")
_KEEPING_WHOLE = ("elementwise_add", "elementwise_sub", "elementwise_mul", "where", "abs", "negative", "relu")


def mark_layers(graph: Graph) -> None:
    """Run before fusion."""
    if any(node.op in (*_ROUNDINGS, "cast") for node in graph.nodes):
        rewrite(graph, _mark, target="cpu")
    if any(node.op == "round" for node in graph.nodes):  # so that `rounds_one_input` sees whole quantisers
        fuse_chains(graph, "cpu", lambda chain: len(chain.inputs) == 1)


def rounds_one_input(chain: Chain) -> bool:
    """False for a chain that quantises two of its inputs. Left apart, each quantiser can join a layer's epilogue."""
    sources: list[Set[int]] = [{position} for position in range(len(chain.inputs))]
    rounded: set[int] = set()
    for step in chain.steps:
        sources.append(set().union(*(sources[arg] for arg in step.args if isinstance(arg, int))))
        if step.op == "round" and len(sources[-1]) == 1:
            rounded.update(sources[-1])
    return len(rounded) < 2


@for_ops("conv2d", "fc")
def _mark(b: Rewriter, node: Node) -> Value | None:
    kind = QuantisedConvParam if node.op == "conv2d" else QuantisedFcParam
    if not node.inputs[1].is_constant or (quantisation := _quantisation_of(node.inputs[0])) is None:
        return None
    param = kind(quantisation=quantisation, **attrs.asdict(node.param, recurse=False))
    return b.apply_as(node.output.type, param, *node.inputs)


def _quantisation_of(x: Value, ops_back: int = _MOST_OPS_BACK) -> Quantisation | None:
    """The quantisation parameters of `x`, if the few ops before it show that it holds dequantised values."""
    node = x.producer
    if node is None or not ops_back or x.dtype != np.float32:
        return None
    if node.op == "cast" and node.inputs[0].dtype in (np.int8, np.uint8):
        return Quantisation(1.0, int(np.iinfo(node.inputs[0].dtype).min), 255)
    if node.op == "clip":
        low, high = node.param.low, node.param.high
        return Quantisation(1.0, int(low), int(high - low)) if low < high and _is_whole(x, ops_back) else None
    if node.op in VIEW_OPS:
        return _quantisation_of(node.inputs[0], ops_back - 1)
    if node.op not in ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div"):
        return None
    if found := constant_operand(node):
        quantisation, number = _quantisation_of(found[0], ops_back - 1), found[1].scalar
        return None if quantisation is None or number is None else _after_constant_op(quantisation, node.op, number)
    if node.op == "elementwise_sub" and node.inputs[1].type.size == 1:  # a zero point that each call computes
        data, zero_point = (_quantisation_of(value, ops_back - 1) for value in node.inputs)
        return data._replace(low=None) if data and data.low is not None and data == zero_point else None
    return None


def _after_constant_op(before: Quantisation, op: str, number: float) -> Quantisation | None:
    if op in ("elementwise_mul", "elementwise_div"):
        scale = before.scale * number if op == "elementwise_mul" or not number else before.scale / number
        return before._replace(scale=scale) if scale > 0 and numerics.is_in_range(scale, np.float32) else None
    shift = number / before.scale * (1 if op == "elementwise_add" else -1)
    # An added constant must be a whole multiple of the scale, and so small that float32 still tells the values apart.
    if before.low is None or not abs(shift) <= _LARGEST_SHIFT or not math.isclose(shift, round(shift), rel_tol=3e-7):
        return None
    return before._replace(low=before.low + round(shift))


def _is_whole(x: Value, ops_back: int) -> bool:
    if x.dtype.kind != "f" or x.is_constant:
        return x.dtype.kind != "f" or bool((np.modf(x.constant)[0] == 0).all())
    node = x.producer
    if node is None or node.op in _ROUNDINGS:
        return node is not None
    is_whole_clip = node.op == "clip" and node.param.low.is_integer() and node.param.high.is_integer()
    follows = is_whole_clip or node.op in (*_KEEPING_WHOLE, *VIEW_OPS, "cast")
    return follows and ops_back > 0 and all(_is_whole(value, ops_back - 1) for value in node.inputs)
