"""Products and embeddings whose weights stay packed, on each instruction set. ONNX Runtime and NumPy are the judges."""

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.cpu.checks import assert_matches_host, normal, run
from tests.onnx.graphs import assert_matches, parsed, reference_session, saved

ROW_COUNTS = (1, 4, 7, 37)  # straight through the packed words, and every tile of a widened panel


def packed_rows(rng, packing, count, length, zero_points=np.uint8, dtype=np.uint8):
    """Weights, scales and zero points. The last are one for all if `zero_points` is a number."""
    blocks = (count, packing.blocks(length))
    values = rng.integers(0, 256, (count, -(-length * packing.bits // 8)), np.uint8).view(dtype)
    scales = normal(rng, *blocks) / (1 << packing.bits) / np.float32(length**0.5)
    if not isinstance(zero_points, type):
        return values, scales, np.full((1, 1), zero_points, dtype)
    offsets = rng.uniform(0, 1 << packing.bits, blocks) - 128 * (dtype == np.int8)
    return np.asfortranarray(values), scales, offsets.astype(zero_points)


def product(packing, length, weights, quantises=False):
    x = lite.TensorType(np.float32, ("rows", length))
    return single_op(ops.QuantisedFcParam(packing, quantises), x, *weights)


def rounded_by_block(x, block_size):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block_size)]).reshape(len(x), -1, block_size)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    return (np.rint(blocks * (127 / peaks)) * (peaks / 127)).reshape(len(x), -1)[:, : x.shape[1]]


def assert_multiplies(predictor, packing, weights, x, seen=None):
    expected = (x if seen is None else seen) @ packing.real_values(*weights, x.shape[1]).T.astype(np.float64)
    np.testing.assert_allclose(predictor.run(x)[0], expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def kernels_of(predictor):
    return [(each.kernel, each.precision) for each in predictor.placement]


@pytest.mark.parametrize(
    ("bits", "block_size", "length", "zero_points", "dtype"),
    [
        (4, 32, 300, 8, np.uint8),
        (4, 24, 290, np.uint8, np.uint8),
        (4, 256, 257, np.float32, np.uint8),
        (4, 0, 291, np.int32, np.uint8),
        (2, 96, 200, np.uint8, np.uint8),
        (8, 0, 301, np.int8, np.int8),
        (8, 4, 9, np.float32, np.int8),
        (8, 64, 1, 128, np.uint8),
    ],
)
def test_a_float_input_is_multiplied_in_float32(cpu, rng, bits, block_size, length, zero_points, dtype):
    packing = ops.BlockFormat(bits, block_size)
    weights = packed_rows(rng, packing, 83, length, zero_points, dtype)
    predictor = lite.Predictor(product(packing, length, weights), target=cpu(), strict=True)
    assert kernels_of(predictor) == [("PackedProduct", "float32")]
    for rows in ROW_COUNTS:
        assert_multiplies(predictor, packing, weights, normal(rng, rows, length))


@pytest.mark.extensions
@pytest.mark.parametrize(
    ("bits", "block_size", "length", "zero_points", "dtype"),
    [
        (4, 32, 300, 8, np.uint8),
        (4, 16, 272, np.uint8, np.uint8),
        (4, 256, 513, np.uint8, np.uint8),
        (4, 128, 20, 8, np.uint8),
        (2, 64, 290, np.uint8, np.uint8),
        (8, 32, 280, np.uint8, np.uint8),
        (8, 256, 256, np.int8, np.int8),
    ],
)
def test_an_input_that_may_be_quantised_is_rounded_by_block(cpu, rng, bits, block_size, length, zero_points, dtype):
    packing = ops.BlockFormat(bits, block_size)
    weights = packed_rows(rng, packing, 83, length, zero_points, dtype)
    predictor = lite.Predictor(product(packing, length, weights, True), target=cpu(), strict=True)
    assert kernels_of(predictor) == [("PackedProduct", "int8")]
    for rows in ROW_COUNTS:
        x = normal(rng, rows, length)
        assert_multiplies(predictor, packing, weights, x, rounded_by_block(x, block_size))


@pytest.mark.extensions
@pytest.mark.parametrize("bits", [4, 8])
def test_extreme_integers_do_not_saturate(cpu, rng, bits):
    packing = ops.BlockFormat(bits, 256)
    weights = np.full((5, 32 * bits), 255, np.uint8), normal(rng, 5, 1), np.zeros((1, 1), np.uint8)
    predictor = lite.Predictor(product(packing, 256, weights, True), target=cpu(), strict=True)
    for rows in (2, 40):
        assert_multiplies(predictor, packing, weights, np.resize(np.float32([[127], [-127]]), (rows, 1)).repeat(256, 1))


@pytest.mark.parametrize("rows", [2, 40])
def test_every_bit_of_a_float_input_counts(cpu, rng, rows):
    packing, x = ops.BlockFormat(8, 32), np.ldexp(normal(rng, rows, 64), rng.integers(-90, 90, (rows, 64)))
    weights = np.eye(64, dtype=np.uint8) + 200, np.ones((64, 2), np.float32), np.full((1, 1), 200, np.uint8)
    x[0], x[0, 0] = 0, np.inf
    [y] = run(product(packing, 64, weights), cpu(), x)
    np.testing.assert_array_equal(y[1:], x[1:])
    assert y[0, 0] == np.inf


@pytest.mark.parametrize("quantises", [False, True])
@pytest.mark.parametrize("rows", [2, 40])
def test_a_nan_spoils_only_its_own_row_and_zeros_give_zeros(cpu, rng, quantises, rows):
    packing, x = ops.BlockFormat(4, 32), np.zeros((rows, 70), np.float32)
    x[1, 40] = np.nan
    [y] = run(product(packing, 70, packed_rows(rng, packing, 9, 70), quantises), cpu(), x)
    assert np.isnan(y[1]).all() and not np.delete(y, 1, 0).any()


@pytest.mark.parametrize("quantises", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(1, 700), (7, 700), (601, 70)])
def test_threads_do_not_change_the_results(cpu, rng, quantises, rows, columns):
    packing, x = ops.BlockFormat(4, 32), normal(rng, rows, 280)
    model = product(packing, 280, packed_rows(rng, packing, columns, 280), quantises)
    np.testing.assert_array_equal(run(model, cpu(1), x), run(model, cpu(5), x))


def n_bits(name, x, depth, columns, bits=4, block_size=32, level=0):
    settings = f"K={depth}, N={columns}, bits={bits}, block_size={block_size}, accuracy_level={level}"
    return f"{name} = com.microsoft.MatMulNBits<{settings}>({x})"


def onnx_file(folder, graph, **weights):
    return saved(parsed(graph, domains=["com.microsoft"], **weights), folder)


@pytest.mark.parametrize(("bits", "level"), [(4, 0), (4, 4), (8, 0), (8, 4)])
def test_a_layer_and_its_epilogue_are_one_kernel_with_onnx_runtimes_results(cpu, tmp_path, rng, bits, level):
    packing = ops.BlockFormat(bits, 32)
    values, scales, zeros = packed_rows(rng, packing, 300, 128)
    layer = n_bits("h", "x, w, s, z, , bias", 128, 300, bits, level=level)
    weights = {"w": values.reshape(300, 4, -1), "s": scales, "z": packing.packed(zeros), "bias": normal(rng, 300)}
    body = f"{layer}  gate = Sigmoid(h)  gated = Mul(gate, h)  y = Add(gated, r)"
    path = onnx_file(tmp_path, f"(float[2,n,128] x, float[2,m,300] r) => (float y) {{ {body} }}", **weights)
    predictor, session = lite.load(path, target=cpu(), strict=True), reference_session(path)
    assert kernels_of(predictor) == [("PackedProduct", "int8" if level else "float32")]
    for n, m in [(1, 1), (9, 9), (1, 3), (3, 1)]:
        assert_matches(predictor, session, [normal(rng, 2, n, 128), normal(rng, 2, m, 300)])


@pytest.mark.parametrize("quant_type", [0, 1])
def test_a_codebook_gives_onnx_runtimes_results(cpu, tmp_path, rng, quant_type):
    weights = {"w": rng.integers(0, 256, 35 * 48, np.uint8), "s": normal(rng, 53)}
    layer = f"y = com.microsoft.MatMulBnb4<K=96, N=35, block_size=64, quant_type={quant_type}>(x, w, s)"
    path = onnx_file(tmp_path, f"(float[n,96] x) => (float y) {{ {layer} }}", **weights)
    predictor, session = lite.load(path, target=cpu(), strict=True), reference_session(path)
    assert kernels_of(predictor)[-1] == ("PackedProduct", "float32")
    for rows in (1, 5):
        assert_matches(predictor, session, [normal(rng, rows, 96)])


def test_blocks_that_split_a_word_run_as_floats(cpu, rng):
    packing = ops.BlockFormat(4, 6)
    assert_matches_host(product(packing, 20, packed_rows(rng, packing, 7, 20)), cpu(), normal(rng, 3, 20))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zeros", ["", ", z"])
def test_a_table_that_is_tied_to_a_product_is_held_once(cpu, tmp_path, rng, bits, zeros):
    packing = ops.BlockFormat(bits, 32)
    values, scales, offsets = packed_rows(rng, packing, 1000, 128)
    weights = {"w": values.reshape(1000, 4, -1), "s": scales, "z": packing.packed(offsets), "shape": [1000, -1]}
    lookup = f"h = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(table, ids, s{zeros})"
    body = f"table = Reshape(w, shape)  {lookup}  {n_bits('y', f'h, w, s{zeros}', 128, 1000, bits)}"
    path = onnx_file(tmp_path, f"(int64[n] ids) => (float h, float y) {{ {body} }}", **weights)
    predictor = lite.load(path, target=cpu(), strict=True)
    assert_matches(predictor, reference_session(path), [np.int64([0, 999, -1, 17])])
    assert ("PackedGather", "float32") in kernels_of(predictor)
    assert predictor.memory.weights < 1.1 * (values.nbytes + scales.nbytes + offsets.nbytes)


def test_a_row_outside_a_packed_table_is_refused(cpu, tmp_path, rng):
    values, scales, zeros = packed_rows(rng, ops.BlockFormat(), 21, 10, np.int8, np.int8)
    body = "table = DequantizeLinear<axis=0>(w, s, z)  y = Gather(table, ids)"
    path = onnx_file(tmp_path, f"(int32[n] ids) => (float y) {{ {body} }}", w=values, s=scales[:, 0], z=zeros[:, 0])
    predictor = lite.load(path, target=cpu(), strict=True)
    assert kernels_of(predictor) == [("PackedGather", "float32")]
    assert_matches(predictor, reference_session(path), [np.int32([20, -21, 3])])
    with pytest.raises(lite.InputError, match="index 21 is out of range for an axis of 21"):
        predictor.run(np.int32([21]))
