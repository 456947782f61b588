"""Programs in Paddle 3's JSON form (PIR).

PIR's values become variables, and its structural operators go away: tuples become slots with several variables,
an in-place operator writes the variable that it read, and blocks hand values over with `builtin.copy`.
"""

import json
import warnings
from typing import Any

from lite_core import ModelError, raise_if_from_signal
from lite_paddle.formats.program import Block, Operator, Program, Setting, Variable, check_nesting

_NEWEST_VERSION = 4
_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op"}
_ELEMENT_TYPES = {
    "bool": "bool",
    "ui8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "index": "int64",
    "bf16": "bfloat16",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}

# An in-place operator overwrites its first operand, except for these. None marks those that overwrite only training
# state, which inference leaves alone.
_OVERWRITTEN_OPERAND = {
    "pd_op.assign_out": "1",
    "pd_op.batch_norm": None,
    "pd_op.sync_batch_norm": None,
    "pd_op.rnn": None,
    "pd_op.quantize_linear": None,
    "pd_op.dequantize_linear": None,
    "pd_op.moving_average_abs_max_scale": None,
    "pd_op.fake_quantize_range_abs_max": None,
    "pd_op.fake_quantize_moving_average_abs_max": None,
    "pd_op.fake_quantize_dequantize_moving_average_abs_max": None,
}

Names = tuple[str, ...]
_Json = dict[str, Any]


def parse_pir(data: bytes) -> Program:
    """Parse a PIR program."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise_if_from_signal(error)
        raise ModelError(f"the program is truncated or damaged: it does not parse as JSON ({error})") from None
    try:
        return _Parser().program(document)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise_if_from_signal(error)
        raise ModelError(f"the program is damaged: it is JSON, but not laid out as PIR is ({error!r})") from None


def _attribute(attribute: _Json) -> Setting:
    if "VD" in attribute:
        return float(attribute["VD"])
    kind, value = attribute["#"], attribute.get("D", [])
    if kind == "0.a_array":
        return [_attribute(item) for item in value]
    return value[1] if kind == "1.a_scalar" else value


def _copy(sources: Names, targets: Names) -> Operator:
    if len(sources) != len(targets):
        raise ModelError(f"the program is damaged: a block passes on {len(sources)} values for {len(targets)}")
    return Operator("builtin.copy", {"0": sources}, {"0": targets}, {})


class _Parser:
    def __init__(self) -> None:
        self.values: dict[int, Names] = {0: ()}  # value 0 is an operand left out
        self.variables: dict[str, Variable] = {}
        self.parameters: set[str] = set()
        self.inputs: list[tuple[str, str]] = []
        self.outputs: list[tuple[int, str, str]] = []

    def program(self, document: _Json) -> Program:
        version = document["base_code"]["version"]
        if not isinstance(version, int):
            raise ModelError(f"the program is damaged: its version is {version!r}, not a whole number")
        if version > _NEWEST_VERSION:
            warnings.warn(f"PIR version {version} is newer than Lite knows ({_NEWEST_VERSION})", stacklevel=2)
        [region] = document["program"]["regions"]
        block = self._region(region, depth=0, targets=())
        if not self.outputs:
            raise ModelError("the program has no outputs: it was not exported for inference")
        outputs = tuple((name, variable) for _, name, variable in sorted(self.outputs))
        writer = (3, max(version - 1, 0))  # Paddle 3.0 writes 1, and each release up to 3.3 one more
        return Program(block, self.variables, tuple(self.inputs), outputs, tuple(sorted(self.parameters)), writer)

    def _region(self, region: _Json, depth: int, targets: Names) -> Block:
        """The region's operators. What it yields is copied to `targets`."""
        check_nesting(depth)
        [block] = region["blocks"]
        return tuple(operator for op in block["ops"] for operator in self._operators(op, depth, targets))

    def _declare(self, name: str, described: _Json) -> Names:
        kind, fields = described["#"], described.get("D", [])
        if kind == "0.t_vec":
            return tuple(part for i, item in enumerate(fields) for part in self._declare(f"{name}.{i}", item))
        if kind in ("0.t_dtensor", "1.t_dense_tensor_array"):
            element = fields[0]["#"].removeprefix("0.t_")
            shape = tuple(int(size) for size in fields[1])
            is_array = kind != "0.t_dtensor"
            self.variables[name] = Variable(name, _ELEMENT_TYPES.get(element, element), shape, is_array=is_array)
        return (name,)

    def _define(self, number: int, described: _Json, name: str | None = None) -> Names:
        if not isinstance(number, int):
            raise ModelError(f"the program is damaged: a value is numbered {number!r}")
        if number:
            self.values[number] = self._declare(name or f"%{number}", described)
        return self.values[number]

    def _operand(self, kind: str, number: int) -> Names:
        if number not in self.values:
            raise ModelError(f"the program is damaged: {kind} reads value {number!r}, which nothing before it gives")
        return self.values[number]

    def _parameter(self, op: _Json) -> None:
        name = str(op["A"][3])
        if op.get("OA", [True])[0]:
            self.parameters.add(name)
            self._define(op["O"]["%"], op["O"]["TT"], name)
            if name not in self.variables:
                raise ModelError(f"the parameter {name!r} is not a dense tensor")
        else:  # scratch state, with no record in the weight file
            self.values[op["O"]["%"]] = ()

    def _operators(self, op: _Json, depth: int, targets: Names) -> list[Operator]:
        if op["#"] == "p":
            self._parameter(op)
            return []
        dialect, _, name = op["#"].partition(".")
        kind = f"{_DIALECTS.get(dialect, dialect)}.{name}"
        attributes = {str(item["N"]): _attribute(item["AT"]) for item in op.get("A", ())}
        operands = [self._operand(kind, operand["%"]) for operand in op.get("I", ())]
        flat = tuple(name for names in operands for name in names)
        if self._regroup(kind, flat, op.get("O", []), attributes):
            return []
        results = [self._define(result["%"], result["TT"]) for result in op.get("O", ())]
        produced = tuple(name for names in results for name in names)
        match kind:
            case "pd_op.data" | "pd_op.feed":
                self.inputs.append((str(attributes["name"]), produced[0]))
                return []
            case "pd_op.fetch":
                copy = f"%output{len(self.outputs)}"  # a later in-place operator must not reach it
                self.outputs.append((int(attributes["col"]), str(attributes["name"]), copy))
                return [_copy(flat, (copy,))]
            case "cf.yield":
                return [_copy(flat, targets)]
            case "pd_op.if":
                blocks = tuple(
                    self._region(region, depth + 1, produced) for region in op["regions"] if region["blocks"]
                )
                return [Operator(kind, {"0": flat}, {}, {}, blocks)]
            case "pd_op.while":
                return self._while(op, flat, produced, depth)
        inputs = {str(i): names for i, names in enumerate(operands)}
        if kind.endswith("_") or kind == "pd_op.array_pop":
            kind = kind.rstrip("_")
            if (overwritten := _OVERWRITTEN_OPERAND.get(kind, "0")) is not None:
                results[0] = self.values[op["O"][0]["%"]] = inputs[overwritten]
        return [Operator(kind, inputs, {str(i): names for i, names in enumerate(results)}, attributes)]

    def _regroup(self, kind: str, names: Names, results: list[_Json], attributes: dict[str, Setting]) -> bool:
        """Follow an operator that only packs or unpacks a tuple."""
        match kind:
            case "builtin.combine":
                groups = [names]
            case "builtin.split":
                groups = [(name,) for name in names]
            case "builtin.slice":
                groups = [(names[attributes["index"]],)]
            case _:
                return False
        self.values.update((result["%"], group) for result, group in zip(results, groups, strict=True) if result["%"])
        return True

    def _while(self, op: _Json, operands: Names, results: Names, depth: int) -> list[Operator]:
        [region] = op["regions"]
        state = tuple(name for arg in region["blocks"][0]["args"] for name in self._define(arg["#"], arg["TT"]))
        condition = f"%condition{len(self.values)}.{depth}"
        body = self._region(region, depth + 1, (condition, *state))
        loop = Operator("pd_op.while", {"0": (condition,)}, {}, {}, (body,))
        return [_copy(operands, (condition, *state)), loop, _copy(state, results)]
