"""Launching wide_recurrent.cu: the type of its operands, and how it divides the weights and the sequences."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node, Value
from lite_core.sizes import Dim, less, round_up, static
from lite_core.toolkit.views import VIEW_OPS
from lite_cuda.arguments import Arguments
from lite_cuda.commands import CudaCommands
from lite_cuda.device import CudaDevice
from lite_cuda.launches import Variant
from lite_cuda.source import HALF_TYPES, Constants, Identifier

_WARPS, _THREADS, _WARP_UNITS, _SPAN_BYTES = 8, 256, 16, 64
_LARGEST_TILE, _MOST_TILES = 32, 4
_RING = 16
_COUNTERS = 4  # of roster.cuh
_OPERAND_REGISTERS = 204  # for weights, states and sums
_WINDOW_CHUNKS = 8
_HALF_SCALE = 14  # 2 to this power is near the top of float16's range
_COPIES = (*VIEW_OPS, "strided_copy", "concat", "io_copy")
_SPANS_OF_WIDE_STRIPS = 4


def largest_weight(node: Node) -> float:
    """NaN if the recurrent weights are not constant."""
    weights = node.inputs[1].constant
    return math.nan if weights is None else max(float(weights.max()), -float(weights.min()))


def _is_within_one(value: Value) -> bool:
    if value.constant is not None:
        return bool((abs(value.constant) <= 1).all())
    node = value.producer
    return node is not None and node.op in _COPIES and all(map(_is_within_one, node.inputs))


class _Strips(NamedTuple):
    """See strips.cuh."""

    depth_warps: int
    spans: int
    units: int
    total: int


class _Room(NamedTuple):
    """How many spans of states, tiles, and spans of weights in registers and in shared memory a block has room for."""

    window: int
    tiles: int
    held: int
    shared: int
    shared_bytes: int


class WideRecurrence:
    def __init__(self, node: Node, device: CudaDevice, precision: str) -> None:
        self._node, self._device, self._arithmetic = node, device, precision
        self._counters = View.of_constant(np.zeros(_COUNTERS, np.uint64), device)
        self._gate_slots = 1 if node.param.gates == 1 else 4
        self._state_scale = self._weight_scale = 1.0
        # If the hidden state is certain to stay within 1, both operands can be scaled to the top of float16's range.
        # One float16 then has TF32's digits in half the room, and two have those of float32.
        is_bounded = precision in ("float32", "tf32") and node.param.cell != "relu" and _is_within_one(node.inputs[3])
        if is_bounded and 2**-60 < (largest := largest_weight(node)) < 2**60:
            self._arithmetic = "float16" if precision == "tf32" else precision
            self._state_scale, self._weight_scale = 2.0**_HALF_SCALE, 2.0 ** (_HALF_SCALE - math.frexp(largest)[1])
        self._is_split = self._arithmetic == "float32" and self._state_scale > 1
        self._uses_fma = self._arithmetic == "float32" and not self._is_split
        self._element = HALF_TYPES.get(self._arithmetic, np.dtype(np.float32))

    @functools.cached_property
    def _rounded_weights(self) -> View | None:
        weights = self._node.inputs[1].constant
        if weights is None or self._is_split:  # the kernel scales and splits them as it loads them
            return None
        if self._weight_scale == 1 and weights.itemsize <= self._element.itemsize:
            return None
        scaled = np.multiply(weights, self._weight_scale, dtype=np.float32)
        return View.of_constant(np.ascontiguousarray(scaled, self._element), self._device)

    def arguments(self, commands: CudaCommands, weights: View, sequences: Dim) -> Arguments:
        """Those that the kernel needs beyond the ones that it shares with recurrent.cu."""
        directions, _, hidden = weights.shape
        spans = max(strips.depth_warps * strips.spans for strips in map(self._strips, (1, _SPANS_OF_WIDE_STRIPS)))
        planes = _RING, directions, round_up(sequences, _LARGEST_TILE), spans * _SPAN_BYTES // self._element.itemsize
        return {
            "strip_weights": self._rounded_weights or weights,
            "weight_scale": self._weight_scale,
            "unscale": 1 / (self._state_scale * self._weight_scale),
            "ring": commands.scratch(planes, self._element),
            "workspace": commands.scratch((directions, sequences, hidden, 2)),
            "counters": self._counters,
        }

    def variants(self, sequences: Dim) -> list[Variant]:
        """The smallest tile, and then the narrowest strips, with which each tile has blocks of its own.

        Narrow strips make a step short. With many sequences, wide ones read the states less often.
        """
        narrow, wide = self._strips(1), self._strips(_SPANS_OF_WIDE_STRIPS)
        if self._uses_fma:
            return [self._variant(narrow, 8, less(sequences, 3), is_pair=True), self._variant(narrow, 8, 1)]
        # The largest tile's sums take so much room that it pays only if the weights still stay on the chip.
        room = self._room(wide, _LARGEST_TILE)
        largest_pays = wide.depth_warps > 2 and room.tiles > 1 and room.held + room.shared == wide.spans
        largest_pays &= not self._is_split
        choices = dict.fromkeys([(narrow, 8), (wide, 8), (wide, 16), *[(wide, _LARGEST_TILE)] * largest_pays])
        copies = {strips: max(self._device.chip.multiprocessors // strips.total, 1) for strips in (narrow, wide)}
        return [self._variant(strips, tile, less(sequences, copies[strips] * tile + 1)) for strips, tile in choices]

    def _strips(self, least: int) -> _Strips:
        """With `least` spans for each warp, if possible."""
        directions, _, hidden = map(static, self._node.inputs[1].shape)
        spans = -(-hidden * self._element.itemsize // _SPAN_BYTES)
        depth_warps = next((count for count in (8, 4) if spans >= count * least), 2)
        units = _WARP_UNITS * _WARPS // depth_warps
        return _Strips(depth_warps, -(-spans // depth_warps), units, directions * -(-hidden // units))

    def _room(self, strips: _Strips, tile: int, *, is_pair: bool = False) -> _Room:
        chip, gates, octets = self._device.chip, self._node.param.gates, tile // 8
        span_registers = 8 * gates
        items = -(-strips.units * tile // _THREADS)
        sums = octets * gates * (16 if self._uses_fma and not is_pair else 8 if self._is_split else 4)
        window = min(strips.spans, _WINDOW_CHUNKS // octets)
        fitting = (_OPERAND_REGISTERS - sums - 4 * window * octets - gates * (items - 1)) // span_registers
        held = strips.spans if strips.spans <= fitting else max(fitting - 1, 1)  # the others need one span's room

        used = 4 * strips.depth_warps * tile * (strips.units + 1) * self._gate_slots  # by the sums
        progress_bytes, span_bytes = 16 * items * _THREADS, 4 * span_registers * _THREADS
        tiles = min((chip.shared_bytes - used) // progress_bytes, _MOST_TILES)
        used += tiles * progress_bytes
        shared = min((chip.shared_bytes - used) // span_bytes, strips.spans - held)
        if self._is_split and held + shared == strips.spans - 1:  # a tight fit is quicker than reading the last span
            held += 1
        return _Room(window, tiles, held, shared, used + shared * span_bytes)

    def _variant(self, strips: _Strips, tile: int, when: Dim, *, is_pair: bool = False) -> Variant:
        room, multiprocessors = self._room(strips, tile, is_pair=is_pair), self._device.chip.multiprocessors
        constants: Constants = {"ARITHMETIC": Identifier(self._arithmetic.upper()), "Element": self._element}
        constants |= {"SEQUENCES": tile, "DEPTH_WARPS": strips.depth_warps}
        constants |= {"IS_PAIR": is_pair, "IS_SPLIT": self._is_split}
        constants |= {"WINDOW": room.window, "TILES": room.tiles, "HELD_SPANS": room.held, "SHARED_SPANS": room.shared}
        constants |= {"GATE_SLOTS": self._gate_slots, "RING": _RING, "STATE_SCALE": int(self._state_scale)}
        copies, turns = multiprocessors // strips.total, -(-strips.total // multiprocessors)
        blocks = copies * strips.total or -(-strips.total // turns)
        return Variant(blocks, _THREADS, constants, room.shared_bytes, when)
