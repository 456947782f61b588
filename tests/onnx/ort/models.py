"""The small models that these tests share."""

import numpy as np

from tests.onnx.graphs import parsed

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def serialised(graph, **keywords):
    return parsed(graph, **keywords).SerializeToString()


ADD_ONE = serialised(
    "(float[n,3] x) => (float y, int64 best) { y = Add(x, w) best = ArgMax<axis=1>(x) }", w=np.ones(3, np.float32)
)
