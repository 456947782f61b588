"""Chains: fused elementwise ops, as small programs that a backend compiles or interprets."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Node, Value
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import broadcast_shapes
from lite_core.types import TensorType

__all__ = ["ELEMENTWISE_OPS", "Chain", "Literal", "Step", "chain_of"]

ELEMENTWISE_OPS = (*ops.ElementwiseParam.ops, *ops.UnaryParam.ops, "clip", "cast", "where", "elementwise_chain")


@attrs.frozen
class Literal:
    value: float = attrs.field(eq=lambda value: (value, math.copysign(1, value)))
    """A Python number or bool. It may be infinite or NaN. 0.0 and -0.0 compare as different."""
    dtype: np.dtype


@attrs.frozen
class Step:
    """One core elementwise op. `clip` takes its bounds as two more arguments, and `cast` converts to `dtype`."""

    op: str
    args: tuple[int | Literal, ...]
    """An integer names a register: the chain's inputs come first, then the result of each step."""
    dtype: np.dtype

    def as_param(self) -> tuple[ops.Param, tuple[int | Literal, ...]]:
        args = self.args
        if self.op == "clip":
            return ops.ClipParam(*(bound.value for bound in args[1:] if isinstance(bound, Literal))), args[:1]
        if self.op in ("cast", "where"):
            return ops.CastParam(self.dtype) if self.op == "cast" else ops.WhereParam(), args
        return (ops.UnaryParam if len(args) == 1 else ops.ElementwiseParam)(op=self.op), args


@attrs.frozen
class Chain:
    """Steps over inputs that broadcast together. The last step gives the result."""

    inputs: tuple[np.dtype, ...]
    steps: tuple[Step, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.steps[-1].dtype

    @property
    def register_dtypes(self) -> tuple[np.dtype, ...]:
        return (*self.inputs, *(step.dtype for step in self.steps))

    def with_first(self, position: int) -> Chain:
        """The same chain with one input moved to the front."""
        if position == 0:
            return self
        order = [position, *(i for i in range(len(self.inputs)) if i != position)]
        new = {old: i for i, old in enumerate(order)}
        steps = [[new.get(arg, arg) if isinstance(arg, int) else arg for arg in step.args] for step in self.steps]
        return Chain(
            tuple(self.inputs[i] for i in order),
            tuple(attrs.evolve(step, args=tuple(args)) for step, args in zip(self.steps, steps)),
        )

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        registers = list(inputs)
        for step in self.steps:
            param, args = step.as_param()
            operands = [registers[arg] if isinstance(arg, int) else np.array(arg.value, arg.dtype) for arg in args]
            registers.append(np.asarray(param.reference(*operands), step.dtype))
        return registers[-1]

    def build(self, b: Builder[V], *inputs: V) -> V:
        registers = list(inputs)
        for step in self.steps:
            param, args = step.as_param()
            operands = [registers[arg] if isinstance(arg, int) else b.constant(arg.value, arg.dtype) for arg in args]
            registers.append(b.apply(param, *operands))
        return registers[-1]


@attrs.frozen(eq=False, repr=False)
class ChainParam(ops.Param):
    """Several elementwise ops in one pass over memory."""

    ops = ("elementwise_chain",)
    is_elementwise = True

    chain: Chain

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.chain.dtype, broadcast_shapes(*(kind.shape for kind in inputs)))

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return self.chain.reference(*inputs)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        return self.chain.build(builder, *inputs)


def chain_of(nodes: Sequence[Node]) -> tuple[Chain, list[Value]]:
    """Elementwise nodes, in order, as a chain and its inputs. Constants of one element become literals."""
    made = {node.output for node in nodes}
    outside = list(dict.fromkeys(value for node in nodes for value in node.inputs if value not in made))
    inputs = [value for value in outside if value.scalar is None] or outside[:1]
    register_of: dict[Value, int | Literal] = {value: i for i, value in enumerate(inputs)}
    register_of |= {value: Literal(value.scalar, value.dtype) for value in outside if value not in register_of}
    steps: list[Step] = []
    for node in nodes:
        registers = [register_of[value] for value in node.inputs]
        if isinstance(node.param, ChainParam):
            for step in node.param.chain.steps:
                args = tuple([registers[arg] if isinstance(arg, int) else arg for arg in step.args])
                registers.append(len(inputs) + len(steps))
                steps.append(Step(step.op, args, step.dtype))
        else:
            dtype = node.output.dtype
            bounds = (Literal(node.param.low, dtype), Literal(node.param.high, dtype)) if node.op == "clip" else ()
            steps.append(Step(node.op, (*registers, *bounds), dtype))
        register_of[node.output] = len(inputs) + len(steps) - 1
    return Chain(tuple(value.dtype for value in inputs), tuple(steps)), inputs
