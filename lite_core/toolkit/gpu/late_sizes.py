"""Sizes that a program needs only now and then, and so should not have worked out for every new shape."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.sizes import Dim
from lite_core.sizes.evaluate import compile_sizes, symbols_of


class LateSizes:
    """The program asks for `symbols` among its own sizes instead. None of these may be an offset in the arena."""

    def __init__(self, sizes: Sequence[Dim]) -> None:
        self.symbols = list(symbols_of(sizes))
        self._evaluate = compile_sizes(self.symbols, sizes)

    def values(self, of_symbols: Sequence[int]) -> list[int]:
        return self._evaluate(*of_symbols) or []
