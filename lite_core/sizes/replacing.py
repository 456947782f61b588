"""Putting other sizes in the place of symbols, and simplifying again."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from lite_core.sizes.algebra import Dim, Size, as_float, broadcast, equal, less, maximum, minimum, select
from lite_core.sizes.evaluate import map_sizes, operands_first, sizes_in


def _rebuilt(kind: str, args: list[Any]) -> Dim:
    match kind:
        case "sum":
            return args[0] + sum(coefficient * term for coefficient, term in zip(args[1::2], args[2::2]))
        case "product" | "group":
            return math.prod(args)
        case "floordiv":
            return 0 if args[1] == 0 else args[0] // args[1]
        case "positive":
            return less(0, *args)
        case "zero":
            return equal(args[0], 0)
        case "broadcast":
            return functools.reduce(broadcast, args)
    functions: dict[str, Callable[..., Dim]] = {"max": maximum, "min": minimum, "float": as_float, "select": select}
    return functions[kind](*args)


class Replacer:
    """Call it on a size, or on a nest of tuples and attrs records. One without the symbols is returned as it is."""

    def __init__(self, replacements: Mapping[Size, Dim]) -> None:
        self._known = dict(replacements)

    def __call__(self, record: Any) -> Any:
        known, sizes = self._known, sizes_in(record)
        for size in operands_first(sizes, known, {}):
            if all(known[operand] is operand for operand in size.operands):
                known[size] = size
            else:
                known[size] = _rebuilt(size.kind, [known[a] if isinstance(a, Size) else a for a in size.args])
        return record if all(known[size] is size for size in sizes) else map_sizes(record, known.__getitem__)
