"""Every model of the corpus gives Paddle's answers on every target."""

import pytest

import lite_core as lite
from tests import corpus

# These must run with no fallback at all.
STRICT = ("resnet", "mobilenetv3", "shufflenet", "unet", "bert", "vit", "ssd", "yolo", "detr")


@pytest.mark.parametrize("name", corpus.NAMES)
def test_model_matches_paddle_as_sizes_change(name, target):
    predictor = lite.load(corpus.path(name), target=target, strict=name.partition("_")[0] in STRICT)
    first, second = corpus.cases(name)
    for case in (first, second, first):
        case.check(predictor)


# Only the search for the best path may leave the target.
LEFT_TO_THE_HOST = {"crf_decoding"}


@pytest.mark.parametrize("name", corpus.NAMES)
def test_the_arithmetic_stays_on_the_target(name, backend):
    placement = lite.load(corpus.path(name), target=backend).placement
    assert not [str(placed) for placed in placement if placed.target != backend and placed.op not in LEFT_TO_THE_HOST]
