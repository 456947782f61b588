"""Contexts on the three targets that take native code, and a short way to install kernels."""

import inspect

import pytest

import lite_core as lite
from tests.conftest import usable
from tests.cuda import emulator
from tests.opencl.tuned import with_gpu_kernels

_ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu)
_COMPILED_SLOWLY = [pytest.param(name, marks=pytest.mark.slow) for name in ("opencl", "emulator")]


def _context(name):
    if name == "opencl as on a gpu":
        return with_gpu_kernels(lite.Context("opencl"))
    return emulator.context() if name == "emulator" else lite.Context(usable(name))


@pytest.fixture(
    params=["cpu", *_COMPILED_SLOWLY, pytest.param("opencl as on a gpu", marks=pytest.mark.slow), _ON_A_GPU]
)
def context(request):
    return _context(request.param)


@pytest.fixture(params=[*_COMPILED_SLOWLY, _ON_A_GPU])
def gpu_context(request):
    return _context(request.param)


@pytest.fixture
def install(register):
    """Installs a kernel class with the given members, in place of Lite's own for the op."""

    def install(target, op, base=lite.Kernel, name="Theirs", **members):
        kernel = type(name, (base,), members, op=op, place=lite.Place(target, "float32"), alias=name, priority=10)
        register(name, lite_kernels=lambda target: [kernel] if target.name == kernel.place.target else [])

    return install


@pytest.fixture
def install_call(install):
    """Installs a kernel for `negative` that is `record(commands, function, x, out)`."""

    def install_call(target, code, record, name="negate"):
        def prepare(self):
            self.function = self.device.function(code(self.device) if inspect.isfunction(code) else code, name)

        install(target, "negative", prepare=prepare, record=lambda self, c, *views: record(c, self.function, *views))

    return install_call
