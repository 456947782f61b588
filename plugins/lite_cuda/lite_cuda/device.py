"""The interface that kernels and programs need of a GPU. `gpu.py` implements it, so planning works without CUDA."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from lite_core.backend import Device, DeviceOptions
from lite_core.sizes import Dim
from lite_cuda.source import Source


@attrs.frozen
class Chip:
    name: str
    capability: int
    """The compute capability times ten, such as 75 or 90."""
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one block may have."""

    @property
    def has_tf32(self) -> bool:
        return self.capability >= 80

    @property
    def has_bfloat16(self) -> bool:
        return self.capability >= 80


@attrs.define(eq=False, weakref_slot=True, on_setattr=attrs.setters.NO_OP)
class Memory:
    address: int
    nbytes: int
    owner: object
    """Keeps the bytes allocated."""
    is_external: bool = False
    """Whether it was imported or exported through DLPack, so that another library may use it on another stream."""


class TensorMap(NamedTuple):
    """A TMA descriptor for boxes of `box_rows` rows of 128 bytes, in any matrix with `pitch` elements to a row."""

    base: int
    """The address that the kernel's offsets start from."""
    element: str
    """FLOAT16, BFLOAT16, FLOAT32, or TF32, which is float32 that is rounded as it is loaded."""
    pitch: int
    box_rows: int


class ImageMap(NamedTuple):
    """A TMA descriptor in im2col mode: it loads 128 bytes of channels at one tap of `pixels` windows in a row."""

    element: str
    address: int
    channels: int
    width: int
    height: int
    batch: int
    left: int
    top: int
    """Where the first window starts."""
    right: int
    bottom: int
    """Where the last window starts, counted from the last pixel."""
    stride_x: int
    stride_y: int
    pixels: int


@attrs.frozen
class KernelNode:
    """A kernel node of a CUDA graph. Its parameters are the address of its `Args` in the table, and any tensor maps."""

    source: Source
    blocks: int
    arguments: int
    tensor_maps: tuple[TensorMap, ...] = ()
    rows: int = 1
    """The grid's second axis. Each row does one of a batch of launches, whose `Args` follow each other."""


@attrs.frozen(eq=False)
class Function:
    """Another plugin's kernel, loaded."""

    name: str
    handle: int
    parameter_bytes: tuple[int, ...] | None
    """The size of each parameter, if the driver can tell."""
    most_threads: int
    most_shared_bytes: int
    owner: object
    """Keeps the code loaded."""


@attrs.define(eq=False)
class PluginNode:
    """A node for another plugin's kernel, which knows nothing of the argument table or of dependent launch.

    So it starts only when the kernel before it has ended, and a graph updates it whenever `values` has changed.
    """

    function: Function
    when: Dim = 1
    """0 for the shapes whose graphs leave it out."""
    values: bytes = b""
    """Words of eight bytes: three for the grid, three for the block, the shared bytes, and then each argument."""


GraphNode = KernelNode | PluginNode


class CudaDevice(Device):
    in_host_memory = False
    is_reentrant = False
    alignment = 256

    def __init__(self, chip: Chip, options: DeviceOptions) -> None:
        super().__init__("cuda", chip.name, options.precision)
        self.chip = chip
        self.keep_float32 = options.keep_float32

    @functools.cached_property
    def map_base(self) -> Memory:
        """Where the tensor maps of a kernel without weights start. CUDA may need this much behind a map's start."""
        return self.allocate(128 << 10)

    def address_range(self, memory: Memory) -> tuple[int, int]:
        return memory.address, memory.address + memory.nbytes

    def sender(self, memory: Memory, array: np.ndarray) -> Callable[[], None]:
        """A quicker `write` of what a small array of ordinary memory holds at the time of each call."""
        return functools.partial(self.write, memory, array)

    def function(self, code: object, name: str) -> Function:
        """A plugin's kernel, for `commands.call`. `code` is source, PTX, a cubin, or a kernel or module of CuPy's."""
        raise NotImplementedError

    def load_kernels(self, sources: Sequence[Source]) -> object:
        """Start to compile and load these kernels, in this order. They stay loaded as long as the result is kept."""
        raise NotImplementedError

    def image_map(self, image: ImageMap) -> bytes:
        """The 128 bytes that a kernel reads as this tensor map."""
        raise NotImplementedError

    def graph(self, nodes: Sequence[GraphNode]) -> Callable[[], None]:
        """Build a CUDA graph that runs the nodes in order, and return a function that launches it."""
        raise NotImplementedError

    def graph_in_background(self, nodes: Sequence[GraphNode]) -> Callable[[], None]:
        """Like `graph`, for a graph that may never be needed. It returns without waiting for the build."""
        raise NotImplementedError

    def seconds(self, enqueue: Callable[[], None]) -> float:
        """How long some work takes, by the GPU's timer."""
        raise NotImplementedError

    def fault_flag(self) -> tuple[Memory, np.ndarray]:
        """One int32 in pinned memory, where kernels report a bad index and the host reads it without a copy."""
        raise NotImplementedError

    def release_external(self, memories: Sequence[Memory]) -> None:
        """Make it safe for other libraries to reuse this memory, on which work has just been enqueued."""
        self.synchronize()
