"""What Lite logs, and that it is silent unless asked."""

import logging
import subprocess
import sys

import numpy as np
import pytest

import lite_core as lite
from lite_core.compile.placement import Placer
from tests.graphs import DIGITS
from tests.onnx.graphs import parsed, saved

UNIQUE = '(float[n] x) => (float y) { ["first"] z = Relu(x) ["finder"] y = Unique(z) }'


@pytest.fixture
def messages(caplog):
    caplog.set_level(logging.DEBUG, "lite_core")
    return lambda text: [message for message in caplog.messages if text in message]


def test_a_load_names_the_file_the_device_and_the_time(messages, target):
    predictor = lite.load(DIGITS, target=target)
    [loaded], [prepared] = messages("loaded"), messages("prepared")
    assert loaded.startswith(f"loaded {DIGITS} on {target} in ") and loaded.endswith(" s")
    assert predictor.context.device.name in prepared
    assert not messages("not on")


def test_an_op_that_leaves_the_target_is_named_with_the_reason(messages, tmp_path):
    lite.load(saved(parsed(UNIQUE), tmp_path))
    assert messages("not on") == ['unique (Unique "finder") runs on host, not on cpu. cpu: no kernel for unique']


def test_recordings_and_variants_are_logged_but_replays_are_not(messages, caplog, tmp_path):
    predictor = lite.load(saved(parsed("(float[n,m] x) => (float y) { z = Squeeze(x) y = Softmax(z) }"), tmp_path))
    inputs = [np.ones(shape, np.float32) for shape in [(2, 3), (1, 3)]]
    for x in inputs:
        predictor.run(x)
    assert messages("new variant") and len(messages("recorded 1 ops on cpu") + messages("recorded 2 ops on cpu")) == 2
    caplog.clear()
    for x in inputs:
        predictor.run(x)
    assert not caplog.records


def test_nothing_is_worked_out_for_a_level_that_is_off(monkeypatch, caplog, tmp_path):
    caplog.set_level(logging.WARNING, "lite_core")
    monkeypatch.delattr(Placer, "describe")
    assert lite.load(saved(parsed(UNIQUE), tmp_path)).run(np.float32([0, 1]))[0].tolist() == [0, 1]


@pytest.mark.slow
def test_it_is_silent_by_default(tmp_path):
    program = "import logging, sys, lite_core; logging.basicConfig(); lite_core.load(sys.argv[1]).warm_up()"
    done = subprocess.run([sys.executable, "-c", program, saved(parsed(UNIQUE), tmp_path)], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
