"""ONNX Runtime's exception classes, and errors that are instances both of those and of Lite's."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lite_core import InputError, LiteError, ShapeError, TargetError, UnsupportedError

EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"


class StatusError(Exception):
    """The base of the classes that stand for ONNX Runtime's status codes."""

    status = ""


class Fail(StatusError):
    status = "1 : FAIL"


class InvalidArgument(StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(StatusError):
    status = "3 : NO_SUCHFILE"


class NoModel(StatusError):
    status = "4 : NO_MODEL"


class EngineError(StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(StatusError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(StatusError):
    status = "8 : MODEL_LOADED"


class NotImplemented(StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(StatusError):
    status = "11 : EP_FAIL"


class ModelLoadCanceled(StatusError):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(StatusError):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(StatusError):
    status = "14 : NOT_FOUND"


class DeviceReset(StatusError):
    status = "15 : DEVICE_RESET"


BY_NAME = {kind.__name__: kind for kind in StatusError.__subclasses__()}


class _Combined(LiteError):
    kinds: tuple[type[Exception], ...]

    def __reduce__(self) -> tuple[object, ...]:
        """The class has no name to be found by, and errors are pickled on their way out of worker processes."""
        return _instance, (self.kinds, *self.args)


def error(kind: type[LiteError], message: str, *theirs: type[Exception]) -> LiteError:
    """An instance of Lite's `kind` and of each of `theirs`, with the prefix that ONNX Runtime gives the first."""
    if issubclass(theirs[0], StatusError) and not message.startswith("[ONNXRuntimeError]"):
        message = f"[ONNXRuntimeError] : {theirs[0].status} : {message}"
    return _instance((*theirs, kind), message)


def misuse(message: str, *theirs: type[Exception]) -> LiteError:
    """An `InputError`, for a mistake that ONNX Runtime reports as `theirs`, or else as a `RuntimeError`."""
    return error(InputError, message, *theirs or (RuntimeError,))


def refusal(message: str) -> LiteError:
    return error(UnsupportedError, message, NotImplemented, RuntimeError)


def translated(cause: LiteError, *theirs: type[Exception]) -> LiteError:
    """By default, as `run` raises it. Where the class depends on the operator that notices, it is of each."""
    if isinstance(cause, _Combined):
        return error(_lite_class(cause), str(cause), *theirs) if theirs else cause
    usual: dict[type[LiteError], tuple[type[Exception], ...]] = {
        ShapeError: (Fail, InvalidArgument, RuntimeException),
        InputError: (InvalidArgument,),
        UnsupportedError: (NotImplemented, InvalidGraph, Fail),
        TargetError: (EPFail, Fail),
        LiteError: (Fail, RuntimeException),
    }
    theirs = theirs or next(classes for kind, classes in usual.items() if isinstance(cause, kind))
    return error(type(cause), str(cause), *theirs)


@contextmanager
def raising(*theirs: type[Exception]) -> Iterator[None]:
    """Lite's errors leave the block as instances of `theirs` too."""
    try:
        yield
    except LiteError as cause:
        raise translated(cause, *theirs) from None


def _lite_class(combined: _Combined) -> type[LiteError]:
    return next(kind for kind in combined.kinds if issubclass(kind, LiteError))


def _instance(kinds: tuple[type, ...], *arguments: object) -> LiteError:
    # After `import lite_onnx as onnxruntime`, an `except` may still name a class that the real package supplied.
    extension = sys.modules.get(EXTENSION)
    originals: list[type] = [getattr(extension, x.__name__, x) for x in kinds if issubclass(x, StatusError)]
    return _combined(kinds, tuple(original for original in originals if original not in kinds))(*arguments)


@functools.cache
def _combined(kinds: tuple[type, ...], originals: tuple[type, ...]) -> type[LiteError]:
    bases: list[type] = [_Combined, *kinds, *originals]
    needed = tuple(base for base in bases if not any(other is not base and issubclass(other, base) for other in bases))
    return type(kinds[0].__name__, needed, {"kinds": kinds, "__module__": kinds[0].__module__})
