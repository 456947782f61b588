"""Errors that are instances both of Lite's classes and of the built-in ones that Paddle raises.

Paddle's class often depends on which operator notices the mistake, so some of these have several.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import lite_core as lite


class ClientError(lite.InputError, RuntimeError, ValueError):
    """A call out of order, or with a name or value that does not fit."""


class ArgumentTypeError(ClientError, TypeError):
    pass


class InputError(ClientError, IndexError):
    """What a run finds wrong with the inputs, which includes an index out of range."""


class ShapeError(lite.ShapeError, RuntimeError, ValueError, IndexError):
    pass


class ModelError(lite.ModelError, RuntimeError, ValueError):
    pass


class FileError(ModelError):
    """A file is missing or damaged, so that no engine could load the model."""


class NoModelError(FileError, lite.InputError):
    pass


class UnsupportedError(lite.UnsupportedError, NotImplementedError):
    pass


class TargetError(lite.TargetError, RuntimeError, ValueError, OSError):
    pass


class LimitError(lite.LimitError, MemoryError):
    pass


_BY_LITE_CLASS: dict[type[Exception], type[lite.LiteError]] = {
    lite.InputError: InputError,
    lite.ShapeError: ShapeError,
    lite.ModelError: ModelError,
    lite.UnsupportedError: UnsupportedError,
    lite.TargetError: TargetError,
    lite.LimitError: LimitError,
}
_BY_PADDLE_CLASS: dict[type[Exception], type[lite.LiteError]] = {
    ValueError: InputError,
    IndexError: InputError,
    RuntimeError: ClientError,
    TypeError: ArgumentTypeError,
    NotImplementedError: UnsupportedError,
    OSError: TargetError,
    MemoryError: LimitError,
}


@contextmanager
def as_both() -> Iterator[None]:
    """Lite's errors leave the block as instances of Paddle's classes too."""
    try:
        yield
    except lite.LiteError as error:
        if kind := _BY_LITE_CLASS.get(type(error)):
            raise kind(*error.args).with_traceback(error.__traceback__) from error.__cause__
        raise


@contextmanager
def from_paddle() -> Iterator[None]:
    """The real Paddle's errors leave the block as instances of Lite's classes too."""
    try:
        yield
    except Exception as error:
        lite.raise_if_from_signal(error)
        if kind := _BY_PADDLE_CLASS.get(type(error)):
            raise kind(str(error)) from error
        raise


def require_type(value: object, kind: type | tuple[type, ...], expected: str) -> None:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"expected {expected}, not {type(value).__name__}")
