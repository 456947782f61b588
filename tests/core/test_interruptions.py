"""What may befall a load or a call from outside: a signal, a fork, or a lack of memory."""

import functools
import gc
import inspect
import signal
import subprocess
import sys

import numpy as np
import pytest

import lite_core as lite
from lite_core.toolkit.converter_table import ConverterTable
from tests.graphs import DIGITS, floats, model_of
from tests.onnx.graphs import parsed, saved

IMAGE = np.ones((1, 1, 8, 8), np.float32)


@pytest.fixture
def on_signal():
    """Not SIGUSR1, which PoCL's compiler takes over."""
    earlier = signal.getsignal(signal.SIGVTALRM)
    yield functools.partial(signal.signal, signal.SIGVTALRM)
    signal.signal(signal.SIGVTALRM, earlier)


def fail(error, *arguments):
    raise error


def signal_at_call(number, work):
    """Send the signal as Lite enters its function of this number. Returns how many it entered."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        # Python drops an exception that is raised while it closes a generator or runs a finaliser.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if not is_generator and frame.f_globals.get("__name__", "").startswith("lite_"):
            calls += 1
            if calls == number:
                signal.raise_signal(signal.SIGVTALRM)

    gc.disable()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(None)
        gc.enable()
    return calls


def comes_out(error, number, work):
    """False if the work ends before that call, as it may once caches are warm."""
    try:
        calls = signal_at_call(number, work)
    except error:
        return True
    assert calls < number, "the exception was swallowed"
    return False


@pytest.mark.parametrize("error", [TimeoutError, ValueError])
@pytest.mark.parametrize("format", ["paddle", "onnx"])
def test_a_handlers_exception_comes_out_of_a_load_as_itself(tmp_path, on_signal, format, error):
    model = parsed("(float[n,2] x) => (float y) { z = MatMul(x, w) y = Tanh(z) }", w=np.eye(2, dtype=np.float32))
    load = functools.partial(lite.read_model, DIGITS if format == "paddle" else saved(model, tmp_path))
    on_signal(functools.partial(fail, error))
    load()
    calls = signal_at_call(0, load)
    assert sum(comes_out(error, number, load) for number in range(1, calls, calls // 40)) > 20


def test_a_predictor_works_after_a_handlers_exception_in_its_first_call(on_signal, target):
    on_signal(functools.partial(fail, TimeoutError))
    model = lite.read_model(DIGITS)
    [expected] = lite.Predictor(model, target=target).run(IMAGE)
    calls = signal_at_call(0, functools.partial(lite.Predictor(model, target=target).run, IMAGE))
    for number in range(1, calls, calls // 8):
        predictor = lite.Predictor(model, target=target)
        assert comes_out(TimeoutError, number, functools.partial(predictor.run, IMAGE)) or number > calls // 2
        np.testing.assert_array_equal(predictor.run(IMAGE)[0], expected)


def softmax_that(register, action):
    class Softmax(lite.NumpyKernel, op="softmax", place=lite.Place("cpu", "float32"), priority=10):
        def compute(self, param, x):
            action()

    register(lite_kernels=lambda target: [Softmax])
    return lite.load(DIGITS)


def test_a_handler_that_deletes_its_arguments_is_known_too(on_signal, register):
    def handler(number, frame):
        del number, frame
        raise TimeoutError

    on_signal(handler)
    with pytest.raises(TimeoutError):
        softmax_that(register, lambda: signal.raise_signal(signal.SIGVTALRM)).run(IMAGE)


def test_a_kernels_own_failure_is_its_plugins_even_while_a_timeout_is_handled(on_signal, register):
    on_signal(functools.partial(fail, TimeoutError))
    predictor = softmax_that(register, functools.partial(fail, TimeoutError))
    try:
        signal.raise_signal(signal.SIGVTALRM)
    except TimeoutError:
        with pytest.raises(lite.PluginError, match=r"kernel Softmax\.compute for .* failed"):
            predictor.run(IMAGE)


def test_an_interrupted_plugin_is_not_taken_for_a_broken_one(on_signal, register):
    signals = []
    register(lite_formats=lambda: signals and signal.raise_signal(signals.pop()))
    on_signal(functools.partial(fail, TimeoutError))
    lite.plugins.enable("test_plugin")  # so that the hooks are asked again
    signals.append(signal.SIGVTALRM)
    with pytest.raises(TimeoutError):
        lite.load(DIGITS)
    assert lite.plugins.installed().plugins["test_plugin"].problems == []


def test_no_converter_comes_from_a_half_imported_module(monkeypatch):
    table, outcomes = ConverterTable("package", ["module"]), ["whole", "half"]

    def import_module(name):
        table.add(["Op"], outcome := outcomes.pop())
        if outcome == "half":
            raise TimeoutError

    monkeypatch.setattr("lite_core.toolkit.converter_table.importlib.import_module", import_module)
    with pytest.raises(TimeoutError):
        table["Op"]
    assert table["Op"] == "whole"


FORK = """
import os, signal, sys, threading, numpy as np, lite_core as lite

def work():
    return lite.load(sys.argv[1]).run(np.ones((1, 1, 8, 8), np.float32))[0].argmax()

def pause_there(frame, event, argument):
    if f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}".endswith(sys.argv[2]):
        paused.set()
        threading.Event().wait()

paused = threading.Event()
threading.Thread(target=lambda: sys.settrace(pause_there) or work(), daemon=True).start()
assert paused.wait(60)
if not (pid := os.fork()):
    signal.alarm(60)
    os._exit(work())
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


@pytest.mark.parametrize("place", ["lite_paddle.converters.common:<module>", "providers:device"])
def test_a_child_that_is_forked_during_another_threads_load_can_load(place):
    answer = subprocess.check_output([sys.executable, "-c", FORK, DIGITS, place])
    assert int(answer) == lite.load(DIGITS).run(IMAGE)[0].argmax()


@pytest.mark.parametrize("call", ["run", "run_tensors"])
def test_no_memory_for_a_copy_of_an_input_is_a_limit_error(monkeypatch, call):
    predictor, strided = lite.Predictor(model_of(lambda b, x: b.unary("exp", x), x=floats("n"))), IMAGE.ravel()[::2]
    monkeypatch.setattr(np, "array", lambda *arguments, **options: fail(MemoryError))
    for function in (getattr(predictor, call), lite.Tensor.from_numpy):
        with pytest.raises(lite.LimitError, match="out of memory"):
            function(strided)
