"""Reading the entry points of installed distributions.

`importlib.metadata` takes a sixth of the time to a first result, mostly to import `email`. So ordinary folders are
read directly, and it is asked only where distributions lie in an archive or come from an import hook.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple

from lite_core.signals import raise_if_from_signal


class EntryPoint(NamedTuple):
    name: str
    value: str
    """As in "package.module:attribute [extra]"."""
    distribution: str
    """Its name and version."""

    def load(self) -> object:
        module, _, attributes = self.value.partition("[")[0].partition(":")
        return functools.reduce(getattr, re.findall(r"\w+", attributes), importlib.import_module(module.strip()))


def in_group(group: str) -> list[EntryPoint]:
    """Sorted by name. Of two distributions with one name, the first on `sys.path` counts."""
    has_hook = any(hasattr(finder, "find_distributions") for finder in sys.meta_path if finder is not PathFinder)
    if has_hook or any(os.path.isfile(place) or str(place).endswith(".egg") for place in sys.path):
        from importlib.metadata import entry_points

        points = entry_points(group=group)
        return sorted(EntryPoint(p.name, p.value, f"{p.dist.name} {p.dist.version}" if p.dist else "") for p in points)
    return sorted(point for folder in _metadata_folders() for point in _declared_in(folder, group))


def _metadata_folders() -> list[str]:
    folders: dict[str, str] = {}
    for place in sys.path:
        try:
            entries = os.listdir(place or ".")
        except OSError as error:
            raise_if_from_signal(error)
            continue
        for entry in entries:
            if entry.lower().endswith((".dist-info", ".egg-info")):
                name = entry.rpartition(".")[0].partition("-")[0]
                folders.setdefault(re.sub(r"[_.]+", "_", name).lower(), os.path.join(place, entry))
    return list(folders.values())


def _declared_in(folder: str, group: str) -> Iterator[EntryPoint]:
    section = ""
    for line in map(str.strip, _read(folder, "entry_points.txt").splitlines()):
        if line.startswith("["):
            section = line.strip("[]")
        elif section == group and "=" in line and not line.startswith("#"):
            name, _, value = line.partition("=")
            yield EntryPoint(name.strip(), value.strip(), _name_and_version(folder))


def _name_and_version(folder: str) -> str:
    header = (_read(folder, "METADATA") or _read(folder, "PKG-INFO")).partition("\n\n")[0]
    fields = dict(re.findall(r"^(Name|Version): *(\S+)", header, re.MULTILINE))
    return f"{fields.get('Name', '')} {fields.get('Version', '')}"


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError as error:
        raise_if_from_signal(error)
        return ""
