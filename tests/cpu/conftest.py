import pytest

import lite_core as lite
from lite_cpu import processor


def pytest_generate_tests(metafunc):
    if "instructions" in metafunc.fixturenames:
        metafunc.parametrize("instructions", [name for name, *_ in processor.instruction_sets()])


@pytest.fixture
def cpu(instructions, monkeypatch):
    """Makes a context for each instruction set that this processor has, with even more threads than cores."""
    monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", instructions)

    def context(threads=3):
        made = lite.Context("cpu")
        made.device.processor.threads = threads
        return made

    return context
