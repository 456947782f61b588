"""Other plugins' kernels: loading them from source, from a binary or from CuPy."""

from __future__ import annotations

import functools
import os
import re
from ctypes import byref, c_int, c_size_t, c_void_p

import cupy

from lite_core import PluginError, TargetError
from lite_core.toolkit.native import compile_error, read_code
from lite_cuda.compiler import Compiler
from lite_cuda.device import Chip, Function
from lite_cuda.discovery import driver, driver_version
from lite_cuda.primary_context import PrimaryContext, call_driver

_MOST_THREADS, _STATIC_SHARED, _MOST_DYNAMIC_SHARED = 0, 1, 8  # CUfunction_attribute
_KEPT_MODULES = 64
_PTX = re.compile(r"^\s*\.version\s+\d", re.MULTILINE)


def load_function(code: object, name: str, context: PrimaryContext, compiler: Compiler, chip: Chip) -> Function:
    """The GPU's context must be current."""
    if isinstance(code, os.PathLike):
        code = read_code(code, ".cu")
    owner: object
    if isinstance(code, str | bytes):
        binary = _binary(code, name, compiler)
        try:
            module = owner = _module(context, binary)
        except TargetError as error:
            raise PluginError(f"the binary of {name} did not load: {error}") from None
        handle = c_void_p()
        if driver().cuModuleGetFunction(byref(handle), module.handle, name.encode()):
            raise PluginError(f'the code has no kernel {name}. Is it declared extern "C" __global__?')
    elif isinstance(code, cupy.RawKernel | cupy.RawModule):
        try:
            owner = kernel = (code.get_function(name) if isinstance(code, cupy.RawModule) else code).kernel
        except (cupy.cuda.compiler.CompileException, cupy.cuda.driver.CUDADriverError) as error:
            raise compile_error(name, error) from None
        handle = c_void_p(kernel.ptr)
    else:
        raise PluginError(f"on cuda, {name} must be source, PTX, a cubin, or CuPy's RawKernel, not {code!r}")
    shared_bytes = chip.shared_bytes - _attribute(handle, _STATIC_SHARED)
    call_driver("cuFuncSetAttribute", handle, _MOST_DYNAMIC_SHARED, shared_bytes)
    most_threads = _attribute(handle, _MOST_THREADS)
    return Function(name, handle.value or 0, _parameter_bytes(handle), most_threads, shared_bytes, owner)


class _Module:
    def __init__(self, context: PrimaryContext, binary: bytes) -> None:
        self.handle = c_void_p()
        call_driver("cuModuleLoadData", byref(self.handle), binary)
        context.destroy_with(self, driver().cuModuleUnload, self.handle)


_module = functools.lru_cache(_KEPT_MODULES)(_Module)  # the kernels of one source share its __device__ variables


@functools.lru_cache(_KEPT_MODULES)
def _binary(code: str | bytes, name: str, compiler: Compiler) -> bytes:
    if isinstance(code, bytes):
        return code
    return code.encode() if _PTX.search(code) else compiler.plugin_binary(name, code)


def _attribute(function: c_void_p, which: int) -> int:
    value = c_int()
    call_driver("cuFuncGetAttribute", byref(value), which, function)
    return value.value


def _parameter_bytes(function: c_void_p) -> tuple[int, ...] | None:
    if driver_version() < 12040:
        return None
    found: list[int] = []
    offset, size = c_size_t(), c_size_t()
    while not driver().cuFuncGetParamInfo(function, c_size_t(len(found)), byref(offset), byref(size)):
        found.append(size.value)
    return tuple(found)
