"""Stopping a running call. No test reads a clock: an output that is still unwritten shows that a call ended early."""

import asyncio
import concurrent.futures
import contextlib
import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from tests.conftest import usable
from tests.graphs import DIGITS, ops_of
from tests.onnx.graphs import parsed, saved

IMAGE = np.ones((1, 1, 8, 8), np.float32)
COUNTING = """(int64 trips, float[n,n] x) => (float y) {
    y = Loop(trips, , x) <body = body (int64 i, bool c, float[n,n] a) => (bool d, float[n,n] b) {
        d = Identity(c) b = %s }> }"""


def load(folder, text, weights=(), **options):
    return lite.load(saved(parsed(text, **dict(weights)), folder), **options)


@pytest.fixture(scope="module", params=[1, 2], ids="{} threads".format)
def tower(request, tmp_path_factory):
    """Convolutions that `cpu` runs as one command. On an image of 512 x 512 they take seconds."""
    body = " ".join(f"c{i} = Conv<pads=[2,2,2,2]>(x{i}, w) x{i + 1} = Relu(c{i})" for i in range(48))
    weight = np.random.default_rng(0).standard_normal((32, 32, 5, 5), np.float32) / 20
    text = f"(float[1,32,h,w] x0) => (float x48) {{ {body} }}"
    predictor = load(tmp_path_factory.mktemp("tower"), text, {"w": weight}, threads=request.param)
    assert len(ops_of(predictor)) <= 3
    predictor.warm_up()
    return predictor


def image_and_output(side):
    return np.ones((1, 32, side, side), np.float32), np.zeros((1, 32, side, side), np.float32)


@contextlib.contextmanager
def signals(handler, *, after=0.02, every=0.0):
    """The timer counts CPU time, so a busy machine cannot move a signal out of the call."""
    earlier = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, after, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


@contextlib.contextmanager
def stopped_by(how):
    if how == "ctrl-c":
        with pytest.raises(KeyboardInterrupt), signals(signal.default_int_handler):
            yield
        return
    with pytest.raises(lite.CancelledError), lite.CancelScope(0.02 if how == "timeout" else None) as scope:
        if how == "thread":
            threading.Timer(0.02, scope.cancel).start()
        with signals(lambda *_: scope.cancel()) if how == "handler" else contextlib.nullcontext():
            yield
    assert scope.cancelled


@pytest.mark.parametrize("how", ["timeout", "thread", "handler", "ctrl-c"])
def test_a_call_stops_inside_one_command_and_the_predictor_works_afterwards(tower, how):
    small, (x, out) = image_and_output(8)[0], image_and_output(512)
    [before] = tower.run(small)
    with stopped_by(how):
        tower.run_into([out], x)
    assert not out.any()
    assert_array_equal(tower.run(small)[0], before)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("layer", ["attention", "lstm", "packed product"])
def test_a_call_stops_inside_a_long_layer(tmp_path, layer, threads):
    if layer == "attention":
        body = "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)"
        text, weights, shape = f"(float[b,n,16] x) => (float y) {{ {body} }}", {}, (1, 46_000, 16)
    elif layer == "packed product":
        text = "(float[n,4096] x) => (float y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }"
        weights, shape = {"q": np.ones((4096, 4096), np.int8), "s": np.float32(1)}, (4096, 4096)
    else:
        text, shape = "(float[n,1,1] x) => (float y) { y = LSTM<hidden_size=1024>(x, w, r) }", (2000, 1, 1)
        weights = {"w": np.ones((1, 4096, 1), np.float32), "r": np.ones((1, 4096, 1024), np.float32)}
    predictor = load(tmp_path, text, weights, threads=threads)
    predictor.warm_up()
    out = np.zeros((shape[0], 1, 1, 1024) if layer == "lstm" else shape, np.float32)
    with stopped_by("ctrl-c"):
        predictor.run_into([out], np.ones(shape, np.float32))
    assert not out.all()


@pytest.mark.parametrize("how", ["timeout", "ctrl-c"])
@pytest.mark.parametrize("step", ["Neg(a)", "RandomUniformLike(a)"])
def test_an_endless_loop_stops(tmp_path, monkeypatch, sweep_target, step, how):
    monkeypatch.setattr(lite.limits, "loop_steps", 1 << 62)
    predictor, x = load(tmp_path, COUNTING % step, target=sweep_target), np.ones((2, 2), np.float32)
    predictor.warm_up()
    with stopped_by(how):
        predictor.run(np.array(1 << 62), x)
    assert predictor.run(np.array(2), x)[0].shape == (2, 2)


@pytest.mark.parametrize("gpu", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_host_does_not_run_far_ahead_of_a_gpu(tmp_path, monkeypatch, gpu):
    predictor, waits = load(tmp_path, COUNTING % "Neg(a)", target=usable(gpu)), []
    monkeypatch.setattr(predictor.context.device, "synchronize", lambda: waits.append(1))
    for scope, trips, expected in [(contextlib.nullcontext(), 100, 3), (lite.CancelScope(), 10, 10)]:
        waits.clear()
        with scope:
            predictor.run_tensors(np.array(trips), np.ones((2, 2), np.float32))
        assert len(waits) == expected


@pytest.mark.parametrize("gpu", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_call_that_waits_for_its_turn_stops(gpu):
    predictor = lite.load(DIGITS, target=usable(gpu))
    with predictor._variants.frames.lock._lock, stopped_by("timeout"):
        predictor.run(IMAGE)
    assert predictor.run(IMAGE)[0].shape == (1, 10)


def test_scopes_nest_and_end_with_their_block(target):
    predictor, cancelled = lite.load(DIGITS, target=target), lite.CancelScope()
    cancelled.cancel()
    for outer, inner in [(cancelled, lite.CancelScope(60)), (lite.CancelScope(), lite.CancelScope(0))]:
        with outer, inner, pytest.raises(lite.CancelledError):
            predictor.run(IMAGE)
    with lite.CancelScope(60):
        with cancelled:
            pass
        assert predictor.run(IMAGE)[0].shape == (1, 10)


def test_threads_may_share_a_scope_and_other_calls_go_on(tower):
    scope, inside = lite.CancelScope(), threading.Barrier(3)
    small, large = image_and_output(8)[0], image_and_output(512)[0]
    [expected] = tower.run(small)

    def request():
        with scope:
            inside.wait()
            tower.run(large)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        requests = [pool.submit(request) for _ in range(2)]
        inside.wait()
        scope.cancel()
        assert_array_equal(tower.run(small)[0], expected)
        assert all(isinstance(request.exception(), lite.CancelledError) for request in requests)


def test_a_scope_belongs_to_its_task_and_follows_it_to_a_thread():
    predictor = lite.load(DIGITS)

    async def request(timeout):
        with lite.CancelScope(timeout):
            await asyncio.sleep(0)
            return await asyncio.to_thread(predictor.run, IMAGE)

    async def serve():
        return await asyncio.gather(request(0), request(None), return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(serve())] == [lite.CancelledError, list]


@pytest.mark.parametrize("timeout", ["1", float("nan")])
def test_a_timeout_must_be_a_number(timeout):
    with pytest.raises(lite.InputError, match="number of seconds"):
        lite.CancelScope(timeout)


def test_handlers_that_return_leave_the_result_and_the_wakeup_fd_alone(tower):
    (x, out), small, seen = image_and_output(80), image_and_output(4)[0], []
    [expected], [expected_inside] = tower.run(x), tower.run(small)

    def handler(*_):
        is_midway, keeps_denormals = not out.any(), np.float32(1e-40) * np.float32(1) > 0
        seen.append((is_midway, keeps_denormals, np.array_equal(tower.run(small)[0], expected_inside)))

    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        earlier, descriptors = signal.set_wakeup_fd(writer.fileno()), os.listdir("/dev/fd")
        try:
            with signals(handler, after=0.005):
                tower.run_into([out], x)
        finally:
            assert signal.set_wakeup_fd(earlier) == writer.fileno()
        assert reader.recv(9, socket.MSG_DONTWAIT) == bytes([signal.SIGVTALRM])
        assert os.listdir("/dev/fd") == descriptors
    assert seen == [(True, True, True)]
    assert_array_equal(out, expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_a_handler_forks_gets_the_right_result(tower):
    x, children = image_and_output(48)[0], []
    [expected], is_right = tower.run(x), False
    try:
        with signals(lambda *_: children.append(os.fork()), after=0.005):
            is_right = all(np.array_equal(tower.run(x)[0], expected) for _ in range(2))
    finally:
        if children == [0]:
            os._exit(not is_right)
    assert is_right and os.waitpid(children[0], 0)[1] == 0


def test_a_long_call_does_not_need_the_gil(tmp_path):
    body = " ".join(f"m{i} = MatMul(x{i}, w) x{i + 1} = Tanh(m{i})" for i in range(30))
    text = f"(float[n,512] x0) => (float x1, float x30) {{ {body} }}"
    predictor = load(tmp_path, text, {"w": np.eye(512, dtype=np.float32)}, threads=1)
    x, first, last = (np.full((512, 512), fill, np.float32) for fill in (1, 0, 0))
    predictor.run(x[:1])

    def hold_the_gil():
        while not first[0, 0]:
            time.sleep(0.001)
        return any(last[-1, -1] for _ in range(10**8))

    interval = sys.getswitchinterval()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        has_finished = pool.submit(hold_the_gil)
        sys.setswitchinterval(1000)
        try:
            with lite.CancelScope(1000):
                predictor.run_into([first, last], x)
        finally:
            sys.setswitchinterval(interval)
    assert has_finished.result()
