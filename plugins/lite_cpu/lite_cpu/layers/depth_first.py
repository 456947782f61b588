"""Preparing and recording a depth-first fusion of layers. A layer by itself is a fusion of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lite_core import TensorType
from lite_core.backend import View
from lite_core.graph import Value
from lite_core.sizes import broadcast_shapes, same
from lite_core.toolkit.fusion import FusedParam
from lite_core.toolkit.images import TO_LAST
from lite_cpu.bfloat16 import ROUNDED_LAYERS, STORED
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.commands import CpuCommands, LoadTimeCommands
from lite_cpu.integer_params import IntegerLayerParam
from lite_cpu.layers.epilogues import CompiledEpilogue, strided_operand
from lite_cpu.layers.integers import IntegerLayer
from lite_cpu.layers.kinds import KINDS, Layer, UpsampleConcat
from lite_cpu.params import NO_UPSAMPLING, DepthFirstLayer, Factors, inputs_by_layer, upsampled_shape

_KINDS: dict[type, type[Layer[Any]]] = {**KINDS, IntegerLayerParam: IntegerLayer}


class _PreparedLayer:
    """A layer with its weights packed and its epilogue compiled."""

    def __init__(
        self, layer: DepthFirstLayer, x: TensorType, others: Sequence[Value], at_load: LoadTimeCommands
    ) -> None:
        fused = layer.param if isinstance(layer.param, FusedParam) else None
        weights, operands = fused.split(others) if fused else (others, ())
        param = fused.layer if fused else layer.param
        self.kind = _KINDS[type(param)](param, weights, layer.is_planar, at_load)
        self.weight_count = len(weights)
        self.operand_factors = layer.factors[1 + len(weights) :]
        self.epilogue = None
        self.result = self.types(x, weights)[1]
        self.plain_shape = self.result.shape
        if fused:
            shape, weight = self.result.shape, None if isinstance(self.kind, UpsampleConcat) else weights[0]
            self.epilogue = CompiledEpilogue(fused.epilogue, operands, self.operand_factors, shape, at_load, weight)
            shapes = map(upsampled_shape, (value.shape for value in operands), self.operand_factors)
            self.result = self.result.with_shape(broadcast_shapes(shape, *shapes))

    def types(self, x: TensorType, weights: Iterable[Value | View]) -> tuple[TensorType, TensorType]:
        """The layer's channels-last input, and its result before the epilogue."""
        image = x.with_shape(x.shape[axis] for axis in TO_LAST) if self.kind.is_planar else x
        return image, self.kind.param.infer(image, *(weight.type for weight in weights))


class PreparedLayers:
    """`x` is the type of the first layer's image, and `others` are the remaining inputs of each layer in turn."""

    def __init__(
        self, layers: Sequence[DepthFirstLayer], x: TensorType, others: Sequence[Value], at_load: LoadTimeCommands
    ) -> None:
        self._layers = layers
        self._prepared: list[_PreparedLayer] = []
        for layer, own in inputs_by_layer(layers, others):
            self._prepared.append(_PreparedLayer(layer, x, own, at_load))
            x = self._prepared[-1].result

    @property
    def residual_read_once(self) -> Value | None:
        """The last layer's residual, if each element is read just before its result is stored, and never again."""
        last = self._prepared[-1]
        if not (isinstance(last.kind.param, ROUNDED_LAYERS) and last.epilogue and last.epilogue.is_in_registers):
            return None
        return last.epilogue.residual if all(map(same, last.result.shape, last.plain_shape)) else None

    def record(self, commands: CpuCommands, source: View, others: Sequence[View], out: View) -> None:
        x = source.type
        pending: list[Record] = []
        for prepared, (layer, own) in zip(self._prepared, inputs_by_layer(self._layers, others)):
            weights, operands = own[: prepared.weight_count], own[prepared.weight_count :]
            image, x = prepared.types(x, weights)
            if isinstance(prepared.kind, UpsampleConcat):
                weights = [source, *weights]
            pending.append(prepared.kind.fields(commands, image, weights, x))
            if image.dtype == STORED:
                pending[-1]["type"] = enum_value("type", STORED)
            if layer.stores_bfloat16:
                pending[-1]["out_type"], x = enum_value("type", STORED), TensorType(STORED, x.shape)
            if prepared.epilogue is None:
                continue
            if all(_fits(view, factors, x) for view, factors in zip(operands, prepared.operand_factors)):
                pending[-1].update(prepared.epilogue.fields(operands, x.shape))
                continue
            # For this shape an operand broadcasts in a way that was not planned for, so the epilogue runs unfused.
            plain = commands.scratch(x.shape)
            self._flush(commands, pending, source, plain)
            operands = [_upsample(commands, view, factors) for view, factors in zip(operands, prepared.operand_factors)]
            x = x.with_shape(broadcast_shapes(x.shape, *(view.shape for view in operands)))
            source = out if prepared is self._prepared[-1] else commands.scratch(x.shape)
            commands.broadcast_chain(prepared.epilogue.chain, [plain, *operands], source)
        if pending and self._prepared[-1].kind.param.op in ("integer_conv2d", "integer_fc"):
            pending[-1]["integers"] = pending[-1]["integers"] | {"extremes": commands.take_extremes()}
        self._flush(commands, pending, source, out)

    def _flush(self, commands: CpuCommands, layers: list[Record], x: View, out: View) -> None:
        if layers:
            is_image = len(x.shape) == 4 and self._prepared[0].kind.param.op not in ("fc", "integer_fc")
            batch = x.shape[0] * out.shape[1] if "slices" in layers[0] else x.shape[0] if is_image else 1
            commands.add("layers", x=x, out=out, batch=batch, layers=layers)
            layers.clear()


def _fits(operand: View, factors: Factors, result: TensorType) -> bool:
    """Two open axes are usually equal, but one may be 1 and broadcast. Comparing them here leaves guards for that."""
    pairs = zip(upsampled_shape(operand.shape, factors)[::-1], result.shape[::-1])
    return all((same(size, 1) and factors == NO_UPSAMPLING) or size == full for size, full in pairs)


def _upsample(commands: CpuCommands, x: View, factors: Factors) -> View:
    if factors == NO_UPSAMPLING:
        return x
    out = commands.scratch(upsampled_shape(x.shape, factors))
    _, shape, strides = strided_operand(x, factors, out.shape)
    commands.strided_copy(shape, x, strides, out)
    return out
