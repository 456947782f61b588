"""Small ONNX models for tests, written in ONNX's own text format, and their judge."""

import collections

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import lite_core as lite
from tests.graphs import graph_of


def parsed(graph, *, opset=21, domains=(), **weights):
    """The model with this graph, such as `(float[n] x) => (float y) { y = Relu(x) }`. Functions may follow it."""
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> test {graph}")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return model


def saved(model, folder, name="model.onnx"):
    path = folder / name
    path.write_bytes(model.SerializeToString())
    return path


def reference_session(path):
    """ONNX Runtime, running the graph as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def assert_matches(predictor, session, inputs, tolerance=1e-5):
    """`tolerance` is relative to each output's largest value."""
    inputs = inputs if isinstance(inputs, dict) else dict(zip((port.name for port in predictor.inputs), inputs))
    for port, actual, expected in zip(predictor.outputs, predictor.run(inputs), session.run(None, inputs), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), port.name
        if expected.dtype.kind == "f":
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=port.name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=port.name)


def check(path, *input_sets, target="cpu", strict=False, tolerance=1e-5):
    """Run a model on each list of inputs, as ONNX Runtime does. Returns the predictor."""
    predictor, session = lite.load(path, target=target, strict=strict), reference_session(path)
    for inputs in input_sets:
        assert_matches(predictor, session, inputs, tolerance)
    return predictor


def portable_ops(path):
    """How often each op occurs after the portable passes, shape arithmetic and control flow included."""
    predictor = lite.load(path, target="host")  # its graph lasts only as long as it does
    ops = collections.Counter(node.op for inner in graph_of(predictor).walk() for node in inner.nodes)
    assert ops
    return ops


def padded_batch(rng, *lengths):
    """Token ids, their mask and their types, for sentences of these lengths."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return [rng.integers(1000, 20000, mask.shape) * mask, mask, np.zeros_like(mask)]
