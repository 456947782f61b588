"""The stand-in beside the real Paddle, which is also its judge."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import assets, corpus
from tests.graphs import DIGITS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real paddle")]

NOT_OFFERED = {"Config.to_native_config": "it serves the API of Paddle 1, which is not in paddle.inference"}


def python(*arguments, launcher=(), cwd=None):
    """Run our Python with the real Paddle's packages on its path."""
    [packages] = assets.python_with("paddlepaddle==3.3.1", "setuptools").parents[1].glob("lib/*/site-packages")
    environment = os.environ | {"PYTHONPATH": str(packages)}
    command = [*launcher, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stderr[-3000:])
    return done


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """What the calls gave on Lite, and on Paddle."""

    def report(engine):
        results = tmp_path_factory.mktemp(engine) / "results.pickle"
        python(
            Path(__file__).with_name("paddle_calls.py"), engine, results, assets.ocr_model("rec"), cwd=results.parent
        )
        return pickle.loads(results.read_bytes())

    return report("lite"), report("paddle")


def test_every_public_name_is_offered_or_listed_with_a_reason(reports):
    ours, theirs = (report["surface"] for report in reports)
    missing = theirs["public"] - ours["names"]
    for holder, members in theirs["members"].items():
        offered = ours["members"].get(holder, {})
        missing.update(f"{holder}.{name}" for name in members.keys() - offered.keys())
        for name in members.keys() & offered.keys():
            if offered[name] is not None and members[name] is not None:
                missing.update(f"{holder}.{name}({key}=)" for key in members[name] if key not in offered[name])
    assert missing == NOT_OFFERED.keys()
    assert ours["enums"] == theirs["enums"]


def assert_same(got, want, label):
    if isinstance(want, np.ndarray):
        corpus.assert_close(got, want, label=label)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), label
        for ours, theirs in zip(got, want):
            assert_same(ours, theirs, label)
    else:
        assert got == want, label


def test_calls_give_what_they_give_on_paddle(reports):
    ours, theirs = (report["outcomes"] for report in reports)
    values = {title: outcome for title, outcome in theirs.items() if outcome[0] == "value"}
    assert {"recogniser at height 32", "undeclared shape (2, 3, 4)", "tensors by name"} <= values.keys()
    for title, outcome in values.items():
        assert ours[title][0] == "value", (title, ours[title])
        assert_same(ours[title], outcome, title)


def test_mistakes_raise_paddles_class_and_a_lite_error(reports):
    ours, theirs = (report["outcomes"] for report in reports)
    raised = {title: outcome[1][0] for title, outcome in theirs.items() if outcome[0] == "error"}
    assert {"recogniser at height 96", "wrong rank", "no such input", "no array"} <= raised.keys()
    for title, kind in raised.items():
        assert ours[title][0] == "error" and {kind, "LiteError"} <= set(ours[title][1]), (title, kind, ours[title])


_EVERY_IMPORT = """
import sys
from paddle.inference import Config
import paddle.inference, paddle.inference as by_path, paddle.nn.functional
from paddle import inference
from paddle.inference.wrapper import Tensor
import lite_paddle.inference as ours
assert paddle.inference is by_path is inference is ours and (Config, Tensor) == (ours.Config, ours.Tensor)
assert paddle.nn.functional.relu(paddle.to_tensor([-1.0, 2.0])).tolist() == [0, 2]
inference.create_predictor(Config(sys.argv[1], "inference"))
"""


@pytest.mark.parametrize("before", ["", "import paddle.inference"])
def test_only_inference_is_replaced_however_it_is_reached_and_lite_stays_silent(before):
    script = f"{before}\nimport lite_paddle\nlite_paddle.stand_in()\nlite_paddle.stand_in()\n{_EVERY_IMPORT}"
    assert "loaded" not in python("-c", script, DIGITS).stderr


def test_the_launcher_replaces_it_too_and_names_each_model():
    done = python("-c", _EVERY_IMPORT, DIGITS, launcher=[sys.executable, "-m", "lite_core", "exec", "--verbose"])
    assert done.stderr.count(f"loaded {Path(DIGITS) / 'inference.json'} on cpu") == 1


_FALLBACK = """
import warnings
import numpy as np, paddle, pytest
import lite_core as lite, lite_paddle

class Unusual(paddle.nn.Layer):
    def forward(self, x):
        return paddle.cummax(paddle.cross(x, x.flip(1), axis=1), axis=1)[0]

paddle.jit.save(Unusual(), "unusual", input_spec=[paddle.static.InputSpec([-1, 3], "float32", "x")])
x = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
want = np.maximum.accumulate(np.cross(x, x[:, ::-1]), axis=1)

def configured(inference):
    config = inference.Config("unusual.json", "unusual.pdiparams")
    config.disable_mkldnn()
    config.switch_ir_optim(x=False)
    config.set_cpu_math_library_num_threads(3)
    config.disable_glog_info()
    config.enable_use_gpu(100, 0, inference.PrecisionType.Half)
    config.disable_gpu()
    config.pass_builder().append_pass("identity_op_clean_pass")
    inference.InternalUtils.set_transformer_posid(config, "positions")
    return config

theirs = configured(paddle.inference)
lite_paddle.stand_in()
from paddle import inference
with pytest.raises(lite.UnsupportedError, match="cross, pd_op.cummax.*fallback=True"):
    inference.create_predictor(configured(inference))

lite_paddle.stand_in(fallback=True)
with pytest.warns(UserWarning, match="unusual.json.*cross, pd_op.cummax") as caught:
    predictor = inference.create_predictor(configured(inference))
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    np.testing.assert_allclose(output.copy_to_cpu(), want, atol=1e-6)
    np.testing.assert_allclose(predictor.clone().run([paddle.to_tensor(x)])[0].numpy(), want, atol=1e-6)
assert [warning.filename for warning in caught] == [__file__]
assert isinstance(predictor, inference.Predictor)
with pytest.raises(ValueError) as mistake:
    predictor.run([x[:, :2]])
assert isinstance(mistake.value, lite.LiteError)

replayed = inference.fallback._replayed(configured(inference))
assert replayed.summary() == theirs.summary()
assert replayed.pass_builder().all_passes() == theirs.pass_builder().all_passes()

with warnings.catch_warnings():
    warnings.simplefilter("error")
    digits = inference.create_predictor(inference.Config(DIGITS, "inference"))
    with pytest.raises(lite.ModelError, match="missing.pdiparams"):
        inference.create_predictor(inference.Config(DIGITS + "/inference.json", "missing.pdiparams"))
image, seen = [np.ones((1, 1, 8, 8), np.float32)], []
[on_lite] = digits.run(image)
with pytest.warns(UserWarning, match="hook"):
    digits.register_output_hook(lambda operator, name, tensor: seen.append(operator))
np.testing.assert_allclose(digits.run(image)[0], on_lite, atol=1e-5)
assert seen
"""


def test_a_fallback_hands_over_only_what_lite_cannot_run(tmp_path):
    script = tmp_path / "fallback.py"
    script.write_text(f"DIGITS = {str(DIGITS)!r}\n{_FALLBACK}")
    python(script, cwd=tmp_path)
