"""ROI align, deformable convolution, and the layouts of ops that sample images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from tests.cpu.checks import assert_matches_host, conv, normal, ops_of, run, run_op
from tests.graphs import floats, model_of

BOXES = np.float32(
    [[1.3, 2.1, 30.5, 17], [-9, -7, 70, 66], [5, 5, 5, 5], [20, 9, 3, 1], [90, 90, 99, 99], [4, 6, 8, 9]]
)
IMAGES = np.array([1, 0, 1, 1, 0, 0])


@pytest.mark.parametrize("kind", ["avg", "max"])
@pytest.mark.parametrize(("samples", "aligned"), [(0, True), (0, False), (3, True)])
def test_regions_match_the_reference_on_any_threads(cpu, rng, kind, samples, aligned):
    x, param = normal(rng, 2, 75, 11, 14), ops.RoiAlignParam(9, 8, 0.5, samples, aligned, kind)
    [y] = run_op(param, cpu(), x, BOXES, IMAGES)
    assert_allclose(y, param.reference(x, BOXES, IMAGES), atol=1e-5)
    assert_array_equal(y, run_op(param, cpu(1), x, BOXES, IMAGES)[0])


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_a_box_far_larger_than_the_image_costs_no_more_than_the_image(cpu, rng, kind):
    x, param = normal(rng, 1, 3, 4, 5), ops.RoiAlignParam(2, 1, kind=kind)
    boxes = np.float32([[-100.3, -211, 90, 150], [-1e30, -1e12, 1e30, 1e9]])
    [y] = run_op(param, cpu(), x, boxes, np.int32([0, 0]))
    assert_allclose(y[:1], param.reference(x, boxes[:1], np.int32([0])), rtol=1e-4, atol=1e-9)
    assert np.isfinite(y).all()


@pytest.mark.parametrize(("corner", "image"), [(np.nan, 0), (np.inf, 0), (1, 1), (1, -1)])
def test_a_box_that_cannot_be_pooled_is_refused(rng, corner, image):
    inputs = normal(rng, 1, 3, 4, 5), np.float32([[0, 0, 2, corner]]), np.array([image])
    with pytest.raises(lite.InputError, match="a box is not finite, or names an image outside the batch"):
        run_op(ops.RoiAlignParam(2, 2), lite.Context("cpu"), *inputs)


def sample(b, x, op):
    if op == "roi_align":
        return b.apply(ops.RoiAlignParam(2, 3, samples=2), x, b.constant(BOXES), b.constant(IMAGES))
    return b.apply(ops.GridSampleParam(), x, b.constant(np.sin(np.arange(280, dtype="f")).reshape(2, 7, 10, 2) * 1.2))


@pytest.mark.parametrize("op", ["roi_align", "grid_sampler"])
def test_a_few_points_are_read_from_the_planes(cpu, rng, op):
    assert_matches_host(
        model_of(lambda b, x: sample(b, x, op), x=floats(2, 11, 30, 31)), cpu(), normal(rng, 2, 11, 30, 31)
    )


@pytest.mark.parametrize("op", ["roi_align", "grid_sampler"])
def test_no_transpose_lies_between_a_sampler_and_convolutions(cpu, rng, op):
    def network(b, x):
        y = conv(b, rng, sample(b, conv(b, rng, b.transpose(x, (0, 3, 1, 2)), 19), op), 5)
        return b.transpose(y, (0, 2, 3, 1))

    model = model_of(network, x=floats(2, "h", "w", 8))
    assert ops_of(model) == ["conv2d", f"nhwc_{op}", "conv2d"]
    assert_matches_host(model, cpu(), normal(rng, 2, 9, 12, 8))


@pytest.mark.parametrize("perm", [(0, 1, 3, 2), (0, 2, 3, 1), (0, 3, 1, 2), (0, 3, 2, 1)])
def test_other_transposes_round_a_sampler_keep_their_meaning(rng, perm):
    def network(b, x):
        shared = sample(b, b.transpose(x, perm), "roi_align")
        return shared, b.transpose(shared, perm), b.transpose(sample(b, b.transpose(x, perm), "grid_sampler"), perm)

    assert_matches_host(model_of(network, x=floats(2, 5, 6, 7)), lite.Context("cpu"), normal(rng, 2, 5, 6, 7))


@pytest.mark.parametrize(("groups", "offset_groups", "masks"), [(1, 1, 1), (2, 3, 1), (4, 2, 0)])
def test_a_deformable_convolution_matches_the_reference(cpu, rng, groups, offset_groups, masks):
    param = ops.DeformConvParam((1, 2), (2, 1), (2, 0), (1, 1), groups, offset_groups)
    weight = normal(rng, 20, 72 // groups, 3, 2)
    x, offsets = normal(rng, 2, 72, 9, 10), normal(rng, 2, offset_groups * 12, 8, 5) * 2
    offsets[0, :4, 0, 0], offsets[1, 0, 1, 1], offsets[1, :, 2] = [np.inf, 1e30, -1e9, 0], np.nan, 0
    moves = [offsets, normal(rng, 2, offset_groups * 6, 8, 5)][: 1 + masks]

    def network(b, x, *moves):
        return b.unary("relu", b.apply(param, x, b.constant(weight), *moves))

    model = model_of(network, x=floats("n", 72, 9, 10), **{n: floats("n", *m.shape[1:]) for n, m in zip("om", moves)})
    assert {"deformed_patches", "fused_conv2d"} <= set(ops_of(model))
    assert_matches_host(model, cpu(), x, *moves)
    assert_array_equal(run(model, cpu(1), x, *moves), run(model, cpu(4), x, *moves))
