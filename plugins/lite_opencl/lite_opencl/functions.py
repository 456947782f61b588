"""Other plugins' kernels: building them, and checking a launch's arguments against them."""

from __future__ import annotations

import os
from typing import cast

import pyopencl as cl

from lite_core import PluginError
from lite_core.toolkit.native import compile_error, read_code
from lite_opencl.compiler import Compiler
from lite_opencl.launches import BUFFER, LOCAL, SCALAR_TYPES, Function

_POINTERS: dict[object, str] = {
    cl.kernel_arg_address_qualifier.GLOBAL: BUFFER,
    cl.kernel_arg_address_qualifier.CONSTANT: BUFFER,
    cl.kernel_arg_address_qualifier.LOCAL: LOCAL,
}


def load_function(code: object, name: str, compiler: Compiler) -> Function:
    label = name
    if isinstance(code, os.PathLike):  # NVIDIA's compiler ignores a #line, and would count it as a line
        label, code = f"{name} in {os.path.basename(code)}", read_code(code, ".cl", marked=False)
    if isinstance(code, str | bytes):
        try:
            program = compiler.plugin_program(code)
        except cl.Error as error:
            raise compile_error(label, error) from None
    elif isinstance(code, cl.Program | cl.Kernel):
        program = cast("cl.Program", code.program) if isinstance(code, cl.Kernel) else code
        if program.get_info(cl.program_info.CONTEXT) != compiler.context:
            raise PluginError(f"the program of {name} was built for another context than device.queue.context")
    else:
        raise PluginError(f"on opencl, {name} must be source, a binary, or pyopencl's Program, not {code!r}")
    try:
        kernel = cl.Kernel(program, name)
    except cl.Error as error:
        raise PluginError(f"the code has no built kernel {name}: {error}") from None
    [device] = compiler.context.devices
    most_threads = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    shared_bytes = device.local_mem_size - kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
    parameters = tuple(_parameter(kernel, position) for position in range(kernel.num_args))
    return Function(name, program, parameters, most_threads, shared_bytes)


def _parameter(kernel: cl.Kernel, position: int) -> str | None:
    try:
        space = kernel.get_arg_info(position, cl.kernel_arg_info.ADDRESS_QUALIFIER)
        kind = str(kernel.get_arg_info(position, cl.kernel_arg_info.TYPE_NAME))
    except cl.Error:  # a driver need not keep this in a binary
        return None
    signed = kind.removeprefix("unsigned ").removeprefix("u")
    return _POINTERS.get(space, signed if signed in SCALAR_TYPES.values() else None)
