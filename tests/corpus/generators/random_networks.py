"""Small networks drawn at random from Paddle's layers.   python random_networks.py OUT_FOLDER FIRST_SEED COUNT

Each is a graph of image layers, and may go on as a sequence model. Its batch, height and width are open.
"""

import random
import shutil
import sys
from pathlib import Path

import paddle
import paddle.nn.functional as F
from exporting import SUFFIX, export, floats
from paddle import nn

ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, nn.Silu, nn.Swish, nn.Mish, nn.Hardswish),
    *(nn.Hardsigmoid, nn.Hardtanh, nn.Sigmoid, nn.Tanh, nn.Softplus, nn.Softsign, nn.LogSigmoid, nn.Tanhshrink),
]
SMALLEST_SIDE = 14


class Apply(nn.Layer):
    """A function of the input and of some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def residual(x, body):
    return x + body(x)


def gated(x, gate):
    return x * F.hardsigmoid(gate(F.adaptive_avg_pool2d(x, 1)))


def joined(x, left, right):
    return paddle.concat([left(x), right(x)], axis=1)


def coarse_and_fine(x, body):
    return x - F.interpolate(body(F.avg_pool2d(x, 2)), paddle.shape(x)[2:], mode="bilinear")


def scaled_and_shifted(x):
    return 0.7 * x - 0.3


def as_sequence(x):
    return x.mean(2).transpose([0, 2, 1])


def outputs_only(x, recurrence):
    return recurrence(x)[0]


def conv(rng, channels, outputs, stride=1):
    """Keeps the size, but for the stride."""
    groups = rng.choice([1, 1, *(g for g in (2, 3, channels) if channels % g == outputs % g == 0)])
    window, dilation = [rng.choice([1, 1, 3, 3, 5]) for _ in range(2)], rng.choice([1, 1, 2])
    padding = [dilation * (k // 2) for k in window]
    return nn.Conv2D(channels, outputs, window, stride, padding, dilation, groups, bias_attr=rng.choice([None, False]))


def image_layer(rng, channels, side):
    """A layer, its output channels, and the least height or width after it."""
    outputs = rng.choice([3, 4, 6, 8, 12, 17, 24, channels])
    activation = rng.choice(ACTIVATIONS)
    body = nn.Sequential(conv(rng, channels, channels), nn.BatchNorm2D(channels), activation())
    choices = [
        (conv(rng, channels, outputs), outputs, side),
        (nn.Sequential(conv(rng, channels, outputs), nn.BatchNorm2D(outputs), activation()), outputs, side),
        (activation(), channels, side),
        (rng.choice([nn.BatchNorm2D, nn.InstanceNorm2D, nn.PReLU])(channels), channels, side),
        (nn.GroupNorm(2 - channels % 2, channels), channels, side),
        (Apply(scaled_and_shifted), channels, side),
        (Apply(residual, body), channels, side),
        (Apply(gated, nn.Conv2D(channels, channels, 1)), channels, side),
        (Apply(joined, body, conv(rng, channels, outputs)), channels + outputs, side),
        (
            nn.Pad2D([rng.randrange(3) for _ in range(4)], rng.choice(["constant", "reflect", "replicate"])),
            channels,
            side,
        ),
    ]
    if side >= 8:
        window = {"kernel_size": rng.choice([2, 3]), "stride": 2, "padding": rng.choice([0, 1])}
        choices += [
            (conv(rng, channels, outputs, stride=2), outputs, side // 2),
            (nn.MaxPool2D(**window), channels, side // 2 - 1),
            (nn.AvgPool2D(**window, exclusive=rng.random() < 0.5), channels, side // 2 - 1),
            (nn.AvgPool2D(3, 2, ceil_mode=True), channels, side // 2 - 1),
            (Apply(coarse_and_fine, body), channels, side),
        ]
    if side < 20:
        mode = rng.choice(["nearest", "bilinear", "bicubic"])
        choices += [
            (nn.Upsample(scale_factor=rng.choice([1.5, 2]), mode=mode), channels, side * 3 // 2),
            (
                nn.Conv2DTranspose(channels, outputs, rng.choice([2, 3, 4]), 2, rng.choice([0, 1])),
                outputs,
                2 * side - 2,
            ),
            (nn.Sequential(conv(rng, channels, 4 * outputs), nn.PixelShuffle(2)), outputs, 2 * side),
        ]
    return rng.choice(choices)


def sequence_layer(rng, width):
    """A layer on [batch, steps, width], and its output width."""
    outputs, directions = rng.choice([4, 10, 16]), rng.choice([1, 2])
    recurrence = rng.choice([nn.LSTM, nn.GRU, nn.SimpleRNN])(width, outputs, 1, ["forward", "bidirect"][directions - 1])
    encoder = nn.TransformerEncoderLayer(outputs, 2, 12, activation="gelu", normalize_before=rng.random() < 0.5)
    return rng.choice(
        [
            (Apply(outputs_only, recurrence), outputs * directions),
            (nn.Sequential(nn.Linear(width, outputs), encoder), outputs),
            (nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs), rng.choice(ACTIVATIONS)()), outputs),
            (nn.Conv1D(width, outputs, 3, padding=1, data_format="NLC"), outputs),
        ]
    )


def network(seed):
    rng, layers, channels, side = random.Random(seed), [], 3, SMALLEST_SIDE
    for _ in range(rng.randrange(3, 10)):
        layer, channels, side = image_layer(rng, channels, side)
        layers.append(layer)
    if rng.random() < 0.4:
        layers.append(Apply(as_sequence))
        for _ in range(rng.randrange(1, 3)):
            layer, channels = sequence_layer(rng, channels)
            layers.append(layer)
    return nn.Sequential(*layers)


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    inputs = {"x": ([None, 3, None, None], floats(2, 3, SMALLEST_SIDE, 19), floats(1, 3, 23, 16))}
    refused = 0
    for seed in range(first, first + count):
        try:
            export(sys.argv[1], f"seed{seed}", lambda seed=seed: network(seed), inputs, least_change=0)
        except ValueError as error:  # such as Paddle 2.6 doubling an unknown size to -2
            refused += 1
            shutil.rmtree(Path(sys.argv[1]) / f"seed{seed}_{SUFFIX}", ignore_errors=True)
            print(f"Paddle cannot export seed {seed}: {str(error).strip().splitlines()[-1].strip()}")
    sys.exit(refused > max(count // 3, 1))
