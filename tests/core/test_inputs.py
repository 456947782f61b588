"""Bad input gives an error that names the cause, and ordinary variety just works."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from tests import corpus
from tests.graphs import floats, model_of

TABLE = np.arange(15, dtype=np.float32).reshape(5, 3)
X, IDS = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3), np.array([4, 0])


@functools.cache
def lookup_on(target):
    def lookup(b, x, ids):
        with b.source("embedding", "words"):
            return b.unary("relu", b.add(x, b.gather(b.constant(TABLE), ids, wraps=False)))

    return lite.Predictor(
        model_of(lookup, x=floats("n", 3), ids=lite.TensorType("int64", ["n"])), target=target, strict=True
    )


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([{"x": X, "idz": IDS}], '"idz" is not one of the model\'s inputs, which are "x", "ids"'),
        ([{"x": X}], 'input "ids" is missing'),
        ([X, IDS, IDS], "3 inputs were given"),
        ([X[0], IDS], r'input "x": expected shape \[n, 3\], got \[3\]: 2 axes'),
        ([X[:, :2], IDS], 'input "x": .* 3 on axis 1, not 2'),
        ([X, IDS[:1]], 'input "ids": .* 2 on axis 0 to agree with "n"'),
        ([X, IDS.astype(np.float32)], 'input "ids": expected int64, got float32'),
        ([X.astype(np.int32), IDS], 'input "x": expected float32, got int32'),
        ([np.zeros((2, 3), np.uint8), IDS], "got uint8; convert and normalise the image"),
        ([np.full((2, 3), 1e300), IDS], "do not fit"),
        (["photo.png", IDS], 'input "x": expected an array of numbers, not str'),
        ([X, np.array([0, 5])], 'embedding "words": .*out of range'),
        ([X, np.array([-1, 0])], 'embedding "words": .*out of range'),
        ([X, np.array([2**32, 0])], 'embedding "words": .*out of range'),
    ],
)
def test_bad_input_is_named_and_the_next_call_works(target, inputs, message):
    with pytest.raises(lite.InputError, match=message):
        lookup_on(target).run(*inputs)
    assert_array_equal(lookup_on(target).run(X, IDS)[0], np.maximum(X + TABLE[IDS], 0))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


VARIETIES = {
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "unaligned": unaligned,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "other width": lambda a: a.astype(np.float64 if a.dtype.kind == "f" else np.int32),
    "list": np.ndarray.tolist,
    "tensor": lite.Tensor.from_numpy,
    "dlpack": OnlyDlpack,
}


@pytest.mark.parametrize("variety", VARIETIES)
def test_ordinary_variety_just_works(target, variety):
    lookup_on(target).run(-X, IDS)  # later calls of this shape may skip the checks
    for _ in range(2):
        [y] = lookup_on(target).run(VARIETIES[variety](X), ids=VARIETIES[variety](IDS))
        assert_array_equal(y, np.maximum(X + TABLE[IDS], 0))


def test_inputs_may_come_as_one_list():
    assert_array_equal(lookup_on("host").run([X, IDS])[0], lookup_on("host").run(X, IDS)[0])


@pytest.mark.parametrize("name", ["resnet_pir", "vit_legacy", "bert_pir", "crnn_pir"])
def test_an_empty_batch_gives_empty_outputs(target, name):
    case = corpus.cases(name)[0]
    outputs = lite.load(corpus.path(name), target=target).run({key: x[:0] for key, x in case.inputs.items()})
    assert [(y.size, y.ndim) for y in outputs] == [(0, y.ndim) for y in case.outputs]


@pytest.mark.parametrize("name", ["resnet_pir", "mobilenetv3_pir", "vit_legacy"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_nan_and_infinity_reach_the_output_of_their_own_sample_only(target, name, poison):
    case = corpus.cases(name)[0]
    [(key, x)] = case.inputs.items()
    x = np.concatenate([x[:1], x[:1]])
    x[0, :, 4:9, 4:9] = poison
    [y] = lite.load(corpus.path(name), target=target).run({key: x})
    assert not np.isfinite(y[0]).any()
    assert_allclose(y[1], case.outputs[0][0], atol=1e-4)


def test_a_missing_or_inconsistent_lod_names_the_input(target):
    predictor, case = lite.load(corpus.path("grnn_fluid"), target=target), corpus.cases("grnn_fluid")[0]
    [(name, tensor)] = case.inputs.items()
    with pytest.raises(lite.InputError, match=f'input "{name}": it needs a LoD'):
        predictor.run(tensor.numpy())
    changed = lite.Tensor.from_numpy(tensor.numpy())
    changed.lod = [[0, tensor.shape[0] + 1]]
    with pytest.raises(lite.InputError, match=f'input "{name}": LoD offsets must'):
        predictor.run(changed)
    case.check(predictor)


def test_an_intermediate_beyond_the_limits_is_refused_before_it_is_allocated(target, monkeypatch):
    model = model_of(lambda b, x: b.reduce("sum", b.mul(x, b.transpose(x, (1, 0))), [1]), x=floats("n", 1))
    predictor = lite.Predictor(model, target=target)
    with pytest.raises(lite.LimitError, match=r"\[50000, 50000\] has more than 2,147,483,647 elements"):
        predictor.run(np.ones((50_000, 1), np.float32))
    monkeypatch.setattr(lite.limits, "memory", 2**20)
    with pytest.raises(lite.LimitError, match=r"limits\.memory"):
        predictor.run(np.ones((1000, 1), np.float32))
    assert predictor.run(np.ones((2, 1), np.float32))[0].tolist() == [2, 2]


def test_results_share_memory_with_nothing(target):
    def aliases(b, x):
        y = b.unary("tanh", x)
        return x, b.reshape(x, [-1]), y, y, b.reshape(y, [-1]), b.constant(TABLE), b.apply(ops.SoftmaxParam(), y)

    predictor, x = lite.Predictor(model_of(aliases, x=floats("n", 3)), target=target), X.copy()
    first = predictor.run(x)
    kept = [y.copy() for y in first]
    for i, y in enumerate(predictor.run(x + 1)):
        y[...] = 9
        assert_array_equal(first[i], kept[i])
    for i, y in enumerate(first):
        assert_array_equal(y, kept[i])
        y[...] = 7
    assert_array_equal(x, X)
    assert_array_equal(predictor.run(x)[5], TABLE)
