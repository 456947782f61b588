"""Small models that reach every kernel file, variant and fusion, with sizes for each."""

import numpy as np

import lite_core as lite
from lite_core import ops
from lite_core.ops import ResizeAxis
from tests.graphs import floats, model_of


class Weights:
    def __init__(self, b):
        self.b, self.rng = b, np.random.default_rng(7)

    def of(self, *shape, fan_in=1):
        return self.b.constant(self.rng.normal(size=shape) / np.sqrt(fan_in), np.float32)

    def conv(self, x, channels, size=1, stride=1, groups=1, activation="relu"):
        inputs, pads = x.shape[1] // groups, [size // 2] * 2
        param = ops.ConvParam(strides=[stride] * 2, pads_before=pads, pads_after=pads, groups=groups)
        y = self.b.apply(param, x, self.of(channels, inputs, size, size, fan_in=inputs * size**2), self.of(channels))
        return self.b.unary(activation, y) if activation else y

    def dense(self, x, columns):
        return self.b.apply(ops.FcParam(), x, self.of(x.shape[-1], columns, fan_in=x.shape[-1]), self.of(columns))

    def squeeze_and_excite(self, x):
        mean = self.b.reduce("mean", x, [2, 3], keep_dims=True)
        return self.b.mul(x, self.conv(self.conv(mean, 6), x.shape[1], activation="sigmoid"))

    def doubled(self, x):
        return self.b.apply(ops.ResizeParam("nearest", [ResizeAxis(2 * n, 1, 0, 2) for n in x.shape[2:]]), x)


def residual(b, x):
    w = Weights(b)
    x = b.apply(
        ops.PoolParam("max", (3, 3), strides=(2, 2), pads_before=(1, 1), pads_after=(1, 1)), w.conv(x, 48, 7, 2)
    )
    y = w.conv(w.conv(x, 72, 3), 128, activation=None)
    y = b.unary("relu", b.add(y, w.conv(x, 128, activation=None)))
    return b.apply(ops.SoftmaxParam(), w.dense(b.reduce("mean", y, [2, 3]), 10))


def pyramid(b, x):
    w = Weights(b)
    fine = w.conv(w.doubled(x), 24, 3, activation="hard_swish")
    coarse = w.squeeze_and_excite(w.conv(fine, 24, 5, 2, groups=24))
    y = b.concat(
        [w.doubled(w.squeeze_and_excite(w.conv(coarse, 12))), b.add(w.squeeze_and_excite(fine), w.doubled(coarse))], 1
    )
    return b.apply(ops.ConvTransposeParam(strides=(2, 2)), y, w.of(36, 2, 2, 2, fan_in=36), w.of(2))


def transformer(b, x):
    w, (batch, length, width) = Weights(b), x.shape
    positions = b.gather(w.of(200, width), b.arange(length))
    y = b.apply(ops.LayerNormParam(), b.add(x, positions), w.of(width), w.of(width))
    q, k, v = (b.transpose(b.reshape(w.dense(y, width), (batch, length, 2, -1)), (0, 2, 1, 3)) for _ in "qkv")
    mask = b.reshape(
        b.mul(b.cast(b.binary("greater_than", b.narrow(x, 2, 0, 1), 1), "f"), -1e30), (batch, 1, 1, length)
    )
    y = b.reshape(b.transpose(b.apply(ops.AttentionParam(0.2), q, k, v, mask), (0, 2, 1, 3)), x.shape)
    return b.add(x, w.dense(b.unary("gelu", w.dense(y, 400)), width))


SIZES = {
    residual: (floats("n", 3, "h", "w"), [(1, 3, 9, 7), (2, 3, 50, 61), (1, 3, 2, 3)]),
    pyramid: (floats("n", 5, "h", "w"), [(1, 5, 3, 4), (2, 5, 13, 11), (1, 5, 1, 1)]),
    transformer: (floats("n", "length", 48), [(1, 5, 48), (2, 135, 48), (3, 1, 48)]),
}


def model(network):
    return model_of(network, x=SIZES[network][0])


def inputs(network):
    rng = np.random.default_rng(3)
    return [rng.standard_normal(shape, np.float32) for shape in SIZES[network][1]]


def recurrence(cell, hidden):
    """In both directions."""
    param = ops.RecurrentParam(cell, (False, True))

    def network(b, x, state, starts, lengths):
        w, width = Weights(b), param.gates * hidden
        peepholes = [w.of(2, 3, hidden)] if cell == "lstm" else []
        weights = w.of(2, width, hidden, fan_in=hidden), w.of(2, width)
        return tuple(b.apply_all(param, x, *weights, state, starts, lengths, *peepholes))

    x, state = floats("rows", 2 * param.gates * hidden), floats(1 + (cell == "lstm"), 2, "n", hidden)
    offsets = lite.TensorType(np.int64, state.shape[2:3])
    return model_of(network, x=x, state=state, starts=offsets, lengths=offsets)


def sequences(model, lengths, rng):
    """Inputs for a `recurrence`."""
    lengths, (x, state, *_) = np.int64(lengths), (port.shape for port in model.inputs)
    shapes = (lengths.sum(), x[1]), (*state[:2], len(lengths), state[3])
    return *(rng.standard_normal(shape, np.float32) for shape in shapes), np.cumsum(lengths) - lengths, lengths
