"""The kernels that cuda and opencl share, judged by each op's NumPy reference.

The devices here have little shared memory, so that short inputs reach the paths of long ones.
"""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.sizes import symbol
from lite_core.testing import guarded, single_op
from lite_core.toolkit.moments import GroupMomentsParam
from tests.conftest import usable
from tests.cuda import emulator, layers
from tests.graphs import floats, graph_of, model_of, ops_of

CUDA = [pytest.param("emulator", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
ON_CUDA_ONLY = pytest.mark.parametrize("context", CUDA, indirect=True)  # PoCL would take seconds longer


@pytest.fixture(params=[pytest.param("opencl", marks=pytest.mark.slow), *CUDA])
def context(request):
    opened = emulator.context() if request.param == "emulator" else lite.Context(usable(request.param))
    if request.param == "opencl":
        opened.device.tuning = attrs.evolve(opened.device.tuning, units=6, local_bytes=4096)
    else:
        opened.device.chip = attrs.evolve(opened.device.chip, multiprocessors=6)
    return opened


@pytest.fixture
def small(context):
    """Its sorts have tiles of 256 entries."""
    if context.device.target == "cuda":
        context.device.chip = attrs.evolve(context.device.chip, shared_bytes=4096)
    return context


def check(context, param, *inputs, atol=None):
    model = single_op(param, *(lite.TensorType(x.dtype, x.shape) for x in inputs))
    with guarded(context):
        results = lite.Predictor(model, target=context, strict=True).run(*inputs)
    with np.errstate(all="ignore"):
        expected = param.reference(*inputs)
    for have, want in zip(results, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert_array_equal(have, want, strict=True) if atol is None else assert_allclose(have, want, 0, atol)


def with_ties(rng, *shape):
    x = np.round(rng.standard_normal(shape, np.float32) * 4)
    x.flat[rng.integers(x.size, size=x.size // 8)] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], x.size // 8)
    return x


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_of_any_open_sizes_keeps_ties_in_order(small, rng, largest):
    def network(b, x, k):
        return tuple(b.apply_all(ops.TopKParam(k.shape[0], 1, largest), x))

    model = model_of(network, x=floats("outer", "n", "inner"), k=floats("k"))
    predictor = lite.Predictor(model, target=small, strict=True)
    short, whole, selected = [(37, 5, 3, 2), (3, 1, 1, 1)], [(2, 33, 1, 33), (1, 256, 1, 256)], [(2, 500, 2, 70)]
    merged = [(1, 1100, 1, 9), (2, 257, 1, 257), (1, 2100, 1, 300)]
    by_radix = [(1, 17_000, 1, 17_000), (2, 2100, 4, 300)] * (small.device.target == "cuda")  # slow on Oclgrind
    for *shape, k in (*short, *whole, *selected, *merged, *by_radix):
        x = with_ties(rng, *shape)
        with guarded(small):
            values, positions = predictor.run(x, np.zeros(k, np.float32))
        assert_array_equal(positions, ops.TopKParam(k, 1, largest).reference(x)[1])
        assert values.tobytes() == np.take_along_axis(x, positions, 1).tobytes()


@pytest.mark.parametrize("dtype", ["int64", "float64", "uint32"])
def test_top_k_of_other_types(small, rng, dtype):
    x = with_ties(rng, 700).astype(dtype) if dtype[0] == "f" else rng.integers(-(2**62), 2**62, 700).astype(dtype)
    x[::3] = x[0]
    check(small, ops.TopKParam(20), x)
    check(small, ops.TopKParam(700, largest=False), x)


@ON_CUDA_ONLY
@pytest.mark.parametrize("dtype", ["float16", "int16", "uint8"])
def test_top_k_of_narrow_types(small, rng, dtype):
    test_top_k_of_other_types(small, rng, dtype)


@ON_CUDA_ONLY
@pytest.mark.parametrize("dtype", ["int64", "float16", "int8"])
def test_a_radix_sort_makes_a_pass_for_each_byte(small, rng, dtype):
    x = rng.integers(0, 256, (2, 8300 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    check(small, ops.TopKParam(8300, largest=dtype == "int8"), x)


def test_top_k_among_equal_scores_takes_the_first(small):
    check(small, ops.TopKParam(5), np.full(400, -np.inf, np.float32))


@ON_CUDA_ONLY
def test_top_k_of_a_long_line_on_a_whole_gpu(context, rng):
    context.device.chip = attrs.evolve(context.device.chip, multiprocessors=132)
    check(context, ops.TopKParam(1000), rng.standard_normal(50_000, np.float32))


def test_gathers_take_any_axis_and_rows_of_any_width(context, rng):
    x = rng.integers(0, 200, (3, 5, 4, 3))
    check(context, ops.TakeAlongAxisParam(-3), x, rng.integers(-5, 5, (2, 9, 4, 2), np.int32))
    check(context, ops.GatherNdParam(1), x.astype(np.uint8), rng.integers(-4, 4, (3, 7, 2)))


def test_the_last_of_duplicate_updates_wins(context, rng):
    x = rng.standard_normal((6, 5, 2), np.float32)
    check(context, ops.ScatterNdParam(), x, rng.integers(-5, 5, (90, 2)), rng.standard_normal((90, 2), np.float32))
    check(context, ops.ScatterNdParam(), x, np.zeros((0, 2), np.int64), np.zeros((0, 2), np.float32))


@pytest.mark.parametrize(
    ("reduction", "dtype"), [("add", "float32"), ("max", "float32"), ("mul", "int16"), ("min", "int64"), ("add", "?")]
)
def test_reductions_apply_their_updates_in_order(small, rng, reduction, dtype):
    def data(*shape):
        numbers = rng.standard_normal(shape) * 100
        if reduction == "max":
            numbers.flat[1] = np.nan
        return numbers > 220 if dtype == "?" else numbers.astype(dtype)

    check(small, ops.ScatterNdParam(reduction), data(9, 3), rng.integers(-7, 7, (300, 1)), data(300, 3))
    if dtype != "int64":  # so few that they need no sort, in rows that share buckets
        check(
            small, ops.PutAlongAxisParam(1, reduction), data(2, 600), rng.integers(0, 4, (2, 700)) * 128, data(2, 700)
        )
    if reduction == "add" and dtype == "float32":
        check(small, ops.PutAlongAxisParam(0, reduction), data(40, 9), rng.integers(0, 40, (999, 8)), data(999, 8))
    if dtype == "float32":
        check(small, ops.PutAlongAxisParam(1, reduction), data(3, 4, 3), rng.integers(-4, 4, (2, 9, 2)), data(2, 9, 2))
        check(small, ops.ScatterNdParam(reduction), data(9, 3), np.zeros((0, 1), np.int64), data(2, 3)[:0])


@ON_CUDA_ONLY
def test_very_many_updates_keep_their_order_for_any_number_of_rows(small, rng):
    kinds = floats("rows", 4), lite.TensorType(np.int64, ("updates", 1)), floats("updates", 4)
    predictor = lite.Predictor(single_op(param := ops.ScatterNdParam("add"), *kinds), target=small, strict=True)
    for rows, count in [(256, 4200), (257, 8300), (70_000, 12_400), (70_000, 30)]:
        x, updates = (rng.standard_normal((n, 4), np.float32) for n in (rows, count))
        index = rng.choice(np.r_[0, rows - 1, rng.integers(rows, size=count // 4)], (count, 1))
        with guarded(small):
            assert_array_equal(predictor.run(x, index, updates)[0], param.reference(x, index, updates))


@pytest.mark.parametrize("param", [ops.GatherNdParam(), ops.ScatterNdParam(), ops.ScatterNdParam("add")], ids=repr)
def test_an_index_out_of_range_is_an_input_error(small, param):
    x, updates = np.zeros((9, 3), np.float32), [np.ones((2, 3), np.float32)] * (param.op == "scatter_nd")
    for outside in (9, -10, 2**32):
        with pytest.raises(lite.InputError, match="out of range"):
            check(small, param, x, np.array([[1], [outside]]), *updates)
    with pytest.raises(lite.InputError, match="out of range"):
        check(small, param, x, np.array([[1, 1], [2, 3]]), *(update[:, 0] for update in updates))


def test_a_bad_index_is_reported_rather_than_what_follows_from_it(context):
    def network(b, x, index):
        found = b.apply(ops.NonzeroParam(), b.gather(x, index))
        return b.reshape(found, (2,))

    model = model_of(network, x=floats(3), index=lite.TensorType(np.int64, (2,)))
    predictor, x = lite.Predictor(model, target=context, strict=True), np.float32([1, 1, 0])
    for call in (predictor.run, predictor.run_tensors):
        with pytest.raises(lite.InputError, match="an index is out of range"):
            call(x, np.array([2, 3]))
        assert np.asarray(call(x, np.array([1, 0]))[0]).tolist() == [0, 1]


@pytest.mark.parametrize(("kind", "channels"), [("avg", 8), ("max", 3)])
def test_roi_align_of_boxes_inside_outside_and_inside_out(context, rng, kind, channels):
    x = rng.standard_normal((2, channels, 6, 5), np.float32)
    boxes = np.float32([[1, 1, 8, 9], [-7, -5, 3, 30], [40, 40, 50, 50], [6, 7, 2, 3], [3, 3, 3, 3], [-99, 0, 300, 9]])
    for samples, aligned in [(0, True), (0, False), (2, True)]:
        param = ops.RoiAlignParam(2, 3, 0.5, samples, aligned, kind)
        check(context, param, x, boxes, np.array([0, 1, 1, 0, 1, 0]), atol=1e-5)


def test_roi_align_refuses_a_bad_box_at_once(context):
    x = np.zeros((1, 8, 3, 3), np.float32)
    for edge, image in [(np.nan, 0), (np.inf, 0), (1e30, 0), (2, 1), (2, -1)]:
        with pytest.raises(lite.InputError, match="a box is not finite, is far too large, or names an image outside"):
            check(context, ops.RoiAlignParam(2, 2), x, np.float32([[0, 0, edge, 2]]), np.array([image]))


@pytest.mark.parametrize(
    ("mode", "padding", "shape"),
    [
        ("linear", "zeros", (2, 16, 4, 5)),
        ("linear", "border", (1, 4, 4, 5)),
        ("cubic", "reflection", (2, 2, 5, 1)),
        ("cubic", "border", (1, 17, 6)),
        ("nearest", "reflection", (2, 3, 3, 4, 2)),
    ],
)
def test_grid_sampling_far_outside_and_at_no_number(context, rng, mode, padding, shape):
    axes = len(shape) - 2
    x, grid = rng.standard_normal(shape, np.float32), rng.standard_normal((shape[0], *[4] * axes, axes), np.float32) * 2
    grid.flat[:3] = np.nan, 1, -1
    for align_corners in (False, True):
        check(context, ops.GridSampleParam(mode, padding, align_corners), x, grid, atol=2e-5)


@ON_CUDA_ONLY
@pytest.mark.parametrize("first", [4, 3])
def test_grid_sampling_reads_the_heads_of_a_level_in_place(context, rng, first):
    """As in deformable attention. With `first` at 3, the channels are not aligned for vectors."""

    def network(b, values, grid):
        heads = b.reshape(b.narrow(b.narrow(values, 1, 5, 12), 2, first, 24), (2, 12, 3, 8))
        return b.apply(ops.GridSampleParam(), b.reshape(b.transpose(heads, (0, 2, 3, 1)), (6, 8, 3, 4)), grid)

    model = model_of(network, values=floats(2, 20, 28), grid=floats(6, 5, 2, 2))
    inputs = rng.standard_normal((2, 20, 28), np.float32), rng.standard_normal((6, 5, 2, 2), np.float32)
    predictor = lite.Predictor(model, target=context, strict=True)
    with guarded(context):
        [y] = predictor.run(*inputs)
    assert_allclose(y, lite.Predictor(model, target="host").run(*inputs)[0], atol=1e-5)
    assert [op for op in ops_of(predictor) if op != "io_copy"] == ["strided_grid_sampler"]
    [node] = (node for node in graph_of(predictor).nodes if node.op == "strided_grid_sampler")
    expansion = model_of(node.param.expand, values=floats(2, 20, 28), grid=floats(6, 5, 2, 2))
    for other in (node.param.reference(*inputs), lite.Predictor(expansion, target="host").run(*inputs)[0]):
        assert_allclose(y, other, atol=1e-5)


@pytest.mark.parametrize(("channels", "groups", "offset_groups", "has_mask"), [(8, 1, 2, True), (6, 3, 2, False)])
def test_deformable_convolution_with_groups(context, rng, channels, groups, offset_groups, has_mask):
    param = ops.DeformConvParam((2, 1), (1, 2), (1, 0), (1, 2), groups, offset_groups)
    shapes = [(2, channels, 5, 4), (6, channels // groups, 3, 2), (2, 24, 3, 4), *[(2, 12, 3, 4)] * has_mask]
    check(context, param, *(rng.standard_normal(shape, np.float32) for shape in shapes), atol=2e-5)


def test_nonzero_of_a_row_in_several_parts(context, rng):
    x = rng.random((2, 9000)) < [[0.3], [0.001]]
    for bound in (9000, 1500):
        check(context, ops.BoundedNonzeroParam(bound), x)


@pytest.mark.parametrize(("decay", "bound"), [(1, 1300), (0.999, 530)])
def test_suppression_in_stages(small, rng, decay, bound):
    corners = rng.integers(0, 40, (1, 1, 1300, 2))
    boxes = np.concatenate([corners, corners + rng.integers(20, 40, corners.shape)], -1).astype(np.float32)
    scores = rng.random((1, 1, 1300), np.float32)
    param = ops.GreedyNmsParam(bound, decay, candidates=1300, least_score=0.05)
    check(small, param, boxes, scores, np.array(0.72 if decay == 1 else 0.93, np.float32))


@pytest.mark.parametrize("threshold", [0.3, -1, np.nan])
def test_suppression_of_chains_that_end_within_a_round(small, threshold):
    """Each box overlaps only its neighbours, so whether it survives depends on all the better ones."""
    left = np.arange(150, dtype=np.float32)[:, None]
    boxes = (left * [1, 0, 1, 0] + [0, 0, 3, 1]).astype(np.float32)[None, None]
    for bound in (150, 40):
        param = ops.GreedyNmsParam(bound, candidates=150)
        check(small, param, boxes, -left.reshape(1, 1, -1), np.array(threshold, np.float32))


@ON_CUDA_ONLY
@pytest.mark.parametrize(
    ("kind", "shape"), [("mean", (2, 2704, 6)), ("sum", (1, 2053, 3)), ("max", (1, 70_000, 1)), ("min", (1, 4096, 2))]
)
def test_reductions_of_a_few_long_lines(context, rng, kind, shape):
    x = rng.integers(-99, 99, shape).astype(np.float32)
    check(context, ops.ReduceParam([1], op=f"reduce_{kind}"), x, atol=1e-5)


@pytest.mark.parametrize("inner", [(), ("inner",)])
def test_the_first_extreme_of_a_line_in_parts(context, rng, inner):
    model = single_op(param := ops.ArgReduceParam(1, op="arg_max"), floats("outer", "n", *inner))
    predictor = lite.Predictor(model, target=context, strict=True)
    for shape in [(3, 1031, 5), (2, 9, 3)] if inner else [(3, 41_003), (2, 9)]:
        x = rng.integers(0, 999, shape).astype(np.float32)
        x[0, -1], x[1, [shape[1] // 2, -2]] = 999, np.nan
        with guarded(context):
            assert_array_equal(predictor.run(x)[0], param.reference(x))


@pytest.mark.parametrize(("op", "shape"), [("softmax", (4, 17_003)), ("log_softmax", (4, 1030, 3))])
def test_softmax_of_a_line_in_parts(context, rng, op, shape):
    x = rng.standard_normal(shape, np.float32) * 3
    x[1:, : shape[1] // 2], x[2, 9], x[3] = -np.inf, np.nan, -np.inf
    check(context, ops.SoftmaxParam(1, op=op), x, atol=1e-7 if op == "softmax" else 1e-5)


@pytest.mark.parametrize("inner", [(), ("inner",)])
def test_running_sums_of_lines_of_any_length(context, rng, inner):
    model = single_op(ops.CumsumParam(1), lite.TensorType(np.int32, ("outer", "n", *inner)))
    predictor = lite.Predictor(model, target=context, strict=True)
    strided = [(2, 1, 3), (3, 70, 45), (1, 1500, 33), (2, 9001, 1)]
    for shape in strided if inner else [(300, 3), (5, 100), (3, 2049), (2, 11_000), (1, 70_001)]:
        x = rng.integers(-(2**31), 2**31, shape, np.int32)
        with guarded(context):
            assert_array_equal(predictor.run(x)[0], x.cumsum(1, np.int32))


@ON_CUDA_ONLY
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 70), ("uint8", 120), ("int64", 16)])
def test_transposes_in_tiles(context, rng, dtype, channels):
    kind = lite.TensorType(dtype, ("a", "n", "b", channels))
    predictor = lite.Predictor(single_op(ops.TransposeParam((2, 3, 0, 1)), kind), target=context, strict=True)
    backwards = lite.Predictor(single_op(ops.TransposeParam((2, 0, 3, 1)), kind), target=context, strict=True)
    for shape in [(2, 67, 3), (1, 1, 1)]:
        x = rng.integers(0, 256, (*shape, channels)).astype(dtype)
        with guarded(context):
            assert_array_equal(predictor.run(x)[0], x.transpose(2, 3, 0, 1))
            assert_array_equal(backwards.run(x)[0], x.transpose(2, 0, 3, 1))


@ON_CUDA_ONLY
@pytest.mark.parametrize(("order", "transposes"), [((0, 1, 2, 3), 0), ((0, 1, 3, 2), 2), ((0, 2, 3, 1), 1)])
def test_a_lone_resize_takes_planes_only_if_its_result_stays_planar(context, rng, order, transposes):
    resize = ops.ResizeParam("linear", [ops.ResizeAxis(size, 14, 7 - size, 2 * size) for size in (99, 130)])
    model = model_of(lambda b, x: b.transpose(b.apply(resize, x), order), x=floats("n", 5, 7, 7))
    predictor, x = lite.Predictor(model, target=context, strict=True), rng.standard_normal((7, 5, 7, 7), np.float32)
    with guarded(context):
        assert_allclose(predictor.run(x)[0], resize.reference(x).transpose(order), atol=1e-5)
    assert ops_of(predictor).count("transpose") == transposes


@ON_CUDA_ONLY
def test_a_thread_copies_several_single_elements(context, rng):
    check(context, ops.PadParam((1, 2), (0, 1), 7), rng.standard_normal((333, 171), np.float32))
    check(context, ops.GatherParam(1), rng.standard_normal((333, 9), np.float32), rng.integers(-9, 9, 171))


def test_images_are_stored_in_16_bits_but_positions_and_scores_are_not():
    def network(b, x, boxes):
        w = layers.Weights(b)
        image, offsets = w.conv(x, 16), w.conv(x, 18, activation=None)
        deformed = b.apply(
            ops.DeformConvParam(pads_before=(1, 1), pads_after=(1, 1)), image, w.of(16, 16, 3, 3), offsets
        )
        pooled = b.apply(ops.RoiAlignParam(2, 2), deformed, boxes, b.constant(np.zeros(3, np.int64)))
        scores = b.concat([w.conv(pooled, 4), w.conv(pooled, 4, 3)], 1)
        best = b.apply_all(ops.TopKParam(2, 1), b.reduce("mean", scores, [2, 3]))
        return *best, w.conv(offsets, 4), w.conv(scores, 4)

    model = model_of(network, x=floats(1, 8, symbol("h"), symbol("w")), boxes=floats(3, 4))
    predictor = lite.Predictor(model, target=emulator.context(emulator.Planner, precision="float16"), strict=True)
    types = {node.op: [x.dtype for x in (*node.inputs, *node.outputs)] for node in graph_of(predictor).nodes}
    assert types["deformed_patches"] == ["float16", "float32", "float16"]
    assert types["roi_align_nhwc"] == ["float16", "float32", "int64", "float16"]
    assert (types["concat"][-1], types["top_k"][0]) == ("float32", "float32")
    assert ops_of(predictor).count("transpose") <= 3  # of the input and two outputs


def test_sampling_16_bit_images(context, rng):
    x, boxes = rng.standard_normal((1, 16, 4, 5)).astype(np.float16), np.float16([[0.5, 1, 4, 3]])
    context.device.precision = "float16"
    check(context, ops.RoiAlignParam(2, 2), x, boxes, np.array([0]), atol=2e-3)


@pytest.mark.parametrize(("channels", "groups", "pixels"), [(6, 2, 1100), (136, 17, 300), (1, 1, 5000)])
def test_group_moments_of_images_in_parts(context, rng, channels, groups, pixels):
    param = GroupMomentsParam(groups, 1e-5)
    predictor = lite.Predictor(single_op(param, floats("n", "pixels", channels)), target=context, strict=True)
    for shape in ((2, pixels, channels), (3, 1, channels)):
        x = rng.normal(5, size=shape).astype("f")
        assert_allclose(predictor.run(x), param.reference(x), rtol=2e-5)


@ON_CUDA_ONLY
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-5), ("f2", 2e-3)])
def test_layer_norm_of_long_rows(context, rng, dtype, tolerance):
    def network(b, x):
        return b.unary("relu", b.apply(ops.LayerNormParam(), x))

    predictor = lite.Predictor(model_of(network, x=lite.TensorType(dtype, (1, 3, "n"))), target=context, strict=True)
    assert "layer_norm" in ops_of(predictor)
    x = rng.normal(5, size=(1, 3, 9001)).astype(dtype)
    assert_allclose(predictor.run(x)[0], ops.LayerNormParam().reference(x).clip(0), atol=tolerance)


@ON_CUDA_ONLY
def test_thin_products_take_any_batch_and_an_epilogue(context, rng):
    def network(b, x, y, bias):
        return b.unary("tanh", b.add(b.apply(ops.MatmulParam(transpose_x=True), x, y), bias))

    model = model_of(network, x=floats("n", 1, 7, 3), y=floats(2, 7, "m"), bias=floats("m"))
    predictor = lite.Predictor(model, target=context, strict=True)
    assert ops_of(predictor) == ["fused_matmul"]
    for n, m in ((5, 70), (1, 2)):
        x, y, bias = (rng.normal(size=shape).astype("f") for shape in ((n, 1, 7, 3), (2, 7, m), m))
        assert_allclose(predictor.run(x, y, bias)[0], np.tanh(x.mT @ y + bias), atol=1e-5)
