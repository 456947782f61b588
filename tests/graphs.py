"""Shorthand for building small models in tests."""

from pathlib import Path

import numpy as np

import lite_core as lite
from lite_core.graph import GraphBuilder, Port

ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "examples" / "digits" / "model"
SEVEN = ROOT / "examples" / "digits" / "sample.png"


def floats(*shape):
    return lite.TensorType(np.float32, shape)


def model_of(function, **inputs):
    """The model of `function(builder, *inputs)`, which gives a value or several."""
    b = GraphBuilder()
    ports = [Port(name, b.input(kind)) for name, kind in inputs.items()]
    results = function(b, *(port.value for port in ports))
    results = results if isinstance(results, tuple | list) else (results,)
    return b.model(ports, [Port(f"y{i}", value) for i, value in enumerate(results)])


def graph_of(predictor):
    """The graph of the last call, after every pass. It lasts only as long as the predictor does."""
    return predictor._variants.latest.executable.graph


def variants_of(predictor):
    return len(predictor._variants._recent)


def ops_of(predictor):
    return [placed.op for placed in predictor.placement]
