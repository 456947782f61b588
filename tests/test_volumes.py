"""3-D and dilated layers on every target, against ONNX Runtime, with shapes that change from call to call."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core.toolkit.volumes import _windows
from tests.graphs import floats, model_of, ops_of
from tests.onnx.graphs import check, parsed, saved

SAME = "pads=[1,1,1,1,1,1]"
# The op and its attributes, and the weight's shape. The input has 8 channels.
LAYERS = {
    "in the planes": ("Conv<pads=[0,1,1,0,1,0], strides=[1,2,1]>", (5, 8, 1, 3, 3)),
    "along the depth": ("Conv<pads=[1,0,0,2,0,0], strides=[2,1,1], dilations=[2,1,1]>", (5, 8, 3, 1, 1)),
    "one tap with strides": ("Conv<strides=[2,2,2]>", (5, 8, 1, 1, 1)),
    "one tap with a padded depth": ("Conv<pads=[1,1,1,0,1,1]>", (8, 8, 1, 3, 3)),
    "along the depth with padded planes": ("Conv<pads=[1,0,1,1,0,0]>", (5, 8, 3, 1, 1)),
    "3x3x3": (f"Conv<{SAME}>", (16, 8, 3, 3, 3)),
    "dilated": ("Conv<pads=[2,2,3,2,2,3], dilations=[2,2,3]>", (16, 8, 3, 3, 3)),
    "padded by size": ('Conv<auto_pad="SAME_UPPER", strides=[2,2,2]>', (5, 8, 3, 2, 3)),
    "groups": (f"Conv<{SAME}, group=2>", (6, 4, 2, 3, 2)),
    "depthwise": (f"Conv<{SAME}, group=8, strides=[1,2,2]>", (8, 1, 3, 3, 3)),
    "depthwise with a multiplier": (f"Conv<{SAME}, group=8>", (16, 1, 3, 3, 3)),
    "transposed into blocks": ("ConvTranspose<strides=[2,3,2]>", (8, 3, 2, 3, 2)),
    "transposed": (f"ConvTranspose<{SAME}, strides=[2,2,2], output_padding=[1,1,0]>", (8, 3, 3, 3, 3)),
    "transposed in groups": ("ConvTranspose<strides=[2,1,2], pads=[2,0,0,0,1,0], group=2>", (8, 3, 5, 2, 2)),
    "transposed with gaps": ("ConvTranspose<strides=[3,1,1], dilations=[2,1,1]>", (8, 3, 2, 1, 2)),
    "max pool": (f"MaxPool<kernel_shape=[3,3,3], strides=[2,2,2], {SAME}>", None),
    "max pool in the planes": ("MaxPool<kernel_shape=[1,3,3], strides=[1,2,2], ceil_mode=1>", None),
    "average pool": (f"AveragePool<kernel_shape=[3,2,3], strides=[2,1,2], {SAME}>", None),
    "average pool along the depth": (
        "AveragePool<kernel_shape=[2,1,1], pads=[1,0,0,0,0,0], count_include_pad=1>",
        None,
    ),
}


def volume_model(folder, rng, body, channels=8, **shapes):
    weights = {name: rng.normal(size=shape).astype("f") / 4 for name, shape in shapes.items()}
    return saved(parsed(f"(float[n,{channels},d,h,w] x) => (float y) {{ {body} }}", **weights), folder)


def volumes(rng, channels=8):
    shapes = [(2, 5, 9, 12), (1, 3, 4, 3), (3, 4, 7, 5)]
    return [[rng.normal(size=(batch, channels, *space)).astype("f")] for batch, *space in shapes]


@pytest.mark.parametrize("name", LAYERS)
def test_a_3d_layer_follows_changing_shapes(sweep_target, tmp_path, rng, name):
    layer, shape = LAYERS[name]
    weights = {}
    if shape:
        weights = {"f": shape, "b": shape[1] * (1 + ("group" in layer)) if "Transpose" in layer else shape[0]}
    path = volume_model(tmp_path, rng, f"t = {layer}({', '.join(['x', *weights])})  y = Tanh(t)", **weights)
    check(path, *volumes(rng), target=sweep_target, strict=True, tolerance=5e-5)


def test_the_weights_of_a_3d_layer_may_be_inputs(sweep_target, tmp_path, rng):
    body = f"t = Conv<{SAME}>(x, f)  y = ConvTranspose<strides=[2,1,1]>(t, f)"
    path = saved(parsed(f"(float[n,8,d,h,w] x, float[4,8,3,2,3] f) => (float y) {{ {body} }}"), tmp_path)
    inputs = [[*x, rng.normal(size=(4, 8, 3, 2, 3)).astype("f")] for x in volumes(rng)]
    check(path, *inputs, target=sweep_target, strict=True)


@pytest.fixture
def factorised_network(tmp_path, rng):
    """Two residual blocks of R(2+1)D, the first of which halves each axis."""
    body = """
        a = Conv<pads=[0,1,1,0,1,1], strides=[1,2,2]>(x, u)  b = Relu(a)
        c = Conv<pads=[1,0,0,1,0,0], strides=[2,1,1]>(b, v)  skip = Conv<strides=[2,2,2]>(x, s)
        d0 = Add(c, skip)  e = Relu(d0)
        f = Conv<pads=[0,1,1,0,1,1]>(e, u)  g = BatchNormalization(f, k, k, k, variance)  i = Relu(g)
        j = Conv<pads=[1,0,0,1,0,0]>(i, v)  l = Add(j, e)  m = Relu(l)
        y = GlobalAveragePool(m)"""
    shapes = {"u": (12, 8, 1, 3, 3), "v": (8, 12, 3, 1, 1), "s": (8, 8, 1, 1, 1), "k": 12}
    return volume_model(tmp_path, rng, f"variance = Exp(k) {body}", **shapes)


def test_a_factorised_network_makes_no_copy_between_layers(backend, factorised_network, rng):
    predictor = check(factorised_network, *volumes(rng), target=backend, strict=True)
    others = collections.Counter(op for op in ops_of(predictor) if "conv" not in op and op != "reshape")
    # The transpose is the input's. A GPU also gathers every other slice for the strided shortcut.
    assert others == {"transpose": 1, "reduce_mean": 1} | ({} if backend == "cpu" else {"slice": 1})


@pytest.mark.parametrize(
    "between",
    [
        "y = Softmax<axis=1>(t)",
        "y = Concat<axis=1>(t, x, t)",
        "y = Concat<axis=-2>(t, x)",
        "y = ReduceMax<keepdims=0>(t, axes)",
        "y = Slice(t, axes, ends, axes)",
        "y = Mul(t, plane)",
        "u = ReduceMean<keepdims=0>(x, axes)  v = Unsqueeze(u, axes)  y = Sub(t, v)",
        "y = Pad(t, pads)",
    ],
)
def test_ops_between_3d_layers_move_to_channels_last(tmp_path, rng, between):
    constants = {"axes": np.array([1, 3]), "ends": np.array([6, 4]), "pads": np.arange(10) % 3}
    constants |= {"f": rng.normal(size=(8, 8, 3, 3, 3)).astype("f"), "plane": rng.normal(size=(8, 1, 1, 1)).astype("f")}
    graph = f"(float[n,8,d,h,w] x) => (float y) {{ t = Conv<{SAME}>(x, f) {between} }}"
    check(saved(parsed(graph, **constants), tmp_path), *volumes(rng), strict=True, tolerance=1e-4)


@pytest.mark.parametrize(("mode", "scales"), [("linear", [2, 2, 2]), ("nearest", [1, 2, 3]), ("linear", [2, 1, 1])])
def test_a_volume_is_resized_channels_last(sweep_target, tmp_path, rng, mode, scales):
    body = f"scales = Constant<value_floats={[1.0, 1.0, *map(float, scales)]}>()  t = Conv<{SAME}>(x, f)"
    body += f'  u = Resize<mode="{mode}">(t, , scales)  y = Conv<{SAME}>(u, f)'
    predictor = check(volume_model(tmp_path, rng, body, f=(8, 8, 3, 3, 3)), *volumes(rng), target=sweep_target)
    assert sweep_target == "host" or ops_of(predictor).count("transpose") == 2


def test_a_fused_3d_layer_keeps_the_name_of_its_convolution(factorised_network):
    layers = [placed for placed in lite.load(factorised_network).placement if "conv" in placed.op]
    assert [[origin.op for origin in layer.origins].count("Conv") for layer in layers] == [1] * 5


def test_the_copy_that_stacks_slices_expands_into_core_ops(rng):
    x, view = rng.normal(size=(2, 9, 3, 2, 4)).astype("f"), _windows((2, 9, 3, 2, 4), [1, 3, 5], 2, 3)
    expected = np.stack([x[:, tap : tap + 4 : 3] for tap in (1, 3, 5)], 4)
    assert_array_equal(view.take(x), expected)
    assert_array_equal(
        lite.Predictor(model_of(lambda b, x: view.build(b, x), x=floats(*x.shape)), target="host").run(x)[0], expected
    )


def test_a_full_window_costs_a_gpu_two_copies(tmp_path, rng):
    path = volume_model(tmp_path, rng, f"t = Conv<{SAME}>(x, f)  s = Add(t, x)  y = Relu(s)", f=(8, 8, 3, 3, 3))
    ops = [op for op in ops_of(lite.load(path, target="opencl", strict=True)) if op not in ("reshape", "transpose")]
    assert ops == ["pad", "strided_copy", "fused_conv2d"]


@pytest.mark.parametrize(("groups", "rate"), [(1, 2), (1, 12), (24, 2)])
def test_a_dilated_layer_follows_changing_shapes(sweep_target, tmp_path, rng, groups, rate):
    body = f"t = Conv<pads={[rate] * 4}, dilations={[rate] * 2}, group={groups}>(x, f)  s = Add(t, x)  y = Relu(s)"
    weight = rng.normal(size=(24, 24 // groups, 3, 3)).astype("f")
    path = saved(parsed(f"(float[n,24,h,w] x) => (float y) {{ {body} }}", f=weight), tmp_path)
    images = [[rng.normal(size=(n, 24, h, w)).astype("f")] for n, h, w in [(1, 33, 30), (2, 5, 17), (1, 1, 1)]]
    check(path, *images, target=sweep_target, strict=True, tolerance=2e-5)
