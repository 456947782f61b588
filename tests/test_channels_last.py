"""Norms and 1-D layers stay channels-last between convolutions. ONNX Runtime judges them, and their near misses."""

import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.graph import lowering
from lite_core.testing import single_op
from lite_core.toolkit.moments import GroupMomentsParam
from tests.graphs import floats, model_of, ops_of
from tests.onnx.graphs import check, parsed, saved
from tests.random_graphs import Network

SPACES = {"l": [(37,), (600,)], "h,w": [(5, 7), (23, 30)], "d,h,w": [(2, 3, 5), (7, 9, 6)]}
AS_TORCH = """
    size = Shape(a)  groups = Constant<value_ints=[0,{groups},-1]>()  rows = Reshape(a, groups)
    normed = InstanceNormalization(rows, ones, zeros)  back = Reshape(normed, size)
    scaled = Mul(back, gamma)  m = Add(scaled, beta)
"""
NORMS = {
    "instance": "m = InstanceNormalization(a, scale, shift)",
    "group": "m = GroupNormalization<num_groups=3>(a, scale, shift)",
    "group, as PyTorch writes it": AS_TORCH.format(groups=4),
}


def between_layers(tmp_path, rng, middle, space="h,w", groups=4):
    """Two convolutions of 12 channels, with `middle` making `m` from the first one's `a`."""
    axes = space.count(",") + 1
    shapes = {"f": (12, 12, *[1] * axes), "g": (12, 12, *[1] * axes), "scale": 12, "shift": 12}
    shapes |= dict.fromkeys(["gamma", "beta"], (12, *[1] * axes))
    weights = {name: rng.normal(size=shape).astype("f") / 2 for name, shape in shapes.items()}
    weights |= {"ones": np.ones(groups, "f"), "zeros": np.zeros(groups, "f")}
    body = f"a = Conv(x, f, shift)  {middle}  r = Elu(m)  y = Conv(r, g)"
    return saved(parsed(f"(float[n,12,{space}] x) => (float y) {{ {body} }}", **weights), tmp_path)


def inputs_for(rng, space):
    return [[rng.normal(size=(batch, 12, *sizes)).astype("f")] for batch, sizes in zip((3, 1), SPACES[space])]


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_between_layers_needs_no_transpose(sweep_target, tmp_path, rng, norm, space):
    path = between_layers(tmp_path, rng, NORMS[norm], space)
    predictor = check(path, *inputs_for(rng, space), target=sweep_target, strict=True, tolerance=5e-5)
    if sweep_target != "host":
        placed = ops_of(predictor)
        assert placed.count("group_moments") == 1
        assert placed.count("transpose") <= 2  # of the model's input and output


NEAR_MISSES = {
    "groups that cut through channels": (AS_TORCH.format(groups=5), 5),
    "rows that span samples": (AS_TORCH.replace("[0,", "[1,").format(groups=4), 4),
    "the values of a pixel": (
        "t = Transpose<perm=[0,2,3,1]>(a)  u = LayerNormalization(t, scale)  m = Transpose<perm=[0,3,1,2]>(u)",
        4,
    ),
    "a transposed image": (
        "t = Transpose<perm=[0,1,3,2]>(a)  m = GroupNormalization<num_groups=3>(t, scale, shift)",
        4,
    ),
    "a reshape that moves channels": (
        "s = Constant<value_ints=[0,6,-1,1]>()  t = Reshape(a, s)  m = Concat<axis=1>(t, t)",
        4,
    ),
    "a reshape of the image": ("s = Constant<value_ints=[0,12,5,-1]>()  t = Reshape(a, s)  m = Mul(t, gamma)", 4),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_keep_their_answers(sweep_target, tmp_path, rng, name):
    middle, groups = NEAR_MISSES[name]
    check(
        between_layers(tmp_path, rng, middle, groups=groups),
        *inputs_for(rng, "h,w"),
        target=sweep_target,
        tolerance=5e-5,
    )


ALONG_SEQUENCES = {
    "reflection": 'p = Constant<value_ints=[0,0,3,0,0,2]>()  m = Pad<mode="reflect">(a, p)',
    "gates": "u, v = Split<axis=1, num_outputs=2>(a)  s = Sigmoid(v)  t = Mul(u, s)  m = Concat<axis=1>(t, u)",
    "a norm of each step": (
        "t = Transpose<perm=[0,2,1]>(a)  u = LayerNormalization(t, scale)  m = Transpose<perm=[0,2,1]>(u)"
    ),
    "a softmax over time": "s = Softmax<axis=2>(a)  m = Mul(s, a)",
}


@pytest.mark.parametrize("name", ALONG_SEQUENCES)
def test_ops_between_1d_layers_need_no_transpose(sweep_target, tmp_path, rng, name):
    path = between_layers(tmp_path, rng, ALONG_SEQUENCES[name], "l")
    predictor = check(path, *inputs_for(rng, "l"), target=sweep_target, strict=True, tolerance=5e-5)
    assert sweep_target == "host" or ops_of(predictor).count("transpose") <= 2


def test_a_norm_of_an_empty_batch(backend, tmp_path, rng):
    predictor = lite.load(between_layers(tmp_path, rng, NORMS["group"]), target=backend, strict=True)
    assert predictor.run(np.zeros((0, 12, 3, 3), "f"))[0].shape == (0, 12, 3, 3)


def test_moments_keep_their_digits_and_their_groups(backend, rng):
    x = rng.normal(size=(2, 3001, 10)).astype("f")
    x[..., :2] += 3000
    x[..., 2:4] = 0.1
    x[:, 0, 4] = 1e4
    x[0, 2999, 7] = np.nan
    model = single_op(GroupMomentsParam(5, 1e-30), floats("n", "pixels", 10))
    mean, factor = lite.Predictor(model, target=backend, strict=True).run(x)
    groups = x.astype(np.float64).reshape(2, -1, 5, 2)
    spread = np.maximum(groups.std((1, 3)), 1).repeat(2, 1)
    assert_allclose(mean[:, 0] / spread, groups.mean((1, 3)).repeat(2, 1) / spread, rtol=1e-6, atol=1e-6)
    assert_allclose(factor[:, 0], ((groups.var((1, 3)) + 1e-30) ** -0.5).repeat(2, 1), rtol=1e-4)
    assert_array_equal(mean[..., 2:4], np.float32(0.1))


def random_step(net, x, earlier):
    """One op on [n, c, *space], of rank 3 or 4. Small equal sizes make it easy to take one axis for another."""
    b, axis, (n, c, *space) = net.b, int(net.rng.integers(1, x.rank)), x.shape
    ones, zeros = [1] * len(space), [0] * x.rank
    twin = net.pick(*(y for y in earlier if y.shape == x.shape))
    fixed = isinstance(c, int)
    steps = [
        lambda: b.reshape(x, (n, c, math.prod(space))),
        lambda: b.reshape(x, net.pick((n, c, 1, math.prod(space)), (n, c, math.prod(space), 1))),
        lambda: b.reshape(x, (n, 1, c * math.prod(space))),
        lambda: b.transpose(x, (0, *net.rng.permutation(range(1, x.rank)).tolist())),
        lambda: b.pad(x, zeros, [2 * (i == axis) for i in range(x.rank)], net.pick("constant", "edge")),
        lambda: b.slice(x, axis, None, None, net.pick(-1, 2)),
        lambda: b.concat([x, twin], axis),
        lambda: b.sub(x, b.reduce(net.pick("mean", "max"), twin, [axis], keep_dims=True)),
        lambda: b.mul(b.unary("tanh", x), b.reduce("mean", twin, [0])),
        lambda: b.where(b.binary("less_than", x, 0), b.unary("expm1", x), x),
        lambda: b.apply(net.pick(ops.SoftmaxParam(axis), ops.LayerNormParam(0.1)), x),
        lambda: lowering.group_norm(b, x, net.pick(1, c, 2 - c % 2) if fixed else 1, None, None, 0.1),
    ]
    if fixed:
        steps += 4 * [lambda: lowering.conv(b, x, net.weights(net.pick(1, 4, 6), c, *ones))]
    return net.pick(*steps)()


def random_network(net, b, x):
    net.b, values = b, [x]
    for _ in range(10):
        values.append(random_step(net, values[-1], values))
    return [values[-1], net.pick(*values[1:-1])][: net.pick(1, 1, 2)]


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)], ids=str)
def test_random_ops_between_layers_match_the_unoptimised_graph(seeds):
    for seed in seeds:
        net = Network(seed)
        shape = ("n", 4, net.pick(4, 6, "length"), *net.pick([], [4]))
        model = model_of(partial(random_network, net), x=floats(*shape))
        x = net.rng.normal(size=[size if isinstance(size, int) else 6 for size in shape]).astype("f")
        expected = lite.Predictor(model, target="host", optimize=False).run(x)
        for got, want in zip(lite.Predictor(model, strict=True).run(x), expected, strict=True):
            assert_allclose(got, want, atol=2e-4, rtol=1e-4, err_msg=f"seed {seed}")
