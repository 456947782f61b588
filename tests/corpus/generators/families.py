"""One full-size model of each family in `paddle.vision.models`.   python families.py OUT_FOLDER [name ...]

The weights are seeded. These models are too large to keep, so CI writes them, with Paddle 2.6.2 and 3.3.1.
"""

import sys

from exporting import export, floats
from paddle.vision import models

SQUARE = [None, 3, 224, 224], floats(1, 3, 224, 224), floats(2, 3, 224, 224)
ANY_SIZE = [None, 3, None, None], floats(1, 3, 224, 224), floats(2, 3, 97, 130)
FAMILIES = {
    "LeNet": ([None, 1, 28, 28], floats(1, 1, 28, 28), floats(3, 1, 28, 28)),
    "alexnet": SQUARE,
    "densenet121": ANY_SIZE,
    "googlenet": SQUARE,
    "inception_v3": ([None, 3, None, None], floats(1, 3, 299, 299), floats(2, 3, 107, 139)),
    "mobilenet_v1": ANY_SIZE,
    "mobilenet_v2": ANY_SIZE,
    "mobilenet_v3_large": ANY_SIZE,
    "mobilenet_v3_small": ANY_SIZE,
    "resnet18": ANY_SIZE,
    "resnet50": ANY_SIZE,
    "resnext50_32x4d": ANY_SIZE,
    "shufflenet_v2_swish": SQUARE,
    "shufflenet_v2_x1_0": SQUARE,
    "squeezenet1_0": ANY_SIZE,
    "squeezenet1_1": ANY_SIZE,
    "vgg11": ANY_SIZE,
    "wide_resnet50_2": ANY_SIZE,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or FAMILIES:
        export(sys.argv[1], name, getattr(models, name), {"x": FAMILIES[name]}, gain=2**0.5, least_change=1e-3)
