"""Integer arithmetic on a shape wraps round as it does on data."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved

NUMBERS = {"k": np.int32(715827882), "m": np.int32(1000), "zero": np.int32(0), "some": np.int32(30000)}
NUMBERS |= {"long_k": np.int64(6364136223846793005), "long_m": np.int64(1000)}

WRAPS = {
    "product": ("int32", "y = Mul(n, k)"),
    "remainder": ("int32", "a = Mul(n, k) y = Mod(a, m)"),
    "quotient": ("int32", "a = Mul(n, k) y = Div(a, k)"),
    "comparison": ("bool", "a = Mul(n, k) y = Less(a, zero)"),
    "maximum": ("int32", "a = Mul(n, k) y = Max(a, zero)"),
    "widening": ("int64", "a = Mul(n, k) y = Cast<to=7>(a)"),
    "narrowing": ("int32", "a = Mul(s, long_k) b = Cast<to=6>(a) y = Mod(b, m)"),
    "to a float": ("float", "a = Mul(n, k) y = Cast<to=1>(a)"),
    "square": ("int32", "a = Mul(n, n) y = Mod(a, m)"),
    "modest factor": ("int32", "a = Mul(n, some) y = Mod(a, m)"),
    "int64 product": ("int64", "y = Mul(s, long_k)"),
    "int64 remainder": ("int64", "a = Mul(s, long_k) y = Mod(a, long_m)"),
}


def written(folder, dtype, body):
    graph = f"(float[length] x) => ({dtype} y) {{ s = Shape(x) n = Cast<to=6>(s) {body} }}"
    return saved(parsed(graph, **NUMBERS), folder)


@pytest.mark.parametrize(("dtype", "body"), WRAPS.values(), ids=WRAPS)
def test_arithmetic_on_a_shape_wraps(tmp_path, sweep_target, dtype, body):
    check(written(tmp_path, dtype, body), *([np.zeros(n, np.float32)] for n in (1, 5, 8, 100_000)), target=sweep_target)


def test_modest_arithmetic_still_cancels_and_is_never_silently_wrong(tmp_path):
    path = written(tmp_path, "int32", "a = Mul(n, some) y = Div(a, n)")
    predictor = check(path, [np.zeros(7, np.float32)])
    assert predictor.placement == ()
    with pytest.raises(lite.ShapeError, match="3000000000 overflows int32"):
        predictor.run(np.zeros(100_000, np.float32))
