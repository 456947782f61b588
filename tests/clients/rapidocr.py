"""Runs unmodified RapidOCR in a process of its own, on Lite or on the engine that it was written for."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import assets

_SCRIPT = """
import importlib, json, sys, time
folder, package, stand_in, image, runs = sys.argv[1:]
if stand_in:
    importlib.import_module(stand_in).stand_in()
sys.path.append(folder)
engine, seconds = importlib.import_module(package).RapidOCR(), []
for _ in range(int(runs)):
    started = time.perf_counter()
    lines, _ = engine(image)
    seconds.append(time.perf_counter() - started)
print(json.dumps({"text": [line[1] for line in lines], "seconds": seconds}))
"""
_NEEDS = ("opencv-python-headless", "pyclipper", "pyyaml", "shapely", "six", "tqdm")


def read_text(image, format, *, on_lite, runs=1):
    """The lines that the "paddle" or "onnx" client reads, and the seconds that each run took."""
    package = assets.rapidocr(format)
    needs_paddle = format == "paddle" and not on_lite
    python = assets.python_with("paddlepaddle==3.3.1", "setuptools", *_NEEDS) if needs_paddle else sys.executable
    with tempfile.TemporaryDirectory() as folder:
        image.save(file := Path(folder) / "page.png")
        arguments = [package.parent, package.name, f"lite_{format}" * on_lite, file, str(runs)]
        output = subprocess.check_output([python, "-c", _SCRIPT, *arguments], cwd=folder, text=True)
    result = json.loads(output.splitlines()[-1])
    return result["text"], result["seconds"]
