"""Finding plugins, and collecting what they provide."""

from __future__ import annotations

import functools
import os
from collections import ChainMap
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any

from lite_core import host
from lite_core.backend import Kernel, Target
from lite_core.errors import PluginError
from lite_core.hook_calls import HookCall, Plugin
from lite_core.hookspecs import Format, Pass

__all__ = ["converters", "disable", "enable", "register", "unregister"]

_registered: dict[str, object] = {}
_disabled: set[str] = set()


def register(plugin: object, name: str) -> None:
    """Add a module or object with hooks, as if it were installed. It replaces one registered under this name."""
    _registered[name] = plugin
    installed.cache_clear()
    if problems := installed().plugins[name].problems:
        unregister(name)
        raise PluginError(f'plugin "{name}": {"; ".join(problems)}')


def unregister(name: str) -> None:
    """Undo `register`."""
    _registered.pop(name, None)
    installed.cache_clear()


def disable(name: str) -> None:
    """Leave a plugin out of what is loaded from now on, as LITE_DISABLE_PLUGINS=name,name does from the start."""
    _disabled.add(name)
    installed.cache_clear()


def enable(name: str) -> None:
    """Undo `disable`."""
    _disabled.discard(name)
    installed.cache_clear()


def converters(format: str) -> Mapping[str, Any]:
    """Every plugin's converters for a format, by operator name."""
    found = installed()
    if format not in found.formats:
        raise PluginError(f'there is no format "{format}". {found.advice("format", format)}'.strip())
    return ChainMap(*found.converters(format).results)  # not merged, as a table may import its converters on demand


def install_command(name: str) -> str:
    return f"pip install . ./plugins/lite_{name}"


class Installed:
    """What the plugins provide. Results never depend on the order in which they were installed."""

    def __init__(self) -> None:
        self.plugins: dict[str, Plugin] = {}
        self.owners: dict[tuple[str, str], Plugin] = {}
        """The plugin that provides each ("target", name) and ("format", name)."""
        self._kernels: dict[str, dict[type[Kernel], str]] = {}
        self._add(Plugin("host"), lambda: host)
        for point in sorted(entry_points(group="lite_core"), key=lambda point: (point.name, point.value)):
            if point.name not in _registered:
                self._add(Plugin(point.name, point.dist), point.load)
        for name in sorted(_registered):
            self._add(Plugin(name), functools.partial(_registered.get, name))
        self.targets: dict[str, Target] = self._by_name("target")
        self.formats: dict[str, Format] = self._by_name("format")

    def kernels(self, target: Target) -> dict[type[Kernel], str]:
        """Each kernel and its plugin's name, best first."""
        if target.name not in self._kernels:
            self._kernels[target.name] = self._collect_kernels(target)
        return self._kernels[target.name]

    def passes(self, target: Target) -> list[Pass]:
        call = HookCall("lite_passes", self.plugins.values(), self.owners["target", target.name], target=target)
        return [item for _, item in call.items()]

    def converters(self, format: str) -> HookCall:
        return HookCall("lite_converters", self.plugins.values(), self.owners["format", format], format=format)

    def missing(self, kind: str) -> list[str]:
        """The plugins for a "target" or a "format" that the core's package suggests, and that are not installed."""
        suggested = entry_points(group="lite_core.suggestions", attr=f"lite_{kind}s")
        return sorted(suggested.names - self.plugins.keys())

    def advice(self, kind: str, name: str | None = None) -> str:
        """What to do about a target or format that is not there. `name` is None if it is not known."""
        missing = self.missing(kind)
        unusable = [plugin for plugin in self.plugins.values() if plugin.problems]
        if name in missing or any(plugin.name == name for plugin in unusable):  # a plugin is named after what it adds
            missing, unusable = [m for m in missing if m == name], [p for p in unusable if p.name == name]
        lines = [f'Plugin "{p.name}" is installed but unusable: {"; ".join(p.problems)}.' for p in unusable]
        lines += [
            f"Install lite-{m} for the {m} {kind}: in a clone of Lite, run `{install_command(m)}`." for m in missing
        ]
        return " ".join(lines)

    def _add(self, plugin: Plugin, load: Callable[[], object]) -> None:
        switched_off = _disabled.union(name.strip() for name in os.environ.get("LITE_DISABLE_PLUGINS", "").split(","))
        if (first := self.plugins.setdefault(plugin.name, plugin)) is not plugin:
            first.report(f"{plugin.source} has a plugin of this name too, which was left out")
        elif plugin.name in switched_off and plugin.name != "host":
            plugin.report("it is disabled")
        else:
            with plugin.reporting("loading"):
                plugin.load(load())

    def _by_name(self, kind: str) -> dict[str, Any]:
        call = HookCall(f"lite_{kind}s", self.plugins.values())
        found: dict[str, Target | Format] = {}
        # A name belongs to the plugin that is named after it, or else to the first that gave it. A wrapper that puts
        # a changed copy in its place does not become the owner.
        for plugin, item in sorted(call.given.values(), key=lambda given: given[0].name != given[1].name):
            self.owners.setdefault((kind, item.name), plugin)
        for plugin, item in sorted(call.items(), key=lambda given: given[0] is not self.owners[kind, given[1].name]):
            if found.setdefault(item.name, item) is not item:
                plugin.report(f'{kind} "{item.name}" already belongs to "{self.owners[kind, item.name].name}"')
        return dict(sorted(found.items()))

    def _collect_kernels(self, target: Target) -> dict[type[Kernel], str]:
        owner = self.owners["target", target.name]
        kernels = HookCall("lite_kernels", self.plugins.values(), owner, target=target).items()
        found: dict[type[Kernel], str] = {}
        taken: dict[tuple[object, ...], str] = {}
        for plugin, kernel in sorted(kernels, key=lambda given: given[0] is not owner):
            if kernel.place.target not in (target.name, "any"):
                continue
            keys = [(op, kernel.place, kernel.alias, kernel.priority) for op in kernel.ops]
            if rival := next((taken[key] for key in keys if taken.get(key, plugin.name) != plugin.name), None):
                plugin.report(f'{kernel.__name__} duplicates a kernel of "{rival}"; give it its own alias or priority')
            else:
                taken.update(dict.fromkeys(keys, plugin.name))
                found[kernel] = plugin.name
        return dict(sorted(found.items(), key=lambda item: (-item[0].priority, item[0].__name__, item[1])))


@functools.cache
def installed() -> Installed:
    return Installed()
