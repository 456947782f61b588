"""GRU, LSTM and plain recurrences over ragged sequences."""

from __future__ import annotations

from lite_core import Kernel, Place
from lite_core.backend import View
from lite_core.graph import Node
from lite_opencl.commands import OpenCLCommands
from lite_opencl.kernels.packing import PackedWeight
from lite_opencl.templates import variant

_MOST_DIRECTIONS = 31


class Recurrent(Kernel, op="recurrent", place=Place("opencl", "float32")):
    """A work-group takes each sequence and direction through all its steps, in one launch."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if len(node.param.reverse) > _MOST_DIRECTIONS:
            return f"takes up to {_MOST_DIRECTIONS} directions"
        return None if node.inputs[1].type.is_static else "the weight has an open size"

    def prepare(self) -> None:
        self.weight = PackedWeight(self.node.inputs[1], self.device, lambda weight: weight.mT, padded_axes=0)

    def record(self, commands: OpenCLCommands, x: View, weight: View, bias: View, initial: View, *views: View) -> None:
        starts, lengths, *peepholes, y, state = views
        (directions, width, hidden), batch = weight.shape, starts.shape[0]
        commands.fill_with_zeros(y)
        param, packed = self.param, self.weight.view(commands, weight)
        launch = commands.launch(variant("recurrent"), (batch, directions), counts_groups=True)
        launch.set(x=x, weight=packed, bias=bias, initial=initial, starts=starts, lengths=lengths, y=y, state=state)
        launch.set(workspace=commands.scratch((directions, batch, width + hidden)), fault=commands.fault_flag)
        launch.set(code=commands.fault("a sequence's length is negative or runs past the rows of the input"))
        launch.set(rows=x.shape[0], stride=param.stride, hidden=hidden, gates=param.gates, **{f"is_{param.cell}": True})
        launch.set(reverse=sum(bool(reverse) << i for i, reverse in enumerate(param.reverse)))
        if peepholes:
            launch.set(peepholes=peepholes[0], has_peepholes=True)
