"""com.microsoft.GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache."""

from typing import Literal

import numpy as np

from lite_core import ModelError, ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, equal, maximum, minimum
from lite_onnx.converters.attention import default_scale, join_heads, rotary_embedding, soft_capped, split_heads
from lite_onnx.converters.common import one_size, refuse_inputs, static_size, upcast
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


def _updated_cache(b: GraphBuilder, past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """[batch, heads, length, depth], where each sequence has `starts` old rows, then the new ones, then zeros."""
    batch, heads, count, depth = new.shape
    rows = b.concat([*filter(None, [past]), new, b.full((batch, heads, 1, depth), 0, new.dtype)], 2)
    old, position = past.shape[2] if past else 0, b.arange(length)
    following = b.add(b.clip(b.sub(position, starts), None, count), old)
    index = b.where(b.binary("less_than", position, starts), position, following)
    firsts = b.reshape(b.mul(b.arange(batch * heads), rows.shape[2]), (batch, heads, 1))
    # A length that the cache cannot hold becomes an index that the gather refuses.
    index = b.where(b.binary("greater_than", starts, minimum(old, length - count)), -1, b.add(firsts, index))
    return b.gather(b.reshape(rows, (batch * heads * rows.shape[2], depth)), index, wraps=False)


def _only_appends(b: GraphBuilder, last_positions: Value, total: Dim, joined: Dim) -> bool:
    """Whether every sequence fills the cache, so that the new rows just follow it. The graph is specialised on that."""

    def is_unpadded() -> Dim:
        positions = b.reshape(last_positions, [last_positions.type.size])
        least, most = b.dims(b.cast(b.stack([b.reduce(kind, positions, [0]) for kind in ("min", "max")], 0), np.int64))
        return minimum(equal(least + 1, total), equal(most + 1, total), equal(joined, total))

    # All layers ask the first one's question, so that a call which fails it costs one more variant, not one a layer.
    first = b.once(("unpadded", last_positions, total), is_unpadded)
    return bool(b.specialise(first, 1) and b.specialise(equal(joined, total), 1))


def _rotated(b: GraphBuilder, heads: Value, positions: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    rotary_dim = 2 * static_size(cos.shape[1], "number of angles")
    return rotary_embedding(b, heads, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=rotary_dim)


def _positions(b: GraphBuilder, given: Value, shape: tuple[Dim, Dim], is_first_prompt: Dim) -> Value:
    """Each token's position. In the first prompt, every sequence counts up from the first position given."""
    batch, count = shape
    counted = b.add(b.narrow(b.reshape(given, [given.type.size]), 0, 0, 1), b.arange(count))
    # The first prompt may give only that one position, so the others must not be read.
    index = b.where(b.operand(is_first_prompt, np.bool_), 0, b.reshape(b.arange(batch * count), shape))
    listed = b.gather(b.reshape(given, [given.type.size]), index)
    return b.where(b.operand(is_first_prompt, np.bool_), counted, listed)


def _without_padding(b: GraphBuilder, x: Value, is_valid: Value, keeps_finite: bool) -> Value:
    """Zeros for new rows that are padding, since a weight of zero would not stop a NaN there.

    With `keeps_finite`, only infinities and NaN become zeros: without `query_seqlens`, ONNX Runtime caches such rows.
    """
    is_kept = b.unsqueeze(is_valid, [3])
    if keeps_finite:
        is_kept = b.binary("logical_or", is_kept, b.binary("less_than", b.unary("abs", x), np.inf))
    return b.where(is_kept, x, 0)


def _mask_for_grouped_rows(b: GraphBuilder, mask: Value, shared_heads: int, group: int) -> Value:
    """The mask for queries that are reshaped so that each `group` of heads forms the rows of one head."""
    batch, heads, count, keys = mask.shape
    return b.tile(mask, (1, 1, group, 1)) if heads == 1 else b.reshape(mask, (batch, shared_heads, group * count, keys))


def _with_sink(b: GraphBuilder, scores: Value, sink: Value) -> Value:
    """A softmax with an attention sink: each head adds one more score to the denominator."""
    extra = b.expand(b.reshape(b.cast(sink, scores.dtype), (-1, 1, 1)), (*scores.shape[:3], 1))
    return b.narrow(b.apply(ops.SoftmaxParam(3), b.concat([scores, extra], 3)), 3, 0, scores.shape[3])


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    b: GraphBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    longest: Value,
    cos: Value | None,
    sin: Value | None,
    positions: Value | None,
    attention_bias: Value | None,
    head_sink: Value | None,
    k_scale: Value | None,
    v_scale: Value | None,
    q_norm_weight: Value | None,
    k_norm_weight: Value | None,
    valid_queries: Value | None,
    *,
    op: Operation,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    k_norm_epsilon: float | None = None,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: int = 0,  # of a quantised cache
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0, 1, 2] = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: Literal[-1, 0, 1] = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Value | None, ...]:
    """Sequences are padded on the right, and each one's new keys follow its own past ones."""
    refuse_inputs(k_scale=k_scale, v_scale=v_scale)
    if key is None or value is None:
        depth = query.shape[2] // (num_heads + 2 * kv_num_heads)
        query, key, value = b.split(query, 2, [heads * depth for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = split_heads(b, query, num_heads), *(split_heads(b, x, kv_num_heads) for x in (key, value))
    (batch, _, count, depth), group = q.shape, num_heads // kv_num_heads
    if (q_norm_weight is None) != (k_norm_weight is None):
        raise ModelError("q_norm_weight and k_norm_weight come together")
    if q_norm_weight is not None:
        q = lowering.layer_norm(b, q, -1, q_norm_weight, None, q_norm_epsilon or qk_norm_epsilon, rms=True)
        k = lowering.layer_norm(b, k, -1, k_norm_weight, None, k_norm_epsilon or qk_norm_epsilon, rms=True)

    lengths = b.reshape(b.add(b.cast(last_positions, np.int64), 1), (batch, 1, 1))
    added = b.reshape(b.cast(valid_queries, np.int64), (batch, 1, 1)) if valid_queries else count
    starts, total = b.clip(b.sub(lengths, added), 0, None), one_size(b, longest, "total_sequence_length")
    places = b.add(starts, b.arange(count))
    # A row of padding sees no further than its sequence's last row.
    valid_places = b.clip(places, None, b.sub(lengths, 1))
    if do_rotary:
        if cos is None or sin is None:
            raise ShapeError("do_rotary needs cos_cache and sin_cache")
        if positions is None:
            rotary_positions = b.squeeze(valid_places if valid_queries else places, [1])
        else:
            rotary_positions = _positions(b, positions, (batch, count), 0 if valid_queries else equal(count, total))
        q, k = (_rotated(b, x, rotary_positions, cos, sin, rotary_interleaved) for x in (q, k))
    is_valid = b.binary("less_than", places, lengths)
    if (
        past_key
        and past_value
        and not valid_queries
        and _only_appends(b, last_positions, total, past_key.shape[2] + count)
    ):
        k, v = b.concat([past_key, k], 2), b.concat([past_value, v], 2)
        keys = k.shape[2]
    else:
        k, v = (_without_padding(b, x, is_valid, valid_queries is None) for x in (k, v))
        keys = maximum(total, past_key.shape[2] if past_key else 0)
        k, v = _updated_cache(b, past_key, k, starts, keys), _updated_cache(b, past_value, v, starts, keys)

    newest = valid_places if causal else b.expand(b.sub(lengths, 1), places.shape)
    is_visible = b.binary("less_equal", b.arange(keys), b.unsqueeze(newest, [3]))
    if local_window_size >= 0:
        oldest = b.unsqueeze(b.sub(places, local_window_size - 1), [3])
        is_visible = b.binary("logical_and", is_visible, b.binary("greater_equal", b.arange(keys), oldest))
    bias = b.constant(0, q.dtype)
    if attention_bias is not None:
        bias = b.pad(attention_bias, (0, 0, 0, 0), (0, 0, 0, keys - attention_bias.shape[3]))

    # The heads that share keys become more rows of one head, so that no key is copied for them.
    rows = b.reshape(q, (batch, kv_num_heads, group * count, depth))
    scale, sink = scale or default_scale(depth), head_sink or (b.constant([0.0]) if smooth_softmax == 1 else None)
    qk_result = None
    if softcap > 0 or sink is not None or (qk_output and op.wants(3)):
        scores = b.mul(b.matmul(upcast(b, rows), upcast(b, k), transpose_y=True), scale)
        scores = b.reshape(scores, (batch, num_heads, count, keys))
        scores = soft_capped(b, scores, softcap)
        scores = scores if attention_bias is None else b.add(scores, upcast(b, bias))
        masked = b.where(is_visible, scores, -np.inf)
        weights = _with_sink(b, masked, sink) if sink else b.apply(ops.SoftmaxParam(3), masked)
        y = b.matmul(b.reshape(b.cast(weights, v.dtype), (*rows.shape[:3], keys)), v)
        if qk_output:
            qk_result = b.cast(
                b.narrow(b.where(is_visible, scores, 0) if qk_output == 1 else weights, 3, 0, total), q.dtype
            )
    else:
        masks = (
            _mask_for_grouped_rows(b, mask, kv_num_heads, group)
            for mask in (b.where(is_visible, bias, -np.inf), is_visible)
        )
        y = b.apply(ops.AttentionParam(scale), rows, k, v, *masks)
    y = b.reshape(y, q.shape)
    if local_window_size >= 0:  # a window may hold nothing but padding
        y = b.where(b.binary("less_equal", oldest, b.unsqueeze(newest, [3])), y, 0)
    return join_heads(b, y), k, v, qk_result
