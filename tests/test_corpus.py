"""Every model of the corpus gives Paddle's answers on every target."""

import pytest

import lite_core as lite
from tests import corpus

# These must run with no fallback at all.
STRICT = ("resnet", "mobilenetv3", "shufflenet", "unet", "bert", "vit")


@pytest.mark.parametrize("name", corpus.NAMES)
def test_model_matches_paddle_as_sizes_change(name, target):
    predictor = lite.load(corpus.path(name), target=target, strict=name.partition("_")[0] in STRICT)
    first, second = corpus.cases(name)
    for case in (first, second, first):
        case.check(predictor)
