"""Top-k, scatters, sampling and suppression beside PyTorch and torchvision: `python -m benchmarks.gpu_ops [WORD ...]`.

Both sides have their inputs on the GPU, and are timed from the call until the GPU is done. Lite's kernels are also
timed alone, by the device's clock. The exit status is 1 if any result differs.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torchvision
from torch.nn import functional

import lite_core as lite
from benchmarks.gpu_timing import median_ms, on_device
from lite_core import diagnostics, ops
from lite_core.testing import single_op

TOLERANCE = 2e-4  # of the largest magnitude


class Case(NamedTuple):
    name: str
    param: ops.Param
    inputs: list[np.ndarray]
    peer: Callable[..., Any]
    """Gives the op's first result, without any padding."""
    constants: tuple[int, ...] = ()


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def boxes(count: int, side: int) -> np.ndarray:
        corners = rng.integers(0, side, (count, 2))
        return np.hstack([corners, corners + rng.integers(16, side // 4, (count, 2))]).astype(np.float32)

    for rows, n, k in [(1, 200_000, 1000), (90, 3234, 300), (32, 150_000, 50), (16_384, 64, 4), (1, 2_000_000, 100)]:
        peer = functools.partial(lambda k, x: x.topk(k)[0], k)
        yield Case(f"top_k {k} of {rows} x {n}", ops.TopKParam(k), [normal(rows, n)], peer)
    for rows, n in [(1, 27_000), (1, 1_000_000), (512, 1000)]:
        yield Case(f"sort {rows} x {n}", ops.TopKParam(n), [normal(rows, n)], lambda x: x.sort(descending=True)[0])

    inputs = [normal(96, 128, 512), rng.integers(0, 512, (96, 128, 128))]
    yield Case("take_along_axis", ops.TakeAlongAxisParam(2), inputs, lambda x, index: x.gather(2, index))
    inputs = [normal(1000, 256, 49), rng.permutation(1000)[:300, None], normal(300, 256, 49)]
    yield Case("scatter_nd", ops.ScatterNdParam(), inputs, lambda x, index, new: x.index_copy(0, index[:, 0], new))
    inputs = [normal(10_000, 64), rng.integers(0, 10_000, (100_000, 1)), normal(100_000, 64)]
    yield Case("scatter_nd add", ops.ScatterNdParam("add"), inputs, lambda x, i, new: x.index_add(0, i[:, 0], new))
    inputs = [normal(2048, 256), rng.integers(0, 256, (2048, 256)), normal(2048, 256)]
    yield Case("put_along_axis add", ops.PutAlongAxisParam(1, "add"), inputs, lambda x, i, y: x.scatter_add(1, i, y))

    def roi_align(x: Any, own: Any, images: Any) -> Any:
        return torchvision.ops.roi_align(x, torch.cat([images[:, None], own], 1), 7, 0.125, 2, aligned=True)

    inputs = [normal(1, 256, 100, 100), boxes(1000, 640), np.zeros(1000, np.int64)]
    yield Case("roi_align", ops.RoiAlignParam(7, 7, 0.125, 2), inputs, roi_align)
    for shape, points in [((64, 32, 80, 80), (300, 4)), ((4, 3, 512, 512), (512, 512))]:
        inputs = [normal(*shape), rng.uniform(-1, 1, (shape[0], *points, 2)).astype(np.float32)]
        peer = functools.partial(functional.grid_sample, align_corners=False)
        yield Case(f"grid_sampler of {shape[1]} channels", ops.GridSampleParam(), inputs, peer)

    def deform(x: Any, weight: Any, offsets: Any, mask: Any) -> Any:
        return torchvision.ops.deform_conv2d(x, offsets, weight, padding=1, mask=mask)

    inputs = [normal(2, 128, 64, 64), normal(128, 128, 3, 3), normal(2, 18, 64, 64), normal(2, 9, 64, 64)]
    yield Case("deformable_conv", ops.DeformConvParam(pads_before=(1, 1), pads_after=(1, 1)), inputs, deform, (1,))

    yield Case("nonzero", ops.BoundedNonzeroParam(2_000_000), [normal(2_000_000) > 2], torch.nonzero)
    for n, bound in [(1000, 1000), (4700, 1000), (4700, 4700), (27_000, 300), (27_000, 27_000)]:
        inputs = [boxes(n, 800)[None, None], rng.permutation(n).astype(np.float32)[None, None], np.array(0.5, "f")]
        peer = functools.partial(lambda k, own, scores, _: torchvision.ops.nms(own[0, 0], scores[0, 0], 0.5)[:k], bound)
        yield Case(f"greedy_nms {bound} of {n}", ops.GreedyNmsParam(bound, candidates=n), inputs, peer)


def compare(case: Case, context: lite.Context, repeats: int) -> bool:
    operands = [x if i in case.constants else lite.TensorType(x.dtype, x.shape) for i, x in enumerate(case.inputs)]
    predictor = lite.Predictor(single_op(case.param, *operands), target=context, strict=True)
    given = (x for i, x in enumerate(case.inputs) if i not in case.constants)
    inputs = {port.name: x for port, x in zip(predictor.inputs, given)}
    has_gpu = torch.cuda.is_available()
    peer = functools.partial(case.peer, *(torch.from_numpy(x).to("cuda" if has_gpu else "cpu") for x in case.inputs))

    result, *others = predictor.run(inputs)
    have, want = result.ravel(), peer().cpu().numpy().ravel()
    have = have[: others[0].item()] if case.param.op in ("bounded_nonzero", "greedy_nms") else have
    allowed = TOLERANCE * abs(want).max() if want.dtype.kind == "f" and case.param.op != "top_k" else 0
    is_same = have.shape == want.shape and bool(abs(have - want).max() <= allowed)

    ours = 1e3 * median_ms(on_device(predictor, inputs), context.device.synchronize, repeats)
    theirs = 1e3 * median_ms(peer, torch.cuda.synchronize if has_gpu else lambda: None, repeats)
    kernels = 1e3 * diagnostics.profile(predictor, inputs, runs=1).total_ms
    print(f"| {case.name} | {ours:.0f} | {kernels:.0f} | {theirs:.0f} | {theirs / ours:.2f} | {is_same} |", flush=True)
    return is_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args()
    context = lite.Context(options.target)
    print(context.device.name)
    print("| op | Lite µs | its kernels µs | PyTorch µs | ratio | same |\n" + "| --- " * 6 + "|")
    chosen = (case for case in cases() if any(word in case.name for word in options.words or [""]))
    verdicts = [compare(case, context, options.repeats) for case in chosen]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
