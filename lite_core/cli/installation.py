"""`lite plugins`, `ops` and `check`"""

from __future__ import annotations

import argparse
import json
from collections import defaultdict

from lite_core import diagnostics, testing
from lite_core.cli.options import Subparsers, add_command
from lite_core.cli.output import print_json, print_table, say
from lite_core.context import Context, find_target
from lite_core.errors import InputError
from lite_core.ops.param import known_ops
from lite_core.plugins import converters, install_command, installed
from lite_core.spelling import did_you_mean


def add_commands(commands: Subparsers) -> None:
    add_command(commands, plugins_command, "lite plugins")
    ops = add_command(commands, ops_command, "lite ops --format paddle")
    ops.add_argument("--format", help="list the operators that this model format reads, instead")
    ops.add_argument("--markdown", action="store_true", help="print the table as Markdown")
    check = add_command(commands, check_command, "lite check cpu --op softmax")
    check.add_argument("target", metavar="TARGET", help="such as cpu or opencl:1")
    check.add_argument("--op", action="append", default=[], help="only the kernels for this op; may be repeated")
    check.add_argument("--kernel", help="only the kernel of this class name")


def plugins_command(options: argparse.Namespace) -> int:
    """Show the plugins that were found, and why any is unusable."""
    found = diagnostics.list_plugins()
    missing = {name: kind for kind in ("target", "format", "command") for name in installed().missing(kind)}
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
    """Check a target's kernels and passes against NumPy.
    It runs single ops, fused ops and small models, with fixed and open axes, in memory that exposes stray accesses."""
    reports = testing.check(options.target, ops=options.op, kernel=options.kernel)
    unreached = [f"not reached: {kernel}: {reason}" for kernel, reason in reports.unreached.items()]
    if not reports:
        raise InputError("\n".join([_why_nothing_ran(options), *unreached]))
    failed = [report for report in reports if not report.passed]
    counts = {"passed": len(reports) - len(failed), "failed": len(failed)}
    if options.json:
        print_json({**counts, "reports": list(reports), "skipped": reports.skipped, "unreached": reports.unreached})
    else:
        by_reason = defaultdict(list)
        for case, reason in reports.skipped.items():
            by_reason[reason].append(case)
        skipped = [f"skipped, as {reason}: {', '.join(cases)}" for reason, cases in by_reason.items()]
        say("\n".join([*skipped, *unreached, *map(str, failed), ", ".join(f"{n} {key}" for key, n in counts.items())]))
    return int(bool(failed))


def _why_nothing_ran(options: argparse.Namespace) -> str:
    names = {kernel.__name__ for kernel in installed().kernels(find_target(Context(options.target).target))}
    if options.kernel is not None and options.kernel not in names:
        return f'{options.target} has no kernel "{options.kernel}".{did_you_mean(options.kernel, names)}'
    advice = "".join(did_you_mean(op, known_ops()) for op in options.op if op not in known_ops())
    return f"no case fits these kernels of {options.target}; `lite ops` lists the ops.{advice}"
