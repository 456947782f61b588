"""Models that Lite cannot load go to the real ONNX Runtime. `test_stand_in` has this in a process of its own."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_inference_collection
from onnxruntime.datasets import get_example

import lite_core as lite
import lite_onnx
from lite_onnx.ort import original
from lite_onnx.ort.environment import settings
from tests.onnx.graphs import parsed
from tests.onnx.ort.models import ADD_ONE, X, serialised

WITH_STRINGS = serialised(
    "(float[n,3] x) => (float y, string words) { y = Add(x, w) words = Cast<to=8>(x) }", w=np.ones(3, np.float32)
)


@pytest.fixture(autouse=True)
def falling_back(monkeypatch):
    monkeypatch.setattr(settings, "falls_back", True)
    monkeypatch.setattr(settings, "is_standing_in", True)
    monkeypatch.setattr(original, "api", lambda: onnxruntime_inference_collection)  # which is imported already


def handed_over(model, options=None, reason="string"):
    with pytest.warns(UserWarning, match=f"(?s)ONNX Runtime runs .* since Lite cannot.*{reason}") as warnings:
        session = lite_onnx.InferenceSession(model, options, ["CPUExecutionProvider"])
    assert (len(warnings), session.predictor) == (1, None)
    return session


def test_a_model_that_lite_can_load_stays_on_lite(recwarn):
    assert isinstance(lite_onnx.InferenceSession(ADD_ONE).predictor, lite.Predictor)
    assert not recwarn


def test_a_classifier_gives_its_dictionaries():
    path, feed = get_example("logreg_iris.onnx"), {"float_input": X.T}
    session, real = handed_over(path, reason="ZipMap"), onnxruntime.InferenceSession(path)
    assert session.run(["probabilities"], feed) == real.run(["probabilities"], feed)
    assert list(map(str, session.get_outputs())) == list(map(str, real.get_outputs()))
    assert session.get_modelmeta().graph_name == real.get_modelmeta().graph_name


def test_options_values_and_bindings_are_translated():
    options = lite_onnx.SessionOptions(intra_op_num_threads=1)
    options.graph_optimization_level = lite_onnx.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_free_dimension_override_by_name("n", 2)
    options.add_initializer("w", lite_onnx.OrtValue.ortvalue_from_numpy(np.full(3, 5, np.float32)))
    session, y = handed_over(WITH_STRINGS, options), np.zeros_like(X)
    assert session.get_inputs()[0].shape == [2, 3]
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("words")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding, lite_onnx.RunOptions(logid="mine"))
    words = binding.get_outputs()[0]
    assert (y.tolist(), words.data_type(), words.numpy()[0, 0]) == ((X + 5).tolist(), "tensor(string)", "-3")


def test_its_errors_are_the_stand_ins():
    session, classes = handed_over(WITH_STRINGS), lite_onnx.capi.onnxruntime_pybind11_state
    with pytest.raises(classes.InvalidArgument) as raised:
        session.run(None, {"x": X.T})
    assert isinstance(raised.value, lite.InputError)
    with pytest.raises(classes.Fail, match="terminate"):
        session.run(None, {"x": X}, lite_onnx.RunOptions(terminate=True, log_severity_level=4))


def test_a_model_that_neither_can_load_raises_without_a_warning(recwarn):
    with pytest.raises(lite_onnx.capi.onnxruntime_pybind11_state.InvalidProtobuf):
        lite_onnx.InferenceSession(b"not a model")
    assert not recwarn


def test_a_model_in_the_ort_format_is_written_and_handed_over(tmp_path):
    path = tmp_path / "model.ort"
    lite_onnx.InferenceSession(ADD_ONE, lite_onnx.SessionOptions(optimized_model_filepath=str(path)))
    for source in (path, path.read_bytes()):
        assert handed_over(source, reason=r"\.ort format").run(["y"], {"x": X})[0].tolist() == (X + 1).tolist()


def test_a_model_is_handed_over_when_only_a_call_shows_what_it_needs():
    model = parsed("(float[n] x) => (float y) { words = Cast<to=8>(x) y = Cast<to=1>(words) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.warns(UserWarning, match="since Lite cannot") as warnings:
        session = lite_onnx.InferenceSession(model.SerializeToString())
        results = [session.run(None, {"x": X})[0].tolist() for _ in range(2)]
    assert (results, len(warnings)) == ([X.tolist()] * 2, 1)


@pytest.mark.parametrize("lacks", ["permission", "package"])
def test_without_the_fallback_the_error_says_how_to_get_it(monkeypatch, lacks):
    if lacks == "permission":
        monkeypatch.setattr(settings, "falls_back", False)
    else:
        monkeypatch.setattr(original, "find", lambda: None)
    with pytest.raises(lite.UnsupportedError, match="fallback=True" if lacks == "permission" else "Install"):
        lite_onnx.InferenceSession(WITH_STRINGS)
