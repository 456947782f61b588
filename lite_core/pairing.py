"""Which outputs of a model feed which inputs of its next call."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from lite_core.errors import InputError
from lite_core.graph import Signature
from lite_core.runtime.feeds import listing
from lite_core.spelling import did_you_mean

_Words = tuple[str, ...]

_EARLIER = {"past", "prev", "previous", "old", "init", "initial"}
_LATER = {"present", "new", "next"}
# These also mark ordinary results, as in "input_1" and "output_1", so they count only beside a word for state.
_EARLIER_IF_STATE = {"in", "input"}
_LATER_IF_STATE = {"n", "out", "output", "final", "updated", "r", "y"}
_STATE = {"state", "states", "cache", "caches", "hidden", "cell", "h", "c", "mem", "memory"}
_OF_ANOTHER_MODEL = {"encoder", "cross"}
_ADVICE = 'Give the pairs as state={"input name": "output name"}'


def paired(state: str | Mapping[str, str], inputs: Sequence[Signature], outputs: Sequence[Signature]) -> dict[str, str]:
    """The name of each input that is state, with that of its output, in the model's order."""
    if isinstance(state, str) and state == "auto":
        state = _by_convention(inputs, outputs)
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for pair in state.items() for name in pair):
        raise InputError(f'state is "auto" or a dictionary from input names to output names, not {state!r}')
    takes, gives = ({port.name: port for port in ports} for ports in (inputs, outputs))
    for before, after in state.items():
        for name, ports, role in ((before, takes, "inputs"), (after, gives, "outputs")):
            if name not in ports:
                advice = did_you_mean(name, ports)
                raise InputError(f'state: "{name}" is not one of the model\'s {role}: {listing(ports)}.{advice}')
        if takes[before].lod_level or gives[after].lod_level:
            raise InputError(f'state: "{before}" or "{after}" has a LoD, which state cannot have')
        if not _fits(takes[before], gives[after]):
            raise InputError(f"state: output {_shown(gives[after])} cannot feed input {_shown(takes[before])}")
    return {name: state[name] for name in takes if name in state}


def _by_convention(inputs: Sequence[Signature], outputs: Sequence[Signature]) -> dict[str, str]:
    by_stem: dict[_Words, list[str]] = defaultdict(list)
    for port in outputs:
        words = _words(port.name)
        for i, word in enumerate(words):
            stem = words[:i] + words[i + 1 :]
            if word in _LATER or (word in _LATER_IF_STATE and not _STATE.isdisjoint(stem)):
                by_stem[stem].append(port.name)
                by_stem[*stem, "0"] += [port.name] * (word == "n")  # h0 and hn
    matches = {}
    for port in inputs:
        words = _words(port.name)
        marks = _EARLIER if _STATE.isdisjoint(words) else _EARLIER | _EARLIER_IF_STATE
        stems = [words, *(words[:i] + words[i + 1 :] for i, word in enumerate(words) if word in marks)]
        found = dict.fromkeys(name for stem in stems if stem or "past" in words for name in by_stem.get(stem, ()))
        if found or ("past" in words and _OF_ANOTHER_MODEL.isdisjoint(words)):
            matches[port] = list(found)
    uses = Counter(name for names in matches.values() for name in names)
    unclear = {port: names for port, names in matches.items() if len(names) != 1 or uses[names[0]] > 1}
    if matches and not unclear:
        return {port.name: names[0] for port, names in matches.items()}
    taken = {names[0] for port, names in matches.items() if port not in unclear}
    lines = []
    for port, names in (unclear or {port: [] for port in inputs}).items():
        candidates = names or [other.name for other in outputs if other.name not in taken and _fits(port, other)]
        lines.append(f"  {_shown(port)}: {listing(candidates)}")
    problem = "the names do not tell which outputs feed these inputs" if unclear else "no names mark any state"
    raise InputError("\n".join([f'state="auto": {problem}. The candidates are', *lines, _ADVICE]))


def _words(name: str) -> _Words:
    """The words of a name in any style. "past_key_values" is one, since its output is called just "present"."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()
    words = re.sub(r"\b(past|present) key values?\b", r"\1", words)
    return tuple(re.sub(r"\b([hc]|state)n\b", r"\1 n", words).split())


def _fits(before: Signature, after: Signature) -> bool:
    if before.dtype != after.dtype:
        return False
    if before.is_hint or not (before.has_rank and after.has_rank):
        return True
    fixed = [(a, b) for a, b in zip(before.shape, after.shape) if isinstance(a, int) and isinstance(b, int)]
    return len(before.shape) == len(after.shape) and all(a == b for a, b in fixed)


def _shown(port: Signature) -> str:
    return f'"{port.name}" ({port.dtype}[{",".join(map(str, port.shape))}])'
