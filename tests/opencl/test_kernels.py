"""What the conformance cases do not reach: each tile, long sums, fusions, and the kernels that only GPUs pick.

The sizes are small enough for Oclgrind.
"""

import itertools

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate
from scipy.special import expit, softmax

import lite_core as lite
from lite_core import ops
from lite_core.testing import Arena, Case, guarded, single_op
from lite_core.toolkit.chain import ChainParam
from lite_opencl import chains, tiles
from tests.graphs import floats, graph_of, model_of, ops_of

slow = pytest.mark.slow


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def run(model, context, *inputs):
    with guarded(context):
        return lite.Predictor(model, target=context, strict=True).run(*inputs)


def assert_near(got, want):
    assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())


def convolved(x, weight, strides, pads, groups=1):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads, pads)])
    sources = np.split(padded, groups, 1)
    planes = [correlate(sources[i * groups // len(weight)], w[None], "valid", "direct") for i, w in enumerate(weight)]
    return np.concatenate(planes, 1)[..., :: strides[0], :: strides[1]]


@pytest.mark.parametrize("count", [1, 2, 9, 40])
@pytest.mark.parametrize("axis", [0, 1, 2, 3, -1, -2, -4])
def test_concat_joins_unequal_and_empty_parts(context, rng, axis, count):
    lengths = [3, 0, 4, 1, 8][:count] + rng.integers(0, 5, max(count - 5, 0)).tolist()
    shapes = [[length if i == axis % 4 else size for i, size in enumerate((2, 3, 5, 4))] for length in lengths]
    case = Case(
        lite.ConcatParam(axis), [normal(rng, *s) for s in shapes], lambda *xs: np.concatenate(xs, axis), tolerance=0
    )
    report = Arena(lite.Place("opencl"), context=context).run(case)
    assert report.passed, report


@pytest.mark.parametrize("tile", [pytest.param(t, marks=[slow] * (i > 0)) for i, t in enumerate(tiles.TILES)], ids=str)
def test_each_tile_handles_ragged_edges_groups_and_planes(gpu_like, rng, monkeypatch, tile):
    monkeypatch.setattr(tiles, "choose_tiles", lambda *_: [(tile, 1)])
    for shape, weights, strides, pads, groups in [
        ((2, 40, 9, 8), (36, 40, 1, 1), (1, 1), (0, 0), 1),
        ((2, 3, 7, 9), (5, 3, 5, 2), (2, 1), (1, 2), 1),
        ((1, 36, 3, 5), (14, 18, 3, 3), (1, 2), (1, 1), 2),
        ((1, 32, 4, 3), (8, 16, 3, 3), (1, 1), (1, 1), 2),
    ]:
        x, weight, bias = normal(rng, *shape), normal(rng, *weights), normal(rng, weights[0])
        param = ops.ConvParam(strides=strides, pads_before=pads, pads_after=pads, groups=groups)
        [y] = run(single_op(param, floats(*shape), weight, bias), gpu_like, x)
        assert_near(y, convolved(x, weight, strides, pads, groups) + bias[:, None, None])


@pytest.mark.parametrize("units", [1, 20, 132])
def test_exactly_one_tile_serves_each_size(gpu_like, units):
    tuning = attrs.evolve(gpu_like.device.tuning, units=units)
    for sizes in itertools.product([1, 40, 900, 5000, 10**6], [1, 24, 96, 1000], [4, 96, 4608], [1, 8]):
        assert sum(when for _, when in tiles.choose_tiles(tuning, *sizes, True)) == 1


@pytest.mark.parametrize(
    ("window", "strides"), [(3, (1, 2)), *(pytest.param(k, s, marks=slow) for k, s in [(5, (2, 1)), (7, (2, 2))])]
)
def test_unrolled_depthwise_convolution_minds_the_edges(gpu_like, rng, window, strides):
    x, weight, pads = normal(rng, 2, 8, 6, 11), normal(rng, 8, 1, window, window), (window // 2, window // 2 + 1)
    param = ops.ConvParam(strides=strides, pads_before=pads, pads_after=pads, groups=8)
    [y] = run(single_op(param, floats(*x.shape), weight), gpu_like, x)
    assert_near(y, convolved(x, weight, strides, pads, 8))


def test_weights_may_arrive_at_run_time(context, rng):
    x, weight = normal(rng, 1, 6, 5, 5), normal(rng, 7, 6, 3, 3)
    [y] = run(single_op(ops.ConvParam(), floats(*x.shape), floats(*weight.shape)), context, x, weight)
    assert_near(y, convolved(x, weight, (1, 1), (0, 0)))


def test_float16_layers_and_reductions_are_computed_in_float32(context, rng):
    x, weight = normal(rng, 3, 8).astype(np.float16), normal(rng, 8, 4).astype(np.float16)

    def network(b, x):
        y = b.apply(ops.FcParam(), x, b.constant(weight))
        return b.reduce("sum", y, [1]), b.apply(ops.ArgReduceParam(1, op="arg_max"), y)

    sums, best = run(model_of(network, x=lite.TensorType(np.float16, x.shape)), context, x)
    exact = x.astype(np.float64) @ weight
    assert sums.dtype == np.float16
    assert_allclose(sums, exact.sum(1), atol=1e-2)
    assert_array_equal(best, exact.argmax(1))


EPILOGUES = {
    "residual then relu": (lambda b, y, r, s: b.unary("relu", b.add(r, y)), lambda y, r, s: np.maximum(y + r, 0)),
    "hard swish, scale, shift, residual": (
        lambda b, y, r, s: b.add(b.add(b.mul(b.unary("hard_swish", y), 0.3), 2), r),
        lambda y, r, s: y * np.clip(y + 3, 0, 6) / 6 * 0.3 + 2 + r,
    ),
    "shift for each sample": (lambda b, y, r, s: b.add(y, s), lambda y, r, s: y + s),
    "generated": (lambda b, y, r, s: b.sub(r, b.mul(b.unary("silu", y), s)), lambda y, r, s: r - y * expit(y) * s),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_is_part_of_its_layer_s_launch(gpu_like, rng, name):
    gpu_like.device.tuning = attrs.evolve(gpu_like.device.tuning, tiles_in_local_memory=False)
    build, formula = EPILOGUES[name]
    x, weight, residual, per_sample = (
        normal(rng, 3, 5, 8),
        normal(rng, 8, 6),
        normal(rng, 3, 5, 6),
        normal(rng, 3, 1, 6),
    )
    kinds = {"x": floats("n", 5, 8), "r": floats("n", 5, 6), "s": floats("n", 1, 6)}
    model = model_of(lambda b, x, r, s: build(b, b.apply(ops.FcParam(), x, b.constant(weight)), r, s), **kinds)
    predictor = lite.Predictor(model, target=gpu_like, strict=True)
    assert ops_of(predictor) == ["fused_fc"]
    assert_near(predictor.run(x, residual, per_sample)[0], formula(x @ weight, residual, per_sample))


@pytest.mark.parametrize(("channels", "hidden"), [(40, 6), pytest.param(6, 250, marks=slow)])
def test_channel_scale_upsampling_and_concat_are_one_op(context, rng, channels, hidden):
    w1, w2 = normal(rng, hidden, channels, 1, 1), normal(rng, channels, hidden, 1, 1) / hidden
    twice = [ops.ResizeAxis(2 * size, 1, 0, 2) for size in (9, 16)]

    def network(b, x, other):
        units = b.unary("relu", b.apply(ops.ConvParam(), b.reduce("mean", x, [2, 3], keep_dims=True), b.constant(w1)))
        scale = b.unary("sigmoid", b.apply(ops.ConvParam(), units, b.constant(w2)))
        return b.concat([pooled(b, other), b.apply(ops.ResizeParam("nearest", twice), b.mul(x, scale))], 1)

    def pooled(b, x):
        return b.apply(ops.PoolParam("max", (1, 1)), x)

    x, other = normal(rng, 2, channels, 9, 16) + 1, normal(rng, 2, 4, 18, 32)
    model = model_of(lambda b, x, y: network(b, pooled(b, x), y), x=floats("n", *x.shape[1:]), y=floats("n", 4, 18, 32))
    assert ops_of(lite.Predictor(model, target=context)).count("blend") == 1
    scale = expit(np.maximum(x.mean((2, 3)) @ w1[..., 0, 0].T, 0) @ w2[..., 0, 0].T)[..., None, None]
    assert_near(run(model, context, x, other)[0], np.concatenate([other, (x * scale).repeat(2, 2).repeat(2, 3)], 1))


def test_a_classifier_with_a_wide_hidden_layer_is_not_taken_for_squeeze_and_excite(context, rng):
    x, w1, w2 = normal(rng, 2, 8, 3, 3), normal(rng, 8, 300), normal(rng, 300, 5)

    def network(b, x):
        mean = b.reduce("mean", b.apply(ops.PoolParam("max", (1, 1)), x), [2, 3])
        return b.linear(b.unary("relu", b.linear(mean, b.constant(w1))), b.constant(w2))

    predictor = lite.Predictor(model_of(network, x=floats("n", 8, 3, 3)), target=context, strict=True)
    assert ops_of(predictor)[-3:] == ["reduce_mean", "fused_fc", "fc"]
    assert_near(predictor.run(x)[0], np.maximum(x.mean((2, 3)) @ w1, 0) @ w2)


def test_each_concat_of_a_dense_block_extends_the_last(context, rng):
    def network(b, x):
        parts = [x]
        for _ in range(4):
            parts.append(b.reduce("sum", b.concat(parts, 1), [1], keep_dims=True))
        return b.concat(parts, 1), b.concat(parts[:3], 0)

    x = normal(rng, 3, 1)
    predictor = lite.Predictor(model_of(network, x=floats("n", 1)), target=context, strict=True)
    assert sorted(len(node.inputs) for node in graph_of(predictor).nodes if node.op == "concat") == [2] * 4 + [3]
    across, down = predictor.run(x)
    assert_near(across, x * [1, 1, 2, 4, 8])
    assert_near(down, np.concatenate([x, x, 2 * x]))


def test_a_pools_window_may_hang_over_any_edge_or_miss_the_image(context, rng):
    x = normal(rng, 1, 3, 3, 5)
    for kind, exclusive in [("max", True), ("avg", True), ("avg", False)] * 8:
        window, strides, dilations = (tuple(rng.integers(1, most, 2).tolist()) for most in (6, 4, 4))
        before, after = rng.integers(0, 5, (2, 2)).tolist()
        steps = {"strides": strides, "dilations": dilations, "pads_before": before, "pads_after": after}
        model = single_op(ops.PoolParam(kind, window, overhang=(12, 9), exclusive=exclusive, **steps), floats(*x.shape))
        assert_allclose(run(model, context, x)[0], lite.Predictor(model, target="host").run(x)[0], atol=1e-6)


def test_a_long_sum_is_cut_into_parts_and_a_short_one_is_not(gpu_like, rng):
    model = single_op(ops.ReduceParam([0], op="reduce_mean"), floats("n", 2))
    predictor = lite.Predictor(model, target=gpu_like, strict=True)
    for length in (5, 20001, 300):
        x = normal(rng, length, 2) + 3
        assert_near(predictor.run(x)[0], x.mean(0, np.float64))


def test_attention_rescales_across_blocks_of_keys_and_masks_whole_blocks(context, rng):
    q, k, v = normal(rng, 1, 2, 3, 8), 3 * normal(rng, 1, 2, 530, 8), normal(rng, 1, 2, 530, 70)
    mask = np.where(np.arange(530) < 260, -np.inf, 0).astype(np.float32).reshape(1, 1, 1, -1)
    model = single_op(ops.AttentionParam(0.5), *(floats(*x.shape) for x in (q, k, v, mask)))
    assert_near(run(model, context, q, k, v, mask)[0], softmax(0.5 * q.astype(np.float64) @ k.mT + mask, -1) @ v)


@pytest.mark.parametrize(("declared", "batch"), [("n", 3), (1, 1)])
def test_attention_with_the_sequence_first_needs_no_transpose(context, rng, declared, batch):
    x, w1, w2 = normal(rng, batch, 5, 8), normal(rng, 8, 24) / 3, normal(rng, 8, 8)

    def network(b, x):
        batch, length, _ = x.shape
        qkv = b.linear(b.transpose(x, (1, 0, 2)), b.constant(w1))
        heads = (
            b.transpose(b.reshape(b.narrow(qkv, 2, i, 8), (length, batch, 2, 4)), (1, 2, 0, 3)) for i in (0, 8, 16)
        )
        y = b.transpose(b.apply(ops.AttentionParam(0.5), *heads), (2, 0, 1, 3))
        y = b.linear(b.reshape(y, (length * batch, 8)), b.constant(w2))
        return b.add(x, b.transpose(b.reshape(y, (length, batch, 8)), (1, 0, 2)))

    predictor = lite.Predictor(model_of(network, x=floats(declared, "length", 8)), target=context, strict=True)
    assert [op for op in ops_of(predictor) if op != "reshape"] == ["fc", "strided_attention", "fused_fc"]
    q, k, v = (x @ w1).reshape(batch, 5, 3, 2, 4).transpose(2, 0, 3, 1, 4)
    assert_near(predictor.run(x)[0], x + (softmax(0.5 * q @ k.mT, -1) @ v).swapaxes(1, 2).reshape(x.shape) @ w2)


def test_attention_whose_rows_are_then_masked_still_joins_its_heads_itself(context, rng):
    x, hidden = normal(rng, 2, 3, 5, 4), normal(rng, 2, 1, 5, 1) > 0

    def network(b, x, hidden):
        return b.transpose(b.where(hidden, 0, b.apply(ops.AttentionParam(0.5), x, x, x)), (0, 2, 1, 3))

    model = model_of(network, x=floats(*x.shape), hidden=lite.TensorType(bool, hidden.shape))
    predictor = lite.Predictor(model, target=context, strict=True)
    assert "transpose" not in ops_of(predictor)
    assert_near(predictor.run(x, hidden)[0], np.where(hidden, 0, softmax(0.5 * x @ x.mT, -1) @ x).swapaxes(1, 2))


def test_matmul_broadcasts_more_batch_axes_than_its_kernel_has(context, rng):
    x, y = normal(rng, 2, 1, 2, 1, 3, 5), normal(rng, 1, 3, 1, 2, 5, 6)
    assert_near(run(single_op(ops.MatmulParam(), floats(*x.shape), floats(*y.shape)), context, x, y)[0], x @ y)


def test_a_generated_chain_broadcasts_and_mixes_types(gpu_like, rng):
    def network(b, x, row, column, count):
        wide = b.add(b.mul(b.unary("tanh", x), row), b.mul(column, 1.5))
        return wide, b.where(b.binary("less_than", count, 2), b.cast(count, np.float32), x)

    x, row, column, count = normal(rng, 3, 5, 8), normal(rng, 8), normal(rng, 5, 1), rng.integers(-3, 6, (3, 1, 8))
    kinds = {name: lite.TensorType(a.dtype, a.shape) for name, a in zip("abcd", (x, row, column, count))}
    wide, mixed = run(model_of(network, **kinds), gpu_like, x, row, column, count)
    assert_near(wide, np.tanh(x) * row + column * 1.5)
    assert_array_equal(mixed, np.where(count < 2, count, x))


def corner_values(dtype, result):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, 2, 7, 31, 64, *([-1, -7] if limits.min else [])], dtype)
    if result.kind in "iu":  # what does not fit has no meaning
        return np.array([0, 0.9, 1.5, 100, *([-2.5] if result.kind == "i" else [])], dtype)
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.max, limits.min, np.inf, -np.inf, np.nan]
    return np.array([0, 0.5, -0.5, 1, -1, 2.5, -7, 30, 88, -100, 1e4, *ends], dtype)


@pytest.mark.parametrize(
    "name",
    [
        "float32",
        "int64",
        *(pytest.param(n, marks=slow) for n in ("bool", "float16", "int8", "int32", "uint8", "uint64")),
    ],
)
def test_every_elementwise_op_agrees_with_numpy_on_corner_values(context, name):
    dtype, wrong = np.dtype(name), []
    others = [np.dtype(other) for other in ("float32", "int32", "bool")]
    steps = [chain for chain in chains.single_steps([*dict.fromkeys([dtype, *others])]) if chain.inputs[-1] == dtype]
    steps = [chain for chain in steps if chain.steps[0].op != "clip"]  # its bounds are constants
    inputs = [[x.ravel() for x in np.meshgrid(*(corner_values(d, c.dtype) for d in c.inputs))] for c in steps]
    everything = [x for own in inputs for x in own]

    def network(b, *values):
        rest = iter(values)
        return tuple(b.apply(ChainParam(chain), *itertools.islice(rest, len(chain.inputs))) for chain in steps)

    model = model_of(network, **{f"x{i}": lite.TensorType(x.dtype, x.shape) for i, x in enumerate(everything)})
    expected = lite.Predictor(model, target="host").run(*everything)
    for chain, got, want in zip(steps, run(model, context, *everything), expected, strict=True):
        tolerance = {"float32": 1e-5, "float16": 2e-3}.get(want.dtype.name)
        agree = np.isclose(got, want, tolerance, tolerance / 10, equal_nan=True) if tolerance else got == want
        wrong += [(chain.steps[0].op, got[~agree], want[~agree])] * (not agree.all())
    assert wrong == []
