"""Reading images at places that data gives, and cutting them into patches."""

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit import formulas, patches
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.ragged import even_offsets, regions_of
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding


@converts("grid_sampler", pir="grid_sample(X Grid)")
def grid_sample(b: GraphBuilder, op: Operation) -> Value:
    mode = op.choice("mode", {"bilinear": "linear", "nearest": "nearest"}, "bilinear")
    padding = op.choice("padding_mode", ("zeros", "border", "reflection"), "zeros")
    return b.apply(ops.GridSampleParam(mode, padding, op.flag("align_corners", True)), op.input(), op.input("Grid"))


@converts("affine_grid", pir="affine_grid(Theta OutputShape)")
def affine_grid(b: GraphBuilder, op: Operation) -> Value:
    theta, space = op.input("Theta"), op.sizes("OutputShape output_shape")[2:]
    return formulas.affine_grid(b, theta, space, align_corners=op.flag("align_corners", True))


@converts("deformable_conv deformable_conv_v1", pir="deformable_conv(Input Offset Filter Mask)")
def deformable_conv(b: GraphBuilder, op: Operation) -> Value:
    strides, dilations = (tuple(op.integers(name, [1, 1])) for name in ("strides", "dilations"))
    pads = tuple(op.integers("paddings", [0, 0]))
    param = ops.DeformConvParam(
        strides, dilations, pads, pads, op.integer("groups", 1), op.integer("deformable_groups", 1)
    )
    return b.apply(param, op.input("Input"), op.input("Filter"), op.input("Offset"), *op.inputs("Mask"))


@converts("roi_align roi_pool psroi_pool", pir="roi_align roi_pool psroi_pool(X ROIs RoisNum)")
def pool_regions(b: GraphBuilder, op: Operation) -> Binding:
    cells, scale = (op.integer("pooled_height", 1), op.integer("pooled_width", 1)), op.number("spatial_scale", 1)
    if op.type == "roi_align":
        param: ops.Param = ops.RoiAlignParam(
            *cells, scale, max(op.integer("sampling_ratio", -1), 0), op.flag("aligned")
        )
    else:
        param = paddle_ops.regions.RegionPoolParam(cells, scale, op=op.type)
    x, regions = op.input(), regions_of(b, op, "ROIs")
    b.require(sizes.equal(regions.count, x.shape[0]), "it has {} images, and regions for {}", x.shape[0], regions.count)
    return Binding(b.apply(param, x, op.input("ROIs"), regions.sequence_of_row), op.binding("ROIs").lod)


def _patch_geometry(op: Operation) -> dict[str, list[int]]:
    pads = op.integers("paddings", [0] * 4)
    return {
        "strides": op.integers("strides", [1, 1]),
        "dilations": op.integers("dilations", [1, 1]),
        "pads_before": pads[:2],
        "pads_after": pads[-2:],
    }


@converts("unfold", pir="unfold(X)")
def unfold(b: GraphBuilder, op: Operation) -> Value:
    return patches.im2col(b, op.input(), op.integers("kernel_sizes"), **_patch_geometry(op))


@converts("fold", pir="fold(X)")
def fold(b: GraphBuilder, op: Operation) -> Value:
    return patches.col2im(b, op.input(), op.sizes("output_sizes"), op.integers("kernel_sizes"), **_patch_geometry(op))


@converts("im2sequence", pir="im2sequence(X Y)")
def patches_as_sequences(b: GraphBuilder, op: Operation) -> Binding:
    if op.has("Y"):
        op.refuse("Y", "a tensor of image sizes")
    columns = patches.im2col(b, op.input(), op.integers("kernels"), **_patch_geometry(op))
    batch, width, steps = columns.shape
    rows = b.reshape(b.transpose(columns, (0, 2, 1)), (batch * steps, width))
    return Binding(rows, (even_offsets(b, batch, steps),))
