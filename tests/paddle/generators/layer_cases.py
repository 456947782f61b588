"""Convolution, pooling, resizing, normalisation and recurrence, for Paddle 2 and 3."""

import paddle
import paddle.nn.functional as F
from building import case, raw, weight
from paddle import nn


def evaluated(layer):
    layer.eval()
    return layer


@case()
def conv1d(x):
    last = F.conv1d(x.transpose([0, 2, 1]), weight(3, 4, 2), data_format="NLC")
    return (
        F.conv1d(x, weight(6, 2, 3), weight(6), 2, 1, groups=2),
        last,
        F.conv1d_transpose(x, weight(4, 2, 3), stride=2),
    )


@case()
def conv2d(image, pixels):
    return [
        F.conv2d(image, weight(3, 4, 3, 2), weight(3), (2, 1), (1, 2), (1, 2)),
        F.conv2d(image, weight(8, 1, 3, 3), None, 2, "SAME", groups=4),
        F.conv2d(image, weight(2, 4, 2, 2), None, 1, "SAME", dilation=2),
        F.conv2d(image, weight(2, 2, 3, 3), None, 3, "VALID", groups=2),
        F.conv2d(pixels, weight(4, 1, 3, 3), weight(4), padding=[0, 1, 2, 0], groups=4, data_format="NHWC"),
        nn.Conv2D(4, 2, 3, padding=1, padding_mode="reflect")(image),
    ]


@case()
def conv2d_with_a_computed_filter(tile):
    return F.conv2d(tile, tile[:1, :, :3, :3]), F.conv2d(tile, nn.SpectralNorm([2, 4, 3, 3], 1, 2)(weight(2, 4, 3, 3)))


@case()
def conv2d_transpose(image, pixels, tile):
    return [
        F.conv2d_transpose(image, weight(4, 2, 3, 2), weight(2), (2, 1), (1, 0), (1, 0)),
        F.conv2d_transpose(image, weight(4, 1, 3, 3), None, 2, [0, 1, 2, 0], groups=4, dilation=2),
        F.conv2d_transpose(tile, weight(4, 1, 3, 3), None, 2, "SAME"),
        F.conv2d_transpose(image, weight(4, 1, 2, 2), None, 2, "VALID", groups=2),
        F.conv2d_transpose(tile, weight(4, 1, 3, 3), None, 3, 1, output_size=[17, 18]),
        F.conv2d_transpose(pixels, weight(4, 1, 2, 2), None, 2, data_format="NHWC"),
    ]


@case()
def conv3d(volume, voxels):
    return [
        F.conv3d(volume, weight(3, 2, 3, 2, 3), weight(3), (1, 2, 2), (1, 0, 1)),
        F.conv3d(volume, weight(2, 1, 2, 2, 2), None, 2, "SAME", groups=2),
        F.conv3d(voxels, weight(1, 2, 2, 3, 3), dilation=(2, 1, 1), data_format="NDHWC"),
        F.conv3d_transpose(volume[:, :, :3, :3], weight(2, 1, 3, 2, 2), None, (2, 1, 2), (1, 0, 1), (1, 0, 0)),
    ]


@case()
def pool1d(x):
    return F.max_pool1d(x, 2), F.avg_pool1d(x, 3, 2, 1), F.adaptive_avg_pool1d(x, 3), F.adaptive_max_pool1d(x, 2)


@case()
def pool2d(image, pixels):
    return [
        F.max_pool2d(image, (3, 2), (2, 1), (1, 0)),
        F.max_pool2d(image, 3, 2, [0, 1, 2, 1], ceil_mode=True),
        F.avg_pool2d(image, 3, 2, "SAME"),
        F.avg_pool2d(image, 3, 2, "SAME", exclusive=False),
        F.avg_pool2d(image, 3, 2, "VALID"),
        F.avg_pool2d(image, 3, 2, ceil_mode=True),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True, exclusive=False),
        F.avg_pool2d(image, 2, divisor_override=3),
        F.avg_pool2d(pixels, 2, data_format="NHWC"),
        F.max_pool2d(pixels, 3, 1, 1, data_format="NHWC"),
    ]


@case()
def adaptive_pool2d(image, pixels, tile):
    average = [F.adaptive_avg_pool2d(x, size) for x, size in ((image, 1), (image, (3, 5)), (tile, 3), (tile, (7, 1)))]
    return (
        average,
        F.adaptive_avg_pool2d(pixels, 2, "NHWC"),
        F.adaptive_max_pool2d(image, 1),
        F.adaptive_max_pool2d(tile, 2),
    )


@case()
def pool3d(volume, voxels):
    windows = (
        F.max_pool3d(volume, 2),
        F.avg_pool3d(volume, 3, 2, 1),
        F.avg_pool3d(voxels, 3, 2, 1, True, False, None, "NDHWC"),
    )
    return (
        windows,
        F.adaptive_avg_pool3d(volume, (2, 3, 1)),
        F.adaptive_avg_pool3d(volume, 1),
        F.adaptive_max_pool3d(volume, 2),
    )


@case()
def pool_with_indices(image, tile, volume):
    pooled, indices = F.max_pool2d(tile, 2, return_mask=True)
    cubes, positions = F.max_pool3d(volume[:1, :, :4, :4, :4].reshape([1, 2, 4, 4, 4]), 2, return_mask=True)
    return [
        F.max_pool2d(image, 3, 2, 1, return_mask=True),
        F.adaptive_max_pool2d(image, 3, return_mask=True),
        F.max_unpool2d(pooled, indices, 2),
        F.max_unpool2d(pooled, indices, 2, output_size=[7, 7]),
        positions,
        F.max_unpool3d(cubes, positions, 2, output_size=[4, 4, 4]),
    ]


@case("pir")
def lp_pool(image, x):
    return F.lp_pool2d(image, 2, 3, 2), F.lp_pool2d(image.abs(), 3, 2, padding=1), F.lp_pool1d(x, 2, 2, ceil_mode=True)


@case()
def resize_nearest(image, pixels):
    sized = [F.interpolate(image, size) for size in ([5, 13], [14, 4])]
    scaled = [F.interpolate(image, scale_factor=scale) for scale in (2, 0.6, [1.3, 2.0])]
    return sized, scaled, F.interpolate(pixels, scale_factor=2, data_format="NHWC")


@case()
def resize_smoothly(image):
    x = image[:, :1]
    settings = ({}, {"align_corners": True}, {"align_mode": 1})
    sizes = ({"size": [5, 13]}, {"scale_factor": [1.3, 0.6]}, {"size": [1, 1]})
    bilinear = [F.interpolate(x, mode="bilinear", **size, **setting) for size in sizes for setting in settings]
    return bilinear, [F.interpolate(x, mode="bicubic", **size, **setting) for size in sizes for setting in settings[:2]]


@case()
def resize_other_ranks(x, volume):
    linear = [
        F.interpolate(x, [9], mode="linear", align_corners=corners, data_format="NCW") for corners in (False, True)
    ]
    trilinear = F.interpolate(volume, [3, 9, 4], mode="trilinear", data_format="NCDHW")
    return linear, trilinear, F.interpolate(volume, scale_factor=0.7, data_format="NCDHW")


@case()
def resize_to_computed_sizes(image, size):
    h, w = paddle.shape(image)[2], paddle.shape(image)[3]
    scaled = F.interpolate(image, scale_factor=paddle.to_tensor([1.5, 0.5]), mode="bilinear")
    return F.interpolate(image, size, mode="bilinear"), F.interpolate(image, [2 * h, w - 1]), scaled


@case()
def grid_sample(image, grid):
    return [
        F.grid_sample(image, grid, mode, padding, corners)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    ]


@case()
def affine_grid(square):
    theta = square[:1, :2, :3]
    return F.affine_grid(theta, [1, 1, 3, 4]), F.affine_grid(theta, [1, 1, 4, 2], align_corners=False)


@case()
def batch_norm(x, matrix, pixels, volume):
    def normalise(values, channels, **options):
        mean, variance = weight(channels), weight(channels, low=0.3, high=2)
        return F.batch_norm(values, mean, variance, weight(channels), weight(channels), epsilon=0.0009, **options)

    plain = evaluated(nn.BatchNorm1D(4, weight_attr=False, bias_attr=False))
    return (
        normalise(x, 4),
        normalise(matrix, 6),
        normalise(pixels, 4, data_format="NHWC"),
        normalise(volume, 2),
        plain(x),
    )


@case()
def layer_norm(tile, steps):
    affine = F.layer_norm(tile, [6, 6], weight(36), weight(36), 0.0009), F.layer_norm(steps, 6, weight(6))
    return affine, F.layer_norm(steps, 6), F.layer_norm(tile, [4, 6, 6], bias=weight(144))


@case()
def group_and_instance_norm(image, pixels, x):
    def group_norm(values, **options):
        scale, bias = (paddle.ParamAttr(initializer=nn.initializer.Uniform()) for _ in range(2))
        return nn.GroupNorm(2, 4, 0.01, weight_attr=scale, bias_attr=bias, **options)(values)

    instance = F.instance_norm(image, weight=weight(4), bias=weight(4), eps=0.1), F.instance_norm(x)
    return (
        group_norm(image),
        group_norm(pixels, data_format="NHWC"),
        nn.GroupNorm(4, 4, weight_attr=False, bias_attr=False)(x),
        instance,
    )


@case()
def local_response_norm(tile):
    return F.local_response_norm(tile, 3, 0.5)


@case()
def lstm(steps, lengths):
    both = evaluated(nn.LSTM(6, 3, 2, "bidirect", time_major=True))
    state = paddle.stack([steps[0, :, :4]]), paddle.stack([steps[1, :, 2:]])
    return both(steps), both(steps, sequence_length=lengths), evaluated(nn.LSTM(6, 4, time_major=True))(steps, state)


@case()
def gru(steps, lengths):
    both = evaluated(nn.GRU(6, 3, 2, "bidirect", time_major=True))
    return both(steps), both(steps, steps[:4, :, :3], lengths), evaluated(nn.GRU(6, 4))(steps)


@case()
def simple_rnn(steps, lengths):
    tanh = evaluated(nn.SimpleRNN(6, 3, 2, "bidirect", time_major=True))
    return tanh(steps, sequence_length=lengths), evaluated(nn.SimpleRNN(6, 4, activation="relu"))(steps)


@case()
def recurrent_cells(matrix):
    return nn.LSTMCell(6, 3)(matrix), nn.GRUCell(6, 3)(matrix), nn.SimpleRNNCell(6, 3)(matrix)


@case()
def transformer(steps):
    model = evaluated(nn.Transformer(6, 2, 1, 1, 8))
    return model(steps, steps[:, :1])


@case("pir")
def scaled_dot_product_attention(tile):
    return F.scaled_dot_product_attention(tile, tile * 0.5, tile + 1, is_causal=True, training=False)


@case()
def viterbi_decode(steps, lengths):
    potentials = steps.transpose([1, 0, 2])
    return [paddle.text.viterbi_decode(potentials, weight(6, 6), lengths, tags) for tags in (False, True)]


@case("pir")
def operators_kept_from_paddle_1(tile, matrix):
    ops = paddle._C_ops
    return [
        ops.affine_channel(tile, weight(4), weight(4), "NCHW"),
        ops.shuffle_channel(tile, 2),
        ops.norm(tile, 1, 1e-3, False)[0],
        ops.reverse(tile, [1, 3]),
        ops.shape(tile),
        ops.share_data(tile),
        ops.full_batch_size_like(tile, [1, 3], paddle.float32, 2.5, 0, 0, paddle.CPUPlace()),
        ops.gru_unit(matrix, matrix[:, :2], weight(2, 6), weight(1, 6), 2, 1, False),
        paddle.baddbmm(tile[0], tile[0], tile[0], 0.5, 2.0),
    ]


@case("pir")
def fractional_max_pool(image, volume):
    return [
        F.fractional_max_pool2d(image, (3, 4), random_u=0.3, return_mask=True),
        F.fractional_max_pool2d(image, 3, 2, 0.8),
        F.fractional_max_pool3d(volume, (2, 3, 5), random_u=0.6),
    ]


@case()
def small_layers(tile):
    layers = nn.Softmax2D(), nn.Unflatten(1, [2, 2]), nn.ZeroPad2D([1, 0, 2, 1])
    others = nn.Dropout2D(), nn.AlphaDropout(), nn.UpsamplingBilinear2D([4, 9]), nn.UpsamplingNearest2D(scale_factor=2)
    return [evaluated(layer)(tile * 2) for layer in (*layers, *others)]


@case("legacy")  # Paddle 3.3.1 cannot build it with an open batch
def beam_search_decoder(square):
    cell, table, head = nn.GRUCell(4, 4), nn.Embedding(5, 4), nn.Linear(4, 5)
    decoder = nn.BeamSearchDecoder(cell, 0, 1, 2, table, head)
    return nn.dynamic_decode(decoder, square[:, 0], max_step_num=4)[0]


@case("legacy")
def first_interpolations(x, tile):
    return [
        raw("linear_interp", {"X": x}, interp_method="linear", out_w=9, align_corners=False, align_mode=0),
        raw("bicubic_interp", {"X": tile[:, :1]}, interp_method="bicubic", scale=1.5, align_corners=False),
    ]


@case()
def scales_that_may_leave_the_size(image):
    """The first call's image keeps both sizes at 1.1, and one at 1.12; the second's changes only at 1.13."""
    modes = "bilinear", "nearest", "bicubic"
    return [F.interpolate(image[:, :1], scale_factor=scale, mode=mode) for scale in (1.1, 1.12, 1.13) for mode in modes]


@case()
def pool_window_larger_than_image(image, volume, x):
    return [
        F.max_pool2d(image, [9, 2], [4, 2], return_mask=True),
        F.avg_pool2d(image, [10, 8], 4),
        F.avg_pool2d(image, 11, 4, 1, exclusive=False),
        F.avg_pool2d(image, 12, 4, ceil_mode=True),
        F.avg_pool3d(volume, 6, 3),
        F.max_pool1d(x, 8, 4),
    ]


@case()
def max_pool_window_in_the_padding(image):
    return F.max_pool2d(image[:1, :1], 2, 3, 1, ceil_mode=True)


@case()
def interpolate_rounds_its_size(image, factor):
    line = paddle.tile(image[:1, :1, :2], [1, 1, 1, 10])  # 90 wide, then 60
    modes = ("nearest", "bilinear")
    return [
        *(F.interpolate(line, scale_factor=[1.0, scale], mode=mode) for scale in (1.05, 1.3, 0.7) for mode in modes),
        *(F.interpolate(line, scale_factor=factor * 0.4 + 0.7, mode=mode) for mode in modes),
        F.interpolate(image[0], scale_factor=0.2, mode="linear", data_format="NCW"),
    ]
