"""Other plugins' native functions: finding their addresses, and compiling those that come as C."""

from __future__ import annotations

import ctypes
import functools
import logging
import os
import shlex
import subprocess
import tempfile
import time
from _ctypes import CFuncPtr
from importlib import resources
from pathlib import Path

import attrs

from lite_core import PluginError
from lite_core.toolkit.chain import Snippet
from lite_core.toolkit.disk_cache import DiskCache
from lite_core.toolkit.native import compile_error, read_code

_log = logging.getLogger("lite_core.cpu")
_INCLUDE = resources.files("lite_cpu") / "include"
# The two -fno options change no result. Without them, few loops with a comparison or a square root are vectorised.
_OPTIONS = ["-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", "-fPIC", f"-I{_INCLUDE}"]
_libraries: dict[tuple[str, tuple[str, ...]], ctypes.CDLL] = {}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@attrs.frozen(eq=False)
class Function:
    name: str
    address: int
    owner: object
    """Keeps the code loaded."""


def load_function(code: object, name: str) -> Function:
    if isinstance(code, str):
        code = _compiled(code, name)
    elif isinstance(code, os.PathLike) and Path(code).suffix == ".c":
        code = _compiled(str(read_code(code, ".c")), name, f"-I{Path(code).absolute().parent}")
    elif isinstance(code, os.PathLike):
        code = _library(Path(code).absolute(), name)
    if isinstance(code, ctypes.CDLL):
        try:
            code = code[name]
        except AttributeError:
            raise PluginError(f"the code has no function {name}. Is it marked with LITE_EXPORT?") from None
    address = _address(code)
    if not isinstance(address, int) or not 0 < address < 2**63:
        kinds = "C source, a library, or a pointer from ctypes, cffi, Numba's cfunc or a capsule"
        raise PluginError(f"on cpu, {name} must be {kinds}, not {code!r}")
    return Function(name, address, code)


@functools.cache
def snippet_function(snippet: Snippet) -> Function:
    """The snippet as a `LiteElementwise`. It stays loaded, since chains hold only its address."""
    if not isinstance(snippet.code, str):
        return load_function(snippet.code, snippet.name)
    call = snippet.call(["x[i]", "y[i]", "z[i]"][: snippet.operands])
    template = resources.files("lite_cpu").joinpath("snippet.c").read_text()
    source = template.replace("SNIPPET_CALL", call).replace('#include "snippet.h"', snippet.definition("static inline"))
    return load_function(_compiled(source, "snippet"), "run_snippet")


def _address(code: object) -> object:
    if isinstance(code, CFuncPtr | ctypes.c_void_p):
        return ctypes.cast(code, ctypes.c_void_p).value
    if type(code).__name__ == "PyCapsule":
        return _capsule_pointer(code, _capsule_name(code))
    if type(code).__module__ == "_cffi_backend":
        import cffi

        return int(cffi.FFI().cast("uintptr_t", code)) if isinstance(code, cffi.FFI.CData) else None
    return getattr(code, "address", code)  # Numba's cfunc has that attribute


def _compiled(source: str, name: str, *options: str) -> ctypes.CDLL:
    """One library for each source, so that its functions share their static data."""
    if (library := _libraries.get((source, options))) is None:
        library = _libraries.setdefault((source, options), _compile(source, name, options))
    return library


def _compile(source: str, name: str, options: tuple[str, ...]) -> ctypes.CDLL:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_OPTIONS, *options, "-xc", "-"]
    # The preprocessor's output has the headers, and macros for the compiler's version and this processor's features.
    key, cache = f"{command}\n{_run_compiler([*command, '-E', '-dD'], source, name)}", DiskCache("cpu")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "function.so")
        if (binary := cache.get(key)) is not None:
            path.write_bytes(binary)
        else:
            started = time.perf_counter()
            _run_compiler([*command, "-shared", "-lm", "-o", str(path)], source, name)
            _log.info("compiled %s in %.2f s", name, time.perf_counter() - started)
            cache.put(key, path.read_bytes())
        return _library(path, name)


def _run_compiler(command: list[str], source: str, name: str) -> str:
    try:
        done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        advice = "Install a C compiler, or name one in the environment variable CC."
        raise PluginError(f"{name} is C source, but {command[0]} did not start: {error.strerror}. {advice}") from None
    if done.returncode:
        raise compile_error(name, done.stderr)
    return done.stdout


def _library(path: Path, name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise PluginError(f"the library of {name} did not load: {error}") from None
