"""Suggesting the name that was meant."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

TYPO = 0.75
"""The similarity from which a name is taken for a slip of the hand, and not for a name in its own right."""


def nearest(name: str, known: Iterable[str], similarity: float = 0.6) -> str | None:
    """Case does not count. Nor does the order of letters, since a swap leaves little in common in a short name."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(known)}
    swapped = [lower for lower in by_lower if sorted(lower) == sorted(name.lower())]
    matches = difflib.get_close_matches(name.lower(), swapped or by_lower, 1, 0 if swapped else similarity)
    return by_lower[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question to append to a message, with a space before it. It is empty if no name is near."""
    return "" if (meant := nearest(name, known)) is None else f' Did you mean "{meant}"?'
