"""Squeeze-and-excite, and the gates, enlargements and concats round it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, equal, maximum, minimum, select
from lite_core.toolkit.blend import Part
from lite_core.toolkit.c_printer import OPENCL, chain_function
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.strided import dense_strides
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.base import FLOAT32, OpenCLKernel, Packed
from lite_opencl.templates import variant
from lite_opencl.tuning import LARGEST_GROUP, lanes_and_slabs

_MOST_TERMS = 128
_PIXELS_PER_ITEM = 4


def _shares(pixels: Dim, lanes: int, most: Dim, pixels_per_item: int) -> Dim:
    return maximum(minimum(ceil_div(pixels, LARGEST_GROUP // lanes * pixels_per_item), most), 1)


def count_terms(pixels: Dim, channels: int) -> Dim:
    """One for each work-group of a squeeze. Every work-group of the blend that follows has to read them all."""
    lanes, slabs = lanes_and_slabs(channels)
    return slabs * _shares(pixels, lanes, _MOST_TERMS // slabs, _PIXELS_PER_ITEM)


class Squeeze(OpenCLKernel, op="channel_squeeze", place=FLOAT32):
    """Sums a share of the pixels, and puts that through the first layer of a squeeze-and-excite block."""

    def record(self, commands: OpenCLCommands, x: View, weight: View, out: View) -> None:
        channels: Any = weight.shape[0]
        (batch, count, hidden), (lanes, slabs) = out.shape, lanes_and_slabs(channels)
        sizes = dict(pixels=x.shape[1] * x.shape[2], channels=channels, hidden=hidden, lanes=lanes)
        kernel, arguments = variant("squeeze", ALIGNED=channels % 4 == 0), dict(sizes, x=x, weight=weight, out=out)
        commands.launch(kernel, (count // slabs, slabs, batch), arguments, counts_groups=True)


class Blend(OpenCLKernel, op="blend", place=FLOAT32):
    """One launch for each part finishes its gate, reads its images enlarged and writes into the joined result."""

    def prepare(self) -> None:
        parts = self.param.split(self.node.inputs)
        self.weights = [Packed(own[2], self.device) if part.gate else None for part, own in parts]

    def record(self, commands: OpenCLCommands, *views: View) -> None:
        *inputs, out = views
        batch, height, width, out_channels = out.shape
        start = 0
        for (part, own), weight in zip(self.param.split(inputs), self.weights):
            lanes, slabs = lanes_and_slabs(part.channels)
            arguments = _image_arguments(part, own[len(own) - len(part.factors) :])
            arguments.update(height=height, width=width, channels=part.channels, out_channels=out_channels)
            arguments.update(lanes=lanes, out=out.part(out.shape, start))
            if weight:
                terms, b1, w2, b2 = own[:4]
                arguments.update(terms=terms, b1=b1, w2=weight.view(commands, w2), b2=b2, hidden=terms.shape[2])
                arguments.update(term_count=terms.shape[1], term_stride=_broadcasting_strides(terms)[0])
            kernel = variant(
                "blend",
                _functions(part),
                GATED=part.gate is not None,
                IMAGES=len(part.factors),
                OPERANDS=", ".join(f"operands[{i}].x" for i in range((part.gate is not None) + len(part.factors))),
                ALIGNED=part.channels % 4 == start % 4 == out_channels % 4 == 0,
            )
            groups = 2 * commands.tuning.items // LARGEST_GROUP
            shares = _shares(height * width, lanes, ceil_div(groups, maximum(batch, 1) * slabs), 1)
            commands.launch(kernel, (shares, slabs, batch), arguments, counts_groups=True)
            start += part.channels


def _broadcasting_strides(view: View) -> list[Dim]:
    return [select(equal(size, 1), 0, step) for size, step in zip(view.shape[:-1], dense_strides(view.shape))]


def _image_arguments(part: Part, images: Sequence[View]) -> dict[str, Any]:
    arguments: dict[str, Any] = {f"in{i}": image for i, image in enumerate(images)}
    arguments["factors"] = [factor for pair in part.factors for factor in pair]
    arguments["strides"] = [step for image in images for step in _broadcasting_strides(image)]
    return arguments


def _functions(part: Part) -> str:
    chains = {"squeeze": part.gate.squeeze, "excite": part.gate.excite} if part.gate else {}
    return "".join(_function(name, chain) for name, chain in {**chains, "mix_operands": part.chain}.items())


def _function(name: str, chain: Chain | None) -> str:
    return chain_function(name, chain, OPENCL) if chain else f"static inline float {name}(float x) {{ return x; }}\n"
