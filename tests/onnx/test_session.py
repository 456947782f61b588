"""ONNX Runtime's API, asked the same questions as ONNX Runtime itself."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import lite_core as lite
import lite_onnx
from tests.conftest import usable
from tests.onnx.graphs import parsed, saved

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def path(tmp_path):
    model = parsed("(float[batch,3] x) => (float y, int64 best) { y = Relu(x) best = ArgMax<axis=1>(x) }")
    model.metadata_props.add(key="character", value="一\n二")
    return saved(model, tmp_path)


@pytest.fixture(params=[lite_onnx, onnxruntime], ids=["lite", "onnxruntime"])
def api(request):
    return request.param


@pytest.mark.parametrize("source", [str, lambda path: path, lambda path: path.read_bytes()])
def test_outputs_come_in_the_order_asked_for(api, path, source):
    session = api.InferenceSession(source(path))
    best, y = session.run(["best", "y"], {"x": X[::-1]})
    assert (best.tolist(), y.tolist()) == ([[2], [2]], [[0, 1, 2], [0, 0, 0]])
    assert [len(session.run(names, {"x": X.tolist()})) for names in (None, [], ["y"])] == [2, 2, 1]


def test_a_model_describes_itself(api, path):
    session = api.InferenceSession(
        path, providers=[("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    )
    assert [(port.name, port.shape, port.type) for port in (*session.get_inputs(), *session.get_outputs())] == [
        ("x", ["batch", 3], "tensor(float)"),
        ("y", ["batch", 3], "tensor(float)"),
        ("best", ["batch", 1], "tensor(int64)"),
    ]
    assert session.get_modelmeta().custom_metadata_map == {"character": "一\n二"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_options_are_set_afterwards_and_only_if_they_exist(api, path):
    options = api.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.execution_mode, options.graph_optimization_level = api.ExecutionMode(0), api.GraphOptimizationLevel(99)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    session = api.InferenceSession(path, options, ["CPUExecutionProvider"], [{}])
    assert session.get_session_options().intra_op_num_threads == 1


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, {"x": X.astype(float)}),
        (None, {"x": X.T}),
        (None, {"x": X[0]}),
        (None, {"x": X, "z": X}),
        (["z"], {"x": X}),
    ],
)
def test_mistakes_raise(api, path, names, feed):
    session = api.InferenceSession(path)
    with pytest.raises(lite.InputError if api is lite_onnx else Exception):
        session.run(names, feed)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})


def test_an_unusable_provider_is_skipped_with_a_warning(api, path):
    with pytest.warns(UserWarning, match="DmlExecutionProvider"):
        session = api.InferenceSession(path, providers=["DmlExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.gpu
def test_the_cuda_provider_is_the_cuda_target(path):
    usable("cuda")
    session = lite_onnx.InferenceSession(path, providers=[("CUDAExecutionProvider", {"device_id": "0"})])
    assert (lite_onnx.get_device(), session.get_providers()[0]) == ("GPU", "CUDAExecutionProvider")
    assert session.get_providers() == lite_onnx.get_available_providers()
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], np.maximum(X, 0))


def test_standing_in_needs_neither_onnx_package(path):
    script = f"""
import sys, lite_onnx
lite_onnx.stand_in(); lite_onnx.stand_in()
from onnxruntime import InferenceSession
assert set(lite_onnx.__all__) - set(dir(sys.modules["onnxruntime"])) == {{"Operation", "stand_in"}}
print(InferenceSession({str(path)!r}).run(["y"], {{"x": [[-1, 0, 1]]}})[0].tolist(), "onnx" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[[0.0, 0.0, 1.0]] False"


def test_standing_in_is_refused_once_the_real_one_is_imported():
    with pytest.raises(lite.LiteError, match="already imported"):
        lite_onnx.stand_in()


def test_a_provider_that_is_neither_a_name_nor_a_pair_is_explained(path):
    with pytest.raises(lite.InputError, match="a provider is a name"):
        lite_onnx.InferenceSession(path, providers=[("CUDAExecutionProvider",)])
