"""What ONNX's own cases leave out: old opsets, open axes, and attributes in combination. ONNX Runtime is the judge."""

import itertools

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved
from tests.onnx.nodes import Weight, check_node, floats

_rng = np.random.default_rng(6)
WEIGHTS = {
    name: _rng.normal(size=shape).astype(np.float32)
    for name, shape in {"w": (4, 4, 3, 2), "grouped": (4, 2, 3, 3), "v": 4, "pair": 2, "one": ()}.items()
}
WEIGHTS |= {"positive": np.abs(WEIGHTS["v"]) + 1, "nothing": np.zeros(0, np.float32)}


def run(folder, rng, body, opset=21, tolerance=1e-5, **weights):
    model = parsed(f"(float[n,4,h,w_] x) => (float y) {{ {body} }}", opset=opset, **WEIGHTS, **weights)
    shapes = [(2, 4, 9, 12), (1, 4, 10, 7), (1, 4, 5, 5)]
    check(saved(model, folder), *([rng.normal(size=shape).astype(np.float32)] for shape in shapes), tolerance=tolerance)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Clip<min=-0.5, max=0.25>(x)"),
        (7, "y = BatchNormalization<spatial=1>(x, v, v, v, positive)"),
        (7, "y = Dropout<ratio=0.9>(x)"),
        (7, "y = Pad<pads=[0,0,1,-2,0,0,2,1], value=1.5>(x)"),
        (7, 'y = Pad<pads=[0,0,1,2,0,0,3,1], mode="reflect">(x)'),
        (7, "y = Slice<starts=[1,-4], ends=[99,-1], axes=[2,3]>(x)"),
        (7, "y, i = TopK<k=2, axis=2>(x)"),
        (7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"),
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)'),
        (9, "s = Constant<value=float[4]{1,1,2.5,2}>() y = Upsample(x, s)"),
        (10, "s = Constant<value=float[4]{1,1,0.75,1.5}>() y = Resize(x, s)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = Hardmax<axis=-2>(x)"),
        (11, "a, y = Split<axis=1, split=[1,3]>(x)"),
        (11, "u = Unsqueeze<axes=[-1,1]>(x) y = Squeeze<axes=[1]>(u)"),
        (11, "y = ReduceSum<axes=[0,-1], keepdims=0>(x)"),
        (17, "y = ReduceLogSumExp<axes=[2]>(x)"),
        (17, "t = Transpose<perm=[0,2,3,1]>(x) y = LayerNormalization(t, v)"),
        (17, "a, b = Split<axis=1>(x) t = Transpose<perm=[0,2,3,1]>(a) y = DFT(t)"),
        (16, 'a, b = Split<axis=1>(x) g = Transpose<perm=[0,2,3,1]>(a) y = GridSample<mode="bicubic">(x, g)'),
    ],
)
def test_old_versions(tmp_path, rng, opset, body):
    run(tmp_path, rng, body, opset)


PADDINGS = ["pads=[1,0,0,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"']


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    "layer",
    [
        "Conv<strides=[2,3], {}>(x, w, v)",
        "Conv<group=2, {}>(x, grouped)",
        "ConvTranspose<strides=[2,2], {}>(x, w, v)",
        "ConvTranspose<strides=[3,2], output_padding=[1,1], group=2, {}>(x, grouped)",
        "MaxPool<kernel_shape=[3,2], strides=[2,2], {}>(x)",
        "MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, {}>(x)",
        "AveragePool<kernel_shape=[3,3], strides=[2,3], ceil_mode=1, {}>(x)",
        "AveragePool<kernel_shape=[3,3], strides=[2,3], ceil_mode=1, count_include_pad=1, {}>(x)",
        "LpPool<kernel_shape=[3,3], strides=[2,2], p=3, {}>(x)",
    ],
)
def test_windows_on_open_axes(tmp_path, rng, layer, padding):
    run(tmp_path, rng, "y = " + layer.format(padding))


TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    'mode="linear"',
    'mode="cubic"',
    *(f'nearest_mode="{name}"' for name in ("floor", "ceil", "round_prefer_floor")),
]


@pytest.mark.parametrize(
    ("transform", "mode"), [*itertools.product(TRANSFORMS, MODES), ("half_pixel_symmetric", MODES[0])]
)
def test_resize_on_open_axes(tmp_path, rng, transform, mode):
    settings = f'coordinate_transformation_mode="{transform}", {mode}'
    for scales in ([2, 4], [1.25, 0.5], [1.4142, 0.7071]):
        run(tmp_path, rng, f"y = Resize<{settings}>(x, , s)", s=np.array([1, 1, *scales], np.float32))
    run(tmp_path, rng, f"y = Resize<{settings}, axes=[2,3]>(x, , , s)", s=[17, 2])


@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation="nchw,dcab->ndwb">(x, w)',
        'y = Einsum<equation="...hw,...kw,c">(x, x, v)',
        "y = LRN<size=3, alpha=0.5>(x)",
        "y = InstanceNormalization(x, v, positive)",
        "y = GroupNormalization<num_groups=2>(x, v, positive)",
        "p, i = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], ceil_mode=1>(x) y = Cast<to=1>(i)",
        "p, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x) y = Cast<to=1>(i)",
        "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Shape(x) "
        "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)",
        "a = Constant<value_ints=[-99,-1]>() b = Constant<value_ints=[-999,2]>() c = Constant<value_ints=[2,3]>() "
        "d = Constant<value_ints=[-1,-2]>() y = Slice(x, a, b, c, d)",
        "a = Constant<value_int=-1>() y = CumSum<exclusive=1, reverse=1>(x, a)",
        "a, b, y = Split<axis=3, num_outputs=3>(x)",
        "y = Trilu<upper=0>(x)",
        "s = Constant<value_ints=[8,8]>() y = CenterCropPad<axes=[2,3]>(x, s)",
        "g = Greater(x, one) i = NonZero(g) t = Transpose(i) y = GatherND(x, t)",
        "i = ArgMax<axis=3, select_last_index=1>(x) y = GatherElements<axis=3>(x, i)",
    ],
)
def test_other_operators_on_open_axes(tmp_path, rng, body):
    run(tmp_path, rng, body, tolerance=2e-5)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("layer", "gates"),
    [
        ("RNN<{}>(x, w, r, bias, lengths, h)", 1),
        ("GRU<{}>(x, w, r, bias, lengths, h)", 3),
        ("GRU<{}, linear_before_reset=1>(x, w, r, bias, lengths)", 3),
        ("LSTM<{}>(x, w, r, bias, lengths, h, h, peepholes)", 4),
    ],
)
def test_recurrences_over_ragged_batches(tmp_path, rng, layer, gates, direction):
    count = 1 + (direction == "bidirectional")
    shapes = {"w": (gates * 5, 3), "r": (gates * 5, 5), "bias": (gates * 10,), "h": (3, 5), "peepholes": (15,)}
    weights = {name: rng.normal(size=(count, *shape)).astype(np.float32) for name, shape in shapes.items()}
    node = layer.format(f'hidden_size=5, direction="{direction}"')
    model = parsed(f"(float[t,3,3] x, int32[3] lengths) => (float y, float last) {{ y, last = {node} }}", **weights)
    calls = ([rng.normal(size=(max(n), 3, 3)).astype(np.float32), np.int32(n)] for n in ([4, 1, 2], [1, 1, 1]))
    check(saved(model, tmp_path), *calls, strict=True)


def test_a_float16_model_needs_no_fallback_and_does_not_overflow(tmp_path, rng):
    body = "c = Conv(x, w) n = InstanceNormalization(c, v, v) p = MaxPool<kernel_shape=[2,2]>(n) y = MatMul(p, p)"
    halves = {name: WEIGHTS[name].astype(np.float16) for name in ("w", "v")}
    path = saved(parsed(f"(float16[n,4,9,8] x) => (float16 y) {{ {body} }}", **halves), tmp_path)
    x = rng.normal(scale=300, size=(2, 4, 9, 8)).astype(np.float16)
    check(path, [x], strict=True, tolerance=1e-2)


@pytest.mark.parametrize(("opset", "attributes"), [(6, {"min": 0.0}), (6, {}), (21, {})])
def test_a_bound_that_clip_leaves_out_is_the_largest_number(tmp_path, opset, attributes):
    x = np.float32([np.inf, -np.inf, np.nan, -1])
    check_node(tmp_path, "Clip", [x], opset=opset, tolerance=0, **attributes)


def test_what_lies_past_the_valid_keys_of_a_cache_is_not_read(tmp_path, rng):
    q, k, v = floats(rng, 3, 2, 2, 3, 4)
    k[0, :, 2] = np.nan
    check_node(tmp_path, "Attention", [q, k, v, None, None, None, [2, 3]], opset=24)


LARGE = np.random.default_rng(1).uniform(300, 500, (2, 4, 4, 4)).astype(np.float16)


@pytest.mark.parametrize(
    ("operator", "inputs", "settings"),
    [
        ("Mean", [LARGE * 100, LARGE * 110], {}),
        ("GlobalLpPool", [LARGE], {}),
        ("Gemm", [LARGE[0, 0], LARGE[1, 0]], {"alpha": 1e-3}),
        ("ms.FusedMatMul", [LARGE, LARGE], {"alpha": 1e-3}),
        ("Attention", [LARGE, LARGE, LARGE], {"opset": 23, "scale": 1e-5, "softcap": 30.0}),
        ("QuantizeLinear", [LARGE, Weight(np.float16(0.037)), Weight(np.int16(1))], {}),
        ("Pow", [np.float16([-1, -1]), [2049, 70001]], {}),
        ("BatchNormalization", [np.float16([[1], [1.001]]), *map(Weight, np.float16([[300], [0], [1], [0]]))], {}),
        ("AffineGrid", [np.float16([[[1, 0, 0], [0, 1, 0]]]), Weight([1, 1, 1, 70_000])], {}),
    ],
)
def test_no_float16_value_overflows_within_an_operator(tmp_path, operator, inputs, settings):
    check_node(tmp_path, operator, inputs, target="host", tolerance=2e-3, **settings)


def test_a_sequence_longer_than_a_batch_first_input_is_refused(tmp_path):
    weight = np.ones((1, 1, 1), np.float32)
    graph = '(float[2, t, 1] x, int32[2] lengths) => (float y) { y = RNN<layout=1>(x, w, w, "", lengths) }'
    predictor, x = lite.load(saved(parsed(graph, w=weight), tmp_path)), np.ones((2, 1, 1), np.float32)
    np.testing.assert_allclose(predictor.run(x, np.array([1, 1], np.int32))[0].ravel(), np.tanh([1, 1]), rtol=1e-6)
    with pytest.raises(lite.InputError, match="a sequence is longer than the input"):
        predictor.run(x, np.array([2, 1], np.int32))


@pytest.mark.parametrize("scale", [1.1, 1.0371], ids=["a simple fraction", "any other"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_scale_that_leaves_the_size_leaves_the_image(tmp_path, rng, mode, scale):
    graph = f'(float[1, 1, h, w] x) => (float y) {{ y = Resize<mode="{mode}">(x, "", scales) }}'
    images = [rng.normal(size=(1, 1, 7, width)).astype(np.float32) for width in (9, 31, 9)]
    check(saved(parsed(graph, scales=np.float32([1, 1, scale, scale])), tmp_path), *([x] for x in images))
