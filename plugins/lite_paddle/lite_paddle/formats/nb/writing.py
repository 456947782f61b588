"""What the steps that undo Paddle-Lite's passes use to write operators."""

import itertools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from lite_core import ModelError
from lite_paddle.formats.program import Block, Operator, Setting, Variable, Weights, walk


class Writer:
    """Holds a program's variables and weights, and adds to them."""

    def __init__(self, block: Block, variables: Mapping[str, Variable], weights: Weights) -> None:
        self.variables = dict(variables)
        self.weights = weights
        self._taken = {*weights, *(name for operator in walk(block) for name in operator.read + operator.written)}
        self._numbers = itertools.count(1)

    def name(self, like: str) -> str:
        """A name that no variable has."""
        while (name := f"{like.partition('#')[0]}#{next(self._numbers)}") in self._taken:
            pass
        return name

    def constant(self, like: str, array: np.ndarray) -> str:
        name = self.name(like)
        self.weights[name] = array
        return name


def operator(kind: str, out: str, attributes: Mapping[str, Setting] | None = None, **inputs: str) -> Operator:
    """An operator with one variable in each slot."""
    return Operator(kind, {slot: (name,) for slot, name in inputs.items()}, {"Out": (out,)}, attributes or {})


def only(op: Operator, slot: str) -> str:
    """The one variable in an input or output slot."""
    names = op.inputs.get(slot) or op.outputs.get(slot, ())
    if len(names) != 1:
        raise ModelError(f"the program is damaged: the {slot} of a {op.type} must be one variable, not {len(names)}")
    return names[0]


def rewritten(block: Block, rewrite: Callable[[Operator], Iterable[Operator]]) -> Block:
    """With each operator replaced, in the order of the file, and in nested blocks too."""
    return tuple(
        new._replace(blocks=tuple(rewritten(inner, rewrite) for inner in new.blocks)) if new.blocks else new
        for old in block
        for new in rewrite(old)
    )
