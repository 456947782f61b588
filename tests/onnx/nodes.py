"""Models of one node, for tests that vary its attributes and optional inputs."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from tests.onnx.graphs import check, saved


class Weight(NamedTuple):
    """An input that the model holds: an array, or a tensor message."""

    value: object


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def node_model(operator, inputs, outputs=1, opset=21, **attributes):
    """The model and its feed. An input of None is left out. `outputs` is a count, or a list of ONNX's type codes."""
    domain, _, name = operator.replace("ms.", "com.microsoft.").rpartition(".")
    names = ["" if value is None else f"input{position}" for position, value in enumerate(inputs)]
    while names and not names[-1]:  # an older ONNX Runtime counts them as inputs that it lacks
        names.pop()
    feed, weights = {}, []
    for port, value in zip(names, inputs):
        if isinstance(value, Weight):
            is_message = isinstance(value.value, onnx.TensorProto)
            weights.append(value.value if is_message else onnx.numpy_helper.from_array(np.asarray(value.value)))
            weights[-1].name = port
        elif port:
            feed[port] = np.asarray(value)
    ports = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()
    ]
    if isinstance(outputs, int):
        results = [onnx.ValueInfoProto(name=f"output{position}") for position in range(outputs)]
    else:
        results = [helper.make_tensor_value_info(f"output{i}", code, None) for i, code in enumerate(outputs)]
    attributes = {key.rstrip("_"): value for key, value in attributes.items()}
    node = helper.make_node(name, names, [port.name for port in results], domain=domain, **attributes)
    opsets = [helper.make_opsetid(*each) for each in (("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 4))]
    graph = helper.make_graph([node], "test", ports, results, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feed


def check_node(folder, operator, inputs, outputs=1, *, target="cpu", strict=True, tolerance=1e-5, **settings):
    """Run one node as ONNX Runtime does."""
    model, feed = node_model(operator, inputs, outputs, **settings)
    return check(saved(model, folder), feed, target=target, strict=strict, tolerance=tolerance)
