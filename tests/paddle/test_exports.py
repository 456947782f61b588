"""Models exported on the spot by Paddle 2.6 and 3.3 run on `cpu` with no fallback, and give Paddle's answers."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import lite_core as lite
from tests import assets, corpus

pytestmark = pytest.mark.slow

PADDLES = {"2.6": ("paddlepaddle==2.6.2", "numpy<2", "setuptools"), "3.3": ("paddlepaddle==3.3.1", "setuptools")}
# One of each family. The generator has more variants.
FAMILIES = (
    "LeNet alexnet densenet121 googlenet inception_v3 mobilenet_v1 mobilenet_v2 mobilenet_v3_small resnet18 "
    "resnext50_32x4d shufflenet_v2_swish squeezenet1_1 vgg11"
)


@pytest.fixture(params=PADDLES)
def export(request, tmp_path):
    """Runs one of the corpus's generators, and gives the folders that it wrote."""

    def run(script, *arguments):
        generator = Path(corpus.__file__).parent / "generators" / script
        command = [assets.python_with(*PADDLES[request.param]), "-W", "ignore", generator, tmp_path, *arguments]
        subprocess.run(command, check=True, env=os.environ | {"GLOG_minloglevel": "2"})
        return sorted(tmp_path.iterdir())

    yield run
    shutil.rmtree(tmp_path)  # the vision models take 1.2 GB


def assert_all_match(folders):
    failures = []
    for folder in folders:
        try:
            predictor = lite.load(folder, target="cpu", strict=True)
            for case in corpus.cases_in(folder):
                case.check(predictor)
        except (AssertionError, lite.LiteError) as error:
            failures.append(f"{folder.name}: {error}")
    assert folders and not failures, "\n".join(failures)


def test_random_networks(export):
    assert_all_match(export("random_networks.py", "0", "25"))


def test_every_family_of_paddle_vision(export):
    assert_all_match(export("families.py", *FAMILIES.split()))
