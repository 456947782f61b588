"""An attribute at Paddle's default means the same whether it is written or left out, and is never refused."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

import lite_core as lite
from lite_paddle import reader
from lite_paddle.converters import CONVERTERS
from lite_paddle.formats.program import walk
from tests import assets
from tests.paddle.archives import archived_cases, calls, program_and_weights

pytestmark = pytest.mark.slow
CASES = [name for name in archived_cases() if name.startswith("legacy/")]


@pytest.fixture(scope="module")
def defaults():
    python = assets.python_with("paddlepaddle==2.6.2", "numpy<2", "setuptools")
    found = json.loads(subprocess.check_output([python, Path(__file__).parent / "generators" / "defaults.py"]))
    del found["pool2d"]["pooling_type"], found["pool3d"]["pooling_type"]  # empty, which names no kind of pooling
    return found


@pytest.fixture
def edited(monkeypatch, defaults):
    """Reads a case after `edit(attributes, defaults)` has been applied to each operator."""
    read_files = reader.read_files

    def read(name, edit):
        def read_and_edit(*arguments, **options):
            program, *rest = read_files(*arguments, **options)
            for operator in walk(program.block):
                edit(operator.attributes, defaults.get(operator.type, {}))
            return program, *rest

        monkeypatch.setattr(reader, "read_files", read_and_edit)
        return lite.Predictor(reader.read_model(*program_and_weights(name), converters=CONVERTERS), target="host")

    return read


def write_out(attributes, defaults):
    attributes.update(defaults | attributes)


def leave_out(attributes, defaults):
    for name, value in defaults.items():
        if attributes.get(name) == value:
            del attributes[name]


@pytest.mark.parametrize("edit", [write_out, leave_out])
@pytest.mark.parametrize("name", CASES)
def test_a_default_may_be_written_or_left_out(edited, name, edit):
    predictor = edited(name, edit)
    for call in calls(name):
        call.check(predictor)


@pytest.mark.parametrize("name", CASES)
def test_a_default_is_not_refused(edited, name):
    """The shapes may no longer fit, which is another error."""
    with contextlib.suppress(lite.ModelError, lite.InputError):
        try:
            edited(name, dict.update)
        except lite.UnsupportedError as error:
            pytest.fail(str(error))
