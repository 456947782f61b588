"""Exports a network with seeded weights, and records its cases. Paddle 2 writes protobuf, and Paddle 3 PIR."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import paddle
from paddle import inference
from paddle.base.proto import framework_pb2
from paddle.static import InputSpec
from scrub import scrub

FORMAT = "pir" if paddle.__version__.startswith("3") else "legacy"
SUFFIX = "pir1" if paddle.__version__.startswith("3.0") else FORMAT  # 3.0 writes PIR version 1


def floats(*shape):
    """An input maker: noise plus a per-sample, per-channel offset that survives pooling."""
    lead = shape[:2] + (1,) * (len(shape) - 2)
    return lambda rng: (rng.normal(size=shape) + 0.5 * rng.normal(size=lead)).astype("float32")


def ints(high, *shape):
    return lambda rng: rng.integers(0, high, shape).astype("int64")


def fixed(value, dtype):
    return lambda rng: np.array(value, dtype)


def randomise(net, rng, gain):
    for name, p in net.named_parameters():
        shape = tuple(p.shape)
        if len(shape) > 1:
            fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            value = gain * rng.normal(size=shape) / np.sqrt(fan_in)
        elif name.endswith(("weight", "scale")):
            value = rng.uniform(0.6, 1.3, shape)
        else:
            value = 0.2 * rng.normal(size=shape)
        p.set_value(value.astype("float32"))


def calibrate(net, feed, rng):
    """Put each batch norm's statistics near, but not at, those of its real input."""

    def hook(layer, args):
        x = args[0].numpy()
        x = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
        var = x.var(1) + 0.25 * x.var() + 1e-3
        layer._mean.set_value((x.mean(1) + 0.2 * np.sqrt(var) * rng.normal(size=var.shape)).astype("float32"))
        layer._variance.set_value((var * rng.uniform(0.7, 1.4, var.shape)).astype("float32"))

    hooks = [m.register_forward_pre_hook(hook) for m in net.sublayers() if hasattr(m, "_variance")]
    eager(net, feed)
    for h in hooks:
        h.remove()


def eager(net, feed):
    with paddle.no_grad():
        out = net(*[paddle.to_tensor(v) for v in feed.values()])
    return [o.numpy() for o in (out if isinstance(out, (list, tuple)) else [out])]


def predict(folder, feed):
    """Run the saved files with Paddle Inference: no IR passes, no oneDNN."""
    program = folder / ("model.json" if FORMAT == "pir" else "model.pdmodel")
    config = inference.Config(str(program), str(folder / "model.pdiparams"))
    config.switch_ir_optim(False)
    config.disable_glog_info()
    if FORMAT == "pir":
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)
    assert sorted(predictor.get_input_names()) == sorted(feed)
    for name, value in feed.items():
        predictor.get_input_handle(name).copy_from_cpu(value)
    predictor.run()
    return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]


def export(root, name, build, inputs, gain=1, least_change=0.02):
    """inputs: {feed name: (declared shape, maker for case.npz[, maker for case2.npz])}.

    `gain` scales the weights. Another input must move the first output by `least_change` of its size.
    """
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    folder = Path(root) / f"{name}_{SUFFIX}"
    shutil.rmtree(folder, ignore_errors=True)

    def draw(case):
        return {k: v[1 + case](rng) for k, v in inputs.items()}

    with paddle.utils.unique_name.guard():
        net = build()
        net.eval()
        randomise(net, rng, gain)
        feeds = [draw(i) for i in range(len(next(iter(inputs.values()))) - 1)]
        calibrate(net, draw(0), rng)
        expected = [eager(net, feed) for feed in feeds]
        specs = [InputSpec(v[0], str(feeds[0][k].dtype), k) for k, v in inputs.items()]
        static = paddle.jit.to_static(net, input_spec=specs, full_graph=True)
        paddle.jit.save(static, str(folder / "model"))
    for info in folder.glob("*.info"):
        info.unlink()
    if FORMAT == "legacy":
        scrub(folder / "model.pdmodel", framework_pb2)

    for file, feed, want in zip(("case.npz", "case2.npz"), feeds, expected):
        outs = predict(folder, feed)
        for got, ref in zip(outs, want, strict=True):
            assert np.isfinite(got).all() and got.shape == ref.shape, (name, got.shape, ref.shape)
            np.testing.assert_allclose(got, ref, rtol=1e-3, atol=1e-4)
        arrays = {f"in:{k}": v for k, v in feed.items()}
        # Not compressed: zlib crashes once Paddle 2.6.2 is imported.
        np.savez(folder / file, **arrays, **{f"out:{i}": o for i, o in enumerate(outs)})

    a, b = predict(folder, feeds[0])[0], predict(folder, draw(0))[0]
    moved = 1.0 if a.shape != b.shape else np.abs(a - b).max() / np.abs(a).max()
    assert a.std() > 0 and moved > least_change, f"{name} barely depends on its input ({moved})"
    size = sum(f.stat().st_size for f in folder.iterdir())
    print(f"{folder.name:26} {size // 1024:6} KiB  moved {moved:.2f}  {[o.shape for o in outs]}")
