"""The five founding scenarios, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import lite_core as lite
from lite_core.testing import Arena, Case

registry = lite.KernelRegistry.default()


def test_elementwise_add_is_found_reports_its_place_and_adds(backend):
    kernel = registry.create("elementwise_add", backend, "float32")[0]
    assert (kernel.target, kernel.precision) == (backend, "float32")

    x = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2)
    kernel.set_param(lite.ElementwiseParam(axis=-1))
    kernel.set_context(lite.Context(backend))
    total = kernel.launch(lite.Tensor.from_numpy(x), lite.Tensor.from_numpy(10 * x))

    assert total.target == backend
    assert total.numpy().ravel().tolist() == [11 * i for i in range(12)]


def test_io_copy_makes_the_round_trip_unchanged(backend, rng):
    context = lite.Context(backend)
    [upload] = registry.create("io_copy", backend, "any", "any", alias="host_to_device")
    [download] = registry.create("io_copy", backend, "any", "any", alias="device_to_host")
    for kernel in (upload, download):
        assert (kernel.precision, kernel.layout) == ("any", "any")
        kernel.set_param(lite.IoCopyParam())
        kernel.set_context(context)

    x = rng.normal(size=(3, 9, 28, 28)).astype(np.float32)
    on_device = upload.launch(lite.Tensor.from_numpy(x))
    back = download.launch(on_device)

    assert (on_device.target, back.target) == (backend, "host")
    assert_array_equal(back.numpy(), x)


def test_concat_joins_buffers_that_are_filled_and_read_through_maps(backend):
    context = lite.Context(backend)
    parts = [lite.Tensor.empty((1, 2, 3, 4), "float32", context) for _ in range(3)]
    for i, part in enumerate(parts):
        with part.map() as array:
            array[...] = np.arange(24 * i, 24 * i + 24).reshape(array.shape)

    kernel = registry.create("concat", backend, "float32", "NCHW")[0]
    kernel.set_param(lite.ConcatParam(axis=1))
    kernel.set_context(context)

    with kernel.launch(*parts).map() as joined:
        assert_array_equal(joined, np.arange(72).reshape(1, 6, 3, 4))


def gru(x, wi, wh):
    """One sequence through the textbook GRU, in float64."""
    h, states = np.zeros(len(wh[0])), []
    for row in x.astype(np.float64):
        reset, update = expit(wi[1] @ row + wh[1] @ h), expit(wi[2] @ row + wh[2] @ h)
        h = update * h + (1 - update) * np.tanh(wi[0] @ row + reset * (wh[0] @ h))
        states.append(h)
    return states


def test_search_grnn_runs_ragged_sequences_and_keeps_their_lod(backend, rng):
    stream = pytest.importorskip("cupy").cuda.Stream(non_blocking=True) if backend == "cuda" else None
    context = lite.Context(backend, stream=stream)
    x, wi, wh = (rng.normal(size=shape).astype(np.float32) for shape in [(3, 6), (3, 6, 6), (3, 6, 6)])

    kernel = registry.create("search_grnn", backend, "float32", "NCHW")[0]
    kernel.set_param(lite.SearchGrnnParam(num_input=6, num_hidden=6))
    kernel.set_context(context)
    tensors = [lite.Tensor.from_numpy(x, lod=[[0, 1, 3]]), lite.Tensor.from_numpy(wi), lite.Tensor.from_numpy(wh)]
    y = kernel.launch(*(tensor.to(context) for tensor in tensors))

    assert y.lod == [[0, 1, 3]]
    assert_allclose(y.numpy(), gru(x[:1], wi, wh) + gru(x[1:], wi, wh), atol=1e-5)


@pytest.mark.parametrize("slot", [1, 4])
def test_write_to_array_fills_one_slot_and_grows_as_needed(backend, slot, rng):
    x, a, b, c = rng.normal(size=(4, 3, 5, 4, 4)).astype(np.float32)
    case = Case(
        lite.WriteToArrayParam(),
        inputs=[x, np.array([slot])],
        out=lite.TensorArray([a, b, c]),
        baseline=lambda x, i: [a, x, c] if slot == 1 else [a, b, c, None, x],
        tolerance=2e-5,
    )
    report = Arena(lite.Place(backend)).run(case)
    assert report.passed, report


def test_write_to_array_changes_the_callers_array_and_keeps_a_copy(backend):
    context = lite.Context(backend)
    array, x = lite.TensorArray([None] * 3), lite.Tensor.from_numpy(np.ones(4, np.float32)).to(context)
    kernel = registry.create("write_to_array", backend)[0]
    kernel.set_param(lite.WriteToArrayParam())
    kernel.set_context(context)

    assert kernel.launch(x, 1, out=array) is array
    with x.map() as values:
        values[:] = 5

    assert array[1].numpy().tolist() == [1, 1, 1, 1]
