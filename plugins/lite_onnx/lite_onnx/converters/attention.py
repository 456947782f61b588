"""Attention, linear attention, and rotary position embeddings."""

import functools
import math
from typing import Literal

import numpy as np

from lite_core import ModelError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim, equal, maximum
from lite_core.toolkit import formulas
from lite_onnx.converters.common import static_size, upcast
from lite_onnx.converters.control import counted_loop
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


def split_heads(b: GraphBuilder, x: Value, heads: Dim | None) -> Value:
    """[batch, length, heads * depth] as [batch, heads, length, depth], unless it is that already."""
    if x.rank == 4:
        return x
    if heads is None:
        raise ModelError("an input with three axes needs the number of heads")
    batch, length, width = x.shape
    return b.transpose(b.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def join_heads(b: GraphBuilder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * depth))


def _repeat_heads(b: GraphBuilder, x: Value, heads: Dim) -> Value:
    if x.shape[1] == heads:
        return x
    return b.reshape(formulas.repeat(b, x, 1, heads // x.shape[1]), (x.shape[0], heads, *x.shape[2:]))


def default_scale(depth: Dim) -> float:
    return 1 / math.sqrt(static_size(depth, "head size, without a scale,"))


def soft_capped(b: GraphBuilder, scores: Value, softcap: float) -> Value:
    return b.mul(b.unary("tanh", b.div(scores, softcap)), softcap) if softcap > 0 else scores


def _visible(
    b: GraphBuilder, queries: Dim, keys: Dim, past: Dim, valid_keys: Value | None, left: int, right: int
) -> list[Value]:
    """Which keys each query may see. A negative `left` or `right` is no limit, and `valid_keys` leaves out padding."""
    tests, key = [], b.arange(keys)
    if valid_keys is not None:
        valid_keys = b.reshape(valid_keys, (-1, 1, 1, 1))
        tests.append(b.binary("less_than", key, valid_keys))
    query = b.add(b.unsqueeze(b.arange(queries), [1]), past if valid_keys is None else b.sub(valid_keys, queries))
    if left >= 0:
        tests.append(b.binary("greater_equal", key, b.sub(query, left)))
    if right >= 0:
        tests.append(b.binary("less_equal", key, b.add(query, right)))
    return tests


def _bias(b: GraphBuilder, mask: Value | None, visible: list[Value], keys: Dim, dtype: np.dtype) -> Value | None:
    """What to add to the scores."""
    bias = None
    if mask is not None:
        missing = [*[0] * (mask.rank - 1), maximum(keys - mask.shape[-1], 0)]
        mask = b.pad(mask, [0] * mask.rank, missing, value=0 if mask.dtype == np.bool_ else -np.inf)
        if mask.dtype == np.bool_:
            visible = [*visible, mask]
        else:
            bias = b.cast(mask, dtype)
    if visible:
        allowed = functools.reduce(functools.partial(b.binary, "logical_and"), visible)
        bias = b.where(allowed, bias or b.constant(0, dtype), -np.inf)
    return bias and b.unsqueeze(bias, range(4 - bias.rank))


@converts("Attention")
def attention(
    b: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    valid_keys: Value | None,
    *,
    op: Operation,
    is_causal: bool = False,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,  # the softmax always runs in float32 or better
) -> tuple[Value | None, ...]:
    if (past_key is None) != (past_value is None) or (past_key and valid_keys):
        raise ModelError("past keys and values come together, and never with nonpad_kv_seqlen")
    q = split_heads(b, query, q_num_heads)
    present = [split_heads(b, x, kv_num_heads) for x in (key, value)]
    present = [b.concat([old, new], 2) if old else new for old, new in zip((past_key, past_value), present)]
    k, v = (b.cast(_repeat_heads(b, x, q.shape[1]), q.dtype) for x in present)
    scale = default_scale(q.shape[3]) if scale is None else scale
    window = left_window_size, 0 if is_causal else right_window_size
    visible = _visible(b, q.shape[2], k.shape[2], past_key.shape[2] if past_key else 0, valid_keys, *window)
    bias = _bias(b, mask, visible, k.shape[2], q.dtype)

    # A cache's unused rows may hold anything, and adding -inf would not hide a NaN there.
    is_valid = valid_keys and visible[0]

    def zero_if_fully_masked(x: Value) -> Value:
        """A query whose keys are all masked gives zeros."""
        if bias is None or (mask is None and valid_keys is None and left_window_size < 0):
            return x
        return b.where(b.binary("equal", b.reduce("max", bias, [-1], keep_dims=True), -np.inf), 0, x)

    qk_output = None
    if softcap > 0 or op.wants(3):
        scores = b.mul(b.matmul(upcast(b, q), upcast(b, k), transpose_y=True), scale)
        capped = soft_capped(b, scores, softcap)
        biased = b.add(b.where(is_valid, capped, 0) if is_valid else capped, upcast(b, bias)) if bias else capped
        weights = zero_if_fully_masked(b.apply(ops.SoftmaxParam(3), biased))
        y = b.matmul(b.cast(weights, v.dtype), v)
        qk_output = b.cast((scores, capped, biased, weights)[qk_matmul_output_mode], q.dtype)
    else:
        y = zero_if_fully_masked(b.apply(ops.AttentionParam(scale), q, k, v, *filter(None, [bias, is_valid])))
    return join_heads(b, y) if query.rank == 3 else y, *present, qk_output


@converts("LinearAttention")
def linear_attention(
    b: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None,
    decay: Value | None,
    beta: Value | None,
    *,
    op: Operation,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
    v_num_heads: int = 0,
) -> tuple[Value, ...]:
    if ("gated" in update_rule) != (decay is not None) or ("delta" in update_rule) != (beta is not None):
        raise ModelError(f"its decay and beta do not fit the rule {update_rule}")
    heads = v_num_heads or kv_num_heads

    def per_head(x: Value, count: Dim, wanted: int = heads) -> Value:
        return _repeat_heads(b, split_heads(b, b.cast(x, np.float32), count), wanted)

    q, k, v = per_head(query, q_num_heads, max(heads, q_num_heads)), per_head(key, kv_num_heads), per_head(value, heads)
    (batch, consumers, length, depth), width = q.shape, v.shape[3]
    decay_factor = decay and b.unary("exp", per_head(decay, heads))
    rate = beta and per_head(beta, beta.shape[-1])

    def step(t: Value, state: Value) -> list[Value]:
        def row(x: Value) -> Value:
            return b.unsqueeze(b.gather(x, t, 2), [2])

        state = b.mul(state, b.transpose(row(decay_factor), (0, 1, 3, 2))) if decay_factor else state
        update = b.mul(row(rate), b.sub(row(v), b.matmul(row(k), state))) if rate else row(v)
        state = b.add(state, b.matmul(row(k), update, transpose_x=True))
        y = b.matmul(b.reshape(row(q), (batch, heads, consumers // heads, depth)), state)
        return [state, b.reshape(y, (batch, consumers * width)), *[state] * op.wants(2)]

    first = b.cast(past, np.float32) if past else b.full((batch, heads, depth, width), 0, np.float32)
    last, y, *states = counted_loop(b, length, [first], 1 + op.wants(2), step)
    y = b.mul(b.transpose(y, (1, 0, 2)), scale or default_scale(depth))
    states = [last, *(b.transpose(each, (1, 0, 2, 3, 4)) for each in states)]
    return b.cast(y, query.dtype), *(b.cast(state, (past or query).dtype) for state in states)


@converts("RotaryEmbedding")
def rotary_embedding(
    b: GraphBuilder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.rank == 4 else b.reshape(x, (*x.shape[:2], num_heads, x.shape[2] // num_heads))
    rotary_dim = rotary_embedding_dim or heads.shape[3]
    b.require(equal(2 * cos.shape[-1], rotary_dim), "angles {} do not rotate {} features", cos.shape, rotary_dim)
    tables = (b.gather(table, positions, wraps=False) if positions else table for table in (cos, sin))
    cos, sin = (b.unsqueeze(table, [1 if x.rank == 4 else 2]) for table in tables)
    turned, half = b.narrow(heads, 3, 0, rotary_dim), rotary_dim // 2
    first, second = (b.narrow(turned, 3, start, half, 1 + interleaved) for start in (0, 1 if interleaved else half))
    if interleaved:
        pair = [b.sub(b.mul(cos, first), b.mul(sin, second)), b.add(b.mul(sin, first), b.mul(cos, second))]
        turned = b.reshape(b.stack(pair, 4), turned.shape)
    else:  # as PyTorch's exports have it, which backends fuse
        swapped = b.concat([b.unary("negative", second), first], 3)
        turned = b.add(b.mul(turned, b.concat([cos, cos], 3)), b.mul(swapped, b.concat([sin, sin], 3)))
    rest = [b.slice(heads, 3, rotary_dim, None)] if rotary_dim != heads.shape[3] else []
    return b.reshape(b.concat([turned, *rest], 3), x.shape)
