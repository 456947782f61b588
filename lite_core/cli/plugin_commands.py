"""The subcommands that plugins add through `lite_commands`."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Container

from lite_core.blame import blame
from lite_core.cli.options import Subparsers, add_json_option, add_target_options, predictor_options
from lite_core.errors import PluginError
from lite_core.hookspecs import Command
from lite_core.plugins import installed


def add_commands(commands: Subparsers, complete: Container[str] | None) -> list[str]:
    """Only the commands in `complete` get their arguments; all do if it is None. Returns the problems that arose."""
    found = installed()
    earlier = {name: len(plugin.problems) for name, plugin in found.plugins.items()}
    for name, command in found.commands.items():
        plugin = found.owners["command", name]
        if name in commands.choices:
            plugin.report(f'command "{name}" is one of Lite\'s own')
            continue
        # argparse takes % in a help text for the start of a field.
        parser = commands.add_parser(name, help=command.summary.replace("%", "%%"), description=command.summary)
        parser.set_defaults(_command=functools.partial(_run, command, plugin.name))
        if complete is None or name in complete:
            with plugin.reporting(f'command "{name}": add_arguments', is_fatal=complete is not None):
                add_json_option(parser)
                if command.loads_models:
                    add_target_options(parser)
                command.add_arguments(parser)
    plugins = found.plugins.values()
    return [f'plugin "{each.name}": {problem}' for each in plugins for problem in each.problems[earlier[each.name] :]]


def _run(command: Command, plugin: str, options: argparse.Namespace) -> int:
    if command.loads_models:
        options.load_options = predictor_options(options)
    try:
        status = command.run(options)
    except OSError:  # such as a missing file, which is the user's to mend
        raise
    except Exception as error:
        blame(error, plugin, f'command "{command.name}"')
        raise
    if status is not None and not (isinstance(status, int) and 0 <= status <= 255):
        raise PluginError(f'plugin "{plugin}": command "{command.name}" gave {status!r}, not a status from 0 to 255')
    return int(status or 0)
