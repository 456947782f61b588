"""Blocks of transformers and dense networks. Each takes and gives a tensor whose last axis holds the channels."""

import math

import numpy as np

from tests.fuzzer import pointwise
from tests.fuzzer.images import layer_bias, layer_weights


def linear(g, x, outputs=None):
    channels, outputs = g.shape(x)[-1], outputs or g.pick(1, 3, 8, 16, 17, 32, 48, 70)
    weights, bias = layer_weights(g, (channels, outputs), channels), layer_bias(g, outputs)
    if g.chance(0.7):
        y = g.op("MatMul", x, weights)
        return g.commuted("Add", y, *bias) if bias else y
    rows, flipped = x if g.rank(x) == 2 else g.op("Reshape", x, [-1, channels]), g.pick(0, 1)
    factors = {"alpha": g.usually(1.0), "beta": g.usually(1.0)}
    y = g.op("Gemm", rows, weights.T if flipped else weights, *bias, transB=flipped, **factors)
    return (
        y if rows == x else g.op("Reshape", y, g.shape_from(g.op("Slice", g.op("Shape", x), [0], [-1], [0]), outputs))
    )


def linear_unit(g, x):
    x = pointwise.affine(g, x, -1) if g.chance(0.3) else x
    x = linear(g, x)
    x = pointwise.affine(g, x, -1) if g.chance(0.4) else x
    return pointwise.activation(g, x, -1) if g.chance(0.5) else x


def feed_forward(g, x):
    normed, units = pointwise.norm(g, x, -1) if g.chance(0.5) else x, g.pick(8, 24, 64)
    hidden = pointwise.activation(g, linear(g, normed, units), -1)
    hidden = g.commuted("Mul", hidden, linear(g, normed, units)) if g.chance(0.3) else hidden
    return g.commuted("Add", x, linear(g, hidden, g.shape(x)[-1]))


def _kept(g, x):
    """A new boolean input [batch, length] for x[batch, length, ...]. A row may keep nothing."""
    dtype = g.pick(np.bool_, np.int64, g.dtype(x))
    mask = g.input_like([shape[:2] for shape in g.shapes(x)], dtype, lambda shape, call: g.rng.random(shape) < 0.7)
    return mask if dtype == np.bool_ else g.pick(g.cast(mask, np.bool_), g.op("Greater", mask, 0))


def _causal(g, x):
    length = g.shape(x)[1]
    if length and g.chance(0.5):
        return g.constant(np.tri(length), np.bool_)
    steps = g.op("Range", 0, g.op("Squeeze", g.size_of(x, 1), [0]), 1)
    return g.op("LessOrEqual", steps, g.op("Unsqueeze", steps, [1]))


def masked(g, scores, keep):
    dtype = g.dtype(scores)
    low = g.pick(-np.inf, float(np.finfo(dtype).min), float(np.finfo(dtype).min), -1e9, -1e4, -1e30, -5)
    keep = g.op("Expand", keep, g.op("Shape", scores)) if g.chance(0.15) else keep
    if g.chance(0.45):
        return g.op("Where", keep, scores, low) if g.chance(0.5) else g.op("Where", g.op("Not", keep), low, scores)
    if math.isinf(low) or g.chance(0.3):
        return g.commuted("Add", scores, g.op("Where", keep, 0, g.constant(low, dtype)))
    ones = g.cast(keep, dtype)
    penalty = g.op("Mul", g.op("Sub", 1, ones), low) if g.chance(0.5) else g.op("Mul", g.op("Sub", ones, 1), -low)
    penalty = g.commuted("Add", penalty, g.rng.normal()) if g.chance(0.2) else penalty
    return g.commuted("Add", scores, penalty)


def _heads(g, x, depth, perm):
    count = g.shape(x)[-1] // depth
    shape = (
        [0, 0, count, depth]
        if g.chance(0.5)
        else g.shape_from(g.size_of(x, 0), g.size_of(x, 1), g.pick(count, -1), depth)
    )
    return g.op("Transpose", g.op("Reshape", x, shape), perm=perm)


def _rotated(g, x, depth):
    """The halves of each head change places, as in rotary embeddings."""
    first, second = (g.op("Slice", x, [start], [start + depth // 2], [3]) for start in (0, depth // 2))
    angles, turned = g.rng.uniform(0, 6, depth), g.op("Concat", g.op("Neg", second), first, axis=-1)
    return g.op("Add", g.op("Mul", x, np.cos(angles)), g.op("Mul", turned, np.sin(angles)))


def _scores(g, q, k, depth):
    factor, place = g.usually(depth**-0.5), g.pick("query", "both", "scores", "scores", "size")
    if place == "query":
        return g.op("MatMul", g.commuted("Mul", q, factor), k)
    if place == "both":
        return g.op("MatMul", *(g.op("Mul", x, abs(factor) ** 0.5) for x in (q, k)))
    scores = g.op("MatMul", q, k)
    if place == "size":
        return g.op("Div", scores, g.op("Sqrt", g.cast(g.size_of(q, g.rank(q) - 1), g.dtype(q))))
    return g.op("Div", scores, 1 / factor) if g.chance(0.5) else g.commuted("Mul", scores, factor)


def attention(g, x):
    if g.rank(x) != 3 or max(shape[1] for shape in g.shapes(x)) > 150:
        return feed_forward(g, x)
    count, depth, has_heads = g.pick(1, 2, 2, 3, 4), g.pick(4, 8, 8, 16, 32, 64, 6), g.chance(0.8)
    width, memory = count * depth if has_heads else depth, g.twin(x) if g.chance(0.3) else x
    if g.chance(0.3):
        q, k, v = g.op("Split", linear(g, x, 3 * width), [width] * 3, axis=-1, outputs=3)
    else:
        shared = depth if g.chance(0.1) else width  # one key and value for all heads
        # DETR adds positions to the keys alone, so a masked key may be missing where its value is not.
        keys = g.op("Add", memory, pointwise.second_input(g, g.shapes(x), g.dtype(x))) if g.chance(0.4) else memory
        q, k, v = linear(g, x, width), linear(g, keys, shared), linear(g, g.pick(x, memory), shared)
    if not has_heads:
        k = g.op("Transpose", k, perm=[0, 2, 1])
    elif g.chance(0.5):
        q, k, v = (_heads(g, y, depth, perm) for y, perm in ((q, [0, 2, 1, 3]), (k, [0, 2, 3, 1]), (v, [0, 2, 1, 3])))
    else:
        q, k, v = (_heads(g, y, depth, [0, 2, 1, 3]) for y in (q, k, v))
        q, k = (_rotated(g, y, depth) for y in (q, k)) if g.chance(0.3) else (q, k)
        k = g.op("Transpose", k, perm=[0, 1, 3, 2])
    scores = _scores(g, q, k, depth)
    if has_heads and g.chance(0.15):
        scores = g.commuted("Add", scores, g.rng.normal(0, 1, (count, 1, g.shape(x)[1] or 1)))
    if g.chance(0.6):
        axes = [1, g.pick(*[2] * 9, 3)] if has_heads else [1]
        scores = masked(g, scores, g.op("Unsqueeze", _kept(g, x), axes))
    scores = masked(g, scores, _causal(g, x)) if g.chance(0.3) else scores
    scores = g.op("Mul", scores, 0.5) if g.chance(0.05) else scores
    weights = g.op("Softmax", scores, axis=-1 if g.chance(0.95) else -2)
    weights = g.op("Where", g.op("IsNaN", weights), g.pick(0, 0, 0, 1), weights) if g.chance(0.2) else weights
    y = g.op("MatMul", weights, v)
    y = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, width]) if has_heads else y
    return g.commuted("Add", x, linear(g, y, g.shape(x)[-1])) if g.chance(0.5) else y


def joined_attention(g, x):
    """PyTorch's MultiheadAttention over a memory of its own: batch and heads are one axis, but for the mask."""
    if g.rank(x) != 3 or max(shape[1] for shape in g.shapes(x)) > 150:
        return linear_unit(g, x)
    count, depth, lengths = g.pick(1, 2, 3), g.pick(4, 8, 16), g.pick((1, 9, 1), (7, 7, 7), (20, 3, 40))
    shapes = [(shape[0], length, shape[2]) for shape, length in zip(g.shapes(x), lengths)]
    memory = pointwise.second_input(g, shapes, g.dtype(x))
    memory = g.op("Concat", memory, x, axis=1) if g.chance(0.3) else memory

    def joined(y):
        heads = _heads(g, linear(g, y, count * depth), depth, [0, 2, 1, 3])
        return g.op("Reshape", heads, g.shape_from(-1, g.size_of(y, 1), depth))

    def parted(y):
        return g.op("Reshape", y, g.shape_from(g.size_of(x, 0), count, g.size_of(x, 1), -1))

    scores = _scores(g, joined(x), g.op("Transpose", joined(memory), perm=[0, 2, 1]), depth)
    if g.chance(0.7):
        by_heads = masked(g, parted(scores), g.op("Unsqueeze", _kept(g, memory), [1, 2]))
        scores = g.op("Reshape", by_heads, g.op("Shape", scores))
    y = parted(g.op("MatMul", g.op("Softmax", scores), joined(memory)))
    return g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, count * depth])


def mix_tokens(g, x):
    """Products whose constant is on the left, or that have none."""
    rank, length = g.rank(x), g.shape(x)[-2]
    if length and g.chance(0.5):
        return g.op("MatMul", layer_weights(g, (g.pick(length, 5), length), length), x)
    flipped = g.op("Transpose", g.twin(x), perm=[*range(rank - 2), rank - 1, rank - 2])
    return g.op("Div", g.op("MatMul", flipped, x), g.cast(g.size_of(x, rank - 2), g.dtype(x)))


def masked_mean(g, x):
    if g.rank(x) != 3:
        return g.op("Softmax", masked(g, x, _kept(g, x))) if g.rank(x) == 2 else x
    ones = g.op("Unsqueeze", g.cast(_kept(g, x), g.dtype(x)), [2])
    total, count = (g.reduce("ReduceSum", y, [1], keepdims=0) for y in (g.commuted("Mul", x, ones), ones))
    return g.op("Div", total, g.op("Clip", count, 1e-9))


BLOCKS = (*[linear_unit] * 4, *[attention] * 4, *[feed_forward] * 2, joined_attention, mix_tokens, masked_mean)
