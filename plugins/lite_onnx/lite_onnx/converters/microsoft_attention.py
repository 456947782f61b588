"""The transformer layers in com.microsoft, which ONNX Runtime's optimiser and its model builder write."""

import functools
from typing import Literal

import numpy as np

from lite_core import ShapeError, UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, equal, maximum, minimum
from lite_core.toolkit.formulas import counting
from lite_onnx.converters import converts
from lite_onnx.converters.attention import default_scale, join_heads, rotary_embedding, split_heads
from lite_onnx.converters.common import fixed, one_size
from lite_onnx.operation import Ints, Operation


def _refuse(**inputs: Value | None) -> None:
    if given := [name for name, value in inputs.items() if value is not None]:
        raise UnsupportedError(f"its input {given[0]} is not supported")


def _padding(b: GraphBuilder, mask: Value, batch: Dim, keys: Dim, fill: Value) -> Value:
    """What to add to the scores, for a mask that is each sequence's length, or holds zeros for padding."""
    if mask.rank == 1:
        b.require(equal(mask.shape[0], batch), "its mask {} is not one length for each of {}", mask.shape, batch)
        is_real = b.binary("less_than", counting(b, keys, mask.dtype), b.reshape(mask, (batch, 1, 1, 1)))
    elif mask.rank in (2, 3):
        is_real = b.binary("greater_than", b.unsqueeze(mask, range(1, 5 - mask.rank)), 0)
    else:
        raise UnsupportedError(f"a mask with {mask.rank} axes is not supported")
    return b.where(is_real, 0, fill)


def _attend(
    b: GraphBuilder,
    heads: list[Value],
    mask: Value | None,
    bias: Value | None,
    is_causal: bool,
    fill: float,
    scale: float,
) -> Value:
    """`heads` are the queries, and the keys and values with the past ones in front."""
    q, k, v = heads
    (batch, _, queries, depth), keys = q.shape, k.shape[2]
    terms = [bias] if bias else []
    if mask is not None:
        terms.append(_padding(b, mask, batch, keys, b.constant(fill, q.dtype)))
    if is_causal:
        is_visible = b.binary("less_equal", b.arange(keys), b.add(counting(b, queries, axes_after=1), keys - queries))
        terms.append(b.unsqueeze(b.where(is_visible, b.constant(0, q.dtype), -np.inf), [0, 1]))
    total = [functools.reduce(b.add, terms)] if terms else []
    return join_heads(b, b.apply(ops.AttentionParam(scale or default_scale(depth)), q, k, v, *total))


@converts("com.microsoft.Attention")
def projected_attention(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    op: Operation,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, Value | None]:
    widths = qkv_hidden_sizes or [fixed(weight.shape[1], "hidden size") // 3] * 3
    parts = [b.linear(x, part) for part in b.split(weight, 1, widths)]
    if bias is not None:
        parts = list(map(b.add, parts, b.split(bias, 0, widths)))
    q, *present = (split_heads(b, part, num_heads) for part in parts)
    if past is not None:
        present = [b.concat([b.squeeze(old, [0]), new], 2) for old, new in zip(b.split(past, 0, [1, 1]), present)]
    y = _attend(b, [q, *present], mask, attention_bias, unidirectional, mask_filter_value, scale)
    return y, b.stack(present, 0) if op.wants(1) else None


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: GraphBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    past_length: Value | None,
    beams: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    _refuse(past_sequence_length=past_length, cache_indirection=beams)
    if key is None or value is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    parts = [query, key, value]
    if bias is not None:  # keys and values that come in heads have theirs already
        width = query.shape[2]
        biases = b.split(bias, 0, [width, width, bias.shape[0] - 2 * width])
        parts = [part if part.rank == 4 else b.add(part, own) for part, own in zip(parts, biases)]
    q, *present = (split_heads(b, part, num_heads) for part in parts)
    if unidirectional:  # otherwise nothing says which keys come after a query
        queries, keys = q.shape[2], present[0].shape[2]
        b.require(equal(queries, keys) + equal(queries, 1), "it is causal, with {} queries for {} keys", queries, keys)
    present = [b.concat([old, new], 2) if old else new for old, new in zip((past_key, past_value), present)]
    y = _attend(b, [q, *present], mask, attention_bias, unidirectional, mask_filter_value, scale)
    return y, *present


def _cached(b: GraphBuilder, past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """[batch, heads, length, depth]: of each sequence, `starts` old rows, then the new ones, then zeros."""
    batch, heads, count, depth = new.shape
    rows = b.concat([*filter(None, [past]), new, b.full((batch, heads, 1, depth), 0, new.dtype)], 2)
    old, position = past.shape[2] if past else 0, b.arange(length)
    following = b.add(b.clip(b.sub(position, starts), None, count), old)
    index = b.where(b.binary("less_than", position, starts), position, following)
    firsts = b.reshape(b.mul(b.arange(batch * heads), rows.shape[2]), (batch, heads, 1))
    # A length that the cache cannot hold becomes an index that the gather refuses.
    index = b.where(b.binary("greater_than", starts, minimum(old, length - count)), -1, b.add(firsts, index))
    return b.gather(b.reshape(rows, (batch * heads * rows.shape[2], depth)), index, wraps=False)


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
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: bool = False,
    local_window_size: int = -1,
    qk_output: Literal[0] = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    smooth_softmax: Literal[-1, 0] = 0,
    softcap: float = 0.0,
) -> tuple[Value, ...]:
    """Sequences are padded on the right, and each one's new keys follow its own past ones."""
    _refuse(head_sink=head_sink)
    if key is None or value is None:
        depth = query.shape[2] // (num_heads + 2 * kv_num_heads)
        query, key, value = b.split(query, 2, [heads * depth for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = split_heads(b, query, num_heads), *(split_heads(b, x, kv_num_heads) for x in (key, value))
    (batch, _, count, depth), group = q.shape, num_heads // kv_num_heads
    lengths = b.reshape(b.add(b.cast(last_positions, np.int64), 1), (batch, 1, 1))
    starts, total = b.clip(b.sub(lengths, count), 0, None), one_size(b, longest, "total_sequence_length")
    places = b.add(starts, b.arange(count))
    if do_rotary:
        if cos is None or sin is None:
            raise ShapeError("do_rotary needs cos_cache and sin_cache")
        turns = positions or b.squeeze(places, [1])
        q, k = (_turned(b, x, turns, cos, sin, rotary_interleaved) for x in (q, k))
    keys = maximum(total, past_key.shape[2] if past_key else 0)
    k, v = _cached(b, past_key, k, starts, keys), _cached(b, past_value, v, starts, keys)

    # A row of padding sees what its sequence's last row does, so that none is blind.
    ages = b.sub(b.unsqueeze(b.clip(places, None, b.sub(lengths, 1)), [3]), b.arange(keys))
    is_visible = b.binary("greater_equal", ages, 0)
    if local_window_size >= 0:
        is_visible = b.binary("logical_and", is_visible, b.binary("less_than", ages, local_window_size))
    bias = b.constant(0, q.dtype)
    if attention_bias is not None:
        bias = b.pad(attention_bias, (0, 0, 0, 0), (0, 0, 0, keys - attention_bias.shape[3]))
    bias = b.where(is_visible, bias, -np.inf)

    # The heads that share keys become more rows of one head, so that no key is copied for them.
    rows = b.reshape(q, (batch, kv_num_heads, group * count, depth))
    if bias.shape[1] == 1:
        bias = b.tile(bias, (1, 1, group, 1))
    else:
        bias = b.reshape(bias, (batch, kv_num_heads, group * count, keys))
    scale = scale or default_scale(depth)
    if softcap > 0:
        scores = b.mul(b.unary("tanh", b.mul(b.matmul(rows, k, transpose_y=True), scale / softcap)), softcap)
        y = b.matmul(b.apply(ops.SoftmaxParam(3), b.add(scores, bias)), v)
    else:
        y = b.apply(ops.AttentionParam(scale), rows, k, v, bias)
    return join_heads(b, b.reshape(y, q.shape)), k, v


def _turned(b: GraphBuilder, heads: Value, positions: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    turned = 2 * fixed(cos.shape[1], "number of angles")
    return rotary_embedding(b, heads, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=turned)


@converts("com.microsoft.RotaryEmbedding")
def offset_rotary_embedding(
    b: GraphBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # which ONNX Runtime does not apply either
) -> Value:
    """A single position is that of the first token."""
    if positions.rank < 2:
        positions = b.add(b.reshape(positions, (1, 1)), b.arange(x.shape[-2]))
    turned = rotary_embedding_dim or 2 * fixed(cos.shape[1], "number of angles")
    if x.rank == 3:
        num_heads = num_heads or fixed(x.shape[2], "hidden size") // turned
    return rotary_embedding(
        b, x, cos, sin, positions, interleaved=interleaved, num_heads=num_heads, rotary_embedding_dim=turned
    )


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    b: GraphBuilder,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None,
    positions: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Value, ...]:
    """The second result is each sequence's length."""
    batch, count = ids.shape
    places = b.gather(position_table, positions or b.arange(count), wraps=False)
    total = b.add(b.gather(word_table, ids, wraps=False), places)
    if segments is not None and segment_table is not None:
        total = b.add(total, b.gather(segment_table, segments, wraps=False))
    is_real = b.binary("equal", mask, 1) if mask else b.full((batch, 1), False, bool)
    lengths = b.reduce("sum", b.cast(is_real, np.int32), [1])
    return lowering.layer_norm(b, total, -1, scale, shift, epsilon), lengths, total
