"""Finding the first op at which two ways of running a model diverge."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from lite_core.compile.providers import open_contexts
from lite_core.graph import Model, Node, Signature
from lite_core.graph.rewrite import clone
from lite_core.predictor import Predictor
from lite_core.testing.comparison import compare
from lite_core.types import TensorType

_PLAIN_NUMPY = {"target": "host", "optimize": False}


@attrs.frozen
class Difference:
    verdict: str
    """One of "same", "diverges", and "not finite" where both give NaN or infinity."""
    worst: float
    """The largest difference in any output, relative to that output's largest magnitude."""
    first_op: str | None = None
    detail: str | None = None


def diff(
    model: Model,
    sample: object,
    options: Mapping[str, Any],
    baseline: Mapping[str, Any] = _PLAIN_NUMPY,
    tolerance: float = 1e-3,
) -> Difference:
    """Compare two sets of `Predictor` options on one sample.

    The search bisects over prefixes of the model, so the ops before the cut are fused as usual.
    """
    sides = [_with_context(side) for side in (options, baseline)]

    def results(part: Model, side: int = 0) -> list[np.ndarray]:
        return Predictor(part, **sides[side]).run(sample)

    def problem_after(count: int) -> str | None:
        part = _prefix(model, count)
        return compare(results(part), results(part, 1), tolerance)[1]

    def first(is_bad: Callable[[int], bool]) -> tuple[int, str | None]:
        nodes = model.graph.nodes
        count = bisect.bisect_left(range(len(nodes)), True, key=is_bad)
        return count, nodes[count - 1].label if count else None

    predictor = Predictor(model, **sides[0])
    got = predictor.run(sample)
    if model.translator is not None and (variant := predictor._variants.latest) is not None:
        model = model.translator.model(variant.form, variant.answers)  # the graph that this sample takes
    worst, problem = compare(got, results(model, 1), tolerance)
    if problem is not None:
        count, label = first(lambda count: problem_after(count) is not None)
        return Difference("diverges", worst, label, problem_after(count) or problem)
    if not all(np.isfinite(array).all() for array in got):
        # Masks hold infinity on purpose, so it is looked for only where no NaN comes out.
        test, name = (np.isnan, "NaN") if any(np.isnan(array).any() for array in got) else (np.isinf, "infinity")
        _, label = first(lambda count: any(test(array).any() for array in results(_prefix(model, count))))
        return Difference("not finite", worst, label, f"it gives {name}" if label else f"an input holds {name}")
    return Difference("same", worst)


def _with_context(options: Mapping[str, Any]) -> dict[str, Any]:
    """Open the devices once, not for every cut."""
    contexts = open_contexts(options.get("target", "cpu"), options.get("precision", "float32"), options.get("threads"))
    return {**options, "target": contexts}


def _prefix(model: Model, count: int) -> Model:
    """The model of the first `count` nodes. Its outputs are the tensors that later nodes read."""
    graph = clone(model.graph)
    graph.nodes, rest = graph.nodes[:count], {*graph.nodes[count:], graph.result}
    crossing = []
    for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
        if isinstance(value.type, TensorType) and rest.intersection(value.users):
            crossing.append(value)
        value.users = [user for user in value.users if user not in rest]
    graph.result = Node(graph.result.param, crossing)
    graph.checks = {}  # they held for the whole model, and may refer to sizes that the rest defines
    return Model(graph, model.inputs, tuple(Signature(str(i), v.dtype, ()) for i, v in enumerate(crossing)))
