"""From the targets that a user names to the providers that nodes are placed on."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core import plugins
from lite_core.compile.placement import Provider
from lite_core.context import Context, find_target
from lite_core.errors import InputError

Targets = str | Context | Sequence[str | Context]


def as_list(target: Targets) -> list[str | Context]:
    targets = [target] if isinstance(target, str) or not isinstance(target, Sequence) else list(target)
    if not targets:
        raise InputError("the list of targets is empty")
    return targets


def open_contexts(target: Targets, precision: str, threads: int | None) -> list[Context]:
    """The first target must have the precision; a later one that lacks it works in float32."""
    contexts: list[Context] = []
    for name in as_list(target):
        if not isinstance(name, Context):
            lacks_it = contexts and name != "auto" and precision not in find_target(str(name)).precisions
            name = Context(name, precision="float32" if lacks_it else precision, threads=threads)
        elif not contexts and precision not in ("float32", name.device.precision):
            raise InputError(f"{name} was opened for {name.device.precision}; give the precision to the Context")
        contexts.append(name)
    return contexts


def providers_for(contexts: Sequence[Context], threads: int | None = None) -> list[Provider]:
    """The contexts, then `cpu` and `host` as fallbacks."""
    targets = plugins.installed().targets
    providers: dict[str, Provider] = {}
    for context in contexts:
        providers.setdefault(context.target, Provider(find_target(context.target), context.device))
    for name in ("cpu", "host"):
        if name in targets and name not in providers and "host" not in providers:
            providers[name] = Provider(targets[name], threads=threads)
    return list(providers.values())
