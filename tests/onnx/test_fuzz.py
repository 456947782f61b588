"""Seeded damage to sound models. Loading and running must work, or raise a `LiteError` that blames the model."""

import contextlib
import random
import traceback

import numpy as np
import onnx
import pytest

import lite_core as lite
from tests.onnx import conformance
from tests.onnx.graphs import parsed
from tests.onnx.random_quantised import RandomModel

INTEGERS = [0, 1, -1, 2, 3, -2, 5, 7, 64, 255, 2**16, 2**31 - 1, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e30, np.inf, -np.inf, np.nan]

SEEDS = [
    """(float[n,2,h,w] x) => (float y) <float[2,2,1,2] k = {1,2,3,4,5,6,7,8}, float[2] v = {1,2},
                                        float[4] up = {1,1,2,1.5}, int64[2] flat = {0,-1}> {
        c = Conv<pads=[1,1,1,1], strides=[2,1]>(x, k, v)  b = BatchNormalization(c, v, v, v, v)  r = HardSwish(b)
        p = MaxPool<kernel_shape=[2,2], ceil_mode=1>(r)  u = Resize<mode="linear">(p, , up)  t = ConvTranspose(u, k)
        g = GlobalAveragePool(t)  f = Reshape(g, flat)  y = Softmax(f)
    }""",
    """(int64[n,t] ids) => (float y) <float[4,4] e = {1,2,3,4,4,3,2,1,0,1,0,1,2,0,2,0}, float[4] v = {1,2,3,4},
                                      int64[2] heads = {2,2}, int64[1] one = {1}, float scale = {0.5}> {
        x = Gather(e, ids)  l = LayerNormalization(x, v, v)  q = MatMul(l, e)  s = Shape(ids)
        d = Concat<axis=0>(s, heads)  r = Reshape(q, d)  a = Transpose<perm=[0,2,1,3]>(r)
        k = Transpose<perm=[0,2,3,1]>(r)  m = MatMul(a, k)  z = Mul(m, scale)  w = Softmax(z)  o = MatMul(w, a)
        y = ReduceMean(o, one)
    }""",
    """(float[n,3] x, bool c) => (float y, float all) <int64 trips = {3}> {
        y, all = Loop(trips, , x) <body = step(int64 i, bool on, float[?,3] v) => (bool next, float[?,3] w, float s) {
            w = If(c) <then_branch = a() => (float p) { p = Concat<axis=0>(v, x) },
                       else_branch = b() => (float q) { q = local.Half<by=2.0>(v) }>
            s = ReduceSum<keepdims=0>(w)  next = Identity(on)
        }>
    }
    <domain: "local", opset_import: ["" : 21]>
    Half<by>(v) => (w) { d = Constant<value_float: float = @by>() w = Div(v, d) }""",
]


def with_damaged_bytes(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, span = chance.randrange(len(content)), chance.choice([1, 1, 1, 4, 16])
        other = chance.randrange(len(content))
        content[at : at + span] = chance.choice(
            [chance.randbytes(span), b"", b"\xff" * span, content[other : other + span], bytes([content[at] ^ 1])]
        )
    return bytes(content)


def _fields(message):
    for field, value in message.ListFields():
        if field.name not in ("doc_string", "producer_name"):
            yield message, field
        if field.message_type is not None:
            for part in value if hasattr(value, "append") else [value]:
                yield from _fields(part)


def with_damaged_fields(content, chance):
    """Still protobuf, so that the damage reaches the converters, the passes and the kernels."""
    model = onnx.load_from_string(content)
    for _ in range(chance.choice([1, 1, 2, 3])):
        fields = list(_fields(model))
        message, field = chance.choice(fields)
        value = getattr(message, field.name)
        is_list = hasattr(value, "append")
        if field.message_type is not None or chance.random() < 0.1:
            if is_list:
                chance.choice([lambda: value.pop(chance.randrange(len(value))), lambda: value.append(value[0])])()  # noqa: B023
            else:
                message.ClearField(field.name)
            continue
        at = chance.randrange(len(value)) if is_list else 0
        new = _replacement(message, field, value[at] if is_list else value, fields, chance)
        with contextlib.suppress(ValueError):  # too large for the field
            value.__setitem__(at, new) if is_list else setattr(message, field.name, new)
    return model.SerializeToString()


def _replacement(message, field, old, fields, chance):
    if field.name == "op_type":
        return chance.choice(sorted(lite.plugins.converters("onnx")))
    if field.name == "raw_data":
        words = np.frombuffer(old[: len(old) // 8 * 8], np.int64).copy()
        words[chance.randrange(len(words) + 1) :][:1] = chance.choice(INTEGERS)
        return words.tobytes() + old[words.nbytes :]
    if isinstance(old, str | bytes):
        others = [getattr(m, f.name) for m, f in fields if f.type == field.type]
        return chance.choice([old[:0], *(chance.choice(o) if hasattr(o, "append") else o for o in others)])
    return chance.choice(REALS) if isinstance(old, float) else chance.choice([*INTEGERS, old + 1, old - 1, *range(12)])


def load_and_run(path, target, chance):
    predictor = lite.load(path, target=target)
    size = chance.choice([0, 1, 3, 4, 4, 4])
    shapes = [[n if isinstance(n, int) else size for n in port.shape] for port in predictor.inputs]
    if all(np.prod([n for n in shape if n], dtype=object) < 100_000 for shape in shapes):
        draws = np.random.default_rng(0)
        predictor.run(*(draws.uniform(0, 3, shape).astype(port.dtype) for shape, port in zip(shapes, predictor.inputs)))


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {"elements": 1 << 20, "memory": 1 << 27, "loop_steps": 50}.items():
        monkeypatch.setattr(lite.limits, name, value)


def assert_survives(models, seeds, folder, target="cpu"):
    path, failures, survivors = folder / "model.onnx", {}, 0
    for seed in seeds:
        chance = random.Random(seed)
        damage = with_damaged_fields if seed % 4 else with_damaged_bytes
        path.write_bytes(damage(chance.choice(models), chance))
        try:
            load_and_run(path, target, chance)
            survivors += 1
        except (lite.ModelError, lite.InputError, lite.LimitError):
            pass
        except Exception as error:
            place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
            failures.setdefault((place.filename, place.lineno), f"seed {seed}: {place.name}: {error!r}")
    assert not failures, "\n".join(failures.values())
    assert 0 < survivors < len(seeds)


def test_damaged_networks(tmp_path):
    models = [parsed(source, domains=["local"]).SerializeToString() for source in SEEDS]
    assert_survives(models, range(400), tmp_path)


@pytest.mark.parametrize(("models", "trials"), [(5, 60), pytest.param(75, 2000, marks=pytest.mark.slow)])
def test_damaged_quantised_networks(tmp_path, models, trials):
    assert_survives([RandomModel(seed).serialised() for seed in range(models)], range(trials), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("constants", [False, True])
def test_damage_to_every_operator(tmp_path, constants):
    cases = [case for case in conformance.cases() if "expanded" not in case.name]
    models = [conformance.with_constant_inputs(case) if constants else case.model for case in cases]
    assert_survives([model.SerializeToString() for model in models], range(5000), tmp_path)
