"""AMX's registers are shared with the rest of the process. Without AMX, these tests show that nothing else changes."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

import lite_core as lite
from tests.graphs import ROOT

pytestmark = [pytest.mark.linux, pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is x86-64's")]

SMALL_SIGNAL_STACK = """
import ctypes, lite_core as lite
stack = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None) == 0
lite.Context("cpu")
try:
    lite.Context("cpu", precision="tf32")
except lite.TargetError as error:
    print(error)
"""

FORK_AND_SIGNALS = """
import faulthandler, os, signal, sys, numpy as np, lite_core as lite
from tests.graphs import floats, model_of
faulthandler.enable()
model = model_of(lambda b, x: b.matmul(x, x), x=floats(256, 256))
predictor, x = lite.Predictor(model, precision=sys.argv[1], threads=2), np.ones((256, 256), np.float32)
signal.signal(signal.SIGALRM, lambda *_: None)
def check():
    signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
    is_right = all((predictor.run(x)[0] == 256).all() for _ in range(20))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return is_right
assert check()
if not (child := os.fork()):
    os._exit(not check())
assert check() and os.waitpid(child, 0)[1] == 0
"""


def has_amx():
    return lite.Context("cpu").device.processor.has("amx_bf16")


def python(*arguments):
    return subprocess.run([sys.executable, "-c", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)


def test_another_librarys_tile_configuration_is_replaced_and_put_back(tmp_path):
    model = [] if has_amx() else ["-DMODEL_EXTENSIONS"]
    source = Path(__file__).with_name("foreign_tiles.c")
    subprocess.run(["cc", *model, "-I", ROOT / "plugins/lite_cpu/native", source, "-o", tmp_path / "a"], check=True)
    assert subprocess.run([tmp_path / "a"]).returncode == 0


@pytest.mark.slow
def test_a_signal_stack_too_small_for_the_tiles_is_a_reason_to_refuse():
    assert ("does not let this process use AMX" if has_amx() else "AMX") in python(SMALL_SIGNAL_STACK).stdout


@pytest.mark.slow
def test_products_survive_signals_and_a_fork():
    assert python(FORK_AND_SIGNALS, "bfloat16" if has_amx() else "float32").returncode == 0
