"""Programs with one output for each awkward corner of an operator."""

import paddle
import paddle.nn.functional as F
from exporting import FORMAT
from paddle import nn


class Windows(nn.Layer):
    """One output for each awkward corner of pooling, resizing, padding and convolution."""

    def __init__(self):
        super().__init__()
        self.convs = nn.LayerList(
            [
                nn.Conv2D(4, 4, 4, 2, "SAME"),
                nn.Conv2D(4, 6, 3, 2, "VALID", groups=2),
                nn.Conv2D(4, 8, (3, 2), 1, [0, 1, 2, 0], dilation=(2, 1), groups=4),
                nn.Conv2DTranspose(4, 4, 4, 2, 1, groups=4),
                nn.Conv2DTranspose(4, 2, 3, 2, groups=2, dilation=2),
            ]
        )
        self.nhwc = nn.Conv2D(4, 3, 3, padding=1, data_format="NHWC")

    def forward(self, x):
        return [
            F.avg_pool2d(x, 3, 2, 1, exclusive=True),
            F.avg_pool2d(x, 3, 2, 1, exclusive=False),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
            F.max_pool2d(x, 3, 2, 0, ceil_mode=True),
            F.max_pool2d(x, 2, 2, "SAME"),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_max_pool2d(x, (4, 3)),
            F.interpolate(x, [13, 7], mode="bilinear", align_corners=True),
            F.interpolate(x, [13, 7], mode="bilinear", align_mode=0),
            F.interpolate(x, [13, 7], mode="bilinear", align_mode=1),
            F.interpolate(x, scale_factor=1.7, mode="bilinear"),
            F.interpolate(x, scale_factor=1.7, mode="nearest"),
            F.interpolate(x, [13, 7], mode="bicubic"),
            F.pad(x, [1, 2, 0, 3], value=0.5),
            F.pad(x, [1, 2, 0, 3], "reflect"),
            F.pad(x, [1, 2, 0, 3], "replicate"),
            self.convs[0](x),
            self.convs[1](x),
            self.convs[2](x),
            self.convs[3](x),
            self.convs[4](x),
            self.nhwc(x.transpose([0, 2, 3, 1])),
        ]


class Tensors(nn.Layer):
    """One output for each awkward corner of indexing, integer arithmetic, reductions and activations."""

    def __init__(self):
        super().__init__()
        self.prelu = nn.PReLU(4)

    def forward(self, x, k):
        k = k - 5
        axis = paddle.full([1], 1, "int64") if FORMAT == "legacy" else 1  # saved as an attribute of kind VAR
        patched = x * 2
        patched[:, 1:3, ::2] = 7.5
        return [
            self.prelu(x),
            x[:, ::-1, 1:100:2],
            x[-1, :, -3:],
            x.sum(),
            x.mean([0, 2], keepdim=True),
            x.prod(1),
            x.min(-1),
            paddle.where(x > 0, x, x.exp()),
            paddle.masked_select(x, x > 1),
            paddle.nonzero(x > 1),
            k % 3,
            k.abs() // 3,
            k * 2 + 1,
            (3 * x).astype("int32"),
            paddle.round(3 * x),
            paddle.floor(x),
            paddle.argsort(x, descending=True),
            F.one_hot(k + 5, 10),
            paddle.roll(x, 2, -1),
            paddle.flip(x, [1]),
            paddle.split(x, [1, -1, 1], axis=1)[1],
            paddle.unstack(x, 1)[2],
            paddle.tril(x),
            paddle.einsum("bij,bkj->bik", x, x),
            paddle.maximum(x, x[:, :1]),
            x.abs().sqrt() ** 3,
            F.normalize(x, axis=1),
            F.log_softmax(x, 1),
            F.softplus(x, beta=2, threshold=3),
            F.elu(x, 0.7),
            F.hardsigmoid(x),
            paddle.logical_and(x > 0, paddle.logical_not(x >= 1)),
            paddle.erf(x),
            paddle.sin(x),
            paddle.scale(x, 2.0, 1.0, bias_after_scale=False),
            paddle.index_select(x, paddle.arange(1, 3), axis=2),
            patched,
            x.sum(axis=axis),
            x * paddle.to_tensor([[1.0], [-2.0], [0.5], [3.0]]),
            paddle.where(x > 0, x, paddle.full_like(x, float("-inf"))).exp(),
        ]
