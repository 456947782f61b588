"""Networks with seeded weights, shaped like InsightFace's small detector (SCRFD) and recogniser (MobileFaceNet).

The trained ones are not in its wheel, and are licensed for research only.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class _Network:
    def __init__(self, gain):
        """`gain` scales the variance of the convolutions' weights, so that values neither fade nor grow."""
        self.gain = gain
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def add(self, op, *inputs, **attributes):
        names = []
        for given in inputs:
            if isinstance(given, np.ndarray):
                self.weights.append(numpy_helper.from_array(given, f"weight{len(self.weights)}"))
            names.append(given if isinstance(given, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(op, names, [output := f"value{len(self.nodes)}"], **attributes))
        return output

    def normal(self, *shape, mean=0.0, scale=1.0):
        return self.rng.normal(mean, scale, shape).astype(np.float32)

    def conv(self, x, inputs, outputs, size=1, stride=1, groups=1, bias=0.0):
        weight = self.normal(
            outputs, inputs // groups, size, size, scale=(inputs // groups * size**2 / self.gain) ** -0.5
        )
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.add("Conv", x, weight, self.normal(outputs, mean=bias, scale=0.05), group=groups, **window)

    def save(self, path, input_shape, output_shapes):
        def ports(shapes):
            return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes[name]) for name in shapes]

        graph = helper.make_graph(
            self.nodes, path.stem, ports({"image": input_shape}), ports(output_shapes), self.weights
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path)


def save_detector(path):
    """Scores, boxes and five landmarks, for two anchors at each of three strides."""
    net = _Network(gain=2.2)

    def separable(x, inputs, outputs, stride=1):
        x = net.add("Relu", net.conv(x, inputs, inputs, 3, stride, groups=inputs))
        return net.add("Relu", net.conv(x, inputs, outputs))

    x, channels, levels = separable(net.add("Relu", net.conv("image", 3, 16, 3, 2)), 16, 16), 16, []
    for width, blocks in ((40, 2), (72, 3), (152, 2), (288, 6)):
        for block in range(blocks):
            x, channels = separable(x, channels, width, 1 if block else 2), width
        levels.append((x, width))
    levels = [net.conv(x, width, 16) for x, width in levels[1:]]
    for level in (1, 0):
        sizes = net.add("Shape", levels[level])
        empty = np.zeros(0, np.float32)
        levels[level] = net.add("Add", levels[level], net.add("Resize", levels[level + 1], empty, empty, sizes))
    heads, outputs = [separable(separable(net.conv(x, 16, 16, 3), 16, 64), 64, 64) for x in levels], {}
    for values, bias in ((1, 0), (4, 3), (10, 0)):
        for x in heads:
            x = net.add("Transpose", net.conv(x, 64, 2 * values, 3, bias=bias), perm=[2, 3, 0, 1])
            x = net.add("Reshape", x, np.array([-1, values]))
            outputs[net.add("Sigmoid", x) if values == 1 else x] = [None, values]
    net.save(path, [1, 3, "?", "?"], outputs)


def save_recogniser(path):
    net = _Network(gain=1.3)

    def activated(x, inputs, outputs, *window):
        return net.add("PRelu", net.conv(x, inputs, outputs, *window), net.normal(outputs, 1, 1, mean=0.2, scale=0.1))

    x, channels = activated(activated("image", 3, 64, 3, 2), 64, 64, 3, 1, 64), 64
    for width, blocks in ((64, 5), (128, 7), (128, 3)):
        for block in range(blocks):
            wide = 2 * width
            y = net.conv(activated(activated(x, channels, wide), wide, wide, 3, 1 if block else 2, wide), wide, width)
            x, channels = net.add("Add", x, y) if block else y, width
    x = net.add("Flatten", activated(activated(x, channels, 512), 512, 64))
    x = net.add("Gemm", x, net.normal(512, 64 * 49, scale=0.01), net.normal(512), transB=1)
    x = net.add("BatchNormalization", x, *(net.normal(512, mean=mean, scale=0.1) for mean in (1, 0, 0, 1)))
    net.save(path, ["None", 3, 112, 112], {x: [1, 512]})  # as published: the output claims a batch of one
