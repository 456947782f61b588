"""However a model's files are damaged, Lite either runs it or raises a `LiteError` that blames the model."""

import json
import random
import struct

import attrs
import numpy as np
import pytest

import lite_core as lite
from lite_paddle.converters import CONVERTERS
from lite_paddle.formats.schema import ProgramMessage
from lite_paddle.reader import read_model
from tests.memory import traced
from tests.paddle.archives import archived_cases, calls, nb_calls, nb_file, program_and_weights
from tests.paddle.nb_programs import Shared, nb_program, operator, weight

NUMBERS = [0, 1, -1, 2, -2, 3, 5, 7, 64, 1000, -1000, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.0, 0.5, 1e30, float("inf"), float("nan")]
ODDITIES = [None, True, "", "NHWC", "1.relu", "int64", [], [[]], {}, 2**63, 10**400]


def damage_bytes(data, rng):
    position = rng.randrange(len(data))
    patch = rng.choice([b"", b"\0", b"\xff" * rng.randrange(1, 9), rng.randbytes(1), rng.randbytes(4)])
    return data[:position] + patch + data[position + rng.choice([len(patch), len(patch), 1, len(data)]) :]


def damage_list(items, rng):
    position = rng.randrange(len(items))
    if rng.random() < 0.5:
        del items[position]
    else:
        items.insert(rng.randrange(len(items)), items[position])


def damage_json(data, rng):
    def containers(node):
        if isinstance(node, dict | list) and node:
            yield node
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                yield from () if key == "OA" else containers(child)

    document = json.loads(data)
    node = rng.choice(list(containers(document)))
    key = rng.choice(list(node)) if isinstance(node, dict) else rng.randrange(len(node))
    if isinstance(node, list) and rng.random() < 0.3:
        damage_list(node, rng)
    elif isinstance(node[key], int | float) and rng.random() < 0.8:
        node[key] = rng.choice([*NUMBERS, *REALS, node[key] + 1, node[key] - 1])
    else:
        node[key] = rng.choice(ODDITIES)
    return json.dumps(document).encode()


def damage_message(data, rng):
    """Byte damage seldom gets past the protobuf parser, so this changes one field of a sound message."""
    program = ProgramMessage.FromString(data)
    block = rng.choice(program.blocks)
    op = rng.choice(block.operators)
    settings = [item for item in op.attributes if not item.name.startswith((b"op_", b"use_", b"with_"))]
    slots = [slot for slot in (*op.inputs, *op.outputs) if slot.variables]
    draw = rng.random()
    if draw < 0.55 and settings:
        setting = rng.choice(settings)
        setting.int = setting.long = setting.block = rng.choice(NUMBERS)
        setting.float, setting.bool, setting.string = rng.choice(REALS), not setting.bool, b"NHWC"
        for items in filter(None, (setting.ints, setting.longs, setting.floats)):
            if rng.random() < 0.3:
                damage_list(items, rng)
            else:
                items[rng.randrange(len(items))] = rng.choice(NUMBERS)
        setting.kind = rng.randrange(18) if draw < 0.1 else setting.kind
    elif draw < 0.8 and slots:
        rng.choice(slots).variables[0] = rng.choice(program.blocks[0].variables).name
    elif draw < 0.9:
        op.type = rng.choice([name for name in CONVERTERS if "." not in name]).encode()
    else:
        damage_list(block.operators, rng)
    return program.SerializeToString()


@pytest.fixture(autouse=True)
def small_limits():
    """So that a size or a loop that the damage made huge is refused rather than run."""
    usual = attrs.asdict(lite.limits)
    lite.limits.elements, lite.limits.loop_steps, lite.limits.nodes = 10**6, 50, 5000
    yield
    for name, value in usual.items():
        setattr(lite.limits, name, value)


def is_refused(seed):
    rng = random.Random(seed)
    name = rng.choice(list(archived_cases()))
    program, weights = program_and_weights(name)
    draw = rng.random()
    if draw < 0.1 and weights:
        weights = damage_bytes(weights, rng)
    elif draw < 0.25:
        program = damage_bytes(program, rng)
    else:
        program = (damage_json if name.startswith("pir/") else damage_message)(program, rng)
    return refuses(program, weights, calls(name)[0].inputs, f"seed {seed}, case {name}")


def refuses(program, weights, inputs, note):
    try:
        lite.Predictor(read_model(program, weights, converters=CONVERTERS), target="host").run(inputs)
    except (lite.ModelError, lite.InputError, lite.LimitError):  # a PluginError wraps a crash
        return True
    except Exception as error:
        error.add_note(note)
        raise
    return False


@pytest.mark.filterwarnings("ignore:PIR version")
@pytest.mark.parametrize("seeds", [range(600), pytest.param(range(600, 3000), marks=pytest.mark.slow)], ids=str)
def test_damage_gives_a_result_or_a_lite_error(seeds):
    refused = sum(map(is_refused, seeds))
    assert 0.2 < refused / len(seeds) < 0.9  # some damage is refused, and some gets past the parsers


NB_FILES = ["int8_layers/arm+sparse", "int8_attention/arm+2.13rc0", "linear_layers/arm+2.7.1", "loop_fluid/arm+2.11"]
NB_FILES += ["last_operators_have_several_outputs/opencl", "after_convolutions/opencl", "linear_layers/opencl+int16"]


def damage_words(data, rng):
    """Counts, offsets and integer attributes are all words. The program's start 26 bytes into the file."""
    data = bytearray(data)
    for _ in range(rng.randrange(1, 6)):
        position = rng.randrange(26, len(data) - 4, 4)
        [old] = struct.unpack_from("<i", data, position)
        struct.pack_into("<I", data, position, rng.choice([*NUMBERS, old + 4, old - 4, old + 1, -old]) % 2**32)
    return bytes(data)


def nb_is_refused(seed):
    rng = random.Random(seed)
    name = rng.choice(NB_FILES)
    data = rng.choice([damage_bytes, damage_words, damage_words])(nb_file(name), rng)
    return refuses(data, None, nb_calls(name)[0].inputs, f"seed {seed}, file {name}")


@pytest.mark.filterwarnings("ignore:the .nb file may have lost")
@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 600), marks=pytest.mark.slow)], ids=str)
def test_a_damaged_nb_file_gives_a_result_or_a_lite_error(seeds):
    assert 0.2 < sum(map(nb_is_refused, seeds)) / len(seeds) < 0.9


@pytest.mark.parametrize("name", ["ends_in_a_split/arm", "linear_layers/arm+2.7.1", "int8_transposed_convolutions/arm"])
def test_a_truncated_nb_file_is_refused(name):
    data = nb_file(name)
    for length in (*range(6, 40, 3), *range(40, len(data), len(data) // 15), len(data) - 30):
        with pytest.raises(lite.ModelError, match="truncated"):
            read_model(data[:length], converters=CONVERTERS)


def loop(block):
    return operator("while", {"Condition": "x"}, {}, sub_block=block)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nb_program(loop(0)), "block 0 is missing or is used twice"),
        (lambda: nb_program(loop(1), blocks=[[loop(2)], [loop(1)]]), "block 1 is missing or is used twice"),
        (lambda: nb_program(loop(1), blocks=[[loop(i + 2)] for i in range(70)]), "limits.nesting"),
        (
            lambda: nb_program(loop(1), blocks=[Shared([{0: "relu", 1: [{1: Shared(["x" * 999] * 999)}]}] * 999)]),
            "damaged",
        ),
        (lambda: nb_program(weights=Shared([weight("w", np.ones(10**4, np.float32))] * 10**4)), "damaged"),
        (lambda: nb_program(weights=[weight("w", np.ones(1, np.float32), [2**20, 2**20])]), "do not fill its shape"),
        (lambda: nb_program()[:18] + struct.pack("<Q", 2**60) + nb_program()[26:], "truncated"),
    ],
    ids=["own block", "cycle", "nesting", "shared operators", "shared weights", "huge weight", "huge program"],
)
def test_a_small_nb_file_cannot_describe_a_huge_model(make, message):
    data = make()
    with traced() as memory, pytest.raises(lite.LiteError, match=message):
        try:
            read_model(data, converters=CONVERTERS)
        finally:
            assert memory()[1] < 2**20 + 50 * len(data)
