"""Range checks that decide which nodes are unsafe in a 16-bit type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lite_core.graph import Node, Value
from lite_core.ops import BlockFormat, QuantisedFcParam
from lite_core.toolkit.chain import Chain, Literal
from lite_core.toolkit.fusion import layer_of

_QUANTISED = ("quantised_conv2d", "quantised_fc")
LAYERS = tuple(prefix + op for prefix in ("", "fused_") for op in ("conv2d", "conv2d_transpose", "fc", *_QUANTISED))
ATTENTION = ("attention", "strided_attention")
NORMS = ("layer_norm", "rms_norm", "fused_layer_norm", "fused_rms_norm")
MATMULS = ("matmul", "fused_matmul")

_MOST_GAIN = 1000
_MAGNITUDE_KEEPING_OPS = {f"elementwise_{name}" for name in ("add", "sub", "mul", "max", "min")}
_MAGNITUDE_KEEPING_OPS |= {
    "relu",
    "prelu",
    "clip",
    "sigmoid",
    "tanh",
    "silu",
    "mish",
    "hard_swish",
    "gelu",
    "gelu_tanh",
}


def overflows(node: Node, half: np.finfo) -> bool:
    """Whether a constant that the node would round to the 16-bit type is too large for it."""
    if node.op == "pad":
        return float(half.max) < abs(node.param.value) < np.inf
    return not all(_largest(weight) <= float(half.max) for weight in _constant_multiplicands(node))


def badly_scaled(nodes: Sequence[Node], half: np.finfo) -> set[Node]:
    """The products whose weights would underflow, or suggest that their activations are far from 1.

    Exporters fold the scale of a model's inputs and outputs into its first and last layers, where it may differ from
    channel to channel. So those layers are checked for each channel.
    """
    if half.maxexp == np.finfo(np.float32).maxexp:
        return set()
    smallest = float(half.smallest_normal)
    after_layer = _reached(nodes, upstream=True)
    before_layer = _reached(reversed(nodes), upstream=False)
    found = {node for node in nodes if any(0 < _largest(w) < smallest for w in _constant_multiplicands(node))}
    for node in nodes:
        is_float32 = node.op in LAYERS and node.inputs[1].is_constant and node.inputs[1].dtype == np.float32
        if is_float32 or node.op.endswith(_QUANTISED):
            inputs, outputs = _channel_gains(node)
            if not (
                (node in after_layer or _are_moderate(inputs)) and (node in before_layer or _are_moderate(outputs))
            ):
                found.add(node)
    return found


def keeps_magnitude(chain: Chain | None, operands: Iterable[Value] = ()) -> bool:
    """Whether the chain's inputs are about as large as its result, so that a 16-bit type suits both or neither."""
    steps = chain.steps if chain else ()
    numbers = [abs(arg.value) for step in steps for arg in step.args if isinstance(arg, Literal)]
    numbers += [_largest(value.constant) for value in operands if value.constant is not None]
    return _are_moderate(np.array(numbers, float)) and all(
        step.op in _MAGNITUDE_KEEPING_OPS or (step.op == "elementwise_div" and isinstance(step.args[1], Literal))
        for step in steps
    )


def _are_moderate(gains: np.ndarray) -> bool:
    return bool(((gains == 0) | ((gains > 1 / _MOST_GAIN) & (gains < _MOST_GAIN))).all())


def _largest(array: np.ndarray) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _constant_multiplicands(node: Node) -> list[np.ndarray]:
    if node.op.endswith(_QUANTISED):
        return [_block_ranges(node)]
    count = 3 if node.op in ATTENTION else 2 if node.op in (*LAYERS, *MATMULS) else 0
    return [value.constant for value in node.inputs[:count] if value.constant is not None and value.dtype == np.float32]


def _block_ranges(layer: Node) -> np.ndarray:
    """For each output channel and block, a bound on its quantised weights that needs no pass over them."""
    param = layer_of(layer)[0]
    packing = param.format if isinstance(param, QuantisedFcParam) else BlockFormat()
    steps = max(map(abs, packing.codebook), default=1 << packing.bits)
    return np.abs(layer.inputs[2].constant).reshape(len(layer.inputs[2].constant), -1) * np.float32(steps)


def _channel_gains(layer: Node) -> tuple[np.ndarray, np.ndarray]:
    """The largest weight on each input channel, and on each output channel."""
    if layer.op.endswith(_QUANTISED):
        return (ranges := _block_ranges(layer)).max(0), ranges.max(1)
    weight = np.abs(np.asarray(layer.inputs[1].constant))
    groups = 1 if weight.ndim == 2 else layer_of(layer)[0].groups
    grouped = weight.max((*range(2, weight.ndim),), initial=0).reshape(groups, len(weight) // groups, weight.shape[1])
    rows, columns = grouped.max(2, initial=0), grouped.max(1, initial=0)
    return (columns, rows) if layer.op.endswith("conv2d") else (rows, columns)


def _reached(nodes: Iterable[Node], *, upstream: bool) -> set[Node]:
    """The nodes that have a layer or a norm somewhere upstream, or else downstream.

    `nodes` must be in topological order for upstream, and in reverse order for downstream.
    """
    reached: set[Node] = set()
    for node in nodes:
        near = [v.producer for v in node.inputs] if upstream else [user for v in node.outputs for user in v.users]
        if any(other in reached or (other is not None and other.op in (*LAYERS, *NORMS)) for other in near):
            reached.add(node)
    return reached
