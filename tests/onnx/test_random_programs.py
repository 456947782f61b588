"""Random nests of branches and loops over values whose ranks vary. ONNX Runtime is the judge."""

import itertools
import random

import numpy as np
import pytest

from tests.onnx.graphs import check, parsed, saved

CONSTANTS = {"zero": [0], "one": [1], "flat": [-1], "half": np.float32(0.5), "two": 2, "yes": True}

# Each takes any rank. {x} is the operand, {y} the result, and names that begin with {y} are its own.
STEPS = [
    "{y} = Squeeze({x})",
    "{y} = Unsqueeze({x}, zero)",
    "{y} = Reshape({x}, flat)",
    "{y} = ReduceSum<keepdims=0>({x})",
    "{y} = Sub(half, {x})",
    "{y}s = Shape({x})  {y}r = Size({y}s)  {y}f = Cast<to=1>({y}r)  {y} = Add({x}, {y}f)",
    "{y}f = Reshape({x}, flat)  {y}k = Greater({y}f, half)  {y}c = Compress({y}f, {y}k)  {y} = Squeeze({y}c)",
]
CONDITIONS = [
    "{y}s = ReduceSum<keepdims=0>({x})  {y} = Greater({y}s, half)",
    "{y}s = Size({x})  {y} = Less({y}s, two)",
    "{y}s = Size({x})  {y} = Equal({y}s, one)",
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{i}_" for i in itertools.count())

    def block(self, visible, depth):
        """Some nodes, and the name of the last result."""
        lines, visible = [], list(visible)
        for _ in range(self.random.randint(1, 3)):
            x, y = self.random.choice(visible[-3:]), next(self.names)
            write = self.random.choice([self.step, self.step, self.branch, self.loop] if depth else [self.step])
            lines.append(write(x, y, visible, depth - 1))
            visible.append(y)
        return "\n".join(lines), visible[-1]

    def step(self, x, y, visible, depth):
        return self.random.choice(STEPS).format(x=x, y=y)

    def branch(self, x, y, visible, depth):
        test = self.random.choice(CONDITIONS).format(x=x, y=f"{y}c")
        sides = ["g () => (float[] {1}) {{ {0} }}".format(*self.block(visible, depth)) for _ in range(2)]
        return f"{test}  {y} = If({y}c) <then_branch = {sides[0]}, else_branch = {sides[1]}>"

    def loop(self, x, y, visible, depth):
        body, last = self.block([*visible, f"{y}old"], depth)
        ports = f"(int64 {y}i, bool {y}c, float[] {y}old) => (bool {y}d, float[] {last})"
        return f"{y} = Loop(steps, yes, {x}) <body = g {ports} {{ {y}d = Identity({y}c)  {body} }}>"


@pytest.mark.parametrize("seed", range(16))
def test_program_matches_onnx_runtime(tmp_path, seed):
    body, last = Writer(seed).block(["x"], depth=2)
    rng = np.random.default_rng(seed)
    calls = [[np.float32(rng.integers(-2, 3, rng.integers(1, 3, 2))), np.array(steps)] for steps in (2, 0, 1, 3, 2)]
    model = parsed(f"(float[a,b] x, int64 steps) => (float {last}) {{ {body} }}", **CONSTANTS)
    check(saved(model, tmp_path), *calls)
