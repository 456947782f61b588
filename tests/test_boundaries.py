"""The core knows no plugin, and our plugins use only what a stranger's may."""

import ast
import importlib
import re

import pytest

from tests.graphs import ROOT

PLUGINS = sorted(folder.name for folder in (ROOT / "plugins").glob("lite_*"))
PROMISED = ROOT / "tests" / "public_names.txt"


def imports(folder):
    """Each file, with a module that it imports and the name that it takes, if any."""
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())) if "build" not in file.relative_to(ROOT).parts else ():
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, node.module, alias.name) for alias in node.names)


def public_names():
    """Each name in an `__all__`, by its module."""
    packages = [ROOT / "lite_core", *(ROOT / "plugins" / name / name for name in PLUGINS)]
    declared = {}
    for package in packages:
        for file in sorted(package.rglob("*.py")):
            if "\n__all__ = " in file.read_text():
                module = ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
                declared[module] = importlib.import_module(module).__all__
    return declared


PUBLIC = public_names()


def is_public(module, name):
    return module in PUBLIC if name is None else name in PUBLIC.get(module, ()) or f"{module}.{name}" in PUBLIC


def test_the_public_names_are_the_promised_ones():
    """Add to the file on purpose, and never take away from it."""
    promised = [line.split() for line in PROMISED.read_text().splitlines()]
    assert {module: set(names) for module, names in PUBLIC.items()} == {
        module: set(names) for module, *names in promised
    }


def test_the_core_imports_no_plugin_and_only_the_toolkit_uses_the_toolkit():
    for file, module, _ in imports(ROOT / "lite_core"):
        assert module.partition(".")[0] not in (*PLUGINS, "cupy", "pyopencl"), file
        assert "toolkit" in file.parts or "toolkit" not in module, file


@pytest.mark.parametrize("folder", [*(f"plugins/{name}" for name in PLUGINS), "examples"])
def test_plugins_import_only_public_names_and_never_each_other(folder):
    for file, module, name in imports(ROOT / folder):
        package = module.partition(".")[0]
        assert package not in PLUGINS or folder.endswith(package), file
        assert package != "lite_core" or is_public(module, name), f"{file}: {module}.{name}"
        if f"{module}.{name}" in PUBLIC:
            used = re.findall(rf"(?<![\w.]){name}\.(\w+)\(", file.read_text())
            assert set(used) <= set(PUBLIC[f"{module}.{name}"]), file
