"""Our plugins use only the core's public names, as anyone's must. `lint-imports` checks the layers."""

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


def promised(part):
    """The names in one part of the file: 0 for those of release 0.1.0, and 1 for later ones."""
    lines = [line.split() for line in re.split("#.*", PROMISED.read_text())[part + 1].splitlines() if line]
    return {(module, name) for module, *names in lines for name in names}


def test_the_public_names_are_the_promised_ones():
    """Add to the file on purpose, and never take away from it."""
    assert {(module, name) for module, names in PUBLIC.items() for name in names} == promised(0) | promised(1)


def test_the_manual_shows_every_name_that_became_public_after_the_first_release():
    manual = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for _, name in promised(1) if not re.search(rf"`@?(\w+\.)*{name}[`(.]", manual)] == []


@pytest.mark.parametrize("folder", [*(f"plugins/{name}" for name in PLUGINS), "examples"])
def test_plugins_import_only_public_names(folder):
    for file, module, name in imports(ROOT / folder):
        package = module.partition(".")[0]
        assert package != "lite_core" or is_public(module, name), f"{file}: {module}.{name}"
        if f"{module}.{name}" in PUBLIC:
            used = re.findall(rf"(?<![\w.]){name}\.(\w+)\(", file.read_text())
            assert set(used) <= set(PUBLIC[f"{module}.{name}"]), file
