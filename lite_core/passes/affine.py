"""Folding constant scales and shifts into the weights of a neighbouring layer, or into each other."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import constant_operand

_ARITHMETIC = ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div")
_LAYERS = (*ops.ConvParam.ops, *ops.ConvTransposeParam.ops, "fc", "layer_norm", "rms_norm")


class _Affine(NamedTuple):
    """x * scale + shift, in float64, where the constants do not widen x."""

    x: Value
    scale: Any = 1.0
    shift: Any = 0.0
    steps: int = 0

    def along(self, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The scale and shift as vectors over one axis, if they vary along no other."""
        length, from_end = self.x.shape[axis], axis % self.x.rank - self.x.rank
        scale, shift = np.asarray(self.scale), np.asarray(self.shift)
        fits = all(c.size == 1 or (c.ndim >= -from_end and c.size == c.shape[from_end]) for c in (scale, shift))
        if not (fits and isinstance(length, int)):
            return None
        return np.full(length, scale.ravel()), np.full(length, shift.ravel())


def fold(graph: Graph) -> None:
    # Backwards first: a layer's output has no padding to mind, so that always works.
    rewrite(graph, _whole_run_into_previous_layer)
    rewrite(graph, _first_step_into_previous_layer)
    rewrite(graph, _into_next_layer, _shorten)


def _step(node: Node) -> _Affine | None:
    found = constant_operand(node) if node.op in _ARITHMETIC else None
    if found is None or found[0].dtype.kind != "f" or found[0].shape != node.output.shape:
        return None
    x, c = found[0], found[1].constant.astype(np.float64)
    if not math.isfinite(np.vdot(c, c)) or (node.op == "elementwise_div" and not c.all()):
        return None
    if node.op in ("elementwise_add", "elementwise_sub"):
        return _Affine(x, shift=c if node.op == "elementwise_add" else -c, steps=1)
    return _Affine(x, scale=c if node.op == "elementwise_mul" else 1 / c, steps=1)


def _run_ending_at(b: Rewriter, node: Node | None) -> _Affine | None:
    """The unbranched run of constant arithmetic that ends with `node`."""
    total = None
    while node is not None and (step := _step(node)) is not None:
        if total is not None:
            step = _Affine(step.x, step.scale * total.scale, step.shift * total.scale + total.shift, total.steps + 1)
        total, node = step, b.producer(step.x)
    return total


def _finished_run(b: Rewriter, node: Node) -> _Affine | None:
    """The run that ends with `node`, unless it goes on after it."""
    if node.op not in _ARITHMETIC or (len(node.output.users) == 1 and _step(node.output.users[0])):
        return None
    return _run_ending_at(b, node)


def _has_constant_weights(layer: Node) -> bool:
    return layer.op in _LAYERS and len(layer.inputs) > 1 and all(value.is_constant for value in layer.inputs[1:])


def _channel_axis(layer: Node) -> int:
    return 1 if isinstance(layer.param, ops.SpatialParam) else -1


def _bias(layer: Node) -> Any:
    return layer.inputs[2].constant if len(layer.inputs) > 2 else 0.0


def _rebuilt(b: Rewriter, layer: Node, x: Value, weight: np.ndarray, bias: np.ndarray) -> Value | None:
    constants = [b.constant(array, x.dtype) for array in (weight, bias)]
    fits = x.dtype != np.float16 or all(np.isfinite(value.constant).all() for value in constants)
    return b.apply(layer.param, x, *constants) if fits else None


def _times(weight: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return (
        weight
        if not np.count_nonzero(factors != 1)
        else weight * factors.astype(np.promote_types(weight.dtype, np.float32))
    )


def _whole_run_into_previous_layer(b: Rewriter, node: Node) -> Value | None:
    return _into_previous_layer(b, _finished_run(b, node))


def _first_step_into_previous_layer(b: Rewriter, node: Node) -> Value | None:
    """For a run that did not fit whole."""
    follows_layer = node.op in _ARITHMETIC and any(b.producer(value, *_LAYERS) for value in node.inputs)
    return _into_previous_layer(b, _step(node)) if follows_layer else None


def _into_previous_layer(b: Rewriter, run: _Affine | None) -> Value | None:
    layer = b.producer(run.x) if run else None
    if run is None or layer is None or not _has_constant_weights(layer):
        return None
    if (vectors := run.along(_channel_axis(layer))) is None:
        return None
    scale, shift = vectors
    weight = layer.inputs[1].constant
    if isinstance(layer.param, ops.ConvTransposeParam):
        per_output = np.repeat(scale.reshape(layer.param.groups, -1), len(weight) // layer.param.groups, 0)
        factors = per_output.reshape(per_output.shape + (1,) * (weight.ndim - 2))
    else:
        factors = scale.reshape(-1, *[1] * (weight.ndim - 1)) if isinstance(layer.param, ops.ConvParam) else scale
    return _rebuilt(b, layer, layer.inputs[0], _times(weight, factors), _bias(layer) * scale + shift)


def _into_next_layer(b: Rewriter, layer: Node) -> Value | None:
    is_conv = isinstance(layer.param, ops.ConvParam)
    if not (is_conv or layer.op == "fc") or not _has_constant_weights(layer):
        return None
    run = _run_ending_at(b, b.producer(layer.inputs[0]))
    if run is None or (vectors := run.along(_channel_axis(layer))) is None:
        return None
    scale, shift = vectors
    weight, x = layer.inputs[1].constant, run.x
    if not is_conv:
        return _rebuilt(b, layer, x, _times(weight, scale[:, None]), _bias(layer) + shift @ weight)
    if shift.any() and any(pad != 0 for pad in (*layer.param.pads_before, *layer.param.pads_after)):
        return None  # the padding must stay zero, not become the shift
    groups = layer.param.groups
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:]))
    added = np.einsum("goit,gi->go", grouped, shift.reshape(groups, -1)).ravel() if shift.any() else 0
    scaled = _times(grouped, scale.reshape(groups, 1, -1, 1)).reshape(weight.shape)
    return _rebuilt(b, layer, x, scaled, _bias(layer) + added)


def _shorten(b: Rewriter, node: Node) -> Value | None:
    """Any run is at most one multiplication and then one addition."""
    run = _finished_run(b, node)
    if run is None or np.size(run.scale) * np.size(run.shift) > 1 << 24:
        return None
    scales, shifts = np.any(run.scale != 1), np.any(run.shift != 0)
    # (x - mean) * k keeps digits that x * k - mean * k would lose, so it is left unless a step is saved.
    if run.steps <= int(scales) + int(shifts) and (run.steps > 1 or node.op != "elementwise_div"):
        return None
    y = b.mul(run.x, run.scale) if scales else run.x
    return b.add(y, run.shift) if shifts else y
