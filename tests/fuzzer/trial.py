"""One seed from start to end."""

import functools

import numpy as np

from tests.fuzzer.generator import generate
from tests.fuzzer.judge import judge
from tests.fuzzer.shrinker import as_text, shrink
from tests.onnx.graphs import saved


def try_seed(seed, target, *, shrinks=True, folder=None):
    """The verdict's kind, and a report unless it is "right". A failure's model and inputs are saved in `folder`."""
    case = generate(seed)
    verdict = judge(case, target)
    if not verdict.is_failure:
        return verdict.kind, verdict.detail and f"seed {seed}: {verdict.kind}: {verdict.detail}"
    if shrinks:
        case, verdict = shrink(case, verdict, functools.partial(judge, target=target))
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        saved(case.model, folder, f"{seed}.onnx")
        for call, feed in enumerate(case.feeds):
            np.savez(folder / f"{seed}-{call}.npz", **feed)
    return verdict.kind, f"seed {seed}: {verdict.kind}: {verdict.detail}" + (f"\n{as_text(case)}\n" if shrinks else "")
