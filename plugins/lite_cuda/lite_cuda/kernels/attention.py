"""Fused attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import ceil_div, less, round_up
from lite_core.toolkit.gpu import attention_out_strides, broadcasting_strides
from lite_core.toolkit.views import StridedAttentionParam
from lite_cuda.arguments import Arguments, Divisor, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel
from lite_cuda.launches import Variant, widest_vector

_LARGEST_HEAD_SIZE = 128
_THREADS = 256


class Attention(FloatKernel, op=("attention", "strided_attention")):
    """Scores, mask, softmax and values in one pass, on the tensor cores for float16 and TF32."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        depths = [view.shape[3] for view in StridedAttentionParam.of(node).views]
        if not all(isinstance(depth, int) and 0 < depth <= _LARGEST_HEAD_SIZE for depth in depths):
            return f"takes heads of a fixed depth, up to {_LARGEST_HEAD_SIZE}"
        return super().refuses(node)

    def record(self, commands: CudaCommands, *views: View) -> None:
        param, (*masks, out) = StridedAttentionParam.of(self.node), views[3:]
        (batch, heads, queries, depth), (_, _, keys, value_depth) = param.views[0].shape, param.views[2].shape
        arguments: Arguments = {"out": out, "scale": param.scale, "matrices": batch * heads}
        arguments |= {"heads": Divisor(heads), "queries": queries, "keys": keys}
        offsets: list[Any] = [depth, value_depth]
        for name, view, strided in zip("qkv", views, param.views):
            strides: Any = strided.strides
            arguments |= {name: view.part(view.shape, strided.offset), f"{name}_strides": strides[:3]}
            offsets += [strided.offset, *strides[:3]]
        arguments["out_strides"] = attention_out_strides(param, out)
        for name, mask, dtype in zip(("mask", "keep"), (*masks, None, None), (np.float32, np.bool_)):
            *strides, key_stride = broadcasting_strides(mask.shape) if mask else [0] * 4
            arguments |= {
                name: mask or NullPointer(dtype),
                f"{name}_strides": strides,
                f"{name}_key_stride": key_stride,
            }

        constants = {**self.arithmetic(), "DEPTH": depth, "VALUE_DEPTH": value_depth, "NAN_TO_ZERO": param.nan_to_zero}
        constants |= {"HAS_MASK": len(masks) > 0, "HAS_KEEP": len(masks) > 1}
        constants["ACCESS_WIDTH"] = widest_vector(offsets, 16 // constants["Element"].itemsize)
        variants = []
        chip, fewest_keys = self.device.chip, 128 // constants["Element"].itemsize
        large_tiles = batch * heads * ceil_div(queries, 64)
        shared_bytes = 64 * (3 * _row_bytes(2 * depth) + 2 * _row_bytes(2 * value_depth))
        is_half = all(view.dtype == np.float16 for view in views[:3])
        if is_half and constants["ACCESS_WIDTH"] == 8 and shared_bytes <= chip.shared_bytes:
            own, when = {"QUERIES": 64, "KEYS": 64}, less(chip.multiprocessors // 4, large_tiles)
            variants.append(
                Variant(
                    large_tiles,
                    128,
                    own,
                    shared_bytes,
                    when,
                    3 if shared_bytes <= 48 << 10 else 2,
                    kernel="warp_attention",
                )
            )
        fills_the_chip = 0 if variants else less(chip.multiprocessors, large_tiles)
        for rows, count, when in ((64, 64, fills_the_chip), (16, 128, less(64, keys)), (16, 64, 1), (16, 32, 1)):
            shared_bytes = _shared_bytes(rows, count, constants)
            if count >= fewest_keys and shared_bytes <= min(chip.shared_bytes, 100 << 10):
                blocks = batch * heads * ceil_div(queries, rows)
                variants.append(Variant(blocks, _THREADS, {"QUERIES": rows, "KEYS": count}, shared_bytes, when))
        commands.launch("attention", variants, constants, arguments)


def _row_bytes(nbytes: Any) -> int:
    """Of a row once it is padded to whole panels."""
    return 64 if nbytes <= 64 else -(-nbytes // 128) * 128


def _shared_bytes(queries: int, keys: int, constants: dict[str, Any]) -> int:
    """The size of attention.cu's `Shared`."""
    itemsize, depth, value_depth = constants["Element"].itemsize, constants["DEPTH"], constants["VALUE_DEPTH"]
    row_bytes = _row_bytes(depth * itemsize)
    value_rows = round_up(value_depth, ceil_div(value_depth, _THREADS // 4) * 8)
    return int((queries + keys) * row_bytes + (value_rows + queries) * keys * itemsize + queries * (keys + 9) * 4)
