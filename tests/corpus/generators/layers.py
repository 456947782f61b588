"""Building blocks that several networks share."""

from paddle import nn


def conv_bn(c_in, c_out, k=3, stride=1, groups=1, act=nn.ReLU, dilation=1):
    conv = nn.Conv2D(c_in, c_out, k, stride, dilation * (k // 2), dilation, groups, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(c_out), *([act()] if act else []))


class Residual(nn.Layer):
    def __init__(self, body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)
