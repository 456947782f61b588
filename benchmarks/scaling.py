"""Show how time and memory grow with the job.

    python -m benchmarks.scaling [PART ...] [--target cpu] [--rounds 5] [--mebibytes 1024]

A part is "growth", "calls", "weights", "service", or one family of "growth". The whole takes some minutes and 4 GB.
"""

from __future__ import annotations

import argparse
import gc
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import lite_core as lite
from benchmarks import scaling_calls, scaling_memory, turns
from benchmarks.scaling_models import FAMILIES, Family

_STAGES = ("load", "first call", "later call", "unseen shape")
_PARTS = ("growth", "calls", "weights", "service")
_LATER_CALLS = 5
_UNSEEN_SHAPES = 3


def _cpu_seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def _time_stages(family: Family, units: int, path: Path, target: str) -> list[float]:
    """The seconds of each of `_STAGES`."""
    gc.collect()
    start = time.process_time()
    predictor = lite.load(path, target=target, threads=1)
    load = time.process_time() - start
    first, *later = (_cpu_seconds(predictor.run, *family.inputs(units, 0)) for _ in range(1 + _LATER_CALLS))
    unseen = [_cpu_seconds(predictor.run, *family.inputs(units, 1 + k)) for k in range(_UNSEEN_SHAPES)]
    return [load, first, min(later), min(unseen)]


def _growth_row(name: str, target: str, rounds: int) -> turns.Row:
    """The two sizes take turns, so that a machine's drift cancels in their ratio."""
    family = FAMILIES[name]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        folders = {family.units: Path(first), 10 * family.units: Path(second)}
        paths = {units: family.write(units, folder) for units, folder in folders.items()}
        _time_stages(family, family.units, paths[family.units], target)  # imports converters and compiles kernels
        times = [[_time_stages(family, units, path, target) for units, path in paths.items()] for _ in range(rounds)]
    small, large = np.moveaxis(times, 1, 0)
    medians = zip(np.median(large / small, axis=0), np.median(large, axis=0))
    cells = (f"{ratio:.1f} ({1e3 * seconds:,.1f} ms)" for ratio, seconds in medians)
    return {"family": name, "N": family.units, **dict(zip(_STAGES, cells))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join([*_PARTS, *FAMILIES]))
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="a figure is the median of this many")
    parser.add_argument("--mebibytes", type=int, default=1024, help="of weights in the large models")
    options = parser.parse_args()
    parts = options.parts or _PARTS
    if unknown := set(parts) - {*_PARTS, *FAMILIES}:
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    if families := [name for name in FAMILIES if name in parts or "growth" in parts]:
        rows = [_growth_row(name, options.target, options.rounds) for name in families]
        turns.print_table("CPU time at 10 N units over that at N, and the time at 10 N", rows)
    if "calls" in parts:
        turns.print_table("Microseconds for a call of a tiny model", scaling_calls.call_rows(options.target))
        turns.print_table("Microseconds for a step of a loop", scaling_calls.step_rows(options.target))
    if "weights" in parts:
        rows = scaling_memory.weight_rows(options.mebibytes, options.target)
        turns.print_table("Resident memory over the size of the model's files", rows)
    if "service" in parts:
        turns.print_table("Resident MiB of a process that serves det", scaling_memory.service_rows(options.target))


if __name__ == "__main__":
    main()
