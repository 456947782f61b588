"""The benchmark's models and inputs. Those that cannot be downloaded are written as ONNX, with seeded weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests import assets

SHAPES = {
    "det": (1, 3, 640, 640),
    "cls": (6, 3, 48, 192),
    "rec": (6, 3, 48, 320),
    "resnet50": (1, 3, 224, 224),
    "mobilenetv2": (1, 3, 224, 224),
    "minilm": (1, 128),
}
OCR = ("det", "cls", "rec")


class Network:
    """Weights are scaled so that activations stay near one, as after training."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list = []
        self.weights: list = []
        self.channels = {"x": 3}

    def op(self, op: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        from onnx import helper, numpy_helper

        name, names = f"v{len(self.nodes)}", []
        for i, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}_{i}")
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(value.astype(np.float32), names[-1]))
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        self.channels[name] = self.channels[names[0]]
        return name

    def conv(self, x: str, channels: int, size: int, stride: int = 1, groups: int = 1, gain: float = 1.4) -> str:
        shape = (channels, self.channels[x] // groups, size, size)
        weight = self.rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))
        y = self.op(
            "Conv", x, weight, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4, group=groups
        )
        self.channels[y] = channels
        scale, variance = self.rng.uniform(0.8, 1.2, (2, channels))
        return self.op("BatchNormalization", y, gain * scale, *self.rng.normal(0, 0.1, (2, channels)), variance)

    def relu6(self, x: str) -> str:
        return self.op("Clip", x, np.array(0), np.array(6))

    def classify(self, x: str) -> str:
        weight = self.rng.standard_normal((1000, self.channels[x])) / math.sqrt(self.channels[x])
        return self.op("Gemm", self.op("Flatten", self.op("GlobalAveragePool", x)), weight, np.zeros(1000), transB=1)

    def save(self, y: str, input_shape: list[int | str], path: Path) -> None:
        from onnx import TensorProto, helper

        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)
        scores = helper.make_tensor_value_info(y, TensorProto.FLOAT, ["n", "classes"])
        graph = helper.make_graph(self.nodes, path.stem, [x], [scores], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        path.write_bytes(model.SerializeToString())


def _resnet50(net: Network) -> str:
    x = net.op("Relu", net.conv("x", 64, 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = net.op("Relu", net.conv(net.op("Relu", net.conv(x, width, 1)), width, 3, stride))
            y = net.conv(y, 4 * width, 1, gain=0.3)
            x = net.op("Relu", net.op("Add", y, x if block else net.conv(x, 4 * width, 1, stride, gain=1)))
    return x


def _mobilenetv2(net: Network) -> str:
    x = net.relu6(net.conv("x", 32, 3, 2))
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, channels, blocks, stride in stages:
        for block in range(blocks):
            wide = net.channels[x] * expansion
            y = net.relu6(net.conv(x, wide, 1)) if expansion > 1 else x
            y = net.relu6(net.conv(y, wide, 3, 1 if block else stride, groups=wide))
            x = net.op("Add", x, net.conv(y, channels, 1, gain=0.5)) if block else net.conv(y, channels, 1, gain=1)
    return net.relu6(net.conv(x, 1280, 1))


_GENERATED: dict[str, Callable[[Network], str]] = {"resnet50": _resnet50, "mobilenetv2": _mobilenetv2}


def onnx_file(name: str) -> Path:
    if name in OCR:
        return assets.ocr_model(name, "onnx")
    if name == "minilm":
        return assets.minilm()
    path = assets.CACHE / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        net = Network()
        net.save(net.classify(_GENERATED[name](net)), ["n", 3, 224, 224], path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def lite_file(name: str) -> Path:
    """Lite reads PP-OCRv4 as Paddle wrote it, which the peers cannot all do."""
    return assets.ocr_model(name) if name in OCR else onnx_file(name)


def inputs(name: str, shape: tuple[int, ...] | None = None) -> dict[str, np.ndarray]:
    shape, rng = shape or SHAPES[name], np.random.default_rng(1)
    if name != "minilm":
        return {"x": rng.standard_normal(shape, np.float32)}
    tokens = rng.integers(1000, 30000, shape)
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def unseen_shapes(name: str) -> list[tuple[int, ...]]:
    """Distinct sizes in a seeded order: 100 widths for rec, 30 pages for det."""
    rng = np.random.default_rng(2)
    if name == "rec":
        return [(1, 3, 48, int(width)) for width in rng.permutation(np.arange(100, 500))[:100]]
    sides = range(320, 961, 32)
    return [(1, 3, sides[i // len(sides)], sides[i % len(sides)]) for i in rng.permutation(len(sides) ** 2)[:30]]
