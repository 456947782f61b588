"""The `lite` command."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence

import lite_core
from lite_core.cli import installation, launch, measure, run
from lite_core.cli.output import complain, print_json
from lite_core.errors import InputError, LimitError, LiteError
from lite_core.signals import raise_if_from_signal


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 1 if something failed or differed, and 2 for a mistake in the arguments."""
    parser = argparse.ArgumentParser(prog="lite", description="Run and examine neural networks.")
    parser.add_argument("--version", action="version", version=f"lite {lite_core.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (run, measure, launch, installation):
        module.add_commands(commands)
    argv = list(sys.argv[1:] if argv is None else argv)
    if argv[:1] == ["exec"]:
        options = commands.choices["exec"].parse_args(argv[1:])  # options after the program's name are the program's
    elif argv and argv[0] in commands.choices:
        options = commands.choices[argv[0]].parse_intermixed_args(argv[1:])  # inputs may follow options
    else:
        parser.parse_args(argv)
        parser.print_help()
        return 0
    try:
        return _run(options)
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
        if isinstance(error, InputError) and getattr(options, "inputs", None) == [] and not options.shape:
            complain("The inputs were made up. Give --shape, or input files.")
        return 1
    except KeyboardInterrupt:
        return 130


def _run(options: argparse.Namespace) -> int:
    changes = dict(getattr(options, "limit", ()))
    earlier = {name: getattr(lite_core.limits, name) for name in changes}
    try:
        for name, number in changes.items():
            setattr(lite_core.limits, name, number)
        return options.command(options)
    except MemoryError:
        raise LimitError("out of memory") from None
    finally:
        for name, number in earlier.items():
            setattr(lite_core.limits, name, number)
