"""Models and pages whose right answers need no trained network.

The detector marks what is dark. The recogniser reads red as "a", green as "b" and blue as "c".
"""

import numpy as np
from PIL import Image, ImageDraw

from tests.onnx.graphs import parsed, saved

COLOURS = {"a": "#f00", "b": "#0f0", "c": "#00f"}


def detector(folder, shape="n,3,h,w"):
    graph = f"(float[{shape}] x) => (float y) {{ m = ReduceMean(x, one)  d = Less(m, zero)  y = Cast<to=1>(d) }}"
    return saved(parsed(graph, one=[1], zero=np.float32(0)), folder, "det.onnx")


def recogniser(folder, shape="n,3,48,w", characters="a\nb\nc"):
    graph = f"""(float[{shape}] x) => (float y) {{
        columns = ReduceMean<keepdims=0>(x, two)  steps = AveragePool<kernel_shape=[8], strides=[8]>(columns)
        colours = Transpose<perm=[0,2,1]>(steps)  logits = MatMul(colours, weights)  biased = Add(logits, bias)
        y = Softmax(biased) }}"""
    weights = np.float32([[1, 0, 0, 1, 0], [1, 0, 1, 0, 0], [1, 1, 0, 0, 0]]) * 1000  # blue first
    model = parsed(graph, two=[2], weights=weights, bias=np.float32([100, 0, 0, 0, -5000]))
    if characters:
        model.metadata_props.add(key="character", value=characters)
    return saved(model, folder, "rec.onnx")


def page(*lines, size=(160, 96)):
    """Line i is a bar from (16, 16 + 24 i), with 24 x 12 pixels for each letter."""
    image = Image.new("RGB", size, "white")
    for row, line in enumerate(lines):
        for column, letter in enumerate(line):
            left, top = 16 + 24 * column, 16 + 24 * row
            ImageDraw.Draw(image).rectangle((left, top, left + 23, top + 11), COLOURS[letter])
    return image


def texts(pages):
    return [page.text for page in pages]
