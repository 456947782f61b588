"""Evaluating sizes: once by walking the expression, or for every new shape by generated code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from lite_core.sizes.algebra import Dim, Size, active_tracer, memoised, round_to_digits, within_limit

Bindings = dict[Size, int]

_HELPERS: dict[str, object] = {"within_limit": within_limit, "round_to_digits": round_to_digits}
_DEEP = 32  # far deeper than the axes of ordinary networks


def _source(kind: str, args: list[str]) -> str:
    """What each kind of size means, as Python."""
    match kind:
        case "sum":
            terms = [term if c == "1" else f"{c}*{term}" for c, term in zip(args[1::2], args[2::2])]
            return "+".join(terms + args[:1] * (args[0] != "0"))
        case "product" | "group":
            return "*".join(args)
        case "floordiv":  # by zero gives zero, since the check that explains such a shape is evaluated with it
            return "{}//{}".format(*args) if args[1].isdigit() else "{0}//{1} if {1} else 0".format(*args)
        case "max" if len(args) == 2:
            return "{0} if {0}>{1} else {1}".format(*args)
        case "min" if len(args) == 2:
            return "{0} if {0}<{1} else {1}".format(*args)
        case "float":
            return "round_to_digits({},{})".format(*args)
        case "positive":
            return f"1 if {args[0]}>0 else 0"
        case "zero":
            return f"0 if {args[0]} else 1"
        case "select":
            return "{1} if {0} else {2}".format(*args)
        case "broadcast":
            return "".join(f"{part} if {part}!=1 else " for part in args) + "1"
    return f"{kind}({','.join(args)})"


@functools.lru_cache(maxsize=256)
def _operation(kind: str, arity: int) -> Callable[..., int]:
    args = [f"a{i}" for i in range(arity)]
    return eval(f"lambda {','.join(args)}: {_source(kind, args)}", _HELPERS)


def operands_first(roots: Iterable[Dim], done: Container[Size], definitions: Mapping[Size, Dim]) -> Iterator[Size]:
    """What `roots` are built from, operands first. The caller adds each to `done`."""
    stack = [root for root in roots if isinstance(root, Size)]
    while stack:
        size = stack[-1]
        operands = (definitions[size],) if size in definitions else size.args
        waiting = [] if size in done else [o for o in operands if isinstance(o, Size) and o not in done]
        if waiting:
            stack += waiting
        elif stack.pop() not in done:
            yield size


def evaluate(size: Dim, known: Bindings) -> int:
    """The value of one size. `known` holds the symbols, and keeps what is worked out on the way."""
    if isinstance(size, Size) and size.depth > _DEEP and size.symbols is not None:
        known = _shared_bindings(frozenset((symbol, known[symbol]) for symbol in size.symbols))
    return _walk(size, known, {})


def evaluate_knowing(size: Dim, known: Bindings) -> int | None:
    """As `evaluate`, where `known` may hold any parts of the expression. None if it lacks a symbol that is needed."""
    for part in operands_first([size], known, {}):
        if part.kind == "symbol":
            return None
        _walk(part, known, {})
    return _walk(size, known, {})


def _walk(size: Dim, known: Bindings, definitions: Mapping[Size, Dim]) -> int:
    if isinstance(size, int):
        return size
    if size not in known:
        for part in operands_first([size], known, definitions):
            kind, args = ("group", (definitions[part],)) if part in definitions else (part.kind, part.args)
            value = _operation(kind, len(args))(*[arg if isinstance(arg, int) else known[arg] for arg in args])
            known[part] = within_limit(value) if part.is_range_checked else value
    return known[size]


@functools.partial(memoised, most=16)
def _shared_bindings(symbols: frozenset[tuple[Size, int]]) -> Bindings:
    """Deep sizes keep their values here. Otherwise each step of a long chain would walk back to the model's input."""
    return dict(symbols)


def symbols_of(sizes: Iterable[Dim]) -> set[Size]:
    seen: set[Size] = set()
    unseen = list(sizes)
    while unseen:
        if isinstance(size := unseen.pop(), Size) and size not in seen:
            seen.add(size)
            unseen += size.operands if size.symbols is None else size.symbols
    return {size for size in seen if size.kind == "symbol"}


@functools.lru_cache(maxsize=256)
def _fields(kind: type) -> Sequence[Any]:
    return attrs.fields(kind) if attrs.has(kind) else ()


def sizes_in(record: object) -> list[Size]:
    """Every open size in a nest of tuples and attrs records."""
    found = []
    items = [record]
    for item in items:
        kind: type = type(item)
        if isinstance(item, Size):
            found.append(item)
        elif isinstance(item, tuple):
            items += item
        elif kind is not int:
            items += [getattr(item, field.name) for field in _fields(kind)]
    return found


def substitute(record: Any, known: Bindings) -> Any:
    """The same nest of tuples and attrs records, with numbers for its open sizes."""
    return map_sizes(record, lambda size: evaluate(size, known))


def map_sizes(record: Any, function: Callable[[Size], Dim]) -> Any:
    if isinstance(record, Size):
        return function(record)
    if isinstance(record, tuple):
        return getattr(record, "_make", tuple)(
            [map_sizes(item, function) for item in record]
        )  # a named tuple stays one
    kind: type = type(record)
    if fields := [field for field in _fields(kind) if field.init]:
        return attrs.evolve(record, **{f.alias: map_sizes(getattr(record, f.name), function) for f in fields})
    return record


def compile_sizes(
    symbols: Sequence[Size],
    results: Sequence[Dim],
    guards: Mapping[Size, bool] | None = None,
    definitions: Mapping[Size, Dim] | None = None,
    inherited: Iterable[Size] = (),
) -> Callable[..., list[int] | None]:
    """A function from the values of `symbols` to those of `results`, or to None where a guard fails.

    The source holds only numbers and generated names, never text from a model. Where most of it would repeat the
    work of earlier steps, whose sizes are `inherited`, the function walks the expressions instead.
    """
    guards, definitions = guards or {}, definitions or {}

    def interpret(*values: int) -> list[int] | None:
        known = _shared_bindings(frozenset(zip(symbols, values)))
        holds = all(bool(_walk(condition, known, definitions)) == expected for condition, expected in guards.items())
        return [_walk(size, known, definitions) for size in results] if holds else None

    if any(size.depth > _DEEP + len(results) for size in inherited):
        return interpret
    names = {size: f"s{i}" for i, size in enumerate(symbols)}
    variables: dict[str, str] = {}
    lines = [f"def evaluate({','.join(names.values())}):"]

    def name(size: Dim) -> str:
        return names[size] if isinstance(size, Size) else str(int(size))

    def emit(roots: Iterable[Dim]) -> None:
        for size in operands_first(roots, names, definitions):
            if size in definitions:
                names[size] = name(definitions[size])
                continue
            assert size.kind != "symbol", f"{size} has no value"
            source = _source(size.kind, [name(arg) for arg in size.args])
            source = f"within_limit({source})" if size.is_range_checked else source
            if source not in variables:  # the offsets in a model's layers differ as symbols, but not once defined
                variables[source] = f"s{len(names)}"
                lines.append(f" {variables[source]}={source}")
            names[size] = variables[source]

    for condition, expected in guards.items():
        emit([condition])
        lines.append(f" if {'not ' * expected}{name(condition)}: return None")
    emit(results)
    lines.append(f" return [{','.join(map(name, results))}]")
    functions: dict[str, Callable[..., list[int] | None]] = {}
    exec("\n".join(lines), _HELPERS, functions)
    return functions["evaluate"]


@contextmanager
def tracing(known: Bindings) -> Iterator[dict[Size, bool]]:
    """Let comparisons answer for the shape in `known`. Yields the guards: each condition, and its answer."""
    guards: dict[Size, bool] = {}

    def decide(condition: Size) -> bool:
        return guards.setdefault(condition, bool(evaluate(condition, known)))

    token = active_tracer.set(decide)
    try:
        yield guards
    finally:
        active_tracer.reset(token)
