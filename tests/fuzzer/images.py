"""Blocks of convolutional networks. Each takes and gives [batch, channels, ...], with one to three more axes."""

import math

import numpy as np

from tests.fuzzer import pointwise

_MOST_ELEMENTS = 12_000
"""Larger images are not enlarged, which keeps a graph cheap."""


def layer_weights(g, shape, terms):
    weights = g.rng.normal(0, g.pick(*[1] * 12, 1e-3, 30) / math.sqrt(terms), shape)
    return weights * (g.rng.random(shape) < 0.5) if g.chance(0.05) else weights


def layer_bias(g, channels):
    return [g.rng.normal(0, 0.3, channels)] if g.chance(0.6) else []


def _least_sizes(g, x):
    return [min(sizes) for sizes in zip(*g.shapes(x))][2:]


def _is_large(g, x):
    return max(map(math.prod, g.shapes(x))) > _MOST_ELEMENTS


def _per_axis(g, x, *options):
    """Mostly the same along each axis."""
    common = g.pick(*options)
    return [common if g.chance(0.9) else g.pick(*options) for _ in range(g.rank(x) - 2)]


def _groups_and_outputs(g, x):
    channels = g.shape(x)[1]
    groups = g.pick(1, 1, 1, channels, g.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
    if groups == 1:
        return 1, g.pick(1, 3, 4, 8, 16, 16) if _is_large(g, x) else g.pick(1, 3, 8, 16, 16, 20, 32, 33, 64, channels)
    return groups, channels if g.chance(0.6) or channels > 32 else groups * g.pick(1, 2, 3)


def same_size_conv(g, x, outputs, size=1):
    channels, rank = g.shape(x)[1], g.rank(x) - 2
    weights = layer_weights(g, (outputs, channels, *[size] * rank), channels * size**rank)
    return g.op("Conv", x, weights, *layer_bias(g, outputs), pads=[size // 2] * 2 * rank)


def conv(g, x):
    groups, outputs = _groups_and_outputs(g, x)
    window = _per_axis(g, x, 1, 1, 1, 3, 3, 3, 3, 2, *([5, 7] if g.rank(x) < 5 and not _is_large(g, x) else []))
    strides, dilations = _per_axis(g, x, 1, 1, 1, 1, 1, 2, 2, 3), _per_axis(g, x, *[1] * 9, 2)
    spans = [(k - 1) * gap for k, gap in zip(window, dilations)]
    before = g.pick(*[[span // 2 for span in spans]] * 3, [0] * len(spans), _per_axis(g, x, 0, 1, 2))
    after = [max(g.pick(*[pad] * 9, 1), span + 1 - n - pad) for pad, span, n in zip(before, spans, _least_sizes(g, x))]
    padding = {"pads": before + after}
    if g.chance(0.1) and set(dilations) == {1} and all(k >= step for k, step in zip(window, strides)):
        padding = {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    elif g.chance(0.12):
        mode = g.pick(
            "constant", "constant", "edge", "reflect" if max(before + after) < min(_least_sizes(g, x)) else "edge"
        )
        fill = [g.pick(0, 0, 1)] if mode == "constant" else []
        x, padding = g.op("Pad", x, [0, 0, *before, 0, 0, *after], *fill, mode=mode), {}
    shape = (outputs, g.shape(x)[1] // groups, *window)
    weights = layer_weights(g, shape, math.prod(shape[1:])), *layer_bias(g, outputs)
    return g.op("Conv", x, *weights, strides=strides, dilations=dilations, group=groups, kernel_shape=window, **padding)


def conv_unit(g, x):
    x = pointwise.affine(g, x, 1) if g.chance(0.2) else x
    x = g.pick(conv, conv, conv, conv, conv_transpose)(g, x)
    x = g.pick(pointwise.batch_norm, pointwise.affine)(g, x, 1) if g.chance(0.5) else x
    return pointwise.activation(g, x, 1) if g.chance(0.6) else x


def conv_transpose(g, x):
    if _is_large(g, x):
        return pool(g, x)
    (groups, outputs), channels = _groups_and_outputs(g, x), g.shape(x)[1]
    outputs = min(outputs, 16) if groups == 1 else outputs
    window, strides = _per_axis(g, x, 2, 2, 3, 3, 4, 1), _per_axis(g, x, 2, 2, 2, 2, 1, 3)
    pads = [g.pick(0, (k - 1) // 2) for k in window]
    extra = [g.pick(0, 0, step - 1) for step in strides]
    weights = layer_weights(g, (channels, outputs // groups, *window), channels // groups), *layer_bias(g, outputs)
    settings = {"strides": strides, "dilations": _per_axis(g, x, *[1] * 9, 2), "output_padding": extra}
    return g.op("ConvTranspose", x, *weights, pads=pads * 2, group=groups, **settings)


def residual(g, x):
    y = pointwise.activation(g, same_size_conv(g, x, g.pick(8, 16, 24), g.pick(1, 3)), 1)
    y = same_size_conv(g, y, g.shape(x)[1], g.pick(1, 3))
    y = g.commuted("Add", x, pointwise.batch_norm(g, y, 1) if g.chance(0.4) else y)
    return pointwise.activation(g, y, 1) if g.chance(0.5) else y


def pool(g, x):
    window = [min(k, n) for k, n in zip(_per_axis(g, x, 2, 2, 3, 3, 5), _least_sizes(g, x))]
    pads = [k // 2 for k in window] if g.chance(0.5) else [0] * len(window)
    settings = {"kernel_shape": window, "strides": _per_axis(g, x, 1, 2, 2), "pads": pads * 2}
    if g.chance(0.5):
        return g.op("MaxPool", x, **settings, ceil_mode=g.pick(0, 0, 1))
    return g.op("AveragePool", x, **settings, ceil_mode=g.pick(0, 0, 1), count_include_pad=g.pick(0, 1))


def _resized(g, x, scales=None, sizes=None):
    mode = g.pick("nearest", "nearest", "linear", "linear", "cubic" if g.rank(x) == 4 else "nearest")
    coordinates = g.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode == "nearest":
        coordinates, rounding = g.pick(*[("asymmetric", "floor")] * 3, ("half_pixel", "round_prefer_floor"))
        settings |= {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    if sizes:
        return g.op("Resize", x, "", "", sizes, **settings)
    return g.op("Resize", x, "", g.constant([1, 1, *scales], np.float32), **settings)


def _resized_like(g, x, other):
    leading = g.op("Slice", g.op("Shape", x), [0], [2], [0])
    return _resized(g, x, sizes=g.shape_from(leading, g.op("Slice", g.op("Shape", other), [2], [9], [0])))


def resize(g, x):
    if _is_large(g, x) or g.rank(x) != 4:
        return pool(g, x)
    y = _resized(g, x, _per_axis(g, x, 2, 2, 2, 3, 1.5, 1, 0.5 if min(_least_sizes(g, x)) > 3 else 2))
    return same_size_conv(g, y, g.pick(1, 4, 8)) if g.chance(0.4) else y


def pyramid(g, x):
    """A coarser map is enlarged again, and meets the finer one."""
    if g.rank(x) != 4:
        return residual(g, x)
    coarse = same_size_conv(g, pool(g, x), g.shape(x)[1], g.pick(1, 3))
    coarse = squeeze_excite(g, coarse) if g.chance(0.3) else coarse
    doubles = all(np.array_equal(np.multiply(a[2:], 2), b[2:]) for a, b in zip(g.shapes(coarse), g.shapes(x)))
    enlarged = _resized(g, coarse, [2, 2]) if doubles else _resized_like(g, coarse, x)
    return g.commuted("Add", x, enlarged) if g.chance(0.5) else g.op("Concat", enlarged, x, axis=1)


def branches(g, x):
    """Several layers read one image, as in Inception and in the neck of a text detector."""
    if _is_large(g, x) or g.rank(x) != 4:
        return conv_unit(g, x)
    channels, parts = g.pick(4, 8, 16), []
    is_even = all(size % 4 == 0 for shape in g.shapes(x) for size in shape[2:])
    for step in g.pick((1, 1), (1, 2), (4, 2, 1)) if is_even else (1, 1, 1):
        y = g.op("MaxPool", x, kernel_shape=[step] * 2, strides=[step] * 2) if step > 1 else x
        y = same_size_conv(g, y, channels, g.pick(1, 3))
        y = g.pick(squeeze_excite(g, y), g.op("Relu", y)) if g.chance(0.6) else y
        parts.append(_resized(g, y, [step] * 2) if step > 1 else y)
    return g.op("Concat", *parts, axis=1) if g.chance(0.7) else g.op("Add", *parts[:2])


def enlarging_head(g, x):
    """Two transposed convolutions whose windows do not overlap."""
    if _is_large(g, x) or g.rank(x) != 4:
        return conv_unit(g, x)
    for outputs in (g.pick(4, 8), g.pick(1, 1, 3)):
        channels, size = g.shape(x)[1], g.pick(*[2] * 9, 3)
        weights = layer_weights(g, (channels, outputs, size, size), channels), *layer_bias(g, outputs)
        x = pointwise.activation(g, g.op("ConvTranspose", x, *weights, strides=[2, 2]), 1)
    return x


def computed_weights(g, x):
    """Weights that are an input, or that are normalised in the graph."""
    shape = (g.pick(3, 8, 16), g.shape(x)[1], *[g.pick(1, 3)] * (g.rank(x) - 2))
    if g.chance(0.5):
        weights = g.input(list(shape), g.dtype(x), lambda shape, call: layer_weights(g, shape, math.prod(shape[1:])))
    else:
        raw = g.constant(g.rng.normal(size=shape), g.dtype(x))
        weights = g.op("Div", raw, g.op("Sqrt", g.reduce("ReduceSum", g.op("Mul", raw, raw), range(1, g.rank(x)))))
    return g.op("Conv", x, weights, *layer_bias(g, shape[0]), pads=[size // 2 for size in shape[2:]] * 2)


def dense_block(g, x):
    parts = [x]
    for _ in range(g.pick(1, 2, 3)):
        parts.append(g.op("Relu", same_size_conv(g, x, g.pick(3, 4, 8), g.pick(1, 3))))
        x = g.op("Concat", *parts, axis=1)
    return x


def global_pool(g, x):
    if g.chance(0.4):
        return g.reduce("ReduceMean", x, range(2, g.rank(x)))
    return g.op(g.pick(*["GlobalAveragePool"] * 5, "GlobalMaxPool"), x)


def squeeze_excite(g, x):
    channels, units, pooled = g.shape(x)[1], g.pick(2, 4, 8), global_pool(g, g.usually(x))
    if g.chance(0.7):
        gate = same_size_conv(g, pointwise.activation(g, same_size_conv(g, pooled, units), 1), channels)
    else:
        hidden = g.op(
            "Gemm", g.op("Flatten", pooled), layer_weights(g, (channels, units), channels), *layer_bias(g, units)
        )
        gate = g.op("MatMul", g.op("Relu", hidden), layer_weights(g, (units, channels), units))
        gate = g.op("Reshape", gate, [-1, channels, *[1] * (g.rank(x) - 2)])
    y = g.commuted("Mul", x, g.op(g.pick("Sigmoid", "HardSigmoid"), gate))
    return g.commuted("Add", g.usually(x), y) if g.chance(0.3) else y


def rearrange(g, x):
    channels, rank = g.shape(x)[1], g.rank(x)
    if rank == 4 and channels % 4 == 0 and g.chance(0.3):
        return g.op("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))
    if channels % 2 == 0 and g.chance(0.6):  # a channel shuffle
        sizes = [g.size_of(x, axis) for axis in range(2, rank)]
        groups = g.op("Reshape", x, g.shape_from(g.size_of(x, 0), 2, channels // 2, *sizes))
        swapped = g.op("Transpose", groups, perm=[0, 2, 1, *range(3, rank + 1)])
        return g.op("Reshape", swapped, g.shape_from(-1, channels, *sizes))
    if g.chance(0.4):
        return g.op("Transpose", x, perm=[0, 1, *reversed(range(2, rank))])
    start, end, step = g.pick((0, 2**63 - 1, 2), (-1, -(2**63) + 1, -1), (0, 5, 1), (-3, 2**31, 1))
    return g.op("Slice", x, [start], [end], [g.pick(*range(1, rank))], [step])


BLOCKS = (
    *[conv_unit] * 14,
    *[conv, residual, pool, pool, resize, pyramid, squeeze_excite, rearrange] * 2,
    *[branches, enlarging_head, computed_weights, dense_block],
)
