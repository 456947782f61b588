"""Compiling other plugins' C with the system's compiler, through the disk cache, and loading libraries."""

from __future__ import annotations

import ctypes
import logging
import os
import subprocess
import tempfile
import time
from importlib import resources
from pathlib import Path

from lite_core import PluginError
from lite_core.toolkit.chain import Snippet
from lite_core.toolkit.disk_cache import DiskCache
from lite_core.toolkit.native import compile_error, read_code
from lite_cpu.system import c_compiler, loadable

_log = logging.getLogger("lite_core.cpu")
_INCLUDE = resources.files("lite_cpu") / "include"
# The two -fno options change no result. Without them, few loops with a comparison or a square root are vectorised.
_OPTIONS = ["-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", f"-I{_INCLUDE}"]
_libraries: dict[tuple[str, tuple[str, ...]], ctypes.CDLL] = {}


def library_of(code: str | os.PathLike[str], name: str) -> ctypes.CDLL:
    """`code` is C source, or the path of a C file or of a library."""
    if isinstance(code, str):
        return _compiled(code, name)
    if Path(code).suffix == ".c":
        return _compiled(str(read_code(code, ".c")), name, f"-I{Path(code).absolute().parent}")
    return _library(Path(code).absolute(), name)


def snippet_library(snippet: Snippet) -> ctypes.CDLL:
    call = snippet.call(["x[i]", "y[i]", "z[i]"][: snippet.operands])
    template = resources.files("lite_cpu").joinpath("snippet.c").read_text("utf-8")
    source = template.replace("SNIPPET_CALL", call).replace('#include "snippet.h"', snippet.definition("static inline"))
    return _compiled(source, "snippet")


def _compiled(source: str, name: str, *options: str) -> ctypes.CDLL:
    """One library for each source, so that its functions share their static data."""
    if (library := _libraries.get((source, options))) is None:
        library = _libraries.setdefault((source, options), _compile(source, name, options))
    return library


def _compile(source: str, name: str, options: tuple[str, ...]) -> ctypes.CDLL:
    command = [*c_compiler(), *_OPTIONS, *options, "-xc", "-"]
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
        return _library(loadable(path), name)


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
