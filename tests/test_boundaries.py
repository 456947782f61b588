"""The core knows no plugin, and our plugins use only what a stranger's may."""

import ast
import importlib

import pytest

from tests.graphs import ROOT

PLUGINS = sorted(folder.name for folder in (ROOT / "plugins").glob("lite_*"))
PUBLIC_MODULES = [f"lite_core{part}" for part in ("", ".backend", ".graph", ".ops", ".sizes", ".testing")]


def imports(folder):
    """Each file, with a module that it imports and the name that it takes, if any."""
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())) if "build" not in file.relative_to(ROOT).parts else ():
            if isinstance(node, ast.Import):
                yield from ((file, alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, node.module, alias.name) for alias in node.names)


def is_public(module, name):
    if module.startswith("lite_core.toolkit") or module.removeprefix("lite_core.graph.") in ("lowering", "matching"):
        return not (name or "").startswith("_")
    if name is None or f"{module}.{name}" in PUBLIC_MODULES:
        return module in PUBLIC_MODULES
    return module in PUBLIC_MODULES and name in importlib.import_module(module).__all__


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
