"""A session's state between calls."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from lite_core.backend.tensor import Tensor, copy_to, wrap
from lite_core.compile.growing.buffers import buffer_type, capacity_for
from lite_core.compile.growing.state import StateLayout
from lite_core.sizes import static
from lite_core.types import TensorType


def _in_use(buffer: Tensor, axis: int, rows: int) -> np.ndarray:
    return buffer.numpy(copy=False)[(slice(None),) * (1 + axis) + (slice(rows),)]


class HeldState:
    """Tensors in the order of a layout. None of them ever changes, apart from the spare rows of a buffer."""

    def __init__(self, layout: StateLayout, tensors: Sequence[Tensor]) -> None:
        self.layout, self.tensors = layout, tensors

    @classmethod
    def of(cls, named: Mapping[str, Tensor]) -> HeldState:
        return cls(StateLayout(tuple(named)), list(named.values()))

    def _buffers(self) -> list[tuple[tuple[str, ...], int, Tensor, int]]:
        """Each with its members' names, the axis along which they grow, and the number of rows in use."""
        rest = self.tensors[len(self.layout.dense) :]
        return [(*group, x, length.shape[0]) for group, x, length in zip(self.layout.groups, rest[::2], rest[1::2])]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {name: tensor.shape for name, tensor in zip(self.layout.dense, self.tensors)}
        for names, axis, buffer, rows in self._buffers():
            shapes |= dict.fromkeys(names, (*buffer.shape[1 : 1 + axis], rows, *buffer.shape[2 + axis :]))
        return shapes

    @functools.cached_property
    def _members(self) -> dict[str, np.ndarray]:
        """Views of the buffers on the host. A GPU's are downloaded once for all their members."""
        members: dict[str, np.ndarray] = {}
        for names, axis, buffer, rows in self._buffers():
            members.update(zip(names, _in_use(buffer, axis, rows)))
        return members

    def array(self, name: str) -> np.ndarray:
        """A copy of one state."""
        if name in self.layout.dense:
            return self.tensors[self.layout.dense.index(name)].numpy()
        return self._members[name].copy()

    def named(self) -> dict[str, Tensor]:
        return dict(zip(self.layout.dense, self.tensors)) | {name: wrap(x.copy()) for name, x in self._members.items()}

    def suits(self, layout: StateLayout) -> bool:
        """Whether it has all that the layout holds, and the members of each group have one shape."""
        shapes = self.shapes()
        if shapes.keys() != {*layout.dense, *(name for names, _ in layout.groups for name in names)}:
            return False
        return layout.can_hold(shapes)

    def laid_out(self, layout: StateLayout) -> HeldState:
        """The same state in a layout that it `suits`."""
        if layout is self.layout or layout == self.layout:
            return self
        named = self.named()
        tensors = [named[name] for name in layout.dense]
        for names, axis in layout.groups:
            first = named[names[0]]
            rows = first.shape[axis]
            kind = buffer_type(TensorType(first.dtype, first.shape), len(names), axis, rows and capacity_for(rows))
            buffer = Tensor.empty([static(size) for size in kind.shape], kind.dtype)
            for member, name in zip(_in_use(buffer, axis, rows), names):
                member[...] = named[name].numpy(copy=False)
            tensors += buffer, wrap(np.empty((rows, 0), np.bool_))
        return HeldState(layout, tensors)

    def copy(self) -> HeldState:
        """Only the buffers need memory of their own."""
        tensors = list(self.tensors)
        for i in range(len(self.layout.dense), len(tensors), 2):
            tensors[i] = copy_to(tensors[i], tensors[i].device)
        return HeldState(self.layout, tensors)
