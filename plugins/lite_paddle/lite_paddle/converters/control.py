"""Branches and loops.

Paddle's blocks overwrite variables by name. Here each block becomes a function of the variables that matter after it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lite_core import ModelError, TensorType, ops
from lite_core.graph import GraphBuilder, Value
from lite_paddle.converters import converts
from lite_paddle.formats.program import Block, walk
from lite_paddle.operation import Binding, Operation
from lite_paddle.translation import Translation, count_reads, has_rows_of, reads_of


def _written(blocks: Iterable[Block]) -> list[str]:
    operators = (operator for block in blocks for operator in walk(block) if not operator.blocks)
    return list(dict.fromkeys(name for operator in operators for name in operator.written))


def _read_first(block: Block) -> set[str]:
    """The variables that the block may read before it has written them."""
    found: set[str] = set()
    written: set[str] = set()
    for operator in block:
        found |= set(reads_of(operator)).union(*map(_read_first, operator.blocks)) - written
        written.update(() if operator.blocks else operator.written)
    return found


def _carried_in(op: Operation) -> set[str]:
    """The variables whose values from before the operator its blocks may read. Arrays exist once declared."""
    scope, variables = op.translation.scope, op.translation.program.variables
    names = set().union(*map(_read_first, op.operator.blocks))
    return {name for name in names if name in scope or (name in variables and variables[name].is_array)}


def _lasting(op: Operation) -> list[str]:
    """The variables that the operator's blocks write, and whose values are needed beyond one run of a block."""
    blocks, everywhere = op.operator.blocks, op.translation.reads
    inside = count_reads(tuple(operator for block in blocks for operator in block))
    read_first = _carried_in(op)
    return [name for name in _written(blocks) if everywhere[name] > inside[name] or name in read_first]


def _run(translation: Translation, block: Block, names: Sequence[str], given: dict[str, Binding]) -> list[Any]:
    """What `names` hold after the block, or None. The variables outside keep their values."""
    outer, translation.scope = translation.scope, translation.scope | given
    try:
        translation.run(block)
        return [translation.scope.get(name) for name in names]
    finally:
        translation.scope = outer


def _stand_in(b: GraphBuilder, kind: Any) -> Value:
    """A value for a path on which the program leaves a variable unset, and will not read it."""
    if not isinstance(kind, TensorType):
        return b.apply(ops.CreateArrayParam(kind.dtype))
    return b.full([size if isinstance(size, int) else 0 for size in kind.shape], 0, kind.dtype)


def _form(value: Value) -> tuple[np.dtype, int | None]:
    return value.dtype, value.rank if isinstance(value.type, TensorType) else None


def _is_scalar(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.size == 1


def _like(b: GraphBuilder, value: Value, model: Value) -> Value:
    """Exporters mix [] and [1], and number types, for counters and flags."""
    return b.reshape(b.cast(value, model.dtype), model.shape) if _is_scalar(value) and _is_scalar(model) else value


def _keeping_lod(value: Value, before: Binding | None) -> Binding:
    return Binding(value, before.lod if before and before.lod and has_rows_of(value, before.value) else ())


def _condition(b: GraphBuilder, value: Value) -> Value:
    return b.cast(value, bool)


@converts("conditional_block")
def conditional_block(b: GraphBuilder, op: Operation) -> None:
    op.choice("is_scalar_condition", [True], False)
    translation, names, condition = op.translation, _lasting(op), _condition(b, op.input("Cond"))
    [block] = op.operator.blocks
    if condition.scalar is not None:
        return translation.run(block if condition.scalar else ())
    taken: list[Value] = []

    def then() -> list[Value]:
        taken.extend(binding.tensor for binding in _run(translation, block, names, {}))
        return taken

    def kept(name: str, model: Value) -> Value:
        before = _like(b, translation.scope[name].tensor, model) if name in translation.scope else None
        return before if before and _form(before) == _form(model) else _stand_in(b, model.type)

    results = b.branch(condition, then, lambda: list(map(kept, names, taken)))
    translation.scope.update({name: _keeping_lod(v, translation.scope.get(name)) for name, v in zip(names, results)})
    return None


@converts(pir="if(0)")
def if_else(b: GraphBuilder, op: Operation) -> None:
    translation, names = op.translation, _lasting(op)
    first: list[Value] = []

    def side(block: Block) -> list[Value]:
        values = [binding.tensor for binding in _run(translation, block, names, {})]
        if first:
            return [_like(b, value, model) for value, model in zip(values, first)]
        first.extend(values)
        return values

    then, otherwise = (*op.operator.blocks, ())[:2]
    results = b.branch(_condition(b, op.input("0")), lambda: side(then), lambda: side(otherwise))
    translation.scope.update(zip(names, map(Binding, results)))


@converts("select_input", pir="select_input(Mask X0 X1)")
def select_input(b: GraphBuilder, op: Operation) -> Value | Binding:
    bindings = op.bindings("X") or op.bindings("X0") + op.bindings("X1")
    mask = op.scalar("Mask", np.int32)
    if mask.scalar is not None:
        return bindings[mask.scalar]
    choices = [binding.tensor for binding in bindings]
    # A variable that one side never sets is exported as a scalar of some type.
    model = max(choices, key=lambda value: (not _is_scalar(value), _is_declared_as(op, value)))
    choices = [_like(b, value, model) for value in choices]
    choices = [_stand_in(b, model.type) if _is_scalar(v) and _form(v) != _form(model) else v for v in choices]

    def choose(position: int) -> Sequence[Value]:
        if position == len(choices) - 1:
            return [choices[position]]
        return b.branch(b.binary("equal", mask, position), lambda: [choices[position]], lambda: choose(position + 1))

    return choose(0)[0]


def _is_declared_as(op: Operation, value: Value) -> bool:
    declared = op.declared()
    return declared is not None and _form(value) == (declared.dtype, len(declared.shape))


class _Unset(Exception):
    """A loop turned out to write variables that hold nothing of the right kind before it."""

    def __init__(self, kinds: dict[str, Any]) -> None:
        self.kinds = kinds


@converts("while", pir="while(0)")
def while_loop(b: GraphBuilder, op: Operation) -> None:
    translation, scope = op.translation, op.translation.scope
    [block], [condition_name] = op.operator.blocks, reads_of(op.operator)
    names, read_first = _lasting(op), _carried_in(op)
    scope.update({name: translation.lookup(name) for name in names if name in read_first})

    def body(*values: Value) -> list[Value]:
        given = {name: _keeping_lod(value, scope[name]) for name, value in zip(carried, values)}
        going, *after = (binding.tensor for binding in _run(translation, block, [condition_name, *names], given))
        unset = {
            name: value.type
            for name, value in zip(names, after)
            if name not in read_first and (name not in given or _form(given[name].value) != _form(value))
        }
        if unset:
            raise _Unset(unset)
        return [_condition(b, going), *(_like(b, value, before) for value, before in zip(after, values))]

    first_condition = _condition(b, translation.lookup(condition_name).tensor)
    for _ in range(2):
        carried = [name for name in names if name in scope]
        try:
            results = b.loop(first_condition, [scope[name].tensor for name in carried], body)
        except _Unset as unset:
            scope.update({name: Binding(_stand_in(b, kind)) for name, kind in unset.kinds.items()})
        else:
            return scope.update({name: _keeping_lod(value, scope[name]) for name, value in zip(names, results)})
    raise ModelError("a variable changes its type or rank from one step to the next")


@converts("assert", pir="assert(Cond)")
def assertion(b: GraphBuilder, op: Operation) -> None:
    b.require(op.size("Cond"), "an assertion in the model failed")
