"""Einstein summation as transposes, sums and matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from lite_core.errors import ShapeError
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim, broadcast_shapes, equal

__all__ = ["einsum"]

_Labels = list[str]
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def einsum(b: GraphBuilder, equation: str, operands: Sequence[Value]) -> Value:
    """As `numpy.einsum`. The operands are multiplied from left to right."""
    terms, result = _parse(equation, [x.rank for x in operands])
    (x, labels), *others = (_without_repeats(b, x, term) for x, term in zip(operands, terms))
    for position, (y, y_labels) in enumerate(others):
        needed = set(result).union(*(later for _, later in others[position + 1 :]))
        x, labels = _summed(b, x, labels, needed.union(y_labels))
        y, y_labels = _summed(b, y, y_labels, needed.union(labels))
        x, labels = _product(b, x, labels, y, y_labels, needed)
    x, labels = _summed(b, x, labels, set(result))
    return b.transpose(x, [labels.index(label) for label in result])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[_Labels], _Labels]:
    """The axes under an ellipsis are labelled by their distance from its end."""
    problem = ShapeError(f"the equation {equation!r} does not fit operands of ranks {list(ranks)}")
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labelled(term: str, rank: int | None, spread: int = 0) -> _Labels:
        if (match := _TERM.fullmatch(term)) is None:
            raise problem
        head, dots, tail = match.groups("")
        spread = spread if rank is None else rank - len(head) - len(tail)
        if spread < 0 or (spread and rank is not None and not dots):
            raise problem
        return [*head, *(str(distance) for distance in range(spread if dots else 0, 0, -1)), *tail]

    if len(left.split(",")) != len(ranks):
        raise problem
    terms = [labelled(term, rank) for term, rank in zip(left.split(","), ranks)]
    used = [label for term in terms for label in term]
    lone = "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    result = labelled(right if arrow else f"...{lone}", None, len({label for label in used if label.isdigit()}))
    if len(set(result)) != len(result) or not set(result) <= set(used):
        raise problem
    return terms, result


def _without_repeats(b: GraphBuilder, x: Value, labels: _Labels) -> tuple[Value, _Labels]:
    """Take the diagonal wherever two axes share a label."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
        rest = [axis for axis in range(x.rank) if axis not in pair]
        n, other = (x.shape[axis] for axis in pair)
        b.require(equal(n, other), "axes of {} and {} have no diagonal", n, other)
        flat = b.reshape(b.transpose(x, rest + pair), (*(x.shape[axis] for axis in rest), n * n))
        x, labels = b.narrow(flat, -1, 0, n, n + 1), [*(labels[axis] for axis in rest), repeated]
    return x, labels


def _summed(b: GraphBuilder, x: Value, labels: _Labels, kept: set[str]) -> tuple[Value, _Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return b.reduce("sum", x, axes), [label for label in labels if label in kept]


def _product(
    b: GraphBuilder, x: Value, x_labels: _Labels, y: Value, y_labels: _Labels, needed: set[str]
) -> tuple[Value, _Labels]:
    batch = [label for label in x_labels if label in y_labels and label in needed]
    inner = [label for label in x_labels if label in y_labels and label not in needed]
    rows = [label for label in x_labels if label not in y_labels]
    columns = [label for label in y_labels if label not in x_labels]
    x = b.transpose(x, map(x_labels.index, batch + rows + inner))
    y = b.transpose(y, map(y_labels.index, batch + columns + inner))
    depth = broadcast_shapes(x.shape[x.rank - len(inner) :], y.shape[y.rank - len(inner) :])
    outer = [operand.shape[len(batch) : operand.rank - len(inner)] for operand in (x, y)]

    def matrices(operand: Value, own: Sequence[Dim]) -> Value:
        leading = operand.shape[: len(batch)]
        return b.reshape(b.expand(operand, (*leading, *own, *depth)), (*leading, math.prod(own), math.prod(depth)))

    product = b.matmul(matrices(x, outer[0]), matrices(y, outer[1]), transpose_y=True)
    return b.reshape(product, (*product.shape[:-2], *outer[0], *outer[1])), batch + rows + columns
