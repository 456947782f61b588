import functools

import pytest

import lite_ocr
from tests.ocr import toys


@pytest.fixture(scope="session")
def toy_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toys")
    return {"det": toys.detector(folder), "rec": toys.recogniser(folder)}


@pytest.fixture(scope="session")
def open_toy(toy_models):
    return functools.partial(lite_ocr.Ocr, **toy_models, unclip_ratio=0, det_side=128, threads=1, strict=True)


@pytest.fixture(scope="session")
def toy(open_toy):
    return open_toy()
