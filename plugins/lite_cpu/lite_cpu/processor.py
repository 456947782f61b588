"""What this machine's processor offers the process."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import attrs
import numpy as np

from lite_core import TargetError, raise_if_from_signal
from lite_cpu._native import EXTENSION_NAMES, byte_gemms, instruction_sets, pack_bytes, request_amx

_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
_EXTENSION_BITS = {name: 1 << position for position, name in enumerate(EXTENSION_NAMES.split())}


@attrs.frozen
class ByteGemm:
    """An implementation of the byte GEMM. native/byte_gemm.h describes the fields."""

    index: int
    name: str
    instruction_set: str
    extensions: int
    panel_columns: int
    column_granule: int
    depth_granule: int
    interleaved: int

    def padded_depth(self, depth: int) -> int:
        return depth + -depth % (self.interleaved if depth < self.depth_granule else self.depth_granule)

    def pack(self, matrix: np.ndarray, panels: np.ndarray, summary: np.ndarray) -> None:
        """Fill `panels` and `summary` from int8[columns, padded depth]."""
        pack_bytes(self.panel_columns, self.column_granule, self.interleaved, matrix, panels, summary)


@attrs.define
class Processor:
    """The instruction set and the extensions that the kernels use, and the number of threads."""

    threads: int
    instruction_set: int
    """Its index among those that the extension lists. The fields below describe it."""
    instruction_set_name: str
    extensions: int
    """A set of the bits in native/extensions.h."""
    lanes: int
    """How many floats a vector holds."""
    most_paired_columns: int
    """The widest GEMM whose weights are packed with their rows interleaved in pairs, so as to fill a vector."""

    @classmethod
    def detect(cls, threads: int) -> Processor:
        """With the best instruction set and all its extensions, unless LITE_CPU_INSTRUCTIONS says otherwise."""
        sets = instruction_sets()
        names = [name for name, *_ in sets]
        wanted, *unwanted = (os.environ.get("LITE_CPU_INSTRUCTIONS") or names[0]).split("-")
        if wanted not in names:
            raise TargetError(f'this processor has the instruction sets {", ".join(names)}, not "{wanted}"')
        index = names.index(wanted)
        return cls(threads, index, *sets[index]).without(*unwanted)

    def without(self, *words: str) -> Processor:
        """A copy that lacks some extensions. A part of a name, such as "vnni" or "amx", stands for all that have it."""
        extensions = self.extensions
        for word in words:
            bits = sum(bit for name, bit in _EXTENSION_BITS.items() if word in (name, *name.split("_")))
            if not bits:
                raise TargetError(f'the extensions that can be left out are {", ".join(_EXTENSION_BITS)}, not "{word}"')
            extensions &= ~bits
        return attrs.evolve(self, extensions=extensions)

    @property
    def description(self) -> str:
        return " + ".join([self.instruction_set_name, *extension_names(self.extensions)])

    def has(self, extension: str) -> bool:
        """Whether kernels may use it. AMX needs the system's permission, so ask only when about to use it."""
        return bool(self.extensions & _EXTENSION_BITS[extension]) and (not extension.startswith("amx") or request_amx())

    def byte_gemms(self) -> Iterator[ByteGemm]:
        """Those that the kernels may use, best first. There is always one."""
        for index, fields in enumerate(byte_gemms()):
            gemm = ByteGemm(index, *fields)
            if gemm.instruction_set == self.instruction_set_name and all(
                map(self.has, extension_names(gemm.extensions))
            ):
                yield gemm


def extension_names(extensions: int) -> list[str]:
    return [name for name, bit in _EXTENSION_BITS.items() if extensions & bit]


def usable_cores(root: Path = Path("/")) -> int:
    """How many threads can run at once, given the affinity and the container's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *_quotas_in_whole_cores(root)]))


@functools.cache  # to read them takes as long as to load a small model
def _quotas_in_whole_cores(root: Path) -> list[int]:
    return list(map(math.ceil, _quotas(root)))


def _quotas(root: Path) -> Iterator[float]:
    """The limit, in cores, of each control group that the process is in, and of their ancestors."""
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for kind, top, mount_point in _cgroup_mounts(root):
        if kind not in groups or not groups[kind].is_relative_to(top) or ".." in groups[kind].relative_to(top).parts:
            continue  # the mount shows another part of the hierarchy
        group = groups[kind].relative_to(top)
        for folder in (root / mount_point.lstrip("/") / part for part in (group, *group.parents)):
            with contextlib.suppress(ValueError):  # "max", or no such file
                words = [word for name in _QUOTA_FILES[kind] for line in _lines(folder / name) for word in line.split()]
                quota, period = map(int, words)
                if quota > 0 and period > 0:
                    yield quota / period


def _cgroup_mounts(root: Path) -> Iterator[tuple[str, str, str]]:
    """Each mount that may hold a CPU quota: its file system, the group at its top, and where it is mounted."""
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, file_system = (part.split(" ") for part in line.partition(" - "))
        if file_system[0] == "cgroup2" or (file_system[0] == "cgroup" and "cpu" in file_system[-1].split(",")):
            yield file_system[0], _unescaped(mount[3]), _unescaped(mount[4])


def _unescaped(path: str) -> str:
    """The kernel writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def model_name() -> str:
    return _cpuinfo("model name") or os.uname().machine


def vendor() -> str:
    return _cpuinfo("vendor_id")


@functools.cache
def _cpuinfo(field: str) -> str:
    lines = (line for line in _lines(Path("/proc/cpuinfo")) if line.startswith(field))
    return next(lines, "").partition(":")[2].strip()


def _lines(path: Path) -> Iterator[str]:
    """Read lazily, since /proc/cpuinfo is slow to make on many cores. A file that is missing has no lines."""
    try:
        with path.open("rb") as file:
            yield from (os.fsdecode(line.removesuffix(b"\n")) for line in file)
    except OSError as error:
        raise_if_from_signal(error)
