"""Fused attention."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from lite_core.backend import KernelsInOrder, Shortcut, View
from lite_core.graph import Node
from lite_core.ops import AttentionParam
from lite_core.sizes import Dim, ceil_div, less, round_up, static
from lite_core.toolkit.gpu import attention_out_strides, broadcasting_strides
from lite_core.toolkit.views import StridedAttentionParam
from lite_cuda.arguments import Arguments, Divisor, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.device import CudaDevice
from lite_cuda.kernels import hopper_attention, split_attention
from lite_cuda.kernels.base import ProductKernel, element_type
from lite_cuda.launches import Variant, is_above, widest_vector

if TYPE_CHECKING:
    from lite_core.testing import Case

_LARGEST_HEAD_SIZE = 128
_THREADS = 256


class Attention(ProductKernel, op=("attention", "strided_attention")):
    """Scores, mask, softmax and values in one pass, on the tensor cores for 16 bits and TF32."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        depths = [view.shape[3] for view in StridedAttentionParam.of(node).views]
        if not all(isinstance(depth, int) and 0 < depth <= _LARGEST_HEAD_SIZE for depth in depths):
            return f"takes heads of a fixed depth, up to {_LARGEST_HEAD_SIZE}"
        return super().refuses(node)

    @classmethod
    def takes_float32_kernel(cls, node: Node, device: CudaDevice) -> Dim:
        return split_attention.multiplies_in_float32(node)

    def find_shortcut(self, kernels: KernelsInOrder) -> Shortcut | None:
        return split_attention.shortcut(self, kernels)

    @classmethod
    def check_cases(cls) -> Iterator[Case]:
        """The core's are float32, which the kernels for 16 bits do not take."""
        from lite_core.testing import Case

        rng = np.random.default_rng(0)
        q, k, v = (rng.standard_normal((1, 2, rows, 64)).astype(np.float16) for rows in (20, 260, 260))
        mask = np.where(np.tri(20, 260, 120), 0, -np.inf).astype(np.float16)[None, None]
        yield Case(AttentionParam(0.125), [q, k, v, mask], name="causal, in float16", tolerance=4e-3)

    def record(self, commands: CudaCommands, *views: View) -> None:
        param, (*masks, out) = StridedAttentionParam.of(self.node), views[3:]
        (batch, heads, queries, _), keys = param.views[0].shape, param.views[2].shape[2]
        depth, value_depth = static(param.views[0].shape[3]), static(param.views[2].shape[3])
        arguments: Arguments = {"out": out, "scale": param.scale, "matrices": batch * heads}
        arguments |= {"heads": Divisor(heads), "queries": queries, "keys": keys}
        offsets: list[Dim] = [depth, value_depth]
        for name, view, strided in zip("qkv", views, param.views):
            assert strided.strides is not None
            strides = strided.strides[:3]
            arguments |= {name: view.part(view.shape, strided.offset), f"{name}_strides": strides}
            offsets += [strided.offset, *strides]
        arguments["out_strides"] = attention_out_strides(param, out)
        for name, mask, dtype in zip(("mask", "keep"), (*masks, None, None), (np.float32, np.bool_)):
            *row_strides, key_stride = broadcasting_strides(mask.shape) if mask else [0] * 4
            arguments[name] = mask or NullPointer(dtype)
            arguments |= {f"{name}_strides": row_strides, f"{name}_key_stride": key_stride}

        access_width = widest_vector(offsets, 16 // element_type(self.node).itemsize)
        constants = {**self.arithmetic(), "DEPTH": depth, "VALUE_DEPTH": value_depth, "NAN_TO_ZERO": param.nan_to_zero}
        constants |= {"HAS_MASK": len(masks) > 0, "HAS_KEEP": len(masks) > 1, "ACCESS_WIDTH": access_width}
        is_aligned_half = access_width == 8 and all(view.dtype == element_type(self.node) for view in views[:3])
        variants = self._variants(batch * heads, queries, keys, depth, value_depth, is_aligned_half)
        pitches, arithmetic = (
            [view.strides[2] for view in param.views if view.strides],
            self.math_mode(self.node, self.device),
        )
        sizes = hopper_attention.Heads(
            batch * heads, queries, keys, depth, value_depth, pitches, arithmetic, len(masks) > 1
        )
        if is_aligned_half and param.scale > 0 and hopper_attention.takes(sizes, self.device.chip):
            arguments |= hopper_attention.record_arguments(commands, sizes, masks, arguments)
            variants = [*hopper_attention.variants(sizes, self.device), *variants]
        commands.launch("attention", variants, constants, arguments)

    def _variants(
        self, matrices: Dim, queries: Dim, keys: Dim, depth: int, value_depth: int, is_aligned_half: bool
    ) -> list[Variant]:
        """warp_attention.cu where it applies, and then the tiles of attention.cu from large to small."""
        chip, itemsize = self.device.chip, element_type(self.node).itemsize
        large_tiles = matrices * ceil_div(queries, 64)
        variants = []
        shared_bytes = 64 * (3 * panel_row_bytes(2 * depth) + 2 * panel_row_bytes(2 * value_depth))
        if is_aligned_half and shared_bytes <= chip.shared_bytes:
            tile, when = {"QUERIES": 64, "KEYS": 64}, is_above(large_tiles, chip.multiprocessors // 4)
            resident = 3 if shared_bytes <= 48 << 10 else 2
            variants.append(Variant(large_tiles, 128, tile, shared_bytes, when, resident, kernel="warp_attention"))
        fills_the_chip = 0 if variants else is_above(large_tiles, chip.multiprocessors)
        for rows, count, when in ((64, 64, fills_the_chip), (16, 128, less(64, keys)), (16, 64, 1), (16, 32, 1)):
            shared_bytes = _shared_bytes(rows, count, depth, value_depth, itemsize)
            if count >= 128 // itemsize and shared_bytes <= min(chip.shared_bytes, 100 << 10):
                blocks = matrices * ceil_div(queries, rows)
                variants.append(Variant(blocks, _THREADS, {"QUERIES": rows, "KEYS": count}, shared_bytes, when))
        return variants


def panel_row_bytes(nbytes: int) -> int:
    """The size of a row in shared memory, where it is padded to whole panels."""
    return 64 if nbytes <= 64 else -(-nbytes // 128) * 128


def _shared_bytes(queries: int, keys: int, depth: int, value_depth: int, itemsize: int) -> int:
    """The size of attention.cu's `Shared`."""
    row_bytes = panel_row_bytes(depth * itemsize)
    value_rows = static(round_up(value_depth, ceil_div(value_depth, _THREADS // 4) * 8))
    return (queries + keys) * row_bytes + (value_rows + queries) * keys * itemsize + queries * (keys + 9) * 4
