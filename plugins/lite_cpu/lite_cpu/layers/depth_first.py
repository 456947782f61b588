"""Recording a series of layers, which may have just one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lite_core import TensorType, ops
from lite_core.backend import View
from lite_core.sizes import Dim, broadcast_shapes, same
from lite_core.toolkit.fusion import FusedParam
from lite_cpu.command_buffer import Record
from lite_cpu.commands import CpuCommands, LoadTimeCommands
from lite_cpu.layers.epilogues import CompiledEpilogue
from lite_cpu.layers.kinds import KINDS, UpsampleConcat
from lite_cpu.params import (
    NO_UPSAMPLING,
    ConcatInput,
    DepthFirstLayer,
    DepthFirstParam,
    Factors,
    UpsampleConcatParam,
    upsampled,
)


class _PreparedLayer:
    def __init__(
        self, member: DepthFirstLayer, x: TensorType, others: Sequence[Any], at_load: LoadTimeCommands
    ) -> None:
        self.member = member
        is_fused = isinstance(member.param, FusedParam)
        self.param = member.param.layer if is_fused else member.param
        self.weight_count = len(others) - (len(member.param.epilogue.inputs) - 1 if is_fused else 0)
        weights, operands = others[: self.weight_count], others[self.weight_count :]
        weight = weights[0].constant if is_fused else None  # before the layer packs and frees it
        self.layer = KINDS[type(self.param)](self.param, weights, member.is_planar, at_load)
        self.operand_factors = member.factors[1 + self.weight_count :]
        self.epilogue = None
        self.result = self.types(x, weights)[1]
        if is_fused:
            shape, chain = self.result.shape, member.param.epilogue
            self.epilogue = CompiledEpilogue(chain, operands, self.operand_factors, shape, at_load, weight)
            shapes = (upsampled(value.type, factors).shape for value, factors in zip(operands, self.operand_factors))
            self.result = self.result.with_shape(broadcast_shapes(shape, *shapes))

    def types(self, x: TensorType, weights: Sequence[Any]) -> tuple[TensorType, TensorType]:
        """The layer's channels-last input, and its result before the epilogue."""
        seen = self.member.as_seen([x, *(weight.type for weight in weights)])
        return seen[0], self.param.infer(*seen)


class PreparedLayers:
    """`inputs` are values, or anything else with their `type`, `shape` and `constant`."""

    def __init__(self, param: DepthFirstParam, inputs: Sequence[Any], at_load: LoadTimeCommands) -> None:
        self._param = param
        self._members = []
        x = inputs[0].type
        for member, others in zip(param.members, param.others(inputs)):
            self._members.append(_PreparedLayer(member, x, others, at_load))
            x = self._members[-1].result

    def record(self, commands: CpuCommands, inputs: Sequence[View], out: View) -> None:
        source, x = inputs[0], inputs[0].type
        pending: list[Record] = []
        for prepared, others in zip(self._members, self._param.others(inputs)):
            weights, operands = others[: prepared.weight_count], others[prepared.weight_count :]
            image, x = prepared.types(x, weights)
            own = [source, *weights] if isinstance(prepared.layer, UpsampleConcat) else weights
            pending.append(prepared.layer.fields(commands, image, own, x))
            if prepared.epilogue is None:
                continue
            if all(_fits(view.type, factors, x) for view, factors in zip(operands, prepared.operand_factors)):
                pending[-1].update(prepared.epilogue.fields(operands, x.shape))
                continue
            plain = commands.scratch(x.shape)
            self._flush(commands, pending, source, plain)
            operands = list(map(_upsample, [commands] * len(operands), operands, prepared.operand_factors))
            x = prepared.member.param.infer(image, *(view.type for view in (*weights, *operands)))
            source = out if prepared is self._members[-1] else commands.scratch(x.shape)
            commands.broadcast_chain(prepared.member.param.epilogue, [plain, *operands], source)
        self._flush(commands, pending, source, out)

    def _flush(self, commands: CpuCommands, layers: list[Record], x: View, out: View) -> None:
        if layers:
            is_image = not isinstance(self._members[0].param, ops.FcParam)
            commands.add("layers", x=x, out=out, batch=x.shape[0] if is_image else 1, layers=layers)
            layers.clear()


def depth_first_param(*params: Any, inputs: int, shape: tuple[Dim, ...]) -> DepthFirstParam:
    """Plain layers that each take so many inputs."""
    return DepthFirstParam(tuple(DepthFirstLayer(param, (NO_UPSAMPLING,) * inputs) for param in params), shape)


def _fits(operand: TensorType, factors: Factors, result: TensorType) -> bool:
    """Open axes that almost always agree may yet broadcast against each other. These are the guards for that."""
    pairs = zip(upsampled(operand, factors).shape[::-1], result.shape[::-1])
    return all((same(size, 1) and factors == NO_UPSAMPLING) or size == full for size, full in pairs)


def _upsample(commands: CpuCommands, x: View, factors: Factors) -> View:
    if factors == NO_UPSAMPLING:
        return x
    out = commands.scratch(upsampled(x.type, factors).shape)
    param = depth_first_param(UpsampleConcatParam((ConcatInput(factors),), out.shape), inputs=1, shape=out.shape)
    PreparedLayers(param, [x], LoadTimeCommands(commands.device, commands.processor, commands.node)).record(
        commands, [x], out
    )
    return out
