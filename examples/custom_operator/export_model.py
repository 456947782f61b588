"""Writes model/model.json, which computes cholesky(x @ x.T + 1e-3 * I, upper=True). Needs Paddle 3."""

from pathlib import Path

import paddle


def factor(x):
    return paddle.linalg.cholesky(paddle.matmul(x, x, transpose_y=True) + 1e-3 * paddle.eye(3), upper=True)


spec = [paddle.static.InputSpec([3, None], "float32", "x")]
paddle.jit.save(paddle.jit.to_static(factor, spec, full_graph=True), str(Path(__file__).parent / "model" / "model"))
