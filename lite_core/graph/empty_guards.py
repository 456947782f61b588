"""Recognising a branch that only spares an op an empty input, as in `[] if boxes.numel() == 0 else nms(boxes)`.

Lite's ops take empty tensors, so the other side can serve both cases, and no size has to reach the host to choose.
"""

from __future__ import annotations

from collections.abc import Iterable

from lite_core import ops
from lite_core.graph.ir import Graph, Node, Value
from lite_core.ops.sizes import ReadCountParam
from lite_core.sizes import Dim, Size
from lite_core.sizes.evaluate import Bindings, evaluate_knowing
from lite_core.types import TensorType

NEVER_FAIL = (
    *(ops.ElementwiseParam, ops.UnaryParam, ops.CastParam, ops.ClipParam, ops.WhereParam, ops.ReduceParam),
    *(ops.ReshapeParam, ops.TransposeParam, ops.SliceParam, ops.ExpandParam, ops.ConcatParam, ops.SizesParam),
    *(ops.RangeParam, ops.TopKParam, ops.GreedyNmsParam, ops.BoundedNonzeroParam),
)


def general_side(condition: Dim, then: Graph, otherwise: Graph) -> int | None:
    """1 if `then` gives the right results on either side of the condition, 0 if `otherwise` does, else None."""
    if not isinstance(condition, Size) or condition.kind not in ("zero", "positive"):
        return None
    for_nothing, general = (then, otherwise) if condition.kind == "zero" else (otherwise, then)
    if for_nothing.checks or len(for_nothing.outputs) != len(general.outputs):
        return None
    known = _zeros(condition.operands[0])
    if not (known and all(_is_harmless(node, known) for node in general.nodes)):
        return None
    holds = all(not check.is_explicit and evaluate_knowing(size, known) for size, check in general.checks.items())
    pairs = zip(for_nothing.outputs, general.outputs)
    return int(general is then) if holds and all(_are_empty_alike(*pair, known) for pair in pairs) else None


def _zeros(size: Size) -> Bindings:
    """The sizes that must be 0 if this one is not positive."""
    found = [size] if size.low >= 0 else []
    for whole in found:
        is_total = whole.kind == "group" or (whole.kind == "sum" and whole.numbers[0] == 0 < min(whole.numbers[1:]))
        found += whole.operands if is_total and all(part.low >= 0 for part in whole.operands) else ()
    return dict.fromkeys(found, 0)


def _is_harmless(node: Node, known: Bindings) -> bool:
    """Whether the node runs without an error on the empty input. A count with a bound of 0 is added to `known`."""
    if isinstance(node.param, ReadCountParam) and evaluate_knowing(node.param.bound, known) == 0:
        known[node.defines[0]] = 0
        return True
    return isinstance(node.param, NEVER_FAIL) or (node.op == "gather" and 0 in _shape(node.inputs[1].shape, known))


def _shape(sizes: Iterable[Dim], known: Bindings) -> list[int | None]:
    return [evaluate_knowing(size, known) for size in sizes]


def _are_empty_alike(a: Value, b: Value, known: Bindings) -> bool:
    if not (isinstance(a.type, TensorType) and isinstance(b.type, TensorType)) or a.dtype != b.dtype:
        return False
    shape = _shape(a.shape, known)
    return 0 in shape and None not in shape and shape == _shape(b.shape, known)
