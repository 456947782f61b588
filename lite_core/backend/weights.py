"""The weight store: one copy of each weight among all the graphs of a model, in the layout that its kernel reads.

A kernel packs a weight through `packed_weight`, and the original array is then freed. Whoever asks for it afterwards,
such as a reader that translates the model again for another rank, gets it back from the packed copy, bit for bit.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from lite_core.backend.commands import View
from lite_core.backend.device import Device
from lite_core.backend.memory import as_array, as_bytes
from lite_core.backend.tensor import Tensor, as_numpy, wrap
from lite_core.blame import blame
from lite_core.graph import Graph, Value
from lite_core.graph.joined import JoinedConstant
from lite_core.graph.model import FileWeights
from lite_core.types import TensorType

T = TypeVar("T")
Arrange = Callable[[np.ndarray], np.ndarray]
_Place = tuple[slice, ...]

_FEWEST_BYTES = 1024
_SAMPLES = 32


def packed_weight(
    weight: Value, device: Device, layout: Hashable, arrange: Arrange, restore: Arrange | None = None
) -> View:
    """A constant on the device as `arrange` lays it out. It takes the place of the original, which is freed.

    `arrange` may only move elements and add zeros, and is also given uint32 positions, to undo it. It must not hold on
    to the original. `layout` names all that it depends on. An `arrange` that changes elements comes with
    `restore`, which gives the original from the packed array.
    """
    packed = weight.prepared((device, layout), lambda: stored_on(device, arrange(weight.constant)))
    if isinstance(weight, StoredWeight):
        undo = restore or functools.partial(_unpacked, arrange, weight.type.shape)
        weight.replace_by(lambda: undo(packed.numpy(copy=False)))
    return View.of_memory(packed.memory, TensorType(packed.dtype, packed.shape))


def weight_tensor(weight: Value, device: Device) -> Tensor:
    """A constant on the device, in its own layout."""
    tensor = weight.prepared(device, lambda: stored_on(device, weight.constant))
    if isinstance(weight, StoredWeight):
        weight.replace_by(functools.partial(tensor.numpy, copy=False))
    return tensor


def stored_on(device: Device, array: np.ndarray) -> Tensor:
    array = as_numpy(array) if device.in_host_memory else array
    can_share = device.in_host_memory and _extent(array)[0] % device.alignment == 0
    try:
        memory = device.adopt(wrap(array)) if can_share else device.upload(array)
    except Exception as error:
        blame(error, device.plugin_name, "copying to the device")
        raise
    return Tensor(array.shape, array.dtype, device, memory)


def _unpacked(arrange: Arrange, shape: tuple[int, ...], packed: np.ndarray) -> np.ndarray:
    """Arranging the numbers from 1 up shows where each element went. The padding gets 0."""
    positions = arrange(np.arange(1, math.prod(shape) + 1, dtype=np.uint32).reshape(shape)).view(np.uint32)
    elements = np.empty(math.prod(shape) + 1, packed.dtype)
    elements[positions] = packed
    return elements[1:].reshape(shape)


class StoredWeight(Value):
    __slots__ = ("_array", "_being_made", "_restore", "pending_uses", "preparations", "readers", "samples")

    def __init__(
        self, type: TensorType, array: np.ndarray | None, samples: bytes, preparations: dict[Hashable, Any]
    ) -> None:
        """One that comes from the model cache has no `array` if its kernels need only its preparations."""
        super().__init__(type, None, constant=array)
        self.is_constant = True
        self.samples = samples
        """Some of its elements, by which the store finds it."""
        self.preparations = preparations
        self.readers: set[Hashable] = set()
        """The keys of the preparations that read the original. None stands for any other reader."""
        self._being_made: Hashable = None
        self._restore: Callable[[], np.ndarray] | None = None
        self.pending_uses = 0
        """How many operands of the graph that is being prepared have yet to ask for this weight."""

    @property
    def constant(self) -> np.ndarray:
        self.readers.add(self._being_made)
        return self.array()

    @constant.setter
    def constant(self, array: np.ndarray | None) -> None:
        self._array = array

    @property
    def is_freed(self) -> bool:
        return self._array is None

    def array(self) -> np.ndarray:
        if (array := self._array) is not None:
            return array
        if self._restore is None:
            raise LookupError("the weight is there only in another layout")
        return self._restore()

    def prepared(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.preparations:
            outer, self._being_made = self._being_made, key
            try:
                self.preparations[key] = make()
            finally:
                self._being_made = outer
        return self.preparations[key]

    def replace_by(self, restore: Callable[[], np.ndarray]) -> None:
        self._restore = self._restore or restore
        self.pending_uses -= 1
        self.free_if_unused()

    def free_if_unused(self) -> None:
        if self.pending_uses <= 0 and self._restore is not None:
            self._array = None


class WeightStore:
    """Weights are known by their content, since each translation folds its own. One lasts while a graph uses it."""

    def __init__(self, file_weights: FileWeights) -> None:
        """`file_weights` are those that the reader keeps. The store takes over each one that a graph uses unchanged."""
        self._by_samples: weakref.WeakValueDictionary[Hashable, StoredWeight] = weakref.WeakValueDictionary()
        self._file_weights = file_weights

    @contextmanager
    def preparing(self, model_graph: Graph) -> Iterator[None]:
        """Replace the graph's weights by the store's, for the kernels that are created within."""
        uses = self._adopt(model_graph)
        for weight, count in uses.items():
            weight.pending_uses = count
        try:
            yield
        finally:
            for weight in uses:
                weight.pending_uses = 0
                weight.free_if_unused()

    def _adopt(self, model_graph: Graph) -> Counter[StoredWeight]:
        in_file = {_extent(kept): key for key, kept in self._file_weights.items() if isinstance(kept, np.ndarray)}
        adopted: dict[Value, StoredWeight] = {}
        uses: Counter[StoredWeight] = Counter()
        for node in (node for graph in model_graph.walk() for node in graph.nodes):
            for position, value in enumerate(node.inputs):
                if value.is_constant and value.type.nbytes >= _FEWEST_BYTES:
                    if value not in adopted:
                        adopted[value] = self._stored(value)
                        for array, place in _parts_of(value) if in_file else ():
                            if (key := in_file.pop(_extent(array), None)) is not None:
                                self._take_over(key, array, adopted[value], place)
                    node.inputs[position] = adopted[value]
                    uses[adopted[value]] += 1
        return uses

    def _stored(self, weight: Value) -> StoredWeight:
        if isinstance(weight, StoredWeight):
            self._by_samples.setdefault((weight.type, weight.samples), weight)
            return weight
        array = weight.constant
        samples = array.flat[:: array.size // _SAMPLES + 1].tobytes()
        key: Hashable = weight.type, samples
        while (stored := self._by_samples.get(key)) is not None:
            if _same_bits(stored.array(), array):
                stored.constant = array  # so that the new kernels need not restore it
                return stored
            key = key, hash(array.tobytes())  # sparse weights may agree in every sample
        stored = self._by_samples[key] = StoredWeight(weight.type, array, samples, {})
        return stored

    def _take_over(self, key: Hashable, view: np.ndarray, stored: StoredWeight, place: _Place) -> None:
        """`view` starts where the file's weight does and is as large. It shows all of it if it is dense."""
        kept, axes = self._file_weights[key], np.argsort(view.strides)[::-1]
        if isinstance(kept, np.ndarray) and kept.flags.c_contiguous and view.transpose(axes).flags.c_contiguous:
            shape, dtype = kept.shape, kept.dtype
            self._file_weights[key] = lambda: as_array(as_bytes(stored.array()[place].transpose(axes)), shape, dtype)


def _parts_of(weight: Value) -> list[tuple[np.ndarray, _Place]]:
    return weight.parts if isinstance(weight, JoinedConstant) else [(weight.constant, ())]


def _extent(array: np.ndarray) -> tuple[int, int]:
    return array.__array_interface__["data"][0], array.nbytes


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    bits = f"u{a.itemsize}"
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a.view(bits), b.view(bits))
