"""The base of every op's description."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import Any, ClassVar, SupportsInt

import attrs
import numpy as np

from lite_core.errors import InputError, ShapeError
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import Dim, require_equal
from lite_core.types import TensorType

Index = tuple[int | slice | EllipsisType, ...]
Validator = Callable[[object, attrs.Attribute, Any], None]


def _known_op(param: Param, _field: attrs.Attribute, op: str) -> None:
    if op not in param.ops:
        raise InputError(f"{type(param).__name__} describes {', '.join(param.ops) or 'no op'}, not {op!r}")


@attrs.frozen(eq=False, repr=False)
class Param:
    """An op's attributes, shape inference and NumPy reference. A subclass that adds fields is a frozen attrs class.

    Fields may hold open sizes; `reference` sees them as plain integers.
    """

    ops: ClassVar[tuple[str, ...]] = ()
    """The names of the ops that the class describes."""
    is_control: ClassVar[bool] = False
    """True for shape arithmetic and control flow, which may run on `host` even under `strict`."""
    is_pure: ClassVar[bool] = True
    """False for an op that must run on every call even though its inputs are constant."""
    is_elementwise: ClassVar[bool] = False
    """True if each element of the result depends only on those at its position in the operands, which broadcast."""
    takes_lod: ClassVar[bool] = False
    """Whether the last input is the first one's sequence offsets, which `launch` takes from its LoD."""
    quantised_operand: ClassVar[int | None] = None
    """The position of an input whose integer type a kernel's `Place` may name as its precision."""

    op: str = attrs.field(
        default=attrs.Factory(lambda param: next(iter(param.ops), ""), takes_self=True),
        kw_only=True,
        validator=_known_op,
    )

    # These three cover a subclass's fields too, so ours pass `eq=False, repr=False`. To have attrs generate them for
    # each of some fifty classes adds 16 ms to every start.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and attrs.astuple(self, recurse=False) == attrs.astuple(other, recurse=False)

    def __hash__(self) -> int:
        return hash(attrs.astuple(self, recurse=False))

    def __repr__(self) -> str:
        fields = (f"{field.name}={getattr(self, field.name)!r}" for field in attrs.fields(type(self)))
        return f"{type(self).__name__}({', '.join(fields)})"

    # With `*Any, **Any`, a type checker lets each op declare its own operands.
    def infer(self, *inputs: Any, **_: Any) -> Any:
        """The type of the result, or a tuple of them. Use `lite_core.sizes.require` for what must hold."""
        raise NotImplementedError(f"{type(self).__name__} has no shape rule")

    def reference(self, *inputs: Any, **_: Any) -> Any:
        """The result in plain NumPy, or a tuple of them. The inputs must be left as they are."""
        raise NotImplementedError(f"{type(self).__name__} has no reference")

    def canonical(self, result: np.ndarray) -> np.ndarray:
        """What all right results have in common, for an op that leaves its kernels a choice."""
        return result

    def on_sizes(self, *inputs: np.ndarray) -> np.ndarray | None:
        """The result for object arrays of symbolic sizes, or None. With one, the op folds into shape arithmetic."""
        return None

    def in_other_layout(self, operands: int) -> tuple[Param, Sequence[int]] | None:
        """For an op with `channels_last`: the op with that reversed, and which of so many operands are images."""
        return None

    def expand(self, builder: Builder[V], *inputs: V) -> V | Sequence[V] | None:
        """The op decomposed into simpler ones, for a target that lacks it. None if it has no decomposition."""
        return None

    @property
    def may_expand(self) -> bool:
        """False if `expand` is sure to give None."""
        return type(self).expand is not Param.expand


def known_ops() -> set[str]:
    """The core's ops, and those of every other Param class that has been imported."""
    classes = [Param]
    for param in classes:
        classes += param.__subclasses__()
    return {op for param in classes for op in param.ops}


def checked(test: Callable[[Any], bool], expected: str) -> Validator:
    """An attrs validator that raises a `LiteError`."""

    def validate(param: object, field: attrs.Attribute, value: object) -> None:
        if not test(value):
            raise InputError(f"{type(param).__name__}.{field.name} must be {expected}, not {value!r}")

    return validate


def frozen_sequence(values: Iterable[Any]) -> tuple[Any, ...]:
    """An attrs converter. With `tuple` itself, mypy rejects every argument."""
    return tuple(values)


def as_axes(axes: Iterable[SupportsInt]) -> tuple[int, ...]:
    return tuple(map(int, axes))


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def one_of(*choices: str) -> Validator:
    return checked(lambda value: value in choices, " or ".join(map(repr, choices)))


integer = checked(_is_integer, "an integer")
positive = checked(lambda value: _is_integer(value) and 0 < value < 2**31, "a positive integer")
all_positive = checked(lambda values: all(_is_integer(v) and 0 < v < 2**31 for v in values), "positive integers")


def resolve_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis % rank)


def common_dtype(*types: TensorType | None, kinds: str = "biuf") -> np.dtype:
    """The element type that operands share, which must be of one of NumPy's `kinds`."""
    dtypes = [t.dtype for t in types if t is not None]
    if dtypes.count(first := dtypes[0]) < len(dtypes):
        raise ShapeError(f"the operands differ in type: {', '.join(str(t) for t in types if t is not None)}")
    if first.kind not in kinds:
        raise ShapeError(f"it is not defined for {first}")
    return first


def expect_rank(x: TensorType, rank: int, role: str = "the input") -> None:
    if x.rank != rank:
        raise ShapeError(f"{role} must have {rank} axes, but is {x}")


def expect_shape(x: TensorType, shape: tuple[Dim, ...], role: str) -> None:
    expect_rank(x, len(shape), role)
    for have, want in zip(x.shape, shape):
        require_equal(have, want, f"{role} must have shape {{}}, not {{}}", shape, x.shape)


def widened(x: np.ndarray) -> np.ndarray:
    """float16 is a storage type: references compute in float32."""
    return x.astype(np.float32) if x.dtype == np.float16 else x
