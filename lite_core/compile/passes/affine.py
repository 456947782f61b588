"""Folding constant scales and shifts into the weights of a neighbouring layer, or into each other."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lite_core import ops
from lite_core.compile.passes.quantisation import QUANTISED_LAYERS
from lite_core.graph import Graph, Node, Rewriter, Value, numerics, rewrite
from lite_core.graph.matching import constant_operand, for_ops
from lite_core.graph.numerics import largest_magnitude

_ARITHMETIC = ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div")
_LAYERS = (*ops.ConvParam.ops, *ops.ConvTransposeParam.ops, "fc", "layer_norm", "rms_norm", *QUANTISED_LAYERS)
_LONGEST_RUN = 16
_LARGEST_MERGED_CONSTANT = 1 << 24

_Coefficients = float | np.ndarray


class _Affine(NamedTuple):
    """A run of ops that comes to y = x * scale + shift. The constants are float64, and y has the shape of x."""

    x: Value
    y: Value
    scale: _Coefficients = 1.0
    shift: _Coefficients = 0.0
    steps: int = 1
    largest_shift: float = 0.0
    """The largest shift of any one step, before or after later steps scale it. In `shift`, two may have cancelled."""

    def after(self, step: _Affine) -> _Affine:
        """The run that begins one step earlier."""
        carried = step.shift * self.scale
        largest = max(self.largest_shift, step.largest_shift, largest_magnitude(carried))
        return _Affine(step.x, self.y, step.scale * self.scale, carried + self.shift, self.steps + 1, largest)

    def along(self, axis: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The scale and shift as vectors over one axis, if they vary along no other."""
        length, from_end = self.x.shape[axis], axis % self.x.rank - self.x.rank
        arrays = [c for c in (self.scale, self.shift) if isinstance(c, np.ndarray)]
        if not (isinstance(length, int) and all(c.ndim >= -from_end and c.size == c.shape[from_end] for c in arrays)):
            return None
        scale, shift = (
            c.ravel() if isinstance(c, np.ndarray) else np.full(length, c) for c in (self.scale, self.shift)
        )
        return scale, shift


@np.errstate(all="ignore")  # constants that overflow are refused
def fold(graph: Graph) -> None:
    # The previous layer is tried first: its output has no padding to keep at zero, and its sums round anyway.
    for rule in (_whole_run_into_previous_layer, _first_step_into_previous_layer, _into_next_layer, _shorten):
        rewrite(graph, rule)


def _operands(node: Node | None) -> tuple[Value, Value] | None:
    """(x, c) if the node is arithmetic between floats and a constant that does not change their shape."""
    found = constant_operand(node) if node and node.op in _ARITHMETIC else None
    return found if node and found and found[0].dtype.kind == "f" and found[0].shape == node.output.shape else None


def _step(node: Node) -> _Affine | None:
    if (found := _operands(node)) is None:
        return None
    x, array = found[0], found[1].constant
    c = array.item() if array.size == 1 else array.astype(np.float64)
    largest = largest_magnitude(c)
    if not math.isfinite(largest * largest) or (node.op == "elementwise_div" and not array.all()):
        return None
    if node.op in ("elementwise_add", "elementwise_sub"):
        return _Affine(x, node.output, shift=c if node.op == "elementwise_add" else -c, largest_shift=largest)
    return _Affine(x, node.output, scale=c if node.op == "elementwise_mul" else 1 / c)


def _size(*coefficients: _Coefficients) -> int:
    return max(getattr(c, "size", 1) for c in coefficients)


def _runs_ending_at(b: Rewriter, node: Node | None) -> list[_Affine]:
    """The unbranched runs of constant arithmetic that end with `node`, the longest first."""
    runs: list[_Affine] = []
    while node is not None and len(runs) < _LONGEST_RUN and (step := _step(node)) is not None:
        if runs and _size(step.scale, step.shift) * _size(runs[0].scale) > _LARGEST_MERGED_CONSTANT:
            break
        runs.insert(0, runs[0].after(step) if runs else step)
        node = b.producer(step.x)
    return runs


def _finished_run(b: Rewriter, node: Node) -> _Affine | None:
    """The longest run that ends with `node`, or None if it continues."""
    if _operands(node) is None or (len(node.output.users) == 1 and _step(node.output.users[0])):
        return None
    return next(iter(_runs_ending_at(b, node)), None)


def _has_constant_weights(layer: Node) -> bool:
    return layer.op in _LAYERS and len(layer.inputs) > 1 and all(value.is_constant for value in layer.inputs[1:])


def _channel_axis(layer: Node) -> int:
    return 1 if isinstance(layer.param, ops.SpatialParam) else -1


def _bias(layer: Node) -> _Coefficients:
    position = 4 if layer.op in QUANTISED_LAYERS else 2
    return layer.inputs[position].constant if len(layer.inputs) > position else 0.0


def _scaled_operand(layer: Node) -> Value:
    """What a factor is folded into: the weights, or their scales if they are quantised."""
    return layer.inputs[2 if layer.op in QUANTISED_LAYERS else 1]


def _rebuilt(b: Rewriter, layer: Node, x: Value, weight: np.ndarray, bias: np.ndarray) -> Value | None:
    if weight is not _scaled_operand(layer).constant:
        largest = largest_magnitude(weight)
        if not (largest and numerics.is_in_range(largest, x.dtype)):
            return None
    weight, bias = (array.astype(x.dtype, copy=False) for array in (weight, bias))
    if not math.isfinite(largest_magnitude(bias)):
        return None
    weights = [b.constant(weight)]
    if layer.op in QUANTISED_LAYERS:
        weights = [layer.inputs[1], *weights, layer.inputs[3]]
    return b.apply_as(layer.output.type, layer.param, x, *weights, b.constant(bias))


def _times(weight: np.ndarray, factors: np.ndarray) -> np.ndarray:
    if not np.count_nonzero(factors != 1):
        return weight
    return weight * factors.astype(np.promote_types(weight.dtype, np.float32))


@for_ops(*_ARITHMETIC)
def _whole_run_into_previous_layer(b: Rewriter, node: Node) -> Value | None:
    return _into_previous_layer(b, _finished_run(b, node))


@for_ops(*_ARITHMETIC)
def _first_step_into_previous_layer(b: Rewriter, node: Node) -> Value | None:
    """For a run that could not be folded as a whole."""
    found = constant_operand(node)
    return _into_previous_layer(b, _step(node)) if found and b.producer(found[0], *_LAYERS) else None


def _may_fold_into_previous(b: Rewriter, layer: Node, run: _Affine) -> bool:
    if not numerics.is_small_shift(run.largest_shift):  # allowed if the layer's sums are as large, as in int8
        total = np.abs(layer.inputs[1].constant, dtype=np.float32).sum(dtype=np.float64)
        if layer.op in QUANTISED_LAYERS:
            total *= largest_magnitude(layer.inputs[2].constant)
        gain = total / max(run.x.shape[_channel_axis(layer)], 1)
        if not numerics.is_small_shift(run.largest_shift, gain):
            return False
    is_plain_shift = run.steps == 1 and not np.count_nonzero(run.scale != 1)
    if is_plain_shift and not np.count_nonzero(_bias(layer)):  # a first bias only adds a term to the sum
        return numerics.is_inexact(run.x) or numerics.has_few_digits(run.shift)
    # Batch norms scale some channels almost to zero. That is safe after a layer, but a model's input may be huge.
    fits = numerics.is_in_range(run.scale, run.x.dtype, throughout=not numerics.is_inexact(layer.inputs[0]))
    return fits and numerics.is_inexact(run.x) and b.sensitivity.may_round(run.x, run.y)


def _into_previous_layer(b: Rewriter, run: _Affine | None) -> Value | None:
    layer = b.producer(run.x) if run else None
    if run is None or layer is None or not _has_constant_weights(layer):
        return None
    if (vectors := run.along(_channel_axis(layer))) is None or not _may_fold_into_previous(b, layer, run):
        return None
    scale, shift = vectors
    weight = _scaled_operand(layer).constant
    if isinstance(layer.param, ops.ConvTransposeParam):
        per_output = np.repeat(scale.reshape(layer.param.groups, -1), len(weight) // layer.param.groups, 0)
        factors = per_output.reshape(per_output.shape + (1,) * (weight.ndim - 2))
    else:
        factors = scale if layer.op == "fc" else scale.reshape(-1, *[1] * (weight.ndim - 1))
    return _rebuilt(b, layer, layer.inputs[0], _times(weight, factors), _bias(layer) * scale + shift)


@for_ops(*ops.ConvParam.ops, "fc")
def _into_next_layer(b: Rewriter, layer: Node) -> Value | None:
    runs = _runs_ending_at(b, b.producer(layer.inputs[0]))
    if not (runs and _has_constant_weights(layer)):
        return None
    if not (numerics.is_inexact(layer.output) and b.sensitivity.may_round(layer.output, layer.output)):
        return None
    for run in runs:
        if (vectors := run.along(_channel_axis(layer))) is not None and _may_fold_into_next(layer, run):
            return _rebuilt(b, layer, run.x, *_weights_after(layer, *vectors))
    return None


def _may_fold_into_next(layer: Node, run: _Affine) -> bool:
    if not numerics.is_in_range(run.scale, run.x.dtype, throughout=True):
        return False
    if not run.largest_shift:
        return True
    if layer.op != "fc" and any(pad != 0 for pad in (*layer.param.pads_before, *layer.param.pads_after)):
        return False  # the padding must stay zero, not become the shift
    return numerics.is_inexact(run.x) and numerics.is_small_shift(run.largest_shift)


def _weights_after(layer: Node, scale: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias of a layer that first scales and shifts its input channels."""
    weight = layer.inputs[1].constant
    if layer.op == "fc":
        added = np.einsum("i,io->o", shift, weight) if shift.any() else np.zeros(weight.shape[1])  # `@` would copy
        return _times(weight, scale[:, None]), _bias(layer) + added
    groups = layer.param.groups
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], math.prod(weight.shape[2:]))
    added = np.einsum("goit,gi->go", grouped, shift.reshape(groups, -1)) if shift.any() else np.zeros(len(weight))
    return _times(grouped, scale.reshape(groups, 1, -1, 1)).reshape(weight.shape), _bias(layer) + added.ravel()


@for_ops(*_ARITHMETIC)
def _shorten(b: Rewriter, node: Node) -> Value | None:
    """Merge a run on a layer's results into at most one multiplication and then one addition."""
    run = _finished_run(b, node)
    if run is None or not (numerics.is_inexact(run.x) and b.sensitivity.may_round(run.x, run.y)):
        return None
    is_in_range = numerics.is_in_range(run.scale, run.x.dtype, throughout=True)
    if not (is_in_range and numerics.is_small_shift(run.largest_shift)):
        return None
    scales, shifts = np.count_nonzero(run.scale != 1) > 0, np.count_nonzero(run.shift) > 0
    # (x - mean) * k keeps digits that x * k - mean * k would lose, so it is left unless a step is saved.
    if run.steps <= int(scales) + int(shifts) and (run.steps > 1 or node.op != "elementwise_div"):
        return None
    y = b.mul(run.x, run.scale) if scales else run.x
    return b.add(y, run.shift) if shifts else y
