"""Correct rounding, which matters before a floor or a comparison, and values at the ends of float32's range."""

import types

import attrs
import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from lite_core.toolkit.chain import Chain, Literal, Step
from lite_core.toolkit.fusion import FusedParam
from lite_opencl.compiler import Compiler
from lite_opencl.epilogues import fuse_epilogue
from lite_opencl.templates import read_source
from tests.graphs import floats, model_of

f32 = np.float32
FLOAT32 = np.dtype(f32)
ENDS = f32([0, -0.0, 1, -1, 1e-45, 1e-38, 2.0**-126, 3.4028235e38, -3.4028235e38, np.inf, -np.inf, np.nan])


@pytest.fixture(params=["context", pytest.param("gpu_like", marks=pytest.mark.slow)])
def either(request):
    """The kernels that this device picks, and those of a GPU."""
    return request.getfixturevalue(request.param)


def run(function, context, *inputs):
    model = model_of(function, **{f"x{i}": lite.TensorType(x.dtype, x.shape) for i, x in enumerate(inputs)})
    return lite.Predictor(model, target=context, strict=True).run(*inputs)


def assert_same_bits(got, want):
    assert_array_equal(got, want)
    assert_array_equal(np.signbit(got[got == got]), np.signbit(want[got == got]))


PROBE = """
kernel void run(global const float *a, global const float *b, global float *out) {
    const int i = get_global_id(0);
    out[2 * i] = divide(a[i], b[i]);
    out[2 * i + 1] = square_root(a[i]);
}
"""


@pytest.mark.parametrize("ulps", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (-3, 3))])
def test_division_and_square_root_are_exact_on_a_device_whose_own_are_not(context, rng, ulps):
    source = read_source("arithmetic")
    for estimate in ("(float)top / bottom", "sqrt((float)square)"):
        assert estimate in source
        source = source.replace(estimate, f"as_float(as_int({estimate}) + {ulps})")
    whole, divisors = rng.integers(1, 4096, (2, 1000))
    anywhere = rng.standard_normal((2, 3000)) * 10.0 ** rng.integers(-18, 18, (2, 3000))
    a, b = np.hstack(
        [[whole * divisors, divisors], [whole**2, whole], anywhere, np.reshape(np.meshgrid(ENDS, ENDS), (2, -1))]
    ).astype(f32)
    queue, got = context.device.queue, np.empty((len(a), 2), f32)
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for x in (a, b, got)]
    cl.Program(queue.context, source + PROBE).build(["-w"]).run(queue, a.shape, None, *buffers)
    cl.enqueue_copy(queue, got, buffers[2])
    with np.errstate(all="ignore"):
        want = np.stack([a / b, np.sqrt(a)], 1)
    is_denormal = np.abs(want) < 2.0**-126  # these are rounded twice
    assert_same_bits(got[~is_denormal], want[~is_denormal])
    assert_allclose(got[is_denormal], want[is_denormal], rtol=0, atol=2.0**-149)


@pytest.fixture(params=[True, pytest.param(False, marks=pytest.mark.slow)], ids=["as it is", "no exact division"])
def any_division(request, either, monkeypatch):
    """Also as a device that lacks the build option for exact division."""
    if not request.param:
        monkeypatch.setattr(cl.device_fp_config, "CORRECTLY_ROUNDED_DIVIDE_SQRT", 0)
        compiler = either.device.compiler = Compiler(either.device.queue.device)
        compiler.context = either.device.queue.context
    return either


def test_whole_quotients_roots_and_powers_are_whole(any_division):
    n = np.arange(1, 201, dtype=f32)

    def network(b, n, multiples, squares, three):
        results = (
            b.div(multiples, 41),
            b.div(squares, n),
            b.binary("elementwise_floordiv", squares, n),
            b.unary("sqrt", squares),
            b.binary("elementwise_pow", n, three),
        )
        return tuple(b.cast(y, np.int32) for y in results)

    *plain, cubes = run(network, any_division, n, 41 * n, n * n, f32([3]))
    assert_array_equal(plain, [n] * 4)
    assert_array_equal(cubes[:64], n[:64] ** 3)


def test_the_mean_of_equal_whole_numbers_is_that_number(any_division):
    def network(b, x):
        return b.reduce("mean", x, [2]), b.apply(ops.PoolParam("avg", (41, 1)), x)

    n = np.arange(1, 41, dtype=f32).reshape(1, 4, 1, 10)
    for y in run(network, any_division, n.repeat(41, 2)):
        assert_array_equal(y.ravel(), n.ravel())


def test_a_product_is_rounded_before_it_is_added(either, rng):
    x = rng.standard_normal(64, f32)
    [y] = run(lambda b, x, same: b.unary("sqrt", b.sub(b.mul(x, x), b.mul(same, same))), either, x, x)
    assert not y.any()


def test_denormal_guards_hold(either):
    def network(b, x, scores):
        weights = b.apply(ops.SoftmaxParam(), scores)
        return b.div(x, b.add(x, 1e-38)), b.unary("log", b.clip(x, 1e-40, None)), b.unary("log", weights)

    got = run(network, either, f32([0, 1]), f32([0, -90]))
    assert_allclose(got, [[0, 1], [np.log(1e-40), 0], [0, -90]], atol=1e-2)


def test_a_device_without_denormals_refuses_a_guard_that_it_would_lose(context):
    context.device.keeps_denormals = False
    for guard in (lambda b, x: b.add(x, 1e-38), lambda b, x: b.clip(x, 1e-40, None)):
        with pytest.raises(lite.TargetError, match=r'denormal constant 1e-(38|40).*"cpu"'):
            run(guard, context, f32([0]))
    assert run(lambda b, x: b.add(x, 2e-38), context, f32([0]))[0] == f32(2e-38)


@pytest.mark.parametrize(("offset", "spread"), [(1e6, 1), (-1e4, 1e-2), (0, 1e-20), (3, 0)])
def test_a_layer_norm_does_not_cancel(context, rng, offset, spread):
    x = (offset + spread * rng.standard_normal((3, 41))).astype(f32)
    centred = x - x.mean(1, np.float64, keepdims=True)
    [y] = run(lambda b, x: b.apply(ops.LayerNormParam(1e-12, op="layer_norm"), x), context, x)
    assert_allclose(y, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-12), atol=1e-4)


def test_a_layer_norm_whose_variance_overflows_stays_within_bounds(context, rng):
    x = rng.standard_normal((8, 41), f32) * f32(1e35)
    [y] = run(lambda b, x: b.apply(ops.LayerNormParam(op="layer_norm"), x), context, x)
    assert np.abs(y).max() <= np.sqrt(41)


ADD, SUB, MUL = "elementwise_add", "elementwise_sub", "elementwise_mul"
ACTIVATIONS = [
    [(MUL, 0.1), (SUB, 0.3), ("relu",), (MUL, -2), (ADD, 1e8)],
    [(MUL, 0.1), (SUB, 0.3)],
    [(MUL, -2)],
    [("hard_swish",)],
    [("clip", 2, 1)],
]
NEAR_MISSES = [
    [(ADD, 1e8), (SUB, 1e8)],
    [(MUL, 1e30), (MUL, 1e-30)],
    [(MUL, 1e-30), (MUL, 1e-30)],
    [(ADD, 1), (MUL, 3)],
    [(MUL, 3), ("clip", -np.inf, np.inf), ("relu",)],
    [("relu",), ("clip", -1, 1)],
    [(MUL, 0.125), ("hard_swish",)],
    [("elementwise_div", 41)],
    [(ADD, np.inf)],
]


@pytest.mark.parametrize("steps", ACTIVATIONS + NEAR_MISSES, ids=str)
def test_an_epilogue_gives_what_its_ops_give_one_by_one(either, steps):
    chain = Chain(
        (FLOAT32,),
        tuple(
            Step(op, (i, *(Literal(float(f32(c)), FLOAT32) for c in constants)), FLOAT32)
            for i, (op, *constants) in enumerate(steps)
        ),
    )
    epilogue = types.SimpleNamespace(chain=chain, operands=[], kinds=[])
    assert (fuse_epilogue(epilogue, (), may_generate=False) is not None) == (steps in ACTIVATIONS)

    x = f32([[0, 1, 3, -3, -7, 41, 82, 1e10, 1e-20, 3e38, np.inf, -np.inf, np.nan]]).T
    either.device.tuning = attrs.evolve(either.device.tuning, tiles_in_local_memory=False)
    model = single_op(FusedParam(ops.FcParam(), chain, op="fused_fc"), floats(*x.shape), f32([[1]]))
    [y] = lite.Predictor(model, target=either, strict=True).run(x)
    with np.errstate(all="ignore"):
        want = chain.reference(x.astype(np.float64) if ("hard_swish",) in steps else x)
    if ("hard_swish",) in steps:
        assert_allclose(y, want, rtol=1e-6)
    else:
        assert_same_bits(y, want)
