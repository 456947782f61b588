import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from lite_core import TensorType, ops
from lite_core.testing import single_op
from tests.cpu.checks import assert_matches_host, conv, normal, run
from tests.graphs import floats, model_of

# in, out, window, stride, groups, height, width
LAYERS = {
    "pointwise": (19, 70, 1, 1, 1, 9, 11),
    "deep pointwise": (700, 64, 1, 1, 1, 3, 5),
    "strided pointwise": (6, 20, 1, 2, 1, 9, 8),
    "planar": (3, 33, 3, 2, 1, 13, 18),
    "planar and paired": (3, 8, 5, 1, 1, 7, 13),
    "paired": (300, 23, 1, 1, 1, 5, 3),
    "winograd": (17, 40, 3, 1, 1, 22, 19),
    "paired winograd": (32, 24, 3, 1, 1, 16, 27),
    "winograd on wide weights": (136, 130, 3, 1, 1, 16, 16),
    "winograd on few tiles": (133, 130, 3, 1, 1, 7, 8),
    "winograd on half panels": (131, 128, 3, 1, 1, 14, 15),
    "winograd on few tiles and half panels": (90, 192, 3, 1, 1, 4, 28),
    "half panels on too few pixels for winograd": (131, 128, 3, 1, 1, 5, 5),
    "half panels on one row, without padding": (131, 128, 3, 1, 1, 1, 30),
    "groups on a tiny image, without padding": (70, 36, 5, 1, 2, 3, 2),
    "narrow groups": (24, 24, 3, 1, 6, 6, 7),
    "wide groups": (10, 70, 3, 2, 2, 6, 7),
    **{f"depthwise {k}/{s}": (21, 21, k, s, 21, 11, 41) for k in (2, 3, 5, 7) for s in (1, 2)},
}


def correlate(x, weight, bias, stride, groups):
    pad = weight.shape[2] // 2
    windows = sliding_window_view(np.pad(x, [(0, 0), (pad, pad), (pad, pad)]), weight.shape[2:], (1, 2))
    parts = zip(np.split(weight.astype(np.float64), groups), np.split(windows[:, ::stride, ::stride], groups))
    return np.concatenate([np.tensordot(w, part, ((1, 2, 3), (0, 3, 4))) for w, part in parts]) + bias[:, None, None]


def layer(rng, name):
    inputs, outputs, size, stride, groups, height, width = LAYERS[name]
    param = ops.ConvParam(
        strides=(stride,) * 2, pads_before=(size // 2,) * 2, pads_after=(size // 2,) * 2, groups=groups
    )
    weight = normal(rng, outputs, inputs // groups, size, size)
    return (
        param,
        normal(rng, 1, inputs, height, width),
        weight / np.float32(np.sqrt(weight[0].size)),
        normal(rng, outputs),
    )


@pytest.mark.parametrize("name", LAYERS)
def test_convolution_matches_its_definition(cpu, rng, name):
    param, x, weight, bias = layer(rng, name)
    [y] = run(single_op(param, floats(*x.shape), weight, bias), cpu(), x)
    assert_allclose(y[0], correlate(x[0], weight, bias, param.strides[0], param.groups), atol=2e-5)


@pytest.mark.parametrize(
    "name", ["planar and paired", "paired winograd", "winograd on half panels", "narrow groups", "depthwise 3/1"]
)
def test_weights_may_be_inputs(cpu, rng, name):
    param, *inputs = layer(rng, name)
    assert_matches_host(single_op(param, *(floats(*array.shape) for array in inputs)), cpu(), *inputs)


def before_a_guard_page(array):
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access = 1
        assert ctypes.windll.kernel32.VirtualProtect(*guard, no_access, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(*guard, 0) == 0
    placed = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    placed[...] = array
    return placed


@pytest.mark.parametrize("name", ["pointwise", "paired", "winograd", "depthwise 5/1"])
def test_nothing_is_read_past_the_callers_array(cpu, rng, name):
    inputs, outputs, size, stride, groups, height, width = LAYERS[name]

    def network(b, x):
        return conv(b, rng, b.transpose(x, (0, 3, 1, 2)), outputs, size, stride, groups)

    x = before_a_guard_page(normal(rng, 1, height, width, inputs))
    assert_matches_host(model_of(network, x=floats(*x.shape)), cpu(), x)


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "pad"), [(2, 2, 1, 0), (3, 2, 1, 1), (4, 2, 1, 3), (2, 3, 2, -1)]
)
def test_transposed_convolution_takes_any_geometry(cpu, rng, size, stride, dilation, pad):
    geometry = {"strides": (stride, 2), "dilations": (dilation, 1), "pads_before": (pad, 0), "pads_after": (0, pad)}
    param = ops.ConvTransposeParam(groups=2, **geometry)
    model = single_op(param, floats(2, 6, "h", "w"), normal(rng, 6, 5, size, size), normal(rng, 10))
    assert_matches_host(model, cpu(), normal(rng, 2, 6, 5, 7))


EPILOGUES = {
    "residual and relu": lambda b, y, other, vector: b.unary("relu", b.add(y, other)),
    "clip and scale": lambda b, y, other, vector: b.mul(b.clip(y, -0.5, 1), vector),
    "hard swish and affine": lambda b, y, other, vector: b.add(b.mul(b.unary("hard_swish", b.mul(y, 4)), -1.5), vector),
    "silu and then a residual": lambda b, y, other, vector: b.add(b.unary("silu", y), other),
    "a result used twice": lambda b, y, other, vector: b.sub(b.unary("relu", y), y),
    "a choice": lambda b, y, other, vector: b.where(b.binary("less_than", y, vector), other, y),
}


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_each_kind_of_layer_applies_its_epilogue(cpu, rng, epilogue):
    def network(b, x):
        x, vector = conv(b, rng, x, 70), b.constant(normal(rng, 70, 1, 1))
        layers = [conv(b, rng, x, 70, size, groups=groups) for size, groups in ((1, 1), (3, 1), (3, 2), (3, 70))]
        return tuple(EPILOGUES[epilogue](b, y, x, vector) for y in layers)

    assert_matches_host(model_of(network, x=floats(1, 5, 9, 14)), cpu(), normal(rng, 1, 5, 9, 14))


def test_activations_keep_nan_and_close_exactly(cpu):
    def network(b, x):
        products = (b.linear(x, b.constant([[1.0] * (3 + i)], np.float32)) for i in range(3))
        return b.unary("relu", next(products)), b.clip(next(products), 0, 6), b.unary("hard_swish", next(products))

    x = np.array([[np.nan], [-1e30], [np.inf]], np.float32)
    results = run(model_of(network, x=floats(3, 1)), cpu(), x)
    assert_array_equal([y[:, 0] for y in results], [[np.nan, 0, np.inf], [np.nan, 0, 6], [np.nan, 0, np.inf]])


def test_a_dilation_wider_than_the_image_reads_only_its_own_rows(cpu, rng):
    model = model_of(lambda b, x: conv(b, rng, x, 9, 3, 2, dilation=13), x=floats(1, 6, 30, 11))
    assert_matches_host(model, cpu(), normal(rng, 1, 6, 30, 11))


def test_a_float16_convolution_stays_on_the_target(cpu, rng):
    param, *inputs = layer(rng, "winograd")
    x, weight, bias = (array.astype(np.float16) for array in inputs)
    [y] = run(single_op(param, TensorType(x.dtype, x.shape), weight, bias), cpu(), x)
    assert y.dtype == np.float16
    assert_allclose(y[0], correlate(x[0], weight, bias, 1, 1), rtol=2**-11, atol=2e-5)


@pytest.mark.parametrize("threads", [4, 16])
def test_threads_that_share_winograds_rows_give_the_same_bits(cpu, rng, threads):
    """One row of tiles and one panel of channels leave only the columns to split."""
    model = model_of(lambda b, x: b.unary("tanh", b.add(conv(b, rng, x, 16, 3), x)), x=floats(1, 16, 4, 301))
    x = normal(rng, 1, 16, 4, 301)
    assert_matches_host(model, cpu(threads), x)
    assert_array_equal(run(model, cpu(threads), x), run(model, cpu(1), x))


SHARED_LAYERS = {  # in, out, stride, batch, height, width
    "few of winograd's tiles, of wide weights": (131, 128, 1, 1, 14, 14),
    "few tiles, of weights that are stored transformed": (75, 70, 1, 1, 27, 12),
    "parts of rows": (20, 30, 2, 1, 37, 53),
    "parts of rows of several images": (40, 64, 2, 3, 13, 14),
}


@pytest.mark.parametrize("name", SHARED_LAYERS)
def test_a_small_layer_has_the_same_bits_on_any_number_of_threads(cpu, rng, name):
    inputs, outputs, stride, *size = SHARED_LAYERS[name]
    x = normal(rng, size[0], inputs, *size[1:])
    x[0, 3, 5, 6] = np.nan  # its tiles are summed directly
    model = model_of(lambda b, x: b.unary("tanh", conv(b, rng, x, outputs, 3, stride)), x=floats(*x.shape))
    assert_matches_host(model, cpu(1), x)
    for threads in (3, 7, 16):
        assert_array_equal(run(model, cpu(threads), x), run(model, cpu(1), x))
