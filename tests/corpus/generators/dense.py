"""The *_legacy and *_pir models.   python dense.py OUT_FOLDER [name ...]

Run it twice: under paddlepaddle 2.6.2 (numpy<2) for *_legacy and under 3.3.1
for *_pir. Both runs draw the same weights and inputs. The *_pir1 models come
from 3.0.0 with the names `mobilenetv3 windows`.
"""

import sys

from control_flow import Branch, Decoder, EarlyExit
from corners import Tensors, Windows
from exporting import export, fixed, floats, ints
from text import CRNN, Bert, GRUTagger
from vision import DetrHead, UNet, ViT, Yolo, mobilenetv3, resnet, shufflenet

N = None  # an open axis
IMAGE = {"x": ([N, 3, N, N], floats(2, 3, 32, 32), floats(1, 3, 45, 38))}
# name: (network, {input: (declared shape, maker for case.npz, maker for case2.npz)})
MODELS = {
    "resnet": (resnet, IMAGE),
    "mobilenetv3": (mobilenetv3, IMAGE),
    "shufflenet": (shufflenet, {"x": ([N, 3, 48, 48], floats(2, 3, 48, 48), floats(1, 3, 48, 48))}),
    "unet": (UNet, {"x": ([N, 3, N, N], floats(2, 3, 24, 24), floats(1, 3, 26, 42))}),
    "bert": (
        Bert,
        {
            "input_ids": (
                [N, N],
                ints(100, 2, 9),
                fixed([[5, 71, 3, 99, 0], [8, 2, 0, 0, 0], [1, 40, 41, 42, 7]], "int64"),
            ),
            "token_type_ids": ([N, N], ints(2, 2, 9), ints(2, 3, 5)),
            "attention_mask": (
                [N, N],
                fixed([[1] * 9, [1] * 6 + [0] * 3], "int64"),
                fixed([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [1] * 5], "int64"),
            ),
        },
    ),
    "vit": (ViT, {"x": ([N, 3, 32, 32], floats(2, 3, 32, 32), floats(1, 3, 32, 32))}),
    "crnn": (CRNN, {"x": ([N, 3, 16, N], floats(2, 3, 16, 40), floats(1, 3, 16, 70))}),
    "gru": (
        GRUTagger,
        {
            "ids": ([N, N], ints(60, 2, 7), ints(60, 3, 11)),
            "lengths": ([N], fixed([7, 4], "int64"), fixed([1, 11, 6], "int64")),
        },
    ),
    "yolo": (
        Yolo,
        {
            "image": ([N, 3, N, N], floats(2, 3, 48, 48), floats(1, 3, 64, 64)),
            "im_shape": ([N, 2], fixed([[48, 48]] * 2, "float32"), fixed([[64, 64]], "float32")),
            "scale_factor": ([N, 2], fixed([[0.5, 0.25], [1, 1]], "float32"), fixed([[0.25, 0.5]], "float32")),
        },
    ),
    "detr": (DetrHead, IMAGE),
    "decoder": (
        Decoder,
        {
            "memory": ([N, N, 16], floats(2, 5, 16), floats(3, 8, 16)),
            "steps": ([1], fixed([4], "int64"), fixed([9], "int64")),
        },
    ),
    "earlyexit": (
        EarlyExit,
        {"x": ([N, 8], floats(2, 8), floats(3, 8)), "budget": ([1], fixed([2.5], "float32"), fixed([100], "float32"))},
    ),
    "branch": (
        Branch,
        {"x": ([N, 8], floats(2, 8), floats(5, 8)), "gate": ([2], fixed([1, 2], "float32"), fixed([1, -2], "float32"))},
    ),
    "windows": (Windows, {"x": ([N, 4, N, N], floats(1, 4, 10, 10), floats(2, 4, 7, 9))}),
    "tensors": (Tensors, {"x": ([N, 4, N], floats(2, 4, 5), floats(3, 4, 8)), "k": ([N], ints(10, 8), ints(10, 13))}),
}

if __name__ == "__main__":
    for model in sys.argv[2:] or MODELS:
        export(sys.argv[1], model, *MODELS[model])
