"""The precisions "bfloat16" and "tf32". Products are judged by float64 ones of factors that ml_dtypes rounded."""

import contextlib
import itertools
import os
from unittest import mock

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import scipy.spatial
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageFont

import lite_core as lite
from lite_core import ops
from lite_core.testing import guarded
from lite_cpu import precision as cpu_precision
from lite_cpu import processor
from lite_cpu.commands import CpuCommands
from lite_cpu.passes import bfloat16_storage
from tests import assets, corpus
from tests.cpu.checks import conv, normal, random_layer, run
from tests.graphs import floats, graph_of, model_of
from tests.rendering import LINES, batch, page


def opened(instructions, precision, threads=3, **options):
    with mock.patch.dict(os.environ, LITE_CPU_INSTRUCTIONS=instructions):
        context = lite.Context("cpu", precision=precision, **options)
    context.device.processor.threads = threads
    return context


def offered():
    """Each way in which this processor rounds. One that has none runs the tests in float32."""
    found = {}
    with mock.patch.object(cpu_precision, "vendor", lambda: "AuthenticAMD"):
        for choice in (("avx512", "bfloat16"), ("avx512", "tf32"), ("avx512-amx", "bfloat16")):
            with contextlib.suppress(lite.TargetError):
                found.setdefault(opened(*choice).device.rounding, choice)
    return list(found.values()) or [("", "float32")]


@pytest.fixture(params=offered(), ids=" ".join)
def rounding(request, monkeypatch):
    """Makes a context. The kernels for AVX-512 are tested on Intel's cores too, where they gain nothing."""
    monkeypatch.setattr(cpu_precision, "vendor", lambda: "AuthenticAMD")
    return lambda **options: opened(*request.param, **options)


@pytest.fixture
def always(rounding, monkeypatch):
    """A context in which every product is rounded, however thin."""
    monkeypatch.setattr(cpu_precision.Rounding, "speeds_up_layer", lambda *_, **__: True)
    monkeypatch.setattr(cpu_precision, "_LEAST_REUSE", {1: 0, 2: 0})
    return rounding()


def factor(x, context):
    return (x.astype(ml_dtypes.bfloat16) if context.device.precision == "bfloat16" else x).astype(np.float64)


def assert_close(y, expected, tolerance=3e-5):
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(y, expected, rtol=0, atol=tolerance * scale)


def precisions(predictor, *kinds):
    return [placed.precision for placed in predictor.placement if any(kind in placed.op for kind in kinds)]


def correlate(x, weight, param):
    (sy, sx), (dy, dx), (height, width) = param.strides, param.dilations, weight.shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), *zip(param.pads_before, param.pads_after)])
    extent = (height - 1) * dy + 1, (width - 1) * dx + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, extent, (2, 3))[:, :, ::sy, ::sx, ::dy, ::dx]
    groups = zip(np.split(windows, param.groups, 1), np.split(weight, param.groups))
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *group) for group in groups], 1)


# The image's shape, the weight's, and the convolution's settings.
CONVOLUTIONS = {
    "pointwise": ((2, 41, 9, 11), (70, 41, 1, 1), {}),
    "pointwise on a large image": ((1, 16, 50, 31), (16, 16, 1, 1), {}),
    "deep pointwise": ((1, 256, 3, 5), (49, 256, 1, 1), {}),
    "strided pointwise": ((1, 24, 9, 8), (20, 24, 1, 1), {"strides": (2, 3)}),
    "pointwise over padding": ((1, 8, 5, 6), (9, 8, 1, 1), {"strides": (2, 2), "pads_after": (3, 3)}),
    "planar": ((2, 3, 23, 38), (33, 3, 7, 7), {"strides": (2, 2), "pads_before": (3, 3), "pads_after": (3, 3)}),
    "one plane in patches": ((1, 1, 16, 24), (8, 1, 4, 4), {"strides": (4, 4)}),
    "3x3": ((1, 17, 22, 19), (40, 17, 3, 3), {"pads_before": (1, 1), "pads_after": (1, 1)}),
    "3x3 on many channels": ((1, 128, 7, 7), (32, 128, 3, 3), {"pads_before": (1, 1), "pads_after": (1, 1)}),
    "uneven padding": ((1, 16, 9, 9), (17, 16, 3, 5), {"strides": (2, 2), "pads_before": (0, 1), "pads_after": (2, 4)}),
    "dilated": ((1, 8, 21, 11), (8, 8, 3, 2), {"dilations": (9, 3), "pads_before": (4, 7), "strides": (2, 1)}),
    "groups": ((1, 10, 6, 7), (70, 5, 3, 3), {"groups": 2, "pads_before": (1, 1)}),
    "as wide as the image": ((1, 6, 40, 19), (20, 6, 3, 19), {}),
    "long and one-dimensional": ((2, 12, 1, 700), (18, 12, 1, 5), {"pads_before": (0, 2), "pads_after": (0, 2)}),
}


def check_convolution(context, x, weight, bias, settings):
    param = ops.ConvParam(**settings)
    model = model_of(lambda b, x: b.apply(param, x, b.constant(weight), b.constant(bias)), x=floats(*x.shape))
    with guarded(context):
        predictor = lite.Predictor(model, target=context, strict=True)
        [y] = predictor.run(x)
    assert precisions(predictor, "conv", "series") == [context.device.precision]
    with np.errstate(all="ignore"):
        assert_close(y, correlate(factor(x, context), factor(weight, context), param) + bias[:, None, None])


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_multiplies_rounded_factors(always, rng, name):
    image, weight, settings = CONVOLUTIONS[name]
    check_convolution(always, normal(rng, *image), normal(rng, *weight), normal(rng, weight[0]), settings)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_nan_and_infinity_reach_only_the_outputs_that_depend_on_them(always, rng, name):
    image, weight, settings = CONVOLUTIONS[name]
    x = normal(rng, *image)
    x.flat[rng.choice(x.size, 3, replace=False)] = np.nan, np.inf, -np.inf
    x[0, 0, 1 % image[2], 0] = np.inf
    check_convolution(always, x, normal(rng, *weight), normal(rng, weight[0]), settings)


def test_convolutions_of_any_geometry(always, rng):
    for _ in range(25):
        groups, channels, columns = rng.choice([1, 1, 2]), rng.choice([2, 5, 16, 33]), rng.integers(2, 40)
        window, strides, dilations, before, after = (rng.integers(low, 4, 2).tolist() for low in (1, 1, 1, 0, 0))
        size = [(k - 1) * d + rng.integers(1, 14) for k, d in zip(window, dilations)]
        settings = {"strides": strides, "dilations": dilations, "pads_before": before, "pads_after": after}
        x, weight = normal(rng, 2, groups * channels, *size), normal(rng, groups * columns, channels, *window)
        check_convolution(always, x, weight, normal(rng, len(weight)), {"groups": int(groups), **settings})


def test_an_infinite_weight_gives_infinities_of_the_right_sign(always, rng):
    x, weight = normal(rng, 1, 20, 3, 4), normal(rng, 5, 20, 1, 1)
    weight[1, 3], weight[2, 7], x[0, 3, 1, 1] = np.inf, -np.inf, -np.inf
    check_convolution(always, x, weight, normal(rng, 5), {})


def test_ties_round_to_even(always):
    ties = np.float32(1) + np.arange(64, dtype=np.float32).reshape(8, 8) / 256
    identity = np.eye(8, dtype=np.float32)
    model = model_of(
        lambda b, x, y: (b.matmul(x, b.constant(identity)), b.matmul(y, b.constant(ties))),
        x=floats(8, 8),
        y=floats(8, 8),
    )
    for y in run(model, always, ties, identity):
        assert_array_equal(y, factor(ties, always))


def test_a_linear_layer_follows_its_rows_with_any_epilogue(always, rng):
    weight, bias = normal(rng, 75, 83) / 9, normal(rng, 83)

    def layer(b, x, residual):
        y = b.add(b.apply(ops.FcParam(), x, b.constant(weight), b.constant(bias)), residual)
        return b.unary("tanh", b.unary("relu", y))

    predictor = lite.Predictor(model_of(layer, x=floats("n", 75), residual=floats("n", 83)), target=always, strict=True)
    for rows in (33, 1, 600, 16, 0):
        x, residual = normal(rng, rows, 75), normal(rng, rows, 83)
        expected = np.tanh(np.maximum(factor(x, always) @ factor(weight, always) + bias + residual, 0))
        assert_close(predictor.run(x, residual)[0], expected, 1e-4)


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)])
def test_a_matmul_multiplies_rounded_factors(always, rng, transposes):
    def stored(matrix, is_transposed):
        return np.ascontiguousarray(matrix.swapaxes(1, 2)) if is_transposed else matrix

    param = ops.MatmulParam(*transposes)
    types = {"x": ("m", "k"), "y": ("k", "n")}
    types = {name: floats(2, *shape[:: -1 if flag else 1]) for (name, shape), flag in zip(types.items(), transposes)}
    predictor = lite.Predictor(model_of(lambda b, x, y: b.apply(param, x, y), **types), target=always, strict=True)
    for rows, depth, columns in ((37, 131, 70), (1, 1, 1), (100, 32, 17), (3, 0, 5)):
        x, y = normal(rng, 2, rows, depth), normal(rng, 2, depth, columns)
        x[0, :1, -1:], y[1, -1:, :1] = np.inf, np.nan
        expected = np.einsum("bmk,bkn->bmn", factor(x, always), factor(y, always))
        assert_close(predictor.run(*map(stored, (x, y), transposes))[0], expected)
    assert precisions(predictor, "matmul") == [always.device.precision]


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"), [(70, 45, 15, 15), (1, 130, 64, 40), (33, 1, 8, 3)]
)
def test_attention_multiplies_rounded_factors(always, rng, queries, keys, depth, value_depth):
    shapes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, value_depth), "mask": (1, keys)}
    q, k, v, mask = inputs = [normal(rng, 2, 3, *shape) for shape in shapes.values()]
    mask[..., 1::3], q[0, 0, 0, 0], v[1, 1, 0, 2] = -np.inf, np.nan, np.nan
    types = {name: floats(*x.shape) for name, x in zip(shapes, inputs)}
    [y] = run(model_of(lambda b, *inputs: b.apply(ops.AttentionParam(0.25), *inputs), **types), always, *inputs)
    weights = scipy.special.softmax(factor(q, always) @ factor(k, always).swapaxes(2, 3) / 4 + mask, -1)
    assert_close(y, weights @ factor(v, always), 2**-8 if always.device.precision == "bfloat16" else 3e-5)


def small_integers(b, rng, x, channels, size=1, stride=1, groups=1):
    """A layer with so few weights, each 1 or -1, that every sum is a whole number which bfloat16 holds exactly."""
    weight = np.zeros((channels, x.shape[1] // groups * size * size), np.float32)
    weight[np.arange(channels)[:, None], rng.integers(weight.shape[1], size=(channels, 2))] = 1, -1
    pads = (size // 2,) * 2
    param = ops.ConvParam(strides=(stride,) * 2, pads_before=pads, pads_after=pads, groups=groups)
    return b.apply(param, x, b.constant(weight.reshape(channels, -1, size, size)))


@pytest.mark.parametrize("width", [20, 64])
def test_activations_are_stored_as_bfloat16_between_rounded_layers(always, rng, width):
    def blocks(b, x):
        def layer(x, *settings):
            return b.clip(small_integers(b, rng, x, *settings), -20, 20)

        x = layer(x, 4 * width)
        for groups in (1, 2, width):
            inner = layer(layer(x, width), width, 3, 1, groups)
            x = b.unary("relu", b.add(small_integers(b, rng, inner, 4 * width), x))
        return layer(x, width, 3, 2), layer(x, 7, 1, 2)

    model = model_of(blocks, x=floats(2, width, "h", "w"))
    with guarded(always):
        predictor, host = (lite.Predictor(model, target=target) for target in (always, "host"))
        for size in ((3, 5), (13, 9)):
            x = rng.integers(-9, 9, (2, width, *size)).astype(np.float32)
            x[1, 0, 0, 0] = np.nan
            for y, expected in zip(predictor.run(x), host.run(x), strict=True):
                assert_array_equal(y, expected)
    stored = [node for node in graph_of(predictor).nodes if node.output.dtype == np.uint16]
    assert len(stored) == (4 if always.device.precision == "bfloat16" else 0)


@pytest.mark.parametrize("case", ["last use", "read later", "reshaped", "output", "under the window", "added twice"])
def test_a_result_goes_over_its_residual_only_if_nothing_else_needs_that(always, rng, monkeypatch, case):
    def block(b, x):
        x = b.clip(small_integers(b, rng, x, 48), -9, 9)
        inner = x if case == "under the window" else b.clip(small_integers(b, rng, x, 8, 3), -20, 20)
        y = b.unary("relu", b.add(small_integers(b, rng, inner, 48, 3 if inner is x else 1), x))
        y = b.add(y, x) if case == "added twice" else y
        y = b.mul(small_integers(b, rng, y, 48), small_integers(b, rng, y, 48))  # so the fusion ends at the sum
        if case == "reshaped":
            pixels = [b.reshape(b.transpose(image, (0, 2, 3, 1)), (-1, 48)) for image in (x, y)]
            return b.concat(pixels, 0)
        return (y, x) if case == "output" else b.add(y, x) if case == "read later" else y

    overwrites, add = [], CpuCommands.add

    def noting(commands, command, **fields):
        for layer in fields.get("layers", ()):
            if (residual := layer.get("rounded_residual") or layer.get("residual")) is not None:
                overwrites.append(residual.offset is fields["out"].offset and residual.region == fields["out"].region)
        add(commands, command, **fields)

    monkeypatch.setattr(CpuCommands, "add", noting)
    model, x = model_of(block, x=floats(1, 8, "h", "w")), rng.integers(-9, 9, (1, 8, 45, 40)).astype(np.float32)
    for y, expected in zip(run(model, always, x), lite.Predictor(model, target="host").run(x), strict=True):
        assert_array_equal(y, expected)
    if case != "output":  # which may be transposed to NCHW before or after
        assert any(overwrites) == (case == "last use" and always.device.precision != "float32")


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_pool_stores_bfloat16_for_rounded_layers(always, rng, kind):
    def layers(b, x):
        pooled = b.apply(ops.PoolParam(kind, (2, 2), strides=(2, 2)), small_integers(b, rng, x, 87))
        return small_integers(b, rng, pooled, 16), small_integers(b, rng, pooled, 8, 3)

    model, x = model_of(layers, x=floats(1, 8, 9, 11)), rng.integers(-9, 9, (1, 8, 9, 11)).astype(np.float32)
    with guarded(always):
        predictor = lite.Predictor(model, target=always)
        for y, expected in zip(predictor.run(x), lite.Predictor(model, target="host").run(x), strict=True):
            assert_array_equal(y, expected)
    stored = [node for node in graph_of(predictor).nodes if node.output.dtype == np.uint16]
    assert len(stored) == (always.device.precision == "bfloat16")


@pytest.mark.parametrize("activation", ["gelu", "silu", "gelu_tanh"])
def test_a_feed_forward_block_rounds_its_hidden_values_once(always, rng, activation):
    first, second, x = normal(rng, 24, 96) / 4, np.eye(96, dtype=np.float32), normal(rng, 2, 35, 24)
    hidden = model_of(lambda b, x: b.unary(activation, b.matmul(x, b.constant(first))), x=floats(2, 35, 24))
    whole = model_of(
        lambda b, x: b.matmul(b.unary(activation, b.matmul(x, b.constant(first))), b.constant(second)),
        x=floats(2, 35, 24),
    )
    [y] = run(hidden, always, x)
    assert_close(y, ops.UnaryParam(op=activation).reference(factor(x, always) @ factor(first, always)))
    assert_close(run(whole, always, x)[0], factor(y, always))


def network(rng):
    def layers(b, x):
        for name, (channels, size, groups) in {"a": (128, 1, 1), "b": (128, 3, 128), "c": (192, 1, 1)}.items():
            with b.source("Conv", name):
                x = b.unary("hard_swish", conv(b, rng, x, channels, size, groups=groups))
        return x

    return model_of(layers, x=floats(1, 128, "h", "w"))


def test_results_depend_neither_on_threads_nor_on_earlier_shapes(rounding, rng):
    model, x = network(rng), normal(rng, 1, 128, 19, 23)
    seasoned = lite.Predictor(model, target=rounding(threads=5))
    seasoned.run(x[:, :, :1, :2])
    assert_array_equal(seasoned.run(x)[0], run(model, rounding(threads=1), x)[0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_storing_bfloat16_within_a_random_fusion_changes_no_result(always, rounding, monkeypatch, seed):
    rng = np.random.default_rng(seed)

    def layers(b, x):
        for _ in range(6):
            x = b.unary(str(rng.choice(["relu", "hard_swish", "silu", "tanh"])), random_layer(b, rng, x))
        return x

    model = model_of(layers, x=floats("n", 3, "h", "w"))
    x = normal(rng, 1 + seed % 2, 3, rng.integers(50, 90), rng.integers(100, 260))
    [y] = run(model, always, x)
    assert_close(y, lite.Predictor(model, target="host").run(x)[0], 3e-2)
    monkeypatch.setattr(bfloat16_storage, "store_rounded", lambda *_: None)
    assert_array_equal(y, run(model, rounding(threads=1), x)[0])


def test_a_residual_that_may_broadcast_stays_float32(always, rng):
    def layers(b, x, other):
        wide = small_integers(b, rng, small_integers(b, rng, x, 32), 96)
        return small_integers(b, rng, b.add(small_integers(b, rng, other, 96), wide), 8)

    model = model_of(layers, x=floats(1, 16, "h", 5), other=floats(1, 16, "rows", 5))
    predictor, host = (lite.Predictor(model, target=target) for target in (always, "host"))
    for heights in ((9, 9), (1, 9), (9, 1)):
        inputs = [rng.integers(-9, 9, (1, 16, height, 5)).astype(np.float32) for height in heights]
        assert_array_equal(predictor.run(*inputs)[0], host.run(*inputs)[0])


def test_keep_float32_names_layers_within_a_fusion(rounding, rng):
    model, x = network(rng), normal(rng, 1, 128, 4, 5)
    exact, *others = (run(model, rounding(keep_float32=kept), x)[0] for kept in (["Conv"], ["a", "c"], ["conv2d"]))
    for y in (*others, *run(model, lite.Context("cpu"), x)):
        assert_array_equal(y, exact)
    results = {run(model, rounding(keep_float32=kept), x)[0].tobytes() for kept in ([], ["a"], ["c"], ["a", "c"])}
    assert len(results) == (1 if rounding().device.precision == "float32" else 4)


def test_attentions_projections_are_one_product_unless_one_keeps_float32(rounding, rng):
    weights, x = normal(rng, 3, 256, 256) / 16, normal(rng, 1, 40, 256)

    def attend(b, x):
        heads = []
        for name, weight in zip(("query", "key", "value"), weights):
            with b.source("MatMul", name):
                heads.append(b.transpose(b.reshape(b.matmul(x, b.constant(weight)), (1, 40, 4, 64)), (0, 2, 1, 3)))
        return b.apply(ops.AttentionParam(0.125), *heads)

    model, precision = model_of(attend, x=floats(*x.shape)), rounding().device.precision
    q, k, v = (x[0].astype(np.float64) @ weights).reshape(3, 40, 4, 64).swapaxes(1, 2)
    expected = scipy.special.softmax(q @ k.swapaxes(1, 2) / 8, -1) @ v
    apart = [precision] if precision == "float32" else [precision, "float32", precision]
    for kept, products in (([], [precision]), (["key"], apart)):
        predictor = lite.Predictor(model, target=rounding(keep_float32=kept))
        assert sorted(precisions(predictor, "fc", "series")) == sorted(products)
        assert_close(predictor.run(x)[0][0], expected, 2**-6 if precision == "bfloat16" else 3e-5)


def test_a_thin_layer_stays_float32(rounding, rng):
    model = model_of(lambda b, x: conv(b, rng, x, 2), x=floats(1, 5, 8, 8))
    assert precisions(lite.Predictor(model, target=rounding()), "conv", "series") == ["float32"]


def test_weights_are_held_once(rounding, rng):
    weight, context = normal(rng, 512, 1024), rounding()
    predictor = lite.Predictor(model_of(lambda b, x: b.matmul(x, b.constant(weight)), x=floats(4, 512)), target=context)
    [held] = [value.constant for node in graph_of(predictor).nodes for value in node.inputs if value.is_constant]
    assert held.nbytes == weight.nbytes // (2 if context.device.precision == "bfloat16" else 1)


@pytest.mark.parametrize("precision", ["bfloat16", "tf32"])
def test_a_precision_that_would_gain_nothing_is_refused_with_the_reason(precision):
    baseline = processor.instruction_sets()[-1][0]
    with pytest.raises(lite.TargetError, match=f"no {precision} precision with {baseline}.*AMX"):
        opened(baseline, precision)


def test_a_later_target_that_refuses_the_precision_works_in_float32(monkeypatch):
    monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", processor.instruction_sets()[-1][0])
    first = lite.Context("host")
    first.device.precision = "tf32"
    model = model_of(lambda b, x: b.matmul(x, x), x=floats(2, 2))
    assert_array_equal(
        lite.Predictor(model, target=[first, "cpu"], precision="tf32").run(np.eye(2, dtype="f"))[0], np.eye(2)
    )


@pytest.mark.slow
def test_ocr_reads_the_same_text_as_in_float32(rounding, rng):
    words = " ".join(LINES).split()
    lines = [" ".join([*rng.choice(words, rng.integers(1, 4)), str(rng.integers(10_000))]) for _ in range(100)]
    images = [batch(page([line], (32 + int(ImageFont.load_default(32).getlength(line)), 48))) for line in lines]
    alphabet = ["", *assets.ocr_alphabet().read_text(encoding="utf-8").splitlines(), " "]

    def read(context):
        predictor = lite.load(assets.ocr_model("rec"), target=context)
        steps = (predictor.run(image)[0][0].argmax(1) for image in images)
        return np.array(["".join(alphabet[i] for i, _ in itertools.groupby(best)) for best in steps])

    exact = read(lite.Context("cpu"))
    assert (np.char.replace(exact, " ", "") == np.char.replace(lines, " ", "")).sum() >= 90
    rounded = read(context := rounding())
    if context.device.precision == "bfloat16":  # a space in the margin is a near tie with the blank, which it may tip
        rounded, exact = np.char.strip(rounded), np.char.strip(exact)
    assert (rounded == exact).sum() >= 99


@pytest.mark.slow
def test_minilm_keeps_its_embeddings(rounding, rng):
    mask = (np.arange(128) < np.array([[128], [40], [7]])).astype(np.int64)
    inputs = {"input_ids": rng.integers(1000, 20_000, mask.shape), "attention_mask": mask, "token_type_ids": 0 * mask}
    [exact] = onnxruntime.InferenceSession(assets.minilm()).run(None, inputs)
    [y] = lite.load(assets.minilm(), target=rounding()).run(inputs)
    for ours, theirs in zip(*((tokens * mask[..., None]).sum(1) for tokens in (y, exact))):
        assert 1 - scipy.spatial.distance.cosine(ours, theirs) > 0.999


# The others round, rank or threshold, where a last digit changes the answer.
CONTINUOUS = [name for name in corpus.NAMES if not name.startswith(("int8", "ssd", "yolo", "decoder", "detr"))]


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_corpus_stays_near_paddles_answers(always, name):
    with guarded(always):
        predictor = lite.load(corpus.path(name), target=always)
        pairs = [pair for case in corpus.cases(name) for pair in zip(predictor.run(case.inputs), case.outputs)]
    for y, expected in (map(np.asarray, pair) for pair in pairs):
        if expected.dtype.kind == "f":
            assert_close(y.reshape(expected.shape), expected, 8e-2 if always.device.precision == "bfloat16" else 2e-4)


def test_a_3d_convolution_is_rounded_too(always, rng):
    geometry = {"strides": (1, 1, 1), "dilations": (1, 1, 1), "pads_before": (1, 1, 1), "pads_after": (1, 1, 1)}
    param, weight, x = ops.ConvParam(op="conv3d", **geometry), normal(rng, 16, 8, 3, 3, 3), normal(rng, 2, 8, 4, 6, 7)
    predictor = lite.Predictor(
        model_of(lambda b, x: b.apply(param, x, b.constant(weight)), x=floats(*x.shape)), target=always
    )
    assert always.device.precision in [placed.precision for placed in predictor.placement]
    assert_allclose(predictor.run(x)[0], param.reference(x, weight), atol=0.3 if always.device.rounding.parts else 1e-3)
