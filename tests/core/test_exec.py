"""`lite exec`, with a stand-in from a plugin that is not ours."""

import os
import subprocess
import sys

import pytest

from lite_core.cli import main

PLUGIN = """
import sys, types

def stand_in(*, fallback):
    sys.modules["engine"] = types.ModuleType("engine")
    sys.modules["engine"].fallback = fallback
"""


@pytest.fixture
def launch(tmp_path, monkeypatch, register):
    """Runs the command in this process, up to the point where the program would replace it."""
    (tmp_path / "acme.py").write_text(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    plugin = {"__name__": "acme"}
    exec(PLUGIN, plugin)
    register(lite_stand_ins=lambda: {"engine": plugin["stand_in"]})

    def replace_process(file, arguments, environment):
        return subprocess.run(arguments, env=environment, capture_output=True, text=True)

    def launch(*arguments):
        done = []
        monkeypatch.setattr(os, "execvpe", lambda *given: done.append(replace_process(*given)))
        main(["exec", *arguments])
        return (done[0].stdout + done[0].stderr).strip()

    return launch


@pytest.mark.parametrize("options", [[], ["--"], ["--fallback"], ["--fallback", "--"]])
def test_a_stand_in_starts_at_the_first_import_and_the_program_keeps_its_arguments(launch, options):
    script = "import sys; print('acme' in sys.modules); import engine; print(engine.fallback, sys.argv[1:])"
    printed = launch(*options, sys.executable, "-c", script, "--verbose", "--", "a b")
    assert printed == f"False\n{'--fallback' in options} ['--verbose', '--', 'a b']"


def test_the_installations_own_sitecustomize_still_runs(launch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    script = "import engine, sitecustomize; print(sitecustomize.MINE, engine.fallback)"
    assert launch(sys.executable, "-c", script) == "True False"


def test_a_python_without_the_plugin_imports_the_original(launch, tmp_path):
    (tmp_path / "acme.py").unlink()
    (tmp_path / "engine.py").write_text("print('the original')")
    assert launch(sys.executable, "-c", "import engine") == "the original"


@pytest.mark.parametrize(("program", "message"), [([], "name a program"), (["no-app.py"], "exec python no-app.py")])
def test_a_missing_program_is_explained(capsys, program, message):
    assert main(["exec", *program]) == 1
    assert message in " ".join(capsys.readouterr().err.split())


@pytest.mark.slow
def test_the_status_is_the_programs():
    command = [sys.executable, "-m", "lite_core", "exec", sys.executable, "-c", "raise SystemExit(7)"]
    assert subprocess.run(command).returncode == 7
