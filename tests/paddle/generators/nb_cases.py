"""Small networks with every pattern that Paddle-Lite fuses, folds or quantises. Written for Paddle 1.8.5.

Each output ends in a sum, since Paddle-Lite would otherwise fuse the `scale` that Paddle puts before a fetch.
"""

import numpy as np
from building import case, parameter, raw, weight
from paddle.fluid import layers


def doubled(*outputs):
    return [layers.elementwise_add(y, y) for y in outputs]


def conv(x, filters=None, kind="conv2d", bias=True, **settings):
    settings = {"strides": [1, 1], "paddings": [0, 0], "dilations": [1, 1], "groups": 1, **settings}
    y = raw(kind, {"Input": x, "Filter": weight(4, 4, 1, 1) if filters is None else filters}, "Output", **settings)
    return layers.elementwise_add(y, weight(y.shape[1]), 1) if bias else y


def prelu(x, mode, *shape):
    return raw("prelu", {"X": x, "Alpha": weight(*shape)}, mode=mode)


def product(x, y, kind="mul", **settings):
    return raw(kind, {"X": x, "Y": y}, **settings)


CLAMPS = [layers.relu, lambda x: layers.relu6(x, 1.5), lambda x: layers.leaky_relu(x, 0.3)]


@case()
def activated_convolutions(image):
    activations = [
        *CLAMPS,
        lambda x: layers.hard_swish(x, 2.0, 3.0, 1.0),
        lambda x: layers.hard_sigmoid(x, 0.3, 0.4),
        lambda x: layers.swish(x, 0.6),
        lambda x: prelu(x, "channel", 4),
        lambda x: prelu(x, "all", 1),
        lambda x: layers.leaky_relu(layers.relu(x), 0.3),
        layers.sigmoid,
        layers.tanh,
        layers.abs,
    ]
    outputs = [activate(conv(image)) for activate in activations]
    outputs += [activate(conv(image, weight(4, 1, 3, 3), "depthwise_conv2d", groups=4)) for activate in CLAMPS]
    outputs += [activate(conv(image, weight(4, 2, 2, 2), "conv2d_transpose", strides=[2, 2])) for activate in CLAMPS]
    return doubled(*outputs)


@case()
def after_convolutions(tile):
    x = layers.tanh(tile)
    return doubled(
        layers.elementwise_add(x, conv(tile)),
        layers.relu(layers.elementwise_add(x, layers.leaky_relu(conv(tile), 0.3))),
        layers.elementwise_add(x, prelu(conv(tile), "channel", 4)),
        layers.scale(conv(tile), 1.5, 0.25),
        layers.relu6(layers.scale(conv(tile), 4.0, 0.25)),
        conv(conv(tile, weight(4, 4, 3, 3))),
    )


@case()
def scales_and_arithmetic(x, y, tile):
    def times(scale, bias):
        return layers.scale(layers.elementwise_mul(x, y), scale, bias)

    arithmetic = (layers.elementwise_add, layers.elementwise_sub, layers.elementwise_mul)
    return doubled(
        *(activate(layers.scale(x, 1.5, 0.25)) for activate in CLAMPS),
        *(layers.scale(activate(layers.scale(x, 1.5, 0.25)), -2.0, 0.5) for activate in CLAMPS),
        layers.scale(layers.scale(x, 1.5, 0.25), -2.0, 0.5),
        times(1.5, 0.25),
        layers.relu6(times(3.0, 0.25)),
        *(layers.relu(combine(x, y)) for combine in arithmetic),
        *(activate(x * y) for activate in (layers.abs, layers.tanh, layers.relu6, layers.gelu, layers.sigmoid)),
        *(activate(layers.instance_norm(tile)) for activate in CLAMPS),
        layers.cast(layers.greater_than(x, parameter([0.5])), "float32"),
    )


@case()
def linear_layers(matrix, steps, tile):
    def biased(y):
        return layers.elementwise_add(y, weight(3))

    pooled = layers.pool2d(tile, pool_type="avg", global_pooling=True)
    return doubled(
        layers.relu(biased(product(matrix, weight(6, 3)))),
        layers.relu6(biased(product(matrix, weight(6, 3))), 1.5),
        prelu(biased(product(matrix, weight(6, 3))), "channel", 3),
        biased(product(steps, weight(6, 3), x_num_col_dims=2)),
        biased(product(tile, weight(144, 3))),
        biased(layers.matmul(steps, weight(6, 3))),
        biased(layers.matmul(matrix, weight(6, 3))),
        layers.matmul(steps, weight(3, 6), transpose_y=True),
        biased(layers.matmul(layers.squeeze(pooled, [2, 3]), weight(4, 3))),
        biased(layers.matmul(layers.reshape(pooled, [-1, 4]), weight(4, 3))),
    )


@case()
def rearranged(tile):
    shuffled = layers.transpose(layers.reshape(tile, [0, 2, 2, 6, 6]), [0, 2, 1, 3, 4])
    return doubled(
        layers.reshape(shuffled, [0, 4, 6, 6]),
        layers.transpose(layers.softmax(layers.transpose(tile, [0, 2, 3, 1])), [0, 3, 1, 2]),
        layers.resize_nearest(tile, out_shape=layers.shape(tile)[2:4] * 2),
    )


@case()
def last_operators_have_several_outputs(tile, matrix):
    return layers.layer_norm(layers.tanh(tile)), layers.lrn(tile), layers.topk(matrix, 2)


@case()
def ends_in_a_split(tile):
    return layers.split(layers.tanh(tile), 2, 1)


def pruned(rows, pairs=False):
    """A 1x1 filter, of which two thirds are zero, as are two whole rows."""
    is_kept = np.random.uniform(size=(rows, 16)) < 0.35
    is_kept[2:4] = False
    is_kept = np.repeat(is_kept[::2], 2, 0)[:rows] if pairs else is_kept
    return (np.random.randint(1, 128, (rows, 16)) * np.random.choice([-1, 1], (rows, 16)) * is_kept)[:, :, None, None]


@case()
def sparse_convolutions(image, tile):
    outputs = []
    for x in (conv(image, weight(16, 4, 3, 3), paddings=[1, 1]), conv(tile, weight(16, 4, 3, 3))):
        x = layers.tanh(x)
        outputs += [layers.relu(conv(x, parameter(pruned(7) / 128))), conv(x, parameter(pruned(7, pairs=True) / 128))]
        outputs += [conv(x, parameter(np.tile([0, 0.5, 0, -0.25, *[0] * 12], (3, 1))[:, :, None, None]))]
    return doubled(*outputs)


def quantised(x, largest):
    """As training with quantisation leaves an activation."""
    scale, kind = parameter([largest]), "fake_quantize_moving_average_abs_max"
    return raw(kind, {"X": x, "InScale": scale}, overwritten={"OutScale": scale}, bit_length=8, is_test=True), scale


def in_int8(layer, x, largest, integers, channels):
    x, scale = quantised(x, largest)
    scales = [weight(channels, low=0.3, high=0.9), scale]
    y = layer(x, parameter(integers))
    return raw("fake_channel_wise_dequantize_max_abs", {"X": y, "Scales": scales}, quant_bits=[8, 8])


def integers(*shape):
    return np.random.randint(-127, 128, shape)


@case()
def int8_layers(tile, matrix):
    def convolution(kind="conv2d", **settings):
        return lambda x, filters: conv(x, filters, kind, bias=False, **settings)

    x = layers.relu(in_int8(convolution(), tile, 2.0, integers(16, 4, 3, 3), 16))
    return doubled(
        in_int8(convolution("depthwise_conv2d", groups=16), x, 6.0, integers(16, 1, 3, 3), 16),
        in_int8(convolution(), x, 6.0, pruned(7), 7),
        in_int8(convolution(), x, 6.0, pruned(7, pairs=True), 7),
        layers.relu(layers.elementwise_add(in_int8(product, matrix, 2.0, integers(6, 3), 3), weight(3))),
        in_int8(product, matrix, 1.5, integers(6, 3), 3),
    )


@case()
def int8_transposed_convolutions(tile):
    def layer(groups):
        return lambda x, filters: conv(x, filters, "conv2d_transpose", bias=False, groups=groups, strides=[2, 2])

    return doubled(*(in_int8(layer(groups), tile, 2.0, integers(4, 3, 2, 2), 3 * groups) for groups in (1, 2)))


@case()
def int8_attention(x, positive):
    def rounded(y, largest):
        scale, kind = parameter([largest]), "fake_quantize_dequantize_moving_average_abs_max"
        return raw(kind, {"X": y, "InScale": scale}, overwritten={"OutScale": scale}, bit_length=8, is_test=True)

    def heads():
        y, scale = quantised(words, 2.5)
        y = product(y, parameter(integers(4, 6)), x_num_col_dims=2)
        y = raw("fake_dequantize_max_abs", {"X": y, "Scale": scale}, max_range=127 * 127 / 0.6)
        return layers.transpose(layers.reshape(layers.elementwise_add(y, weight(6)), [0, 0, 2, 3]), [0, 2, 1, 3])

    words, mask = layers.transpose(x, [0, 2, 1]), layers.unsqueeze(layers.reduce_mean(positive, 1), [1, 2])
    scores = layers.matmul(rounded(layers.scale(heads(), 0.5), 1.5), rounded(heads(), 3.0), transpose_y=True)
    weights = layers.softmax(layers.elementwise_add(scores, mask))
    weights = layers.dropout(weights, 0.1, is_test=True, dropout_implementation="upscale_in_train")
    return doubled(layers.matmul(rounded(weights, 1.0), rounded(heads(), 3.0)))
