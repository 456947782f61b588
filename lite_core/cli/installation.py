"""`lite plugins`, `ops` and `check`"""

from __future__ import annotations

import argparse
import json

from lite_core import diagnostics, testing
from lite_core.cli.options import Subparsers, add_command
from lite_core.cli.output import print_json, print_table, say
from lite_core.errors import InputError
from lite_core.plugins import converters, install_command, installed


def add_commands(commands: Subparsers) -> None:
    add_command(commands, plugins_command, "lite plugins")
    ops = add_command(commands, ops_command, "lite ops --format paddle")
    ops.add_argument("--format", help="list the operators that this model format reads, instead")
    ops.add_argument("--markdown", action="store_true", help="print the table as Markdown")
    check = add_command(commands, check_command, "lite check cpu --op softmax")
    check.add_argument("target", metavar="TARGET", help="such as cpu or opencl:1")
    check.add_argument("--op", action="append", default=[], help="only the cases of this op; may be repeated")
    check.add_argument("--kernel", help="only the kernel of this class name")


def plugins_command(options: argparse.Namespace) -> int:
    """Show the plugins that were found, and why any is unusable."""
    found = diagnostics.list_plugins()
    missing = {name: kind for kind in ("target", "format") for name in installed().missing(kind)}
    if options.json:
        print_json({"plugins": found, "not_installed": list(missing)})
        return 0
    for plugin in found:
        say(f"{plugin.name} ({plugin.distribution})")
        for target in plugin.targets:
            say(
                f"  target {target.name}: "
                + (f"unusable: {target.problem}" if target.problem else ", ".join(target.precisions))
            )
            for device in target.devices:
                say(f"    {device}")
        for line in (*(f"format {name}" for name in plugin.formats), *plugin.adds):
            say(f"  {line}")
        for problem in plugin.problems:
            say(f"  problem: {problem}")
    if missing:
        say("\nNot installed. In a clone of Lite, run:")
        for name, kind in missing.items():
            say(f"  {install_command(name):<44}# lite-{name}: the {name} {kind}")
    return 0


def ops_command(options: argparse.Namespace) -> int:
    """Show which targets have kernels for each of the core's ops."""
    if options.markdown and (options.format or options.json):
        raise InputError("--markdown is for the table of targets, so it does not go with --format or --json")
    if options.format:
        names = sorted(converters(options.format))
        say(json.dumps(names) if options.json else "\n".join(names))
        return 0
    table = diagnostics.op_table()
    headings = ["op", *next(iter(table.values()))]
    rows = [[op, *support.values()] for op, support in table.items()]
    if options.json:
        print_json(table)
    elif options.markdown:
        say("\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)))
    else:
        print_table(headings, rows)
    return 0


def check_command(options: argparse.Namespace) -> int:
    """Run the conformance cases on a target's kernels.
    The cases cover odd sizes, broadcasting, empty tensors and NaN. Guard bytes expose writes out of bounds."""
    reports = testing.check(options.target, ops=options.op, kernel=options.kernel)
    if not reports:
        raise InputError(f"no case fits these kernels of {options.target}; `lite ops` lists the ops")
    failed = [report for report in reports if not report.passed]
    if options.json:
        print_json({"passed": len(reports) - len(failed), "failed": len(failed), "reports": reports})
    else:
        say("\n".join([*map(str, failed), f"{len(reports) - len(failed)} passed, {len(failed)} failed"]))
    return int(bool(failed))
