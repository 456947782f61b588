"""Norms over more values than one block's registers hold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.ops import LayerNormParam
from lite_core.sizes import ceil_div, maximum, minimum, static
from lite_core.toolkit.chain import Chain, Step
from lite_core.toolkit.gpu.operands import always_divides
from lite_core.toolkit.gpu.portable.launches import THREADS, OnFloats, PortableEngines, PortableLaunch

if TYPE_CHECKING:
    from lite_core.testing import Case

_HELD = 8  # as in channel_moments.c
_WIDEST = 32


def _record_moments(commands: PortableEngines, x: View, groups: int, epsilon: float, mean: View, factor: View) -> None:
    """For x[batch, pixels, channels]. Each result is [batch, groups, copies]."""
    batch, pixels, channels = x.shape[0], x.shape[1], static(x.shape[2])
    vector = 1 if channels % 4 else 4
    width = min(1 << (channels // vector - 1).bit_length(), _WIDEST)
    strips, round_pixels = -(-channels // (vector * width)), THREADS // width * _HELD
    most_parts = ceil_div(4 * commands.units, maximum(batch, 1) * strips)
    part_length = maximum(ceil_div(ceil_div(pixels, round_pixels), most_parts), 1) * round_pixels
    parts = ceil_div(pixels, part_length)
    partials = {name: commands.scratch([batch * parts * channels]) for name in ("means", "squares")}
    sizes, jobs = {"pixels": pixels, "part_length": minimum(part_length, pixels)}, batch * parts * strips
    commands.launch_portable(
        PortableLaunch(
            "channel_moments",
            jobs,
            {"x": x},
            partials,
            {**sizes, "jobs": jobs, "width": width, "channels": channels},
            {"strips": strips, "parts": parts},
            {"VECTOR": vector, "MOST_THREADS": THREADS},
        )
    )
    threads = THREADS if channels // groups > 4 else 64
    commands.launch_portable(
        PortableLaunch(
            "group_moments",
            batch * groups,
            partials,
            {"mean": mean, "factor": factor},
            {**sizes, "jobs": batch * groups, "parts": parts, "copies": mean.shape[2], "epsilon": epsilon},
            {"groups": groups, "group_size": channels // groups},
            {"MOST_THREADS": threads},
            threads,
        )
    )


class GroupMoments(OnFloats, op="group_moments"):
    """Reads the image once, in parts, whose moments a second launch merges."""

    def record(self, commands: PortableEngines, x: View, *results: View) -> None:
        (batch, *space, channels), groups = x.shape, self.param.groups
        mean, factor = (y.part((batch, groups, channels // groups)) for y in results)
        _record_moments(commands, x.part((batch, math.prod(space), channels)), groups, self.param.epsilon, mean, factor)


class LongLayerNorm(OnFloats, op="layer_norm", alias="long", priority=-1):
    """The long rows of a group or instance norm, which it reads twice. Between layers, those become `group_moments`."""

    @classmethod
    def check_cases(cls) -> Iterator[Case]:
        from lite_core.testing import Case

        rng = np.random.default_rng(9)
        for length in (8200, 8193):
            x = rng.normal(3, size=(2, 3, length)).astype(np.float32)
            yield Case(LayerNormParam(), [x], name=f"groups of {length} values")

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        x, *weights = node.inputs
        if weights or x.rank != 3 or not isinstance(x.shape[1], int):  # other rows may be many and short
            return "takes [batch, groups, values], without a scale or a bias"
        return super().refuses(node)

    def record(self, commands: PortableEngines, x: View, out: View) -> None:
        rows, length = math.prod(x.shape[:-1]), x.shape[-1]
        channels = 4 if always_divides(4, length) else 1
        mean, factor = commands.scratch((rows, 1, 1)), commands.scratch((rows, 1, 1))
        _record_moments(commands, x.part((rows, length // channels, channels)), 1, self.param.epsilon, mean, factor)
        single = np.dtype(np.float32)
        steps = [("cast", (0,), single), ("elementwise_sub", (3, 1), single), ("elementwise_mul", (4, 2), single)]
        chain = Chain((x.dtype, single, single), tuple(Step(*step) for step in [*steps, ("cast", (5,), out.dtype)]))
        commands.chain(chain, (rows, length), [x, mean, factor], [(length, 1), (1, 0), (1, 0)], out)
