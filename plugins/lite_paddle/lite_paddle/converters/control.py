"""Branches and loops.

Paddle's blocks overwrite variables by name. Here each block becomes a function of the variables that matter after it.
"""

import math
from collections.abc import Sequence

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import less
from lite_paddle.converters.registry import converts
from lite_paddle.formats.program import Block
from lite_paddle.formats.variables import reads_of
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding, has_rows_of


def _keeping_lod(value: Value, before: Binding | None) -> Binding:
    return Binding(value, before.lod if before and before.lod and has_rows_of(value, before.value) else ())


def _condition(b: GraphBuilder, binding: Binding) -> Value:
    return b.cast(b.condition(binding.tensor), bool)


def _tested(b: GraphBuilder, op: Operation) -> Value:
    [name] = reads_of(op.operator)
    return _condition(b, op.scope.held(name))


@converts("conditional_block")
def conditional_block(b: GraphBuilder, op: Operation) -> None:
    scope, [block] = op.scope, op.operator.blocks
    if op.flag("is_scalar_condition"):
        condition = _tested(b, op)
    else:  # it runs unless an input is empty
        condition = b.sizes([less(0, math.prod(x.type.size for x in op.inputs("Input")))], bool, shape=())
    if condition.scalar is not None:
        return op.translate(block if condition.scalar else ())
    names, bindings = scope.live_out([block]), scope.bindings
    taken: dict[str, Value] = {}

    def then() -> list[Value]:
        taken.update(zip(names, (binding.tensor for binding in scope.results_of(op.translate, block, names, {}))))
        return list(taken.values())

    def otherwise() -> list[Value]:
        return [
            bindings[name].tensor if name in bindings else b.unread(taken.get(name, condition).type) for name in names
        ]

    results = b.branch(condition, then, otherwise)
    return bindings.update({name: _keeping_lod(value, bindings.get(name)) for name, value in zip(names, results)})


@converts(pir="if(0)")
def if_else(b: GraphBuilder, op: Operation) -> None:
    scope = op.scope
    names = scope.live_out(op.operator.blocks)

    def side(block: Block) -> list[Value]:
        return [binding.tensor for binding in scope.results_of(op.translate, block, names, {})]

    then, otherwise = (*op.operator.blocks, ())[:2]
    results = b.branch(_tested(b, op), lambda: side(then), lambda: side(otherwise))
    scope.bindings.update(zip(names, map(Binding, results)))


@converts("select_input", pir="select_input(Mask X0 X1)")
def select_input(b: GraphBuilder, op: Operation) -> Value | Binding:
    slots = op.operator.inputs
    bindings = [op.scope.held(name) for slot in ("X", "X0", "X1") for name in slots.get(slot, ())]
    mask = op.scalar("Mask", np.int32)
    if mask.scalar is not None:
        return bindings[mask.scalar]

    def choose(position: int) -> Sequence[Value]:
        choice = [bindings[position].tensor]
        if position == len(bindings) - 1:
            return choice
        return b.branch(b.binary("equal", mask, position), lambda: choice, lambda: choose(position + 1))

    return choose(0)[0]


class _Unset(Exception):
    """A loop turned out to write variables that hold nothing before it."""

    def __init__(self, values: dict[str, Value]) -> None:
        self.values = values


@converts("while", pir="while(0)")
def while_loop(b: GraphBuilder, op: Operation) -> None:
    scope, bindings = op.scope, op.scope.bindings
    [block], [condition_name] = op.operator.blocks, reads_of(op.operator)
    names, read_first = scope.live_out([block]), scope.live_in([block])
    bindings.update({name: scope.held(name) for name in names if name in read_first})

    def body(*values: Value) -> list[Value]:
        given = {name: _keeping_lod(value, bindings[name]) for name, value in zip(carried, values)}
        going, *after = scope.results_of(op.translate, block, [condition_name, *names], given)
        if unset := {name: binding.tensor for name, binding in zip(names, after) if name not in given}:
            raise _Unset(unset)
        return [_condition(b, going), *(binding.tensor for binding in after)]

    first_condition = _tested(b, op)
    while True:
        carried = [name for name in names if name in bindings]
        try:
            results = b.loop(first_condition, [bindings[name].tensor for name in carried], body)
        except _Unset as unset:
            bindings.update({name: Binding(b.unread(value.type)) for name, value in unset.values.items()})
        else:
            return bindings.update({name: _keeping_lod(value, bindings[name]) for name, value in zip(names, results)})


@converts("assert", pir="assert(Cond)")
def assertion(b: GraphBuilder, op: Operation) -> None:
    b.require(op.size("Cond"), "an assertion in the model failed")
