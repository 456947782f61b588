"""Options that change what a session gives."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import lite_core as lite
import lite_onnx
from lite_onnx.ort.environment import settings
from tests.onnx.graphs import parsed, reference_session, saved
from tests.onnx.ort.models import ADD_ONE, X, serialised

FOLDER = "session.model_external_initializers_file_folder_path"
ZEROS = {"x": np.zeros(400, np.float32)}


def with_external_weights(folder, value):
    folder.mkdir()
    model = parsed("(float[400] x) => (float y) { y = Add(x, w) }", w=np.full(400, value, np.float32))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx"


def weight_of(session):
    [weight] = set(session.run(None, ZEROS)[0])
    return weight


@pytest.mark.parametrize("source", [str, lambda path: path.read_bytes()])
def test_external_weights_come_from_the_folder_that_is_named(api, options, tmp_path, source):
    path, other = with_external_weights(tmp_path / "a", 1), with_external_weights(tmp_path / "b", 2)
    options.add_session_config_entry(FOLDER, str(other.parent))
    assert options.get_session_config_entry(FOLDER) == str(other.parent)
    assert weight_of(api.InferenceSession(source(path), options)) == 2


@pytest.mark.parametrize("way", ["value", "file"])
def test_external_weights_can_be_given_in_memory(api, options, tmp_path, way):
    path, weights = with_external_weights(tmp_path / "a", 1), np.full(400, 5, np.float32)
    (path.parent / "weights.bin").unlink()
    value, content = api.OrtValue.ortvalue_from_numpy(weights), weights.tobytes()
    if way == "value":
        options.add_external_initializers(["w"], [value])
    else:
        options.add_external_initializers_from_files_in_memory(["weights.bin"], [content], [len(content)])
    assert weight_of(api.InferenceSession(path.read_bytes(), options)) == 5


@pytest.mark.parametrize(("name", "shape"), [("other", 400), ("w", 399)])
def test_an_external_weight_must_match_the_model(api, options, tmp_path, name, shape):
    value = api.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32))
    options.add_external_initializers([name], [value])
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.Fail):
        api.InferenceSession(with_external_weights(tmp_path / "a", 1), options)


@pytest.mark.parametrize("size", [1, 400], ids=["small", "large"])
def test_an_initializer_replaces_the_weight_of_its_name(api, options, size):
    model = serialised("(float[400] x) => (float y) { y = Add(x, w) }", w=np.ones(size, np.float32))
    value = api.OrtValue.ortvalue_from_numpy(np.full(size, 5, np.float32))
    options.add_initializer("w", value)
    options.add_initializer("of another model", value)
    assert weight_of(api.InferenceSession(model, options)) == 5
    assert weight_of(api.InferenceSession(model)) == 1


def test_free_dimensions_are_fixed_by_name_and_by_denotation(api, options):
    model = parsed("(float[n,m,k] x) => (float y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_denotation("data_channel", 3)
    session = api.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 3, "k"]
    assert session.run(None, {"x": X[..., None]})[0].shape == (2, 3, 1)
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        session.run(None, {"x": X[:1, :, None]})


@pytest.mark.parametrize("asked_by", ["options", "model"])
def test_disabling_optimisations_keeps_the_graph_as_written(asked_by, tmp_path):
    model = parsed("(float[2,3] x) => (float y) { a = Exp(x) b = Exp(x) y = Concat<axis=0>(a, b) }")
    model.metadata_props.add(key="ort_config", value=json.dumps({"session_options": {"graph_optimization_level": 0}}))
    path, options = saved(model, tmp_path), lite_onnx.SessionOptions()

    def exponentials(**keywords):
        [part] = lite_onnx.InferenceSession(path, options, **keywords).get_provider_graph_assignment_info()
        return [node.op_type for node in part.get_nodes()].count("Exp")

    assert exponentials() == 1
    if asked_by == "options":
        options.graph_optimization_level = lite_onnx.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert exponentials(read_config_from_model=asked_by == "model") == 2


def test_the_optimised_model_is_an_equivalent_file(api, options, tmp_path):
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    api.InferenceSession(ADD_ONE, options)
    assert reference_session(options.optimized_model_filepath).run(["y"], {"x": X})[0].tolist() == (X + 1).tolist()


def test_a_saved_model_takes_its_weights_along_and_overwrites_no_others(tmp_path):
    path, other = with_external_weights(tmp_path / "a", 1), with_external_weights(tmp_path / "b", 2)
    for copy in (tmp_path / "copy.onnx", tmp_path / "copy.onnx", path):
        lite_onnx.InferenceSession(path, lite_onnx.SessionOptions(optimized_model_filepath=str(copy)))
        assert weight_of(reference_session(copy)) == 1
    with pytest.raises(lite.LiteError, match="holds something else"):
        lite_onnx.InferenceSession(path, lite_onnx.SessionOptions(optimized_model_filepath=str(other)))
    assert weight_of(reference_session(other)) == 2


def test_the_cpu_can_be_forbidden(api, options):
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.Fail):
        api.InferenceSession(ADD_ONE, options)


def test_a_load_can_be_cancelled(api, options):
    options.set_load_cancellation_flag(True)
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.ModelLoadCanceled):
        api.InferenceSession(ADD_ONE, options)


def test_a_seed_makes_later_sessions_repeat(api, monkeypatch):
    monkeypatch.setattr(settings, "seed", None)
    model = serialised("(float[50] x) => (float y, float z) { y = RandomNormalLike(x) z = RandomNormalLike(x) }")

    def two_calls(seed):
        api.set_seed(seed)
        session = api.InferenceSession(model)
        return [session.run(None, {"x": np.zeros(50, np.float32)})[0].tolist() for _ in range(2)]

    first, second = two_calls(1)
    assert two_calls(1) == [first, second]
    assert first not in (second, two_calls(2)[0])


def test_an_active_adapter_gives_its_weights(api, tmp_path, rng):
    model = parsed(
        "(float[n,3] x, float[3,r] a, float[r,3] b) => (float y) { t = MatMul(x, a) u = MatMul(t, b) y = Add(x, u) }",
        a=np.zeros((3, 0), np.float32),
        b=np.zeros((0, 3), np.float32),
    )
    weights = {"a": rng.random((3, 2), np.float32), "b": rng.random((2, 3), np.float32)}
    file, path = onnxruntime.AdapterFormat(), tmp_path / "style.onnx_adapter"
    file.set_parameters({name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in weights.items()})
    file.export_adapter(str(path))
    adapter, active = api.LoraAdapter(), api.RunOptions()
    adapter.Load(str(path))
    active.add_active_adapter(adapter)
    session = api.InferenceSession(model.SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": X}, active)[0], X + X @ weights["a"] @ weights["b"], atol=1e-5)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X)
    content = path.read_bytes()
    for length in range(0, len(content) - 16, 7) if api is lite_onnx else ():
        path.write_bytes(content[:length])
        with pytest.raises(lite.ModelError):
            adapter.Load(path)


def test_quantised_layers_give_the_answer_of_the_graph_as_written(rng):
    """So the entries that turn off ONNX Runtime's own integer kernels, which can saturate, need do nothing."""
    model = serialised(
        """(float[n,64] x) => (float y) {
            q = QuantizeLinear(x, scale, zero) a = DequantizeLinear(q, scale, zero) b = DequantizeLinear(w, scale)
            y = MatMul(a, b)
        }""",
        scale=np.float32(1 / 64),
        zero=np.uint8(0),
        w=rng.choice(np.int8([127, 120, -128]), (64, 32)),
    )
    feed = {"x": rng.uniform(3, 4, (8, 64)).astype(np.float32)}
    [expected] = reference_session(model).run(None, feed)
    np.testing.assert_allclose(lite_onnx.InferenceSession(model).run(None, feed)[0], expected, rtol=1e-6)


def test_an_entry_that_lite_cannot_follow_is_never_passed_over_in_silence():
    approximate, transposed = lite_onnx.SessionOptions(), lite_onnx.SessionOptions()
    approximate.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    transposed.add_session_config_entry("session.gqa_value_layout", "BNHS")
    with pytest.warns(UserWarning, match="as written") as warnings:
        lite_onnx.InferenceSession(ADD_ONE, approximate)
    assert [warning.filename for warning in warnings] == [__file__]
    with pytest.raises(lite.UnsupportedError, match="gqa_value_layout"):
        lite_onnx.InferenceSession(ADD_ONE, transposed)


def test_the_options_may_choose_the_provider(api, options):
    assert not options.has_providers()
    options.add_provider_for_devices([d for d in api.get_ep_devices() if d.ep_name == "CPUExecutionProvider"], {})
    assert options.has_providers()
    assert api.InferenceSession(ADD_ONE, options).get_providers() == ["CPUExecutionProvider"]


def test_a_low_log_severity_shows_lites_log_and_the_default_is_silent(capsys):
    for severity, is_shown in ((1, True), (-1, False), (3, False)):
        lite_onnx.InferenceSession(ADD_ONE, lite_onnx.SessionOptions(log_severity_level=severity))
        printed = capsys.readouterr().err
        assert '[I:lite] loaded the graph "test"' in printed if is_shown else not printed


def test_a_callback_gets_the_log_until_it_is_removed(capsys):
    records = []
    lite_onnx.set_default_logger_callback(lambda *record: records.append(record), 1)
    try:
        lite_onnx.InferenceSession(ADD_ONE)
    finally:
        lite_onnx.set_default_logger_callback(None)
        lite_onnx.set_default_logger_severity(2)
    count = len(records)
    lite_onnx.InferenceSession(ADD_ONE)
    assert (len(records), {record[0] for record in records}, capsys.readouterr().err) == (count, {1}, "")
    assert any('loaded the graph "test"' in record[-1] for record in records)
