import json
import resource
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lite_core as lite
from lite_core import diagnostics
from lite_core.cli import main
from tests import corpus
from tests.graphs import DIGITS, SEVEN, floats, model_of


@pytest.fixture
def lite_json(capsys):
    def run(*arguments, status=0):
        assert main([*map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def model_file(register, tmp_path):
    """Gives a path at which a model built in the test is found."""

    def save(function, **inputs):
        (path := tmp_path / "model.built").write_text("built")
        register(
            lite_formats=lambda: [lite.Format("built", lambda p: p == path, lambda *_: model_of(function, **inputs))]
        )
        return path

    return save


def test_the_sample_image_is_a_seven(capsys):
    assert main(["run", str(DIGITS), str(SEVEN)]) == 0
    assert "top: 7 (0.9" in capsys.readouterr().out


@pytest.mark.parametrize("shape", [("n", 3, "h", "w"), (1, "h", "w", 3)])
def test_an_image_is_resized_normalised_and_laid_out_for_the_model(lite_json, model_file, tmp_path, shape):
    Image.new("RGB", (9, 9), (10, 20, 30)).save(tmp_path / "x.png")
    model, saved = model_file(lambda b, x: x, x=floats(*shape)), tmp_path / "y.npy"
    lite_json("run", model, "--size=4x2", "--mean=1,2,3", "--scale=1/2", "--bgr", tmp_path / "x.png", "--save", saved)
    y = np.load(saved) if shape[3] == 3 else np.load(saved).transpose(0, 2, 3, 1)
    assert_allclose(y, np.broadcast_to([14.5, 9, 3.5], (1, 2, 4, 3)))


def test_16_bit_transparent_and_rotated_images_are_read_as_a_viewer_shows_them(lite_json, model_file, tmp_path):
    model = model_file(lambda b, x: x, x=floats(1, 1, "h", "w"))
    Image.fromarray(np.uint16([[0, 0x8080]])).save(tmp_path / "deep.png")
    Image.new("LA", (2, 1), (0, 0)).save(tmp_path / "clear.png")
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(np.uint8([[1, 2]])).save(tmp_path / "turned.png", exif=exif)
    results = lite_json("run", model, *(tmp_path / f"{n}.png" for n in ("deep", "clear", "turned")), "--scale=1")
    assert [result["outputs"][0]["values"] for result in results["results"]] == [[0, 128], [255, 255], [2, 1]]


def test_several_inputs_come_by_name_by_position_or_in_one_archive(lite_json, tmp_path):
    case, saved = corpus.cases("bert_pir")[0], tmp_path / "out.npz"
    names = [port.name for port in lite.read_model(corpus.path("bert_pir")).inputs]
    for name in names:
        np.save(tmp_path / name, case.inputs[name])
    np.savez(tmp_path / "all", **case.inputs)
    by_position = [tmp_path / f"{name}.npy" for name in names]
    for inputs in (by_position, [f"{n}={p}" for n, p in zip(names, by_position)][::-1], [tmp_path / "all.npz"]):
        lite_json("run", corpus.path("bert_pir"), *inputs, "--save", saved)
        for got, want in zip(np.load(saved).values(), case.outputs, strict=True):
            corpus.assert_close(got, want)


def test_a_lod_comes_in_through_an_archive(lite_json, tmp_path):
    case = corpus.cases("grnn_fluid")[0]
    [(name, tensor)] = case.inputs.items()
    np.savez(tmp_path / "x", **{name: tensor.numpy(), f"{name}.lod0": tensor.lod[0]})
    [result] = lite_json("run", corpus.path("grnn_fluid"), tmp_path / "x.npz")["results"]
    assert [tuple(output["shape"]) for output in result["outputs"]] == [y.shape for y in case.outputs]


def test_bad_files_in_a_folder_are_reported_and_the_good_results_are_kept(lite_json, tmp_path):
    (folder := tmp_path / "in").mkdir()
    shutil.copy(SEVEN, folder / "a.png")
    (folder / "b.png").write_bytes(SEVEN.read_bytes()[:50])
    np.save(folder / "c.npy", np.zeros((1, 2), np.float32))
    np.save(folder / "d.npy", np.array([{}]), allow_pickle=True)
    shutil.copy(SEVEN, folder / "e.png")
    results = lite_json("run", DIGITS, folder, "--save", tmp_path / "out", status=1)["results"]
    assert ["error" in result for result in results] == [False, True, True, True, False]
    assert "expected shape" in results[2]["error"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png.npz", "e.png.npz"]


def test_saving_never_overwrites_an_input(lite_json, tmp_path):
    np.save(path := tmp_path / "x.npy", np.zeros((1, 1, 8, 8), np.float32))
    assert "overwrite" in lite_json("run", DIGITS, path, "--save", path, status=1)["error"]
    assert np.load(path).shape == (1, 1, 8, 8)


def dense(b, x):
    with b.source("Gemm", '<script>alert("x")</script>\x1b[2J[red]'):
        return b.matmul(x, b.constant(np.ones((30, 20), np.float32)))


def test_inspect_counts_flops_and_keeps_names_as_text(lite_json, model_file, tmp_path, capsys):
    model = model_file(dense, x=floats("n", 30))
    found = lite_json("inspect", model, "--shape=7,30", "--draw", tmp_path / "graph.svg")
    assert (found["flops"], found["parameters"], found["placement"][0]["target"]) == (2 * 7 * 30 * 20, 600, "cpu")
    drawing = ElementTree.parse(tmp_path / "graph.svg").getroot()
    assert not [element for element in drawing.iter() if "script" in element.tag]
    assert '<script>alert("x")</script>' in "".join(drawing.itertext())
    main(["inspect", str(model), "--ops"])
    assert r"</script>\x1b[2J[red]" in capsys.readouterr().out


def test_a_drawing_includes_the_bodies_of_loops():
    assert "end of while" in diagnostics.draw(lite.load(corpus.path("decoder_pir")))


def test_bench_varies_the_shapes_that_are_ranges(lite_json, monkeypatch):
    batches, run = [], lite.Predictor.run
    monkeypatch.setattr(lite.Predictor, "run", lambda self, x: batches.append(x["image"].shape[0]) or run(self, x))
    result = lite_json("bench", DIGITS, "--shape=2:8:2,1,8,8", "--runs=30")
    assert (result["runs"], set(batches)) == (30, {2, 4, 6, 8})
    assert result["p50_ms"] <= result["p90_ms"] <= result["p99_ms"]


def test_profile_accounts_for_every_flop_and_writes_a_trace(lite_json, tmp_path, target):
    arguments = [corpus.path("resnet_pir"), "--target", target, "--shape=2,3,32,32"]
    result = lite_json("profile", *arguments, "--runs=2", "--trace", tmp_path / "trace.json")
    assert sum(op["flops"] for op in result["ops"]) == lite_json("inspect", *arguments)["flops"] > 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == [op["op"] for op in result["ops"]]


def test_diff_names_the_first_op_that_is_not_finite(lite_json, model_file):
    def network(b, x):
        for op in ("tanh", "log", "sigmoid"):
            with b.source(op, f"my_{op}"):
                x = b.unary(op, x)
        return x

    found = lite_json("diff", model_file(network, x=floats(50)), status=1)
    assert (found["verdict"], found["first_op"]) == ("not finite", 'log "my_log"')


def test_diff_compares_passes_on_and_off(lite_json):
    assert lite_json("diff", corpus.path("resnet_pir"), "--against=cpu,no-passes")["verdict"] == "same"


def test_plugins_ops_and_check_speak_json(lite_json):
    assert {"cpu", "paddle"} <= {plugin["name"] for plugin in lite_json("plugins")["plugins"]}
    assert lite_json("ops")["conv2d"]["cpu"] == "yes"
    assert "hard_swish" in lite_json("ops", "--format=paddle")
    assert lite_json("check", "cpu", "--op=softmax")["failed"] == 0


@pytest.mark.parametrize(
    "option",
    [
        "--shape=1,x",
        "--shape=9:3",
        "--size=0",
        "--scale=1/0",
        "--threads=-1",
        "--mean=nan",
        "--mean=1,5 2",
        "--limit=depth=3",
        "--limit=elements=4GiB",
    ],
)
def test_a_malformed_option_is_a_usage_error(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", str(DIGITS), option])
    assert "is not a" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (("batch", 5, 6), [1, 5, 6]),
        (("n", "h", "w"), [1, 5, 6]),
        (("channels", "h", "w"), [3, 5, 6]),
        (("h", "w", "c"), [5, 6, 3]),
        (("n", "k", "h", "w"), [1, 3, 5, 6]),
        (("n", 5, 6, "k"), [1, 5, 6, 3]),
    ],
)
def test_one_image_is_one_sample_whichever_axes_are_open(lite_json, model_file, tmp_path, declared, expected):
    Image.new("L", (6, 5), 200).save(tmp_path / "x.png")
    [result] = lite_json("run", model_file(lambda b, x: x, x=floats(*declared)), tmp_path / "x.png")["results"]
    assert result["outputs"][0]["shape"] == expected


def test_a_colour_image_is_refused_where_the_shape_has_no_place_for_colours(lite_json, model_file, tmp_path):
    Image.new("RGB", (6, 5), "red").save(tmp_path / "x.png")
    model = model_file(lambda b, x: x, x=floats("n", "h", "w"))
    assert "where colours go" in lite_json("run", model, tmp_path / "x.png", status=1)["error"]


@pytest.mark.parametrize("shape", ["[2, 1, 8, 8]", "(2,1,8,8,)", "2 1 8 8", "2X1x8\u00d78", "image=2\uff0c1, 8 , 8"])
def test_a_shape_may_be_typed_or_pasted_in_many_ways(lite_json, shape):
    assert lite_json("inspect", DIGITS, "--shape", shape)["shapes"] == {"image": [2, 1, 8, 8]}


@pytest.mark.parametrize("mean", ["[0.5, 1, 1.5]", "(1/2, 1, 3 / 2)", ".5 1. 15e-1"])
def test_numbers_may_be_typed_or_pasted_in_many_ways(lite_json, model_file, tmp_path, mean):
    Image.new("RGB", (1, 1)).save(tmp_path / "x.png")
    model = model_file(lambda b, x: x, x=floats(1, 3, 1, 1))
    [result] = lite_json("run", model, tmp_path / "x.png", "--mean", mean, "--scale=-1")["results"]
    assert result["outputs"][0]["values"] == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run x.npy --mean=0 --bgr", "--mean and --bgr would do nothing"),
        ("diff --size=4", "--size would do nothing"),
        ("bench x.npy x.npy --shape=1,1,8,8", "--shape is for made-up inputs"),
        ("profile --top=3", "--json gives every op"),
        ("run x.npy --save=y.json", "not .json"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(lite_json, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.zeros((1, 1, 8, 8), np.float32))
    verb, *rest = command.split()
    assert message in lite_json(verb, DIGITS, *rest, status=1)["error"]


def test_a_limit_may_be_changed_for_one_command(lite_json, capsys, monkeypatch):
    monkeypatch.setattr(lite.limits, "nodes", 2)
    assert main(["run", str(DIGITS)]) == 1
    assert "give --limit nodes=NUMBER" in capsys.readouterr().err
    lite_json("run", DIGITS, "--limit", "nodes=1,000", "--limit", "memory=1GiB")
    assert lite.limits.nodes == 2


def test_the_files_that_windows_leaves_in_a_folder_are_passed_over(lite_json, tmp_path):
    for name in ("a.png", "Thumbs.db", "Desktop.ini", "a.png:Zone.Identifier", ".DS_Store"):
        (tmp_path / name).write_bytes(SEVEN.read_bytes() if name == "a.png" else b"[.ShellClassInfo]")
    assert [result["files"] for result in lite_json("run", DIGITS, tmp_path)["results"]] == [[str(tmp_path / "a.png")]]


@pytest.mark.parametrize("command", ["run --save=y.npz", "run --save=Y.NPY", "inspect --draw=y", "profile --trace=y"])
def test_a_failed_write_leaves_the_earlier_file_whole(lite_json, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    verb, option = command.split()
    lite_json(verb, DIGITS, option)
    [file] = tmp_path.iterdir()
    earlier, bounds = file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 10 * 9, bounds[1]))
    try:
        error = lite_json(verb, DIGITS, option, status=1)["error"]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, bounds)
    assert f"{file.name} could not be written" in error
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], earlier)


def test_saving_keeps_a_link_and_the_files_permissions(lite_json, tmp_path):
    (file := tmp_path / "kept").touch(0o600)
    (tmp_path / "y.npy").symlink_to(file)
    lite_json("run", DIGITS, "--save", tmp_path / "y.npy")
    assert (np.load(file).shape, file.stat().st_mode & 0o777) == ((1, 10), 0o600)


def test_a_trace_never_overwrites_the_model(lite_json, tmp_path):
    model = shutil.copytree(DIGITS, tmp_path / "model")
    error = lite_json("profile", model, "--runs=1", "--trace", model / "inference.json", status=1)["error"]
    assert "would overwrite the model's file" in error
