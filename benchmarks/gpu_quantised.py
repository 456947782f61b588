"""Packed weights beside float ones on the cuda target: `python -m benchmarks.gpu_quantised [PRECISION]`.

Each model is a run of layers, K x N and N x K by turns, with too many weights for the L2 cache unless they are small.
Times are by the GPU's clock, for one layer.
"""

from __future__ import annotations

import sys

import numpy as np

import lite_core as lite
from benchmarks.gpu_timing import on_device
from lite_core.graph import GraphBuilder, Port
from lite_core.ops import BlockFormat, QuantisedFcParam
from lite_core.sizes import symbol

FOUR_BITS, EIGHT_BITS = BlockFormat(4, 32), BlockFormat(8)
CASES = [  # the format, K, N and the number of layers
    (FOUR_BITS, 576, 1536, 30),
    (FOUR_BITS, 4096, 4096, 16),
    (FOUR_BITS, 4096, 14336, 6),
    (EIGHT_BITS, 768, 3072, 30),
    (EIGHT_BITS, 4096, 4096, 12),
]
ROWS = (1, 8, 128, 2048)
CALLS, ROUNDS = 5, 5


def load(
    packing: BlockFormat, depth: int, columns: int, layers: int, precision: str, *, packed: bool
) -> lite.Predictor:
    b, rng, param = GraphBuilder(), np.random.default_rng(0), QuantisedFcParam(packing)
    x = b.input(lite.TensorType(np.float32, (symbol("rows"), depth)))
    y, middle = b.unary("relu", x), 1 << packing.bits - 1
    for _ in range(layers):
        weight = np.frombuffer(rng.bytes(columns * depth * packing.bits // 8), np.uint8).reshape(columns, -1)
        scale = np.full((columns, packing.blocks(depth)), 2.1 / middle / depth**0.5, np.float32)
        if packed:
            y = b.apply(param, y, *map(b.constant, (weight, scale, np.uint8(middle))))
        else:
            y = b.linear(y, b.constant(packing.real_values(weight, scale, np.array(middle), depth)), transposed=True)
        y, depth, columns = b.unary("relu", y), columns, depth
    return lite.Predictor(b.model([Port("x", x)], [Port("y", y)]), target="cuda", precision=precision, strict=True)


def seconds(predictor: lite.Predictor, x: np.ndarray) -> float:
    call = on_device(predictor, {"x": x})

    def calls() -> None:
        for _ in range(CALLS):
            call()

    call()
    return min(predictor.context.device.seconds(calls) for _ in range(ROUNDS)) / CALLS


def compare(packing: BlockFormat, depth: int, columns: int, layers: int, precision: str) -> str:
    sides = [load(packing, depth, columns, layers, precision, packed=packed) for packed in (True, False)]
    inputs = (np.random.default_rng(1).standard_normal((rows, depth), np.float32) for rows in ROWS)
    times = [[1e6 * seconds(side, x) / layers for side in sides] for x in inputs]
    nbytes = columns * (depth * packing.bits // 8 + 4 * packing.blocks(depth))
    cells = " | ".join(f"{packed:.1f}, {floats:.1f}" for packed, floats in times)
    return f"| {packing.bits} | {depth:,} x {columns:,} | {cells} | {nbytes / times[0][0] / 1e6:.1f} |"


def main(precision: str = "float16") -> None:
    print(f"{lite.Context('cuda').device.name} in {precision}: µs with packed weights, and with float ones")
    print(f"| bits | K x N | {' | '.join(f'M = {rows:,}' for rows in ROWS)} | TB/s at M = 1 |")
    print("| --- " * (len(ROWS) + 3) + "|")
    for case in CASES:
        print(compare(*case, precision), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
