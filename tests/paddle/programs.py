"""Small Paddle programs written by hand, for what no exporter would write."""

import json
import struct

import numpy as np

from lite_paddle.formats.schema import ProgramMessage

ELEMENTS = {"int32": 2, "int64": 3, "float32": 5, "int16": 1, "int8": 21}
_ATTRIBUTE_FIELDS = {int: (0, "int"), float: (1, "float"), bytes: (2, "string"), bool: (6, "bool")}


def operator(kind, inputs, outputs, **attributes):
    """`inputs` and `outputs` map each slot to one variable. An attribute `sub_block` is a block's number."""

    def slots(named):
        return [{"name": slot.encode(), "variables": [name.encode()]} for slot, name in named.items()]

    def attribute(name, value):
        value = value.encode() if isinstance(value, str) else value
        listed = (4, "floats") if isinstance(value, np.ndarray) else (3, "ints")
        code, field = (8, "block") if name == "sub_block" else _ATTRIBUTE_FIELDS.get(type(value), listed)
        return {"name": name.encode(), "kind": code, field: value}

    listed = [attribute(name, value) for name, value in attributes.items()]
    return {"type": kind.encode(), "inputs": slots(inputs), "outputs": slots(outputs), "attributes": listed}


def variable(name, shape, persistable=False, lod_level=0, dtype="float32"):
    tensor = {"tensor": {"element": ELEMENTS[dtype], "dims": shape}, "lod_level": lod_level}
    return {"name": name.encode(), "type": {"kind": 7, "tensor": tensor}, "persistable": persistable}


def protobuf_program(*operators, shape=(-1, 3), parameters=(), blocks=(), lod_level=0, parameter_shape=(3,)):
    """A program from the float input "x" to the output "y"."""
    feed, fetch = operator("feed", {}, {"Out": "x"}, col=0), operator("fetch", {"X": "y"}, {}, col=0)
    variables = [
        variable("x", shape, lod_level=lod_level),
        *(variable(name, parameter_shape, True) for name in parameters),
    ]
    main = {"index": 0, "parent": -1, "variables": variables, "operators": [feed, *operators, fetch]}
    return ProgramMessage(blocks=[main, *({"operators": block} for block in blocks)]).SerializeToString()


def pir_program(*kinds):
    """A chain of operators of one operand each, such as "1.relu", on a float input of shape [-1, 3]."""
    tensor = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [-1, 3], "NCHW", [], 0]}

    def op(kind, number, **attributes):
        listed = [{"N": name, "AT": {"#": "0.a_str", "D": value}} for name, value in attributes.items()]
        return {"#": kind, "A": listed, "I": [{"%": number - 1}], "O": [{"%": number, "TT": tensor}]}

    chain = [op(kind, number) for number, kind in enumerate(kinds, 2)]
    ops = [op("1.data", 1, name="x"), *chain, op("1.fetch", len(kinds) + 2, name="y", col=0)]
    return json.dumps({"base_code": {"version": 4}, "program": {"regions": [{"blocks": [{"ops": ops}]}]}}).encode()


def weight_record(array, dtype="float32"):
    array = np.asarray(array, dtype)
    [declared] = ProgramMessage(blocks=[{"variables": [variable("w", array.shape, dtype=dtype)]}]).blocks[0].variables
    described = declared.type.tensor.tensor.SerializeToString()
    return struct.pack("<IQII", 0, 0, 0, len(described)) + described + array.tobytes()
