"""The operators of com.microsoft across their attributes and optional inputs. ONNX Runtime is the judge."""

import itertools

import numpy as np
import onnx
import pytest

import lite_core as lite
from tests.onnx.graphs import reference_session, saved
from tests.onnx.nodes import Weight, check_node, floats, node_model

FLOAT = onnx.TensorProto.FLOAT


def octets(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def nibbles(rng, shape, kind):
    return Weight(onnx.helper.make_tensor("", kind, shape, octets(rng, -(-np.prod(shape) // 2)).tobytes(), raw=True))


def quantised(scale, zero=3):
    return Weight(np.float32(scale)), Weight(np.uint8(zero))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "mask", [[3, 2, 1, 0], [3, 2, 0, 3, 6, 0, 3, 6], [[1], [1]]], ids=["starts", "totals", "spread"]
)
def test_attention_masks(tmp_path, rng, mask, causal):
    inputs = [floats(rng, 2, 3, 8), Weight(floats(rng, 8, 24) / 3), Weight(floats(rng, 24)), np.int32(mask)]
    settings = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -3.0, "rotary_embedding_dim": 0}
    check_node(tmp_path, "ms.Attention", inputs, **settings)


def test_quantised_attention(tmp_path, rng):
    weights = map(
        Weight, (rng.integers(-64, 64, (8, 24), np.int8), floats(rng, 24), np.float32(0.01), floats(rng, 24) / 99)
    )
    check_node(
        tmp_path, "ms.QAttention", [octets(rng, 2, 3, 8), *weights, np.int32([3, 2]), np.uint8(120)], num_heads=2
    )


@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (3, 5), (5, 3)])
def test_causal_multi_head_attention_with_its_scores(tmp_path, rng, queries, keys):
    inputs = [floats(rng, 2, queries, 8), *floats(rng, 2, 2, keys, 8)]
    check_node(tmp_path, "ms.MultiHeadAttention", inputs, [FLOAT] * 4, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("count", [2, 3])
def test_packed_multi_head_attention_is_the_unpacked(tmp_path, rng, count):
    parts, bias = floats(rng, 3, 2, 5, 8), Weight(floats(rng, 24))
    model, feed = node_model("ms.MultiHeadAttention", [*parts, bias], num_heads=2)
    [expected] = reference_session(saved(model, tmp_path)).run(None, feed)
    packed = np.stack(parts[-count:].reshape(count, 2, 5, 2, 4), 3)
    inputs = [packed, None, None] if count == 3 else [parts[0], packed, None]
    model, feed = node_model("ms.MultiHeadAttention", [*inputs, bias], num_heads=2)
    np.testing.assert_allclose(lite.load(saved(model, tmp_path)).run(feed)[0], expected, atol=1e-5)


def grouped(rng, count, room, lengths, **given):
    """The inputs of GroupQueryAttention, for four heads that share two."""
    batch = len(lengths)
    new = [floats(rng, batch, count, width) for width in (64, 32, 32)]
    names = ["cos", "sin", "positions", "bias", "sink", "k_scale", "v_scale", "q_norm", "k_norm", "real_queries"]
    sizes = [np.int32(lengths) - 1, np.int32(max(lengths))]
    return [*new, *floats(rng, 2, batch, 2, room, 16), *sizes, *map(given.get, names)]


HEADS = {"num_heads": 4, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("count", "room", "lengths"), [(4, 0, [4, 2]), (1, 5, [6, 3]), (3, 4, [7])], ids=["prompt", "step", "chunk"]
)
@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        ("", {"causal": 0, "k_quant_type": "NONE", "v_quant_type": "NONE", "qk_norm_epsilon": 1e-6}),
        ("", {"smooth_softmax": 1}),
        ("bias", {"local_window_size": 2}),
        ("sink", {"softcap": 2.0}),
        ("positions", {"do_rotary": 1}),
        ("bias", {"qk_output": 1}),
        ("bias", {"qk_output": 2, "softcap": 2.0}),
    ],
)
def test_group_query_attention(tmp_path, rng, extra, settings, count, room, lengths):
    tables = {name: Weight(floats(rng, 32, 8)) for name in ("cos", "sin")}
    given = {
        "sink": {"sink": floats(rng, 4)},
        "positions": {"positions": rng.integers(0, 20, (len(lengths), count)), **tables},
        "bias": {"bias": floats(rng, 1, 4, count, max(lengths))},
    }
    inputs = grouped(rng, count, room, lengths, **given.get(extra, {}))
    check_node(tmp_path, "ms.GroupQueryAttention", inputs, 3 + ("qk_output" in settings), **HEADS, **settings)


def test_a_nan_key_does_not_reach_earlier_queries(tmp_path, rng, target):
    inputs = grouped(rng, 4, 0, [4, 4])
    inputs[1][0, -1] = np.nan
    check_node(tmp_path, "ms.GroupQueryAttention", inputs, 3, target=target, **HEADS)


def compared_rows(folder, ours, theirs):
    """The first result of GroupQueryAttention on Lite for some inputs, and on ONNX Runtime for others."""
    model, feed = node_model("ms.GroupQueryAttention", theirs, 3, **HEADS)
    expected = reference_session(saved(model, folder)).run(None, feed)[0]
    model, feed = node_model("ms.GroupQueryAttention", ours, 3, **HEADS)
    return lite.load(saved(model, folder), strict=True).run(feed)[0], expected


def test_group_query_attention_over_padded_chunks(tmp_path, rng):
    inputs = grouped(rng, 3, 8, [7, 4], real_queries=np.int32([3, 1]))
    inputs[1][1, 1:] = inputs[2][1, 1:] = np.nan
    actual, expected = compared_rows(tmp_path, inputs, inputs)
    is_real = np.arange(3) < [[3], [1]]
    np.testing.assert_allclose(actual[is_real], expected[is_real], atol=1e-5, equal_nan=False)


def test_group_query_attention_normalises_queries_and_keys(tmp_path, rng):
    scales = floats(rng, 2, 16)
    ours = grouped(rng, 3, 0, [3], q_norm=Weight(scales[0]), k_norm=Weight(scales[1]))
    heads = [x.reshape(1, 3, -1, 16) for x in ours[:2]]
    normalised = [x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-6) * scale for x, scale in zip(heads, scales)]
    np.testing.assert_allclose(
        *compared_rows(tmp_path, ours, [*(x.reshape(1, 3, -1) for x in normalised), *ours[2:7]]), atol=1e-5
    )


@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_statistics_of_a_skip_norm(tmp_path, rng, operator):
    check_node(
        tmp_path, f"ms.{operator}", [floats(rng, 2, 3, 8), floats(rng, 3, 8), *map(Weight, floats(rng, 2, 8))], 4
    )


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)), ids=str)
def test_fused_matmul_transposes(tmp_path, rng, flags):
    settings = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags))
    check_node(tmp_path, "ms.FusedMatMul", list(floats(rng, 2, 3, 3, 3, 3)), alpha=0.5, **settings)


@pytest.mark.parametrize("activation", ["Selu", "Celu", "ScaledTanh", "ParametricSoftplus", "ThresholdedRelu"])
def test_fused_gemm_activations(tmp_path, rng, activation):
    settings = {"activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 1.2}
    check_node(
        tmp_path, "ms.FusedGemm", [floats(rng, 3, 4), Weight(floats(rng, 4, 5))], activation=activation, **settings
    )


@pytest.mark.parametrize("settings", [{"strides": [2, 3], "output_padding": [1, 0]}, {"auto_pad": "VALID"}], ids=str)
def test_a_transposed_convolution_with_pads_from_data(tmp_path, rng, target, settings):
    inputs = [floats(rng, 1, 2, 4, 4), Weight(floats(rng, 2, 3, 3, 3)), [1, 0, 2, 1], Weight(floats(rng, 3))]
    check_node(tmp_path, "ms.ConvTransposeWithDynamicPads", inputs, target=target, **settings)


@pytest.mark.parametrize("form", ["prepacked", "uneven g_idx", "shuffled g_idx", "empty"])
def test_matmul_n_bits(tmp_path, rng, form):
    blocks = {"uneven g_idx": rng.integers(0, 3, 40), "shuffled g_idx": rng.permutation(40) // 16}
    groups = Weight(np.int32(blocks[form])) if form in blocks else None
    packed, scales = Weight(octets(rng, 5, 3 * (form != "empty"), 8)), Weight(floats(rng, 5, 3))
    inputs = [floats(rng, 2, 40), packed, scales, None, groups, Weight(floats(rng, 5))]
    check_node(tmp_path, "ms.MatMulNBits", inputs, K=40, N=5, block_size=16, weight_prepacked=0)


@pytest.mark.parametrize("depth", [32, 21, 20])
def test_matmul_bnb4(tmp_path, rng, target, depth):
    weights = [Weight(octets(rng, -(-7 * depth // 2))), Weight(floats(rng, -(-7 * depth // 16)))]
    settings = {"K": depth, "N": 7, "block_size": 16, "quant_type": 1, "target": target}
    check_node(tmp_path, "ms.MatMulBnb4", [floats(rng, 2, 3, depth), *weights], **settings)


def test_matmul_bnb4_without_transposing(tmp_path, rng):
    """ONNX Runtime always transposes, so it only gives the matrix."""
    x, weights = floats(rng, 2, 7), [Weight(octets(rng, 7 * 16)), Weight(floats(rng, 14))]
    settings = {"K": 32, "N": 7, "block_size": 16, "quant_type": 0}
    model, feed = node_model("ms.MatMulBnb4", [np.eye(32, dtype=np.float32), *weights], **settings)
    [matrix] = reference_session(saved(model, tmp_path)).run(None, feed)
    model, feed = node_model("ms.MatMulBnb4", [x, *weights], transB=0, **settings)
    np.testing.assert_allclose(lite.load(saved(model, tmp_path)).run(feed)[0], x @ matrix.T, atol=1e-5)


@pytest.mark.parametrize(("kind", "has_zeros"), [("INT4", False), ("UINT4", False), ("INT4", True), ("UINT4", True)])
@pytest.mark.parametrize("length", [35, 36])
def test_gathering_rows_of_a_four_bit_matrix(tmp_path, rng, target, kind, has_zeros, length):
    code = getattr(onnx.TensorProto, kind)
    inputs = [nibbles(rng, [20, length], code), [[1, -2], [17, 99]], Weight(floats(rng, 20, 3).astype(np.float16))]
    inputs += [nibbles(rng, [20, 3], code)] * has_zeros
    check_node(tmp_path, "ms.GatherBlockQuantized", inputs, block_size=16, target=target, tolerance=1e-3)


@pytest.mark.parametrize(("kind", "has_zeros"), [("INT4", False), ("UINT4", False), ("INT4", True)])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (0, 0), (-1, 0)])
def test_gathering_from_a_four_bit_table(tmp_path, rng, kind, has_zeros, gather_axis, quantize_axis):
    code, shape = getattr(onnx.TensorProto, kind), [20, 3, 35]
    blocks = [-(-size // 16) if axis == quantize_axis else size for axis, size in enumerate(shape)]
    inputs = [nibbles(rng, shape, code), [[1, -2], [17, 99]], Weight(floats(rng, *blocks))]
    settings = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    check_node(tmp_path, "ms.GatherBlockQuantized", inputs + [nibbles(rng, blocks, code)] * has_zeros, **settings)


@pytest.mark.parametrize(("bits", "has_zeros"), [(2, True), (4, False), (8, True)])
def test_gathering_from_a_table_of_bytes(tmp_path, rng, target, bits, has_zeros):
    zeros = [Weight(octets(rng, 5, -(-3 * bits // 8)))] * has_zeros
    inputs = [Weight(octets(rng, 5, 6 * bits)), [1, -1, 4], Weight(floats(rng, 5, 3)), *zeros]
    check_node(tmp_path, "ms.GatherBlockQuantized", inputs, bits=bits, block_size=16, target=target)


OVERHANG = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"channels_last": 1, **OVERHANG}),
        ("QLinearAveragePool", {"count_include_pad": 1, **OVERHANG}),
        ("QLinearSoftmax", {"opset_": 11}),
    ],
)
def test_quantised_layers_of_one_operand(tmp_path, rng, operator, settings):
    result = quantised(1 / 256, 0) if operator == "QLinearSoftmax" else quantised(0.0437)
    model, feed = node_model(f"ms.{operator}", [octets(rng, 1, 5, 5, 3), *quantised(0.05), *result], **settings)
    path = saved(model, tmp_path)
    [actual], [expected] = lite.load(path, strict=True).run(feed), reference_session(path).run(None, feed)
    np.testing.assert_allclose(actual.astype(int), expected.astype(int), atol=1, strict=True)


def test_quantised_layers_with_channels_last(tmp_path, rng):
    x, weight = (
        octets(rng, 1, 5, 5, 3),
        map(Weight, (rng.integers(-64, 64, (4, 3, 2, 2), np.int8), np.float32(0.0037), np.int8(0))),
    )
    check_node(tmp_path, "ms.NhwcMaxPool", [x], **OVERHANG)
    check_node(tmp_path, "ms.QLinearConv", [x, *quantised(0.05), *weight, *quantised(0.3, 128)], channels_last=1)


def test_forerunners_of_standard_operators(tmp_path, rng):
    x = floats(rng, 3, 3)
    check_node(tmp_path, "ms.Range", [np.float32([1]), np.float32([4.5])])
    check_node(tmp_path, "ms.ExpandDims", [x, np.int32(-1)])
    check_node(tmp_path, "ms.Pad", [x, [[0, 1, 1, 0]], np.float32([2])])
    check_node(tmp_path, "ms.Trilu", [x], upper=0)
    check_node(tmp_path, "ms.GatherND", [x, np.int32([[1, 2]])])
    check_node(tmp_path, "ms.GridSample", [x[None, None], floats(rng, 1, 2, 2, 2)])
    check_node(tmp_path, "ms.TransposeMatMul", [x, x], transA=1)
