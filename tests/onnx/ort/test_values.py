"""`OrtValue` and `IOBinding` share the caller's memory, on the host and on a GPU."""

import numpy as np
import pytest

import lite_core as lite
import lite_onnx
from lite_onnx import OrtValue
from tests.conftest import usable
from tests.onnx.ort.models import ADD_ONE, X, serialised

DOUBLE = serialised("(float[n,3] x) => (float y) { y = Add(x, x) }")
GROW = serialised("(float[n,3] past, float[1,3] x) => (float present) { present = Concat<axis=0>(past, x) }")


def test_a_value_shares_an_array(api):
    array = X.copy()
    value = api.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes(), value.data_ptr()) == ("cpu", 24, array.ctypes.data)
    assert [value.has_value(), value.is_tensor(), value.is_tensor_sequence()] == [True, True, False]
    value.update_inplace(-X)
    assert array.tolist() == value.numpy().tolist() == np.asarray(value).tolist() == (-X).tolist()
    assert api.OrtValue.ortvalue_from_numpy(X.T).numpy().tolist() == X.T.tolist()
    assert api.OrtValue.ortvalue_from_numpy(np.array(True)).shape() == []


@pytest.mark.parametrize("kind", [np.int64, np.dtype("int64"), 7])
def test_a_type_is_numpys_or_onnxs(api, kind):
    assert api.OrtValue.ortvalue_from_shape_and_type([0, 2], kind).data_type() == "tensor(int64)"


def test_bytes_can_be_read_as_another_type(api):
    assert api.OrtValue.ortvalue_from_numpy_with_onnx_type(X, 6).numpy().tolist() == X.view(np.int32).tolist()
    assert api.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(2, "u2"), 16).data_type() == "tensor(bfloat16)"


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: array.__dlpack__()], ids=["object", "capsule"])
def test_dlpack_shares_memory_both_ways(api, wrap):
    array = X.copy()
    value = api.OrtValue.from_dlpack(wrap(array))
    assert value.data_ptr() == np.from_dlpack(value).ctypes.data == array.ctypes.data
    assert value.numpy().tolist() == X.tolist()


def test_what_is_no_dense_tensor_is_refused():
    for source in ("text", X.copy().T):
        with pytest.raises(lite.InputError, match=r"capsule|contiguous"):
            OrtValue.from_dlpack(source)


def test_values_go_in_and_out_of_a_call(api):
    session, feed = api.InferenceSession(ADD_ONE), {"x": api.OrtValue.ortvalue_from_numpy(X)}
    [y] = session.run_with_ort_values(["y"], feed)
    assert y.numpy().tolist() == session.run(["y"], feed)[0].tolist() == (X + 1).tolist()


def test_bound_buffers_are_read_and_written_at_each_call(api):
    session, x, y = api.InferenceSession(ADD_ONE), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("best")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    assert [value.has_value() for value in binding.get_outputs()] == [False, True]
    session.run_with_iobinding(binding)
    best, copies = binding.get_outputs()[0], binding.copy_outputs_to_cpu()
    x *= -1
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert (best.numpy().tolist(), y.tolist()) == ([[0], [0]], (1 - X).tolist())
    assert [copy.tolist() for copy in copies] == [[[2], [2]], (X + 1).tolist()]


def test_an_output_may_overwrite_its_input(api):
    session, value = api.InferenceSession(DOUBLE), api.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert value.numpy().tolist() == (8 * X).tolist()


def grown_cache(api, session, device):
    """Each call's output is the next one's input, from an empty one, as in generation."""
    binding, past = session.io_binding(), api.OrtValue.ortvalue_from_shape_and_type([0, 3], np.float32, device)
    for row in X:
        binding.bind_ortvalue_input("past", past)
        binding.bind_cpu_input("x", row[None])
        binding.bind_output("present", device)
        session.run_with_iobinding(binding)
        [past] = binding.get_outputs()
    return past


def test_a_cache_grows_from_call_to_call(api):
    assert grown_cache(api, api.InferenceSession(GROW), "cpu").numpy().tolist() == X.tolist()


def test_one_value_is_copied_into_another(api):
    copy = api.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    copy.update_inplace(api.OrtValue.ortvalue_from_numpy(X))
    assert copy.numpy().tolist() == X.tolist()


@pytest.fixture
def cupy():
    usable("cuda")
    return pytest.importorskip("cupy")


def on_gpu(model, **options):
    session = lite_onnx.InferenceSession(model, providers=[("CUDAExecutionProvider", options)])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    return session


@pytest.mark.gpu
def test_a_value_on_a_gpu_keeps_its_address(cupy):
    value = OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    address = value.data_ptr()
    assert (value.device_name(), value.shape(), value.numpy().tolist()) == ("cuda", [2, 3], X.tolist())
    value.update_inplace(-X)
    assert (value.data_ptr(), value.numpy().tolist()) == (address, (-X).tolist())
    assert cupy.from_dlpack(value).data.ptr == address
    theirs = cupy.asarray(X)
    for source in (theirs, theirs.__dlpack__()):
        assert OrtValue.from_dlpack(source).data_ptr() == theirs.data.ptr
    on_host = OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    lite_onnx.copy_tensors([OrtValue.from_dlpack(theirs), value], [value, on_host])
    assert on_host.numpy().tolist() == X.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "unaligned"])
@pytest.mark.parametrize("has_stream", [False, True])
def test_bound_buffers_on_a_gpu_are_the_callers(cupy, offset, has_stream):
    stream = cupy.cuda.Stream()
    session = on_gpu(ADD_ONE, **{"user_compute_stream": stream.ptr} if has_stream else {})
    x, y = cupy.zeros(8, np.float32), cupy.full(8, 7, np.float32)
    inside = slice(offset, offset + 6)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x[inside].data.ptr)
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, y[inside].data.ptr)
    binding.bind_output("best")
    for sign in (1, -1):
        x[inside] = cupy.asarray(sign * X.ravel())
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        expected = np.full(8, 7, np.float32)
        expected[inside] = sign * X.ravel() + 1
        assert y.get().tolist() == expected.tolist()
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cpu"]
    assert binding.copy_outputs_to_cpu()[1].tolist() == [[0], [0]]


@pytest.mark.gpu
@pytest.mark.parametrize("open_session", [on_gpu, lite_onnx.InferenceSession], ids=["cuda", "cpu"])
def test_a_cache_stays_on_the_gpu_whichever_provider_runs(cupy, open_session):
    cache = grown_cache(lite_onnx, open_session(GROW), "cuda")
    assert (cache.device_name(), cache.numpy().tolist()) == ("cuda", X.tolist())
    assert open_session(DOUBLE).run(None, {"x": cache})[0].tolist() == (2 * X).tolist()


@pytest.mark.gpu
def test_a_value_on_a_gpu_may_be_both_input_and_output(cupy):
    session, value = on_gpu(DOUBLE), OrtValue.ortvalue_from_numpy(X, "cuda")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert value.numpy().tolist() == (8 * X).tolist()


@pytest.mark.gpu
def test_cudas_options_choose_the_precision(cupy):
    precisions = [on_gpu(DOUBLE, **given).predictor.context.device.precision for given in ({}, {"use_tf32": 1})]
    assert precisions == ["float32", "tf32"]
    assert [device.ep_name for device in lite_onnx.get_ep_devices()[:2]] == on_gpu(DOUBLE).get_providers()[::-1]
