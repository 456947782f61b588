"""What kernels and programs need of a GPU. `gpu.py` provides it; nothing else in the planning touches CUDA."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lite_core.backend import Device, DeviceOptions
from lite_cuda.source import Source


@attrs.frozen
class Chip:
    name: str
    capability: int
    """Such as 75 or 90."""
    multiprocessors: int
    shared_bytes: int
    """The most that one block may have."""

    @property
    def has_tf32(self) -> bool:
        return self.capability >= 80


@attrs.define(eq=False, weakref_slot=True)
class Memory:
    address: int
    nbytes: int
    owner: object
    """Keeps the bytes allocated."""
    is_external: bool = False
    """Another library has it too, and may use it on a stream of its own."""


@attrs.frozen
class KernelNode:
    """One kernel in a graph. Its only parameter is the address of its arguments."""

    source: Source
    blocks: int
    arguments: int


class CudaDevice(Device):
    in_host_memory = False
    is_reentrant = False
    alignment = 256

    def __init__(self, chip: Chip, options: DeviceOptions) -> None:
        super().__init__("cuda", chip.name, options.precision)
        self.chip = chip
        self.keep_float32 = options.keep_float32

    def load_kernels(self, sources: Sequence[Source]) -> object:
        """Start to compile and load these kernels, in this order. They stay loaded while the result is kept."""
        raise NotImplementedError

    def graph(self, nodes: Sequence[KernelNode]) -> Callable[[], None]:
        """A function that enqueues the calls."""
        raise NotImplementedError

    def graph_in_background(self, nodes: Sequence[KernelNode]) -> Callable[[], None]:
        """The same, for calls that may never be needed. It returns at once."""
        raise NotImplementedError

    def seconds(self, enqueue: Callable[[], None]) -> float:
        """How long some work takes, by the GPU's timer."""
        raise NotImplementedError

    def fault_flag(self) -> tuple[Memory, np.ndarray]:
        """One int32, which kernels write and the host reads in place."""
        raise NotImplementedError

    def release_external(self, memories: Sequence[Memory]) -> None:
        """Let other libraries have this memory back, after work on it was enqueued."""
        self.synchronize()
