"""`Predictor.warm_up`: what it leaves for the first call, and what it must not change."""

import numpy as np
import pytest

import lite_core as lite
from lite_core.runtime.segment import Segment
from tests import corpus
from tests.graphs import variants_of
from tests.onnx.graphs import parsed, saved


@pytest.fixture
def recordings(monkeypatch):
    """The sizes of each recording."""
    examples, record = [], Segment._record
    monkeypatch.setattr(Segment, "_record", lambda self, sizes: examples.append(dict(sizes)) or record(self, sizes))
    return examples


@pytest.fixture
def load(tmp_path):
    return lambda text, target="cpu", **weights: lite.load(saved(parsed(text, **weights), tmp_path), target=target)


def ones(*shape):
    return np.ones(shape, np.float32)


_QUICK = {"bert_pir", "branch_pir", "crnn_pir", "decoder_pir", "lac_fluid", "unet_pir", "yolo_pir"}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in _QUICK)) for n in corpus.NAMES])
def test_the_first_call_records_nothing_and_gives_paddles_result(name, sweep_target, recordings):
    predictor = lite.load(corpus.path(name), target=sweep_target)
    predictor.warm_up()
    assert variants_of(predictor) == 1
    recordings.clear()
    for case in corpus.cases(name):
        case.check(predictor)
    assert recordings == [] or name.startswith("earlyexit")  # its data makes a tensor empty
