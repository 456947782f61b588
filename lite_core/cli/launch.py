"""`lite exec`"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from lite_core.cli.options import Subparsers, add_command
from lite_core.errors import InputError, PluginError
from lite_core.hook_calls import HookCall
from lite_core.plugins import installed

_STARTUP = Path(__file__).with_name("startup")


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, exec_command, "lite exec --verbose python app.py")
    parser.add_argument("--fallback", action="store_true", help="let the original run a model that Lite cannot load")
    parser.add_argument("--verbose", action="store_true", help="log each model that Lite loads on stderr")
    parser.add_argument("program", metavar="PROGRAM ...", nargs=argparse.REMAINDER, help="with its arguments")


def exec_command(options: argparse.Namespace) -> int:
    """Run a program with Lite in place of the engines that it imports.
    The same holds in every Python process that the program starts."""
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        raise InputError("name a program to run, as in: lite exec python app.py")
    if not shutil.which(program[0]):
        hint = f"; run it as: lite exec python {program[0]}" * program[0].endswith(".py")
        raise InputError(f"{program[0]} is not a command or an executable file{hint}")
    offered = reversed(HookCall("lite_stand_ins", installed().plugins.values()).results)
    functions = {module: function for result in offered for module, function in result.items()}
    if not functions:
        raise PluginError(f"no plugin has a stand-in. {installed().advice('format')}".strip())
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])),
        "LITE_STAND_INS": " ".join(f"{module}={f.__module__}:{f.__qualname__}" for module, f in functions.items()),
        "LITE_STAND_IN_OPTIONS": " ".join(name for name in ("fallback", "verbose") if getattr(options, name)),
    }
    if os.name == "nt":  # there, exec would return to the shell while the program runs
        return subprocess.call(program, env=environment)
    os.execvpe(program[0], program, environment)  # so that signals and the exit status are the program's own
