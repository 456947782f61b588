"""Fused elementwise chains as kernels: generated code on a GPU, and an interpreter on a CPU device."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from lite_core import ShapeError, TensorType, ops
from lite_core.toolkit.chain import Chain, Literal, Step
from lite_core.toolkit.fusion import MOST_OPERANDS, MOST_STEPS
from lite_opencl.templates import OPENCL, Variant, as_float32, variant

_STORED = ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_COMMON = tuple(map(np.dtype, ("float32", "bool", "int32", "int64")))
_ALL = tuple(map(np.dtype, ("bool", *_STORED)))
_BOOL = np.dtype(bool)
_LITERAL = -1


def type_code(dtype: np.dtype) -> int:
    """The number of the type in operands.cl's `load_number`."""
    return _STORED.index("uint8" if dtype == _BOOL else dtype.name)


def _field(dtype: np.dtype) -> str:
    return "floating" if dtype.kind == "f" else "integer"


def generated(
    chain: Chain, stored: Sequence[np.dtype], axes: int, varying: Sequence[bool] | None
) -> tuple[Variant, list[float]]:
    """A generated kernel, and the constants to pass it. Chains that differ only in those share a kernel.

    `stored` has the types of the inputs' buffers and then the result's. With `varying`, each work-item computes four
    floats, and `varying[i]` is false if input i is broadcast across them.
    """
    literals: list[float] = []

    def spell(literal: Literal) -> str:
        if literal.dtype.kind != "f":
            return OPENCL.literal(literal)
        literals.append(literal.value)
        return f"literals[{len(literals) - 1}]"

    kernel = variant(
        "chain",
        OPENCL.function("chain", chain, spell, "const float *literals"),
        AXES=axes,
        LITERALS=max(len(literals), 1),
        INPUTS_OF_X=", ".join(f"X({i}, {type_code(dtype)}, {_field(dtype)})" for i, dtype in enumerate(stored[:-1])),
        OUT_TYPE=type_code(stored[-1]),
        OUT_FIELD=_field(chain.dtype),
        WIDE=varying is not None,
        VARYING=sum(varies << i for i, varies in enumerate(varying or ())),
    )
    return kernel, literals


def interpreted(chain: Chain, axes: int) -> tuple[Variant, np.ndarray]:
    """The interpreter kernel, and the chain as a table of instructions for it."""
    literals = [arg for step in chain.steps for arg in step.args if isinstance(arg, Literal)]
    used = {*map(_in_register, (*chain.register_dtypes, *(literal.dtype for literal in literals)))}
    used |= {step.dtype for step in chain.steps if step.op == "cast"}
    opcodes, cases = _instructions(_COMMON if used.issubset(_COMMON) else _ALL)
    dtypes, first = chain.register_dtypes, len(chain.inputs)
    rows = [_literal_row(literal) for literal in literals]
    literal_registers = itertools.count(first)
    for step in chain.steps:
        registers = [
            next(literal_registers) if isinstance(arg, Literal) else arg + len(literals) * (arg >= first)
            for arg in step.args
        ]
        operand = last.dtype if isinstance(last := step.args[-1], Literal) else dtypes[last]
        result = step.dtype if step.op == "cast" else _in_register(step.dtype)
        rows.append([opcodes[step.op, _in_register(operand), result], *registers, *[0] * (3 - len(registers))])
    kernel = variant("interpreter", AXES=axes, LITERALS=1, REGISTERS=MOST_OPERANDS + 4 * MOST_STEPS, CASES=cases)
    return kernel, np.array(rows, np.int64)


def _in_register(dtype: np.dtype) -> np.dtype:
    """float16 is only for storage. Nothing but a cast to it rounds."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _literal_row(literal: Literal) -> list[int]:
    if literal.dtype.kind == "f":
        return [_LITERAL, 0, int(np.float32(as_float32(literal.value)).view(np.int32)), 0]
    return [_LITERAL, int(np.array(literal.value, literal.dtype).astype(np.int64)), 0, 0]


@functools.cache
def _instructions(dtypes: tuple[np.dtype, ...]) -> tuple[dict[tuple[str, np.dtype, np.dtype], int], str]:
    """The opcode for each op, operand type and result type, and the C cases that run them.

    Combinations whose code is identical share an opcode.
    """
    opcodes: dict[tuple[str, np.dtype, np.dtype], int] = {}
    bodies: dict[str, int] = {}
    for chain in single_steps(dtypes):
        inputs = enumerate(zip("xyz", chain.inputs))
        loads = [f"const {OPENCL.type(dtype)} r{i} = {name}.{_field(dtype)};" for i, (name, dtype) in inputs]
        store = f"result.{_field(chain.dtype)} = r{len(chain.inputs)};"
        body = " ".join([*loads, *OPENCL.statements(chain), store])
        opcodes[chain.steps[0].op, chain.inputs[-1], chain.dtype] = bodies.setdefault(body, len(bodies))
    return opcodes, " \\\n".join(f"case {opcode}: {{ {body} }} break;" for body, opcode in bodies.items())


def single_steps(dtypes: Sequence[np.dtype]) -> Iterator[Chain]:
    """A chain of one step for every elementwise op on each of these types that it accepts."""

    def one(op: str, inputs: tuple[np.dtype, ...], result: np.dtype) -> Chain:
        return Chain(inputs, (Step(op, tuple(range(len(inputs))), result),))

    for dtype in dtypes:
        yield from (one("cast", (dtype,), other) for other in dtypes)
        yield one("where", (_BOOL, dtype, dtype), dtype)
        if dtype.kind == "f":
            yield one("clip", (dtype,) * 3, dtype)
        for kind, arity in ((ops.UnaryParam, 1), (ops.ElementwiseParam, 2)):
            for op in kind.ops:
                try:
                    yield one(op, (dtype,) * arity, kind(op=op).infer(*[TensorType(dtype, ())] * arity).dtype)
                except ShapeError:
                    continue
