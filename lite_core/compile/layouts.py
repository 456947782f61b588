"""Rebuilding a node for images in the other layout, between two transposes, and the layout that a kernel asks for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import attrs

from lite_core import ops
from lite_core.backend import Kernel
from lite_core.backend.kernel import refusal
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.nodes import shared_param

T = TypeVar("T")

TO_LAST = (0, 2, 3, 1)
"""The transpose from NCHW to NHWC."""
TO_FIRST = (0, 3, 1, 2)

_ONLY_CHANNELS_FIRST = (*ops.GridSampleParam.ops, *ops.RoiAlignParam.ops, *ops.DeformConvParam.ops)
_ALONG_ONE_AXIS = (
    ops.ArgReduceParam | ops.ConcatParam | ops.CumsumParam | ops.SoftmaxParam | ops.TakeAlongAxisParam | ops.TopKParam
)
_LONGEST_WALK = 32


def to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


class LayoutChange(NamedTuple):
    """The op that does a node's work once its images are transposed."""

    param: ops.Param
    images: Sequence[int]
    """Their positions among the inputs."""
    order: tuple[int, ...]
    """The transpose."""


def layout_change(node: Node, rank: int = 4) -> LayoutChange | None:
    """To the other layout for an op that names its own, and to channels last for others. None if there is no way.

    Those others must work on tensors of this `rank`.
    """
    if node.defines or node.param.is_control or not node.inputs:
        return None
    if (switched := node.param.in_other_layout(len(node.inputs))) is not None:
        rank = node.inputs[0].rank
        if rank < 3 or len(node.outputs) != 1 or node.output.rank != rank:
            return None
        order = to_first(rank) if node.param.channels_last else to_last(rank)
        return LayoutChange(switched[0], switched[1], order)
    images = range(1 if node.op == "gather" else len(node.inputs))
    if max(node.inputs[position].rank for position in images) != rank:
        return None
    param = _with_channels_last(node, rank)
    return None if param is None else LayoutChange(param, images, to_last(rank))


def is_only_channels_first(node: Node) -> bool:
    """Whether it is an op on images that has no channels-last form."""
    is_first = getattr(node.param, "channels_last", None) is False
    return node.op in _ONLY_CHANNELS_FIRST or (is_first and layout_change(node) is None)


def _with_channels_last(node: Node, rank: int) -> ops.Param | None:
    param = node.param
    if param.is_elementwise:
        return param
    order, moved = to_last(rank), to_first(rank)
    if isinstance(param, _ALONG_ONE_AXIS) or (isinstance(param, ops.GatherParam) and node.inputs[1].rank == 1):
        return attrs.evolve(param, axis=moved[param.axis % rank])
    if isinstance(param, ops.ReduceParam) and param.axes:
        return attrs.evolve(param, axes=sorted(moved[axis % rank] for axis in param.axes))
    if isinstance(param, ops.SliceParam):
        return ops.SliceParam(*(_reordered(field, order) for field in (param.starts, param.steps, param.shape)))
    if isinstance(param, ops.ExpandParam) and len(param.shape) == rank:
        return ops.ExpandParam(_reordered(param.shape, order))
    if isinstance(param, ops.PadParam):
        return ops.PadParam(_reordered(param.before, order), _reordered(param.after, order), param.value)
    return None


def _reordered(values: Sequence[T], order: Sequence[int]) -> list[T]:
    return [values[axis] for axis in order]


@functools.cache
def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _result_order(node: Node, change: LayoutChange) -> tuple[int, ...]:
    """The transpose that the results undergo. A reduction may have dropped some of the axes."""
    if node.output.rank == len(change.order):
        return change.order
    dropped = {axis % len(change.order) for axis in getattr(node.param, "axes", None) or [node.param.axis]}
    kept = [axis for axis in change.order if axis not in dropped]
    return tuple(sorted(kept).index(axis) for axis in kept)


def preview(node: Node, change: LayoutChange) -> Node:
    """The node as it would be after the change, outside any graph, for a kernel to take or refuse."""
    inputs = []
    for position, value in enumerate(node.inputs):
        kind, constant = value.type, value.constant
        if position in change.images and value.scalar is None:
            shape = (1,) * (len(change.order) - value.rank) + value.shape
            kind = kind.with_shape(_reordered(shape, change.order))
            constant = None if constant is None else constant.reshape(shape).transpose(change.order)
        inputs.append(Value(kind, None, constant=constant))
    changed, order = Node(change.param, inputs, node.origins), _result_order(node, change)
    changed.outputs = tuple(Value(y.type.with_shape(_reordered(y.shape, order)), None, changed) for y in node.outputs)
    return changed


def transposed_from(value: Value, order: tuple[int, ...]) -> Value | None:
    """The value that gives this one by the transpose `order`."""
    node = value.producer
    return node.inputs[0] if node is not None and node.op == "transpose" and node.param.perm == order else None


class Transposer:
    """Applies layout changes during one `rewrite`. It transposes a value once, and undoes a transpose for free."""

    def __init__(self) -> None:
        self.transposed: dict[tuple[Value, tuple[int, ...]], Value] = {}

    def apply(self, b: Rewriter, node: Node, change: LayoutChange) -> tuple[Node, list[Value]]:
        """The new node, and the values that replace the old one's outputs."""
        inputs = list(node.inputs)
        for position in change.images:
            inputs[position] = self._operand(b, inputs[position], change.order)
        order = _result_order(node, change)
        results = b.apply_all_as(
            [y.type.with_shape(_reordered(y.shape, order)) for y in node.outputs], change.param, *inputs
        )
        changed, back = b.graph.nodes[-1], _inverse(order)
        if back == tuple(range(len(back))):
            return changed, list(results)
        transpose = shared_param(ops.TransposeParam, back)
        return changed, [b.apply_as(old.type, transpose, new) for old, new in zip(node.outputs, results)]

    def _operand(self, b: Rewriter, value: Value, order: tuple[int, ...]) -> Value:
        if value.scalar is not None:
            return value
        source = transposed_from(value, _inverse(order))
        if source is not None and value.producer is not None and (b.target is None or b.owns(value.producer)):
            return source
        if (value, order) not in self.transposed:
            image = b.reshape(value, (1,) * (len(order) - value.rank) + value.shape)
            self.transposed[value, order] = b.transpose(image, order)
        return self.transposed[value, order]


def change_for(kernel: type[Kernel], node: Node, *, is_guest: bool) -> LayoutChange | None:
    """The change that the kernel's `Place` demands of this node, if any. A guest is another plugin's kernel.

    Without a layout, a kernel takes what its own plugin has made, and a guest takes the rest channels first.
    """
    layout = kernel.place.stated_layout
    if layout is None and is_guest and not node.is_laid_out and is_built_in(node.param):
        layout = "NCHW"
    if layout in (None, "any"):
        return None
    if (is_last := getattr(node.param, "channels_last", None)) is not None:
        return layout_change(node) if is_last != (layout == "NHWC") else None
    return layout_change(node) if layout == "NHWC" and not _reads_channels_last(node) else None


def is_built_in(param: ops.Param) -> bool:
    """Whether the core or its toolkit defines the op, and not a plugin."""
    return type(param).__module__.startswith("lite_core.")


def _reads_channels_last(node: Node) -> bool:
    """Whether the op's image is known to come from a channels-last layer, or from a transpose to that layout."""
    for _ in range(_LONGEST_WALK):
        image = next((x for x in node.inputs if not x.is_constant and len(x.shape or ()) == 4), None)
        if image is None or image.producer is None:
            return False
        node = image.producer
        if node.op == "transpose":
            return node.param.perm == TO_LAST
        if (is_last := getattr(node.param, "channels_last", None)) is not None:
            return is_last
        if layout_change(node) is None:
            return False
    return False


def change_between_layers(kernel: type[Kernel], node: Node) -> LayoutChange | None:
    """The change that spares the transposes between NHWC kernels, on a target whose passes may not do so."""
    if not any(transposed_from(value, TO_FIRST) for value in node.inputs) or getattr(node.param, "channels_last", None):
        return None
    if (change := layout_change(node)) is None:
        return None
    images = (node.inputs[position] for position in change.images)
    is_free = all(value.is_constant or transposed_from(value, TO_FIRST) for value in images)
    return change if is_free and allows(kernel, node, change) else None


def allows(kernel: type[Kernel], node: Node, change: LayoutChange) -> bool:
    """Whether a kernel that has taken the node may be given it channels last instead."""
    layout = kernel.place.stated_layout
    is_free = _is_blind_to_layout(node) if layout is None else layout != "NCHW"
    return is_free and refusal(kernel, preview(node, change)) is None


def _is_blind_to_layout(node: Node) -> bool:
    """An elementwise op that broadcasts only single numbers pairs its elements in the same way in any layout."""
    return node.param.is_elementwise and all(x.shape == node.output.shape or x.type.size == 1 for x in node.inputs)
