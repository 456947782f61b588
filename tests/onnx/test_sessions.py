"""What a session promises its caller, judged by ONNX Runtime with the state fed back by hand."""

import collections
import copy
import logging
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from tests import assets
from tests.graphs import ops_of
from tests.onnx.decoders import FORMS, FedBack, Shape, decoder, empty_caches, greedy, tokens_after
from tests.onnx.graphs import parsed, reference_session, saved

PROMPT = [[3, 14, 15, 9, 2]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(decoder(), tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def predictor(path):
    return lite.load(path, state="auto")


def by_hand(path, predictor, batch=1):
    return FedBack(reference_session(path), predictor.state, empty_caches(predictor, batch))


def assert_state(session, expected, tolerance=1e-5):
    assert list(session.state) == list(expected)
    for name, array in expected.items():
        assert_allclose(session.state[name], array, atol=tolerance, rtol=0, strict=True, err_msg=name)


def assert_same_step(session, reference, inputs, tolerance=1e-5):
    for ours, theirs in zip(session.run(inputs), reference.run(inputs), strict=True):
        assert_allclose(ours, theirs, atol=tolerance, rtol=0, strict=True)
    assert_state(session, reference.state, tolerance)


@pytest.mark.parametrize("form", FORMS)
def test_greedy_decoding_gives_onnx_runtimes_tokens(tmp_path, sweep_target, form):
    path = saved(decoder(form), tmp_path)
    predictor = lite.load(path, state="auto", target=sweep_target, strict=True)
    session, reference = predictor.session(), by_hand(path, predictor)
    assert_array_equal(greedy(session, PROMPT, 200), greedy(reference, PROMPT, 200))
    assert_state(session, reference.state, 1e-4)
    if sweep_target != "host":
        counts = collections.Counter(ops_of(predictor))
        assert (counts["write_slice"], counts["strided_chain"], counts["fc"] + counts["fused_fc"]) == (4, 4, 2 * 5 + 1)
        cached = [node for node in predictor._streams.variants.latest.executable.graph.nodes if "attention" in node.op]
        assert {x.producer.op for node in cached for x in node.inputs[1:3]} == {"write_slice"}


@pytest.mark.parametrize("form", FORMS)
def test_sequences_of_a_batch_take_several_tokens_at_a_time(tmp_path, rng, form):
    path, batch = saved(decoder(form, Shape(heads=6)), tmp_path), 1 if "Group" in form else 3
    predictor = lite.load(path, state="auto")
    session, reference, earlier = predictor.session(), by_hand(path, predictor, batch), 0
    for count in (7, 1, 2, 40, 1, 3):
        assert_same_step(session, reference, tokens_after(rng.integers(0, 50, (batch, count)), earlier), 1e-4)
        earlier += count


def test_padding_takes_group_query_attention_off_the_path_that_appends_and_back(tmp_path, rng):
    path = saved(decoder("GroupQueryAttention"), tmp_path)
    predictor = lite.load(path, state="auto")
    session, reference = predictor.session(), by_hand(path, predictor, 2)
    for count, lengths in [(4, [4, 4]), (1, [5, 5]), (1, [6, 3]), (1, [7, 7]), (1, [8, 8]), (1, [2, 9]), (1, [10, 10])]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        assert_same_step(session, reference, {"input_ids": rng.integers(0, 50, (2, count)), "attention_mask": mask})


def test_a_float16_cache_stays_float16(tmp_path):
    path = saved(decoder(dtype=np.float16), tmp_path)
    predictor = lite.load(path, state="auto")
    session, reference = predictor.session(), by_hand(path, predictor)
    for earlier, ids in [(0, PROMPT), (5, [[7]]), (6, [[8]])]:
        assert_same_step(session, reference, tokens_after(ids, earlier), 0.02)
    assert {placed.precision for placed in predictor.placement if placed.op == "write_slice"} == {"float16"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["silero_vad", "silero_vad_16k_op15"])
def test_silero_keeps_its_state_for_any_batch(rng, name):
    path = assets.silero_vad(name)
    predictor = lite.load(path, state="auto")
    assert predictor.state == {"state": "stateN"}
    for batch in (1, 3):
        session = predictor.session()
        reference = FedBack(reference_session(path), predictor.state, {"state": np.zeros((2, batch, 128), np.float32)})
        for _ in range(3):
            inputs = {"input": rng.normal(0, 0.1, (batch, 576)).astype(np.float32), "sr": np.array(16000)}
            assert_same_step(session, reference, inputs, 1e-4)


def test_an_lstm_starts_with_zeros_for_the_batch_that_its_input_has(tmp_path, rng, sweep_target):
    graph = """(float[?, ?, 3] x, float[1, ?, 4] h0, float[1, ?, 4] c0) => (float y, float hn, float cn) {
        y, hn, cn = LSTM<hidden_size=4>(x, w, r, "", "", h0, c0)
    }"""
    weights = {"w": rng.random((1, 16, 3), np.float32), "r": rng.random((1, 16, 4), np.float32)}
    path = saved(parsed(graph, **weights), tmp_path)
    predictor = lite.load(path, state="auto", target=sweep_target)
    zeros = dict.fromkeys(["h0", "c0"], np.zeros((1, 2, 4), np.float32))
    session, reference = predictor.session(), FedBack(reference_session(path), {"h0": "hn", "c0": "cn"}, zeros)
    for steps in (5, 1, 3):
        assert_same_step(session, reference, {"x": rng.random((steps, 2, 3), np.float32)})


def test_a_session_takes_and_gives_all_but_the_state(predictor):
    session = predictor.session()
    assert [port.name for port in (*session.inputs, *session.outputs)] == ["input_ids", "attention_mask", "logits"]
    [logits] = session.run_tensors(*tokens_after(PROMPT, 0).values())
    assert logits.shape == (1, 5, 50)
    with pytest.raises(lite.InputError, match='"past_key_0" is state'):
        session.run(**tokens_after([[1]], 5), past_key_0=session.state["past_key_0"])


def test_the_predictor_still_takes_the_state_as_inputs(path, predictor, rng):
    inputs = tokens_after([[4]], 3) | {name: rng.random((1, 2, 3, 16), np.float32) for name in predictor.state}
    for ours, theirs in zip(predictor.run(inputs), reference_session(path).run(None, inputs), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_state_can_be_reordered_cut_and_reset(path, predictor):
    session, reference = predictor.session(), by_hand(path, predictor, 2)
    assert session.state["past_key_0"].shape == (1, 2, 0, 16)
    assert_same_step(session, reference, tokens_after([[1, 2, 3], [4, 5, 6]], 0))
    for name in session.state:
        session.state[name] = reference.state[name] = session.state[name][[1, 1, 0], :, :2].copy()
    assert_same_step(session, reference, tokens_after([[7], [8], [9]], 2))
    with pytest.raises(lite.ShapeError, match="past_key_0"):
        session.run(tokens_after([[1], [2]], 3))
    session.reset()
    assert_same_step(session, by_hand(path, predictor), tokens_after(PROMPT, 0))


def test_the_callers_arrays_are_never_the_state(tmp_path):
    graph = """(float[2] x, float[2] a, float[2] b) => (float y, float new_a, float new_b) {
        new_a = Identity(x)
        y = Add(a, b)
        new_b = Identity(y)
    }"""
    x, b = np.ones(2, np.float32), np.full(2, 10, np.float32)
    session = lite.load(saved(parsed(graph), tmp_path), state="auto").session({"b": b})
    b[:] = 0
    [y] = session.run(x)
    x[:], y[:], session.state["a"][:] = -5, -5, -5
    assert_array_equal(session.run(x)[0], [11, 11])


@pytest.mark.parametrize(
    "duplicate", [lite.Session.copy, copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_copy_goes_its_own_way(path, predictor, duplicate):
    session, reference = predictor.session(), by_hand(path, predictor)
    assert_same_step(session, reference, tokens_after(PROMPT, 0))
    twin, other = duplicate(session), FedBack(reference.engine, reference.pairs, reference.state)
    for earlier in (5, 6):
        assert_same_step(session, reference, tokens_after([[1]], earlier))
        assert_same_step(twin, other, tokens_after([[2]], earlier))
    assert_state(session, reference.state)


@pytest.mark.parametrize(
    "save", [lambda s: s.copy(), copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_copy_of_the_state_stays_as_it_was(path, predictor, save):
    session, reference = predictor.session(), by_hand(path, predictor)
    assert_same_step(session, reference, tokens_after(PROMPT, 0))
    earlier = save(session.state)
    session.run(tokens_after([[1]], 5))
    session.state = earlier
    assert_same_step(session, reference, tokens_after([[2]], 5))


def test_threads_run_sessions_of_one_predictor(path, predictor):
    prompts = [[[i, 2 * i, 7][: 1 + i % 3]] for i in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda prompt: greedy(predictor.session(), prompt, 30), prompts))
    assert_array_equal(results, [greedy(by_hand(path, predictor), prompt, 30) for prompt in prompts])


@pytest.mark.parametrize("count", [1, 40], ids=["with room", "after growing"])
def test_a_call_that_fails_after_appending_leaves_the_state(tmp_path, sweep_target, count):
    graph = """(float[n, 2] x, int64[1] i, float[p, 2] past) => (float y, float present) {
        present = Concat<axis=0>(past, x)
        y = Gather(present, i)
    }"""
    session = lite.load(saved(parsed(graph), tmp_path), state="auto", target=sweep_target).session()
    session.run([[1.0, 2.0]], [0])
    with pytest.raises(lite.InputError, match="out of range"):
        session.run(np.zeros((count, 2), np.float32), [99])
    with lite.CancelScope(timeout=0), pytest.raises(lite.CancelledError):
        session.run([[5.0, 6.0]], [0])
    assert_array_equal(session.run([[3.0, 4.0]], [-1])[0], [[3, 4]])
    assert_array_equal(session.state["past"], [[1, 2], [3, 4]])


def test_a_cache_beyond_the_memory_limit_is_refused_and_kept(path, monkeypatch):
    session = lite.load(path, state="auto").session()
    monkeypatch.setattr(lite.limits, "memory", 60_000)
    with pytest.raises(lite.LimitError, match=r"limits\.memory"):
        greedy(session, PROMPT, 200)
    assert 60_000 * 0.6 < sum(array.nbytes for array in session.state.values()) <= 60_000


def test_state_that_does_not_fit_is_refused(predictor):
    session = predictor.session()
    with pytest.raises(lite.InputError, match='"past" is not one of the model\'s states'):
        session.state["past"] = np.zeros(3)
    with pytest.raises(lite.InputError, match="2 on axis 1, not 3"):
        session.state["past_key_0"] = np.zeros((1, 3, 1, 16), np.float32)
    session.state["past_key_1"] = np.zeros((1, 2, 1, 16), np.float32)
    with pytest.raises(lite.InputError, match="past_key_1"):
        session.run(tokens_after(PROMPT, 0))
    del session.state["past_key_1"]
    session.run(tokens_after(PROMPT, 0))


def test_a_step_records_nothing_and_calls_no_more_python_for_more_layers(tmp_path, caplog):
    def calls_in_a_step(layers):
        session = lite.load(saved(decoder(shape=Shape(layers)), tmp_path), state="auto").session()
        greedy(session, PROMPT, 3)
        with caplog.at_level(logging.DEBUG, "lite_core"):
            caplog.clear()
            for earlier in range(7, 60):
                session.run(tokens_after([[1]], earlier))
            assert not caplog.records
        events, inputs = [], tokens_after([[1]], 60)
        sys.setprofile(lambda *event: events.append(None))
        session.run(inputs)
        sys.setprofile(None)
        return len(events)

    assert calls_in_a_step(1) == calls_in_a_step(5)


def test_weights_are_held_once_for_sessions_and_plain_calls(tmp_path, rng):
    path = saved(decoder(shape=Shape(layers=1, heads=8, hidden=16)), tmp_path)
    predictor = lite.load(path, state="auto")
    assert predictor.memory.weights < 1.1 * path.stat().st_size
    inputs = tokens_after(PROMPT, 0) | empty_caches(predictor)  # the reader gets its weights back from the merged one
    assert_allclose(predictor.run(inputs)[0], reference_session(path).run(None, inputs)[0], atol=1e-4)


@pytest.mark.parametrize("form", ["plain", "GroupQueryAttention"])
def test_a_model_with_state_comes_from_the_cache(tmp_path, form):
    path = saved(decoder(form), tmp_path)
    for _ in range(2):
        predictor = lite.load(path, state="auto", cache=tmp_path / "cache")
        assert_array_equal(greedy(predictor.session(), PROMPT, 3), greedy(by_hand(path, predictor), PROMPT, 3))


def test_a_warm_up_prepares_the_sessions_graph(path, caplog):
    predictor = lite.load(path, state="auto")
    with caplog.at_level(logging.DEBUG, "lite_core"):
        predictor.warm_up({"input_ids": (1, 5)})
    assert any("recorded" in message for message in caplog.messages)
    assert_same_step(predictor.session(), by_hand(path, predictor), tokens_after(PROMPT, 0))


def named(folder, inputs, outputs):
    """A model with these ports, all of one type."""
    takes, gives = (", ".join(f'float[2] "{name}"' for name in names.split()) for names in (inputs, outputs))
    nodes = "\n".join(f'"{name}" = Neg("{inputs.split()[0]}")' for name in outputs.split())
    return saved(parsed(f"({takes}) => ({gives}) {{ {nodes} }}"), folder)


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ("past_key_values.0.key past_key_values.10.value", "present.0.key present.10.value"),
        ("past_key_values.0.decoder.key", "present.0.decoder.key"),
        ("past_0 past_1 past_key_self_0", "present_0 present_1 present_key_self_0"),
        ("state h c", "stateN hn cn"),
        ("h0 c_0 initial_h_1", "hn c_n final_h_1"),
        ("cached_key_0 embed_states processed_lens", "new_cached_key_0 new_embed_states new_processed_lens"),
        ("cache_last_channel cache_last_channel_len", "cache_last_channel_next cache_last_channel_next_len"),
        ("in_n_layer_self_k_cache input_states_1", "out_n_layer_self_k_cache output_states_1"),
    ],
)
def test_the_exporters_names_are_paired_and_no_others(tmp_path, inputs, outputs):
    others = "input input_1 x past_key_values.0.encoder.key", "output output_1 x_out"
    path = named(tmp_path, f"{others[0]} {inputs}", f"{others[1]} {' '.join(outputs.split()[::-1])}")
    assert lite.load(path, state="auto", target="host").state == dict(zip(inputs.split(), outputs.split()))


@pytest.mark.parametrize(
    ("inputs", "outputs", "state", "message"),
    [
        ("x h", "y hn new_h", "auto", r'"h" \(float32\[2\]\): "hn", "new_h"'),
        ("x h h0", "y hn", "auto", r'(?s)"h" .*"hn".*"h0" .*"hn"'),
        ("x past_0 past_1", "y present_0", "auto", r'"past_1" \(float32\[2\]\): "y"\n'),
        ("x s", "y t", "auto", r'(?s)no names mark any state.*"s" \(float32\[2\]\): "y", "t"'),
        ("x h", "y hn", {"h": "hm"}, '"hm" is not one of the model\'s outputs'),
        ("x h", "y hn", {"hn": "h"}, '"hn" is not one of the model\'s inputs'),
        ("x h", "y hn", True, 'state is "auto" or a dictionary'),
    ],
)
def test_an_unclear_pairing_lists_the_candidates(tmp_path, inputs, outputs, state, message):
    with pytest.raises(lite.InputError, match=message):
        lite.load(named(tmp_path, inputs, outputs), state=state)


def test_a_pair_must_have_one_type_and_a_session_needs_a_pair(tmp_path):
    path = saved(parsed("(float[2] h) => (float hn) { hn = Concat<axis=0>(h, h) }"), tmp_path)
    with pytest.raises(lite.InputError, match=r'output "hn" \(float32\[4\]\) cannot feed input "h"'):
        lite.load(path, state="auto")
    with pytest.raises(lite.InputError, match='state="auto"'):
        lite.load(path).session()
