"""Finding the layers of a quantised model. Readers spell quantisation in floats, so it is told by the arithmetic."""

from __future__ import annotations

import math
from collections.abc import Set

import attrs
import numpy as np

from lite_core.graph import Graph, Node, Rewriter, Value, numerics, rewrite
from lite_core.graph.matching import constant_operand
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.pipeline import fuse_chains
from lite_core.toolkit.views import VIEW_OPS
from lite_cpu.params import Quantisation, QuantisedConvParam, QuantisedFcParam

_MOST_STEPS_BACK = 10
_LARGEST_SHIFT = 1 << 16
_ROUNDINGS = ("round", "floor", "ceil", "sign")
_KEEPING_WHOLE = ("elementwise_add", "elementwise_sub", "elementwise_mul", "where", "abs", "negative", "relu")


def mark_layers(graph: Graph) -> None:
    """Run before fusion."""
    if any(node.op in (*_ROUNDINGS, "cast") for node in graph.nodes):
        rewrite(graph, _mark, target="cpu")
    if any(node.op == "round" for node in graph.nodes):  # so that `rounds_one_input` sees each rounding whole
        fuse_chains(graph, "cpu", lambda chain: len(chain.inputs) == 1)


def rounds_one_input(chain: Chain) -> bool:
    """False for a chain that rounds two of its inputs, each of which a layer could round in its registers."""
    sources: list[Set[int]] = [{position} for position in range(len(chain.inputs))]
    rounded: set[int] = set()
    for step in chain.steps:
        sources.append(set().union(*(sources[arg] for arg in step.args if isinstance(arg, int))))
        if step.op == "round" and len(sources[-1]) == 1:
            rounded.update(sources[-1])
    return len(rounded) < 2


def _mark(b: Rewriter, node: Node) -> Value | None:
    kind = {"conv2d": QuantisedConvParam, "fc": QuantisedFcParam}.get(node.op)
    if kind is None or not node.inputs[1].is_constant or (quantisation := _quantisation_of(node.inputs[0])) is None:
        return None
    return b.apply(kind(quantisation=quantisation, **attrs.asdict(node.param, recurse=False)), *node.inputs)


def _quantisation_of(x: Value, steps: int = _MOST_STEPS_BACK) -> Quantisation | None:
    node = x.producer
    if node is None or not steps or x.dtype != np.float32:
        return None
    if node.op == "cast" and node.inputs[0].dtype in (np.int8, np.uint8):
        return Quantisation(1.0, int(np.iinfo(node.inputs[0].dtype).min), 255)
    if node.op == "clip":
        low, high = node.param.low, node.param.high
        return Quantisation(1.0, int(low), int(high - low)) if low < high and _is_whole(x, steps) else None
    if node.op in VIEW_OPS:
        return _quantisation_of(node.inputs[0], steps - 1)
    if node.op not in ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div"):
        return None
    if found := constant_operand(node):
        quantisation, number = _quantisation_of(found[0], steps - 1), found[1].scalar
        return None if quantisation is None or number is None else _after(quantisation, node.op, number)
    if node.op == "elementwise_sub" and node.inputs[1].type.size == 1:  # a zero point that each call works out
        quantisation, zero = (_quantisation_of(value, steps - 1) for value in node.inputs)
        return (
            quantisation._replace(low=None)
            if quantisation and quantisation.low is not None and quantisation == zero
            else None
        )
    return None


def _after(quantisation: Quantisation, op: str, number: float) -> Quantisation | None:
    if op in ("elementwise_mul", "elementwise_div"):
        step = quantisation.scale * number if op == "elementwise_mul" or not number else quantisation.scale / number
        return quantisation._replace(scale=step) if step > 0 and numerics.is_in_range(step, np.float32) else None
    moved = number / quantisation.scale * (1 if op == "elementwise_add" else -1)
    # A shift must be whole steps to float32's own digits, and small enough to leave each value near its step.
    if (
        quantisation.low is None
        or not abs(moved) <= _LARGEST_SHIFT
        or not math.isclose(moved, round(moved), rel_tol=3e-7)
    ):
        return None
    return quantisation._replace(low=quantisation.low + round(moved))


def _is_whole(x: Value, steps: int) -> bool:
    if x.dtype.kind != "f" or x.is_constant:
        return x.dtype.kind != "f" or bool((np.modf(x.constant)[0] == 0).all())
    node = x.producer
    if node is None or node.op in _ROUNDINGS:
        return node is not None
    is_whole_clip = node.op == "clip" and node.param.low.is_integer() and node.param.high.is_integer()
    follows = is_whole_clip or node.op in (*_KEEPING_WHOLE, *VIEW_OPS, "cast")
    return follows and steps > 0 and all(_is_whole(value, steps - 1) for value in node.inputs)
