"""A detector with the layers of PP-YOLOE-s, as it is deployed, and seeded weights. It needs Paddle 2.6 and paddle2onnx.

`python -m benchmarks.detectors_paddle FOLDER` writes the folder `ppyoloe` there, and `ppyoloe.onnx`.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import paddle2onnx
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.nn import functional

from benchmarks.detector_images import SIZES, picture

CLASSES, BINS, WIDTHS, SCORE_THRESHOLD = 80, 17, (96, 192, 384), 0.01


def _layer(inputs: int, width: int, kernel: int = 1, stride: int = 1) -> nn.Layer:
    conv = nn.Conv2D(inputs, width, kernel, stride, kernel // 2, bias_attr=False)
    norm = nn.BatchNorm2D(width, momentum=0.0, bias_attr=nn.initializer.Constant(0.5))
    return nn.Sequential(conv, norm, nn.Swish())


class Gate(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2D(width, width, 1)

    def forward(self, x: Any) -> Any:
        return x * functional.hardsigmoid(self.mix(x.mean((2, 3), keepdim=True)))


class CrossStage(nn.Layer):
    def __init__(self, inputs: int, width: int, outputs: int, depth: int = 1, *, is_gated: bool = False) -> None:
        super().__init__()
        half = width // 2
        self.short, self.long = _layer(inputs, half), _layer(inputs, half)
        self.blocks = nn.LayerList([nn.Sequential(_layer(half, half, 3), _layer(half, half, 3)) for _ in range(depth)])
        self.last = nn.Sequential(*[Gate(width)] * is_gated, _layer(width, outputs))

    def forward(self, x: Any) -> Any:
        y = self.long(x)
        for block in self.blocks:
            y = y + block(y)
        return self.last(paddle.concat([self.short(x), y], 1))


class Head(nn.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.for_classes, self.for_sides = (nn.Sequential(Gate(width), _layer(width, width)) for _ in range(2))
        self.classes, self.sides = (nn.Conv2D(width, n, 3, padding=1) for n in (CLASSES, 4 * BINS))

    def forward(self, x: Any) -> tuple[Any, Any]:
        bins = self.sides(self.for_sides(x)).reshape([0, 4, BINS, -1])
        reach = (functional.softmax(bins, 2) * paddle.arange(BINS, dtype="float32").unsqueeze(1)).sum(2)
        return self.classes(self.for_classes(x) + x).flatten(2), reach


def _multiclass_nms(boxes: Any, scores: Any) -> tuple[Any, Any]:
    helper = LayerHelper("multiclass_nms3")
    kinds = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {name: helper.create_variable_for_type_inference(dtype) for name, dtype in kinds.items()}
    settings = {"score_threshold": SCORE_THRESHOLD, "nms_top_k": 1000, "keep_top_k": 300, "nms_threshold": 0.7}
    settings |= {"background_label": -1, "nms_eta": 1.0, "normalized": True}
    helper.append_op(
        type="multiclass_nms3", inputs={"BBoxes": boxes, "Scores": scores}, outputs=outputs, attrs=settings
    )
    return outputs["Out"], outputs["NmsRoisNum"]


class Detector(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_layer(3, 16, 3, 2), _layer(16, 16, 3), _layer(16, 32, 3))
        self.stages = nn.LayerList()
        for n, depth in ((32, 1), (64, 2), (128, 2), (256, 1)):
            stage = CrossStage(n * 3 // 2, n * 3 // 2, 2 * n, depth, is_gated=True)
            self.stages.append(nn.Sequential(_layer(n, n * 3 // 2, 3, 2), stage))
        self.top = CrossStage(512, 384, 384)
        self.routes = nn.LayerList([_layer(n, n // 2) for n in (384, 192)])
        self.up = nn.LayerList([CrossStage(448, 192, 192), CrossStage(224, 96, 96)])
        self.strided = nn.LayerList([_layer(n, n, 3, 2) for n in (96, 192)])
        self.down = nn.LayerList([CrossStage(288, 192, 192), CrossStage(576, 384, 384)])
        self.heads = nn.LayerList([Head(width) for width in WIDTHS])

    def predictions(self, x: Any) -> list[tuple[Any, Any]]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        coarse = [self.top(maps[4])]
        for route, stage, finer in zip(self.routes, self.up, (maps[3], maps[2])):
            coarse.append(stage(paddle.concat([functional.interpolate(route(coarse[-1]), scale_factor=2.0), finer], 1)))
        levels = [coarse[2]]
        for strided, stage, coarser in zip(self.strided, self.down, (coarse[1], coarse[0])):
            levels.append(stage(paddle.concat([strided(levels[-1]), coarser], 1)))
        return [head(level) for head, level in zip(self.heads, levels)]

    def forward(self, x: Any) -> tuple[Any, Any]:
        boxes, logits = [], []
        for (own, reach), stride in zip(self.predictions(x), (8, 16, 32)):
            cells = np.indices([size // stride for size in SIZES["ppyoloe"]], np.float32)
            centres = paddle.assign(cells[::-1].reshape(1, 2, -1) + 0.5)
            before, after = paddle.split(reach, 2, 1)
            boxes.append(paddle.concat([centres - before, centres + after], 1) * stride)
            logits.append(own)
        scores = functional.sigmoid(paddle.concat(logits, 2))
        return _multiclass_nms(paddle.concat(boxes, 2).transpose([0, 2, 1]), scores)


@paddle.no_grad()
def export(folder: Path) -> None:
    paddle.seed(0)
    detector, x = Detector(), paddle.to_tensor(picture(*SIZES["ppyoloe"]))
    logits = [own.numpy()[0] for own, _ in detector.predictions(x)]  # in training mode, this sets the batch norms
    centred = np.concatenate([own - own.mean(1, keepdims=True) for own in logits], 1)
    shift = np.log(SCORE_THRESHOLD / (1 - SCORE_THRESHOLD)) - np.sort(centred, None)[-3000]
    for head, own in zip(detector.heads, logits):
        head.classes.bias.set_value((shift - own.mean(1)).astype(np.float32))
    detector.eval()
    prefix = folder / "ppyoloe" / "model"
    paddle.jit.save(detector, str(prefix), [paddle.static.InputSpec(x.shape, "float32", "x")])
    files = f"{prefix}.pdmodel", f"{prefix}.pdiparams", str(folder / "ppyoloe.onnx")
    paddle2onnx.export(*files, opset_version=14, verbose=False)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
