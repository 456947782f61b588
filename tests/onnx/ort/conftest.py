"""Most tests here run twice, on Lite and on ONNX Runtime itself, which must pass them too."""

import onnxruntime
import pytest

import lite_onnx


@pytest.fixture(params=[lite_onnx, onnxruntime], ids=["lite", "onnxruntime"])
def api(request):
    return request.param


@pytest.fixture
def options(api):
    options = api.SessionOptions()
    options.log_severity_level = 4
    return options
