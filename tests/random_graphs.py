"""Seeded random networks with open axes, built from the patterns that passes look for."""

import numpy as np

from lite_core import TensorType, ops
from lite_core.graph import GraphBuilder, Port, lowering

ACTIVATIONS = ("relu", "sigmoid", "tanh", "hard_swish", "silu", "gelu")


class Network:
    """Each method takes an image [n, c, h, w] and gives another."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.b = GraphBuilder()

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weights(self, *shape, around=0.0, spread=None):
        spread = spread or 1 / np.sqrt(np.prod(shape[1:]))
        return self.b.constant(self.rng.normal(around, spread, shape), np.float32)

    def conv(self, x, channels=None, size=None, stride=None):
        size, stride = size or self.pick(1, 1, 3, 3, 5), stride or self.pick(1, 1, 1, 2)
        groups = x.shape[1] if channels is None and self.pick(0, 0, 1) else 1
        channels = channels or (groups if groups > 1 else self.pick(3, 8, 16, 20, 33))
        weight, pads = self.weights(channels, x.shape[1] // groups, size, size), (size // 2,) * 2
        bias = self.pick(None, self.weights(channels))
        return lowering.conv(
            self.b, x, weight, bias, strides=(stride, stride), pads_before=pads, pads_after=pads, groups=groups
        )

    def deconv(self, x):
        size = self.pick(2, 2, 3)
        return lowering.conv(
            self.b, x, self.weights(x.shape[1], self.pick(1, 8), size, size), strides=(2, 2), transposed=True
        )

    def activation(self, x):
        return self.pick(
            self.b.unary(self.pick(*ACTIVATIONS), x), self.b.clip(x, 0, 6), self.b.mul(x, self.b.unary("sigmoid", x))
        )

    def affine(self, x):
        shape = self.pick((x.shape[1], 1, 1), (1,))
        x = self.pick(self.b.mul, self.b.div)(x, self.weights(*shape, around=1, spread=0.1))
        return self.pick(self.b.add, self.b.sub)(x, self.weights(*shape, spread=0.5))

    def residual(self, x):
        return self.b.add(x, self.affine(self.conv(self.activation(x), x.shape[1], stride=1)))

    def squeeze_excite(self, x):
        mean = self.b.reduce("mean", x, (2, 3), keep_dims=True)
        squeezed = self.b.unary("relu", self.conv(mean, 5, 1, 1))
        gate = self.b.clip(self.b.add(self.b.mul(self.conv(squeezed, x.shape[1], 1, 1), 0.2), 0.5), 0, 1)
        return self.pick(self.b.mul(x, gate), self.b.add(x, self.b.mul(x, gate)))

    def pool(self, x):
        return lowering.pool(
            self.b, x, self.pick("max", "avg"), (3, 3), strides=(2, 2), pads_before=(1, 1), pads_after=(1, 1)
        )

    def upsample(self, x):
        return lowering.resize(self.b, x, "nearest", {a: ops.ResizeAxis(2 * x.shape[a], 1, 0, 2) for a in (2, 3)})

    def pyramid(self, x):
        coarse = self.conv(x, 8, 3, 2)
        fine = self.upsample(self.conv(coarse, 8, 1, 1))
        parts = [self.conv(fine, 8, 1, 1), self.upsample(self.pick(coarse, self.squeeze_excite(coarse)))]
        return self.conv(self.pick(self.b.add(*parts), self.b.concat(parts, 1)), 8, 3, 1)

    def resize_back(self, x):
        small = self.pool(x)
        axes = {
            a: ops.ResizeAxis(x.shape[a], 2 * small.shape[a], small.shape[a] - x.shape[a], 2 * x.shape[a])
            for a in (2, 3)
        }
        return self.b.concat([x, lowering.resize(self.b, small, self.pick("linear", "cubic"), axes)], 1)

    def shuffle(self, x):
        n, c, h, w = (x := self.conv(x, 12, 1, 1)).shape
        mixed = self.b.reshape(self.b.transpose(self.b.reshape(x, (n, 3, 4, h, w)), (0, 2, 1, 3, 4)), (n, c, h, w))
        return self.b.slice(mixed, 1, self.pick(0, 3), None, self.pick(1, 2))

    def pad_and_flip(self, x):
        x = self.b.pad(x, (0, 0, 1, 0), (0, 0, 0, 2), self.pick("constant", "edge"))
        return self.b.slice(x, self.pick(2, 3), None, None, -1)

    def norm(self, x):
        return self.pick(
            self.b.apply(ops.SoftmaxParam(self.pick(1, 3)), x), lowering.group_norm(self.b, x, 1, None, None, 0.1)
        )

    def attention(self, x):
        b, (n, c, h, w) = self.b, (x := self.conv(x, 16, 1, 2)).shape
        tokens = b.transpose(b.reshape(x, (n, c, h * w)), (0, 2, 1))
        normed = lowering.layer_norm(b, tokens, -1, self.weights(c, around=1, spread=0.1), self.weights(c), 0.1)
        q, k, v = (
            b.transpose(
                b.reshape(b.add(b.matmul(normed, self.weights(c, c)), self.weights(c)), (n, h * w, 2, 8)), (0, 2, 1, 3)
            )
            for _ in range(3)
        )
        mixed = b.matmul(b.apply(ops.SoftmaxParam(), b.mul(b.matmul(q, k, transpose_y=True), 0.35)), v)
        merged = b.matmul(b.reshape(b.transpose(mixed, (0, 2, 1, 3)), (n, h * w, c)), self.weights(c, c))
        return b.reshape(b.transpose(b.add(tokens, merged), (0, 2, 1)), (n, c, h, w))


def random_model(seed, blocks=7):
    """A model of one input [n, 3, h, w]. Some of its intermediates are outputs too, so passes must keep them."""
    net = Network(seed)
    x = image = net.b.input(TensorType(np.float32, ("n", 3, "h", "w")))
    common = [net.conv, net.activation, net.affine]
    rare = [net.residual, net.squeeze_excite, net.pool, net.shuffle, net.pad_and_flip, net.norm, net.resize_back]
    growing = [net.deconv, net.upsample, net.pyramid, net.attention]
    outputs = []
    for _ in range(blocks):
        block = net.pick(*common * 3, *rare, *growing)
        growing = [] if block in growing else growing
        x = block(x)
        if net.pick(*range(6)) == 0:
            outputs.append(x)
    return net.b.model([Port("image", image)], [Port(f"y{i}", y) for i, y in enumerate([*outputs, x])])
