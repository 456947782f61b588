"""Opening a target by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Set

from lite_core import plugins
from lite_core.backend.device import HOST, Device, DeviceOptions, Target
from lite_core.blame import blame, blaming
from lite_core.errors import InputError, PluginError, TargetError
from lite_core.signals import raise_if_from_signal
from lite_core.spelling import did_you_mean
from lite_core.types import canonical_target

_MOST_THREADS = 1024


class Context:
    """A device and its queue or stream. Tensors live in one, and kernels and predictors can share one.

    `target` is a name such as "cpu" or "cuda:1", or "auto". `stream` is a stream of the caller's to work on.
    Ops whose type or name is in `keep_float32` stay in float32 whatever the precision.
    """

    def __init__(
        self,
        target: str = "cpu",
        *,
        precision: str = "float32",
        threads: int | None = None,
        stream: object = None,
        keep_float32: Collection[str] = (),
    ) -> None:
        if not isinstance(target, str):
            raise InputError(f'a target is a name such as "cpu", not {target!r}')
        if not isinstance(precision, str):
            raise InputError(f'a precision is a name such as "float32", not {precision!r}')
        if threads is not None and not (hasattr(threads, "__index__") and 0 < threads <= _MOST_THREADS):
            raise InputError(f"threads must be None or an integer from 1 to {_MOST_THREADS}, not {threads!r}")
        if not isinstance(keep_float32, list | tuple | Set) or not all(isinstance(op, str) for op in keep_float32):
            raise InputError(f"keep_float32 is a list of the types or names of ops, not {keep_float32!r}")
        kept = frozenset(keep_float32)
        self._reopen = functools.partial(Context, target, precision=precision, threads=threads, keep_float32=kept)
        name, _, selector = target.partition(":")
        options = DeviceOptions(selector or None, precision, threads and int(threads), stream, name == "auto", kept)
        self.keep_float32 = kept
        self.device = _open_best(options) if options.automatic else _open(find_target(name), options)

    @property
    def target(self) -> str:
        return self.device.target

    def synchronize(self) -> None:
        """Wait for all work queued so far."""
        try:
            self.device.synchronize()
        except Exception as error:
            blame(error, self.device.plugin_name, "synchronize")
            raise

    def __reduce__(self) -> tuple[Callable[[], Context], tuple[()]]:
        """A pickle opens the device again, with a stream of its own."""
        return self._reopen, ()

    def __repr__(self) -> str:
        return f"Context({self.target}: {self.device.name})"


def find_target(name: str) -> Target:
    installed = plugins.installed()
    name = canonical_target(name.partition(":")[0])
    if name not in installed.targets:
        usable, advice = ", ".join(installed.targets), installed.advice("target", name)
        advice = advice or did_you_mean(name, installed.targets).strip()
        raise TargetError(f'there is no target "{name}" (installed: {usable}). {advice}'.strip())
    return installed.targets[name]


def _open(target: Target, options: DeviceOptions) -> Device:
    if options.precision not in target.precisions:
        offered = ", ".join(target.precisions)
        raise TargetError(f'target "{target.name}" has no {options.precision} precision; it offers {offered}')
    if options.stream is not None and not target.takes_stream:
        raise TargetError(f'target "{target.name}" cannot work on a stream of the caller\'s')
    if options.selector is not None and target.devices is None:
        raise TargetError(f'target "{target.name}" has one device, so ":{options.selector}" selects nothing')
    plugin = plugins.installed().owners["target", target.name].name
    with blaming(plugin, f'opening target "{target.name}"'):
        if not isinstance(device := target.open(options), Device):
            raise PluginError(f"it gave {device!r}, not a Device")
        if device.target != target.name:
            raise PluginError(f'it gave a device whose target is "{device.target}"')
    if device is not HOST:
        device.plugin_name = plugin
    return device


def _open_best(options: DeviceOptions) -> Device:
    reasons = []
    for target in sorted(plugins.installed().targets.values(), key=lambda target: (-target.priority, target.name)):
        try:
            return _open(target, options)
        except InputError:
            raise
        except Exception as error:  # not only TargetError, or a bug in one plugin would hide every other target
            raise_if_from_signal(error)
            reasons.append(f"  {target.name}: {error}")
    raise TargetError("\n".join(["no installed target is usable:", *reasons]))
