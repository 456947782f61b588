"""Elementwise chains as OpenCL C or CUDA C++, with the same corner cases as each op's NumPy reference.

float16 is for storage only: its registers are `float`, and only a cast to it rounds. A bool is a byte, 0 or 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from lite_core.ops.reduction import value_range
from lite_core.toolkit.chain import Chain, Literal, Step

# {a}, {b} and {c} are the arguments, {r} the result and {T} its type. {U} is an unsigned type, in which overflow is
# defined, and {f} the suffix of a floating-point literal. A template with a semicolon assigns to {r} itself.
_ANY_KIND = {
    "elementwise_max": "{a} > {b} || {a} != {a} ? {a} : {b}",
    "elementwise_min": "{a} < {b} || {a} != {a} ? {a} : {b}",
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "less_than": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "greater_than": "{a} > {b}",
    "greater_equal": "{a} >= {b}",
    "logical_and": "{a} && {b}",
    "logical_or": "{a} || {b}",
    "logical_xor": "!{a} != !{b}",
    "logical_not": "!{a}",
    "relu": "{a} < 0 ? 0 : {a}",
    "sign": "{a} > 0 ? 1 : {a} < 0 ? -1 : {a}",
    "where": "{a} ? {b} : {c}",
}
_SAME_NAME = "ceil floor sqrt exp expm1 log log1p erf sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
_SOFTPLUS = "(fmax({a}, 0.0{f}) + log1p(exp(-fabs({a}))))"
_FLOAT = {
    **_ANY_KIND,
    **{name: name + "({a})" for name in _SAME_NAME.split()},
    "elementwise_add": "{a} + {b}",
    "elementwise_sub": "{a} - {b}",
    "elementwise_mul": "{a} * {b}",
    "elementwise_div": "{a} / {b}",
    "elementwise_floordiv": "{r} = fmod({a}, {b}); "
    "{r} = {b} == 0 ? {a} / {b} : rint(({a} - {r}) / {b}) - ({r} != 0 && ({r} < 0) != ({b} < 0));",
    "elementwise_mod": "{r} = fmod({a}, {b}); if ({r} != 0 && ({r} < 0) != ({b} < 0)) {r} += {b};",
    "elementwise_fmod": "fmod({a}, {b})",
    "elementwise_pow": "pow({a}, {b})",
    "atan2": "atan2({a}, {b})",
    "prelu": "{a} < 0 ? {a} * {b} : {a}",
    "rsqrt": "1 / sqrt({a})",  # the built-in rsqrt is inexact even for perfect squares
    "abs": "fabs({a})",
    "negative": "-{a}",
    "round": "rint({a})",
    "clip": "{r} = {a} < {b} ? {b} : {a}; if ({r} > {c}) {r} = {c};",
    "sigmoid": "1 / (1 + exp(-{a}))",
    "silu": "{a} / (1 + exp(-{a}))",
    "softplus": _SOFTPLUS,
    "mish": "{a} * tanh" + _SOFTPLUS,
    "hard_swish": "{a} * (fmin(fmax({a} + 3, 0.0{f}), 6.0{f}) * 0.16666666666666666{f})",
    "gelu": "0.5{f} * {a} * (1 + erf({a} * 0.7071067811865476{f}))",
    "gelu_tanh": "{a} / (1 + exp(-1.5957691216057308{f} * ({a} + 0.044715{f} * {a} * {a} * {a})))",
}
_POWER = (
    "{{ {U} base = {a}, product = 1; "
    "for ({U} rest = {b} < 0 ? {b} & 1 : {b}; rest; rest >>= 1, base *= base) if (rest & 1) product *= base; "
    "{r} = {b} >= 0 || {a} == 1 || {a} == -1 ? product : 0; }}"
)
_UNSIGNED = {
    **_ANY_KIND,
    "elementwise_add": "({U}){a} + ({U}){b}",
    "elementwise_sub": "({U}){a} - ({U}){b}",
    "elementwise_mul": "({U}){a} * ({U}){b}",
    "elementwise_div": "{b} ? {a} / {b} : 0",
    "elementwise_floordiv": "{b} ? {a} / {b} : 0",
    "elementwise_mod": "{b} ? {a} % {b} : 0",
    "elementwise_fmod": "{b} ? {a} % {b} : 0",
    "elementwise_pow": _POWER,
    "prelu": "{a} < 0 ? ({U}){a} * ({U}){b} : ({U}){a}",
    "abs": "{a}",
    "bitwise_and": "{a} & {b}",
    "bitwise_or": "{a} | {b}",
    "bitwise_xor": "{a} ^ {b}",
    "bitwise_not": "~{a}",
    "bitwise_left_shift": "({U}){b} < 8 * sizeof({T}) ? ({U}){a} << {b} : 0",
    "bitwise_right_shift": "({U}){b} < 8 * sizeof({T}) ? {a} >> {b} : {a} < 0 ? -1 : 0",
}
# Dividing the most negative number by -1 traps on some processors.
_REMAINDER = "{b} == 0 || {b} == -1 ? 0 : {a} % {b}"
_QUOTIENT = "{b} == 0 ? 0 : {b} == -1 ? ({T})(0 - ({U}){a}) : {a} / {b}"
_SIGNED = {
    **_UNSIGNED,
    "elementwise_div": _QUOTIENT,
    "elementwise_floordiv": "{r} = " + _QUOTIENT + "; if ((" + _REMAINDER + ") && ({a} < 0) != ({b} < 0)) {r} -= 1;",
    "elementwise_mod": "{r} = " + _REMAINDER + "; if ({r} != 0 && ({r} < 0) != ({b} < 0)) {r} += {b};",
    "elementwise_fmod": _REMAINDER,
    "negative": "0 - ({U}){a}",
    "abs": "abs({a})",
}
_TEMPLATES = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _ANY_KIND}


@attrs.frozen
class Dialect:
    """How OpenCL C or CUDA C++ spells things. Both overload `exp`, `fabs` and the rest for `float`.

    The backend's sources must define `round_to_half`, from `float` to `float`.
    """

    qualifiers: str
    """What a function's definition starts with."""
    int64: str
    infinity: str
    nan: str
    own_functions: Mapping[str, str] = attrs.Factory(dict)
    """For some ops, the backend's function to call on floating-point operands in place of the usual expression."""

    def type(self, dtype: np.dtype) -> str:
        """The type of a register that holds `dtype`."""
        if dtype.kind == "f":
            return "double" if dtype.itemsize == 8 else "float"
        name = {1: "char", 2: "short", 4: "int", 8: self.int64}[dtype.itemsize]
        return f"unsigned {name}" if dtype.kind != "i" else "signed char" if name == "char" else name

    def literal(self, literal: Literal) -> str:
        value, dtype = literal.value, literal.dtype
        if dtype.kind != "f":
            digits = f"{int(value)}U" if value >= 0 else f"(-{-int(value) - 1} - 1)"
            return f"(({self.type(dtype)}){digits})"
        if dtype.itemsize < 8:
            with np.errstate(over="ignore"):
                value = float(np.float32(value))
        if math.isfinite(value):
            return f"({float(value)!r}{'f' * (dtype.itemsize < 8)})"
        return f"(({self.type(dtype)}){'-' * bool(value < 0)}{self.nan if math.isnan(value) else self.infinity})"

    def statements(self, chain: Chain, literal: Callable[[Literal], str] | None = None) -> list[str]:
        """Statements that read the inputs from `r0`, `r1`, ... and declare one more such register for each step.

        `literal` spells each constant in turn, for a backend that would rather pass them at run time.
        """
        dtypes, spell = chain.register_dtypes, literal or self.literal
        lines = []
        for register, step in enumerate(chain.steps, len(chain.inputs)):
            operand = dtypes[last] if isinstance(last := step.args[-1], int) else last.dtype
            names = dict(zip("abc", (f"r{arg}" if isinstance(arg, int) else spell(arg) for arg in step.args)))
            template = self._template(step, operand)
            template = "{T} {r}; " + template if ";" in template else "const {T} {r} = " + template + ";"
            unsigned = self.type(np.dtype(f"u{max(operand.itemsize, 4)}"))
            suffix = "f" * (operand.itemsize < 8)
            lines.append(template.format(**names, r=f"r{register}", T=self.type(step.dtype), U=unsigned, f=suffix))
        return lines

    def function(
        self, name: str, chain: Chain | None, literal: Callable[[Literal], str] | None = None, *leading: str
    ) -> str:
        """The chain as a function of any `leading` parameters and its inputs. With no chain, the `float` identity."""
        if chain is None:
            return f"{self.qualifiers} float {name}(float x) {{ return x; }}\n"
        parameters = ", ".join([*leading, *(f"{self.type(dtype)} r{i}" for i, dtype in enumerate(chain.inputs))])
        body = [*self.statements(chain, literal), f"return r{len(chain.register_dtypes) - 1};"]
        head = f"{self.qualifiers} {self.type(chain.dtype)} {name}({parameters}) {{"
        snippets = "".join(snippet.definition(self.qualifiers) for snippet in dict.fromkeys(chain.snippets))
        return snippets + "\n    ".join([head, *body]) + "\n}\n"

    def _template(self, step: Step, operand: np.dtype) -> str:
        if step.snippet:
            return step.snippet.call(["{a}", "{b}", "{c}"][: len(step.args)])
        if step.op in self.own_functions and operand.kind == "f":
            return f"{self.own_functions[step.op]}({', '.join(['{a}', '{b}', '{c}'][: len(step.args)])})"
        if step.op != "cast":
            return _TEMPLATES[operand.kind][step.op]
        if step.dtype.kind == "b":
            return "{a} != 0"
        if step.dtype == np.float16:
            return "round_to_half((float){a})"
        # As on the processors that NumPy runs on, a float too large for a narrow integer wraps round.
        wraps = operand.kind == "f" and step.dtype.kind != "f" and step.dtype.name not in ("int32", "uint64")
        return f"({{T}})({self.int64}){{a}}" if wraps else "({T}){a}"


def extremes(dtype: np.dtype) -> tuple[Literal, Literal]:
    """The lowest and highest values of the type, from which a maximum and a minimum start."""
    lowest, highest = value_range(dtype)
    return Literal(lowest, dtype), Literal(highest, dtype)
