"""A plugin's C functions in the cpu target's replay."""

import ctypes
import gc
import os
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
import lite_cpu
from lite_core import diagnostics, testing
from lite_core.backend import View
from lite_core.toolkit.elementwise import SnippetKernel
from tests import assets
from tests.graphs import ROOT, floats, model_of

SOURCE = """
#include <lite_kernel.h>
#include <unistd.h>

#define KERNEL(name) \
    LITE_EXPORT int name(void *const *b, const int64_t *n, const double *r, int64_t begin, int64_t end, void *scratch)
#define X ((const float *)b[0])
#define OUT ((float *)b[1])

KERNEL(negate) {
    for (int64_t i = begin; i < end; i++) OUT[i] = -X[i];
    return 0;
}

KERNEL(mix) {
    float *own = scratch;
    if ((uintptr_t)scratch % 64 || begin % 10) return -1;
    for (int64_t i = begin; i < end; i++) own[i - begin] = X[i] * r[0] + r[1];
    for (int64_t i = begin; i < end; i++) OUT[i] = own[i - begin] + n[0] + n[1] + ((float *)b[2])[i % 3];
    return 0;
}

KERNEL(refuse_zero) {
    for (int64_t i = begin; i < end; i++)
        if (X[i] == 0) return n[0];
    return negate(b, n, r, begin, end, scratch);
}

KERNEL(linger) { return usleep(20000), 0; }

LITE_EXPORT void subtract(const float *x, const float *y, const float *z, float *out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = x[i] - y[i];
}
"""
NEGATIVE = model_of(lambda b, x: b.unary("negative", x), x=floats("n"))
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def each_element(commands, function, x, out):
    commands.call(function, x, out, count=x.size)


def assert_negates(predictor):
    for size in (5, 1, 0, 70001, 5):
        x = np.arange(size, dtype=np.float32) * np.float32(1e-42)  # denormals are kept
        assert_array_equal(predictor.run(x)[0], -x)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "library.so"
    command = ["cc", "-shared", "-fPIC", "-fvisibility=hidden", "-I", lite_cpu.get_include(), "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return path


def address_in(library):
    return ctypes.cast(ctypes.CDLL(library).negate, ctypes.c_void_p).value


def capsule_of(address):
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return new(("PyCapsule_New", ctypes.pythonapi))(address, b"negate", None)


FORMS = {
    "source": lambda library: SOURCE,
    "path": lambda library: library,
    "library": ctypes.CDLL,
    "ctypes": lambda library: ctypes.CDLL(library).negate,
    "address": address_in,
    "capsule": lambda library: capsule_of(address_in(library)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_function_follows_changing_sizes(install_call, library, form):
    install_call("cpu", FORMS[form](library), each_element)
    predictor = lite.Predictor(NEGATIVE, strict=True)
    assert predictor.placement[0].kernel == "Theirs"
    assert_negates(predictor)


POINTERS = {
    "cffi": """
import cffi
ffi = cffi.FFI()
ffi.cdef("int negate(void *const *, const int64_t *, const double *, int64_t, int64_t, void *);")
library = ffi.dlopen(sys.argv[1])
negate = library.negate
""",
    "numba": """
from numba import carray, cfunc
@cfunc("intc(CPointer(voidptr), CPointer(int64), CPointer(float64), int64, int64, voidptr)")
def negate(buffers, integers, reals, begin, end, scratch):
    x, out = carray(buffers[0], end, np.float32), carray(buffers[1], end, np.float32)
    for i in range(begin, end):
        out[i] = -x[i]
    return 0
""",
}
WITH_POINTER = """
import site, sys
for folder in sys.argv[2:]:
    site.addsitedir(folder)
import numpy as np
{}
import lite_core as lite
from lite_core import ops, testing

class Theirs(lite.Kernel, op="negative", place=lite.Place("cpu"), alias="theirs", priority=10):
    def record(self, commands, x, out):
        commands.call(self.device.function(negate, "negate"), x, out, count=x.size)

class Plugin:
    @lite.hookimpl
    def lite_kernels(self, target):
        return [Theirs] * (target.name == "cpu")

lite.plugins.register(Plugin(), "theirs")
predictor = lite.Predictor(testing.single_op(ops.UnaryParam(op="negative"), lite.TensorType("float32", ["n"])))
print(predictor.placement[0].kernel, predictor.run(np.arange(1001, dtype=np.float32))[0].sum())
"""


@pytest.mark.slow
@pytest.mark.parametrize("package", POINTERS)
def test_pointers_from_other_packages(library, package):
    command = [assets.python_with(package), "-c", WITH_POINTER.format(POINTERS[package]), library, *sys.path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "Theirs -500500.0\n", done.stderr


def test_the_owner_of_a_function_lives_as_long_as_the_predictor(install, library):
    owners = []

    def record(self, commands, x, out):
        thunk = SIGNATURE(lambda *arguments: SIGNATURE(address_in(library))(*arguments))
        owners.append(weakref.ref(thunk))
        each_element(commands, self.device.function(thunk, "negate"), x, out)

    install("cpu", "negative", record=record)
    predictor = lite.Predictor(NEGATIVE)
    predictor.run(np.ones(3, np.float32))
    gc.collect()
    assert owners[0]() is not None
    assert_array_equal(predictor.run(np.ones(4, np.float32))[0], -np.ones(4))


def test_arguments_constants_and_scratch_memory(install_call, library):
    def record(commands, function, x, out):
        table = View.of_constant(np.array([100, 200, 300], np.float32), commands.device)
        arguments = (x, 2.0, x.size * 2, out, np.int32(-7), table, np.float32(0.5))
        commands.call(function, *arguments, count=x.size, grain=10, scratch_bytes=x.size * 4)

    install_call("cpu", library, record, "mix")
    predictor = lite.Predictor(NEGATIVE)
    for size in (7, 30011, 25):
        x = np.arange(size, dtype=np.float32)
        assert_array_equal(predictor.run(x)[0], x * 2 + 0.5 + 2 * size - 7 + (x % 3 + 1) * 100)


def test_a_replay_runs_none_of_the_plugins_python_and_is_profiled(install_call, library):
    recordings = []
    install_call("cpu", library, lambda *arguments: recordings.append(each_element(*arguments)))
    predictor = lite.Predictor(NEGATIVE)
    assert_negates(predictor)
    assert len(recordings) == 1
    [timed] = diagnostics.profile(predictor, {"x": np.ones(9, np.float32)}, 1).ops
    assert timed.kernel == "Theirs"


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [(lambda c: c.fault("a zero"), lite.InputError, "a zero"), (lambda c: 9, lite.PluginError, "reported 9")],
)
def test_a_fault_stops_only_its_own_call(install_call, library, code, error, message):
    install_call("cpu", library, lambda c, f, x, out: c.call(f, x, out, code(c), count=x.size), "refuse_zero")
    predictor = lite.Predictor(NEGATIVE)
    with pytest.raises(error, match=f"negative.*{message}"):
        predictor.run(np.arange(-500, 500, dtype=np.float32))
    assert predictor.run(np.ones(1, np.float32))[0] == -1


def test_a_call_is_cancelled_between_chunks(install_call, library):
    install_call("cpu", library, each_element, "linger")
    predictor, started = lite.Predictor(NEGATIVE, threads=1), time.monotonic()
    with pytest.raises(lite.CancelledError), lite.CancelScope(timeout=0.05):
        predictor.run(np.ones(256, np.float32))
    assert time.monotonic() - started < 4  # all the chunks take five seconds


def test_a_function_runs_in_a_replayed_loop(install_call, library):
    def doubling(b, x):
        trips = b.constant(9, np.int64)
        [y] = b.counted_loop(trips, [x], lambda i, y: (b.constant(True), b.mul(b.unary("negative", y), 2)))
        return y

    install_call("cpu", library, each_element)
    predictor = lite.Predictor(model_of(doubling, x=floats("n")))
    assert "Theirs" in [placed.kernel for placed in predictor.placement]
    assert_array_equal(predictor.run(np.ones(3, np.float32))[0], [-512] * 3)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_compiled_source_runs_in_a_forked_child(install_call):
    install_call("cpu", SOURCE, each_element)
    predictor, x = lite.Predictor(NEGATIVE), np.ones(5000, np.float32)
    predictor.run(x)
    if not (child := os.fork()):
        os._exit(int(predictor.run(x)[0].sum() != -5000))
    assert os.waitpid(child, 0)[1] == 0


def test_a_compiled_function_is_a_snippet(install, library, rng):
    install("cpu", "elementwise_sub", SnippetKernel, snippet=ctypes.CDLL(library).subtract)
    predictor = lite.Predictor(model_of(lambda b, x, y: b.unary("abs", b.sub(x, y)), x=floats(3, 701), y=floats(3, 1)))
    x, y = (rng.normal(size=(3, columns)).astype(np.float32) for columns in (701, 1))
    assert [placed.op for placed in predictor.placement] == ["elementwise_chain"]
    assert_array_equal(predictor.run(x, y)[0], abs(x - y))


@pytest.mark.slow
def test_source_is_compiled_once_for_all_processes_and_again_when_its_header_changes(tmp_path):
    (tmp_path / "kernel.c").write_text('#include "kernel.h"\nint kernel(void) { return ANSWER; }')
    script = (
        "import logging, pathlib, lite_core as lite; logging.basicConfig(level='INFO');"
        "lite.Context('cpu').device.function(pathlib.Path('kernel.c'), 'kernel')"
    )
    compiled = []
    for answer in (1, 1, 2):
        (tmp_path / "kernel.h").write_text(f"#define ANSWER {answer}")
        environment = {**os.environ, "LITE_CACHE_DIR": str(tmp_path / "cache")}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "check": True}
        compiled.append("compiled kernel" in subprocess.run([sys.executable, "-c", script], **options).stderr)
    assert compiled == [True, False, True]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (SOURCE, "no function absent"),
        (ROOT / "absent.c", "could not read .*absent.c"),
        (ROOT / "README.md", "library of absent did not load"),
        (0, "absent must be C source"),
        (print, "absent must be C source"),
    ],
    ids=["name", "file", "library", "null", "python"],
)
def test_code_that_cannot_be_loaded_is_explained(code, message):
    with pytest.raises(lite.PluginError, match=message):
        lite.Context("cpu").device.function(code, "absent")


def test_a_missing_compiler_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    with pytest.raises(lite.PluginError, match=r"unseen is C source, but .*no-compiler did not start.*CC"):
        lite.Context("cpu").device.function("int unseen;", "unseen")


def test_an_array_is_no_argument(install_call, library):
    install_call("cpu", library, lambda c, f, x, out: c.call(f, x, out, np.ones(3)))
    with pytest.raises(lite.PluginError, match=r"argument 2 of negate .*View\.of_constant"):
        lite.Predictor(NEGATIVE).run(np.ones(3, np.float32))


def test_lite_check_sees_a_loop_that_runs_past_both_its_input_and_its_result(install):
    source = SOURCE + "KERNEL(relu) { for (int64_t i = 0; i < n[0]; i++) OUT[i] = X[i] < 0 ? 0 : X[i]; return 0; }"

    def record(self, commands, x, out):
        commands.call(self.device.function(source, "relu"), x, out, (x.size + 3) // 4 * 4)

    install("cpu", "relu", record=record)
    assert "wrote past" in testing.check("cpu", ops=["relu"], kernel="Theirs")[0].problem
