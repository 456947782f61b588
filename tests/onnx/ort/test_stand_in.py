"""`import onnxruntime` gives Lite after `stand_in()` and below `lite exec`, with the real package or without it."""

import subprocess
import sys

import onnxruntime  # noqa: F401  one test needs it imported
import pytest

import lite_core as lite
import lite_onnx
from tests.onnx.ort.models import ADD_ONE

HIDE_THE_REAL_ONE = """
import importlib.machinery, importlib.metadata, importlib.util, sys
finder = importlib.machinery.PathFinder
find_spec, find_distributions = finder.find_spec, finder.find_distributions
finder.find_spec = lambda name, *rest, **more: None if name == "onnxruntime" else find_spec(name, *rest, **more)
finder.find_distributions = lambda context: () if context.name == "onnxruntime" else find_distributions(context)
"""
WORKERS = """
import multiprocessing, subprocess, sys

def answer():
    import onnxruntime
    session = onnxruntime.InferenceSession("model.onnx")
    return f"{type(session.predictor).__name__} {session.run(['y'], {'x': [[1, 2, 3]]})[0].sum()}"

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(answer), flush=True)
    subprocess.run([sys.executable, "-c", "import app; print(app.answer())"], check=True)
    print("lite_core" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "model.onnx").write_bytes(ADD_ONE)

    def run(script, *launcher):
        (tmp_path / "app.py").write_text(script)
        command = [sys.executable, "-m", "lite_core", *launcher] * bool(launcher) + [sys.executable, "app.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize("launcher", [(), pytest.param(("exec",), marks=pytest.mark.slow)])
def test_standing_in_needs_neither_onnx_package(run, launcher):
    script = f"""{HIDE_THE_REAL_ONE}
if {not launcher}:
    import lite_core, lite_onnx
    lite_core.Context("host")  # which loads the plugins
    assert "lite_onnx.ort" not in sys.modules
    lite_onnx.stand_in(); lite_onnx.stand_in()
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") == "1.32.0"
import onnxruntime.capi._pybind_state, onnxruntime.capi.onnxruntime_inference_collection
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert onnxruntime.__version__ == "1.32.0" and not importlib.util.find_spec("onnxruntime.quantization")
session = onnxruntime.InferenceSession("model.onnx")
print(session.run(["y"], {{"x": [[-1, 0, 1]]}})[0].tolist(), TypeHelper.get_output_type(session, "best"))
print("onnx" in sys.modules)
"""
    assert run(script, *launcher).stdout == "[[0.0, 1.0, 2.0]] tensor(int64)\nFalse\n"


def test_standing_in_is_refused_once_the_real_one_is_imported():
    with pytest.raises(lite.LiteError, match="already imported"):
        lite_onnx.stand_in()


@pytest.mark.slow
def test_the_real_packages_tools_and_engine_work_beside_the_stand_in(run):
    script = """
import numpy as np, onnx, onnx.parser, onnxruntime
from onnxruntime import backend, datasets, quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from onnxruntime.transformers import optimizer

text = '<ir_version: 10, opset_import: ["" : 21]> g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}>'
onnx.save(onnx.parser.parse_model(text + "{ y = MatMul(x, w) }"), "float.onnx")
feed = {"x": np.ones((1, 2), np.float32)}
class Reader(quantization.CalibrationDataReader):
    feeds = iter([feed])
    def get_next(self):
        return next(self.feeds, None)
quantization.quant_pre_process("float.onnx", "ready.onnx", skip_symbolic_shape=True)
quantization.quantize_static("ready.onnx", "int8.onnx", Reader())
session = onnxruntime.InferenceSession("int8.onnx")
print(type(session.predictor).__name__, session.run(None, feed)[0].round().tolist())

session = onnxruntime.InferenceSession(datasets.get_example("logreg_iris.onnx"))
value = onnxruntime.OrtValue.ortvalue_from_numpy(np.ones((3, 2), np.float32))
print(session.predictor, sorted(session.run(None, {"float_input": value})[1][0]))
try:
    session.run(None, {"float_input": np.ones(1, np.float32)})
except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
    print("caught")
"""
    done = run(script, "exec", "--fallback")
    assert done.stdout.splitlines() == ["Predictor [[4.0, 6.0]]", "None [0, 1, 2]", "caught"]
    assert done.stderr.count("since Lite cannot") == 1


@pytest.mark.slow
def test_workers_run_on_lite_and_say_so_while_their_parent_imports_nothing(run):
    done = run(WORKERS, "exec", "--verbose", "--")
    assert done.stdout.splitlines() == ["Predictor 9.0", "Predictor 9.0", "False"]
    assert len({line.partition(":")[0] for line in done.stderr.splitlines() if "model.onnx" in line}) == 2
