"""Integer expressions over open axes.

Expressions are interned and kept in a simple normal form, so sizes that simplify alike are
the same object, and a reshape's `-1` cancels down to a static channel count where there is one.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, SupportsIndex, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from lite_core.errors import LimitError, ShapeError

active_tracer: ContextVar[Callable[[Size], bool] | None] = ContextVar("active_tracer", default=None)
"""While kernels record, answers a comparison for the shape at hand and keeps it as a guard."""

LARGEST = 2**128
_MOST_FACTORS = 256
_MOST_MEMOISED = 1 << 14  # enough for one pass over thousands of layers that all differ in shape
# Simplifying stops at these bounds, so that a step of arithmetic costs the same however large the model is.
_MOST_OPERANDS = 32
_MOST_COMPARISONS = 8
_LARGEST_MERGED_DIVISOR = 2**32

_SERIAL = operator.attrgetter("serial")
_serials = itertools.count()
_interned: WeakValueDictionary[tuple[object, ...], Size] = WeakValueDictionary()
_memos: list[Any] = []

_Function = TypeVar("_Function", bound=Callable[..., Any])


def memoised(function: _Function, most: int = _MOST_MEMOISED) -> _Function:
    """Cache recent results. Every pass infers the same few shapes again, which would dominate a model's load time."""
    _memos.append(functools.lru_cache(maxsize=most, typed=True)(function))
    return _memos[-1]


def clear_memos() -> None:
    """Empty the caches of `memoised`, which would keep the sizes of a released graph alive."""
    for function in _memos:
        function.cache_clear()


class Size:
    """An integer that is known only when a call arrives.

    Arithmetic builds an expression. While a kernel records, a comparison answers for the shape at hand
    and leaves a guard. Elsewhere `==` means "equal for every shape", and ordering raises unless it is
    the same for every shape.
    """

    __slots__ = (
        *("__weakref__", "kind", "args", "operands", "numbers", "low", "high", "name", "serial", "depth"),
        *("bits", "is_range_checked", "may_be_huge", "symbols"),
    )

    def __init__(self, kind: str, args: tuple[Dim, ...], low: float, high: float, name: str = "") -> None:
        self.kind, self.low, self.high, self.name = kind, low, high, name
        self.args = args  # for a sum: constant, coefficient, term, coefficient, term, ...
        self.operands: tuple[Size, ...] = tuple([arg for arg in args if isinstance(arg, Size)])
        self.numbers = tuple([arg for arg in args if isinstance(arg, int)])
        self.serial = next(_serials)  # operands are always older, so this is a topological order
        self.depth: int = 1 + max([operand.depth for operand in self.operands], default=0)
        bits = _most_bits(kind, args)
        self.is_range_checked = bits > 8 * LARGEST.bit_length()
        """Whether its value is checked against `LARGEST`. Repeated squaring could otherwise stall the process."""
        self.bits: int = LARGEST.bit_length() if self.is_range_checked else bits
        self.may_be_huge: bool = kind in ("product", "float") or any(
            abs(arg) > 256 if isinstance(arg, int) else arg.may_be_huge for arg in args
        )
        """Whether it may be far larger than any axis."""
        self.symbols = _few_symbols(self.operands)
        """The symbols in its operands, which spares a walk down a deep expression. None if they are many."""

    def __add__(self, other: Dim) -> Dim:
        return _combine(self, _dim(other), 1)

    def __sub__(self, other: Dim) -> Dim:
        return _combine(self, _dim(other), -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _combine(_dim(other), self, -1)

    def __neg__(self) -> Dim:
        return _combine(0, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, _dim(other))

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, _dim(other))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(_dim(other), self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if active_tracer.get() is None or not isinstance(other, Size | int | SupportsIndex):
            return False
        return _decide(equal(self, _dim(other)))

    def __bool__(self) -> bool:
        return not _decide(equal(self, 0))

    def __lt__(self, other: Dim) -> bool:
        return _decide(less(self, other))

    def __gt__(self, other: Dim) -> bool:
        return _decide(less(other, self))

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __repr__(self) -> str:
        return _show(self, depth=3)


Dim: TypeAlias = int | Size


def symbol(name: str, *, signed: bool = False) -> Size:
    """A new open size, unrelated to any other. Only a `signed` one may be negative."""
    return Size("symbol", (), -math.inf if signed else 0, math.inf, name)


def size_from_parts(kind: str, args: tuple[Dim, ...], low: float, high: float, name: str) -> Size:
    """A size that was written down by its attributes. Those of one graph must be made in their first order."""
    return _intern(kind, args, low, high) if args else Size(kind, args, low, high, name)


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are equal for every shape. Unlike `==` while recording, this leaves no guard."""
    return a is b or (not isinstance(a, Size) and not isinstance(b, Size) and a == b)


def less(a: Dim, b: Dim) -> Dim:
    """1 where `a < b`, else 0, without a guard."""
    return int(a < b) if type(a) is type(b) is int else _less(_dim(a), _dim(b))


@memoised
def _less(a: Dim, b: Dim) -> Dim:
    gap = b - a
    low, high = _bounds(gap)
    if low > 0 or high <= 0:
        return int(low > 0)
    return _intern("positive", (gap,), 0, 1)


def equal(a: Dim, b: Dim) -> Dim:
    """1 where `a == b`, else 0, without a guard."""
    return int(a == b) if type(a) is type(b) is int else _equal(_dim(a), _dim(b))


@memoised
def _equal(a: Dim, b: Dim) -> Dim:
    gap = a - b
    low, high = _bounds(gap)
    if isinstance(gap, int) or low > 0 or high < 0:
        return int(low == high == 0)
    return _intern("zero", (gap,), 0, 1)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    """One of two sizes, without a guard."""
    condition, if_true, if_false = _dim(condition), _dim(if_true), _dim(if_false)
    if isinstance(condition, int):
        return if_true if condition else if_false
    if same(if_true, if_false):
        return if_true
    lows, highs = zip(_bounds(if_true), _bounds(if_false))
    return _intern("select", (condition, if_true, if_false), min(lows), max(highs))


def maximum(*sizes: Dim) -> Dim:
    """The largest size, without a guard."""
    return _extreme("max", sizes)


def minimum(*sizes: Dim) -> Dim:
    """The smallest size, without a guard."""
    return _extreme("min", sizes)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The length that two axes broadcast to, given that they can."""
    if isinstance(a, int):
        return b if a == 1 else a
    if isinstance(b, int):
        return a if b == 1 else b
    # A position table sliced to a sequence has min(rows, length) rows, which broadcast only if they are the length.
    for whole, cut in ((a, b), (b, a)):
        if cut.kind == "min" and cut.args[-1] is whole and len(cut.args) == 2 and _bounds(cut.args[0])[0] > 1:
            return whole
    nests = (s.operands if s.kind == "broadcast" and len(s.operands) < _MOST_OPERANDS else [s] for s in (a, b))
    parts = _ordered({part for nest in nests for part in nest})
    return parts[0] if len(parts) == 1 else _intern("broadcast", parts, min(a.low, b.low), max(a.high, b.high))


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def round_up(a: Dim, multiple: Dim) -> Dim:
    return ceil_div(a, multiple) * multiple


def as_float(size: Dim, digits: int = 24) -> Dim:
    """The nearest integer with `digits` significant bits: 24 for a float32, 53 for a float64.

    A small multiple of an axis keeps its simple form, which is exact in float32 for axes of up to two million.
    """
    if not isinstance(size, Size):
        return round_to_digits(int(size), digits)
    constant, terms = _terms(size)
    common = math.gcd(constant, *terms.values())
    twos = common & -common
    is_small = sum(map(abs, terms.values())) <= 8 * twos and abs(constant) <= twos << 16
    if is_small and not any(term.may_be_huge for term in terms):
        return size
    return _intern("float", (size, digits), 0 if size.low >= 0 else -math.inf, math.inf)


def round_to_digits(value: int, digits: int) -> int:
    """Round to this many significant bits, with ties to even."""
    spare = value.bit_length() - digits
    if spare <= 0:
        return value
    return (value + (1 << spare - 1) - 1 + (value >> spare & 1)) >> spare << spare


def within_limit(value: int) -> int:
    if abs(value) > LARGEST:
        raise LimitError("arithmetic on sizes gives a number above 2^128")
    return value


def _most_bits(kind: str, args: tuple[Dim, ...]) -> int:
    bits = [arg.bit_length() if isinstance(arg, int) else arg.bits for arg in args]
    if kind == "sum":
        return max(bits[0], max(bits[1::2]) + max(bits[2::2])) + len(args).bit_length()
    return sum(bits) if kind == "product" else max(bits, default=64)


def _few_symbols(operands: Iterable[Size]) -> frozenset[Size] | None:
    found: frozenset[Size] = frozenset()
    for operand in operands:
        if (own := operand.symbols if operand.args else frozenset([operand])) is None:
            return None
        found = own if own >= found else found | own
    return found if len(found) <= _MOST_OPERANDS else None


def _dim(value: SupportsIndex | Size) -> Dim:
    return value if type(value) is int or isinstance(value, Size) else int(operator.index(value))


def _decide(condition: Dim) -> bool:
    if isinstance(condition, int):
        return bool(condition)
    decide = active_tracer.get()
    if decide is None:
        raise ShapeError(f"this needs to know at load whether {condition}, which depends on the input")
    return decide(condition)


def _bounds(size: Dim) -> tuple[float, float]:
    return (size, size) if isinstance(size, int) else (size.low, size.high)


def _ordered(sizes: Iterable[Size]) -> tuple[Size, ...]:
    return tuple(sorted(sizes, key=_SERIAL))


def _intern(kind: str, args: tuple[Dim, ...], low: float, high: float) -> Size:
    key = (kind, *[arg if isinstance(arg, int) else (arg.serial,) for arg in args])  # comparing sizes leaves guards
    size = _interned.get(key)
    if size is None:
        low = min(low, LARGEST) if low >= -LARGEST else -math.inf
        high = max(high, -LARGEST) if high <= LARGEST else math.inf
        size = _interned[key] = Size(kind, args, low, high)
    return size


def _terms(size: Dim) -> tuple[int, dict[Size, int]]:
    if isinstance(size, int):
        return size, {}
    if size.kind != "sum":
        return 0, {size: 1}
    return size.numbers[0], dict(zip(size.operands, size.numbers[1:]))


def _sum(constant: int, terms: dict[Size, int]) -> Dim:
    present = _ordered(term for term, coefficient in terms.items() if coefficient)
    if not present:
        return constant
    if not constant and len(present) == 1 and terms[present[0]] == 1:
        return present[0]
    args: list[Dim] = [within_limit(constant)]
    low: float = constant
    high: float = constant
    for term in present:
        coefficient = within_limit(terms[term])
        args += coefficient, term
        low += coefficient * (term.low if coefficient > 0 else term.high)
        high += coefficient * (term.high if coefficient > 0 else term.low)
    return _intern("sum", tuple(args), low, high)


def _combined_terms(a: Dim, b: Dim, times: int) -> tuple[int, dict[Size, int]]:
    (a_constant, terms), (b_constant, b_terms) = _terms(a), _terms(b)
    for term, coefficient in b_terms.items():
        terms[term] = terms.get(term, 0) + times * coefficient
    return a_constant + times * b_constant, terms


@memoised
def _combine(a: Dim, b: Dim, times: int) -> Dim:
    """a + times * b"""
    constant, terms = _combined_terms(a, b, times)
    if len(terms) > _MOST_OPERANDS and sum(map(bool, terms.values())) > _MOST_OPERANDS:
        common, [inner] = _factorise(_sum(0, terms))
        terms = {_intern("group", (inner,), inner.low, inner.high): common}  # one term, as if in brackets
    return _sum(constant, terms)


def _factorise(size: Dim) -> tuple[int, list[Size]]:
    if isinstance(size, int):
        return size, []
    constant, terms = _terms(size)
    common = math.gcd(constant, *terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
    rest = size if common == 1 else _sum(constant // common, {t: c // common for t, c in terms.items()})
    assert isinstance(rest, Size)
    return common, list(rest.operands) if rest.kind == "product" else [rest]


def _product(coefficient: int, factors: list[Size]) -> Dim:
    if not factors or not coefficient:
        return coefficient
    if len(factors) > _MOST_FACTORS:  # each squaring doubles them
        raise LimitError(f"a size is the product of more than {_MOST_FACTORS} open sizes")
    product = factors[0]
    if len(factors) > 1:
        low = 0 if all(factor.low >= 0 for factor in factors) else -math.inf
        product = _intern("product", _ordered(factors), low, math.inf)
    return product if coefficient == 1 else _combine(0, product, coefficient)


@memoised
def _multiply(a: Dim, b: Dim) -> Dim:
    (a_scale, a_factors), (b_scale, b_factors) = _factorise(a), _factorise(b)
    return _product(a_scale * b_scale, a_factors + b_factors)


@memoised
def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Size):
        (a_scale, above), (b_scale, below) = _factorise(a), _factorise(b)
        kept = []
        for factor in below:
            twin = next((i for i, other in enumerate(above) if other is factor), None)
            if twin is None:
                kept.append(factor)
            else:
                del above[twin]
        common = math.gcd(a_scale, b_scale)
        a, b = _product(a_scale // common, above), _product(b_scale // common, kept)
    if isinstance(b, int):
        return _divide_by_constant(a, b)
    low = 0 if min(_bounds(a)[0], b.low) >= 0 else -math.inf
    return 0 if same(a, 0) else _intern("floordiv", (a, b), low, math.inf)


def _divide_by_constant(a: Dim, divisor: int) -> Dim:
    if divisor == 0:
        raise ShapeError("a size is divided by zero")
    if divisor < 0:
        a, divisor = -a, -divisor
    constant, terms = _terms(a)
    whole = _sum(constant // divisor, {term: c // divisor for term, c in terms.items() if c % divisor == 0})
    terms = {term: c for term, c in terms.items() if c % divisor}
    if not terms:
        return whole
    common = math.gcd(divisor, *terms.values())
    constant, divisor = constant % divisor // common, divisor // common
    terms = {term: c // common for term, c in terms.items()}
    (first, coefficient), *others = terms.items()
    inner = first.args[1] if first.kind == "floordiv" and coefficient == 1 and not others else None
    if isinstance(inner, int) and inner * divisor <= _LARGEST_MERGED_DIVISOR:
        return whole + (first.args[0] + constant * inner) // (inner * divisor)
    rest = _sum(constant, terms)
    low, high = (bound if math.isinf(bound) else bound // divisor for bound in _bounds(rest))
    return whole + _intern("floordiv", (rest, divisor), low, high)


def _extreme(kind: str, sizes: Iterable[Dim]) -> Dim:
    pick = max if kind == "max" else min

    def beats(a: Dim, b: Dim) -> bool:
        constant, terms = _combined_terms(a, b, -1) if kind == "max" else _combined_terms(b, a, -1)
        return constant + sum(c * (term.low if c > 0 else term.high) for term, c in terms.items() if c) >= 0

    kept: list[Dim] = []
    for size in dict.fromkeys(map(_dim, sizes)):
        recent = kept[-_MOST_COMPARISONS:]
        if not any(beats(other, size) for other in recent):
            kept[-_MOST_COMPARISONS:] = [other for other in recent if not beats(size, other)] + [size]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(_bounds, kept))
    kept.sort(key=lambda size: -1 if isinstance(size, int) else size.serial)
    return _intern(kind, tuple(kept), pick(lows), pick(highs))


def _show(size: Dim, depth: int) -> str:
    if isinstance(size, int) or size.kind == "symbol":
        return str(size) if isinstance(size, int) else size.name
    if depth == 0:
        return "?"
    parts = [_show(arg, depth - 1) for arg in size.args]
    if size.kind not in ("sum", "product", "floordiv"):
        return f"{size.kind}({','.join(parts)})"
    loose = [isinstance(arg, Size) and arg.kind in ("sum", "floordiv") and depth > 1 for arg in size.args]
    grouped = [f"({part})" if is_loose else part for part, is_loose in zip(parts, loose)]
    if size.kind != "sum":
        return ("*" if size.kind == "product" else "//").join(grouped)
    terms = [bare if c == "1" else f"{c}*{term}" for c, bare, term in zip(parts[1::2], parts[2::2], grouped[2::2])]
    return "+".join(terms + parts[:1] * (parts[0] != "0")).replace("+-", "-")
