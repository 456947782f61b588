"""A decoder's step of attention as split_attention.cu, with its rotary embedding and its cache's new row."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from lite_core import Kernel
from lite_core.backend import KernelsInOrder, Shortcut, View
from lite_core.graph import Node, Value
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, round_up, select, static
from lite_core.toolkit.gpu import AttentionStep, Rows, attention_out_strides, broadcasting_strides, constant_factor
from lite_core.toolkit.views import StridedAttentionParam
from lite_cuda.arguments import Arguments, CompileTime, Divisor, NullPointer
from lite_cuda.chains import chain_function
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import element_type
from lite_cuda.launches import Variant
from lite_cuda.source import Constants, Identifier, is_half

_VECTOR, _THREADS = 8, 256
_MOST_ROWS, _MOST_FLOAT32_ROWS = 8, 4
# The rest were timed on an H200. Merging more than 16 splits costs as much as a second batch of keys in each.
_CHEAP_SPLITS, _MOST_SPLITS = 16, 32
_LOADED_BYTES = 128  # by each thread in a batch. With twice as many, a block needs most of a multiprocessor's registers


def multiplies_in_float32(node: Node) -> Dim:
    """1 for the shapes that this kernel takes, unless it uses the tensor cores."""
    if is_half(element_type(node)) or not AttentionStep.suits(node, vector=_VECTOR, largest_depth=_THREADS):
        return 0
    queries = StridedAttentionParam.of(node).views[0].shape[2]
    return less(queries, constant_factor(queries) + 1)


def shortcut(kernel: Kernel, kernels: KernelsInOrder) -> Shortcut | None:
    step = AttentionStep.of(kernel, kernels, vector=_VECTOR, largest_depth=_THREADS)
    return step and Shortcut(step.nodes, partial(_record, step))


def _record(step: AttentionStep, commands: CudaCommands, view_of: Callable[[Value], View]) -> None:
    depth, value_depth = (static(view.shape[3]) for view in step.param.views[1:])
    element, pair_bytes = element_type(step.attention), sum(cache.dtype.itemsize for cache in step.caches(view_of))
    uses_mma, masks = is_half(element), len(step.attention.inputs) - 3
    length = max(1 << (max(depth, value_depth) - 1).bit_length(), 64 if uses_mma else _VECTOR)
    rows = max(n for n in range(1, 1 + (_MOST_ROWS if uses_mma else _MOST_FLOAT32_ROWS)) if step.queries % n == 0)
    stage_keys = _THREADS // 2 if uses_mma else _THREADS * _VECTOR // length
    stage_bytes = stage_keys * length * pair_bytes // _THREADS
    stages = max(_LOADED_BYTES // stage_bytes, 1)

    (samples, heads, keys, _), capacity = step.param.views[2].shape, commands.device.chip.multiprocessors
    groups = samples * heads * (step.queries // rows)
    most_splits = minimum(maximum(capacity // groups, 1), _MOST_SPLITS)
    span = _span(keys, stages * stage_keys, most_splits)
    arguments = _operands(step, view_of) | {"groups": groups, "span": span, "splits": Divisor(ceil_div(keys, span))}
    arguments["sums"] = commands.scratch((capacity, rows, round_up(value_depth, 32)))
    arguments |= {"softmaxes": commands.scratch((capacity, rows, 2)), "counters": commands.counters(capacity)}
    code = "#define USES_MMA\n" * uses_mma
    for name, source in (("query", step.query), ("new_key", step.new_key), ("new_value", step.new_value)):
        code += _reader(name, source, view_of, arguments)

    warps = _THREADS // 32
    shared_bytes = length * (rows * (4 * warps + element.itemsize) + pair_bytes) + 8 * warps * rows + 16
    constants: Constants = {"DEPTH": depth, "VALUE_DEPTH": value_depth, "LENGTH": length, "SHARED_BYTES": shared_bytes}
    constants |= {"ROWS": rows, "ROW_TILES": step.queries // rows, "MOST_SPLITS": _MOST_SPLITS}
    constants |= {"HAS_MASK": masks > 0, "HAS_KEEP": masks > 1, "NAN_TO_ZERO": step.param.nan_to_zero}
    constants |= {"APPENDS_KEY": bool(step.new_key), "APPENDS_VALUE": bool(step.new_value)}
    constants |= {"IS_SETTLED": step.is_settled, "Element": element, "ARITHMETIC": Identifier(element.name.upper())}

    def variant(stages: int, when: Dim = 1) -> Variant:
        resident = 2 if stages * stage_bytes <= _LOADED_BYTES else 1
        return Variant(groups * most_splits, _THREADS, {"STAGES": stages}, shared_bytes, when, resident)

    is_long = less(stages * stage_keys, span) if stage_bytes <= _LOADED_BYTES else 0
    variants = [variant(2 * stages, is_long), variant(stages)]
    commands.launch("split_attention", variants, constants, arguments, code, is_shortcut=True)


def _span(keys: Dim, batch: int, most_splits: Dim) -> Dim:
    """How many keys a block takes, if it loads a `batch` of them at once. Two batches are quicker than a split."""
    least = select(less(_CHEAP_SPLITS * batch, keys), 2 * batch, batch)
    return select(less(2 * batch, keys), maximum(round_up(ceil_div(keys, most_splits), 16), least), keys)


def _operands(step: AttentionStep, view_of: Callable[[Value], View]) -> Arguments:
    param, out, masks = step.param, step.out(view_of), [*map(view_of, step.attention.inputs[3:]), None, None]
    _, heads, keys, _ = param.views[2].shape
    arguments: Arguments = {"out": out, "scale": param.scale, "heads": CompileTime(heads), "keys": keys}
    arguments |= zip("kv", step.caches(view_of))
    strides = {name: (view.strides or ())[:3] for name, view in zip("qkv", param.views)}
    strides["out"] = attention_out_strides(param, out)
    for name, mask, dtype in zip(("mask", "keep"), masks, (np.float32, np.bool_)):
        arguments[name], strides[name] = (
            mask or NullPointer(dtype),
            tuple(broadcasting_strides(mask.shape) if mask else [0] * 4),
        )
    axes = ("sample", "head", "row", "key")
    return arguments | {f"{name}_{axis}": CompileTime(n) for name, own in strides.items() for axis, n in zip(axes, own)}


def _reader(name: str, rows: Rows | None, view_of: Callable[[Value], View], arguments: Arguments) -> str:
    """A function that gives an element by its flat position. Its arguments are added to the others."""
    head = f"DEVICE float {name}(const Args &a, int at) {{\n"
    if rows is None:
        return head + "    return 0;\n}\n"

    def size(label: str, value: Dim) -> str:
        arguments[f"{name}_{label}"] = CompileTime(value)
        return f"a.{name}_{label}"

    lines = []
    for axis, length in reversed(list(enumerate(rows.shape))[1:]):
        lines.append(f"const int at{axis} = (unsigned)at % {size(f'size{axis}', length)};")
        lines.append(f"at = (unsigned)at / a.{name}_size{axis};")
    elements = []
    for i, (value, offset, strides) in enumerate(rows.operands):
        arguments[f"{name}{i}"] = view_of(value).part((math.prod(rows.shape),), offset)
        terms = (f"at{axis or ''} * {size(f'stride{i}_{axis}', stride)}" for axis, stride in enumerate(strides))
        elements.append(f"read(a.{name}{i} + ({' + '.join(terms)}))")
    lines.append(f"return {name}_chain({', '.join(elements)});")
    chain = chain_function(f"{name}_chain", rows.chain, np.dtype(np.float32))
    return chain + head + "".join(f"    {line}\n" for line in lines) + "}\n"
