"""Operators that only Paddle 1 writes, or that meant something else there."""

from building import case, parameter, raw, weight
from paddle.fluid import layers


@case()
def broadcasting_from_an_axis(tile):
    shapes = (([4], 1), ([4, 6], 1), ([4, 1, 1], 1), ([6], 2), ([1], 0), ([6, 6], -1))
    return [layers.elementwise_sub(tile, weight(*shape), axis) for shape, axis in shapes]


@case()
def integer_division(k, j):
    return layers.elementwise_floordiv(k, j), layers.elementwise_mod(k, j), layers.elementwise_div(k, j)


@case()
def scalars_have_one_axis(x, small):
    sums = layers.reduce_sum(x), layers.mean(x), layers.reduce_max(x), layers.reduce_sum(small, 1)
    return sums, layers.shape(x)[1], layers.size(x), layers.cast(layers.isfinite(x), "int32"), layers.round(x * 2)


@case()
def activation_attributes(x, tile):
    return [
        layers.relu6(x, 1.5),
        layers.swish(x, 0.6),
        layers.hard_swish(x, 2.0, 3.0, 1.0),
        layers.soft_relu(x, 1.0),
        layers.softplus(x),
        layers.brelu(x, -1.0, 0.5),
        layers.leaky_relu(x),
        layers.mish(x),
        layers.pow(layers.abs(x), layers.fill_constant([1], "float32", 1.5)),
        raw("prelu", {"X": tile, "Alpha": weight(1, 4, 6, 6)}, mode="element"),
    ]


@case()
def reshaping(x, tile):
    wide = raw("unsqueeze", {"X": x}, axes=[1])
    return [
        layers.flatten(tile, 2),
        raw("flatten", {"X": x}, axis=0),
        raw("squeeze", {"X": wide}, axes=[1]),
        raw("reshape", {"X": x}, shape=[0, -1]),
        raw("transpose", {"X": x}, axis=[1, 0, 2]),
        layers.expand(x, [2, 1, 3]),
        layers.expand_as(weight(2, 3), weight(4, 6)),
        layers.reverse(x, [1, 2]),
        layers.strided_slice(x, [1, 2], [3, -1], [-1, 0], [-1, -1]),
    ]


@case()
def filled(x, words):
    like = layers.fill_constant_batch_size_like
    return (
        like(x, [3, -1], "float32", 2.5, 0, 1),
        like(words, [-1, 2], "int64", 7),
        layers.zeros_like(x),
        layers.diag(weight(3)),
    )


@case()
def cropping_and_padding(tile, pixels):
    cropped = layers.crop_tensor(tile, [1, 2, -1, 3], [0, 1, 2, 3]), layers.crop(tile, weight(1, 2, 2, 2), [0, 1, 1, 4])
    padded = (
        layers.pad2d(tile, [1, 0, 2, 1], "edge"),
        layers.pad2d(pixels, [0, 2, 1, 0], pad_value=3.0, data_format="NHWC"),
    )
    return cropped, padded, layers.pad_constant_like(tile, weight(1, 2, 3, 4), 5.0)


@case()
def indexing(word_ids, x, ids):
    unique = layers.unique_with_counts(ids), layers.unique(ids, "int64")
    return (
        layers.one_hot(word_ids, 5),
        layers.one_hot(word_ids, 2, True),
        layers.topk(x, 2),
        layers.argmax(x, 1),
        unique,
    )


@case()
def products(tile, steps, matrix):
    fused = raw("fc", {"Input": steps, "W": weight(6, 3), "Bias": weight(3)}, in_num_col_dims=2, activation_type="relu")
    flattened = layers.mul(tile, weight(2, 18, 5), 2, 2), layers.matmul(steps, weight(3, 6), False, True, 0.5)
    return fused, flattened, layers.cos_sim(matrix, weight(1, 6)), layers.l2_normalize(steps, 2)


@case()
def norms(tile, pixels):
    affine = layers.affine_channel(pixels, weight(4), weight(4), "NHWC")
    return layers.lrn(tile, 3, 1.5, 0.2, 0.6), layers.lrn(pixels, alpha=0.3, data_format="NHWC"), affine


@case()
def resizing(image, size):
    x = layers.slice(image, [1], [0], [1])
    return [
        [layers.resize_nearest(x, scale=1.7, align_corners=corners) for corners in (False, True)],
        [layers.resize_bilinear(x, scale=1.7, align_corners=False, align_mode=mode) for mode in (0, 1)],
        layers.resize_bilinear(x, size),
        layers.resize_nearest(x, [4, 5]),
    ]


@case()
def window_larger_than_the_image(tile):
    return [layers.pool2d(tile, [7, 2], kind, [7, 2]) for kind in ("max", "avg")]


@case()
def multiclass_nms(boxes, scores):
    inputs = {"BBoxes": boxes, "Scores": scores}
    settings = {"nms_top_k": 10, "keep_top_k": 8, "normalized": False}
    indexed = raw("multiclass_nms2", inputs, "Out Index:int32", score_threshold=0.4, **settings)
    return indexed, [raw("multiclass_nms", inputs, score_threshold=limit, **settings) for limit in (0.4, 2.0)]


@case()
def two_stage_detector(tile, image_info):
    anchors, variances = layers.anchor_generator(tile, [8.0, 14.0], [0.5], [0.5, 0.5, 1.0, 1.0], [6.0, 5.0])
    scores, deltas = layers.sigmoid(tile[:, :2]), layers.conv2d(tile, 8, 1) * 0.2
    rois, chances = layers.generate_proposals(scores, deltas, image_info, anchors, variances, 30, 6, 0.5, 3.0)
    levels, places = layers.distribute_fpn_proposals(rois, 2, 3, 3, 12)
    clipped = layers.box_clip(rois * 1.5, image_info)
    return anchors, variances, rois, chances, levels, places, clipped


@case()
def region_pooling_by_lod(image, rois):
    return layers.roi_align(image, rois, 2, 2, 0.5), layers.roi_pool(image, rois, 2, 2, 0.5)


@case()
def density_prior_box(tile, image):
    settings = [2, 1], [3.0, 5.0], [1.0, 2.0]
    features = tile[:, :, :2, :3]
    flat = layers.density_prior_box(features, image, *settings, clip=True, steps=[4.0, 5.0], flatten_to_2d=True)
    return layers.density_prior_box(features, image, *settings), flat


@case()
def branch_that_overwrites(x, index):
    y = layers.scale(x, 2.0)
    with layers.Switch() as switch, switch.case(layers.less_than(index, layers.fill_constant([1], "int64", 2))):
        layers.assign(x + parameter([1.0]), y)
    return y


@case()
def non_finite_anywhere(special, x):
    return [layers.cast(test(value), "int32") for test in (layers.has_nan, layers.has_inf) for value in (special, x)]


@case()
def resize_trilinear(volume):
    return layers.resize_trilinear(volume, [3, 4, 5]), layers.resize_trilinear(volume, scale=1.5, align_corners=False)


@case()
def psroi_pool(image, rois):
    return layers.psroi_pool(layers.concat([image, image * -1.0], 1), rois, 2, 0.5, 2, 2)
