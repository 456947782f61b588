"""The packages, built and installed outside the checkout as a user would."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import corpus
from tests.graphs import DIGITS, ROOT, SEVEN

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]

UV = [sys.executable, "-m", "uv", "--no-config", "--quiet"]
PLUGINS = ["cpu", "cuda", "ocr", "onnx", "opencl", "paddle"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def call(*command, cwd=None, status=0):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(status)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the files that a clone would have."""
    folder = tmp_path_factory.mktemp("source")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Gives a package's wheel, which is built from its sdist. LITE_TEST_WHEELS names a folder that has them already."""

    @functools.cache
    def build(name):
        if folder := os.environ.get("LITE_TEST_WHEELS"):
            tag = f"manylinux*_{platform.machine()}" if name == "cpu" else "any"
            return next(Path(folder).absolute().glob(f"lite_{name}-*-{tag}.whl"))
        out = tmp_path_factory.mktemp(name)
        call(
            *UV,
            "build",
            "--no-sources",
            "--out-dir",
            out,
            source if name == "core" else source / "plugins" / f"lite_{name}",
        )
        assert len(list(out.glob("*.tar.gz"))) == 1
        return next(out.glob("*.whl"))

    return build


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = folder, folder / "env" / "bin" / "python"
        call(*UV, "venv", "--python", python, folder / "env")

    def install(self, *requirements):
        call(*UV, "pip", "install", "--no-sources", "--python", self.python, *requirements, cwd=self.folder)

    def uninstall(self, name):
        call(*UV, "pip", "uninstall", "--python", self.python, name)

    def lite(self, *arguments, status=0):
        return call(self.python.with_name("lite"), *arguments, cwd=self.folder, status=status)

    def plugins(self):
        return {plugin["name"]: plugin for plugin in json.loads(self.lite("plugins", "--json"))["plugins"]}

    def assert_reads_the_seven(self, *options):
        assert "top: 7 (0.9" in self.lite("run", DIGITS, SEVEN, *options)


@pytest.fixture
def env(tmp_path):
    return Environment(tmp_path)


def test_the_core_alone_says_what_to_install_and_each_plugin_comes_and_goes(env, wheel):
    env.install(wheel("core"))
    assert all(f"./plugins/lite_{name}" in env.lite("plugins") for name in PLUGINS)
    assert "Install lite-cpu" in env.lite("run", DIGITS, status=1)
    assert "Install lite-paddle" in env.lite("run", DIGITS, "--target=host", status=1)
    for name in PLUGINS:
        env.install(wheel(name))
        assert {found: plugin["problems"] for found, plugin in env.plugins().items()} == {"host": [], name: []}
        env.uninstall(f"lite-{name}")
        assert list(env.plugins()) == ["host"]


RUN_A_LAYER = """
import sys, numpy as np, lite_core as lite
from lite_core import ops, testing
model = testing.single_op(ops.FcParam(), lite.TensorType("float32", ("n", 2)), np.float32([[1], [10]]))
print(lite.Predictor(model, target=sys.argv[1], strict=True).run(np.float32([[3, 4]]))[0].item())
"""


@pytest.mark.parametrize(("name", "driver"), [("cpu", []), ("opencl", ["pyopencl[pocl]"])])
def test_a_backend_alone_with_the_core_runs_a_model(env, wheel, name, driver):
    env.install(wheel("core"), wheel(name), *driver)
    assert call(env.python, "-c", RUN_A_LAYER, name, cwd=env.folder) == "43.0\n"


def test_cuda_without_cupy_harms_nothing_and_says_what_to_install(env, wheel):
    env.install(f"{wheel('core')}[image]", *map(wheel, ("cpu", "cuda", "paddle")))
    env.assert_reads_the_seven("--target=auto")
    assert "cu13" in env.lite("run", DIGITS, "--target=cuda", status=1)


def test_the_wheels_are_typed_and_small(wheel):
    sizes = {}
    for name in ("core", *PLUGINS):
        with zipfile.ZipFile(wheel(name)) as archive:
            assert {path.partition("/")[0] for path in archive.namelist() if ".dist-info" not in path} == {
                f"lite_{name}"
            }
            assert f"lite_{name}/py.typed" in archive.namelist()
            sizes[name] = sum(member.file_size for member in archive.infolist())
    assert sizes["core"] + sizes["cpu"] + sizes["paddle"] < 5e6
    assert "-abi3-" in wheel("cpu").name


def test_pip_installs_from_a_git_url(env, source, wheel):
    urls = [f"git+{source.as_uri()}{part}" for part in ("", "#subdirectory=plugins/lite_paddle")]
    others = wheel("cpu"), "pillow"  # to compile the extension a second time would take a minute
    call(sys.executable, "-m", "pip", "--python", env.python, "install", "--quiet", "--no-compile", *urls, *others)
    env.assert_reads_the_seven()


def newest_python():
    found = json.loads(call(*UV[:-1], "python", "list", "--only-installed", "--output-format=json"))
    paths = [entry["path"] for entry in found if entry["implementation"] == "cpython" and entry["variant"] == "default"]
    paths += Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.*[0-9]/bin/python")
    return max(paths, key=lambda path: int(call(path, "-c", "import sys; print(sys.hexversion)")))


def lower_bounds():
    projects = [
        tomllib.loads(path.read_text())["project"] for path in (ROOT / "pyproject.toml", *ROOT.glob("plugins/*/*.toml"))
    ]
    wanted = [r for project in projects for r in project["dependencies"]] + projects[0]["optional-dependencies"][
        "image"
    ]
    return [re.sub(">=", "==", requirement) for requirement in wanted if not requirement.startswith("lite-")]


@pytest.mark.parametrize("setting", ["newest python", "lower bounds"])
def test_everything_installs_and_runs(tmp_path, wheel, setting):
    env = Environment(tmp_path, newest_python() if setting == "newest python" else sys.executable)
    pins = lower_bounds() if setting == "lower bounds" else []
    env.install(f"{wheel('core')}[image]", *map(wheel, PLUGINS), "pyopencl[pocl]", *pins)
    assert [plugin["problems"] for plugin in env.plugins().values()] == [[]] * (1 + len(PLUGINS))
    for target in ("cpu", "opencl"):
        env.assert_reads_the_seven("--target", target)
    assert env.lite("check", "cpu").endswith(" 0 failed\n")
    assert env.lite("diff", corpus.path("bert_legacy"), "--shape=2,9").startswith("same")
    assert "Linear" in env.lite("profile", DIGITS)
    assert call(env.python, "-c", "from lite_ocr import Ocr; print(Ocr.__name__)", cwd=env.folder) == "Ocr\n"


def test_the_example_plugins_install_and_do_what_they_say(env, wheel, source):
    examples, cholesky_model = source / "examples", source / "examples" / "custom_operator" / "model"
    env.install(f"{wheel('core')}[image]", wheel("cpu"), wheel("paddle"))
    assert "does not implement: pd_op.cholesky" in env.lite("inspect", cholesky_model, status=1)
    env.install(*(examples / f"custom_{name}" for name in ("kernel", "operator", "target")))

    placement = json.loads(env.lite("inspect", DIGITS, "--json"))["placement"]
    assert [(p["kernel"], p["plugin"]) for p in placement if p["op"] == "softmax"] == [
        ("PreciseSoftmax", "example_kernel")
    ]
    env.assert_reads_the_seven("--strict")
    assert env.lite("check", "cpu", "--kernel=PreciseSoftmax").endswith(" 0 failed\n")

    x = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    np.save(env.folder / "x.npy", x)
    env.lite("run", cholesky_model, "x.npy", "--save=y.npy")
    factor = np.load(env.folder / "y.npy")
    assert_allclose(np.triu(factor).T @ factor, x @ x.T + 1e-3 * np.eye(3), atol=1e-5)

    case = corpus.cases("vit_pir")[0]
    np.savez(env.folder / "image.npz", **case.inputs)
    env.lite("run", corpus.path("vit_pir"), "image.npz", "--target=toy", "--strict", "--save=y.npy")
    corpus.assert_close(np.load(env.folder / "y.npy"), case.outputs[0])
    assert env.lite("check", "toy").endswith(" 0 failed\n")


def test_the_native_example_installs_with_its_sources(env, wheel, source):
    env.install(
        f"{wheel('core')}[image]", *map(wheel, ("cpu", "opencl", "paddle")), source / "examples" / "native_kernel"
    )
    for target, prefix in (("cpu", "Cpu"), ("opencl", "OpenCL")):
        placement = json.loads(env.lite("inspect", DIGITS, "--target", target, "--json"))["placement"]
        assert [p["kernel"] for p in placement if p["plugin"] == "example_native"] == [f"{prefix}Softmax"]
        env.assert_reads_the_seven("--target", target, "--strict")
        assert env.lite("check", target, f"--kernel={prefix}HardSwish").endswith(" 0 failed\n")
