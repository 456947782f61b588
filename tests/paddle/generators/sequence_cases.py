"""Operators on LoD tensors, for Paddle 1."""

from building import case, raw, weight
from paddle import fluid
from paddle.fluid import layers


@case()
def sequence_pool(words):
    return [layers.sequence_pool(words, kind) for kind in ("average", "sum", "sqrt", "max", "first", "last")]


@case()
def sequence_pool_with_empty_sequences(words):
    spaced = layers.lod_reset(words, target_lod=[0, 0, 5, 5, 8])
    return [layers.sequence_pool(spaced, kind, pad_value=-7.0) for kind in ("average", "max", "first", "last")]


@case()
def lod_reset(words, matrix):
    offsets = layers.concat([layers.fill_constant([1], "int32", 0), layers.shape(matrix)[:1]])
    return (
        layers.lod_reset(words * 2, words),
        layers.lod_reset(matrix, offsets),
        layers.lod_reset(words, target_lod=[0, 7, 8]),
    )


@case()
def lod_through_ordinary_operators(words):
    y = layers.layer_norm(layers.fc(layers.dropout(words, 0.2), 4, act="tanh"))
    return layers.sequence_pool(layers.softmax(layers.concat([y, layers.reshape(words, [-1, 6])], 1)), "sum"), y


@case()
def sequence_windows(words, word_ids):
    convs = layers.sequence_conv(words, 2, 4), layers.sequence_conv(words, 2, 2, padding_start=1)
    return convs, layers.row_conv(words, 2), layers.sequence_enumerate(word_ids, 3, 9)


@case()
def sequence_softmax(words):
    return layers.sequence_softmax(layers.fc(words, 1))


@case()
def sequence_expand(words, others):
    pooled = layers.sequence_pool(words, "sum")
    return (
        layers.sequence_expand(words, others),
        layers.sequence_expand(pooled, others),
        layers.sequence_expand_as(pooled, others),
    )


@case()
def sequence_padding(words):
    padded, lengths = layers.sequence_pad(words, weight(6), 7)
    return padded, lengths, layers.sequence_pad(words, weight(1))[0], layers.sequence_unpad(padded, lengths + 1)


@case()
def sequence_rearranging(words, others):
    _, lengths = layers.sequence_pad(others, weight(1))
    lengths = layers.reshape(lengths, [-1, 1])
    sliced = layers.sequence_slice(others, lengths * 0 + 1, lengths - 1)
    return (
        layers.sequence_concat([words, others, words]),
        layers.sequence_reverse(words),
        layers.sequence_reshape(words, 3),
        sliced,
    )


@case()
def sequence_erase(word_ids):
    return raw("sequence_erase", {"X": word_ids}, "Out:int64", tokens=[0, 2])


@case()
def sequence_scatter(word_ids, words):
    return layers.sequence_scatter(layers.sequence_pool(words, "sum"), word_ids, layers.fc(words, 1))


@case()
def ctc_greedy_decoder(words, x, lengths):
    padded = layers.ctc_greedy_decoder(layers.transpose(x, [0, 2, 1]), 0, layers.reshape(lengths, [-1, 1]), -5)
    return layers.ctc_greedy_decoder(words[:, :3], 2), padded


@case()
def im2sequence(image):
    return layers.im2sequence(image, [3, 2], [2, 3], [1, 0, 0, 1])


@case()
def crf_decoding(words, word_ids, steps, lengths):
    inputs = {"Emission": words, "Transition": weight(8, 6, low=-3, high=3)}
    padded = {**inputs, "Emission": layers.transpose(steps, [1, 0, 2]), "Length": layers.reshape(lengths, [-1, 1])}
    return [
        raw("crf_decoding", slots, "ViterbiPath:int64") for slots in (inputs, {**inputs, "Label": word_ids}, padded)
    ]


@case()
def gru(words):
    initial = layers.sequence_pool(words, "last")[:, :2]
    return [
        layers.dynamic_gru(words, 2, bias_attr=seeded()),
        layers.dynamic_gru(words, 2, is_reverse=True, h_0=initial, origin_mode=True),
        layers.dynamic_gru(words, 2, bias_attr=seeded(), is_reverse=True, candidate_activation="relu", h_0=initial),
        layers.dynamic_gru(words, 2, gate_activation="tanh", candidate_activation="identity", origin_mode=True),
    ]


def seeded():
    return fluid.ParamAttr(initializer=fluid.initializer.Uniform(seed=1))


@case()
def lstm(words):
    x, state = layers.fc(words, 12), layers.sequence_pool(words, "first")
    initial = {"h_0": state[:, :3], "c_0": state[:, 3:]}
    return [
        layers.dynamic_lstm(x, 12, bias_attr=seeded(), is_reverse=True, **initial)[0],
        layers.dynamic_lstm(x, 12, bias_attr=seeded(), **initial),
        layers.dynamic_lstm(x, 12, use_peepholes=False, candidate_activation="relu", cell_activation="sigmoid"),
        layers.dynamic_lstmp(x, 12, 2, bias_attr=seeded(), is_reverse=True, cell_clip=0.4, proj_clip=0.1),
        layers.dynamic_lstmp(x, 12, 2, proj_activation="identity"),
    ]


@case()
def single_steps(matrix):
    h, c = matrix[:, :2], matrix[:, 2:4]
    unusual = layers.gru_unit(matrix, h, 6, None, seeded(), "relu", "tanh", True)
    return layers.gru_unit(matrix, h, 6), unusual, layers.lstm_unit(matrix, h, c, 0.5)


@case()
def text_matching(words, others):
    matches, _ = fluid.contrib.layers.match_matrix_tensor(words, others, 2)
    convolved = fluid.contrib.layers.var_conv_2d(matches, words, others, 2, 3, [3, 2])
    strided = fluid.contrib.layers.var_conv_2d(matches, words, others, 2, 1, 3, [2, 3])
    return (
        matches,
        convolved,
        strided,
        fluid.contrib.layers.sequence_topk_avg_pooling(convolved, words, others, [1, 3], 3),
    )
