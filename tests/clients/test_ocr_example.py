"""examples/ocr.py on a folder laid out as PaddleOCR 3 publishes its models."""

import shutil
import subprocess
import sys

import yaml

from tests import assets
from tests.graphs import ROOT
from tests.rendering import LINES, page


def test_the_alphabet_comes_from_the_inference_yml_beside_the_model(tmp_path):
    rec = shutil.copytree(assets.ocr_model("rec"), tmp_path / "rec")
    settings = {"PostProcess": {"character_dict": assets.ocr_alphabet().read_text("utf-8").split("\n")}}
    (rec / "inference.yml").write_text(yaml.safe_dump(settings, allow_unicode=True), "utf-8")
    page(LINES[:1], (480, 96)).save(tmp_path / "page.png")
    command = [sys.executable, ROOT / "examples" / "ocr.py", tmp_path / "page.png", "--det", assets.ocr_model("det")]
    assert subprocess.check_output([*command, "--rec", rec], text=True).splitlines() == LINES[:1]
