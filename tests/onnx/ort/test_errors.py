"""A mistake raises a `LiteError` that is also of the class that ONNX Runtime raises for it."""

import pickle

import numpy as np
import onnxruntime
import pytest

import lite_core as lite
import lite_onnx
from tests.onnx.ort.models import ADD_ONE, X, serialised

GATHER = serialised("(float[n] x, int64[m] at) => (float y) { y = Gather(x, at) }")
ADD = serialised("(float[n] x, float[m] z) => (float y) { y = Add(x, z) }")


def quiet(api, model):
    options = api.SessionOptions()
    options.log_severity_level = 4
    return api.InferenceSession(model, options)


def bound(api, *steps):
    session = quiet(api, ADD_ONE)
    binding = session.io_binding()
    for step in steps:
        step(binding)
    session.run_with_iobinding(binding)


def terminated(api):
    options = api.RunOptions()
    options.terminate = True
    return options


MISTAKES = {
    "no file": lambda api: quiet(api, "no/such/model.onnx"),
    "not protobuf": lambda api: quiet(api, b"not a model"),
    "truncated": lambda api: quiet(api, ADD_ONE[:40]),
    "empty": lambda api: quiet(api, b""),
    "not a path": lambda api: quiet(api, 3),
    "unknown operator": lambda api: quiet(api, serialised("(float[2] x) => (float y) { y = Nope(x) }")),
    "custom operator": lambda api: quiet(api, serialised("(float[2] x) => (float y) { y = a.B(x) }", domains="a")),
    "undefined value": lambda api: quiet(api, serialised("(float[2] x) => (float y) { y = Add(x, z) }")),
    "missing input": lambda api: quiet(api, ADD_ONE).run(None, {}),
    "unknown input": lambda api: quiet(api, ADD_ONE).run(None, {"x": X, "z": X}),
    "unknown output": lambda api: quiet(api, ADD_ONE).run(["z"], {"x": X}),
    "one name": lambda api: quiet(api, ADD_ONE).run("y", {"x": X}),
    "type": lambda api: quiet(api, ADD_ONE).run(None, {"x": X.astype(float)}),
    "type of a value": lambda api: quiet(api, ADD_ONE).run(None, {"x": api.OrtValue.ortvalue_from_numpy(X > 0)}),
    "rank": lambda api: quiet(api, ADD_ONE).run(None, {"x": X[0]}),
    "size": lambda api: quiet(api, ADD_ONE).run(None, {"x": X.T}),
    "index": lambda api: quiet(api, GATHER).run(None, {"x": X[0], "at": [7]}),
    "broadcast": lambda api: quiet(api, ADD).run(None, {"x": X[0], "z": X[:, 0]}),
    "terminated": lambda api: quiet(api, ADD_ONE).run(None, {"x": X}, terminated(api)),
    "type of an option": lambda api: setattr(api.SessionOptions(), "intra_op_num_threads", "4"),
    "no entry": lambda api: api.SessionOptions().get_session_config_entry("a"),
    "no library": lambda api: api.SessionOptions().register_custom_ops_library("/no/such/library.so"),
    "severity": lambda api: api.set_default_logger_severity(9),
    "strings in a value": lambda api: api.OrtValue.ortvalue_from_numpy(np.array(["a"])),
    "negative size": lambda api: api.OrtValue.ortvalue_from_shape_and_type([-1], np.float32),
    "update of another size": lambda api: api.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[0]),
    "nothing bound": bound,
    "unknown input bound": lambda api: bound(api, lambda b: b.bind_cpu_input("z", X)),
    "no input bound": lambda api: bound(api, lambda b: b.bind_output("y")),
    "null buffer": lambda api: bound(api, lambda b: b.bind_output("y", "cpu", 0, np.float32, [2, 3], 0)),
    "buffer without a shape": lambda api: bound(api, lambda b: b.bind_output("y", buffer_ptr=X.ctypes.data)),
    "small buffer": lambda api: bound(
        api,
        lambda b: b.bind_cpu_input("x", X),
        lambda b: b.bind_ortvalue_output("y", api.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32)),
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_an_error_is_of_both_classes_even_once_pickled(mistake):
    with pytest.raises(Exception, match=r"\w") as theirs:
        mistake(onnxruntime)
    with pytest.raises(lite.LiteError) as ours:
        mistake(lite_onnx)
    own_class = getattr(lite_onnx.capi.onnxruntime_pybind11_state, theirs.type.__name__, theirs.type)
    for error in (ours.value, pickle.loads(pickle.dumps(ours.value))):
        assert isinstance(error, theirs.type) and isinstance(error, own_class) and isinstance(error, lite.LiteError)
        assert str(error) == str(ours.value)


@pytest.mark.parametrize("name", ["missing input", "unknown input", "unknown output", "type", "rank", "size"])
def test_a_wrong_feed_is_an_input_error(name):
    with pytest.raises(lite.InputError):
        MISTAKES[name](lite_onnx)


def test_one_error_names_all_that_is_missing():
    model = serialised(
        "(string[n] words, float[n] x) => (string y, float z) { y = StringNormalizer(words) z = acme.Blur(x) }",
        domains=["acme"],
    )
    with pytest.raises(lite.UnsupportedError) as raised:
        lite_onnx.InferenceSession(model)
    assert all(part in str(raised.value) for part in ('input "words"', 'output "y"', "StringNormalizer", "acme.Blur"))
