"""Runs seeded ONNX graphs on a target, and prints each failure as a few ops. Exits with 1 if there was one."""

import argparse
import collections
import math
import os
import sys
import time
from pathlib import Path

from tests.fuzzer import workers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzzer", description=__doc__)
    parser.add_argument(
        "--target", default="cpu", help='a target; without a GPU, also "cuda-emulator" or "opencl-gpu-kernels"'
    )
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many graphs")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--threads", type=int, default=1, help="threads of each predictor")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no graph after this long")
    parser.add_argument("--no-shrink", action="store_true", help="give one line for each failure, which is quicker")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each failure's model and inputs")
    options = parser.parse_args()

    # The workers inherit these. PoCL would otherwise compile each kernel again for each size of launch.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    started, kinds = time.monotonic(), collections.Counter()
    for kind, report in workers.results(options):
        kinds[kind] += 1
        if report:
            print(report, flush=True)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    seconds = time.monotonic() - started
    print(f"{kinds.total()} graphs from seed {options.start} on {options.target} in {seconds:.0f} s: {counts}")
    return int(not kinds["right"] or not kinds.keys() <= {"right", "invalid"})


if __name__ == "__main__":
    sys.exit(main())
