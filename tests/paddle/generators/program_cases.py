"""Control flow, copies and quantisation, for Paddle 2 and 3."""

import paddle
from building import FORMAT, case, parameter, raw, weight
from paddle.static.nn import cond, switch_case, while_loop


@case()
def branches_of_different_shapes(x, index):
    return cond(index > 2, lambda: (x[:, :2] * 2, index + 1), lambda: (paddle.concat([x, x], 1), index)), x


@case()
def branch_on_a_size(x):
    return cond(paddle.shape(x)[0] > 1, lambda: x[1], lambda: -x[0])


@case()
def branch_not_taken_would_fail(matrix, index):
    return cond(index < 2, lambda: paddle.gather(matrix, index * 4), lambda: matrix[:1])


@case()
def switch(x, index):
    return switch_case(index, {0: lambda: x, 1: lambda: x + 1, 2: lambda: x * 2}, default=lambda: -x)


@case()
def loop_that_grows_a_tensor(matrix, index):
    def body(i, rows):
        return i + 1, paddle.concat([rows, rows[-1:] * 0.5])

    return while_loop(lambda i, _: i < index, body, [paddle.zeros([1], "int64"), matrix * 1.0])


@case()
def nested_loops(matrix, index):
    w = weight(6, 6)

    def outer(i, state):
        inner = while_loop(lambda j, _: j <= i, lambda j, h: (j + 1, paddle.tanh(h @ w)), [i * 0, state * 1.0])
        return i + 1, inner[1] + matrix

    return while_loop(lambda i, _: i < index, outer, [paddle.zeros([1], "int64"), matrix * 1.0])


@case()
def loop_over_an_axis(steps):
    def body(i, total):
        return i + 1, total * 0.5 + steps[i]

    count = paddle.shape(steps)[0].astype("int64")
    return while_loop(lambda i, _: i < count, body, [paddle.zeros([], "int64"), paddle.zeros_like(steps[0])])[1]


@case()
def tensor_arrays(x, y):
    array = paddle.tensor.create_array("float32")
    for i, item in enumerate((x, y, x + y)):
        paddle.tensor.array_write(item, paddle.full([1], i, "int64"), array)
    join = paddle.tensor.manipulation.tensor_array_to_tensor
    second = paddle.tensor.array_read(array, paddle.full([1], 1, "int64"))
    return join(array, 2)[0], join(array, 0, use_stack=True)[0], second, paddle.tensor.array_length(array)


@case()
def rnn_as_a_loop(steps, lengths):
    return paddle.nn.RNN(paddle.nn.GRUCell(6, 3), time_major=True)(steps, sequence_length=lengths)


@case()
def copies_between_devices(x):
    if FORMAT == "pir":
        return paddle._C_ops.memcpy(x, 0), paddle._C_ops.memcpy_d2h(x, 0)
    return [raw(kind, {"X": x}, dst_place_type=0) for kind in ("memcpy", "memcpy_d2h")]


def linear_quantiser(kind, x, scale, axis, bits=8, round_type=0, only_observer=False):
    if FORMAT == "pir":
        limit = 2 ** (bits - 1)
        settings = axis, bits, -limit, limit - 1, round_type, True, only_observer
        return getattr(paddle._C_ops, kind)(x, scale, scale * 0, weight(1), weight(1), *settings)[0]
    attributes = {"quant_axis": axis, "bit_length": bits, "round_type": round_type, "only_observer": only_observer}
    return raw(kind, {"X": x, "Scale": scale, "ZeroPoint": scale * 0}, "Y", is_test=True, **attributes)


@case()
def quantize_linear(x):
    scale, scales = parameter([1.984375]), parameter([1.0, 2.0, 3.0, 0.5])
    return [
        linear_quantiser("quantize_linear", x, scale, -1),
        linear_quantiser("quantize_linear", x / 2, scale * 4, -1, round_type=1),
        linear_quantiser("quantize_linear", x / 2, scale * 4, -1),
        linear_quantiser("quantize_linear", x, scales, 1, bits=4),
        linear_quantiser("quantize_linear", x, scale, -1, only_observer=True),
    ]


@case("legacy")  # Paddle 3.3.1 runs the quantising kernel for this operator
def dequantize_linear(x):
    scale, scales = parameter([1.984375]), parameter([1.0, 2.0, 3.0, 0.5])
    return [
        linear_quantiser("dequantize_linear", x, scale, -1),
        linear_quantiser("dequantize_linear", x, scales, 1, bits=4),
        linear_quantiser("dequantize_linear", x, scale, -1, only_observer=True),
    ]


@case("legacy")
def fake_quantize(x, matrix):
    inputs = {"X": x, "InScale": parameter([2.1])}
    stored = "range_abs_max", "moving_average_abs_max", "dequantize_moving_average_abs_max"
    per_channel, saved = "fake_channel_wise_quantize_dequantize_abs_max", {"OutScale": weight(6, low=1, high=3)}
    return [
        [raw(f"fake_quantize_{kind}", inputs, "Out OutScale", is_test=True)[0] for kind in stored],
        raw("fake_quantize_abs_max", {"X": x}, "Out OutScale", bit_length=6),
        raw("fake_quantize_dequantize_abs_max", {"X": x}, "Out OutScale"),
        [raw(per_channel, {"X": matrix}, "Out OutScale", quant_axis=axis) for axis in (0, 1)],
        raw("fake_channel_wise_quantize_abs_max", {"X": matrix}, "Out", saved, quant_axis=1, is_test=True),
        raw("moving_average_abs_max_scale", {"X": x}, "Out OutScale", is_test=True)[0],
    ]


@case("legacy")
def fake_dequantize(x, steps):
    kind, scale = "fake_channel_wise_dequantize_max_abs", parameter([2.1])
    return [
        raw("fake_dequantize_max_abs", {"X": x * 999, "Scale": scale}, max_range=127.0),
        raw(kind, {"X": x * 99, "Scales": [weight(4)]}, quant_bits=[8], quant_axis=1),
        raw(kind, {"X": x * 999, "Scales": [weight(4), scale]}, quant_bits=[8, 6]),
        raw(kind, {"X": steps * 9999, "Scales": [weight(6), scale]}, quant_bits=[8, 8], quant_axis=1, x_num_col_dims=2),
    ]


@case("pir")
def fake_quantize_in_json(x, matrix):
    ops, scale = paddle._C_ops, parameter([2.1])
    return [
        ops.fake_quantize_range_abs_max(x, scale, paddle.zeros([1], "int64"), 10, 8, True, 1)[0],
        ops.fake_quantize_moving_average_abs_max(x, scale, weight(1), weight(1), 0.9, 8, True, 1)[0],
        ops.fake_quantize_dequantize_moving_average_abs_max(x, scale, weight(1), weight(1), 0.9, 6, True, 0)[0],
        ops.fake_quantize_abs_max(x, 6, 1),
        ops.fake_quantize_dequantize_abs_max(x, 8, 1),
        ops.fake_channel_wise_quantize_dequantize_abs_max(matrix, 8, 1, 0),
    ]


@case("pir")
def fake_dequantize_in_json(x):
    ops, scale = paddle._C_ops, parameter([2.1])
    per_channel = ops.fake_channel_wise_dequantize_max_abs(x * 999, [weight(4), scale], [8, 6], 0, 1)
    return ops.fake_dequantize_max_abs(x * 999, scale, 127.0), per_channel


@case()
def dequantize_abs_max(k):
    codes, scale = k.astype("int8"), parameter([2.1])
    if FORMAT == "pir":
        return paddle._C_ops.dequantize_abs_max(codes, scale, 127.0)
    return raw("dequantize_abs_max", {"X": codes, "Scale": scale}, max_range=127.0)
