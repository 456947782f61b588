"""The two int8 models.   python quantised.py OUT_FOLDER

Needs paddlepaddle 2.6.2 (numpy<2) and tqdm. Quantises one small network after
training, once in each of the two styles that Paddle's tools have written.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle
from exporting import export, floats, predict
from layers import Residual, conv_bn
from paddle import nn
from paddle.base.proto import framework_pb2
from paddle.static.quantization import PostTrainingQuantization
from scrub import scrub

CASES = {"case.npz": floats(2, 3, 24, 24), "case2.npz": floats(1, 3, 31, 20)}


class Samples(paddle.io.DataLoader):
    def __init__(self, feeds):
        self.feeds = feeds

    def __iter__(self):
        return iter(self.feeds)

    def __len__(self):
        return len(self.feeds)


def network():
    return nn.Sequential(
        conv_bn(3, 8, 3, 2),
        Residual(nn.Sequential(conv_bn(8, 8, 3, 1, 8), conv_bn(8, 8, 1, act=None))),
        conv_bn(8, 16, 3, 2),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )


def quantise(source, folder, onnx_format):
    rng = np.random.default_rng(8)
    shutil.rmtree(folder, ignore_errors=True)
    with paddle.static.scope_guard(paddle.static.Scope()):
        job = PostTrainingQuantization(
            paddle.static.Executor(paddle.CPUPlace()),
            str(source),
            model_filename="model.pdmodel",
            params_filename="model.pdiparams",
            algo="abs_max",
            onnx_format=onnx_format,
            batch_nums=4,
            data_loader=Samples([{"x": CASES["case.npz"](rng)} for _ in range(4)]),
            quantizable_op_type=["conv2d", "depthwise_conv2d", "matmul_v2"],
        )
        job.quantize()
        job.save_quantized_model(str(folder), "model.pdmodel", "model.pdiparams")
    scrub(folder / "model.pdmodel", framework_pb2)
    for file, make in CASES.items():
        feed = {"x": make(rng)}
        (out,), (exact,) = predict(folder, feed), predict(source, feed)
        print(folder.name, "distance from float:", np.abs(out - exact).max() / np.abs(exact).max())
        np.savez(folder / file, **{"in:x": feed["x"], "out:0": out})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        export(scratch, "float", network, {"x": ([None, 3, None, None], *CASES.values())})
        paddle.enable_static()
        quantise(Path(scratch) / "float_legacy", Path(sys.argv[1]) / "int8qdq_legacy", onnx_format=True)
        quantise(Path(scratch) / "float_legacy", Path(sys.argv[1]) / "int8fake_legacy", onnx_format=False)
