"""The text of each of a recogniser's classes: the blank, the alphabet and then, in most models, a space."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lite_core import InputError, ModelError


def own_classes(characters: Sequence[str], count: int, origin: str) -> list[str]:
    """For an alphabet that was exported with the model, and so is taken to the letter."""
    if count - len(characters) not in (1, 2):
        raise ModelError(_mismatch(origin, len(characters), count))
    return ["", *characters, " "][:count]


def classes_in_file(path: Path, count: int) -> list[str]:
    """One line too many shifts every later class. The space is optional, so the count alone cannot always tell."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")  # splitlines() also splits at characters
    except UnicodeDecodeError:
        raise InputError(f"{path} is not in UTF-8; save it in that encoding") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    while lines and not lines[-1]:
        lines.pop()
    literal = [line.strip(" \t") or line[:1] for line in lines]
    visible = [entry for entry in literal if entry not in ("", " ", "\t")]
    for entries in (visible, [entry for entry in literal if entry]):
        if len(entries) + 2 == count:
            return ["", *entries, " "]
    if len(literal) + 1 != count and len(visible) + 1 != count:
        raise InputError(_mismatch(str(path), len(visible), count))
    repeats = Counter(literal)
    for number, entry in enumerate(literal, 1):
        if len(entry) != 1 or repeats[entry] > 1:
            raise InputError(
                f"{path} fits the recogniser's {count} classes only if it has none for a space, "
                f"and line {number} ({entry[:20]!r}) may be one too many. Remove it, or if it is a class, "
                "give it a character of its own"
            )
    return own_classes(literal, count, str(path))


def _mismatch(origin: str, characters: int, count: int) -> str:
    return (
        f"{origin} has {characters} characters, but the recogniser's {count} classes need {count - 2}, "
        f"or {count - 1} if it has no class for a space"
    )
