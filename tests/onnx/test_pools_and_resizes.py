"""Where a pool or a resize depends on how ONNX Runtime rounds, and which pixels a NaN can reach."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, portable_ops, saved


def images(rng, *shapes):
    return [[rng.normal(size=shape).astype(np.float32)] for shape in shapes]


def model_of(folder, inputs, nodes, *, opset=21, kind="float", **weights):
    """One output for each node. A node may be several, of which the last gives `y`."""
    outputs = ", ".join(f"{kind} y{i}" for i in range(len(nodes)))
    body = " ".join(node.replace("y =", f"y{i} =") for i, node in enumerate(nodes))
    return saved(parsed(f"({inputs}) => ({outputs}) {{ {body} }}", opset=opset, **weights), folder)


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize("height", ["h", "2"])
def test_a_window_may_exceed_the_image(tmp_path, rng, target, opset, height):
    window = "kernel_shape=[5,2], strides=[3,2], pads=[1,0,1,0]"
    nodes = [
        f"y = MaxPool<{window}>(x)",
        f"y = AveragePool<{window}>(x)",
        f"y = AveragePool<{window}, count_include_pad=1>(x)",
        f"y = AveragePool<{window}, count_include_pad=1, ceil_mode=1>(x)",
        f"y = LpPool<{window}>(x)",
        f"largest, index = MaxPool<{window}>(x) y = Cast<to=1>(index)",
    ]
    path = model_of(tmp_path, f"float[1,2,{height},w] x", nodes, opset=opset)
    shapes = [(1, 2, 2, 6), (1, 2, 2, 1), *[(1, 2, 7, 5), (1, 2, 1, 4)] * (height == "h")]
    check(path, *images(rng, *shapes), target=target)


@pytest.mark.parametrize("axes", [1, 3])
def test_a_window_may_exceed_a_line_or_a_volume(tmp_path, rng, axes):
    window = f"kernel_shape={[6] * axes}, strides={[3] * axes}"
    nodes = [f"y = {kind}Pool<{window}>(x)" for kind in ("Max", "Average")]
    path = model_of(tmp_path, f"float[1,2,{','.join('dhw'[:axes])}] x", nodes)
    check(path, *images(rng, *((1, 2, n, 4, 9)[: 2 + axes] for n in (4, 5, 9))))


def test_an_image_that_is_far_too_small_gives_nothing_and_then_an_error(tmp_path, rng, target):
    nodes = ["y = MaxPool<kernel_shape=[5,1], strides=[2,1]>(x)", "y = Resize(x, , s)"]
    path = model_of(tmp_path, "float[1,2,h,w] x", nodes, s=np.float32([1, 1, 0.25, 1]))
    predictor = check(path, *images(rng, (1, 2, 3, 4), (1, 2, 6, 4), (1, 2, 2, 4)), target=target)
    with pytest.raises(lite.ShapeError, match="too small for a window"):
        predictor.run(np.ones((1, 2, 1, 4), np.float32))


WIDTHS = [(1, 1, 2, width) for width in (7, 11, 14, 20, 60, 90)]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("opset", "node"), [(21, "Resize<mode={}>(x, , {})"), (9, "Upsample<mode={}>(x, {})")])
def test_a_scaled_size_is_rounded_in_float32(tmp_path, rng, mode, opset, node):
    scales = {name: np.float32([1, 1, 1, scale]) for name, scale in zip("abc", (1.05, 1.3, 1.4142))}
    nodes = ["y = " + node.format(f'"{mode}"', name) for name in "abcs"]
    path = model_of(tmp_path, "float[1,1,h,w] x, float[4] s", nodes, opset=opset, **scales)
    check(path, *([x, scales["a"]] for [x] in images(rng, *WIDTHS)))


def test_scales_made_by_dividing_sizes_can_fall_short(tmp_path, rng):
    nodes = ["a = Shape(x) b = Shape(like) c = Cast<to=1>(a) d = Cast<to=1>(b) s = Div(d, c) y = Resize(x, , s)"]
    path = model_of(tmp_path, "float[1,1,h,w] x, float[1,1,p,q] like", nodes)
    check(
        path, *([x, np.ones((1, 1, 3, n), np.float32)] for [x] in images(rng, *WIDTHS) for n in (13, 31)), strict=True
    )


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"])
def test_the_nearest_pixel_is_found_in_float32(tmp_path, rng, target, transform):
    nodes = [
        f'y = Resize<coordinate_transformation_mode="{transform}", nearest_mode="{rounding}", axes=[3]>(x, , , s)'
        for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ]
    path = model_of(tmp_path, "float[1,1,h,w] x, int64[1] s", nodes)
    calls = ([x, np.array([n])] for [x] in images(rng, *WIDTHS[:3]) for n in (2, 14, 16, 19, 38, 39))
    check(path, *calls, target=target, tolerance=0)


def test_symmetric_centres_are_found_in_float32_where_a_quarter_is_not_whole(tmp_path, rng):
    nodes = ['y = Resize<coordinate_transformation_mode="half_pixel_symmetric", nearest_mode="floor">(x, , s)']
    path = model_of(tmp_path, "float[1,1,h,w] x", nodes, s=np.float32([1, 1, 1, 0.25]))
    check(path, *images(rng, (1, 1, 2, 33), (1, 1, 2, 37)))


@pytest.mark.parametrize("rounding", ["Identity", "Floor", "Ceil"])
@pytest.mark.parametrize(
    "steps",
    [
        "m = Mul(f, scale)",
        "m = Div(f, scale)",
        "k = Mul(f, rate) m = Div(k, other)",
        "k = Div(f, other) m = Mul(k, rate)",
        "k = Div(other, f) m = Mul(k, f)",
    ],
)
def test_sizes_computed_in_floats_are_rounded_at_each_step(tmp_path, steps, rounding):
    nodes = [f"s = Shape<start=1>(x) f = Cast<to=1>(s) {steps} r = {rounding}(m) y = Cast<to=7>(r)"]
    numbers = {"scale": np.float32(1.05), "rate": np.float32(44100), "other": np.float32(16000)}
    path = model_of(tmp_path, "float[n,w] x", nodes, kind="int64", **numbers)
    assert portable_ops(path).keys() == {"sizes"}
    check(path, *([np.ones((0, width), np.float32)] for width in (13, 15, 20, 21, 60, 20960, 72800, 398072, 96160)))


@pytest.mark.parametrize("settings", ['mode="linear"', 'mode="cubic"', 'mode="cubic", antialias=1, cubic_coeff_a=-0.6'])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_axis_that_keeps_its_size_is_copied(tmp_path, target, settings, bad):
    path = model_of(tmp_path, "float[n,2,h,w] x, int64[4] s", [f"y = Resize<{settings}>(x, , , s)"])
    x = np.ones((3, 2, 4, 4), np.float32)
    x[1, 1, 2, 0] = bad
    [y] = lite.load(path, target=target).run(x, np.array([3, 2, 4, 8]))
    assert np.argwhere(~np.isfinite(y).all(3)).tolist() == [[1, 1, 2]]


@pytest.mark.parametrize("antialias", [0, 1])
def test_a_tap_of_weight_zero_is_not_read(tmp_path, target, antialias):
    settings = f'mode="linear", coordinate_transformation_mode="align_corners", antialias={antialias}'
    path = model_of(tmp_path, "float[1,1,1,3] x", [f"y = Resize<{settings}>(x, , , s)"], s=[1, 1, 1, 5])
    [y] = lite.load(path, target=target).run(np.float32([[[[1, np.inf, 3]]]]))
    assert y.ravel().tolist() == [1, np.inf, np.inf, np.inf, 3]


def test_a_nan_reaches_only_its_own_window_of_a_transposed_volume(tmp_path, rng, target):
    nodes = ["y = ConvTranspose<strides=[2,1,1], dilations=[2,1,1], pads=[1,0,0,2,0,0]>(x, w, b)"]
    weights = {"w": rng.normal(size=(2, 2, 3, 1, 1)).astype(np.float32), "b": np.float32([1, 2])}
    [[x], [thin]] = images(rng, (1, 2, 4, 2, 3), (1, 2, 1, 2, 3))
    x[0, 0, 1, 1, 1] = np.nan
    check(model_of(tmp_path, "float[1,2,d,h,v] x", nodes, **weights), [x], [thin], target=target)
