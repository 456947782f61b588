"""Choosing a device, building and caching programs, memory, and what each failure says."""

import logging
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.backend import DeviceOptions, EagerKernel
from lite_core.testing import single_op
from lite_opencl import driver, lite_targets
from lite_opencl.compiler import Compiler
from lite_opencl.templates import variant
from tests.graphs import floats, model_of

GPU, CPU = cl.device_type.GPU, cl.device_type.CPU


def install(monkeypatch, *devices):
    """Stand-ins for a platform with these devices: a name, a type and whether it shares the host's memory."""
    platform = types.SimpleNamespace(name="Some Platform")
    usual = {"platform": platform, "available": 1, "compiler_available": 1, "profile": "FULL_PROFILE"}
    found = [
        types.SimpleNamespace(name=name, type=kind, host_unified_memory=shares, **usual)
        for name, kind, shares in devices
    ]
    platform.get_devices = lambda: found
    monkeypatch.setattr(cl, "get_platforms", lambda: [platform])
    return found


@pytest.mark.parametrize(
    ("selector", "name"),
    [(None, "Radeon 7900"), ("1", "Iris Xe"), ("2", "Xeon"), ("iris", "Iris Xe"), ("7900", "Radeon 7900")],
)
def test_a_discrete_gpu_is_first_and_a_selector_picks_another(monkeypatch, selector, name):
    install(monkeypatch, ("Xeon", CPU, True), ("Iris Xe", GPU, True), ("Radeon 7900", GPU, False))
    assert driver.choose_device(selector).name == name


def test_a_selector_that_matches_nothing_lists_the_devices():
    with pytest.raises(lite.TargetError, match=r'(?s)matches "9".*opencl:0  \w'):
        lite.Context("opencl:9")


def test_the_target_names_every_device_in_the_selectors_order(context):
    [target] = lite_targets()
    assert target.devices()[0] == context.device.name == lite.Context("opencl:0").device.name


def test_auto_passes_over_a_processor_but_takes_a_gpu(monkeypatch):
    install(monkeypatch, ("Xeon", CPU, True))
    with pytest.raises(lite.TargetError, match='"cpu" is faster'):
        lite_targets()[0].open(DeviceOptions(automatic=True))
    assert lite.Context("auto").target != "opencl"
    install(monkeypatch, ("Xeon", CPU, True), ("Mali", GPU, True))
    assert driver.choose_device(None, automatic=True).name == "Mali"


@pytest.mark.parametrize(
    ("field", "value", "lack"),
    [
        ("extensions", "cl_khr_int64_base_atomics", "64-bit integers"),
        ("single_fp_config", cl.device_fp_config.ROUND_TO_NEAREST, "infinities and NaN"),
        ("single_fp_config", cl.device_fp_config.INF_NAN, "rounding to nearest"),
        ("max_parameter_size", 256, "room for 1024 bytes"),
    ],
)
def test_an_embedded_device_is_passed_over_only_if_it_lacks_something(monkeypatch, field, value, lack):
    gpu, processor = install(monkeypatch, ("VideoCore", GPU, True), ("Cortex", CPU, True))
    gpu.profile, gpu.extensions, gpu.max_parameter_size = "EMBEDDED_PROFILE", "cl_khr_icd cles_khr_int64", 1024
    gpu.single_fp_config = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
    assert driver.choose_device(None) is gpu
    setattr(gpu, field, value)
    assert driver.choose_device(None) is processor
    with pytest.raises(lite.TargetError, match=f"VideoCore.* lacks {lack}"):
        lite.Context("opencl:videocore")
    processor.available = 0
    with pytest.raises(lite.TargetError, match=f"VideoCore.* lacks {lack}"):
        lite.Context("opencl")


def test_a_machine_without_devices_is_told_what_to_install(monkeypatch):
    install(monkeypatch)
    with pytest.raises(lite.TargetError, match=r"Install the OpenCL driver.*pyopencl\[pocl\]"):
        lite.Context("opencl")


def test_a_machine_without_platforms_is_told_what_to_install(monkeypatch):
    def fail():
        raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", fail)
    with pytest.raises(lite.TargetError, match=r"Install the OpenCL driver.*PLATFORM_NOT_FOUND_KHR"):
        lite.Context("opencl")


def test_a_failed_build_shows_the_compilers_log(context):
    with pytest.raises(lite.TargetError, match=r"(?s)could not build.*no_such_type"):
        context.device.compiler.kernels([variant("arg_reduce", T="no_such_type")])


def test_a_buffer_above_the_devices_limit_is_refused(context, monkeypatch):
    monkeypatch.setattr(lite.limits, "memory", 2**62)
    with pytest.raises(lite.LimitError, match="smaller input"):
        context.device.allocate(context.device.queue.device.max_mem_alloc_size + 1)


def test_running_out_of_memory_in_a_launch_is_explained_and_the_next_call_works(context, monkeypatch):
    class OutOfMemory(cl.MemoryError):
        code = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE

    def fail(*_):
        raise OutOfMemory("no room")

    predictor = lite.Predictor(single_op(ops.TransposeParam((1, 0)), floats("n", 2)), target=context)
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    with monkeypatch.context() as patch, pytest.raises(lite.LimitError, match="out of memory"):
        patch.setattr(cl, "enqueue_nd_range_kernel", fail)
        predictor.run(x)
    assert_array_equal(predictor.run(x)[0], x.T)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused(context):
    tensor = lite.Tensor.from_numpy(np.ones(3)).to(context)
    if (child := os.fork()) == 0:
        try:
            for use in (tensor.numpy, context.synchronize, lambda: lite.Context("opencl")):
                with pytest.raises(lite.TargetError, match=r"fork.*spawn"):
                    use()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_read_waits_for_the_last_write_to_its_buffer_and_not_for_later_work(context):
    predictor = lite.Predictor(single_op(ops.TransposeParam((1, 0)), floats(40, 50)), target=context)
    x = np.arange(2000, dtype=np.float32).reshape(40, 50)
    tensor = lite.Tensor.from_numpy(x).to(context)
    [early] = predictor.run_tensors(tensor)
    gate = cl.UserEvent(context.device.compiler.context)
    cl.enqueue_barrier(context.device.queue, wait_for=[gate])
    try:
        [late] = predictor.run_tensors(tensor)
        assert_array_equal(early.numpy(), x.T)
        assert late.memory.written.command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_array_equal(late.numpy(), x.T)


def test_a_buffer_is_reused_once_it_is_dropped_and_not_before(context):
    first = context.device.allocate(5000)
    block = first.block
    assert context.device.allocate(5000).block is not block
    del first
    assert block in [memory.block for memory in [context.device.allocate(4000) for _ in range(2)]]


def test_an_unseen_shape_builds_and_records_nothing(context, rng, monkeypatch):
    weight = rng.standard_normal((8, 4, 3, 3), np.float32)

    def network(b, x):
        y = b.apply(ops.ConvParam(pads_before=(1, 1), pads_after=(1, 1)), x, b.constant(weight))
        return b.apply(ops.SoftmaxParam(), b.reduce("mean", y, [2, 3]))

    predictor = lite.Predictor(model_of(network, x=floats("n", 4, "h", "w")), target=context, strict=True)
    predictor.run(np.ones((1, 4, 3, 3), np.float32))
    monkeypatch.setattr(Compiler, "kernels", lambda *_: pytest.fail("it recorded again"))
    for shape in [(3, 4, 1, 1), (1, 4, 130, 90), (2, 4, 7, 2)]:
        assert predictor.run(np.ones(shape, np.float32))[0].sum(1) == pytest.approx(np.ones(shape[0]))


SECOND_PROCESS = """
import logging, numpy as np, lite_core as lite
from lite_core.testing import single_op
logging.basicConfig(level=logging.INFO)
print(lite.Predictor(single_op(lite.ConcatParam(0), *[lite.TensorType("int8", [1])] * 2), target="opencl").run(
    np.int8([1]), np.int8([2]))[0])
"""


def test_a_second_process_builds_nothing(tmp_path):
    environment = {**os.environ, "LITE_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", SECOND_PROCESS]
    first, second = (subprocess.run(command, env=environment, capture_output=True, text=True) for _ in range(2))
    assert first.stdout == second.stdout == "[1 2]\n"
    assert "built 1 kernels" in first.stderr
    assert "built" not in second.stderr


@pytest.fixture
def builds_of(context, tmp_path, monkeypatch, caplog):
    """How many programs a new process would build for some kernels."""
    monkeypatch.setenv("LITE_CACHE_DIR", str(tmp_path))
    caplog.set_level(logging.INFO, "lite_opencl")

    def count(*names):
        caplog.clear()
        assert len(Compiler(context.device.queue.device).kernels([variant(name) for name in names])) == len(names)
        return len(caplog.records)

    return count


def test_kernels_are_built_together_and_found_again_in_any_combination(builds_of):
    assert [builds_of("gather", "iota"), builds_of("iota"), builds_of("gather", "gather")] == [1, 0, 0]


def test_a_damaged_cache_is_built_again(builds_of, tmp_path):
    builds_of("iota")
    largest = max((tmp_path / "opencl").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100])
    assert [builds_of("iota"), builds_of("iota")] == [1, 0]


def test_another_packages_kernel_works_on_the_queue_and_is_waited_for(context, register):
    gate = cl.UserEvent(context.device.queue.context)

    class Sevens(EagerKernel, op="relu", place=lite.Place("opencl"), priority=1):
        def run(self, param, x):
            y = lite.Tensor(x.shape, x.dtype, self.device, self.device.allocate(x.nbytes))
            cl.enqueue_fill_buffer(self.device.queue, self.device.buffer(y), np.float32(7), 0, y.nbytes, [gate])
            threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
            return y

    register(lite_kernels=lambda target: [Sevens] * (target.name == "opencl"))
    predictor = lite.Predictor(model_of(lambda b, x: b.unary("relu", x), x=floats(3)), target=context, strict=True)
    assert predictor.run(np.ones(3, np.float32))[0].tolist() == [7, 7, 7]
    with pytest.raises(lite.InputError, match="not in this context"):
        context.device.buffer(lite.Tensor.empty([3]))
