"""The calls that were made on a config. Its getters read them, and a fallback repeats them on the real one."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from lite_paddle.clients.errors import ArgumentTypeError

_Parameters = ParamSpec("_Parameters")
_Owner = TypeVar("_Owner", bound="Recorded")


class Call(NamedTuple):
    path: str
    """The method's name. One of another object follows the name of the method that gives it, and a dot."""
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Recorded:
    _prefix = ""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls

    def _record(self, name: str, /, *arguments: object, **options: object) -> None:
        self._calls.append(Call(self._prefix + name, *copy.deepcopy((arguments, options))))

    def _latest(self, *names: str) -> Call | None:
        return next((call for call in reversed(self._calls) if call.path in names), None)


def recorded(
    method: Callable[Concatenate[_Owner, _Parameters], None],
) -> Callable[Concatenate[_Owner, _Parameters], None]:
    """Keep each call of the method that succeeds."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def record(self: _Owner, /, *arguments: _Parameters.args, **options: _Parameters.kwargs) -> None:
        try:
            signature.bind(self, *arguments, **options)
        except TypeError as error:
            raise ArgumentTypeError(f"{method.__name__}: {error}") from None
        method(self, *arguments, **options)
        self._record(method.__name__, *arguments, **options)

    return record


class Hint:
    """A method that only tunes Paddle's own engine. Its calls are kept, and have no effect on Lite."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Recorded | None, owner: type) -> Callable[..., None]:
        def hint(self: Recorded, /, *arguments: object, **options: object) -> None:
            self._record(name, *arguments, **options)

        name = hint.__name__ = self._name
        return hint.__get__(instance, owner)


def was_called(*names: str) -> Callable[[Recorded], bool]:
    """A getter for what any of these methods turns on."""
    return lambda self: self._latest(*names) is not None


def last_argument(name: str, *, implied: object, unset: object) -> Callable[[Recorded], Any]:
    """A getter for a setter's one argument. It is `implied` if the call left it out, and `unset` without a call."""

    def getter(self: Recorded) -> object:
        call = self._latest(name)
        return type(unset)(*[*call.arguments, *call.options.values(), implied][:1]) if call else unset

    return getter
