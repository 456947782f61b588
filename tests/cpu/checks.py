"""Building and checking models on the cpu target."""

import numpy as np

import lite_core as lite
from lite_core import ops
from lite_core.testing import guarded, single_op
from lite_core.testing.harness import compare

DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]


def conv(b, rng, x, channels, size=1, stride=1, groups=1, dilation=1, pad=None, bias=True):
    shape = (channels, x.shape[1] // groups, size, size)
    weights = [rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])), rng.normal(size=channels)][: 1 + bias]
    pads = (size // 2 * dilation if pad is None else pad,) * 2
    param = ops.ConvParam(
        strides=(stride,) * 2, dilations=(dilation,) * 2, pads_before=pads, pads_after=pads, groups=groups
    )
    return b.apply(param, x, *(b.constant(weight, np.float32) for weight in weights))


def random_layer(b, rng, x):
    size, stride, channels = rng.choice([2, 3, 3, 5]), rng.choice([1, 1, 1, 2]), rng.choice([8, 12, 24, 35])
    match rng.integers(7):
        case 0 | 1:
            return conv(b, rng, x, channels, stride=int(stride))
        case 2 | 3:
            return conv(b, rng, x, x.shape[1], int(size), int(stride), x.shape[1], int(rng.choice([1, 1, 2])))
        case 4:
            return conv(b, rng, x, channels, 3, pad=int(rng.integers(1, 5)))
        case 5:
            return conv(b, rng, x, channels, int(size), int(stride))
    pads = {"pads_before": (1, 0), "pads_after": (1, 2)}
    return b.apply(ops.PoolParam(str(rng.choice(["max", "avg"])), (3, 3), strides=(int(stride), 1), **pads), x)


def upsample(b, x, factor, mode="nearest"):
    return b.apply(ops.ResizeParam(mode, [ops.ResizeAxis(size * factor, 1, 0, factor) for size in x.shape[2:]]), x)


def run(model, context, *inputs):
    """The outputs, computed over poisoned memory."""
    with guarded(context):
        return lite.Predictor(model, target=context, strict=True).run(*inputs)


def run_op(param, context, *inputs):
    return run(single_op(param, *(lite.TensorType(x.dtype, x.shape) for x in inputs)), context, *inputs)


def ops_of(model):
    return [placed.op for placed in lite.Predictor(model, target="cpu", strict=True).placement]


def assert_matches_host(model, context, *inputs, tolerance=2e-5):
    """`host` runs the graph as it was written, so this judges the passes too."""
    expected = lite.Predictor(model, target="host", optimize=False).run(*inputs)
    assert compare(run(model, context, *inputs), expected, tolerance)[1] is None


def awkward(rng, dtype, *shape):
    """Values with many ties, the ends of the type's range, and for floats NaN, infinities, denormals and -0."""
    if (dtype := np.dtype(dtype)).kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        special, spread = [np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, tiny, -tiny], rng.normal(size=50)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        special, spread = [low, high, 0, 1, max(low, -1), 2], rng.integers(low, high, 50, dtype)
    return rng.choice(np.concatenate([np.array(special, dtype), spread.astype(dtype)]), shape)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)
