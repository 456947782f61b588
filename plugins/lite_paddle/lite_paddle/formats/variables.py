"""Which variables a program's blocks read and write."""

from collections import Counter
from collections.abc import Iterable

from lite_paddle.formats.program import Block, Operator, walk


def reads_of(operator: Operator) -> list[str]:
    """The variables that an operator itself depends on."""
    if operator.blocks:  # its other slots only repeat what the blocks use
        return [name for slot in ("0", "Cond", "Condition") for name in operator.inputs.get(slot, ())]
    return operator.read + operator.written if operator.type == "write_to_array" else operator.read


def count_reads(block: Block) -> Counter[str]:
    return Counter(name for operator in walk(block) for name in reads_of(operator))


def written(blocks: Iterable[Block]) -> list[str]:
    operators = (operator for block in blocks for operator in walk(block) if not operator.blocks)
    return list(dict.fromkeys(name for operator in operators for name in operator.written))


def read_first(block: Block) -> set[str]:
    """The variables that the block may read before it has written them."""
    found: set[str] = set()
    assigned: set[str] = set()
    for operator in block:
        found |= set(reads_of(operator)).union(*map(read_first, operator.blocks)) - assigned
        assigned.update(() if operator.blocks else operator.written)
    return found
