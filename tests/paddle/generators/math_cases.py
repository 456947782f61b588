"""Elementwise operators, reductions and products, for Paddle 2 and 3."""

import paddle
import paddle.nn.functional as F
from building import FORMAT, case, parameter, raw, weight


def each(names, *operands, module=paddle):
    return [getattr(module, name)(*operands) for name in names.split()]


@case()
def unary(x):
    return each("abs neg exp expm1 erf square sign sin cos sinh cosh tanh atan asinh floor ceil trunc reciprocal", x)


@case()
def unary_in_a_domain(positive, unit):
    logs = each("log log2 log10 log1p sqrt rsqrt", positive)
    return logs, each("tan asin acos atanh", unit), paddle.acosh(positive + 1), paddle.logit(unit, 0.1)


@case()
def non_finite_values(special):
    return each("isnan isinf isfinite round floor", special), paddle.nan_to_num(special, 1.0, 2.0, -2.0)


@case("pir")
def round_to_decimals(x):
    return paddle.round(x * 1.1, 1), paddle.round(41 * x, -1)


@case()
def activations(x):
    names = "relu relu6 sigmoid silu swish mish gelu elu selu celu softsign softplus log_sigmoid tanhshrink"
    return each(names + " hardswish hardsigmoid hardtanh hardshrink softshrink leaky_relu", 3 * x, module=F)


@case()
def activation_attributes(x):
    return [
        F.elu(x, 0.3),
        F.celu(x, 0.6),
        F.selu(x, 1.5, 0.4),
        F.gelu(x, approximate=True),
        F.leaky_relu(x, 1.7),
        F.hardsigmoid(x, 0.3, 0.4),
        F.hardtanh(x, -0.3, 1.1),
        F.hardshrink(x, 1.2),
        F.softshrink(x, 0.9),
        F.softplus(40 * x, 3, 5),
        F.mish(40 * x),
        F.thresholded_relu(x, 0.4),
        paddle.stanh(x, 0.5, 2.0),
        F.glu(x, 1),
        F.maxout(x.unsqueeze(3), 2),
        F.maxout(x.transpose([0, 2, 1]).unsqueeze(1), 2, axis=3),
    ]


@case("pir")
def newer_activations(x, y, square):
    swiglu = paddle.incubate.nn.functional.swiglu
    return (
        F.rrelu(x, 0.1, 0.4, training=False),
        F.thresholded_relu(x, 0.4, -2.0),
        swiglu(x, y),
        swiglu(square),
        paddle.copysign(x, y),
    )


@case()
def prelu(image, pixels):
    return F.prelu(image, weight(1)), F.prelu(image, weight(4)), F.prelu(pixels, weight(4), "NHWC")


@case()
def dropout(x):
    return F.dropout(x, 0.3, training=False), F.dropout(x, 0.3, training=False, mode="downscale_in_infer")


@case()
def binary(x, y, positive):
    names = "add subtract multiply divide maximum minimum fmax fmin remainder heaviside"
    return (
        each(names, x, y[:, :1]),
        paddle.atan2(x, y),
        positive**y,
        x**2,
        positive**-1.5,
        positive**0.5,
        paddle.lerp(x, y, 0.3),
    )


@case()
def integer_arithmetic(k, j, small):
    names = "add subtract multiply floor_divide remainder maximum minimum bitwise_and bitwise_or bitwise_xor"
    others = paddle.bitwise_not(k), k**2, paddle.pow(k, j), small * 3 - 2, paddle.clip(k, -2, 5), k.abs(), k % -j
    return each(names, k, j), others, paddle.scale(small, 2.0, 3.0, bias_after_scale=False), paddle.divide(k, j)


@case()
def comparisons(k, j, x, y):
    names = "equal not_equal less_than less_equal greater_than greater_equal"
    return each(names, k, j), x < y, paddle.equal_all(k, j), paddle.equal_all(k, k), paddle.isclose(x, y, 0.5, 0.3)


@case()
def logic(k, j):
    a, b = k > 0, j > 1
    names = "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor"
    return each(names, a, b), ~a, paddle.logical_not(a), paddle.logical_and(k, j), paddle.where(a, k, j)


@case()
def scalars_from_tensors(x, factor):
    return paddle.scale(x, factor, 0.5), paddle.clip(x, -factor, factor), paddle.clip(x, max=0.5), paddle.clip(x, 0.1)


@case()
def casts(x):
    return [(3 * x).astype(dtype) for dtype in ("int32", "int64", "bool", "float64")], (x > 0).astype("float32")


@case()
def sums_of_tensors(x, y):
    return paddle.add_n([x, y, x]), paddle.add_n([x]), paddle.increment(x.sum().reshape([1]), 2.5)


@case()
def reductions(unit):
    names = "sum mean max min prod amax amin logsumexp"
    return (
        each(names, unit),
        each(names, unit, 1),
        [getattr(paddle, n)(unit, [0, -1], keepdim=True) for n in names.split()],
    )


@case()
def integer_reductions(small):
    sums = (
        small.sum(),
        small.sum(1, dtype="int32"),
        (small > 0).sum(-1),
        small.max(1),
        small.astype("float32").sum(1, "float64"),
    )
    return sums, each("all any", small > -5), each("all any", small > -5, 1), paddle.count_nonzero(small, 1)


@case()
def statistics(x):
    return x.var(1), x.std([0, 2]), x.var(-1, unbiased=False, keepdim=True), x.var(), paddle.numel(x)


@case()
def vector_norms(x):
    norms = [paddle.linalg.norm(x, p, axis=1) for p in (0, 1, 2, 3.5, float("inf"), -float("inf"))]
    return norms, paddle.linalg.norm(x), paddle.linalg.norm(x, "fro", [1, 2], True), F.normalize(x, 1, -1)


@case()
def distances(matrix, x, y):
    return F.cosine_similarity(x, y), F.pairwise_distance(matrix, 2 * matrix), paddle.dist(x, y, 3)


@case()
def arg_extremes(x):
    return x.argmax(), x.argmax(1), x.argmin(-1, keepdim=True), x.argmin(0, dtype="int32"), x.argmax(keepdim=True)


@case()
def sorting(x, small):
    top = x.topk(2), x.topk(3, axis=1, largest=False), x.kthvalue(2, 1), x.kthvalue(3, keepdim=True)
    return top, x.argsort(1), x.sort(descending=True), small.sort(1), paddle.searchsorted(x.sort(), x * 0.9)


@case()
def top_k_from_a_tensor(x, index):
    return x.topk(index.astype("int32"))


@case()
def scans(unit, k):
    return unit.cumsum(), unit.cumsum(1), k.cumsum(-1), unit.cumprod(1), paddle.logcumsumexp(unit, 2)


@case()
def exclusive_and_reversed_sums(x):
    if FORMAT == "pir":
        return [paddle._C_ops.cumsum(x, 2, False, *flags) for flags in ((True, False), (False, True), (True, True))]
    return [
        raw("cumsum", {"X": x}, axis=2, exclusive=e, reverse=r) for e, r in ((True, False), (False, True), (True, True))
    ]


@case()
def softmax(x):
    return F.softmax(x), F.softmax(x, 1), F.softmax(30 * x, 0), F.log_softmax(10 * x), F.log_softmax(x, 1)


@case()
def matmul(x, y, matrix, vector):
    transposed = paddle.matmul(x, y, transpose_x=True), paddle.matmul(x, y, transpose_y=True)
    vectors = x @ vector, vector @ matrix, vector @ vector, paddle.dot(vector, vector), paddle.mv(matrix.t(), vector)
    return transposed, vectors, x @ matrix, paddle.bmm(x, y.transpose([0, 2, 1])), paddle.dot(matrix, matrix)


@case()
def linear(steps, matrix):
    addmm = paddle.addmm(weight(1, 3), matrix, weight(6, 3), 0.5, 2.0)
    bilinear = F.bilinear(matrix, matrix[:, :4], weight(3, 6, 4), weight(1, 3))
    return F.linear(steps, weight(6, 5), weight(5)), F.linear(matrix, weight(6, 2)), addmm, bilinear


@case()
def einsum(x, y, square, vector):
    pairs = "bij,bkj->bik", "bij,bij->b", "...ij,...kj->...ki", "bij,bik->jk"
    singles = paddle.einsum("bij->jb", x), paddle.einsum("bii->bi", square), paddle.einsum("i,j", vector, vector)
    return [paddle.einsum(equation, x, y) for equation in pairs], singles


@case()
def linear_algebra(square):
    regular = square + parameter([[9, 0, 0, 0], [0, 9, 0, 0], [0, 0, 9, 0], [0, 0, 0, 9]])
    return paddle.inverse(regular), paddle.trace(square, 1, 1, 2), paddle.kron(square[0], square[0, :2])


@case()
def losses(unit, y, matrix, ids):
    p, label = 0.5 + unit / 2, F.sigmoid(y)
    return [
        F.binary_cross_entropy(p, label),
        F.binary_cross_entropy_with_logits(unit, label, reduction="none"),
        F.smooth_l1_loss(unit, y, delta=0.7),
        F.mse_loss(unit, y),
        F.cross_entropy(matrix, ids, ignore_index=1, reduction="none"),
        F.cross_entropy(matrix, F.softmax(-matrix), soft_label=True),
    ]


@case()
def fourier(x):
    spectrum = paddle.fft.rfft(x, norm="ortho")
    whole = paddle.fft.fft2(x)
    return (
        spectrum.real(),
        spectrum.imag(),
        spectrum.abs(),
        paddle.as_complex(paddle.as_real(spectrum) * 2).imag(),
        paddle.fft.irfft2(whole),
        paddle.fft.irfft(spectrum),
        whole.real(),
        paddle.fft.ifft(whole).imag(),
    )


@case("pir")
def kernels_of_spread(x):
    ops = paddle._C_ops
    return ops.var(x, [1], True, True, 1.0), ops.std(x, [0, 2], False, False, 0.0), ops.variance(x, [2], False)


@case("pir")
def rint(special):
    return paddle._C_ops.rint(special)


@case("pir")
def linear_v2(steps):
    linear = paddle._C_ops.linear_v2
    return linear(steps, weight(6, 3), weight(3), False), linear(steps, weight(2, 6), weight(2), True)


@case("pir")
def fc(steps):
    ops = paddle._C_ops
    return ops.fc(steps, weight(6, 3), weight(3), 2, "relu", False), ops.matmul_with_flatten(steps, weight(6, 2), 2, 1)


@case()
def random_distributions(x):
    """Only what does not depend on the draw: bounds, and moments to the nearest whole number."""
    draws = (
        paddle.uniform([40000], min=2.0, max=16.0),
        paddle.normal(-3.0, 2.0, [40000]),
        paddle.randint(3, 10, [40000]),
    )
    uniform, normal, whole = (draw.astype("float32") for draw in draws)
    figures = uniform.min(), uniform.max(), normal.mean(), normal.std(), whole.min(), whole.max(), whole.mean()
    return [(figure + 0.5).floor() + x[0, 0, 0] for figure in figures]


@case()
def nan_is_passed_over(special):
    ones = paddle.ones_like(special)
    extremes = [
        function(*pair) for function in (paddle.maximum, paddle.minimum) for pair in ((special, ones), (ones, special))
    ]
    return extremes, paddle.argmax(special, -1), paddle.argmin(special, 1)


@case()
def ignored_values_stay_out(special):
    labels = paddle.full_like(special, -100)
    if FORMAT == "pir":
        loss = paddle._C_ops.sigmoid_cross_entropy_with_logits(special, labels, None, False, -100)
    else:
        loss = raw("sigmoid_cross_entropy_with_logits", {"X": special, "Label": labels}, ignore_index=-100)
    ones = paddle.ones([4, 4])
    return loss, paddle.addmm(special[0, :, :4].reshape([4, 4]), ones, ones, beta=0.0)


@case()
def edges_of_functions(x, special):
    powers = paddle.to_tensor([2.0**n for n in range(-30, 40)]), paddle.to_tensor([10.0**n for n in range(11)])
    one = x[0, 0, 0] * 0 + 1
    return [
        F.log_softmax(x * 50),
        F.hardshrink(special[0, 0, 3:]),
        paddle.floor(paddle.log2(powers[0] * one)),
        paddle.floor(paddle.log10(powers[1] * one)),
    ]
