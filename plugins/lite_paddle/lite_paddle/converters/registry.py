"""The table of converters by operator name, and the decorator that adds to it."""

from collections.abc import Callable
from typing import TypeVar

from lite_core.graph import GraphBuilder
from lite_paddle.operation import Converter, Operation, Results

CONVERTERS: dict[str, Converter] = {}

_Function = TypeVar("_Function", bound=Callable[[GraphBuilder, Operation], Results])


def converts(protobuf: str = "", *, pir: str = "", outputs: str = "") -> Callable[[_Function], _Function]:
    """Register a converter for the operators named, with spaces between the names.

    `pir` reads "name other_name(Operand Operand)", with operands named as the converter asks for them, and
    " -> Result Result" after it if the results are not in the order of `outputs`. Those are the slots that the
    converter's results fill; the default is the one called Out, Output or Y.
    """
    pir_names, _, rest = pir.partition("(")
    operands, _, results = rest.replace("->", "").partition(")")

    def register(function: _Function) -> _Function:
        converter = Converter(function, *(tuple(names.split()) for names in (outputs, operands, results)))
        names = protobuf.split() + [name if "." in name else f"pd_op.{name}" for name in pir_names.split()]
        CONVERTERS.update(dict.fromkeys(names, converter))
        return function

    return register
