"""Operators that make, reshape and index tensors, for Paddle 2 and 3."""

import paddle
import paddle.nn.functional as F
from building import FORMAT, case, raw, weight


@case()
def filled(x, factor):
    n, t = paddle.shape(x)[0], paddle.shape(x)[2]
    like = (
        paddle.zeros_like(x),
        paddle.ones_like(x, "int32"),
        paddle.full_like(x, -2.5),
        paddle.empty_like(x).shape[1] + x,
    )
    full = paddle.full([n, 3], 2**40 + 1, "int64"), paddle.full(paddle.shape(x), factor), paddle.full([2], True, "bool")
    return like, full, paddle.ones([t]), paddle.full([2], -float("inf")), paddle.eye(3, 4), paddle.eye(2, dtype="int64")


@case()
def literals(x):
    values = paddle.to_tensor([[1, 2], [3, 2**40]]), paddle.to_tensor([True, False]), paddle.to_tensor([0.5, -1.25])
    return values, paddle.assign(x), x.clone(), paddle.is_empty(x), paddle.shape(x)


@case()
def ranges(x, index, factor):
    t = paddle.shape(x)[2]
    counted = (
        paddle.arange(t),
        paddle.arange(t, 0, -2, "int32"),
        paddle.arange(index, 9),
        paddle.arange(0, t, dtype="float32"),
    )
    spaced = paddle.linspace(0, 1, 5), paddle.linspace(-1, 2, t.astype("int32")), paddle.linspace(3, 9, 1)
    return counted, spaced, paddle.arange(0.5, 2.2, 0.4), paddle.arange(0.0, 4.0, factor, "float32")


@case()
def reshaping(x):
    n, t = paddle.shape(x)[0], paddle.shape(x)[2]
    reshaped = x.reshape([0, 2, -1]), x.reshape([t, n * 4]), x.reshape(paddle.shape(x).flip(0)), x.reshape([-1])
    flat = x.flatten(), x.flatten(1), x.flatten(0, -2), x.sum().flatten()
    wide = x.unsqueeze([0, -1, 2])
    return reshaped, flat, wide, wide.squeeze([0, 2]), wide.squeeze([-1, 3]), x.sum([0, 2], keepdim=True).squeeze()


@case()
def squeeze_of_an_open_axis(x):
    return x[:, :, :1].squeeze(2), x.sum(1, keepdim=True).squeeze(1), x[:1].squeeze(0)


@case()
def reshape_to_fed_sizes(size):
    return paddle.ones(size).reshape([size[1], -1]), paddle.ones([1, 1]).expand(size), paddle.ones([2, 1]).tile(size)


@case()
def joining(x, y):
    stacked = paddle.stack([x, y]), paddle.stack([x, y, x], -1)
    return paddle.concat([x, y], -1), paddle.concat([x, y[:, :1], x], 1), paddle.concat([x]), stacked


@case()
def splitting(x):
    t = paddle.shape(x)[2]
    return (
        x.split(2, 1),
        x.split([1, -1, 2], -2),
        x.split([2, t - 2], 2),
        x.unbind(1),
        paddle.unstack(x, -2),
        x.chunk(4, 1),
    )


@case()
def broadcasting(x, vector):
    n = paddle.shape(x)[0]
    expanded = vector.expand([n, 3, -1]), x[:, :1].expand([-1, 3, -1]), weight(4, 1).expand([n, 4, 2])
    tiled = x.tile([2]), x.tile([2, 1, 1, 2]), vector.tile([n, 2])
    together = paddle.broadcast_tensors([x[:, :1], x[:, :, :1]]), paddle.meshgrid(vector, weight(3), weight(2))
    return expanded, tiled, together, weight(1, 4).expand_as(weight(3, 4)) + vector[0]


@case()
def slicing(x):
    t = paddle.shape(x)[2]
    plain = x[:, 1:3], x[..., -3:], x[0], x[-1, :, -2], x[0, 1, 2], x[:, 2:100], x[:, None, :, 1], x[:, :, 1 : t - 1]
    strided = x[:, ::2], x[:, :, ::-1], x[:, :, -2:0:-2], x[:, 3:1:-1, 1::3], x[0, ::-2], x[:, :, t // 2 :: 2]
    return plain, strided, paddle.slice(x, [1, 2], [-100, 1], [-1, 100]), paddle.crop(x, [1, 2, 3], [0, 1, 2])


@case()
def slicing_at_fed_positions(x, index):
    return x[:, index[0]], x[:, :, index[0] :], paddle.slice(x, [2], index, index + 2), x[:, :, : -index[0]]


@case()
def slice_assignment(x, y, index):
    a, b, c, d, e = (x * scale for scale in (1.0, 2.0, 3.0, 4.0, 5.0))
    setitem = paddle.static.setitem
    everything = slice(None)
    return [
        setitem(a, (everything, slice(1, 3)), 7.0),
        setitem(b, (everything, 2), y[:, 0]),
        setitem(c, (Ellipsis, slice(None, None, 2)), y[:, :, :1]),
        setitem(d, (everything, index[0]), y[:, 1]),
        setitem(e, (0, slice(3, 0, -2), 1), y[0, :2, 0]),
    ]


@case()
def advanced_indexing(x, ids, matrix):
    return (
        x[:, ids],
        matrix[ids],
        matrix[ids, ids],
        x[x > 0],
        x[:, [0, 2], 1:],
        matrix[matrix[:, 0] > 0],
        matrix[ids - 2 if FORMAT == "pir" else ids],
    )


@case()
def advanced_assignment(x, matrix):
    setitem, rows, columns = paddle.static.setitem, paddle.to_tensor([3, 0]), paddle.to_tensor([1, -1])
    return [
        setitem(x * 1.0, x > 0, 0.5),
        setitem(matrix * 2.0, (rows, columns), matrix[0, :2]),
        setitem(matrix * 3.0, rows, 9.0),
        paddle.index_put(matrix, (rows * 0, columns * 0), matrix[0, :2], accumulate=True),
        paddle.masked_fill(x, x[:, :1] > 0, -4.0),
    ]


@case()
def gathering(x, ids, j, matrix):
    picked = paddle.gather(x, ids, 1), paddle.gather(matrix, ids.unsqueeze(1)), paddle.index_select(x, ids, -1)
    nested = paddle.gather_nd(matrix, ids.unsqueeze(1)), paddle.gather_nd(matrix, paddle.stack([ids, ids + 1], 1))
    along = paddle.take_along_axis(x, j, 1), paddle.index_sample(matrix, paddle.stack([ids, ids + 2], 1))
    return picked, nested, along, paddle.gather(x, ids[0], 2)


@case()
def embedding(tokens):
    return F.embedding(tokens, weight(4, 3)), F.embedding(tokens, weight(4, 3), padding_idx=2), F.one_hot(tokens, 5)


@case()
def scattering(matrix, ids, x, j):
    table, rows = weight(5, 6), paddle.to_tensor([3, 0])
    return [
        paddle.scatter(matrix, rows, weight(2, 6)),
        paddle.scatter(table, ids, matrix, overwrite=False),
        paddle.scatter_nd_add(table, ids.unsqueeze(1), matrix),
        paddle.index_add(table, ids, 0, matrix),
        paddle.put_along_axis(x, j[:, :1], x[:, :1] * 9, 1),
        paddle.put_along_axis(x, j, x, 1, "add"),
    ]


@case()
def data_dependent_shapes(x, k):
    unique = paddle.unique(k, return_index=True, return_inverse=True, return_counts=True)
    return (
        paddle.nonzero(k),
        paddle.masked_select(x, x > 100),
        paddle.nonzero(x > 100),
        unique,
        paddle.unique(k[0] // 9, axis=1),
    )


@case()
def reordering(x):
    rolled = x.roll(2), x.roll(-1, 2), x.roll([1, 9], [1, 2])
    return (
        rolled,
        x.flip([0, -1]),
        x.transpose([2, 0, 1]),
        x.moveaxis(0, 2),
        x.repeat_interleave(2, 1),
        x.repeat_interleave(3),
    )


@case()
def repeats_from_a_tensor(matrix, ids):
    return matrix.repeat_interleave(ids, 0)


@case()
def triangles(x, vector, matrix):
    diagonals = paddle.diag(vector), paddle.diag(vector, 1, 7), paddle.diag(matrix, -1), paddle.diagonal(x, 1, 2, 1)
    return x.tril(), x.tril(-1), x.triu(2), (x > 0).triu(), diagonals, paddle.diag_embed(matrix)


@case()
def sequence_mask(lengths):
    return F.sequence_mask(lengths), F.sequence_mask(lengths, 7, "float32")


@case()
def padding(image, pixels, x, volume):
    modes = ("constant", "reflect", "replicate", "circular")
    others = (
        F.pad(x, [2, 1], "reflect", data_format="NCL"),
        F.pad(volume, [1, 0, 0, 1, 2, 1], value=3.0, data_format="NCDHW"),
    )
    every_axis = F.pad(x, [1, 0, 0, 2, 1, 1], value=-1.0)
    return (
        [F.pad(image, [1, 2, 3, 0], mode) for mode in modes],
        F.pad(pixels, [1, 2, 3, 0], data_format="NHWC"),
        others,
        every_axis,
    )


@case()
def padding_by_fed_amounts(image, size):
    return F.pad(image, paddle.concat([size, size]) // 4)


@case()
def blocks(tile):
    last = tile.transpose([0, 2, 3, 1])
    shuffled = F.pixel_shuffle(tile, 2), F.pixel_unshuffle(tile, 3), F.channel_shuffle(tile, 2)
    shuffled_last = (
        F.pixel_shuffle(last, 2, "NHWC"),
        F.pixel_unshuffle(last, 2, "NHWC"),
        F.channel_shuffle(last, 2, "NHWC"),
    )
    clips = paddle.concat([tile, -tile, 2 * tile])
    return (
        shuffled,
        shuffled_last,
        F.temporal_shift(clips, 3, 0.25),
        F.temporal_shift(clips, 3, 0.2, data_format="NHWC"),
    )


@case()
def patches(image, tile):
    columns = F.unfold(tile, 3, 2, 1)
    return F.unfold(image, [2, 3], [2, 1], [1, 0, 2, 1], [1, 2]), F.fold(
        columns[:1].reshape([1, 36, 9]), [6, 6], 3, 2, 1
    )


@case()
def beam_backtracking(j):
    return F.gather_tree(j.transpose([2, 0, 1]) * 3, j.transpose([2, 0, 1]).flip(0))


@case("legacy")
def axes_from_tensors(x):
    axis = paddle.full([1], 1, "int32")
    joined = paddle.concat([x, x], axis), paddle.split(x, 2, axis), x.unsqueeze(axis), x.unsqueeze([axis, 0])
    return joined, x.max(axis), x.argmax(axis), x.cumsum(axis), x.roll(axis, 2), raw("share_data", {"X": x})


@case()
def printing(x):
    return paddle.static.Print(x[:1, :1, :1], message=FORMAT) * 2


@case()
def uninitialised(x):
    return paddle.shape(paddle.empty([2, paddle.shape(x)[2]])), paddle.allclose(x, x + 1e-3, atol=1e-2)


@case("pir")
def range_v2(index):
    return paddle._C_ops.range_v2(index * 0, index * 3, index * 0 + 2, paddle.int64, paddle.CPUPlace())


@case()
def filled_in_place(x):
    if FORMAT == "pir":
        return (
            paddle._C_ops.fill(x, 2.5),
            paddle._C_ops.fill_(x * 2, -1.0),
            paddle._C_ops.fill(paddle._C_ops.empty_like(x, x.dtype, paddle.CPUPlace()), 1.5),
        )
    return raw("fill_any", {"X": x}, value_float=2.5, value=2.5)


@case()
def reshape_to_codes_in_the_data(x, index):
    return paddle.reshape(x, paddle.concat([index * 0, index * 0 + 2, index * 0 - 1]).astype("int32"))


@case()
def the_rest_given_by_the_data(x, index):
    rest = (index * 0 - 1).astype("int32")
    return paddle.split(x, [1, rest], 1), paddle.crop(x, paddle.concat([rest + 2, rest, rest + 4]), [0, 1, 0])


@case()
def negative_padding(x):
    return F.pad(x, [-1, 2], value=1.5, data_format="NCL")
