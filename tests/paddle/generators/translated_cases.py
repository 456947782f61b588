"""Protobuf programs that Paddle 3 translated to JSON. They hold operators that no Python function of its writes."""

import paddle
from building import case, parameter, raw, weight


@case()
def translated_lrn(tile):
    return raw("lrn", {"X": tile}, "Out MidOut", n=3, alpha=0.2)[0]


@case()
def translated_products(tile, steps):
    scaled = raw("matmul", {"X": steps, "Y": weight(3, 6)}, transpose_Y=True, alpha=0.5)
    return scaled, raw("mul", {"X": tile, "Y": weight(36, 5)}, x_num_col_dims=2)


@case()
def translated_reshape(x):
    return raw("reshape", {"X": x}, shape=[0, -1])


@case()
def translated_lookup_table(tokens):
    return raw("lookup_table", {"W": weight(4, 3), "Ids": paddle.unsqueeze(tokens, 2)}, padding_idx=1)


@case()
def translated_select_input(x, index):
    return raw("select_input", {"X": [x * 2, paddle.concat([x, x], 1)], "Mask": (index > 2).astype("int32")})


@case()
def translated_sequence_pool(words):
    return [raw("sequence_pool", {"X": words}, "Out MaxIndex:int32", pooltype=kind)[0] for kind in ("SQRT", "LAST")]


@case()
def translated_sequence_softmax(words):
    return raw("sequence_softmax", {"X": raw("mul", {"X": words, "Y": weight(6, 1)})})


@case()
def translated_sequence_conv(words):
    return raw("sequence_conv", {"X": words, "Filter": weight(18, 2)}, contextLength=3, contextStart=-1)


@case()
def translated_sequence_expand(words):
    pooled = raw("sequence_pool", {"X": words}, "Out MaxIndex:int32", pooltype="SUM")[0]
    return raw("sequence_expand", {"X": pooled, "Y": words})


@case()
def translated_row_conv(x):
    return raw("row_conv", {"X": paddle.transpose(x, [0, 2, 1]), "Filter": weight(3, 4)})


@case()
def translated_decoding(words, tokens, lengths):
    inputs = {"Input": tokens, "InputLength": paddle.reshape(lengths, [-1, 1])}
    aligned = raw("ctc_align", inputs, "Output:int64 OutputLength:int64", blank=1, padding_value=-5)
    return aligned, raw("crf_decoding", {"Emission": words, "Transition": weight(8, 6)}, "ViterbiPath:int64")


@case()
def translated_im2sequence(image):
    return raw("im2sequence", {"X": image}, kernels=[3, 2], strides=[2, 3], paddings=[1, 0, 0, 1])


@case()
def translated_anchors(tile):
    settings = {"anchor_sizes": [8.0, 14.0], "aspect_ratios": [0.5], "variances": [0.5] * 4, "stride": [6.0, 5.0]}
    return raw("anchor_generator", {"Input": tile}, "Anchors Variances", **settings)


@case()
def translated_box_clip(words, image_info):
    boxes = raw("mul", {"X": words, "Y": weight(6, 4, low=-20, high=20)})
    scales = raw("sequence_pool", {"X": words}, "Out MaxIndex:int32", pooltype="FIRST")[0]
    return raw("box_clip", {"Input": boxes, "ImInfo": scales[:, :3] * 0 + image_info[:1]}, "Output")


@case()
def translated_observer(x):
    state = {"InAccum": parameter([1.0]), "InState": parameter([1.0])}
    return raw("moving_average_abs_max_scale", {"X": x, **state}, "Out OutScale OutState OutAccum", is_test=True)[0]
