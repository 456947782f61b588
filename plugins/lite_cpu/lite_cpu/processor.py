"""What this machine's processor offers the process."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """How many threads can run at once, given the affinity and the container's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The limit, in cores, of each control group that the process is in, and of their ancestors."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents)):
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            with contextlib.suppress(ValueError):  # "max", or no such file
                quota, period = map(int, " ".join(_read(folder / name) for name in names).split())
                if quota > 0 and period > 0:
                    yield quota / period


def model_name() -> str:
    names = (line for line in _read(Path("/proc/cpuinfo")).splitlines() if line.startswith("model name"))
    return next(names, "").partition(":")[2].strip() or os.uname().machine


def _read(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(4096)
    except OSError:
        return ""
