"""Ball arithmetic: float64 values, each with the distance that rounding may put a correct engine from it.

Every op adds a few units in the last place of the model's type, and passes on its operands' radii. So the tolerance
follows each element's own history: it widens where the model itself cancels, and a huge value widens it only for the
elements that depend on that value.
"""

import functools
from typing import NamedTuple

import numpy as np

SINGLE = 8 * float(np.finfo(np.float32).eps)
"""The relative error that one float32 op may add. It leaves room for polynomials and for regrouped constants."""
_HALF = 2 * float(np.finfo(np.float16).eps)
_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)


class Ball(NamedTuple):
    centre: np.ndarray
    """In float64 for a tensor of floats. NaN where the result must be NaN."""
    radius: np.ndarray
    """NaN where the model does not settle the result: after an overflow, say, or for the maximum of a NaN."""
    exact: np.ndarray
    """Where IEEE 754 fixes every bit. A floor or a comparison of such an element has one right answer."""
    dtype: np.dtype
    terms: int = 0
    """The length of the product that the value comes from, if only scales and shifts lie between."""

    @property
    def shape(self):
        return self.centre.shape

    @property
    def firm_radius(self):
        """The radius as a floor or a comparison sees it."""
        return np.where(self.exact, 0, self.radius)


def ball(centre, radius, exact, dtype):
    centre = np.asarray(centre)
    radius, exact = (a if np.shape(a) == centre.shape else np.full(centre.shape, a) for a in (radius, exact))
    return Ball(centre, np.asarray(radius), np.asarray(exact), np.dtype(dtype))


def given(array, dtype=None):
    array = np.asarray(array, dtype)
    return ball(array.astype(np.float64) if array.dtype.kind == "f" else array, 0.0, True, array.dtype)


def moved(move, *xs):
    """The result of an op that only copies elements."""
    return ball(*(move(*(x[field] for x in xs)) for field in range(3)), xs[0].dtype)._replace(terms=xs[0].terms)


def unsettled(x, where):
    if not where.any():
        return x
    centre = np.where(where, np.zeros((), x.centre.dtype), x.centre)
    return ball(centre, np.where(where, np.nan, x.radius), x.exact & ~where, x.dtype)._replace(terms=x.terms)


def rounded(centre, radius, dtype, exact=False, has_nan=None):
    """Adds one op's rounding. `has_nan()` says where an operand is NaN; a NaN that the op itself makes is unsettled.

    A float16 model may keep any intermediate value in float32, so it has float16's digits and float32's range.
    """
    size = np.abs(centre)
    is_ordinary = size.max(initial=0) <= _LARGEST
    relative, least = _HALF if dtype == np.float16 else SINGLE, 2 * float(np.finfo(dtype).smallest_subnormal)
    radius = radius + relative * (size if is_ordinary else np.where(size < np.inf, size, 0)) + least * (size > 0)
    if np.any(exact):
        narrow = centre.astype(dtype)
        exact = exact & (narrow == centre) if dtype == np.float16 else exact
        centre = np.where(exact & np.isfinite(narrow), narrow, centre)
    y = ball(centre, radius, exact, dtype)
    if is_ordinary:
        return y
    overflows = np.isfinite(centre) & np.isinf(centre.astype(np.float32))
    return unsettled(y, overflows | (np.isnan(centre) & ~(has_nan() if has_nan else np.True_)))


def _nan_in(*xs):
    return lambda: functools.reduce(np.logical_or, (np.isnan(x.centre) for x in xs))


def negative(x):
    return x._replace(centre=-x.centre)


def add(a, b):
    centre, radius, exact = a.centre + b.centre, a.radius + b.radius, a.exact & b.exact
    narrow = centre.astype(np.float32)
    centre = np.where(np.isinf(narrow), narrow, centre)  # two masks of the lowest float are still a mask
    if terms := max(a.terms, b.terms):  # a sum that starts from its bias rounds at that size once for each term
        radius = radius + SINGLE * terms**0.5 / 3 * np.where(np.isfinite(centre), np.abs(centre), 0)
    y = rounded(centre, radius, a.dtype, exact, _nan_in(a, b))._replace(terms=terms)
    if a.dtype == np.float16 or not y.exact.any():
        return y
    # A sum that drops half of an operand's digits rounds on purpose, as in x + 12582912 - 12582912.
    smaller = np.minimum(np.abs(a.centre), np.abs(b.centre))
    is_rounding = y.exact & (radius == 0) & (smaller * 4096 < np.abs(centre))
    return y._replace(radius=np.where(is_rounding, 0, y.radius))


def subtract(a, b):
    return add(a, negative(b))


def _product_error(terms):
    return SINGLE * (2 + terms**0.5 / 2)


def _from_product(y, terms):
    """A sum may overflow on the way if its terms are near the largest float, once any scale is in its weights."""
    if not terms:
        return y
    return unsettled(y, (y.radius > _product_error(terms) * _LARGEST / 8) & ~np.isnan(y.centre))._replace(terms=terms)


def multiply(a, b):
    radius = np.abs(a.centre) * b.radius + np.abs(b.centre) * a.radius + a.radius * b.radius
    y = rounded(a.centre * b.centre, radius, a.dtype, a.exact & b.exact, _nan_in(a, b))
    return _from_product(y, max(a.terms, b.terms))


def divide(a, b):
    centre, least = a.centre / b.centre, np.abs(b.centre) - b.radius
    radius = (a.radius + np.abs(centre) * b.radius) / np.where(least > 0, least, np.nan)
    return _from_product(rounded(centre, radius, a.dtype, a.exact & b.exact, _nan_in(a, b)), a.terms)


def _reach(centre, *ends):
    return np.maximum(*(np.where(end == centre, 0, np.abs(end - centre)) for end in ends))


def monotone(function, x, *, is_ieee=False, absolute=0.0):
    """`absolute` is for functions that engines compute to a fixed number of decimals, such as tanh."""
    centre = function(x.centre)
    radius = _reach(centre, function(x.centre - x.radius), function(x.centre + x.radius)) + absolute
    return rounded(centre, radius, x.dtype, x.exact & is_ieee, _nan_in(x))


def extreme(function, a, b):
    """np.maximum or np.minimum, which do not round."""
    centre = function(a.centre, b.centre)
    ends = (function(a.centre + side * a.radius, b.centre + side * b.radius) for side in (-1, 1))
    return ball(centre, _reach(centre, *ends), a.exact & b.exact, a.dtype)


def largest(reduce, x):
    """`reduce` takes maxima. ONNX does not say whether they pass over a NaN."""
    centre = reduce(x.centre)
    radius = _reach(centre, reduce(x.centre - x.radius), reduce(x.centre + x.radius))
    return unsettled(ball(centre, radius, x.exact.all(), x.dtype), np.isnan(centre))


def stepped(function, x):
    """Floor and its kin. An element that is within its radius of a step may land on either side."""
    centre, radius = function(x.centre), x.firm_radius
    radius = _reach(centre, function(x.centre - radius), function(x.centre + radius))
    return ball(centre, radius, radius == 0, x.dtype)


def compared(function, a, b):
    radius = a.firm_radius + b.firm_radius
    is_sure = (radius == 0) | (np.abs(np.subtract(a.centre, b.centre, dtype=np.float64)) > radius)
    is_sure |= _nan_in(a, b)()
    return unsettled(given(function(a.centre, b.centre)), ~is_sure)


def chosen(condition, a, b):
    """Where either may be chosen, the radius has the same room to spare as a rounding's."""
    y = moved(functools.partial(np.where, condition.centre), a, b)
    if condition.exact.all():
        return y
    either = 8 * np.abs(a.centre - b.centre) + a.radius + b.radius
    y = ball(y.centre, np.where(condition.exact, y.radius, either), y.exact & condition.exact, y.dtype)
    return unsettled(y, ~condition.exact & ~np.isfinite(either))


def _are_whole(*xs):
    return all(x.exact.all() and (x.centre == np.rint(x.centre)).all() for x in xs)


def _only_nans(x):
    return np.where(np.isnan(x.centre), np.nan, 1.0)


def summed(total, x, terms, *, is_plain_sum=False):
    """`total` is linear with positive weights, as a mean is. Its terms' errors may all have one sign."""
    size = total(np.abs(x.centre))
    radius = total(x.radius) + SINGLE * (1 + terms**0.5 / 4) * size
    radius = np.where(size * terms < _LARGEST, radius, np.nan)
    exact = is_plain_sum and _are_whole(x) and size < 2**24
    return rounded(total(x.centre), radius, x.dtype, exact, lambda: np.isnan(total(_only_nans(x))))


def product(contract, a, b, terms, *, noise=0.0, is_plain_sum=False):
    """A convolution or a matrix product. `noise` is a further error in each element of `a`.

    The terms' errors add in quadrature: their worst case grows so fast with depth that it would excuse any fault.
    A product may flush denormals, and may have a scale folded into its weights.
    """
    centre = contract(a.centre, b.centre)
    relative = _product_error(terms)
    own = (relative + (_HALF if a.dtype == np.float16 else 0)) * np.abs(a.centre) + noise + _SMALLEST_NORMAL
    variance = contract((a.radius + own) ** 2, b.centre**2)
    if b.radius.any():
        variance = variance + contract((np.abs(a.centre) + a.radius) ** 2, (b.radius + _SMALLEST_NORMAL) ** 2)
    radius = np.sqrt(variance) + relative * np.abs(centre) + terms * _SMALLEST_NORMAL
    exact = is_plain_sum and _are_whole(a, b) and contract(np.abs(a.centre), np.abs(b.centre)) < 2**24
    y = rounded(centre, radius, a.dtype, exact, lambda: np.isnan(contract(_only_nans(a), _only_nans(b))))
    return _from_product(y, terms)


def softmax(x, axis):
    """The radius is not cut off at 1, since `product` counts on errors that lie well within their radii."""

    def share(own, others):
        top = others.max(axis, keepdims=True)
        return np.exp(own - top) / np.exp(others - top).sum(axis, keepdims=True)

    centre = share(x.centre, x.centre)
    below_top = x.centre.max(axis, keepdims=True) - x.centre
    radius = x.radius + SINGLE * (1 + np.minimum(below_top, 128) / 4)
    low, high = x.centre - radius, x.centre + radius
    y = rounded(centre, _reach(centre, share(low, high), share(high, low)), x.dtype)
    is_nan = np.isnan(centre) & (
        np.isnan(x.centre).any(axis, keepdims=True) | ~np.isnan(radius).any(axis, keepdims=True)
    )
    return unsettled(y, np.isnan(centre) & ~is_nan)
