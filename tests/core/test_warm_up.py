"""`Predictor.warm_up`: what it leaves for the first call, and what it must not change."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core.runtime.control import Loop
from lite_core.runtime.segment import Segment
from tests import corpus
from tests.graphs import variants_of
from tests.onnx.graphs import parsed, saved


@pytest.fixture
def recordings(monkeypatch):
    """The sizes of each recording."""
    examples, record = [], Segment._record
    monkeypatch.setattr(Segment, "_record", lambda self, sizes: examples.append(dict(sizes)) or record(self, sizes))
    return examples


@pytest.fixture
def load(tmp_path):
    return lambda text, target="cpu", **weights: lite.load(saved(parsed(text, **weights), tmp_path), target=target)


def ones(*shape):
    return np.ones(shape, np.float32)


_QUICK = {"branch_pir", "decoder_pir", "lac_fluid", "unet_pir"}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in _QUICK)) for n in corpus.NAMES])
def test_the_first_call_records_nothing_and_gives_paddles_result(name, sweep_target, recordings):
    predictor = lite.load(corpus.path(name), target=sweep_target)
    predictor.warm_up()
    assert variants_of(predictor) == 1
    recordings.clear()
    for case in corpus.cases(name):
        case.check(predictor)
    assert recordings == [] or name.startswith("earlyexit")  # its data makes a tensor empty


@pytest.mark.parametrize(
    ("body", "weights", "shape"),
    [
        ("f = Flatten(x) y = MatMul(f, w)", {"w": ones(3 * 28 * 28, 2)}, (2, 3, 28, 28)),
        ("y = Add(x, w)", {"w": ones(7, 300)}, (2, 3, 7, 300)),
        ("y = Conv(x, w)", {"w": ones(1, 3, 1, 400)}, (2, 3, 2, 500)),
        ("y = SpaceToDepth<blocksize=7>(x)", {}, (2, 3, 14, 21)),
    ],
)
def test_it_finds_sizes_that_the_model_takes(load, recordings, body, weights, shape):
    predictor = load(f"(float[n,3,h,w] x) => (float y) {{ z = Neg(x) {body.replace('(x', '(z')} }}", **weights)
    predictor.warm_up()
    assert len(recordings) == 1
    predictor.run(ones(*shape))
    assert len(recordings) == 1


def test_a_mask_is_made_as_long_as_the_past_and_the_new_tokens(load, recordings):
    inputs = "float[b,past] p, float[b,new] x, float[b,total] mask"
    predictor = load(f"({inputs}) => (float y) {{ all = Concat<axis=1>(p, x) y = Mul(all, mask) }}")
    predictor.warm_up()
    for past in (0, 5):
        predictor.run(ones(2, past), ones(2, 3), ones(2, past + 3))
    assert len(recordings) == 1


def test_many_open_axes_get_small_sizes(load):
    predictor = load("(float[a,b,c,d,e,f,g,h] x) => (float y) { z = Softmax(x) y = Softmax<axis=1>(z) }")
    predictor.warm_up()
    assert 0 < predictor.memory.arenas < 1 << 20


def test_sizes_that_are_not_found_are_left_to_the_first_call(load, recordings):
    predictor = load("(float[n,k] x) => (float y) { y = MatMul(x, w) }", w=ones(4099, 1))
    predictor.warm_up()
    assert predictor.run(ones(1, 4099))[0].tolist() == [[4099]]


def test_an_endless_loop_and_both_sides_of_a_branch_are_recorded_but_not_followed(load, recordings, monkeypatch):
    predictor = load("""(float[n] x, bool go, bool side) => (float y) {
        y = Loop(, go, x) <body = body (int64 i, bool c, float[n] a) => (bool d, float[n] b) {
            d = Identity(c)
            b = If(side) <then_branch = t () => (float[n] u) { u = Exp(a) },
                       else_branch = e () => (float[n] v) { v = Sin(a) }> }> }""")
    monkeypatch.delattr(Loop, "run")
    predictor.warm_up()
    assert len(recordings) == 2


def test_it_draws_no_random_number(load):
    text = "(float[n] x) => (float y) { r = RandomNormalLike<seed=3.0>(x) y = Add(x, r) }"
    cold, warm = load(text), load(text)
    warm.warm_up()
    assert_array_equal(warm.run(ones(5))[0], cold.run(ones(5))[0])


def test_an_index_that_zeros_put_out_of_range_is_no_error(load, target):
    text = "(int64[n] i) => (float y) { j = Sub(i, k) y = Gather(w, j) }"
    predictor = load(text, target, k=np.int64(100), w=np.float32([5, 6]))
    predictor.warm_up()
    assert predictor.run(np.array([101]))[0].tolist() == [6]


def test_only_given_shapes_lead_to_a_variant(load, recordings):
    predictor = load("(float[n,m] x) => (float y) { z = Squeeze(x) y = Softmax(z) }")
    predictor.warm_up()
    assert variants_of(predictor) == 1
    for shape in [(1, 5), (4, 5)]:
        predictor.warm_up({"x": shape})
        count = len(recordings)
        predictor.run(ones(*shape))
        assert len(recordings) == count
    assert variants_of(predictor) == 2


def test_an_input_without_a_rank_needs_its_shape(tmp_path, recordings):
    model = parsed("(float x) => (float y) { y = Softmax(x) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    predictor = lite.load(saved(model, tmp_path))
    predictor.warm_up()
    assert recordings == []
    predictor.warm_up({"x": [2, 3]})
    predictor.run(ones(4, 5))
    assert len(recordings) == 1


def test_the_shapes_of_some_inputs_decide_the_others(load):
    predictor = load("(float[a,b] x, float[c,d] w) => (float y) { z = MatMul(x, w) y = Softmax(z) }")
    predictor.warm_up({"x": (1000, 7)})
    assert predictor.memory.arenas >= 4 * 1000


def test_inputs_that_are_not_given_do_not_broadcast(load, recordings):
    predictor = load("(float[a,b] x, float[c,d] mask) => (float y) { y = Mul(x, mask) }")
    predictor.warm_up({"x": (4, 1500)})
    predictor.run(ones(4, 1500), ones(4, 1500))
    assert len(recordings) == 1


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ((1, 4), lite.InputError, "must be a dictionary"),
        ({"x": (1.5, 4)}, lite.InputError, "must be a dictionary"),
        ({"x": (-1, 4)}, lite.InputError, "cannot have the shape"),
        ({"z": (1, 4)}, lite.InputError, "not one of the model's inputs"),
        ({"x": (4,)}, lite.InputError, "2 axes, not 1"),
        ({"x": ()}, lite.InputError, "2 axes, not 0"),
        ({"x": (1, 3)}, lite.ShapeError, "Reshape"),
        ({"x": (1 << 20, 1 << 20)}, lite.LimitError, "limits.elements"),
    ],
)
def test_wrong_shapes_are_refused(load, shapes, error, message):
    predictor = load("(float[n,m] x) => (float y) { y = Reshape(x, s) }", s=np.array([-1, 2]))
    with pytest.raises(error, match=message):
        predictor.warm_up(shapes)
