"""Outputs that the caller owns: checking them, and filling those that no segment has written."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lite_core.backend.tensor import Tensor, TensorArray, moved_to, wrap
from lite_core.blame import blame
from lite_core.errors import InputError

Buffer = Tensor | np.ndarray
Buffers = Mapping[int, Tensor]
"""Tensors that a plan may write its outputs to, by position."""


class OutputBuffers:
    """The caller's buffers for one call. `given` has a name for messages and a buffer, by the output's position."""

    def __init__(self, given: Mapping[int, tuple[str, Buffer]], inputs: Sequence[Tensor | TensorArray]) -> None:
        self._given = given
        dense = {i: tensor for i, named in given.items() if (tensor := _as_dense_tensor(*named)) is not None}
        ranges = sorted([(_address_range(x), i) for i, x in dense.items() if 0 not in x.shape])
        clashes = [(i, j) for ((_, end), i), ((start, _), j) in itertools.pairwise(ranges) if start < end]
        clashes += [(i, j) for i in given.keys() - dense for j in given if i != j and _share(given[i][1], given[j][1])]
        if clashes:
            raise InputError(" and ".join(given[i][0] for i in sorted(clashes[0])) + " share memory")
        for x in inputs:
            if isinstance(x, Tensor):
                start, end = _address_range(x)
                first = bisect.bisect_right(ranges, start, key=lambda entry: entry[0][1])
                for _, i in ranges[first : bisect.bisect_left(ranges, end, key=lambda entry: entry[0][0])]:
                    dense.pop(i, None)
        self.direct = dense
        """The buffers that may be written while the model runs: they are dense, aligned and overlap no input."""

    def fill(self, results: list[Any]) -> None:
        """Put the caller's buffers in place of the results, with a copy of each that is not there yet."""
        for i, (name, buffer) in self._given.items():
            if not fits(results[i], buffer):
                result, room = (f"{x.dtype}{list(x.shape)}" for x in (results[i], buffer))
                raise InputError(f"the result is {result}, so it cannot go in {name}, which is {room}")
        for i, (_, buffer) in self._given.items():
            if i not in self.direct and isinstance(buffer, np.ndarray):
                buffer[...] = results[i].numpy(copy=False)
            elif isinstance(buffer, Tensor):
                if i not in self.direct:
                    copy_into(buffer, results[i])
                buffer.lod = results[i].lod
            results[i] = buffer


def download(results: list[Tensor], count: int | None = None) -> None:
    """Replace the first `count` results, or all, by tensors on the host."""
    results[:count] = [x if x.device.in_host_memory else wrap(x.numpy()) for x in results[:count]]


def fits(result: Tensor, buffer: Buffer) -> bool:
    return result.shape == buffer.shape and result.dtype == buffer.dtype


def copy_into(destination: Tensor, source: Tensor) -> None:
    device = destination.device
    try:
        if device.in_host_memory or source.device.in_host_memory:
            device.write(destination.memory, source.numpy(copy=False))
        else:
            device.copy(destination.memory, moved_to(source, device).memory, source.nbytes)
    except Exception as error:
        blame(error, device.plugin_name, "copying to the device")
        raise


def _address_range(tensor: Tensor) -> tuple[int, int]:
    try:
        return tensor.device.address_range(tensor.memory)
    except Exception as error:
        blame(error, tensor.device.plugin_name, "address_range")
        raise


def _as_dense_tensor(name: str, buffer: Buffer) -> Tensor | None:
    """None for an array that kernels cannot address."""
    if not isinstance(buffer, Tensor) and type(buffer) not in (np.ndarray, np.memmap):
        raise InputError(f"{name} must be a lite.Tensor or a NumPy array, not {type(buffer).__name__}")
    array = buffer.memory if isinstance(buffer, Tensor) else buffer
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise InputError(f"{name} is read-only")
    if isinstance(buffer, Tensor):
        return buffer
    return wrap(buffer) if buffer.flags.carray and buffer.dtype.kind in "biuf" else None


def _share(array: Buffer, other: Buffer) -> bool:
    return (isinstance(other, np.ndarray) or other.device.in_host_memory) and np.shares_memory(array, other)
