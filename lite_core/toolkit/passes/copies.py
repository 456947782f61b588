"""A rule that merges each run of transposes, slices and expands into one strided copy."""

from __future__ import annotations

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.sizes import same
from lite_core.toolkit.strided import Strided
from lite_core.toolkit.views import VIEW_OPS, StridedCopyParam

_MOST_OPS_BACK = 10


def views_behind(b: Rewriter, value: Value, *, shared: bool) -> list[tuple[Value, Strided, list[Node]]]:
    """Each earlier value of which `value` is a view, with that view and the nodes between. The furthest is first."""
    passed: list[Node] = []
    found = [(value, Strided.dense(value.shape), passed)]
    while len(passed) < _MOST_OPS_BACK and (node := b.producer(value, *VIEW_OPS, shared=shared)):
        value, passed = node.inputs[0], [node, *passed]
        view: Strided | None = Strided.dense(value.shape)
        for step in passed:
            view = view and view.after(step)
        if view is not None:
            found.append((value, view, passed))
    return found[::-1]


@for_ops("transpose", "slice", "expand")
def merge_copies(b: Rewriter, node: Node) -> Value | None:
    if _feeds_another_copy(b, node.output):
        return None
    for source, before, passed in views_behind(b, node.inputs[0], shared=False):
        if (view := before.after(node)) is None:
            continue
        if same(view.offset, 0) and view.runs == Strided.dense([source.type.size]).runs:
            return b.reshape(source, node.output.shape)
        if any(step.op != "reshape" for step in passed):
            return b.apply(StridedCopyParam(view, node.output.shape), source)
    return None


def _feeds_another_copy(b: Rewriter, value: Value) -> bool:
    while len(value.users) == 1 and b.owns(user := value.users[0]) and user.op in VIEW_OPS:
        if user.op != "reshape":
            return True
        value = user.output
    return False
