"""Undoing what Paddle-Lite does to variables: it copies them between devices, numbers them, and reuses their names."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from lite_core import UnsupportedError
from lite_paddle.formats.nb.writing import Writer, only, operator, rewritten
from lite_paddle.formats.program import Block, Operator, Slots, walk

# Every value keeps the type that it had in the original model, so a change of precision is a copy too.
# A layer that takes int8 says itself how its input is quantised.
_COPIES = ("io_copy", "io_copy_once", "layout", "layout_once", "calib", "calib_once")
_PIXELS = 1  # the `process_type` of a copy that takes or gives an image of bytes
_VERSION = re.compile(r"__Mangled_\d+$")


def with_own_names(writer: Writer, block: Block) -> Block:
    """With copies as `assign`, and with a name for each value that stays within one block."""
    block = rewritten(block, _Copies(writer).rewrite)
    mentions = Counter(name for inner in _blocks(block) for name in {n for op in inner for n in op.read + op.written})
    writes = Counter(name for op in walk(block) for name in op.written)
    arrays = {name for name, variable in writer.variables.items() if variable.is_array}
    reused = {name for name, count in writes.items() if count > 1 and mentions[name] == 1} - arrays - {*writer.weights}
    return _renamed(writer, block, reused)


def _blocks(block: Block) -> Iterator[Block]:
    yield block
    for op in walk(block):
        yield from op.blocks


def _mapped(slots: Slots, rename: Callable[[str], str]) -> Slots:
    return {slot: tuple(map(rename, names)) for slot, names in slots.items()}


def _renamed(writer: Writer, block: Block, reused: set[str]) -> Block:
    """A reused name's declaration fits only one of its values, and an output that Lite skips must not leave another."""
    latest: dict[str, str] = {}

    def rewrite(op: Operator) -> list[Operator]:
        inputs = _mapped(op.inputs, lambda name: latest.get(name, name))
        latest.update({name: writer.name(name) for name in op.written if name in reused and op.type != "feed"})
        return [op._replace(inputs=inputs, outputs=_mapped(op.outputs, lambda name: latest.get(name, name)))]

    return rewritten(block, rewrite)


class _Copies:
    """Besides the copies, 2.10 and 2.11 give each write in a loop its own variable, which `write_back` copies back."""

    def __init__(self, writer: Writer) -> None:
        self._variables = writer.variables
        self._stored = {name: name for name in writer.weights}
        self._assigned = set(writer.weights)

    def rewrite(self, op: Operator) -> Iterator[Operator]:
        op = op._replace(inputs=self._plain(op.inputs), outputs=self._plain(op.outputs))
        if op.type in _COPIES:
            yield from self._copy(op)
        elif op.type == "write_back":
            yield from (operator("assign", target, X=source) for source, target in _written_back((op,)))
        elif op.type != "calib_inplace":
            # What follows a block reads the block's own variables, which need their values if it does not run.
            pairs = (pair for inner in op.blocks for pair in _written_back(inner))
            yield from (operator("assign", source, X=target) for source, target in pairs if target in self._assigned)
            yield op
            self._assigned.update(() if op.blocks else op.written)

    def _copy(self, op: Operator) -> Iterator[Operator]:
        if op.attributes.get("process_type") == _PIXELS:
            raise UnsupportedError(f"its {op.type} operators convert images of bytes (process_type=1)")
        [source], [target] = op.read, op.written
        self._assigned.add(target)
        if op.type.endswith("_once") and source in self._stored:
            self._stored[target] = source
        else:
            yield operator("assign", target, X=source)

    def _plain(self, slots: Slots) -> Slots:
        """Without the slots that only order operators, and with one name for each weight and each tensor array."""
        return _mapped({slot: names for slot, names in slots.items() if "FakeAssociated" not in slot}, self._name)

    def _name(self, name: str) -> str:
        is_array = name in self._variables and self._variables[name].is_array
        return _VERSION.sub("", name) if is_array else self._stored.get(name, name)


def _written_back(block: Block) -> Iterator[tuple[str, str]]:
    for op in block:
        if op.type == "write_back" and op.inputs.get("Src_LoDTensor"):
            source, target = only(op, "Src_LoDTensor"), only(op, "Dst_LoDTensor")
            if ".AssociatedVar" not in source:
                yield source, target
