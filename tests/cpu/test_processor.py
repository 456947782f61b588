"""What the extension assumes of the machine and of Python."""

import os
import re
from pathlib import Path

import pytest

import lite_core as lite
from lite_cpu import _native, processor
from lite_cpu.system import usable_cores
from tests.graphs import ROOT

V1, V2 = "cgroup cgroup rw,cpuacct,cpu", "cgroup2 none rw,nsdelegate"


def v1_quota(folder, cores):
    return {f"{folder}/cpu.cfs_quota_us": str(int(cores * 10000)), f"{folder}/cpu.cfs_period_us": "10000"}


# The process's groups; each mount's top group, mount point and file system; other files; the cores.
CGROUPS = {
    "version 2": ("0::/a/b", [f"/ /cg rw - {V2}"], {"cg/a/b/cpu.max": "max 100", "cg/a/cpu.max": "250 100"}, 3),
    "version 1 under any name": ("2:cpu,cpuacct:/a", [f"/ /cg/x rw shared:9 - {V1}"], v1_quota("cg/x/a", 0.5), 1),
    "no quota": ("1:cpu:/", [f"/ /cg rw - {V1}"], v1_quota("cg", -0.0001), 8),
    "a container's own group": ("1:cpu:/pod/a/b", [f"/pod/a /cg rw - {V1}"], v1_quota("cg/b", 2), 2),
    "another group's mount": ("1:cpu:/pod/a", [f"/pod/ab /cg rw - {V1}"], v1_quota("cg", 2), 8),
    "outside the namespace": ("0::/../a", [f"/ /cg rw - {V2}"], {"cg/cpu.max": "2 1", "a/cpu.max": "2 1"}, 8),
    "another controller": ("1:cpuset:/\n2:cpu:/", ["/ /cg rw - cgroup cgroup rw,cpuset"], v1_quota("cg", 2), 8),
    "both versions": ("1:cpu:/\n0::/", [f"/ /new rw - {V2}", f"/ /old rw - {V1}"], v1_quota("old", 4), 4),
    "odd characters": ("0::/a b:c", [rf"/ /my\040cg rw - {V2}"], {"my cg/a b:c/cpu.max": "5 1"}, 5),
    "long files": (
        "".join(f"{i}:name=n{i}:/{'x' * 900}\n" for i in range(2, 12)) + "1:cpu:/a",
        [*["/ /tmp rw - tmpfs tmpfs rw"] * 500, f"/ /cg rw - {V1}"],
        v1_quota("cg/a", 2),
        2,
    ),
    "nothing mounted": ("0::/", [], {}, 8),
}


@pytest.mark.linux
@pytest.mark.parametrize("name", CGROUPS)
def test_the_default_follows_affinity_and_the_containers_quota(name, tmp_path, monkeypatch):
    membership, mounts, files, expected = CGROUPS[name]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    mountinfo = "\n".join(f"30 20 0:26 {mount}" for mount in mounts)
    for path, text in {"proc/self/cgroup": membership, "proc/self/mountinfo": mountinfo, **files}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert usable_cores(tmp_path) == expected


def test_no_macro_returns_a_singleton():
    """In Python 3.12's headers these take no reference, so a wheel built there would free None on 3.11."""
    sources = list((ROOT / "plugins" / "lite_cpu" / "native").rglob("*.[ch]"))
    assert sources and [path.name for path in sources if re.search(r"Py_RETURN_\w+", path.read_text())] == []


@pytest.mark.parametrize(
    ("wanted", "description"),
    [
        ("", "avx512 + avx512_vnni + avx512_bf16 + amx_int8 + amx_bf16"),
        ("avx512-amx", "avx512 + avx512_vnni + avx512_bf16"),
        ("avx512-bf16-amx_int8", "avx512 + avx512_vnni"),
        ("avx2-vnni-amx", "avx2"),
    ],
)
def test_extensions_can_be_left_out(monkeypatch, wanted, description):
    sets = [("avx512", 0b11101, 16, 0), ("avx2", 0b10, 8, 0)]
    monkeypatch.setattr(processor, "instruction_sets", lambda: sets)
    monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", wanted)
    assert processor.Processor.detect(1).description == description


def test_an_extension_that_does_not_exist_is_named(monkeypatch):
    monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", f"{processor.instruction_sets()[0][0]}-vmx")
    with pytest.raises(lite.TargetError, match='not "vmx"'):
        lite.Context("cpu")


@pytest.mark.linux
def test_the_extensions_are_those_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().replace("asimddp", "dotprod").split())
    found = {name for _, bits, *_ in _native.instruction_sets() for name in processor.extension_names(bits)}
    assert found == flags & set(_native.EXTENSION_NAMES.split())


def test_amx_is_not_used_if_the_system_refuses_it(monkeypatch):
    monkeypatch.setattr(processor, "request_amx", lambda: False)
    everything = processor.Processor(1, 0, "avx512", -1, 16, 0)
    assert everything.has("avx512_vnni")
    assert not everything.has("amx_int8")
    assert "amx" not in [gemm.name for gemm in everything.byte_gemms()]
