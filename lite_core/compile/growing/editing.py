"""Changes to a graph's ports and symbols, which a rewrite rule cannot make."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lite_core.graph import Graph, Node, Value
from lite_core.graph.uses import Redirector, detach
from lite_core.sizes import Dim, Size
from lite_core.sizes.checks import Check
from lite_core.sizes.replacing import Replacer


def redirect(old: Value, new: Value) -> None:
    Redirector().replace_all_uses(old, new)


def set_inputs(node: Node, values: Iterable[Value]) -> None:
    values = list(values)
    detach(node)
    node.inputs = values
    for value in values:
        if not value.is_constant:
            value.users.append(node)
    set_outputs(node, node.outputs)


def set_outputs(node: Node, values: Iterable[Value]) -> None:
    node.outputs = tuple(values)
    for value in node.outputs:
        value.producer = node


def sides_of(branch: Node) -> list[tuple[Graph, Sequence[Value]]]:
    """Each side of an `if`, with the values that its inputs get."""
    then, otherwise = branch.bodies
    split = 1 + len(then.inputs)
    return [(then, branch.inputs[1:split]), (otherwise, branch.inputs[split:])]


def replace_symbols(model_graph: Graph, replacements: Mapping[Size, Dim]) -> None:
    """Put sizes in the place of symbols that are known to equal them."""
    if not replacements:
        return
    replaced = Replacer(replacements)
    for graph in model_graph.walk():
        for value in graph.inputs:
            value.type = replaced(value.type)
        for node in graph.nodes:
            node.param = replaced(node.param)
            node.defines = tuple([size for size in node.defines if size not in replacements])
            for value in node.outputs:
                value.type = replaced(value.type)
        graph.defines.difference_update(replacements)
        checks: dict[Dim, Check] = {}
        for check in map(replaced, graph.checks.values()):
            if isinstance(check.condition, Size) or not check.condition:
                first = checks.setdefault(check.condition, check)
                checks[check.condition] = first._replace(is_explicit=first.is_explicit or check.is_explicit)
        graph.checks = checks
