"""A device, its queue and its memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
import pyopencl as cl

from lite_core import InputError, limits
from lite_core.backend import Device, DeviceOptions, DeviceTensor
from lite_opencl import driver
from lite_opencl.commands import OpenCLCommands
from lite_opencl.compiler import compiler_for
from lite_opencl.functions import load_function
from lite_opencl.launches import Function
from lite_opencl.memory import BufferPool, Memory
from lite_opencl.program import OpenCLProgram
from lite_opencl.tiles import MOST_LOCAL_BYTES
from lite_opencl.tuning import LARGEST_GROUP, Tuning

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def _calls_the_driver(
    method: Callable[Concatenate[OpenCLDevice, _P], _Result],
) -> Callable[Concatenate[OpenCLDevice, _P], _Result]:
    @functools.wraps(method)
    def checked(self: OpenCLDevice, /, *arguments: _P.args, **options: _P.kwargs) -> _Result:
        driver.check_process()
        try:
            return method(self, *arguments, **options)
        except cl.Error as error:
            raise driver.explained(error, self.name) from None

    return checked


class OpenCLDevice(Device):
    """Kernels and writes share one in-order queue.

    Reads have a queue of their own and wait only for the last write to their buffer, not for later work.
    """

    in_host_memory = False
    is_reentrant = False  # a recorded program owns its kernels' arguments
    alignment = 256

    def __init__(self, device: cl.Device, options: DeviceOptions) -> None:
        super().__init__("opencl", driver.describe(device), options.precision)
        self.keep_float32 = options.keep_float32
        self._connect(device)
        self.keeps_denormals = bool(device.single_fp_config & cl.device_fp_config.DENORM)
        has_room = device.local_mem_size >= MOST_LOCAL_BYTES and self.compiler.largest_group == LARGEST_GROUP
        is_on_chip = device.local_mem_type == cl.device_local_mem_type.LOCAL and not driver.is_cpu(device)
        self.tuning = Tuning(
            device.max_compute_units, driver.is_cpu(device), has_room and is_on_chip, device.local_mem_size
        )

    @_calls_the_driver
    def _connect(self, device: cl.Device) -> None:
        self.compiler = compiler_for(device)
        self.queue = cl.CommandQueue(self.compiler.context)
        self._reading_queue = cl.CommandQueue(self.compiler.context)
        self._pool = BufferPool(self.compiler.context, device)

    def buffer(self, tensor: DeviceTensor) -> cl.Buffer:
        """The buffer that starts with one of this device's tensors, for work on `queue`."""
        if tensor.device is not self:
            raise InputError(f"{tensor!r} is not in this context")
        tensor.memory.is_external = True
        return tensor.memory.block.buffer

    @_calls_the_driver
    def allocate(self, nbytes: int) -> Memory:
        limits.check_memory(nbytes)
        return self._pool.take(nbytes)

    def empty_cache(self) -> None:
        self._pool.clear()

    @_calls_the_driver
    def upload(self, array: np.ndarray) -> Memory:
        limits.check_memory(array.nbytes)
        memory = self._pool.exact(array.nbytes)
        self.write(memory, np.ascontiguousarray(array))
        if memory.written is not None:
            memory.written.wait()  # until then PyOpenCL's event keeps the array alive
        return memory

    def adopt(self, tensor: DeviceTensor) -> Memory:
        memory = self.allocate(tensor.nbytes)
        self.write(memory, tensor.numpy(copy=False))
        return memory

    @_calls_the_driver
    def write(self, memory: Memory, array: np.ndarray) -> None:
        if array.nbytes:
            memory.written = cl.enqueue_copy(self.queue, memory.block.buffer, array, is_blocking=True)

    @_calls_the_driver
    def read(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        if array.nbytes:
            if memory.is_external:
                memory.written = cl.enqueue_marker(self.queue)
            self.queue.flush()
            last_write = [] if memory.written is None else [memory.written]
            cl.enqueue_copy(self._reading_queue, array, memory.block.buffer, wait_for=last_write, is_blocking=True)
        return array

    @_calls_the_driver
    def copy(self, destination: Memory, source: Memory, nbytes: int) -> None:
        if nbytes and destination is not source:
            buffers = destination.block.buffer, source.block.buffer
            destination.written = cl.enqueue_copy(self.queue, *buffers, byte_count=nbytes)

    @_calls_the_driver
    def synchronize(self) -> None:
        self.queue.finish()

    @_calls_the_driver
    def function(self, code: object, name: str) -> Function:
        """A plugin's kernel, for `commands.call`. `code` is source, a binary, or a program or kernel of pyopencl's."""
        return load_function(code, name, self.compiler)

    @_calls_the_driver
    def commands(self) -> OpenCLCommands:
        return OpenCLCommands(self, self.tuning, self._program)

    @_calls_the_driver
    def _program(self, commands: OpenCLCommands) -> OpenCLProgram:
        return OpenCLProgram(commands, self.compiler, self.queue)
