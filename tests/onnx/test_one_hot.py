"""On cpu, the product of one-hot rows and a table is a lookup, with ONNX Runtime's answers."""

import numpy as np
import pytest

from tests.graphs import ops_of
from tests.onnx.graphs import check, parsed, saved

ENCODINGS = {
    "cast": "column = Unsqueeze(ids, last) is_class = Equal(column, classes) rows = Cast<to = 1>(is_class)",
    "where": "column = Unsqueeze(ids, last) is_class = Equal(classes, column) rows = Where(is_class, on, off)",
    "OneHot": "rows = OneHot(ids, depth, values)",
}


def embedding(folder, rng, encoding, dtype="int64", **changes):
    """Runs the model on ids inside and outside its five classes, and returns the ops that Lite made of it."""
    body = f"{ENCODINGS[encoding]} product = MatMul(rows, table) y = Add(product, bias)"
    table, bias = (rng.normal(size=shape).astype(np.float32) for shape in ((5, 3), 3))
    constants = {"table": table, "bias": bias, "classes": np.arange(5, dtype=dtype), "last": [-1], "depth": 5}
    constants |= {"on": np.float32(1), "off": np.float32(0), "values": np.float32([0, 1]), **changes}
    path = saved(parsed(f"({dtype}[n, m] ids) => (float y) {{ {body} }}", **constants), folder)
    ids = [np.arange(-8, 8).reshape(2, 8), [[np.iinfo(dtype).max, 2]], np.zeros((0, 4))]
    return ops_of(check(path, *([np.array(some).astype(dtype)] for some in ids), strict=True))


@pytest.mark.parametrize(("encoding", "dtype"), [("cast", "int32"), ("where", "int64"), ("OneHot", "int64")])
def test_one_hot_rows_times_a_table_are_gathered(tmp_path, rng, encoding, dtype):
    assert "gather" in embedding(tmp_path, rng, encoding, dtype)


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": [0, 1, 2, 2, 4]},
        {"on": np.float32(2)},
        {"off": np.float32(0.5)},
        {"table": np.float32([[1, np.inf, 3]] + [[4, 5, 6]] * 4)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_near_miss_stays_a_product(tmp_path, rng, changes):
    assert "gather" not in embedding(tmp_path, rng, "where", **changes)
