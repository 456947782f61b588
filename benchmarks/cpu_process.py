"""Run det with one engine and print the peak MiB. `benchmarks.cpu` starts this, so that nothing else is loaded."""

import sys
from pathlib import Path

from benchmarks import cpu_engines, cpu_models


def main(engine: str, path: str) -> None:
    run = None
    for feeds in (cpu_models.inputs("det", shape) for shape in cpu_models.unseen_shapes("det")):
        run = run or cpu_engines.ENGINES[engine](Path(path), 1, feeds)
        run(feeds)
    # Not getrusage, whose peak starts from the parent's.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print("peak", int(peak.split()[1]) / 1024, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
