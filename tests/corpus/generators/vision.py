"""Image networks: classifiers, a segmenter and detectors."""

import paddle
import paddle.nn.functional as F
from exporting import FORMAT
from layers import Residual, conv_bn
from paddle import nn


def resnet():
    def block(c_in, mid, c_out, stride):
        body = nn.Sequential(conv_bn(c_in, mid, 1), conv_bn(mid, mid, 3, stride), conv_bn(mid, c_out, 1, act=None))
        pool = [nn.AvgPool2D(2, 2, ceil_mode=True)] if stride > 1 else []
        shortcut = nn.Sequential(*pool, conv_bn(c_in, c_out, 1, act=None)) if c_in != c_out else None
        return nn.Sequential(Residual(body, shortcut), nn.ReLU())

    return nn.Sequential(
        conv_bn(3, 8, 7, 2),
        nn.MaxPool2D(3, 2, 1),
        block(8, 8, 24, 1),
        block(24, 8, 24, 1),
        block(24, 12, 48, 2),
        block(48, 12, 48, 1),
        block(48, 16, 64, 2),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


class Excite(nn.Layer):
    def __init__(self, c):
        super().__init__()
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Conv2D(c, c // 4, 1), nn.ReLU(), nn.Conv2D(c // 4, c, 1))

    def forward(self, x):
        return x * F.hardsigmoid(self.gate(x), slope=0.2, offset=0.5)


def mobilenetv3():
    def block(c_in, mid, c_out, k, stride, act):
        body = nn.Sequential(
            conv_bn(c_in, mid, 1, act=act),
            conv_bn(mid, mid, k, stride, mid, act),
            Excite(mid),
            conv_bn(mid, c_out, 1, act=None),
        )
        return Residual(body) if c_in == c_out and stride == 1 else body

    return nn.Sequential(
        conv_bn(3, 8, 3, 2, act=nn.Hardswish),
        block(8, 16, 12, 3, 2, nn.ReLU),
        block(12, 28, 12, 3, 1, nn.ReLU6),
        block(12, 36, 16, 5, 2, nn.Hardswish),
        block(16, 48, 16, 5, 1, nn.Hardswish),
        conv_bn(16, 48, 1, act=nn.Hardswish),
        nn.AdaptiveAvgPool2D(1),
        nn.Conv2D(48, 32, 1),
        nn.Hardswish(),
        nn.Dropout(0.2, mode="downscale_in_infer"),
        nn.Flatten(),
        nn.Linear(32, 10),
        nn.Softmax(),
    )


class ShuffleUnit(nn.Layer):
    def __init__(self, c_in, c_out):
        super().__init__()
        self.down, self.half = c_in != c_out, c_out // 2
        h, stride = self.half, 1 + self.down
        self.right = nn.Sequential(
            conv_bn(c_in if self.down else h, h, 1, groups=2),
            conv_bn(h, h, 3, stride, h, None),
            conv_bn(h, h, 1, act=nn.Swish),
        )
        self.left = (
            nn.Sequential(conv_bn(c_in, c_in, 3, 2, c_in, None), conv_bn(c_in, h, 1)) if self.down else nn.Identity()
        )

    def forward(self, x):
        a, b = (x, x) if self.down else paddle.split(x, 2, axis=1)
        x = paddle.concat([self.left(a), self.right(b)], axis=1)
        h, w = x.shape[2], x.shape[3]
        return x.reshape([-1, 2, self.half, h, w]).transpose([0, 2, 1, 3, 4]).reshape([0, 2 * self.half, h, w])


def shufflenet():
    return nn.Sequential(
        conv_bn(3, 12, 3, 2),
        nn.MaxPool2D(3, 2, 1),
        ShuffleUnit(12, 24),
        ShuffleUnit(24, 24),
        ShuffleUnit(24, 48),
        ShuffleUnit(48, 48),
        conv_bn(48, 64, 1),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down = nn.LayerList([conv_bn(3, 6), conv_bn(6, 12), conv_bn(12, 16), conv_bn(16, 16, dilation=2)])
        self.up = nn.LayerList([conv_bn(32, 12), conv_bn(24, 12), conv_bn(12, 6)])
        self.deconv = nn.Conv2DTranspose(12, 6, 3, stride=2, padding=1, output_padding=1)
        self.head = nn.Conv2D(6, 3, 1)

    def forward(self, x):
        a = self.down[0](x)
        b = self.down[1](F.max_pool2d(a, 2))
        c = self.down[2](F.max_pool2d(b, 2))
        x = F.interpolate(self.down[3](F.avg_pool2d(c, 2)), scale_factor=2, mode="nearest")
        x = self.up[0](paddle.concat([x, c], 1))
        x = F.interpolate(x, size=paddle.shape(b)[2:], mode="bilinear")
        x = self.up[1](paddle.concat([x, b], 1))
        x = self.head(self.up[2](paddle.concat([self.deconv(x), a], 1)))
        return F.softmax(x, axis=1), paddle.argmax(x, axis=1, dtype="int32")


class Attention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(32, epsilon=1e-6), nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x):
        qkv = self.qkv(self.norm(x)).reshape([0, -1, 3, 4, 8]).transpose([2, 0, 3, 1, 4])
        weights = F.softmax(paddle.matmul(qkv[0], qkv[1], transpose_y=True) * 8**-0.5)
        return x + self.out(paddle.matmul(weights, qkv[2]).transpose([0, 2, 1, 3]).reshape([0, -1, 32]))


class ViT(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patch = nn.Conv2D(3, 32, 8, 8)
        self.token, self.place = self.create_parameter([1, 1, 32]), self.create_parameter([1, 17, 32])
        self.blocks = nn.Sequential(
            *[
                nn.Sequential(
                    Attention(),
                    Residual(
                        nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(approximate=tanh), nn.Linear(64, 32))
                    ),
                )
                for tanh in (False, True)
            ]
        )
        self.head = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 10))

    def forward(self, x):
        token = self.token.expand([paddle.shape(x)[0], -1, -1])
        x = paddle.concat([token, self.patch(x).flatten(2).transpose([0, 2, 1])], axis=1)
        return self.head(self.blocks(x + self.place)[:, 0])


def multiclass_nms3(boxes, scores):
    """Paddle has the operator but no public function for it."""
    attrs = {
        "score_threshold": 0.3,
        "nms_top_k": 100,
        "keep_top_k": 30,
        "nms_threshold": 0.45,
        "normalized": False,
        "nms_eta": 1.0,
        "background_label": -1,
    }
    if paddle.in_dynamic_mode() or FORMAT == "pir":
        out, _, count = paddle._C_ops.multiclass_nms3(boxes, scores, None, *attrs.values())
        return out, count
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    out, index, count = map(helper.create_variable_for_type_inference, ("float32", "int32", "int32"))
    helper.append_op(
        type="multiclass_nms3",
        inputs={"BBoxes": boxes, "Scores": scores},
        attrs=attrs,
        outputs={"Out": out, "Index": index, "NmsRoisNum": count},
    )
    return out, count


class Yolo(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(
            *[conv_bn(a, b, 3, 2, act=lambda: nn.LeakyReLU(0.1)) for a, b in ((3, 8), (8, 12), (12, 16))]
        )
        self.coarse = conv_bn(16, 24, 3, 2, act=nn.Mish)
        self.heads = nn.LayerList([nn.Conv2D(24, 24, 1), nn.Conv2D(40, 24, 1)])

    def forward(self, image, im_shape, scale_factor):
        fine = self.fine(image)
        coarse = self.coarse(fine)
        fine = paddle.concat([F.interpolate(coarse, scale_factor=2.0), fine], 1)
        size = (im_shape / scale_factor).astype("int32")
        b0, s0 = paddle.vision.ops.yolo_box(self.heads[0](coarse), size, [20, 26, 32, 22, 40, 44], 3, 0.3, 16)
        b1, s1 = paddle.vision.ops.yolo_box(
            self.heads[1](fine), size, [8, 10, 12, 18, 20, 14], 3, 0.3, 8, scale_x_y=1.05
        )
        boxes, scores = paddle.concat([b0, b1], 1), paddle.concat([s0, s1], 1).transpose([0, 2, 1])
        out, count = multiclass_nms3(boxes, scores)
        return out, count, boxes, scores


class DetrHead(nn.Layer):
    """Query selection and deformable sampling, in the manner of RT-DETR."""

    def __init__(self):
        super().__init__()
        self.cnn = nn.Sequential(conv_bn(3, 8, 3, 2, act=nn.Silu), conv_bn(8, 16, 3, 2, act=nn.Silu))
        self.score, self.offset, self.box = nn.Linear(16, 5), nn.Linear(16, 8), nn.Linear(16, 4)

    def forward(self, x):
        maps = self.cnn(x)
        batch, h, w = paddle.shape(maps)[0], paddle.shape(maps)[2], paddle.shape(maps)[3]
        ys, xs = paddle.meshgrid(paddle.arange(h).astype("float32"), paddle.arange(w).astype("float32"))
        centres = paddle.stack([(xs + 0.5) / w.astype("float32"), (ys + 0.5) / h.astype("float32")], -1)
        tokens = maps.flatten(2).transpose([0, 2, 1])
        best, index = paddle.topk(self.score(tokens).max(-1), 6, axis=1)
        rows = paddle.arange(batch).astype("int64").unsqueeze(-1).tile([1, 6])
        query = paddle.gather_nd(tokens, paddle.stack([rows, index], -1))
        points = paddle.gather(centres.reshape([-1, 2]), index.flatten()).reshape([-1, 6, 1, 2])
        grid = 2 * (points + 0.2 * self.offset(query).reshape([0, 6, 4, 2])) - 1
        sampled = F.grid_sample(maps, grid, align_corners=False).sum(-1).transpose([0, 2, 1])
        box = F.sigmoid(self.box(query + sampled)).clip(0.05, 0.95)
        return paddle.log(box / (1 - box)), best, index % 5, index // 5
