"""Compiling an elementwise chain to the instructions that native/kernels/chain.h runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, same
from lite_core.toolkit.chain import Chain, Literal, Step
from lite_core.toolkit.strided import collapse
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.functions import snippet_function

LAYER_OUTPUT = -1
"""The operand number for the output of the layer whose epilogue the chain is."""

_BYTES = (np.int8, np.uint8)
_FLOATS = (np.float16, np.float32)
_FLOAT32, _BOOL = np.dtype(np.float32), np.dtype(np.bool_)
_LONG_BLOCK, _LEAST_ROW = 1 << 15, 512
_COMPARISONS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
_DIVISIONS = ("elementwise_div", "elementwise_floordiv", "elementwise_mod", "elementwise_fmod")

Operand = tuple[View, Sequence[Dim], Sequence[Dim]]
"""A tensor, the shape of the result, and the strides that read the tensor in that shape."""


def compile_chain(chain: Chain, operands: Sequence[Operand | None], out: View | None) -> Record:
    """For a layer's chain, `out` and the operand that holds the layer's result are None."""
    listed: list[Record] = []
    positions = []
    for operand in operands:
        positions.append(LAYER_OUTPUT if operand is None else len(listed))
        if operand is not None:
            listed.append({"data": operand[0], "axes": list(zip(*collapse(*operand[1:])))})
    assembler = _Assembler(chain, positions)
    assembler.run(LAYER_OUTPUT if out is None else len(listed))
    operand_records = listed if out is None else [*listed, {"data": out}]
    row = _row_in_place(chain, listed)
    return {
        "instructions": assembler.instructions,
        "operands": operand_records,
        "registers": assembler.registers,
        "block": assembler.block if row is None else _LONG_BLOCK,
        "row": row or 0,
        "is_all_floats": assembler.is_all_floats,
    }


def _row_in_place(chain: Chain, operands: Sequence[Record]) -> int | None:
    """For how many elements at a time one instruction reads the operands and writes the result where they lie.

    That is 0 for all of them, and None if a buffer must come between.
    """
    step, *later = chain.steps
    dtypes = {*chain.register_dtypes, *(arg.dtype for arg in step.args if isinstance(arg, Literal))}
    makes_masks = step.op not in ("cast", *_COMPARISONS) and dtypes >= {_BOOL, _FLOAT32}
    goes_by_int32 = step.dtype == np.int64 and (step.op in _DIVISIONS or _FLOAT32 in dtypes)
    if later or np.dtype(np.float16) in dtypes or makes_masks or goes_by_int32:
        return None
    if not all(same(stride := operand["axes"][-1][1], 1) or same(stride, 0) for operand in operands):
        return None
    rows = [axes[-1][0] for operand in operands if len(axes := operand["axes"]) > 1]
    return min(rows, default=0) if all(isinstance(row, int) and row >= _LEAST_ROW for row in rows) else None


def _with_multiply_adds(chain: Chain) -> dict[int, Step]:
    """The steps by register, with each float32 product that only a sum reads merged into a multiply-add."""
    steps = dict(enumerate(chain.steps, len(chain.inputs)))
    uses = Counter(arg for step in chain.steps for arg in step.args if isinstance(arg, int))
    for register, step in list(steps.items()):
        if step.op == "elementwise_add" and step.dtype == np.float32:
            for product, addend in (step.args, step.args[::-1]):
                if isinstance(product, int) and product in steps and uses[product] == 1:  # noqa: SIM102
                    if steps[product].op == "elementwise_mul":
                        steps[register] = Step("multiply_add", (*steps.pop(product).args, addend), step.dtype)
                        break
    return steps


def _bits(literal: Literal) -> int:
    """The bits of a literal, in the type that the C kernels' registers use for it."""
    held = np.float64 if literal.dtype == np.float64 else np.float32 if literal.dtype.kind == "f" else np.int64
    with np.errstate(all="ignore"):
        value = np.array(literal.value, literal.dtype).astype(held)
    return int(value.view(f"i{value.itemsize}"))


class _Assembler:
    """A boolean is held as a byte. But vector code on floats makes and reads a mask instead: the float 0 or 1."""

    def __init__(self, chain: Chain, positions: Sequence[int]) -> None:
        self.instructions: list[tuple[int, ...]] = []
        self.registers = 0
        self.is_all_floats = True
        self._widest = 1
        self._steps = _with_multiply_adds(chain)
        self._dtypes = chain.register_dtypes
        self._positions = positions
        self._free: list[int] = []
        self._held: dict[int, int] = {}
        self._masks: set[int] = set()

    @property
    def block(self) -> int:
        """Long blocks spread the cost of each instruction, as long as the registers stay in L1."""
        return max(512, (4096 if self.registers <= 3 else 2048) // self._widest)

    def run(self, out: int) -> None:
        """Emit every step, and store the result in operand `out`."""
        stored = self._take_last_cast() or self._dtypes[-1]
        last_use = {arg: name for name, step in self._steps.items() for arg in step.args if isinstance(arg, int)}
        for name, step in self._steps.items():
            if (arg := self._widened_input(step)) is not None:
                kind = self._dtypes[arg]
                loaded = f"{kind}_as_float" if kind in _BYTES else kind
                self._held[name] = self.emit("load", loaded, immediate=self._positions[arg])
                continue
            dtype, takes_masks = self._operand_type(step)
            sources = [self._source(arg, takes_masks) for arg in step.args]
            op = step.op.removeprefix("elementwise_")
            if op == "cast":
                self._held[name] = self.emit(op, step.dtype, sources, enum_value("type", dtype))
            elif step.snippet:
                self._held[name] = self.emit("call", dtype, sources, snippet_function(step.snippet).address)
            elif takes_masks and op in _COMPARISONS and name not in last_use:
                self._held[name] = self.emit(op, dtype, sources, immediate=1)
            else:
                self._held[name] = self.emit(op, dtype, sources)
                if takes_masks and step.dtype == _BOOL:
                    self._masks.add(name)
            # Freed only now: a result may be wider than its sources, so it must not overwrite them.
            kept = [self._held[arg] for arg in step.args if isinstance(arg, int) and last_use[arg] != name]
            spent = [*sources, *(self._held[arg] for arg in step.args if isinstance(arg, int))]
            self._free += dict.fromkeys(register for register in spent if register not in kept)
        self.emit("store", stored, [self._source(max(self._steps), False)], out)

    def _operand_type(self, step: Step) -> tuple[np.dtype, bool]:
        """The type of the registers that the step reads, and whether it reads booleans as masks."""
        last = step.args[-1]
        dtype = self._dtypes[last] if isinstance(last, int) else last.dtype
        if (step.op == "cast" or step.op.startswith("logical_")) and self._masks.issuperset(step.args):
            dtype = _FLOAT32
        return dtype, dtype in _FLOATS

    def _widened_input(self, step: Step) -> int | None:
        """The input, if the step casts one of bytes or float16 to float32. It can be loaded as such."""
        arg = step.args[0] if step.op == "cast" and step.dtype == np.float32 else None
        if not isinstance(arg, int) or arg >= len(self._positions):
            return None
        return arg if self._dtypes[arg] in (*_BYTES, np.float16) else None

    def _take_last_cast(self) -> str | None:
        """If the chain ends by clipping float32 and casting it to bytes, the type for a store that does that cast."""
        *earlier, last = self._steps
        cast, clip = self._steps[last], self._steps[earlier[-1]] if earlier else None
        if cast.op != "cast" or cast.dtype not in _BYTES or clip is None or cast.args != (earlier[-1],):
            return None
        is_clip = clip.op == "clip" and clip.dtype == np.float32
        if not is_clip or not all(isinstance(bound, Literal) and abs(bound.value) <= 255 for bound in clip.args[1:]):
            return None
        return f"{self._steps.pop(last).dtype}_as_float"

    def emit(self, op: str, dtype: np.dtype | str, sources: Sequence[int] = (), immediate: int = 0) -> int:
        if not self._free:
            self._free.append(self.registers)
            self.registers += 1
        target = self._free.pop()
        is_float = isinstance(dtype, str) or dtype in _FLOATS
        self.is_all_floats &= is_float
        self._widest = max(self._widest, 4 if is_float else np.dtype(dtype).itemsize)
        a, b, c = [*sources, *[sources[-1] if sources else 0] * 3][:3]
        self.instructions.append((enum_value("op", op), enum_value("type", dtype), target, a, b, c, immediate))
        return target

    def _source(self, arg: int | Literal, takes_masks: bool) -> int:
        if isinstance(arg, Literal):
            literal = Literal(arg.value, _FLOAT32) if takes_masks and arg.dtype == _BOOL else arg
            return self.emit("constant", literal.dtype, immediate=_bits(literal))
        if arg not in self._held:
            self._held[arg] = self.emit("load", self._dtypes[arg], immediate=self._positions[arg])
        if self._dtypes[arg] != _BOOL or takes_masks == (arg in self._masks):
            return self._held[arg]
        source, goal = (_BOOL, _FLOAT32) if takes_masks else (_FLOAT32, _BOOL)
        return self.emit("cast", goal, [self._held[arg]], enum_value("type", source))
