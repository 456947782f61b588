"""Running the passes that plugins have for a target, each on the nodes that it may change.

A plugin that adds kernels to another's target is a guest there. Its nodes are hidden from every pass but its own.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from lite_core import ops
from lite_core.backend import CompositeKernel, Kernel
from lite_core.compile.layouts import is_built_in
from lite_core.compile.providers import Provider
from lite_core.errors import PluginError
from lite_core.graph import Graph, Node, Rewriter
from lite_core.graph.rewrite import Replacement, rewrite

_CORE_PARAMS = {param for param in vars(ops).values() if isinstance(param, type) and issubclass(param, ops.Param)}
_CORE_OPS = {op for param in _CORE_PARAMS for op in param.ops}


def run_passes(graph: Graph, provider: Provider, assign: Callable[[Graph], object]) -> None:
    """Afterwards, a node that the target cannot run as it stands has no target. `assign` places such nodes."""
    turns = [(plugin, list(group)) for plugin, group in itertools.groupby(provider.passes(), lambda each: each.plugin)]
    has_guests = any(plugin != provider.owner for plugin in provider.plugin_of.values())
    for turn, (plugin, functions) in enumerate(turns):
        if has_guests:
            _hide_claims(graph, provider, but_of=plugin)
            graph.offer = functools.partial(_offer, provider, plugin)
        for backend_pass in functions:
            backend_pass(graph, provider.device)
        graph.offer = None
        _check_order(graph, plugin)
        if plugin != provider.owner and any(later == provider.owner for later, _ in turns[turn:]):
            _prepare_for_owner(graph, provider, plugin)
            assign(graph)
    for node in graph.nodes:
        if node.target == provider.name and node.kernel is None:
            # A guest's kernel does not expect every form that the target's passes make.
            node.kernel = provider.pick(node, provider.is_own)
            _unplace_unless_ready(node, provider)
        elif node.target == provider.name and node.guest:
            _unplace_unless_ready(node, provider)


def _check_order(graph: Graph, plugin: str) -> None:
    """A pass that edits `graph.nodes` itself may drop or misplace a node that is still needed."""
    positions = {node: position for position, node in enumerate([*graph.nodes, graph.result])}
    for node, position in positions.items():
        for value in node.inputs:
            if (source := value.producer) is not None and (source not in positions or positions[source] > position):
                raise PluginError(f'plugin "{plugin}": after its passes, {source.label} is used before it has run')


def _hide_claims(graph: Graph, provider: Provider, *, but_of: str) -> None:
    for node in graph.nodes:
        if node.guest and node.target == provider.name:
            node.claimed = node.guest != but_of or node.kernel is provider.preferred


def _offer(provider: Provider, running: str, node: Node, only_to: str | None = None) -> None:
    """Let a guest claim a node that a pass has just made, before a later rule fuses it further.

    A guest is offered all that its own passes make. Of what others make, it is offered the fused ops that it names.
    """

    def is_eligible(kernel: type[Kernel]) -> bool:
        plugin = provider.plugin_of[kernel]
        if plugin == provider.owner or only_to not in (None, plugin):
            return False
        return plugin == running or (node.op in kernel.ops and _is_public_fusion(node.param))

    if not any(map(is_eligible, provider.candidates(node))):
        return
    for kernel in provider.candidates(node):
        # A kernel that names no layout takes its own plugin's fusions as they were made.
        is_its_work = provider.plugin_of[kernel] == running and node.op not in _CORE_OPS
        node.is_laid_out = is_its_work and kernel.place.stated_layout is None
        if is_eligible(kernel) and provider.refusal(kernel, node) is None:
            provider.give(node, kernel)
            node.claimed = node.guest != running
            return
        node.is_laid_out = False
        if provider.is_own(kernel) and only_to is None and provider.refusal(kernel, node) is None:
            return  # it outranks the guests that are left


def _is_public_fusion(param: ops.Param) -> bool:
    """A backend may fuse a subclass of a layer's Param, whose meaning no guest knows."""
    layer = getattr(param, "layer", None)
    return param.op not in _CORE_OPS and (layer is None or type(layer) in _CORE_PARAMS)


def _prepare_for_owner(graph: Graph, provider: Provider, guest: str) -> None:
    """Undo a guest's fusions that none of its kernels took, since the target's own passes expect plain ops."""

    def expand(b: Rewriter, node: Node) -> Replacement:
        if node.kernel is not None or node.op in _CORE_OPS:
            return None
        return node.param.expand(b, *node.inputs) if is_built_in(node.param) or not provider.pick(node) else None

    graph.offer = functools.partial(_offer, provider, guest)
    while rewrite(graph, expand, target=provider.name):
        pass
    graph.offer = None
    for node in graph.nodes:
        if node.guest and node.target == provider.name:
            _unplace_unless_ready(node, provider)


def _unplace_unless_ready(node: Node, provider: Provider) -> None:
    """A node is not ready if it has no kernel, or has yet to be expanded or put in its kernel's layout."""
    kernel = node.kernel
    if kernel is None or not issubclass(kernel, Kernel) or issubclass(kernel, CompositeKernel):
        is_ready = False
    else:
        is_ready = node.is_laid_out or provider.layout_change(kernel, node) is None
    if not is_ready:
        node.target = node.kernel = node.guest = None
        node.claimed = False
