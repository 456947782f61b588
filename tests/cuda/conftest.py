"""A context on the emulator, and one on a GPU."""

import attrs
import pytest

import lite_core as lite
from tests.conftest import usable
from tests.cuda import emulator

EMULATED = pytest.param("emulator", marks=pytest.mark.slow)


@pytest.fixture(params=[EMULATED, pytest.param("gpu", marks=pytest.mark.gpu)])
def open_context(request):
    def opened(precision="float32", multiprocessors=None, **options):
        if request.param == "gpu":
            context = lite.Context(usable("cuda"), precision=precision, **options)
        else:
            context = emulator.context(precision=precision, **options)
        if multiprocessors:  # so that small inputs reach the large tiles
            context.device.chip = attrs.evolve(context.device.chip, multiprocessors=multiprocessors)
        return context

    return opened
