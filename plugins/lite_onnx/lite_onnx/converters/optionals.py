"""Optionals within a model."""

from lite_core import ShapeError
from lite_core.graph import GraphBuilder, Value
from lite_onnx.arguments import EMPTY_OPTIONAL, Item, empty_optional
from lite_onnx.converters.registry import converts


def _is_empty(optional: Item | None) -> bool:
    return optional is None or (isinstance(optional, Value) and optional.type == EMPTY_OPTIONAL)


@converts("Optional")
def optional_of(b: GraphBuilder, element: Item | None, *, type: object = None) -> Item:
    return empty_optional(b) if element is None else element


@converts("OptionalHasElement")
def has_element(b: GraphBuilder, optional: Item | None) -> Value:
    return b.constant(not _is_empty(optional))


@converts("OptionalGetElement")
def element_of(b: GraphBuilder, optional: Item) -> Item:
    if _is_empty(optional):
        raise ShapeError("the optional has no element")
    return optional
