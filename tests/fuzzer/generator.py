"""A seed's graph: an input, a few blocks as exporters spell them, and often a floor or a comparison at the end."""

import numpy as np

from tests.fuzzer import images, pointwise, sequences
from tests.fuzzer.writer import Writer

_DIVISORS = (3, 7, 10, 41, 49, 255, 1000, 0.1, 4)
_UNITS = ((0, 1), (0, 1), (5, 2), (1000, 0), (2000, 10), (1e-3, 1e-4))
"""The mean and deviation of raw features. One never varies."""


def _data(g, dims, dtype, axis):
    """An input and its preprocessing. The first call is always clean; a later one may hold a "no data" value."""
    kind, marker = g.pick("normal", "normal", "normal", "pixels", "features"), g.pick(*pointwise.NO_DATA, *[None] * 14)
    shape = (dims[axis], *[1] * (len(dims) - axis % len(dims) - 1))
    mean, deviation = 0, g.pick(1, 1, 1, 1, 0.01, 100)
    if kind == "features":
        units = [*_UNITS, (1.7e9 if dtype == np.float32 else 3e4, 3600)]  # and a time stamp
        mean, deviation = (np.reshape(a, shape) for a in zip(*g.random.choices(units, k=dims[axis])))

    def draw(shape, call):
        x = g.rng.integers(0, 256, shape).astype(float) if kind == "pixels" else g.rng.normal(mean, deviation, shape)
        if call == 1 and marker is not None:
            x.flat[g.rng.integers(x.size, size=g.pick(1, 1, 2))] = marker
        return x

    if kind == "pixels" and marker is None and g.chance(0.5):
        x = g.cast(g.input(dims, np.uint8, draw), dtype)
    else:
        x = g.input(dims, dtype, draw)
    g.results.append(x)
    x = pointwise.without_no_data(g, x, axis) if marker is not None and kind != "features" and g.chance(0.1) else x
    if kind == "features":
        return g.op("Div", g.op("Sub", x, mean), deviation + 1e-8)
    if kind == "pixels":
        x = g.op("Div", x, 255) if g.chance(0.7) else g.op("Mul", g.op("Sub", x, 127.5), 1 / 127.5)
        return pointwise.standardise(g, x, axis) if g.chance(0.4) else x
    return x


def _image(g, dtype):
    small, tiled = [(1, 2, 5, 7, 8, 12, 13)] * 2, [(12, 16, 17, 24)] * 2
    sizes = g.pick(*[small] * 5, *[tiled] * 3, [(3, 16, 50, 131)], [(2, 4, 5)] * 3)
    batch, channels = g.axis("n", 1, 1, 2, 3 if max(sizes[0]) < 24 else 1), g.pick(1, 3, 3, 4, 8, 16, 16, 24, 32)
    axes = [g.axis(name, *options) for name, options in zip("hwd", sizes)]
    if g.chance(0.8):
        return _data(g, [batch, channels, *axes], dtype, 1), 1
    x = _data(g, [batch, *axes, channels], dtype, -1)
    return g.op("Transpose", x, perm=[0, len(axes) + 1, *range(1, len(axes) + 1)]), 1


def _large_image(g, dtype):
    """Enough work to be split into strips, panels and threads' shares."""
    channels, sizes = g.pick((8, (48, 61)), (32, (28, 37)), (136, (7, 14)), (264, (4, 7)))
    x = _data(g, [1, channels, g.axis("h", *sizes), g.axis("w", *sizes)], dtype, 1)
    return g.op("Relu", images.same_size_conv(g, x, channels, g.pick(1, 3))), 1


def _sequence(g, dtype):
    dims, channels = [g.axis("n", 1, 2, 3), g.axis("t", 1, 2, 5, 8, 17, 33, 70)], g.pick(4, 8, 16, 20, 32)
    if g.chance(0.8):
        return _data(g, [*dims, channels], dtype, -1), -1
    tokens = g.input(dims, np.int64, lambda shape, call: g.rng.integers(0, 11, shape))
    return g.op("Gather", g.constant(g.rng.normal(size=(11, channels)), dtype), tokens), -1


def _table(g, dtype):
    return _data(g, [g.axis("n", 1, 2, 7, 40), g.pick(2, 3, 8, 19, 64, 300)], dtype, -1), -1


def _other_layout(g, x, axis):
    """From channels first to channels last, or back."""
    rank = g.rank(x)
    if axis == -1:
        return (g.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)]), 1) if rank > 2 else (x, axis)
    if g.chance(0.3):
        return g.op("Flatten", images.global_pool(g, x)), -1
    if g.chance(0.5):
        return g.op("Transpose", x, perm=[0, *range(2, rank), 1]), -1
    return g.op("Transpose", g.op("Reshape", x, g.shape_from(g.size_of(x, 0), g.shape(x)[1], -1)), perm=[0, 2, 1]), -1


def _decision(g, x, axis, threshold):
    return g.pick(
        lambda: g.op(g.pick("Floor", "Floor", "Ceil", "Round", "Sign"), x),
        lambda: g.cast(x, g.pick(np.int64, np.int32)),
        lambda: g.op(g.pick("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"), x, threshold),
        lambda: g.op("Where", g.op("GreaterOrEqual", x, threshold), x, 0),
        lambda: g.op("ArgMax", x, axis=axis, keepdims=g.pick(0, 1)),
    )()


def _network(g, dtype):
    x, axis = g.pick(*[_image, _image, _image, _sequence, _sequence, _table] * 10, _large_image)(g, dtype)
    for _ in range(g.pick(1, 2, 2, 3, 3, 4, 5, 6)):
        g.results.append(x)
        if g.chance(0.08):
            x, axis = _other_layout(g, x, axis)
        if g.chance(0.4):
            x = g.pick(*pointwise.BLOCKS)(g, x, axis)
        else:
            x = g.pick(*(images if axis == 1 else sequences).BLOCKS)(g, x)
    if g.chance(0.3):
        return _decision(g, pointwise.scale(g, x, axis) if g.chance(0.5) else x, axis, g.pick(0, 0.5, 1))
    return g.op("Softmax", x, axis=axis) if g.chance(0.1) else x


def _whole_numbers(g, dtype):
    """Arithmetic on indices and counts, where a quotient is often exact and one bit decides a floor."""
    divisor, channels = g.pick(*_DIVISORS), g.pick(1, 4, 19)
    dims = [g.axis("n", 1, 7, 40), channels]
    source = g.pick(dtype, dtype, np.int64, np.int32)
    x = g.input(
        dims, source, lambda shape, call: g.rng.integers(-3, 12, shape) * max(divisor, 1) + (g.rng.random(shape) < 0.2)
    )
    x = x if source == dtype else g.cast(x, dtype)
    if g.chance(0.25):
        x = g.op("MatMul", x, g.rng.integers(0, 3, (channels, 5))) if g.chance(0.6) else g.reduce("ReduceSum", x, [1])
    for _ in range(g.pick(1, 1, 2, 3)):
        g.results.append(x)
        x = g.pick(
            *[lambda x: g.op("Div", x, divisor)] * 4,
            lambda x: g.commuted("Mul", x, g.pick(divisor, 1 / divisor, 3)),
            lambda x: g.commuted(g.pick("Add", "Sub"), x, g.pick(0.5, 1, divisor, 12582912)),
            lambda x: g.pick(g.op("Relu", x), g.op("Transpose", x, perm=[1, 0]), g.op("Clip", x, -2, 900)),
        )(x)
    return _decision(g, x, -1, g.pick(1, 2, 3, 7))


def _counted_neighbours(g, dtype):
    """Erosion, voting and box filters: sums of a mask under whole weights, which are exact."""
    channels, size = g.pick(1, 3, 8, 16, 32), g.pick(1, 3, 3, 3, 5)
    dims = [1, channels, g.axis("h", 5, 12, 24), g.axis("w", 5, 12, 24)]
    x = g.cast(g.input(dims, np.bool_, lambda shape, call: g.rng.random(shape) < 0.6), dtype)
    groups, outputs = g.pick((1, 1), (1, 16), (channels, channels))
    weights = g.rng.integers(g.pick(-1, 0, 1), 2, (outputs, channels // groups, size, size))
    counts = g.op("Conv", x, weights, pads=[size // 2] * 4, group=groups)
    counts = g.op("Div", counts, g.pick(3, 7, size * size)) if g.chance(0.5) else counts
    return _decision(g, counts, 1, np.rint(np.median(g.sample(counts))))


def _size_arithmetic(g, dtype):
    x = _data(g, [g.axis("n", 1, 8, 41, 82, 21), 2], dtype, -1)
    size = g.size_of(x, 0)
    if g.chance(0.4):
        quotient = g.op(g.pick("Div", "Mul"), g.cast(size, np.float32), g.pick(*_DIVISORS))
        return g.cast(g.op(g.pick("Floor", "Ceil", "Identity"), quotient), np.int64)
    size = g.cast(size, np.int32) if g.chance(0.6) else size
    for _ in range(g.pick(1, 2, 3, 4)):
        size = g.op(
            g.pick("Add", "Sub", "Mul", "Mul", "Div", "Mod"), size, g.pick(2, 3, -7, 50, 1000, 715827882, 2**31 - 1)
        )
    return g.commuted("Mul", x, g.cast(size, dtype)) if g.chance(0.3) else size


def generate(seed):
    g = Writer(seed)
    dtype = np.float16 if g.chance(0.15) else np.float32
    outputs = [g.pick(*[_network] * 45, *[_whole_numbers] * 3, _counted_neighbours, _size_arithmetic)(g, dtype)]
    if not g.nodes:
        outputs = [g.op("Identity", *outputs)]
    for _ in range(g.pick(0, 0, 0, 1, 1, 2)):  # a pattern must not swallow a value that is needed elsewhere
        outputs.append(g.pick(*g.nodes).output[0])
    return g.case(outputs)
