"""What a model takes, gives and costs, and where its ops run."""

from __future__ import annotations

import attrs

from lite_core.compile.placement import Placed
from lite_core.diagnostics.samples import Shapes, random_inputs
from lite_core.graph import Signature
from lite_core.predictor import Predictor


@attrs.frozen
class Inspection:
    inputs: tuple[Signature, ...]
    outputs: tuple[Signature, ...]
    metadata: dict[str, str]
    parameters: int
    shapes: dict[str, tuple[int, ...]]
    """The input shapes at which `flops` is counted."""
    flops: int
    placement: tuple[Placed, ...]


def inspect(predictor: Predictor, shapes: Shapes | None = None) -> Inspection:
    """Describe a predictor without running it."""
    sample = random_inputs(predictor.inputs, shapes)
    _, given = predictor._feeds.tensors(list(sample.values()))
    variant, sizes = predictor._variants.bind(given)
    return Inspection(
        predictor.inputs,
        predictor.outputs,
        predictor.metadata,
        variant.cost.parameters,
        {name: tensor.shape for name, tensor in sample.items()},
        variant.cost.flops(sizes).total(),
        variant.placement,
    )
