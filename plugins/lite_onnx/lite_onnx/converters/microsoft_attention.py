"""The transformer layers in com.microsoft, which ONNX Runtime's optimiser and its model builder write."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from lite_core import UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, equal
from lite_core.toolkit.formulas import counting
from lite_onnx.arguments import Ints
from lite_onnx.converters.attention import default_scale, join_heads, rotary_embedding, split_heads
from lite_onnx.converters.common import refuse_inputs, static_size
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


def _is_valid_key(b: GraphBuilder, mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys are not padding. The mask holds zeros for padding, or each sequence's end and perhaps its start."""
    if mask.rank in (2, 3):
        return b.binary("greater_than", b.unsqueeze(mask, range(1, 5 - mask.rank)), 0)
    if mask.rank != 1:
        raise UnsupportedError(f"a mask with {mask.rank} axes is not supported")
    # In a mask of 3 * batch + 2 numbers, those after the ends are running totals, which add no information.
    [count], position = mask.shape, counting(b, keys, mask.dtype)
    has_starts = equal(count, 2 * batch)
    is_known = equal(count, batch) + has_starts + equal(count, 3 * batch + 2)
    b.require(is_known, "its mask {} holds neither the ends nor the ends and starts of {}", mask.shape, batch)
    ends, starts = (b.reshape(b.narrow(mask, 0, at, batch), (batch, 1, 1, 1)) for at in (0, has_starts * batch))
    is_valid = b.binary("less_than", position, ends)
    if has_starts == 0:
        return is_valid
    return b.binary("logical_and", is_valid, b.binary("greater_equal", position, b.mul(starts, has_starts)))


def _added_to_scores(
    b: GraphBuilder, q: Value, k: Value, mask: Value | None, bias: Value | None, past: Dim | None, fill: float
) -> list[Value]:
    """The sum of the bias and the masks, in a list that is empty if there are none.

    `past` is given if attention is causal. It is the number of keys from before the first query.
    """
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    terms = [bias] if bias else []
    if mask is not None:
        # In float16 a larger fill would be -inf, and a row that is all padding NaN.
        lowest = max(fill, float(np.finfo(q.dtype).min)) if math.isfinite(fill) else fill
        terms.append(b.where(_is_valid_key(b, mask, batch, keys), 0, b.constant(lowest, q.dtype)))
    if past is not None:
        # ONNX Runtime shows every key to the last query, which matters only where keys outnumber queries.
        query = counting(b, queries, axes_after=1)
        newest = b.where(b.binary("equal", query, queries - 1), b.operand(keys, np.int64), b.add(query, past))
        is_visible = b.binary("less_equal", b.arange(keys), newest)
        terms.append(b.unsqueeze(b.where(is_visible, b.constant(0, q.dtype), -np.inf), [0, 1]))
    return [functools.reduce(b.add, terms)] if terms else []


def _self_attention(
    b: GraphBuilder,
    op: Operation,
    parts: Sequence[Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    heads: int,
    is_causal: bool,
    fill: float,
    scale: float,
) -> tuple[Value, Value | None]:
    """`parts` are the projected queries, keys and values. `past` and the second result hold keys and values."""
    q, *present = (split_heads(b, part, heads) for part in parts)
    if past is not None:
        present = [b.concat([b.squeeze(old, [0]), new], 2) for old, new in zip(b.split(past, 0, [1, 1]), present)]
    added = _added_to_scores(
        b, q, present[0], mask, bias, present[0].shape[2] - q.shape[2] if is_causal else None, fill
    )
    y = b.apply(ops.AttentionParam(scale or default_scale(q.shape[3])), q, *present, *added)
    return join_heads(b, y), b.stack(present, 0) if op.wants(1) else None


@converts("com.microsoft.Attention")
def projected_attention(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    past_length: Value | None,  # of a shared buffer
    *,
    op: Operation,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,  # for do_rotary
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, Value | None]:
    widths = qkv_hidden_sizes or [static_size(weight.shape[1], "hidden size") // 3] * 3
    parts = [b.linear(x, part) for part in b.split(weight, 1, widths)]
    if bias is not None:
        parts = list(map(b.add, parts, b.split(bias, 0, widths)))
    return _self_attention(
        b, op, parts, mask, past, attention_bias, num_heads, unidirectional, mask_filter_value, scale
    )


@converts("com.microsoft.QAttention")
def quantised_attention(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero_point: Value | None,
    weight_zero_point: Value | None,
    past: Value | None,
    *,
    op: Operation,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, Value | None]:
    projected = op.convert(
        "com.microsoft.MatMulIntegerToFloat", x, weight, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    parts = b.split(projected, 2, [weight.shape[1] // 3] * 3)
    return _self_attention(b, op, parts, mask, past, None, num_heads, unidirectional, mask_filter_value, scale)


def _unpacked_qkv(b: GraphBuilder, packed: Value, count: int) -> list[Value]:
    """The parts of [batch, length, heads, count, depth], each as [batch, length, heads * depth]."""
    batch, length, heads, _, depth = packed.shape
    return [b.reshape(part, (batch, length, heads * depth)) for part in b.split(packed, 3, [1] * count)]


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
    op: Operation,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value | None, ...]:
    refuse_inputs(past_sequence_length=past_length, cache_indirection=beams)
    if key is not None and value is not None:
        parts = [query, key, value]
    else:
        parts = [query, *_unpacked_qkv(b, key, 2)] if key else _unpacked_qkv(b, query, 3)
    if bias is not None:  # keys and values that are already split into heads include their bias
        width = parts[0].shape[2]
        biases = b.split(bias, 0, [width, width, bias.shape[0] - 2 * width])
        parts = [part if part.rank == 4 else b.add(part, own) for part, own in zip(parts, biases)]
    q, k, v = (split_heads(b, part, num_heads) for part in parts)
    past = past_key.shape[2] if past_key else 0
    k, v = (b.concat([old, new], 2) if old else new for old, new in ((past_key, k), (past_value, v)))
    added = _added_to_scores(b, q, k, mask, attention_bias, past if unidirectional else None, mask_filter_value)
    scale, scores = scale or default_scale(q.shape[3]), None
    if op.wants(3):
        scores = functools.reduce(b.add, added, b.matmul(b.mul(q, scale), k, transpose_y=True))
        scores = b.clip(scores, float(np.finfo(q.dtype).min), None)  # ONNX Runtime's score for a later key
    return join_heads(b, b.apply(ops.AttentionParam(scale), q, k, v, *added)), k, v, scores


@converts("com.microsoft.RotaryEmbedding")
def offset_rotary_embedding(
    b: GraphBuilder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,  # which only lets the input be longer than the tables
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # which ONNX Runtime does not apply either
) -> Value:
    """If only one position is given, it is the first token's, and the others follow it."""
    if positions.rank < 2:
        positions = b.add(b.reshape(positions, (1, 1)), b.arange(x.shape[-2]))
    rotary_dim = rotary_embedding_dim or 2 * static_size(cos.shape[1], "number of angles")
    if x.rank == 3:
        num_heads = num_heads or static_size(x.shape[2], "hidden size") // rotary_dim
    return rotary_embedding(
        b, x, cos, sin, positions, interleaved=interleaved, num_heads=num_heads, rotary_embedding_dim=rotary_dim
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
    is_valid = b.binary("equal", mask, 1) if mask else b.full((batch, 1), False, bool)
    lengths = b.reduce("sum", b.cast(is_valid, np.int32), [1])
    return lowering.layer_norm(b, total, -1, scale, shift, epsilon), lengths, total
