"""The `lite` command."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence

import lite_core
from lite_core.cli import installation, launch, measure, plugin_commands, run
from lite_core.cli.output import complain, print_json
from lite_core.errors import InputError, LimitError, LiteError
from lite_core.plugins import installed
from lite_core.signals import raise_if_from_signal

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if something failed or differed, and 2 for a mistake in the arguments."""
    argv = list(sys.argv[1:] if argv is None else argv)
    options = argparse.Namespace(json="--json" in argv)  # for an error while they are parsed
    try:
        return _run(options := _parse(argv))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (LiteError, OSError) as error:
        raise_if_from_signal(error)
        if options.json:
            print_json({"error": str(error), "kind": type(error).__name__})
        complain(f"error: {error}")
        if isinstance(error, LimitError) and (limit := re.search(r"\blimits\.(?!elements)(\w+)", str(error))):
            complain(f"To raise the limit, give --limit {limit[1]}=NUMBER.")
        if isinstance(error, InputError) and getattr(options, "inputs", None) == getattr(options, "shape", ()) == []:
            complain("The inputs were made up. Give --shape, or input files.")
        return 1
    except KeyboardInterrupt:
        return 130


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lite", description="Run and examine neural networks.")
    parser.add_argument("--version", action="version", version=f"lite {lite_core.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (run, measure, launch, installation):
        module.add_commands(commands)
    name = argv[0] if argv else "--help"
    if name == "plugins":
        plugin_commands.add_commands(commands, None)  # so that it lists their problems
    elif name not in (*commands.choices, "--version"):
        problems = plugin_commands.add_commands(commands, [name])
        for problem in () if name in commands.choices else problems:
            complain(f"warning: {problem}")
    if name not in commands.choices:
        if not name.startswith("-") and (advice := installed().advice("command", name)):
            complain(advice)
        parser.parse_args(argv)
        parser.print_help()
        return argparse.Namespace(json=False, _command=lambda options: 0)
    command = commands.choices[name]
    if any(action.nargs in (argparse.REMAINDER, argparse.PARSER) for action in command._actions):
        return command.parse_args(argv[1:])  # options after a program's or a subcommand's name are its own
    return command.parse_intermixed_args(argv[1:])  # inputs may follow options


def _run(options: argparse.Namespace) -> int:
    changes = dict(getattr(options, "_limits", ()))
    earlier = {name: getattr(lite_core.limits, name) for name in changes}
    try:
        for name, number in changes.items():
            setattr(lite_core.limits, name, number)
        return options._command(options)
    except MemoryError:
        raise LimitError("out of memory") from None
    finally:
        for name, number in earlier.items():
            setattr(lite_core.limits, name, number)
