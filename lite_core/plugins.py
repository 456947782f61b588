"""Finding plugins, and keeping each one's failures to itself."""

from __future__ import annotations

import functools
import os
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

from lite_core import entry_points, hookspecs
from lite_core.backend.device import Target
from lite_core.errors import PluginError
from lite_core.hookspecs import PLUGIN_API, Format, Pass
from lite_core.signals import raise_if_from_signal

if TYPE_CHECKING:
    from lite_core.backend import Kernel

__all__ = ["converters", "disable", "enable", "register", "unregister"]

# Only so that an error can say what to install.
KNOWN_PLUGINS = {
    "cpu": "fast kernels for this processor",
    "cuda": "NVIDIA GPUs",
    "opencl": "any vendor's GPU",
    "paddle": "Paddle models",
    "onnx": "ONNX models",
}

_registered: dict[str, object] = {}
_disabled: set[str] = set()


def register(plugin: object, name: str) -> None:
    """Add a module or object with hooks, as if it were installed. It replaces one registered under this name."""
    _registered[name] = plugin
    installed.cache_clear()
    if (entry := installed().entries[name]).problems:
        unregister(name)
        raise PluginError(f'plugin "{name}": {"; ".join(entry.problems)}')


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
        raise PluginError(f'there is no format "{format}". {found.advice(format)}'.strip())
    tables: list[Any] = [table for _, table in found.converters_by_plugin(format)]
    return ChainMap(*reversed(tables))  # not merged, as a table may import its converters only when asked


def install_command(*names: str) -> str:
    return "pip install . " + " ".join(f"./plugins/lite_{name}" for name in names)


class Entry:
    """One plugin, and what went wrong with it."""

    def __init__(self, name: str, distribution: str) -> None:
        self.name, self.distribution = name, distribution
        self.problems: list[str] = []

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


class Installed:
    """What the plugins provide. Results never depend on the order in which they were installed."""

    def __init__(self) -> None:
        from lite_core import host

        self.entries: dict[str, Entry] = {}
        self.owners: dict[tuple[str, str], str] = {}
        self._manager = pluggy.PluginManager("lite_core")
        self._manager.add_hookspecs(hookspecs)
        self._kernels: dict[str, dict[type[Kernel], str]] = {}
        self._add(Entry("host", "lite-core"), lambda: host)
        for point in entry_points.in_group("lite_core"):
            if point.name not in _registered:
                self._add(Entry(point.name, point.distribution), point.load)
        for name in sorted(_registered):
            self._add(Entry(name, "registered in code"), functools.partial(_registered.get, name))
        self.targets: dict[str, Target] = self._named("target", "lite_targets", Target)
        self.formats: dict[str, Format] = self._named("format", "lite_formats", Format)

    def kernels(self, target: Target) -> dict[type[Kernel], str]:
        """Each kernel and its plugin, best first."""
        if target.name not in self._kernels:
            self._kernels[target.name] = self._collect_kernels(target)
        return self._kernels[target.name]

    def passes(self, target: Target) -> list[Pass]:
        """Strangers' passes come first, while the graph still holds only core ops."""
        owner = self.owners["target", target.name]
        answers = sorted(self._ask("lite_passes", owner, target=target), key=lambda answer: answer[0] == owner)
        return [item for _, items in answers for item in items]

    def converters_by_plugin(self, format_name: str) -> list[tuple[str, Mapping[str, Any]]]:
        """The format's own plugin comes first, so that strangers' converters replace its own."""
        answers = self._ask("lite_converters", self.owners["format", format_name], format=format_name)
        return [(plugin, converters) for plugin, converters in answers if isinstance(converters, Mapping)]

    def advice(self, name: str) -> str:
        """What to do about a plugin that is needed and not there."""
        if name in self.entries and self.entries[name].problems:
            return f'Plugin "{name}" is installed but unusable: {"; ".join(self.entries[name].problems)}'
        if name in KNOWN_PLUGINS:
            return f"Install lite-{name}: in a clone of Lite, run `{install_command(name)}`."
        return " ".join(f'Plugin "{e.name}" is unusable: {e.problems[0]}.' for e in self.entries.values() if e.problems)

    def _add(self, entry: Entry, load: Any) -> None:
        if entry.name in self.entries:
            self.entries[entry.name].report(f"{entry.distribution} has a plugin of this name too, which was left out")
            return
        self.entries[entry.name] = entry
        switched_off = _disabled.union(name.strip() for name in os.environ.get("LITE_DISABLE_PLUGINS", "").split(","))
        if entry.name in switched_off and entry.name != "host":
            entry.report("it is disabled")
            return
        try:
            plugin = load()
            if (wanted := getattr(plugin, "LITE_PLUGIN_API", PLUGIN_API)) != PLUGIN_API:
                raise PluginError(f"it needs plugin API {wanted}, and this core has {PLUGIN_API}")
            _check_hook_names(self._manager, plugin)
            self._manager.register(plugin, entry.name)
        except (Exception, SystemExit) as error:
            raise_if_from_signal(error)
            if self._manager.has_plugin(entry.name):
                self._manager.unregister(name=entry.name)
            entry.report(str(error) if isinstance(error, PluginError) else f"it failed to load: {error!r}")

    def _ask(self, hook: str, first: str = "host", **arguments: Any) -> list[tuple[str, Any]]:
        """Each plugin's answer to a hook, `first`'s first. A plugin that raises is reported and answers nothing."""
        implementations = {impl.plugin_name: impl for impl in getattr(self._manager.hook, hook).get_hookimpls()}
        answers = []
        for name in sorted(implementations, key=lambda name: (name != first, name not in KNOWN_PLUGINS, name)):
            impl = implementations[name]
            try:
                result = impl.function(*(arguments[argument] for argument in impl.argnames)) or ()
                answers.append((name, result if isinstance(result, Mapping) else list(result)))
            except Exception as error:
                raise_if_from_signal(error)
                self.entries[name].report(f"{hook} failed: {error!r}")
                if name == first != "host":
                    raise PluginError(f'plugin "{name}": {hook} failed: {error!r}') from error
        return answers

    def _named(self, noun: str, hook: str, kind: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for plugin, items in self._ask(hook):
            for item in items:
                if not isinstance(item, kind):
                    self.entries[plugin].report(f"{hook} gave {item!r}, which is not a {kind.__name__}")
                elif (owner := self.owners.setdefault((noun, item.name), plugin)) != plugin:
                    self.entries[plugin].report(f'{noun} "{item.name}" already belongs to "{owner}"')
                else:
                    found[item.name] = item
        return found

    def _collect_kernels(self, target: Target) -> dict[type[Kernel], str]:
        from lite_core.backend import Kernel

        found: dict[type[Kernel], str] = {}
        taken: dict[tuple[Any, ...], str] = {}
        for plugin, kernels in self._ask("lite_kernels", self.owners["target", target.name], target=target):
            for kernel in kernels:
                if not (isinstance(kernel, type) and issubclass(kernel, Kernel) and hasattr(kernel, "place")):
                    self.entries[plugin].report(f"lite_kernels gave {kernel!r}, not a Kernel with an op and a place")
                elif kernel.place.target in (target.name, "any"):
                    keys = [(op, kernel.place, kernel.alias, kernel.priority) for op in kernel.ops]
                    if rival := next((taken[key] for key in keys if taken.get(key, plugin) != plugin), None):
                        problem = (
                            f'{kernel.__name__} duplicates a kernel of "{rival}"; give it its own alias or priority'
                        )
                        self.entries[plugin].report(problem)
                    else:
                        taken.update(dict.fromkeys(keys, plugin))
                        found[kernel] = plugin
        return dict(sorted(found.items(), key=lambda item: (-item[0].priority, item[0].__name__, item[1])))


def _check_hook_names(manager: pluggy.PluginManager, plugin: object) -> None:
    hooks: Iterable[str] = [name for name in dir(hookspecs) if name.startswith("lite_")]
    for name in (name for name in dir(plugin) if not name.startswith("__")):
        is_marked = manager.parse_hookimpl_opts(plugin, name) is not None
        if is_marked and name not in hooks:
            raise PluginError(f"{name} is not a hook; the hooks are {', '.join(hooks)}")
        if name in hooks and not is_marked:
            raise PluginError(f"{name} lacks the @hookimpl decorator")


@functools.cache
def installed() -> Installed:
    return Installed()
