"""What each operating system does in its own way. These also run on the installed wheels, under wine and qemu."""

import gc
import os
import pickle
import shutil
import signal
import socket
import sys
import threading
import time

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core.cli import main
from lite_core.toolkit.disk_cache import DiskCache
from tests.cpu.checks import conv
from tests.graphs import DIGITS, SEVEN, floats, model_of


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "我的 模型").mkdir()
    return tmp_path / "我的 模型"


@pytest.fixture
def doubler(folder):
    """An ONNX model whose names are Chinese, with its weight in a file of its own."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> test (float[3] x) => (float[3] y) { y = Mul(x, w) }'
    )
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = "加倍"
    weight = model.graph.initializer.add(name="w", dims=[3], data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="权重/二.bin")
    (folder / "权重").mkdir()
    (folder / "权重" / "二.bin").write_bytes(np.float32([2, 2, 2]).tobytes())
    (folder / "加倍.onnx").write_bytes(model.SerializeToString())
    return folder / "加倍.onnx"


def test_a_command_reads_and_replaces_files_with_chinese_names(folder, capsys):
    model, image = shutil.copytree(DIGITS, folder / "数字", copy_function=shutil.copy), folder / "七.png"
    shutil.copy(SEVEN, image)
    (folder / "结果.npy").write_bytes(b"earlier")
    assert main(["run", str(model), str(image), "--strict", "--save", str(folder / "结果.npy")]) == 0
    assert "top: 7 (0.9" in capsys.readouterr().out
    assert np.load(folder / "结果.npy").argmax() == 7


def test_a_model_of_several_files_loads_and_pickles_and_holds_none_open(doubler):
    time.sleep(0.02)
    for file in doubler.parent.rglob("*.*"):
        os.utime(file)  # so that it was last changed after it was made, which Windows tells apart
    predictor = pickle.loads(pickle.dumps(lite.load(doubler)))
    shutil.rmtree(doubler.parent)
    assert_array_equal(predictor.run(np.float32([1, 2, 3]))[0], [2, 4, 6])


@pytest.mark.parametrize("command", ["run", "inspect", "profile"])
def test_a_name_that_the_output_cannot_encode_is_escaped(doubler, tmp_path, monkeypatch, command):
    with (tmp_path / "out").open("w", encoding="cp1252") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)  # as on a Western Windows, with the output redirected
        assert main([command, str(doubler)]) == 0
    assert r"\u52a0\u500d" in (tmp_path / "out").read_text("cp1252")


def test_the_model_cache_sees_a_new_weight_with_the_same_size_and_time(doubler, folder, caplog):
    weight, x = folder / "权重" / "二.bin", np.float32([1, 2, 3])
    status = weight.stat()
    caplog.set_level("INFO", "lite_core")
    for factor in (2, 3):
        weight.write_bytes(np.full(3, factor, np.float32).tobytes())
        os.utime(weight, ns=(status.st_atime_ns, status.st_mtime_ns))
        time.sleep(0.02)  # a newer file would be hashed in any case
        for _ in range(2):
            assert_array_equal(lite.load(doubler, cache=folder / "缓存").run(x)[0], factor * x)
        gc.collect()  # Windows replaces no file that is mapped
    assert [record.levelname for record in caplog.records if "缓存" in record.getMessage()] == ["INFO"] * 4


def test_the_disk_cache_replaces_an_entry(folder, monkeypatch):
    monkeypatch.setenv("LITE_CACHE_DIR", str(folder))
    for value in (b"first\r\n\x1a", b"second\n"):
        DiskCache("test").put("键", value)
        assert DiskCache("test").get("键") == value


@pytest.fixture(scope="module")
def tower():
    """On an image of 512 x 512 it takes seconds."""

    def network(b, x):
        for _ in range(48):
            x = b.unary("relu", conv(b, np.random.default_rng(0), x, 32, 5))
        return x

    predictor = lite.Predictor(model_of(network, x=floats(1, 32, "h", "w")), threads=2, strict=True)
    predictor.run(np.ones((1, 32, 2, 2), np.float32))
    return predictor


def test_ctrl_c_stops_a_call_and_reaches_the_applications_wakeup_socket(tower):
    x, out = np.ones((1, 32, 512, 512), np.float32), np.zeros((1, 32, 512, 512), np.float32)
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        reader.settimeout(10)
        earlier = signal.set_wakeup_fd(writer.fileno()), signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()  # Windows too uses another thread
                tower.run_into([out], x)
        finally:
            signal.signal(signal.SIGINT, earlier[1])
            assert signal.set_wakeup_fd(earlier[0]) == writer.fileno()
        assert reader.recv(9) == bytes([signal.SIGINT])
    assert not out.any()


def test_a_timeout_stops_a_call(tower):
    x, out = np.ones((1, 32, 512, 512), np.float32), np.zeros((1, 32, 512, 512), np.float32)
    with pytest.raises(lite.CancelledError), lite.CancelScope(0.05):
        tower.run_into([out], x)
    assert not out.any()


def test_a_plugins_library_loads_from_a_chinese_path(folder, register):
    """LITE_TEST_LIBRARY is negate.c, compiled beforehand for a platform that has no compiler here."""
    source = os.environ.get("LITE_TEST_LIBRARY") or os.path.join(os.path.dirname(__file__), "native", "negate.c")
    code = folder / f"取反{os.path.splitext(source)[1]}"
    shutil.copy(source, code)

    class Theirs(lite.Kernel, op="negative", place=lite.Place("cpu"), alias="theirs", priority=10):
        def record(self, commands, x, out):
            commands.call(self.device.function(code, "negate"), x, out, count=x.size)

    register(lite_kernels=lambda target: [Theirs] * (target.name == "cpu"))
    predictor = lite.Predictor(model_of(lambda b, x: b.unary("negative", x), x=floats("n")))
    assert predictor.placement[0].kernel == "Theirs"
    assert_array_equal(predictor.run(np.arange(999, dtype=np.float32))[0], -np.arange(999))
