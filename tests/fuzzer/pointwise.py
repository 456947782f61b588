"""Blocks that keep their input's shape: scales and shifts, activations and norms. `axis` holds the channels."""

import math

import numpy as np

NO_DATA = (np.nan, np.nan, np.inf, -np.inf, 9.96921e36, -3.4028235e38, 1e20)
_FACTORS = (255, 127.5, 1 / 255, 41, 7, 3, 1000, 0.1, 0.5, 2, 4, -1, 1, 1.0001, 0.9995, 300, 4096, 1e-5, 1e4)
_SHIFTS = (1, 0.5, -1, 3, 0, 127.5, 1e-8, 1e-3, 1000)


def channel_shape(g, x, axis):
    rank = g.rank(x)
    return (1,) * g.pick(0, axis % rank) + (g.shape(x)[axis], *[1] * (rank - axis % rank - 1))


def _constant_shape(g, x, axis):
    """Mostly one number for each channel. Other axes are near misses for folding into a layer."""
    anywhere = tuple(g.pick(size or 1, 1) for size in g.shape(x))
    return g.pick((), (1,), anywhere, *[channel_shape(g, x, axis)] * 3)


def scale(g, x, axis):
    factor = g.pick(*_FACTORS) if g.chance(0.4) else g.rng.uniform(0.4, 2, _constant_shape(g, x, axis))
    if np.ndim(factor) and g.chance(0.2):
        factor.flat[g.rng.integers(factor.size)] *= g.pick(-1, 0, 1e-6, 1e4)
    return g.op("Div", x, factor) if g.chance(0.5) and np.all(factor) else g.commuted("Mul", x, factor)


def shift(g, x, axis):
    amount = g.pick(*_SHIFTS) if g.chance(0.3) else g.rng.normal(0, 0.5, _constant_shape(g, x, axis))
    return g.commuted(g.pick("Add", "Add", "Sub"), x, amount)


def affine(g, x, axis):
    for _ in range(g.pick(1, 2, 2, 3, 4)):
        x = g.pick(scale, shift)(g, x, axis)
    return x


def _statistics(g, x, axis):
    """Each channel's mean and deviation, as training would have found them."""
    sample = np.moveaxis(g.sample(x), axis, 0).reshape(g.shape(x)[axis], -1)
    return sample.mean(1), sample.std(1) if sample.shape[1] > 3 else np.full(len(sample), sample.std())


def standardise(g, x, axis):
    shape = channel_shape(g, x, axis)
    mean, deviation = (a.reshape(shape) for a in _statistics(g, x, axis))
    centred, deviation = g.op("Sub", x, mean), deviation + g.pick(1e-8, 1e-5)
    return g.op("Div", centred, deviation) if g.chance(0.7) else g.commuted("Mul", centred, 1 / deviation)


def batch_norm(g, x, axis):
    if axis % g.rank(x) != 1:
        return affine(g, standardise(g, x, axis), axis)
    mean, deviation = _statistics(g, x, axis)
    weights = g.rng.normal(1, 0.3, len(mean)), g.rng.normal(0, 0.3, len(mean)), mean, deviation**2
    return g.op("BatchNormalization", x, *weights, epsilon=g.pick(1e-5, 1e-3))


def _product(g, *factors):
    """In any order, so long as no two numbers meet."""
    factors = g.random.sample(factors, len(factors))
    y = factors.pop(next(i for i, factor in enumerate(factors) if isinstance(factor, str)))
    for factor in factors:
        is_division = not isinstance(factor, str) and g.chance(0.4)
        y = g.op("Div", y, 1 / factor) if is_division else g.commuted("Mul", y, factor)
    return y


def _power(g, x, exponent):
    return g.op("Pow", x, exponent) if g.chance(0.6) else _product(g, g.usually(x), *[x] * (exponent - 1))


def _gelu(g, x):
    if g.opset >= 20 and g.chance(0.3):
        return g.op("Gelu", x, approximate=g.pick("none", "tanh"))
    if g.chance(0.5):
        curve = g.op("Erf", _product(g, g.usually(x), g.usually(math.sqrt(0.5))))
    else:
        cubic = g.commuted("Add", g.usually(x), g.commuted("Mul", _power(g, x, 3), g.usually(0.044715)))
        curve = g.op("Tanh", g.commuted("Mul", cubic, g.usually(math.sqrt(2 / math.pi))))
    return _product(g, x, g.commuted("Add", curve, g.usually(1)), g.usually(0.5))


def _hard_swish(g, x):
    if g.opset >= 14 and g.chance(0.3):
        return g.op("HardSwish", x)
    if g.chance(0.4):
        return g.commuted("Mul", x, g.op("HardSigmoid", g.usually(x), alpha=g.usually(1 / 6), beta=g.usually(0.5)))
    gate = g.op("Clip", g.commuted("Add", g.usually(x), g.usually(3)), g.pick(*[0] * 9, -1), abs(g.usually(6)))
    return _product(g, x, gate, g.usually(1 / 6))


def _silu(g, x):
    return g.commuted("Mul", x, g.op("Sigmoid", g.commuted("Mul", x, 1.702) if g.chance(0.2) else g.usually(x)))


def _mish(g, x):
    if g.opset >= 18 and g.chance(0.3):
        return g.op("Mish", x)
    return g.commuted("Mul", x, g.op("Tanh", g.op("Softplus", g.usually(x))))


def activation(g, x, axis):
    return g.pick(
        *[lambda: g.op("Relu", x)] * 4,
        lambda: g.op(g.pick("Sigmoid", "Tanh", "HardSigmoid", "Softplus", "Elu", "Abs", "Neg", "Identity"), x),
        lambda: g.op("Clip", x, *g.pick((0, 6), (0, 6), (-1, 1), (0,), ("", 0.5), (1e-3, np.inf))),
        lambda: g.op("LeakyRelu", x, alpha=g.pick(0.01, 0.2, 1.5)),
        lambda: g.op("PRelu", x, g.rng.normal(0.2, 0.5, channel_shape(g, x, axis))),
        lambda: g.op("Where", g.op("Greater", x, 0), x, g.commuted("Mul", x, 0.1)),
        lambda: g.commuted(g.pick("Max", "Min"), x, g.pick(0, 1)),
        lambda: g.pick(_gelu, _gelu, _mish)(g, x),
        lambda: g.pick(_gelu, _silu)(g, x),
        lambda: g.pick(_hard_swish, _hard_swish, _silu)(g, x),
    )()


def _spelt_norm(g, x, axis):
    rank, epsilon = g.rank(x), g.pick(1e-5, 1e-6, 1e-12, 1e-3)
    axes = g.pick(*[[axis]] * 4, [-1], [rank - 2, rank - 1], [1])
    mean = g.reduce("ReduceMean", g.usually(x), axes)
    centred = g.op("Sub", x, mean) if g.chance(0.7) else x
    squares = _power(g, centred if g.chance(0.9) else x, 2)
    variance = g.reduce("ReduceMean" if g.chance(0.95) else "ReduceSum", squares, axes if g.chance(0.95) else [-1])
    if g.chance(0.05):
        return g.op("Div", centred, g.op("Add", g.op("Sqrt", variance), epsilon))
    radicand = g.commuted("Add", variance, epsilon)
    if g.chance(0.5):
        return g.op("Div", centred, g.op("Sqrt", radicand))
    inverse = g.pick(
        lambda: g.op("Reciprocal", g.op("Sqrt", radicand)),
        lambda: g.op("Div", g.usually(1), g.op("Sqrt", radicand)),
        lambda: g.op("Pow", radicand, g.usually(-0.5)),
    )()
    if g.chance(0.7):
        return g.commuted("Mul", centred, inverse)
    shape = channel_shape(g, x, axis)  # TensorFlow's spelling
    factor = g.op("Mul", inverse, g.rng.normal(1, 0.2, shape))
    return g.op("Add", g.op("Mul", x, factor), g.op("Sub", g.rng.normal(0, 0.2, shape), g.op("Mul", mean, factor)))


def _l2_norm(g, x, axis):
    length = g.op("Sqrt", g.reduce("ReduceSum", _power(g, x, 2), [axis]))
    return g.op("Div", x, g.op(g.pick("Clip", "Max", "Add"), length, g.pick(1e-12, 1e-6)))


def norm(g, x, axis):
    rank, dtype, channels = g.rank(x), g.dtype(x), g.shape(x)[axis]
    weights = g.rng.normal(1, 0.2, channels), g.rng.normal(0, 0.2, channels)
    if axis % rank == rank - 1 and g.opset >= 17 and g.chance(0.3):
        return g.op("LayerNormalization", x, *weights[: g.pick(1, 2, 2)], epsilon=g.pick(1e-5, 1e-12))
    if axis == 1 and rank > 2 and g.chance(0.4):
        if channels % 2 or g.chance(0.5):
            return g.op("InstanceNormalization", x, *weights)
        groups = g.op("InstanceNormalization", g.op("Reshape", x, [0, 2, -1]), np.ones(2), np.zeros(2))
        y = g.op("Reshape", groups, g.op("Shape", x))
    elif dtype == np.float16 and g.chance(0.3):
        y = g.cast(_spelt_norm(g, g.cast(x, np.float32), axis), dtype)
    else:
        y = g.pick(_spelt_norm, _spelt_norm, _spelt_norm, _l2_norm)(g, x, axis)
    for op_type, weight in zip(("Mul", "Add"), weights):
        y = g.commuted(op_type, y, weight.reshape(channel_shape(g, x, axis))) if g.chance(0.7) else y
    return y


def guarded(g, x, axis):
    """Formulas that depend on a tiny or a huge constant."""
    tiny = g.pick(1e-8, 1e-12, 1e-30, 1e-38, 1e-40)
    if g.chance(0.25):
        big = g.pick(12582912, 1e4, 1e9)
        return g.op("Sub", g.commuted("Add", x, big), big)
    if g.chance(0.25):
        return g.op("Log", g.op("Softmax", g.commuted("Mul", x, g.pick(1, 10, 30)), axis=axis))
    positive = g.op("Relu", x)
    return g.pick(
        lambda: g.op("Log", g.op(g.pick("Add", "Clip", "Max"), positive, tiny)),
        lambda: g.op("Mul", positive, g.op("Log", g.op("Add", positive, tiny))),
        lambda: g.op("Div", positive, g.op("Add", g.reduce("ReduceSum", positive, [axis]), tiny)),
        lambda: g.op("Log", g.op("Add", g.op("Sub", g.op("Max", x, 1), 1), tiny)),
        lambda: g.op("Pow", g.op("Add", positive, tiny), g.pick(0.5, 1, 1.5, 0.4545)),
        lambda: g.op("Exp", g.op("Neg", positive)),
    )()


def rejoin(g, x, axis):
    """A skip connection, or any other second reader of an earlier value."""
    return g.commuted(g.pick("Add", "Add", "Add", "Sub", "Mul", "Max"), x, g.twin(x))


def second_input(g, shapes, dtype):
    def draw(shape, call):
        x = g.rng.normal(size=shape)
        if call == 1 and g.chance(0.6):
            x.flat[g.rng.integers(x.size)] = g.pick(*NO_DATA)
        return x

    return g.input_like(shapes, dtype, draw)


def conditioned(g, x, axis):
    """Meets another input, which broadcasts along some axes, though perhaps not in every call."""
    kept = [g.chance(0.6) for _ in range(g.rank(x))]
    shapes = [[n if keeps and g.chance(0.9) else 1 for n, keeps in zip(shape, kept)] for shape in g.shapes(x)]
    return g.commuted(g.pick("Add", "Add", "Mul", "Sub"), x, second_input(g, shapes, g.dtype(x)))


def relative(g, x, axis):
    """x against a reduction of itself."""
    axes = sorted(g.random.sample(range(g.rank(x)), g.pick(1, 1, 2)))
    if g.chance(0.3):
        powers = g.op("Exp", g.op("Sub", x, g.reduce("ReduceMax", x, axes)))
        return g.op("Div", powers, g.reduce("ReduceSum", powers, axes))
    reduced = g.reduce(g.pick("ReduceMean", "ReduceMax", "ReduceSum"), x, axes)
    return g.commuted(g.pick("Sub", "Mul"), x, g.op("Sigmoid", reduced) if g.chance(0.4) else reduced)


def without_no_data(g, x, axis):
    is_missing = g.op("IsNaN", x) if g.chance(0.5) else g.op("Greater", g.op("Abs", x), 5e4)
    return g.op("Where", is_missing, 0, x)


def gated_halves(g, x, axis):
    half, odd = divmod(g.shape(x)[axis], 2)
    if odd:
        return x
    value, gate = g.op("Split", x, [half, half], axis=axis, outputs=2)
    return g.commuted("Mul", value, activation(g, gate, axis))


BLOCKS = (
    *[affine, activation] * 4,
    *[batch_norm, norm, rejoin] * 2,
    standardise,
    guarded,
    gated_halves,
    conditioned,
    relative,
)
