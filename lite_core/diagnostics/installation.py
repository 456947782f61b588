"""What is installed, what works, and which targets have which ops."""

from __future__ import annotations

import contextlib

import attrs

from lite_core import ops, plugins
from lite_core.backend import CompositeKernel
from lite_core.backend.device import HOST, DeviceOptions, Target
from lite_core.compile.placement import Placer
from lite_core.compile.providers import Provider
from lite_core.errors import LiteError, PluginError
from lite_core.signals import raise_if_from_signal
from lite_core.testing import Case, conformance_cases, single_op
from lite_core.testing.cases import operand_types


@attrs.frozen
class TargetStatus:
    name: str
    precisions: tuple[str, ...]
    devices: tuple[str, ...]
    kernels: int
    problem: str | None


@attrs.frozen
class PluginStatus:
    name: str
    distribution: str
    targets: tuple[TargetStatus, ...]
    formats: tuple[str, ...]
    adds: tuple[str, ...]
    """Kernels and converters for other plugins' targets and formats, and subcommands of `lite`."""
    problems: tuple[str, ...]


def list_plugins() -> list[PluginStatus]:
    """Every plugin that was found. This opens each target, to see whether it is usable."""
    installed = plugins.installed()
    statuses = {name: _status(target) for name, target in installed.targets.items()}
    adds: dict[str, list[str]] = {name: [] for name in installed.plugins}
    for name, target in installed.targets.items():
        for kernel, provider in installed.kernels(target).items() if statuses[name].kernels else ():
            if provider != installed.owners["target", name].name:
                adds[provider].append(f"kernel {kernel.__name__} for {', '.join(kernel.ops)} on {name}")
    for name in installed.formats:
        with contextlib.suppress(PluginError):  # it is among its plugin's problems
            for plugin, converters in installed.converters(name).given.values():
                if plugin is not installed.owners["format", name]:
                    adds[plugin.name] += [f"{name} operator {op}" for op in converters]
    for name in installed.commands:
        adds[installed.owners["command", name].name].append(f"command {name}")
    return [
        PluginStatus(
            plugin.name,
            plugin.source,
            tuple(statuses[name] for name in installed.targets if installed.owners["target", name] is plugin),
            tuple(name for name in installed.formats if installed.owners["format", name] is plugin),
            tuple(adds[plugin.name]),
            tuple(plugin.problems),
        )
        for plugin in installed.plugins.values()
    ]


def _status(target: Target) -> TargetStatus:
    kernels, devices, problem = 0, [], None
    try:
        kernels = len(plugins.installed().kernels(target))
        plugins.installed().passes(target)  # so that a failure of that hook is reported too
        devices = list(target.devices()) if target.devices else [target.open(DeviceOptions()).name]
    except Exception as error:
        raise_if_from_signal(error)
        problem = str(error) if isinstance(error, LiteError) else repr(error)
    return TargetStatus(target.name, target.precisions, tuple(devices), kernels, problem)


def op_table() -> dict[str, dict[str, str]]:
    """For each core op and target: "yes", "as parts" if it runs as simpler ops, or "" if it falls back."""
    params = [param for param in vars(ops).values() if isinstance(param, type) and issubclass(param, ops.Param)]
    table: dict[str, dict[str, str]] = {op: {} for param in params if not param.is_control for op in param.ops}
    for name, target in plugins.installed().targets.items():
        with contextlib.suppress(PluginError):  # `list_plugins` reports it
            for op, row in table.items():
                row[name] = _support(target, op)
    return dict(sorted(table.items()))


def _support(target: Target, op: str) -> str:
    """Where the op depends on others, the placer is tried on its conformance cases. That opens no device."""
    kernels = [kernel for kernel in plugins.installed().kernels(target) if {op, "*"}.intersection(kernel.ops)]
    if not all(issubclass(kernel, CompositeKernel) for kernel in kernels):
        return "yes"
    cases = [case for case in conformance_cases() if case.param.op == op]
    if kernels:
        return "yes" if not cases or any(_is_placed(case, target) for case in cases) else ""
    return "as parts" if cases and all(_is_placed(case, target) for case in cases) else ""


def _is_placed(case: Case, target: Target) -> bool:
    placer = Placer([Provider(target, HOST), Provider(plugins.installed().targets["host"])], strict=True)
    return not placer.assign(single_op(case.param, *operand_types(case)).graph)
