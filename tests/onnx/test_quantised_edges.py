"""Quantised models at their edges: ties, values that are not numbers, control flow, and second variants."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import assert_matches, check, parsed, reference_session, saved

STATIC = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear(w, ws)  m = MatMul(d, v)"
DYNAMIC = """q, qs, qz = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, qz)  c = Cast<to = 1>(i)
             t = Mul(qs, ws)  m = Mul(c, t)"""


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def layer_weights(rng, dtype=np.int8):
    weight = rng.integers(max(ml_dtypes.iinfo(dtype).min, -60), min(ml_dtypes.iinfo(dtype).max, 60), (160, 160))
    return {"w": weight.astype(dtype), "ws": floats(rng, 160) / 400, "s": np.float32(0.0213), "z": np.uint8(120)}


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize("before", ["Identity", "Neg"])
def test_nan_is_quantised_to_the_least_integer_and_infinity_saturates(tmp_path, sweep_target, dtype, before):
    graph = f"(float[n] x) => ({dtype} y) {{ v = {before}(x)  y = QuantizeLinear(v, s, z) }}"
    path = saved(parsed(graph, s=np.float32(0.02), z=np.array(7, dtype)), tmp_path)
    x = np.tile(np.array([np.nan, np.inf, -np.inf, 3e38, -1e20, 0.3], np.float32), 16)
    check(path, [x], target=sweep_target, strict=True)


@pytest.mark.parametrize("zero_point", [127, 128])
@pytest.mark.parametrize("operands", ["x, s, z, one, step, zero", "one, step, zero, x, s, z"])
def test_a_sum_with_a_number_breaks_its_ties_as_onnx_runtime_does(tmp_path, sweep_target, zero_point, operands):
    """As in GELU, where 1 is added to an error function that is quantised in steps of 2 / 255."""
    graph = f"(uint8[n] x) => (uint8 y) {{ y = com.microsoft.QLinearAdd({operands}, s, zero) }}"
    scales = {"s": np.float32(2 / 255), "step": np.float32(1 / 255)}
    integers = {"z": np.uint8(zero_point), "one": np.uint8(255), "zero": np.uint8(0)}
    path = saved(parsed(graph, domains=["com.microsoft"], **scales, **integers), tmp_path)
    check(path, [np.arange(256, dtype=np.uint8)], target=sweep_target, strict=True)


@pytest.mark.parametrize("steps", [256, 255, 300.9])
def test_softmax_has_a_whole_number_of_steps_as_in_onnx_runtime(tmp_path, rng, sweep_target, steps):
    graph = "(uint8[n,4] x) => (uint8 y) { y = com.microsoft.QLinearSoftmax<opset = 13>(x, s, z, step, z) }"
    model = parsed(graph, domains=["com.microsoft"], s=np.float32(0.013), step=np.float32(1 / steps), z=np.uint8(0))
    check(saved(model, tmp_path), [rng.integers(0, 256, (30, 4), np.uint8)], target=sweep_target, strict=True)


def test_a_huge_scale_of_a_residual_does_not_swallow_the_other_term(tmp_path):
    graph = """(uint8[n,16] p, uint8[n,16] q) => (uint8 y) {
        a = DequantizeLinear(p, s, z)  b = DequantizeLinear(q, huge, z)  t = Add(a, b)  y = QuantizeLinear(t, s, z)
    }"""
    path = saved(parsed(graph, s=np.float32(0.02), huge=np.float32(1e25), z=np.uint8(120)), tmp_path)
    check(path, [np.arange(256, dtype=np.uint8).reshape(16, 16), np.full((16, 16), 120, np.uint8)], strict=True)


@pytest.mark.parametrize(
    "pool",
    [
        "y = MaxPool<{}>(x)",
        "d = DequantizeLinear(x, s)  p = MaxPool<{}>(d)  y = QuantizeLinear(p, s)",
    ],
    ids=["QOperator", "QDQ"],
)
@pytest.mark.parametrize("window", ["ceil_mode = 1", "ceil_mode = 0", "dilations = [2, 2], pads = [1, 1, 1, 1]"])
def test_a_max_pool_of_open_sizes_stays_on_bytes(tmp_path, rng, pool, window):
    body = pool.format(f"kernel_shape = [3, 3], strides = [2, 2], {window}")
    path = saved(parsed(f"(uint8[n,8,h,w] x) => (uint8 y) {{ {body} }}", s=np.float32(0.02)), tmp_path)
    images = ([rng.integers(0, 256, (2, 8, *size), np.uint8)] for size in [(8, 9), (3, 4), (13, 6)])
    predictor = check(path, *images, strict=True)
    assert [placed.precision for placed in predictor.placement if placed.op != "transpose"] == ["int8"]


@pytest.mark.parametrize("layer", [STATIC, DYNAMIC], ids=["static", "dynamic"])
def test_quantised_layers_in_a_branch_in_a_loop(tmp_path, rng, layer):
    graph = f"""(float[n,160] first, bool taken) => (float y) <int64 trips = {{2}}> {{
        y = Loop(trips, , first) <body = step(int64 j, bool on, float[?,160] x) => (bool next, float[?,160] r) {{
            r = If(taken) <then_branch = a() => (float m) {{ {layer} }},
                           else_branch = b() => (float e) {{ e = Neg(x) }}>
            next = Identity(on)
        }}>
    }}"""
    path = saved(parsed(graph, **layer_weights(rng)), tmp_path)
    check(path, *([floats(rng, rows, 160), np.array(taken)] for rows, taken in [(3, True), (2, False), (1, True)]))


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [(STATIC, np.int8), (STATIC, ml_dtypes.int4), (DYNAMIC, np.uint8)],
    ids=["int8", "int4", "uint8"],
)
def test_packed_weights_are_restored_for_another_variant_and_for_a_pickle(tmp_path, rng, layer, dtype):
    graph = f"(float[a,b,160] rows) => (float m) {{ x = Squeeze(rows)  {layer} }}"
    path = saved(parsed(graph, **layer_weights(rng, dtype)), tmp_path)
    predictor, session = lite.load(path), reference_session(path)
    for shape in [(2, 3), (1, 3), (1, 1), (0, 2)]:
        assert_matches(predictor, session, [floats(rng, *shape, 160)])
    assert_matches(pickle.loads(pickle.dumps(predictor)), session, [floats(rng, 2, 1, 160)])
