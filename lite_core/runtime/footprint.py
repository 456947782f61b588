"""Estimating the memory that an order of steps needs, before any shape is known."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lite_core.graph import Node
from lite_core.sizes.evaluate import evaluate, symbols_of
from lite_core.types import TensorType

_TYPICAL_SIZE = 256


class Footprint(NamedTuple):
    """Bytes at their peaks, with a typical value for every open size."""

    arena: int
    """Of the values that stay within a step."""
    slots: int
    """Of those that pass between steps."""


def footprint(steps: Sequence[Sequence[Node]]) -> Footprint:
    nodes = [node for step in steps for node in step]
    position = {node: i for i, node in enumerate(nodes)}
    step_of = {node: i for i, step in enumerate(steps) for node in step}
    nbytes = {y: y.type.nbytes for node in nodes for y in node.outputs if isinstance(y.type, TensorType)}
    known = dict.fromkeys(symbols_of(nbytes.values()), _TYPICAL_SIZE)
    within, between = [], []
    for node in nodes:
        for value in filter(nbytes.__contains__, node.outputs):
            size, users = abs(evaluate(nbytes[value], known)), value.users or [node]
            last_step = max(step_of.get(user, len(steps)) for user in users)
            if last_step == step_of[node]:
                within.append((position[node], max(position[user] for user in users), size))
            else:
                between.append((step_of[node], last_step, size))
    return Footprint(_peak(within, len(nodes)), _peak(between, len(steps)))


def _peak(lifetimes: Iterable[tuple[int, int, int]], moments: int) -> int:
    changes = [0] * (moments + 2)
    for first, last, size in lifetimes:
        changes[first] += size
        changes[last + 1] -= size
    return max(itertools.accumulate(changes))
