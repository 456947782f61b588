"""The readers' public names are a promise, so the manual lists each of them."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

from tests.graphs import ROOT

PAGES = {
    "lite_paddle": "paddle",
    "lite_paddle.inference": "migrating",
    "lite_paddle.paddlelite": "migrating",
    "lite_onnx": "migrating",
}
DOCUMENTED_AS_A_WHOLE = {"Operation", "XpuConfig"}


@pytest.mark.parametrize("package", PAGES)
def test_every_public_name_and_method_is_in_the_manual(package):
    module, page = importlib.import_module(package), (ROOT / "docs" / f"{PAGES[package]}.md").read_text()
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    names = set(module.__all__) - {"Operation"} if package == "lite_onnx" else set(module.__all__)
    # The members of lite_onnx's classes are ONNX Runtime's, and tests/onnx/ort/test_surface.py pins them to those.
    classes = () if package == "lite_onnx" else names - DOCUMENTED_AS_A_WHOLE
    for member in (getattr(module, name) for name in classes):
        if isinstance(member, type) and not hasattr(member, "__members__"):
            names.update(name for name in dir(member) if not name.startswith("_"))
    assert not names - documented


@pytest.mark.parametrize("package", ["lite_paddle.converters", "lite_onnx.converters"])
def test_the_table_imports_every_module_that_adds_to_it(package):
    converters = importlib.import_module(package)
    sources = {
        found.name: (ROOT / found.module_finder.path / f"{found.name}.py").read_text()
        for found in pkgutil.iter_modules(converters.__path__)
    }
    imported = re.findall(r"^    (\w+),$", Path(converters.__file__).read_text(), re.MULTILINE)
    assert imported == sorted(name for name, text in sources.items() if "@converts" in text)
