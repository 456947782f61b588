"""Single ops beside PyTorch and torchvision: `python -m benchmarks.gpu_ops [WORD ...]`.

Both sides have their inputs on the GPU, and are timed from the call until the GPU is done. Lite's kernels are also
timed alone, by the device's clock. The exit status is 1 if any result differs.
"""

from __future__ import annotations

import argparse
import functools

import torch

import lite_core as lite
from benchmarks.gpu_op_cases import Case, cases
from benchmarks.gpu_timing import median_ms, on_device
from lite_core import diagnostics, ops

TOLERANCE = 2e-4  # of the largest magnitude


def compare(case: Case, context: lite.Context, repeats: int) -> bool:
    predictor = lite.Predictor(case.model(), target=context, strict=True)
    given = (x for i, x in enumerate(case.inputs) if i not in case.constants)
    inputs = {port.name: x for port, x in zip(predictor.inputs, given)}
    has_gpu = torch.cuda.is_available()
    peer = functools.partial(case.peer, *(torch.from_numpy(x).to("cuda" if has_gpu else "cpu") for x in case.inputs))

    result, *others = predictor.run(inputs)
    have, want = result.ravel(), peer().cpu().numpy().ravel()
    have = have[: others[0].item()] if isinstance(case.op, ops.BoundedNonzeroParam | ops.GreedyNmsParam) else have
    allowed = TOLERANCE * abs(want).max() if want.dtype.kind == "f" and not isinstance(case.op, ops.TopKParam) else 0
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
