"""What a model takes, gives and costs, and where its ops run."""

from __future__ import annotations

import attrs

from lite_core.compile.placement import Placed
from lite_core.diagnostics.samples import Shapes, random_inputs
from lite_core.graph import Signature
from lite_core.predictor import Predictor
from lite_core.sizes.evaluate import Bindings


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
    sizes: Bindings = {}
    tensors = predictor._feeds.tensors(list(sample.values()))
    variant = predictor._variants.for_inputs(tensors)
    variant.bind(tensors, sizes)
    return Inspection(
        predictor.inputs,
        predictor.outputs,
        predictor.metadata,
        variant.cost.parameters,
        {name: tensor.shape for name, tensor in sample.items()},
        variant.cost.flops(sizes).total(),
        variant.placement,
    )
