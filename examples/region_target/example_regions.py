"""Adds the target "openvino", which hands whole regions of a model to OpenVINO. The other ops run on `cpu`.

pip install ./examples/region_target && pip install --no-deps openvino
lite inspect MODEL --target openvino,cpu
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lite_core as lite
from lite_core import sizes
from lite_core.backend import Device, DeviceOptions, RegionKernel
from lite_core.graph import Graph, Node

# The ops that OpenVINO has too, with its names for them.
SAME_OPS = {"elementwise_add": "add", "elementwise_sub": "subtract", "elementwise_mul": "multiply"}
SAME_OPS |= {"hard_swish": "hswish", "sigmoid": "sigmoid", "silu": "swish", "tanh": "tanh"}
OTHER_OPS = ("clip", "concat", "conv2d", "fc", "reduce_mean", "relu", "reshape", "resize", "transpose")


class OpenVinoDevice(Device):
    """Tensors stay in the host's memory, so the base class does the rest."""

    is_reentrant = False  # each region has one request, so calls take turns

    def __init__(self, options: DeviceOptions) -> None:
        try:
            import openvino
        except ImportError as error:
            raise lite.TargetError("OpenVINO is missing. Run: pip install --no-deps openvino") from error
        self.core = openvino.Core()
        self.config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": options.threads or 0}
        super().__init__("openvino", self.core.get_property("CPU", "FULL_DEVICE_NAME"))


class Translation:
    """A region as an OpenVINO model. Each open size in a Param becomes one more input, after the region's own."""

    def __init__(self, graph: Graph) -> None:
        import openvino

        self.ov = ov = openvino.opset13
        self.open_sizes: dict[sizes.Size, Any] = {}
        inputs = [ov.parameter([n if isinstance(n, int) else -1 for n in x.shape], x.dtype) for x in graph.inputs]
        values = dict(zip(graph.inputs, inputs))
        for node in graph.nodes:
            operands = [
                ov.constant(np.array(x.constant, order="C")) if x.is_constant else values[x] for x in node.inputs
            ]
            values[node.output] = self.convert(node, *operands)
        results = [ov.result(values[y]) for y in graph.outputs]
        self.model = openvino.Model(results, [*inputs, *self.open_sizes.values()])

    def convert(self, node: Node, x: Any, *others: Any) -> Any:
        ov, param = self.ov, node.param
        match node.op:
            case "relu":
                return self.clip(x, 0, np.inf)
            case "clip":
                return self.clip(x, param.low, param.high)
            case "concat":
                return ov.concat([x, *others], param.axis)
            case "conv2d":
                return self.convolution(node, x, *others)
            case "fc":
                y = ov.matmul(x, others[0], False, False)
                return ov.add(y, others[1]) if others[1:] else y
            case "reduce_mean":
                return ov.reduce_mean(x, np.int64(param.axes), param.keep_dims)
            case "reshape":
                return ov.reshape(x, self.vector(param.shape), special_zero=False)
            case "resize":
                factors = np.float32([axis.factor for axis in param.axes])
                modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return ov.interpolate(x, factors, "nearest", "scales", axes=np.int64([2, 3]), **modes)
            case "transpose":
                return ov.transpose(x, np.int64(param.perm))
        return getattr(ov, SAME_OPS[node.op])(x, *others)

    def clip(self, x: Any, low: float, high: float) -> Any:
        """By selects, since OpenVINO's own relu and clamp lose NaN."""
        ov, bounds = self.ov, np.float32([low, high])
        x = x if low == -np.inf else ov.select(ov.less(x, bounds[0]), bounds[0], x)
        return x if high == np.inf else ov.select(ov.less(bounds[1], x), bounds[1], x)

    def convolution(self, node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
        ov, param = self.ov, node.param
        window = [list(field) for field in (param.strides, param.pads_before, param.pads_after, param.dilations)]
        if param.groups == 1:
            y = ov.convolution(x, weight, *window)
        else:
            grouped = ov.reshape(weight, np.int64([param.groups, -1, *node.inputs[1].shape[1:]]), special_zero=False)
            y = ov.group_convolution(x, grouped, *window)
        return y if bias is None else ov.add(y, ov.reshape(bias, np.int64([1, -1, 1, 1]), special_zero=False))

    def vector(self, shape: Sequence[sizes.Dim]) -> Any:
        for size in shape:
            if isinstance(size, sizes.Size) and size not in self.open_sizes:
                self.open_sizes[size] = self.ov.parameter([1], np.int64)
        parts = [self.ov.constant(np.int64([n])) if isinstance(n, int) else self.open_sizes[n] for n in shape]
        return self.ov.concat(parts, 0) if parts else np.int64([])


class OpenVino(RegionKernel, op=(*SAME_OPS, *OTHER_OPS), place=lite.Place("openvino", "float32", "NCHW")):
    """Compiles each region once, for every size of input."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param = node.param
        if any(size == 0 for value in (*node.inputs, node.output) for size in value.shape):
            return "takes no axis that is always empty"
        if node.op == "conv2d":
            fixed = (*param.pads_before, *param.pads_after, *node.inputs[1].shape)
            return None if all(isinstance(size, int) for size in fixed) else "takes fixed padding and weights"
        if node.op == "resize":
            axes = zip(param.axes, node.inputs[0].shape[2:])
            repeats = all(axis.factor in (1, 2, 4, 8) and axis.size == size * axis.factor for axis, size in axes)
            return None if param.mode == "nearest" and repeats else "takes only nearest upsampling by 2, 4 or 8"
        return None

    def compile(self, graph: Graph) -> Callable[..., list[np.ndarray]]:
        translation = Translation(graph)
        request = self.device.core.compile_model(translation.model, "CPU", self.device.config).create_infer_request()
        open_sizes = list(translation.open_sizes)

        # It refers to neither the graph nor the translation, so Lite's copy of the weights is freed.
        def run(resolve: Callable[..., Any], *inputs: np.ndarray) -> list[np.ndarray]:
            request.infer([*inputs, *(np.int64([resolve(size)]) for size in open_sizes)], share_outputs=True)
            return [tensor.data for tensor in request.output_tensors]

        return run


@lite.hookimpl
def lite_targets() -> list[lite.Target]:
    return [lite.Target("openvino", OpenVinoDevice, priority=-200)]


@lite.hookimpl
def lite_kernels(target: lite.Target) -> list[type[lite.Kernel]]:
    return [OpenVino] if target.name == "openvino" else []
