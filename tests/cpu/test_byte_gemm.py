"""The byte GEMM is exact whatever the bytes are. Without VNNI, they decide which of its kernels run."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import TensorType, ops
from lite_core.backend.weights import WeightStore
from lite_cpu.layers.byte_weights import pack_byte_weights
from tests.graphs import model_of

pytestmark = pytest.mark.extensions


def product(context, weight, zero_point):
    """Its float32 results are the integer sums, rounded once."""

    def network(b, x):
        one, zero = b.constant(np.ones((len(weight), 1), "f")), b.constant(np.zeros((len(weight), 1), weight.dtype))
        x = b.apply(ops.DequantiseParam(), x, b.constant(1, "f"), b.constant(zero_point, np.uint8))
        return b.apply(ops.QuantisedFcParam(), x, b.constant(weight), one, zero)

    model = model_of(network, x=TensorType(np.uint8, ("rows", weight.shape[1])))
    predictor = lite.Predictor(model, target=context, strict=True)
    assert [each.precision for each in predictor.placement] == ["int8"]
    return predictor


def activations(rng, zero_point, depth):
    """Blocks of rows for each length of run: just within its limit, just past it, and with a few outliers."""
    shape = 8, depth
    sizes = [0, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255]
    blocks = [np.full(shape, sign * size) for size in sizes for sign in (1, -1)[: 1 + bool(zero_point)]]
    blocks += [np.where(rng.random(shape) < 0.01, rng.integers(-255, 256, shape), block) for block in blocks]
    blocks += [rng.normal(0, spread, shape).round() for spread in (10, 20, 40, 60, 200)]
    return [(zero_point + block).clip(0, 255).astype(np.uint8) for block in blocks]


def check(predictor, x, weight, zero_point):
    [y] = predictor.run(x)
    assert_array_equal(y, ((x.astype(float) - zero_point) @ weight.T.astype(float)).astype(np.float32))


@pytest.mark.parametrize("zero_point", [0, 40, 128])
@pytest.mark.parametrize("columns", [24, 136])
@pytest.mark.parametrize(("depth", "least", "greatest"), [(20, -128, 127), (300, -128, 127), (76, -64, 64)])
def test_no_sum_saturates(cpu, rng, zero_point, columns, depth, least, greatest):
    weight = rng.integers(least, greatest, (columns, depth), np.int8, endpoint=True)
    weight[::3], weight[1::6] = least, greatest
    predictor, blocks = product(cpu(1), weight, zero_point), activations(rng, zero_point, depth)
    for x in [*blocks, np.concatenate(blocks)[:-1], blocks[-2][:3], blocks[-1][:1]]:
        check(predictor, x, weight, zero_point)


@pytest.mark.parametrize("zero_point", [0, 128])
@pytest.mark.parametrize("spread", [4, 30])
def test_rows_in_proportion_to_a_column_do_not_saturate(cpu, rng, zero_point, spread):
    """Such a row reaches the bounds that the weights' lengths, and their largest values at each depth, give."""
    weight = rng.normal(0, spread * rng.random(340), (136, 340)).round()
    weight[-1] = np.abs(weight).max(0)
    weight[-1, 100:104] = 127
    weight = weight.clip(-128, 127).astype(np.int8)
    predictor = product(cpu(1), weight, zero_point)
    for factor in np.geomspace(0.1, 30, 60):
        x = np.outer([1, -1, 0, 0, 0, 0, 0, 0, 0, 0], factor * weight[-1]).round()
        check(predictor, (zero_point + x).clip(0, 255).astype(np.uint8), weight, zero_point)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_weight_is_restored_from_its_panels(cpu, rng, dtype):
    array, device = rng.integers(256, size=(2, 70, 3, 21), dtype=np.uint8).view(dtype), cpu().device
    graph = model_of(lambda b, x: b.add(x, b.constant(array)), x=TensorType(dtype, array.shape)).graph
    with WeightStore({}).preparing(graph):
        weight = graph.nodes[0].inputs[1]
        packed = pack_byte_weights(weight, device, next(device.processor.byte_gemms()), "runs", lambda runs: runs)
    assert not np.shares_memory(weight.constant, array)
    assert_array_equal(weight.constant, array, strict=True)
    assert_array_equal(packed.column_sums, (array.astype(int) - 128 * (dtype == np.uint8)).sum((2, 3)))
