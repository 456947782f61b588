"""Sizes that a program needs only occasionally, so that they are evaluated on demand and not for every shape."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.sizes import Dim
from lite_core.sizes.evaluate import compile_sizes, symbols_of


class LateSizes:
    """The program lists `symbols` among its sizes, and passes their values to `values`. No arena offsets here."""

    def __init__(self, sizes: Sequence[Dim]) -> None:
        self.symbols = list(symbols_of(sizes))
        self._evaluate = compile_sizes(self.symbols, sizes)

    def values(self, of_symbols: Sequence[int]) -> list[int]:
        return self._evaluate(*of_symbols) or []
