"""The fused layers that ONNX Runtime's own tools write give what it gives."""

import numpy as np
import onnxruntime
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def model(tmp_path, graph, **weights):
    return saved(parsed(graph.replace("ms.", "com.microsoft."), domains=["com.microsoft"], **weights), tmp_path)


def padding(rng, rank, batch, queries, keys):
    lengths = rng.integers(1, keys + 1, (batch, queries) if rank == 3 else batch)
    return (lengths if rank == 1 else np.arange(keys) < lengths[..., None]).astype(np.int32)


MASKS = {1: "int32[n]", 2: "int32[n, k]", 3: "int32[n, t, k]"}


@pytest.mark.parametrize("settings", ["", ", unidirectional=1, scale=0.3"])
@pytest.mark.parametrize("rank", MASKS)
def test_attention_with_a_past(tmp_path, rng, rank, settings):
    graph = f"""(float[n, t, 6] x, {MASKS[rank]} mask, float[2, n, 2, p, 4] past) => (float y, float present) {{
        y, present = ms.Attention<num_heads=2 {settings}>(x, w, bias, mask, past)
    }}"""
    sizes = (2, 3, 2), (1, 1, 5), (3, 4, 0)
    calls = [[floats(rng, n, t, 6), padding(rng, rank, n, t, p + t), floats(rng, 2, n, 2, p, 4)] for n, t, p in sizes]
    check(model(tmp_path, graph, w=floats(rng, 6, 24), bias=floats(rng, 24)), *calls, strict=True)


def test_attention_with_narrower_values_and_added_scores(tmp_path, rng):
    graph = """(float[n, t, 6] x, float[1, 2, t, t] added) => (float y) {
        y = ms.Attention<num_heads=2, qkv_hidden_sizes=[8, 8, 4]>(x, w, bias, "", "", added)
    }"""
    calls = [[floats(rng, n, t, 6), floats(rng, 1, 2, t, t)] for n, t in ((2, 3), (1, 5))]
    check(model(tmp_path, graph, w=floats(rng, 6, 20), bias=floats(rng, 20)), *calls, strict=True)


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(tmp_path, rng, causal):
    graph = f"""(float[n, t, 8] q, float[n, t, 8] k, float[n, t, 8] v, int32[n, s] mask, float[n, 2, p, 4] keys,
        float[n, 2, p, 4] values) => (float y, float all_keys, float all_values) {{
        y, all_keys, all_values =
            ms.MultiHeadAttention<num_heads=2, unidirectional={causal}>(q, k, v, bias, mask, "", keys, values)
    }}"""
    sizes = (2, 3, 2), (1, 1, 5)
    calls = [[*floats(rng, 3, n, t, 8), padding(rng, 2, n, t, p + t), *floats(rng, 2, n, 2, p, 4)] for n, t, p in sizes]
    check(model(tmp_path, graph, bias=floats(rng, 24)), *calls, strict=True)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("shape", [("n", 2, "s", 4), ("n", "s", 8)], ids=["in heads", "joined"])
def test_multi_head_attention_over_another_sequence(tmp_path, rng, shape, causal):
    kind = f"float[{', '.join(map(str, shape))}]"
    graph = f"""(float[n, t, 8] q, {kind} k, {kind} v) => (float y) {{
        y = ms.MultiHeadAttention<num_heads=2, unidirectional={causal}>(q, k, v, bias)
    }}"""
    sizes = [{"n": 2, "s": 5}.get(axis, axis) for axis in shape]
    calls = [[floats(rng, 2, t, 8), *floats(rng, 2, *sizes)] for t in ((1, 5) if causal else (3, 1, 5))]
    check(model(tmp_path, graph, bias=floats(rng, 24)), *calls, strict=True)


@pytest.mark.parametrize(
    ("operands", "settings", "extras"),
    [
        ("q, k, v", "", ""),
        ('packed, "", ""', ", scale=0.1", ""),
        ("q, k, v", ", do_rotary=1", ", cos, sin"),
        ("q, k, v", ", do_rotary=1, rotary_interleaved=1, local_window_size=3", ", cos, sin"),
        ("q, k, v", ", softcap=1.5", ""),
        ("q, k, v", "", ', "", "", "", added'),
    ],
)
def test_group_query_attention_over_a_prompt_and_later_steps(tmp_path, rng, operands, settings, extras):
    graph = f"""(float[n, t, 128] packed, float[n, 2, p, 16] keys, float[n, 2, p, 16] values, int32[n] last,
        int32 total, float[n, 4, t, s] added) => (float y, float all_keys, float all_values) {{
        q, k, v = Split<axis=2>(packed, widths)
        y, all_keys, all_values = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2 {settings}>(
            {operands}, keys, values, last, total {extras})
    }}"""

    def call(count, room, *lengths):
        n, total, last = len(lengths), max(lengths), np.array(lengths, np.int32) - 1
        cache = floats(rng, 2, n, 2, room, 16)
        return [floats(rng, n, count, 128), *cache, last, np.array(total, np.int32), floats(rng, n, 4, count, total)]

    calls = call(5, 0, 5, 5), call(1, 5, 6, 6), call(1, 6, 7, 3), call(3, 4, 7), call(1, 9, 4)
    calls += (call(5, 0, 2, 5),) * ("window" not in settings)  # engines differ on what a window shows to padding
    weights = {"widths": [64, 32, 32], "cos": floats(rng, 12, 8), "sin": floats(rng, 12, 8)}
    predictor = check(model(tmp_path, graph, **weights), *calls, strict=True)
    with pytest.raises(lite.InputError, match="GroupQueryAttention"):
        predictor.run(*call(1, 2, 6))


@pytest.mark.parametrize("settings", ["interleaved=0", "interleaved=1", "num_heads=2, rotary_embedding_dim=4"])
@pytest.mark.parametrize("positions", [[3], [[0, 1, 2], [5, 2, 2]]], ids=["offset", "each"])
@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)], ids=["joined", "in heads"])
def test_rotary_embedding(tmp_path, rng, shape, positions, settings):
    graph = f"(float{list(shape)} x) => (float y) {{ y = ms.RotaryEmbedding<{settings}>(x, positions, cos, sin) }}"
    cos, sin = floats(rng, 2, 8, 2 if "dim" in settings else 4)
    check(model(tmp_path, graph, positions=positions, cos=cos, sin=sin), [floats(rng, *shape)], strict=True)


@pytest.mark.parametrize("activation", ["Relu", "HardSigmoid<alpha=0.3>", "LeakyRelu<alpha=0.2>", "Tanh", "Clip"])
def test_a_network_that_onnx_runtime_saved_after_optimising(tmp_path, rng, activation):
    bounds = ", low, high" * (activation == "Clip")
    graph = f"""(float[n, 2, 4, 4] x) => (float y) {{
        features = Conv<pads=[1, 1, 1, 1]>(x, filters)
        active = {activation}(features {bounds})
        rows = Flatten(active)
        scores = Gemm<transB=1>(rows, weight, bias)
        y = {activation}(scores {bounds})
    }}"""
    weights = {"filters": floats(rng, 3, 2, 3, 3), "weight": floats(rng, 5, 48) / 8, "bias": floats(rng, 5)}
    options, optimised = onnxruntime.SessionOptions(), tmp_path / "optimised.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(optimised), 3
    onnxruntime.InferenceSession(model(tmp_path, graph, low=np.float32(-1), high=np.float32(2), **weights), options)
    assert b"FusedConv" in optimised.read_bytes()
    check(optimised, [floats(rng, 2, 2, 4, 4)], strict=True)


def test_embeddings_with_their_norm_and_lengths(tmp_path, rng):
    graph = """(int32[n, t] ids, int32[n, t] mask, int32[n, t] segments) => (float y, int32 lengths, float total) {
        y, lengths, total = ms.EmbedLayerNormalization(ids, segments, words, places, kinds, scale, shift, mask)
    }"""
    shapes = {"words": (9, 8), "places": (6, 8), "kinds": (2, 8), "scale": (8,), "shift": (8,)}
    ids, mask = rng.integers(0, 9, (3, 5), np.int32), padding(rng, 2, 3, 5, 5)
    path = model(tmp_path, graph, **{name: floats(rng, *shape) for name, shape in shapes.items()})
    check(path, [ids, mask, ids % 2], strict=True)
