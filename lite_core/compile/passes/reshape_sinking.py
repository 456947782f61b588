"""Sinking a layer's reshape below the elementwise ops after it, so that they can be folded or fused into the layer.

Such reshapes surround every one-dimensional convolution, and every product that an exporter flattened to a matrix.
"""

from __future__ import annotations

from lite_core import ops
from lite_core.compile.passes.quantisation import QUANTISED_LAYERS
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.sizes import Dim

_LAYERS = (*ops.ConvParam.ops, *ops.ConvTransposeParam.ops, "fc", *QUANTISED_LAYERS)
_ELEMENTWISE = (*ops.UnaryParam.ops, *ops.ElementwiseParam.ops, "clip", "where", "quantise", "dequantise")


@for_ops(*_LAYERS, *_ELEMENTWISE)
class SinkReshapes:
    """A rule. An elementwise op on a layer's result is treated as part of the layer, so the reshape sinks past all."""

    def __init__(self) -> None:
        self._results: set[Value] = set()

    def __call__(self, b: Rewriter, node: Node) -> Value | None:
        results = self._results.intersection(node.inputs)
        if node.op in _LAYERS or results:
            self._results.add(node.output)
        # A result that others read too, such as a residual, cannot take the op into its layer.
        if node.op in _LAYERS or any(len(result.users) == 1 for result in results):
            return None
        for operand in node.inputs:
            reshape = b.producer(operand, "reshape", shared=True)
            if reshape is None or reshape.inputs[0] not in self._results or operand.shape != node.output.shape:
                continue
            shapes = [_shape_before(value, operand.shape, reshape.inputs[0].shape) for value in node.inputs]
            if None not in shapes:
                y = b.apply(node.param, *(_reshaped(b, x, shape or ()) for x, shape in zip(node.inputs, shapes)))
                self._results.add(y)
                return b.reshape(y, node.output.shape)
        return None


def _reshaped(b: Rewriter, x: Value, shape: tuple[Dim, ...]) -> Value:
    inner = b.producer(x, "reshape", shared=True)
    return b.reshape(inner.inputs[0] if inner else x, shape)


def _shape_before(x: Value, after: tuple[Dim, ...], before: tuple[Dim, ...]) -> tuple[Dim, ...] | None:
    """The shape under which x broadcasts against `before` as it does now against `after`."""
    if x.shape == after or x.type.size == 1:
        return before if x.shape == after else ()
    if [size for size in after if size != 1] == [size for size in before if size != 1]:
        padded = (1,) * (len(after) - x.rank) + x.shape
        own = (size for size, full in zip(padded, after) if full != 1)
        return tuple(1 if full == 1 else next(own) for full in before)
    return x.shape[-1:] if x.type.size == x.shape[-1] == after[-1] == before[-1] else None
