"""Cutting a failing case down to a few ops, and showing it."""

import copy

import numpy as np
import onnx
import onnx.printer

from tests.fuzzer import reference
from tests.fuzzer.writer import Case, assembled, dims_of, feeds_for, port

_MOST_SHOWN = 12


def _edited(case, nodes=None, outputs=None, inputs=(), feeds=None):
    graph, opset = case.model.graph, case.model.opset_import[0].version
    ports = graph.output if outputs is None else [port(name, case.runs[0][name].dtype) for name in outputs]
    nodes = list(graph.node) if nodes is None else nodes
    model = assembled(nodes, [*graph.input, *inputs], ports, graph.initializer, opset)
    feeds = feeds_for(model, feeds or case.feeds)
    return Case(model, feeds, reference.run(model, feeds))


def _as_input(case, node):
    """The node's result is fed from outside."""
    name, others = node.output[0], [other for other in case.model.graph.node if other != node]
    with np.errstate(all="ignore"):
        arrays = [values[name].centre.astype(values[name].dtype) for values in case.runs]
    dims = dims_of([array.shape for array in arrays])
    feeds = [feed | {name: array} for feed, array in zip(case.feeds, arrays)]
    return _edited(case, others, inputs=[port(name, arrays[0].dtype, dims)], feeds=feeds)


def _bypassed(case, node, operand):
    nodes = [copy.deepcopy(other) for other in case.model.graph.node]
    for other in nodes:
        other.input[:] = [operand if name == node.output[0] else name for name in other.input]
    return _edited(case, nodes)


def _smaller(case):
    """Cases with one thing less, the boldest first."""
    nodes, outputs = list(case.model.graph.node), [output.name for output in case.model.graph.output]
    for feed in case.feeds if len(case.feeds) > 1 else ():
        yield _edited(case, feeds=[feed])
    for name in outputs if len(outputs) > 1 else ():
        yield _edited(case, outputs=[other for other in outputs if other != name])
    inner = [node for node in nodes if len(node.output) == 1 and node.output[0] not in outputs]
    for node in inner:
        yield _edited(case, outputs=node.output)
    for node in reversed(inner):
        if case.runs[0][node.output[0]].dtype.kind != "i":  # sizes and indices stay as they are computed
            yield _as_input(case, node)
    for node in inner:
        for operand in filter(None, node.input):
            pairs = [(values[operand], values[node.output[0]]) for values in case.runs]
            if all((a.dtype, a.shape) == (b.dtype, b.shape) and a.dtype.kind == "f" for a, b in pairs):
                yield _bypassed(case, node, operand)


def shrink(case, verdict, judge):
    """A small case on which `judge(case)` gives the same kind of verdict, and that verdict."""
    while True:
        for smaller in _smaller(case):
            if (found := judge(smaller)).kind == verdict.kind:
                case, verdict = smaller, found
                break
        else:
            return case, verdict


def as_text(case):
    """ONNX's text format, with large constants as inputs, and then each call's inputs."""
    model = copy.deepcopy(case.model)
    for tensor in list(model.graph.initializer):
        array = onnx.numpy_helper.to_array(tensor)
        model.graph.initializer.remove(tensor)
        if array.size > _MOST_SHOWN:
            model.graph.input.append(port(tensor.name, array.dtype, array.shape))
        else:
            model.graph.initializer.append(onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array))
    lines = [onnx.printer.to_text(model)]
    for call, feed in enumerate(case.feeds):
        for name, array in feed.items():
            values = array.ravel().tolist() if array.size <= _MOST_SHOWN else f"from {array.min()!s} to {array.max()!s}"
            lines.append(f"# call {call}: {name}{list(array.shape)} {values}")
    return "\n".join(lines)
