"""Embeddings that JAX and TensorFlow write as the product of one-hot rows and a table."""

from __future__ import annotations

import itertools

import numpy as np

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops


@for_ops("fc")
def as_gather(b: Rewriter, node: Node) -> Value | None:
    """Each row of the product is a row of the table, or zeros for an id that names no class."""
    rows, table, *bias = node.inputs
    ids = _ids_of(b, rows)
    if ids is None or node.output.dtype != np.float32 or not all(value.is_constant for value in (table, *bias)):
        return None
    if not np.isfinite(table.constant).all():  # zero times such an entry spoils every row
        return None
    padded = np.pad(table.constant, [(0, 1), (0, 0)])
    if bias:
        padded += bias[0].constant
    index = b.clip(b.cast(b.reshape(ids, rows.shape[:-1]), np.int64), -1, len(table.constant))  # both name the last row
    return b.gather(b.operand(padded, np.float32), index)


def _ids_of(b: Rewriter, rows: Value) -> Value | None:
    """The integers that `rows` encodes along its last axis, if it is one-hot."""
    choice = b.producer(rows, "cast", "where")
    if choice is None or [value.scalar for value in choice.inputs[1:]] not in ([], [1, 0]):
        return None
    comparison = b.producer(choice.inputs[0], "equal")
    for ids, classes in itertools.permutations(comparison.inputs) if comparison else ():
        is_column = ids.dtype.kind in "iu" and ids.shape == (*rows.shape[:-1], 1)
        if is_column and classes.is_constant and classes.shape[-1:] == rows.shape[-1:] == (classes.constant.size,):
            return ids if np.array_equal(classes.constant.ravel(), np.arange(classes.constant.size)) else None
    return None
