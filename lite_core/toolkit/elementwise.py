"""Elementwise kernels in one line, which a backend fuses as it does its own ops."""

from __future__ import annotations

import ast
import math
import re
from typing import ClassVar

import attrs
import numpy as np

from lite_core import ops
from lite_core.backend import CompositeKernel
from lite_core.errors import PluginError, ShapeError
from lite_core.graph import GraphBuilder, Node, Value
from lite_core.sizes import broadcast_shapes, same
from lite_core.toolkit.chain import SNIPPET_OPERANDS, ChainParam, Snippet

__all__ = ["ExpressionKernel", "SnippetKernel"]

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "elementwise_add",
    ast.Sub: "elementwise_sub",
    ast.Mult: "elementwise_mul",
    ast.Div: "elementwise_div",
    ast.FloorDiv: "elementwise_floordiv",
    ast.Mod: "elementwise_mod",
    ast.Pow: "elementwise_pow",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less_than",
    ast.LtE: "less_equal",
    ast.Gt: "greater_than",
    ast.GtE: "greater_equal",
}
_BINARY_FUNCTIONS = {op.removeprefix("elementwise_"): op for op in ops.ElementwiseParam.ops}


class _ElementwiseKernel(CompositeKernel):
    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if not 1 <= len(node.inputs) <= len(SNIPPET_OPERANDS) or len(node.outputs) != 1:
            return "takes one to three operands, and gives one result"
        return None


class ExpressionKernel(_ElementwiseKernel):
    """An op as a formula of core ops, in Python's syntax, such as `x * clip(x + 3, 0, 6) / 6`.

    The operands are `x`, `y` and `z`. The numbers among the Param's fields go by their names.
    """

    expression: ClassVar[str]

    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> Value:
        start = len(builder.graph.nodes)
        try:
            result = _Formula(builder, node).value(ast.parse(f"({cls.expression}\n)", mode="eval").body)
        except (SyntaxError, PluginError, ShapeError) as error:
            raise PluginError(f"the expression of {cls.__name__}, {cls.expression!r}, is wrong: {error}") from None
        if any(part.op == node.op for part in builder.graph.nodes[start:]):
            raise PluginError(f"the expression of {cls.__name__} uses {node.op}, which is the op that it replaces")
        return builder.expand(builder.cast(result, node.output.dtype), node.output.shape)


class SnippetKernel(_ElementwiseKernel):
    """A float32 op in the target's own dialect of C: an expression, or statements that end with `return`.

    It has the same names as an `ExpressionKernel`. On `cpu` it may also be a compiled `LiteElementwise`.
    """

    snippet: ClassVar[object]

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if any(value.dtype != np.float32 for value in (*node.inputs, *node.outputs)):
            return "takes and gives only float32"
        return super().refuses(node)

    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> Value:
        shape = broadcast_shapes(*(value.shape for value in node.inputs))
        if len(shape) != node.output.rank or not all(map(same, shape, node.output.shape)):
            raise PluginError(f"{cls.__name__} is a snippet, but {node.label} is not elementwise")
        code = _function_body(cls.snippet, cls.__name__, node) if isinstance(cls.snippet, str) else cls.snippet
        snippet = Snippet(cls.plugin_name, cls.__name__, code, len(node.inputs), node.param)
        return builder.apply(ChainParam.of_snippet(snippet), *node.inputs)


def _numbers_of(node: Node) -> dict[str, float]:
    """The Param's numeric fields, apart from any that an operand's name hides."""
    fields, operands = attrs.asdict(node.param, recurse=False), SNIPPET_OPERANDS[: len(node.inputs)]
    numbers = (name for name, value in fields.items() if isinstance(value, int | float | np.number | np.bool))
    return {name: float(fields[name]) for name in numbers if name not in operands}


def _function_body(snippet: str, name: str, node: Node) -> str:
    """Only the fields that the snippet names are declared, so that ops which differ in others share their code."""
    words = set(re.findall(r"\w+", re.sub(r"//.*|/\*(?s:.*?)\*/", " ", snippet)))
    if not words:
        raise PluginError("the snippet is empty")
    fields = [f"const float {field} = {_in_c(value)};" for field, value in _numbers_of(node).items() if field in words]
    return "\n".join([*fields, f'#line 1 "{name}"', snippet if "return" in words else f"return {snippet}\n;"])


def _in_c(number: float) -> str:
    with np.errstate(over="ignore"):
        number = float(np.float32(number))
    if math.isfinite(number):
        return f"{number!r}f"
    return f"{0.0 if math.isnan(number) else math.copysign(1, number)}f / 0.0f"  # NVRTC has no INFINITY


class _Formula:
    def __init__(self, builder: GraphBuilder, node: Node) -> None:
        self._builder = builder
        self._operands = dict(zip(SNIPPET_OPERANDS, node.inputs))
        self._numbers = {"inf": math.inf, "pi": math.pi, **_numbers_of(node)}
        dtypes = [value.dtype for value in (*node.inputs, node.output)]
        self._number_type = next((dtype for dtype in dtypes if dtype.kind == "f"), dtypes[-2])

    def value(self, tree: ast.expr) -> Value:
        b = self._builder
        match tree:
            case ast.Constant(int(number) | float(number)):
                return self._number(number)
            case ast.Name(name) if name in self._operands:
                return self._operands[name]
            case ast.Name(name) if name in self._numbers:
                return self._number(self._numbers[name])
            case ast.Name(name):
                raise PluginError(f"{name} is none of {', '.join([*self._operands, *self._numbers])}")
            case ast.UnaryOp(ast.USub(), operand):
                return b.unary("negative", self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return b.binary(_OPERATORS[type(op)], self._term(left), self._term(right))
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return b.binary(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.IfExp(condition, chosen, other) | ast.Call(ast.Name("where"), [condition, chosen, other], []):
                return b.where(self.value(condition), self.value(chosen), self.value(other))
            case ast.Call(ast.Name("clip"), [x, low, high], []):
                return b.clip(self.value(x), self.value(low), self.value(high))
            case ast.Call(ast.Name(name), [x], []) if name in ops.UnaryParam.ops:
                return b.unary(name, self.value(x))
            case ast.Call(ast.Name(name), [x, y], []) if name in _BINARY_FUNCTIONS:
                return b.binary(_BINARY_FUNCTIONS[name], self.value(x), self.value(y))
        raise PluginError(f"no core op does {ast.unparse(tree)}")

    def _term(self, tree: ast.expr) -> Value:
        """In arithmetic, a truth value counts as 0 or 1."""
        value = self.value(tree)
        return self._builder.cast(value, self._number_type) if value.dtype == bool else value

    def _number(self, number: float) -> Value:
        if self._number_type.kind != "f" and number % 1:
            raise PluginError(f"{number} is no {self._number_type}")
        return self._builder.constant(number, self._number_type)
