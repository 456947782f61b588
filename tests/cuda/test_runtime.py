"""The parts that lean on CuPy and on Python's threads. None of this needs a GPU."""

import ast
import functools
import subprocess
import sys
import threading
import types
from pathlib import Path

import cupy
import pytest
from cupy.cuda import driver, nvrtc, runtime

import lite_core as lite
import lite_cuda
from lite_cuda import gpu, primary_context
from lite_cuda.kernel_queue import KernelQueue, LazyKernel
from lite_cuda.source import Source
from lite_cuda.thread_pool import ThreadPool


def test_every_name_taken_from_cupy_is_in_its_python_api():
    """Some of the names in CuPy's sources are for Cython alone."""
    modules = {"cupy": cupy, "runtime": runtime, "nvrtc": nvrtc, "driver": driver, "cupy_driver": driver}
    files = Path(lite_cuda.__file__).parent.rglob("*.py")
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text())))
    names = {tuple(ast.unparse(node).split(".")) for node in nodes if isinstance(node, ast.Attribute)}
    used = [name for name in names if name[0] in modules and all(map(str.isidentifier, name))]
    assert len(used) > 30
    for module, *path in used:
        functools.reduce(getattr, path, modules[module])


class Driver:
    """Keeps one thread's stack of contexts, as libcuda does. GPU n's primary context is 100 + n."""

    def __init__(self):
        self.stack = []

    def cuDevicePrimaryCtxRetain(self, context, index):
        context._obj.value = 100 + index

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return 0

    def cuCtxPushCurrent_v2(self, context):
        self.stack.append(context.value)

    def cuCtxPopCurrent_v2(self, context):
        self.stack.pop()


@pytest.fixture
def second_gpu(monkeypatch):
    """A device that is not opened, and its thread's contexts. Selecting a device would open it."""
    fake = Driver()
    monkeypatch.setattr(primary_context, "driver", lambda: fake)
    monkeypatch.setattr(driver, "ctxGetCurrent", lambda: fake.stack[-1] if fake.stack else 0)
    monkeypatch.setattr(runtime, "setDevice", lambda index: pytest.fail(f"GPU {index} was opened"))
    device = object.__new__(gpu.Gpu)
    device.name, device.index, device._context, device._thread_stream = (
        "GPU",
        1,
        primary_context.PrimaryContext(1),
        None,
    )
    return device, fake.stack


@pytest.mark.parametrize("before", [[], [100], [101]])
def test_the_second_gpu_leaves_a_thread_the_context_that_it_had(second_gpu, before):
    device, stack = second_gpu
    stack += before
    assert gpu._on_gpu(lambda _: stack[-1])(device) == 101
    assert stack == before


def test_what_the_second_gpu_holds_is_freed_in_its_context(second_gpu, monkeypatch):
    (device, stack), freed = second_gpu, []
    monkeypatch.setattr(runtime, "malloc", lambda nbytes: 4096)
    monkeypatch.setattr(runtime, "free", lambda address: freed.append((address, *stack)))
    gpu._new_block(device._context, 1, 512)
    assert (freed, stack) == ([(4096, 101)], [])


@pytest.mark.parametrize(
    ("status", "error", "message"), [(2, lite.LimitError, "out of memory"), (700, lite.TargetError, "IllegalAddress")]
)
def test_a_runtime_error_is_lites_own(second_gpu, status, error, message):
    device, stack = second_gpu
    with pytest.raises(error, match=message):
        gpu._on_gpu(lambda _: runtime.check_status(status))(device)
    assert not stack


def test_workers_share_jobs_and_pass_on_errors_and_cancellations():
    workers, meeting, gate = ThreadPool(2, "test"), threading.Barrier(3, timeout=60), threading.Event()
    busy = [workers.submit(lambda: (meeting.wait(), gate.wait(60))[1]) for _ in range(2)]
    meeting.wait()
    cancelled, failed = workers.submit(pytest.fail), workers.submit(int, "x")
    assert cancelled.cancel()
    gate.set()
    assert all(job.result() for job in busy) and isinstance(failed.exception(), ValueError)


def test_without_a_thread_the_caller_does_the_job(monkeypatch):
    def refuse():
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading, "Thread", lambda **_: types.SimpleNamespace(start=refuse))
    assert ThreadPool(2, "test").submit(threading.get_ident).result(0) == threading.get_ident()


AFTER_MAIN = """
import atexit, threading, time
def serve(name):
    from lite_cuda.thread_pool import ThreadPool
    ThreadPool(2, "test").submit(lambda: (time.sleep(0.05), print(name)))
atexit.register(serve, "handler")
threading.Thread(target=lambda: (threading.main_thread().join(), serve("thread"))).start()
"""


def test_jobs_are_taken_and_finished_after_the_main_thread_has_returned():
    assert subprocess.check_output([sys.executable, "-c", AFTER_MAIN], text=True).split() == ["thread", "handler"]


def test_a_kernel_that_a_call_waits_for_goes_before_those_in_the_background():
    begun, gate, loads = threading.Event(), threading.Event(), []
    slow, *others, needed = (Source(name, "", 32, 0) for name in "abcd")

    def load(source):
        if source is slow:
            begun.set()
            assert gate.wait(60)
        loads.append(source)
        return source.name

    queue = KernelQueue(load, 1)
    kernels = queue.start([slow, *others, needed])
    assert begun.wait(60)
    assert (queue.at_once(queue.start([needed])), loads) == (["d"], [needed])
    gate.set()
    queue.finish()
    assert ([kernel.loaded for kernel in kernels], len(loads)) == (list("abcd"), 4)


@pytest.mark.parametrize(("threads", "goes_on"), [(2, False), (4, True)])
def test_the_background_goes_on_while_a_call_waits_only_if_cores_are_idle(threads, goes_on):
    begun, gate, other_is_loaded = threading.Event(), threading.Event(), threading.Event()

    def load(source):
        (begun if source.name == "needed" else other_is_loaded).set()
        return gate.wait(60)

    queue = KernelQueue(load, threads)
    caller = threading.Thread(target=queue.at_once, args=[[LazyKernel(lambda: load(Source("needed", "", 32, 0)))]])
    caller.start()
    assert begun.wait(60)
    kept = queue.start([Source("other", "", 32, 0)])
    assert other_is_loaded.wait(60 if goes_on else 0.05) == goes_on
    gate.set()
    caller.join()
    assert other_is_loaded.wait(60) and kept[0].get()


def test_a_kernel_that_failed_to_load_fails_only_its_callers_and_is_tried_again():
    is_broken = True

    def load(source):
        if is_broken:
            raise lite.LimitError("out of memory")
        return source.name

    queue = KernelQueue(load, 2)
    kernels = queue.start([Source("a", "", 32, 0)])
    queue.finish()
    with pytest.raises(lite.LimitError):
        queue.at_once(kernels)
    is_broken = False
    assert queue.at_once(kernels) == ["a"]
