"""After `warm_up`, no shape makes `cuda` or `opencl` compile."""

import itertools

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops
from lite_core.sizes import maximum
from lite_opencl.compiler import Compiler
from tests.cuda import emulator
from tests.cuda.layers import Weights
from tests.graphs import floats, model_of
from tests.opencl.tuned import with_gpu_kernels


@pytest.fixture(params=["cuda", pytest.param("opencl", marks=pytest.mark.slow)])
def watched(request, monkeypatch):
    """A context, and a collection of every kernel that it has asked for."""
    if request.param == "cuda":
        context = emulator.context(emulator.Planner)
        return context, context.device.sources
    asked, kernels = set(), Compiler.kernels
    monkeypatch.setattr(
        Compiler, "kernels", lambda self, some: asked.update(v.name for v in some) or kernels(self, some)
    )
    return with_gpu_kernels(lite.Context("opencl")), asked


def check(watched, model, shapes, given=None):
    context, kernels = watched
    predictor = lite.Predictor(model, target=context, strict=True)
    predictor.warm_up(given)
    count = len(kernels)
    for some in shapes:
        predictor.run(*(np.ones(shape, np.float32) for shape in some))
        assert len(kernels) == count > 0, some


@pytest.mark.parametrize("given", [None, {"x": (1, 1, 8), "mask": (1, 1)}])
def test_open_axes_that_start_to_broadcast(watched, given):
    def network(b, x, mask):
        return b.add(Weights(b).dense(x, 8), b.unsqueeze(mask, [2])), b.mul(b.reduce("sum", x, [2]), mask)

    model = model_of(network, x=floats("n", "length", 8), mask=floats("m", "width"))
    pairs = [(3, 3), (1, 3), (3, 1), (1, 1), (40, 40)]
    shapes = [((n, length, 8), (m, width)) for (n, m), (length, width) in itertools.product(pairs, pairs)]
    check(watched, model, [*shapes, ((0, 2, 8), (0, 2))], given)


def test_a_result_that_is_empty_for_short_inputs(watched):
    def network(b, x):
        return b.unary("sin", b.narrow(x, 1, 100, maximum(x.shape[1] - 100, 0))), b.unary("cos", x)

    check(watched, model_of(network, x=floats("n", "length")), [[(1, 3)], [(2, 101)], [(9, 700)]])


def test_a_sort_of_any_length(watched):
    def network(b, x):
        return tuple(b.apply_all(ops.TopKParam(x.shape[1]), x))

    check(watched, model_of(network, x=floats("n", "length")), [[(n, 7**i)] for n in (1, 2) for i in range(6)])
