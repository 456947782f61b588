import pytest

import lite_core as lite
from lite_cpu import processor


def with_ever_fewer_extensions():
    """Values of LITE_CPU_INSTRUCTIONS that between them pick every kernel."""
    for name, extensions, *_ in processor.instruction_sets():
        yield name
        for word in ("amx", "vnni", "i8mm", "dotprod"):
            if any(word in extension for extension in processor.extension_names(extensions)):
                yield (name := f"{name}-{word}")


def pytest_generate_tests(metafunc):
    """A test marked `extensions` also runs without each of them."""
    if "instructions" in metafunc.fixturenames:
        sets = [name for name, *_ in processor.instruction_sets()]
        is_marked = metafunc.definition.get_closest_marker("extensions")
        metafunc.parametrize("instructions", list(with_ever_fewer_extensions()) if is_marked else sets)


@pytest.fixture
def cpu(instructions, monkeypatch):
    """Makes a context for each instruction set that this processor has, with even more threads than cores."""
    monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", instructions)

    def context(threads=3):
        made = lite.Context("cpu")
        made.device.processor.threads = threads
        return made

    return context
