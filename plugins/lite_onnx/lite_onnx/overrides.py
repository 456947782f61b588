"""What an `InferenceSession` changes in a model as it is read, and what it learns of the file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from lite_core import ModelError
from lite_core.toolkit.protobuf import text
from lite_onnx.messages import GraphProto, ModelProto, NodeProto, TensorProto
from lite_onnx.tensors import Extent, Weights

_DRAW_NUMBERS = (b"Random", b"Bernoulli", b"Multinomial")
_FLOAT_ATTRIBUTE = 1
_current: ContextVar[Overrides | None] = ContextVar("overrides", default=None)


class Initializer(NamedTuple):
    """A weight that the program supplies, with ONNX's code for its type."""

    array: np.ndarray
    element: int


@attrs.define(kw_only=True)
class Overrides:
    """A format's `read` takes only a path, so these reach the reader through `in_effect`."""

    sizes_by_name: Mapping[str, int] = attrs.Factory(dict)
    sizes_by_denotation: Mapping[str, int] = attrs.Factory(dict)
    initializers: Mapping[str, Initializer] = attrs.Factory(dict)
    """One that the model lacks is passed over, since several models may share them."""
    external_initializers: Mapping[str, Initializer] = attrs.Factory(dict)
    files: Mapping[str, bytes] = attrs.Factory(dict)
    """The contents of files of external weights, by the names that the model gives them."""
    weights_folder: Path | None = None
    seed: int | None = None
    """For the random operators that have none of their own."""
    scalars_take_any_rank: bool = False

    # The reader fills in the rest.
    file: Path | None = None
    weight_files: dict[str, Path] = attrs.Factory(dict)
    model: ModelProto | None = None
    shapes_are_guessed: bool = False
    """Whether the graph rests on a guess, such as the side of an If, so that its outputs may have other sizes."""

    @staticmethod
    def current() -> Overrides:
        return _current.get() or Overrides()

    @contextmanager
    def in_effect(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def changes_the_model(self) -> bool:
        sizes = self.sizes_by_name or self.sizes_by_denotation
        weights = self.initializers or self.external_initializers or self.files or self.weights_folder
        return bool(sizes or weights) or self.seed is not None

    def apply(self, model: ModelProto, graph: GraphProto) -> Weights:
        """Change the messages in place. Returns the data of the weights that were replaced."""
        self.model = model
        if not self.changes_the_model:
            return {}
        self._fix_sizes(graph)
        if self.seed is not None:
            _seed([*graph.nodes, *(node for function in model.functions for node in function.nodes)], self.seed)
        return self._replace_weights(graph)

    def _fix_sizes(self, graph: GraphProto) -> None:
        by_denotation = {denotation.lower(): size for denotation, size in self.sizes_by_denotation.items()}
        for port in graph.inputs:
            for axis in port.type.tensor.shape.axes:
                sizes = {self.sizes_by_name.get(text(axis.name)), by_denotation.get(text(axis.denotation).lower())}
                for size in sizes - {None}:
                    if axis.HasField("size") and axis.size not in (size, -1):
                        raise ModelError(f'an axis of "{text(port.name)}" has size {axis.size}, and cannot be {size}')
                    axis.size = size

    def _replace_weights(self, graph: GraphProto) -> Weights:
        stored = {text(tensor.name): tensor for tensor in graph.initializers}
        for name, given in self.external_initializers.items():
            if name not in stored or not stored[name].is_external:
                raise ModelError(f'the model has no external weight "{name}" to replace')
            if (stored[name].dims[:], stored[name].element) != (list(given.array.shape), given.element):
                raise ModelError(f'the value given for weight "{name}" has another shape or type than the model says')
        data: dict[Extent | int, np.ndarray] = {}
        for name, given in {**self.external_initializers, **self.initializers}.items():
            if name in stored:
                key = -1 - len(data)  # no offset in the file is negative
                _point_at(stored[name], key, given)
                data[key] = np.array(given.array, order="C").ravel().view(np.uint8)
        return data


def _point_at(tensor: TensorProto, key: int, given: Initializer) -> None:
    tensor.dims[:] = given.array.shape
    tensor.element, tensor.is_external, tensor.raw_at = given.element, False, key


def _seed(nodes: Iterable[NodeProto], seed: int) -> None:
    """Each node gets a seed of its own, or two of them would draw the same numbers."""
    seeds, waiting = np.random.default_rng(seed % 2**64), list(nodes)
    for node in waiting:
        waiting += (inner for attribute in node.attributes for inner in attribute.graph.nodes)
        if node.type.startswith(_DRAW_NUMBERS) and all(attribute.name != b"seed" for attribute in node.attributes):
            node.attributes.add(name=b"seed", kind=_FLOAT_ATTRIBUTE, float=int(seeds.integers(2**24)))
