"""ONNX Runtime's API, asked the same questions as ONNX Runtime itself."""

import copy
import json
import pickle
import queue
import threading
from pathlib import Path

import numpy as np
import pytest

import lite_core as lite
import lite_onnx
from tests.conftest import usable
from tests.onnx.graphs import parsed, saved
from tests.onnx.ort.models import ADD_ONE, X, serialised


@pytest.fixture
def path(tmp_path):
    model = parsed("(float[batch,3] x) => (float y, int64 best) { y = Relu(x) best = ArgMax<axis=1>(x) }")
    model.metadata_props.add(key="character", value="一\n二")
    return saved(model, tmp_path)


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


def test_a_provider_that_is_neither_a_name_nor_a_pair_is_explained(path):
    with pytest.raises(lite.InputError, match="a provider is a name"):
        lite_onnx.InferenceSession(path, providers=[("CUDAExecutionProvider",)])


def test_open_axes_have_the_files_names_or_none(api):
    model = parsed("(float[n,?,3] x) => (float a, float b, float c) { a = Neg(x) b = Abs(x) c = Flatten<axis=2>(x) }")
    model.graph.input[0].type.tensor_type.shape.dim.add(dim_param="None")
    for name in "pqrs":
        model.graph.output[1].type.tensor_type.shape.dim.add(dim_param=name)
    session = api.InferenceSession(model.SerializeToString())
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='tensor(float)', shape=['n', None, 3, 'None'])"
    assert [port.shape for port in session.get_outputs()] == [["n", None, 3, "None"], ["p", "q", 3, "s"], [None, None]]


def test_the_metadata_is_whole(api):
    model = parsed("(float[2] x) => (float y) { y = Neg(x) }")
    assert api.InferenceSession(model.SerializeToString()).get_modelmeta().version == 2**63 - 1
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org", "about", "inner"
    model.model_version = 7
    meta = api.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description) == ("maker", "org", "about")
    assert (meta.graph_name, meta.graph_description, meta.version) == ("test", "inner", 7)


@pytest.mark.parametrize("shape", [(), (1,), (2, 2)])
def test_an_input_that_is_declared_a_scalar_takes_any_rank(api, shape):
    session = api.InferenceSession(serialised("(float x) => (float y) { y = Neg(x) }"))
    assert session.get_inputs()[0].shape == []
    np.testing.assert_array_equal(session.run(None, {"x": np.ones(shape, "f")})[0], -np.ones(shape, "f"), strict=True)


@pytest.mark.parametrize("limit", [np.array(3), np.array([3]), [3]])
def test_one_element_serves_an_operator_that_needs_a_scalar(api, limit):
    model = serialised("(int64 n) => (int64 y) { y = Range(zero, n, one) }", zero=0, one=1)
    assert api.InferenceSession(model).run(None, {"n": limit})[0].tolist() == [0, 1, 2]


def test_outputs_are_the_callers_own(api):
    model = serialised("(float[2,3] x) => (float y, float z) { y = Identity(x) z = Identity(w) }", w=X)
    session, x = api.InferenceSession(model), X.copy()
    for output in session.run(None, {"x": x}):
        output[...] = 9
    assert [output.tolist() for output in session.run(None, {"x": x})] == [X.tolist()] * 2


def test_an_asynchronous_call_reports_from_another_thread(api):
    options, reports = api.SessionOptions(), queue.SimpleQueue()
    options.intra_op_num_threads = 2
    session = api.InferenceSession(ADD_ONE, options)

    def callback(outputs, user_data, error):
        reports.put(([y.tolist() for y in outputs], user_data, bool(error), threading.get_ident()))

    for x, expected in ((X, ([(X + 1).tolist()], "mine", False)), (X.T, ([], "mine", True))):
        session.run_async(["y"], {"x": x}, callback, "mine")
        *report, thread = reports.get(timeout=10)
        assert tuple(report) == expected
        assert thread != threading.get_ident()


def test_a_subclass_reloads_itself_from_its_path_and_changes_providers(api, path):
    class Reloading(api.InferenceSession):
        def __init__(self, model_path, **keywords):
            super().__init__(model_path, **keywords)
            self.model_path = model_path

        def __getstate__(self):
            return {"model_path": self.model_path}

        def __setstate__(self, state):
            self.__init__(state["model_path"])

    session = copy.deepcopy(Reloading(path, providers=["CPUExecutionProvider"], unheard_of=1))
    session.set_providers(["CPUExecutionProvider"], [{"arena_extend_strategy": "kSameAsRequested"}])
    assert (session._model_path, session._providers) == (str(path), ["CPUExecutionProvider"])
    assert session._provider_options == session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert session.run(["y"], {"x": X})[0].tolist() == X.clip(0).tolist()


def test_a_session_from_a_path_and_its_predictor_can_be_pickled(path):
    session = lite_onnx.InferenceSession(path)
    assert pickle.loads(pickle.dumps(session)).run(["y"], {"x": X})[0].tolist() == X.clip(0).tolist()
    assert pickle.loads(pickle.dumps(session.predictor)).run(X)[0].tolist() == X.clip(0).tolist()


def test_a_profile_has_the_calls_and_the_nodes(api, options, tmp_path):
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = api.InferenceSession(ADD_ONE, options)
    for _ in range(3):
        session.run(None, {"x": X})
    assert session.get_profiling_start_time_ns() > 0
    file = session.end_profiling()
    assert ([str(each) for each in tmp_path.glob("times_*.json")], session.end_profiling()) == ([file], "")
    events = json.loads(Path(file).read_text())
    assert [event["name"] for event in events].count("model_run") == 3
    nodes = {(event["args"]["op_name"], event["args"]["provider"]) for event in events if event["cat"] == "Node"}
    assert nodes == {("Add", "CPUExecutionProvider"), ("ArgMax", "CPUExecutionProvider")}


def test_nodes_are_listed_under_their_provider(api, options):
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    parts = api.InferenceSession(ADD_ONE, options).get_provider_graph_assignment_info()
    nodes = {(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()}
    assert nodes == {("CPUExecutionProvider", "Add"), ("CPUExecutionProvider", "ArgMax")}


def test_terminate_stops_a_running_call_until_it_is_cleared(api, options):
    model = serialised("""(int64 steps, float[2,3] x) => (float y) {
        y = Loop(steps, , x) <body = step (int64 i, bool go, float[2,3] a) => (bool on, float[2,3] b) {
            on = Identity(go) b = Sin(a)
        }>
    }""")
    session, run_options = api.InferenceSession(model, options), api.RunOptions()
    run_options.log_severity_level = 4
    threading.Timer(0.02, setattr, (run_options, "terminate", True)).start()
    with pytest.raises(api.capi.onnxruntime_pybind11_state.Fail, match="terminate flag"):
        session.run(None, {"steps": np.array(2**40), "x": X}, run_options)
    run_options.terminate = False
    np.testing.assert_allclose(session.run(None, {"steps": np.array(1), "x": X}, run_options)[0], np.sin(X), atol=1e-6)


@pytest.mark.parametrize("may_move", [True, False])
def test_a_session_whose_gpu_fails_moves_to_the_cpu_unless_told_not_to(monkeypatch, may_move):
    def fail(*inputs):
        raise lite.TargetError("the GPU has fallen off the bus")

    session = lite_onnx.InferenceSession(ADD_ONE, enable_fallback=may_move)
    monkeypatch.setattr(session._sess, "device", lite_onnx.OrtDevice.make("cuda", 0))
    monkeypatch.setattr(session.predictor, "run", fail)
    if may_move:
        with pytest.warns(UserWarning, match="moves to CPU.*off the bus"):
            assert session.run(["y"], {"x": X})[0].tolist() == (X + 1).tolist()
    else:
        with pytest.raises(lite_onnx.capi.onnxruntime_pybind11_state.EPFail):
            session.run(["y"], {"x": X})
